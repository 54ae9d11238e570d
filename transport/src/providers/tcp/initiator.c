/* An endpoint's reads and writes. Calls are issued one after another, and answered in that order.
 * One that needs several frames first has all its claims checked, so that if the target refuses
 * any, no byte moves. */
#include "tcp.h"

#include <inttypes.h>

#define SMALL_BYTES (128 << 10)

static bool same_key(const uint64_t a[2], const uint64_t b[2]) {
    return a[0] == b[0] && a[1] == b[1];
}

static rt_status check_addresses(const rt_transfer *transfer) {
    for (size_t i = 0; i < transfer->count; i++) {
        uint64_t address = transfer->pieces[i].remote.address;
        if (rt_piece_span(transfer, &transfer->pieces[i]) > UINT64_MAX - address)
            return rt_fail(RT_OUT_OF_RANGE,
                           "the remote bytes at %#" PRIx64 " lie outside any registration",
                           address);
    }
    return RT_OK;
}

void rt_tcp_submit_transfer(tcp_endpoint *endpoint, rt_request *request) {
    rt_status status = check_addresses(&request->transfer);
    if (status != RT_OK) {
        rt_complete(request, status);
        return;
    }
    bool notifies = request->operation == RT_OP_NOTIFY;
    rt_list_append(notifies ? &endpoint->notifies : &endpoint->transfers, &request->queue);
    /* Consecutive small calls share packets: they are sent at the next answer, or the next poll. */
    if (!notifies && request->transfer.bytes <= SMALL_BYTES && endpoint->answers_due > 0)
        rt_tcp_flush_later(endpoint->link);
    else
        rt_tcp_flush(endpoint->link);
}

static bool fits_one_frame(const rt_transfer *transfer) {
    return transfer->count <= 1 && transfer->bytes <= TCP_MAX_PAYLOAD &&
           (!transfer->box || transfer->bytes / transfer->box->run_bytes <= TCP_MAX_RUNS);
}

/* Notifications may have to wait for credit, so they have their own queue. The two take turns. */
static rt_list *next_queue(tcp_endpoint *endpoint) {
    bool may_notify =
        !rt_list_empty(&endpoint->notifies) &&
        endpoint->spent[RT_KIND_NOTIFICATION] < endpoint->credit[RT_KIND_NOTIFICATION];
    if (rt_list_empty(&endpoint->transfers))
        return may_notify ? &endpoint->notifies : NULL;
    return may_notify && !endpoint->has_just_notified ? &endpoint->notifies : &endpoint->transfers;
}

static bool begin_next_call(tcp_endpoint *endpoint) {
    rt_list *queue = next_queue(endpoint);
    if (!queue)
        return false;
    rt_request *request = endpoint->issuing = RT_CONTAINER(queue->next, rt_request, queue);
    rt_list_remove(&request->queue);
    rt_list_append(&endpoint->unanswered, &request->queue);
    request->begun = true;
    endpoint->has_just_notified = request->operation == RT_OP_NOTIFY;
    endpoint->spent[RT_KIND_NOTIFICATION] += endpoint->has_just_notified;
    endpoint->pieces_checked = fits_one_frame(&request->transfer) ? request->transfer.count : 0;
    return true;
}

/* A registration has no holes, so it allows a set of runs exactly if it allows the range that spans
 * them. Returns false, and changes nothing, for a run under another key. */
static bool widen(tcp_claim *claim, const uint64_t key[2], uint64_t address, uint64_t bytes) {
    if (claim->bytes == 0) {
        *claim = (tcp_claim){{key[0], key[1]}, address, bytes};
        return true;
    }
    if (!same_key(claim->key, key))
        return false;
    uint64_t end = claim->address + claim->bytes;
    claim->address = address < claim->address ? address : claim->address;
    claim->bytes = (address + bytes > end ? address + bytes : end) - claim->address;
    return true;
}

static void claim_next_pieces(tcp_endpoint *endpoint, tcp_claim *claim) {
    const rt_transfer *transfer = &endpoint->issuing->transfer;
    for (; endpoint->pieces_checked < transfer->count; endpoint->pieces_checked++) {
        const rt_piece *piece = &transfer->pieces[endpoint->pieces_checked];
        uint64_t bytes = rt_piece_span(transfer, piece);
        if (bytes > 0 && !widen(claim, piece->remote.key, piece->remote.address, bytes))
            return;
    }
}

/* Evenly spaced runs of one length, as a box has them, share a span. */
static void add_run(tcp_span *spans, size_t *count, const rt_run *run) {
    tcp_span *last = *count > 0 ? &spans[*count - 1] : NULL;
    if (last && last->bytes == run->bytes && run->remote >= last->address) {
        uint64_t distance = run->remote - last->address, next;
        if (last->repeat == 1)
            last->stride = distance;
        if (!__builtin_mul_overflow(last->stride, last->repeat, &next) && next == distance) {
            last->repeat++;
            return;
        }
    }
    spans[(*count)++] = (tcp_span){run->remote, 0, (uint32_t)run->bytes, 1};
}

static const uint64_t *next_key(const rt_request *request) {
    const rt_piece *piece = &request->transfer.pieces[request->cursor.piece];
    while (rt_piece_span(&request->transfer, piece) == 0)
        piece++;
    return piece->remote.key;
}

