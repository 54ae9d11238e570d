/* The verbs provider's table, and a transport's listener. */
#include "verbs.h"

#include <stdlib.h>
#include <sys/resource.h>

#define MAX_POOL_BYTES ((size_t)4 << 20)

static rt_status check(void) {
    rt_settings settings;
    verbs_nic_set nics = 0;
    rt_status status = rt_verbs_load();
    if (status == RT_OK)
        status = rt_settings_load(&settings);
    if (status != RT_OK)
        return status;
    status = rt_verbs_nics_open(&settings, &nics);
    rt_verbs_nics_release(nics);
    /* A user who chose NICs or a GID expects RDMA, so falling back to tcp draws a warning. */
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    if (status != RT_OK && (settings.verbs_devices[0] || settings.verbs_gid_index >= 0) &&
        !atomic_flag_test_and_set(&has_warned))
        rt_log(RT_LOG_WARN, "%s", rt_last_error());
    return status;
}

/* A transport's pools leave three quarters of the locked-memory limit to the program. */
static size_t pool_bytes_for_each(verbs_nic_set nics) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0)
        return MAX_POOL_BYTES;
    rlim_t share = limit.rlim_cur / 4 / (unsigned)__builtin_popcount(nics);
    return share < MAX_POOL_BYTES ? share : MAX_POOL_BYTES;
}

/* One bad NIC must not stop the others, nor a host's limit the other providers. So neither is an
 * error, but both are logged. */
static rt_status open_ifaces(verbs_listener *listener) {
    verbs_nic_set nics;
    rt_status status = rt_verbs_nics_open(rt_transport_settings(listener->transport), &nics);
    if (status != RT_OK)
        return status;
    VERBS_EACH_NIC(nic, nics) {
        if (rt_verbs_iface_open(listener, nic, pool_bytes_for_each(nics), &listener->ifaces[nic]) ==
            RT_OK)
            listener->nics |= 1U << nic;
        else
            rt_log(RT_LOG_WARN, "a NIC goes unused: %s", rt_last_error());
    }
    rt_verbs_nics_release(nics & ~listener->nics);
    if (!listener->nics)
        return rt_fail(RT_NOT_SUPPORTED, "verbs cannot be used: %s", rt_last_error());
    rt_verbs_regions_add_nics(listener->nics);
    return RT_OK;
}

static void close_listener(void *state) {
    verbs_listener *listener = state;
    rt_cm_listener_close(listener->cm_listener);
    RT_EACH(node, &listener->links) {
        rt_verbs_link_close(RT_CONTAINER(node, verbs_link, node));
    }
    rt_verbs_discard_messages(listener);
    VERBS_EACH_NIC(nic, listener->nics) {
        rt_verbs_iface_close(listener->ifaces[nic]);
    }
    rt_verbs_regions_remove_nics(listener->nics);
    rt_verbs_nics_release(listener->nics);
    free(listener);
}

static rt_status open_listener(rt_transport *transport, char section[RT_SECTION_BYTES],
                               void **state) {
    verbs_listener *listener = calloc(1, sizeof *listener);
    if (!listener)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a listener");
    listener->transport = transport;
    rt_list_init(&listener->links);
    rt_list_init(&listener->busy_links);
    rt_list_init(&listener->busy_endpoints);
    rt_list_init(&listener->messages);
    rt_list_init(&listener->finished_messages);
    rt_status status = open_ifaces(listener);
    if (status == RT_OK)
        status = rt_cm_listen(transport, RT_PROVIDER_VERBS, rt_verbs_accept, listener, section,
                              &listener->cm_listener);
    if (status == RT_OK)
        *state = listener;
    else
        close_listener(listener);
    return status;
}

void rt_verbs_list_ports(const verbs_listener *listener, verbs_ports *ports) {
    ports->nics = listener->nics;
    VERBS_EACH_NIC(nic, listener->nics) {
        ports->at[nic] = listener->ifaces[nic]->port;
    }
}

bool rt_verbs_poll(void *state) {
    verbs_listener *listener = state;
    VERBS_EACH_NIC(nic, listener->nics) {
        rt_verbs_reap(listener->ifaces[nic]);
    }
    if (!listener->has_events)
        return false;
    listener->has_events = false;
    rt_verbs_receiver_pump(listener);
    /* Two passes, because what one endpoint gives back another may be waiting for. */
    RT_EACH(node, &listener->busy_endpoints) {
        rt_verbs_endpoint_collect(RT_CONTAINER(node, verbs_endpoint, busy_node));
    }
    RT_EACH(node, &listener->busy_endpoints) {
        rt_verbs_endpoint_issue(RT_CONTAINER(node, verbs_endpoint, busy_node));
    }
    return true;
}

static bool arm(void *state) {
    verbs_listener *listener = state;
    VERBS_EACH_NIC(nic, listener->nics) {
        rt_verbs_iface_arm(listener->ifaces[nic]);
    }
    return !listener->has_events;
}

/* A signal completes only once our NIC has it, so no completed send is still in flight. */
static bool flush(void *state, uint64_t sender) {
    (void)sender;
    verbs_listener *listener = state;
    VERBS_EACH_NIC(nic, listener->nics) {
        rt_verbs_reap_all(listener->ifaces[nic]);
    }
    return false;
}

const rt_provider_ops rt_verbs_provider = {
    .id = RT_PROVIDER_VERBS,
    .reaches_devices = true,
    .check = check,
    .listen = open_listener,
    .close = close_listener,
    .linger = rt_default_linger,
    .connect = rt_verbs_connect,
    .halt = rt_verbs_halt,
    .disconnect = rt_verbs_disconnect,
    .try_transfer = rt_default_try_transfer,
    .map = rt_default_map,
    .submit = rt_verbs_submit,
    .take = rt_verbs_take,
    .abandon = rt_verbs_abandon,
    .flush = flush,
    .poll = rt_verbs_poll,
    .arm = arm,
    .add_memory = rt_verbs_add_memory,
    .remove_memory = rt_verbs_remove_memory,
};
