/* One rank's view of its board, and the state of its collectives there.
 * Functions that take a non-const mc_host need the communicator's lock, unless they say not. */
#ifndef MC_PATHS_SHM_HOST_H
#define MC_PATHS_SHM_HOST_H

#include "core/fault.h"
#include "paths/shm/board.h"

/* What a reader knows about one sender's part in the current collective. */
typedef struct mc_source {
    mc_offer offer;
    const char *data;     /* this rank's block, for inline and shared offers */
    uint64_t address;     /* the same, for a peek */
    const char *result;   /* its output buffer, if that is shared */
    uint64_t first_chunk; /* of this call, in its staging ring */
    uint64_t staged;      /* the latest value seen of its counters */
    uint64_t folded;
    char *ring[MC_CHUNKS]; /* its staging chunks, which two ranks may have traded */
} mc_source;

/* The call and step that a staging chunk was last filled for. */
typedef struct mc_chunk_use {
    uint64_t call;
    uint32_t step;
} mc_chunk_use;

typedef struct mc_host {
    mc_comm *comm;
    int rank, size;     /* local */
    const int *members; /* their ranks in the communicator */
    mc_board *board;
    mc_seat *seat;
    mc_layout layout;
    bool shares_cache; /* they have one last-level cache, as far as this rank can tell */
    bool must_wake;    /* something was published since sleepers were last looked for */
    bool peek_refused; /* so this rank offers no more peeks */
    rt_switch single_copy;
    size_t streaming_bytes; /* outputs this long are written past the caches */

    uint64_t chain;
    uint64_t agreed;         /* every peer has read, and agrees on, the calls before this one */
    uint64_t peers_position; /* every peer is known to have reached it */
    uint64_t next_chunk;     /* of this rank's staging ring */
    uint64_t next_result;    /* the value of every seat's `folded` between calls */
    mc_chunk_use chunks[MC_CHUNKS];
    const char *last_input; /* see is_being_refilled */
    uint64_t last_sample;
    bool disagrees; /* a peer has made other calls: the audit will say who */

    /* An entry for each rank. */
    mc_source *sources;
    const void **fold_inputs;
    double *factors;

    rt_segment *segment;
} mc_host;

/* Takes over one reference to `segment`, even when it fails. */
mc_status mc_host_open(mc_host *host, mc_comm *comm, rt_segment *segment);
void mc_host_close(mc_host *host);

static inline mc_slot *mc_host_slot(const mc_host *host, int rank, uint64_t call) {
    size_t index = (size_t)rank * MC_SLOTS + call % MC_SLOTS;
    return (void *)((char *)host->board + host->layout.slots + index * host->layout.slot_bytes);
}

static inline char *mc_host_chunk(const mc_host *host, int rank, uint64_t chunk) {
    return host->sources[rank].ring[chunk % MC_CHUNKS];
}

static inline mc_link *mc_host_link(const mc_host *host, int from, int to) {
    size_t index = (size_t)from * (size_t)host->size + (size_t)to;
    return (void *)((char *)host->board + host->layout.links + index * host->layout.link_bytes);
}

/* Whatever a rank wrote before it left or died is visible once this has said so. */
mc_presence mc_host_presence(const mc_host *host, int rank);

#endif
