#include "watchdog.h"

#include "alarm.h"

#include <ncclx/call.h>
#include <ncclx/thread.h>

#include <inttypes.h>
#include <math.h>

#define WHO "the watchdog"
#define TICK 0.02
#define CALL_EXIT_TIMEOUT 0.25 /* a thread still in a call this long after an abort is stuck */
#define ABORT_TIMEOUT 10.0
#define REVOKE_TRIES 3
#define HEARTBEAT 0.1
#define UNTIL_WOKEN 3600.0
#define MISSED_HEARTBEATS 10 /* counted, not timed, in case this process is stopped meanwhile */

/* Takes the lock, so that the watchdog knows when nobody asks any more. */
static ncclResult_t query_error(ncclx_comm *state) {
    ncclResult_t found = ncclSuccess, result = ncclSuccess;
    pthread_mutex_lock(&state->fault_lock);
    if (!ncclx_has_failed(state))
        result = state->api->ncclCommGetAsyncError(state->comm, &found);
    if (!ncclx_has_failed(state) && state->one_sided && result == ncclSuccess &&
        found == ncclSuccess)
        result = state->api->ncclCommGetAsyncError(state->one_sided, &found);
    pthread_mutex_unlock(&state->fault_lock);
    return result == ncclSuccess && found != ncclInProgress ? found : result;
}

static bool is_in_progress(const ncclx_table *api, ncclComm_t comm) {
    ncclResult_t found = ncclSuccess;
    return api->ncclCommGetAsyncError(comm, &found) == ncclSuccess && found == ncclInProgress;
}

/* A non-blocking communicator revokes in the background. It keeps a pointer to its last job until a
 * poll sees that end, and a revoke or an abort frees the job without clearing the pointer. */
static bool revoke_nccl(const ncclx_table *api, ncclComm_t comm) {
    bool has_begun = false;
    is_in_progress(api, comm);
    for (int tries = 0; tries < REVOKE_TRIES && !has_begun; tries++) {
        ncclResult_t result = api->ncclCommRevoke(comm, NCCL_REVOKE_DEFAULT);
        has_begun = result == ncclSuccess || result == ncclInProgress;
    }
    for (double start = ncclx_now(); has_begun && is_in_progress(api, comm);)
        ncclx_pause(start);
    return has_begun;
}

/* Revoking and aborting raise the same flag, which ends kernels and releases a blocked thread. A
 * revoke keeps the handle valid, but lowers the flag at its end, so that a graph which is replayed
 * later would spin. An abort keeps the flag up until the graphs are destroyed, and then frees the
 * handle, so it is only for one that the program does not hold. */
static void stop_nccl(ncclx_comm *state) {
    ncclx_pinned *pinned = state->pinned;
    if (pinned) {
        __atomic_store_n(&pinned->is_aborted, 1, __ATOMIC_RELEASE);
        __atomic_store_n(&pinned->has_replayed, 0, __ATOMIC_RELAXED); /* the revoke ends those */
    }
    double start = ncclx_now();
    bool has_call_lock;
    while (!(has_call_lock = pthread_mutex_trylock(&state->call_lock) == 0) &&
           ncclx_now() - start < CALL_EXIT_TIMEOUT)
        ncclx_pause(start);
    if (has_call_lock) /* later calls now fail at their start */
        pthread_mutex_unlock(&state->call_lock);
    state->was_freed = state->handle != state->comm && atomic_load(&state->graphs) > 0;
    if (state->was_freed)
        state->api->ncclCommAbort(state->comm);
    else if (!state->is_abandoned)
        state->was_revoked = revoke_nccl(state->api, state->comm);
    if (state->one_sided) /* second, since it has no kernels for the other's to wait behind */
        revoke_nccl(state->api, state->one_sided);
}

/* Ends the replays that are launched after a revoke, for as long as there are graphs. A second
 * revoke is refused. But a shrink that aborts raises the flag until the communicator's streams are
 * idle, and only then refuses its empty list of ranks. */
