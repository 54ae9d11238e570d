/* Cutting transfers into runs for a provider that reads and writes in hardware. */
#include "core/messages.h"

#include <stdlib.h>

static bool is_bulk(const rt_request *request) {
    return request->operation == RT_OP_SEND || request->operation == RT_OP_RECEIVE;
}

/* Messages go before reads and writes, which may have to wait for a key or for room. */
void rt_rdma_submit(rt_request *request) {
    rt_list *queue = &request->connection->rdma_queue;
    rt_list *next = is_bulk(request) ? queue->next : queue;
    while (next != queue && is_bulk(RT_CONTAINER(next, rt_request, rdma.node)))
        next = next->next;
    request->rdma.is_active = true;
    rt_list_init(&request->rdma.work);
    rt_list_append(next, &request->rdma.node);
    rt_connection_schedule(request->connection);
}

static void free_work(rt_connection *connection, rt_work *work) {
    rt_list_remove(&work->request_node);
    if (work->key)
        rt_rkey_release(connection, work->key);
    free(work);
}

void rt_rdma_withdraw(rt_request *request) {
    rt_connection *connection = request->connection;
    request->rdma.is_active = false;
    rt_list_remove(&request->rdma.node);
    RT_EACH(node, &request->rdma.work) {
        rt_work *work = RT_CONTAINER(node, rt_work, request_node);
        if (!connection->is_halted && !connection->provider->cancel(connection, work))
            rt_connection_halt(connection, rt_fail(RT_PEER_FAILED, "it was cut off, to get back "
                                                                   "the buffer of a stalled call"));
        free_work(connection, work);
    }
    rt_connection_schedule(connection);
}

static void finish_if_idle(rt_request *request) {
    if (!rt_list_empty(&request->rdma.node) || !rt_list_empty(&request->rdma.work))
        return;
    request->rdma.is_active = false;
    if (request->result != RT_OK) {
        rt_request_cancel(request, request->result);
    } else if (request->operation == RT_OP_SEND) {
        rt_send_moved(request);
    } else if (request->operation == RT_OP_RECEIVE) {
        rt_receive_moved(request);
    } else if (request->operation == RT_OP_NOTIFY) {
        request->transfer.bytes = 0;
        rt_sender_wake(request->send.sender);
    } else {
        rt_complete(request, RT_OK);
    }
}

/* The call ends once its other work has. The other end of a message would wait for ever, though. */
static void fail(rt_request *request, rt_status status) {
    rt_list_remove(&request->rdma.node);
    if (request->operation == RT_OP_SEND && status == RT_ABORTED) {
        status = rt_fail(RT_PEER_FAILED, "the peer has closed the channel");
    } else if (is_bulk(request)) {
        rt_connection_fail(request->connection, status);
        return;
    }
    rt_request_record_error(request, status);
    finish_if_idle(request);
}

void rt_work_done(rt_work *work, rt_status status) {
    static const rt_traffic traffic[] = {[RT_WORK_READ] = RT_READ,
                                         [RT_WORK_WRITE] = RT_WRITTEN,
                                         [RT_WORK_SEND] = RT_SENT,
                                         [RT_WORK_RECEIVE] = RT_RECEIVED};
    rt_request *request = work->request;
    rt_connection *connection = request->connection;
    if (status == RT_OK)
        rt_count(rt_provider_counters(connection->provider->id), traffic[work->kind], work->bytes);
    free_work(connection, work);
    if (!rt_list_empty(&connection->rdma_queue))
        rt_connection_schedule(connection);
    if (status == RT_OK)
        finish_if_idle(request);
    else
        fail(request, status);
}

/* Checks every piece before the first byte moves. The peer's NIC checks too, but its refusal would
 * destroy the queue pair. RT_NOT_SUPPORTED: the hardware cannot reach some piece. */
