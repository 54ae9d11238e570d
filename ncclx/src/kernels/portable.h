/* Lets the kernels' logic compile for the device, and as plain C or C++ for the tests. A kernel is
 * a function of its arguments and an item's number. Items run in any order, or all at once. */
#ifndef NCCLX_KERNELS_PORTABLE_H
#define NCCLX_KERNELS_PORTABLE_H

#include <ncclx/elements.h>

#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define NCCLX_LOGIC static __host__ __device__ __forceinline__
#else
#define NCCLX_LOGIC static inline
#endif

/* Loops over a piece's elements are unrolled, which keeps those in registers. The scalar ways are
 * not, which keeps the code short. */
#ifdef __CUDA_ARCH__
#define NCCLX_UNROLLED _Pragma("unroll")
#define NCCLX_ROLLED _Pragma("unroll 1")
#else
#define NCCLX_UNROLLED
#define NCCLX_ROLLED
#endif

/* The widest load and store. */
#define NCCLX_PIECE 16

typedef struct __attribute__((aligned(NCCLX_PIECE))) ncclx_piece {
    uint64_t low, high;
} ncclx_piece;

NCCLX_LOGIC size_t ncclx_min(size_t a, size_t b) {
    return a < b ? a : b;
}

NCCLX_LOGIC size_t ncclx_max(size_t a, size_t b) {
    return a > b ? a : b;
}

NCCLX_LOGIC size_t ncclx_pieces(size_t bytes) {
    return (bytes + NCCLX_PIECE - 1) / NCCLX_PIECE;
}

/* A GPU has no instruction that divides integers. So the host prepares a multiplication and a
 * shift, which give the quotient of any number below 2^63 (Granlund and Montgomery, 1994). */
typedef struct ncclx_divisor {
    uint64_t value, multiplier;
    unsigned shift;
} ncclx_divisor;

#ifndef __CUDACC__
__extension__ typedef unsigned __int128 ncclx_product;

/* 0 counts as 1. */
static inline ncclx_divisor ncclx_divisor_of(uint64_t value) {
    ncclx_divisor divisor = {value ? value : 1, 0, 0};
    while (((uint64_t)1 << divisor.shift) < value)
        divisor.shift++;
    ncclx_product excess = ((uint64_t)1 << divisor.shift) - divisor.value;
    divisor.multiplier = (uint64_t)((excess << 64) / divisor.value) + 1;
    return divisor;
}
#endif

/* Returns the quotient, and leaves the remainder in `number`. */
NCCLX_LOGIC size_t ncclx_divide(size_t *number, const ncclx_divisor *by) {
#ifdef __CUDA_ARCH__
    uint64_t high = __umul64hi(*number, by->multiplier);
#else
    uint64_t high = (uint64_t)(__extension__(unsigned __int128) * number * by->multiplier >> 64);
#endif
    size_t quotient = (high + *number) >> by->shift;
    *number -= quotient * by->value;
    return quotient;
}

/* Returns the count before. */
NCCLX_LOGIC unsigned ncclx_count_up(unsigned *counter) {
#ifdef __CUDA_ARCH__
    return atomicAdd(counter, 1);
#else
    return __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED);
#endif
}

/* A GPU faults on a misaligned access, so each of these looks at its addresses first.
 * `size` is 1, 2, 4 or 8. */
NCCLX_LOGIC uint64_t ncclx_read(const void *from, size_t size) {
    if (((uintptr_t)from & (size - 1)) == 0) {
        return size == 1   ? *(const uint8_t *)from
               : size == 2 ? *(const uint16_t *)from
               : size == 4 ? *(const uint32_t *)from
                           : *(const uint64_t *)from;
    }
    uint64_t bits = 0;
    NCCLX_ROLLED
    for (size_t i = 0; i < size; i++)
        bits |= (uint64_t)((const uint8_t *)from)[i] << 8 * i;
    return bits;
}

NCCLX_LOGIC void ncclx_write(void *to, size_t size, uint64_t bits) {
    if (size == 1 || ((uintptr_t)to & (size - 1)) != 0) {
        NCCLX_ROLLED
        for (size_t i = 0; i < size; i++)
            ((uint8_t *)to)[i] = (uint8_t)(bits >> 8 * i);
    } else if (size == 2) {
        *(uint16_t *)to = (uint16_t)bits;
    } else if (size == 4) {
        *(uint32_t *)to = (uint32_t)bits;
    } else {
        *(uint64_t *)to = bits;
    }
}

/* Copies 1 to NCCLX_PIECE bytes, in the widest steps that their alignment allows. */
NCCLX_LOGIC void ncclx_move(char *to, const char *from, size_t bytes) {
    size_t all = (uintptr_t)to | (uintptr_t)from | bytes;
    size_t step = all & (0 - all);
    if (step == NCCLX_PIECE) {
        *(ncclx_piece *)(void *)to = *(const ncclx_piece *)(const void *)from;
        return;
    }
    NCCLX_ROLLED
    for (size_t done = 0; done < bytes; done += step)
        ncclx_write(to + done, step, ncclx_read(from + done, step));
}

/* The element of `size` bytes that lies `at` bytes into a piece. */
NCCLX_LOGIC uint64_t ncclx_element(ncclx_piece piece, size_t at, size_t size) {
    return (at < 8 ? piece.low : piece.high) >> at % 8 * 8 & UINT64_MAX >> (64 - 8 * size);
}

/* Sets it, in a piece where it is zero. */
NCCLX_LOGIC void ncclx_insert(ncclx_piece *piece, size_t at, size_t size, uint64_t bits) {
    bits = (bits & UINT64_MAX >> (64 - 8 * size)) << at % 8 * 8;
    piece->low |= at < 8 ? bits : 0;
    piece->high |= at < 8 ? 0 : bits;
}

/* Each takes up to a piece of elements of `size` bytes: at once if that is whole and aligned, and
 * otherwise one by one. What is missing reads as zero. */
NCCLX_LOGIC ncclx_piece ncclx_load_piece(const void *from, size_t bytes, size_t size) {
    if (bytes >= NCCLX_PIECE && (uintptr_t)from % NCCLX_PIECE == 0)
        return *(const ncclx_piece *)from;
    ncclx_piece piece = {0, 0};
    NCCLX_ROLLED
    for (size_t at = 0; at < ncclx_min(bytes, NCCLX_PIECE); at += size)
        ncclx_insert(&piece, at, size, ncclx_read((const char *)from + at, size));
    return piece;
}

NCCLX_LOGIC void ncclx_store_piece(void *to, size_t bytes, size_t size, ncclx_piece piece) {
    if (bytes >= NCCLX_PIECE && (uintptr_t)to % NCCLX_PIECE == 0) {
        *(ncclx_piece *)to = piece;
        return;
    }
    NCCLX_ROLLED
    for (size_t at = 0; at < ncclx_min(bytes, NCCLX_PIECE); at += size)
        ncclx_write((char *)to + at, size, ncclx_element(piece, at, size));
}

/* A loop over `lane`, the number of an element in a piece. */
#define NCCLX_EACH_LANE(size)                                                                      \
    NCCLX_UNROLLED for (size_t lane = 0; lane < NCCLX_PIECE / (size); lane++)

#endif
