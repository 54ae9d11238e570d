/* The verbs provider.
 *
 * A link is a connection's state: a control socket, which admits the peer, opens queue pairs and
 * notices the peer's end; and queue pairs on rails, a rail being a pair of NICs. One queue pair
 * carries the stream. The others open on demand, and reads and writes are striped over all.
 *
 * Any error ends a queue pair, be it a stale key or a dead NIC, so there is one recovery for all:
 * both ends replace it, and what it had not finished goes out again, bar work that was at fault.
 *
 *   verbs.c   the table, and the listener       iface.c       what a transport has on one NIC
 *   link.c    a link's life and its turn        queue_pair.c  the calls on a queue pair
 *   rails.c   opening and replacing them        stream.c      frames and credit
 *   work.c    reads and writes                  lookup.c      the other NIC's MAC address */
#ifndef RT_VERBS_H
#define RT_VERBS_H

#include "cm/cm.h"
#include "control.h"
#include "regions.h"

#define VERBS_DEPTH 64 /* of a send queue */

/* With its headers, this fills four of mlx5's 64-byte queue entries. */
#define VERBS_INLINE_BYTES 220

/* Work may fail once on each rail. After that, it is itself taken to be at fault. */
#define VERBS_MAX_FAULTS (VERBS_MAX_RAILS + 1)

typedef struct verbs_listener verbs_listener;
typedef struct verbs_link verbs_link;
typedef struct verbs_qp verbs_qp;
typedef struct verbs_lookup verbs_lookup;

typedef struct verbs_buffer {
    char *data;
    size_t bytes;
    struct ibv_mr *region;
} verbs_buffer;

typedef struct verbs_frame {
    rt_list node; /* among a link's arrivals */
    verbs_qp *qp; /* on which it came */
    char *data;
    uint32_t bytes;
} verbs_frame;

/* The frames of a receive queue: an iface's shared one, or else each queue pair's own. */
typedef struct verbs_frames {
    verbs_frame *at;
    size_t count, bytes;
    uint32_t lkey;
} verbs_frames;

/* Free blocks of one size, each of which holds the address of the next. */
typedef struct verbs_blocks {
    char *first;
    size_t count, bytes;
} verbs_blocks;

typedef enum verbs_block_kind {
    VERBS_FOR_FRAMES,
    VERBS_FOR_STAGING,
    VERBS_BLOCK_KINDS
} verbs_block_kind;

/* Which completions will wake the service thread. */
typedef enum verbs_alert {
    VERBS_ALERT_NONE,
    VERBS_ALERT_ARRIVALS, /* and errors */
    VERBS_ALERT_ALL
} verbs_alert;

typedef struct verbs_iface {
    verbs_listener *listener;
    unsigned slot, counters;
    const verbs_nic *nic;
    verbs_address address;
    bool is_down;
    unsigned changes;      /* of the NIC's, that have been acted on */
    uint32_t inline_bytes; /* that the NIC has been seen to allow */
    bool lacks_last_wqe;   /* the event did not come last time */

    rt_watch completion_watch, event_watch;
    struct ibv_comp_channel *comp_channel;
    struct ibv_cq *completions;
    verbs_alert alert;
    size_t depth, reserved; /* entries of the completion queue, so that it cannot overflow */
    size_t sends;           /* that have not been reported */
    rt_table queue_pairs;

    struct ibv_srq *receives; /* NULL if the NIC has none */
    verbs_frames frames;
    size_t senders; /* queue pairs that share those */
    verbs_blocks blocks[VERBS_BLOCK_KINDS];
    verbs_buffer pool; /* the frames and the blocks */
    verbs_buffer sink; /* where flushes put their byte */
} verbs_iface;

struct verbs_listener {
    rt_transport *transport;
    verbs_ports ports;
    verbs_iface *ifaces[VERBS_MAX_NICS];
    uint8_t distance[VERBS_MAX_NICS]; /* from the thread that bound the transport */
    unsigned local_rank;
    size_t core_pool_bytes;
    rt_list links;
    rt_list busy_links;    /* that need a turn */
    rt_list starved_links; /* that wait for what other links hold */
    rt_list abandoned_lookups;
};

/* One work request. */
typedef struct verbs_op {
    enum ibv_wr_opcode opcode;
    unsigned flags;
    struct ibv_sge local;
    uint64_t remote;
    uint32_t rkey;
    bool needs_flush; /* it is not done before a later flush is */
    bool is_flush;
    rt_work *work; /* NULL if it has none, or that was cancelled */
    uint32_t load; /* the bytes of work that it moves */
    char *block;
    char inline_data[VERBS_INLINE_BYTES]; /* a frame's, in case it must be sent again */
} verbs_op;

typedef enum verbs_qp_state {
    VERBS_BACKOFF,   /* it did not work, and is tried again at `retry_time` */
    VERBS_OPENING,   /* it awaits the peer's OPEN */
    VERBS_CONNECTED, /* it awaits the peer's READY */
    VERBS_PROBING,   /* an empty write is finding out whether the NICs reach each other */
    VERBS_WORKING
} verbs_qp_state;

