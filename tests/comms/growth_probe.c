#include "growth_probe.h"

#include "core/engine.h"

static _Thread_local uint64_t steps;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the compiler's name */
void __sanitizer_cov_trace_pc(void);

void __sanitizer_cov_trace_pc(void) {
    steps++;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

uint64_t steps_so_far(void) {
    return steps;
}

uint64_t steps_of_an_idle_tick(mc_comm *comm) {
    uint64_t before = steps;
    mc_comm_lock(comm);
    mc_engine_progress(comm, true);
    int64_t now = rt_now();
    mc_waits_look(comm, now, true);
    comm->next_tick = 0;
    mc_engine_tick(comm, now);
    pthread_mutex_unlock(&comm->lock);
    return steps - before;
}
