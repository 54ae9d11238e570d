/* One pass copies a panel, compares it with the last version, and codes the differences. It goes
 * in groups of 64 elements, each of which gives a bit mask. */
#include "apps/sync/delta.h"

#include <endian.h>
#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline))
#define GROUP MC_CELL_SIDE
#define LINE 64
#define PREFETCH_BYTES 4096 /* into the outer caches, which take more misses at once */
#define CHANGES_WITHOUT_BRANCH 3
#define SAMPLES 16

typedef struct cell_coder {
    uint8_t *end;
    const uint8_t *limit;
    size_t next; /* the position after the last change */
} cell_coder;

/* Each copies a group, and returns a bit for each element that differs from `old`. It may go past
 * the caches if `streams`. */
typedef uint64_t (*group_kernel)(char *to, const char *from, const char *old, size_t element,
                                 bool streams);

INLINE uint64_t differences(const char *one, const char *other, size_t count, size_t element) {
    uint8_t flags[GROUP] = {0};
    for (size_t i = 0; i < count; i++) {
        if (element == 1) {
            flags[i] = one[i] != other[i];
        } else if (element == 2) {
            typedef uint16_t loose __attribute__((aligned(1), may_alias));
            flags[i] = ((const loose *)one)[i] != ((const loose *)other)[i];
        } else if (element == 4) {
            typedef uint32_t loose __attribute__((aligned(1), may_alias));
            flags[i] = ((const loose *)one)[i] != ((const loose *)other)[i];
        } else {
            flags[i] = memcmp(one + 8 * i, other + 8 * i, 8) != 0;
        }
    }
    uint64_t mask = 0;
    for (size_t i = 0; i < GROUP; i += 8) {
        uint64_t eight;
        memcpy(&eight, flags + i, sizeof eight);
        mask |= le64toh(eight) * UINT64_C(0x0102040810204080) >> 56 << i; /* gathers the flags */
    }
    return mask;
}

static inline uint64_t group_portable(char *to, const char *from, const char *old, size_t element,
                                      bool streams) {
    (void)streams;
    uint64_t mask = differences(from, old, GROUP, element);
    memcpy(to, from, GROUP * element);
    return mask;
}

#ifdef __x86_64__
#define AVX2 __attribute__((target("avx2,bmi,popcnt")))
#define AVX512 __attribute__((target("avx512f,avx512bw,bmi,popcnt")))

AVX2 static inline uint64_t group_avx2(char *to, const char *from, const char *old, size_t element,
                                       bool streams) {
    uint64_t same = 0;
#pragma GCC unroll 8
    for (size_t line = 0; line < element; line++) {
        __m256i equal[2];
#pragma GCC unroll 2
        for (size_t half = 0; half < 2; half++) {
            size_t at = line * LINE + half * sizeof(__m256i);
            __m256i now = _mm256_loadu_si256((const void *)(from + at));
            __m256i was = _mm256_loadu_si256((const void *)(old + at));
            equal[half] = element == 1   ? _mm256_cmpeq_epi8(now, was)
                          : element == 2 ? _mm256_cmpeq_epi16(now, was)
                          : element == 4 ? _mm256_cmpeq_epi32(now, was)
                                         : _mm256_cmpeq_epi64(now, was);
            if (streams)
                _mm256_stream_si256((void *)(to + at), now);
            else
                _mm256_storeu_si256((void *)(to + at), now);
            if (element != 2)
                same |=
                    (uint64_t)(uint32_t)(element == 1   ? _mm256_movemask_epi8(equal[half])
                                         : element == 4 ? _mm256_movemask_ps((__m256)equal[half])
                                                        : _mm256_movemask_pd((__m256d)equal[half]))
                    << at / element;
        }
        if (element == 2) {
            __m256i bytes = _mm256_permute4x64_epi64(_mm256_packs_epi16(equal[0], equal[1]), 0xd8);
            same |= (uint64_t)(uint32_t)_mm256_movemask_epi8(bytes) << line * LINE / element;
        }
    }
    return ~same;
}

