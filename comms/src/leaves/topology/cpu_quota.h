/* The limits that cgroups, of version 1 or 2, put on this process's processor time. */
#ifndef MC_LEAVES_TOPOLOGY_CPU_QUOTA_H
#define MC_LEAVES_TOPOLOGY_CPU_QUOTA_H

#include <stdint.h>

#define MC_MAX_CPU_QUOTAS 8

typedef struct mc_cpu_quota {
    uint64_t cgroup; /* its inode, which is the same in every namespace and mount */
    double cores;    /* the quota over its period, for all processes in and below that cgroup */
} mc_cpu_quota;

typedef struct mc_cpu_quotas {
    uint32_t count;
    mc_cpu_quota at[MC_MAX_CPU_QUOTAS];
} mc_cpu_quotas;

/* Those of its own cgroup and of the ones above it, innermost first. What cannot be read counts as
 * no limit, and a container cannot read above its own cgroup. */
void mc_read_cpu_quotas(mc_cpu_quotas *quotas);

#endif
