#include "types.h"

const perf_type perf_types[] = {
    {"int8", MC_INT8, PERF_SIGNED, 0},
    {"uint8", MC_UINT8, PERF_UNSIGNED, 0},
    {"int32", MC_INT32, PERF_SIGNED, 0},
    {"uint32", MC_UINT32, PERF_UNSIGNED, 0},
    {"int64", MC_INT64, PERF_SIGNED, 0},
    {"uint64", MC_UINT64, PERF_UNSIGNED, 0},
    {"half", MC_FLOAT16, PERF_FLOATING, 10},
    {"float", MC_FLOAT32, PERF_FLOATING, 23},
    {"double", MC_FLOAT64, PERF_FLOATING, 52},
    {"bfloat16", MC_BFLOAT16, PERF_FLOATING, 7},
    {"f8e4m3", MC_FLOAT8_E4M3, PERF_FLOATING, 3},
    {"f8e5m2", MC_FLOAT8_E5M2, PERF_FLOATING, 2},
    {"int16", MC_INT16, PERF_SIGNED, 0},
    {"uint16", MC_UINT16, PERF_UNSIGNED, 0},
    {"bool", MC_BOOL, PERF_BOOL, 0},
};
const int perf_type_count = sizeof perf_types / sizeof *perf_types;

const perf_op perf_ops[PERF_OPS] = {
    {"sum", MC_SUM},           {"prod", MC_PROD}, {"max", MC_MAX}, {"min", MC_MIN}, {"avg", MC_AVG},
    {"mulsum", MC_PREMUL_SUM}, {"and", MC_AND},   {"or", MC_OR},   {"xor", MC_XOR},
};

bool perf_op_is_defined(const perf_type *type, const perf_op *op) {
    switch (op->id) {
    case MC_AVG:
    case MC_PREMUL_SUM:
        return type->kind != PERF_BOOL;
    case MC_AND:
    case MC_OR:
    case MC_XOR:
        return type->kind != PERF_FLOATING;
    default:
        return true;
    }
}
