/* The verbs provider.
 *
 * A connection is a control socket, which admits the peer, trades keys and notices its end, and a
 * few lanes on each rail, a rail being a pair of cards. An endpoint cuts its requests into ops and
 * spreads them over the lanes; at the listener, a link holds the lanes' other ends.
 *
 * Any error ends a queue pair, be it a stale key or a dead card, so there is one cure for all: both
 * ends destroy the lane, and its unfinished ops go out again, bar one that was itself at fault. */
#ifndef RT_VERBS_H
#define RT_VERBS_H

#include "cm/cm.h"
#include "control.h"
#include "regions.h"
#include "station.h"

struct verbs_listener {
    rt_transport *transport;
    rt_door *door;
    verbs_cards cards;
    verbs_station *stations[VERBS_MAX_CARDS];
    rt_list links, busy_links, busy_endpoints;
    rt_list parcels;          /* on offer, or being filled */
    rt_list finished_parcels; /* whose receives are yet to be completed */
    bool stirred;             /* something has happened that no pump has seen */
};

/* ---- verbs.c ---- */

bool rt_verbs_poll(void *listener);
void rt_verbs_list_ports(const verbs_listener *listener, verbs_ports *ports);

/* ---- The listener's side: link.c and receiver.c ---- */

typedef struct verbs_parcel verbs_parcel;

struct verbs_link {
    verbs_listener *listener;
    rt_list node, busy_node;
    uint64_t sender;
    verbs_control control;
    bool failed; /* it takes nothing more, and closes at its socket's next event */
    verbs_qp *lanes[VERBS_MAX_LANES];
    verbs_qp *signal_lane; /* on which the last signal came, or NULL */

    verbs_parcel *arriving; /* a message that lacks parts */
    uint64_t charged[RT_KINDS];
    verbs_credit credit;
    uint64_t told[RT_KINDS]; /* of credit.consumed */
    bool credit_lost;
};

rt_status rt_verbs_admit(void *listener, int fd, const rt_net_address *from,
                         const rt_greeting *hello, uint64_t note[2]);
void rt_verbs_link_fail(verbs_link *link);
void rt_verbs_link_close(verbs_link *link);

/* Tells the sender what has been consumed, if that is enough to be worth it. */
void rt_verbs_return_credit(verbs_link *link);
void rt_verbs_credit_lost(verbs_link *link);

void rt_verbs_receive_frame(verbs_qp *lane, uint32_t kind, const char *data, size_t bytes);
void rt_verbs_receive_notification(verbs_qp *lane, uint64_t bytes, uint32_t value);
void rt_verbs_receiver_pump(verbs_listener *listener);

/* The link is closing: what has arrived whole stays on offer, and the rest fails. */
void rt_verbs_orphan_parcels(verbs_link *link);
void rt_verbs_discard_parcels(verbs_listener *listener);

void rt_verbs_take(rt_offer *offer, rt_request *request);
void rt_verbs_abandon(rt_request *request);

/* ---- The endpoint's side ---- */

#define VERBS_LANE_DEPTH 64

/* A request that has begun. */
typedef struct verbs_job {
    rt_list node;
    rt_request *request;
    size_t checked, asked; /* pieces whose keys are known, and have been asked for */
    size_t ops;            /* that have not finished */
    bool all_cut;          /* no more ops will be made */
    rt_status status;
    char *error;
    uint64_t header[2]; /* the payload of its HEAD or NOTICE frame */
} verbs_job;

typedef enum verbs_op_kind {
    VERBS_OP_WRITE,
    VERBS_OP_READ,
    VERBS_OP_WRITE_NOTIFY, /* this and the next are signals */
    VERBS_OP_FRAME
} verbs_op_kind;

/* One work request. */
typedef struct verbs_op {
    rt_list node;
    verbs_job *job;
    verbs_op_kind kind;
    uint32_t immediate;
    rt_run run;              /* without a piece if it names no remote memory */
    const rt_memory *memory; /* that holds the local bytes, or NULL */
    unsigned faults;         /* lanes that have failed on it */
    bool was_refused;

    /* While it is on a lane. */
    uint64_t send_number, signal_number;
    char *block;
    bool is_inline;
    struct ibv_sge local;
    uint64_t remote_address;
    uint32_t remote_key;
} verbs_op;

static inline bool rt_verbs_is_signal(const verbs_op *op) {
    return op->kind >= VERBS_OP_WRITE_NOTIFY;
}

typedef enum verbs_lane_state {
    VERBS_LANE_RESTING, /* it did not work, and is tried again at `retry_time` */
    VERBS_LANE_OPENING, /* it awaits the listener's end */
    VERBS_LANE_PROBING, /* an empty write is finding out whether the cards reach each other */
    VERBS_LANE_WORKING
} verbs_lane_state;

typedef struct verbs_lane {
    verbs_qp qp;
    verbs_rail rail;
    verbs_lane_state state;
    bool is_fencing; /* the listener may still have the end on which ops were cut short */
    unsigned rests;  /* in a row */
    int64_t retry_time;
    rt_list ops; /* in order; the last `unposted` are yet to be posted */
    size_t op_count, unposted;
    uint64_t load;
} verbs_lane;

