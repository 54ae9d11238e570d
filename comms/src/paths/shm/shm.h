/* One rank's view of its segment, and the state of its collectives there.
 * Functions that take a non-const mc_shm need the communicator's lock, unless they say not. */
#ifndef MC_PATHS_SHM_SHM_H
#define MC_PATHS_SHM_SHM_H

#include "core/fault.h"
#include "paths/shm/layout.h"

/* What a reader knows about one sender's part in the current collective. */
typedef struct mc_source {
    mc_protocol protocol;
    const char *data;     /* this rank's block, if it is inline or shared */
    uint64_t address;     /* the same, for CMA */
    const char *result;   /* its output buffer, if that is shared */
    uint64_t first_chunk; /* of this call, in its staging ring */
    uint64_t staged;      /* the latest value seen of its counters */
    uint64_t reduced;
    char *ring[MC_CHUNKS]; /* its staging chunks, which two ranks may have traded */
} mc_source;

/* The call and step that a staging chunk was last filled for. */
typedef struct mc_chunk_use {
    uint64_t call;
    uint32_t step;
} mc_chunk_use;

typedef struct mc_shm {
    mc_comm *comm;
    int rank, size;     /* local */
    const int *members; /* their ranks in the communicator */
    mc_shm_header *header;
    mc_control_block *ctrl;
    mc_layout layout;
    bool shares_cache; /* they have one last-level cache, as far as this rank can tell */
    bool must_wake;    /* something was published since the last check for sleepers */
    bool cma_refused;  /* a reader refused CMA, so this rank no longer chooses it */
    rt_switch single_copy;
    size_t l2_bytes;          /* the least of any rank's */
    struct mc_groups *groups; /* NULL if the ranks are few, and on one socket */
    size_t streaming_bytes;   /* outputs this long are written past the caches */

    uint64_t chain;
    uint64_t agreed;         /* every peer has read, and agrees on, the calls before this one */
    uint64_t peers_position; /* every peer is known to have reached it */
    uint64_t next_chunk;     /* of this rank's staging ring */
    uint64_t next_result;    /* the value of every control block's `reduced` between calls */
    mc_chunk_use chunks[MC_CHUNKS];
    uint64_t lockstep_barriers, lockstep_call; /* so far, and the last call that had any */
    const char *last_input;                    /* see is_being_refilled */
    uint64_t last_sample;
    bool is_paired;          /* the current call uses the pair's slots: see mc_take_slot */
    bool has_swapped;        /* each rank has the one that began as the other's */
    uint64_t last_pair_call; /* in ticks: see mc_is_in_step */
    bool disagrees;          /* a peer has made other calls: the diagnosis will say who */

    /* An entry for each rank. */
    mc_source *sources;
    const void **reduce_inputs;
    double *factors;

    rt_segment *segment;
} mc_shm;

/* Takes over one reference to `segment`, even when it fails. */
mc_status mc_shm_open(mc_shm *shm, mc_comm *comm, rt_segment *segment);
void mc_shm_close(mc_shm *shm);

/* Shows where this rank runs, from the processors in its control block, and has its parts of the
 * segment placed on that NUMA node. */
void mc_shm_locate(const mc_shm *shm);

/* Once all ranks have done that: sets what follows from their caches and sockets. */
void mc_shm_arrange(mc_shm *shm);

/* For the call that was posted last. */
static inline mc_slot *mc_shm_slot(const mc_shm *shm, int rank, uint64_t call) {
    size_t index = (size_t)rank * MC_SLOTS + call % MC_SLOTS;
    if (shm->is_paired)
        index = (size_t)2 * MC_SLOTS + (size_t)(rank ^ shm->has_swapped);
    return (void *)((char *)shm->header + shm->layout.slots + index * shm->layout.slot_bytes);
}

/* Keeps later loads from running ahead of a fence, as they otherwise do on speculation. */
static inline void mc_hold_loads(void) {
#ifdef __x86_64__
    __builtin_ia32_lfence();
#endif
}

static inline mc_distance *mc_shm_distance(const mc_shm *shm, int rank) {
    return (mc_distance *)(void *)((char *)shm->header + shm->layout.distances) + rank;
}

static inline char *mc_shm_chunk(const mc_shm *shm, int rank, uint64_t chunk) {
    return shm->sources[rank].ring[chunk % MC_CHUNKS];
}

static inline mc_link *mc_shm_link(const mc_shm *shm, int from, int to) {
    size_t index = (size_t)from * (size_t)shm->size + (size_t)to;
    return (void *)((char *)shm->header + shm->layout.links + index * shm->layout.link_bytes);
}

/* Whatever a rank wrote before it left or died is visible once this has said so. */
mc_presence mc_shm_presence(const mc_shm *shm, int rank);

#endif
