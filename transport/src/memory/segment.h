/* How segments travel between processes. <rt/host.h> has the rest. */
#ifndef RT_SEGMENT_H
#define RT_SEGMENT_H

#include <rt/host.h>

/* The descriptor of the segment exported as `id`, or -1. Until rt_segment_release_fd, which must
 * follow in either case, no segment can be withdrawn. */
int rt_segment_acquire_fd(uint64_t id);
void rt_segment_release_fd(void);

/* Maps a segment that arrived as `fd`, which stays the caller's. A process has one mapping of
 * each segment, whoever made it, so that a race detector sees all of its threads' accesses. */
rt_status rt_segment_adopt(uint64_t id, int fd, rt_segment **segment);

#endif
