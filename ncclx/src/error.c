#include "error.h"

#include <stdio.h>

static _Thread_local ncclx_error last;

ncclx_error *ncclx_thread_error(void) {
    return &last;
}

const char *ncclxLastError(void) {
    return last.text;
}

ncclxCause ncclxLastCause(void) {
    return last.cause;
}

static ncclResult_t result_of(ncclxCause cause) {
    switch (cause) {
    case ncclxCauseArgument:
        return ncclInvalidArgument;
    case ncclxCauseNotSupported:
    case ncclxCauseAborted:
        return ncclInvalidUsage;
    case ncclxCauseMemory:
        return ncclSystemError;
    case ncclxCauseTimeout:
        return ncclRemoteError;
    case ncclxCauseCuda:
        return ncclUnhandledCudaError;
    default:
        return ncclInternalError;
    }
}

ncclResult_t ncclx_vfail(const char *who, ncclxCause cause, const char *format, va_list arguments) {
    ncclx_error error = {result_of(cause), cause, ""}; /* an argument may be the last text */
    int used = snprintf(error.text, sizeof error.text, "%.64s: ", who);
    vsnprintf(error.text + used, sizeof error.text - (size_t)used, format, arguments);
    last = error;
    return last.result;
}

ncclResult_t ncclx_fail(const char *who, ncclxCause cause, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    ncclResult_t result = ncclx_vfail(who, cause, format, arguments);
    va_end(arguments);
    return result;
}

ncclResult_t ncclx_no_memory(const char *who) {
    return ncclx_fail(who, ncclxCauseMemory, "out of host memory");
}

ncclResult_t ncclx_nccl_outcome(const char *who, const ncclx_table *api, const char *function,
                                ncclResult_t result) {
    if (result == ncclSuccess)
        return result;
    const char *warning = api->ncclGetLastError(NULL);
    ncclx_fail(who, ncclxCauseNccl, "%s gave \"%s\"%s%.256s", function,
               api->ncclGetErrorString(result), warning && *warning ? "; NCCL last said: " : "",
               warning ? warning : "");
    return last.result = result == ncclInProgress ? ncclInvalidUsage : result;
}

ncclResult_t ncclx_cuda_outcome(const char *who, const ncclx_table *api, const char *function,
                                cudaError_t error) {
    if (error == cudaSuccess)
        return ncclSuccess;
    ncclx_ignore(api, error);
    return ncclx_fail(who, error == cudaErrorMemoryAllocation ? ncclxCauseMemory : ncclxCauseCuda,
                      "%s gave \"%s\"", function, api->cudaGetErrorString(error));
}
