#include "ops/window/window.h"

#include <rt/drive.h>

#include <math.h>

static void on_finished(void *context, rt_status status) {
    (void)status;
    mc_window_call *call = context;
    const mc_host *host = call->host;
    atomic_store(&call->is_ending, true);
    mc_host_wake(host, host->rank);
}

/* Deadlines are the engine's to keep. */
static rt_call begin(mc_window_call *call, const mc_host *host) {
    call->host = host;
    atomic_store(&call->is_ending, false);
    return (rt_call){sizeof(rt_call), &call->request, INFINITY, on_finished, call};
}

/* A transport's request completes just after its callback has returned. */
static rt_status conclude(mc_window_call *call) {
    rt_status status = rt_request_test(call->request);
    while (status == RT_PENDING && atomic_load(&call->is_ending)) {
        sched_yield();
        status = rt_request_test(call->request);
    }
    if (status != RT_PENDING) {
        rt_request_free(call->request);
        call->request = NULL;
    }
    return status;
}

/* RT_PENDING while it connects. */
static rt_status reach_peer(mc_window *window, int peer, rt_endpoint **endpoint) {
    mc_comm *comm = window->comm;
    mc_window_path *path = &window->paths[peer];
    rt_status status = RT_OK;
    if (!path->connecting.request && !path->endpoint) {
        const mc_port *port = comm->port;
        rt_call call = begin(&path->connecting, &comm->host);
        status = mc_is_local(comm, peer)
                     ? rt_connect(comm->context->transport,
                                  comm->host.peers[comm->topology.local_of[peer]]->contact.address,
                                  &call, &path->endpoint)
                     : rt_connect(port->switchboard->transport, mc_port_address(port, peer), &call,
                                  &path->endpoint);
    }
    if (path->connecting.request)
        status = conclude(&path->connecting);
    *endpoint = status == RT_OK ? path->endpoint : NULL;
    return status;
}

mc_strbuf mc_transfer_str(const mc_transfer *transfer) {
    static const char *const verbs[] = {[MC_TRANSFER_PUT] = "put to",
                                        [MC_TRANSFER_GET] = "get from",
                                        [MC_TRANSFER_SIGNAL] = "signal to"};
    return mc_format("%s rank %d on \"%s\"", verbs[transfer->kind], transfer->peer,
                     transfer->window->comm->host.name);
}

/* RT_PENDING until it has ended. */
static rt_status advance_copy(mc_transfer *transfer) {
    mc_window *window = transfer->window;
    if (transfer->call.request)
        return conclude(&transfer->call);
    if (!transfer->bytes)
        return RT_OK;
    rt_endpoint *endpoint;
    rt_status status = reach_peer(window, transfer->peer, &endpoint);
    if (status != RT_OK)
        return status;
    rt_remote remote = window->remotes[transfer->peer];
    remote.address += transfer->offset;
    remote.bytes = transfer->bytes;
    rt_view local = {transfer->buffer, transfer->bytes, NULL};
    rt_call call = begin(&transfer->call, &window->comm->host);
    status =
        (transfer->kind == MC_TRANSFER_PUT ? rt_write : rt_read)(endpoint, local, remote, &call);
    return status == RT_OK ? conclude(&transfer->call) : status;
}

/* A key is refused only once its owner has given the window up. News of the fault that made it do
 * so takes another connection, so a failure of the peer is announced only after a moment. */
static void note_failure(mc_transfer *transfer, rt_status status) {
    mc_comm *comm = transfer->window->comm;
    if (status == RT_PEER_FAILED || status == RT_ACCESS_DENIED)
        transfer->blame_at = rt_now() + (comm->port ? MC_GONE_AFTER_NS : 0);
    else
        mc_host_break_here(&comm->host, mc_from_transport(status), mc_transfer_str(transfer).text);
}

static void blame_peer(const mc_transfer *transfer) {
    mc_ranks peer = mc_ranks_of(transfer->peer);
    mc_error error;
    mc_error_set(&error, MC_PEER_FAILED, &peer,
                 "%s: rank %d died, gave the window up, or cannot be reached",
                 mc_transfer_str(transfer).text, transfer->peer);
    mc_host_break(&transfer->window->comm->host, &error);
}

static void send_signal(mc_comm *comm, mc_request *request) {
    mc_transfer transfer = request->transfer;
    mc_message empty = {.direction = MC_SEND,
                        .type = MC_UINT8,
                        .peer = transfer.peer,
                        .tag = mc_signal_tag(transfer.window->number)};
    rt_list_remove(&request->node);
    rt_list_append(&comm->batches, &request->node);
    mc_start_parts(request, transfer.part, &empty, 1);
}

bool mc_transfers_advance(mc_comm *comm) {
    uint64_t pass = ++comm->transfer_pass;
    bool moved = false;
    RT_EACH(at, &comm->transfers) {
        mc_request *request = mc_request_at(at);
        mc_transfer *transfer = &request->transfer;
        mc_window_path *path = &transfer->window->paths[transfer->peer];
        if (transfer->kind == MC_TRANSFER_SIGNAL) {
            moved |= path->busy_in != pass;
            if (path->busy_in != pass)
                send_signal(comm, request);
            continue;
        }
        if (transfer->blame_at && rt_now() >= transfer->blame_at)
            blame_peer(transfer);
        rt_status status =
            transfer->blame_at || mc_host_broken(&comm->host) ? RT_PENDING : advance_copy(transfer);
        if (status == RT_OK)
            mc_engine_complete(request);
        else
            path->busy_in = pass;
        if (status != RT_OK && status != RT_PENDING)
            note_failure(transfer, status);
        moved |= status != RT_PENDING;
    }
    return moved;
}

bool mc_transfers_recall(mc_comm *comm) {
    bool recalled = true;
    for (rt_list *at = comm->transfers.next; at != &comm->transfers; at = at->next) {
        mc_transfer *transfer = &mc_request_at(at)->transfer;
        if (!transfer->call.request)
            continue;
        rt_abort(transfer->window->paths[transfer->peer].endpoint);
        recalled &= conclude(&transfer->call) != RT_PENDING;
    }
    return recalled;
}

void mc_window_disconnect(mc_window_path *path) {
    if (path->connecting.request)
        rt_connect_abandon(path->connecting.request);
    while (path->connecting.request && conclude(&path->connecting) == RT_PENDING)
        sched_yield();
    rt_disconnect(path->endpoint);
}
