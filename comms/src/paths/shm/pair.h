/* The short exchange of two ranks that both send and read, written out for speed: it is the most
 * common call, and so short that the general code's loops and tests count. It leaves the state that
 * mc_exchange_post does, so mc_exchange_advance can take over if the peer is late. */
#ifndef MC_PATHS_SHM_PAIR_H
#define MC_PATHS_SHM_PAIR_H

#include "paths/shm/copy.h"
#include "paths/shm/exchange.h"

/* Returns false, with nothing done, for any other exchange or if it must wait for a slot. */
static inline bool mc_pair_post(mc_shm *shm, mc_exchange *exchange) {
    uint64_t call = exchange->call;
    size_t bytes = mc_block_bytes(exchange), rank = (size_t)shm->rank;
    if (shm->size != 2 || exchange->sources != MC_EVERYONE || exchange->readers != MC_EVERYONE ||
        exchange->variable || exchange->gatherers != MC_NOBODY || bytes > MC_INLINE_BYTES ||
        call >= shm->agreed + MC_SLOTS)
        return false;
    mc_slot *slot = mc_shm_slot(shm, shm->rank, call);
    uint64_t chain = shm->chain = mc_signature_chain(shm->chain, &exchange->signature);
    mc_journal_post(&shm->ctrl->journal, call,
                    (mc_journal_entry){exchange->signature, chain, exchange->factor});
    const mc_blocks *in = &exchange->in, *out = &exchange->out;
    mc_copy(mc_small_data(slot, bytes), mc_at(in, (1 - rank) * in->stride), bytes);
    slot->chain = chain;
    atomic_store_explicit(&slot->turn, (uint32_t)call, memory_order_release);
    shm->must_wake = exchange->small = true;
    exchange->method = MC_METHOD_DIRECT;
    exchange->collected = 0;
    exchange->phase = MC_PHASE_COLLECT;
    /* This rank's own block is copied while the peer's is on its way. */
    char *own = mc_at(in, rank * in->stride), *kept = mc_at(out, rank * out->stride);
    if (!exchange->reduce && kept != own)
        mc_copy(kept, own, bytes);
    return true;
}

/* Returns false if the peer's slot has not come after `polls` more looks, or disagrees. */
static inline bool mc_pair_finish(mc_shm *shm, const mc_exchange *exchange, unsigned polls) {
    uint64_t call = exchange->call;
    size_t bytes = mc_block_bytes(exchange), rank = (size_t)shm->rank;
    mc_slot *slot = mc_shm_slot(shm, 1 - shm->rank, call);
    if (!mc_await_slot(slot, call, bytes > sizeof slot->bytes, polls) || slot->chain != shm->chain)
        return false;
    const char *theirs = mc_small_data(slot, bytes);
    if (!exchange->reduce) {
        mc_copy(mc_at(&exchange->out, (1 - rank) * exchange->out.stride), theirs, bytes);
    } else if (bytes) {
        mc_collect_factors(shm, exchange, 0, 2);
        shm->reduce_inputs[rank] = exchange->in.base + rank * exchange->in.stride;
        shm->reduce_inputs[1 - rank] = theirs;
        mc_reduce_inputs(shm, exchange, bytes, exchange->out.base, NULL, false);
    }
    mc_note_all_posted(shm, call);
    mc_publish_position(shm, mc_position(call + 1, 0));
    mc_journal_complete(&shm->ctrl->journal, call);
    return true;
}

#endif
