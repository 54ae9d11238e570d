/* The addresses that a port knows. If every rank held all, start-up would move O(n^2) bytes.
 *
 * The ranks are cut into equal blocks, and one rank of each, its replica, holds every address. The
 * others, its clients, start with those of the replicas and of their neighbours, and look up the
 * rest on first use. With as many replicas as ranks, there are no clients and no messages.
 *
 * Any replica will do for a lookup. Rank 0 is one, and the rest are drawn by the communicator's
 * random id, so that no pattern of failures is likely to take them all. A replica that leaves gives
 * the whole table to those of its clients that stay.
 *
 * Functions need the worker's lock, unless they say otherwise. */
#ifndef MC_PATHS_NET_DIRECTORY_H
#define MC_PATHS_NET_DIRECTORY_H

#include "leaves/topology/topology.h"
#include "paths/net/worker.h"

#include <rt/settings.h>

typedef struct mc_port mc_port;

typedef struct mc_directory_entry {
    char *address;         /* NULL if it is not known */
    rt_endpoint *endpoint; /* for the directory's own messages */
    bool is_wanted, has_left;
} mc_directory_entry;

typedef struct mc_directory {
    int replicas;
    char secret[RT_SETTING_TEXT];
    mc_directory_entry *entries; /* for each rank */
    uint64_t sealed;             /* messages so far */
    _Atomic uint32_t answers;    /* a futex */

    atomic_int missing;  /* addresses that are wanted */
    int block;           /* whose replica is asked */
    int tries, silences; /* since the last answer */
    int64_t retry_at, lost_since;
    atomic_bool is_lost; /* every replica has left or died */

    int64_t leaving_since, probe_at, flush_until;
} mc_directory;

/* ---- Who holds what. These need no lock. ---- */

/* For MESHCOMMS_ADDRESS_REPLICAS=auto. */
int mc_usual_replicas(int size);

int mc_replica_of(const mc_port *port, int block);
bool mc_is_replica(const mc_port *port, int rank);

/* The ranks at each power of two on either side, for `index` from 0; and then -1. */
static inline int mc_neighbour(int rank, int size, int index) {
    int distance = 1 << index / 2;
    return distance < size ? (rank + (index % 2 ? size - distance : distance)) % size : -1;
}

/* Addresses travel in lists. This writes an item, and returns its length. */
#define MC_MAX_LIST_ITEM (sizeof(uint16_t) + RT_MAX_ADDRESS)
size_t mc_list_address(char *to, int rank, const char *address);

/* ---- A directory's life. These need no lock. ---- */

/* Before the port can be found. False if out of memory. */
bool mc_directory_open(mc_port *port, int replicas, const char *secret);

/* After the port can no longer be found. */
void mc_directory_close(mc_port *port);

mc_status mc_directory_add(mc_port *port, int rank, const char *address);
mc_status mc_directory_add_list(mc_port *port, const char *list, size_t bytes);

/* Gives a child what it starts with. MC_PENDING while the parent is looking some of that up: call
 * it again when the parent's `answers` changes, or after a tick. If no replica is left, or after
 * the deadline, it blames ranks of the parent. */
mc_status mc_directory_inherit(mc_port *child, const mc_topology *topology, mc_port *parent,
                               const int *parent_ranks, int64_t deadline);

/* ---- Lookups ---- */

/* Gives the address to a connection that waits for it. False if out of memory. */
bool mc_directory_learn(mc_port *port, int rank, const char *address);

/* NULL until it is known, in which case a lookup is under way. */
const char *mc_directory_find(mc_port *port, int rank);

/* Turns to another replica if it is time to. Whoever waits for a lookup calls this every tick. */
void mc_directory_progress(mc_port *port);

/* `port` is NULL if it has closed. */
void mc_directory_arrive(mc_worker *worker, mc_port *port, const mc_active_header *header,
                         const rt_message *message);

/* A rank that leaves calls this until it returns true, which it does in bounded time. */
bool mc_directory_hand_over(mc_port *port);

#endif
