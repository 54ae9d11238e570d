/* The table of element types. Every list of types in comms is generated from it. */
#ifndef MC_TYPE_TABLE_H
#define MC_TYPE_TABLE_H

#include <meshcomms/comms.h>

/* The columns: the mc_type; its name; its kind; log2 of its size; for a float, the bits of the
 * largest magnitude that is not a NaN; and its names in torch and in safetensors. */
/* clang-format off */
#define MC_EACH_TYPE(X)                                                                            \
    X(BOOL,        bool,        BOOL,     0, 0,                  "bool",          "BOOL")          \
    X(INT8,        int8,        SIGNED,   0, 0,                  "int8",          "I8")            \
    X(UINT8,       uint8,       UNSIGNED, 0, 0,                  "uint8",         "U8")            \
    X(INT16,       int16,       SIGNED,   1, 0,                  "int16",         "I16")           \
    X(UINT16,      uint16,      UNSIGNED, 1, 0,                  "uint16",        "U16")           \
    X(INT32,       int32,       SIGNED,   2, 0,                  "int32",         "I32")           \
    X(UINT32,      uint32,      UNSIGNED, 2, 0,                  "uint32",        "U32")           \
    X(INT64,       int64,       SIGNED,   3, 0,                  "int64",         "I64")           \
    X(UINT64,      uint64,      UNSIGNED, 3, 0,                  "uint64",        "U64")           \
    X(FLOAT16,     float16,     FLOAT,    1, 0x7c00,             "float16",       "F16")           \
    X(BFLOAT16,    bfloat16,    FLOAT,    1, 0x7f80,             "bfloat16",      "BF16")          \
    X(FLOAT32,     float32,     FLOAT,    2, 0x7f800000,         "float32",       "F32")           \
    X(FLOAT64,     float64,     FLOAT,    3, 0x7ff0000000000000, "float64",       "F64")           \
    X(FLOAT8_E4M3, float8_e4m3, FLOAT,    0, 0x7e,               "float8_e4m3fn", "F8_E4M3")       \
    X(FLOAT8_E5M2, float8_e5m2, FLOAT,    0, 0x7c,               "float8_e5m2",   "F8_E5M2")
/* clang-format on */

#define MC_COUNT_TYPE(...) +1 /* NOLINT(bugprone-macro-parentheses) */
#define MC_TYPE_COUNT (0 MC_EACH_TYPE(MC_COUNT_TYPE))

typedef enum mc_type_kind {
    MC_KIND_BOOL,
    MC_KIND_SIGNED,
    MC_KIND_UNSIGNED,
    MC_KIND_FLOAT
} mc_type_kind;

#define MC_RETURN_KIND(id, name, kind, ...)                                                        \
    case MC_##id:                                                                                  \
        return MC_KIND_##kind;

/* A switch, so that the compiler removes it from a kernel for one type. */
static inline __attribute__((always_inline)) mc_type_kind mc_kind_of(mc_type type) {
    switch (type) { MC_EACH_TYPE(MC_RETURN_KIND) }
    return MC_KIND_BOOL;
}

#endif
