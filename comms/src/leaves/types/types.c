#include "types.h"

#define TYPE_FACTS(id, name, kind, size_log2, ...) [MC_##id] = {#name, size_log2},
const mc_type_facts mc_types[MC_TYPE_COUNT] = {MC_EACH_TYPE(TYPE_FACTS)};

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
