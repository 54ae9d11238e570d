#include "ops/device/launch.h"

#include "leaves/kernels/type_table.h"

#include <ncclx/local.h>
#include <ncclx/thread.h>

#include <stdio.h>
#include <string.h>

_Static_assert(sizeof(ncclUniqueId) == MC_NCCL_ID_BYTES, "the id is sent as bytes");
_Static_assert((int)NCCLX_PREMUL_SUM == MC_PREMUL_SUM && NCCLX_MAX_DIMENSIONS == MC_MAX_DIMENSIONS,
               "ncclx numbers operators as comms.h does");
#define SAME_NUMBER(id, ...) _Static_assert((int)NCCLX_##id == MC_##id, "and types too");
MC_EACH_TYPE(SAME_NUMBER)

/* ---- Errors ---- */

/* Never a status that means "the call did not happen": by now, other steps of it have. */
static mc_status from_ncclx(ncclResult_t result) {
    if (result == ncclSuccess)
        return MC_OK;
    return mc_fail(ncclxLastCause() == ncclxCauseMemory ? MC_OUT_OF_MEMORY : MC_SYSTEM_ERROR, "%s",
                   ncclxLastError());
}

/* Once `load` has succeeded. */
static const ncclx_table *cuda(void) {
    const ncclx_table *table = NULL;
    ncclx_load_cuda(&table);
    return table;
}

static mc_status from_cuda(const char *function, cudaError_t error) {
    if (error == cudaSuccess)
        return MC_OK;
    /* Or the program's next check would take this error for its own. */
    cuda()->cudaGetLastError();
    if (error == cudaErrorNotReady)
        return MC_PENDING;
    return mc_fail(error == cudaErrorMemoryAllocation ? MC_OUT_OF_MEMORY : MC_SYSTEM_ERROR,
                   "%s failed: %s", function, cuda()->cudaGetErrorString(error));
}

#define CUDA(function, ...) from_cuda(#function, cuda()->function(__VA_ARGS__))

/* ---- Devices ---- */

static mc_status load(bool with_nccl) {
    const ncclx_table *table;
    if ((with_nccl ? ncclx_load : ncclx_load_cuda)(&table) == ncclSuccess)
        return MC_OK;
    return mc_fail(MC_NOT_SUPPORTED, "device memory cannot be used: %s", ncclxLastError());
}

