/* Requests to the built-in store, from any number of threads. */
#ifndef MC_LEAVES_STORE_CLIENT_H
#define MC_LEAVES_STORE_CLIENT_H

#include "leaves/store/address.h"
#include "leaves/store/wire.h"

#include <pthread.h>

#define MC_IDLE_CONNECTIONS 8

typedef struct mc_store_client {
    mc_launch launch;
    unsigned fork_generation;

    pthread_mutex_t lock; /* guards the rest */
    rt_net_addresses addresses;
    const char *unresolved; /* why there are none */
    int64_t next_lookup;
    bool has_reached;
    int idle[MC_IDLE_CONNECTIONS], idle_count;
} mc_store_client;

/* Looks up the store's host, but does not connect yet. */
void mc_store_client_init(mc_store_client *client, const mc_launch *launch);
void mc_store_client_free(mc_store_client *client);

/* `value` is sent by a set, and filled by a get. Until the deadline, it waits for a store that it
 * has never reached, and a get for its key. If the store stays out of reach, the MC_TIMEOUT blames
 * rank 0. MC_PEER_FAILED means that the store was there, and is gone. */
mc_status mc_store_call(mc_store_client *client, mc_store_request *request, void *value,
                        int64_t deadline, mc_store_reply *reply);

#endif
