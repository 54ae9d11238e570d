/* A collective's signature check is a barrier, or where counts must match pair by pair, an
 * all-to-all of them. A message's is an envelope with its count, type and tag. */
#include "ops/device/device.h"

typedef struct envelope {
    uint64_t count;
    int32_t type, tag;
} envelope;

/* A collective's mc_device_call is followed by these arrays, each with a byte count for every
 * rank. */
enum {
    SENT,
    RECEIVED,
    EXPECTED,
    COUNT_ARRAYS
};

/* A batch's mc_device_call is followed by its parts, the messages that carry its envelopes, and
 * then one of these for each message. */
typedef struct checked_message {
    mc_message message;
    envelope envelope;
} checked_message;

static uint64_t *counts_of(const mc_request *request, int array) {
    return (uint64_t *)(mc_device_call_of(request) + 1) + (size_t)array * request->comm->size;
}

static mc_part *parts_of(const mc_request *request) {
    return (mc_part *)(mc_device_call_of(request) + 1);
}

static checked_message *messages_of(const mc_request *request, size_t count) {
    return (checked_message *)((mc_message *)(parts_of(request) + count) + count);
}

static bool is_collective(const mc_request *request) {
    return request->entry.signature.kind < MC_KIND_SEND;
}

mc_signature mc_signature_of_all(const mc_exchange *exchanges, size_t count) {
    if (count == 1)
        return exchanges->signature;
    mc_signature all = {.kind = MC_COALESCED, .type = MC_UINT8};
    uint64_t hash = 1;
    for (size_t i = 0; i < count; i++) {
        const mc_signature *one = &exchanges[i].signature;
        hash = mc_signature_chain(hash, one);
        all.count += one->count;
        if (mc_kind_pairs_counts(one->kind))
            all.kind = MC_COALESCED_V;
    }
    all.root = (int32_t)(hash >> 33);
    return all;
}

size_t mc_signature_check_bytes(const mc_comm *comm, const mc_work *work) {
    if (!work->exchange)
        return work->count * (sizeof(mc_part) + sizeof(mc_message) + sizeof(checked_message));
    bool has_counts = mc_kind_pairs_counts(mc_signature_of_all(work->exchange, work->count).kind);
    return has_counts ? COUNT_ARRAYS * sizeof(uint64_t) * (size_t)comm->size : 0;
}

/* ---- Starting ---- */

static void record(mc_request *request, bool is_asynchronous) {
    request->entry.signature.op |= MC_OP_ON_DEVICE;
    request->entry.asynchronous = is_asynchronous;
    request->entry.start = mc_ticks();
    mc_recorder_count(&request->comm->recorder, &request->entry);
}

/* One call gives its count itself, and several a hash of theirs. */
static uint64_t add_count(uint64_t earlier, size_t bytes) {
    return earlier * UINT64_C(0x9e3779b97f4a7c15) + bytes;
}

static void exchange_counts(mc_request *request, const mc_work *work) {
    const mc_comm *comm = request->comm;
    uint64_t *sent = counts_of(request, SENT), *expected = counts_of(request, EXPECTED);
    for (int rank = 0; rank < comm->size; rank++) {
        sent[rank] = expected[rank] = 0;
        for (const mc_exchange *real = work->exchange; real < work->exchange + work->count;
             real++) {
            if (!mc_kind_pairs_counts(real->signature.kind))
                continue;
            bool reads = mc_among(real->readers, rank), sends = mc_among(real->sources, rank);
            sent[rank] = add_count(sent[rank], reads ? mc_block(&real->in, rank).bytes : 0);
            expected[rank] =
                add_count(expected[rank], sends ? mc_block(&real->out, rank).bytes : 0);
        }
    }
    size_t extent = (size_t)comm->size * sizeof *sent;
    mc_exchange_of(request)->per_peer = true;
    mc_exchange_of(request)->in = (mc_blocks){(char *)sent, extent, sizeof *sent, NULL};
    mc_exchange_of(request)->out =
        (mc_blocks){(char *)counts_of(request, RECEIVED), extent, sizeof *sent, NULL};
}