static void describe_next_runs(tcp_link *link, rt_request *request, tcp_frame *frame) {
    const rt_transfer *transfer = &request->transfer;
    frame->spans = link->listener->spans;
    size_t bytes = 0;
    for (size_t runs = 0; runs < TCP_MAX_RUNS && bytes < TCP_MAX_PAYLOAD; runs++) {
        rt_run run;
        if (request->cursor.moved == transfer->bytes ||
            (runs > 0 && !same_key(frame->claim.key, next_key(request))) ||
            !rt_cursor_next(&request->cursor, transfer, TCP_MAX_PAYLOAD - bytes, &run))
            break;
        widen(&frame->claim, run.piece->remote.key, run.remote, run.bytes);
        add_run(link->listener->spans, &frame->span_count, &run);
        if (transfer->write)
            tcp_body_add(&link->output->body, run.local, run.bytes);
        bytes += run.bytes;
    }
    frame->payload = transfer->write ? bytes : 0;
    if (request->cursor.moved == transfer->bytes)
        frame->flags = TCP_FLAG_LAST | (request->operation == RT_OP_NOTIFY ? TCP_FLAG_NOTIFY : 0);
}

bool rt_tcp_produce_transfer(tcp_link *link) {
    tcp_endpoint *endpoint = link->endpoint;
    if (!endpoint || endpoint->answers_due + 2 > TCP_MAX_OWED ||
        (!endpoint->issuing && !begin_next_call(endpoint)))
        return false;
    rt_request *request = endpoint->issuing;
    tcp_frame frame = {.type = request->transfer.write ? TCP_WRITE : TCP_READ,
                       .word = request->notice.bytes,
                       .value = request->notice.value};
    if (endpoint->pieces_checked < request->transfer.count)
        claim_next_pieces(endpoint, &frame.claim);
    else
        describe_next_runs(link, request, &frame);
    link->output->owner = request;
    rt_tcp_put(link, &frame);
    endpoint->answers_due += (frame.type == TCP_READ) + (frame.flags & TCP_FLAG_LAST);
    if (frame.flags & TCP_FLAG_LAST)
        endpoint->issuing = NULL;
    return true;
}

static rt_request *first_unanswered(const tcp_endpoint *endpoint) {
    if (endpoint->answers_due == 0 || rt_list_empty(&endpoint->unanswered))
        return NULL;
    return RT_CONTAINER(endpoint->unanswered.next, rt_request, queue);
}

rt_status rt_tcp_begin_data(tcp_link *link, const tcp_frame *frame) {
    tcp_endpoint *endpoint = link->endpoint;
    rt_request *request = first_unanswered(endpoint);
    if (!request || request->transfer.write)
        return rt_tcp_fail_protocol("data that nobody asked for");
    endpoint->answers_due--;
    rt_request_wake(request);
    for (size_t left = frame->payload, runs = 0; left > 0; runs++) {
        rt_run run;
        if (runs == TCP_MAX_RUNS ||
            !rt_cursor_next(&endpoint->landing, &request->transfer, left, &run))
            return rt_tcp_fail_protocol("more data than was asked for");
        tcp_body_add(&link->input->body, run.local, run.bytes);
        left -= run.bytes;
    }
    return RT_OK;
}

/* Finds the piece that does not fit the registration that the target described. */
static rt_status explain_refusal(const rt_transfer *transfer, const tcp_frame *frame) {
    if (frame->value == TCP_DEVICE_MEMORY)
        return rt_fail(RT_NOT_SUPPORTED, "the tcp path cannot reach the peer's device memory: use "
                                         "the verbs path, or host memory");
    rt_region region = {frame->claim.address, frame->claim.bytes, (rt_access)frame->word};
    for (size_t i = 0; i < transfer->count; i++) {
        const rt_remote *remote = &transfer->pieces[i].remote;
        uint64_t bytes = rt_piece_span(transfer, &transfer->pieces[i]);
        bool is_known = frame->value == TCP_NOT_ALLOWED;
        if (bytes == 0 || !same_key(remote->key, frame->claim.key) ||
            (is_known && rt_region_allows(&region, remote->address, bytes, transfer->write)))
            continue;
        rt_status status = is_known
                               ? rt_fail_access(&region, remote->address, bytes, transfer->write)
                               : rt_fail_key();
        return transfer->count > 1 ? rt_fail(status, "piece %zu: %s", i, rt_last_error()) : status;
    }
    return rt_fail_key();
}

rt_status rt_tcp_on_ack(tcp_link *link, const tcp_frame *frame) {
    tcp_endpoint *endpoint = link->endpoint;
    bool succeeded = frame->type == TCP_DONE;
    for (uint64_t calls = succeeded ? frame->word : 1; calls > 0; calls--) {
        rt_request *request = first_unanswered(endpoint);
        if (!request || request == endpoint->issuing || request == link->output->owner)
            return rt_tcp_fail_protocol("the answer to a call that it cannot have seen");
        if (!request->transfer.write && succeeded &&
            endpoint->landing.moved != request->transfer.bytes)
            return rt_tcp_fail_protocol("less data than was asked for");
        if (!request->transfer.write)
            endpoint->landing = (rt_cursor){0};
        endpoint->answers_due--;
        rt_complete(request, succeeded ? RT_OK : explain_refusal(&request->transfer, frame));
    }
    return RT_OK;
}
