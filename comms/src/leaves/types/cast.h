/* Conversions among the floating types. */
#ifndef MC_LEAVES_TYPES_CAST_H
#define MC_LEAVES_TYPES_CAST_H

#include "leaves/kernels/kernels.h"

static inline bool mc_can_cast(mc_type type) {
    return mc_kind_of(type) == MC_KIND_FLOAT;
}

/* Rounds once, to nearest even, whatever the caller's floating-point mode. The
 * buffers do not overlap, and nothing need be aligned. */
void mc_cast(const mc_kernels *kernels, void *to, mc_type to_type, const void *from,
             mc_type from_type, size_t count);

#endif
