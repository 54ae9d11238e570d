/* The heartbeat that rt_now needs, and sleeping until its deadlines. */
#ifndef RT_BASE_CLOCK_H
#define RT_BASE_CLOCK_H

#include <rt/base.h>

#include <time.h>

/* Between these, the caller promises to call rt_now by each rt_next_heartbeat. */
void rt_heartbeat_begins(void);
void rt_heartbeat_ends(void);

/* When the clock must next be read, or else the gap is taken for a suspension; or RT_NEVER. */
int64_t rt_next_heartbeat(void);

/* A deadline other than RT_NEVER, on CLOCK_MONOTONIC. After a pause, that time comes early. */
struct timespec rt_wake_time(int64_t deadline);

#endif
