/* The tree of arrivals, by which many ranks wait for each other in a linear number of transfers.
 *
 * A rank adds itself to its group's counter. The last to arrive checks that the group agrees on the
 * call, and goes on to the group above. The last of all publishes the release, which every rank
 * reads for itself. So nobody waits for a rank that has arrived, and once one rank has seen the
 * release, the others need no more help. */
#ifndef MC_PATHS_SHM_TREE_H
#define MC_PATHS_SHM_TREE_H

#include "paths/shm/exchange.h"
#include "paths/shm/groups.h"

/* A call's barriers are numbered from 0. At the first, this rank's slot must be posted; if the
 * group disagrees, it sets `disagrees`, and there is no release. */
void mc_tree_arrive(mc_shm *shm, const mc_exchange *exchange, size_t barrier);

/* Looks for the release of a barrier at which this rank has arrived, up to `polls` times more. */
bool mc_tree_await(mc_shm *shm, uint64_t call, size_t barrier, unsigned polls);

/* Whether all ranks have begun one of this rank's last MC_SLOTS calls, and agree up to there. */
bool mc_tree_has_passed(mc_shm *shm, uint64_t call);

/* Of an MC_METHOD_TREE call: blocks that are so short that each group packs them side by side. */
static inline bool mc_tree_packs(const mc_exchange *exchange) {
    size_t block = mc_block_bytes(exchange);
    return !exchange->variable && block > 0 && block <= MC_PACKED_BYTES;
}

/* Where the sources' blocks for `reader` then lie. Calls that pack take turns at two areas: every
 * rank has finished reading one before the release of the call that uses the other. */
static inline char *mc_packed_blocks(const mc_shm *shm, const mc_exchange *exchange, int reader) {
    size_t row = mc_round_up((size_t)shm->size * mc_block_bytes(exchange), MC_CACHE_LINE);
    return (char *)shm->header + shm->layout.packed +
           shm->groups->packed_calls % 2 * shm->layout.packed_bytes +
           (exchange->per_peer ? (size_t)reader * row : 0);
}

/* The result of an MC_METHOD_TREE all-reduce, or all blocks of a reduce_scatter_v's, which the last
 * rank to arrive works out. */
const char *mc_tree_result(const mc_shm *shm, const mc_exchange *exchange);

#endif
