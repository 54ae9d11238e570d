/* IP addresses, interfaces and non-blocking TCP sockets, for the providers and for comms' store. */
#ifndef RT_NET_H
#define RT_NET_H

#include <rt/settings.h>

#include <netinet/in.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef union rt_net_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} rt_net_address;

#define RT_NET_MAX_ADDRESSES 4

typedef struct rt_net_addresses {
    size_t count;
    rt_net_address at[RT_NET_MAX_ADDRESSES];
} rt_net_addresses;

/* ---- Addresses ---- */

bool rt_net_is_loopback(const rt_net_address *address);

/* Ports do not count. */
bool rt_net_same_host(const rt_net_address *one, const rt_net_address *other);

rt_net_address rt_net_with_port(const rt_net_address *address, uint16_t port);

/* Without the port, and without brackets. */
const char *rt_net_format_host(const rt_net_address *address, char text[INET6_ADDRSTRLEN]);

/* ---- Interfaces ---- */

/* Whether one of this host's interfaces has the address. */
bool rt_net_is_own(const rt_net_address *address);

/* Finds this host's address on the route to `remote`. Sends nothing. */
bool rt_net_route_to(const rt_net_address *remote, rt_net_address *local);

/* This host's addresses that the settings admit, best first, with port 0. Fails with
 * RT_NOT_SUPPORTED if it has none, and with RT_INVALID_ARGUMENT if the filter leaves none. */
rt_status rt_net_choose(const rt_settings *settings, rt_net_addresses *addresses);

/* Transports bound between these two calls advertise this local address first, or if it is a
 * loopback one, nothing else. Interfaces that MESHCOMMS_SOCKET_IFNAME names or excludes still win.
 * Pairs may overlap, and the latest address counts; NULL prefers none. */
void rt_net_prefer_begin(const struct sockaddr *address);
void rt_net_prefer_end(void);

/* ---- Sockets. They come from RT_OPEN, and have TCP_NODELAY. After a failure, *fd is -1. ---- */

enum {
    RT_LISTEN_DEFER_ACCEPT = 1, /* for clients that speak first */
    RT_LISTEN_REUSE_ADDRESS = 2,
    RT_LISTEN_BIND_TUNNEL = 4 /* on a point-to-point interface, take only what came through it */
};

/* Port 0 in `address` is replaced by the kernel's choice. Returns an errno. */
int rt_net_listen(rt_net_address *address, unsigned flags, int *fd);

/* RT_PENDING if no connection is waiting. */
rt_status rt_net_accept(int listener, int *fd, rt_net_address *from);

/* Begins to connect; the socket turns writable, or fails, once that has ended. Returns an errno. */
int rt_net_connect(const rt_net_address *address, int *fd);

#ifdef __cplusplus
}
#endif

#endif
