/* The IP addresses at which this host listens. */
#ifndef RT_INTERFACES_H
#define RT_INTERFACES_H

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

/* This host's addresses that the settings admit, best first, with port 0. Fails with
 * RT_NOT_SUPPORTED if it has none, and with RT_INVALID_ARGUMENT if the filter leaves none. */
rt_status rt_net_choose(const rt_settings *settings, rt_net_addresses *addresses);

#ifdef __cplusplus
}
#endif

#endif