static void start_collective(mc_request *request, const mc_work *work, bool is_asynchronous) {
    mc_comm *comm = request->comm;
    mc_entry_for_exchange(&request->entry, work->exchange, comm->size);
    for (size_t i = 1; i < work->count; i++) {
        mc_entry other;
        mc_entry_for_exchange(&other, &work->exchange[i], comm->size);
        request->entry.input_bytes += other.input_bytes;
        request->entry.output_bytes += other.output_bytes;
    }
    request->entry.signature = mc_signature_of_all(work->exchange, work->count);
    request->entry.call = comm->coll->next_call++;
    record(request, is_asynchronous);
    *mc_exchange_of(request) = (mc_exchange){.signature = request->entry.signature,
                                             .sources = MC_EVERYONE,
                                             .readers = MC_EVERYONE,
                                             .gatherers = MC_NOBODY,
                                             .call = request->entry.call,
                                             .phase = MC_PHASE_POST};
    if (mc_kind_pairs_counts(request->entry.signature.kind))
        exchange_counts(request, work);
}

static void start_batch(mc_request *request, const mc_work *work, bool is_asynchronous) {
    mc_entry_for_messages(&request->entry, work->messages, work->count);
    record(request, is_asynchronous);
    mc_message *envelopes = (mc_message *)(parts_of(request) + work->count);
    checked_message *checked = messages_of(request, work->count);
    for (size_t i = 0; i < work->count; i++) {
        const mc_message *real = &work->messages[i];
        checked[i] = (checked_message){*real, {real->count, real->type, real->tag}};
        envelopes[i] = (mc_message){
            real->direction, MC_UINT8, &checked[i].envelope, sizeof(envelope), real->peer,
            MC_DEVICE_TAG,   NULL};
    }
    mc_start_parts(request, parts_of(request), envelopes, work->count);
}

void mc_signature_check_start(mc_request *request, const mc_work *work, bool is_asynchronous) {
    if (work->exchange)
        start_collective(request, work, is_asynchronous);
    else
        start_batch(request, work, is_asynchronous);
}

/* ---- Verifying ---- */

static void verify_counts(const mc_request *request) {
    mc_comm *comm = request->comm;
    const uint64_t *received = counts_of(request, RECEIVED),
                   *expected = counts_of(request, EXPECTED);
    mc_stamp call = {request->entry.call, 0, request->entry.signature};
    for (int rank = 0; rank < comm->size; rank++) {
        if (received[rank] == expected[rank])
            continue;
        mc_ranks pair = mc_ranks_of(rank);
        mc_ranks_add(&pair, comm->rank);
        if (call.signature.kind != MC_COALESCED_V)
            mc_break_counts(comm, &call, rank, received[rank], expected[rank]);
        else
            mc_break_with(comm, MC_MISMATCH, pair,
                          "%s: in one of its calls, rank %d expects another count from rank %d "
                          "than that sends it",
                          mc_call_str(comm->name, MC_COALESCED_V, call.call).text, comm->rank,
                          rank);
    }
}

static mc_strbuf contents_str(uint64_t count, int type, int tag) {
    return tag == MC_RESHARD_TAG
               ? mc_format("%" PRIu64 " bytes of a reshard", count)
               : mc_format("%" PRIu64 " %s elements", count, mc_type_name((mc_type)type));
}

static void verify_receive(mc_comm *comm, const mc_message *wanted, const envelope *received) {
    if (wanted->info)
        *wanted->info = (mc_message_info){wanted->peer, 0, received->count};
    if (received->count == wanted->count && received->type == (int)wanted->type &&
        received->tag == wanted->tag)
        return;
    mc_ranks pair = mc_ranks_of(wanted->peer);
    mc_ranks_add(&pair, comm->rank);
    mc_break_with(
        comm, MC_MISMATCH, pair,
        "recv on \"%s\": rank %d expects %s from rank %d, which sends it %s (on a device, "
        "messages match in order, and counts and types must be equal)",
        comm->name, comm->rank, contents_str(wanted->count, wanted->type, wanted->tag).text,
        wanted->peer, contents_str(received->count, received->type, received->tag).text);
}

void mc_signature_check_verify(mc_request *request) {
    if (is_collective(request)) {
        if (mc_kind_pairs_counts(request->entry.signature.kind))
            verify_counts(request);
        return;
    }
    const checked_message *checked = messages_of(request, mc_batch_of(request)->count);
    for (size_t i = 0; i < mc_batch_of(request)->count; i++)
        if (checked[i].message.direction == MC_RECV)
            verify_receive(request->comm, &checked[i].message, &checked[i].envelope);
}

void mc_awaited_by_device_call(const mc_request *request, mc_ranks *awaited) {
    const mc_comm *comm = request->comm;
    size_t count = is_collective(request) ? (size_t)comm->size : mc_batch_of(request)->count;
    for (size_t i = 0; i < count; i++) {
        int peer = is_collective(request) ? (int)i : mc_batch_of(request)->parts[i].message.peer;
        if (peer != comm->rank)
            mc_ranks_add(awaited, peer);
    }
}
