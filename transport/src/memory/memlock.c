#include "memory/memlock.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define MAX_RESERVE ((uint64_t)256 << 20)

/* capget() cannot tell whether CAP_IPC_LOCK counts, since it does not in a user namespace. Locking
 * more inaccessible pages than the limit allows does tell, and costs no memory. */
static bool is_exempt(uint64_t limit) {
    void *probe = mmap(NULL, 2 * limit + 1, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_LOCKED, -1, 0);
    if (probe != MAP_FAILED)
        munmap(probe, 2 * limit + 1);
    return probe != MAP_FAILED;
}

uint64_t rt_memlock_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ||
        is_exempt(limit.rlim_cur))
        return UINT64_MAX;
    return limit.rlim_cur;
}

static uint64_t pinned_bytes(void) {
    uint64_t kibibytes = 0;
    char line[128];
    FILE *status = fopen("/proc/self/status", "re");
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, "VmPin:", strlen("VmPin:")) == 0)
            kibibytes = strtoull(line + strlen("VmPin:"), NULL, 10);
    if (status)
        fclose(status);
    return kibibytes << 10;
}

rt_status rt_memlock_check(size_t bytes, size_t more) {
    /* Two transports' pools take half of a small limit, and a short buffer should still fit. */
    uint64_t most = rt_memlock_limit(), share = bytes > most / 32 ? most / 2 : most / 4;
    uint64_t reserve = share < MAX_RESERVE ? share : MAX_RESERVE;
    if (most == UINT64_MAX || pinned_bytes() + more <= most - reserve)
        return RT_OK;
    return rt_fail(RT_OUT_OF_MEMORY,
                   "cannot pin %zu KiB more: the locked-memory limit is %" PRIu64
                   " KiB (raise it with `ulimit -l`)",
                   bytes >> 10, most >> 10);
}
