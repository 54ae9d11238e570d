/* Who uses a buffer: asked when it is freed or deregistered, so that a call pays nothing. */
#ifndef RT_USERS_H
#define RT_USERS_H

#include <rt/base.h>

/* Count a registration against the buffers from rt_alloc that it covers, if any. */
rt_status rt_buffers_retain(const void *data, size_t bytes);
void rt_buffers_release(const void *data, size_t bytes);

/* Whether a pending call of any transport has a view of these bytes, or of this registration.
 * No transport's lock may be held. */
bool rt_calls_use_bytes(const void *data, size_t bytes);
bool rt_calls_use_registration(const rt_memory *memory);

#endif
