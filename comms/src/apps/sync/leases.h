/* Trainer 0's lease manager, which knows which servers read which snapshot.
 *
 * Only the newest version is granted, and only while nobody holds the other snapshot. So at most
 * one is ever held, and the trainers always have the other to write. A server waits at most for the
 * pulls under way, and for one publish. Requests run on the transport's
 * service thread, so they must not block. */
#ifndef MC_APPS_SYNC_LEASES_H
#define MC_APPS_SYNC_LEASES_H

#include "apps/sync/wire.h"

#include <pthread.h>

typedef struct mc_lease {
    uint64_t ticket, min_version;
    int64_t renewed_at;
    bool is_granted;
} mc_lease;

typedef struct mc_lease_manager {
    rt_transport *transport;
    mc_status_region *status_region;
    mc_lease_request request;
    rt_arrival arrival;

    pthread_mutex_t lock; /* guards the rest, and the replies */
    mc_lease *leases;
    size_t count, capacity;
    uint64_t replies;               /* given so far */
    uint64_t version, held_version; /* the newest, and that of the granted leases */
    int newest, held;               /* their snapshots */
    int deltas_wanted;              /* for so many more versions */
    bool is_open;                   /* the newest is not being overwritten */
    bool has_failed;
} mc_lease_manager;

/* The lease manager serves until the transport closes, and is freed after that. */
mc_status mc_leases_open(mc_lease_manager *manager, rt_transport *transport,
                         mc_status_region *status_region);
void mc_leases_free(mc_lease_manager *manager);

/* Returns the snapshot to write next, which is granted to nobody from now on. It may be the newest.
 */
int mc_leases_reserve(mc_lease_manager *manager, bool *wants_delta);

/* Every trainer has written it. */
void mc_leases_offer(mc_lease_manager *manager, int snapshot, uint64_t version);

/* There will be no more versions. */
void mc_leases_fail(mc_lease_manager *manager, const mc_error *error);

#endif
