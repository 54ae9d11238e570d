/* Where the store listens for TCP: never on the wildcard address. */
#ifndef MC_LEAVES_STORE_LISTENERS_H
#define MC_LEAVES_STORE_LISTENERS_H

#include "leaves/store/address.h"

#define MC_MAX_LISTENERS (3 * RT_NET_MAX_ADDRESSES)

typedef enum mc_listener_kind {
    MC_LISTENER_LOCAL, /* the Unix socket */
    MC_LISTENER_SERVES,
    MC_LISTENER_REFERS, /* MASTER_ADDR leads here, but MESHCOMMS_SOCKET_IFNAME does not */
    MC_LISTENER_REFUSES /* tells another host that process 0 has a loopback MASTER_ADDR */
} mc_listener_kind;

typedef struct mc_listening {
    int count;
    struct {
        rt_net_address address;
        mc_listener_kind kind;
    } at[MC_MAX_LISTENERS];
    rt_net_addresses served; /* those of them to which a referral points */
    bool is_address_foreign; /* MASTER_ADDR is none of this host's addresses */
} mc_listening;

/* `master` is what MASTER_ADDR resolves to here, if anything. Opens nothing. */
mc_status mc_listening_plan(const mc_launch *launch, const rt_settings *settings,
                            const rt_net_addresses *master, mc_listening *where);

/* Takes the first of the job's ports that is free at all the addresses. An address that cannot be
 * bound yet gets -1, unless that leaves none. */
mc_status mc_listening_open(const mc_listening *where, const mc_launch *launch, int *fds);

#endif
