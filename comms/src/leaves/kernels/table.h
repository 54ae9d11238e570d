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

#define BYTEWISE_KERNEL(name, bits)                                                                \
    static void name##_uint##bits(const mc_fold *fold) {                                           \
        mc_fold bytewise = *fold;                                                                  \
        bytewise.count *= (bits) / 8;                                                              \
        name##_bytes(&bytewise);                                                                   \
    }

#define INTEGER_KERNELS(bits)                                                                      \
    ORDERED_KERNELS(int##bits, MC_INT##bits)                                                       \
    ORDERED_KERNELS(uint##bits, MC_UINT##bits)                                                     \
    SUM_AND_PRODUCT_KERNELS(uint##bits, MC_UINT##bits)                                             \
    BYTEWISE_KERNEL(and, bits)                                                                     \
    BYTEWISE_KERNEL(or, bits)                                                                      \
    BYTEWISE_KERNEL(xor, bits)

#define FLOAT_KERNELS(name, type)                                                                  \
    ORDERED_KERNELS(name, type)                                                                    \
    SUM_AND_PRODUCT_KERNELS(name, type)

KERNEL(and_bool, MC_BOOL, MC_AND)
KERNEL(or_bool, MC_BOOL, MC_OR)
KERNEL(xor_bool, MC_BOOL, MC_XOR)
INTEGER_KERNELS(8)
INTEGER_KERNELS(16)
INTEGER_KERNELS(32)
INTEGER_KERNELS(64)
FLOAT_KERNELS(float16, MC_FLOAT16)
FLOAT_KERNELS(bfloat16, MC_BFLOAT16)
FLOAT_KERNELS(float32, MC_FLOAT32)
FLOAT_KERNELS(float64, MC_FLOAT64)
FLOAT_KERNELS(e4m3, MC_FLOAT8_E4M3)
FLOAT_KERNELS(e5m2, MC_FLOAT8_E5M2)

#define ORDERED(name) [MC_MIN] = min_##name, [MC_MAX] = max_##name, [MC_AVG] = avg_##name
#define SUM_AND_PRODUCT(name)                                                                      \
    [MC_SUM] = sum_##name, [MC_PROD] = prod_##name, [MC_PREMUL_SUM] = premul_sum_##name
#define BITWISE(name) [MC_AND] = and_##name, [MC_OR] = or_##name, [MC_XOR] = xor_##name

/* clang-format off */
#define EVERY_NUMBER(name) {                                                                       \
    [MC_INT8] = name##_int8,        [MC_UINT8] = name##_uint8,                                     \
    [MC_INT16] = name##_int16,      [MC_UINT16] = name##_uint16,                                   \
    [MC_INT32] = name##_int32,      [MC_UINT32] = name##_uint32,                                   \
    [MC_INT64] = name##_int64,      [MC_UINT64] = name##_uint64,                                   \
    [MC_FLOAT16] = name##_float16,  [MC_BFLOAT16] = name##_bfloat16,                               \
    [MC_FLOAT32] = name##_float32,  [MC_FLOAT64] = name##_float64,                                 \
    [MC_FLOAT8_E4M3] = name##_e4m3, [MC_FLOAT8_E5M2] = name##_e5m2,                                \
}

#define KERNEL_TABLE(set_name) {                                                                   \
    .name = (set_name),                                                                            \
    .fold = {                                                                                      \
        [MC_BOOL] = {[MC_SUM] = or_bool, [MC_PROD] = and_bool, [MC_MIN] = and_bool,                \
                     [MC_MAX] = or_bool, [MC_AND] = and_bool, [MC_OR] = or_bool,                   \
                     [MC_XOR] = xor_bool},                                                         \
        [MC_INT8]        = {ORDERED(int8),     SUM_AND_PRODUCT(uint8),  BITWISE(uint8)},           \
        [MC_UINT8]       = {ORDERED(uint8),    SUM_AND_PRODUCT(uint8),  BITWISE(uint8)},           \
        [MC_INT16]       = {ORDERED(int16),    SUM_AND_PRODUCT(uint16), BITWISE(uint16)},          \
        [MC_UINT16]      = {ORDERED(uint16),   SUM_AND_PRODUCT(uint16), BITWISE(uint16)},          \
        [MC_INT32]       = {ORDERED(int32),    SUM_AND_PRODUCT(uint32), BITWISE(uint32)},          \
        [MC_UINT32]      = {ORDERED(uint32),   SUM_AND_PRODUCT(uint32), BITWISE(uint32)},          \
        [MC_INT64]       = {ORDERED(int64),    SUM_AND_PRODUCT(uint64), BITWISE(uint64)},          \
        [MC_UINT64]      = {ORDERED(uint64),   SUM_AND_PRODUCT(uint64), BITWISE(uint64)},          \
        [MC_FLOAT16]     = {ORDERED(float16),  SUM_AND_PRODUCT(float16)},                          \
        [MC_BFLOAT16]    = {ORDERED(bfloat16), SUM_AND_PRODUCT(bfloat16)},                         \
        [MC_FLOAT32]     = {ORDERED(float32),  SUM_AND_PRODUCT(float32)},                          \
        [MC_FLOAT64]     = {ORDERED(float64),  SUM_AND_PRODUCT(float64)},                          \
        [MC_FLOAT8_E4M3] = {ORDERED(e4m3),     SUM_AND_PRODUCT(e4m3)},                             \
        [MC_FLOAT8_E5M2] = {ORDERED(e5m2),     SUM_AND_PRODUCT(e5m2)},                             \
    },                                                                                             \
    .to_terms = EVERY_NUMBER(to_terms),                                                            \
    .from_sums = EVERY_NUMBER(from_sums),                                                          \
    .copy_streaming = copy_streaming,                                                              \
}
/* clang-format on */

#endif
