/* Boxes of an array, and copying them between strided layouts. */
#ifndef MC_LEAVES_SHARDING_BOX_H
#define MC_LEAVES_SHARDING_BOX_H

#include "leaves/util/blocks.h"
#include "leaves/util/error.h"

#include <meshcomms/sharding.h>

typedef struct mc_box {
    int dimensions;
    size_t start[MC_MAX_DIMENSIONS], extent[MC_MAX_DIMENSIONS];
} mc_box;

static inline size_t mc_volume(int dimensions, const size_t *extent) {
    size_t volume = 1;
    for (int d = 0; d < dimensions; d++)
        volume *= extent[d];
    return volume;
}

static inline size_t mc_box_volume(const mc_box *box) {
    return mc_volume(box->dimensions, box->extent);
}

/* Whether they have an element in common. */
static inline bool mc_box_meets(const mc_box *box, const mc_shard *shard) {
    for (int d = 0; d < box->dimensions; d++)
        if (mc_max(box->start[d], shard->start[d]) >=
            mc_min(box->start[d] + box->extent[d], shard->start[d] + shard->extent[d]))
            return false;
    return true;
}

mc_box mc_box_of(int dimensions, const mc_shard *shard);

/* The two must meet. */
mc_box mc_box_within(const mc_box *box, const mc_shard *shard);

/* Cuts a box into boxes of at most `most` elements, in row-major order. `done` is the volume of the
 * earlier ones. */
mc_box mc_box_slab(const mc_box *box, size_t done, size_t most);

/* One of `count` nearly equal cuts along the first dimension that is at least so long. There must
 * be one. */
mc_box mc_box_stripe(const mc_box *box, size_t index, size_t count);

/* "(8, 6)" */
mc_strbuf mc_shape_str(int dimensions, const size_t *shape);

/* Where a box's elements lie: each at `data`, plus `origin`, plus its indices times the strides. */
typedef struct mc_side {
    char *data;
    ptrdiff_t origin;
    ptrdiff_t strides[MC_MAX_DIMENSIONS];
} mc_side;

/* In `view`, which is the part that holds `shard`. */
mc_side mc_side_in_view(const mc_view *view, const mc_shard *shard, const mc_box *box);

/* In row-major order with no gaps, with element `first` of the box at `data`. */
mc_side mc_side_packed(void *data, const mc_box *box, size_t element, size_t first);

/* Two sides of one box, in as few dimensions as can describe both: at least one. */
typedef struct mc_walk {
    int dimensions;
    size_t element;
    size_t extent[MC_MAX_DIMENSIONS];
    mc_side to, from;
} mc_walk;

mc_walk mc_walk_of(const mc_box *box, size_t element, mc_side to, mc_side from);

/* Whether the innermost dimension has no gaps on either side. */
static inline bool mc_walk_has_runs(const mc_walk *walk) {
    return walk->to.strides[walk->dimensions - 1] == (ptrdiff_t)walk->element &&
           walk->from.strides[walk->dimensions - 1] == (ptrdiff_t)walk->element;
}

/* Copies `count` elements, from number `first` on in row-major order. */
void mc_walk_copy(const mc_walk *walk, size_t first, size_t count);

#endif
