/* Device scratch memory for calls. None is freed before the communicator is released: cudaFree
 * waits for the whole device, and so perhaps for a peer. */
#ifndef NCCLX_SCRATCH_H
#define NCCLX_SCRATCH_H

#include "comm.h"

#include <ncclx/call.h>

#define NCCLX_SCRATCH_ALIGNMENT 256

static inline size_t ncclx_align(size_t bytes) {
    return (bytes + NCCLX_SCRATCH_ALIGNMENT - 1) / NCCLX_SCRATCH_ALIGNMENT *
           NCCLX_SCRATCH_ALIGNMENT;
}

/* For laying out parts: gives the offset of one more, and adds it to `total`. */
static inline size_t ncclx_reserve(size_t *total, size_t bytes) {
    size_t offset = *total;
    *total += ncclx_align(bytes);
    return offset;
}

/* Has `end` called once the graph is destroyed, or soon if this fails. It may not call CUDA. */
bool ncclx_tie_to_graph(ncclx_call *call, cudaGraph_t graph, cudaHostFn_t end, void *context);

/* At the end of a call that has asked for scratch memory. */
cudaError_t ncclx_scratch_return(ncclx_call *call);

void ncclx_scratch_free(ncclx_comm *state);

#endif
