/* Instantiates every kernel for one instruction set. Pairs that do the same to the bits, such as
 * signed and unsigned sums, share a kernel. */
#ifndef MC_LEAVES_KERNELS_TABLE_H
#define MC_LEAVES_KERNELS_TABLE_H

#include "loops.h"
#include "sets.h"
#include "sums.h"

#define ORDERED_KERNELS(name, type)                                                                \
    KERNEL(min_##name, type, MC_MIN)                                                               \
    KERNEL(max_##name, type, MC_MAX)                                                               \
    KERNEL(avg_##name, type, MC_AVG)                                                               \
    CONVERSION_KERNEL(to_terms_##name, type, true)                                                 \
    CONVERSION_KERNEL(from_sums_##name, type, false)

#define SUM_AND_PRODUCT_KERNELS(name, type)                                                        \
    KERNEL(sum_##name, type, MC_SUM)                                                               \
    KERNEL(prod_##name, type, MC_PROD)                                                             \
    KERNEL(premul_sum_##name, type, MC_PREMUL_SUM)

KERNEL(and_bytes, MC_UINT8, MC_AND)
KERNEL(or_bytes, MC_UINT8, MC_OR)
KERNEL(xor_bytes, MC_UINT8, MC_XOR)

#define BYTEWISE_KERNEL(op, name, type)                                                            \
    static void op##_##name(const mc_reduce_args *args) {                                          \
        mc_reduce_args bytewise = *args;                                                           \
        bytewise.count *= size_of(type);                                                           \
        op##_bytes(&bytewise);                                                                     \
    }

#define BOOL_KERNELS(name, type)                                                                   \
    KERNEL(and_bool, type, MC_AND)                                                                 \
    KERNEL(or_bool, type, MC_OR)                                                                   \
    KERNEL(xor_bool, type, MC_XOR)

#define SIGNED_KERNELS ORDERED_KERNELS

#define FLOAT_KERNELS(name, type)                                                                  \
    ORDERED_KERNELS(name, type)                                                                    \
    SUM_AND_PRODUCT_KERNELS(name, type)

#define UNSIGNED_KERNELS(name, type)                                                               \
    ORDERED_KERNELS(name, type)                                                                    \
    SUM_AND_PRODUCT_KERNELS(name, type)                                                            \
    BYTEWISE_KERNEL(and, name, type)                                                               \
    BYTEWISE_KERNEL(or, name, type)                                                                \
    BYTEWISE_KERNEL(xor, name, type)

#define TYPE_KERNELS(id, name, kind, ...) kind##_KERNELS(name, MC_##id)
MC_EACH_TYPE(TYPE_KERNELS)

#define ORDERED(name) [MC_MIN] = min_##name, [MC_MAX] = max_##name, [MC_AVG] = avg_##name
#define SUM_AND_PRODUCT(name)                                                                      \
    [MC_SUM] = sum_##name, [MC_PROD] = prod_##name, [MC_PREMUL_SUM] = premul_sum_##name
#define BITWISE(name) [MC_AND] = and_##name, [MC_OR] = or_##name, [MC_XOR] = xor_##name

/* A type's entries in mc_kernels. A signed type borrows from the unsigned one of its size. */
/* clang-format off */
#define CONVERT(type, name) .to_terms[type] = to_terms_##name, .from_sums[type] = from_sums_##name
#define BOOL_ENTRIES(name, type)                                                                   \
    .reduce[type] = {[MC_SUM] = or_bool, [MC_PROD] = and_bool, [MC_MIN] = and_bool,                  \
                   [MC_MAX] = or_bool, BITWISE(bool)}
#define SIGNED_ENTRIES(name, type)                                                                 \
    .reduce[type] = {ORDERED(name), SUM_AND_PRODUCT(u##name), BITWISE(u##name)},                     \
    CONVERT(type, name)
#define UNSIGNED_ENTRIES(name, type)                                                               \
    .reduce[type] = {ORDERED(name), SUM_AND_PRODUCT(name), BITWISE(name)}, CONVERT(type, name)
#define FLOAT_ENTRIES(name, type)                                                                  \
    .reduce[type] = {ORDERED(name), SUM_AND_PRODUCT(name)}, CONVERT(type, name)
#define TYPE_ENTRIES(id, name, kind, ...) kind##_ENTRIES(name, MC_##id),

#define KERNEL_TABLE(set_name)                                                                     \
    {.name = (set_name), MC_EACH_TYPE(TYPE_ENTRIES) .copy_streaming = copy_streaming,                \
     .refill = refill}
/* clang-format on */

#endif
