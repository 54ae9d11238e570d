/* No intrinsics: the compiler maps these vectors onto whatever the baseline processor has. */
#define VECTOR_BYTES 16
#define HALVES_ALTERNATE 1
#include "vector.h"

#include "unmasked.h"

#define HALF_INFINITY 0x7c00U
#define HALF_NAN 0x7e00U
#define FLOAT_INFINITY 0x7f800000
#define DROPPED_BITS 13                 /* mantissa bits that float32 has and float16 lacks */
#define REBIAS ((127U - 15U) << 23)     /* from float16's exponent to float32's */
#define SMALLEST_NORMAL_HALF 0x38800000 /* 2^-14, as float32 */
#define SMALLEST_HUGE_HALF 0x47800000   /* 2^16 */

INLINE void store_streaming(char *to, vector bits) {
    store(to, bits);
}

INLINE void finish_streaming(void) {}

INLINE vector floats_from_halves(const void *halves, int part) {
    vector half = part == 0 ? load(halves) << 16 : load(halves) & 0xffff0000U;
    vi32 magnitude = (vi32)((half >> 16) & 0x7fffU);
    vector normal = ((vector)magnitude << DROPPED_BITS) + REBIAS;
    vector special = (vector)(magnitude >= (int32_t)HALF_INFINITY) & FLOAT_INFINITY;
    vector denormal = (vector)(__builtin_convertvector(magnitude, vf32) * 0x1p-24F);
    return choose((vector)(magnitude < 0x400), denormal, normal | special) | (half & 0x80000000U);
}

/* The result is in the low 16 bits of each lane. */
INLINE vector round_to_half(vector floats) {
    vector magnitude = floats & 0x7fffffffU;
    vector odd = (magnitude >> DROPPED_BITS) & 1;
    vector normal = (magnitude - REBIAS + 0xfff + odd) >> DROPPED_BITS;
    /* The last place of a float32 near 0.5 equals float16's denormal step, so this addition does
     * the rounding. */
    vector denormal = (vector)((vf32)magnitude + 0.5F) & 0xffff;
    vector special = ((vector)((vi32)magnitude > FLOAT_INFINITY) & HALF_NAN) | HALF_INFINITY;
    vector half = choose((vector)((vi32)magnitude < SMALLEST_NORMAL_HALF), denormal, normal);
    half = choose((vector)((vi32)magnitude < SMALLEST_HUGE_HALF), half, special);
    return half | ((floats >> 16) & 0x8000);
}

INLINE vector halves_from_floats(vector part0, vector part1) {
    return round_to_half(part0) | round_to_half(part1) << 16;
}

#include "table.h"

const mc_kernels mc_kernels_portable = KERNEL_TABLE("portable");
