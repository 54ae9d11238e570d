/* All that comms asks of CUDA and NCCL. backend_ncclx.c passes it on to ncclx; in a build without
 * that, backend_absent.c only says so. A failure sets this thread's last error. */
#ifndef MC_LEAVES_GPU_BACKEND_H
#define MC_LEAVES_GPU_BACKEND_H

#include "leaves/sharding/box.h"

/* Where memory lies, if not on one device. */
#define MC_ON_HOST (-1)
#define MC_ON_ANY_DEVICE (-2) /* managed memory, or none at all */

#define MC_NCCL_ID_BYTES 128
#define MC_RECALL_SECONDS 1 /* for which a failed call waits for its stream */

struct mc_exchange;
typedef struct mc_nccl mc_nccl;
typedef struct mc_marker mc_marker; /* a CUDA event */

/* A collective, or else a batch of messages. */
typedef struct mc_work {
    const struct mc_exchange *exchange;
    const mc_message *messages;
    size_t count;
    void *stream;
    bool is_reproducible;
} mc_work;

/* The index of the rank's next send to itself, or receive from itself; or `count`. */
static inline size_t mc_next_own_message(const mc_message *messages, size_t count, size_t from,
                                         mc_direction direction, int rank) {
    while (from < count && (messages[from].peer != rank || messages[from].direction != direction))
        from++;
    return from;
}

/* Two points of a stream, around some work. Each is made when it is first needed. */
typedef struct mc_markers {
    mc_marker *before, *after;
} mc_markers;

typedef struct mc_launch {
    bool is_marked;      /* false if it was captured, or the markers could not be set */
    bool failed_in_nccl; /* which is often only the effect of a peer's fault */
} mc_launch;

/* The arithmetic of comms.h, over `inputs` arrays that lie `stride` bytes apart. */
typedef struct mc_device_fold {
    void *out; /* may be an input */
    const void *in;
    size_t stride, count;
    int inputs;
    mc_type type;
    mc_op op; /* not MC_PREMUL_SUM */
} mc_device_fold;

typedef struct mc_backend_calls {
    /* MC_NOT_SUPPORTED, with the reason, or else the other calls may be used. */
    mc_status (*load)(bool with_nccl);
    mc_status (*describe)(char *text, size_t capacity);

    mc_status (*count_devices)(int *count);
    mc_status (*current_device)(int *device);
    mc_status (*locate)(const void *pointer, int *device);
    /* Makes a device this thread's. The next three groups of calls need that. */
    mc_status (*enter)(int device, int *outer);
    void (*leave)(int outer);

    /* Memory that an RDMA card can register. */
    mc_status (*allocate)(size_t bytes, void **memory);
    void (*release)(void *memory);
    /* A descriptor of such memory, which the caller closes. Not every driver has them. */
    mc_status (*open_dma_buf)(const void *memory, size_t bytes, int *fd, size_t *offset);

    /* In stream order. */
    mc_status (*borrow)(size_t bytes, void **memory, void *stream);
    mc_status (*give_back)(void *memory, void *stream);
    mc_status (*copy)(void *to, const void *from, size_t bytes, void *stream);
    mc_status (*zero)(void *to, size_t bytes, void *stream);
    /* As mc_walk_copy. With `rounds`, it reads float32 and writes bfloat16. */
    mc_status (*walk)(const mc_walk *walk, size_t first, size_t count, bool rounds, void *stream);
    mc_status (*fold)(const mc_device_fold *fold, void *stream);

    mc_status (*synchronize)(void *stream);
    mc_status (*is_capturing)(void *stream, bool *answer);
    /* Creates the marker if it is NULL. */
    mc_status (*mark)(mc_marker **marker, void *stream);
    /* MC_PENDING until the stream has passed it. */
    mc_status (*test)(mc_marker *marker);
    void (*free_marker)(mc_marker *marker);

    /* These need no current device. `open` blocks until every rank has come, or it is cancelled. */
    mc_status (*make_id)(void *id);
    mc_status (*open)(const void *id, int rank, int size, int device, bool (*is_cancelled)(void *),
                      void *context, mc_nccl **nccl);
    /* Puts the work on its stream, which may block while NCCL connects to a peer. */
    mc_status (*launch)(mc_nccl *nccl, const mc_work *work, mc_markers *markers, mc_launch *launch);
    /* From any thread, even during a launch. Both give NCCL's error, if it has one. `health` leaves
     * it running; after an error of `verdict`, or of a launch, its kernels are being aborted. */
    mc_status (*health)(mc_nccl *nccl);
    mc_status (*verdict)(mc_nccl *nccl);
    void (*abort)(mc_nccl *nccl);
    void (*close)(mc_nccl *nccl);
} mc_backend_calls;

extern const mc_backend_calls mc_backend;

#endif
