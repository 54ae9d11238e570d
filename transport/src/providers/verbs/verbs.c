/* The verbs provider's table, and a transport's listener. */
#include "verbs.h"

#include "memory/memlock.h"

#include <stdlib.h>
#include <unistd.h>

_Static_assert(VERBS_PACKET_BYTES <= RT_MAX_PACKED_KEY, "a key must fit");

static rt_status check(void) {
    rt_settings settings;
    verbs_ports ports;
    rt_status status = rt_verbs_load();
    if (status == RT_OK)
        status = rt_settings_load(&settings);
    if (status == RT_OK && (status = rt_verbs_nics_open(&settings, RT_LOG_DEBUG, &ports)) == RT_OK)
        rt_verbs_nics_release(ports.nics);
    return status;
}

/* Without a launcher's word, the pid tells a host's processes apart nearly as well. */
static unsigned find_local_rank(void) {
    static const char *const names[] = {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK",
                                        "MPI_LOCALRANKID", "SLURM_LOCALID"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const char *text = getenv(names[i]);
        if (text)
            return (unsigned)strtoul(text, NULL, 10);
    }
    return (unsigned)getpid();
}

/* One bad NIC must not stop the others, nor a host's limit the other providers. So neither is an
 * error, but both are logged. */
static rt_status open_ifaces(verbs_listener *listener) {
    rt_status status =
        rt_verbs_nics_open(rt_verbs_settings(listener), RT_LOG_INFO, &listener->ports);
    if (status != RT_OK)
        return status;
    uint64_t limit = rt_memlock_limit();
    verbs_nic_set nics = listener->ports.nics;
    unsigned count = (unsigned)__builtin_popcount(nics);
    listener->core_pool_bytes = rt_verbs_plan_budget(limit, count).core_pool_bytes;
    VERBS_EACH_NIC(nic, nics) {
        listener->distance[nic] = rt_verbs_distance(rt_verbs_nic(nic), rt_verbs_this_node());
        if (rt_verbs_iface_open(listener, nic, limit, count) == RT_OK)
            continue;
        rt_log(RT_LOG_WARN, "a NIC goes unused: %s", rt_last_error());
        listener->ports.nics &= ~(1U << nic);
        rt_verbs_nics_release(1U << nic);
    }
    if (!listener->ports.nics)
        return rt_fail(RT_NOT_SUPPORTED, "verbs cannot be used: %s", rt_last_error());
    rt_verbs_regions_add_nics(listener->ports.nics);
    return RT_OK;
}

static void free_listener(verbs_listener *listener) {
    rt_verbs_lookups_collect(listener, true);
    VERBS_EACH_NIC(nic, listener->ports.nics) {
        rt_verbs_iface_close(listener->ifaces[nic]);
    }
    rt_verbs_regions_remove_nics(listener->ports.nics);
    rt_verbs_nics_release(listener->ports.nics);
    free(listener);
}

static void close_listener(void *state) {
    rt_cm_stop_listening(((verbs_listener *)state)->transport);
    free_listener(state);
}

static rt_status open_listener(rt_transport *transport, char section[RT_SECTION_BYTES],
                               void **state) {
    verbs_listener *listener = calloc(1, sizeof *listener);
    if (!listener)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a listener");
    listener->transport = transport;
    listener->local_rank = find_local_rank();
    rt_list_init(&listener->links);
    rt_list_init(&listener->busy_links);
    rt_list_init(&listener->starved_links);
    rt_list_init(&listener->abandoned_lookups);
    rt_status status = open_ifaces(listener);
    if (status == RT_OK)
        status = rt_cm_listen(transport, section);
    if (status == RT_OK)
        *state = listener;
    else
        free_listener(listener);
    return status;
}

/* Many events change nothing for us, such as another address that is added to the port. */
static void review_address(verbs_iface *iface) {
    verbs_listener *listener = iface->listener;
    verbs_address old = iface->address, *now = &iface->address;
    iface->changes = iface->nic->changes;
    iface->is_down = rt_verbs_nic_address(iface->nic, rt_verbs_settings(listener), now) != RT_OK;
    bool has_moved = now->gid_index != old.gid_index || now->pkey_index != old.pkey_index ||
                     now->port.lid != old.port.lid ||
                     memcmp(now->port.gid, old.port.gid, sizeof old.port.gid) != 0;
    RT_EACH(node, &listener->links) {
        rt_verbs_rails_review(RT_CONTAINER(node, verbs_link, node), iface, has_moved);
    }
}

bool rt_verbs_poll(void *state) {
    verbs_listener *listener = state;
    VERBS_EACH_NIC(nic, listener->ports.nics) {
        verbs_iface *iface = listener->ifaces[nic];
        if (iface->changes != atomic_load_explicit(&iface->nic->changes, memory_order_relaxed))
            review_address(iface);
        if (iface->queue_pairs.count > 0)
            rt_verbs_reap(iface);
    }
    bool moved = !rt_list_empty(&listener->busy_links);
    while (!rt_list_empty(&listener->busy_links))
        rt_verbs_take_turn(
            RT_CONTAINER(rt_list_take_first(&listener->busy_links), verbs_link, busy_node));
    return moved;
}

static bool arm(void *state) {
    verbs_listener *listener = state;
    VERBS_EACH_NIC(nic, listener->ports.nics) {
        rt_verbs_iface_arm(listener->ifaces[nic]);
    }
    return rt_list_empty(&listener->busy_links);
}

static void commit(rt_connection *connection) {
    VERBS_EACH_QP(qp, (verbs_link *)connection->state) {
        rt_verbs_qp_commit(qp);
    }
}

static size_t pack_key(rt_connection *connection, rt_memory *memory,
                       uint8_t packed[RT_MAX_PACKED_KEY]) {
    const verbs_listener *listener = connection->listener;
    verbs_key key;
    return rt_verbs_describe_memory(memory, listener->ports.nics, &key)
               ? rt_verbs_encode_key(&key, packed)
               : 0;
}

static void *unpack_key(rt_connection *connection, const uint8_t *packed, size_t bytes) {
    (void)connection;
    verbs_key *key = malloc(sizeof *key);
    if (key && rt_verbs_decode_key(packed, bytes, key))
        return key;
    free(key);
    return NULL;
}

const rt_provider_ops rt_verbs_provider = {
    .id = RT_PROVIDER_VERBS,
    .reaches_devices = true,
    .copies_output = true,
    .confirms_delivery = true,
    .work_bytes = sizeof(verbs_work),
    .check = check,
    .listen = open_listener,
    .close = close_listener,
    .connect = rt_cm_connect,
    .start = rt_verbs_start,
    .halt = rt_verbs_halt,
    .send = rt_verbs_send,
    .poll = rt_verbs_poll,
    .arm = arm,
    .post = rt_verbs_post,
    .commit = commit,
    .cancel = rt_verbs_cancel,
    .pack_key = pack_key,
    .unpack_key = unpack_key,
    .free_key = free,
    .revoke_key = rt_verbs_revoke_key,
    .add_memory = rt_verbs_add_memory,
    .remove_memory = rt_verbs_remove_memory,
};
