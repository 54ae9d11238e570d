/* Trainer 0's account of which servers read which snapshot.
 *
 * Only the newest version is granted, and only while nobody holds the other snapshot. So at most
 * one is ever held, and the trainers always have the other to write. A server waits at most for the
 * pulls under way, and for one publish. Pleas are served on the transport's thread. */
#ifndef MC_APPS_SYNC_GATE_H
#define MC_APPS_SYNC_GATE_H

#include "apps/sync/wire.h"

#include <pthread.h>

typedef struct mc_lease {
    uint64_t ticket, min_version;
    int64_t heard_at;
    bool is_granted;
} mc_lease;

typedef struct mc_gate {
    rt_transport *transport;
    mc_noticeboard *noticeboard;
    mc_plea plea;
    rt_arrival arrival;

    pthread_mutex_t lock; /* guards the rest, and the answers */
    mc_lease *leases;
    size_t count, capacity;
    uint64_t answers;               /* given so far */
    uint64_t version, held_version; /* the newest, and that of the granted leases */
    int newest, held;               /* their snapshots */
    bool is_open;                   /* the newest is not being overwritten */
    bool has_failed;
} mc_gate;

/* The gate serves until the transport closes, and is freed after that. */
mc_status mc_gate_open(mc_gate *gate, rt_transport *transport, mc_noticeboard *noticeboard);
void mc_gate_free(mc_gate *gate);

/* Returns the snapshot to write next, which is granted to nobody from now on. */
int mc_gate_reserve(mc_gate *gate);

/* Every trainer has written it. */
void mc_gate_offer(mc_gate *gate, int snapshot, uint64_t version);

/* There will be no more versions. */
void mc_gate_fail(mc_gate *gate, const mc_error *error);

#endif