static rt_status check_keys(rt_request *request) {
    const rt_transfer *transfer = &request->transfer;
    size_t *checked = &request->rdma.checked, *asked = &request->rdma.asked;
    for (; *checked < transfer->count; ++*checked) {
        const rt_piece *piece = &transfer->pieces[*checked];
        uint64_t bytes = rt_piece_span(transfer, piece), address = piece->remote.address;
        if (bytes == 0)
            continue;
        rt_rkey *rkey;
        rt_status status = rt_rkey_get(request->connection, piece->remote.key, &rkey);
        if (status == RT_OK && !rt_region_allows(&rkey->region, address, bytes, transfer->write))
            status = rt_fail_access(&rkey->region, address, bytes, transfer->write);
        if (status == RT_OK && !rkey->unpacked)
            return RT_NOT_SUPPORTED;
        while (status == RT_PENDING && *asked < transfer->count &&
               (rt_piece_span(transfer, &transfer->pieces[*asked]) == 0 ||
                rt_rkey_prefetch(request->connection, transfer->pieces[*asked].remote.key)))
            ++*asked;
        if (status != RT_OK && status != RT_PENDING && transfer->count > 1)
            rt_fail(status, "piece %zu: %s", *checked, rt_last_error());
        if (status != RT_OK)
            return status;
    }
    return RT_OK;
}

static rt_status describe_run(rt_request *request, rt_work *work) {
    rt_run *run = &request->rdma.run;
    if (run->bytes == 0)
        rt_cursor_next(&request->cursor, &request->transfer, SIZE_MAX, run);
    rt_rkey *rkey;
    rt_status status = rt_rkey_get(request->connection, run->piece->remote.key, &rkey);
    if (status != RT_OK || !rkey->unpacked)
        return status != RT_OK ? status : rt_fail_key();
    rkey->users++;
    work->key = rkey;
    work->rkey = rkey->unpacked;
    work->kind = request->transfer.write ? RT_WORK_WRITE : RT_WORK_READ;
    work->local = run->local;
    work->memory = run->piece->local.memory;
    work->bytes = run->bytes;
    work->remote = run->remote;
    work->call_bytes =
        request->envelope ? request->envelope->message.bytes : request->transfer.bytes;
    return RT_OK;
}

static void describe_message(const rt_request *request, rt_work *work) {
    const rt_envelope *envelope = request->envelope;
    work->kind = envelope ? RT_WORK_RECEIVE : RT_WORK_SEND;
    work->local = request->view.data;
    work->memory = request->view.memory;
    work->bytes = work->call_bytes = envelope ? envelope->message.bytes : request->view.bytes;
    work->remote = envelope ? envelope->entry.key : request->send.entry.key;
}

static rt_status post_next(rt_request *request) {
    rt_connection *connection = request->connection;
    rt_work *work = calloc(1, sizeof *work + connection->provider->work_bytes);
    if (!work)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a work request");
    work->request = request;
    rt_list_init(&work->node);
    rt_list_append(&request->rdma.work, &work->request_node);
    rt_status status = RT_OK;
    if (is_bulk(request))
        describe_message(request, work);
    else
        status = describe_run(request, work);
    if (status == RT_OK)
        status = connection->provider->post(connection, work);
    if (status != RT_OK) {
        free_work(connection, work);
        return status;
    }
    rt_run *run = &request->rdma.run;
    if (!is_bulk(request)) {
        run->local += work->bytes;
        run->remote += work->bytes;
        run->bytes -= work->bytes;
    }
    if (run->bytes == 0 && (is_bulk(request) || request->cursor.moved == request->transfer.bytes))
        rt_list_remove(&request->rdma.node);
    return RT_OK;
}

bool rt_rdma_take_turn(rt_connection *connection) {
    bool has_posted = false;
    while (!rt_list_empty(&connection->rdma_queue) && connection->status == RT_OK) {
        rt_request *request = RT_CONTAINER(connection->rdma_queue.next, rt_request, rdma.node);
        request->begun = true;
        rt_status status = check_keys(request);
        if (status == RT_NOT_SUPPORTED) {
            rt_rdma_withdraw(request);
            rt_transfer_relay(request);
            continue;
        }
        if (status == RT_OK)
            status = post_next(request);
        if (status == RT_PENDING)
            break;
        if (status == RT_OK)
            has_posted = true;
        else
            fail(request, status);
    }
    if (has_posted)
        connection->provider->commit(connection);
    return has_posted;
}
