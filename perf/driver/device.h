/* A rank's device, for --device cuda: its stream, memory and graph. ncclx finds CUDA at run time.
 * A failure of CUDA's aborts the communicator, so it is told as any other. */
#ifndef PERF_DEVICE_H
#define PERF_DEVICE_H

#include "member.h"

#include <stdbool.h>

typedef struct perf_device perf_device;

/* A collective call, which takes the device `number`, or with -1 the next of its host, and
 * describes it in `member`. `*device` must be closed either way. */
mc_status perf_device_open(mc_comm *comm, int number, bool null_stream, perf_member *member,
                           perf_device **device);
/* NULL is fine. */
void perf_device_close(perf_device *device);

/* Blocking calls on its stream. */
mc_call perf_device_call(const perf_device *device);

/* NULL if memory is lacking. */
char *perf_device_allocate(perf_device *device, size_t bytes);
void perf_device_free(perf_device *device, void *memory);

/* In either direction; it blocks. */
mc_status perf_device_copy(perf_device *device, void *to, const void *from, size_t bytes);

/* Waits for the stream, under the communicator's timeout. */
mc_status perf_device_wait(perf_device *device);

/* Notes when the stream comes to this point. Marks are first used in order, from 0. */
mc_status perf_device_mark(perf_device *device, size_t mark);
/* The time from a mark to the next, once the stream has passed both. */
mc_status perf_device_elapsed(perf_device *device, size_t mark, double *seconds);

/* The calls between these two become a graph, which replaces any earlier one. The second takes the
 * status of those calls, and returns the first failure. */
mc_status perf_device_begin_graph(perf_device *device);
mc_status perf_device_end_graph(perf_device *device, mc_status status);
mc_status perf_device_launch_graph(perf_device *device);

#endif
