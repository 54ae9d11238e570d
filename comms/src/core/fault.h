/* The fault state. A communicator breaks once, on all ranks of a host together, and the first error
 * stands. The network path passes it on to other hosts. None of this needs the lock. */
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

/* After reading a peer's own buffer: whether the peer may have given it up meanwhile. A rank breaks
 * the communicator before it returns an error, so a read that saw later bytes sees the fault. */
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

/* Because rank `source` sends another count than this rank expects. */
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

/* Who hears of a fault before the program does: dumps and hooks. */
typedef struct mc_fault_listener {
    bool (*is_listening)(const mc_comm *comm);
    void (*notify)(mc_comm *comm); /* without the lock, and possibly many times */
} mc_fault_listener;

/* The error is about to reach the program, so the listener is told, which may change this thread's
 * last error. The second form releases the lock meanwhile. */
void mc_notice_fault(mc_comm *comm);
void mc_notice_fault_locked(mc_comm *comm);

/* Returns the error of a broken communicator to the program. */
mc_status mc_comm_raise(mc_comm *comm) __attribute__((cold));

/* This rank cannot make a collective that its peers will make, for the reason in this thread's last
 * error. That breaks the communicator, or the peers would take its next call for this one. */
mc_status mc_comm_drop_out(mc_comm *comm, mc_status status, const char *function);

/* The same for a failure that would leave it intact, but that peers cannot go on after. The error
 * stays as it is, with its culprits; one with none blames this rank. */
mc_status mc_comm_give_up(mc_comm *comm, mc_status status, const char *function);

#endif
