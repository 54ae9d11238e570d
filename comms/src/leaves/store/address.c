#include "leaves/store/address.h"

#include <rt/system.h>

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

static socklen_t length_of(const mc_address *address) {
    return address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6;
}

static mc_address with_port(const mc_address *address, uint16_t port) {
    mc_address whole = *address;
    *(whole.any.sa_family == AF_INET ? &whole.v4.sin_port : &whole.v6.sin6_port) = htons(port);
    return whole;
}

bool mc_address_is_loopback(const mc_address *address) {
    if (address->any.sa_family == AF_INET)
        return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

static bool is_same(const mc_address *one, const mc_address *other) {
    if (one->any.sa_family != other->any.sa_family)
        return false;
    return one->any.sa_family == AF_INET
               ? one->v4.sin_addr.s_addr == other->v4.sin_addr.s_addr
               : IN6_ARE_ADDR_EQUAL(&one->v6.sin6_addr, &other->v6.sin6_addr);
}

bool mc_addresses_have(const mc_addresses *addresses, const mc_address *address) {
    for (size_t i = 0; i < addresses->count; i++)
        if (is_same(&addresses->at[i], address))
            return true;
    return false;
}

bool mc_names_loopback(const char *host) {
    mc_address address = {.v4.sin_family = AF_INET};
    if (inet_pton(AF_INET, host, &address.v4.sin_addr) == 1)
        return mc_address_is_loopback(&address);
    address = (mc_address){.v6.sin6_family = AF_INET6};
    if (inet_pton(AF_INET6, host, &address.v6.sin6_addr) == 1)
        return mc_address_is_loopback(&address);
    return strcmp(host, "localhost") == 0;
}

const char *mc_resolve(const char *host, mc_addresses *addresses) {
    *addresses = (mc_addresses){0};
    struct addrinfo *found;
    int error = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (error)
        return gai_strerror(error);
    for (const struct addrinfo *at = found; at; at = at->ai_next)
        if (addresses->count < MC_MAX_ADDRESSES && at->ai_addrlen <= sizeof(mc_address))
            memcpy(&addresses->at[addresses->count++], at->ai_addr, at->ai_addrlen);
    freeaddrinfo(found);
    return addresses->count ? NULL : "it has no IP address";
}

mc_strbuf mc_address_str(const mc_address *address) {
    mc_strbuf str = {"this host"};
    if (address->any.sa_family == AF_INET)
        inet_ntop(AF_INET, &address->v4.sin_addr, str.text, sizeof str.text);
    if (address->any.sa_family == AF_INET6)
        inet_ntop(AF_INET6, &address->v6.sin6_addr, str.text, sizeof str.text);
    return str;
}

bool mc_route_to(const mc_addresses *remote, mc_address *local) {
    bool found = false;
    for (size_t i = 0; i < remote->count && !found; i++) {
        mc_address target = with_port(&remote->at[i], 1);
        socklen_t length = sizeof *local;
        int fd = socket(target.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
        if (fd < 0)
            continue;
        found = connect(fd, &target.any, length_of(&target)) == 0 &&
                getsockname(fd, &local->any, &length) == 0 && !mc_address_is_loopback(local);
        close(fd);
    }
    return found;
}

bool mc_address_is_own(const mc_address *address, mc_address *own) {
    mc_address wildcard = {.v6.sin6_family = address->any.sa_family};
    *own = with_port(address, 0);
    if (is_same(address, &wildcard))
        *own = (mc_address){.v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}};
    if (mc_address_is_loopback(own))
        return true;
    bool is_own = false;
    struct ifaddrs *entries;
    if (getifaddrs(&entries) != 0)
        return false;
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        is_own |= entry->ifa_addr && is_same(address, (const void *)entry->ifa_addr);
    freeifaddrs(entries);
    return is_own;
}

static bool set_option(int fd, int level, int option, int value) {
    return setsockopt(fd, level, option, &value, sizeof value) == 0;
}

/* Accepted sockets inherit the option from their listener. */
static int open_socket(int family) {
    int fd = RT_OPEN(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (fd >= 0)
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    return fd;
}

static int close_failed(int fd) {
    int error = errno;
    rt_socket_close(fd);
    errno = error;
    return -1;
}

int mc_tcp_connect(const mc_address *address, uint16_t port) {
    mc_address target = with_port(address, port);
    int fd = open_socket(target.any.sa_family);
    if (fd < 0 || connect(fd, &target.any, length_of(&target)) == 0 || errno == EINPROGRESS)
        return fd;
    return close_failed(fd);
}

/* Linux takes packets for any of its addresses on every interface, so a neighbour outside a tunnel
 * could reach the tunnel's address. Other interfaces may share a subnet, and must stay unbound.
 * Before Linux 5.7 this needs a privilege, and the store goes on without it. */
static void keep_to_tunnel(int fd, const mc_address *address) {
    struct ifaddrs *entries;
    if (getifaddrs(&entries) != 0)
        return;
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        if ((entry->ifa_flags & IFF_POINTOPOINT) && entry->ifa_addr &&
            is_same(address, (const void *)entry->ifa_addr))
            setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, entry->ifa_name,
                       (socklen_t)strlen(entry->ifa_name));
    freeifaddrs(entries);
}

int mc_tcp_listen(const mc_address *address, uint16_t port) {
    mc_address whole = with_port(address, port);
    int fd = open_socket(whole.any.sa_family);
    if (fd < 0)
        return fd;
    keep_to_tunnel(fd, address);
    /* The connections of the job's last store may linger on the port. */
    if (set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) &&
        bind(fd, &whole.any, length_of(&whole)) == 0 && listen(fd, MC_MAX_RANKS) == 0)
        return fd;
    return close_failed(fd);
}
