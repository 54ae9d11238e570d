#include "signals.h"

#include "alarm.h"
#include "launch.h"

#include <ncclx/thread.h>

#include <stdlib.h>

typedef struct ncclx_signals {
    uint64_t *counters; /* on the device: one from each rank, and then the source of the puts */
    ncclWindow_t window;
    bool has_started;
    struct {
        uint64_t sent, awaited;
    } of_rank[];
} ncclx_signals;

ncclWindow_t ncclx_register_window(ncclx_call *call, void *buffer, size_t bytes) {
    call->state->new_window = NULL;
    if (!NCCLX_NCCL(call, ncclCommWindowRegister, call->comm, buffer, bytes,
                    &call->state->new_window, NCCL_WIN_COLL_SYMMETRIC))
        return NULL;
    if (!call->state->new_window) /* which NCCL counts as a success */
        call->result = ncclx_fail(call->name, ncclxCauseNotSupported,
                                  "windows are not supported on this communicator: its GPUs lack "
                                  "symmetric memory, or NCCL_WIN_ENABLE is 0");
    return call->state->new_window;
}

static bool use_own_communicator(ncclx_call *call) {
    ncclx_comm *state = call->state;
    ncclResult_t result = ncclSuccess;
    if (ncclx_ok(call) && !state->one_sided) {
        result = call->api->ncclCommSplit(call->comm, 0, call->rank, &state->new_comm, NULL);
        if (ncclx_check_nccl(call, "ncclCommSplit", result) || result == ncclSuccess)
            state->one_sided = state->new_comm;
    }
    if (!ncclx_ok(call))
        return false;
    call->comm = state->one_sided;
    return ncclx_check_nccl(call, "ncclCommSplit", result); /* which now waits for the child */
}

bool ncclx_signals_start(ncclx_call *call) {
    ncclx_signals *signals = call->state->signals;
    size_t ranks = (size_t)call->size, bytes = (ranks + 1) * sizeof(uint64_t);
    if (!use_own_communicator(call) || (signals && signals->has_started))
        return ncclx_ok(call);
    if (!signals && !(signals = calloc(1, sizeof *signals + ranks * sizeof *signals->of_rank))) {
        call->result = ncclx_no_memory(call->name);
        return false;
    }
    call->state->signals = signals;
    ncclx_relaxed relaxed = ncclx_relax(call->api);
    if (!signals->counters)
        NCCLX_NCCL(call, ncclMemAlloc, (void **)&signals->counters, bytes);
    if (!signals->window) {
        NCCLX_CUDA(call, cudaMemsetAsync, signals->counters, 0, bytes, call->stream);
        ncclx_wait(call);
        signals->window = ncclx_register_window(call, signals->counters, bytes);
    }
    /* NCCL's first one-sided call is a collective, so it must not be left to the program. */
    NCCLX_NCCL(call, ncclSignal, call->rank, 0, 0, 0, call->comm, call->stream);
    ncclx_unrelax(call->api, relaxed);
    return signals->has_started = ncclx_wait(call);
}

bool ncclx_signal(ncclx_call *call, int peer) {
    ncclx_signals *signals = call->state->signals;
    /* Calls with scratch memory run in turn, whatever their streams, so they can share a source. */
    if (!ncclx_scratch(call, 1))
        return false;
    uint64_t *source = signals->counters + call->size, count = signals->of_rank[peer].sent + 1;
    ncclx_launch_value(call, source, &count, sizeof count);
    if (NCCLX_NCCL(call, ncclPutSignal, source, 1, ncclUint64, peer, signals->window,
                   (size_t)call->rank * sizeof count, 0, 0, 0, call->comm, call->stream))
        signals->of_rank[peer].sent = count;
    return ncclx_ok(call);
}

bool ncclx_await_signals(ncclx_call *call, int peer, int count) {
    ncclx_signals *signals = call->state->signals;
    ncclx_pinned *pinned = ncclx_pinned_of(call);
    if (!pinned)
        return false;
    ncclx_counter wait = {signals->counters + peer, &pinned->is_aborted,
                          signals->of_rank[peer].awaited + (uint64_t)count};
    if (ncclx_launch(call, ncclx_await_counter_kernel, &wait, 1))
        signals->of_rank[peer].awaited = wait.wanted;
    return ncclx_ok(call);
}

ncclResult_t ncclx_signals_deregister(const char *who, ncclx_comm *state) {
    if (!state->signals || !state->signals->window || ncclx_has_failed(state))
        return ncclSuccess;
    return NCCLX_TRY_NCCL(who, state->api, ncclCommWindowDeregister, state->one_sided,
                          state->signals->window);
}

void ncclx_signals_free(ncclx_comm *state) {
    if (state->signals && state->signals->counters)
        state->api->ncclMemFree(state->signals->counters);
    free(state->signals);
    state->signals = NULL;
}
