/* The two ends of a quantized reduce-scatter, for `count` elements of every block from `first` on.
 */
#ifndef NCCLX_KERNELS_QUANTIZE_H
#define NCCLX_KERNELS_QUANTIZE_H

#include "numbers.h"

typedef struct ncclx_quantize {
    const float *in; /* a block of `block` elements for each rank */
    float *out;
    const uint64_t *seed;
    uint16_t *outgoing, *incoming; /* scratch: `count` for each rank */
    size_t block, first, count;
    int rank, ranks;
    bool average;
} ncclx_quantize;

/* Value number `n` of the SplitMix64 sequence that starts at `seed`. */
NCCLX_LOGIC uint64_t ncclx_random(uint64_t seed, uint64_t n) {
    uint64_t bits = seed + (n + 1) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    return bits ^ bits >> 31;
}

/* An item is an element that is sent. Each rank has its own random sequence, so errors do not add
 * up when ranks hold the same values. */
NCCLX_LOGIC void ncclx_quantize_item(const ncclx_quantize *all, size_t item) {
    size_t position = item / all->count * all->block + all->first + item % all->count;
    uint64_t noise = ncclx_random(ncclx_random(*all->seed, (uint64_t)all->rank), position);
    all->outgoing[item] = ncclx_narrow_at_random(all->in[position], (uint16_t)(noise >> 48));
}

/* An item is an element of the result. This rank's own term was not quantized, and is exact. */
NCCLX_LOGIC void ncclx_sum_quantized_item(const ncclx_quantize *all, size_t item) {
    float sum = 0;
    for (size_t rank = 0; rank < (size_t)all->ranks; rank++) {
        float term = rank == (size_t)all->rank
                         ? all->in[rank * all->block + all->first + item]
                         : ncclx_widen(NCCLX_BFLOAT16, all->incoming[rank * all->count + item]);
        sum = rank == 0 ? term : sum + term;
    }
    all->out[all->first + item] = all->average ? sum / (float)all->ranks : sum;
}

#endif
