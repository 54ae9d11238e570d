/* Point-to-point messages: matching, and the two protocols.
 *
 * A short message is sent eagerly, as long as the sender has credit; the receiver returns the
 * credit when a receive takes it. Any other goes by rendezvous: the sender posts a request (RTS),
 * and the matching receive either reads the data where it lies (FIN) or asks for a stream (CTS). A
 * request may bring the stream's first piece, which only a posted receive takes; so each reply says
 * how much the receiver has. A receiver can always empty a link into its unexpected queue, so one
 * message never holds up another, or a reply. Between hosts, a channel of the transport does all
 * but the matching. */
#ifndef MC_OPS_P2P_P2P_H
#define MC_OPS_P2P_P2P_H

#include "ops/p2p/fifo.h"
#include "ops/p2p/match.h"
#include "paths/net/port.h"

#include <meshcomms/extend.h>

/* A window's signals are empty messages, with a tag that no caller can name. */
static inline int mc_signal_tag(int window) {
    return MC_ANY_TAG - 1 - window;
}

/* The reserved tag of the signature checks of messages on device memory. */
#define MC_DEVICE_TAG (MC_RESHARD_TAG + 1)

static inline bool mc_is_signal_tag(int tag) {
    return tag < MC_ANY_TAG && tag > MC_DEVICE_TAG;
}

/* One send or receive. The caller fills the first group of fields. */
typedef struct mc_part {
    mc_message message;
    size_t bytes; /* in a receive, shrinks to the length of the matched message */
    mc_request *owner;
    bool asynchronous, is_batched;

    rt_list node;
    bool matched, done;
    size_t *tally;     /* the count of pending parts that includes it */
    mc_cell_kind cell; /* the kind of cell that it sends next */
    mc_protocol protocol;
    uint64_t id, where;
    size_t moved;
    union {
        mc_posted posted; /* a receive that has not matched */
        rt_place request; /* a send that awaits a reply */
        rt_report report; /* a send or receive that the transport has */
    };
} mc_part;

typedef struct mc_p2p_endpoint {
    mc_conn *conn; /* NULL for a peer on this host, which has a fifo instead */
    mc_fifo fifo;
    bool introduced;                    /* the peer polls the link from this rank */
    uint64_t credit_spent, credit_seen; /* as a sender */
    uint64_t credit_returned;           /* as a receiver */
    rt_list outgoing;                   /* parts that wait for room, or for the connection */
    rt_list sending, receiving;         /* streams, in order */
    size_t posted, begun;               /* unmatched receives, and the other pending parts */
    bool has_reports;                   /* a part has been given to the transport */
} mc_p2p_endpoint;

/* `error`, if not NULL, is the part's own, and leaves the communicator intact. */
void mc_part_done(mc_part *part, const mc_error *error);

typedef struct mc_p2p {
    mc_comm *comm;
    mc_shm *shm;
    rt_list *queue;
    mc_p2p_endpoint **endpoints; /* for each rank, once used */
    int *used;                   /* those ranks */
    int used_count, turn;
    uint64_t senders[MC_HOST_WORDS]; /* the control block's `senders`, as last seen */
    int conns_seen;                  /* how many of the port's connections have endpoints */
    mc_match_queue posted, unexpected;
    size_t posted_from_any;  /* unmatched receives from MC_ANY_SOURCE */
    rt_table awaiting_reply; /* sends, by id */
    rt_list reading;         /* receives that read the sender's own buffer */
    bool holds_wakes;
    const mc_p2p_endpoint *unwoken; /* the endpoint whose wake-up is being held back */
    size_t pending;
    uint64_t next_id;
} mc_p2p;

void mc_p2p_close(mc_p2p *p2p);

/* The part may be done before this returns. Any error but the part's own breaks the
 * communicator. */
void mc_p2p_start(mc_p2p *p2p, mc_part *part);

/* Does a bounded amount of work. With no part pending it leaves the links alone, which saves
 * unexpected messages a copy, unless `drain` is set. Returns whether anything happened. */
bool mc_p2p_progress(mc_p2p *p2p, bool drain);

/* Waking a peer takes a fence, which stalls until the cell is visible to it. A caller that is about
 * to poll briefly can hold the wake-ups back, but must release them before it releases the lock. */
static inline void mc_p2p_hold_wakes(mc_p2p *p2p) {
    p2p->holds_wakes = true;
}

void mc_p2p_release_wakes(mc_p2p *p2p);

/* Whether the next two may be tried. They need no part. Each returns false, with nothing done,
 * unless an eager message can go now, or is the next to arrive within `polls` more looks and fits
 * exactly. After a success, the caller must wake the peer. */
static inline bool mc_p2p_is_idle(const mc_p2p *p2p) {
    return p2p->endpoints && !p2p->pending && !p2p->comm->port;
}

bool mc_p2p_send_at_once(mc_p2p *p2p, const mc_message *message, size_t bytes);
bool mc_p2p_receive_at_once(mc_p2p *p2p, const mc_message *message, size_t bytes, unsigned polls);

/* Cancels a receive that has not matched. */
void mc_p2p_cancel(mc_p2p *p2p, mc_part *part);

/* Drops the messages with this tag that have arrived. */
void mc_p2p_drop(mc_p2p *p2p, int tag);

/* Forgets every part and message, once the communicator is broken. */
void mc_p2p_abandon(mc_p2p *p2p);

/* Adds the ranks that a part with this peer waits for. */
void mc_p2p_awaited(const mc_p2p *p2p, int peer, mc_ranks *awaited);

/* Whether messages from the rank are still waiting to be read. */
bool mc_p2p_has_unread(mc_p2p *p2p, int rank);

/* `recv from rank 1 with tag 5 on "dp"` */
mc_strbuf mc_part_str(const mc_p2p *p2p, const mc_part *part);

#endif
