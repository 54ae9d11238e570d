/* The flight recorder: a ring of the calls that have ended. A pending call keeps its entry in its
 * request. The communicator's lock guards all of it. */
#ifndef MC_CORE_RECORDER_H
#define MC_CORE_RECORDER_H

#include "leaves/types/signature.h"
#include "leaves/util/blocks.h"

#include <meshcomms/trace.h>

/* The calls that are not collectives, numbered on from mc_kind. */
enum {
    MC_KIND_SEND = 128,
    MC_KIND_RECV,
    MC_KIND_BATCH,
    MC_KIND_PUT,
    MC_KIND_GET,
    MC_KIND_SIGNAL,
    MC_KIND_WAIT_SIGNAL
};

typedef struct mc_entry {
    uint64_t start, end; /* in ticks */
    uint64_t call;       /* of a collective */
    /* Other calls have their peer in `root`, and a batch has its number of messages in `count`. */
    mc_signature signature;
    uint64_t input_bytes, output_bytes;
    int32_t tag;
    uint8_t status;
    bool asynchronous;
    bool is_sticky; /* it failed with the communicator */
} mc_entry;

/* One more than a dump shows, since a short call fills in the next entry before it knows whether it
 * will finish at once. */
#define MC_RING_ENTRIES (MC_RECORDED_CALLS + 1)

typedef struct mc_recorder {
    mc_entry *ring; /* untouched until used */
    unsigned next;
    uint64_t calls, ended, failures, input_bytes, output_bytes;
    uint64_t opened_tick;
    int64_t opened_at;
} mc_recorder;

/* The processor's tick counter, several times as quick to read as the clock. Ticks are converted to
 * time only in a dump. */
static inline uint64_t mc_ticks(void) {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
    return (uint64_t)rt_monotonic();
#endif
}

/* ---- Entries, without their times ---- */

uint64_t mc_span_bytes(const mc_span *spans, int ranks);

static inline uint64_t mc_used_bytes(const mc_blocks *blocks, int ranks) {
    if (!blocks->base)
        return 0;
    return blocks->spans ? mc_span_bytes(blocks->spans, ranks) : blocks->extent;
}

/* Whether the call has buffers of the caller's. Those of a split, for example, are internal. */
static inline bool mc_kind_has_buffers(unsigned kind) {
    return (kind != MC_BARRIER && kind < MC_SPLIT) ||
           (kind >= MC_KIND_SEND && kind < MC_KIND_SIGNAL);
}

/* What a signature means. Each of the last two gives -1 if the call has no such thing. */
const char *mc_function_of(const mc_signature *signature);
int mc_peer_of(const mc_signature *signature);
int mc_op_of(const mc_signature *signature);

/* ---- The ring ---- */

static inline void mc_recorder_count(mc_recorder *recorder, const mc_entry *entry) {
    recorder->calls++;
    recorder->input_bytes += entry->input_bytes;
    recorder->output_bytes += entry->output_bytes;
}

static inline mc_entry *mc_recorder_next(const mc_recorder *recorder) {
    return &recorder->ring[recorder->next];
}

static inline void mc_recorder_keep_next(mc_recorder *recorder) {
    recorder->next = recorder->next + 1 == MC_RING_ENTRIES ? 0 : recorder->next + 1;
    recorder->ended++;
}

static inline void mc_recorder_end(mc_recorder *recorder, const mc_entry *entry, mc_status status,
                                   uint64_t end) {
    mc_entry *kept = mc_recorder_next(recorder);
    *kept = *entry;
    kept->end = end;
    kept->status = (uint8_t)status;
    recorder->failures += status != MC_OK;
    mc_recorder_keep_next(recorder);
}

#endif
