/* Launches the kernels, which are embedded as a fatbin. */
#ifndef NCCLX_LAUNCH_H
#define NCCLX_LAUNCH_H

#include "kernels/kernels.h"

#include <ncclx/call.h>

#define NCCLX_KERNEL_NUMBER(name, type) ncclx_##name##_kernel,
typedef enum ncclx_kernel {
    NCCLX_KERNELS(NCCLX_KERNEL_NUMBER) NCCLX_KERNEL_COUNT
} ncclx_kernel;

extern const bool ncclx_has_kernels;
extern const char ncclx_image[];

/* Loads every kernel onto the current device, which is `device`. Left to its first launch, CUDA
 * would load a kernel only once the running ones have ended, and NCCL's wait for peers. */
ncclResult_t ncclx_preload_kernels(const char *who, const ncclx_table *api, int device);

/* Call it before the first step that involves a peer, so that a call without kernels is refused
 * with no harm to the communicator. */
bool ncclx_need_kernels(ncclx_call *call);

/* A step of the call. With no items, it launches nothing. */
bool ncclx_launch(ncclx_call *call, ncclx_kernel kernel, const void *arguments, size_t items);
bool ncclx_reduce_locally(ncclx_call *call, const ncclx_local_reduce *args);
bool ncclx_launch_value(ncclx_call *call, void *to, const void *value, size_t bytes);

#endif
