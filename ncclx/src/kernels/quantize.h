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
    ncclx_divisor octets; /* in `count` */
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

/* An item is an octet that is sent. Each rank has its own random sequence, so errors do not add up
 * when ranks hold the same values. */
NCCLX_LOGIC void ncclx_quantize_item(const ncclx_quantize *all, size_t item) {
    size_t rank = ncclx_divide(&item, &all->octets), at = item * NCCLX_OCTET,
           left = all->count - at;
    size_t position = rank * all->block + all->first + at;
    uint64_t seed = ncclx_random(*all->seed, (uint64_t)all->rank);
    float values[NCCLX_OCTET];
    ncclx_load_octet(values, all->in + position, left);
    ncclx_piece piece = {0, 0};
    NCCLX_EACH_LANE(2) {
        uint16_t noise = (uint16_t)(ncclx_random(seed, position + lane) >> 48);
        ncclx_insert(&piece, lane * 2, 2, ncclx_narrow_at_random(values[lane], noise));
    }
    ncclx_store_piece(all->outgoing + rank * all->count + at, left * 2, 2, piece);
}

/* An item is an octet of the result. This rank's own term was not quantized, and is exact. */
NCCLX_LOGIC void ncclx_sum_quantized_item(const ncclx_quantize *all, size_t item) {
    size_t at = item * NCCLX_OCTET, left = all->count - at;
    float sums[NCCLX_OCTET] = {0}, terms[NCCLX_OCTET];
    NCCLX_ROLLED
    for (size_t rank = 0; rank < (size_t)all->ranks; rank++) {
        if (rank == (size_t)all->rank) {
            ncclx_load_octet(terms, all->in + rank * all->block + all->first + at, left);
        } else {
            ncclx_piece piece =
                ncclx_load_piece(all->incoming + rank * all->count + at, left * 2, 2);
            NCCLX_EACH_LANE(2)
                terms[lane] = ncclx_float_at(piece, NCCLX_BFLOAT16, lane);
        }
        NCCLX_EACH_LANE(2)
            sums[lane] = rank == 0 ? terms[lane] : sums[lane] + terms[lane];
    }
    if (all->average) {
        NCCLX_EACH_LANE(2)
            sums[lane] /= (float)all->ranks;
    }
    ncclx_piece first = {0, 0}, second = {0, 0};
    NCCLX_EACH_LANE(4) {
        ncclx_insert(&first, lane * 4, 4, ncclx_bits_of_float(sums[lane]));
        ncclx_insert(&second, lane * 4, 4, ncclx_bits_of_float(sums[NCCLX_OCTET / 2 + lane]));
    }
    float *out = all->out + all->first + at;
    ncclx_store_piece(out, left * 4, 4, first);
    if (left > NCCLX_OCTET / 2)
        ncclx_store_piece(out + NCCLX_OCTET / 2, left * 4 - NCCLX_PIECE, 4, second);
}

#endif
