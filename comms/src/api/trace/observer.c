#include "api/trace/observer.h"

#include "api/trace/hooks.h"

#include <stdlib.h>
#include <string.h>

static bool is_listening(const mc_comm *comm) {
    return atomic_load(&comm->observer->owes_dump) || atomic_load(&comm->has_hooks);
}

static void notify(mc_comm *comm) {
    mc_dump_fault(comm);
    mc_hooks_tell_broken(comm);
}

void mc_observer_init(mc_observer *observer, mc_comm *comm, mc_watcher *watcher) {
    static const mc_fault_listener listener = {is_listening, notify};
    observer->comm = comm;
    observer->watcher = watcher;
    rt_list_init(&observer->hooks);
    rt_list_init(&observer->watched);
    pthread_mutex_init(&observer->dump_lock, NULL);
    comm->observer = observer;
    comm->fault_listener = &listener;
}

static mc_status allocate_ranks(const mc_comm *comm, int **ranks) {
    *ranks = malloc((size_t)comm->size * sizeof **ranks);
    return *ranks ? MC_OK
                  : mc_fail(MC_OUT_OF_MEMORY, "out of memory for the global ranks of \"%s\"",
                            comm->name);
}

static void replace_global_ranks(mc_comm *comm, int *ranks) {
    mc_comm_lock(comm);
    free(comm->observer->global_ranks);
    comm->observer->global_ranks = ranks;
    pthread_mutex_unlock(&comm->lock);
}

mc_status mc_observer_inherit(mc_comm *child, const mc_comm *parent, const int *parent_ranks) {
    int *ranks;
    mc_status status = allocate_ranks(child, &ranks);
    if (!ranks)
        return status;
    mc_comm *locked = (mc_comm *)parent;
    mc_comm_lock(locked);
    const int *known = parent->observer->global_ranks;
    for (int rank = 0; rank < child->size; rank++)
        ranks[rank] = known ? known[parent_ranks[rank]] : parent_ranks[rank];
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
                             comm->name, rank, ranks[rank]);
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
    mc_observer *observer = comm->observer;
    mc_watcher_remove(comm->observer->watcher, comm);
    mc_hooks_close(comm);
    free(observer->global_ranks);
    pthread_mutex_destroy(&observer->dump_lock);
}
