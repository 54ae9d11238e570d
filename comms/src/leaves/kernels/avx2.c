#define VECTOR_BYTES 32
#define HALVES_ALTERNATE 0
#include "vector.h"

#include "unmasked.h"

#include <immintrin.h>

INLINE void store_streaming(char *to, vector bits) {
    _mm256_stream_si256((__m256i *)to, (__m256i)bits);
}

INLINE void finish_streaming(void) {
    _mm_sfence();
}

INLINE vector floats_from_halves(const void *halves, int part) {
    return (vector)_mm256_cvtph_ps(_mm_loadu_si128((const __m128i_u *)halves + part));
}

INLINE vector halves_from_floats(vector part0, vector part1) {
    return (vector)_mm256_set_m128i(_mm256_cvtps_ph((__m256)part1, _MM_FROUND_TO_NEAREST_INT),
                                    _mm256_cvtps_ph((__m256)part0, _MM_FROUND_TO_NEAREST_INT));
}

#include "table.h"

const mc_kernels mc_kernels_avx2 = KERNEL_TABLE("avx2");
