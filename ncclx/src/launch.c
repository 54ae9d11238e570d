#include "launch.h"

#include "steps.h"

#include <ncclx/local.h>
#include <ncclx/thread.h>

#include <pthread.h>
#include <stdatomic.h>

#define KERNEL_NAME(name, type) "ncclx_" #name "_kernel",
static const char *const names[] = {NCCLX_KERNELS(KERNEL_NAME)};

/* A library belongs to no context, so one serves every device. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static cudaLibrary_t library;
static cudaKernel_t kernels[NCCLX_KERNEL_COUNT];
static atomic_bool loaded;
static _Atomic uint64_t preloaded; /* a bit for each device */

static cudaError_t find_kernels(const ncclx_table *api) {
    cudaError_t error = cudaSuccess;
    if (!library)
        error = api->cudaLibraryLoadData(&library, ncclx_image, NULL, NULL, 0, NULL, NULL, 0);
    if (error != cudaSuccess)
        library = NULL;
    for (int k = 0; k < NCCLX_KERNEL_COUNT && error == cudaSuccess; k++)
        error = api->cudaLibraryGetKernel(&kernels[k], library, names[k]);
    atomic_store(&loaded, error == cudaSuccess);
    return error;
}

static cudaError_t preload(const ncclx_table *api) {
    size_t attributes[128]; /* a cudaFuncAttributes, which grows with CUDA's version */
    cudaError_t error = cudaSuccess;
    for (int k = 0; k < NCCLX_KERNEL_COUNT && error == cudaSuccess; k++)
        error = api->cudaFuncGetAttributes((void *)attributes, kernels[k]);
    return error;
}

static ncclResult_t load(const char *who, const ncclx_table *api, bool preloads) {
    if (atomic_load(&loaded) && !preloads)
        return ncclSuccess;
    ncclx_relaxed relaxed = ncclx_relax(api);
    cudaError_t error = relaxed.error;
    pthread_mutex_lock(&lock);
    if (error == cudaSuccess && !atomic_load(&loaded))
        error = find_kernels(api);
    pthread_mutex_unlock(&lock);
    if (error == cudaSuccess && preloads)
        error = preload(api);
    ncclx_unrelax(api, relaxed);
    ncclx_ignore(api, error);
    if (error == cudaSuccess)
        return ncclSuccess;
    if (!ncclx_has_kernels && error == cudaErrorSymbolNotFound)
        return ncclx_fail(who, ncclxCauseNotSupported,
                          "this needs kernels, and ncclx was built without nvcc");
    return ncclx_fail(who, ncclxCauseNotSupported,
                      "cannot load the kernels, which are for sm_80 and later: CUDA says \"%s\"",
                      api->cudaGetErrorString(error));
}

ncclResult_t ncclx_preload_kernels(const char *who, const ncclx_table *api, int device) {
    uint64_t bit = device < 64 ? UINT64_C(1) << device : 0;
    ncclResult_t result = load(who, api, !(atomic_load(&preloaded) & bit));
    if (result == ncclSuccess && !(atomic_load(&preloaded) & bit))
        atomic_fetch_or(&preloaded, bit);
    return result;
}

static ncclResult_t launch(const char *who, ncclx_kernel kernel, const void *arguments,
                           size_t items, cudaStream_t stream) {
    const ncclx_table *api;
    ncclResult_t result = ncclx_load_cuda(&api);
    if (result == ncclSuccess)
        result = load(who, api, false);
    if (result != ncclSuccess || items == 0)
        return result;
    size_t blocks = ncclx_min((items - 1) / NCCLX_THREADS + 1, NCCLX_MAX_BLOCKS);
    dim3 grid = {(unsigned)blocks, 1, 1}, block = {NCCLX_THREADS, 1, 1};
    void *parameters[] = {(void *)arguments, &items};
    return NCCLX_TRY_CUDA(who, api, cudaLaunchKernel, kernels[kernel], grid, block, parameters, 0,
                          stream);
}

bool ncclx_need_kernels(ncclx_call *call) {
    if (ncclx_ok(call))
        call->result = ncclx_preload_kernels(call->name, call->api, call->device);
    return ncclx_ok(call);
}

bool ncclx_launch(ncclx_call *call, ncclx_kernel kernel, const void *arguments, size_t items) {
    if (ncclx_ok(call))
        call->result = launch(call->name, kernel, arguments, items, call->stream);
    return ncclx_ok(call);
}

bool ncclx_launch_value(ncclx_call *call, void *to, const void *value, size_t bytes) {
    ncclx_store arguments = {.to = to};
    if (!ncclx_require(call, bytes <= sizeof arguments.value, "%zu bytes are too many to store",
                       bytes))
        return false;
    memcpy(arguments.value, value, bytes);
    return ncclx_launch(call, ncclx_store_kernel, &arguments, bytes);
}

static ncclResult_t reduce(const char *who, const ncclx_local_reduce *args, cudaStream_t stream) {
    if (args->op == NCCLX_AVG && !ncclx_is_floating(args->type))
        return launch(who, ncclx_average_integers_kernel, args, args->count, stream);
    return launch(who, ncclx_local_reduce_kernel, args,
                  ncclx_pieces(args->count * ncclx_size_of(args->type)), stream);
}

bool ncclx_reduce_locally(ncclx_call *call, const ncclx_local_reduce *args) {
    if (ncclx_ok(call))
        call->result = reduce(call->name, args, call->stream);
    return ncclx_ok(call);
}

ncclResult_t ncclx_launch_local_reduce(const ncclx_local_reduce *args, cudaStream_t stream) {
    return reduce("reduce", args, stream);
}

static size_t run_of(const ncclx_box_plan *plan, size_t element) {
    return element / plan->row_length * plan->runs_in_row.value +
           element % plan->row_length / plan->run_length;
}

ncclResult_t ncclx_launch_box_copy(const ncclx_box_copy *copy, cudaStream_t stream) {
    if (copy->count == 0)
        return ncclSuccess;
    int last = copy->dimensions - 1;
    size_t written = copy->narrow ? sizeof(uint16_t) : copy->element;
    size_t read = copy->narrow ? sizeof(float) : copy->element;
    bool has_runs = last >= 0 && copy->to.strides[last] == (ptrdiff_t)written &&
                    copy->from.strides[last] == (ptrdiff_t)read;
    ncclx_box_plan plan = {.copy = *copy,
                           .row_length = last > 0 ? copy->extent[last] : copy->first + copy->count,
                           .run_length = has_runs ? NCCLX_PIECE / written : 1};
    plan.runs_in_row = ncclx_divisor_of((plan.row_length - 1) / plan.run_length + 1);
    for (int d = 1; d < last; d++)
        plan.extents[d] = ncclx_divisor_of(copy->extent[d]);
    plan.first_run = run_of(&plan, copy->first);
    return launch("box copy", ncclx_box_copy_kernel, &plan,
                  run_of(&plan, copy->first + copy->count - 1) + 1 - plan.first_run, stream);
}
