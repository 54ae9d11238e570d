/* Posting and collecting slots, and the whole of a call whose data fits in them. */
#include "paths/shm/exchange.h"

#include "paths/shm/copy.h"
#include "paths/shm/counts.h"
#include "paths/shm/lockstep.h"
#include "paths/shm/pipeline.h"
#include "paths/shm/tree.h"

bool mc_peers_reached(mc_shm *shm, uint64_t target) {
    if (mc_reached(shm->peers_position, target))
        return true;
    uint64_t least = target + (UINT64_C(1) << 62);
    for (int rank = 0; rank < shm->size; rank++) {
        if (rank == shm->rank)
            continue;
        uint64_t position =
            atomic_load_explicit(&shm->header->ctrls[rank].position, memory_order_acquire);
        if (!mc_reached(position, target))
            return false;
        if (mc_reached(least, position))
            least = position;
    }
    shm->peers_position = least;
    return true;
}

/* Whether all ranks have read the slot's previous call, and agree on it. A rank that reads from
 * everyone knows both already. One that only sends checks here each time it runs out of slots,
 * before a mismatch could drop out of the journals. */
static bool slot_is_free(mc_shm *shm, uint64_t call) {
    if (call < shm->agreed + MC_SLOTS || shm->size == 1)
        return true;
    if (shm->groups && shm->groups->are_many)
        return mc_tree_has_passed(shm, call - MC_SLOTS / 2) ||
               mc_tree_has_passed(shm, call - MC_SLOTS + 1);
    if (!mc_peers_reached(shm, mc_position(call - MC_SLOTS / 2, 0)))
        return false;
    uint64_t last = call - MC_SLOTS / 2 - 1;
    for (int rank = 0; rank < shm->size; rank++) {
        if (mc_record_of(shm, rank, last)->chain != mc_record_of(shm, shm->rank, last)->chain) {
            shm->disagrees = true;
            return false;
        }
    }
    shm->agreed = last + 1;
    return true;
}

static void post_small(const mc_shm *shm, const mc_exchange *exchange, mc_slot *slot) {
    size_t bytes = mc_small_bytes(shm, exchange);
    char *data = mc_small_data(slot, bytes);
    size_t before = exchange->per_peer ? (size_t)shm->rank * exchange->in.stride : bytes;
    mc_copy(data, exchange->in.base, before);
    if (before < bytes)
        mc_copy(data + before, exchange->in.base + before + exchange->in.stride, bytes - before);
}

static bool fits_the_tree(const mc_shm *shm, const mc_exchange *exchange) {
    if (!exchange->variable)
        return exchange->small;
    return exchange->total <= (exchange->reduce ? MC_INLINE_BYTES : shm->layout.packed_bytes);
}

static mc_method choose_method(const mc_shm *shm, const mc_exchange *exchange) {
    if (!shm->groups || (exchange->variable && !mc_shares_counts(exchange)))
        return MC_METHOD_DIRECT;
    if (mc_lockstep_suits(shm, exchange))
        return MC_METHOD_LOCKSTEP;
    /* With a root, the direct way is linear already, and lets senders run ahead. */
    bool has_root = exchange->sources != MC_EVERYONE || exchange->readers != MC_EVERYONE;
    return shm->groups->are_many && !has_root && fits_the_tree(shm, exchange) ? MC_METHOD_TREE
                                                                              : MC_METHOD_DIRECT;
}

bool mc_exchange_post(mc_shm *shm, mc_exchange *exchange) {
    uint64_t call = exchange->call;
    if (!slot_is_free(shm, call))
        return false;
    shm->chain = mc_signature_chain(shm->chain, &exchange->signature);
    mc_journal_post(&shm->ctrl->journal, call,
                    (mc_journal_entry){exchange->signature, shm->chain, exchange->factor});
    if (shm->groups && mc_shares_counts(exchange))
        mc_counts_begin(shm, exchange);

    mc_slot *slot = mc_take_slot(shm, exchange);
    size_t bytes = mc_small_bytes(shm, exchange);
    exchange->small = !exchange->variable && exchange->gatherers == MC_NOBODY &&
                      mc_max(bytes, mc_block_bytes(exchange)) <= MC_INLINE_BYTES;
    exchange->method = choose_method(shm, exchange);
    if (exchange->method == MC_METHOD_LOCKSTEP)
        mc_lockstep_begin(shm, exchange);
    else if (exchange->small && mc_sends(shm, exchange))
        post_small(shm, exchange, slot);
    else if (!exchange->small && exchange->method == MC_METHOD_DIRECT)
        mc_pipeline_post(shm, exchange, slot);
    if (exchange->variable && exchange->method != MC_METHOD_DIRECT)
        mc_counts_post(shm, exchange, slot);
    slot->chain = shm->chain;
    /* Release: a reader that sees this turn must also see the payload above it. */
    atomic_store_explicit(&slot->turn, call, memory_order_release);
    shm->must_wake |= exchange->method == MC_METHOD_DIRECT;
    /* Direct calls arrive too, since the releases tell which slots are free. */
    if (shm->groups && shm->groups->are_many && exchange->method != MC_METHOD_LOCKSTEP) {
        shm->groups->packed_calls += exchange->method == MC_METHOD_TREE && mc_tree_packs(exchange);
        mc_tree_arrive(shm, exchange, 0);
    }

    exchange->collected = mc_first_of(exchange->sources);
    exchange->phase = MC_PHASE_COLLECT;
    return true;
}

