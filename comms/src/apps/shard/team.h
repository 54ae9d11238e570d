/* The ranks that make a reshard, publish, pull, save or load together. They learn, before a byte
 * moves, that one of them cannot go on or means something else. The errors that they share in that
 * way leave the communicator intact. */
#ifndef MC_APPS_SHARD_TEAM_H
#define MC_APPS_SHARD_TEAM_H

#include "apps/shard/plan.h"
#include "leaves/kernels/kernels.h"
#include "leaves/util/dissent.h"

#define MC_VOTE_HASH 4 /* the value that stands for what the rank plans to do */

typedef struct mc_team {
    mc_comm *comm; /* NULL for one rank alone */
    const char *operation;
    int rank, size;
    const mc_kernels *kernels;
    double default_timeout;
    double timeout; /* of each collective; 0: the default */
    mc_vote *votes; /* every rank's last; the caller frees them */
} mc_team;

/* A local call. Without a communicator, the timeout and kernels are those of the settings. */
mc_status mc_team_init(mc_team *team, mc_comm *comm, const char *operation);

static inline double mc_team_timeout(const mc_team *team) {
    return team->timeout > 0 ? team->timeout : team->default_timeout;
}

/* Of an mc_team, in the form that a wait takes. It leaves this thread's last error as it is. */
bool mc_team_is_broken(const void *team);

/* A collective: gathers the votes. If any rank has failed, all get the last error of the lowest. */
mc_status mc_team_vote(mc_team *team, mc_vote own);

/* Then: if their hashes differ, names the first array in which their plans do. */
mc_status mc_compare_plans(const mc_team *team, const mc_plan *plan);

static inline mc_dissent mc_compare_values(const mc_team *team) {
    return mc_find_dissent(team->votes, team->size, 0);
}

/* MC_MISMATCH, which blames the minority, with the call before the text. */
mc_status mc_fail_on_dissent(const mc_team *team, const mc_dissent *dissent, const char *format,
                             ...) RT_PRINTF(3, 4);

/* Makes this thread's last error, about `subject` if not NULL, this rank's failure in the call. */
mc_status mc_blame_self(const mc_team *team, mc_status status, const char *subject);

/* `reshard on "dp"` */
mc_strbuf mc_team_str(const mc_team *team);

/* Copies and checks the options of a call that blocks. The error has only the cause as its text. */
mc_status mc_check_blocking_call(const mc_call *call, mc_call *given);

#endif
