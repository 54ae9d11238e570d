/* Reads and writes that the target's processor carries out. Calls are issued one after another, and
 * answered in that order. One that needs several frames first has all its claims checked, so that
 * if the target refuses any, no byte moves. */
#include "core/messages.h"

#include <inttypes.h>
#include <stdlib.h>

#define SMALL_BYTES (128 << 10)

typedef struct rt_initiator {
    rt_request *unanswered[RT_MAX_OWED]; /* a ring, with NULL for a call that was cancelled */
    size_t first, count;
    rt_request *issuing;   /* the last of those, while it has frames to come */
    size_t pieces_checked; /* of `issuing` */
    unsigned answers_due;
    rt_cursor landing; /* of the first unanswered call, if it is a read */
} rt_initiator;

static rt_status check_pieces(const rt_transfer *transfer) {
    for (size_t i = 0; i < transfer->count; i++) {
        uint64_t address = transfer->pieces[i].remote.address;
        const rt_memory *memory = transfer->pieces[i].local.memory;
        if (memory && memory->kind != RT_MEMORY_HOST)
            return rt_fail(RT_NOT_SUPPORTED,
                           "device memory needs a peer whose NIC can reach its memory: raise its "
                           "locked-memory limit with `ulimit -l`");
        if (rt_piece_span(transfer, &transfer->pieces[i]) > UINT64_MAX - address)
            return rt_fail(RT_OUT_OF_RANGE,
                           "the remote bytes at %#" PRIx64 " lie outside any registration",
                           address);
    }
    return RT_OK;
}

void rt_transfer_relay(rt_request *request) {
    rt_connection *connection = request->connection;
    rt_status status = check_pieces(&request->transfer);
    if (status == RT_OK && !connection->initiator &&
        !(connection->initiator = calloc(1, sizeof(rt_initiator))))
        status = rt_fail(RT_OUT_OF_MEMORY, "no memory for a transfer");
    if (status != RT_OK || !connection->initiator) {
        rt_request_cancel(request, status);
        return;
    }
    connection->is_urgent = true;
    if (request->operation == RT_OP_NOTIFY) {
        rt_sender_wake(request->send.sender);
        return;
    }
    rt_list_append(&connection->transfers, &request->queue);
    /* Consecutive small calls share packets: they are sent at the next answer, or the next poll. */
    if (request->transfer.bytes <= SMALL_BYTES && connection->initiator->answers_due > 0)
        rt_schedule_next_poll(connection, false);
    else
        rt_connection_schedule(connection);
}

void rt_transfer_submit(rt_request *request) {
    const rt_connection *connection = request->connection;
    if (request->transfer.write ? connection->can_write : connection->can_read)
        rt_rdma_submit(request);
    else
        rt_transfer_relay(request);
}

static rt_frame_type type_of(const rt_request *request) {
    return request->transfer.write ? RT_FRAME_WRITE : RT_FRAME_READ;
}

static void count_answers(rt_initiator *initiator, const rt_frame *frame) {
    initiator->answers_due += (frame->type == RT_FRAME_READ) + (frame->flags & RT_FLAG_LAST);
    if (frame->flags & RT_FLAG_LAST)
        initiator->issuing = NULL;
}

/* Its answers still come, and are then discarded. */
void rt_transfer_withdraw(rt_request *request) {
    rt_connection *connection = request->connection;
    rt_initiator *initiator = connection->initiator;
    for (size_t i = 0; initiator && request->begun && i < initiator->count; i++) {
        rt_request **place = &initiator->unanswered[(initiator->first + i) % RT_MAX_OWED];
        if (*place != request)
            continue;
        *place = NULL;
        if (i == 0 && connection->input && connection->input->frame.type == RT_FRAME_DATA)
            connection->input->is_discarding = true;
    }
    if (initiator && initiator->issuing == request) {
        rt_frame last = {.type = type_of(request), .flags = RT_FLAG_LAST};
        count_answers(initiator, &last);
        rt_output_send(connection, &last);
    }
}

bool rt_has_transfers(const rt_connection *connection) {
    return !rt_list_empty(&connection->transfers) ||
           (connection->initiator && connection->initiator->issuing);
}

