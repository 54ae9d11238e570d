/* The start and the end of every call, and its steps in NCCL. */
#include "alarm.h"
#include "launch.h"
#include "scratch.h"
#include "steps.h"
#include "watchdog.h"

#include <ncclx/thread.h>

#include <string.h>

/* An abort must not be followed by more work in NCCL, so every step looks for one. */
static bool is_alive(ncclx_call *call) {
    if (ncclx_has_failed(call->state))
        call->result = ncclx_first_error(call->name, call->state);
    return ncclx_ok(call);
}

static bool make_event(ncclx_call *call, cudaEvent_t *event, unsigned flags) {
    return *event || NCCLX_CUDA(call, cudaEventCreateWithFlags, event, flags);
}

/* Called with `lock`, which it releases. This thread owns the next record until it counts that in
 * `made`. */
static void open_record(ncclx_call *call) {
    ncclx_comm *state = call->state;
    const ncclx_options *options = call->options;
    ncclx_trace *trace = &state->trace;
    if (ncclx_trace_is_full(trace)) {
        pthread_mutex_unlock(&state->lock);
        call->result = ncclx_await(call->name, state,
                                   (ncclx_goal){NULL, NCCLX_RECORDS - 2, options->timeout, true});
        pthread_mutex_lock(&state->lock);
    }
    if (ncclx_ok(call) && options->watchdog && !ncclx_watchdog_start(state))
        call->result = ncclx_fail(call->name, ncclxCauseMemory, "cannot start the watchdog");
    if (ncclx_ok(call)) {
        ncclx_record *record = call->record = ncclx_record_at(trace, trace->made);
        const ncclx_record *before = ncclx_record_at(trace, trace->made - 1);
        bool follows = trace->made > trace->ended && before->stage == NCCLX_ENQUEUED &&
                       before->stream == call->stream && call->stream != cudaStreamPerThread;
        record->name = call->name;
        record->stage = NCCLX_ENQUEUING;
        record->watched = options->watchdog;
        record->traced = options->trace != NCCLX_TRACE_OFF;
        record->timed = options->trace == NCCLX_TRACE_TIMED && !call->capturing;
        record->stream = call->stream;
        record->run = follows ? before->run : trace->made;
        record->bytes = 0;
        record->timeout = options->timeout;
        record->enqueued = ncclx_now();
        if (record->watched && record->enqueued + record->timeout < state->due)
            state->due = record->enqueued + record->timeout;
        memcpy(record->label, options->label, sizeof record->label);
        trace->made++;
    }
    pthread_mutex_unlock(&state->lock);
}

static void prepare_events(ncclx_call *call, ncclx_record *record) {
    if (!record->timed)
        make_event(call, &record->untimed_end, cudaEventDisableTiming);
    else if (make_event(call, &record->start, 0) && make_event(call, &record->timed_end, 0))
        NCCLX_CUDA(call, cudaEventRecord, record->start, call->stream);
}

static void forget_graph(void *context) {
    ncclx_comm *state = context;
    atomic_fetch_sub(&state->graphs, 1);
    ncclx_comm_drop(state);
}

/* The watchdog must learn of a replay that follows a revoke. Without kernels, it cannot. */
static bool announce_replays(ncclx_call *call) {
    const unsigned char yes = 1;
    if (call->state->handle != call->comm ||
        ncclx_preload_kernels(call->name, call->api, call->device) != ncclSuccess)
        return true;
    ncclx_pinned *pinned = ncclx_pinned_of(call);
    return pinned && ncclx_launch_value(call, &pinned->has_replayed, &yes, sizeof yes);
}

