/* Whom calls are waiting for, and for how long. */
#include "core/engine.h"

#include "leaves/config/tuning.h"

/* Members that have not begun the call; failing those, members that have not finished it. */
static void add_members(const mc_host *host, const mc_exchange *exchange, mc_ranks *awaited) {
    int root = exchange->sources != MC_EVERYONE ? exchange->sources : exchange->readers;
    if (root != MC_EVERYONE && root != host->rank && exchange->phase != MC_PHASE_POST) {
        mc_ranks_add(awaited, host->members[root]);
        return;
    }
    bool any = false;
    for (int pass = 0; pass < 2 && !any; pass++) {
        for (int member = 0; member < host->size; member++) {
            const mc_journal *journal = &host->board->seats[member].journal;
            if (member == host->rank ||
                atomic_load(pass ? &journal->completed : &journal->posted) > exchange->call)
                continue;
            mc_ranks_add(awaited, host->members[member]);
            any = true;
        }
    }
}

void mc_awaited_by_collective(const mc_comm *comm, const mc_request *request, mc_ranks *awaited) {
    if (&request->node != comm->collectives.next)
        return;
    if (!comm->port) {
        add_members(&comm->host, &request->exchange, awaited);
    } else if (request->exchange.phase != MC_PHASE_POST) {
        mc_executor_awaited(&comm->executor, awaited);
        if (comm->executor.in_host_step)
            add_members(&comm->host, &comm->executor.host_step, awaited);
    }
}

void mc_awaited_by_batch(const mc_comm *comm, const mc_request *request, mc_ranks *awaited) {
    for (size_t i = 0; i < request->batch.count; i++) {
        const mc_part *part = &request->batch.parts[i];
        if (!part->done && part->message.peer != MC_ANY_SOURCE)
            mc_mail_awaited(&comm->mail, part, awaited);
    }
}

void mc_awaited_by_transfer(const mc_comm *comm, const mc_request *request, mc_ranks *awaited) {
    (void)comm;
    mc_ranks_add(awaited, request->transfer.peer);
}

static void list_awaited(mc_comm *comm) {
    mc_ranks awaited = {{0}};
    if (!rt_list_empty(&comm->collectives))
        mc_awaited_by_collective(comm, mc_request_at(comm->collectives.next), &awaited);
    for (const rt_list *at = comm->batches.next; at != &comm->batches; at = at->next)
        mc_awaited_by_batch(comm, mc_request_at(at), &awaited);
    for (const rt_list *at = comm->transfers.next; at != &comm->transfers; at = at->next)
        mc_awaited_by_transfer(comm, mc_request_at(at), &awaited);
    for (int rank = 0; rank < comm->size; rank++)
        comm->observer.waits.awaited[rank] = rank != comm->rank && mc_ranks_has(&awaited, rank);
}

static void charge(mc_comm *comm, int64_t now) {
    mc_waits *waits = &comm->observer.waits;
    int64_t elapsed = now - waits->since;
    waits->since = now;
    waits->total += elapsed;
    for (int rank = 0; rank < comm->size; rank++)
        waits->for_rank[rank] += waits->awaited[rank] ? elapsed : 0;
}

void mc_waits_look(mc_comm *comm, int64_t now, bool will_sleep) {
    mc_waits *waits = &comm->observer.waits;
    if (!mc_engine_has_calls(comm))
        return;
    if (!waits->since)
        waits->since = now;
    /* Listing pulls lines from the peers' caches, which would slow a call that is about to end. */
    if (!will_sleep && now - waits->since < MC_RELIST_NS)
        return;
    if (waits->is_listed)
        charge(comm, now);
    list_awaited(comm);
    waits->is_listed = true;
    charge(comm, now);
}

void mc_waits_settle(mc_comm *comm) {
    if (comm->observer.waits.is_listed)
        charge(comm, rt_now());
}
