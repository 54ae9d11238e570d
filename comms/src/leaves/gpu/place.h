/* Finding out on which device a call's buffers lie. Each refusal has only the cause as its text:
 * the caller says of which call. */
#ifndef MC_LEAVES_GPU_PLACE_H
#define MC_LEAVES_GPU_PLACE_H

#include "leaves/gpu/backend.h"

#include <stdatomic.h>

extern atomic_bool mc_has_cuda;
void mc_look_for_cuda(void);

/* Whether CUDA was loaded at the last mc_look_for_cuda. Until then, host calls look nothing up. */
static inline bool mc_may_look_up(void) {
    return __builtin_expect(atomic_load_explicit(&mc_has_cuda, memory_order_relaxed), 0);
}

/* Whether the host would fault on it. Only if mc_may_look_up. */
bool mc_look_up_device_memory(const void *data);

#define MC_NOT_HOST_MEMORY "is a device's memory, but the call does not say MC_MEMORY_DEVICE"

/* Refuses device memory in an array that has passed mc_check_local. */
mc_status mc_place_on_host(const mc_local *local);

/* Asks the program to give back device memory that it caches. False if it has no way to. */
bool mc_reclaim_device_memory(void);

/* Where a call's buffers lie. It lasts for one call only, since memory may be freed after that. */
typedef struct mc_device_place {
    int device;           /* MC_ON_ANY_DEVICE until a buffer determines it */
    uintptr_t start, end; /* the latest memory that was accepted */
} mc_device_place;

/* Refuses bytes that are not on the place's device. */
mc_status mc_place_buffer(const char *name, const void *data, size_t bytes, mc_device_place *place);

/* The same for the views of an array that has passed mc_check_local. */
mc_status mc_place_local(const mc_local *local, int *device);

/* Replaces MC_ON_ANY_DEVICE by this thread's current device. */
mc_status mc_place_settle(int *device);

/* Refuses a number that is no device's. */
mc_status mc_check_device_number(int device);

/* Refuses a stream that is being captured. `what` names the thing that cannot be captured. */
mc_status mc_check_uncaptured(int device, void *stream, const char *what);

#endif
