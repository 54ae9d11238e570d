/* What comms adds to rt_alloc and rt_free. */
#ifndef RT_ALLOC_H
#define RT_ALLOC_H

#include <rt/base.h>

/* rt_free calls the guard after its own checks, with no lock held, and frees the buffer only if it
 * returns RT_OK. Without `may_free` it will refuse anyway, and the guard may give a better reason.
 */
typedef rt_status (*rt_free_guard)(const void *buffer, size_t bytes, bool may_free);
void rt_set_free_guard(rt_free_guard guard);

/* Fails unless all these bytes, of which there are some, are mapped. */
rt_status rt_check_mapped(void *buffer, size_t bytes);

/* Count a registration against the buffers that it covers, if any, so that they cannot be freed. */
rt_status rt_buffers_retain(const void *data, size_t bytes);
void rt_buffers_release(const void *data, size_t bytes);

typedef struct rt_buffer_info {
    void *data;
    size_t bytes;
    bool is_watched;
} rt_buffer_info;

/* Whether one buffer holds all these bytes. Takes no lock for other memory. */
bool rt_buffer_find(const void *data, size_t bytes, rt_buffer_info *info);

/* `on_free` runs with no lock held when the buffer is freed, before it loses its pages. */
void rt_buffer_watch(void *buffer, void (*on_free)(void *context), void *context);

/* See mc_mem_private_on_fork. */
rt_status rt_private_on_fork(void *buffer);

#endif