struct verbs_qp {
    verbs_link *link;
    verbs_iface *iface;
    rt_list node;
    verbs_rail rail;
    unsigned index;
    verbs_qp_state state;
    uint64_t generation;
    unsigned backoffs; /* in a row */
    int64_t retry_time;
    bool is_fencing; /* the peer's old end may still carry out writes */
    verbs_buffer own_pool;
    verbs_frames own_frames;

    /* The rest starts anew in each generation. */
    struct ibv_qp *handle; /* NULL while closed */
    rt_entry entry;
    atomic_bool is_drained;
    uint32_t first_packet, inline_bytes;
    verbs_end other;
    verbs_lookup *lookup; /* until it has finished, our READY waits, and so does a probe */

    /* Frames with bytes, modulo 2^32. */
    uint32_t frames_sent, credit, frames_received, credit_given;
    bool is_sender; /* the peer's end is counted among the iface's senders */
    size_t held[VERBS_BLOCK_KINDS];

    /* Ops are numbered from 1, and complete in that order. Each of these is the last so far. */
    uint64_t pushed, posted, reported, succeeded, retired;
    uint64_t flush_pushed, flush_succeeded;
    uint64_t failed; /* the op that met `failure`, or 0 if none is to blame */
    enum ibv_wc_status failure;
    uint64_t load, unflushed_bytes;
    uint64_t unflushed; /* the last op that lacks a flush, or 0 */
    verbs_op ops[VERBS_DEPTH];
};

/* Bytes of reads and writes on one NIC. */
typedef struct verbs_use {
    uint64_t load, carried;
} verbs_use;

struct verbs_link {
    verbs_listener *listener;
    rt_connection *connection;
    rt_list node, busy_node;
    verbs_control control;
    rt_timer timer;
    int64_t give_up_time; /* once the control connection has ended; until then, 0 */
    bool has_closed;      /* the peer has sent CLOSE */
    bool is_blocked;      /* the core waits for room */
    char last_failure[RT_ERROR_BYTES / 2];

    /* rails.c */
    verbs_ports remote;
    verbs_rail rails[VERBS_MAX_RAILS];
    size_t rail_count;
    rt_list queue_pairs;
    unsigned width, wanted_width; /* queue pairs on each rail */
    int64_t down_until;           /* while no queue pair works: when to give up; otherwise 0 */
    size_t fences;

    /* stream.c */
    verbs_qp *stream; /* it stays when that fails, until the peer has said what it got */
    rt_list arrivals;
    uint64_t received, delivered;
    char *backlog; /* from `delivered` on, after a failure */
    size_t backlog_start, backlog_end;
    unsigned stream_faults;

    /* work.c */
    rt_list waiting, finished;
    size_t work_count;
    int64_t cancel_deadline;
    int64_t revoke_deadline; /* for ops whose key is stale, or 0 */
    verbs_use local_use[VERBS_MAX_NICS], remote_use[VERBS_MAX_NICS];
};

/* The provider's part of an rt_work. */
typedef struct verbs_work {
    verbs_qp *qp; /* while an op of it is there */
    size_t moved;
    unsigned faults;
    enum ibv_wc_status failure;
} verbs_work;

#define VERBS_EACH_QP(qp, link)                                                                    \
    for (verbs_qp * (qp) = RT_CONTAINER((link)->queue_pairs.next, verbs_qp, node);                 \
         &(qp)->node != &(link)->queue_pairs;                                                      \
         (qp) = RT_CONTAINER((qp)->node.next, verbs_qp, node))

static inline const rt_settings *rt_verbs_settings(const verbs_listener *listener) {
    return rt_transport_settings(listener->transport);
}

static inline void rt_verbs_make_busy(verbs_link *link) {
    rt_list_remove(&link->busy_node);
    rt_list_append(&link->listener->busy_links, &link->busy_node);
}

static inline verbs_op *rt_verbs_op(verbs_qp *qp, uint64_t number) {
    return &qp->ops[number % VERBS_DEPTH];
}

static inline bool rt_verbs_works(const verbs_qp *qp) {
    return qp->state == VERBS_WORKING && qp->failure == IBV_WC_SUCCESS;
}

/* ---- verbs.c ---- */

bool rt_verbs_poll(void *state);

/* ---- iface.c ---- */

rt_status rt_verbs_iface_open(verbs_listener *listener, unsigned nic, uint64_t memlock_bytes,
                              unsigned nic_count);
void rt_verbs_iface_close(verbs_iface *iface);

/* Gives a queue pair frames of its own, unless the NIC has a shared receive queue. */
rt_status rt_verbs_own_frames_open(verbs_qp *qp);
void rt_verbs_own_frames_close(verbs_qp *qp);

/* Hands a frame to the receive queue of `qp`, which may be NULL if that is shared. */
void rt_verbs_post_frame(verbs_iface *iface, verbs_qp *qp, const verbs_frame *frame);

char *rt_verbs_block_take(verbs_blocks *blocks);
void rt_verbs_block_return(verbs_blocks *blocks, char *block);

/* Takes one batch of completions, or all that were there. These only record what happened, and make
 * links busy, so they are safe wherever the lock is held. */
