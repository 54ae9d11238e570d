/* The algorithms, and the model that chooses among them. */
#ifndef MC_LEAVES_SCHEDULE_ALGORITHM_H
#define MC_LEAVES_SCHEDULE_ALGORITHM_H

#include "leaves/schedule/schedule.h"

#ifdef __cplusplus
extern "C" {
#endif

/* What a call costs on its slowest path. */
typedef struct mc_estimate {
    size_t hops;         /* messages that must follow each other */
    size_t messages;     /* that the busiest rank sends or receives */
    size_t all_messages; /* of the whole job; 0 if every rail of every host is as busy as that */
    size_t host_steps;   /* if hosts have several ranks */
    size_t link_bytes;   /* on the busiest link, in one direction */
    size_t rails;        /* ranks of that host that share those bytes */
    size_t work_bytes;   /* that the busiest rank copies or reduces besides */
    /* If no rank waits for an answer to what it has sent, the next call can follow at once. These
     * of the bytes and messages then only fill a pipeline that stays full. */
    bool is_one_way;
    size_t fill_bytes, fill_messages;
    bool changes_peers; /* long messages go to many peers, which never keep exactly in step */
} mc_estimate;

#define MC_KIND(name) (1U << MC_##name)
#define MC_ALL_GATHERS (MC_KIND(ALL_GATHER) | MC_KIND(ALL_GATHER_V))
#define MC_REDUCE_SCATTERS (MC_KIND(REDUCE_SCATTER) | MC_KIND(REDUCE_SCATTER_V))

struct mc_algorithm {
    const char *name; /* algorithms for different kinds may share one */
    unsigned kinds;   /* a bit for each */
    /* False if it cannot run the call. It may use only what all ranks agree on: the topology, the
     * sizes, and the task's kind, root, element, growth and repeats. */
    bool (*estimate)(const mc_task *task, const mc_sizes *sizes, mc_estimate *estimate);
    void (*plan)(mc_schedule *schedule);
    /* Adds the next round's steps, if this rank has any in it. False once there is none. */
    bool (*next)(mc_schedule *schedule, mc_round *round);
};

extern const mc_algorithm mc_tree, mc_halving;           /* vector.c */
extern const mc_algorithm mc_direct, mc_slices, mc_ring; /* slices.c */
extern const mc_algorithm mc_direct_broadcast, mc_chain; /* broadcast.c */
extern const mc_algorithm mc_pat, mc_rotation, mc_packed, mc_pairwise, mc_bruck, mc_binomial;

extern const mc_algorithm *const mc_algorithms[]; /* ends with NULL */

#define MC_BATCH 8                      /* peers that a pairwise round serves at once */
#define MC_ONE_RAIL_BYTES (16 * MC_KIB) /* less is not worth sharing among a host's ranks */
#define MC_MOST_DIRECT_HOSTS 65         /* more do not all connect to each other, given a choice */

/* Only what all ranks know, so that they choose alike. */
mc_sizes mc_agreed_sizes(const mc_task *task);

/* The topology's forced algorithm if it can run the call, and otherwise the fastest by the model.
 */
const mc_algorithm *mc_choose(const mc_task *task, const mc_sizes *sizes);

/* The calls that the model takes together. Calls with a root overlap when they follow each other,
 * so the more of them it has seen in a row, the less it weighs the time of a single one. */
static inline size_t mc_calls_in_a_row(const mc_task *task) {
    return task->kind == MC_BROADCAST || task->kind == MC_REDUCE ? 1 + mc_min(task->repeats, 3) : 1;
}

/* What it costs if every host sends one more message. */
static inline size_t mc_message_ns(const mc_topology *topology) {
    return topology->link.message_ns + (size_t)topology->link.shared_ns * (size_t)topology->hosts;
}

static inline size_t mc_all_messages(const mc_topology *topology, const mc_estimate *cost) {
    return cost->all_messages ? cost->all_messages
                              : cost->messages * (size_t)topology->hosts * mc_max(cost->rails, 1);
}

/* By how much the heaviest host's blocks exceed the average. */
static inline size_t mc_excess_bytes(const mc_task *task, const mc_sizes *sizes) {
    size_t average = sizes->bytes / (size_t)task->topology->hosts;
    return mc_max(sizes->heaviest_host, average) - average;
}

/* Into how many segments to cut a pipeline that takes as long to fill as the link needs for
 * `fill_bytes` divided by that number, if each segment costs `messages`. */
size_t mc_pipeline_segments(const mc_topology *topology, size_t fill_bytes, size_t messages);

static inline size_t mc_log2_up(int value) {
    return value > 1 ? 32 - (size_t)__builtin_clz((unsigned)value - 1) : 0;
}

#ifdef __cplusplus
}
#endif

#endif
