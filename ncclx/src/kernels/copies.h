/* Copies that cudaMemcpy cannot make. */
#ifndef NCCLX_KERNELS_COPIES_H
#define NCCLX_KERNELS_COPIES_H

#include "numbers.h"

/* A box as rows along its last dimension, cut into runs. A run is a piece of the target where a row
 * has no gaps on either side, and otherwise an element. */
typedef struct ncclx_box_plan {
    ncclx_box_copy copy;
    size_t row_length, run_length; /* in elements */
    size_t first_run;
    ncclx_divisor runs_in_row, extents[NCCLX_MAX_DIMENSIONS];
} ncclx_box_plan;

NCCLX_LOGIC void ncclx_narrow_run(char *to, const char *from, size_t count) {
    float values[NCCLX_OCTET];
    ncclx_load_octet(values, from, count);
    ncclx_piece piece = {0, 0};
    NCCLX_EACH_LANE(2)
        ncclx_insert(&piece, lane * 2, 2, ncclx_narrow(NCCLX_BFLOAT16, values[lane]));
    ncclx_store_piece(to, count * 2, 2, piece);
}

/* An item is a run. */
NCCLX_LOGIC void ncclx_box_copy_item(const ncclx_box_plan *plan, size_t item) {
    const ncclx_box_copy *copy = &plan->copy;
    size_t run = plan->first_run + item, rest = ncclx_divide(&run, &plan->runs_in_row);
    size_t row_start = rest * plan->row_length, run_start = row_start + run * plan->run_length;
    size_t start = ncclx_max(run_start, copy->first);
    size_t end = ncclx_min(ncclx_min(run_start + plan->run_length, row_start + plan->row_length),
                           copy->first + copy->count);
    ptrdiff_t to = copy->to.origin, from = copy->from.origin;
    size_t index = start - row_start;
    NCCLX_ROLLED
    for (int d = copy->dimensions - 1; d >= 0; d--) {
        to += (ptrdiff_t)index * copy->to.strides[d];
        from += (ptrdiff_t)index * copy->from.strides[d];
        index = rest;
        if (d > 1)
            rest = ncclx_divide(&index, &plan->extents[d - 1]);
    }
    char *target = (char *)copy->to.data + to;
    const char *source = (const char *)copy->from.data + from;
    if (copy->narrow)
        ncclx_narrow_run(target, source, end - start);
    else
        ncclx_move(target, source, (end - start) * copy->element);
}

/* The bytes are kernel arguments, so a captured graph keeps them. An item is a byte. */
typedef struct ncclx_store {
    unsigned char *to;
    unsigned char value[32];
} ncclx_store;

NCCLX_LOGIC void ncclx_store_item(const ncclx_store *store, size_t item) {
#ifdef __CUDA_ARCH__
    store->to[item] = store->value[item];
#else
    __atomic_store_n(&store->to[item], store->value[item],
                     __ATOMIC_RELAXED); /* a thread may poll */
#endif
}

#endif
