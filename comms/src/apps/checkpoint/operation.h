/* One call's options, progress and ranks. Without a communicator, there is one rank. */
#ifndef MC_APPS_CHECKPOINT_OPERATION_H
#define MC_APPS_CHECKPOINT_OPERATION_H

#include "apps/checkpoint/catalog.h"
#include "apps/shard/listing.h"
#include "leaves/gpu/stage.h"
#include "leaves/sharding/views.h"

typedef struct mc_operation {
    mc_team team;                  /* its `comm` may be NULL */
    mc_checkpoint_options options; /* with the communicator's `rank` and `ranks`, if there is one */
    mc_stage stage;
    const atomic_bool *is_aborted; /* may be NULL */
    uint64_t done, total;          /* bytes */
} mc_operation;

/* `comm` has passed mc_comm_settings. After an error, pass it to mc_operation_agree, and still call
 * mc_operation_end. */
mc_status mc_operation_begin(mc_operation *operation, mc_comm *comm, const char *name,
                             const mc_checkpoint_options *options);
void mc_operation_end(mc_operation *operation);

/* A collective. If any rank's `own` is an error, all get the first, after the call's name. */
mc_status mc_operation_agree(mc_operation *operation, mc_status own);

/* The same, with more than a status. Then `first` is rank 0's first value, unless the communicator
 * has broken. */
mc_status mc_operation_vote(mc_operation *operation, mc_vote own, uint64_t *first);

static inline mc_call mc_operation_call(const mc_operation *operation) {
    return (mc_call){.size = sizeof(mc_call), .timeout = operation->team.timeout};
}

/* Counts bytes as done. Fails if the caller or a broken communicator says to stop. */
mc_status mc_operation_advance(mc_operation *operation, size_t bytes);

static inline const mc_traits *mc_traits_at(const mc_operation *operation, size_t index) {
    return operation->options.traits ? &operation->options.traits[index] : NULL;
}

/* Each refuses what is wrong with the array whatever the checkpoint holds, and names it. The first
 * leaves out the views. */
mc_status mc_operation_check(const mc_operation *operation, const mc_checkpoint_array *array,
                             size_t index);
mc_status mc_operation_admit(mc_operation *operation, const mc_checkpoint_array *array,
                             size_t index, int rank, mc_use use);

/* Then waits for the stream's earlier work, if any array is on a device. */
mc_status mc_operation_await(mc_operation *operation);

/* As mc_walk_copy, out of one of those arrays or into one, which lies in `memory`. */
mc_status mc_operation_copy(const mc_operation *operation, mc_use use, mc_memory_kind memory,
                            const mc_walk *walk, size_t first, size_t count);

/* Whether a walk is one stretch of bytes on both sides, which this thread can reach. */
static inline bool mc_is_one_run(const mc_walk *walk, mc_memory_kind memory) {
    return memory == MC_MEMORY_HOST && walk->dimensions == 1 && mc_walk_has_runs(walk);
}

#endif
