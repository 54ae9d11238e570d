/* Grouped ranks' calls with variable counts that they all know: all_gather_v, reduce_scatter_v, and
 * most steps of a call across hosts. Such counts can choose a method, and say where every block
 * lies without a look at its source's slot.
 *
 * The counts go into the chain, so ranks that differ on any of them get no further than ranks that
 * differ on a signature. Only then are they compared pair by pair, to name the two ranks. */
#ifndef MC_PATHS_SHM_COUNTS_H
#define MC_PATHS_SHM_COUNTS_H

#include "paths/shm/exchange.h"

/* In the other calls, a block's count is known only to its source and its reader. */
static inline bool mc_shares_counts(const mc_exchange *exchange) {
    return exchange->variable &&
           (exchange->reduce || (!exchange->per_peer && exchange->readers == MC_EVERYONE));
}

/* Adds the counts to the chain, and sets `total`. A call with a root has only one count, and
 * becomes a plain reduce or broadcast. */
void mc_counts_begin(mc_shm *shm, mc_exchange *exchange);

/* Shows what this rank sends, unless the pipeline does: the counts, and for the tree the data. */
void mc_counts_post(mc_shm *shm, const mc_exchange *exchange, mc_slot *slot);

/* Fills the output of an MC_METHOD_TREE call, after its release. */
void mc_counts_read(const mc_shm *shm, const mc_exchange *exchange);

/* For a call that does not finish. Breaks the communicator if a rank that has made the same call
 * sends another count than this rank expects. */
void mc_counts_check(const mc_shm *shm, const mc_exchange *exchange);

#endif
