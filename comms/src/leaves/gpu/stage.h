/* Copying between strided arrays on a device and host memory. It needs no communicator and no NCCL,
 * and works from any thread. Each error has only the cause as its text: the caller says of which
 * call and array. */
#ifndef MC_LEAVES_GPU_STAGE_H
#define MC_LEAVES_GPU_STAGE_H

#include "leaves/gpu/backend.h"

typedef struct mc_stage {
    void *stream;
    int device; /* MC_ON_ANY_DEVICE until an array determines it */
    bool is_used;
} mc_stage;

static inline mc_stage mc_stage_on(void *stream) {
    return (mc_stage){stream, MC_ON_ANY_DEVICE, false};
}

/* Call this first, for each device array that has passed mc_check_local. It refuses host memory and
 * a second device. Without device support, it fails with MC_NOT_SUPPORTED. */
mc_status mc_stage_admit(mc_stage *stage, const mc_local *local);

/* The same for one that may lie in host memory instead. */
mc_status mc_stage_admit_any(mc_stage *stage, const mc_local *local, bool *is_on_device);

/* Then, if any was admitted: waits for the work that is on the stream already, until `timeout`
 * seconds have passed or `is_cancelled`, if not NULL, says so. Refuses a captured stream. */
mc_status mc_stage_await(mc_stage *stage, double timeout, bool (*is_cancelled)(const void *),
                         const void *context);

/* As mc_walk_copy, with the walk's `from` on the device, or its `to`. They run on a stream of their
 * own, so mc_stage_await must have succeeded. Each returns once the bytes have arrived. */
mc_status mc_stage_out(const mc_stage *stage, const mc_walk *walk, size_t first, size_t count);
mc_status mc_stage_in(const mc_stage *stage, const mc_walk *walk, size_t first, size_t count);

/* Copies those elements of the walk's `from` to lie end to end at `to`, in host memory or on the
 * device. With `rounds`, it reads float32 and writes bfloat16. */
mc_status mc_stage_pack(const mc_stage *stage, const mc_walk *walk, size_t first, size_t count,
                        bool rounds, void *to);

#endif
