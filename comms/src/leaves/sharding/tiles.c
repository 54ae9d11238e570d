/* Cutting an array in two at some shard's edge, again and again, until no edge is left inside. */
#include "leaves/sharding/sharding.h"
#include "leaves/util/grow.h"

/* Shards that overlap with unaligned edges can make far more tiles than there are shards. */
#define MAX_TILES ((size_t)MC_MAX_SHARDS)
#define MAX_HOLDERS (16 * MAX_TILES)

typedef struct cutter {
    mc_sharding *sharding;
    size_t tile_capacity, holder_capacity;
} cutter;

typedef struct cut {
    int dimension; /* -1: there is none */
    size_t at, crossed;
} cut;

static mc_status out_of_memory(void) {
    return mc_fail(MC_OUT_OF_MEMORY, "sharding: out of memory");
}

static size_t distance(size_t a, size_t b) {
    return a < b ? b - a : a - b;
}

/* In each dimension the edge nearest to the middle, which bounds the depth of the recursion; of
 * those, the one that goes through the fewest shards. */
static cut choose_cut(const mc_shard *shards, const uint32_t *touching, size_t count,
                      const mc_box *region) {
    cut best = {-1, 0, SIZE_MAX};
    for (int d = 0; d < region->dimensions && best.crossed > 0; d++) {
        size_t low = region->start[d], high = low + region->extent[d];
        size_t middle = low + region->extent[d] / 2;
        cut tried = {d, SIZE_MAX, 0};
        for (size_t i = 0; i < 2 * count; i++) {
            const mc_shard *shard = &shards[touching[i / 2]];
            size_t edge = shard->start[d] + i % 2 * shard->extent[d];
            if (edge > low && edge < high && distance(edge, middle) < distance(tried.at, middle))
                tried.at = edge;
        }
        if (tried.at == SIZE_MAX)
            continue;
        for (size_t i = 0; i < count; i++) {
            const mc_shard *shard = &shards[touching[i]];
            tried.crossed +=
                shard->start[d] < tried.at && tried.at < shard->start[d] + shard->extent[d];
        }
        if (tried.crossed < best.crossed)
            best = tried;
    }
    return best;
}

static mc_status check_holders(const mc_sharding *sharding, const uint32_t *holders, size_t count,
                               const mc_box *region) {
    uint64_t held[MC_MAX_TERMS / 64] = {0};
    for (size_t i = 0; i < count; i++) {
        const mc_shard *shard = &sharding->shards[holders[i]];
        if (i > 0 && sharding->shards[holders[i - 1]].rank == shard->rank)
            return mc_fail(MC_INVALID_ARGUMENT, "sharding: two of rank %d's boxes overlap at %s",
                           shard->rank, mc_shape_str(region->dimensions, region->start).text);
        held[shard->term / 64] |= UINT64_C(1) << shard->term % 64;
    }
    for (int term = 0; term < sharding->terms; term++)
        if (!(held[term / 64] >> term % 64 & 1))
            return mc_fail(MC_INVALID_ARGUMENT,
                           "sharding: the boxes%s leave a gap in the shape %s: no rank holds the "
                           "%s elements from %s",
                           sharding->terms > 1 ? mc_format(" of term %d", term).text : "",
                           mc_shape_str(region->dimensions, sharding->shape).text,
                           mc_shape_str(region->dimensions, region->extent).text,
                           mc_shape_str(region->dimensions, region->start).text);
    return MC_OK;
}

static mc_status add_tile(cutter *self, const uint32_t *holders, size_t count,
                          const mc_box *region) {
    mc_sharding *sharding = self->sharding;
    if (check_holders(sharding, holders, count, region) != MC_OK)
        return MC_INVALID_ARGUMENT;
    if (sharding->tile_count == MAX_TILES || sharding->holder_count + count > MAX_HOLDERS)
        return mc_fail(MC_INVALID_ARGUMENT,
                       "sharding: the boxes overlap in more than %zu different ways", MAX_TILES);
    if (!mc_grow(&sharding->tiles, &self->tile_capacity, sharding->tile_count + 1,
                 sizeof(mc_tile)) ||
        !mc_grow(&sharding->holders, &self->holder_capacity, sharding->holder_count + count,
                 sizeof *holders))
        return out_of_memory();
    sharding->tiles[sharding->tile_count++] =
        (mc_tile){*region, (uint32_t)sharding->holder_count, (uint32_t)count};
    for (size_t i = 0; i < count; i++) {
        sharding->holders[sharding->holder_count++] = holders[i];
        sharding->turns[holders[i]] = (uint32_t)i;
    }
    return MC_OK;
}

static mc_status cut_region(cutter *self, const uint32_t *nearby, size_t nearby_count,
                            const mc_box *region) {
    const mc_shard *shards = self->sharding->shards;
    uint32_t *touching = calloc(nearby_count + 1, sizeof *touching);
    if (!touching)
        return out_of_memory();
    size_t count = 0;
    for (size_t i = 0; i < nearby_count; i++)
        if (mc_box_meets(region, &shards[nearby[i]]))
            touching[count++] = nearby[i];
    cut chosen = choose_cut(shards, touching, count, region);
    int d = chosen.dimension;
    mc_status status = d < 0 ? add_tile(self, touching, count, region) : MC_OK;
    for (int side = 0; side < 2 && d >= 0 && status == MC_OK; side++) {
        mc_box half = *region;
        half.start[d] = side ? chosen.at : region->start[d];
        half.extent[d] = (side ? region->start[d] + region->extent[d] : chosen.at) - half.start[d];
        status = cut_region(self, touching, count, &half);
    }
    free(touching);
    return status;
}

/* A Latin square: the shards in any row or block of a grid have their turns evenly spread. */
static void add_places_to_turns(mc_sharding *sharding) {
    for (int d = 0; d < sharding->dimensions; d++) {
        size_t longest = 1;
        for (size_t i = 0; i < sharding->count; i++)
            longest = mc_max(longest, sharding->shards[i].extent[d]);
        for (size_t i = 0; i < sharding->count; i++)
            sharding->turns[i] +=
                (uint32_t)((sharding->shards[i].start[d] + longest / 2) / longest);
    }
}

mc_status mc_cut_tiles(mc_sharding *sharding) {
    mc_box whole = {.dimensions = sharding->dimensions};
    memcpy(whole.extent, sharding->shape, sizeof whole.extent);
    if (!mc_box_volume(&whole))
        return MC_OK;
    uint32_t *all = calloc(sharding->count + 1, sizeof *all);
    if (!all)
        return out_of_memory();
    for (size_t i = 0; i < sharding->count; i++)
        all[i] = (uint32_t)i;
    mc_status status = cut_region(&(cutter){.sharding = sharding}, all, sharding->count, &whole);
    free(all);
    add_places_to_turns(sharding);
    return status;
}