AVX512 static inline uint64_t group_avx512(char *to, const char *from, const char *old,
                                           size_t element, bool streams) {
    uint64_t mask = 0;
#pragma GCC unroll 8
    for (size_t at = 0; at < GROUP * element; at += LINE) {
        __m512i now = _mm512_loadu_si512(from + at), was = _mm512_loadu_si512(old + at);
        uint64_t bits = element == 1   ? _mm512_cmpneq_epi8_mask(now, was)
                        : element == 2 ? _mm512_cmpneq_epi16_mask(now, was)
                        : element == 4 ? _mm512_cmpneq_epi32_mask(now, was)
                                       : _mm512_cmpneq_epi64_mask(now, was);
        mask |= bits << at / element;
        if (streams)
            _mm512_stream_si512((void *)(to + at), now);
        else
            _mm512_storeu_si512(to + at, now);
    }
    return mask;
}
#endif

/* With an empty mask, it writes the group's last element, which the caller then drops. */
INLINE void put_change(uint8_t *to, uint64_t *mask, size_t *next, const char *from,
                       size_t element) {
    size_t at = (size_t)__builtin_ctzll(*mask | UINT64_C(1) << 63);
    *to = (uint8_t)(at - *next);
    memcpy(to + 1, from + at * element, element);
    *next = at + 1;
    *mask &= *mask - 1;
}

/* `position` is that of the group in its cell. Most groups have a few changes, and a branch on how
 * many would mostly be mispredicted. So `certain` of them are written, whether or not they exist.
 */
INLINE bool encode_group(cell_coder *cell, uint64_t mask, const char *from, size_t position,
                         size_t element, int certain) {
    uint8_t *to = cell->end;
    size_t next = cell->next - position; /* it may wrap */
    size_t gap = (size_t)__builtin_ctzll(mask | UINT64_C(1) << 63) - next;
    size_t exists = -(size_t)(mask != 0);
    if (__builtin_expect((gap & exists) >= MC_LONG_GAP, 0))
        for (; gap >= MC_LONG_GAP; gap -= MC_LONG_GAP, next += MC_LONG_GAP)
            *to++ = MC_LONG_GAP;
    size_t after_last = position + GROUP - (size_t)__builtin_clzll(mask | 1);
    cell->next += exists & (after_last - cell->next);
    uint8_t *end = cell->end = to + (size_t)__builtin_popcountll(mask) * (1 + element);
#pragma GCC unroll 4
    for (int i = 0; i < certain; i++, to += 1 + element)
        put_change(to, &mask, &next, from, element);
    for (; mask; to += 1 + element)
        put_change(to, &mask, &next, from, element);
    return end <= cell->limit;
}

/* False as soon as a cell is full. `position` is that of the row in its cells. */
INLINE bool encode_row_of(const mc_panel *panel, const mc_panel_copy *row, cell_coder *cell,
                          size_t position, size_t element, group_kernel kernel) {
    char *to = row->to;
    const char *from = row->from, *old = row->old;
    size_t left = panel->columns, at = position, cell_end = position + panel->cell_columns;
    bool streams = (uintptr_t)to % LINE == 0 && to != old;
    for (; left >= GROUP; left -= GROUP) {
#pragma GCC unroll 8
        for (size_t line = 0; line < element; line++) {
            __builtin_prefetch((const void *)((uintptr_t)from + PREFETCH_BYTES + line * LINE), 0,
                               1);
            __builtin_prefetch((const void *)((uintptr_t)old + PREFETCH_BYTES + line * LINE), 0, 1);
        }
        uint64_t mask = kernel(to, from, old, element, streams);
        if (!encode_group(cell, mask, from, at, element, CHANGES_WITHOUT_BRANCH))
            return false;
        to += GROUP * element;
        from += GROUP * element;
        old += GROUP * element;
        if ((at += GROUP) == cell_end) {
            at = position;
            cell++;
        }
    }
    if (!left)
        return true;
    uint64_t mask = differences(from, old, left, element);
    memcpy(to, from, left * element);
    return encode_group(cell, mask, from, at, element, 0);
}

