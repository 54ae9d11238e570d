/* One rank's view of its board: where things lie, who sleeps, and whether it is broken.
 * Functions that take a non-const mc_host need the communicator's lock, unless they say not. */
#ifndef MC_PATHS_SHM_HOST_H
#define MC_PATHS_SHM_HOST_H

#include "leaves/kernels/kernels.h"
#include "leaves/topology/topology.h"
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
    int rank, size;     /* local */
    const int *members; /* their ranks in the communicator */
    mc_board *board;
    mc_seat *seat;
    mc_layout layout;
    const mc_kernels *kernels;
    bool crowded;      /* the ranks outnumber their cores; the same on every rank */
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
    mc_peer **peers;
    mc_source *sources;
    const void **fold_inputs;
    double *factors;

    rt_segment *segment;
    pthread_mutex_t fault_lock;
    char name[MC_MAX_NAME + 1];
} mc_host;

/* Takes over one reference to `segment`, even when it fails. */
mc_status mc_host_open(mc_host *host, rt_segment *segment, const mc_topology *topology, int rank);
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

/* ---- Sleeping ----
 *
 * A sleeper reads its bell, sets its bit, looks for work once more, and then waits on the bell.
 * A publisher stores, fences, and rings the bells of the bits that it finds. One sees the other. */

typedef enum mc_sleeper {
    MC_SLEEPER_CALLER,    /* on the seat's bell */
    MC_SLEEPER_BACKGROUND /* on the process's doorbell */
} mc_sleeper;

/* These need no lock. */
void mc_host_announce_sleep(const mc_host *host, mc_sleeper sleeper);
void mc_host_ring_sleepers(const mc_host *host, int word, uint64_t bits);

static inline void mc_host_wake_all(const mc_host *host) {
    atomic_thread_fence(memory_order_seq_cst);
    for (int word = 0; word * 32 < host->size; word++)
        if (atomic_load_explicit(&host->board->asleep[word], memory_order_relaxed))
            mc_host_ring_sleepers(host, word, UINT64_MAX);
}

static inline void mc_host_wake(const mc_host *host, int rank) {
    atomic_thread_fence(memory_order_seq_cst);
    uint64_t bits = UINT64_C(3) << (rank % 32 * 2);
    if (atomic_load_explicit(&host->board->asleep[rank / 32], memory_order_relaxed) & bits)
        mc_host_ring_sleepers(host, rank / 32, bits);
}

/* ---- Faults. These need no lock. ---- */

static inline bool mc_host_broken(const mc_host *host) {
    return atomic_load_explicit(&host->board->fault, memory_order_acquire) != 0;
}

/* After reading a peer's own buffer: whether it may have given the buffer up meanwhile. A rank
 * breaks the board before it returns an error, so a read that saw later bytes sees the fault. */
static inline bool mc_host_reads_spoiled(const mc_host *host) {
    atomic_thread_fence(memory_order_acquire);
    return mc_host_broken(host);
}

/* Breaks the communicator on every rank. The first error stands. */
void mc_host_break(mc_host *host, const mc_error *error);

/* Breaks it for a failure of this rank itself, which this thread's last error describes. */
void mc_host_break_here(mc_host *host, mc_status status, const char *where);

void mc_host_break_out_of_memory(mc_host *host);

/* Breaks it because `source`, a rank of the communicator, sends other than this rank expects. */
void mc_host_break_counts(mc_host *host, const mc_stamp *call, int source, size_t sent_bytes,
                          size_t expected_bytes);

/* The error of a broken board. */
const mc_error *mc_board_error(const mc_board *board);

typedef enum mc_presence {
    MC_PRESENT,
    MC_LEFT,
    MC_DIED
} mc_presence;

/* Whatever a rank wrote before it left or died is visible once this has said so. */
mc_presence mc_host_presence(const mc_host *host, int rank);

#endif
