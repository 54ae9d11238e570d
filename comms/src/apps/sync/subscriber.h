#ifndef MC_APPS_SYNC_SUBSCRIBER_H
#define MC_APPS_SYNC_SUBSCRIBER_H

#include "apps/shard/team.h"
#include "apps/sync/payoff.h"
#include "apps/sync/reader.h"

#include <rt/system.h>

/* A set of shards that a pull has filled. */
typedef struct mc_known_copy {
    uint64_t address_hash;
    uint64_t version; /* of the regions' digests; 0 if they say nothing */
} mc_known_copy;

struct mc_subscriber {
    mc_team team; /* its comm may be NULL */
    unsigned fork_generation;
    double timeout;
    const mc_kernels *kernels;
    mc_trainers trainers;
    mc_plan *plan;
    mc_regions pieces;
    size_t bytes; /* of those */

    rt_switch deltas;
    mc_regions cut_pieces; /* at the panels' edges; none if there will be no deltas */
    mc_known_copy copies[MC_COPIES_KNOWN];
    size_t last_copy;
    mc_payoff payoff;

    mc_element_cast *casts; /* for each weight */
    char *staging;
    mc_registration *staging_registration;
    atomic_bool is_aborted;
    mc_error error; /* once a trainer has failed */
};

/* The failure of a transport call, which is final. Others that have died by now are named too:
 * the one that the call ran into may be only a victim. */
mc_status mc_fail_on_trainer(mc_subscriber *self, rt_status cause, const char *function);

#endif
