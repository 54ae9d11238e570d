/* Whether a provider can be used, and the errors that providers share. */
#include "core/provider.h"

#include <string.h>

rt_status rt_provider_check(rt_provider provider) {
    for (size_t i = 0; rt_providers[i]; i++)
        if (rt_providers[i]->id == provider)
            return rt_providers[i]->check();
    if (strcmp(rt_provider_name(provider), "unknown") == 0)
        return rt_fail(RT_INVALID_ARGUMENT, "%d is not an rt_provider", (int)provider);
    return rt_fail(
        RT_NOT_SUPPORTED,
        "the %s provider is not part of this build: install its headers%s and build again",
        rt_provider_name(provider),
        provider == RT_PROVIDER_VERBS ? " (Debian's libibverbs-dev)" : "");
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

rt_status rt_fail_protocol(const char *what) {
    return rt_fail(RT_MISMATCH, "it sent %s, which no meshcomms transport of this release does",
                   what);
}
