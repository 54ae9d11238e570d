/* Work on the current device, which is the stream's. It needs neither NCCL nor a communicator, and
 * a graph can capture it. Pointers are to device memory or cudaHostAlloc's, need no alignment, and
 * are not checked. Errors are reported as in ncclx.h. */
#ifndef NCCLX_LOCAL_H
#define NCCLX_LOCAL_H

#include <ncclx/elements.h>
#include <ncclx/table.h>

#ifdef __cplusplus
extern "C" {
#endif

ncclResult_t ncclx_launch_local_reduce(const ncclx_local_reduce *args, cudaStream_t stream);
ncclResult_t ncclx_launch_box_copy(const ncclx_box_copy *copy, cudaStream_t stream);

/* Where memory lies, if not on one device. */
#define NCCLX_ON_HOST (-1)
#define NCCLX_MANAGED (-2)

/* Whether the process has CUDA's driver, which this opens if the runtime is loaded. */
bool ncclx_has_driver(void);

/* A device's number, or one of those. It needs ncclx_has_driver or ncclx_load_cuda to have
 * succeeded, and no current device. Unlike the runtime's look-up, it makes no context. */
int ncclx_locate(const void *pointer);

/* The same, with the addresses of the allocation that it lies in: none unless that is all mapped.
 */
int ncclx_find_allocation(const void *pointer, uintptr_t *start, uintptr_t *end);

/* A dma-buf descriptor, which the caller closes, for the host-sized pages that hold these bytes;
 * `offset` is where they start in it. Not supported on every GPU and driver. */
ncclResult_t ncclx_dma_buf(const void *buffer, size_t bytes, int *descriptor, size_t *offset);

#ifdef __cplusplus
}
#endif

#endif
