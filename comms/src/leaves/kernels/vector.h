/* The vectors that the kernels are written in, and the few primitives that differ by instruction
 * set. A set's source file defines VECTOR_BYTES, includes this, defines the primitives, and
 * includes table.h. */
#ifndef MC_LEAVES_KERNELS_VECTOR_H
#define MC_LEAVES_KERNELS_VECTOR_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* Types and operators are passed as constants, so inlining leaves only the case that is needed. */
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 4")

#define VECTOR_OF(lane) lane __attribute__((vector_size(VECTOR_BYTES)))
typedef VECTOR_OF(int8_t) vi8;
typedef VECTOR_OF(uint8_t) vu8;
typedef VECTOR_OF(int16_t) vi16;
typedef VECTOR_OF(uint16_t) vu16;
typedef VECTOR_OF(int32_t) vi32;
typedef VECTOR_OF(uint32_t) vu32;
typedef VECTOR_OF(int64_t) vi64;
typedef VECTOR_OF(uint64_t) vu64;
typedef VECTOR_OF(float) vf32;
typedef VECTOR_OF(double) vf64;

/* A register's bits, whatever its lanes hold. Casts between vector types keep the bits. */
typedef vu32 vector;
typedef vector unaligned_vector __attribute__((aligned(1), may_alias));

INLINE vector load(const void *from) {
    return *(const unaligned_vector *)from;
}

INLINE void store(char *to, vector bits) {
    *(unaligned_vector *)to = bits;
}

/* `mask` is the result of a comparison: all ones or all zeros in each lane. */
INLINE vector choose(vector mask, vector if_set, vector otherwise) {
    return (if_set & mask) | (otherwise & ~mask);
}

/* The first `bytes` bytes, fewer than a vector, touching no others. The rest load as zeros. */
INLINE vector load_first(const char *from, size_t bytes);
INLINE void store_first(char *to, vector bits, size_t bytes);

/* A store past the caches, to an aligned address, and the fence that orders such stores. */
INLINE void store_streaming(char *to, vector bits);
INLINE void finish_streaming(void);

/* One vector of float16 is two of float32, `part` 0 and 1, which are its even and odd lanes if
 * the set defines HALVES_ALTERNATE as 1, and its two halves if as 0. Rounds to nearest even.
 * Widening takes an address, because converting straight from memory saves splitting a register. */
INLINE vector floats_from_halves(const void *halves, int part);
INLINE vector halves_from_floats(vector part0, vector part1);

#endif
