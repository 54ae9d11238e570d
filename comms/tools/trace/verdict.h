/* Saying who was different, missing or late. */
#ifndef TRACE_VERDICT_H
#define TRACE_VERDICT_H

#include "job.h"

typedef struct verdict {
    const char *sentence; /* NULL: nothing is wrong */
    /* If the sentence is about another communicator: that one, and how it affects this one. */
    const communicator *cause;
    const char *consequence;
} verdict;

void print_verdicts(const job *merged);

/* `rank 2 of "dp" (global rank 9, node7, pid 4242)` */
const char *members_str(const communicator *comm, rank_list ranks);

static inline const char *was_or_were(rank_list ranks) {
    return ranks.count == 1 ? "was" : "were";
}

/* ---- difference.c ---- */

/* The first collective on which ranks disagree. */
verdict find_difference(const communicator *comm);

/* ---- holdup.c ---- */

/* The call that the rank is most clearly stuck in, or was when the communicator broke. */
const call *open_call(const dump *own);

/* The dump of the rank whose open call is likeliest to be holding up the others. */
const dump *first_waiter(const communicator *comm);

/* Follows who waits for whom, through processes and their communicators, to its end. */
verdict find_holdup(const job *merged, const communicator *comm);

/* Why a rank has no dump. */
const char *absence_str(const member *absent);

/* ---- straggler.c ---- */

verdict find_straggler(const communicator *comm);

#endif
