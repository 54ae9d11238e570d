/* Reduction and copy kernels, for each instruction set. All sets give the same bits. */
#ifndef MC_LEAVES_KERNELS_KERNELS_H
#define MC_LEAVES_KERNELS_KERNELS_H

#include "type_table.h"

#include <rt/settings.h>

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MC_OP_COUNT 9

/* One pass over all the inputs, reduced in order as comms.h promises. No pointer need be aligned.
 * Each destination may be exactly one of the inputs, and otherwise overlaps none. */
typedef struct mc_reduce_args {
    const void *const *in;
    const double *factors; /* one for each input; read for MC_PREMUL_SUM only */
    int inputs;            /* 1 to MC_MAX_RANKS_PER_HOST */
    bool streaming;        /* `out` will not be read soon: write it past the caches */
    size_t count;
    void *out;
    void *copy; /* NULL, or a second place for the result, which always stays in cache */
} mc_reduce_args;

typedef void (*mc_reduce_kernel)(const mc_reduce_args *args);

/* Three copies in one pass: `chunk` to `received`, then `sent` to `chunk`, and `kept` to `kept_to`
 * unless that is NULL. Each line of the chunk is refilled while it is still in the L1 cache. */
typedef struct mc_refill_args {
    char *chunk, *received, *kept_to;
    const char *sent, *kept;
    size_t bytes;   /* a multiple of 256 */
    bool streaming; /* for `received` and `kept_to`, which must then start on a cache line */
} mc_refill_args;

/* When a kernel returns, its streaming stores are ordered like ordinary ones. */
typedef struct mc_kernels {
    const char *name;
    /* NULL where the operator does not apply to the type. A kernel sets the floating-point mode
     * that it needs, and leaves the caller's as it found it. */
    mc_reduce_kernel reduce[MC_TYPE_COUNT][MC_OP_COUNT];
    /* The first and last steps of a sum that is added up elsewhere; NULL for MC_BOOL. Each reads
     * in[0] and writes `out`, which must not overlap it. A float's term is its product with
     * factors[0], in the type of the reduction. An integer's is an int64_t, or for 64 bits two,
     * with its low and its high half. Sums of terms are divided by `inputs`, up to MC_MAX_RANKS,
     * and rounded as for MC_AVG. */
    mc_reduce_kernel to_terms[MC_TYPE_COUNT], from_sums[MC_TYPE_COUNT];
    /* memcpy, writing past the caches. */
    void (*copy_streaming)(void *to, const void *from, size_t bytes);
    void (*refill)(const mc_refill_args *args);
} mc_kernels;

/* The best set for RT_ISA_AUTO. NULL if this processor lacks the set asked for. */
const mc_kernels *mc_kernels_for(rt_isa isa);

#ifdef __cplusplus
}
#endif

#endif