/* How NCCL may be stopped and freed depends on whether a graph still uses it. */
static bool count_graph(ncclx_call *call) {
    ncclx_comm *state = call->state;
    enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    unsigned long long capture = 0;
    cudaGraph_t graph = NULL;
    if (!NCCLX_CUDA(call, cudaStreamGetCaptureInfo, call->stream, &status, &capture, &graph, NULL,
                    NULL, NULL) ||
        capture + 1 == state->last_capture)
        return ncclx_ok(call);
    ncclx_comm_hold(state);
    atomic_fetch_add(&state->graphs, 1);
    if (ncclx_tie_to_graph(call, graph, forget_graph, state) && announce_replays(call))
        state->last_capture = capture + 1;
    return ncclx_ok(call);
}

/* Takes over a reference to `state`. */
static bool begin(ncclx_call *call, ncclx_comm *state, const ncclxHints *hints, double timeout) {
    call->state = state;
    call->api = state->api;
    call->comm = state->comm;
    call->rank = state->rank;
    call->size = state->size;
    call->device = state->device;
    call->options = &state->options;
    pthread_mutex_lock(&state->call_lock);
    if (!ncclx_require(call, !state->released, "its communicator has been released") ||
        !is_alive(call))
        return false;
    call->result = ncclx_enter_device(call->name, call->api, call->device, &call->callers_device);
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    NCCLX_CUDA(call, cudaStreamIsCapturing, call->stream, &capture);
    if (!ncclx_require(call, capture != cudaStreamCaptureStatusInvalidated,
                       "the stream's capture has failed, and must be ended"))
        return false;
    call->capturing = capture == cudaStreamCaptureStatusActive;
    if (call->capturing && !count_graph(call))
        return false;
    if (!state->has_begun) {
        ncclx_watchdog_prepare(state);
        /* A call that needs a kernel reports a failure. */
        ncclx_preload_kernels(call->name, call->api, call->device);
        state->has_begun = true;
    }

    pthread_mutex_lock(&state->lock);
    state->options = state->hints.options;
    ncclx_hints_apply(&state->options, hints);
    if (timeout > 0)
        state->options.timeout = timeout;
    if (state->options.watchdog || state->options.trace != NCCLX_TRACE_OFF)
        open_record(call);
    else
        pthread_mutex_unlock(&state->lock);
    if (call->record && !call->capturing)
        prepare_events(call, call->record);
    return ncclx_ok(call);
}

bool ncclx_begin(ncclx_call *call, const char *name, ncclComm_t comm, cudaStream_t stream,
                 double timeout) {
    *call = (ncclx_call){.name = name, .stream = stream, .callers_device = -1};
    ncclx_comm *state;
    call->result = ncclx_comm_find(name, comm, &state);
    return state && begin(call, state, NULL, timeout);
}

bool ncclx_begin_on(ncclx_call *call, const char *name, ncclx_comm *state, cudaStream_t stream,
                    const ncclxHints *hints) {
    *call = (ncclx_call){.name = name, .stream = stream, .callers_device = -1};
    ncclx_comm_hold(state);
    return begin(call, state, hints, 0);
}

/* Whether the failure breaks the communicator. Ranks that all refuse an argument stay in step, but
 * a rank that runs out of memory after it has involved its peers does not. */
static bool is_sticky(const ncclx_call *call) {
    ncclxCause cause = ncclxLastCause();
    return !ncclx_ok(call) && cause != ncclxCauseArgument && cause != ncclxCauseNotSupported &&
           (cause != ncclxCauseMemory || call->involved_peers);
}

static void close_record(ncclx_call *call, bool sticky) {
    ncclx_comm *state = call->state;
    pthread_mutex_lock(&state->lock);
    call->record->bytes = call->bytes;
    if (ncclx_ok(call))
        call->record->stage = call->capturing ? NCCLX_CAPTURED : NCCLX_ENQUEUED;
    else if (sticky)
        call->record->stage = NCCLX_FAILED;
    else
        state->trace.made--;
    pthread_mutex_unlock(&state->lock);
}