static void stop_replays(ncclx_comm *state) {
    ncclx_pinned *pinned = state->pinned;
    for (bool is_last = false; pinned && !is_last && atomic_load(&state->graphs) > 0;) {
        pthread_mutex_lock(&state->fault_lock);
        if (!state->closing)
            ncclx_condition_wait(&state->wake, &state->fault_lock, TICK);
        is_last = state->closing; /* a replay may be launched, and not have begun */
        pthread_mutex_unlock(&state->fault_lock);
        bool has_replayed = __atomic_exchange_n(&pinned->has_replayed, 0, __ATOMIC_RELAXED);
        int nobody = 0;
        ncclComm_t child = NULL;
        if ((has_replayed || is_last) && !state->is_abandoned)
            state->api->ncclCommShrink(state->comm, &nobody, 0, &child, NULL, NCCL_SHRINK_ABORT);
    }
}

bool ncclx_await_graphs(ncclx_comm *state, double timeout) {
    for (double start = ncclx_now(); atomic_load(&state->graphs) > 0; ncclx_pause(start))
        if (ncclx_now() - start > timeout)
            return false;
    /* CUDA runs NCCL's destructor for a graph beside ours, and perhaps after it. */
    for (double start = ncclx_now(); state->last_capture && ncclx_now() - start < TICK;)
        ncclx_pause(start);
    return true;
}

static void *watch(void *context) {
    ncclx_comm *state = context;
    unsigned polls = 0, missed = 0;
    /* As NCCL stops, it synchronizes streams, which would spoil another thread's capture. Then it
     * selects the device that was current, which would make a context on device 0. */
    ncclx_ignore(state->api, state->api->cudaSetDevice(state->device));
    ncclx_relax(state->api);
    pthread_mutex_lock(&state->fault_lock);
    while (!state->closing && !ncclx_has_failed(state)) {
        missed = atomic_load(&state->polls) == polls ? missed + 1 : 0;
        polls = atomic_load(&state->polls);
        if (missed > MISSED_HEARTBEATS && ncclx_now() > state->due) {
            ncclx_fail(WHO, ncclxCauseTimeout,
                       "a call has outlasted its timeout, and CUDA answers no query: a thread may "
                       "be loading a kernel behind a call that a peer has not made");
            ncclx_set_failed(state);
        } else {
            ncclx_condition_wait(&state->wake, &state->fault_lock,
                                 state->has_poller ? HEARTBEAT : UNTIL_WOKEN);
        }
    }
    pthread_mutex_unlock(&state->fault_lock);
    if (ncclx_has_failed(state))
        stop_nccl(state);
    if (state->was_revoked)
        stop_replays(state);
    return NULL;
}

/* Needs `fault_lock`. */
static bool start_watchdog(ncclx_comm *state) {
    if (!state->has_watchdog && !state->closing)
        state->has_watchdog = ncclx_start_thread(&state->watchdog, "ncclx-watchdog", watch, state);
    return state->has_watchdog;
}

void ncclx_break(ncclx_comm *state) {
    pthread_mutex_lock(&state->fault_lock);
    if (!ncclx_has_failed(state)) {
        ncclx_set_failed(state);
        start_watchdog(state);
        pthread_cond_broadcast(&state->wake);
    }
    pthread_mutex_unlock(&state->fault_lock);
}

ncclResult_t ncclx_query_error(ncclComm_t comm) {
    ncclx_comm *state;
    ncclResult_t result = ncclx_comm_find(__func__, comm, &state);
    if (!state)
        return result;
    result = query_error(state);
    ncclx_comm_drop(state);
    return result;
}

void ncclx_poll_nccl(const char *who, ncclx_comm *state, bool has_call_lock) {
    if (!has_call_lock && pthread_mutex_trylock(&state->call_lock) != 0)
        return;
    ncclResult_t result = query_error(state);
    if (!has_call_lock)
        pthread_mutex_unlock(&state->call_lock);
    if (ncclx_nccl_outcome(who, state->api, "ncclCommGetAsyncError", result) != ncclSuccess)
        ncclx_break(state);
}

uint64_t ncclx_poll_calls(const char *who, ncclx_comm *state) {
    pthread_mutex_lock(&state->lock);
    /* After an abort the trace stays as it was, to show what was pending. */
    cudaError_t error =
        ncclx_has_failed(state) ? cudaSuccess : ncclx_trace_update(&state->trace, state->api);
    uint64_t pending = state->trace.made - state->trace.ended;
    pthread_mutex_unlock(&state->lock);
    if (error == cudaErrorCudartUnloading) /* the process is exiting */
        return 0;
    if (ncclx_cuda_outcome(who, state->api, "cudaEventQuery", error) != ncclSuccess)
        ncclx_break(state);
    return pending;
}

