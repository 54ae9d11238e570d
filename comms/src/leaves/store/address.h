/* The store's IP addresses: resolving them, routing to them, and listening on them. */
#ifndef MC_LEAVES_STORE_ADDRESS_H
#define MC_LEAVES_STORE_ADDRESS_H

#include "leaves/store/launcher.h"

#include <rt/net.h>

#define MC_MAX_ADDRESSES RT_NET_MAX_ADDRESSES

typedef rt_net_address mc_address;
typedef rt_net_addresses mc_addresses;

bool mc_address_is_loopback(const mc_address *address);

/* Ports do not count. */
bool mc_addresses_have(const mc_addresses *addresses, const mc_address *address);

/* Looks nothing up: a host's own name may resolve to loopback there, and yet reach it from afar. */
bool mc_names_loopback(const char *host);

/* Returns NULL, or why there is no address. */
const char *mc_resolve(const char *host, mc_addresses *addresses);

mc_strbuf mc_address_str(const mc_address *address);

/* Finds this host's address on the route to one of `remote`, loopback aside. Sends nothing. */
bool mc_route_to(const mc_addresses *remote, mc_address *local);

/* Whether the address is one of this host's, or the wildcard. Then `own` is where it leads. */
bool mc_address_is_own(const mc_address *address, mc_address *own);

/* These give a socket that does not block and that a forked child closes, or -1 and errno. */
int mc_tcp_connect(const mc_address *address, uint16_t port);
int mc_tcp_listen(const mc_address *address, uint16_t port);

#endif
