/* The fault state. A communicator breaks once, on all ranks of a host together, and only the first
 * error is kept. The network path passes it on to other hosts. None of this needs the lock. */
#ifndef MC_CORE_FAULT_H
#define MC_CORE_FAULT_H

#include "core/wake.h"

static inline bool mc_is_broken(const mc_comm *comm) {
    return atomic_load_explicit(&comm->shared->fault, memory_order_acquire) != 0;
}

/* The same, as a callback that tells a wait when to give up. */
static inline bool mc_comm_is_broken(const void *comm) {
    return mc_is_broken(comm);
}

/* After reading a peer's buffer in place: whether the peer may have reused it meanwhile. A rank
 * breaks the communicator before it returns an error, so a reader that saw reused bytes also sees
 * the fault. */
static inline bool mc_reads_are_invalid(const mc_comm *comm) {
    atomic_thread_fence(memory_order_acquire);
    return mc_is_broken(comm);
}

/* The error of a broken communicator. */
const mc_error *mc_fault_error(const mc_comm *comm);

/* ---- Breaking ---- */

void mc_break(mc_comm *comm, const mc_error *error);
void mc_break_with(mc_comm *comm, mc_status status, mc_ranks culprits, const char *format, ...)
    RT_PRINTF(4, 5);

/* For a failure of this rank itself, which this thread's last error describes. */
void mc_break_here(mc_comm *comm, mc_status status, const char *where);

void mc_break_out_of_memory(mc_comm *comm);

/* Breaks it because rank `source` sends a different count than this rank expects. */
void mc_break_counts(mc_comm *comm, const mc_stamp *call, int source, size_t sent_bytes,
                     size_t expected_bytes);

/* Passes the error of a broken communicator on to other hosts, if there are any. */
static inline void mc_spread_fault(mc_comm *comm) {
    if (comm->network.spread_fault)
        comm->network.spread_fault(comm);
}

/* Breaks it with `"dp" was aborted by rank 1`, followed by `how` and `reason`, and spreads that. */
void mc_comm_abort_with(mc_comm *comm, const char *how, const char *reason);

/* ---- Telling the program. The lock must not be held, unless a name says so. ---- */

/* What is notified of a fault before the program gets the error: dumps and hooks. */
typedef struct mc_fault_listener {
    bool (*is_listening)(const mc_comm *comm);
    void (*notify)(mc_comm *comm); /* without the lock, and possibly many times */
} mc_fault_listener;

/* Notifies the listener, just before the error is returned to the program. That may change this
 * thread's last error. The second form is called with the lock, and releases it meanwhile. */
void mc_notice_fault(mc_comm *comm);
void mc_notice_fault_locked(mc_comm *comm);

/* Returns the error of a broken communicator to the program. */
mc_status mc_comm_raise(mc_comm *comm) __attribute__((cold));

/* This rank cannot make a collective that its peers will make, for the reason in this thread's last
 * error. It breaks the communicator: otherwise the peers would match their call with this rank's
 * next one. */
mc_status mc_comm_drop_out(mc_comm *comm, mc_status status, const char *function);

/* The same for an error that would normally leave the communicator intact, but after which peers
 * cannot continue. The error keeps its text and culprits; if it has none, this rank is blamed. */
mc_status mc_comm_give_up(mc_comm *comm, mc_status status, const char *function);

#endif
