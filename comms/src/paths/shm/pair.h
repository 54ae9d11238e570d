/* The exchange of two ranks that both send and read at most one piece, written out for speed: it is
 * the most common call, and so short that the general code's loops and tests count. It leaves the
 * state that mc_exchange_post does, so mc_exchange_advance can take over if the peer is late. */
#ifndef MC_PATHS_SHM_PAIR_H
#define MC_PATHS_SHM_PAIR_H

#include "paths/shm/copy.h"
#include "paths/shm/pipeline.h"

/* Whether a block that is not inline is one piece, goes by no other protocol, and has a chunk. */
static inline bool mc_pair_can_stage(mc_shm *shm, const char *block, size_t bytes) {
    uint64_t offset;
    return bytes <= mc_pair_piece(shm->l2_bytes) && shm->single_copy != RT_SWITCH_ON &&
           !rt_arena_find(block, bytes, &offset) &&
           mc_chunk_is_free(shm, &shm->chunks[shm->next_chunk % MC_CHUNKS]);
}

static inline void mc_pair_stage(mc_shm *shm, mc_exchange *exchange, mc_slot *slot,
                                 const char *block, size_t bytes) {
    uint64_t chunk = shm->next_chunk;
    exchange->pipeline = (mc_pipeline){.piece = bytes,
                                       .send_steps = 1,
                                       .first_chunk = chunk,
                                       .cma_source = 2,
                                       .protocol = MC_PROTO_STAGED,
                                       .uses_ring = true,
                                       .trades = true};
    mc_copy(mc_shm_chunk(shm, shm->rank, chunk), block, bytes);
    mc_pipeline_stage_done(shm, exchange);
    slot->route = (mc_route){.first_chunk = chunk, .ready = 1, .protocol = MC_PROTO_STAGED};
}

/* Returns false, with nothing done, for any other exchange or if it must wait for room. */
static inline bool mc_pair_post(mc_shm *shm, mc_exchange *exchange) {
    uint64_t call = exchange->call;
    size_t bytes = mc_block_bytes(exchange), rank = (size_t)shm->rank;
    if (!mc_is_paired(shm, exchange) || exchange->variable || exchange->gatherers != MC_NOBODY ||
        call >= shm->agreed + MC_SLOTS)
        return false;
    const mc_blocks *in = &exchange->in, *out = &exchange->out;
    const char *sent = mc_at(in, (1 - rank) * in->stride);
    exchange->small = bytes <= MC_INLINE_BYTES;
    if (!exchange->small && !mc_pair_can_stage(shm, sent, bytes))
        return false;
    uint64_t chain = shm->chain = mc_signature_chain(shm->chain, &exchange->signature);
    mc_journal_post(&shm->ctrl->journal, call,
                    (mc_journal_entry){exchange->signature, chain, exchange->factor});
    mc_slot *slot = mc_take_slot(shm, exchange);
    if (exchange->small)
        mc_copy(mc_small_data(slot, bytes), sent, bytes);
    else
        mc_pair_stage(shm, exchange, slot, sent, bytes);
    slot->chain = chain;
    atomic_store_explicit(&slot->turn, call, memory_order_release);
    shm->must_wake = true;
    exchange->method = MC_METHOD_DIRECT;
    exchange->collected = 0;
    exchange->phase = MC_PHASE_COLLECT;
    /* This rank's own block is copied while the peer's is on its way. */
    char *own = mc_at(in, rank * in->stride), *kept = mc_at(out, rank * out->stride);
    if (!exchange->reduce && kept != own)
        mc_copy(kept, own, bytes);
    return true;
}

/* Whether a short exchange, posted at tick `now`, follows another so closely that the peer is
 * probably posting at this very moment. A look at its slot would then take the line away just
 * before it is written, and cost two more transfers. So the caller first lets its own stores land,
 * with a fence and mc_hold_loads. After a pause it looks at once, as the peer may have posted long
 * ago. */
static inline bool mc_is_in_step(mc_shm *shm, const mc_exchange *exchange, uint64_t now) {
#ifdef __x86_64__
    uint64_t gap = now - shm->last_pair_call;
    shm->last_pair_call = now;
    return exchange->small && gap < mc_in_step_ticks(mc_block_bytes(exchange));
#else /* Other processors' ticks are too coarse, and were not measured. */
    (void)shm, (void)exchange, (void)now;
    return false;
#endif
}

/* Returns false if the peer's slot has not come after `polls` more looks, disagrees, or has data
 * that is neither inline nor staged already. */
static inline bool mc_pair_finish(mc_shm *shm, const mc_exchange *exchange, unsigned polls) {
    uint64_t call = exchange->call;
    size_t bytes = mc_block_bytes(exchange), rank = (size_t)shm->rank;
    mc_slot *slot = mc_shm_slot(shm, 1 - shm->rank, call);
    if (!mc_await_slot(slot, call, exchange->small && bytes > sizeof slot->bytes, polls) ||
        slot->chain != shm->chain)
        return false;
    const char *theirs = mc_small_data(slot, bytes);
    if (!exchange->small) {
        if (slot->route.protocol != MC_PROTO_STAGED || !slot->route.ready)
            return false;
        theirs = mc_shm_chunk(shm, 1 - shm->rank, slot->route.first_chunk);
    }
    mc_prefetch(theirs, mc_min(bytes, MC_PREFETCH_BYTES));
    if (!exchange->reduce) {
        mc_copy(mc_at(&exchange->out, (1 - rank) * exchange->out.stride), theirs, bytes);
    } else if (bytes) {
        mc_collect_factors(shm, exchange, 0, 2);
        shm->reduce_inputs[rank] = exchange->in.base + rank * exchange->in.stride;
        shm->reduce_inputs[1 - rank] = theirs;
        mc_reduce_inputs(shm, exchange, bytes, exchange->out.base, NULL, false);
    }
    if (!exchange->small) {
        mc_trade_chunks(shm, exchange->pipeline.first_chunk, slot->route.first_chunk);
        mc_reuse_chunk(shm, &exchange->pipeline);
    }
    mc_note_all_posted(shm, call);
    /* The peer needs no waking for this. It has nothing more to wait for in this call, and when it
     * runs out of slots, it waits for half of them. */
    atomic_store_explicit(&shm->ctrl->position, mc_position(call + 1, 0), memory_order_release);
    mc_journal_complete(&shm->ctrl->journal, call);
    return true;
}

#endif