size_t rt_verbs_reap(verbs_iface *iface);
void rt_verbs_reap_all(verbs_iface *iface);

void rt_verbs_iface_arm(verbs_iface *iface);

/* ---- queue_pair.c. Nothing there calls the core. ---- */

struct ibv_ah_attr rt_verbs_route_to(const verbs_iface *iface, const verbs_port *other);

/* The ops of the last generation must have been retired. */
rt_status rt_verbs_qp_open(verbs_qp *qp, verbs_end *end);
rt_status rt_verbs_qp_connect(verbs_qp *qp, const verbs_end *other);

/* Moves it to the error state, in which it neither sends nor accepts anything. */
void rt_verbs_qp_stop(verbs_qp *qp);

/* Stops it, reaps until the NIC has finished with every op and every arrival is in, and destroys
 * it. It then counts as failed, and keeps its ops. Harmless on one that is closed. */
void rt_verbs_qp_close(verbs_qp *qp);

/* Whether another op fits, and whether it can have a block. The link gets a turn when that changes.
 */
bool rt_verbs_qp_has_room(verbs_qp *qp);
bool rt_verbs_qp_has_block(verbs_qp *qp, verbs_block_kind kind);

/* Adds an op, for the caller to fill. The second gives it a block as its local bytes. */
verbs_op *rt_verbs_qp_push(verbs_qp *qp, enum ibv_wr_opcode opcode, size_t bytes);
void rt_verbs_op_stage(verbs_qp *qp, verbs_op *op, verbs_block_kind kind);

/* Makes the last op wait for a flush. The second adds that now. */
void rt_verbs_qp_owe_flush(verbs_qp *qp);
void rt_verbs_qp_flush(verbs_qp *qp);

/* Posts the ops that have been pushed. A failure shows in `failure`. */
void rt_verbs_qp_commit(verbs_qp *qp);

/* Whether that op has succeeded, with any flush that it needs. */
bool rt_verbs_op_is_done(verbs_qp *qp, uint64_t number);

/* Frees the oldest op. The NIC must have finished with it. */
void rt_verbs_qp_retire(verbs_qp *qp);

/* ---- lookup.c ---- */

rt_status rt_verbs_lookup_start(verbs_qp *qp, const verbs_end *other);

/* Connects the queue pair, or returns RT_PENDING and gives the link another turn later. */
rt_status rt_verbs_lookup_finish(verbs_qp *qp);

/* A thread cannot be stopped, so the listener keeps it. The second frees those that have ended. */
void rt_verbs_lookup_abandon(verbs_qp *qp);
void rt_verbs_lookups_collect(verbs_listener *listener, bool waits);

/* ---- link.c ---- */

rt_status rt_verbs_start(rt_connection *connection, int fd);
void rt_verbs_halt(rt_connection *connection);

/* Acts on what has been reaped, and posts what it can. */
void rt_verbs_take_turn(verbs_link *link);

/* Passes arrivals to the core, and retires the ops that are done. */
void rt_verbs_collect(verbs_link *link);

void rt_verbs_wake_by(verbs_link *link, int64_t when);
void rt_verbs_send_packet(verbs_link *link, verbs_packet *packet);

/* ---- rails.c. These may fail the connection. ---- */

rt_status rt_verbs_on_packet(verbs_control *control, verbs_packet *packet);

/* Replaces the queue pairs that have failed, and opens those that are due. */
void rt_verbs_rails_take_turn(verbs_link *link);

/* The NIC's state or address has changed. */
void rt_verbs_rails_review(verbs_link *link, const verbs_iface *iface, bool has_moved);

void rt_verbs_mark_working(verbs_qp *qp);

/* For what fails again and again on queue pairs that pass their probes. */
void rt_verbs_fail_repeatedly(verbs_link *link);

/* ---- stream.c ---- */

size_t rt_verbs_send(rt_connection *connection, const struct iovec *runs, size_t count,
                     unsigned flags);
void rt_verbs_deliver_arrivals(verbs_link *link);

/* The credit to give now, which counts as given. */
uint32_t rt_verbs_give_credit(verbs_qp *qp);

/* Sends the backlog, and any credit that cannot wait for a frame with bytes. */
void rt_verbs_stream_take_turn(verbs_link *link);

/* The stream's queue pair has been closed: keeps a copy of its frames. The second takes the peer's
 * word for what it has received of them, and lets the stream go on. */
void rt_verbs_stream_suspend(verbs_link *link);
rt_status rt_verbs_stream_resume(verbs_link *link, uint64_t received);

/* ---- work.c ---- */

rt_status rt_verbs_post(rt_connection *connection, rt_work *work);
bool rt_verbs_cancel(rt_connection *connection, rt_work *work);
void rt_verbs_revoke_key(rt_connection *connection, void *rkey);

/* Takes an op's work off its queue pair. If the op is not done, the work goes again or fails. */
void rt_verbs_work_retire(verbs_qp *qp, uint64_t number, bool is_done);

/* Places the work that waits, and tells the core of what has finished. */
void rt_verbs_work_take_turn(verbs_link *link);

#endif
