#include "leaves/gpu/backend.h"

#include "leaves/gpu/ncclx_status.h"
#include "leaves/gpu/place.h"
#include "leaves/kernels/type_table.h"

#include <ncclx/call.h>
#include <ncclx/local.h>
#include <ncclx/thread.h>

#include <stdio.h>
#include <string.h>

_Static_assert((int)NCCLX_PREMUL_SUM == MC_PREMUL_SUM && NCCLX_MAX_DIMENSIONS == MC_MAX_DIMENSIONS,
               "ncclx numbers operators as comms.h does");
/* NOLINTNEXTLINE(misc-redundant-expression): they must be the same */
_Static_assert(NCCLX_ON_HOST == MC_ON_HOST && NCCLX_MANAGED == MC_ON_ANY_DEVICE, "and places");
#define SAME_NUMBER(id, ...) _Static_assert((int)NCCLX_##id == MC_##id, "and types too");
MC_EACH_TYPE(SAME_NUMBER)

/* ---- Errors ---- */

/* Once `load` has succeeded. */
static const ncclx_table *cuda(void) {
    const ncclx_table *table = NULL;
    ncclx_load_cuda(&table);
    return table;
}

static mc_status from_cuda(const char *function, cudaError_t error) {
    if (error == cudaSuccess)
        return MC_OK;
    /* Clear the error, or the program's next cudaGetLastError would return it. */
    cuda()->cudaGetLastError();
    if (error == cudaErrorNotReady)
        return MC_PENDING;
    return mc_fail(error == cudaErrorMemoryAllocation ? MC_OUT_OF_MEMORY : MC_SYSTEM_ERROR,
                   "%s failed: %s", function, cuda()->cudaGetErrorString(error));
}

#define CUDA(function, ...) from_cuda(#function, cuda()->function(__VA_ARGS__))

/* While any thread captures a graph, CUDA refuses allocations, queries and waits, and spoils the
 * graph, unless the calling thread is in relaxed mode. */
#define RETURN_RELAXED(expression)                                                                 \
    ncclx_relaxed relaxed = ncclx_relax(cuda());                                                   \
    mc_status status = (expression);                                                               \
    ncclx_unrelax(cuda(), relaxed);                                                                \
    return status

/* ---- Devices ---- */

static mc_status load(bool with_nccl) {
    const ncclx_table *table;
    if ((with_nccl ? ncclx_load : ncclx_load_cuda)(&table) != ncclSuccess)
        return mc_fail(MC_NOT_SUPPORTED, "device memory cannot be used: %s", ncclxLastError());
    mc_look_for_cuda();
    return MC_OK;
}

static mc_status check_outputs(void) {
    if (ncclx_check_outputs() == ncclSuccess)
        return MC_OK;
    return mc_fail(MC_ABORTED,
                   "the data may be garbage, so nothing is saved or published until a communicator "
                   "is released or destroyed (%s)",
                   ncclxLastError());
}

static mc_status describe(char *text, size_t capacity) {
    ncclxInfo info = {.size = sizeof info};
    mc_status status = mc_from_ncclx(ncclxGetInfo(&info));
    snprintf(text, capacity, "NCCL %d.%d.%d, CUDA %d.%d, %d device%s%s", info.ncclVersion / 10000,
             info.ncclVersion / 100 % 100, info.ncclVersion % 100, info.cudaVersion / 1000,
             info.cudaVersion / 10 % 100, info.devices, info.devices == 1 ? "" : "s",
             info.kernels ? "" : "; no kernels, since ncclx was built without nvcc");
    return status;
}

static mc_status count_devices(int *count) {
    *count = cuda()->devices;
    return MC_OK;
}

static mc_status current_device(int *device) {
    return CUDA(cudaGetDevice, device);
}

static mc_status enter(int device, int *outer) {
    return mc_from_ncclx(ncclx_enter_device("selecting a device", cuda(), device, outer));
}

static void leave(int outer) {
    ncclx_leave_device(cuda(), outer);
}

/* ---- Memory ---- */

static mc_status allocate(size_t bytes, void **memory) {
    RETURN_RELAXED(CUDA(cudaMalloc, memory, bytes));
}

static void release(void *memory) {
    ncclx_relaxed relaxed = ncclx_relax(cuda());
    if (cuda()->cudaFree(memory) != cudaSuccess)
        cuda()->cudaGetLastError();
    ncclx_unrelax(cuda(), relaxed);
}

static mc_status allocate_pinned(size_t bytes, void **memory) {
    RETURN_RELAXED(CUDA(cudaHostAlloc, memory, bytes, cudaHostAllocPortable));
}

static mc_status allocate_for_nccl(int device, size_t bytes, void **memory) {
    return mc_from_ncclx(ncclxMemAlloc(device, bytes, memory));
}

static mc_status release_for_nccl(void *memory) {
    return mc_from_ncclx(ncclxMemFree(memory));
}

static mc_status open_dma_buf(const void *memory, size_t bytes, int *fd, size_t *offset) {
    return mc_from_ncclx(ncclx_dma_buf(memory, bytes, fd, offset));
}

static mc_status try_allocate_async(size_t bytes, void **memory, void *stream) {
    RETURN_RELAXED(CUDA(cudaMallocAsync, memory, bytes, stream));
}

