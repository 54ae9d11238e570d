#include "types.h"

const mc_type_facts mc_types[MC_TYPE_COUNT] = {
    [MC_BOOL] = {"bool", 0},
    [MC_INT8] = {"int8", 0},
    [MC_UINT8] = {"uint8", 0},
    [MC_INT16] = {"int16", 1},
    [MC_UINT16] = {"uint16", 1},
    [MC_INT32] = {"int32", 2},
    [MC_UINT32] = {"uint32", 2},
    [MC_INT64] = {"int64", 3},
    [MC_UINT64] = {"uint64", 3},
    [MC_FLOAT16] = {"float16", 1},
    [MC_BFLOAT16] = {"bfloat16", 1},
    [MC_FLOAT32] = {"float32", 2},
    [MC_FLOAT64] = {"float64", 3},
    [MC_FLOAT8_E4M3] = {"float8_e4m3", 0},
    [MC_FLOAT8_E5M2] = {"float8_e5m2", 0},
};

size_t mc_type_size(mc_type type) {
    return mc_type_known(type) ? (size_t)1 << mc_types[type].size_log2 : 0;
}

const char *mc_type_name(mc_type type) {
    return mc_type_known(type) ? mc_types[type].name : "unknown";
}

const char *mc_op_name(mc_op op) {
    static const char *const names[MC_OP_COUNT] = {
        [MC_SUM] = "sum", [MC_PROD] = "prod", [MC_MIN] = "min",
        [MC_MAX] = "max", [MC_AVG] = "avg",   [MC_AND] = "and",
        [MC_OR] = "or",   [MC_XOR] = "xor",   [MC_PREMUL_SUM] = "premul_sum",
    };
    return (unsigned)op < MC_OP_COUNT ? names[op] : "unknown";
}
