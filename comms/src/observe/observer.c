#include "observe/observer.h"

#include "observe/hooks.h"

#include <stdlib.h>

void mc_observer_init(mc_observer *observer) {
    rt_list_init(&observer->hooks);
    rt_list_init(&observer->watched);
    pthread_mutex_init(&observer->dump_lock, NULL);
    observer->recorder.opened_tick = mc_ticks();
    observer->recorder.opened_at = rt_monotonic();
}

mc_status mc_observer_open(mc_comm *comm) {
    mc_observer *observer = &comm->observer;
    mc_waits *waits = &observer->waits;
    observer->recorder.ring = malloc(MC_RING_ENTRIES * sizeof(mc_entry));
    waits->for_rank = calloc((size_t)comm->size, sizeof *waits->for_rank + sizeof *waits->awaited);
    if (!observer->recorder.ring || !waits->for_rank)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for the flight recorder of \"%s\"",
                       comm->host.name);
    waits->awaited = (bool *)(waits->for_rank + comm->size);
    return comm->context->checks_nan ? mc_comm_check_nan(comm, true) : MC_OK;
}

void mc_observer_close(mc_comm *comm) {
    mc_observer *observer = &comm->observer;
    mc_watcher_remove(&comm->context->watcher, comm);
    mc_hooks_close(comm);
    free(observer->recorder.ring);
    free(observer->waits.for_rank);
    pthread_mutex_destroy(&observer->dump_lock);
}

static bool has_audience(const mc_observer *observer) {
    return atomic_load(&observer->owes_dump) || atomic_load(&observer->has_hooks);
}

void mc_notice_fault_locked(mc_comm *comm) {
    if (!has_audience(&comm->observer) || comm->closed)
        return;
    comm->visitors++;
    pthread_mutex_unlock(&comm->lock);
    mc_dump_fault(comm);
    mc_hooks_tell_broken(comm);
    mc_comm_lock(comm);
    comm->visitors--;
}

void mc_notice_fault(mc_comm *comm) {
    if (!has_audience(&comm->observer) || comm->fork_generation != rt_fork_generation)
        return;
    mc_comm_lock(comm);
    mc_notice_fault_locked(comm);
    pthread_mutex_unlock(&comm->lock);
}
