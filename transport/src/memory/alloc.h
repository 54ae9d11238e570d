/* What the core needs of the buffers from rt_alloc. */
#ifndef RT_MEMORY_ALLOC_H
#define RT_MEMORY_ALLOC_H

#include <rt/alloc.h>

/* Count a registration against the buffers that it covers, if any. */
rt_status rt_buffers_retain(const void *data, size_t bytes);
void rt_buffers_release(const void *data, size_t bytes);

/* Frees a buffer that has no registration, unless `guard`, which may be NULL, refuses. */
rt_status rt_buffer_free(void *buffer, rt_free_guard guard);

#endif
