/* How a reshard moves bytes: on the host at once, or on a device in the order of a stream. The
 * first failure is kept, and turns the later steps into nothing. */
#ifndef MC_APPS_SHARD_MOVER_H
#define MC_APPS_SHARD_MOVER_H

#include "apps/shard/team.h"
#include "leaves/sharding/box.h"

#define MC_SLOT_ALIGNMENT 64
#define MC_MAX_DEPTH 4

typedef struct mc_scratch {
    void *data;
    size_t bytes;
} mc_scratch;

typedef struct mc_mover {
    const mc_team *team;
    mc_scratch *host_scratch; /* which the communicator keeps */
    mc_call call;             /* its timeout, memory kind and stream */
    mc_status status;
    char *scratch;
    size_t slots, slot_bytes;
    /* Up to `depth` steps are under way, each with slots of its own. `step` is the one at hand. */
    size_t depth, step;
    mc_request *exchanges[MC_MAX_DEPTH];
    const void *zero; /* an element of any type */

    const void **terms; /* on the host: room for a pointer to each slot */
    /* On a device. */
    bool has_entered;
    int outer;
} mc_mover;

/* Allocates what needs nothing from other ranks. Call it before the vote, so that all learn of a
 * failure. */
mc_status mc_mover_reserve(mc_mover *mover, size_t slots);

/* Sets the depth, and returns the bytes of one message, if no rank's step has more than `degree` in
 * either direction. */
size_t mc_mover_chunk(mc_mover *mover, size_t degree, bool has_fast_links);

/* On a device, the communicator is attached by now. */
void mc_mover_open(mc_mover *mover, size_t slots, size_t slot_bytes);

static inline char *mc_mover_slot(const mc_mover *mover, size_t index) {
    return mover->scratch + (mover->step * mover->slots + index) * mover->slot_bytes;
}

void mc_mover_copy(mc_mover *mover, const mc_walk *walk, size_t first, size_t count);

/* Reduces the first `inputs` slots into the last of them. */
void mc_mover_reduce(mc_mover *mover, mc_type type, mc_op op, int inputs, size_t count);

/* Starts the messages of the step at hand. */
void mc_mover_exchange(mc_mover *mover, const mc_message *messages, size_t count);

/* Takes up the oldest step. What follows may use its messages' buffers. */
void mc_mover_next_step(mc_mover *mover);

/* Returns once every step has been carried out. A failure breaks the communicator. */
mc_status mc_mover_close(mc_mover *mover);

#endif
