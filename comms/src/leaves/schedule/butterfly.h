/* Runs the segments of a message through the phases of the cube, several at a time, so that hosts
 * reduce one segment while the network carries another.
 *
 * Every rank counts the same stages, and both ends of a message list it in the same round, oldest
 * segment first. So no rank ever waits for a later round of another: there is no deadlock. */
#ifndef MC_LEAVES_SCHEDULE_BUTTERFLY_H
#define MC_LEAVES_SCHEDULE_BUTTERFLY_H

#include "leaves/schedule/algorithm.h"
#include "leaves/schedule/cube.h"
#include "leaves/schedule/round.h"

typedef enum mc_butterfly_phase {
    MC_HOST_IN,  /* from a host's members to its rails */
    MC_PAIR_IN,  /* from a twin to its representative */
    MC_DOWN,     /* a stage for each level, from the first */
    MC_UP,       /* and from the last */
    MC_PAIR_OUT, /* back to the twin */
    MC_HOST_OUT, /* and to the members */
    MC_UNPACK    /* from scratch to `out` */
} mc_butterfly_phase;

#define MC_BUTTERFLY_SEGMENT (MC_MAX_SCRATCH / 4)

#define MC_PHASE(phase) (1U << (phase))

typedef struct mc_stage {
    mc_butterfly_phase phase;
    int level;
    size_t segment;
    mc_place slot; /* the segment's scratch */
} mc_stage;

typedef void (*mc_stage_writer)(const mc_schedule *schedule, const mc_stage *stage,
                                mc_round *round);

/* Call it once the plan has its cube, segments and slot size. It drops the pair phases if there
 * are no pairs. Three slots must fit the scratch. */
void mc_butterfly_plan(mc_schedule *schedule, unsigned phases);

bool mc_butterfly_next(mc_schedule *schedule, mc_stage_writer write, mc_round *round);

/* The cost of going through the levels once, or down and up, for a buffer of `bytes`; the link's
 * bytes and the work are left to the caller. Hosts beyond a power of two add `pair_hops`. */
mc_estimate mc_butterfly_estimate(const mc_task *task, size_t bytes, size_t passes,
                                  size_t pair_hops);

#endif
