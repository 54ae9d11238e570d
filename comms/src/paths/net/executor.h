/* Runs the schedule of a collective across hosts: its messages over the port's connections, and its
 * host steps as exchanges in shared memory. A communicator has one, for its first pending
 * collective. */
#ifndef MC_PATHS_NET_EXECUTOR_H
#define MC_PATHS_NET_EXECUTOR_H

#include "leaves/schedule/schedule.h"
#include "leaves/schedule/wire_type.h"
#include "paths/net/port.h"
#include "paths/shm/exchange.h"

typedef struct mc_step_state {
    size_t moved;
    bool expected, done;
} mc_step_state;

typedef struct mc_executor {
    mc_shm *shm;
    mc_port *port;
    const mc_topology *topology;

    /* The call. */
    mc_stamp stamp;
    char *buffers[MC_SCRATCH + 1];
    mc_wire_type wire;
    bool reduces;
    mc_reduce_kernel reduce;
    mc_conversion conversion;
    mc_schedule schedule;
    bool has_more_rounds, has_failed;

    /* The round. */
    mc_round round;
    mc_step_state *states;
    size_t first_open; /* every step before it is done */
    uint64_t pass;
    bool in_host_step;
    mc_exchange host_step;
    mc_span *host_spans; /* for each member, in and out */

    /* The sender and the stamp of a piece of another call, once shm->disagrees is set. */
    int mismatch_peer;
    mc_stamp mismatch_stamp;

    size_t scratch_capacity, state_capacity;
} mc_executor;

void mc_executor_init(mc_executor *executor, mc_shm *shm, mc_port *port,
                      const mc_topology *topology);
void mc_executor_free(mc_executor *executor);

/* As mc_exchange_advance. `exchange` describes the whole call, in the communicator's ranks. */
mc_progress mc_executor_advance(mc_executor *executor, mc_exchange *exchange);

/* Adds the ranks on other hosts that the call is waiting for. */
void mc_executor_awaited(const mc_executor *executor, mc_ranks *awaited);

/* Adds those that its next rounds are sure to wait for. Returns the host steps of those rounds. */
size_t mc_executor_foresee(const mc_executor *executor, mc_ranks *awaited);

#endif