ncclResult_t ncclx_end(ncclx_call *call) {
    ncclx_comm *state = call->state;
    if (!state)
        return call->result;
    ncclx_group_end(call);
    if (call->scratch) {
        cudaError_t error = ncclx_scratch_return(call);
        if (ncclx_ok(call))
            ncclx_check_cuda(call, "cudaEventRecord", error);
        ncclx_ignore(call->api, error);
    }
    if (call->record && !call->capturing)
        NCCLX_CUDA(call, cudaEventRecord, ncclx_end_event(call->record), call->stream);
    bool sticky = is_sticky(call);
    if (sticky)
        ncclx_break(state);
    if (call->record)
        close_record(call, sticky);
    ncclx_leave_device(call->api, call->callers_device);
    pthread_mutex_unlock(&state->call_lock);
    ncclx_comm_drop(state);
    call->state = NULL;
    return call->result;
}

/* A non-blocking communicator enqueues in the background, and nothing more may go on the stream
 * until it has finished. */
static ncclResult_t settle(ncclx_call *call) {
    double start = ncclx_now();
    for (;;) {
        ncclResult_t progress = ncclInProgress;
        ncclResult_t result = call->api->ncclCommGetAsyncError(call->comm, &progress);
        if (result != ncclSuccess || progress != ncclInProgress || ncclx_has_failed(call->state))
            return result != ncclSuccess ? result : progress;
        if (ncclx_now() - start > call->options->timeout) {
            ncclx_fail(call->name, ncclxCauseTimeout,
                       "NCCL did not enqueue it within %g s: a peer has not made this call",
                       call->options->timeout);
            ncclx_break(call->state);
        }
        ncclx_pause(start);
    }
}

bool ncclx_check_nccl(ncclx_call *call, const char *function, ncclResult_t result) {
    call->involved_peers = true;
    if (result == ncclInProgress && call->stream == cudaStreamPerThread) {
        ncclx_fail(call->name, ncclxCauseArgument,
                   "a non-blocking communicator cannot use cudaStreamPerThread: NCCL launches from "
                   "another thread, where that is another stream");
        ncclx_break(call->state);
    }
    if (result == ncclInProgress)
        result = call->grouped ? ncclSuccess : settle(call);
    if (result != ncclSuccess)
        call->result = ncclx_nccl_outcome(call->name, call->api, function, result);
    return is_alive(call);
}

bool ncclx_check_cuda(ncclx_call *call, const char *function, cudaError_t error) {
    if (error != cudaSuccess)
        call->result = ncclx_cuda_outcome(call->name, call->api, function, error);
    return is_alive(call);
}

bool ncclx_group_start(ncclx_call *call) {
    if (!ncclx_ok(call))
        return false;
    ncclResult_t result = call->api->ncclGroupStart();
    call->grouped = result == ncclSuccess;
    return ncclx_check_nccl(call, "ncclGroupStart", result);
}

bool ncclx_group_end(ncclx_call *call) {
    if (!call->grouped)
        return ncclx_ok(call);
    call->grouped = false;
    if (ncclx_ok(call))
        return ncclx_check_nccl(call, "ncclGroupEnd", call->api->ncclGroupEnd());
    /* A partial group may wait for peers that never come, so start the abort before ending it. */
    if (is_sticky(call))
        ncclx_break(call->state);
    call->api->ncclGroupEnd();
    return false;
}

bool ncclx_send(ncclx_call *call, const void *from, size_t bytes, int peer) {
    return bytes == 0
               ? ncclx_ok(call)
               : NCCLX_NCCL(call, ncclSend, from, bytes, ncclUint8, peer, call->comm, call->stream);
}

bool ncclx_recv(ncclx_call *call, void *to, size_t bytes, int peer) {
    return bytes == 0
               ? ncclx_ok(call)
               : NCCLX_NCCL(call, ncclRecv, to, bytes, ncclUint8, peer, call->comm, call->stream);
}

bool ncclx_wait(ncclx_call *call) {
    if (ncclx_require(call, !call->capturing, NCCLX_CANNOT_WAIT))
        call->result = ncclx_await(call->name, call->state,
                                   (ncclx_goal){&call->stream, 0, call->options->timeout, true});
    return ncclx_ok(call);
}
