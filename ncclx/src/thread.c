#include <ncclx/thread.h>

#include "library.h"

#include <stdbool.h>

ncclx_relaxed ncclx_relax(const ncclx_table *api) {
    ncclx_relaxed relaxed = {cudaStreamCaptureModeRelaxed, cudaSuccess};
    relaxed.error = api->cudaThreadExchangeStreamCaptureMode(&relaxed.before);
    ncclx_ignore(api, relaxed.error);
    return relaxed;
}

void ncclx_unrelax(const ncclx_table *api, ncclx_relaxed relaxed) {
    if (relaxed.error == cudaSuccess)
        ncclx_ignore(api, api->cudaThreadExchangeStreamCaptureMode(&relaxed.before));
}

/* True if the driver cannot tell. */
static bool has_context(const ncclx_table *api) {
    static void *_Atomic found;
    if (!found)
        found = ncclx_driver_function(api, "cuCtxGetCurrent");
    ncclx_get_context *get_context;
    void *context = NULL;
    *(void **)&get_context = found;
    return !get_context || get_context(&context) != 0 || context;
}

ncclResult_t ncclx_enter_device(const char *who, const ncclx_table *api, int device, int *before) {
    int current = device;
    *before = -1;
    ncclResult_t result = NCCLX_TRY_CUDA(who, api, cudaGetDevice, &current);
    if (result != ncclSuccess || current == device)
        return result;
    bool goes_back = has_context(api);
    result = NCCLX_TRY_CUDA(who, api, cudaSetDevice, device);
    if (result == ncclSuccess && goes_back)
        *before = current;
    return result;
}

void ncclx_leave_device(const ncclx_table *api, int before) {
    if (before >= 0)
        ncclx_ignore(api, api->cudaSetDevice(before));
}
