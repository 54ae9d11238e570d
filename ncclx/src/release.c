/* The end of a communicator. */
#include "alarm.h"
#include "parent.h"
#include "registration.h"
#include "scratch.h"
#include "signals.h"
#include "watchdog.h"

#include <ncclx/thread.h>

/* Keeps this thread's error if it is the first, since later steps may set others. */
static void keep_first(ncclx_error *first, ncclResult_t result) {
    if (result != ncclSuccess && first->result == ncclSuccess)
        *first = *ncclx_thread_error();
}

static ncclResult_t end_in_nccl(const char *who, const ncclx_table *api, ncclComm_t comm,
                                bool failed) {
    ncclResult_t result = failed ? api->ncclCommAbort(comm) : api->ncclCommDestroy(comm);
    return ncclx_nccl_outcome(who, api, failed ? "ncclCommAbort" : "ncclCommDestroy",
                              result == ncclInProgress ? ncclSuccess : result);
}

/* After a revoke, NCCL no longer waits for its graphs, which would then use freed memory. */
static ncclResult_t destroy_nccl(const char *who, ncclx_comm *state, ncclComm_t comm,
                                 double timeout) {
    if (ncclx_has_failed(state) && !ncclx_await_graphs(state, timeout))
        return ncclx_fail(who, ncclxCauseTimeout,
                          "a graph that captured its calls was not destroyed within %g s, so "
                          "NCCL's communicator stays",
                          timeout);
    return end_in_nccl(who, state->api, comm, ncclx_has_failed(state));
}

/* An earlier abort is no error here: it has been reported, or the caller did not ask. */
static ncclResult_t release(const char *who, ncclx_comm *state, bool destroy) {
    const ncclx_table *api = state->api;
    ncclx_error first = {ncclSuccess, ncclxCauseNone, ""};
    int before;
    keep_first(&first, ncclx_enter_device(who, api, state->device, &before));
    ncclx_relaxed relaxed = ncclx_relax(api);
    pthread_mutex_lock(&state->lock);
    double timeout = state->hints.options.timeout;
    pthread_mutex_unlock(&state->lock);
    if (!ncclx_has_failed(state)) {
        keep_first(&first, ncclx_await(who, state, (ncclx_goal){NULL, 0, timeout, false}));
        ncclx_poll_nccl(who, state, false); /* ncclCommDestroy would refuse, and free nothing */
    }
    ncclx_watchdog_finish(state);

    pthread_mutex_lock(&state->call_lock);
    for (ncclx_registration *entry = state->registrations; entry; entry = entry->next)
        keep_first(&first, ncclx_deregister(who, entry));
    keep_first(&first, ncclx_signals_deregister(who, state));
    if (state->one_sided)
        keep_first(&first, destroy_nccl(who, state, state->one_sided, timeout));
    /* NCCL's end comes before cudaFree, which would wait for a stuck kernel. */
    if (!ncclx_end_creation(state))
        keep_first(&first,
                   ncclx_fail(who, ncclxCauseTimeout,
                              "a child's creation is stuck in NCCL's communicator, which stays"));
    else if (destroy && !state->was_freed)
        keep_first(&first, destroy_nccl(who, state, state->comm, timeout));
    if (state->failed_child)
        keep_first(&first, end_in_nccl(who, api, state->failed_child, true));
    ncclx_scratch_free(state); /* first, since it waits for the device */
    ncclx_signals_free(state);
    if (!ncclx_has_failed(state))
        keep_first(&first, ncclx_take_alarm(state));
    pthread_mutex_lock(&state->lock);
    state->released = true;
    ncclx_trace_free(&state->trace, api);
    if (state->pinned)
        ncclx_ignore(api, api->cudaFreeHost(state->pinned));
    state->pinned = NULL;
    pthread_mutex_unlock(&state->lock);
    pthread_mutex_unlock(&state->call_lock);

    ncclx_unrelax(api, relaxed);
    ncclx_leave_device(api, before);
    ncclx_comm_drop(state);
    if (first.result != ncclSuccess)
        *ncclx_thread_error() = first;
    return first.result;
}

ncclResult_t ncclxCommRelease(ncclComm_t comm) {
    ncclx_comm *state = ncclx_comm_remove(comm);
    return state ? release(__func__, state, false) : ncclSuccess;
}

ncclResult_t ncclxCommAbandon(ncclComm_t comm) {
    ncclx_comm *state = ncclx_comm_remove(comm);
    if (!state)
        return ncclSuccess;
    state->is_abandoned = true;
    ncclx_fail(__func__, ncclxCauseAborted, "its owner has freed it");
    ncclx_break(state);
    return release(__func__, state, false);
}

ncclResult_t ncclxCommDestroy(ncclComm_t comm) {
    if (!comm)
        return ncclSuccess;
    ncclx_comm *state = ncclx_comm_remove(comm);
    if (state)
        return release(__func__, state, true);
    const ncclx_table *api;
    ncclResult_t result = ncclx_load(&api), asynchronous = ncclSuccess;
    if (result != ncclSuccess)
        return result;
    result = api->ncclCommGetAsyncError(comm, &asynchronous);
    return end_in_nccl(__func__, api, comm, result != ncclSuccess || asynchronous != ncclSuccess);
}
