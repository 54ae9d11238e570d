/* Every type's bits, to and from the type that it is reduced in. The conversions are integer
 * arithmetic, so that the device runs just what the tests have run. */
#ifndef NCCLX_KERNELS_NUMBERS_H
#define NCCLX_KERNELS_NUMBERS_H

#include "portable.h"

#define NCCLX_FLOAT_SIGN 0x80000000U
#define NCCLX_FLOAT_INFINITY 0x7f800000U
#define NCCLX_FLOAT_NAN 0x7fc00000U
#define NCCLX_FLOAT_MANTISSA 23
#define NCCLX_FLOAT_BIAS 127U

typedef enum ncclx_kind {
    NCCLX_KIND_BOOL,
    NCCLX_KIND_SIGNED,
    NCCLX_KIND_UNSIGNED,
    NCCLX_KIND_FLOAT
} ncclx_kind;

/* Sets of types, as a bit for each: on a device, that is cheaper than a table or a switch. */
#define NCCLX_IF_SIGNED(id, kind, ...) | (NCCLX_KIND_##kind == NCCLX_KIND_SIGNED) << NCCLX_##id
#define NCCLX_IF_FLOAT(id, kind, ...) | (NCCLX_KIND_##kind == NCCLX_KIND_FLOAT) << NCCLX_##id

#define NCCLX_RETURN_SIZE(id, kind, bytes, nccl)                                                   \
    case NCCLX_##id:                                                                               \
        return (bytes);

NCCLX_LOGIC size_t ncclx_size_of(ncclx_type type) {
    switch (type) { NCCLX_EACH_TYPE(NCCLX_RETURN_SIZE) }
    return 1;
}

NCCLX_LOGIC bool ncclx_is_floating(ncclx_type type) {
    return ((0 NCCLX_EACH_TYPE(NCCLX_IF_FLOAT)) >> type) & 1;
}

NCCLX_LOGIC bool ncclx_is_signed(ncclx_type type) {
    return ((0 NCCLX_EACH_TYPE(NCCLX_IF_SIGNED)) >> type) & 1;
}

#define NCCLX_BIT_CAST(name, to_type, from_type)                                                   \
    NCCLX_LOGIC to_type name(from_type from) {                                                     \
        to_type to;                                                                                \
        memcpy(&to, &from, sizeof to);                                                             \
        return to;                                                                                 \
    }
NCCLX_BIT_CAST(ncclx_float_of, float, uint32_t)
NCCLX_BIT_CAST(ncclx_bits_of_float, uint32_t, float)
NCCLX_BIT_CAST(ncclx_double_of, double, uint64_t)
NCCLX_BIT_CAST(ncclx_bits_of_double, uint64_t, double)

/* A float with fewer exponent bits than float32. A magnitude above `finite` is infinity if it
 * equals `overflow`, and otherwise a NaN. */
typedef struct ncclx_format {
    uint32_t sign, mantissa, bias, finite, overflow, nan;
} ncclx_format;

NCCLX_LOGIC ncclx_format ncclx_format_of(ncclx_type type) {
    const ncclx_format half = {0x8000, 10, 15, 0x7bff, 0x7c00, 0x7e00};
    const ncclx_format e5m2 = {0x80, 2, 15, 0x7b, 0x7c, 0x7e};
    const ncclx_format e4m3 = {0x80, 3, 7, 0x7e, 0x7e, 0x7f};
    return type == NCCLX_FLOAT16 ? half : type == NCCLX_FLOAT8_E5M2 ? e5m2 : e4m3;
}

/* The float32 whose last place is the format's denormal step. */
NCCLX_LOGIC uint32_t ncclx_denormal_ruler(ncclx_format format) {
    return (NCCLX_FLOAT_BIAS + NCCLX_FLOAT_MANTISSA + 1 - format.bias - format.mantissa)
           << NCCLX_FLOAT_MANTISSA;
}

NCCLX_LOGIC uint32_t ncclx_shift_to_nearest_even(uint32_t bits, uint32_t places) {
    return (bits + ((bits >> places) & 1) + (1U << (places - 1)) - 1) >> places;
}

/* For the floating types but float64. */
NCCLX_LOGIC float ncclx_widen(ncclx_type type, uint32_t bits) {
    if (type == NCCLX_FLOAT32 || type == NCCLX_BFLOAT16)
        return ncclx_float_of(type == NCCLX_FLOAT32 ? bits : bits << 16);
    ncclx_format format = ncclx_format_of(type);
    uint32_t magnitude = bits & (format.sign - 1), ruler = ncclx_denormal_ruler(format), wide;
    if (magnitude > format.finite)
        wide = magnitude == format.overflow ? NCCLX_FLOAT_INFINITY : NCCLX_FLOAT_NAN;
    else if (magnitude >> format.mantissa == 0)
        wide = ncclx_bits_of_float(ncclx_float_of(ruler + magnitude) - ncclx_float_of(ruler));
    else
        wide = (magnitude << (NCCLX_FLOAT_MANTISSA - format.mantissa)) +
               ((NCCLX_FLOAT_BIAS - format.bias) << NCCLX_FLOAT_MANTISSA);
    return ncclx_float_of(bits & format.sign ? wide | NCCLX_FLOAT_SIGN : wide);
}

