/* All that watches a communicator: its recorder, wait times, hooks and dumps. */
#ifndef MC_API_TRACE_OBSERVER_H
#define MC_API_TRACE_OBSERVER_H

#include "core/recorder.h"

/* How long calls have stood still, and for whom. */
typedef struct mc_waits {
    int64_t since;  /* when they were last seen so, with no progress after; otherwise 0 */
    bool is_listed; /* whether that has lasted long enough to count */
    int64_t total;
    int64_t *for_rank;
    bool *awaited; /* for each rank */
} mc_waits;

/* Under the communicator's lock, unless a field says otherwise. */
typedef struct mc_observer {
    atomic_bool has_hooks;
    mc_recorder recorder;
    mc_waits waits;
    rt_list hooks;
    uint64_t hooks_added, events;
    int *global_ranks; /* NULL: each rank's own number */

    /* Taken before the communicator's lock, so that an older dump never replaces a newer one. */
    pthread_mutex_t dump_lock;
    atomic_bool owes_dump; /* if it breaks */

    /* Under the watcher's lock. */
    rt_list watched;
    bool was_seen_broken;
} mc_observer;

/* ---- observer.c ---- */

void mc_observer_init(mc_observer *observer);

/* Once the communicator knows its size. */
mc_status mc_observer_open(mc_comm *comm);

/* Gives a child, whose size and parent ranks are known, its global ranks. No lock is held. */
mc_status mc_observer_inherit(mc_comm *child, const mc_comm *parent);

/* Before any other part of the communicator is freed. */
void mc_observer_close(mc_comm *comm);

/* A broken communicator's error is about to reach the program: writes the dump, and runs the hooks
 * that have not heard of it. Either may change this thread's last error. The second form is for a
 * caller that holds the lock, which it lets go meanwhile. */
void mc_notice_fault(mc_comm *comm);
void mc_notice_fault_locked(mc_comm *comm);

/* ---- waits.c. The caller holds the lock. ---- */

/* Adds the ranks that a pending call is waiting for. A receive from any rank adds none. */
void mc_awaited_by_collective(const mc_comm *comm, const mc_request *request, mc_ranks *awaited);
void mc_awaited_by_batch(const mc_comm *comm, const mc_request *request, mc_ranks *awaited);
void mc_awaited_by_transfer(const mc_comm *comm, const mc_request *request, mc_ranks *awaited);

/* Nothing moves, and this thread is about to yield its core or sleep. */
void mc_waits_look(mc_comm *comm, int64_t now, bool will_sleep);

/* Brings the times up to the present. */
void mc_waits_settle(mc_comm *comm);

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
