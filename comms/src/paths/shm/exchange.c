/* Posting and collecting slots, and the whole of a call whose data fits in them. */
#include "paths/shm/exchange.h"

#include "leaves/types/types.h"
#include "paths/shm/copy.h"
#include "paths/shm/pipeline.h"

static mc_record *record_of(const mc_host *host, int rank, uint64_t call) {
    return &host->board->seats[rank].journal.history[call % MC_HISTORY];
}

bool mc_peers_reached(mc_host *host, uint64_t target) {
    if (mc_reached(host->peers_position, target))
        return true;
    uint64_t least = target + (UINT64_C(1) << 62);
    for (int rank = 0; rank < host->size; rank++) {
        if (rank == host->rank)
            continue;
        uint64_t position =
            atomic_load_explicit(&host->board->seats[rank].position, memory_order_acquire);
        if (!mc_reached(position, target))
            return false;
        if (mc_reached(least, position))
            least = position;
    }
    host->peers_position = least;
    return true;
}

/* Whether the slot's last call has been read by all, and is known to be the same call for all.
 * A rank that hears from everyone knows both for free; one that only sends checks here, once a lap,
 * before a disagreement could fall out of the history. */
static bool slot_is_free(mc_host *host, uint64_t call) {
    if (call < host->agreed + MC_SLOTS || host->size == 1)
        return true;
    if (!mc_peers_reached(host, mc_position(call - MC_SLOTS / 2, 0)))
        return false;
    uint64_t last = call - MC_SLOTS / 2 - 1;
    for (int rank = 0; rank < host->size; rank++) {
        if (record_of(host, rank, last)->chain != record_of(host, host->rank, last)->chain) {
            host->disagrees = true;
            return false;
        }
    }
    host->agreed = last + 1;
    return true;
}

static size_t block_bytes(const mc_exchange *exchange) {
    return exchange->personal ? exchange->in.stride : exchange->in.extent;
}

/* The bytes that a source puts into its slot, if the counts are equal. */
static size_t small_bytes(const mc_host *host, const mc_exchange *exchange) {
    return block_bytes(exchange) * (exchange->personal ? (size_t)host->size - 1 : 1);
}

static char *small_data(mc_slot *slot, size_t bytes) {
    return bytes <= sizeof slot->bytes ? slot->bytes : (char *)(slot + 1);
}

static void post_small(const mc_host *host, const mc_exchange *exchange, mc_slot *slot) {
    size_t bytes = small_bytes(host, exchange);
    char *data = small_data(slot, bytes);
    size_t before = exchange->personal ? (size_t)host->rank * exchange->in.stride : bytes;
    mc_copy(data, exchange->in.base, before);
    if (before < bytes)
        mc_copy(data + before, exchange->in.base + before + exchange->in.stride, bytes - before);
}

bool mc_exchange_post(mc_host *host, mc_exchange *exchange) {
    uint64_t call = exchange->call;
    if (!slot_is_free(host, call))
        return false;
    host->chain = mc_signature_chain(host->chain, &exchange->signature);
    mc_journal_post(&host->seat->journal, call,
                    (mc_record){exchange->signature, host->chain, exchange->factor});

    mc_slot *slot = mc_host_slot(host, host->rank, call);
    size_t bytes = small_bytes(host, exchange);
    exchange->small = !exchange->variable && exchange->gatherers == MC_NOBODY &&
                      mc_max(bytes, block_bytes(exchange)) <= MC_INLINE_BYTES;
    if (!exchange->small)
        mc_pipeline_post(host, exchange, slot);
    else if (mc_sends(host, exchange))
        post_small(host, exchange, slot);
    slot->chain = host->chain;
    /* Release: a reader that sees this turn must also see the payload above it. */
    atomic_store_explicit(&slot->turn, (uint32_t)call, memory_order_release);
    host->must_wake = true;

    exchange->collected = mc_first_of(exchange->sources);
    exchange->phase = MC_PHASE_COLLECT;
    return true;
}

