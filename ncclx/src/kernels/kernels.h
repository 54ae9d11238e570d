/* Every kernel, as X(name, type of its arguments). The kernel ncclx_NAME_kernel takes those and a
 * number of items, and runs ncclx_NAME_item on each. */
#ifndef NCCLX_KERNELS_H
#define NCCLX_KERNELS_H

#include "copies.h"
#include "counter.h"
#include "padded.h"
#include "quantize.h"
#include "reduce.h"
#include "sparse.h"

#define NCCLX_KERNELS(X)                                                                           \
    X(local_reduce, ncclx_local_reduce)                                                            \
    X(average_integers, ncclx_local_reduce)                                                        \
    X(box_copy, ncclx_box_plan)                                                                    \
    X(store, ncclx_store)                                                                          \
    X(await_counter, ncclx_counter)                                                                \
    X(plan_sends, ncclx_padded)                                                                    \
    X(pack, ncclx_padded)                                                                          \
    X(plan_receives, ncclx_padded)                                                                 \
    X(unpack, ncclx_padded)                                                                        \
    X(list_copies, ncclx_padded)                                                                   \
    X(sort_copies, ncclx_padded)                                                                   \
    X(sum_copies, ncclx_padded)                                                                    \
    X(mark_blocks, ncclx_sparse)                                                                   \
    X(check_blocks, ncclx_sparse)                                                                  \
    X(check_counts, ncclx_sparse)                                                                  \
    X(add_blocks, ncclx_sparse)                                                                    \
    X(quantize, ncclx_quantize)                                                                    \
    X(sum_quantized, ncclx_quantize)

#define NCCLX_THREADS 256     /* in a block */
#define NCCLX_MAX_BLOCKS 4096 /* enough to fill any GPU; threads then take several items */

#endif
