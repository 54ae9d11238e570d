/* An integer average needs a sum that never wraps. Elements of 8 and 16 bits are spread over 32-bit
 * lanes; wider ones are cut into a low and a high half, which are summed apart. */
#ifndef MC_LEAVES_KERNELS_INTEGER_AVERAGE_H
#define MC_LEAVES_KERNELS_INTEGER_AVERAGE_H

#include "vector.h"

#include <meshcomms/comms.h>

#include <stdbool.h>

_Static_assert(MC_MAX_RANKS_PER_HOST <= 1 << 15, "sums of 16-bit pieces must fit an int32_t");

/* As many doubles as a vector has 32-bit lanes. */
typedef double doubles __attribute__((vector_size(2 * VECTOR_BYTES)));

/* Piece `part` of each 32-bit lane, extended to fill the lane. */
INLINE vector piece_of_lane(vector bits, int piece_bits, int part, bool is_signed) {
    vector top = bits << (32 - piece_bits * (part + 1));
    return is_signed ? (vector)((vi32)top >> (32 - piece_bits)) : top >> (32 - piece_bits);
}

INLINE vector spread_for_average(vector bits, size_t size, bool is_signed, int part) {
    if (size < 4)
        return piece_of_lane(bits, 8 * (int)size, part, is_signed);
    if (size == 4)
        return piece_of_lane(bits, 16, part, is_signed && part == 1);
    if (part == 0)
        return (vector)((vu64)bits & UINT32_MAX);
    return is_signed ? (vector)((vi64)bits >> 32) : (vector)((vu64)bits >> 32);
}

/* Sums are far below 2^53, so no quotient in double is rounded across a whole number. */
INLINE vector average_small(vector sums, size_t size, int part, int inputs) {
    doubles quotients = __builtin_convertvector((vi32)sums, doubles) / (double)inputs;
    vector averages = (vector) __builtin_convertvector(quotients, vi32);
    return (averages & ((1U << 8 * size) - 1)) << (8 * (int)size * part);
}

INLINE vector average_32(vector low, vector high, bool is_signed, int inputs) {
    doubles sums = __builtin_convertvector((vi32)high, doubles) * 0x1p16 +
                   __builtin_convertvector((vi32)low, doubles);
    doubles quotients = sums / (double)inputs;
    return is_signed ? (vector) __builtin_convertvector(quotients, vi32)
                     : __builtin_convertvector(quotients, vu32);
}

INLINE uint64_t average_of_halves(int64_t low, int64_t high, int inputs) {
    __int128 sum = high * ((__int128)1 << 32) + low;
    bool fits = sum == (int64_t)sum; /* a 128-bit division is a slow library call */
    return (uint64_t)(fits ? (int64_t)sum / inputs : sum / inputs);
}

/* Lane by lane, since no instruction set divides vectors of integers. */
static inline vector average_64(vector low, vector high, int inputs) {
    vu64 averages;
    for (size_t lane = 0; lane < VECTOR_BYTES / sizeof(uint64_t); lane++)
        averages[lane] = average_of_halves(((vi64)low)[lane], ((vi64)high)[lane], inputs);
    return (vector)averages;
}

#endif