static bool await_slot(const mc_slot *slot, uint64_t call, bool has_second_line, unsigned polls) {
    for (;;) {
        /* Fetched together, the two lines cost one trip between cores. */
        if (has_second_line)
            __builtin_prefetch(slot + 1);
        if (atomic_load_explicit(&slot->turn, memory_order_acquire) == (uint32_t)call)
            return true;
        if (polls-- == 0)
            return false;
        rt_relax();
    }
}

static bool collect(mc_host *host, mc_exchange *exchange, unsigned polls) {
    uint64_t call = exchange->call;
    bool has_second_line = exchange->small && small_bytes(host, exchange) > MC_LINE - 16;
    for (int end = mc_end_of(host, exchange->sources); exchange->collected < end;
         exchange->collected++) {
        int source = exchange->collected;
        if (source == host->rank)
            continue;
        const mc_slot *slot = mc_host_slot(host, source, call);
        if (!await_slot(slot, call, has_second_line, polls))
            return false;
        if (slot->chain != host->chain) {
            host->disagrees = true;
            return false;
        }
    }
    if (exchange->sources == MC_EVERYONE) {
        host->agreed = call;
        if (!mc_reached(host->peers_position, mc_position(call, 0)))
            host->peers_position = mc_position(call, 0);
    }
    if (exchange->fold && exchange->signature.op == MC_PREMUL_SUM)
        for (int rank = 0; rank < host->size; rank++)
            host->factors[rank] = record_of(host, rank, call)->factor;
    return true;
}

void mc_fold_inputs(const mc_host *host, const mc_exchange *exchange, size_t bytes, void *out,
                    void *copy, bool streaming) {
    exchange->fold(&(mc_fold){.in = host->fold_inputs,
                              .factors = host->factors,
                              .inputs = host->size,
                              .streaming = streaming,
                              .count = bytes >> mc_types[exchange->signature.type].size_log2,
                              .out = out,
                              .copy = copy});
}

static void read_small(mc_host *host, const mc_exchange *exchange) {
    size_t block = block_bytes(exchange), bytes = small_bytes(host, exchange);
    if (!block)
        return;
    int rank = host->rank;
    size_t stride = exchange->in.stride;
    for (int source = mc_first_of(exchange->sources), end = mc_end_of(host, exchange->sources);
         source < end; source++) {
        /* A source leaves its own block out of its slot. */
        const char *from = source == rank
                               ? exchange->in.base + (size_t)rank * stride
                               : small_data(mc_host_slot(host, source, exchange->call), bytes) +
                                     (size_t)(rank - (rank > source)) * stride;
        char *to = exchange->out.base + (size_t)source * exchange->out.stride;
        if (exchange->fold)
            host->fold_inputs[source] = from;
        else if (to != from)
            mc_copy(to, from, block);
    }
    if (exchange->fold)
        mc_fold_inputs(host, exchange, block, exchange->out.base, NULL, false);
}

static mc_progress finish(mc_host *host, const mc_exchange *exchange) {
    mc_journal_complete(&host->seat->journal, exchange->call);
    return MC_FINISHED;
}

mc_progress mc_exchange_advance(mc_host *host, mc_exchange *exchange, unsigned polls) {
    bool moved = false;
    if (exchange->phase == MC_PHASE_POST) {
        if (!mc_exchange_post(host, exchange))
            return MC_STALLED;
        moved = true;
    }
    if (exchange->phase == MC_PHASE_COLLECT) {
        bool reads = mc_among(exchange->readers, host->rank);
        if (exchange->small) {
            if (reads && !collect(host, exchange, polls))
                return moved ? MC_MOVED : MC_STALLED;
            if (reads)
                read_small(host, exchange);
            mc_publish_position(host, mc_position(exchange->call + 1, 0));
            return finish(host, exchange);
        }
        bool worked = mc_pipeline_work_ahead(host, exchange);
        if (reads && !collect(host, exchange, polls))
            return moved || worked ? MC_MOVED : MC_STALLED;
        if (reads && !mc_pipeline_open(host, exchange))
            return MC_STALLED;
        exchange->phase = MC_PHASE_TRANSFER;
        moved = true;
    }
    mc_progress progress = mc_pipeline_advance(host, exchange);
    if (progress == MC_FINISHED)
        return finish(host, exchange);
    return moved ? MC_MOVED : progress;
}
