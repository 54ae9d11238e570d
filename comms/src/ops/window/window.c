#include "ops/window/window.h"

#include "core/submit.h"
#include "leaves/memory/registration.h"
#include "leaves/types/types.h"
#include "ops/diagnose/diagnose.h"

#include <math.h>
#include <stdlib.h>

/* It starts with a batch request, because a signal moves on to the queue of batches. */
typedef struct transfer_request {
    mc_batch_request batch;
    mc_transfer transfer;
    mc_part signal;
} transfer_request;

static mc_transfer *transfer_of(const mc_request *request) {
    return &((transfer_request *)request)->transfer;
}

/* ---- Starting ---- */

void mc_entry_for_transfer(mc_entry *entry, const mc_transfer *transfer) {
    static const uint8_t kinds[] = {[MC_TRANSFER_PUT] = MC_KIND_PUT,
                                    [MC_TRANSFER_GET] = MC_KIND_GET,
                                    [MC_TRANSFER_SIGNAL] = MC_KIND_SIGNAL};
    *entry =
        (mc_entry){.signature = {transfer->bytes >> mc_types[transfer->type].size_log2,
                                 kinds[transfer->kind], (uint8_t)transfer->type, 0, transfer->peer},
                   .input_bytes = transfer->kind == MC_TRANSFER_PUT ? transfer->bytes : 0,
                   .output_bytes = transfer->kind == MC_TRANSFER_GET ? transfer->bytes : 0,
                   .tag = -1};
}

mc_status mc_run_transfer(mc_comm *comm, const mc_transfer *transfer, const mc_call *call) {
    transfer_request on_stack;
    mc_request *on_heap = NULL;
    mc_status status = mc_is_asynchronous(call)
                           ? mc_request_allocate(comm, call, sizeof on_stack, &on_heap)
                           : MC_OK;
    if (status == MC_OK)
        status = mc_engine_enter(comm);
    if (status != MC_OK) {
        free(on_heap);
        return status;
    }
    mc_request *request = on_heap ? on_heap : &on_stack.batch.request;
    *transfer_of(request) = *transfer;
    mc_entry_for_transfer(&request->entry, transfer);
    mc_engine_enqueue(comm, comm->windows->queue, request, call);
    mc_request_record(request, mc_ticks());
    return on_heap ? mc_engine_launch(comm, call, 0) : mc_engine_await(comm, request);
}

/* ---- Calls of the transport ---- */

static void on_finished(void *context, rt_status status) {
    (void)status;
    mc_window_call *call = context;
    const mc_comm *comm = call->comm;
    atomic_store(&call->is_ending, true);
    mc_wake_self(comm);
}

