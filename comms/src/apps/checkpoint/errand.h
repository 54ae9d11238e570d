/* One call's options, progress and ranks. Without a communicator, there is one rank. */
#ifndef MC_APPS_CHECKPOINT_ERRAND_H
#define MC_APPS_CHECKPOINT_ERRAND_H

#include "apps/checkpoint/catalog.h"
#include "apps/shard/listing.h"
#include "leaves/sharding/views.h"
#include "ops/device/stage.h"

typedef struct mc_errand {
    mc_poll poll;                  /* its `comm` may be NULL */
    int rank, size;                /* among those who take part */
    mc_checkpoint_options options; /* with the communicator's `rank` and `ranks`, if there is one */
    const mc_kernels *kernels;
    mc_stage stage;
    double patience;               /* seconds, for the stream */
    const atomic_bool *is_aborted; /* may be NULL */
    uint64_t done, total;          /* bytes */
} mc_errand;

/* `comm` has passed mc_comm_check. Even after an error, the errand can share it, and must end. */
mc_status mc_errand_begin(mc_errand *errand, mc_comm *comm, mc_kind kind,
                          const mc_checkpoint_options *options);
void mc_errand_end(mc_errand *errand);

/* A collective. If any rank's `own` is an error, all get the first, after the call's name. */
mc_status mc_errand_agree(mc_errand *errand, mc_status own);

/* The same, with more than a status. Then `first` is rank 0's first value, unless the communicator
 * has broken. */
mc_status mc_errand_vote(mc_errand *errand, mc_vote own, uint64_t *first);

static inline mc_call mc_errand_call(const mc_errand *errand) {
    return (mc_call){.size = sizeof(mc_call), .timeout = errand->poll.timeout};
}

/* Counts bytes as done. Fails if the caller or a broken communicator says to stop. */
mc_status mc_errand_advance(mc_errand *errand, size_t bytes);

static inline const mc_traits *mc_traits_at(const mc_errand *errand, size_t index) {
    return errand->options.traits ? &errand->options.traits[index] : NULL;
}

/* Each refuses what is wrong with the array whatever the checkpoint holds, and names it. The first
 * leaves out the views. */
mc_status mc_errand_check(const mc_errand *errand, const mc_checkpoint_array *array, size_t index);
mc_status mc_errand_admit(mc_errand *errand, const mc_checkpoint_array *array, size_t index,
                          int rank, mc_use use);

/* Then waits for the stream's earlier work, if any array is on a device. */
mc_status mc_errand_await(mc_errand *errand);

/* As mc_walk_copy, out of one of those arrays or into one, which lies in `memory`. */
mc_status mc_errand_copy(const mc_errand *errand, mc_use use, mc_memory_kind memory,
                         const mc_walk *walk, size_t first, size_t count);

/* Whether a walk is one stretch of bytes on both sides, which this thread can reach. */
static inline bool mc_is_one_run(const mc_walk *walk, mc_memory_kind memory) {
    return memory == MC_MEMORY_HOST && walk->dimensions == 1 && mc_walk_has_runs(walk);
}

#endif
