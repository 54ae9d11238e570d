/* The library finds this fopen and this sched_yield before the C library's. */
#include "cpu_quota_probe.h"

#include "core/comm.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

const char *made_up_proc;
__thread int yields;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
FILE *fopen(const char *path, const char *mode) {
    FILE *(*next)(const char *, const char *);
    *(void **)&next = dlsym(RTLD_NEXT, "fopen");
    if (!made_up_proc ||
        (strcmp(path, "/proc/self/cgroup") != 0 && strcmp(path, "/proc/self/mountinfo") != 0))
        return next(path, mode);
    char other[PATH_MAX];
    snprintf(other, sizeof other, "%s%s", made_up_proc, strrchr(path, '/'));
    return next(other, mode);
}

int sched_yield(void) {
    if (!made_up_proc)
        return (int)syscall(SYS_sched_yield);
    yields++;
    for (int64_t end = rt_now() + 2 * MC_MICROSECOND; rt_now() < end;)
        rt_relax();
    return 0;
}

bool is_over_quota(const mc_comm *comm) {
    return comm->over_quota;
}

bool is_oversubscribed(const mc_comm *comm) {
    return comm->oversubscribed;
}