static mc_status allocate_async(size_t bytes, void **memory, void *stream) {
    mc_status status = try_allocate_async(bytes, memory, stream);
    if (status != MC_OUT_OF_MEMORY || !mc_reclaim_device_memory())
        return status;
    return try_allocate_async(bytes, memory, stream);
}

static mc_status release_async(void *memory, void *stream) {
    RETURN_RELAXED(CUDA(cudaFreeAsync, memory, stream));
}

static mc_status copy(void *to, const void *from, size_t bytes, void *stream) {
    return CUDA(cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault, stream);
}

static mc_status zero(void *to, size_t bytes, void *stream) {
    return CUDA(cudaMemsetAsync, to, 0, bytes, stream);
}

static ncclx_side side_of(const mc_side *side) {
    ncclx_side same = {side->data, side->origin, {0}};
    memcpy(same.strides, side->strides, sizeof same.strides);
    return same;
}

static mc_status walk(const mc_walk *path, size_t first, size_t count, bool rounds, void *stream) {
    ncclx_box_copy job = {.to = side_of(&path->to),
                          .from = side_of(&path->from),
                          .element = path->element,
                          .first = first,
                          .count = count,
                          .dimensions = path->dimensions,
                          .narrow = rounds};
    memcpy(job.extent, path->extent, sizeof job.extent);
    return count ? mc_from_ncclx(ncclx_launch_box_copy(&job, stream)) : MC_OK;
}

static mc_status reduce(const mc_gpu_reduction *given, void *stream) {
    ncclx_local_reduce job = {.out = given->out,
                              .in = given->in,
                              .stride = given->stride,
                              .count = given->count,
                              .inputs = given->inputs,
                              .type = (ncclx_type)given->type,
                              .op = (ncclx_op)given->op};
    return mc_from_ncclx(ncclx_launch_local_reduce(&job, stream));
}

/* ---- Streams ---- */

static mc_status create_stream(void **stream) {
    RETURN_RELAXED(CUDA(cudaStreamCreateWithFlags, (cudaStream_t *)stream, cudaStreamNonBlocking));
}

static void destroy_stream(void *stream) {
    if (stream && cuda()->cudaStreamDestroy(stream) != cudaSuccess)
        cuda()->cudaGetLastError();
}

static mc_status synchronize(void *stream) {
    RETURN_RELAXED(CUDA(cudaStreamSynchronize, stream));
}

static mc_status is_capturing(void *stream, bool *answer) {
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    mc_status status = CUDA(cudaStreamIsCapturing, stream, &capture);
    *answer = capture != cudaStreamCaptureStatusNone;
    return status;
}

static mc_status create_event(mc_gpu_event **handle) {
    cudaEvent_t event = NULL;
    mc_status status = CUDA(cudaEventCreateWithFlags, &event, cudaEventDisableTiming);
    *handle = status == MC_OK ? (mc_gpu_event *)event : NULL;
    return status;
}

static mc_status record_event(mc_gpu_event **handle, void *stream) {
    mc_status status = *handle ? MC_OK : create_event(handle);
    return status == MC_OK ? CUDA(cudaEventRecord, (cudaEvent_t)*handle, stream) : status;
}

static mc_status from_query(cudaError_t error) {
    mc_status status = from_cuda("cudaEventQuery", error);
    bool is_refused = error == cudaErrorCapturedEvent || error == cudaErrorStreamCaptureUnsupported;
    return is_refused ? MC_NOT_SUPPORTED : status;
}

static mc_status query_event(mc_gpu_event *handle) {
    RETURN_RELAXED(from_query(cuda()->cudaEventQuery((cudaEvent_t)handle)));
}

static mc_status await_event(mc_gpu_event *handle) {
    RETURN_RELAXED(CUDA(cudaEventSynchronize, (cudaEvent_t)handle));
}

static void destroy_event(mc_gpu_event *handle) {
    if (handle)
        cuda()->cudaEventDestroy((cudaEvent_t)handle);
}

const mc_backend_calls mc_backend = {.has_driver = ncclx_has_driver,
                                     .check_outputs = check_outputs,
                                     .load = load,
                                     .describe = describe,
                                     .count_devices = count_devices,
                                     .current_device = current_device,
                                     .locate = ncclx_locate,
                                     .find_allocation = ncclx_find_allocation,
                                     .allocate_for_nccl = allocate_for_nccl,
                                     .release_for_nccl = release_for_nccl,
                                     .enter = enter,
                                     .leave = leave,
                                     .allocate = allocate,
                                     .release = release,
                                     .allocate_pinned = allocate_pinned,
                                     .open_dma_buf = open_dma_buf,
                                     .allocate_async = allocate_async,
                                     .release_async = release_async,
                                     .copy = copy,
                                     .zero = zero,
                                     .walk = walk,
                                     .reduce = reduce,
                                     .create_stream = create_stream,
                                     .destroy_stream = destroy_stream,
                                     .synchronize = synchronize,
                                     .is_capturing = is_capturing,
                                     .create_event = create_event,
                                     .record_event = record_event,
                                     .query_event = query_event,
                                     .await_event = await_event,
                                     .destroy_event = destroy_event};