static bool collect(mc_shm *shm, mc_exchange *exchange, unsigned polls) {
    uint64_t call = exchange->call;
    bool has_second_line = exchange->small && mc_small_bytes(shm, exchange) > MC_CACHE_LINE - 16;
    for (int end = mc_end_of(shm, exchange->sources); exchange->collected < end;
         exchange->collected++) {
        int source = exchange->collected;
        if (source == shm->rank)
            continue;
        const mc_slot *slot = mc_shm_slot(shm, source, call);
        if (!mc_await_slot(slot, call, has_second_line, polls))
            return false;
        if (slot->chain != shm->chain) {
            shm->disagrees = true;
            return false;
        }
    }
    if (exchange->sources == MC_EVERYONE)
        mc_note_all_posted(shm, call);
    mc_collect_factors(shm, exchange, 0, shm->size);
    return true;
}

/* The peers' blocks lie side by side at `packed`, or if that is NULL in their slots. */
static inline void read_small(mc_shm *shm, const mc_exchange *exchange, const char *packed) {
    size_t block = mc_block_bytes(exchange);
    if (!block)
        return;
    int rank = shm->rank;
    for (int source = mc_first_of(exchange->sources), end = mc_end_of(shm, exchange->sources);
         source < end; source++) {
        const char *from = source == rank ? exchange->in.base + (size_t)rank * exchange->in.stride
                           : packed       ? packed + (size_t)source * block
                                          : mc_slot_block(shm, exchange, source, rank);
        char *to = exchange->out.base + (size_t)source * exchange->out.stride;
        if (exchange->reduce)
            shm->reduce_inputs[source] = from;
        else if (to != from)
            mc_copy(to, from, block);
    }
    if (exchange->reduce)
        mc_reduce_inputs(shm, exchange, block, exchange->out.base, NULL, false);
}

static mc_progress finish(mc_shm *shm, const mc_exchange *exchange) {
    mc_journal_complete(&shm->ctrl->journal, exchange->call);
    return MC_FINISHED;
}

static __attribute__((noinline)) mc_progress advance_in_groups(mc_shm *shm, mc_exchange *exchange,
                                                               unsigned polls) {
    if (exchange->method == MC_METHOD_LOCKSTEP)
        return mc_lockstep_advance(shm, exchange, polls);
    if (!mc_tree_await(shm, exchange->call, 0, polls))
        return MC_STALLED;
    if (exchange->variable) {
        mc_counts_read(shm, exchange);
    } else if (exchange->reduce && !exchange->per_peer) {
        mc_copy(exchange->out.base, mc_tree_result(shm, exchange), exchange->out.extent);
    } else {
        mc_collect_factors(shm, exchange, 0, shm->size);
        read_small(shm, exchange,
                   mc_tree_packs(exchange) ? mc_packed_blocks(shm, exchange, shm->rank) : NULL);
    }
    /* Nobody waits for this, so those who sleep in their next call are left asleep. */
    atomic_store_explicit(&shm->ctrl->position, mc_position(exchange->call + 1, 0),
                          memory_order_release);
    return MC_FINISHED;
}

mc_progress mc_exchange_advance(mc_shm *shm, mc_exchange *exchange, unsigned polls) {
    bool moved = false;
    if (exchange->phase == MC_PHASE_POST) {
        if (!mc_exchange_post(shm, exchange))
            return MC_STALLED;
        moved = true;
    }
    if (exchange->method != MC_METHOD_DIRECT) {
        mc_progress progress = advance_in_groups(shm, exchange, polls);
        return progress == MC_FINISHED ? finish(shm, exchange) : moved ? MC_MOVED : progress;
    }
    if (exchange->phase == MC_PHASE_COLLECT) {
        bool reads = mc_among(exchange->readers, shm->rank);
        if (exchange->small) {
            if (reads && !collect(shm, exchange, polls))
                return moved ? MC_MOVED : MC_STALLED;
            if (reads)
                read_small(shm, exchange, NULL);
            mc_publish_position(shm, mc_position(exchange->call + 1, 0));
            return finish(shm, exchange);
        }
        bool worked = mc_pipeline_work_ahead(shm, exchange);
        if (reads && !collect(shm, exchange, polls))
            return moved || worked ? MC_MOVED : MC_STALLED;
        if (reads && !mc_pipeline_open(shm, exchange))
            return MC_STALLED;
        exchange->phase = MC_PHASE_TRANSFER;
        moved = true;
    }
    mc_progress progress = mc_pipeline_advance(shm, exchange);
    if (progress == MC_FINISHED)
        return finish(shm, exchange);
    return moved ? MC_MOVED : progress;
}
