/* All that watches a communicator: its hooks and dumps. */
#ifndef MC_API_TRACE_OBSERVER_H
#define MC_API_TRACE_OBSERVER_H

#include "api/trace/watcher.h"
#include "core/engine.h"

/* Under the communicator's lock, unless a field says otherwise. */
typedef struct mc_observer {
    mc_comm *comm;
    mc_watcher *watcher;
    rt_list hooks;
    uint64_t hooks_added, events;
    int *global_ranks; /* NULL: each rank's own number */

    /* Taken before the communicator's lock, so that an older dump never replaces a newer one. */
    pthread_mutex_t dump_lock;
    atomic_bool owes_dump; /* a dump is still to be written if it breaks */

    /* Under the watcher's lock. */
    rt_list watched;
    bool was_seen_broken;
} mc_observer;

/* ---- observer.c ---- */

void mc_observer_init(mc_observer *observer, mc_comm *comm, mc_watcher *watcher);

/* Gives a child, whose size is known, its global ranks. No lock is held. */
mc_status mc_observer_inherit(mc_comm *child, const mc_comm *parent, const int *parent_ranks);

/* Before any other part of the communicator is freed. */
void mc_observer_close(mc_comm *comm);

/* ---- dump.c. No lock is held. ---- */

/* Into MESHCOMMS_TRACE_DIR. A failure is only logged. */
void mc_dump_or_warn(mc_comm *comm, const char *reason);

/* Returns once the one dump of a broken communicator has been written, by whichever thread. */
void mc_dump_fault(mc_comm *comm);

/* ---- snapshot.c. The caller holds the lock. ---- */

/* The text of a dump, which the caller frees. NULL if out of memory. */
char *mc_snapshot(mc_comm *comm, const char *reason, size_t *bytes);

/* ---- counters.c. The caller holds the lock. ---- */

mc_counters mc_counters_of(mc_comm *comm);

#endif
