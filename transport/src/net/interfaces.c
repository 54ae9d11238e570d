/* Which of this host's addresses to advertise to peers, and which of a peer's to try first. */
#include "net/net.h"

#include <errno.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <string.h>

#define BRIDGES "docker,br-,virbr,veth,cni,podman,lxc,lxd"
#define UNLISTED (-1)

/* Where `name` stands in a list without its "^". */
static int position_in(const char *list, const char *name) {
    bool exact = *list == '=';
    list += exact;
    for (int position = 0; *list; position++) {
        size_t length = strcspn(list, ",");
        if (length > 0 && strncmp(name, list, length) == 0 && (!exact || name[length] == '\0'))
            return position;
        list += length + (list[length] == ',');
    }
    return UNLISTED;
}

static bool names_its_choice(const char *filter) {
    return *filter != '\0' && *filter != '^';
}

bool rt_net_filter_admits(const char *filter, const char *name) {
    if (names_its_choice(filter))
        return position_in(filter, name) != UNLISTED;
    return *filter == '\0' || position_in(filter + 1, name) == UNLISTED;
}

static const uint8_t *host_bytes(const struct sockaddr *address, size_t *length) {
    const rt_net_address *either = (const void *)address;
    *length = address->sa_family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr);
    return address->sa_family == AF_INET ? (const uint8_t *)&either->v4.sin_addr
                                         : either->v6.sin6_addr.s6_addr;
}

/* A link-local IPv6 address needs a scope, which means nothing on another host. */
static bool is_usable(const struct ifaddrs *entry) {
    const rt_net_address *address = (const void *)entry->ifa_addr;
    if (!address || !(entry->ifa_flags & IFF_UP))
        return false;
    return address->any.sa_family == AF_INET ||
           (address->any.sa_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr));
}

static bool in_subnet(const struct sockaddr *address, const struct sockaddr *own,
                      const struct sockaddr *mask) {
    if (address->sa_family != own->sa_family)
        return false;
    size_t length;
    const uint8_t *bits = host_bytes(mask, &length);
    const uint8_t *left = host_bytes(address, &length), *right = host_bytes(own, &length);
    for (size_t i = 0; i < length; i++)
        if ((left[i] ^ right[i]) & bits[i])
            return false;
    return true;
}

/* Only the best tier is advertised. What the user lists by name is all of one tier. */
static int tier_of(const struct ifaddrs *entry, const char *filter) {
    if (names_its_choice(filter))
        return 0;
    if (rt_net_is_preferred(entry->ifa_addr))
        return entry->ifa_flags & IFF_LOOPBACK ? -1 : 0;
    if (entry->ifa_flags & IFF_LOOPBACK)
        return 2;
    if (!(entry->ifa_flags & IFF_RUNNING))
        return 3;
    return position_in(BRIDGES, entry->ifa_name) != UNLISTED;
}

/* The interface of the default route, which is the likeliest to reach any peer; or "". */
static void find_main_interface(char name[IF_NAMESIZE]) {
    name[0] = '\0';
    FILE *routes = fopen("/proc/thread-self/net/route", "re");
    if (!routes)
        return;
    char line[256], candidate[IF_NAMESIZE], mask[9];
    while (!name[0] && fgets(line, sizeof line, routes))
        if (sscanf(line, "%15s %*s %*s %*s %*s %*s %*s %8s", candidate, mask) == 2 &&
            strcmp(mask, "00000000") == 0)
            memcpy(name, candidate, sizeof candidate);
    fclose(routes);
}

/* Lower is better: the user's order or the preferred address, then IPv4, then the main interface,
 * then InfiniBand. */
static int rank_of(const struct ifaddrs *entry, const char *filter, const char *main_interface) {
    if (!names_its_choice(filter) && rt_net_is_preferred(entry->ifa_addr))
        return -1;
    int position = names_its_choice(filter) ? position_in(filter, entry->ifa_name) : 0;
    return 8 * position + 4 * (entry->ifa_addr->sa_family != AF_INET) +
           2 * (strcmp(entry->ifa_name, main_interface) != 0) +
           (strncmp(entry->ifa_name, "ib", 2) != 0);
}

typedef struct ranking {
    rt_net_addresses list;
    int ranks[RT_NET_MAX_ADDRESSES];
} ranking;

