/* All that comms asks of CUDA. backend_ncclx.c passes it on to ncclx; in a build without
 * that, backend_absent.c only says so. A failure sets this thread's last error. */
#ifndef MC_LEAVES_GPU_BACKEND_H
#define MC_LEAVES_GPU_BACKEND_H

#include "leaves/sharding/box.h"

/* Where memory lies, if not on one device. */
#define MC_ON_HOST (-1)
#define MC_ON_ANY_DEVICE (-2) /* managed memory, or none at all */

#define MC_STREAM_DRAIN_SECONDS 1 /* how long a failed call waits for its stream */

typedef struct mc_gpu_event mc_gpu_event; /* a CUDA event */

/* The arithmetic of comms.h, over `inputs` arrays that lie `stride` bytes apart. */
typedef struct mc_gpu_reduction {
    void *out; /* may be an input */
    const void *in;
    size_t stride, count;
    int inputs;
    mc_type type;
    mc_op op; /* not MC_PREMUL_SUM */
} mc_gpu_reduction;

typedef struct mc_backend_calls {
    /* Whether the process has loaded CUDA. If so, `locate` may be used. */
    bool (*has_driver)(void);
    /* Fails if a call that the program made to ncclx may have left garbage. */
    mc_status (*check_outputs)(void);
    /* MC_NOT_SUPPORTED, with the reason, or else the other calls may be used. */
    mc_status (*load)(bool with_nccl);
    mc_status (*describe)(char *text, size_t capacity);

    mc_status (*count_devices)(int *count);
    mc_status (*current_device)(int *device);
    int (*locate)(const void *pointer); /* makes no context */
    /* The same, with the addresses of the allocation that it lies in, if they are known. */
    int (*find_allocation)(const void *pointer, uintptr_t *start, uintptr_t *end);
    /* ncclMemAlloc's memory. These need NCCL, and no current device. */
    mc_status (*allocate_for_nccl)(int device, size_t bytes, void **memory);
    mc_status (*release_for_nccl)(void *memory);
    /* Makes a device this thread's. The next three groups of calls need that. */
    mc_status (*enter)(int device, int *outer);
    void (*leave)(int outer);

    /* Memory that an RDMA NIC can register. */
    mc_status (*allocate)(size_t bytes, void **memory);
    void (*release)(void *memory);
    /* Page-locked host memory, for any device. It is never freed, which would wait for the device.
     */
    mc_status (*allocate_pinned)(size_t bytes, void **memory);
    /* A descriptor of such memory, which the caller closes. Not every driver has them. */
    mc_status (*open_dma_buf)(const void *memory, size_t bytes, int *fd, size_t *offset);

    /* In stream order. */
    mc_status (*allocate_async)(size_t bytes, void **memory, void *stream);
    mc_status (*release_async)(void *memory, void *stream);
    mc_status (*copy)(void *to, const void *from, size_t bytes, void *stream);
    mc_status (*zero)(void *to, size_t bytes, void *stream);
    /* As mc_walk_copy. With `rounds`, it reads float32 and writes bfloat16. */
    mc_status (*walk)(const mc_walk *walk, size_t first, size_t count, bool rounds, void *stream);
    mc_status (*reduce)(const mc_gpu_reduction *reduction, void *stream);

    mc_status (*create_stream)(void **stream); /* one that the default stream does not hold up */
    void (*destroy_stream)(void *stream);
    mc_status (*synchronize)(void *stream);
    mc_status (*is_capturing)(void *stream, bool *answer);
    mc_status (*create_event)(mc_gpu_event **event);
    /* Creates the event if it is NULL. */
    mc_status (*record_event)(mc_gpu_event **event, void *stream);
    /* MC_PENDING until the stream has passed it. MC_NOT_SUPPORTED while CUDA will not tell, since
     * the stream is being captured. */
    mc_status (*query_event)(mc_gpu_event *event);
    mc_status (*await_event)(mc_gpu_event *event);
    void (*destroy_event)(mc_gpu_event *event);
} mc_backend_calls;

extern const mc_backend_calls mc_backend;

#endif
