#include "leaves/sharding/sharding.h"

#include "leaves/util/hash.h"

#include <stdlib.h>
#include <string.h>

#define REFUSE(...) mc_fail(MC_INVALID_ARGUMENT, "sharding: " __VA_ARGS__)

mc_status mc_check_shape(int dimensions, const size_t *shape) {
    if (dimensions < 0 || dimensions > MC_MAX_DIMENSIONS)
        return REFUSE("%d dimensions are not from 0 to %d", dimensions, MC_MAX_DIMENSIONS);
    if (dimensions && !shape)
        return REFUSE("shape is NULL");
    size_t bytes = sizeof(double);
    for (int d = 0; d < dimensions; d++)
        if (__builtin_mul_overflow(bytes, mc_max(shape[d], 1), &bytes) || bytes > PTRDIFF_MAX)
            return REFUSE("the shape %s overflows the address space",
                          mc_shape_str(dimensions, shape).text);
    return MC_OK;
}

static mc_status check_shard(const mc_sharding *sharding, const mc_shard *shard, size_t index) {
    int dimensions = sharding->dimensions;
    if (shard->rank < 0 || shard->rank >= MC_MAX_RANKS)
        return REFUSE("shard %zu has rank %d, not one from 0 to %d", index, shard->rank,
                      MC_MAX_RANKS - 1);
    if (shard->term < 0 || shard->term >= MC_MAX_TERMS)
        return REFUSE("shard %zu has term %d, not one from 0 to %d", index, shard->term,
                      MC_MAX_TERMS - 1);
    for (int d = 0; d < dimensions; d++) {
        size_t length = sharding->shape[d];
        if (shard->start[d] > length || shard->extent[d] > length - shard->start[d])
            return REFUSE("rank %d's box of %s from %s lies outside the shape %s", shard->rank,
                          mc_shape_str(dimensions, shard->extent).text,
                          mc_shape_str(dimensions, shard->start).text,
                          mc_shape_str(dimensions, sharding->shape).text);
        if (shard->local_start[d] > SIZE_MAX - shard->extent[d])
            return REFUSE("shard %zu's local_start overflows", index);
    }
    return MC_OK;
}

static int by_rank_and_part(const void *a, const void *b, void *shards) {
    uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    const mc_shard *x = (const mc_shard *)shards + first, *y = (const mc_shard *)shards + second;
    if (x->rank != y->rank)
        return x->rank - y->rank;
    if (x->part != y->part)
        return x->part < y->part ? -1 : 1;
    return first < second ? -1 : 1;
}

static void keep_in_order(mc_sharding *sharding, const mc_shard *given) {
    uint32_t *order = sharding->turns; /* borrowed: `turns` is filled in later */
    for (size_t i = 0; i < sharding->count; i++)
        order[i] = (uint32_t)i;
    qsort_r(order, sharding->count, sizeof *order, by_rank_and_part, (void *)given);
    size_t used = (size_t)sharding->dimensions * sizeof(size_t);
    for (size_t i = 0; i < sharding->count; i++) {
        const mc_shard *from = &given[order[i]];
        mc_shard *to = &sharding->shards[i];
        *to = (mc_shard){.rank = from->rank, .term = from->term, .part = from->part};
        memcpy(to->start, from->start, used);
        memcpy(to->extent, from->extent, used);
        memcpy(to->local_start, from->local_start, used);
        sharding->terms = from->term < sharding->terms ? sharding->terms : from->term + 1;
    }
}

size_t mc_part_shape(const mc_sharding *sharding, size_t first, size_t *shape) {
    const mc_shard *shards = sharding->shards;
    memset(shape, 0, MC_MAX_DIMENSIONS * sizeof *shape);
    size_t end = first;
    for (; end < sharding->count && shards[end].rank == shards[first].rank &&
           shards[end].part == shards[first].part;
         end++)
        for (int d = 0; d < sharding->dimensions; d++)
            shape[d] = mc_max(shape[d], shards[end].local_start[d] + shards[end].extent[d]);
    return end;
}

static uint64_t scrambled(int dimension, size_t edge) {
    return mc_hash_word(mc_hash_word(mc_hash_word(MC_HASH_START, edge), (uint64_t)dimension), edge);
}

/* A box's volume if each row, column and so on had a pseudo-random width. Such volumes add up to
 * the whole's only if the boxes tile it: an overlap cannot cancel out a hole of the same size. */
static uint64_t scrambled_volume(int dimensions, const size_t *start, const size_t *extent) {
    uint64_t volume = 1;
    for (int d = 0; d < dimensions; d++)
        volume *= scrambled(d, start[d] + extent[d]) - scrambled(d, start[d]);
    return volume;
}

