/* Runs the schedule of a collective across hosts: its messages over the port's connections, and its
 * host steps as exchanges in shared memory. A communicator has one, for its first pending
 * collective.
 *
 * It admits the steps of several rounds at once. A step's next piece begins as soon as the earlier
 * steps are done with its bytes, while the sends to a peer, the receives from one, and the host
 * steps each keep their order. So nothing starts later than it would round by round. */
#ifndef MC_PATHS_NET_EXECUTOR_H
#define MC_PATHS_NET_EXECUTOR_H

#include "leaves/memory/registration.h"
#include "leaves/schedule/probe.h"
#include "leaves/schedule/wire_type.h"
#include "paths/net/port.h"
#include "paths/shm/exchange.h"

#define MC_PAGE_BYTES (4 * MC_KIB)

typedef struct mc_call_buffer {
    char *data;
    size_t bytes;
    bool is_looked_up;
    rt_memory *memory; /* its registration, if it has one */
} mc_call_buffer;

typedef struct mc_executor {
    mc_shm *shm;
    mc_port *port;
    const mc_topology *topology;

    /* The call. */
    mc_stamp stamp, last_stamp;
    size_t repeats; /* as in mc_task */
    mc_call_buffer buffers[MC_SCRATCH + 1];
    mc_wire_type wire;
    size_t piece_bytes;
    mc_reduce_kernel reduce;
    mc_conversion conversion;
    mc_schedule schedule;
    bool has_failed;

    /* Once, a call first measures the network. */
    mc_probe *probe;
    int64_t probe_began_at;
    bool has_probed;

    /* The round that is being admitted: first its copies, and then all its other steps at once. */
    mc_round round;
    bool has_round, has_more_rounds;
    size_t next_copy;
    uint64_t rounds, epochs;

    /* The steps that have been admitted and have not ended, in that order. */
    rt_list live, spare;
    size_t live_count;
    size_t bytes_ahead;  /* that they have yet to send and receive */
    size_t bytes_worked; /* since the engine called */
    bool in_host_step;
    mc_exchange host_step;

    /* Where the pieces to be reduced land, unless they came eagerly. */
    char *slots;
    unsigned used_slots;
    mc_registration *slots_registration, *scratch_registration;

    /* The sender and the stamp of a piece of another call, once shm->disagrees is set. */
    int mismatch_peer;
    mc_stamp mismatch_stamp;
} mc_executor;

void mc_executor_init(mc_executor *executor, mc_shm *shm, mc_port *port,
                      const mc_topology *topology);

/* Once the port is closed. A zeroed executor is fine. */
void mc_executor_free(mc_executor *executor);

/* As mc_exchange_advance. `exchange` describes the whole call, in the communicator's ranks. */
mc_progress mc_executor_advance(mc_executor *executor, mc_exchange *exchange);

/* Adds the ranks on other hosts that the call's oldest unfinished round is waiting for. */
void mc_executor_awaited(const mc_executor *executor, mc_ranks *awaited);

/* Adds those that any round is sure to wait for. Returns the host steps that have yet to begin. */
size_t mc_executor_foresee(const mc_executor *executor, mc_ranks *awaited);

/* The length of a message on the wire. With growth, every message starts and ends in scratch. */
static inline size_t mc_on_wire(const mc_executor *executor, size_t bytes) {
    return bytes * mc_max(executor->wire.growth, 1);
}

#endif
