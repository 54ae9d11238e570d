/* The thread that finishes asynchronous calls while their callers compute. It starts with the first
 * such call. Waking it costs more than most calls take, and their callers usually wait for them
 * anyway, so while calls keep coming it polls every MC_NAP_NS, and is not woken for each. */
#ifndef MC_CORE_BACKGROUND_H
#define MC_CORE_BACKGROUND_H

#include <meshcomms/comms.h>
#include <rt/list.h>
#include <rt/system.h>

typedef struct mc_background {
    _Atomic uint32_t *futex; /* shared with peers */
    pthread_mutex_t lock;    /* guards `added`, and starting the thread */
    rt_list added;
    pthread_t thread;
    atomic_bool started, stopping;
    atomic_bool is_asleep; /* it is sleeping for longer than MC_NAP_NS */
} mc_background;

static inline void mc_futex_signal(_Atomic uint32_t *futex) {
    atomic_fetch_add(futex, 1);
    rt_futex_wake_all(futex);
}

void mc_background_init(mc_background *background, _Atomic uint32_t *futex);
mc_status mc_background_start(mc_background *background);
void mc_background_stop(mc_background *background);

/* Has the thread look at the communicator within MC_NAP_NS, or at once. The caller holds its
 * lock. */
void mc_background_notify(mc_comm *comm, bool urgent);

#endif
