/* The type and operator in which a reduction crosses hosts. MC_AVG and MC_PREMUL_SUM cross as plain
 * sums, in a type wide enough for the result to be rounded once, and an integer average exact. */
#ifndef MC_LEAVES_SCHEDULE_WIRE_TYPE_H
#define MC_LEAVES_SCHEDULE_WIRE_TYPE_H

#include "leaves/kernels/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mc_wire_type {
    mc_type type; /* an element of the caller's may become several of these */
    mc_op op;
    size_t growth; /* as in mc_task: 0 if nothing is converted */
} mc_wire_type;

mc_wire_type mc_wire_type_of(mc_type type, mc_op op);

typedef struct mc_conversion {
    const mc_kernels *kernels;
    mc_type type; /* the caller's */
    mc_op op;
    double factor;
    int ranks;
} mc_conversion;

/* `count` of the caller's elements, to and from the wire type. Nothing need be aligned, and the
 * caller's floating-point mode has no effect. */
void mc_to_wire(const mc_conversion *conversion, void *wire, const void *in, size_t count);
void mc_from_wire(const mc_conversion *conversion, void *out, const void *wire, size_t count);

#ifdef __cplusplus
}
#endif

#endif
