/* Sleeping, and waking the sleepers of this host. None of this needs the lock.
 *
 * A sleeper reads its futex, sets its bit, looks for work once more, and then waits on the futex.
 * A publisher stores, fences, and wakes those whose bits it finds. So either the sleeper sees the
 * store, or the publisher sees the bit. */
#ifndef MC_CORE_WAKE_H
#define MC_CORE_WAKE_H

#include "core/comm.h"

typedef enum mc_sleeper {
    MC_SLEEPER_CALLER,    /* on mc_own_futex */
    MC_SLEEPER_BACKGROUND /* on its process's futex */
} mc_sleeper;

static inline _Atomic uint32_t *mc_own_futex(const mc_comm *comm) {
    return &comm->shared->ranks[comm->local_rank].futex;
}

void mc_announce_sleep(const mc_comm *comm, mc_sleeper sleeper);
void mc_wake_sleepers(const mc_comm *comm, int word, uint64_t bits);

static inline void mc_wake_all(const mc_comm *comm) {
    atomic_thread_fence(memory_order_seq_cst);
    for (int word = 0; word * 32 < comm->local_size; word++)
        if (atomic_load_explicit(&comm->shared->asleep[word], memory_order_relaxed))
            mc_wake_sleepers(comm, word, UINT64_MAX);
}

static inline void mc_wake_unfenced(const mc_comm *comm, int local) {
    uint64_t bits = UINT64_C(3) << (local % 32 * 2);
    if (atomic_load_explicit(&comm->shared->asleep[local / 32], memory_order_relaxed) & bits)
        mc_wake_sleepers(comm, local / 32, bits);
}

static inline void mc_wake(const mc_comm *comm, int local) {
    atomic_thread_fence(memory_order_seq_cst);
    mc_wake_unfenced(comm, local);
}

static inline void mc_wake_self(const mc_comm *comm) {
    mc_wake(comm, comm->local_rank);
}

#endif
