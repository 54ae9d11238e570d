/* Whom calls are waiting for, and for how long. */
#include "core/engine.h"

#include "leaves/config/tuning.h"

static void list_awaited(mc_comm *comm) {
    mc_ranks awaited = {{0}};
    MC_EACH_QUEUE(queue, comm) {
        /* Time spent waiting for a stream is charged to no rank. */
        if (queue->ops->poll)
            continue;
        if (queue->ops->awaited_by_all) {
            queue->ops->awaited_by_all(comm, &awaited);
            continue;
        }
        for (const rt_list *at = queue->requests.next; at != mc_queue_watched_end(queue);
             at = at->next)
            queue->ops->awaited(mc_request_at(at), &awaited);
    }
    for (int rank = 0; rank < comm->size; rank++)
        comm->waits.awaited[rank] = rank != comm->rank && mc_ranks_has(&awaited, rank);
}

static void charge(mc_comm *comm, int64_t now) {
    mc_waits *waits = &comm->waits;
    int64_t elapsed = now - waits->since;
    waits->since = now;
    waits->total += elapsed;
    for (int rank = 0; rank < comm->size; rank++)
        waits->for_rank[rank] += waits->awaited[rank] ? elapsed : 0;
}

void mc_waits_look(mc_comm *comm, int64_t now, bool will_sleep) {
    mc_waits *waits = &comm->waits;
    if (!mc_engine_has_calls(comm))
        return;
    if (!waits->since)
        waits->since = now;
    /* Listing the awaited ranks reads the peers' cache lines, which would slow a call that is about
     * to end. */
    if (!will_sleep && now - waits->since < MC_RELIST_NS)
        return;
    if (waits->is_listed)
        charge(comm, now);
    list_awaited(comm);
    waits->is_listed = true;
    charge(comm, now);
}

void mc_waits_settle(mc_comm *comm) {
    if (comm->waits.is_listed)
        charge(comm, rt_now());
}
