/* For a caller that waits for many things at once, and so cannot wait in rt_request_wait. */
#ifndef RT_DRIVE_H
#define RT_DRIVE_H

#include <rt/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Between begin and end, the caller promises to call rt_drive often, and the service thread is left
 * asleep. rt_drive runs callbacks, and returns whether anything moved. `will_sleep` says that the
 * caller now relies on the service thread. */
void rt_drive_begin(rt_transport *transport);
bool rt_drive(rt_transport *transport);
void rt_drive_end(rt_transport *transport, bool will_sleep);

/* For a caller with deadlines of its own. Otherwise rt_now notices a suspension only while one of
 * the transport's requests has a deadline, so that an idle transport never wakes. */
void rt_keep_heartbeat(rt_transport *transport);

/* Whether an exit handler can use the transport. See rt_lock_at_exit. */
bool rt_is_usable_at_exit(rt_transport *transport);

/* Declares that this thread's transfers belong to one operation of `bytes` in all, until it is
 * called with 0. Copies within a host then bypass the cache if that total would not fit in it. */
void rt_expect_bulk(uint64_t bytes);

/* As rt_connect. Before a failure is reported, it also says in `*is_gone` whether every address of
 * the peer refused the connection, in which case waiting for that peer is in vain. */
rt_status rt_connect_or_find_gone(rt_transport *transport, const char *address, const rt_call *call,
                                  rt_endpoint **peer, bool *is_gone);

/* Fails the request of an rt_connect with RT_ABORTED, unless it has completed. */
void rt_connect_abandon(rt_request *request);

#ifdef __cplusplus
}
#endif

#endif
