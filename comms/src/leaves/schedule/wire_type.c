#include "leaves/schedule/wire_type.h"

#include "leaves/types/types.h"

#include <string.h>

mc_wire_type mc_wire_type_of(mc_type type, mc_op op) {
    if (op != MC_AVG && op != MC_PREMUL_SUM)
        return (mc_wire_type){type, op, 0};
    unsigned size_log2 = mc_types[type].size_log2;
    if (mc_type_is_integer(type) && op == MC_AVG)
        return (mc_wire_type){MC_INT64, MC_SUM, size_log2 == 3 ? 2 : sizeof(int64_t) >> size_log2};
    if (mc_type_is_integer(type) || type == MC_FLOAT64)
        return (mc_wire_type){type, MC_SUM, 1};
    return (mc_wire_type){MC_FLOAT32, MC_SUM, sizeof(float) >> size_log2};
}

static bool wraps(const mc_conversion *conversion) {
    return conversion->op == MC_PREMUL_SUM && mc_type_is_integer(conversion->type);
}

void mc_to_wire(const mc_conversion *conversion, void *wire, const void *in, size_t count) {
    const mc_kernels *kernels = conversion->kernels;
    double factor = conversion->op == MC_PREMUL_SUM ? conversion->factor : 1;
    mc_reduce_args reduce = {
        .in = &in, .factors = &factor, .inputs = 1, .count = count, .out = wire};
    if (wraps(conversion))
        kernels->reduce[conversion->type][MC_PREMUL_SUM](&reduce);
    else
        kernels->to_terms[conversion->type](&reduce);
}

void mc_from_wire(const mc_conversion *conversion, void *out, const void *wire, size_t count) {
    int divisor = conversion->op == MC_AVG ? conversion->ranks : 1;
    mc_reduce_args reduce = {.in = &wire, .inputs = divisor, .count = count, .out = out};
    if (!wraps(conversion))
        conversion->kernels->from_sums[conversion->type](&reduce);
    else if (count)
        memcpy(out, wire, count << mc_types[conversion->type].size_log2);
}
