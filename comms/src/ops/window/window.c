#include "ops/window/window.h"

#include "core/submit.h"
#include "leaves/memory/registration.h"
#include "leaves/types/types.h"
#include "ops/diagnose/diagnose.h"

#include <math.h>
#include <stdlib.h>

/* It starts with a batch request, because a signal moves on to the queue of batches. */
typedef struct mc_transfer_request {
    mc_batch_request batch;
    mc_transfer transfer;
    mc_part signal;
    rt_list node;     /* in its path's transfers */
    rt_request *call; /* of the transport, until it is taken from `ended` */
    struct mc_transfer_request *next_ended;
} transfer_request;

static mc_transfer *transfer_of(const mc_request *request) {
    return &((transfer_request *)request)->transfer;
}

static transfer_request *transfer_at(const rt_list *node) {
    return RT_CONTAINER(node, transfer_request, node);
}

static mc_window_path *path_of(const mc_transfer *transfer) {
    return &transfer->window->paths[transfer->peer];
}

static mc_window_path *path_at(const rt_list *node) {
    return RT_CONTAINER(node, mc_window_path, node);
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

static void join_path(mc_windows *windows, transfer_request *request) {
    mc_window_path *path = path_of(&request->transfer);
    if (!path->is_busy) {
        path->is_busy = true;
        rt_list_append(&windows->busy, &path->node);
        rt_list_init(&path->transfers);
        path->unstarted = &path->transfers;
    }
    request->call = NULL;
    rt_list_append(&path->transfers, &request->node);
    if (path->unstarted == &path->transfers)
        path->unstarted = &request->node;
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
    join_path(comm->windows, (transfer_request *)request);
    mc_request_record(request, mc_ticks());
    return on_heap ? mc_engine_launch(comm, call, 0) : mc_engine_await(comm, request);
}

/* ---- Calls of the transport ---- */

static void on_ended(void *context, rt_status status) {
    (void)status;
    transfer_request *request = context;
    const mc_comm *comm = request->batch.request.comm;
    request->next_ended = atomic_load(&comm->windows->ended);
    while (!atomic_compare_exchange_weak(&comm->windows->ended, &request->next_ended, request))
        continue;
    mc_wake_self(comm);
}

/* Empties the stack, and returns its transfers in the order in which they ended. */
static transfer_request *take_ended(mc_windows *windows) {
    transfer_request *first = NULL;
    for (transfer_request *at = atomic_exchange(&windows->ended, NULL), *next; at; at = next) {
        next = at->next_ended;
        at->next_ended = first;
        first = at;
    }
    return first;
}

/* A transport's request completes just after its callback has returned. */
static rt_status conclude(transfer_request *request) {
    rt_status status;
    while ((status = rt_request_test(request->call)) == RT_PENDING)
        sched_yield();
    rt_request_free(request->call);
    request->call = NULL;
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
        status = mc_port_open_endpoint(comm->port, peer, endpoint);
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

/* RT_PENDING while it connects. The call gets no timeout, since the engine checks the deadline. */
static rt_status start_copy(transfer_request *request) {
    const mc_transfer *transfer = &request->transfer;
    mc_window *window = transfer->window;
    rt_status status = reach_peer(window, transfer->peer);
    if (status != RT_OK)
        return status;
    rt_endpoint *endpoint = path_of(transfer)->endpoint;
    rt_remote remote = window->remotes[transfer->peer];
    remote.address += transfer->offset;
    remote.bytes = transfer->bytes;
    rt_view local = {transfer->buffer, transfer->bytes, NULL};
    if (mc_moves_by_rdma(endpoint, local.bytes))
        local = mc_view_of(local.data, local.bytes);
    rt_call call = {sizeof call, &request->call, INFINITY, on_ended, request};
    return (transfer->kind == MC_TRANSFER_PUT ? rt_write : rt_read)(endpoint, local, remote, &call);
}

/* A key is refused only after its owner has freed the window, probably because of a fault. That
 * fault's error may still be on its way, so the peer is blamed only after a delay. */
static void end_copy(transfer_request *request, rt_status status) {
    const mc_transfer *transfer = &request->transfer;
    mc_comm *comm = transfer->window->comm;
    mc_window_path *path = path_of(transfer);
    if (status == RT_OK) {
        rt_list_remove(&request->node);
        mc_engine_complete(&request->batch.request);
    } else if (status != RT_PEER_FAILED && status != RT_ACCESS_DENIED) {
        mc_break_here(comm, mc_from_transport(status), transfer_str(transfer).text);
    } else if (!path->failed) {
        path->failed = transfer;
        path->blame_at = rt_now() + (comm->port ? MC_GONE_AFTER_NS : 0);
    }
}

static void blame_peer(const mc_transfer *transfer) {
    mc_break_with(transfer->window->comm, MC_PEER_FAILED, mc_ranks_of(transfer->peer),
                  "%s: rank %d died, gave the window up, or cannot be reached",
                  transfer_str(transfer).text, transfer->peer);
}

static void send_signal(mc_comm *comm, transfer_request *request) {
    const mc_transfer *transfer = &request->transfer;
    mc_message empty = {.direction = MC_SEND,
                        .type = MC_UINT8,
                        .peer = transfer->peer,
                        .tag = mc_signal_tag(transfer->window->number)};
    rt_list_remove(&request->node);
    mc_request_move(&request->batch.request, comm->p2p->queue);
    mc_start_parts(&request->batch.request, &request->signal, &empty, 1);
}

/* ---- Paths ---- */

static transfer_request *oldest_of(const mc_window_path *path) {
    return rt_list_empty(&path->transfers) ? NULL : transfer_at(path->transfers.next);
}

static bool start_transfers(const mc_comm *comm, mc_window_path *path) {
    bool moved = false;
    while (path->unstarted != &path->transfers && !mc_is_broken(comm)) {
        transfer_request *request = transfer_at(path->unstarted);
        bool copies = request->transfer.kind != MC_TRANSFER_SIGNAL;
        rt_status status = copies && request->transfer.bytes ? start_copy(request) : RT_OK;
        if (status == RT_PENDING)
            break;
        path->unstarted = path->unstarted->next;
        if (copies && !request->call)
            end_copy(request, status);
        moved = true;
    }
    /* A test drives the transport, which ends the others too. */
    const transfer_request *oldest = oldest_of(path);
    if (oldest && oldest->call)
        rt_request_test(oldest->call);
    return moved;
}

static bool send_signals(mc_comm *comm, mc_window_path *path) {
    bool moved = false;
    while (path->transfers.next != path->unstarted &&
           transfer_at(path->transfers.next)->transfer.kind == MC_TRANSFER_SIGNAL) {
        send_signal(comm, transfer_at(path->transfers.next));
        moved = true;
    }
    return moved;
}

static void make_idle(mc_window_path *path) {
    path->is_busy = false;
    rt_list_remove(&path->node);
}

/* ---- The functions of its requests ---- */

static bool progress(mc_comm *comm, bool drain) {
    (void)drain;
    mc_windows *windows = comm->windows;
    if (rt_list_empty(&windows->busy) || mc_is_broken(comm))
        return false;
    bool moved = false;
    RT_EACH(at, &windows->busy) {
        moved |= start_transfers(comm, path_at(at));
    }
    for (transfer_request *at = take_ended(windows), *next; at; at = next) {
        next = at->next_ended;
        end_copy(at, conclude(at));
        moved = true;
    }
    RT_EACH(at, &windows->busy) {
        mc_window_path *path = path_at(at);
        moved |= send_signals(comm, path);
        if (path->failed && rt_now() >= path->blame_at)
            blame_peer(path->failed);
        if (rt_list_empty(&path->transfers))
            make_idle(path);
    }
    return moved;
}

static bool cancel(mc_comm *comm) {
    mc_windows *windows = comm->windows;
    RT_EACH(at, &windows->busy) {
        make_idle(path_at(at));
    }
    RT_EACH(at, windows->queue) {
        const transfer_request *request = (transfer_request *)mc_request_at(at);
        if (!request->call)
            continue;
        rt_abort(path_of(&request->transfer)->endpoint);
        rt_request_test(request->call);
    }
    for (transfer_request *at = take_ended(windows); at; at = at->next_ended)
        conclude(at);
    RT_EACH(at, windows->queue) {
        if (((transfer_request *)mc_request_at(at))->call)
            return false;
    }
    return true;
}

static void check_transfer(const mc_request *request, bool is_overdue) {
    mc_comm *comm = request->comm;
    const mc_transfer *transfer = transfer_of(request);
    if (mc_is_broken(comm) || (!is_overdue && mc_presence_of(comm, transfer->peer) == MC_PRESENT))
        return;
    mc_ranks peer = mc_ranks_of(transfer->peer);
    mc_strbuf where = transfer_str(transfer);
    if (!mc_break_if_gone(comm, &peer, where.text))
        mc_break_overdue(comm, &peer, request->timeout, where.text);
}

static void check(mc_request *request, int64_t now) {
    RT_EACH(at, &request->comm->windows->busy) {
        check_transfer(&oldest_of(path_at(at))->batch.request, false);
    }
    if (mc_request_is_overdue(request, now))
        check_transfer(request, true);
}

static void awaited(const mc_request *request, mc_ranks *ranks) {
    mc_ranks_add(ranks, transfer_of(request)->peer);
}

static void awaited_by_all(const mc_comm *comm, mc_ranks *ranks) {
    RT_EACH(at, &comm->windows->busy) {
        mc_ranks_add(ranks, oldest_of(path_at(at))->transfer.peer);
    }
}

static bool advertise(const mc_request *request, mc_wait_list *list) {
    RT_EACH(at, &request->comm->windows->busy) {
        mc_wait_list_add(list, oldest_of(path_at(at))->transfer.peer);
    }
    return true;
}

static void list_buffers(const void *request, mc_range_list *list) {
    mc_range_list_add(list, transfer_of(request)->buffer, transfer_of(request)->bytes);
}

/* ---- A window's life ---- */

void mc_windows_init(mc_windows *windows, mc_comm *comm) {
    static const mc_request_ops ops = {.progress = progress,
                                       .cancel = cancel,
                                       .check = check,
                                       .awaited = awaited,
                                       .advertise = advertise,
                                       .list_buffers = list_buffers,
                                       .first_stands_for_all = true,
                                       .awaited_by_all = awaited_by_all};
    *windows = (mc_windows){.queue = mc_comm_add_queue(comm, &ops)};
    rt_list_init(&windows->open);
    rt_list_init(&windows->busy);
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
