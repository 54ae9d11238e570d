/* Windows, on the one-sided calls of NCCL 2.29 and later. */
#include "alarm.h"
#include "launch.h"
#include "registration.h"
#include "signals.h"
#include "steps.h"

#include <ncclx/thread.h>

#include <stdlib.h>

struct ncclxWindow {
    ncclx_registration registration;
};

/* A put is checked against this rank's size, so that must be every rank's. */
static void require_equal_sizes(ncclx_call *call, size_t bytes) {
    size_t ranks = (size_t)call->size;
    ncclx_pinned *pinned = ncclx_pinned_of(call);
    size_t *on_device = ncclx_scratch(call, ranks * sizeof bytes);
    if (!pinned || !on_device)
        return;
    size_t *sizes = (size_t *)pinned->for_rank, *mine = on_device + call->rank;
    sizes[ranks] = bytes;
    NCCLX_CUDA(call, cudaMemcpyAsync, mine, sizes + ranks, sizeof bytes, cudaMemcpyDefault,
               call->stream);
    NCCLX_NCCL(call, ncclAllGather, mine, on_device, 1, ncclUint64, call->comm, call->stream);
    NCCLX_CUDA(call, cudaMemcpyAsync, sizes, on_device, ranks * sizeof bytes, cudaMemcpyDefault,
               call->stream);
    ncclx_wait(call);
    for (size_t rank = 1; rank < ranks && ncclx_ok(call); rank++)
        ncclx_require(call, sizes[rank] == sizes[0], "rank %zu exposes %zu bytes, and rank 0 %zu",
                      rank, sizes[rank], sizes[0]);
}

static void expose(ncclx_call *call, ncclx_registration *entry) {
    int version = call->api->nccl_version;
    if (!call->api->ncclPutSignal)
        call->result = ncclx_fail(call->name, ncclxCauseNotSupported,
                                  "windows are not supported by NCCL %d.%d.%d: they need 2.29",
                                  version / 10000, version % 10000 / 100, version % 100);
    ncclx_output(call, "buffer", entry->buffer, entry->bytes, 1);
    ncclx_require(call,
                  entry->bytes > 0 && (uintptr_t)entry->buffer % NCCL_WIN_REQUIRED_ALIGNMENT == 0,
                  "buffer must be aligned to %d, and not empty", NCCL_WIN_REQUIRED_ALIGNMENT);
    ncclx_need_kernels(call);
    require_equal_sizes(call, entry->bytes);
    ncclx_signals_start(call);
    if ((entry->window = ncclx_register_window(call, entry->buffer, entry->bytes)))
        ncclx_registration_add(call, entry);
}

/* The arguments are known to be good, so NCCL refuses them only where this communicator or driver
 * cannot do one-sided calls. That leaves it intact. */
static ncclResult_t end(ncclx_call *call) {
    if (call->result == ncclInvalidArgument && ncclxLastCause() == ncclxCauseNccl &&
        !ncclx_has_failed(call->state))
        call->result = ncclx_fail(call->name, ncclxCauseNotSupported, "not supported here (%s)",
                                  ncclxLastError());
    return ncclx_end(call);
}

/* No built-in stream will do: the legacy one waits for the program's, and a non-blocking
 * communicator launches from another thread, where cudaStreamPerThread is another stream. */
static ncclResult_t expose_on_own_stream(const char *who, ncclComm_t comm,
                                         ncclx_registration *entry) {
    ncclx_comm *state;
    ncclResult_t result = ncclx_comm_find(who, comm, &state);
    if (!state)
        return result;
    const ncclx_table *api = state->api;
    cudaStream_t stream = NULL;
    int before;
    result = ncclx_enter_device(who, api, state->device, &before);
    if (result == ncclSuccess)
        result =
            NCCLX_TRY_CUDA(who, api, cudaStreamCreateWithFlags, &stream, cudaStreamNonBlocking);
    if (result == ncclSuccess) {
        ncclx_call call;
        if (ncclx_begin_on(&call, who, state, stream, NULL))
            expose(&call, entry);
        result = end(&call);
        ncclx_ignore(api, api->cudaStreamDestroy(stream));
    }
    ncclx_leave_device(api, before);
    ncclx_comm_drop(state);
    return result;
}