/* The oldest watched call that is pending, if any. Needs `lock`. */
static const ncclx_record *oldest_watched(ncclx_trace *trace, uint64_t *number) {
    for (*number = trace->ended; *number < trace->made; ++*number) {
        const ncclx_record *record = ncclx_record_at(trace, *number);
        if (record->watched && record->stage <= NCCLX_ENQUEUED)
            return record;
    }
    return NULL;
}

static void check_deadline(ncclx_comm *state) {
    double now = ncclx_now(); /* before the poll, in case this process is stopped between them */
    bool is_idle = ncclx_poll_calls(WHO, state) == 0;
    pthread_mutex_lock(&state->lock);
    uint64_t number;
    const ncclx_record *record = oldest_watched(&state->trace, &number);
    state->due = INFINITY;
    if (record && number == state->trace.ended) {
        double since = state->trace.progressed;
        state->due = (since > record->enqueued ? since : record->enqueued) + record->timeout;
    }
    bool late = record && !is_idle && now > state->due;
    if (late)
        ncclx_fail(WHO, ncclxCauseTimeout,
                   "%s #%" PRIu64 "%s%s%s did not %s within %g s: a peer has not made this call, "
                   "or the stream is stuck before it",
                   record->name, number, *record->label ? " (" : "", record->label,
                   *record->label ? ")" : "",
                   record->stage == NCCLX_ENQUEUING ? "return" : "finish", record->timeout);
    pthread_mutex_unlock(&state->lock);
    if (late)
        ncclx_break(state);
    else if (record) /* an idle communicator is left alone */
        ncclx_poll_nccl(WHO, state, false);
}

static void *poll_streams(void *context) {
    ncclx_comm *state = context;
    bool relaxed = false;
    ncclx_ignore(state->api, state->api->cudaSetDevice(state->device));
    pthread_mutex_lock(&state->fault_lock);
    while (!state->closing && !ncclx_has_failed(state)) {
        ncclx_condition_wait(&state->wake, &state->fault_lock, TICK);
        pthread_mutex_unlock(&state->fault_lock);
        if (relaxed || (relaxed = ncclx_relax(state->api).error == cudaSuccess))
            check_deadline(state);
        atomic_fetch_add(&state->polls, 1);
        pthread_mutex_lock(&state->fault_lock);
    }
    pthread_mutex_unlock(&state->fault_lock);
    return NULL;
}

void ncclx_watchdog_prepare(ncclx_comm *state) {
    pthread_mutex_lock(&state->fault_lock);
    start_watchdog(state);
    pthread_mutex_unlock(&state->fault_lock);
}

bool ncclx_watchdog_start(ncclx_comm *state) {
    pthread_mutex_lock(&state->fault_lock);
    if (start_watchdog(state) && !state->has_poller && !state->closing) {
        state->has_poller = ncclx_start_thread(&state->poller, "ncclx-poller", poll_streams, state);
        pthread_cond_broadcast(&state->wake);
    }
    bool runs = state->has_poller;
    pthread_mutex_unlock(&state->fault_lock);
    return runs;
}

void ncclx_watchdog_finish(ncclx_comm *state) {
    pthread_mutex_lock(&state->fault_lock);
    state->closing = true;
    pthread_cond_broadcast(&state->wake);
    pthread_mutex_unlock(&state->fault_lock);
    if (state->has_watchdog)
        pthread_join(state->watchdog, NULL);
    if (state->has_poller)
        pthread_join(state->poller, NULL);
    /* The watchdog could not start, or the poller found a fault after it had ended. */
    if (ncclx_has_failed(state) && !state->was_revoked && !state->was_freed && !state->is_abandoned)
        stop_nccl(state);
}

/* Whether the wait is over, because the goal is reached or CUDA has failed. */
static bool is_over(const char *who, ncclx_comm *state, ncclx_goal goal) {
    if (!goal.stream)
        return ncclx_poll_calls(who, state) <= goal.pending || ncclx_has_failed(state);
    cudaError_t error = state->api->cudaStreamQuery(*goal.stream);
    if (error == cudaErrorNotReady) {
        ncclx_ignore(state->api, error);
        return false;
    }
    if (ncclx_cuda_outcome(who, state->api, "cudaStreamQuery", error) != ncclSuccess)
        ncclx_break(state);
    return true;
}

