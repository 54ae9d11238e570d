#include "api/trace/observer.h"

#include "api/trace/hooks.h"

#include <stdlib.h>
#include <string.h>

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

static mc_status allocate_ranks(const mc_comm *comm, int **ranks) {
    *ranks = malloc((size_t)comm->size * sizeof **ranks);
    return *ranks ? MC_OK
                  : mc_fail(MC_OUT_OF_MEMORY, "out of memory for the global ranks of \"%s\"",
                            comm->host.name);
}

static void replace_global_ranks(mc_comm *comm, int *ranks) {
    mc_comm_lock(comm);
    free(comm->observer.global_ranks);
    comm->observer.global_ranks = ranks;
    pthread_mutex_unlock(&comm->lock);
}

mc_status mc_observer_inherit(mc_comm *child, const mc_comm *parent) {
    int *ranks;
    mc_status status = allocate_ranks(child, &ranks);
    if (!ranks)
        return status;
    mc_comm *locked = (mc_comm *)parent;
    mc_comm_lock(locked);
    const int *known = parent->observer.global_ranks;
    for (int rank = 0; rank < child->size; rank++)
        ranks[rank] = known ? known[child->parent_ranks[rank]] : child->parent_ranks[rank];
    pthread_mutex_unlock(&locked->lock);
    replace_global_ranks(child, ranks);
    return MC_OK;
}

mc_status mc_comm_set_global_ranks(mc_comm *comm, const int *ranks) {
    mc_status status = mc_comm_check(comm, "comm_set_global_ranks");
    for (int rank = 0; status == MC_OK && ranks && rank < comm->size; rank++)
        if (ranks[rank] < 0)
            status = mc_fail(MC_INVALID_ARGUMENT,
                             "comm_set_global_ranks on \"%s\": ranks[%d] is %d, not 0 or more",
                             comm->host.name, rank, ranks[rank]);
    int *copy = NULL;
    if (status == MC_OK && ranks)
        status = allocate_ranks(comm, &copy);
    if (copy)
        memcpy(copy, ranks, (size_t)comm->size * sizeof *copy);
    if (status == MC_OK)
        replace_global_ranks(comm, copy);
    return status;
}

void mc_observer_close(mc_comm *comm) {
    mc_observer *observer = &comm->observer;
    mc_watcher_remove(&comm->context->watcher, comm);
    mc_hooks_close(comm);
    free(observer->recorder.ring);
    free(observer->waits.for_rank);
    free(observer->global_ranks);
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
