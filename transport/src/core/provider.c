/* The providers' names, their defaults, and the errors that they share. */
#include "core/provider.h"

#include <inttypes.h>

const char *rt_provider_name(rt_provider provider) {
    switch (provider) {
    case RT_PROVIDER_SHM:
        return "shm";
    case RT_PROVIDER_TCP:
        return "tcp";
    case RT_PROVIDER_VERBS:
        return "verbs";
    case RT_PROVIDER_UCX:
        return "ucx";
    }
    return "unknown";
}

rt_status rt_provider_check(rt_provider provider) {
    for (size_t i = 0; rt_providers[i]; i++)
        if (rt_providers[i]->id == provider)
            return rt_providers[i]->check();
    if (__builtin_popcount(provider) != 1 || provider >= 1 << RT_PROVIDER_COUNT)
        return rt_fail(RT_INVALID_ARGUMENT, "%d is not an rt_provider", (int)provider);
    return rt_fail(RT_NOT_SUPPORTED, "the %s provider is not part of this build",
                   rt_provider_name(provider));
}

void rt_default_linger(void *listener) {
    (void)listener;
}

rt_status rt_default_try_transfer(rt_endpoint *endpoint, const rt_transfer *transfer) {
    (void)endpoint, (void)transfer;
    return RT_PENDING;
}

rt_status rt_default_map(rt_endpoint *endpoint, const rt_remote *remote, void **pointer) {
    (void)remote, (void)pointer;
    return rt_fail(RT_NOT_SUPPORTED, "rt_map needs the shm path, and this endpoint uses %s",
                   rt_provider_name(endpoint->provider->id));
}

rt_status rt_default_add_memory(rt_memory *memory, void **attachment) {
    (void)memory, (void)attachment;
    return RT_OK;
}

rt_status rt_default_remove_memory(rt_memory *memory, void *attachment) {
    (void)memory, (void)attachment;
    return RT_OK;
}

rt_status rt_fail_wire_version(unsigned peer_version) {
    return rt_fail(RT_MISMATCH,
                   "the peer speaks wire version %u, and this library %d: use the same release on "
                   "both sides",
                   peer_version, RT_WIRE_VERSION);
}

rt_status rt_fail_secret_refused(void) {
    return rt_fail(RT_ACCESS_DENIED, "the peer refused the address's secret: pass its rt_address "
                                     "whole and unchanged");
}

rt_status rt_fail_half_message(uint64_t sender) {
    return rt_fail(RT_PEER_FAILED,
                   "peer %016" PRIx64 " failed or gave up in the middle of a message", sender);
}
