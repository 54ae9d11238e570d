/* Naming the minority in a disagreement. */
#include "ops/diagnose/diagnose.h"

/* NULL if the rank is not known to have made that call, or its journal no longer holds it. */
static const mc_signature *signature_of(const mc_comm *comm, int rank, uint64_t call) {
    const mc_executor *executor = comm->executor;
    if (comm->port && rank == executor->mismatch_peer && call == executor->mismatch_stamp.call)
        return &executor->mismatch_stamp.signature;
    const mc_journal *journal = mc_journal_of(comm, rank);
    uint64_t end = journal ? atomic_load_explicit(&journal->posted, memory_order_acquire) -
                                 journal->history_lag
                           : 0;
    if (end <= call || end > call + MC_HISTORY)
        return NULL;
    return &journal->history[call % MC_HISTORY].signature;
}

/* Those of `ranks` that made the same call as `like`. */
static mc_ranks group_of(const mc_comm *comm, const mc_ranks *ranks, int like, uint64_t call) {
    mc_ranks group = {{0}};
    for (int rank = 0; rank < comm->size; rank++)
        if (mc_ranks_has(ranks, rank) &&
            mc_signature_equal(signature_of(comm, rank, call), signature_of(comm, like, call)))
            mc_ranks_add(&group, rank);
    return group;
}

static void blame_minority(mc_comm *comm, const mc_ranks *present, uint64_t call) {
    int leader = 0;
    mc_ranks majority = {{0}};
    for (int rank = 0; rank < comm->size; rank++) {
        if (!mc_ranks_has(present, rank) || mc_ranks_has(&majority, rank))
            continue;
        mc_ranks group = group_of(comm, present, rank, call);
        if (mc_ranks_count(&group) > mc_ranks_count(&majority)) {
            majority = group;
            leader = rank;
        }
    }
    int dissenter = 0;
    mc_ranks minority = {{0}};
    for (int rank = comm->size - 1; rank >= 0; rank--) {
        if (mc_ranks_has(present, rank) && !mc_ranks_has(&majority, rank)) {
            mc_ranks_add(&minority, rank);
            dissenter = rank;
        }
    }
    mc_ranks group = group_of(comm, &minority, dissenter, call);
    const mc_signature *usual = signature_of(comm, leader, call);
    const mc_signature *odd = signature_of(comm, dissenter, call);
    mc_strbuf others = {""};
    if (mc_ranks_count(&group) < mc_ranks_count(&minority))
        others = mc_format("; in all, %s differ", mc_ranks_str(&minority).text);
    mc_break_with(comm, MC_MISMATCH, minority, "%s: %s %s, %s %s (the %s must match%s)",
                  mc_call_str(comm->name, usual->kind, call).text, mc_ranks_str(&group).text,
                  mc_signature_difference(odd, usual).text, mc_ranks_str(&majority).text,
                  mc_signature_difference(usual, odd).text, mc_signature_field(usual, odd),
                  others.text);
}

/* Returns whether the ranks differ on the call. `present` gets the ranks that have made it. */
static bool differ_on(const mc_comm *comm, uint64_t call, mc_ranks *present) {
    const mc_signature *own = signature_of(comm, comm->rank, call);
    bool differ = false;
    *present = (mc_ranks){{0}};
    for (int rank = 0; rank < comm->size; rank++) {
        const mc_signature *signature = signature_of(comm, rank, call);
        if (signature) {
            mc_ranks_add(present, rank);
            differ |= !mc_signature_equal(signature, own);
        }
    }
    return differ;
}

/* Of the calls from `first` to `end` on which the ranks differ, the first that the most of them are
 * known to have made; or else `end`. The report of a rank that is ahead begins later than others,
 * and without it the wrong ranks could seem to be the majority. */
static uint64_t find_difference(const mc_comm *comm, uint64_t first, uint64_t end,
                                mc_ranks *present) {
    uint64_t found = end;
    *present = (mc_ranks){{0}};
    for (uint64_t call = first; call < end && mc_ranks_count(present) < comm->size; call++) {
        mc_ranks known;
        if (differ_on(comm, call, &known) && mc_ranks_count(&known) > mc_ranks_count(present)) {
            *present = known;
            found = call;
        }
    }
    return found;
}

/* The ranks' histories differ, but further back than their journals reach. */
static void blame_history(mc_comm *comm) {
    const mc_executor *executor = comm->executor;
    mc_ranks pair = mc_ranks_of(comm->rank);
    if (executor->mismatch_peer >= 0)
        mc_ranks_add(&pair, executor->mismatch_peer);
    mc_break_with(
        comm, MC_MISMATCH, pair, "%s: %s made other calls than a peer, at this one or before it",
        mc_call_str(comm->name, executor->stamp.signature.kind, executor->stamp.call).text,
        mc_ranks_str(&pair).text);
}

void mc_diagnose_signatures(mc_comm *comm, bool now) {
    mc_diagnosis *diagnosis = comm->diagnosis;
    if (diagnosis->blame_due)
        mc_query(comm, NULL, 2 * MC_TICK_NS);
    uint64_t end = atomic_load(&mc_journal_of(comm, comm->rank)->posted);
    uint64_t first = comm->port ? mc_max(MC_FIRST_CALL, end - MC_HISTORY) : comm->shm->agreed;
    mc_ranks present;
    uint64_t call = find_difference(comm, first, end, &present);
    /* On one host the journals reach back far enough, so what differs is a variable count. */
    if (call == end && !(comm->port && comm->shm->disagrees))
        return;
    if (!diagnosis->blame_due) {
        diagnosis->blame_due = rt_now() + MC_MISMATCH_GRACE_NS;
        diagnosis->next_query = 0;
    }
    now |= rt_now() >= diagnosis->blame_due;
    if (call < end && (now || mc_ranks_count(&present) == comm->size))
        blame_minority(comm, &present, call);
    else if (now)
        blame_history(comm);
}