static mc_status check_parts(const mc_sharding *sharding) {
    const mc_shard *shards = sharding->shards;
    for (size_t first = 0, end; first < sharding->count; first = end) {
        bool follows = first > 0 && shards[first - 1].rank == shards[first].rank;
        size_t expected = follows ? shards[first - 1].part + 1 : 0;
        if (shards[first].part != expected)
            return REFUSE("rank %d has a part %zu, but no part %zu", shards[first].rank,
                          shards[first].part, expected);
        size_t shape[MC_MAX_DIMENSIONS], volume = 0;
        end = mc_part_shape(sharding, first, shape);
        static const size_t origin[MC_MAX_DIMENSIONS];
        uint64_t unfilled = scrambled_volume(sharding->dimensions, origin, shape);
        for (size_t i = first; i < end; i++) {
            volume += mc_volume(sharding->dimensions, shards[i].extent);
            unfilled -=
                scrambled_volume(sharding->dimensions, shards[i].local_start, shards[i].extent);
        }
        if (mc_check_shape(sharding->dimensions, shape) != MC_OK ||
            volume != mc_volume(sharding->dimensions, shape) || unfilled)
            return REFUSE("rank %d's shards hold %zu elements, but by their local_start they do "
                          "not just fill a part of %s (give each a place, or a part, of its own)",
                          shards[first].rank, volume,
                          mc_shape_str(sharding->dimensions, shape).text);
    }
    return MC_OK;
}

static uint64_t hash_of(const mc_sharding *sharding) {
    uint64_t hash = mc_hash_word(MC_HASH_START, sharding->op);
    for (size_t i = 0; i < sharding->count; i++) {
        const mc_shard *shard = &sharding->shards[i];
        hash = mc_hash_word(hash, (uint64_t)shard->rank << 32 | (uint64_t)shard->term);
        for (int d = 0; d < sharding->dimensions; d++)
            hash = mc_hash_word(mc_hash_word(hash, shard->start[d]), shard->extent[d]);
    }
    return hash;
}

static mc_status fill(mc_sharding *sharding, const mc_shard *shards, mc_op op) {
    for (size_t i = 0; i < sharding->count; i++)
        if (check_shard(sharding, &shards[i], i) != MC_OK)
            return MC_INVALID_ARGUMENT;
    sharding->shards = calloc(sharding->count + 1, sizeof *sharding->shards);
    sharding->turns = calloc(sharding->count + 1, sizeof *sharding->turns);
    if (!sharding->shards || !sharding->turns)
        return mc_fail(MC_OUT_OF_MEMORY, "sharding: out of memory for %zu shards", sharding->count);
    keep_in_order(sharding, shards);
    sharding->op = sharding->terms > 1 ? op : MC_SUM;
    if ((unsigned)sharding->op > MC_AVG)
        return REFUSE("a pending reduction's operator is sum, prod, min, max or avg, not %s",
                      mc_op_name(op));
    sharding->hash = hash_of(sharding);
    mc_status status = mc_cut_tiles(sharding);
    return status == MC_OK ? check_parts(sharding) : status;
}

mc_status mc_sharding_create(int dimensions, const size_t *shape, const mc_shard *shards,
                             size_t count, mc_op op, mc_sharding **sharding) {
    if (mc_check_shape(dimensions, shape) != MC_OK)
        return MC_INVALID_ARGUMENT;
    if (!sharding || (count && !shards))
        return REFUSE("%s is NULL", sharding ? "shards" : "sharding");
    if (count > MC_MAX_SHARDS)
        return REFUSE("%zu shards are more than %d", count, MC_MAX_SHARDS);
    mc_sharding *made = calloc(1, sizeof *made);
    if (!made)
        return mc_fail(MC_OUT_OF_MEMORY, "sharding: out of memory");
    atomic_init(&made->references, 1);
    made->dimensions = dimensions;
    made->count = count;
    made->terms = 1;
    for (int d = 0; d < dimensions; d++)
        made->shape[d] = shape[d];
    mc_status status = fill(made, shards, op);
    if (status == MC_OK)
        *sharding = made;
    else
        mc_sharding_free(made);
    return status;
}

void mc_sharding_free(mc_sharding *sharding) {
    if (!sharding || atomic_fetch_sub_explicit(&sharding->references, 1, memory_order_acq_rel) != 1)
        return;
    free(sharding->shards);
    free(sharding->turns);
    free(sharding->tiles);
    free(sharding->holders);
    free(sharding);
}

size_t mc_sharding_shards(const mc_sharding *sharding, const mc_shard **shards) {
    if (shards)
        *shards = sharding ? sharding->shards : NULL;
    return sharding ? sharding->count : 0;
}

size_t mc_first_shard(const mc_sharding *sharding, int rank) {
    size_t low = 0, high = sharding->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (sharding->shards[middle].rank < rank)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
