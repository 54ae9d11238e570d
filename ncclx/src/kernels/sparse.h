/* Checks a rank's sparse blocks, and adds blocks into the dense result. */
#ifndef NCCLX_KERNELS_SPARSE_H
#define NCCLX_KERNELS_SPARSE_H

#include "alarm.h"
#include "numbers.h"

/* What each rank tells the others before any block moves. */
typedef struct ncclx_sparse_counts {
    size_t blocks, length, total, is_bad;
} ncclx_sparse_counts;

typedef struct ncclx_sparse {
    const char *values; /* the blocks of rank `source` */
    const int64_t *starts;
    char *dense;
    size_t blocks;        /* this rank's */
    size_t length, total; /* elements in a block, and in the result */
    ncclx_divisor pieces; /* in a block */
    int source, ranks;
    ncclx_type type;
    ncclx_alarm alarm;
    ncclx_sparse_counts *counts; /* scratch: one for each rank */
    /* Scratch: the result is cut into cells as long as a block, and each records the block that
     * starts in it. Other cells hold garbage. */
    uint32_t *cells;
} ncclx_sparse;

NCCLX_LOGIC bool ncclx_block_fits(const ncclx_sparse *sparse, size_t start) {
    return start <= sparse->total - sparse->length;
}

/* An item is a block. */
NCCLX_LOGIC void ncclx_mark_blocks_item(const ncclx_sparse *sparse, size_t item) {
    size_t start = (size_t)sparse->starts[item];
    if (ncclx_block_fits(sparse, start)) {
        sparse->cells[start / sparse->length] = (uint32_t)item;
    } else {
        sparse->counts[sparse->source].is_bad = 1;
        ncclx_raise(sparse->alarm, NCCLX_BAD_INDEX, item, (int64_t)start);
    }
}

/* Blocks that overlap start in the same cell or in neighbouring ones. An item is a block. */
NCCLX_LOGIC void ncclx_check_blocks_item(const ncclx_sparse *sparse, size_t item) {
    size_t start = (size_t)sparse->starts[item], cell = start / sparse->length;
    if (!ncclx_block_fits(sparse, start))
        return;
    size_t other = sparse->cells[cell];
    if (other == item && cell + 1 < sparse->total / sparse->length)
        other = sparse->cells[cell + 1];
    if (other == item || other >= sparse->blocks)
        return;
    size_t other_start = (size_t)sparse->starts[other];
    if (ncclx_max(start, other_start) - ncclx_min(start, other_start) < sparse->length) {
        sparse->counts[sparse->source].is_bad = 1;
        ncclx_raise(sparse->alarm, NCCLX_BLOCKS_OVERLAP, ncclx_min(item, other),
                    (int64_t)ncclx_max(item, other));
    }
}

/* One item, after the counts are gathered. If any rank is wrong, no rank has blocks, and rank 0's
 * entry says so. */
NCCLX_LOGIC void ncclx_check_counts_item(const ncclx_sparse *sparse, size_t item) {
    ncclx_sparse_counts *counts = sparse->counts + item;
    bool bad = false;
    for (size_t rank = 0; rank < (size_t)sparse->ranks && !bad; rank++) {
        bool differs = counts[rank].length != counts->length || counts[rank].total != counts->total;
        bad = differs || counts[rank].is_bad;
        if (bad)
            ncclx_raise(sparse->alarm, differs ? NCCLX_SHAPES_DIFFER : NCCLX_BAD_PEER, rank, 0);
    }
    for (int rank = 0; rank < sparse->ranks && bad; rank++)
        counts[rank].blocks = 0;
    counts->is_bad = bad;
}

NCCLX_LOGIC ncclx_piece ncclx_add_floats(ncclx_piece a, ncclx_type type, ncclx_piece b) {
    size_t size = ncclx_size_of(type);
    ncclx_piece sum = {0, 0};
    NCCLX_EACH_LANE(size)
        ncclx_insert(
            &sum, lane * size, size,
            ncclx_narrow(type, ncclx_float_at(a, type, lane) + ncclx_float_at(b, type, lane)));
    return sum;
}

/* An item is a piece of a block. A rank's blocks do not overlap, so no two items write one
 * element. */
NCCLX_LOGIC void ncclx_add_blocks_item(const ncclx_sparse *sparse, size_t item) {
    size_t block = ncclx_divide(&item, &sparse->pieces), size = ncclx_size_of(sparse->type);
    if (block >= sparse->counts[sparse->source].blocks)
        return;
    size_t start = (size_t)sparse->starts[block];
    if (!ncclx_block_fits(sparse, start)) /* the caller has changed it since it was checked */
        return;
    size_t at = item * NCCLX_PIECE, bytes = sparse->length * size - at;
    char *to = sparse->dense + start * size + at;
    const char *from = sparse->values + block * sparse->length * size + at;
    ncclx_piece a = ncclx_load_piece(to, bytes, size), b = ncclx_load_piece(from, bytes, size);
    ncclx_piece sum = {0, 0};
    if (sparse->type == NCCLX_FLOAT64) {
        sum.low = ncclx_bits_of_double(ncclx_double_of(a.low) + ncclx_double_of(b.low));
        sum.high = ncclx_bits_of_double(ncclx_double_of(a.high) + ncclx_double_of(b.high));
    } else if (ncclx_is_floating(sparse->type)) {
        sum = NCCLX_FOR_NARROW_TYPE(sparse->type, ncclx_add_floats, a, b);
    } else {
        NCCLX_ROLLED
        for (size_t place = 0; place < NCCLX_PIECE; place += size)
            ncclx_insert(&sum, place, size,
                         ncclx_element(a, place, size) + ncclx_element(b, place, size));
    }
    ncclx_store_piece(to, bytes, size, sum);
}

#endif
