/* The reproducible reduction. It must be compiled without fused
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

NCCLX_LOGIC ncclx_piece ncclx_load_input(const ncclx_local_reduce *args, size_t size, size_t at,
                                         int input) {
    return ncclx_load_piece((const char *)args->in + (size_t)input * args->stride + at,
                            args->count * size - at, size);
}

NCCLX_LOGIC void ncclx_store_result(const ncclx_local_reduce *args, size_t size, size_t at,
                                    ncclx_piece result) {
    ncclx_store_piece((char *)args->out + at, args->count * size - at, size, result);
}

NCCLX_LOGIC void ncclx_reduce_floats(const ncclx_local_reduce *args, ncclx_type type, size_t at) {
    size_t size = ncclx_size_of(type);
    ncclx_op op = args->op;
    float results[NCCLX_PIECE] = {0};
    NCCLX_ROLLED
    for (int k = 0; k < args->inputs; k++) {
        ncclx_piece piece = ncclx_load_input(args, size, at, k);
        float terms[NCCLX_PIECE] = {0};
        NCCLX_EACH_LANE(size)
            terms[lane] = ncclx_float_at(piece, type, lane);
        /* Each case is a loop of its own, so that it is chosen once for the piece. */
        if (op == NCCLX_PREMUL_SUM) {
            float factor = (float)args->factors[k];
            NCCLX_EACH_LANE(size)
                terms[lane] *= factor;
        }
        if (k == 0) {
            NCCLX_EACH_LANE(size)
                results[lane] = terms[lane];
        } else if (op == NCCLX_SUM || op >= NCCLX_AVG) {
            NCCLX_EACH_LANE(size)
                results[lane] += terms[lane];
        } else {
            NCCLX_EACH_LANE(size)
                results[lane] = ncclx_combine_floats(op, results[lane], terms[lane]);
        }
    }
    if (op == NCCLX_AVG) {
        NCCLX_EACH_LANE(size)
            results[lane] /= (float)args->inputs;
    }
    ncclx_piece result = {0, 0};
    NCCLX_EACH_LANE(size)
        ncclx_insert(&result, lane * size, size, ncclx_narrow(type, results[lane]));
    ncclx_store_result(args, size, at, result);
}

NCCLX_LOGIC void ncclx_reduce_doubles(const ncclx_local_reduce *args, size_t at) {
    double results[2] = {0, 0};
    NCCLX_ROLLED
    for (int k = 0; k < args->inputs; k++) {
        ncclx_piece piece = ncclx_load_input(args, 8, at, k);
        NCCLX_EACH_LANE(8) {
            double term = ncclx_double_of(ncclx_element(piece, lane * 8, 8));
            if (args->op == NCCLX_PREMUL_SUM)
                term *= args->factors[k];
            results[lane] = k == 0 ? term : ncclx_combine_doubles(args->op, results[lane], term);
        }
    }
    if (args->op == NCCLX_AVG) {
        NCCLX_EACH_LANE(8)
            results[lane] /= args->inputs;
    }
    ncclx_piece result = {ncclx_bits_of_double(results[0]), ncclx_bits_of_double(results[1])};
    ncclx_store_result(args, 8, at, result);
}

/* Cutting each step's result to the type's size changes none of the bits that are kept. */
NCCLX_LOGIC void ncclx_reduce_integers(const ncclx_local_reduce *args, size_t size, size_t at) {
    ncclx_type type = args->type;
    ncclx_piece result = {0, 0};
    NCCLX_ROLLED
    for (int k = 0; k < args->inputs; k++) {
        ncclx_piece piece = ncclx_load_input(args, size, at, k), next = {0, 0};
        uint64_t factor = args->op == NCCLX_PREMUL_SUM ? (uint64_t)(int64_t)args->factors[k] : 1;
        NCCLX_ROLLED
        for (size_t place = 0; place < NCCLX_PIECE; place += size) {
            uint64_t term = ncclx_widen_integer(type, ncclx_element(piece, place, size)) * factor;
            uint64_t before = ncclx_widen_integer(type, ncclx_element(result, place, size));
            ncclx_insert(&next, place, size,
                         k == 0 ? term : ncclx_combine_integers(type, args->op, before, term));
        }
        result = next;
    }
    ncclx_store_result(args, size, at, result);
}

/* An item is a piece. It is for all but an average of integers. */
NCCLX_LOGIC void ncclx_local_reduce_item(const ncclx_local_reduce *args, size_t item) {
    if (args->type == NCCLX_FLOAT64)
        ncclx_reduce_doubles(args, item * NCCLX_PIECE);
    else if (ncclx_is_floating(args->type))
        NCCLX_FOR_NARROW_TYPE(args->type, ncclx_reduce_floats, args, item * NCCLX_PIECE);
    else
        ncclx_reduce_integers(args, ncclx_size_of(args->type), item * NCCLX_PIECE);
}

/* An item is an element. The sum is high * 2^32 + low, so it never wraps, and is divided by hand,
 * toward zero. */
NCCLX_LOGIC void ncclx_average_integers_item(const ncclx_local_reduce *args, size_t item) {
    size_t size = ncclx_size_of(args->type);
    const char *first = (const char *)args->in + item * size;
    int64_t high = 0, low = 0;
    for (int k = 0; k < args->inputs; k++) {
        uint64_t term =
            ncclx_widen_integer(args->type, ncclx_read(first + (size_t)k * args->stride, size));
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
    ncclx_write((char *)args->out + item * size, size, negative ? 0 - quotient : quotient);
}

#endif
