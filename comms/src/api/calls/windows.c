/* The public calls of windows. */
#include "api/calls/allocation.h"
#include "api/calls/describe.h"

#include <limits.h>
#include <stdlib.h>

static mc_status expose(mc_window *window, size_t bytes, rt_remote *own) {
    size_t ranks = (size_t)window->comm->size;
    window->remotes = calloc(ranks, sizeof *window->remotes);
    window->paths = calloc(ranks, sizeof *window->paths);
    if (!window->remotes || !window->paths)
        return mc_out_of_memory();
    rt_status status =
        bytes ? rt_register_or_relay(window->buffer, bytes, RT_ACCESS_READ_WRITE, &window->memory)
              : RT_OK;
    if (bytes && status == RT_OK)
        status = rt_memory_remote(window->memory, 0, bytes, own);
    return mc_from_transport(status);
}

mc_status mc_window_create(mc_comm *comm, void *buffer, size_t bytes, mc_window **window) {
    mc_checks checks;
    if (!mc_check_begin(&checks, comm, "window_create", NULL))
        return checks.status;
    mc_check_type(&checks, MC_UINT8);
    mc_check_buffer(&checks, "buffer", buffer, mc_check_count(&checks, "bytes", bytes, 1));
    if (!window)
        mc_refuse(&checks, "window is NULL");
    if (!mc_passed(&checks))
        return checks.status;

    mc_window *made = malloc(sizeof *made);
    if (!made)
        return mc_comm_drop_out(comm, mc_out_of_memory(), checks.function);
    *made = (mc_window){.comm = comm, .buffer = buffer};
    rt_remote own = {0};
    mc_status status = expose(made, bytes, &own);
    if (status != MC_OK)
        status = mc_comm_drop_out(comm, status, checks.function);
    else
        status = mc_gather_for(MC_WINDOW_CREATE, comm, &own, made->remotes, sizeof own, 0);
    if (status != MC_OK) {
        mc_window_close(made);
        return mc_comm_status(comm);
    }
    made->registration = mc_allocation_register(comm, buffer, bytes);
    mc_comm_lock(comm);
    made->number = comm->windows->created;
    comm->windows->created = (comm->windows->created + 1) % (INT_MAX / 2);
    rt_list_append(&comm->windows->open, &made->node);
    pthread_mutex_unlock(&comm->lock);
    *window = made;
    return MC_OK;
}

static mc_status agree_to_free(mc_window *window) {
    mc_comm *comm = window->comm;
    int *numbers = (int *)(void *)window->remotes; /* the remotes are no longer needed */
    mc_status status =
        mc_gather_for(MC_WINDOW_FREE, comm, &window->number, numbers, sizeof *numbers, 0);
    for (int rank = 1; status == MC_OK && rank < comm->size; rank++) {
        if (numbers[rank] == numbers[0])
            continue;
        mc_break_with(comm, MC_MISMATCH, mc_ranks_of(rank),
                      "window_free on \"%s\": rank %d frees window #%d, rank 0 frees window #%d",
                      comm->name, rank, numbers[rank] + 1, numbers[0] + 1);
        status = MC_MISMATCH;
    }
    return status;
}

mc_status mc_window_free(mc_window *window) {
    if (!window)
        return MC_OK;
    mc_comm *comm = window->comm;
    mc_status status = mc_comm_check(comm, "window_free");
    if (status != MC_OK)
        return status;
    mc_comm_lock(comm);
    while (mc_window_has_transfers(window)) {
        if (!mc_engine_progress(comm, true))
            mc_comm_pause(comm, MC_SPIN_NS);
        mc_engine_tick(comm, rt_now());
    }
    rt_list_remove(&window->node);
    pthread_mutex_unlock(&comm->lock);
    status = agree_to_free(window);
    /* Drop the signals that nobody has waited for, or they would be kept for ever. */
    mc_comm_lock(comm);
    mc_engine_progress(comm, true);
    mc_p2p_drop(comm->p2p, mc_signal_tag(window->number));
    pthread_mutex_unlock(&comm->lock);
    mc_allocation_unregister(window->registration);
    mc_status closed = mc_window_close(window);
    return status == MC_OK || closed != MC_OK ? closed : mc_comm_status(comm);
}

size_t mc_window_bytes(const mc_window *window, int peer) {
    return window && peer >= 0 && peer < window->comm->size ? window->remotes[peer].bytes : 0;
}

