#include "alarm.h"

#include <ncclx/thread.h>

ncclx_pinned *ncclx_pinned_of(ncclx_call *call) {
    ncclx_comm *state = call->state;
    if (!ncclx_ok(call))
        return NULL;
    if (state->pinned)
        return state->pinned;
    void *memory = NULL;
    size_t bytes = sizeof(ncclx_pinned) + (size_t)call->size * sizeof(ncclx_sparse_counts);
    ncclx_relaxed relaxed = ncclx_relax(call->api);
    if (ncclx_check_cuda(call, "cudaThreadExchangeStreamCaptureMode", relaxed.error))
        call->result = NCCLX_TRY_CUDA(call->name, call->api, cudaHostAlloc, &memory, bytes,
                                      cudaHostAllocPortable | cudaHostAllocMapped);
    ncclx_unrelax(call->api, relaxed);
    if (!ncclx_ok(call) || !memory)
        return NULL;
    pthread_mutex_lock(&state->lock);
    state->pinned = memset(memory, 0, bytes);
    pthread_mutex_unlock(&state->lock);
    return memory;
}

ncclResult_t ncclx_take_report(uint64_t *word) {
    static const char *const callers[] = {"ncclxDeviceAllToAllv", "ncclxDispatch", "ncclxCombine",
                                          "ncclxAllReduceSparseBlock"};
    /* The device's store is not atomic with an exchange, so a clear word is only read. */
    uint64_t report = __atomic_load_n(word, __ATOMIC_RELAXED);
    if (report == 0)
        return ncclSuccess;
    __atomic_store_n(word, 0, __ATOMIC_RELAXED);
    const char *who = callers[report >> NCCLX_CALLER_SHIFT];
    unsigned at = (report >> NCCLX_POSITION_SHIFT) & NCCLX_LAST_POSITION;
    int value = (int32_t)report;
    const char *more = value == INT32_MAX ? " or more" : value == INT32_MIN ? " or less" : "";
#define TELL(...) ncclx_fail(who, ncclxCauseArgument, __VA_ARGS__)
    switch ((report >> NCCLX_FAULT_SHIFT) & 15) {
    case NCCLX_BAD_COUNT:
        return TELL("the count for rank %u is %d%s: negative, or past the stated maximum", at,
                    value, more);
    case NCCLX_SENDS_TOO_MUCH:
        return TELL("the counts for ranks 0 to %u add up to %d%s: more than there is to send", at,
                    value, more);
    case NCCLX_BAD_INDEX:
        return TELL("index %u is %d%s, which is out of range", at, value, more);
    case NCCLX_UNEXPECTED:
        return TELL("rank %u sent a count of %d%s, which is not what this rank expects", at, value,
                    more);
    case NCCLX_GETS_TOO_MUCH:
        return TELL("the counts from ranks 0 to %u add up to %d%s: more than this rank can hold",
                    at, value, more);
    case NCCLX_TOO_MANY_COPIES:
        return TELL("token %d%s is listed more than maxCopies times", value, more);
    case NCCLX_BLOCKS_OVERLAP:
        return TELL("blocks %u and %d%s overlap", at, value, more);
    case NCCLX_SHAPES_DIFFER:
        return TELL("ranks 0 and %u differ in blockLength or recvCount", at);
    default:
        return TELL("rank %u passed a bad count or index", at);
    }
}

ncclResult_t ncclx_take_alarm(ncclx_comm *state) {
    pthread_mutex_lock(&state->lock);
    ncclResult_t result = state->pinned ? ncclx_take_report(&state->pinned->alarm) : ncclSuccess;
    pthread_mutex_unlock(&state->lock);
    return result;
}
