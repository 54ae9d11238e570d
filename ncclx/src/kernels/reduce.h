/* The reproducible reduction: an item is an element. It must be compiled without fused
 * multiply-adds, and with denormals kept. */
#ifndef NCCLX_KERNELS_REDUCE_H
#define NCCLX_KERNELS_REDUCE_H

#include "numbers.h"

/* `a op b` for float and double. Where neither is less, their bits are merged: a NaN stays a NaN,
 * and -0 is below +0. */
#define NCCLX_COMBINE_FLOATS(name, real, bits_of, real_of)                                         \
    NCCLX_LOGIC real name(ncclx_op op, real a, real b) {                                           \
        if (op == NCCLX_MIN)                                                                       \
            return a < b ? a : b < a ? b : real_of(bits_of(a) | bits_of(b));                       \
        if (op == NCCLX_MAX)                                                                       \
            return a > b ? a : b > a ? b : -real_of(bits_of(-a) | bits_of(-b));                    \
        return op == NCCLX_PROD ? a * b : a + b;                                                   \
    }
NCCLX_COMBINE_FLOATS(ncclx_combine_floats, float, ncclx_bits_of_float, ncclx_float_of)
NCCLX_COMBINE_FLOATS(ncclx_combine_doubles, double, ncclx_bits_of_double, ncclx_double_of)

NCCLX_LOGIC uint64_t ncclx_combine_integers(ncclx_type type, ncclx_op op, uint64_t a, uint64_t b) {
    bool less = ncclx_is_signed(type) ? (int64_t)a < (int64_t)b : a < b;
    switch (op) {
    case NCCLX_PROD:
        return a * b;
    case NCCLX_MIN:
        return less ? a : b;
    case NCCLX_MAX:
        return less ? b : a;
    case NCCLX_AND:
        return a & b;
    case NCCLX_OR:
        return a | b;
    case NCCLX_XOR:
        return a ^ b;
    default:
        return type == NCCLX_BOOL ? a | b : a + b;
    }
}

NCCLX_LOGIC uint64_t ncclx_local_reduce_input(const ncclx_local_reduce *args, size_t size,
                                              size_t item, int input) {
    return ncclx_read((const char *)args->in + (size_t)input * args->stride + item * size, size);
}

NCCLX_LOGIC uint64_t ncclx_local_reduce_floats(const ncclx_local_reduce *args, ncclx_type type,
                                               size_t item) {
    float result = 0;
    for (int k = 0; k < args->inputs; k++) {
        float term = ncclx_widen(
            type, (uint32_t)ncclx_local_reduce_input(args, ncclx_size_of(type), item, k));
        if (args->op == NCCLX_PREMUL_SUM)
            term *= (float)args->factors[k];
        result = k == 0 ? term : ncclx_combine_floats(args->op, result, term);
    }
    return ncclx_narrow(type, args->op == NCCLX_AVG ? result / (float)args->inputs : result);
}

NCCLX_LOGIC uint64_t ncclx_local_reduce_doubles(const ncclx_local_reduce *args, size_t item) {
    double result = 0;
    for (int k = 0; k < args->inputs; k++) {
        double term = ncclx_double_of(ncclx_local_reduce_input(args, sizeof term, item, k));
        if (args->op == NCCLX_PREMUL_SUM)
            term *= args->factors[k];
        result = k == 0 ? term : ncclx_combine_doubles(args->op, result, term);
    }
    return ncclx_bits_of_double(args->op == NCCLX_AVG ? result / args->inputs : result);
}

NCCLX_LOGIC uint64_t ncclx_local_reduce_integers(const ncclx_local_reduce *args, size_t size,
                                                 size_t item) {
    uint64_t result = 0;
    for (int k = 0; k < args->inputs; k++) {
        uint64_t term =
            ncclx_widen_integer(args->type, ncclx_local_reduce_input(args, size, item, k));
        if (args->op == NCCLX_PREMUL_SUM)
            term *= (uint64_t)(int64_t)args->factors[k];
        result = k == 0 ? term : ncclx_combine_integers(args->type, args->op, result, term);
    }
    return result;
}

/* The sum is high * 2^32 + low, so it never wraps, and is divided by hand, toward zero. */
NCCLX_LOGIC uint64_t ncclx_average_integers(const ncclx_local_reduce *args, size_t size,
                                            size_t item) {
    int64_t high = 0, low = 0;
    for (int k = 0; k < args->inputs; k++) {
        uint64_t term =
            ncclx_widen_integer(args->type, ncclx_local_reduce_input(args, size, item, k));
        high += ncclx_is_signed(args->type) ? (int64_t)term >> 32 : (int64_t)(term >> 32);
        low += (int64_t)(term & UINT32_MAX);
    }
    bool negative = high + (low >> 32) < 0;
    if (negative) {
        high = -high;
        low = -low;
    }
    uint64_t upper = (uint64_t)(high + (low >> 32)), inputs = (uint64_t)args->inputs;
    uint64_t rest = (upper % inputs) << 32 | ((uint64_t)low & UINT32_MAX);
    uint64_t quotient = ((upper / inputs) << 32) + rest / inputs;
    return negative ? 0 - quotient : quotient;
}

NCCLX_LOGIC void ncclx_local_reduce_item(const ncclx_local_reduce *args, size_t item) {
    size_t size = ncclx_size_of(args->type);
    uint64_t bits;
    /* The two commonest types are named, so that each gets a loop without the others' cases. */
    if (args->type == NCCLX_FLOAT32)
        bits = ncclx_local_reduce_floats(args, NCCLX_FLOAT32, item);
    else if (args->type == NCCLX_BFLOAT16)
        bits = ncclx_local_reduce_floats(args, NCCLX_BFLOAT16, item);
    else if (args->type == NCCLX_FLOAT64)
        bits = ncclx_local_reduce_doubles(args, item);
    else if (ncclx_is_floating(args->type))
        bits = ncclx_local_reduce_floats(args, args->type, item);
    else if (args->op == NCCLX_AVG)
        bits = ncclx_average_integers(args, size, item);
    else
        bits = ncclx_local_reduce_integers(args, size, item);
    ncclx_write((char *)args->out + item * size, size, bits);
}

#endif
