/* For a caller that waits for many things at once, and so cannot wait in rt_request_wait. */
#ifndef RT_DRIVE_H
#define RT_DRIVE_H

#include <rt/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Between begin and end, the caller promises to call rt_progress often, and the service thread is
 * left asleep. `will_sleep` says that the caller now relies on the service thread. */
void rt_drive_begin(rt_transport *transport);
void rt_drive_end(rt_transport *transport, bool will_sleep);

/* For a caller with deadlines of its own. Otherwise rt_now notices a suspension only while one of
 * the transport's requests has a deadline, so that an idle transport never wakes. */
void rt_keep_heartbeat(rt_transport *transport);

/* Whether an exit handler can use the transport. See rt_lock_at_exit. */
bool rt_is_usable_at_exit(rt_transport *transport);

/* Declares that this thread's transfers belong to one operation of `bytes` in all, until it is
 * called with 0. Copies within a host then bypass the cache if that total would not fit in it. */
void rt_expect_bulk(uint64_t bytes);

#ifdef __cplusplus
}
#endif

#endif
