/* Every collective within a host is an exchange: each source has a block for each reader, which
 * copies or reduces it. Readers always pull, so nobody writes to another's buffers.
 *
 *     post      publish a slot: the signature, and the data or a route to it      exchange.c
 *     collect   await the sources' slots, and check that they agree               exchange.c
 *     transfer  move what is not inline, in steps of one piece a block            pipeline.h
 *
 * That has every reader look at every source. Many ranks, and ranks on several sockets, have two
 * other methods for the calls where that would cost most. */
#ifndef MC_PATHS_SHM_EXCHANGE_H
#define MC_PATHS_SHM_EXCHANGE_H

#include "leaves/types/types.h"
#include "paths/shm/shm.h"

typedef enum mc_phase {
    MC_PHASE_POST,
    MC_PHASE_COLLECT,
    MC_PHASE_TRANSFER
} mc_phase;

typedef enum mc_method {
    MC_METHOD_DIRECT,  /* as above */
    MC_METHOD_TREE,    /* the data is inline, and the ranks wait for each other in tree.h */
    MC_METHOD_LOCKSTEP /* lockstep.h */
} mc_method;

typedef struct mc_lockstep {
    size_t piece; /* of each block; if counts vary, the unit of a block's piece */
    size_t pieces, step;
    int teams; /* that reduce in turn; 0 if data only moves */
    bool relays, streaming;
} mc_lockstep;

/* How far each part of the transfer has come, in steps. */
typedef struct mc_pipeline {
    size_t piece;
    size_t send_steps, staged;
    size_t keep_steps, kept; /* this rank's block for itself */
    size_t read_steps, read;
    size_t gathered; /* the other ranks' results */
    uint64_t first_chunk;
    int cma_source;   /* the next source to read by CMA */
    size_t cma_bytes; /* bytes of it so far */
    mc_protocol protocol;
    bool uses_ring, result_shared, streaming;
    bool depends_on_distance; /* see mc_leaves_reader_caches */
    bool zero_copy_is_cheap;  /* that, and the ranks were last found to be near each other */
    bool trades;              /* see mc_trade_chunks */
    bool may_refill;          /* see mc_refills */
    bool did_zero_copy;       /* it has read from a peer's own buffer */
    bool done_reading;
} mc_pipeline;

typedef struct mc_exchange {
    mc_signature signature;
    mc_blocks in, out;
    mc_reduce_kernel reduce; /* NULL: data only moves */
    double factor;
    int sources, readers; /* MC_EVERYONE, or the root */
    /* Unless MC_NOBODY: `in` and `out` are cut into slices, each rank reduces one, and these ranks
     * gather the results. */
    int gatherers;
    bool per_peer; /* each reader gets a block of its own */
    bool variable; /* the readers must check the sources' counts */
    bool in_place;
    const mc_stamp *whole; /* the call across hosts of which this is a step, if any */

    uint64_t call;
    mc_phase phase;
    int collected; /* the next source whose slot is awaited */
    bool small;    /* every rank's data is inline, so there is no pipeline */
    mc_method method;
    size_t total; /* of the blocks of counts.h */
    union {
        mc_pipeline pipeline;
        mc_lockstep lockstep;
    };
} mc_exchange;

typedef enum mc_progress {
    MC_STALLED,
    MC_MOVED,
    MC_FINISHED
} mc_progress;

/* Does a bounded amount of work, looking for a missing slot up to `polls` times. Exchanges run one
 * at a time, in the order of `call`. On an error it breaks the communicator or sets `disagrees`,
 * and stalls. */
mc_progress mc_exchange_advance(mc_shm *shm, mc_exchange *exchange, unsigned polls);

/* The first phase alone, for a caller that has work to do while the peers' slots are on their way.
 * Returns whether there was room. */
bool mc_exchange_post(mc_shm *shm, mc_exchange *exchange);

/* Turns a reduction of whole inputs into one of slices: see `gatherers`. */
static inline void mc_cut_into_slices(const mc_shm *shm, mc_exchange *exchange) {
    size_t ranks = (size_t)shm->size;
    size_t slice = mc_round_up((exchange->in.extent + ranks - 1) / ranks, MC_CACHE_LINE);
    exchange->in.stride = exchange->out.stride = slice;
    exchange->per_peer = true;
    exchange->gatherers = exchange->readers;
    exchange->readers = MC_EVERYONE;
}

/* ---- Shared by the methods ---- */

static inline int mc_first_of(int group) {
    return group == MC_EVERYONE ? 0 : group;
}

static inline int mc_end_of(const mc_shm *shm, int group) {
    return group == MC_EVERYONE ? shm->size : group + 1;
}

/* Whether another rank reads from this one. */
static inline bool mc_sends(const mc_shm *shm, const mc_exchange *exchange) {
    return mc_among(exchange->sources, shm->rank) && exchange->readers != shm->rank &&
           shm->size > 1;
}