static double last_progress(ncclx_comm *state) {
    pthread_mutex_lock(&state->lock);
    double progressed = state->trace.progressed;
    pthread_mutex_unlock(&state->lock);
    return progressed;
}

ncclResult_t ncclx_await(const char *who, ncclx_comm *state, ncclx_goal goal) {
    ncclx_relaxed relaxed = ncclx_relax(state->api);
    double start = ncclx_now(), now = start, healthy = start, polled = start;
    while (!is_over(who, state, goal)) {
        if (ncclx_has_failed(state)) {
            if (goal.has_call_lock || now - healthy > ABORT_TIMEOUT)
                break;
        } else if ((healthy = now) - polled > TICK) {
            polled = now;
            ncclx_poll_nccl(who, state, goal.has_call_lock);
            ncclx_poll_calls(who, state);
            /* A tick later than the watchdog, whose error names the call. */
            double since = now - goal.timeout - 2 * TICK;
            if (start < since && last_progress(state) < since) {
                ncclx_fail(who, ncclxCauseTimeout,
                           "the stream did not finish within %g s: a peer has not made some call",
                           goal.timeout);
                ncclx_break(state);
            }
        }
        ncclx_pause(start);
        now = ncclx_now(); /* before the poll, as in check_deadline */
    }
    ncclx_unrelax(state->api, relaxed);
    return ncclx_has_failed(state) ? ncclx_first_error(who, state) : ncclSuccess;
}

ncclResult_t ncclxCommAbort(ncclComm_t comm, const char *reason) {
    ncclx_comm *state;
    ncclResult_t result = ncclx_comm_find(__func__, comm, &state);
    if (!state)
        return result;
    ncclx_fail(__func__, ncclxCauseAborted, "%.256s", reason ? reason : "no reason was given");
    ncclx_break(state);
    pthread_mutex_lock(&state->fault_lock);
    if (!state->closing && !start_watchdog(state))
        result = ncclx_fail(__func__, ncclxCauseMemory, "cannot start a thread to stop NCCL");
    pthread_mutex_unlock(&state->fault_lock);
    ncclx_comm_drop(state);
    return result;
}

static ncclResult_t async_error(const char *who, ncclx_comm *state) {
    ncclx_poll_nccl(who, state, false);
    return ncclx_has_failed(state) ? ncclx_first_error(who, state) : ncclx_take_alarm(state);
}

ncclResult_t ncclxCommGetAsyncError(ncclComm_t comm) {
    ncclx_comm *state;
    ncclResult_t result = ncclx_comm_find(__func__, comm, &state);
    if (!state)
        return result;
    result = async_error(__func__, state);
    ncclx_comm_drop(state);
    return result;
}

ncclResult_t ncclx_synchronize(const char *who, ncclx_comm *state, cudaStream_t stream) {
    pthread_mutex_lock(&state->lock);
    ncclx_options options = state->hints.options;
    pthread_mutex_unlock(&state->lock);
    ncclx_hints_apply(&options, NULL);
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    int before;
    ncclResult_t result = ncclx_enter_device(who, state->api, state->device, &before);
    if (result == ncclSuccess)
        result = NCCLX_TRY_CUDA(who, state->api, cudaStreamIsCapturing, stream, &capture);
    if (result == ncclSuccess && capture != cudaStreamCaptureStatusNone)
        result = ncclx_fail(who, ncclxCauseArgument, NCCLX_CANNOT_WAIT);
    if (result == ncclSuccess)
        result = ncclx_await(who, state, (ncclx_goal){&stream, 0, options.timeout, false});
    ncclx_leave_device(state->api, before);
    return result;
}

ncclResult_t ncclxStreamSynchronize(ncclComm_t comm, cudaStream_t stream) {
    ncclx_comm *state;
    ncclResult_t result = ncclx_comm_find(__func__, comm, &state);
    if (!state)
        return result;
    result = ncclx_synchronize(__func__, state, stream);
    if (result == ncclSuccess)
        result = async_error(__func__, state);
    ncclx_comm_drop(state);
    return result;
}
