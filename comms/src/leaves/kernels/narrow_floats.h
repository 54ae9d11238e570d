/* bfloat16 and float8, to and from float32. One vector of them is two or four `parts` of float32,
 * interleaved so that no value has to cross lanes.
 *
 * Rounding adds to the bit pattern, which could carry a NaN's payload into its sign. It cannot
 * here: a reduction's NaN is an input's, the processor's default or NAN, so its low bits are zero.
 */
#ifndef MC_LEAVES_KERNELS_NARROW_FLOATS_H
#define MC_LEAVES_KERNELS_NARROW_FLOATS_H

#include "vector.h"

INLINE vector floats_from_bfloats(vector bfloats, int part) {
    return part == 0 ? bfloats << 16 : bfloats & 0xffff0000U;
}

/* By hand, because VCVTNEPS2BF16 flushes denormals. Sorting the halves first lets one comparison
 * round both parts. */
INLINE vector bfloats_from_floats(vector part0, vector part1) {
    vu16 kept = (vu16)((part0 >> 16) | (part1 & 0xffff0000U));
    vu16 dropped = (vu16)((part0 & 0xffffU) | (part1 << 16));
    vi16 rounds_up = (vi16)((dropped | (kept & 1)) ^ 0x8000) > 0; /* all ones: -1 */
    return (vector)(kept - (vu16)rounds_up);
}

/* float8 travels through float16, which holds all its values. */

INLINE vu16 float8_in_high_byte(vector bytes, int part) {
    return part < 2 ? (vu16)bytes << 8 : (vu16)bytes & 0xff00;
}

/* Rounds to odd at 5 mantissa bits. That is exact in float16 wherever it matters, and keeps what
 * the one real rounding needs to know: so going through float16 does not round twice. */
INLINE vector round_to_odd(vector floats) {
    const uint32_t dropped = (1U << 18) - 1;
    return (floats | ((floats & dropped) + dropped)) & ~dropped;
}

INLINE vu16 shift_right_to_nearest_even(vu16 bits, int places) {
    return (bits + ((bits >> places) & 1) + (uint16_t)((1U << (places - 1)) - 1)) >> places;
}

/* e5m2 is the high byte of a float16. */
INLINE vector floats_from_e5m2(vector bytes, int part) {
    vu16 halves = float8_in_high_byte(bytes, part);
    return floats_from_halves(&halves, part % 2);
}

/* The result is in the low byte of each 16 bits. */
INLINE vu16 e5m2_from_floats(vector part0, vector part1) {
    vu16 halves = (vu16)halves_from_floats(round_to_odd(part0), round_to_odd(part1));
    return shift_right_to_nearest_even(halves, 8);
}

/* An e4m3's exponent and mantissa, placed in a float16, read 256 times too small. */
#define E4M3_SCALE 256.0F
#define E4M3_LARGEST 0x7e
#define E4M3_NAN 0x7f

INLINE vector floats_from_e4m3(vector bytes, int part) {
    vu16 high = float8_in_high_byte(bytes, part);
    vu16 magnitude = (high >> 1) & (E4M3_NAN << 7);
    vu16 nan = (vu16)(magnitude == (E4M3_NAN << 7)) & 0x7c00;
    vector halves = (vector)((high & 0x8000) | magnitude | nan);
    return (vector)((vf32)floats_from_halves(&halves, part % 2) * E4M3_SCALE);
}

INLINE vu16 e4m3_from_floats(vector part0, vector part1) {
    vu16 halves = (vu16)halves_from_floats(round_to_odd((vector)((vf32)part0 / E4M3_SCALE)),
                                           round_to_odd((vector)((vf32)part1 / E4M3_SCALE)));
    vu16 magnitude = halves & 0x7fff;
    vu16 rounded = shift_right_to_nearest_even(magnitude, 7);
    vu16 saturates = (vu16)((vi16)rounded > E4M3_LARGEST);
    vu16 nan = (vu16)((vi16)magnitude > 0x7c00) & E4M3_NAN;
    return (rounded & ~saturates) | (saturates & E4M3_LARGEST) | nan | ((halves >> 8) & 0x80);
}

#endif
