#include "device.h"

#include <ncclx/table.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct perf_device {
    mc_comm *comm;
    const ncclx_table *api;
    cudaStream_t stream;
    cudaGraphExec_t graph;
    cudaEvent_t *marks;
    size_t mark_count, mark_capacity;
};

static mc_status fail(mc_comm *comm, const char *what, const char *why) {
    char reason[256];
    snprintf(reason, sizeof reason, "%s: %s", what, why);
    mc_comm_abort(comm, reason);
    return mc_comm_status(comm);
}

static mc_status took(const perf_device *device, const char *function, cudaError_t error) {
    return error == cudaSuccess
               ? MC_OK
               : fail(device->comm, function, device->api->cudaGetErrorString(error));
}

#define CUDA(device, function, ...) took(device, #function, (device)->api->function(__VA_ARGS__))

/* cuDeviceGetName and cuDeviceGetPCIBusId have this form. A CUdevice is the device's number. */
typedef int driver_query(char *text, int capacity, int device);

/* Leaves `text` alone if the driver does not answer. */
static void ask_driver(const perf_device *device, const char *name, int number, char *text,
                       size_t capacity) {
    void *address = NULL;
    enum cudaDriverEntryPointQueryResult found = cudaDriverEntryPointSymbolNotFound;
    if (device->api->cudaGetDriverEntryPointByVersion(name, &address, 11070, 0, &found) !=
            cudaSuccess ||
        found != cudaDriverEntryPointSuccess) {
        device->api->cudaGetLastError();
        return;
    }
    char answer[256] = "";
    if (((driver_query *)address)(answer, sizeof answer - 1, number) == 0)
        snprintf(text, capacity, "%s", answer);
}

static void describe(const perf_device *device, int number, perf_member *member) {
    member->device = number;
    snprintf(member->model, sizeof member->model, "CUDA device");
    ask_driver(device, "cuDeviceGetName", number, member->model, sizeof member->model);
    ask_driver(device, "cuDeviceGetPCIBusId", number, member->bus_id, sizeof member->bus_id);
    member->bus_id[strcspn(member->bus_id, ".")] = '\0';
}

mc_status perf_device_open(mc_comm *comm, int number, bool null_stream, perf_member *member,
                           perf_device **device) {
    perf_device *self = *device = calloc(1, sizeof *self);
    if (!self)
        return fail(comm, "--device cuda", "out of memory");
    self->comm = comm;
    /* Without CUDA, attaching tells every rank why. */
    bool has_cuda = ncclx_load_cuda(&self->api) == ncclSuccess;
    if (number < 0)
        number = has_cuda ? member->device % self->api->devices : 0;
    mc_status status = mc_comm_attach_device(comm, number, NULL);
    if (status == MC_OK)
        status = CUDA(self, cudaSetDevice, number);
    if (status == MC_OK && !null_stream)
        status = CUDA(self, cudaStreamCreateWithFlags, &self->stream, cudaStreamNonBlocking);
    if (status == MC_OK)
        describe(self, number, member);
    return status;
}

static void forget_graph(perf_device *device) {
    if (device->graph)
        device->api->cudaGraphExecDestroy(device->graph);
    device->graph = NULL;
}

void perf_device_close(perf_device *device) {
    if (!device)
        return;
    forget_graph(device);
    for (size_t mark = 0; mark < device->mark_count; mark++)
        device->api->cudaEventDestroy(device->marks[mark]);
    if (device->stream)
        device->api->cudaStreamDestroy(device->stream);
    free((void *)device->marks);
    free(device);
}

mc_call perf_device_call(const perf_device *device) {
    return (mc_call){.size = sizeof(mc_call), .stream = device->stream, .memory = MC_MEMORY_DEVICE};
}

char *perf_device_allocate(perf_device *device, size_t bytes) {
    void *memory;
    return device->api->cudaMalloc(&memory, bytes) == cudaSuccess ? memory : NULL;
}

void perf_device_free(perf_device *device, void *memory) {
    if (memory)
        device->api->cudaFree(memory);
}

mc_status perf_device_copy(perf_device *device, void *to, const void *from, size_t bytes) {
    mc_status status =
        bytes ? CUDA(device, cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault, device->stream)
              : MC_OK;
    return status == MC_OK ? CUDA(device, cudaStreamSynchronize, device->stream) : status;
}

mc_status perf_device_wait(perf_device *device) {
    mc_call call = perf_device_call(device);
    return mc_batch(device->comm, NULL, 0, &call);
}

static mc_status add_mark(perf_device *device) {
    if (device->mark_count == device->mark_capacity) {
        size_t capacity = 2 * device->mark_capacity + 64;
        void *marks = realloc((void *)device->marks, capacity * sizeof(cudaEvent_t));
        if (!marks)
            return fail(device->comm, "-I (--per_iter_timing)", "out of memory");
        device->marks = (cudaEvent_t *)marks;
        device->mark_capacity = capacity;
    }
    mc_status status =
        CUDA(device, cudaEventCreateWithFlags, &device->marks[device->mark_count], 0);
    device->mark_count += status == MC_OK;
    return status;
}

mc_status perf_device_mark(perf_device *device, size_t mark) {
    mc_status status = mark < device->mark_count ? MC_OK : add_mark(device);
    return status == MC_OK ? CUDA(device, cudaEventRecord, device->marks[mark], device->stream)
                           : status;
}

mc_status perf_device_elapsed(perf_device *device, size_t mark, double *seconds) {
    float milliseconds = 0;
    mc_status status = CUDA(device, cudaEventElapsedTime, &milliseconds, device->marks[mark],
                            device->marks[mark + 1]);
    *seconds = milliseconds * 1e-3;
    return status;
}

mc_status perf_device_begin_graph(perf_device *device) {
    forget_graph(device);
    return CUDA(device, cudaStreamBeginCapture, device->stream, cudaStreamCaptureModeThreadLocal);
}

mc_status perf_device_end_graph(perf_device *device, mc_status status) {
    cudaGraph_t graph = NULL;
    cudaError_t ended = device->api->cudaStreamEndCapture(device->stream, &graph);
    if (status == MC_OK)
        status = took(device, "cudaStreamEndCapture", ended);
    if (status == MC_OK)
        status = CUDA(device, cudaGraphInstantiateWithFlags, &device->graph, graph, 0);
    if (graph)
        device->api->cudaGraphDestroy(graph);
    return status;
}

mc_status perf_device_launch_graph(perf_device *device) {
    return CUDA(device, cudaGraphLaunch, device->graph, device->stream);
}
