/* Finding out on which device a call's buffers lie. Each refusal has only the cause as its text:
 * the caller says of which call. */
#ifndef MC_LEAVES_GPU_PLACE_H
#define MC_LEAVES_GPU_PLACE_H

#include "leaves/gpu/backend.h"

/* Refuses bytes that are not on `*device`. If that is still MC_ON_ANY_DEVICE, it becomes their
 * device. */
mc_status mc_place_buffer(const char *name, const void *data, size_t bytes, int *device);

/* The same for the views of an array that has passed mc_check_local. */
mc_status mc_place_local(const mc_local *local, int *device);

/* Replaces MC_ON_ANY_DEVICE by this thread's current device. */
mc_status mc_place_settle(int *device);

/* Refuses a number that is no device's. */
mc_status mc_check_device_number(int device);

/* Refuses a stream that is being captured. `what` names the thing that cannot be captured. */
mc_status mc_check_uncaptured(int device, void *stream, const char *what);

#endif
