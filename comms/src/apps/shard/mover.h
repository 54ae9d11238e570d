/* How a reshard moves bytes: on the host at once, or on a device in the order of a stream. The
 * first failure is kept, and turns the later steps into nothing. */
#ifndef MC_APPS_SHARD_MOVER_H
#define MC_APPS_SHARD_MOVER_H

#include "apps/shard/team.h"
#include "leaves/sharding/box.h"

#define MC_SLOT_ALIGNMENT 64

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
    size_t slot_bytes;
    const void *zero; /* an element of any type */

    const void **terms; /* on the host: room for a pointer to each slot */
    /* On a device. */
    bool has_entered;
    int outer;
    mc_request *last_exchange;
} mc_mover;

/* Allocates what needs nothing from other ranks. Call it before the vote, so that all learn of a
 * failure. */
mc_status mc_mover_reserve(mc_mover *mover, size_t slots);

/* The bytes of one message, if no rank has more than `degree` in either direction at once. */
size_t mc_mover_chunk(const mc_mover *mover, size_t degree);

/* On a device, the communicator is attached by now. */
void mc_mover_open(mc_mover *mover, size_t slots, size_t slot_bytes);

static inline char *mc_mover_slot(const mc_mover *mover, size_t index) {
    return mover->scratch + index * mover->slot_bytes;
}

void mc_mover_copy(mc_mover *mover, const mc_walk *walk, size_t first, size_t count);

/* Reduces the first `inputs` slots into the last of them. */
void mc_mover_reduce(mc_mover *mover, mc_type type, mc_op op, int inputs, size_t count);

/* Later steps may use the messages' buffers. */
void mc_mover_exchange(mc_mover *mover, const mc_message *messages, size_t count);

/* Returns once every step has been carried out. A failure breaks the communicator. */
mc_status mc_mover_close(mc_mover *mover);

#endif
