/* Choosing the ranks to blame when a deadline passes. */
#include "ops/diagnose/diagnose.h"

#include <string.h>

#define INQUIRY_INTERVAL_NS (2 * MC_MILLISECOND)

/* ---- Judging ---- */

/* What a rank has been doing, from the likeliest culprit to the least. */
typedef enum activity {
    LONG_IDLE, /* for half the timeout */
    IDLE,      /* for a moment, which on a loaded machine can happen to anyone */
    WAITING_ELSEWHERE,
    WAITING
} activity;

typedef struct inquiry {
    mc_comm *comm;
    double timeout;
    int64_t since;             /* answers from before this do not count */
    int64_t stale, long_stale; /* a rank last seen waiting before these is idle, or long idle */
} inquiry;

static int64_t at_most(int64_t nanoseconds, double seconds) {
    return seconds * 1e9 < (double)nanoseconds ? (int64_t)(seconds * 1e9) : nanoseconds;
}

/* `since` is 0 if nobody has been asked. */
static inquiry open_inquiry(mc_comm *comm, double timeout, int64_t since) {
    int64_t then = (since && comm->port ? since : rt_now()) + rt_paused();
    return (inquiry){comm, timeout, since, then - at_most(MC_STALE_HEARTBEAT_NS, timeout / 2),
                     then - at_most(then - 1, timeout / 2)};
}

static activity activity_of(const inquiry *asked, int rank) {
    const mc_comm *comm = asked->comm;
    const mc_journal *journal = mc_journal_since(comm, rank, asked->since);
    if (journal && atomic_load(&journal->waiting_at) >= asked->stale)
        return WAITING;
    const mc_peer *peer =
        mc_is_local(comm, rank) ? comm->peers[comm->topology.local_of[rank]] : NULL;
    const mc_journal *latest = mc_journal_since(comm, rank, 0);
    int64_t busy_at = peer     ? atomic_load(&mc_peer_ctrl(peer)->waiting_at)
                      : latest ? atomic_load(&latest->busy_at)
                               : 0;
    if (busy_at >= asked->stale && (peer || journal))
        return WAITING_ELSEWHERE;
    /* A rank whose address is still being looked up has had no chance to answer. */
    const mc_conn *conn = comm->port && !peer ? mc_port_find(comm->port, rank) : NULL;
    return busy_at >= asked->long_stale || (conn && !conn->has_address) ? IDLE : LONG_IDLE;
}

bool mc_all_are_waiting(mc_comm *comm, const mc_ranks *ranks) {
    inquiry asked = open_inquiry(comm, comm->timeout, 0);
    for (int rank = 0; rank < comm->size; rank++)
        if (mc_ranks_has(ranks, rank) && activity_of(&asked, rank) < WAITING_ELSEWHERE)
            return false;
    return true;
}

/* `behind` are further ranks, which may be holding up the `awaited` ones. */
static mc_ranks find_culprits(const inquiry *asked, const mc_ranks *awaited,
                              const mc_ranks *behind) {
    for (activity wanted = LONG_IDLE; wanted < WAITING; wanted++) {
        mc_ranks near = {{0}}, far = {{0}};
        for (int rank = 0; rank < asked->comm->size; rank++) {
            bool is_near = mc_ranks_has(awaited, rank);
            if ((is_near || mc_ranks_has(behind, rank)) && rank != asked->comm->rank &&
                activity_of(asked, rank) == wanted)
                mc_ranks_add(is_near ? &near : &far, rank);
        }
        if (mc_ranks_count(&near) || mc_ranks_count(&far))
            return mc_ranks_count(&near) ? near : far;
    }
    return *awaited;
}

void mc_timeout_error(const mc_comm *comm, const mc_ranks *culprits, double timeout,
                      const char *where, const char *whom, mc_error *error) {
    mc_error_set(error, MC_TIMEOUT, culprits,
                 "%s: timed out after %g s waiting for %s (the deadline of rank %d; "
                 "MESHCOMMS_TIMEOUT sets the default)",
                 where, timeout, whom, comm->rank);
}

static void break_for(mc_comm *comm, const mc_ranks *awaited, const mc_ranks *behind,
                      double timeout, const char *where) {
    inquiry asked = open_inquiry(comm, timeout, comm->diagnosis->queried_all_at);
    mc_ranks culprits = find_culprits(&asked, awaited, behind);
    mc_error error;
    mc_timeout_error(comm, &culprits, timeout, where, mc_ranks_str(&culprits).text, &error);
    mc_break(comm, &error);
}

void mc_break_overdue(mc_comm *comm, const mc_ranks *awaited, double timeout, const char *where) {
    break_for(comm, awaited, awaited, timeout, where);
}

/* ---- Collectives ---- */

static bool has_left(const mc_comm *comm, int rank) {
    const mc_conn *conn = comm->port ? mc_port_find(comm->port, rank) : NULL;
    return conn && conn->has_left;
}

