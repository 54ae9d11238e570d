/* Made-up cgroups for this process, and what a communicator makes of them. */
#ifndef TESTS_COMMS_CPU_QUOTA_PROBE_H
#define TESTS_COMMS_CPU_QUOTA_PROBE_H

#include <meshcomms/comms.h>

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A folder whose "cgroup" and "mountinfo" stand for those in /proc/self. Once it is set, a yield
 * keeps the core for 2 microseconds and is counted, as on a large machine with idle cores. */
extern const char *made_up_proc;
extern __thread int yields;

bool is_over_quota(const mc_comm *comm);
bool is_oversubscribed(const mc_comm *comm);

#ifdef __cplusplus
}
#endif

#endif
