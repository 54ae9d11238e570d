/* What the hardware allows: float32 collectives of two ranks that check nothing, never sleep and
 * would hang for ever on a fault. The library only hands it shared memory, before any timing.
 * RACE_BARE chooses the loop: swap, or one of `loops`. */
#include "backend.h"
#include "fail.h"
#include "library.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum {
    SLOTS = 4,
    SLOT_FLOATS = 16384,
    STREAMED_FLOATS = 3 << 20,
    MOST_BUFFERS = 64,
    SHORT_SLOTS = 32,
    SHORT_FLOATS = 1024
};

/* A count that one rank raises and the other waits for. */
typedef struct counter {
    alignas(128) _Atomic uint64_t value;
} counter;

/* Short data starts on its flag's cache line. */
typedef struct short_slot {
    alignas(128) _Atomic uint64_t turn;
    float data[SHORT_FLOATS];
} short_slot;

typedef struct side {
    counter staged, folded, arrived;
    short_slot shorts[SHORT_SLOTS];
    alignas(4096) float ring[SLOTS][SLOT_FLOATS];
} side;

static mc_comm *comm;
static int rank;
static side *own, *peer;
static uint64_t steps; /* of the ring, in all earlier calls */
static void (*all_reduce)(const float *in, float *out, size_t count);

static struct { void *own, *peer; } buffers[MOST_BUFFERS];
static size_t buffer_count;

static void raise_to(counter *count, uint64_t value) {
    atomic_store_explicit(&count->value, value, memory_order_release);
}

static void relax(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

static void await(counter *count, uint64_t value) {
    while (atomic_load_explicit(&count->value, memory_order_acquire) < value)
        relax();
}

static void barrier(void) {
    static uint64_t barriers;
    raise_to(&own->arrived, ++barriers);
    await(&peer->arrived, barriers);
}

#ifdef __x86_64__
#define FOR_EACH_INSTRUCTION_SET __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define FOR_EACH_INSTRUCTION_SET
#endif

FOR_EACH_INSTRUCTION_SET static void add(const float *a, const float *b, float *sum, size_t count) {
    for (size_t i = 0; i < count; i++)
        sum[i] = a[i] + b[i];
}

FOR_EACH_INSTRUCTION_SET static void add_into_both(const float *in, float *staged, float *sum,
                                                   size_t count) {
    for (size_t i = 0; i < count; i++)
        sum[i] = staged[i] = in[i] + staged[i];
}

/* A string move where there is one: it overwrites lines without fetching them first. */
static void copy(float *to, const float *from, size_t count) {
    size_t bytes = count * sizeof *to;
#ifdef __x86_64__
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(bytes) : : "memory");
#else
    memcpy(to, from, bytes);
#endif
}

/* Adds `b` if there is one, and writes past the caches. Also into `kept`, if there is one. */
static void stream(const float *a, const float *b, float *kept, float *out, size_t count) {
#ifndef __x86_64__
    (void)a, (void)b, (void)kept, (void)out, (void)count;
#else
    for (size_t i = 0; i < count; i += 4) {
        __m128 sum = b ? _mm_add_ps(_mm_load_ps(a + i), _mm_load_ps(b + i)) : _mm_load_ps(a + i);
        if (kept)
            _mm_store_ps(kept + i, sum);
        _mm_stream_ps(out + i, sum);
    }
    _mm_sfence();
#endif
}

static bool is_streamed(size_t count) {
#ifdef __x86_64__
    return count >= STREAMED_FLOATS && count % 32 == 0;
#else
    (void)count;
    return false;
#endif
}

static size_t floats_in(size_t step, size_t count) {
    size_t left = count > step * SLOT_FLOATS ? count - step * SLOT_FLOATS : 0;
    return left < SLOT_FLOATS ? left : SLOT_FLOATS;
}

static float *slot_of(side *owner, size_t step) {
    return owner->ring[(steps + step) % SLOTS];
}

typedef struct half {
    size_t start, count;
} half;

static half half_of(int owner, size_t count) {
    return owner == 0 ? (half){0, count / 2} : (half){count / 2, count - count / 2};
}

/* Each rank stages the other's half, and leaves the sum of its own half where it found the input.
 * So a slot is free once its owner has read that. */
static void halves(const float *in, float *out, size_t count) {
    half mine = half_of(rank, count), theirs = half_of(1 - rank, count);
    size_t total = (half_of(1, count).count + SLOT_FLOATS - 1) / SLOT_FLOATS;
    for (size_t step = 0; step < total + 2; step++) {
        if (step < total) {
            copy(slot_of(own, step), in + theirs.start + step * SLOT_FLOATS,
                 floats_in(step, theirs.count));
            raise_to(&own->staged, steps + step + 1);
        }
        if (step >= 1 && step <= total) {
            size_t at = mine.start + (step - 1) * SLOT_FLOATS;
            float *slot = slot_of(peer, step - 1);
            await(&peer->staged, steps + step);
            if (is_streamed(count))
                stream(in + at, slot, slot, out + at, floats_in(step - 1, mine.count));
            else
                add_into_both(in + at, slot, out + at, floats_in(step - 1, mine.count));
            raise_to(&own->folded, steps + step);
        }
        if (step >= 2) {
            float *to = out + theirs.start + (step - 2) * SLOT_FLOATS;
            await(&peer->folded, steps + step - 1);
            if (is_streamed(count))
                stream(slot_of(own, step - 2), NULL, NULL, to, floats_in(step - 2, theirs.count));
            else
                copy(to, slot_of(own, step - 2), floats_in(step - 2, theirs.count));
        }
    }
    steps += total;
}