void mc_diagnose_overdue(mc_comm *comm, const mc_exchange *exchange, double timeout) {
    if (!mc_query_all_is_over(comm))
        return;
    mc_diagnose_signatures(comm, true);
    /* A call that is queued waits for whatever the one in progress waits for. */
    uint64_t call = atomic_load(&mc_journal_of(comm, comm->rank)->completed);
    mc_ranks absent = {{0}}, unfinished = {{0}};
    for (int rank = 0; rank < comm->size; rank++) {
        if (rank == comm->rank)
            continue;
        const mc_journal *journal = mc_journal_of(comm, rank);
        bool is_mute = !journal && mc_port_find(comm->port, rank) && !has_left(comm, rank);
        if (is_mute || (journal && atomic_load(&journal->posted) <= call))
            mc_ranks_add(&absent, rank);
        if (journal && atomic_load(&journal->completed) <= call)
            mc_ranks_add(&unfinished, rank);
    }
    if (!mc_ranks_count(&unfinished))
        unfinished = mc_ranks_of(comm->rank);
    break_for(comm, mc_ranks_count(&absent) ? &absent : &unfinished, &unfinished, timeout,
              mc_exchange_str(comm, exchange).text);
}

/* ---- Messages ---- */

/* Adds the ranks that the journal's owner may be waiting for. */
static void add_awaited(const inquiry *asked, const mc_journal *journal, mc_ranks *ranks) {
    const mc_comm *comm = asked->comm;
    bool awaits_all = false;
    for (int i = 0; i < MC_SHOWN_PEERS; i++) {
        int entry = atomic_load(&journal->awaited[i]);
        awaits_all |= entry == MC_ALL_PEERS;
        if (entry > 0 && entry <= comm->size)
            mc_ranks_add(ranks, entry - 1);
    }
    uint64_t call = atomic_load(&journal->completed);
    if (!awaits_all && atomic_load(&journal->posted) == call)
        return;
    for (int rank = 0; rank < comm->size; rank++) {
        const mc_journal *other = mc_journal_since(comm, rank, asked->since);
        bool can_ask = comm->size <= MC_MAX_ASKED || other || mc_port_find(comm->port, rank);
        if (can_ask && !has_left(comm, rank) &&
            (awaits_all || !other || atomic_load(&other->completed) <= call))
            mc_ranks_add(ranks, rank);
    }
}

/* The ranks awaited, those that they wait for, and so on. */
static mc_ranks follow_waits(const inquiry *asked, const mc_ranks *awaited) {
    const mc_comm *comm = asked->comm;
    mc_ranks reached = *awaited, followed = mc_ranks_of(comm->rank);
    for (bool any = true; any;) {
        any = false;
        for (int rank = 0; rank < comm->size; rank++) {
            if (!mc_ranks_has(&reached, rank) || mc_ranks_has(&followed, rank))
                continue;
            mc_ranks_add(&followed, rank);
            any = true;
            if (activity_of(asked, rank) == WAITING)
                add_awaited(asked, mc_journal_since(comm, rank, asked->since), &reached);
        }
    }
    return reached;
}

/* Queries the ranks that have not answered yet, and returns whether there are any. */
static bool ask_the_silent(const inquiry *asked, const mc_ranks *ranks, int64_t now) {
    mc_comm *comm = asked->comm;
    bool any = false, is_due = now >= comm->diagnosis->next_inquiry;
    for (int rank = 0; rank < comm->size; rank++) {
        if (!mc_ranks_has(ranks, rank) || mc_journal_since(comm, rank, asked->since) ||
            (comm->size > MC_MAX_ASKED && mc_ranks_count(ranks) > MC_MAX_ASKED))
            continue;
        mc_conn *conn = is_due ? mc_port_connect(comm->port, rank) : NULL;
        if (conn) {
            mc_conn_query(conn);
            comm->diagnosis->next_inquiry = now + INQUIRY_INTERVAL_NS + (now - asked->since) / 4;
        }
        any = true;
    }
    return any;
}

bool mc_explain_overdue(mc_comm *comm, const mc_ranks *awaited, double timeout, int64_t deadline,
                        const char *where, mc_error *error) {
    for (int i = 0; comm->port && i < comm->port->peer_count; i++)
        mc_conn_collect_report(mc_port_find(comm->port, comm->port->peers[i]));
    inquiry asked = open_inquiry(comm, timeout, deadline);
    mc_ranks reached = follow_waits(&asked, awaited);
    /* A program that polls with short timeouts must not be held up for long. */
    int64_t now = rt_now();
    if (now < deadline + at_most(MC_QUERY_ALL_NS, timeout / 2) &&
        ask_the_silent(&asked, &reached, now))
        return false;
    mc_ranks culprits = find_culprits(&asked, awaited, &reached);
    mc_strbuf whom = mc_ranks_str(awaited);
    if (memcmp(&culprits, awaited, sizeof culprits) != 0)
        whom = mc_format("%s, held up by %s", whom.text, mc_ranks_str(&culprits).text);
    mc_timeout_error(comm, &culprits, timeout, where, whom.text, error);
    return true;
}
