/* Comparing replicas without moving them. Each holder of some elements has a share: the lowest
 * takes their digest once for every other holder, and those take it negated. So the ranks' shares
 * add up to 0 if the replicas are equal, and otherwise almost surely do not. */
#ifndef MC_APPS_SHARD_DIGEST_H
#define MC_APPS_SHARD_DIGEST_H

#include "apps/shard/team.h"
#include "leaves/gpu/stage.h"

/* For telling apart data that nobody forges. It is never stored. */
uint64_t mc_digest_bytes(uint64_t seed, const void *data, size_t bytes);

/* Of a box of a shard, whatever the view's strides. `stage` is NULL for host memory. */
mc_status mc_digest_box(const mc_local *local, const mc_shard *shard, const mc_box *box,
                        const mc_stage *stage, uint64_t *digest);

static inline uint64_t mc_share_of(uint64_t digest, bool is_lowest, size_t holders) {
    return is_lowest ? digest * (holders - 1) : -digest;
}

static inline bool mc_has_replicas(const mc_sharding *sharding) {
    return sharding->holder_count > sharding->tile_count * (size_t)sharding->terms;
}

/* This rank's share for all of an array's replicated tiles. */
mc_status mc_replica_share(const mc_sharding *sharding, int rank, const mc_local *local,
                           const mc_stage *stage, uint64_t *share);

/* A collective: adds up the ranks' shares of each array, in place. */
mc_status mc_add_shares(const mc_team *team, uint64_t *shares, size_t count);

/* The same, and then MC_MISMATCH with the cure for the first array whose replicas differ. */
mc_status mc_require_equal_replicas(const mc_team *team, uint64_t *shares, size_t count,
                                    const char *(*name_of)(const void *context, size_t index),
                                    const void *context);

#endif
