/* The first and last steps of an average or a scaled sum whose additions happen elsewhere. Unlike
 * the parts of a reduction, its terms lie in the order of the elements, so they may be cut between
 * any two. */
#ifndef MC_LEAVES_KERNELS_SUMS_H
#define MC_LEAVES_KERNELS_SUMS_H

#include "arithmetic.h"
#include "float_mode.h"

/* As many lanes as a vector has terms of `term_bytes`. */
#define NARROW(lane, term_bytes)                                                                   \
    lane __attribute__((vector_size(VECTOR_BYTES / (term_bytes) * sizeof(lane))))
typedef NARROW(uint8_t, 4) bytes_of_floats;
typedef NARROW(uint16_t, 4) halves_of_floats;

INLINE size_t term_size(mc_type type) {
    if (is_floating(type))
        return size_of(reduced_as(type, MC_SUM));
    return size_of(type) == 8 ? 16 : 8;
}

/* Whether part 0 of a vector is every other one of its 16-bit lanes, or else its first half. */
INLINE bool alternates(mc_type type) {
    return type == MC_BFLOAT16 || HALVES_ALTERNATE;
}

INLINE vector float_terms(mc_type type, const char *from) {
    if (size_of(type) >= 4)
        return load(from);
    halves_of_floats elements;
    if (size_of(type) == 1) {
        bytes_of_floats bytes;
        memcpy(&bytes, from, sizeof bytes);
        elements = __builtin_convertvector(bytes, halves_of_floats);
    } else {
        memcpy(&elements, from, sizeof elements);
    }
    if (alternates(type)) {
        vector spread = __builtin_convertvector(elements, vu32);
        return widen(type, MC_SUM, &spread, 0);
    }
    vector padded = {0};
    memcpy(&padded, &elements, sizeof elements);
    return widen(type, MC_SUM, &padded, 0);
}

INLINE void store_float_averages(mc_type type, char *to, vector sums, int divisor) {
    vector parts[MAX_PARTS] = {divide_floats(reduced_as(type, MC_SUM), sums, divisor)};
    vector bits = narrow(type, MC_SUM, parts, 1);
    if (size_of(type) >= 4) {
        store(to, bits);
        return;
    }
    halves_of_floats elements = __builtin_convertvector(bits, halves_of_floats);
    if (!alternates(type))
        memcpy(&elements, &bits, sizeof elements);
    if (size_of(type) == 1) {
        bytes_of_floats bytes = __builtin_convertvector(elements, bytes_of_floats);
        memcpy(to, &bytes, sizeof bytes);
    } else {
        memcpy(to, &elements, sizeof elements);
    }
}

/* The lanes of integers under 8 bytes, each with whether it is signed. */
#define SMALL_INTEGERS(apply)                                                                      \
    apply(true, int8_t) apply(false, uint8_t) apply(true, int16_t) apply(false, uint16_t)          \
        apply(true, int32_t) apply(false, uint32_t)

#define RETURN_EXTENDED(is_signed, lane)                                                           \
    if (is_signed_integer(type) == (is_signed) && size_of(type) == sizeof(lane)) {                 \
        NARROW(lane, 8) elements;                                                                  \
        memcpy(&elements, from, sizeof elements);                                                  \
        return (vector) __builtin_convertvector(elements, vi64);                                   \
    }

INLINE vector integer_terms(mc_type type, const char *from) {
    SMALL_INTEGERS(RETURN_EXTENDED)
    vu64 halves;
    for (size_t i = 0; i < VECTOR_BYTES / term_size(type); i++) {
        uint64_t element;
        memcpy(&element, from + i * sizeof element, sizeof element);
        halves[2 * i] = element & UINT32_MAX;
        halves[2 * i + 1] =
            is_signed_integer(type) ? (uint64_t)((int64_t)element >> 32) : element >> 32;
    }
    return (vector)halves;
}

/* As in average_small, the quotient in double is close enough. */
#define STORE_QUOTIENTS(is_signed, lane)                                                           \
    if (is_signed_integer(type) == (is_signed) && size_of(type) == sizeof(lane)) {                 \
        vf64 quotients = __builtin_convertvector(sums, vf64) / (double)divisor;                    \
        NARROW(lane, 8) elements = __builtin_convertvector(quotients, NARROW(lane, 8));            \
        memcpy(to, &elements, sizeof elements);                                                    \
        return;                                                                                    \
    }

INLINE void store_integer_averages(mc_type type, char *to, vi64 sums, int divisor) {
    SMALL_INTEGERS(STORE_QUOTIENTS)
    for (size_t i = 0; i < VECTOR_BYTES / term_size(type); i++) {
        uint64_t average = average_of_halves(sums[2 * i], sums[2 * i + 1], divisor);
        memcpy(to + i * sizeof average, &average, sizeof average);
    }
}

INLINE void convert_vector(mc_type type, bool to_terms, char *to, const char *from, vector factor,
                           int divisor) {
    if (to_terms && is_floating(type))
        store(to, multiply(reduced_as(type, MC_SUM), float_terms(type, from), factor));
    else if (to_terms)
        store(to, integer_terms(type, from));
    else if (is_floating(type))
        store_float_averages(type, to, load(from), divisor);
    else
        store_integer_averages(type, to, (vi64)load(from), divisor);
}

INLINE void convert(mc_type type, bool to_terms, const mc_reduce_args *args) {
    size_t lanes = VECTOR_BYTES / term_size(type), left = args->count;
    size_t in_size = to_terms ? size_of(type) : term_size(type);
    size_t out_size = to_terms ? term_size(type) : size_of(type);
    vector factor = broadcast(reduced_as(type, MC_SUM), to_terms ? args->factors[0] : 1);
    int divisor = args->inputs;
    const char *from = args->in[0];
    char *to = args->out;
    for (; left >= lanes; left -= lanes, from += lanes * in_size, to += lanes * out_size)
        convert_vector(type, to_terms, to, from, factor, divisor);
    if (left == 0)
        return;
    char last_in[VECTOR_BYTES] = {0}, last_out[VECTOR_BYTES];
    memcpy(last_in, from, left * in_size);
    convert_vector(type, to_terms, last_out, last_in, factor, divisor);
    memcpy(to, last_out, left * out_size);
}

#define CONVERSION_KERNEL(name, type, to_terms)                                                    \
    static void name(const mc_reduce_args *args) {                                                 \
        if (mc_float_mode_is_default())                                                            \
            convert(type, to_terms, args);                                                         \
        else                                                                                       \
            mc_reduce_in_default_mode(name, args);                                                 \
    }

#endif
