/* The shared-memory segment of a communicator's ranks on one host:
 *
 *     mc_shared | header | control blocks | call slots | tree | distances | staging rings | links
 *
 * It is sparse, so a part costs memory only once it is used. Words that different ranks write lie
 * on different cache lines. Any change here changes MC_WIRE_VERSION. */
#ifndef MC_PATHS_SHM_LAYOUT_H
#define MC_PATHS_SHM_LAYOUT_H

#include "core/journal.h"
#include "core/shared.h"
#include "leaves/agreement/state.h"
#include "leaves/topology/cpu_quota.h"
#include "leaves/topology/location.h"

#include <sched.h>
#include <stdalign.h>

enum {
    MC_SLOTS = 32,        /* calls by which a rank that only sends may run ahead */
    MC_CHUNKS = 4,        /* in a staging ring */
    MC_BOUNCE_BUFFERS = 2 /* that each link adds to its pair's pool */
};

/* A rank may leave MC_SLOTS calls unchecked, and a peer may be twice that many further on. */
_Static_assert(MC_HISTORY > 3 * MC_SLOTS, "the journal must reach back to any unchecked call");

/* How readers get a rank's data. Each sender chooses for itself, and readers follow. */
typedef enum mc_protocol {
    MC_PROTO_INLINE, /* in the slot itself */
    MC_PROTO_STAGED, /* piece by piece, through its staging ring */
    MC_PROTO_SHARED, /* where it lies, in its arena */
    MC_PROTO_CMA     /* where it lies, by process_vm_readv; staged if a reader refuses */
} mc_protocol;

/* Where to find data that is not inline. */
typedef struct mc_route {
    uint64_t input;       /* an arena offset or an address, by the protocol */
    uint64_t result;      /* an arena offset, if `result_shared` */
    uint64_t first_chunk; /* where this call starts in the staging ring */
    uint32_t ready;       /* steps staged before the slot was posted */
    mc_protocol protocol;
    bool result_shared;
    bool has_probe;  /* the source has just written the line of its mc_distance */
    bool may_refill; /* a refill reorders both ranks' rings, so it takes both to want it */
} mc_route;

/* Every rank posts one slot for every collective, whatever its algorithm or its part in it.
 * After the slot's line come the spans of a variable-count call, and then longer inline data. */
typedef struct mc_slot {
    alignas(MC_CACHE_LINE) _Atomic uint64_t turn; /* the call's number, written last */
    uint64_t chain;
    union {
        char bytes[MC_CACHE_LINE - 16];
        mc_route route;
    };
} mc_slot;

/* A group of the tree has one for each slot: see tree.h. */
typedef struct mc_counter {
    alignas(MC_CACHE_PAIR) _Atomic uint32_t arrived;
    uint64_t chain; /* once all have, and agree */
} mc_counter;

/* The root has one for each slot. The result of a short all-reduce comes with it. */
typedef struct mc_release {
    alignas(MC_CACHE_PAIR) _Atomic uint64_t turn; /* the call and its barrier, written last */
    char bytes[MC_CACHE_LINE - 8];
    char longer[MC_INLINE_BYTES];
} mc_release;

typedef enum mc_join_state {
    MC_JOIN_ABSENT,
    MC_JOIN_CONNECTED, /* it has connected to every rank */
    MC_JOIN_LEFT       /* it has destroyed the communicator */
} mc_join_state;

/* What a rank shows while the communicator is being shrunk. */
typedef struct mc_shrink_area {
    _Atomic uint64_t seqlock; /* odd while `state` is being written */
    _Atomic uint64_t state[sizeof(mc_agreement_state) / sizeof(uint64_t)];
    mc_agreement_state decision;  /* written once */
    _Atomic uint64_t segment_for; /* the proposal whose segment it has made for this host */
} mc_shrink_area;

typedef struct mc_control_block {
    /* It has finished reading everything before this call (high half) and step (low half). */
    alignas(MC_CACHE_PAIR) _Atomic uint64_t position;
    /* Chunks staged, and pieces of results published, since the communicator began. */
    alignas(MC_CACHE_PAIR) _Atomic uint64_t staged;
    alignas(MC_CACHE_PAIR) _Atomic uint64_t reduced;

    /* Written by peers, rarely. */
    alignas(
        MC_CACHE_PAIR) _Atomic uint64_t refused; /* the last call whose CMA read a reader refused */
    _Atomic uint64_t senders[MC_HOST_WORDS];     /* ranks that have used their link to it */

    /* Read by peers on slow paths only, so that these lines stay in its own cache. */
    alignas(MC_CACHE_PAIR) mc_journal journal;

    alignas(MC_CACHE_PAIR) _Atomic uint32_t state;
    mc_location location;
    cpu_set_t cpus;
    mc_cpu_quotas quotas;

    mc_shrink_area shrink;
} mc_control_block;

typedef struct mc_shm_header {
    _Atomic uint32_t decider; /* 1 + the rank whose control block holds the decision of a shrink */
    mc_control_block ctrls[];
} mc_shm_header;

/* A source of long data writes `line`. The next rank times a load of it, and leaves its finding.
 * The two share a page, but lie too far apart for a prefetcher. */
typedef struct mc_distance {
    alignas(4096) atomic_bool is_far;
    alignas(2048) _Atomic uint64_t line;
} mc_distance;

typedef enum mc_cell_kind {
    MC_CELL_EAGER, /* a whole message */
    MC_CELL_RTS,   /* a rendezvous request, which waits for its receive, and may have data */
    MC_CELL_FIN,   /* a reply to that: the data has been read where it lay */
    MC_CELL_CTS,   /* or: stream it, from `count` bytes on */
    MC_CELL_DATA   /* the next piece of the oldest stream */
} mc_cell_kind;

/* Data longer than `bytes` goes onto a bounce buffer, or into the link's ring in the order of the
 * cells. */
typedef struct mc_cell {
    alignas(MC_CACHE_LINE) _Atomic uint32_t turn; /* 1 + its number on the link, written last */
    uint8_t kind, type, protocol;
    uint8_t bounce; /* 1 + its number among the pair's, or 0 */
    int32_t tag;
    uint32_t length; /* of the data that it carries */
    union {
        char bytes[MC_CACHE_LINE - 16];
        struct {
            uint64_t id, count, where;
        };
    };
} mc_cell;

/* Messages from one rank to another: these words of the receiver, the cells, the data ring, and
 * bounce buffers. A bounce buffer holds one cell's data, and then belongs to the rank that has read
 * it. */
typedef struct mc_link {
    alignas(MC_CACHE_PAIR) _Atomic uint64_t cells_taken;
    _Atomic uint64_t bytes_taken;
    _Atomic uint64_t credit_returned;
    alignas(MC_CACHE_PAIR) mc_cell cells[];
} mc_link;

/* A function of the rank count alone. Each rank's share stays under 4 MiB. */
typedef struct mc_layout {
    size_t header; /* from the start of the segment; the other offsets are from the header */
    size_t slots, slot_bytes;
    size_t counters, releases, packed, packed_bytes;
    size_t distances, staging, chunk_bytes;
    size_t links, link_bytes, link_cells, link_ring, link_ring_bytes, bounce_bytes;
    size_t bytes; /* of the segment */
} mc_layout;

mc_layout mc_shm_layout(int size);

#endif
