#include "paths/shm/counts.h"

#include "paths/shm/copy.h"
#include "paths/shm/pipeline.h"
#include "paths/shm/tree.h"

/* The buffer that has every rank's count. */
static const mc_blocks *counted(const mc_exchange *exchange) {
    return exchange->reduce ? &exchange->in : &exchange->out;
}

static void add_count(mc_shm *shm, mc_exchange *exchange, size_t bytes) {
    shm->chain = mc_signature_chain(shm->chain, &(mc_signature){.count = bytes});
    exchange->total += bytes;
}

static void make_plain(const mc_shm *shm, mc_exchange *exchange, mc_span block) {
    exchange->variable = false;
    exchange->in.extent = block.bytes;
    exchange->out = (mc_blocks){mc_at(&exchange->out, exchange->reduce ? 0 : block.offset),
                                block.bytes, 0, NULL};
    exchange->in_place = exchange->in.base == exchange->out.base;
    /* On shared cores, slices would only take more turns. */
    if (exchange->reduce && !shm->comm->oversubscribed &&
        mc_reduces_in_slices(block.bytes, shm->size, true, false))
        mc_cut_into_slices(shm, exchange);
}

void mc_counts_begin(mc_shm *shm, mc_exchange *exchange) {
    const mc_blocks *blocks = counted(exchange);
    exchange->total = 0;
    int root = exchange->reduce ? exchange->readers : exchange->sources;
    if (root != MC_EVERYONE) {
        add_count(shm, exchange, mc_block(blocks, root).bytes);
        make_plain(shm, exchange, mc_block(blocks, root));
        return;
    }
    for (int rank = 0; rank < shm->size; rank++)
        add_count(shm, exchange, blocks->spans[rank].bytes);
    exchange->in_place = mc_at(&exchange->in, mc_block(&exchange->in, shm->rank).offset) ==
                         mc_at(&exchange->out, mc_block(&exchange->out, shm->rank).offset);
}

/* ---- Through the tree, with the blocks side by side in rank order ---- */

static size_t own_offset(const mc_shm *shm, const mc_exchange *exchange) {
    size_t offset = 0;
    for (int rank = 0; rank < shm->rank; rank++)
        offset += counted(exchange)->spans[rank].bytes;
    return offset;
}

void mc_counts_post(mc_shm *shm, const mc_exchange *exchange, mc_slot *slot) {
    const mc_blocks *in = &exchange->in;
    for (int reader = 0; reader < (exchange->per_peer ? shm->size : 1); reader++)
        mc_slot_spans(slot)[reader] = mc_block(in, reader);
    if (exchange->method != MC_METHOD_TREE)
        return;
    if (!exchange->reduce) {
        /* The area is free even if ranks disagree on this call: see mc_packed_blocks. */
        shm->groups->packed_calls++;
        mc_copy(mc_packed_blocks(shm, exchange, 0) + own_offset(shm, exchange), in->base,
                in->extent);
        return;
    }
    char *to = mc_variable_data(shm, slot);
    for (const mc_span *block = in->spans; block < in->spans + shm->size; block++) {
        mc_copy(to, mc_at(in, block->offset), block->bytes);
        to += block->bytes;
    }
}

void mc_counts_read(const mc_shm *shm, const mc_exchange *exchange) {
    const mc_blocks *out = &exchange->out;
    if (exchange->reduce) {
        mc_copy(out->base, mc_tree_result(shm, exchange) + own_offset(shm, exchange), out->extent);
        return;
    }
    const char *from = mc_packed_blocks(shm, exchange, 0);
    for (int source = 0; source < shm->size; source++) {
        mc_span block = out->spans[source];
        if (source != shm->rank || !exchange->in_place)
            mc_copy(mc_at(out, block.offset), from, block.bytes);
        from += block.bytes;
    }
}

/* ---- When ranks differ ---- */

void mc_counts_check(const mc_shm *shm, const mc_exchange *exchange) {
    uint64_t call = exchange->call;
    if (!shm->groups || !mc_shares_counts(exchange) || exchange->phase == MC_PHASE_POST)
        return;
    for (int source = 0; source < shm->size; source++) {
        mc_slot *slot = mc_shm_slot(shm, source, call);
        /* A journal has the chain without this call's counts. */
        if (!mc_await_slot(slot, call, false, 0) ||
            mc_record_of(shm, source, call)->chain != mc_record_of(shm, shm->rank, call)->chain)
            continue;
        size_t sent = mc_slot_spans(slot)[exchange->per_peer ? shm->rank : 0].bytes;
        size_t expected = mc_expected_bytes(shm, exchange, source);
        if (sent != expected) {
            mc_break_counts(shm->comm, &(mc_stamp){call, 0, exchange->signature},
                            shm->members[source], sent, expected);
            return;
        }
    }
}
