/* The parts of describing a collective that its equal- and variable-count forms share. */
#ifndef MC_API_CALLS_DESCRIBE_H
#define MC_API_CALLS_DESCRIBE_H

#include "api/calls/submit.h"

/* Always inlined, so that constant arguments turn a collective's description into a few stores. */
#define MC_INLINE static inline __attribute__((always_inline))

/* The factor of MC_PREMUL_SUM. */
double mc_check_factor(mc_checks *checks);

void mc_refuse_op(mc_checks *checks, mc_op op) __attribute__((cold));

/* Checks and fills in everything but the buffers. */
MC_INLINE bool mc_describe(mc_checks *checks, mc_exchange *exchange, mc_kind kind, size_t count,
                           mc_type type, mc_op op, int root) {
    mc_shape shape = mc_shape_of(kind);
    mc_check_type(checks, type);
    if (shape.from_root || shape.to_root)
        mc_check_rank(checks, "root", root);
    exchange->reduce = NULL;
    exchange->factor = 0;
    if (shape.reduces) {
        if ((unsigned)op < MC_OP_COUNT)
            exchange->reduce = checks->comm->kernels->reduce[checks->type][op];
        if (!exchange->reduce)
            mc_refuse_op(checks, op);
        else if (op == MC_PREMUL_SUM)
            exchange->factor = mc_check_factor(checks);
    }
    exchange->signature = (mc_signature){count, (uint8_t)kind, (uint8_t)type, (uint8_t)op, root};
    exchange->sources = shape.from_root ? root : MC_EVERYONE;
    exchange->readers = shape.to_root ? root : MC_EVERYONE;
    exchange->gatherers = MC_NOBODY;
    exchange->per_peer = shape.per_peer;
    exchange->variable = exchange->in_place = false;
    exchange->whole = NULL;
    return mc_passed(checks);
}

/* Says what "in place" means for this shape, for the end of an error message. */
const char *mc_in_place_rule(mc_shape shape);

/* An all_gather of bytes that is part of another call, such as a split, and is named after it. */
mc_status mc_gather_for(mc_kind kind, mc_comm *comm, const void *in, void *out, size_t bytes,
                        double timeout);

#endif
