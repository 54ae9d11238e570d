/* What the core needs of the buffers from rt_alloc. */
#ifndef RT_MEMORY_ALLOC_H
#define RT_MEMORY_ALLOC_H

#include <rt/alloc.h>

/* Frees a buffer that has no registration, unless `guard`, which may be NULL, refuses. */
rt_status rt_buffer_free(void *buffer, rt_free_guard guard);

#endif