ncclResult_t ncclxWinRegister(void *buffer, size_t bytes, ncclComm_t comm, ncclxWindow **window) {
    if (!window)
        return ncclx_fail(__func__, ncclxCauseArgument, "window is NULL");
    ncclxWindow *made = *window = calloc(1, sizeof *made);
    if (!made)
        return ncclx_no_memory(__func__);
    made->registration = (ncclx_registration){.buffer = buffer, .bytes = bytes};
    ncclResult_t result = expose_on_own_stream(__func__, comm, &made->registration);
    if (result != ncclSuccess) {
        ncclx_registration_abandon(&made->registration);
        free(made);
        *window = NULL;
    }
    return result;
}

ncclResult_t ncclxWinFree(ncclxWindow *window) {
    if (!window)
        return ncclSuccess;
    ncclResult_t result = ncclx_registration_remove(__func__, &window->registration);
    free(window);
    return result;
}

static bool begin(ncclx_call *call, const char *who, const ncclxWindow *window, int peer,
                  cudaStream_t stream) {
    if (!window) {
        *call = (ncclx_call){.result = ncclx_fail(who, ncclxCauseArgument, "window is NULL")};
        return false;
    }
    ncclx_begin_on(call, who, window->registration.state, stream, NULL);
    call->comm = call->state->one_sided;
    if (ncclx_ok(call) && call->capturing && call->api->nccl_version < 23000)
        call->result = ncclx_fail(who, ncclxCauseNotSupported,
                                  "a graph needs NCCL 2.30 for this: before that, only its first "
                                  "replay waits for signals");
    return ncclx_require(call, peer >= 0 && peer < call->size, "there is no rank %d of %d", peer,
                         call->size);
}

/* In a graph, NCCL lets a put go only once its own wait has taken the one before. So graphs use
 * NCCL's signals, which it counts apart from those outside graphs. */
static void signal_peer(ncclx_call *call, int peer, bool follows_put) {
    if (!call->capturing)
        ncclx_signal(call, peer);
    else if (!follows_put)
        NCCLX_NCCL(call, ncclSignal, peer, 0, 0, 0, call->comm, call->stream);
}

static bool lies_in_a_window(const ncclx_comm *state, ncclx_buffer source) {
    for (const ncclx_registration *entry = state->registrations; entry; entry = entry->next) {
        size_t offset = (uintptr_t)source.start - (uintptr_t)entry->buffer;
        if (entry->window && offset <= entry->bytes && source.bytes <= entry->bytes - offset)
            return true;
    }
    return false;
}

ncclResult_t ncclxPutSignal(const void *source, size_t count, ncclDataType_t datatype, int peer,
                            size_t offset, ncclxWindow *window, cudaStream_t stream) {
    ncclx_call call;
    if (!begin(&call, __func__, window, peer, stream))
        return ncclx_end(&call);
    size_t size = ncclx_size_of(ncclx_type_of(&call, datatype));
    size_t length = window->registration.bytes / size;
    ncclx_require(&call, offset <= length && count <= length - offset,
                  "%zu elements from %zu on do not fit in a window of %zu", count, offset, length);
    call.bytes = count * size;
    ncclx_require(
        &call, count == 0 || lies_in_a_window(call.state, (ncclx_buffer){"", source, call.bytes}),
        "source must be device memory inside a window of this communicator");
    if (count > 0)
        NCCLX_NCCL(&call, ncclPutSignal, source, count, datatype, peer, window->registration.window,
                   offset * size, 0, 0, 0, call.comm, stream);
    signal_peer(&call, peer, count > 0);
    return end(&call);
}

ncclResult_t ncclxSignal(int peer, ncclxWindow *window, cudaStream_t stream) {
    ncclx_call call;
    if (!begin(&call, __func__, window, peer, stream))
        return ncclx_end(&call);
    signal_peer(&call, peer, false);
    return end(&call);
}

ncclResult_t ncclxWaitSignal(int peer, int count, ncclxWindow *window, cudaStream_t stream) {
    ncclx_call call;
    if (!begin(&call, __func__, window, peer, stream))
        return ncclx_end(&call);
    ncclx_require(&call, count >= 0, "count is %d", count);
    ncclWaitSignalDesc_t wanted = {.opCnt = count, .peer = peer};
    if (count > 0 && call.capturing)
        NCCLX_NCCL(&call, ncclWaitSignal, 1, &wanted, call.comm, stream);
    else if (count > 0)
        ncclx_await_signals(&call, peer, count);
    return end(&call);
}
