/* What a handle or a parent remembers of the communicators that were made from it with no store.
 * All of this is thread-safe. */
#ifndef MC_API_COMM_CREATOR_H
#define MC_API_COMM_CREATOR_H

#include "core/comm.h"

typedef struct mc_creator {
    pthread_mutex_t lock; /* guards `uses`; no other is taken under it */
    struct mc_id_use *uses;
    size_t use_count;
    /* The last one that failed. It stays open, so that ranks which come late learn why. */
    mc_comm *_Atomic failed;
    atomic_uint aborts; /* a change ends the creations that are under way */
} mc_creator;

/* `creator` is zeroed. */
void mc_creator_init(mc_creator *creator);
void mc_creator_close(mc_creator *creator);

/* Counts a use of `id`, and gives the number of earlier ones. */
mc_status mc_creator_use(mc_creator *creator, uint64_t id, uint64_t *earlier);

/* Takes over a broken communicator, in place of the one before. */
void mc_creator_keep(mc_creator *creator, mc_comm *failed);

#endif
