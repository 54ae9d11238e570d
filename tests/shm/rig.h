/* Runs a collective with a rank on each core of a made-up host, all in this thread, and counts its
 * cache lines. The ranks take turns, and every result is checked. */
#ifndef MC_TEST_RIG_H
#define MC_TEST_RIG_H

#include "lines.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum rig_call {
    RIG_BARRIER,
    RIG_ALL_REDUCE,
    RIG_BROADCAST,
    RIG_REDUCE,
    RIG_ALL_GATHER,
    RIG_REDUCE_SCATTER,
    RIG_ALL_TO_ALL,
    /* Of any four blocks, one is empty and one is twice as long as the others. */
    RIG_ALL_GATHER_V,
    RIG_REDUCE_SCATTER_V,
    RIG_ALL_TO_ALL_V,
    RIG_GATHER_V,
    RIG_SCATTER_V
} rig_call;

/* Gives the mean for one call in the steady state, on float32 with `bytes` in the larger buffer.
 * Without `groups`, the ranks act as few ranks do. Returns NULL, or what went wrong. */
const char *rig_count(host_shape shape, bool groups, rig_call call, size_t bytes,
                      line_counts *counts);

/* The same for a call of equal counts on two such hosts: what its schedule's host steps move on the
 * first. The other steps are left out, so the results cannot be checked. */
const char *rig_count_host_steps(host_shape shape, bool groups, rig_call call, size_t bytes,
                                 line_counts *counts);

#ifdef __cplusplus
}
#endif

#endif
