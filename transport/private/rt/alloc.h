/* What comms adds to rt_alloc and rt_free. */
#ifndef RT_ALLOC_H
#define RT_ALLOC_H

#include <rt/base.h>

/* rt_free calls the guard after its own checks, with no lock held, and frees the buffer only if it
 * returns RT_OK. */
typedef rt_status (*rt_free_guard)(const void *buffer, size_t bytes);
void rt_set_free_guard(rt_free_guard guard);

/* See mc_mem_private_on_fork. */
rt_status rt_private_on_fork(void *buffer);

#endif