/* The transport's call gets no timeout, since the engine checks the deadline. */
static rt_call begin(mc_window_call *call, const mc_comm *comm) {
    call->comm = comm;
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

static void wake(void *comm) {
    mc_wake_self(comm);
}

/* RT_PENDING while it connects. */
static rt_status reach_peer(mc_window *window, int peer) {
    mc_comm *comm = window->comm;
    rt_endpoint **endpoint = &window->paths[peer].endpoint;
    rt_status status = RT_OK;
    if (!*endpoint && mc_is_local(comm, peer))
        status = rt_endpoint_open(comm->process->transport,
                                  comm->peers[comm->topology.local_of[peer]]->contact.address, wake,
                                  comm, endpoint);
    else if (!*endpoint)
        status = rt_endpoint_open(comm->port->worker->transport, mc_port_address(comm->port, peer),
                                  wake, comm, endpoint);
    return status == RT_OK ? rt_endpoint_status(*endpoint) : status;
}

/* `put to rank 1 on "dp"` */
static mc_strbuf transfer_str(const mc_transfer *transfer) {
    static const char *const verbs[] = {[MC_TRANSFER_PUT] = "put to",
                                        [MC_TRANSFER_GET] = "get from",
                                        [MC_TRANSFER_SIGNAL] = "signal to"};
    return mc_format("%s rank %d on \"%s\"", verbs[transfer->kind], transfer->peer,
                     transfer->window->comm->name);
}

/* RT_PENDING until it has ended. */
static rt_status advance_copy(mc_transfer *transfer) {
    mc_window *window = transfer->window;
    if (transfer->call.request)
        return conclude(&transfer->call);
    if (!transfer->bytes)
        return RT_OK;
    rt_status status = reach_peer(window, transfer->peer);
    if (status != RT_OK)
        return status;
    rt_endpoint *endpoint = window->paths[transfer->peer].endpoint;
    rt_remote remote = window->remotes[transfer->peer];
    remote.address += transfer->offset;
    remote.bytes = transfer->bytes;
    rt_view local = {transfer->buffer, transfer->bytes, NULL};
    if (mc_moves_by_rdma(endpoint, local.bytes))
        local = mc_view_of(local.data, local.bytes);
    rt_call call = begin(&transfer->call, window->comm);
    status =
        (transfer->kind == MC_TRANSFER_PUT ? rt_write : rt_read)(endpoint, local, remote, &call);
    return status == RT_OK ? conclude(&transfer->call) : status;
}

/* A key is refused only after its owner has freed the window, probably because of a fault. That
 * fault's error may still be on its way, so the peer is blamed only after a delay. */
static void note_failure(mc_transfer *transfer, rt_status status) {
    mc_comm *comm = transfer->window->comm;
    if (status == RT_PEER_FAILED || status == RT_ACCESS_DENIED)
        transfer->blame_at = rt_now() + (comm->port ? MC_GONE_AFTER_NS : 0);
    else
        mc_break_here(comm, mc_from_transport(status), transfer_str(transfer).text);
}

static void blame_peer(const mc_transfer *transfer) {
    mc_break_with(transfer->window->comm, MC_PEER_FAILED, mc_ranks_of(transfer->peer),
                  "%s: rank %d died, gave the window up, or cannot be reached",
                  transfer_str(transfer).text, transfer->peer);
}

static void send_signal(mc_comm *comm, mc_request *request) {
    const mc_transfer *transfer = transfer_of(request);
    mc_message empty = {.direction = MC_SEND,
                        .type = MC_UINT8,
                        .peer = transfer->peer,
                        .tag = mc_signal_tag(transfer->window->number)};
    mc_request_move(request, comm->p2p->queue);
    mc_start_parts(request, &((transfer_request *)request)->signal, &empty, 1);
}

/* ---- The functions of its requests ---- */

static bool progress(mc_comm *comm, bool drain) {
    (void)drain;
    uint64_t pass = ++comm->windows->pass;
    bool moved = false;
    RT_EACH(at, comm->windows->queue) {
        mc_request *request = mc_request_at(at);
        mc_transfer *transfer = transfer_of(request);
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
            transfer->blame_at || mc_is_broken(comm) ? RT_PENDING : advance_copy(transfer);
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

static bool cancel(mc_comm *comm) {
    bool recalled = true;
    RT_EACH(at, comm->windows->queue) {
        mc_transfer *transfer = transfer_of(mc_request_at(at));
        if (!transfer->call.request)
            continue;
        rt_abort(transfer->window->paths[transfer->peer].endpoint);
        recalled &= conclude(&transfer->call) != RT_PENDING;
    }
    return recalled;
}

static void check(mc_request *request, int64_t now) {
    mc_comm *comm = request->comm;
    const mc_transfer *transfer = transfer_of(request);
    if (!mc_request_is_overdue(request, now) && mc_presence_of(comm, transfer->peer) == MC_PRESENT)
        return;
    mc_ranks peer = mc_ranks_of(transfer->peer);
    mc_strbuf where = transfer_str(transfer);
    if (!mc_break_if_gone(comm, &peer, where.text))
        mc_break_overdue(comm, &peer, request->timeout, where.text);
}

static void awaited(const mc_request *request, mc_ranks *ranks) {
    mc_ranks_add(ranks, transfer_of(request)->peer);
}

static bool advertise(const mc_request *request, mc_wait_list *list) {
    mc_wait_list_add(list, transfer_of(request)->peer);
    return true;
}

static bool uses(const mc_request *request, const void *data, size_t bytes) {
    return mc_overlap(transfer_of(request)->buffer, transfer_of(request)->bytes, data, bytes);
}

/* ---- A window's life ---- */

void mc_windows_init(mc_windows *windows, mc_comm *comm) {
    static const mc_request_ops ops = {.progress = progress,
                                       .cancel = cancel,
                                       .check = check,
                                       .awaited = awaited,
                                       .advertise = advertise,
                                       .uses = uses};
    *windows = (mc_windows){.queue = mc_comm_add_queue(comm, &ops)};
    rt_list_init(&windows->open);
    comm->windows = windows;
}

bool mc_window_has_transfers(const mc_window *window) {
    RT_EACH(at, window->comm->windows->queue) {
        if (transfer_of(mc_request_at(at))->window == window)
            return true;
    }
    return false;
}

mc_status mc_window_close(mc_window *window) {
    for (int peer = 0; window->paths && peer < window->comm->size; peer++)
        rt_endpoint_release(window->paths[peer].endpoint);
    mc_status status = MC_OK;
    if (window->memory && rt_deregister(window->memory) != RT_OK)
        status = mc_fail(MC_SYSTEM_ERROR,
                         "a window on \"%s\" may still be written to, so keep its buffer: %s",
                         window->comm->name, rt_last_error());
    free(window->paths);
    free(window->remotes);
    free(window);
    return status;
}

mc_status mc_windows_close(mc_comm *comm) {
    mc_status first = MC_OK;
    RT_EACH(at, &comm->windows->open) {
        mc_status status = mc_window_close(RT_CONTAINER(at, mc_window, node));
        first = first == MC_OK ? status : first;
    }
    return first;
}
