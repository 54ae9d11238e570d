#include "api/trace/observer.h"
#include "ops/coll/coll.h"

#include <string.h>

mc_counters mc_counters_of(mc_comm *comm) {
    const mc_recorder *recorder = &comm->recorder;
    mc_waits_settle(comm);
    return (mc_counters){.size = sizeof(mc_counters),
                         .calls = recorder->calls,
                         .collectives = comm->coll->next_call - MC_FIRST_CALL,
                         .failures = recorder->failures,
                         .input_bytes = recorder->input_bytes,
                         .output_bytes = recorder->output_bytes,
                         .waited = (double)comm->waits.total / 1e9};
}

mc_status mc_comm_counters(mc_comm *comm, mc_counters *counters) {
    enum {
        MAX_STRUCT = 4096
    };
    mc_status status = mc_comm_check(comm, "comm_counters");
    if (status != MC_OK)
        return status;
    if (!counters)
        return mc_fail(MC_INVALID_ARGUMENT, "comm_counters: counters is NULL");
    size_t size = counters->size;
    if (size < sizeof size || size > MAX_STRUCT || size % sizeof size != 0)
        return mc_fail(MC_INVALID_ARGUMENT,
                       "comm_counters: counters has size %zu: set its size field to "
                       "sizeof(mc_counters)",
                       size);
    mc_comm_lock(comm);
    mc_counters known = mc_counters_of(comm);
    pthread_mutex_unlock(&comm->lock);
    known.size = size;
    memset(counters, 0, size);
    memcpy(counters, &known, mc_min(size, sizeof known));
    return MC_OK;
}

mc_status mc_comm_waits(mc_comm *comm, double *seconds, size_t capacity) {
    mc_status status = mc_comm_check(comm, "comm_waits");
    if (status != MC_OK)
        return status;
    if (!seconds)
        return mc_fail(MC_INVALID_ARGUMENT, "comm_waits: seconds is NULL");
    if (capacity < (size_t)comm->size)
        return mc_fail(MC_INVALID_ARGUMENT,
                       "comm_waits on \"%s\": capacity %zu is less than the %d ranks", comm->name,
                       capacity, comm->size);
    mc_comm_lock(comm);
    mc_waits_settle(comm);
    for (int rank = 0; rank < comm->size; rank++)
        seconds[rank] = (double)comm->waits.for_rank[rank] / 1e9;
    pthread_mutex_unlock(&comm->lock);
    return MC_OK;
}
