/* The server's end of its connections. Nothing here blocks, so no client can hold up another. */
#ifndef MC_LEAVES_STORE_SERVER_CONN_H
#define MC_LEAVES_STORE_SERVER_CONN_H

#include "leaves/store/claims.h"
#include "leaves/store/listeners.h"

typedef struct mc_store_conn mc_store_conn;

typedef struct mc_store_conns {
    const mc_launch *launch;
    int epoll;                      /* a connection's events carry a pointer to it */
    const rt_net_addresses *served; /* where a referral sends a client */
    mc_table table;
    mc_claims claims;
    rt_list pending;  /* in mid-handshake, oldest first */
    rt_list admitted; /* the longest idle first */
    size_t count;
    bool has_warned_of_secret, has_warned_of_shortage;
} mc_store_conns;

/* Logs this thread's last error, the first time. Clients see only that the store fails them. */
void mc_store_conns_warn(mc_store_conns *all);

/* Takes over `fd`. */
void mc_store_conn_open(mc_store_conns *all, int fd, mc_listener_kind via,
                        const rt_net_address *from);

/* Handles an event. It may free this connection, but no other. */
void mc_store_conn_serve(mc_store_conns *all, mc_store_conn *conn);

/* Closes an idle connection, to free its descriptor; false if all have only just been active. */
bool mc_store_conns_evict(mc_store_conns *all);

/* Closes the connections whose handshakes have timed out. */
void mc_store_conns_expire(mc_store_conns *all);

void mc_store_conns_free(mc_store_conns *all);

#endif