static inline bool mc_is_paired(const mc_shm *shm, const mc_exchange *exchange) {
    return shm->size == 2 && exchange->sources == MC_EVERYONE && exchange->readers == MC_EVERYONE;
}

/* Two ranks that both send and read use two further slots, which they trade like chunks: each
 * writes lines that it has read, and so owns. If only one of them makes such a call, it waits in
 * vain, until the next tick compares the journals. */
static inline mc_slot *mc_take_slot(mc_shm *shm, const mc_exchange *exchange) {
    shm->is_paired = mc_is_paired(shm, exchange);
    shm->has_swapped ^= shm->is_paired;
    return mc_shm_slot(shm, shm->rank, exchange->call);
}

/* What this rank expects from `source`. */
static inline size_t mc_expected_bytes(const mc_shm *shm, const mc_exchange *exchange, int source) {
    return mc_block(&exchange->out, exchange->reduce ? shm->rank : source).bytes;
}

static inline size_t mc_block_bytes(const mc_exchange *exchange) {
    return exchange->per_peer ? exchange->in.stride : exchange->in.extent;
}

/* The larger buffer, without any gaps between its blocks. */
static inline size_t mc_whole_bytes(const mc_exchange *exchange) {
    return exchange->variable ? exchange->total : mc_max(exchange->in.extent, exchange->out.extent);
}

/* The bytes that a source puts into its slot, if the counts are equal. */
static inline size_t mc_small_bytes(const mc_shm *shm, const mc_exchange *exchange) {
    return mc_block_bytes(exchange) * (exchange->per_peer ? (size_t)shm->size - 1 : 1);
}

static inline char *mc_small_data(mc_slot *slot, size_t bytes) {
    return bytes <= sizeof slot->bytes ? slot->bytes : (char *)(slot + 1);
}

/* A source leaves its own block out of its slot. */
static inline const char *mc_slot_block(const mc_shm *shm, const mc_exchange *exchange, int source,
                                        int reader) {
    return mc_small_data(mc_shm_slot(shm, source, exchange->call), mc_small_bytes(shm, exchange)) +
           (size_t)(reader - (reader > source)) * exchange->in.stride;
}

static inline uint64_t mc_position(uint64_t call, size_t step) {
    return call << 32 | step;
}

static inline bool mc_reached(uint64_t position, uint64_t target) {
    return (int64_t)(position - target) >= 0;
}

static inline void mc_publish_position(mc_shm *shm, uint64_t position) {
    /* Release: a source that sees this may overwrite what was read. */
    atomic_store_explicit(&shm->ctrl->position, position, memory_order_release);
    shm->must_wake = true;
}

/* Whether every peer has finished reading up to `target`. */
bool mc_peers_reached(mc_shm *shm, uint64_t target);

/* Every rank has been seen to post this call, with the same chain. */
static inline void mc_note_all_posted(mc_shm *shm, uint64_t call) {
    shm->agreed = call;
    if (!mc_reached(shm->peers_position, mc_position(call, 0)))
        shm->peers_position = mc_position(call, 0);
}

/* Whether no peer will read any more of what a staging chunk was last filled with. */
static inline bool mc_chunk_is_free(mc_shm *shm, const mc_chunk_use *use) {
    return use->call < shm->agreed || mc_peers_reached(shm, mc_position(use->call, use->step + 1));
}

static inline bool mc_await_slot(const mc_slot *slot, uint64_t call, bool has_second_line,
                                 unsigned polls) {
    for (;;) {
        /* Fetching the two lines together overlaps their cache misses. */
        if (has_second_line)
            __builtin_prefetch(slot + 1);
        if (atomic_load_explicit(&slot->turn, memory_order_acquire) == call)
            return true;
        if (polls-- == 0)
            return false;
        rt_relax();
    }
}

static inline mc_journal_entry *mc_record_of(const mc_shm *shm, int rank, uint64_t call) {
    return &shm->header->ctrls[rank].journal.history[call % MC_HISTORY];
}

/* Fills in shm->factors for these ranks, which have posted the call, if the operator has any. */
static inline void mc_collect_factors(mc_shm *shm, const mc_exchange *exchange, int first,
                                      int end) {
    if (exchange->reduce && exchange->signature.op == MC_PREMUL_SUM)
        for (int rank = first; rank < end; rank++)
            shm->factors[rank] = mc_record_of(shm, rank, exchange->call)->factor;
}

/* Reduces shm->reduce_inputs. */
static inline void mc_reduce_inputs(const mc_shm *shm, const mc_exchange *exchange, size_t bytes,
                                    void *out, void *copy, bool streaming) {
    exchange->reduce(
        &(mc_reduce_args){.in = shm->reduce_inputs,
                          .factors = shm->factors,
                          .inputs = shm->size,
                          .streaming = streaming,
                          .count = bytes >> mc_types[exchange->signature.type].size_log2,
                          .out = out,
                          .copy = copy});
}

#endif
