#include "scratch.h"

#include <ncclx/thread.h>

#include <stdlib.h>

/* Calls outside graphs share the newest block, and an event orders their streams. A graph may run
 * at any time, so it has blocks of its own, which another graph can reuse once it is destroyed. */
typedef struct ncclx_block {
    struct ncclx_block *next;
    void *memory;
    size_t bytes;
    cudaEvent_t idle; /* NULL for a graph's block */
    unsigned long long capture;
    cudaStream_t stream; /* the branches of a graph run side by side */
    atomic_int owners;   /* the communicator, and perhaps a graph, which may outlive it */
} ncclx_block;

static void disown(void *context) {
    ncclx_block *block = context;
    if (atomic_fetch_sub(&block->owners, 1) == 1)
        free(block);
}

static ncclx_block *add_block(ncclx_call *call, size_t bytes) {
    ncclx_block *block = calloc(1, sizeof *block);
    if (!block) {
        call->result = ncclx_no_memory(call->name);
        return NULL;
    }
    const ncclx_table *api = call->api;
    ncclx_relaxed relaxed = ncclx_relax(api);
    if (ncclx_check_cuda(call, "cudaThreadExchangeStreamCaptureMode", relaxed.error))
        call->result = NCCLX_TRY_CUDA(call->name, api, cudaMalloc, &block->memory, bytes);
    /* A framework's allocator may hold all that is free. It cannot give it back in a capture. */
    if (!ncclx_ok(call) && ncclxLastCause() == ncclxCauseMemory && call->state->free_memory &&
        !call->capturing && call->state->free_memory())
        call->result = NCCLX_TRY_CUDA(call->name, api, cudaMalloc, &block->memory, bytes);
    if (!ncclx_ok(call) && ncclxLastCause() == ncclxCauseMemory)
        ncclx_fail(call->name, ncclxCauseMemory, "device %d has no room for %zu bytes of scratch",
                   call->device, bytes);
    if (ncclx_ok(call) && !call->capturing) {
        call->result = NCCLX_TRY_CUDA(call->name, api, cudaEventCreateWithFlags, &block->idle,
                                      cudaEventDisableTiming);
        if (!ncclx_ok(call))
            ncclx_ignore(api, api->cudaFree(block->memory));
    }
    ncclx_unrelax(api, relaxed);
    if (!ncclx_ok(call)) {
        free(block);
        return NULL;
    }
    ncclx_comm *state = call->state;
    block->bytes = bytes;
    atomic_init(&block->owners, 1);
    block->next = state->blocks;
    state->blocks = block;
    pthread_mutex_lock(&state->lock);
    state->scratch_bytes += bytes;
    pthread_mutex_unlock(&state->lock);
    return block;
}

static ncclx_block *shared_block(ncclx_call *call, size_t bytes) {
    ncclx_block *block = call->state->blocks;
    while (block && !block->idle)
        block = block->next;
    if (block && block->bytes >= bytes) {
        if (block != call->scratch)
            NCCLX_CUDA(call, cudaStreamWaitEvent, call->stream, block->idle, 0);
        return block;
    }
    /* Blocks double in size, so the old ones, which are not freed, add up to less than the new
     * one. */
    return add_block(call, block && bytes < 2 * block->bytes ? 2 * block->bytes : bytes);
}

bool ncclx_tie_to_graph(ncclx_call *call, cudaGraph_t graph, cudaHostFn_t end, void *context) {
    const ncclx_table *api = call->api;
    cudaUserObject_t object;
    call->result = NCCLX_TRY_CUDA(call->name, api, cudaUserObjectCreate, &object, context, end, 1,
                                  cudaUserObjectNoDestructorSync);
    if (!ncclx_ok(call)) {
        end(context);
        return false;
    }
    call->result = NCCLX_TRY_CUDA(call->name, api, cudaGraphRetainUserObject, graph, object, 1,
                                  cudaGraphUserObjectMove);
    if (!ncclx_ok(call))
        ncclx_ignore(api, api->cudaUserObjectRelease(object, 1));
    return ncclx_ok(call);
}

static ncclx_block *graph_block(ncclx_call *call, size_t bytes) {
    enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    unsigned long long capture = 0;
    cudaGraph_t graph = NULL;
    if (!NCCLX_CUDA(call, cudaStreamGetCaptureInfo, call->stream, &status, &capture, &graph, NULL,
                    NULL, NULL))
        return NULL;
    ncclx_block *spare = NULL;
    for (ncclx_block *block = call->state->blocks; block; block = block->next) {
        if (block->idle || block->bytes < bytes)
            continue;
        if (atomic_load(&block->owners) == 1)
            spare = !spare || block->bytes < spare->bytes ? block : spare;
        else if (block->capture == capture && block->stream == call->stream)
            return block;
    }
    if (!spare && !(spare = add_block(call, bytes)))
        return NULL;
    atomic_fetch_add(&spare->owners, 1);
    if (!ncclx_tie_to_graph(call, graph, disown, spare))
        return NULL;
    spare->capture = capture;
    spare->stream = call->stream;
    return spare;
}

void *ncclx_scratch(ncclx_call *call, size_t bytes) {
    if (!ncclx_ok(call))
        return NULL;
    bytes = ncclx_align(bytes ? bytes : 1);
    ncclx_block *block = call->capturing ? graph_block(call, bytes) : shared_block(call, bytes);
    if (!ncclx_ok(call) || !block)
        return NULL;
    call->scratch = block;
    return block->memory;
}

cudaError_t ncclx_scratch_return(ncclx_call *call) {
    cudaEvent_t idle = call->scratch->idle;
    return idle ? call->api->cudaEventRecord(idle, call->stream) : cudaSuccess;
}

void ncclx_scratch_free(ncclx_comm *state) {
    while (state->blocks) {
        ncclx_block *block = state->blocks;
        state->blocks = block->next;
        ncclx_ignore(state->api, state->api->cudaFree(block->memory));
        if (block->idle)
            ncclx_ignore(state->api, state->api->cudaEventDestroy(block->idle));
        disown(block);
    }
}
