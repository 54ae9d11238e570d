/* What crosses the network between two ranks of a communicator. */
#ifndef MC_PATHS_NET_PACKET_H
#define MC_PATHS_NET_PACKET_H

#include "core/journal.h"
#include "leaves/util/blocks.h"

#include <rt/list.h>

/* Data up to this long travels with its header. Longer data is the transport's next message, so
 * that it can go straight from one caller's buffer into the other's. */
#define MC_PACKET_INLINE (32 * MC_KIB)
/* Data that is sent separately is longer than this, and so longer than any header with inline data.
 * So neither can be mistaken for the other if an endpoint is cut between them. */
#define MC_PACKET_AMBIGUOUS (MC_PACKET_INLINE + MC_KIB)
#define MC_PACKET_MAX_BYTES MC_MIB

typedef enum mc_packet_kind {
    /* The channels: each is ordered, and bounded by credit. */
    MC_PACKET_PIECE, /* of a collective's message */
    MC_PACKET_CELL,  /* of send and recv */
    MC_CHANNELS,

    /* These need no credit, and are dealt with as they arrive. */
    MC_PACKET_HELLO = MC_CHANNELS, /* a connection's first, with the sender's address */
    MC_PACKET_CREDIT,
    MC_PACKET_LEFT,
    MC_PACKET_FAULT, /* with an mc_error */
    MC_PACKET_QUERY,
    MC_PACKET_REPORT,    /* the answer, with an mc_journal */
    MC_PACKET_AGREEMENT, /* see agreement.h */
    MC_PACKET_FINISHED   /* the sender's process has called exit(0) */
} mc_packet_kind;

typedef struct mc_header {
    uint64_t port; /* the communicator */
    int32_t from, to;
    uint32_t kind, length;
    uint64_t position; /* in its channel, so that a lost packet cannot go unnoticed */
    /* Every packet returns credit: for each channel, and for eager messages. */
    uint64_t consumed[MC_CHANNELS], eager_credit;
    union {
        struct {
            mc_stamp stamp;
            uint64_t message; /* its number on the connection */
            uint64_t declared, offset;
        } piece;
        struct {
            uint32_t kind, type;
            int32_t tag;
            uint64_t id, count;
        } cell;
    };
} mc_header;

typedef struct mc_packet {
    rt_list node;
    struct mc_conn *conn;         /* NULL if it belongs to none */
    struct mc_net_peer *net_peer; /* going out */
    const char *data;             /* `bytes`, or a caller's buffer */
    bool is_zero_copy;            /* the latter */
    bool is_large;                /* its memory is reused */
    atomic_int unfinished;        /* transport calls */
    rt_arrival arrival;           /* of data that follows */
    mc_header header;
    char bytes[];
} mc_packet;

#endif
