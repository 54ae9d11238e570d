/* Measuring the network, for the model that chooses among the algorithms. A probe is a fixed series
 * of all-gathers, which the executor runs and times. A last task adds up all ranks' times, so
 * that all conclude the same. */
#ifndef MC_LEAVES_SCHEDULE_PROBE_H
#define MC_LEAVES_SCHEDULE_PROBE_H

#include "leaves/schedule/algorithm.h"

#ifdef __cplusplus
extern "C" {
#endif

#define MC_PROBE_TRIALS 3
#define MC_PROBE_RUNS 9 /* of a trial, at most */

/* What a rank has seen of one task. */
typedef struct mc_sample {
    int64_t elapsed_ns;
    int64_t round_trip_ns; /* of the network alone, to some other host; 0 if unknown */
    bool shared_core;      /* other threads ran on its core while it waited */
} mc_sample;

/* What the last task adds up. */
typedef struct mc_probe_totals {
    int64_t times[MC_PROBE_TRIALS];
    int64_t round_trips_ns, round_trips; /* of each rank that knows one */
    int64_t shared_samples, samples;
} mc_probe_totals;

typedef struct mc_probe {
    mc_topology topology; /* a view of the communicator's, with an algorithm forced */
    int rank;
    size_t trial, run;
    int64_t samples[MC_PROBE_RUNS];
    mc_probe_totals totals;
    mc_estimate costs[MC_PROBE_TRIALS];
    size_t block_bytes;
    char *buffer;
} mc_probe;

/* For 3 to MC_MOST_DIRECT_HOSTS hosts. NULL if out of memory. free() ends it. */
mc_probe *mc_probe_new(const mc_topology *topology, int rank);

/* Gives the next task, with its buffers' bases; one that reduces is a sum of int64. `last` is of
 * the task before it. False once there is none. */
bool mc_probe_next(mc_probe *probe, mc_sample last, mc_task *task);

mc_fabric mc_probe_result(const mc_probe *probe);

#ifdef __cplusplus
}
#endif

#endif
