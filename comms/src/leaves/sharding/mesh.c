/* Lowering a mesh of ranks to shards. */
#include "leaves/sharding/sharding.h"

#include <stdlib.h>

#define MAX_AXES 32

typedef struct mesh {
    const mc_axis *axes;
    size_t axis_count;
    size_t places; /* ranks in it */
} mesh;

static mc_status check_axes(mesh *grid, int dimensions) {
    if (grid->axis_count > MAX_AXES || (grid->axis_count && !grid->axes))
        return mc_fail(MC_INVALID_ARGUMENT, "sharding: axes is NULL, or more than %d", MAX_AXES);
    for (size_t a = 0; a < grid->axis_count; a++) {
        const mc_axis *axis = &grid->axes[a];
        if (axis->size < 1 || (size_t)axis->size > MC_MAX_RANKS / grid->places)
            return mc_fail(
                MC_INVALID_ARGUMENT,
                "sharding: with axis %zu of size %d, the mesh does not have 1 to %d ranks", a,
                axis->size, MC_MAX_RANKS);
        if (axis->splits < MC_PARTIAL || axis->splits >= dimensions)
            return mc_fail(MC_INVALID_ARGUMENT,
                           "sharding: axis %zu splits dimension %d, but the shape has %d", a,
                           axis->splits, dimensions);
        grid->places *= (size_t)axis->size;
    }
    return MC_OK;
}

static mc_status check_ranks(const int *ranks, size_t places) {
    mc_ranks seen = {{0}};
    for (size_t place = 0; ranks && place < places; place++) {
        int rank = ranks[place];
        if (rank < 0 || rank >= MC_MAX_RANKS || mc_ranks_has(&seen, rank))
            return mc_fail(MC_INVALID_ARGUMENT,
                           "sharding: rank %d is in the mesh twice, or is not from 0 to %d", rank,
                           MC_MAX_RANKS - 1);
        mc_ranks_add(&seen, rank);
    }
    return MC_OK;
}

static void narrow(mc_shard *shard, int d, size_t index, size_t pieces) {
    size_t length = (shard->extent[d] + pieces - 1) / pieces;
    size_t offset = mc_min(index * length, shard->extent[d]);
    shard->start[d] += offset;
    shard->extent[d] = mc_min(length, shard->extent[d] - offset);
}

static void place_shard(const mesh *grid, size_t place, int dimensions, mc_division division,
                        mc_shard *shard) {
    size_t index[MC_MAX_DIMENSIONS] = {0}, pieces[MC_MAX_DIMENSIONS] = {1, 1, 1, 1, 1, 1, 1, 1};
    size_t inner = grid->places;
    for (size_t a = 0; a < grid->axis_count; a++) {
        size_t size = (size_t)grid->axes[a].size;
        int d = grid->axes[a].splits;
        inner /= size;
        size_t coordinate = place / inner % size;
        if (d == MC_PARTIAL) {
            shard->term = shard->term * (int)size + (int)coordinate;
        } else if (d >= 0 && division == MC_DIVIDE_NESTED) {
            narrow(shard, d, coordinate, size);
        } else if (d >= 0) {
            index[d] = index[d] * size + coordinate;
            pieces[d] *= size;
        }
    }
    for (int d = 0; d < dimensions; d++)
        narrow(shard, d, index[d], pieces[d]);
}

mc_status mc_sharding_of_mesh(int dimensions, const size_t *shape, const mc_axis *axes,
                              size_t axis_count, const int *ranks, mc_division division, mc_op op,
                              mc_sharding **sharding) {
    mesh grid = {axes, axis_count, 1};
    if (mc_check_shape(dimensions, shape) != MC_OK || check_axes(&grid, dimensions) != MC_OK ||
        check_ranks(ranks, grid.places) != MC_OK)
        return MC_INVALID_ARGUMENT;
    if ((unsigned)division > MC_DIVIDE_NESTED)
        return mc_fail(MC_INVALID_ARGUMENT, "sharding: division %d is not an mc_division",
                       (int)division);
    mc_shard *shards = calloc(grid.places, sizeof *shards);
    if (!shards)
        return mc_fail(MC_OUT_OF_MEMORY, "sharding: out of memory for %zu shards", grid.places);
    for (size_t place = 0; place < grid.places; place++) {
        shards[place].rank = ranks ? ranks[place] : (int)place;
        for (int d = 0; d < dimensions; d++)
            shards[place].extent[d] = shape[d];
        place_shard(&grid, place, dimensions, division, &shards[place]);
    }
    mc_status status = mc_sharding_create(dimensions, shape, shards, grid.places, op, sharding);
    free(shards);
    return status;
}
