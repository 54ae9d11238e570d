/* The start of the segment that a communicator's ranks on one host share: whether it is broken, and
 * who sleeps. The shared-memory path owns the rest. Any change here changes MC_WIRE_VERSION. */
#ifndef MC_CORE_SHARED_H
#define MC_CORE_SHARED_H

#include "leaves/config/tuning.h"
#include "leaves/topology/topology.h"
#include "leaves/util/error.h"

#include <stdalign.h>
#include <stdatomic.h>

#define MC_HOST_WORDS (MC_MAX_RANKS_PER_HOST / 64)

typedef struct mc_shared_rank {
    alignas(MC_CACHE_PAIR) _Atomic uint32_t futex; /* its waiting threads sleep on this */
    alignas(MC_CACHE_PAIR) mc_error error;
} mc_shared_rank;

typedef struct mc_shared {
    _Atomic uint32_t arrivals;  /* ranks that are joining sleep on this */
    _Atomic uint32_t announced; /* members that have connected to all others */
    /* With no store, the host's first rank sets these once every host has joined. */
    mc_fabric link;
    atomic_bool all_have_joined;

    /* Read in every call, and written only to break the communicator or to sleep. */
    alignas(MC_CACHE_PAIR) _Atomic uint32_t fault; /* 1 + the local rank that holds the error */
    _Atomic uint64_t asleep[2 * MC_HOST_WORDS];    /* two bits a rank: see mc_sleeper */

    mc_shared_rank ranks[];
} mc_shared;

#endif