static const float *at_peer(const void *buffer) {
    for (size_t i = 0; i < buffer_count; i++)
        if (buffers[i].own == buffer)
            return buffers[i].peer;
    race_fail("this loop needs buffers in shared memory");
}

/* On shared buffers: each rank adds up its half, and then reads the other's. */
static void pull(const float *in, float *out, size_t count) {
    half mine = half_of(rank, count), theirs = half_of(1 - rank, count);
    barrier();
    add(in + mine.start, at_peer(in) + mine.start, out + mine.start, mine.count);
    barrier();
    copy(out + theirs.start, at_peer(out) + theirs.start, theirs.count);
    barrier();
}

/* What a rank does in any of the four collectives. */
typedef struct parts {
    const float *sent, *own;
    float *out;  /* for the peer's data, or its sum with `own` */
    float *kept; /* for `own`, or NULL if that is added */
    size_t count;
} parts;

static parts parts_of(const race_call *call) {
    const float *in = call->in;
    float *out = call->out;
    if (!in || !out)
        race_fail("a bare loop needs both buffers");
    size_t count = call->count, mine = (size_t)rank * count, theirs = count - mine;
    switch (call->collective) {
    case RACE_ALL_REDUCE:
        return (parts){in, in, out, NULL, count};
    case RACE_REDUCE_SCATTER:
        return (parts){in + theirs, in + mine, out, NULL, count};
    case RACE_ALL_GATHER:
        return (parts){in, in, out + theirs, out + mine, count};
    case RACE_ALL_TO_ALL:
        return (parts){in + theirs, in + mine, out + theirs, out + mine, count};
    default:
        race_fail("a bare loop has only the four main collectives, out of place");
    }
}

static void swap_short(parts call) {
    static uint64_t turn;
    short_slot *to = &own->shorts[++turn % SHORT_SLOTS], *from = &peer->shorts[turn % SHORT_SLOTS];
    size_t bytes = call.count * sizeof(float);
    memcpy(to->data, call.sent, bytes);
    atomic_store_explicit(&to->turn, turn, memory_order_release);
    if (call.kept)
        memcpy(call.kept, call.own, bytes);
    while (atomic_load_explicit(&from->turn, memory_order_acquire) != turn)
        relax();
    if (call.kept)
        memcpy(call.out, from->data, bytes);
    else
        add(call.own, from->data, call.out, call.count);
}

static void deliver(const float *from, const float *addend, float *to, size_t count, bool streams) {
    if (streams)
        stream(from, addend, NULL, to, count);
    else if (addend)
        add(from, addend, to, count);
    else
        copy(to, from, count);
}

/* Each rank stages what the other needs, and takes over each slot that it has read. */
static void swap(parts call) {
    static float *ours[2], *theirs[2];
    if (call.count <= SHORT_FLOATS) {
        swap_short(call);
        return;
    }
    for (int slot = 0; slot < 2 && !steps; slot++) {
        ours[slot] = own->ring[slot];
        theirs[slot] = peer->ring[slot];
    }
    size_t total = (call.count + SLOT_FLOATS - 1) / SLOT_FLOATS;
    bool streams = is_streamed(call.count * (call.kept ? 2 : 1)) && call.count % 4 == 0;
    for (size_t step = 0; step < total + 2; step++) {
        size_t slot = step % 2, at = step * SLOT_FLOATS;
        if (step >= 2) {
            size_t then = (step - 2) * SLOT_FLOATS;
            float *taken = theirs[slot];
            await(&peer->staged, steps + step - 1);
            deliver(taken, call.kept ? NULL : call.own + then, call.out + then,
                    floats_in(step - 2, call.count), streams);
            theirs[slot] = ours[slot];
            ours[slot] = taken;
        }
        if (step >= total)
            continue;
        copy(ours[slot], call.sent + at, floats_in(step, call.count));
        raise_to(&own->staged, steps + step + 1);
        if (call.kept)
            deliver(call.own + at, NULL, call.kept + at, floats_in(step, call.count), streams);
    }
    steps += total;
}

static const struct {
    const char *name;
    void (*run)(const float *in, float *out, size_t count);
} loops[] = {{"halves", halves}, {"pull", pull}};

void *backend_allocate(size_t bytes) {
    if (buffer_count == MOST_BUFFERS)
        race_fail("a bare loop has room for %d buffers", MOST_BUFFERS);
    void *buffer;
    mc_window *window;
    race_require(mc_mem_alloc(bytes, &buffer));
    race_require(mc_window_create(comm, buffer, bytes, &window));
    race_require(mc_window_map(window, 1 - rank, &buffers[buffer_count].peer));
    return buffers[buffer_count++].own = buffer;
}

int backend_start(void) {
    const char *name = getenv("RACE_BARE");
    for (size_t i = 0; name && i < sizeof loops / sizeof *loops; i++)
        if (strcmp(name, loops[i].name) == 0)
            all_reduce = loops[i].run;
    comm = race_join();
    rank = mc_rank(comm);
    if (!name || (!all_reduce && strcmp(name, "swap") != 0) || mc_size(comm) != 2)
        race_fail("a bare loop needs 2 ranks, and RACE_BARE set to swap, halves or pull");
    own = backend_allocate(sizeof *own);
    peer = buffers[0].peer;
    return 2;
}

void backend_stop(void) {
    race_require(mc_comm_destroy(comm));
}

void backend_call(const race_call *call) {
    if (call->collective == RACE_BARRIER)
        barrier();
    else if (!all_reduce && call->type == RACE_FLOAT32)
        swap(parts_of(call));
    else if (call->collective == RACE_ALL_REDUCE && call->type == RACE_FLOAT32)
        all_reduce(call->in, call->out, call->count);
    else
        race_fail("a bare loop only adds float32, out of place");
}
