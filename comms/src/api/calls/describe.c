#include "api/calls/describe.h"

#include <math.h>

double mc_check_factor(mc_checks *checks) {
    if (!checks->call->factor) {
        mc_refuse(checks, "operator premul_sum needs the call's factor, which is NULL");
        return 0;
    }
    double factor = *checks->call->factor;
    if (mc_type_is_integer(checks->type) && !(fabs(factor) <= 0x1p53 && factor == trunc(factor)))
        mc_refuse(checks, "the factor for %s must be a whole number of at most 2^53, not %g",
                  mc_type_name(checks->type), factor);
    return factor;
}

void mc_refuse_op(mc_checks *checks, mc_op op) {
    if ((unsigned)op < MC_OP_COUNT)
        mc_refuse(checks, "operator %s does not apply to type %s", mc_op_name(op),
                  mc_type_name(checks->type));
    else
        mc_refuse(checks, "operator %d is not an mc_op", (int)op);
}

const char *mc_in_place_rule(mc_shape shape) {
    if (shape.per_peer && shape.collects)
        return "in == out, with the same blocks";
    if (shape.per_peer)
        return "out is this rank's block of in";
    return shape.collects ? "in is this rank's block of out" : "in == out";
}
