#include "core/comm.h"

#include "leaves/util/sleep.h"

#include <stdlib.h>
#include <string.h>

void mc_comm_init(mc_comm *comm, const mc_config *config, mc_process *process) {
    pthread_mutex_init(&comm->lock, NULL);
    pthread_mutex_init(&comm->fault_lock, NULL);
    atomic_init(&comm->references, 1);
    rt_list_init(&comm->callbacks);
    comm->fork_generation = rt_fork_generation;
    comm->process = process;
    comm->timeout = config->timeout;
    comm->kernels = config->kernels;
    memcpy(comm->name, config->name, sizeof comm->name);
    comm->recorder.opened_tick = mc_ticks();
    comm->recorder.opened_at = rt_monotonic();
}

mc_status mc_comm_open_recorder(mc_comm *comm) {
    mc_waits *waits = &comm->waits;
    comm->recorder.ring = malloc(MC_RING_ENTRIES * sizeof(mc_entry));
    waits->for_rank = calloc((size_t)comm->size, sizeof *waits->for_rank + sizeof *waits->awaited);
    if (!comm->recorder.ring || !waits->for_rank)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for the flight recorder of \"%s\"",
                       comm->name);
    waits->awaited = (bool *)(waits->for_rank + comm->size);
    return MC_OK;
}

mc_status mc_comm_open_shared(mc_comm *comm, mc_shared *shared) {
    const mc_topology *topology = &comm->topology;
    comm->local_rank = topology->local_of[comm->rank];
    comm->local_size = mc_topology_count(topology, topology->host_of[comm->rank]);
    comm->shared = shared;
    comm->peers = calloc((size_t)comm->local_size, sizeof(mc_peer *));
    return comm->peers ? MC_OK
                       : mc_fail(MC_OUT_OF_MEMORY, "out of memory for a communicator of %d ranks",
                                 comm->local_size);
}

void mc_comm_close(mc_comm *comm) {
    for (int local = 0; comm->peers && local < comm->local_size; local++)
        mc_peer_release(comm->peers[local]);
    free(comm->peers);
    for (int queue = 0; queue < MC_MAX_QUEUES; queue++)
        rt_table_free(&comm->timers[queue].by_tick);
    free(comm->recorder.ring);
    free(comm->waits.for_rank);
    mc_topology_free(&comm->topology);
}

void mc_comm_release(mc_comm *comm) {
    if (atomic_fetch_sub_explicit(&comm->references, 1, memory_order_acq_rel) != 1)
        return;
    pthread_mutex_destroy(&comm->lock);
    pthread_mutex_destroy(&comm->fault_lock);
    free(comm);
}

void mc_comm_pause(mc_comm *comm, int64_t nanoseconds) {
    pthread_mutex_unlock(&comm->lock);
    mc_sleep(nanoseconds);
    mc_comm_lock(comm);
}

void mc_comm_refuse(const mc_comm *comm, const char *function) {
    if (!comm)
        mc_fail(MC_INVALID_ARGUMENT, "%s: comm is NULL", function);
    else
        mc_fail(MC_INVALID_ARGUMENT,
                "%s on \"%s\": the communicator was inherited through fork; create a new one",
                function, comm->name);
}