/* Equal ranks keep their order, and the worst falls off the end. */
static void insert(ranking *best, const struct sockaddr *address, int rank) {
    size_t at = best->list.count;
    if (at < RT_NET_MAX_ADDRESSES)
        best->list.count++;
    else if (best->ranks[--at] <= rank)
        return;
    for (; at > 0 && best->ranks[at - 1] > rank; at--) {
        best->list.at[at] = best->list.at[at - 1];
        best->ranks[at] = best->ranks[at - 1];
    }
    best->ranks[at] = rank;
    memset(&best->list.at[at], 0, sizeof(rt_net_address));
    memcpy(&best->list.at[at], address,
           address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(rt_net_address));
}

static rt_status explain_no_choice(const struct ifaddrs *entries, const char *filter) {
    char names[256] = "";
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
        size_t used = strlen(names);
        if (is_usable(entry) && position_in(names, entry->ifa_name) == UNLISTED)
            snprintf(names + used, sizeof names - used, "%c%s", used ? ',' : '=', entry->ifa_name);
    }
    if (!names[0])
        return rt_fail(RT_NOT_SUPPORTED, "no network interface is up and has an address (for one "
                                         "host, `ip link set lo up` is enough)");
    return rt_fail(RT_INVALID_ARGUMENT,
                   "MESHCOMMS_SOCKET_IFNAME is \"%s\", which admits none of the interfaces that "
                   "are up and have an address: %s",
                   filter, names + 1);
}

rt_status rt_net_choose(const rt_settings *settings, rt_net_addresses *addresses) {
    struct ifaddrs *entries;
    if (getifaddrs(&entries) != 0) {
        bool is_shortage = errno == EMFILE || errno == ENFILE || errno == ENOMEM;
        rt_status status = rt_fail_errno(errno, "cannot list the network interfaces");
        return is_shortage ? status : RT_NOT_SUPPORTED;
    }
    const char *filter = settings->socket_ifname;
    char main_interface[IF_NAMESIZE];
    find_main_interface(main_interface);
    ranking best = {0};
    int best_tier = INT32_MAX;
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
        if (!is_usable(entry) || !rt_net_filter_admits(filter, entry->ifa_name))
            continue;
        int tier = tier_of(entry, filter);
        if (tier < best_tier) {
            best_tier = tier;
            best.list.count = 0;
        }
        if (tier == best_tier)
            insert(&best, entry->ifa_addr, rank_of(entry, filter, main_interface));
    }
    *addresses = best.list;
    rt_status status = addresses->count > 0 ? RT_OK : explain_no_choice(entries, filter);
    freeifaddrs(entries);
    return status;
}

bool rt_net_find_interface(const rt_net_address *address, unsigned flags, char name[IF_NAMESIZE]) {
    struct ifaddrs *entries;
    if (getifaddrs(&entries) != 0)
        return false;
    const struct ifaddrs *entry = entries;
    while (entry && !((entry->ifa_flags & flags) == flags && entry->ifa_addr &&
                      rt_net_same_host(address, (const void *)entry->ifa_addr)))
        entry = entry->ifa_next;
    bool found = entry != NULL;
    if (found)
        snprintf(name, IF_NAMESIZE, "%s", entry->ifa_name);
    freeifaddrs(entries);
    return found;
}

bool rt_net_is_own(const rt_net_address *address) {
    char name[IF_NAMESIZE];
    return rt_net_find_interface(address, 0, name);
}

static int distance_to(const struct sockaddr *address, const struct ifaddrs *entries) {
    enum {
        NEIGHBOUR,
        ROUTED,
        OWN
    } distance = ROUTED;
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
        if (!is_usable(entry))
            continue;
        if (rt_net_same_host((const void *)address, (const void *)entry->ifa_addr))
            return OWN;
        if (entry->ifa_netmask && in_subnet(address, entry->ifa_addr, entry->ifa_netmask))
            distance = NEIGHBOUR;
    }
    return distance;
}

void rt_net_prefer_near(rt_net_addresses *addresses) {
    struct ifaddrs *entries;
    if (addresses->count < 2 || getifaddrs(&entries) != 0)
        return;
    ranking nearest = {0};
    for (size_t i = 0; i < addresses->count; i++)
        insert(&nearest, &addresses->at[i].any, distance_to(&addresses->at[i].any, entries));
    *addresses = nearest.list;
    freeifaddrs(entries);
}