static bool fits_one_frame(const rt_transfer *transfer) {
    return transfer->count <= 1 && transfer->bytes <= RT_MAX_PAYLOAD &&
           (!transfer->box || transfer->bytes / transfer->box->run_bytes <= RT_MAX_RUNS);
}

static void begin_call(rt_initiator *initiator, rt_request *request) {
    rt_list_remove(&request->queue);
    request->begun = true;
    initiator->issuing = request;
    initiator->unanswered[(initiator->first + initiator->count++) % RT_MAX_OWED] = request;
    initiator->pieces_checked = fits_one_frame(&request->transfer) ? request->transfer.count : 0;
}

/* A registration has no holes, so it allows a set of runs exactly if it allows the range that spans
 * them. Returns false, and changes nothing, for a run under another key. */
static bool widen(rt_claim *claim, const uint64_t key[2], uint64_t address, uint64_t bytes) {
    if (claim->bytes == 0) {
        *claim = (rt_claim){{key[0], key[1]}, address, bytes};
        return true;
    }
    if (!rt_same_key(claim->key, key))
        return false;
    uint64_t end = claim->address + claim->bytes;
    claim->address = address < claim->address ? address : claim->address;
    claim->bytes = (address + bytes > end ? address + bytes : end) - claim->address;
    return true;
}

static void claim_next_pieces(rt_initiator *initiator, rt_claim *claim) {
    const rt_transfer *transfer = &initiator->issuing->transfer;
    for (; initiator->pieces_checked < transfer->count; initiator->pieces_checked++) {
        const rt_piece *piece = &transfer->pieces[initiator->pieces_checked];
        uint64_t bytes = rt_piece_span(transfer, piece);
        if (bytes > 0 && !widen(claim, piece->remote.key, piece->remote.address, bytes))
            return;
    }
}

/* Evenly spaced runs of one length, as a box has them, share a span. */
static void add_run(rt_span *spans, size_t *count, const rt_run *run) {
    rt_span *last = *count > 0 ? &spans[*count - 1] : NULL;
    if (last && last->bytes == run->bytes && run->remote >= last->address) {
        uint64_t distance = run->remote - last->address, next;
        if (last->repeat == 1)
            last->stride = distance;
        if (!__builtin_mul_overflow(last->stride, last->repeat, &next) && next == distance) {
            last->repeat++;
            return;
        }
    }
    spans[(*count)++] = (rt_span){run->remote, 0, (uint32_t)run->bytes, 1};
}

static const uint64_t *next_key(const rt_request *request) {
    const rt_piece *piece = &request->transfer.pieces[request->cursor.piece];
    while (rt_piece_span(&request->transfer, piece) == 0)
        piece++;
    return piece->remote.key;
}

static void describe_next_runs(rt_connection *connection, rt_request *request, rt_frame *frame) {
    const rt_transfer *transfer = &request->transfer;
    frame->spans = connection->transport->spans;
    size_t bytes = 0;
    for (size_t runs = 0; runs < RT_MAX_RUNS && bytes < RT_MAX_PAYLOAD; runs++) {
        rt_run run;
        if (request->cursor.moved == transfer->bytes ||
            (runs > 0 && !rt_same_key(frame->claim.key, next_key(request))) ||
            !rt_cursor_next(&request->cursor, transfer, RT_MAX_PAYLOAD - bytes, &run))
            break;
        widen(&frame->claim, run.piece->remote.key, run.remote, run.bytes);
        add_run(connection->transport->spans, &frame->count, &run);
        if (transfer->write)
            rt_body_add(&connection->output->body, run.local, run.bytes);
        bytes += run.bytes;
    }
    frame->payload = transfer->write ? bytes : 0;
    if (request->cursor.moved == transfer->bytes)
        frame->flags = RT_FLAG_LAST | (request->operation == RT_OP_NOTIFY ? RT_FLAG_NOTIFY : 0);
}