typedef struct verbs_grant verbs_grant;

typedef struct verbs_grants {
    verbs_grant **buckets;
    size_t bucket_count, count;
    size_t unanswered;
} verbs_grants;

struct verbs_endpoint {
    verbs_listener *listener;
    rt_endpoint *core;
    rt_list busy_node;
    rt_dial *dial;
    verbs_control control;
    rt_timer timer;
    int64_t give_up_time;             /* once the control connection has ended; until then, 0 */
    char trouble[RT_ERROR_BYTES / 2]; /* why it did, or why the last lane failed */

    verbs_lane *lanes;
    size_t lane_count, fences;
    verbs_lane *signal_lane;
    size_t max_op_bytes;
    int node; /* NUMA, of the thread that connected */
    size_t blocks_held[VERBS_MAX_CARDS];
    verbs_grants grants;

    /* Requests, by `queue`, until their last op is cut. */
    rt_list connecting, transfers, messages, notifications;
    rt_list announcements; /* notifications that wait for their bytes to land */
    unsigned turn;
    rt_list jobs;
    rt_list waiting_ops; /* for a lane */
    rt_list spare_ops;

    uint64_t spent[RT_KINDS];
    verbs_credit credit;
    uint64_t signals_posted, signals_confirmed;
};

/* endpoint.c */
void rt_verbs_connect(void *listener, rt_request *request, const char *section);
void rt_verbs_halt(rt_endpoint *core);
void rt_verbs_disconnect(rt_endpoint *core);
void rt_verbs_submit(rt_request *request);
void rt_verbs_take_credit(verbs_endpoint *endpoint, const verbs_credit *credit);
void rt_verbs_make_busy(verbs_endpoint *endpoint);
void rt_verbs_wake_by(verbs_endpoint *endpoint, int64_t when);

/* Sends a packet that the listener will answer. */
void rt_verbs_ask(verbs_endpoint *endpoint, verbs_packet *packet);

/* Each may break the endpoint. The first acts on completions, and the second posts what it can. */
void rt_verbs_endpoint_collect(verbs_endpoint *endpoint);
void rt_verbs_endpoint_issue(verbs_endpoint *endpoint);

/* lanes.c. An error from these breaks the endpoint. */
rt_status rt_verbs_lanes_create(verbs_endpoint *endpoint, const verbs_ports *remote);
rt_status rt_verbs_lane_opened(verbs_endpoint *endpoint, const verbs_packet *answer);
rt_status rt_verbs_lanes_collect(verbs_endpoint *endpoint);
void rt_verbs_lanes_retry(verbs_endpoint *endpoint);

/* Closes every lane. Ops that the peer is known to have are finished, and the rest left waiting. */
void rt_verbs_lanes_stop(verbs_endpoint *endpoint);

/* grants.c: the cards' keys for the peer's registrations. */

/* RT_PENDING until the peer has answered. `keys` is valid until the next call here. */
rt_status rt_verbs_keys_for(verbs_endpoint *endpoint, const rt_transfer *transfer,
                            const rt_piece *piece, const verbs_keys **keys);

/* Asks ahead of need. Returns false if too many questions are open. */
bool rt_verbs_keys_prefetch(verbs_endpoint *endpoint, const rt_transfer *transfer,
                            const rt_piece *piece);
rt_status rt_verbs_keys_answered(verbs_endpoint *endpoint, const verbs_packet *answer);
void rt_verbs_keys_forget(verbs_grants *grants, const uint64_t key[2]);
void rt_verbs_grants_trim(verbs_grants *grants);
void rt_verbs_grants_free(verbs_grants *grants);

/* jobs.c: from requests to ops. */

/* Adds to `waiting_ops`, or makes some other headway; RT_PENDING if it cannot. */
rt_status rt_verbs_cut_next(verbs_endpoint *endpoint);

/* NULL, with the message set, if memory has run out. */
verbs_op *rt_verbs_op_new(verbs_endpoint *endpoint, verbs_job *job, verbs_op_kind kind);

/* Frees an op, and completes its request if it was the last. */
void rt_verbs_op_finish(verbs_endpoint *endpoint, verbs_op *op);

/* Fails the op's request alone, with this thread's last error, once its other ops have ended. */
void rt_verbs_op_fail(verbs_endpoint *endpoint, verbs_op *op, rt_status status);

void rt_verbs_jobs_free(verbs_endpoint *endpoint);

/* posting.c: from ops to work requests. */

/* Moves the first waiting op to a lane, or fails it; RT_PENDING if it has to wait. */
rt_status rt_verbs_place_next(verbs_endpoint *endpoint);
void rt_verbs_post_placed(verbs_lane *lane);

/* Takes an op off its lane, of which the card has let go. */
void rt_verbs_unplace(verbs_endpoint *endpoint, verbs_lane *lane, verbs_op *op);

#endif
