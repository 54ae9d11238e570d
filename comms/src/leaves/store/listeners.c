#include "leaves/store/listeners.h"

#include <rt/system.h>

static void add(mc_listening *where, const rt_net_address *address, mc_listener_kind kind) {
    for (int i = 0; i < where->count; i++)
        if (rt_net_same_host(&where->at[i].address, address))
            return;
    where->at[where->count].address = *address;
    where->at[where->count++].kind = kind;
}

static void add_all(mc_listening *where, const rt_net_addresses *addresses, mc_listener_kind kind) {
    for (size_t i = 0; i < addresses->count; i++)
        add(where, &addresses->at[i], kind);
}

/* A host's own name may resolve to such an address on that host, and to another address on all
 * others. */
static bool is_of_narrow_scope(const rt_net_address *address) {
    return rt_net_is_loopback(address) ||
           (address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr));
}

/* This host's ends of the routes to `master`: the addresses themselves, unless NAT translates them.
 * Returns whether any is this host's own. */
static bool find_routes(const rt_net_addresses *master, rt_net_addresses *local) {
    bool is_own = false;
    *local = (rt_net_addresses){0};
    for (size_t i = 0; i < master->count; i++) {
        rt_net_address *end = &local->at[local->count];
        if (mc_address_is_own(&master->at[i], end)) {
            is_own = true;
            local->count += !is_of_narrow_scope(end);
        } else {
            local->count += mc_route_to(&(rt_net_addresses){1, {master->at[i]}}, end);
        }
    }
    return is_own;
}

static mc_status choose(const rt_settings *settings, rt_net_addresses *addresses) {
    return mc_from_transport(rt_net_choose(settings, addresses));
}

mc_status mc_listening_plan(const mc_launch *launch, const rt_settings *settings,
                            const rt_net_addresses *master, mc_listening *where) {
    *where = (mc_listening){0};
    rt_net_addresses routes, named;
    if (!launch->host[0]) {
        if (launch->port_count > 0 && choose(settings, &named) == MC_OK &&
            !rt_net_is_loopback(&named.at[0]))
            add_all(where, &named, MC_LISTENER_REFUSES);
        return MC_OK;
    }
    bool is_own = find_routes(master, &routes), has_route = routes.count > 0;
    /* A host's name often resolves to loopback or nothing there. Then the others must be able to
     * reach one of the addresses that the transports choose, since data will go to those. */
    rt_settings defaults = *settings;
    defaults.socket_ifname[0] = '\0';
    mc_status status = has_route ? MC_OK : choose(&defaults, &routes);
    named = routes;
    if (status == MC_OK && settings->socket_ifname[0])
        status = choose(settings, &named);
    if (status != MC_OK)
        return status;
    for (size_t i = 0; has_route && i < routes.count; i++)
        if (mc_addresses_have(&named, &routes.at[i]))
            where->served.at[where->served.count++] = routes.at[i];
    if (where->served.count == 0)
        where->served = named;
    add_all(where, &where->served, MC_LISTENER_SERVES);
    /* A rank of another user on this host cannot use the Unix socket, and connects by loopback. */
    bool stays_on_host = rt_net_is_loopback(&where->served.at[0]);
    for (size_t i = 0; i < master->count; i++) {
        const rt_net_address *address = &master->at[i];
        if (rt_net_is_loopback(address))
            add(where, address, MC_LISTENER_SERVES);
        else if (is_of_narrow_scope(address) && address->v6.sin6_scope_id && !stays_on_host)
            add(where, address, MC_LISTENER_REFERS);
    }
    if (stays_on_host)
        return MC_OK;
    add_all(where, &routes, MC_LISTENER_REFERS);
    where->is_address_foreign = has_route && !is_own;
    return MC_OK;
}

/* Returns an errno. An IPv6 address is not available while it is being checked for duplicates. */
static int listen_on(const mc_listening *where, uint16_t port, int *fds) {
    int error = EADDRNOTAVAIL, opened = 0;
    for (; opened < where->count && (error == 0 || error == EADDRNOTAVAIL); opened++) {
        rt_net_address address = rt_net_with_port(&where->at[opened].address, port);
        /* The connections of the job's last store may linger on the port. */
        int failure =
            rt_net_listen(&address, RT_LISTEN_REUSE_ADDRESS | RT_LISTEN_BIND_TUNNEL, &fds[opened]);
        if (failure != EADDRNOTAVAIL)
            error = failure;
    }
    while (error && opened > 0)
        rt_socket_close(fds[--opened]);
    return error;
}

mc_status mc_listening_open(const mc_listening *where, const mc_launch *launch, int *fds) {
    int error = where->count > 0 ? EADDRINUSE : 0;
    for (int i = 0; i < launch->port_count && error == EADDRINUSE; i++)
        error = listen_on(where, launch->ports[i], fds);
    if (!error)
        return MC_OK;
    mc_status status = mc_from_transport(
        rt_fail_errno(error, "the store cannot listen on %s", mc_launch_ports(launch).text));
    if (error != EADDRINUSE && error != EACCES)
        return status;
    return mc_fail(MC_INVALID_ARGUMENT, "%s (set %s to a free port, the same for every rank)",
                   rt_last_error(), launch->port_variable);
}
