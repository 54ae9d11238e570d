/* How a buffer is divided among ranks. */
#ifndef MC_LEAVES_UTIL_BLOCKS_H
#define MC_LEAVES_UTIL_BLOCKS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MC_KIB ((size_t)1024)
#define MC_MIB (1024 * MC_KIB)

static inline size_t mc_round_up(size_t value, size_t unit) {
    return (value + unit - 1) / unit * unit;
}

static inline size_t mc_min(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t mc_max(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline bool mc_overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    uintptr_t x = (uintptr_t)a, y = (uintptr_t)b;
    return a_bytes && b_bytes && (x < y ? y - x < a_bytes : x - y < b_bytes);
}

/* A group of ranks is one of these, or a single rank. */
#define MC_EVERYONE (-1)
#define MC_NOBODY (-2)

static inline bool mc_among(int group, int rank) {
    return group == MC_EVERYONE || group == rank;
}

typedef struct mc_span {
    size_t offset, bytes;
} mc_span;

/* A buffer, as a block for each rank. */
typedef struct mc_blocks {
    char *base;
    size_t extent;        /* bytes from `base` to the end of the last block */
    size_t stride;        /* of equal blocks, cut off at `extent`; 0: all share one block */
    const mc_span *spans; /* if not NULL, each rank's block, in place of `stride` */
} mc_blocks;

static inline mc_span mc_block(const mc_blocks *blocks, int rank) {
    if (blocks->spans)
        return blocks->spans[rank];
    if (!blocks->stride)
        return (mc_span){0, blocks->extent};
    size_t offset = mc_min((size_t)rank * blocks->stride, blocks->extent);
    return (mc_span){offset, mc_min(blocks->stride, blocks->extent - offset)};
}

/* An empty buffer may be NULL, and C forbids even adding zero to that. */
static inline char *mc_at(const mc_blocks *blocks, size_t offset) {
    return offset ? blocks->base + offset : blocks->base;
}

#endif
