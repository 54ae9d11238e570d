/* What each type and operator does to a vector of elements: widen it into the parts that are
 * reduced, combine two parts, and narrow the parts back. */
#ifndef MC_LEAVES_KERNELS_ARITHMETIC_H
#define MC_LEAVES_KERNELS_ARITHMETIC_H

#include "integer_average.h"
#include "narrow_floats.h"
#include "type_table.h"

#include <math.h>

#define MAX_PARTS 4

#define RETURN_SIZE(id, name, kind, size_log2, ...)                                                \
    case MC_##id:                                                                                  \
        return 1 << (size_log2);

INLINE size_t size_of(mc_type type) {
    switch (type) { MC_EACH_TYPE(RETURN_SIZE) }
    return 1;
}

INLINE bool is_floating(mc_type type) {
    return mc_kind_of(type) == MC_KIND_FLOAT;
}

INLINE bool is_signed_integer(mc_type type) {
    return mc_kind_of(type) == MC_KIND_SIGNED;
}

INLINE bool is_integer_average(mc_type type, mc_op op) {
    return op == MC_AVG && !is_floating(type);
}

/* The type that the parts hold. */
INLINE mc_type reduced_as(mc_type type, mc_op op) {
    if (is_integer_average(type, op))
        return size_of(type) == 8 ? MC_UINT64 : MC_UINT32;
    return is_floating(type) && type != MC_FLOAT64 ? MC_FLOAT32 : type;
}

INLINE int parts_of(mc_type type, mc_op op) {
    if (is_integer_average(type, op))
        return size_of(type) == 1 ? 4 : 2;
    return (int)(size_of(reduced_as(type, op)) / size_of(type));
}

INLINE vector widen(mc_type type, mc_op op, const void *from, int part) {
    vector bits = load(from);
    if (is_integer_average(type, op))
        return spread_for_average(bits, size_of(type), is_signed_integer(type), part);
    switch (type) {
    case MC_BOOL:
        return (vector)((vu8)bits != 0) & 0x01010101;
    case MC_FLOAT16:
        return floats_from_halves(from, part);
    case MC_BFLOAT16:
        return floats_from_bfloats(bits, part);
    case MC_FLOAT8_E4M3:
        return floats_from_e4m3(bits, part);
    case MC_FLOAT8_E5M2:
        return floats_from_e5m2(bits, part);
    default:
        return bits;
    }
}

/* `a operator b`, where integers are unsigned so that they wrap. */
#define LANEWISE(type, a, operator, b)                                                             \
    ((type) == MC_FLOAT32   ? (vector)((vf32)(a) operator(vf32)(b))                                \
     : (type) == MC_FLOAT64 ? (vector)((vf64)(a) operator(vf64)(b))                                \
     : size_of(type) == 1   ? (vector)((vu8)(a) operator(vu8)(b))                                  \
     : size_of(type) == 2   ? (vector)((vu16)(a) operator(vu16)(b))                                \
     : size_of(type) == 4   ? (vector)((vu32)(a) operator(vu32)(b))                                \
                            : (vector)((vu64)(a) operator(vu64)(b)))

INLINE vector add(mc_type type, vector a, vector b) {
    return LANEWISE(type, a, +, b);
}

INLINE vector multiply(mc_type type, vector a, vector b) {
    return LANEWISE(type, a, *, b);
}

INLINE vector is_less(mc_type type, vector a, vector b) {
    switch (is_signed_integer(type) ? size_of(type) : 0) {
    case 1:
        return (vector)((vi8)a < (vi8)b);
    case 2:
        return (vector)((vi16)a < (vi16)b);
    case 4:
        return (vector)((vi32)a < (vi32)b);
    case 8:
        return (vector)((vi64)a < (vi64)b);
    default:
        return LANEWISE(type, a, <, b);
    }
}

/* Where neither float is less, their bits are merged: a NaN stays a NaN, and -0 beats +0. */
INLINE vector minimum(mc_type type, vector a, vector b) {
    if (!is_floating(type))
        return choose(is_less(type, a, b), a, b);
    return (a & ~is_less(type, b, a)) | (b & ~is_less(type, a, b));
}

INLINE vector maximum(mc_type type, vector a, vector b) {
    if (!is_floating(type))
        return choose(is_less(type, a, b), b, a);
    vector sign = type == MC_FLOAT32 ? (vector) - (vf32){0} : (vector) - (vf64){0};
    return minimum(type, a ^ sign, b ^ sign) ^ sign;
}

INLINE vector combine(mc_type type, mc_op op, vector a, vector b) {
    switch (op) {
    case MC_PROD:
        return multiply(type, a, b);
    case MC_MIN:
        return minimum(type, a, b);
    case MC_MAX:
        return maximum(type, a, b);
    case MC_AND:
        return a & b;
    case MC_OR:
        return a | b;
    case MC_XOR:
        return a ^ b;
    default:
        return add(type, a, b);
    }
}

/* `factor` in every lane. Subtracting from it, unlike adding to it, keeps the sign of a zero. */
INLINE vector broadcast(mc_type type, double factor) {
    if (type == MC_FLOAT32) /* narrow_floats.h relies on NaNs having no payload of their own */
        return (vector)((isnan(factor) ? NAN : (float)factor) - (vf32){0});
    if (type == MC_FLOAT64)
        return (vector)(factor - (vf64){0});
    uint64_t whole = (uint64_t)(int64_t)factor;
    switch (size_of(type)) {
    case 1:
        return (vector)((uint8_t)whole - (vu8){0});
    case 2:
        return (vector)((uint16_t)whole - (vu16){0});
    case 4:
        return (uint32_t)whole - (vu32){0};
    default:
        return (vector)(whole - (vu64){0});
    }
}

/* By a power of two, multiplying gives the same bits as dividing, and is several times faster. */
INLINE vector divide_floats(mc_type type, vector sums, int inputs) {
    if ((inputs & (inputs - 1)) == 0)
        return multiply(type, sums, broadcast(type, 1.0 / inputs));
    return type == MC_FLOAT32 ? (vector)((vf32)sums / (float)inputs)
                              : (vector)((vf64)sums / (double)inputs);
}

INLINE vector average_integers(mc_type type, const vector *parts, int inputs) {
    if (size_of(type) == 8)
        return average_64(parts[0], parts[1], inputs);
    if (size_of(type) == 4)
        return average_32(parts[0], parts[1], is_signed_integer(type), inputs);
    vector averages = {0};
    UNROLLED for (int part = 0; part < parts_of(type, MC_AVG); part++) averages |=
        average_small(parts[part], size_of(type), part, inputs);
    return averages;
}

INLINE vector narrow(mc_type type, mc_op op, vector *parts, int inputs) {
    if (is_integer_average(type, op))
        return average_integers(type, parts, inputs);
    if (op == MC_AVG) {
        UNROLLED for (int part = 0; part < parts_of(type, op); part++) parts[part] =
            divide_floats(reduced_as(type, op), parts[part], inputs);
    }
    switch (type) {
    case MC_FLOAT16:
        return halves_from_floats(parts[0], parts[1]);
    case MC_BFLOAT16:
        return bfloats_from_floats(parts[0], parts[1]);
    case MC_FLOAT8_E4M3:
        return (vector)(e4m3_from_floats(parts[0], parts[1]) | e4m3_from_floats(parts[2], parts[3])
                                                                   << 8);
    case MC_FLOAT8_E5M2:
        return (vector)(e5m2_from_floats(parts[0], parts[1]) | e5m2_from_floats(parts[2], parts[3])
                                                                   << 8);
    default:
        return parts[0];
    }
}

#endif
