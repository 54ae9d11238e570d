/* Device memory that other hardware can reach. */
#include "library.h"

#include <ncclx/local.h>
#include <ncclx/thread.h>

#include <unistd.h>

ncclResult_t ncclxMemAlloc(int device, size_t bytes, void **buffer) {
    if (!buffer || bytes == 0 || bytes > NCCLX_MAX_BYTES)
        return ncclx_fail(__func__, ncclxCauseArgument,
                          "it needs a place for the pointer, and 1 to NCCLX_MAX_BYTES bytes");
    *buffer = NULL;
    const ncclx_table *api;
    int before = -1;
    ncclResult_t result = ncclx_load(&api);
    if (result == ncclSuccess)
        result = ncclx_check_device(__func__, api, device);
    if (result == ncclSuccess)
        result = ncclx_enter_device(__func__, api, device, &before);
    if (result == ncclSuccess) {
        ncclx_relaxed relaxed = ncclx_relax(api);
        result = NCCLX_TRY_NCCL(__func__, api, ncclMemAlloc, buffer, bytes);
        ncclx_unrelax(api, relaxed);
    }
    ncclx_leave_device(api, before);
    return result;
}

/* ncclMemFree unmaps, which does not always wait for the work that uses the memory. cudaFree does,
 * and unlike cudaDeviceSynchronize it spoils no capture; but it needs something to free. */
static void await_device(const ncclx_table *api) {
    void *byte = NULL;
    cudaError_t error = api->cudaMalloc(&byte, 1);
    ncclx_ignore(api, error);
    ncclx_ignore(api, error == cudaSuccess ? api->cudaFree(byte) : api->cudaDeviceSynchronize());
}

ncclResult_t ncclxMemFree(void *buffer) {
    const ncclx_table *api;
    if (!buffer)
        return ncclSuccess;
    ncclResult_t result = ncclx_load(&api);
    if (result != ncclSuccess)
        return result;
    /* NCCL ends by selecting the device that was current, which makes a context there. */
    int device = ncclx_locate(buffer), before = -1;
    if (device >= 0)
        ncclx_enter_device(__func__, api, device, &before);
    ncclx_relaxed relaxed = ncclx_relax(api);
    await_device(api);
    result = NCCLX_TRY_NCCL(__func__, api, ncclMemFree, buffer);
    ncclx_unrelax(api, relaxed);
    ncclx_leave_device(api, before);
    return result;
}

ncclResult_t ncclx_dma_buf(const void *buffer, size_t bytes, int *descriptor, size_t *offset) {
    const char *who = "dma-buf", *name = "cuMemGetHandleForAddressRange";
    const ncclx_table *api;
    int device;
    ncclResult_t result = ncclx_load_cuda(&api);
    if (result == ncclSuccess)
        result = NCCLX_TRY_CUDA(who, api, cudaGetDevice, &device);
    if (result == ncclSuccess) /* the driver's functions need a context on this thread */
        result = NCCLX_TRY_CUDA(who, api, cudaSetDevice, device);
    if (result != ncclSuccess)
        return result;
    ncclx_get_handle *get_handle;
    *(void **)&get_handle = ncclx_driver_function(api, name);
    if (!get_handle)
        return ncclx_fail(who, ncclxCauseNotSupported, "the driver lacks %s", name);
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    *offset = (uintptr_t)buffer % page;
    unsigned error = get_handle(descriptor, (uintptr_t)buffer - *offset,
                                (*offset + bytes + page - 1) / page * page, NCCLX_DMA_BUF_FD, 0);
    return error == 0 ? ncclSuccess
                      : ncclx_fail(who, ncclxCauseNotSupported, "%s gave error %u", name, error);
}
