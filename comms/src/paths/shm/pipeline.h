/* The transfer of data that does not fit in a slot. Blocks are cut into pieces, and one step moves
 * one piece of every block, through up to three stages that overlap:
 *
 *     stage    a source copies its pieces into a chunk of its ring, unless readers can reach them
 *     read     a reader copies or reduces its piece from each source
 *     gather   for a reduction in slices, a rank copies the other ranks' results
 *
 * A rank's position says which steps it has finished with, and so frees the sources' chunks. */
#ifndef MC_PATHS_SHM_PIPELINE_H
#define MC_PATHS_SHM_PIPELINE_H

#include "paths/shm/exchange.h"

static inline mc_span *mc_slot_spans(mc_slot *slot) {
    return (mc_span *)(void *)(slot + 1);
}

/* Chooses this rank's protocol, and fills the slot's body. */
void mc_pipeline_post(mc_shm *shm, mc_exchange *exchange, mc_slot *slot);

/* Stages a piece and copies one to itself, neither of which needs the sources' slots. */
bool mc_pipeline_work_ahead(mc_shm *shm, mc_exchange *exchange);

/* Follows the sources' routes. Returns false if it has broken the communicator. */
bool mc_pipeline_open(mc_shm *shm, mc_exchange *exchange);

mc_progress mc_pipeline_advance(mc_shm *shm, mc_exchange *exchange);

/* One step of staging, and of copying this rank's block for itself. Each says if there was one. */
bool mc_pipeline_stage(mc_shm *shm, mc_exchange *exchange);
bool mc_pipeline_keep(const mc_shm *shm, mc_exchange *exchange);

/* After two ranks have read each other's chunk, they swap ownership: each has the other's lines in
 * its cache now, and can refill them without an acknowledgement. */
static inline void mc_trade_chunks(mc_shm *shm, uint64_t given, uint64_t taken) {
    char **own = &shm->sources[shm->rank].ring[given % MC_CHUNKS];
    char **peers = &shm->sources[1 - shm->rank].ring[taken % MC_CHUNKS];
    char *chunk = *own;
    *own = *peers;
    *peers = chunk;
    shm->chunks[given % MC_CHUNKS] = (mc_chunk_use){0, 0};
}

/* After trading a call's only chunk. Skipping a whole ring gives the next call that same one, which
 * is in the nearest cache. */
static inline void mc_reuse_chunk(mc_shm *shm, const mc_pipeline *pipeline) {
    shm->next_chunk = pipeline->first_chunk + MC_CHUNKS;
}

/* Two ranks that trade long data stage only this many steps ahead, so that each can refill the
 * chunk that it has just read. */
#define MC_REFILL_STEPS 2

static inline bool mc_refills(const mc_exchange *exchange) {
    return exchange->pipeline.may_refill && exchange->pipeline.trades;
}

/* Copies piece `step` out of the peer's `chunk`, and in the same pass stages and keeps a later one.
 * Returns false if this step does not allow that. Otherwise the caller trades the chunk, and then
 * calls mc_pipeline_stage_done. */
bool mc_pipeline_refill(mc_shm *shm, mc_exchange *exchange, size_t step, char *chunk);
void mc_pipeline_stage_done(mc_shm *shm, mc_exchange *exchange);

static inline size_t mc_steps_for(size_t bytes, size_t piece) {
    return bytes <= piece ? bytes != 0 : (bytes + piece - 1) / piece;
}

static inline mc_span mc_piece_of(mc_span block, size_t piece, size_t step) {
    size_t done = step * piece;
    if (done >= block.bytes)
        return (mc_span){0, 0};
    return (mc_span){block.offset + done, mc_min(piece, block.bytes - done)};
}

/* Whether this rank's output replaces input that readers have still to read. */
static inline bool mc_overwrites_input(const mc_exchange *exchange) {
    bool all_of_it = exchange->reduce ? !exchange->per_peer : exchange->per_peer;
    return all_of_it && exchange->sources == MC_EVERYONE && exchange->readers == MC_EVERYONE &&
           exchange->in.base == exchange->out.base;
}

static inline char *mc_variable_data(const mc_shm *shm, mc_slot *slot) {
    return (char *)(mc_slot_spans(slot) + shm->size);
}

/* Of a reader's piece within a chunk. A chunk that two ranks trade holds just one. */
static inline size_t mc_piece_offset(const mc_shm *shm, const mc_exchange *exchange, int reader) {
    bool has_result = exchange->gatherers != MC_NOBODY && !exchange->pipeline.trades;
    bool several = exchange->per_peer && (shm->size > 2 || has_result);
    return several ? (size_t)reader * exchange->pipeline.piece : 0;
}

#endif