typedef bool (*row_kernel)(const mc_panel *panel, const mc_panel_copy *row, cell_coder *cells,
                           size_t position);

#define ROW_KERNEL(set)                                                                            \
    __attribute__((flatten)) static bool row_##set(                                                \
        const mc_panel *panel, const mc_panel_copy *row, cell_coder *cells, size_t position) {     \
        return row->element == 1   ? encode_row_of(panel, row, cells, position, 1, group_##set)    \
               : row->element == 2 ? encode_row_of(panel, row, cells, position, 2, group_##set)    \
               : row->element == 4 ? encode_row_of(panel, row, cells, position, 4, group_##set)    \
                                   : encode_row_of(panel, row, cells, position, 8, group_##set);   \
    }

ROW_KERNEL(portable)

#ifdef __x86_64__
AVX2 ROW_KERNEL(avx2)
AVX512 ROW_KERNEL(avx512)
#endif

    static row_kernel row_kernel_for(const mc_kernels *kernels) {
#ifdef __x86_64__
    if (strcmp(kernels->name, "avx512") == 0 && __builtin_cpu_supports("bmi"))
        return row_avx512;
    if (strcmp(kernels->name, "avx2") == 0 && __builtin_cpu_supports("bmi"))
        return row_avx2;
#endif
    (void)kernels;
    return row_portable;
}

/* A few groups along the diagonal tell a panel in which most has changed, at almost no cost. */
static bool seems_dense(const mc_panel *panel, const mc_panel_copy *copy) {
    size_t count = mc_min(panel->columns, GROUP), changed = 0;
    for (size_t i = 0; i < SAMPLES; i++) {
        size_t row = panel->rows * i / SAMPLES;
        size_t skipped = (panel->columns - count) * i / SAMPLES * copy->element;
        changed += (size_t)__builtin_popcountll(
            differences(copy->from + row * copy->from_stride + skipped,
                        copy->old + row * copy->stride + skipped, count, copy->element));
    }
    return 2 * changed > SAMPLES * count;
}

static void copy_rows(const mc_panel *panel, const mc_panel_copy *copy, size_t rows) {
    size_t bytes = panel->columns * copy->element;
    if (copy->stride == bytes && copy->from_stride == bytes)
        memcpy(copy->to, copy->from, rows * bytes);
    else
        for (size_t row = 0; row < rows; row++)
            memcpy(copy->to + row * copy->stride, copy->from + row * copy->from_stride, bytes);
}

bool mc_copy_and_encode(const mc_kernels *kernels, const mc_panel *panel, mc_panel_copy copy,
                        uint64_t seed, uint8_t *codes, mc_delta_index *index) {
    cell_coder cells[MC_PANEL_CELLS];
    for (size_t i = 0; i < MC_PANEL_CELLS; i++) {
        uint8_t *code = codes + i * MC_CELL_ROOM;
        cells[i] = (cell_coder){code, code + MC_MAX_CODE_BYTES - sizeof seed, 0};
    }
    row_kernel encode_row = row_kernel_for(kernels);
    size_t row = 0;
    for (size_t rows = seems_dense(panel, &copy) ? 0 : panel->rows; row < rows; row++) {
        if (!encode_row(panel, &copy, cells + row / panel->cell_rows * panel->across,
                        row % panel->cell_rows * panel->cell_columns))
            break;
        if (row + 1 == rows)
            continue;
        copy.to += copy.stride;
        copy.old += copy.stride;
        copy.from += copy.from_stride;
    }
#ifdef __x86_64__
    _mm_sfence();
#endif
    if (row < panel->rows) {
        copy_rows(panel, &copy, panel->rows - row);
        return false;
    }
    for (size_t i = 0; i < panel->cells; i++) {
        uint8_t *code = codes + i * MC_CELL_ROOM;
        size_t bytes = (size_t)(cells[i].end - code);
        uint64_t checksum = mc_code_checksum(seed, i, code, bytes);
        memcpy(cells[i].end, &checksum, sizeof checksum);
        index->bytes[i] = (uint16_t)(bytes ? bytes + sizeof checksum : 0);
    }
    return true;
}