NCCLX_LOGIC uint32_t ncclx_narrow(ncclx_type type, float value) {
    uint32_t bits = ncclx_bits_of_float(value), magnitude = bits & ~NCCLX_FLOAT_SIGN;
    bool is_nan = magnitude > NCCLX_FLOAT_INFINITY;
    if (type == NCCLX_FLOAT32)
        return bits;
    if (type == NCCLX_BFLOAT16) /* a GPU's NaN is all ones, and would round into the sign */
        return is_nan ? (bits | NCCLX_FLOAT_NAN) >> 16 : ncclx_shift_to_nearest_even(bits, 16);
    ncclx_format format = ncclx_format_of(type);
    uint32_t rebias = (NCCLX_FLOAT_BIAS - format.bias) << NCCLX_FLOAT_MANTISSA;
    uint32_t ruler = ncclx_denormal_ruler(format), narrow;
    if (is_nan) {
        narrow = format.nan;
    } else if (magnitude < rebias + (1U << NCCLX_FLOAT_MANTISSA)) {
        narrow = ncclx_bits_of_float(ncclx_float_of(magnitude) + ncclx_float_of(ruler)) - ruler;
    } else {
        narrow =
            ncclx_shift_to_nearest_even(magnitude - rebias, NCCLX_FLOAT_MANTISSA - format.mantissa);
        narrow = narrow > format.finite ? format.overflow : narrow;
    }
    return bits & NCCLX_FLOAT_SIGN ? narrow | format.sign : narrow;
}

/* Stochastic rounding to bfloat16: the chance of rounding away from zero is the dropped bits over
 * 65536, so the mean is exact. Values past the largest bfloat16 are truncated instead, to stay
 * finite. */
NCCLX_LOGIC uint16_t ncclx_narrow_at_random(float value, uint16_t noise) {
    uint32_t bits = ncclx_bits_of_float(value);
    if ((bits & ~NCCLX_FLOAT_SIGN) >= NCCLX_FLOAT_INFINITY - 0x10000)
        return (uint16_t)((value == value ? bits : bits | NCCLX_FLOAT_NAN) >> 16); /* NOLINT */
    return (uint16_t)((bits + noise) >> 16);
}

/* Calls function(first, type, last) with a constant type, so that each of the floating types but
 * float64 gets loops without the others' cases. */
#define NCCLX_FOR_NARROW_TYPE(type, function, first, last)                                         \
    ((type) == NCCLX_FLOAT32       ? function(first, NCCLX_FLOAT32, last)                          \
     : (type) == NCCLX_BFLOAT16    ? function(first, NCCLX_BFLOAT16, last)                         \
     : (type) == NCCLX_FLOAT16     ? function(first, NCCLX_FLOAT16, last)                          \
     : (type) == NCCLX_FLOAT8_E4M3 ? function(first, NCCLX_FLOAT8_E4M3, last)                      \
                                   : function(first, NCCLX_FLOAT8_E5M2, last))

NCCLX_LOGIC float ncclx_float_at(ncclx_piece piece, ncclx_type type, size_t lane) {
    size_t size = ncclx_size_of(type);
    return ncclx_widen(type, (uint32_t)ncclx_element(piece, lane * size, size));
}

/* Up to 8 float32, which make a piece of bfloat16. What is missing reads as zero. */
#define NCCLX_OCTET 8

NCCLX_LOGIC void ncclx_load_octet(float values[NCCLX_OCTET], const void *from, size_t count) {
    ncclx_piece first = ncclx_load_piece(from, count * sizeof(float), sizeof(float)),
                second = {0, 0};
    if (count > NCCLX_OCTET / 2)
        second = ncclx_load_piece((const char *)from + NCCLX_PIECE,
                                  count * sizeof(float) - NCCLX_PIECE, sizeof(float));
    NCCLX_EACH_LANE(sizeof(float)) {
        values[lane] = ncclx_float_at(first, NCCLX_FLOAT32, lane);
        values[NCCLX_OCTET / 2 + lane] = ncclx_float_at(second, NCCLX_FLOAT32, lane);
    }
}

/* Extended to 64 bits; a bool to 0 or 1. */
NCCLX_LOGIC uint64_t ncclx_widen_integer(ncclx_type type, uint64_t bits) {
    if (type == NCCLX_BOOL)
        return bits != 0;
    uint64_t sign = ncclx_is_signed(type) ? (uint64_t)1 << (8 * ncclx_size_of(type) - 1) : 0;
    return (bits ^ sign) - sign;
}

#endif
