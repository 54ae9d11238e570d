#define VECTOR_BYTES 64
#define HALVES_ALTERNATE 0
#include "vector.h"

#include <immintrin.h>

INLINE __mmask64 first_bytes(size_t bytes) {
    return ((uint64_t)1 << bytes) - 1;
}

INLINE vector load_first(const char *from, size_t bytes) {
    return (vector)_mm512_maskz_loadu_epi8(first_bytes(bytes), from);
}

INLINE void store_first(char *to, vector bits, size_t bytes) {
    _mm512_mask_storeu_epi8(to, first_bytes(bytes), (__m512i)bits);
}

INLINE void store_streaming(char *to, vector bits) {
    _mm512_stream_si512((__m512i *)to, (__m512i)bits);
}

INLINE void finish_streaming(void) {
    _mm_sfence();
}

INLINE vector floats_from_halves(const void *halves, int part) {
    return (vector)_mm512_cvtph_ps(_mm256_loadu_si256((const __m256i_u *)halves + part));
}

INLINE vector halves_from_floats(vector part0, vector part1) {
    __m256i low = _mm512_cvtps_ph((__m512)part0, _MM_FROUND_TO_NEAREST_INT);
    __m256i high = _mm512_cvtps_ph((__m512)part1, _MM_FROUND_TO_NEAREST_INT);
    return (vector)_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1);
}

#include "table.h"

const mc_kernels mc_kernels_avx512 = KERNEL_TABLE("avx512");
