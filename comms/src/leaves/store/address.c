#include "leaves/store/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <string.h>

bool mc_addresses_have(const rt_net_addresses *addresses, const rt_net_address *address) {
    for (size_t i = 0; i < addresses->count; i++)
        if (rt_net_same_host(&addresses->at[i], address))
            return true;
    return false;
}

bool mc_names_loopback(const char *host) {
    rt_net_address address = {.v4.sin_family = AF_INET};
    if (inet_pton(AF_INET, host, &address.v4.sin_addr) == 1)
        return rt_net_is_loopback(&address);
    address = (rt_net_address){.v6.sin6_family = AF_INET6};
    if (inet_pton(AF_INET6, host, &address.v6.sin6_addr) == 1)
        return rt_net_is_loopback(&address);
    return strcmp(host, "localhost") == 0;
}

const char *mc_resolve(const char *host, rt_net_addresses *addresses) {
    *addresses = (rt_net_addresses){0};
    struct addrinfo *found;
    int error = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (error)
        return gai_strerror(error);
    for (const struct addrinfo *at = found; at; at = at->ai_next)
        if (addresses->count < RT_NET_MAX_ADDRESSES && at->ai_addrlen <= sizeof(rt_net_address))
            memcpy(&addresses->at[addresses->count++], at->ai_addr, at->ai_addrlen);
    freeaddrinfo(found);
    return addresses->count ? NULL : "it has no IP address";
}

mc_strbuf mc_address_str(const rt_net_address *address) {
    char text[INET6_ADDRSTRLEN];
    return mc_format("%s",
                     address->any.sa_family ? rt_net_format_host(address, text) : "this host");
}

bool mc_route_to(const rt_net_addresses *remote, rt_net_address *local) {
    for (size_t i = 0; i < remote->count; i++)
        if (rt_net_route_to(&remote->at[i], local) && !rt_net_is_loopback(local))
            return true;
    return false;
}

bool mc_address_is_own(const rt_net_address *address, rt_net_address *own) {
    rt_net_address wildcard = {.v6.sin6_family = address->any.sa_family};
    *own = rt_net_with_port(address, 0);
    if (rt_net_same_host(address, &wildcard))
        *own =
            (rt_net_address){.v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}};
    return rt_net_is_loopback(own) || rt_net_is_own(address);
}
