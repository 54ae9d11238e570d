/* The one form to which every sharding is lowered: shards, and the tiles into which they cut the
 * array. Tiles do not overlap, and every shard that touches one holds all of it. */
#ifndef MC_LEAVES_SHARDING_SHARDING_H
#define MC_LEAVES_SHARDING_SHARDING_H

#include "leaves/sharding/box.h"

#include <stdatomic.h>

typedef struct mc_tile {
    mc_box box;
    uint32_t first_holder, holder_count;
} mc_tile;

struct mc_sharding {
    atomic_uint references;
    int dimensions;
    size_t shape[MC_MAX_DIMENSIONS];
    mc_op op; /* MC_SUM if there is one term */
    int terms;
    uint64_t hash; /* of all but where ranks keep their shards */

    mc_shard *shards; /* by rank and part */
    size_t count;
    /* For each shard, a number that picks among the replicas that it could read from, to spread the
     * load. Neighbours along any dimension, and a box's replicas, have consecutive numbers. */
    uint32_t *turns;

    mc_tile *tiles;
    size_t tile_count;
    uint32_t *holders; /* indices of shards: tile after tile, by rank */
    size_t holder_count;
};

static inline const mc_sharding *mc_sharding_retain(const mc_sharding *sharding) {
    atomic_fetch_add_explicit(&((mc_sharding *)sharding)->references, 1, memory_order_relaxed);
    return sharding;
}

/* The index of the first shard of this rank or a later one. */
size_t mc_first_shard(const mc_sharding *sharding, int rank);

/* The index past the shards that share the part of shard `first`, with that part's shape. */
size_t mc_part_shape(const mc_sharding *sharding, size_t first, size_t *shape);

mc_status mc_check_shape(int dimensions, const size_t *shape);

/* Fills in the tiles, holders and turns. Refuses gaps, and a rank that holds an element twice. */
mc_status mc_cut_tiles(mc_sharding *sharding);

#endif
