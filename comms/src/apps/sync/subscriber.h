#ifndef MC_APPS_SYNC_SUBSCRIBER_H
#define MC_APPS_SYNC_SUBSCRIBER_H

#include "apps/shard/team.h"
#include "apps/sync/reader.h"

#include <rt/system.h>

struct mc_subscriber {
    mc_team team; /* its comm may be NULL */
    unsigned fork_generation;
    double timeout;
    const mc_kernels *kernels;
    mc_trainers trainers;
    mc_plan *plan;
    mc_regions pieces;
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
