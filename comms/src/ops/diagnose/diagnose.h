/* The slow path: finding out why a call does not finish, and whom to name. On one host, ranks read
 * each other's journals in the segment; across hosts, they ask for them. The caller holds the
 * lock. */
#ifndef MC_OPS_DIAGNOSE_DIAGNOSE_H
#define MC_OPS_DIAGNOSE_DIAGNOSE_H

#include "paths/net/executor.h"

/* What the slow path remembers between checks of a call that does not finish. */
typedef struct mc_diagnosis {
    uint64_t call;
    int64_t since;          /* when it first saw that call waiting */
    int64_t next_query;     /* when to query peers on other hosts again */
    int64_t blame_due;      /* after a mismatch: when to stop waiting for late ranks */
    int64_t queried_all_at; /* once a deadline has passed: when all ranks were asked */
    int64_t next_inquiry;   /* when to query again the ranks that hold up a message */
    int gone;               /* ranks known to be gone during that call, */
    int64_t gone_at;        /* and when the last of them was found so */
} mc_diagnosis;

/* In a larger job, a rank does not connect to all the others just to query them. */
#define MC_MAX_ASKED 256

static inline mc_strbuf mc_exchange_str(const mc_comm *comm, const mc_exchange *exchange) {
    return mc_call_str(comm->name, exchange->signature.kind, exchange->call);
}

/* ---- peers.c ---- */

mc_presence mc_presence_of(mc_comm *comm, int rank);

/* For a rank that counts as MC_DIED: whether its process may have ended by exit(0). */
bool mc_may_have_finished(const mc_comm *comm, int rank);

/* NULL if the rank has not answered since then. */
const mc_journal *mc_journal_since(const mc_comm *comm, int rank, int64_t since);

/* NULL if the rank has not answered yet, or not since all ranks were asked, if they were. */
static inline const mc_journal *mc_journal_of(const mc_comm *comm, int rank) {
    return mc_journal_since(comm, rank, comm->diagnosis->queried_all_at);
}

/* Asks these ranks, or with NULL all, for their journals, unless it has just done so; and takes in
 * the answers so far. In a large job, "all" stands for those that this rank has a connection to. */
void mc_query(mc_comm *comm, const mc_ranks *ranks, int64_t interval);

#define MC_QUERY_ALL_NS (250 * MC_MILLISECOND)

/* After a deadline: queries all ranks, and returns whether they have had time to answer. */
bool mc_query_all_is_over(mc_comm *comm);

/* Breaks the communicator if any of `needed` is gone, naming the dead before those that left. */
bool mc_break_if_gone(mc_comm *comm, const mc_ranks *needed, const char *where);

/* ---- deadlines.c. A rank that is itself waiting is only a victim, and is blamed only if no other
 * can be. ---- */

/* Whether each of these ranks is waiting, on any communicator. It sends no query. */
bool mc_all_are_waiting(mc_comm *comm, const mc_ranks *ranks);

void mc_timeout_error(const mc_comm *comm, const mc_ranks *culprits, double timeout,
                      const char *where, const char *whom, mc_error *error);

/* Breaks the communicator at once. */
void mc_break_overdue(mc_comm *comm, const mc_ranks *awaited, double timeout, const char *where);

/* For a collective: breaks it once all ranks have had the time to answer. */
void mc_diagnose_overdue(mc_comm *comm, const mc_exchange *exchange, double timeout);

/* For messages. Returns false, with no error, while ranks on other hosts are still being asked. */
bool mc_explain_overdue(mc_comm *comm, const mc_ranks *awaited, double timeout, int64_t deadline,
                        const char *where, mc_error *error);

/* ---- signatures.c ---- */

/* Compares recent signatures. If they differ, it breaks the communicator: at once if every rank has
 * made the call or `now` is set, and otherwise later, once late ranks have had time to make the
 * call too. */
void mc_diagnose_signatures(mc_comm *comm, bool now);

/* ---- collectives.c ---- */

/* For the collective that is under way: looks for disagreement, and for ranks that are gone. */
void mc_diagnose_collective(mc_comm *comm, const mc_exchange *exchange, int64_t now);

#endif