static mc_status describe(char *text, size_t capacity) {
    ncclxInfo info = {.size = sizeof info};
    mc_status status = from_ncclx(ncclxGetInfo(&info));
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

static mc_status locate(const void *pointer, int *device) {
    struct cudaPointerAttributes found = {0};
    mc_status status = CUDA(cudaPointerGetAttributes, &found, pointer);
    *device = found.type == cudaMemoryTypeDevice    ? found.device
              : found.type == cudaMemoryTypeManaged ? MC_ON_ANY_DEVICE
                                                    : MC_ON_HOST;
    return status;
}

static mc_status enter(int device, int *outer) {
    return from_ncclx(ncclx_enter_device("selecting a device", cuda(), device, outer));
}

static void leave(int outer) {
    ncclx_leave_device(cuda(), outer);
}

/* ---- Memory ---- */

static mc_status allocate(size_t bytes, void **memory) {
    return CUDA(cudaMalloc, memory, bytes);
}

static void release(void *memory) {
    cuda()->cudaFree(memory);
}

static mc_status open_dma_buf(const void *memory, size_t bytes, int *fd, size_t *offset) {
    return from_ncclx(ncclx_dma_buf(memory, bytes, fd, offset));
}

static mc_status borrow(size_t bytes, void **memory, void *stream) {
    return CUDA(cudaMallocAsync, memory, bytes, stream);
}

static mc_status give_back(void *memory, void *stream) {
    return CUDA(cudaFreeAsync, memory, stream);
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
    return count ? from_ncclx(ncclx_launch_box_copy(&job, stream)) : MC_OK;
}

static mc_status fold(const mc_device_fold *given, void *stream) {
    ncclx_fold job = {.out = given->out,
                      .in = given->in,
                      .stride = given->stride,
                      .count = given->count,
                      .inputs = given->inputs,
                      .type = (ncclx_type)given->type,
                      .op = (ncclx_op)given->op};
    return from_ncclx(ncclx_launch_fold(&job, stream));
}

/* ---- Streams ---- */

static mc_status synchronize(void *stream) {
    return CUDA(cudaStreamSynchronize, stream);
}

static mc_status is_capturing(void *stream, bool *answer) {
    enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    mc_status status = CUDA(cudaStreamIsCapturing, stream, &capture);
    *answer = capture != cudaStreamCaptureStatusNone;
    return status;
}

static mc_status mark(mc_marker **marker, void *stream) {
    cudaEvent_t event = (cudaEvent_t)*marker;
    mc_status status =
        event ? MC_OK : CUDA(cudaEventCreateWithFlags, &event, cudaEventDisableTiming);
    if (status != MC_OK)
        return status;
    *marker = (mc_marker *)event;
    return CUDA(cudaEventRecord, event, stream);
}

/* In the default mode, a query would spoil any capture that the program has under way. */
static mc_status test(mc_marker *marker) {
    ncclx_relaxed relaxed = ncclx_relax(cuda());
    mc_status status = from_cuda("cudaThreadExchangeStreamCaptureMode", relaxed.error);
    if (status == MC_OK)
        status = CUDA(cudaEventQuery, (cudaEvent_t)marker);
    ncclx_unrelax(cuda(), relaxed);
    return status;
}

static void free_marker(mc_marker *marker) {
    if (marker)
        cuda()->cudaEventDestroy((cudaEvent_t)marker);
}

/* ---- NCCL ---- */

static mc_status make_id(void *bytes) {
    ncclUniqueId id = {{0}};
    mc_status status = from_ncclx(ncclxGetUniqueId(&id));
    memcpy(bytes, &id, sizeof id);
    return status;
}

static mc_status open_nccl(const void *bytes, int rank, int size, int device,
                           bool (*is_cancelled)(void *), void *context, mc_nccl **nccl) {
    /* comms keeps the deadlines and the record itself. */
    static const char *const settings[][2] = {
        {"watchdog", "off"}, {"trace", "off"}, {"timeout", "inf"}};
    ncclUniqueId id;
    memcpy(&id, bytes, sizeof id);
    ncclxHints *hints = NULL;
    ncclComm_t comm = NULL;
    ncclResult_t result = ncclxHintsCreate(&hints);
    for (size_t i = 0; i < sizeof settings / sizeof *settings && result == ncclSuccess; i++)
        result = ncclxHintsSet(hints, settings[i][0], settings[i][1]);
    if (result == ncclSuccess)
        result = ncclx_create(size, &id, rank, device, hints, is_cancelled, context, &comm);
    mc_status status = from_ncclx(result);
    ncclxHintsFree(hints);
    *nccl = (mc_nccl *)comm;
    return status;
}

static mc_status launch(mc_nccl *nccl, const mc_work *work, mc_markers *markers, mc_launch *how) {
    ncclx_call call;
    mc_status status = MC_OK;
    if (ncclx_begin(&call, "a device call", (ncclComm_t)nccl, work->stream, 0)) {
        if (!call.capturing && (status = mark(&markers->before, work->stream)) != MC_OK) {
            mc_fail(status, "%s (the stream must be one of device %d)", mc_last_error(),
                    call.device);
            ncclx_end(&call);
            return status;
        }
        status = mc_launch_work(&call, work);
        /* After a failure too, since some of the work may be on the stream. */
        mc_status marked = call.capturing ? MC_PENDING : mark(&markers->after, work->stream);
        how->is_marked = marked == MC_OK;
        if (marked != MC_OK && marked != MC_PENDING)
            status = marked;
    }
    ncclResult_t result = ncclx_end(&call);
    how->failed_in_nccl = result != ncclSuccess && (ncclxLastCause() == ncclxCauseNccl ||
                                                    ncclxLastCause() == ncclxCauseAborted);
    return result == ncclSuccess ? status : from_ncclx(result);
}

static mc_status health(mc_nccl *nccl) {
    const ncclx_table *api = NULL;
    ncclx_load(&api);
    ncclResult_t found = ncclSuccess;
    ncclResult_t result = api->ncclCommGetAsyncError((ncclComm_t)nccl, &found);
    result = result == ncclSuccess ? found : result;
    if (result == ncclSuccess || result == ncclInProgress)
        return MC_OK;
    return mc_fail(MC_SYSTEM_ERROR,
                   "ncclCommGetAsyncError says \"%s\" (NCCL_DEBUG=WARN tells more)",
                   api->ncclGetErrorString(result));
}

static mc_status verdict(mc_nccl *nccl) {
    return from_ncclx(ncclxCommGetAsyncError((ncclComm_t)nccl));
}

static void abort_nccl(mc_nccl *nccl) {
    ncclxCommAbort((ncclComm_t)nccl, "its communicator has broken");
}

static void close_nccl(mc_nccl *nccl) {
    ncclxCommDestroy((ncclComm_t)nccl);
}

const mc_backend_calls mc_backend = {.load = load,
                                     .describe = describe,
                                     .count_devices = count_devices,
                                     .current_device = current_device,
                                     .locate = locate,
                                     .enter = enter,
                                     .leave = leave,
                                     .allocate = allocate,
                                     .release = release,
                                     .open_dma_buf = open_dma_buf,
                                     .borrow = borrow,
                                     .give_back = give_back,
                                     .copy = copy,
                                     .zero = zero,
                                     .walk = walk,
                                     .fold = fold,
                                     .synchronize = synchronize,
                                     .is_capturing = is_capturing,
                                     .mark = mark,
                                     .test = test,
                                     .free_marker = free_marker,
                                     .make_id = make_id,
                                     .open = open_nccl,
                                     .launch = launch,
                                     .health = health,
                                     .verdict = verdict,
                                     .abort = abort_nccl,
                                     .close = close_nccl};
