/* Measuring the network, for the model that chooses among the algorithms. A probe is a fixed series
 * of all-gathers, which the executor runs and times. A last task adds up all ranks' times, so
 * that all conclude the same. */
#ifndef MC_LEAVES_SCHEDULE_PROBE_H
#define MC_LEAVES_SCHEDULE_PROBE_H

#include "leaves/schedule/algorithm.h"

#ifdef __cplusplus
extern "C" {
#endif

#define MC_PROBE_TRIALS 4
#define MC_PROBE_RUNS 5 /* of a trial, at most */

typedef struct mc_probe {
    mc_topology topology; /* a view of the communicator's, with an algorithm forced */
    int rank;
    size_t trial, run;
    int64_t samples[MC_PROBE_RUNS];
    int64_t times[MC_PROBE_TRIALS];
    mc_estimate costs[MC_PROBE_TRIALS];
    size_t block_bytes;
    char *buffer;
} mc_probe;

/* For 3 to MC_MOST_DIRECT_HOSTS hosts. NULL if out of memory. free() ends it. */
mc_probe *mc_probe_new(const mc_topology *topology, int rank);

/* Gives the next task, with its buffers' bases; one that reduces is a sum of int64. `elapsed_ns` is
 * what the task before it took. False once there is none. */
bool mc_probe_next(mc_probe *probe, int64_t elapsed_ns, mc_task *task);

mc_fabric mc_probe_result(const mc_probe *probe);

#ifdef __cplusplus
}
#endif

#endif
