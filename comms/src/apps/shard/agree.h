/* How the ranks of a communicator learn, before a byte moves, that one of them cannot go on or
 * means something else. These are collectives, and the errors that they share leave it intact. */
#ifndef MC_APPS_SHARD_AGREE_H
#define MC_APPS_SHARD_AGREE_H

#include "api/comm/comm.h"
#include "apps/shard/plan.h"

typedef struct mc_vote {
    uint64_t status; /* unless MC_OK, this thread's last error says why */
    uint64_t plan;   /* its hash */
    uint64_t values[4];
} mc_vote;

typedef struct mc_poll {
    mc_comm *comm;
    mc_kind kind;
    double timeout;
    mc_vote *votes; /* every rank's last; the caller frees them */
} mc_poll;

/* Gathers the votes. If any rank has failed, all get the error of the lowest. */
mc_status mc_poll_ranks(mc_poll *poll, mc_vote own);

/* Then: if their plans differ, names the first array in which they do. */
mc_status mc_compare_plans(const mc_poll *poll, const mc_plan *plan);

/* The ranks whose first value is not the most common one, with one rank of each kind. */
typedef struct mc_dissent {
    mc_ranks minority;
    int usual, odd; /* `odd` is -1 if all agree */
} mc_dissent;

mc_dissent mc_compare_values(const mc_poll *poll);

/* MC_MISMATCH, which blames the minority, with the call before the text. */
mc_status mc_fail_on_dissent(const mc_poll *poll, const mc_dissent *dissent, const char *format,
                             ...) RT_PRINTF(3, 4);

/* Makes this thread's last error, about `subject` if not NULL, this rank's failure in the call. */
mc_status mc_blame_self(const mc_poll *poll, mc_status status, const char *subject);

/* `reshard on "dp"` */
mc_strbuf mc_poll_str(const mc_poll *poll);

#endif
