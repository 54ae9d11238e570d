#include "turn.h"

#include "../common/clock.h"
#include "fail.h"
#include "pattern.h"

#include <stdlib.h>
#include <string.h>

enum {
    PAGE_BYTES = 4096
};

typedef struct buffer_pair {
    struct buffer_pair *next;
    size_t bytes;
    bool library_memory;
    void *in, *out;
} buffer_pair;

typedef struct loop {
    race_call call;
    size_t in_count, out_count; /* 0 where this rank has no such buffer */
    pattern input;
    size_t shift; /* where in its pattern the input starts; the same on every rank */
} loop;

/* Aligned, because plain malloc would give each contestant another offset within the page. */
static void *allocate(size_t bytes, bool library_memory) {
    size_t padded = (bytes / PAGE_BYTES + 1) * PAGE_BYTES;
    void *buffer = library_memory ? backend_allocate(padded) : aligned_alloc(PAGE_BYTES, padded);
    if (!buffer)
        race_fail("cannot allocate %zu bytes", padded);
    return buffer;
}

/* Buffers are kept between turns, since faulting large ones in takes longer than a turn. */
static const buffer_pair *buffers_for(const turn *order) {
    static buffer_pair *pairs;
    for (buffer_pair *pair = pairs; pair; pair = pair->next)
        if (pair->bytes == order->bytes && pair->library_memory == order->library_memory)
            return pair;
    buffer_pair *pair = allocate(sizeof *pair, false);
    *pair = (buffer_pair){pairs, order->bytes, order->library_memory,
                          allocate(order->bytes, order->library_memory),
                          allocate(order->bytes, order->library_memory)};
    pairs = pair;
    return pair;
}

static void lay_out(const turn *order, int rank, int size, loop *state) {
    const buffer_pair *buffers = buffers_for(order);
    size_t whole = order->bytes / race_type_size(order->type);
    size_t share = whole / (size_t)size;
    state->call = (race_call){order->collective, order->type, buffers->in, buffers->out, whole};
    state->in_count = state->out_count = whole;
    switch (order->collective) {
    case RACE_ALL_REDUCE_IN_PLACE:
        state->call.in = buffers->out;
        break;
    case RACE_ALL_GATHER:
        state->call.count = state->in_count = share;
        break;
    case RACE_REDUCE_SCATTER:
        state->call.count = state->out_count = share;
        break;
    case RACE_ALL_TO_ALL:
        state->call.count = share;
        break;
    case RACE_BROADCAST:
        state->call.in = buffers->out;
        state->in_count = rank == 0 ? whole : 0;
        break;
    case RACE_REDUCE:
        state->out_count = rank == 0 ? whole : 0;
        break;
    default:
        break;
    }
}

static void rewrite_input(loop *state) {
    state->shift++;
    pattern_write(&state->input, state->shift, state->in_count, state->call.in);
}

static void run(loop *state, turn_input input, size_t iterations) {
    for (size_t i = 0; i < iterations; i++) {
        if (input != TURN_UNCHANGED)
            rewrite_input(state);
        if (input != TURN_REWRITE_ONLY)
            backend_call(&state->call);
    }
}

/* Whether a block of the output is the sum over some ranks of one block of their inputs. */
static bool block_is(const loop *state, int out_block, int first_rank, int ranks, int in_block) {
    pattern expected;
    pattern_init(&expected, state->call.type, first_rank, ranks);
    size_t count = state->call.count;
    const char *block =
        (char *)state->call.out + (size_t)out_block * count * expected.element_bytes;
    return pattern_matches(&expected, state->shift + (size_t)in_block * count, count, block);
}

static bool output_is_correct(const loop *state, int rank, int size) {
    if (state->out_count == 0)
        return true;
    switch (state->call.collective) {
    case RACE_ALL_GATHER:
    case RACE_ALL_TO_ALL:
        for (int source = 0; source < size; source++)
            if (!block_is(state, source, source, 1,
                          state->call.collective == RACE_ALL_TO_ALL ? rank : 0))
                return false;
        return true;
    case RACE_REDUCE_SCATTER:
        return block_is(state, 0, 0, size, rank);
    case RACE_BROADCAST:
        return block_is(state, 0, 0, 1, 0);
    case RACE_SENDRECV:
        return block_is(state, 0, (rank + size - 1) % size, 1, 0);
    default:
        return block_is(state, 0, 0, size, 0);
    }
}

turn_result turn_take(const turn *order, int rank, int size) {
    static const race_call barrier = {.collective = RACE_BARRIER};
    static loop state;
    if (order->type != RACE_FLOAT32 && size > PATTERN_MAX_NARROW_RANKS)
        race_fail("16-bit sums can be checked on at most %d ranks", PATTERN_MAX_NARROW_RANKS);
    lay_out(order, rank, size, &state);
    pattern_init(&state.input, order->type, rank, 1);
    memset(state.call.out, 0xFF, state.out_count * race_type_size(order->type));
    rewrite_input(&state);

    run(&state, order->input, order->warmups);
    backend_call(&barrier);
    double start = perf_now();
    run(&state, order->input, order->iterations);
    double seconds = perf_now() - start;
    /* Checking, and answering perf/compare, must not disturb a rank that is still being timed. */
    backend_call(&barrier);

    bool correct = order->input == TURN_REWRITE_ONLY || output_is_correct(&state, rank, size);
    return (turn_result){seconds, correct};
}