static bool check_call(mc_checks *checks, mc_window *window, const char *function, int peer,
                       const mc_call *call) {
    if (!window) {
        checks->status = mc_fail(MC_INVALID_ARGUMENT, "%s: window is NULL", function);
        return false;
    }
    if (!mc_check_begin(checks, window->comm, function, call))
        return false;
    mc_check_unrecorded(checks);
    mc_check_rank(checks, "peer", peer);
    return mc_passed(checks);
}

static mc_status copy(mc_transfer_kind kind, mc_window *window, void *buffer, size_t count,
                      mc_type type, int peer, size_t offset, const mc_call *call) {
    bool puts = kind == MC_TRANSFER_PUT;
    mc_checks checks;
    if (!check_call(&checks, window, puts ? "put" : "get", peer, call))
        return checks.status;
    mc_check_type(&checks, type);
    mc_transfer transfer = {.kind = kind, .window = window, .peer = peer, .buffer = buffer};
    transfer.type = checks.type;
    transfer.bytes = mc_check_count(&checks, "count", count, 1);
    transfer.offset = mc_check_count(&checks, "offset", offset, 1);
    mc_check_buffer(&checks, puts ? "in" : "out", buffer, transfer.bytes);
    size_t exposed = window->remotes[peer].bytes;
    if (transfer.offset + transfer.bytes > exposed)
        mc_refuse(&checks,
                  "count %zu of %s at offset %zu is out of range: rank %d's window has %zu bytes",
                  count, mc_type_name(type), offset, peer, exposed);
    else if (peer == window->comm->rank && transfer.bytes &&
             mc_overlap(buffer, transfer.bytes, (char *)window->buffer + transfer.offset,
                        transfer.bytes))
        mc_refuse(&checks, "%s overlaps its place in this rank's own window", puts ? "in" : "out");
    if (!mc_passed(&checks))
        return checks.status;
    return mc_submit_transfer(window->comm, &transfer, checks.call);
}

mc_status mc_put(mc_window *window, const void *in, size_t count, mc_type type, int peer,
                 size_t offset, const mc_call *call) {
    return copy(MC_TRANSFER_PUT, window, (void *)in, count, type, peer, offset, call);
}

mc_status mc_get(mc_window *window, void *out, size_t count, mc_type type, int peer, size_t offset,
                 const mc_call *call) {
    return copy(MC_TRANSFER_GET, window, out, count, type, peer, offset, call);
}

mc_status mc_signal(mc_window *window, int peer, const mc_call *call) {
    mc_checks checks;
    if (!check_call(&checks, window, "signal", peer, call))
        return checks.status;
    mc_transfer transfer = {.kind = MC_TRANSFER_SIGNAL, .window = window, .peer = peer};
    return mc_submit_transfer(window->comm, &transfer, checks.call);
}

mc_status mc_wait_signal(mc_window *window, int peer, const mc_call *call) {
    mc_checks checks;
    if (!check_call(&checks, window, "wait_signal", peer, call))
        return checks.status;
    mc_message empty = {
        .direction = MC_RECV, .type = MC_UINT8, .peer = peer, .tag = mc_signal_tag(window->number)};
    return mc_submit_batch(window->comm, &empty, 1, checks.call);
}

mc_status mc_window_map(mc_window *window, int peer, void **pointer) {
    mc_checks checks;
    if (check_call(&checks, window, "window_map", peer, NULL) && !pointer)
        mc_refuse(&checks, "pointer is NULL");
    if (!mc_passed(&checks))
        return checks.status;
    mc_comm *comm = window->comm;
    const mc_topology *topology = &comm->topology;
    if (!mc_is_local(comm, peer))
        return mc_fail(MC_NOT_SUPPORTED, "window_map on \"%s\": rank %d is on another host",
                       comm->name, peer);
    *pointer = peer == comm->rank ? window->buffer : NULL;
    if (peer == comm->rank || !window->remotes[peer].bytes)
        return MC_OK;
    /* The communicator's own connection will do, since nothing can be pending on it. */
    rt_endpoint *endpoint = comm->peers[topology->local_of[peer]]->endpoint;
    mc_status status = mc_from_transport(rt_map(endpoint, window->remotes[peer], NULL, pointer));
    if (status == MC_NOT_SUPPORTED)
        return mc_fail(status, "window_map on \"%s\": rank %d's buffer is not from mc_mem_alloc",
                       comm->name, peer);
    return status;
}
