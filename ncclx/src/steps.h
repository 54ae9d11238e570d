/* The steps that only the extensions use, beside those of <ncclx/call.h>. */
#ifndef NCCLX_STEPS_H
#define NCCLX_STEPS_H

#include "comm.h"

#include <ncclx/call.h>

/* ncclx_begin for the calls of a request or a window. `hints` are the request's, or NULL. */
bool ncclx_begin_on(ncclx_call *call, const char *name, ncclx_comm *state, cudaStream_t stream,
                    const ncclxHints *hints);

/* Fails the call for a bad argument, unless `condition` holds or it has failed already. */
bool ncclx_require(ncclx_call *call, bool condition, const char *format, ...) NCCLX_PRINTF(3);

/* Refuses an unknown type. */
ncclx_type ncclx_type_of(ncclx_call *call, ncclDataType_t datatype);

/* Refuses a product past NCCLX_MAX_BYTES, and then gives 0. So sums of a few cannot wrap. */
size_t ncclx_times(ncclx_call *call, const char *what, size_t count, size_t each);

typedef struct ncclx_buffer {
    const char *name;
    const void *start;
    size_t bytes;
} ncclx_buffer;

/* Each checks device memory for `count` elements of `size` bytes. An output's last byte is looked
 * up too, which catches most counts that run past its allocation. */
ncclx_buffer ncclx_input(ncclx_call *call, const char *name, const void *start, size_t count,
                         size_t size);
ncclx_buffer ncclx_output(ncclx_call *call, const char *name, void *start, size_t count,
                          size_t size);

static inline bool ncclx_overlap(ncclx_buffer a, ncclx_buffer b) {
    uintptr_t first = (uintptr_t)a.start, second = (uintptr_t)b.start;
    return a.bytes && b.bytes && first < second + b.bytes && second < first + a.bytes;
}

bool ncclx_require_apart(ncclx_call *call, ncclx_buffer a, ncclx_buffer b);

#endif
