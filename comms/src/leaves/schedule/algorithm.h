/* The algorithms, and the table that chooses among them. */
#ifndef MC_LEAVES_SCHEDULE_ALGORITHM_H
#define MC_LEAVES_SCHEDULE_ALGORITHM_H

#include "leaves/schedule/schedule.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct mc_algorithm {
    const char *name;
    void (*plan)(mc_schedule *schedule);
    /* Adds the next round's steps, if this rank has any in it. False once there is none. */
    bool (*next)(mc_schedule *schedule, mc_round *round);
} mc_algorithm;

extern const mc_algorithm mc_tree, mc_halving; /* vector.c */
extern const mc_algorithm mc_packed, mc_swap, mc_pairwise, mc_bruck, mc_binomial;

typedef enum mc_condition {
    MC_ALWAYS,
    MC_TWO_RANKS,       /* and nothing is converted */
    MC_TWO_CORNERS,     /* the hypercube has two corners: two or three hosts */
    MC_FEW_LONE_RANKS,  /* one rank a host, and all peers fit one batch */
    MC_MANY_SMALL_PEERS /* remote peers exceed a batch, and all blocks fit scratch twice */
} mc_condition;

#define MC_BATCH 8 /* peers that a pairwise round serves at once */

struct mc_choice {
    unsigned kinds; /* a bit for each */
    mc_condition condition;
    /* Of the whole buffer; for an all-to-all, a gather or a scatter, of one block. */
    size_t most_bytes;
    const mc_algorithm *algorithm;
    bool all_rails;       /* every local rank sends a slice to other hosts, not just one */
    size_t segment_bytes; /* where the algorithm cuts messages */
};

/* The first row that fits is taken. */
extern const mc_choice mc_choices[];
extern const size_t mc_choice_count;

/* Also stores the size that it went by. */
const mc_choice *mc_choose(const mc_task *task, size_t *bytes);

#ifdef __cplusplus
}
#endif

#endif
