/* Checks of a rank's local arrays. Each refusal is MC_INVALID_ARGUMENT, with only the cause as its
 * text: the caller says of which call and array. */
#ifndef MC_LEAVES_SHARDING_VIEWS_H
#define MC_LEAVES_SHARDING_VIEWS_H

#include "leaves/sharding/sharding.h"

typedef enum mc_use {
    MC_READ,
    MC_READ_AND_CAST, /* float32 may stand for bfloat16 */
    MC_WRITTEN
} mc_use;

mc_status mc_check_local(const mc_sharding *sharding, int rank, mc_type type, const mc_local *local,
                         mc_use use);

/* The addresses from a view's first byte to past its last. False if they overflow. */
bool mc_view_range(const mc_view *view, uintptr_t *first, uintptr_t *end);

/* For two arrays that have passed mc_check_local: whether the address ranges of their views
 * overlap. */
bool mc_locals_overlap(const mc_local *one, const mc_local *other);

/* For two arrays that have passed it with one sharding: whether they are the very same elements. */
bool mc_locals_are_same(const mc_local *one, const mc_local *other);

static inline bool mc_holds_any(const mc_sharding *sharding, int rank) {
    return mc_first_shard(sharding, rank) < mc_first_shard(sharding, rank + 1);
}

/* Where a box of one of this rank's shards lies. */
static inline mc_side mc_side_in_local(const mc_local *local, const mc_shard *shard,
                                       const mc_box *box) {
    return mc_side_in_view(&local->parts[shard->part], shard, box);
}

#endif
