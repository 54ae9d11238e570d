#include "library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

verbs_library rt_ibv;

static char failure[RT_ERROR_BYTES];

static bool find(void *library, const char *symbol, const char *version, void *slot) {
    void *address = dlvsym(library, symbol, version);
    memcpy(slot, &address, sizeof address);
    return address != NULL;
}

/* Kernels before 5.12 let a fork turn registered pages copy-on-write, after which the NIC and the
 * parent would use different ones. */
static void prepare_for_fork(void) {
    if (rt_ibv.is_fork_initialized && rt_ibv.is_fork_initialized() != IBV_FORK_DISABLED)
        return;
    if (rt_ibv.fork_init() != 0)
        rt_log(RT_LOG_WARN, "other code has registered RDMA memory already, so on this kernel a "
                            "fork() could corrupt transfers: set RDMAV_FORK_SAFE=1");
}

static void load(void) {
    void *library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(failure, sizeof failure, "%s (install rdma-core)", dlerror());
        return;
    }
#define FIND_REQUIRED(name, symbol, version)                                                       \
    if (!find(library, #symbol, version, &rt_ibv.name))                                            \
        snprintf(failure, sizeof failure, "libibverbs lacks " #symbol " (install rdma-core 32+)");
#define FIND_OPTIONAL(name, symbol, version) find(library, #symbol, version, &rt_ibv.name);
    VERBS_REQUIRED(FIND_REQUIRED)
    VERBS_OPTIONAL(FIND_OPTIONAL)
    if (!failure[0])
        prepare_for_fork();
}

rt_status rt_verbs_load(void) {
    /* Most machines end here, and never pay for loading the library and its drivers. */
    if (access("/sys/class/infiniband_verbs", F_OK) != 0)
        return rt_fail(RT_NOT_SUPPORTED, "verbs cannot be used: this machine has no RDMA NIC, or "
                                         "the ib_uverbs module is not loaded");
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return failure[0] ? rt_fail(RT_NOT_SUPPORTED, "verbs cannot be used: %s", failure) : RT_OK;
}
