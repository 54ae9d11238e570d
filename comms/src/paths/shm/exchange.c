/* Posting and collecting slots, and the whole of a call whose data fits in them. */
#include "paths/shm/exchange.h"

#include "leaves/types/types.h"
#include "paths/shm/copy.h"
#include "paths/shm/pipeline.h"

static mc_journal_entry *record_of(const mc_shm *shm, int rank, uint64_t call) {
    return &shm->header->ctrls[rank].journal.history[call % MC_HISTORY];
}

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
    if (!mc_peers_reached(shm, mc_position(call - MC_SLOTS / 2, 0)))
        return false;
    uint64_t last = call - MC_SLOTS / 2 - 1;
    for (int rank = 0; rank < shm->size; rank++) {
        if (record_of(shm, rank, last)->chain != record_of(shm, shm->rank, last)->chain) {
            shm->disagrees = true;
            return false;
        }
    }
    shm->agreed = last + 1;
    return true;
}

static size_t block_bytes(const mc_exchange *exchange) {
    return exchange->per_peer ? exchange->in.stride : exchange->in.extent;
}

/* The bytes that a source puts into its slot, if the counts are equal. */
static size_t small_bytes(const mc_shm *shm, const mc_exchange *exchange) {
    return block_bytes(exchange) * (exchange->per_peer ? (size_t)shm->size - 1 : 1);
}

static char *small_data(mc_slot *slot, size_t bytes) {
    return bytes <= sizeof slot->bytes ? slot->bytes : (char *)(slot + 1);
}

static void post_small(const mc_shm *shm, const mc_exchange *exchange, mc_slot *slot) {
    size_t bytes = small_bytes(shm, exchange);
    char *data = small_data(slot, bytes);
    size_t before = exchange->per_peer ? (size_t)shm->rank * exchange->in.stride : bytes;
    mc_copy(data, exchange->in.base, before);
    if (before < bytes)
        mc_copy(data + before, exchange->in.base + before + exchange->in.stride, bytes - before);
}

bool mc_exchange_post(mc_shm *shm, mc_exchange *exchange) {
    uint64_t call = exchange->call;
    if (!slot_is_free(shm, call))
        return false;
    shm->chain = mc_signature_chain(shm->chain, &exchange->signature);
    mc_journal_post(&shm->ctrl->journal, call,
                    (mc_journal_entry){exchange->signature, shm->chain, exchange->factor});

    mc_slot *slot = mc_shm_slot(shm, shm->rank, call);
    size_t bytes = small_bytes(shm, exchange);
    exchange->small = !exchange->variable && exchange->gatherers == MC_NOBODY &&
                      mc_max(bytes, block_bytes(exchange)) <= MC_INLINE_BYTES;
    if (!exchange->small)
        mc_pipeline_post(shm, exchange, slot);
    else if (mc_sends(shm, exchange))
        post_small(shm, exchange, slot);
    slot->chain = shm->chain;
    /* Release: a reader that sees this turn must also see the payload above it. */
    atomic_store_explicit(&slot->turn, (uint32_t)call, memory_order_release);
    shm->must_wake = true;

    exchange->collected = mc_first_of(exchange->sources);
    exchange->phase = MC_PHASE_COLLECT;
    return true;
}

static bool await_slot(const mc_slot *slot, uint64_t call, bool has_second_line, unsigned polls) {
    for (;;) {
        /* Fetching the two lines together overlaps their cache misses. */
        if (has_second_line)
            __builtin_prefetch(slot + 1);
        if (atomic_load_explicit(&slot->turn, memory_order_acquire) == (uint32_t)call)
            return true;
        if (polls-- == 0)
            return false;
        rt_relax();
    }
}

static bool collect(mc_shm *shm, mc_exchange *exchange, unsigned polls) {
    uint64_t call = exchange->call;
    bool has_second_line = exchange->small && small_bytes(shm, exchange) > MC_CACHE_LINE - 16;
    for (int end = mc_end_of(shm, exchange->sources); exchange->collected < end;
         exchange->collected++) {
        int source = exchange->collected;
        if (source == shm->rank)
            continue;
        const mc_slot *slot = mc_shm_slot(shm, source, call);
        if (!await_slot(slot, call, has_second_line, polls))
            return false;
        if (slot->chain != shm->chain) {
            shm->disagrees = true;
            return false;
        }
    }
    if (exchange->sources == MC_EVERYONE) {
        shm->agreed = call;
        if (!mc_reached(shm->peers_position, mc_position(call, 0)))
            shm->peers_position = mc_position(call, 0);
    }
    if (exchange->reduce && exchange->signature.op == MC_PREMUL_SUM)
        for (int rank = 0; rank < shm->size; rank++)
            shm->factors[rank] = record_of(shm, rank, call)->factor;
    return true;
}

void mc_reduce_inputs(const mc_shm *shm, const mc_exchange *exchange, size_t bytes, void *out,
                      void *copy, bool streaming) {
    exchange->reduce(
        &(mc_reduce_args){.in = shm->reduce_inputs,
                          .factors = shm->factors,
                          .inputs = shm->size,
                          .streaming = streaming,
                          .count = bytes >> mc_types[exchange->signature.type].size_log2,
                          .out = out,
                          .copy = copy});
}

static void read_small(mc_shm *shm, const mc_exchange *exchange) {
    size_t block = block_bytes(exchange), bytes = small_bytes(shm, exchange);
    if (!block)
        return;
    int rank = shm->rank;
    size_t stride = exchange->in.stride;
    for (int source = mc_first_of(exchange->sources), end = mc_end_of(shm, exchange->sources);
         source < end; source++) {
        /* A source leaves its own block out of its slot. */
        const char *from = source == rank
                               ? exchange->in.base + (size_t)rank * stride
                               : small_data(mc_shm_slot(shm, source, exchange->call), bytes) +
                                     (size_t)(rank - (rank > source)) * stride;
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

mc_progress mc_exchange_advance(mc_shm *shm, mc_exchange *exchange, unsigned polls) {
    bool moved = false;
    if (exchange->phase == MC_PHASE_POST) {
        if (!mc_exchange_post(shm, exchange))
            return MC_STALLED;
        moved = true;
    }
    if (exchange->phase == MC_PHASE_COLLECT) {
        bool reads = mc_among(exchange->readers, shm->rank);
        if (exchange->small) {
            if (reads && !collect(shm, exchange, polls))
                return moved ? MC_MOVED : MC_STALLED;
            if (reads)
                read_small(shm, exchange);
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
