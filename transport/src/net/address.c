#include "net/net.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

bool rt_net_is_loopback(const rt_net_address *address) {
    if (address->any.sa_family == AF_INET)
        return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

bool rt_net_same_host(const rt_net_address *one, const rt_net_address *other) {
    if (one->any.sa_family != other->any.sa_family)
        return false;
    return one->any.sa_family == AF_INET
               ? one->v4.sin_addr.s_addr == other->v4.sin_addr.s_addr
               : IN6_ARE_ADDR_EQUAL(&one->v6.sin6_addr, &other->v6.sin6_addr);
}

rt_net_address rt_net_with_port(const rt_net_address *address, uint16_t port) {
    rt_net_address whole = *address;
    *(whole.any.sa_family == AF_INET ? &whole.v4.sin_port : &whole.v6.sin6_port) = htons(port);
    return whole;
}

const char *rt_net_format_host(const rt_net_address *address, char text[INET6_ADDRSTRLEN]) {
    if (address->any.sa_family == AF_INET6)
        inet_ntop(AF_INET6, &address->v6.sin6_addr, text, INET6_ADDRSTRLEN);
    else
        inet_ntop(AF_INET, &address->v4.sin_addr, text, INET6_ADDRSTRLEN);
    return text;
}

const char *rt_net_format(const rt_net_address *address, char text[RT_NET_TEXT_BYTES]) {
    char host[INET6_ADDRSTRLEN];
    rt_net_format_host(address, host);
    if (address->any.sa_family == AF_INET6)
        snprintf(text, RT_NET_TEXT_BYTES, "[%s]:%u", host, ntohs(address->v6.sin6_port));
    else
        snprintf(text, RT_NET_TEXT_BYTES, "%s:%u", host, ntohs(address->v4.sin_port));
    return text;
}

void rt_net_format_list(const rt_net_addresses *addresses, char list[RT_NET_LIST_BYTES]) {
    list[0] = '\0';
    for (size_t i = 0; i < addresses->count; i++) {
        char text[RT_NET_TEXT_BYTES];
        size_t used = strlen(list);
        snprintf(list + used, RT_NET_LIST_BYTES - used, "%s%s", i ? "," : "",
                 rt_net_format(&addresses->at[i], text));
    }
}

static bool parse_port(const char *text, in_port_t *port) {
    size_t digits = strspn(text, "0123456789");
    if (digits > 5 || text[digits] != '\0')
        return false;
    unsigned value = 0;
    for (size_t i = 0; i < digits; i++)
        value = value * 10 + (unsigned)(text[i] - '0');
    *port = htons((uint16_t)value);
    return value > 0 && value <= UINT16_MAX;
}

static bool parse(const char *start, size_t length, rt_net_address *address) {
    char text[RT_NET_TEXT_BYTES];
    if (length >= sizeof text)
        return false;
    memcpy(text, start, length);
    text[length] = '\0';
    char *colon = strrchr(text, ':');
    if (!colon || colon == text)
        return false;
    *colon = '\0';
    memset(address, 0, sizeof *address);
    if (text[0] == '[' && colon[-1] == ']') {
        colon[-1] = '\0';
        address->v6.sin6_family = AF_INET6;
        return inet_pton(AF_INET6, text + 1, &address->v6.sin6_addr) == 1 &&
               parse_port(colon + 1, &address->v6.sin6_port);
    }
    address->v4.sin_family = AF_INET;
    return inet_pton(AF_INET, text, &address->v4.sin_addr) == 1 &&
           parse_port(colon + 1, &address->v4.sin_port);
}

rt_status rt_net_parse_list(const char *list, rt_net_addresses *addresses) {
    for (addresses->count = 0; addresses->count < RT_NET_MAX_ADDRESSES;) {
        size_t length = strcspn(list, ",");
        if (!parse(list, length, &addresses->at[addresses->count++]))
            break;
        if (list[length] == '\0')
            return RT_OK;
        list += length + 1;
    }
    return rt_fail(RT_INVALID_ARGUMENT, "the address has a damaged list of IP addresses: pass the "
                                        "peer's rt_address whole and unchanged");
}