/* Two answers stay in reserve for the frame that ends a cancelled call. */
bool rt_produce_transfer(rt_connection *connection) {
    rt_initiator *initiator = connection->initiator;
    if (!rt_has_transfers(connection) || initiator->answers_due + 4 > RT_MAX_OWED)
        return false;
    if (!initiator->issuing)
        begin_call(initiator, rt_first_request(&connection->transfers));
    rt_request *request = initiator->issuing;
    rt_frame frame = {.type = type_of(request)};
    if (initiator->pieces_checked < request->transfer.count)
        claim_next_pieces(initiator, &frame.claim);
    else
        describe_next_runs(connection, request, &frame);
    if (frame.flags & RT_FLAG_NOTIFY) {
        frame.channel = (uint32_t)request->send.sender->entry.key;
        frame.word = request->notice.bytes;
        frame.value = request->notice.value;
        rt_send_unblock(request);
    }
    connection->is_urgent = true;
    rt_output_put(connection, &frame, request);
    count_answers(initiator, &frame);
    return true;
}

static rt_status take_answer(rt_connection *connection, rt_request **request) {
    rt_initiator *initiator = connection->initiator;
    if (!initiator || initiator->answers_due == 0 || initiator->count == 0)
        return rt_fail_protocol("an answer that nobody asked for");
    initiator->answers_due--;
    *request = initiator->unanswered[initiator->first];
    if (rt_has_transfers(connection))
        rt_connection_schedule(connection);
    return RT_OK;
}

rt_status rt_on_data(rt_connection *connection, const rt_frame *frame) {
    rt_request *request = NULL;
    rt_status status = take_answer(connection, &request);
    const rt_initiator *initiator = connection->initiator;
    /* Each issued call keeps an answer due for its ack, which is what bounds the ring. */
    if (status == RT_OK && initiator->answers_due + (initiator->issuing != NULL) < initiator->count)
        return rt_fail_protocol("more data than was asked for");
    if (!request)
        return status;
    rt_request_wake(request);
    for (size_t left = frame->payload, runs = 0; left > 0; runs++) {
        rt_run run;
        if (request->transfer.write || runs == RT_MAX_RUNS ||
            !rt_cursor_next(&connection->initiator->landing, &request->transfer, left, &run))
            return rt_fail_protocol("more data than was asked for");
        rt_body_add(&connection->input->body, run.local, run.bytes);
        left -= run.bytes;
    }
    return RT_OK;
}

/* Finds the piece that does not fit the registration that the target described. */
static rt_status explain_refusal(const rt_transfer *transfer, const rt_frame *frame) {
    if (frame->value == RT_DEVICE_MEMORY)
        return rt_fail(RT_NOT_SUPPORTED, "this path cannot reach the peer's device memory: use the "
                                         "verbs path, or host memory");
    rt_region region = {frame->claim.address, frame->claim.bytes, (rt_access)frame->word};
    for (size_t i = 0; i < transfer->count; i++) {
        const rt_remote *remote = &transfer->pieces[i].remote;
        uint64_t bytes = rt_piece_span(transfer, &transfer->pieces[i]);
        bool is_known = frame->value == RT_NOT_ALLOWED;
        if (bytes == 0 || !rt_same_key(remote->key, frame->claim.key) ||
            (is_known && rt_region_allows(&region, remote->address, bytes, transfer->write)))
            continue;
        rt_status status = is_known
                               ? rt_fail_access(&region, remote->address, bytes, transfer->write)
                               : rt_fail_key();
        return transfer->count > 1 ? rt_fail(status, "piece %zu: %s", i, rt_last_error()) : status;
    }
    return rt_fail_key();
}

rt_status rt_on_done(rt_connection *connection, const rt_frame *frame) {
    rt_initiator *initiator = connection->initiator;
    bool succeeded = frame->type == RT_FRAME_DONE;
    for (uint64_t calls = succeeded ? frame->word : 1; calls > 0; calls--) {
        rt_request *request = NULL;
        rt_status status = take_answer(connection, &request);
        if (status != RT_OK)
            return status;
        if (request && (request == initiator->issuing || request == connection->output->owner))
            return rt_fail_protocol("the answer to a call that it cannot have seen");
        if (request && !request->transfer.write && succeeded &&
            initiator->landing.moved != request->transfer.bytes)
            return rt_fail_protocol("less data than was asked for");
        initiator->landing = (rt_cursor){0};
        initiator->first = (initiator->first + 1) % RT_MAX_OWED;
        initiator->count--;
        if (request)
            rt_complete(request, succeeded ? RT_OK : explain_refusal(&request->transfer, frame));
    }
    return RT_OK;
}
