/* The store's IP addresses: resolving them, and routing to them. */
#ifndef MC_LEAVES_STORE_ADDRESS_H
#define MC_LEAVES_STORE_ADDRESS_H

#include "leaves/store/launcher.h"

#include <rt/net.h>

/* Ports do not count. */
bool mc_addresses_have(const rt_net_addresses *addresses, const rt_net_address *address);

/* It resolves no name: a host's own name may resolve to loopback on that host, and still reach it
 * from other hosts. */
bool mc_names_loopback(const char *host);

/* Returns NULL, or why there is no address. */
const char *mc_resolve(const char *host, rt_net_addresses *addresses);

/* "this host" for the all-zero address of a client on the Unix socket. */
mc_strbuf mc_address_str(const rt_net_address *address);

/* Finds this host's address on the route to one of `remote`, loopback aside. Sends nothing. */
bool mc_route_to(const rt_net_addresses *remote, rt_net_address *local);

/* Whether the address is one of this host's, or the wildcard. Then `own` is where it leads. */
bool mc_address_is_own(const rt_net_address *address, rt_net_address *own);

#endif
