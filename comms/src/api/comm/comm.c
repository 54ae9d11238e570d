/* The life of a communicator, apart from how its ranks meet. */
#include "comm.h"

#include "api/calls/allocation.h"
#include "api/comm/extend.h"
#include "api/comm/join.h"
#include "api/trace/hooks.h"
#include "leaves/config/tuning.h"
#include "ops/device/device.h"
#include "ops/window/window.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

mc_status mc_comm_new(const mc_config *config, mc_comm **comm) {
    mc_comm *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for communicator \"%s\"", config->name);
    mc_status status = mc_context_acquire(&fresh->context);
    if (status != MC_OK) {
        free(fresh);
        return status;
    }
    pthread_mutex_init(&fresh->lock, NULL);
    pthread_mutex_init(&fresh->attach_lock, NULL);
    atomic_init(&fresh->references, 1);
    fresh->fork_generation = rt_fork_generation;
    fresh->timeout = config->timeout;
    fresh->next_call = MC_FIRST_CALL;
    rt_list_init(&fresh->collectives);
    rt_list_init(&fresh->batches);
    rt_list_init(&fresh->transfers);
    rt_list_init(&fresh->device_calls);
    rt_list_init(&fresh->callbacks);
    rt_list_init(&fresh->windows);
    mc_observer_init(&fresh->observer);
    fresh->forced_provider = config->forced_provider;
    fresh->host.kernels = config->kernels;
    fresh->host.single_copy = config->single_copy;
    memcpy(fresh->host.name, config->name, sizeof config->name);
    mc_mail_init(&fresh->mail, &fresh->host, mc_engine_part_done);
    mc_allocation_add_comm(fresh);
    *comm = fresh;
    return MC_OK;
}

void mc_comm_release(mc_comm *comm) {
    if (atomic_fetch_sub_explicit(&comm->references, 1, memory_order_acq_rel) != 1)
        return;
    pthread_mutex_destroy(&comm->lock);
    pthread_mutex_destroy(&comm->attach_lock);
    free(comm);
}

void mc_comm_refuse(const mc_comm *comm, const char *function) {
    if (!comm)
        mc_fail(MC_INVALID_ARGUMENT, "%s: comm is NULL", function);
    else
        mc_fail(MC_INVALID_ARGUMENT,
                "%s on \"%s\": the communicator was inherited through fork; create a new one",
                function, comm->host.name);
}

mc_status mc_comm_raise(mc_comm *comm) {
    mc_notice_fault(comm);
    return mc_raise(mc_board_error(comm->host.board));
}

mc_status mc_comm_drop_out(mc_comm *comm, mc_status status, const char *function) {
    mc_host_break_here(&comm->host, status,
                       mc_format("%s on \"%s\"", function, comm->host.name).text);
    if (comm->port)
        mc_port_spread(comm->port);
    return mc_comm_raise(comm);
}

mc_status mc_comm_give_up(mc_comm *comm, mc_status status, const char *function) {
    mc_error error;
    mc_error_recall(&error, status);
    if (mc_ranks_count(&error.culprits))
        mc_host_break(&comm->host, &error);
    return mc_comm_drop_out(comm, status, function);
}

static void free_resources(mc_comm *comm) {
    mc_allocation_remove_comm(comm);
    mc_device_close(comm);
    mc_observer_close(comm);
    mc_mail_close(&comm->mail);
    if (comm->port)
        mc_port_close(comm->port);
    mc_executor_free(&comm->executor);
    mc_host_close(&comm->host);
    mc_topology_free(&comm->topology);
    free(comm->parent_ranks);
    mc_attributes_free(comm->attributes);
    mc_context_release(comm->context);
    mc_comm_release(comm);
}

mc_status mc_comm_discard(mc_comm *comm, mc_status status) {
    if (!comm)
        return status;
    mc_error error;
    mc_error_recall(&error, status);
    if (comm->host.board)
        mc_host_break(&comm->host, &error);
    free_resources(comm);
    return mc_raise(&error);
}

void mc_comm_abort_with(mc_comm *comm, const char *how, const char *reason) {
    mc_ranks self = mc_ranks_of(comm->rank);
    mc_error error;
    mc_error_set(&error, MC_ABORTED, &self, "\"%s\" was aborted by rank %d%s%s", comm->host.name,
                 comm->rank, how, reason);
    mc_host_break(&comm->host, &error);
    if (comm->port)
        mc_port_spread(comm->port);
}

mc_status mc_comm_abort(mc_comm *comm, const char *reason) {
    mc_status status = mc_comm_check(comm, "comm_abort");
    if (status != MC_OK)
        return status;
    mc_shrink_state begun = MC_SHRINK_BEGUN;
    if (atomic_compare_exchange_strong(&comm->shrink, &begun, MC_SHRINK_ABORTED))
        mc_ring(&comm->host.seat->bell);
    mc_comm_abort_with(comm, reason ? ": " : "", reason ? reason : "");
    mc_notice_fault(comm);
    return MC_OK;
}

mc_status mc_comm_status(mc_comm *comm) {
    mc_status status = mc_comm_check(comm, "comm_status");
    if (status == MC_OK && mc_host_broken(&comm->host))
        return mc_comm_raise(comm);
    return status;
}

mc_status mc_comm_destroy(mc_comm *comm) {
    if (!comm)
        return MC_OK;
    mc_status status = mc_comm_check(comm, "comm_destroy");
    if (status != MC_OK)
        return status;
    if (mc_engine_in_callback(NULL) || mc_in_hook_of(comm))
        return mc_fail(MC_INVALID_ARGUMENT,
                       "comm_destroy on \"%s\": not allowed in a callback or hook",
                       comm->host.name);
    mc_comm_lock(comm);
    comm->closing = true;
    if (comm->device)
        mc_device_settle(comm);
    if (mc_engine_has_calls(comm))
        mc_comm_abort_with(comm, ", which destroyed it with calls pending", "");
    if (mc_host_broken(&comm->host))
        mc_notice_fault_locked(comm);
    while (mc_engine_has_calls(comm) || comm->asynchronous || comm->visitors) {
        mc_engine_progress(comm, false);
        mc_engine_run_callbacks(comm);
        if (comm->visitors || mc_engine_has_calls(comm)) {
            pthread_mutex_unlock(&comm->lock);
            nanosleep(&(struct timespec){0, MC_SPIN_NS}, NULL);
            pthread_mutex_lock(&comm->lock);
        }
    }
    comm->closed = true;
    pthread_mutex_unlock(&comm->lock);
    mc_watcher_remove(&comm->context->watcher, comm);
    mc_error error;
    mc_error_recall(&error, mc_windows_close(comm));
    atomic_store(&comm->host.seat->state, MC_SEAT_LEFT);
    free_resources(comm);
    return error.status == MC_OK ? MC_OK : mc_raise(&error);
}

int mc_rank(const mc_comm *comm) {
    return comm ? comm->rank : -1;
}

int mc_size(const mc_comm *comm) {
    return comm ? comm->size : -1;
}

const char *mc_comm_name(const mc_comm *comm) {
    return comm ? comm->host.name : "";
}

int mc_host_of(const mc_comm *comm, int rank) {
    return comm && rank >= 0 && rank < comm->size ? comm->topology.host_of[rank] : -1;
}

int mc_parent_rank(const mc_comm *comm, int rank) {
    bool is_known = comm && comm->parent_ranks && rank >= 0 && rank < comm->size;
    return is_known ? comm->parent_ranks[rank] : -1;
}
