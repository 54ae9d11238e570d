/* Finds the ranks that a collective still needs, but that are gone. */
#include "ops/diagnose/diagnose.h"

#include "paths/shm/counts.h"

#define FIRST_QUERY_NS (100 * MC_MILLISECOND)
#define WATCH_NS (400 * MC_MILLISECOND) /* a shorter wait is not worth new connections */
#define MAX_ALL_WATCHED 16              /* in a job up to this size, each rank watches all */
#define SUCCESSORS_WATCHED 2            /* by each rank of a larger job */
#define MAX_EXAMINED 16                 /* the most gone ranks that one check examines */

/* Adds the local ranks that have not completed that exchange. */
static void add_unfinished(const mc_shm *shm, uint64_t call, bool only_gone, mc_ranks *ranks) {
    for (int member = 0; member < shm->size; member++)
        if (member != shm->rank && (!only_gone || mc_shm_presence(shm, member) != MC_PRESENT) &&
            atomic_load(&shm->header->ctrls[member].journal.completed) <= call)
            mc_ranks_add(ranks, shm->members[member]);
}

static mc_ranks awaited_by(const mc_comm *comm, const mc_exchange *exchange, bool only_gone) {
    mc_ranks awaited = {{0}};
    const mc_executor *executor = comm->executor;
    if (!comm->port)
        add_unfinished(comm->shm, exchange->call, only_gone, &awaited);
    else
        mc_executor_awaited(executor, &awaited);
    if (executor->in_host_step)
        add_unfinished(comm->shm, executor->host_step.call, only_gone, &awaited);
    return awaited;
}

/* ---- Across hosts, a rank may be gone while the call waits for another that is merely late.
 * That is a fault only if it had not finished the call, since it is free to exit after that. ----
 */

/* Connects to the next ranks, since only a connection can tell that a remote rank is gone. */
static void watch_successors(mc_comm *comm) {
    int count = comm->size <= MAX_ALL_WATCHED ? comm->size - 1 : SUCCESSORS_WATCHED;
    for (int distance = 1; distance <= count; distance++)
        if (!mc_is_local(comm, (comm->rank + distance) % comm->size))
            mc_port_connect(comm->port, (comm->rank + distance) % comm->size);
}

static mc_ranks find_gone(mc_comm *comm, int64_t now) {
    mc_ranks gone = {{0}};
    for (int rank = 0; rank < comm->size; rank++)
        if (mc_presence_of(comm, rank) != MC_PRESENT)
            mc_ranks_add(&gone, rank);
    if (mc_ranks_count(&gone) != comm->diagnosis->gone) {
        comm->diagnosis->gone = mc_ranks_count(&gone);
        comm->diagnosis->gone_at = now;
        if (!comm->diagnosis->queried_all_at)
            comm->diagnosis->next_query = 0;
    }
    return gone;
}

static void add_needed_later(const mc_comm *comm, mc_ranks *needed) {
    size_t host_steps = mc_executor_foresee(comm->executor, needed);
    if (host_steps)
        add_unfinished(comm->shm, atomic_load(&comm->shm->ctrl->journal.posted) + host_steps - 1,
                       true, needed);
}

/* Whether `reader` cannot finish the call before `source` has begun it. False if in doubt. */
static bool depends_on(const mc_exchange *exchange, int reader, int source) {
    const mc_signature *signature = &exchange->signature;
    mc_shape shape = mc_shape_of(signature->kind);
    if (signature->kind == MC_BARRIER)
        return true;
    if (mc_kind_pairs_counts(signature->kind))
        return false;
    if (shape.reduces && shape.per_peer)
        return mc_block(&exchange->in, reader).bytes > 0;
    if (shape.collects && !shape.per_peer && !shape.to_root)
        return mc_block(&exchange->out, source).bytes > 0;
    return signature->count > 0 && (!shape.to_root || reader == signature->root) &&
           (!shape.from_root || source == signature->root);
}

/* Adds to `needed` the ranks of `gone` that cannot have finished the call, because a rank that they
 * depend on has not begun it. Adds to `asked` the ranks whose journals could show that. */
static void add_proven_unfinished(const mc_comm *comm, const mc_exchange *exchange,
                                  const mc_ranks *gone, mc_ranks *needed, mc_ranks *asked) {
    int examined = 0;
    for (int lost = 0; lost < comm->size && examined < MAX_EXAMINED; lost++) {
        examined += mc_ranks_has(gone, lost);
        for (int rank = 0; mc_ranks_has(gone, lost) && rank < comm->size; rank++) {
            if (mc_ranks_has(gone, rank) || !depends_on(exchange, lost, rank))
                continue;
            if (comm->size <= MC_MAX_ASKED || mc_port_find(comm->port, rank))
                mc_ranks_add(asked, rank);
            const mc_journal *journal = mc_journal_since(comm, rank, comm->diagnosis->gone_at);
            if (journal && atomic_load(&journal->posted) <= exchange->call)
                mc_ranks_add(needed, lost);
        }
    }
}

static void look_across_hosts(mc_comm *comm, const mc_exchange *exchange, int64_t now,
                              mc_ranks *needed) {
    const mc_diagnosis *diagnosis = comm->diagnosis;
    if (now - diagnosis->since >= WATCH_NS)
        watch_successors(comm);
    /* Ranks that disagree may have chosen schedules in which they never send to each other. */
    mc_ranks asked = awaited_by(comm, exchange, false);
    mc_ranks gone = find_gone(comm, now);
    if (diagnosis->gone) {
        add_needed_later(comm, needed);
        add_proven_unfinished(comm, exchange, &gone, needed, &asked);
    }
    if (!diagnosis->blame_due && !diagnosis->queried_all_at)
        mc_query(comm, &asked, FIRST_QUERY_NS + (now - diagnosis->since) / 4);
}

void mc_diagnose_collective(mc_comm *comm, const mc_exchange *exchange, int64_t now) {
    mc_diagnosis *diagnosis = comm->diagnosis;
    if (diagnosis->call != exchange->call) {
        diagnosis->call = exchange->call;
        diagnosis->since = now;
        diagnosis->next_query = now + FIRST_QUERY_NS;
        diagnosis->queried_all_at = 0;
    }
    mc_ranks needed = awaited_by(comm, exchange, true);
    /* A call that was queued until this moment has no schedule yet. */
    if (comm->port && exchange->phase != MC_PHASE_POST)
        look_across_hosts(comm, exchange, now, &needed);
    mc_diagnose_signatures(comm, false);
    if (!comm->port)
        mc_counts_check(comm->shm, exchange);

    bool any_gone = false;
    for (int rank = 0; rank < comm->size; rank++)
        any_gone |= mc_ranks_has(&needed, rank) && mc_presence_of(comm, rank) != MC_PRESENT;
    if (!any_gone)
        return;
    /* An unreported mismatch goes first, since it is probably why the rank has gone. */
    mc_diagnose_signatures(comm, true);
    mc_break_if_gone(comm, &needed, mc_exchange_str(comm, exchange).text);
}
