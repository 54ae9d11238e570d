/* Telling the user, once, that a host with RDMA NICs is not using them. */
#include "core/messages.h"

#include <glob.h>

/* A user who has chosen NICs or a GID expects RDMA, even if a container shows none. */
static bool expects_rdma(const rt_settings *settings) {
    if (settings->verbs_devices[0] || settings->verbs_gid_index >= 0)
        return true;
    glob_t found;
    bool has_any = glob("/sys/class/infiniband/*", GLOB_NOSORT, NULL, &found) == 0;
    globfree(&found);
    return has_any;
}

void rt_warn_of_fallback(const rt_connection *connection) {
    static atomic_flag has_looked = ATOMIC_FLAG_INIT;
    const rt_transport *transport = connection->transport;
    if (connection->provider->id != RT_PROVIDER_TCP || !transport->is_automatic ||
        atomic_flag_test_and_set(&has_looked) || !expects_rdma(&transport->settings))
        return;
    const char *verbs_attempt = strstr(connection->failed_attempts, "verbs: ");
    const char *cause = "the peer does not use verbs: see its own log, or meshcomms-info there";
    if (transport->why_no_verbs[0])
        cause = transport->why_no_verbs;
    else if (verbs_attempt)
        cause = verbs_attempt;
    rt_log(RT_LOG_WARN,
           "a peer%s is reached over tcp, which is far slower than RDMA: %s "
           "(to accept that, set MESHCOMMS_LOG=error)",
           connection->where, cause);
}
