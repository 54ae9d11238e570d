/* Allocating, aborting and destroying a communicator. create.c and join.c connect its ranks. */
#include "api/comm/comm.h"

#include "api/comm/join.h"
#include "api/trace/hooks.h"

#include <stdlib.h>
#include <string.h>

mc_status mc_comm_new(const mc_config *config, mc_comm **comm) {
    mc_whole_comm *whole = calloc(1, sizeof *whole);
    if (!whole)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for communicator \"%s\"", config->name);
    mc_status status = mc_context_acquire(&whole->context);
    if (status != MC_OK) {
        free(whole);
        return status;
    }
    mc_comm *fresh = &whole->core;
    mc_comm_init(fresh, config, &whole->context->process);
    fresh->shm = &whole->shm;
    fresh->executor = &whole->executor;
    fresh->diagnosis = &whole->diagnosis;
    whole->shm.single_copy = config->single_copy;
    whole->forced_provider = config->forced_provider;
    whole->algorithm = config->algorithm;
    whole->replicas = config->replicas;
    memcpy(whole->secret, config->secret, sizeof whole->secret);
    mc_creator_init(&whole->creator);
    mc_coll_init(&whole->coll, fresh);
    mc_p2p_init(&whole->p2p, fresh);
    mc_windows_init(&whole->windows, fresh);
    mc_device_init(&whole->attach, fresh);
    mc_observer_init(&whole->observer, fresh, &whole->context->watcher);
    mc_allocation_add_comm(&whole->guarded, fresh);
    *comm = fresh;
    return MC_OK;
}

static void free_resources(mc_comm *comm) {
    mc_creator_close(&mc_whole(comm)->creator);
    mc_allocation_remove_comm(&mc_whole(comm)->guarded);
    mc_device_close(comm);
    mc_device_release(comm->attach->parent);
    pthread_mutex_destroy(&comm->attach->lock);
    mc_observer_close(comm);
    mc_p2p_close(comm->p2p);
    if (comm->port)
        mc_port_close(comm->port);
    mc_executor_free(comm->executor);
    mc_shm_close(comm->shm);
    mc_comm_close(comm);
    free(mc_whole(comm)->parent_ranks);
    mc_attributes_free(mc_whole(comm)->attributes);
    mc_context_release(mc_whole(comm)->context);
    mc_comm_release(comm);
}

mc_status mc_comm_discard(mc_comm *comm, mc_status status) {
    if (!comm)
        return status;
    mc_error error;
    mc_error_recall(&error, status);
    if (comm->shm->header)
        mc_break(comm, &error);
    free_resources(comm);
    return mc_raise(&error);
}

mc_status mc_comm_abort(mc_comm *comm, const char *reason) {
    mc_status status = mc_comm_check(comm, "comm_abort");
    if (status != MC_OK)
        return status;
    mc_whole(comm)->creator.aborts++;
    mc_shrink_state begun = MC_SHRINK_BEGUN;
    if (atomic_compare_exchange_strong(&mc_whole(comm)->shrink, &begun, MC_SHRINK_ABORTED))
        mc_futex_signal(mc_own_futex(comm));
    mc_comm_abort_with(comm, reason ? ": " : "", reason ? reason : "");
    mc_notice_fault(comm);
    return MC_OK;
}

mc_status mc_comm_set_timeout(mc_comm *comm, double seconds) {
    mc_status status = mc_comm_check(comm, "comm_set_timeout");
    if (status != MC_OK)
        return status;
    if (!(seconds > 0))
        return mc_fail(MC_INVALID_ARGUMENT,
                       "comm_set_timeout on \"%s\": the timeout is %g, not above 0 seconds",
                       comm->name, seconds);
    comm->timeout = seconds;
    return MC_OK;
}

mc_status mc_comm_status(mc_comm *comm) {
    mc_status status = mc_comm_check(comm, "comm_status");
    if (status == MC_OK && mc_is_broken(comm))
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
                       "comm_destroy on \"%s\": not allowed in a callback or hook", comm->name);
    mc_comm_lock(comm);
    comm->closing = true;
    if (comm->device)
        mc_device_settle(comm);
    if (mc_engine_has_calls(comm))
        mc_comm_abort_with(comm, ", which destroyed it with calls pending", "");
    if (mc_is_broken(comm))
        mc_notice_fault_locked(comm);
    while (mc_engine_has_calls(comm) || comm->asynchronous || comm->users) {
        mc_engine_progress(comm, false);
        mc_engine_run_callbacks(comm);
        if (comm->users || mc_engine_has_calls(comm))
            mc_comm_pause(comm, MC_SPIN_NS);
    }
    comm->closed = true;
    pthread_mutex_unlock(&comm->lock);
    mc_watcher_remove(comm->observer->watcher, comm);
    RT_EACH(at, &comm->windows->open) {
        mc_allocation_unregister(RT_CONTAINER(at, mc_window, node)->registration);
    }
    mc_error error;
    mc_error_recall(&error, mc_windows_close(comm));
    atomic_store(&comm->shm->ctrl->state, MC_JOIN_LEFT);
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
    return comm ? comm->name : "";
}

int mc_host_of(const mc_comm *comm, int rank) {
    return comm && rank >= 0 && rank < comm->size ? comm->topology.host_of[rank] : -1;
}

int mc_parent_rank(const mc_comm *comm, int rank) {
    bool is_known = comm && mc_whole(comm)->parent_ranks && rank >= 0 && rank < comm->size;
    return is_known ? mc_whole(comm)->parent_ranks[rank] : -1;
}
