/* What only the providers need beside <rt/net.h>. No name is ever resolved: a host's own name often
 * stands for 127.0.1.1, or for nothing. */
#ifndef RT_NET_NET_H
#define RT_NET_NET_H

#include <rt/net.h>

#include <net/if.h>

/* ---- address.c: "192.0.2.1:80" or "[2001:db8::1]:80", and lists of them with commas ---- */

#define RT_NET_TEXT_BYTES (INET6_ADDRSTRLEN + sizeof "[]:65535" - 1)
#define RT_NET_LIST_BYTES (RT_NET_MAX_ADDRESSES * RT_NET_TEXT_BYTES)

const char *rt_net_format(const rt_net_address *address, char text[RT_NET_TEXT_BYTES]);
void rt_net_format_list(const rt_net_addresses *addresses, char list[RT_NET_LIST_BYTES]);

/* `list` is untrusted. Fails with RT_INVALID_ARGUMENT. */
rt_status rt_net_parse_list(const char *list, rt_net_addresses *addresses);

/* ---- preference.c: the address given to rt_net_prefer_begin ---- */

bool rt_net_is_preferred(const struct sockaddr *address);

/* ---- interfaces.c ---- */

/* MESHCOMMS_SOCKET_IFNAME's syntax, which is NCCL's: "eth,ib" admits names that start so, "=eth0"
 * exact names, and a leading "^" all others. An empty filter admits everything. */
bool rt_net_filter_admits(const char *filter, const char *name);

/* Finds an interface that has the address and all of the IFF_ `flags`. */
bool rt_net_find_interface(const rt_net_address *address, unsigned flags, char name[IF_NAMESIZE]);

/* Moves a peer's addresses that lie in one of our subnets to the front, and those that are also our
 * own to the back: two hosts often give their private bridges the same one. */
void rt_net_prefer_near(rt_net_addresses *addresses);

/* ---- socket.c ---- */

/* The shortest round trip that the kernel has seen lately, in nanoseconds, or 0. */
int64_t rt_net_round_trip(int fd);

/* Where the system's congestion control is BBR, sockets start with Reno. This gives BBR back to a
 * connection that leaves the data centre, where Reno would take long to recover from a loss. */
void rt_net_restore_bbr_if_far(int fd);

/* Has the kernel fail an idle connection whose other host has not answered for `seconds`. */
void rt_net_keep_alive(int fd, double seconds);

/* The same test for a connection with data under way, which the kernel would keep for a quarter of
 * an hour. A peer that is merely stopped is not silent: its kernel still answers. */
bool rt_net_is_silent(int fd, double seconds);

/* Fails with the reason why a connection has ended: an errno, or 0 if the peer has closed it. */
rt_status rt_net_explain_end(int error);

#endif
