/* For a caller that keeps one any-source receive posted, and cannot let a slow sender block it. */
#ifndef RT_DISCARD_H
#define RT_DISCARD_H

#include <rt/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Drops the message that a receive has just reported with RT_TRUNCATED. If that has not wholly
 * arrived, its sender's endpoint breaks. */
void rt_discard(rt_transport *transport, const rt_arrival *message);

#ifdef __cplusplus
}
#endif

#endif
