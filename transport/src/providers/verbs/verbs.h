/* The verbs provider.
 *
 * A connection is a control socket, which admits the peer, trades keys and notices its end, and a
 * few channels on each rail, a rail being a pair of NICs. An endpoint cuts its requests into ops
 * and spreads them over the channels; at the listener, a link holds the channels' other ends.
 *
 * Any error ends a queue pair, be it a stale key or a dead NIC, so there is one recovery for all:
 * both ends destroy the channel, and its unfinished ops go out again, bar one that was itself at
 * fault. */
#ifndef RT_VERBS_H
#define RT_VERBS_H

#include "cm/cm.h"
#include "control.h"
#include "iface.h"
#include "regions.h"

struct verbs_listener {
    rt_transport *transport;
    rt_cm_listener *cm_listener;
    verbs_nic_set nics;
    verbs_iface *ifaces[VERBS_MAX_NICS];
    rt_list links, busy_links, busy_endpoints;
    rt_list messages;          /* unexpected, or being filled */
    rt_list finished_messages; /* whose receives are yet to be completed */
    bool has_events;           /* there are events that no poll has handled */
};

/* ---- verbs.c ---- */

bool rt_verbs_poll(void *listener);
void rt_verbs_list_ports(const verbs_listener *listener, verbs_ports *ports);

/* ---- The listener's side: link.c and receiver.c ---- */

typedef struct verbs_message verbs_message;

struct verbs_link {
    verbs_listener *listener;
    rt_list node, busy_node;
    uint64_t sender;
    verbs_control control;
    bool failed; /* it takes nothing more, and closes at its socket's next event */
    verbs_qp *channels[VERBS_MAX_CHANNELS];
    verbs_qp *signal_channel; /* on which the last signal came, or NULL */

    verbs_message *arriving; /* a message that lacks parts */
    uint64_t charged[RT_KINDS];
    verbs_credit credit;
    uint64_t told[RT_KINDS]; /* of credit.consumed */
    bool credit_lost;
};

rt_status rt_verbs_accept(void *listener, int fd, const rt_net_address *from,
                          const rt_handshake *hello, uint64_t private_data[2]);
void rt_verbs_link_fail(verbs_link *link);
void rt_verbs_link_close(verbs_link *link);

/* Tells the sender what has been consumed, if that is enough to be worth it. */
void rt_verbs_return_credit(verbs_link *link);
void rt_verbs_credit_lost(verbs_link *link);

void rt_verbs_receive_frame(verbs_qp *channel, uint32_t kind, const char *data, size_t bytes);
void rt_verbs_receive_notification(verbs_qp *channel, uint64_t bytes, uint32_t value);
void rt_verbs_receiver_pump(verbs_listener *listener);

/* The link is closing: what has arrived whole stays queued, and the rest fails. */
void rt_verbs_orphan_messages(verbs_link *link);
void rt_verbs_discard_messages(verbs_listener *listener);

void rt_verbs_take(rt_envelope *envelope, rt_request *request);
void rt_verbs_abandon(rt_request *request);

/* ---- The endpoint's side ---- */

#define VERBS_CHANNEL_DEPTH 64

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
    unsigned faults;         /* channels that have failed on it */
    bool was_refused;

    /* While it is on a channel. */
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

typedef enum verbs_channel_state {
    VERBS_CHANNEL_BACKOFF, /* it did not work, and is tried again at `retry_time` */
    VERBS_CHANNEL_OPENING, /* it awaits the listener's end */
    VERBS_CHANNEL_PROBING, /* an empty write is finding out whether the NICs reach each other */
    VERBS_CHANNEL_WORKING
} verbs_channel_state;

typedef struct verbs_channel {
    verbs_qp qp;
    verbs_rail rail;
    verbs_channel_state state;
    bool is_fencing;   /* the listener may still have its end of the failed queue pair */
    unsigned backoffs; /* in a row */
    int64_t retry_time;
    rt_list ops; /* in order; the last `unposted` are yet to be posted */
    size_t op_count, unposted;
    uint64_t load;
} verbs_channel;

typedef struct verbs_rkey_entry verbs_rkey_entry;

typedef struct verbs_rkey_cache {
    verbs_rkey_entry **buckets;
    size_t bucket_count, count;
    size_t unanswered;
} verbs_rkey_cache;

struct verbs_endpoint {
    verbs_listener *listener;
    rt_endpoint *core;
    rt_list busy_node;
    rt_cm_connector *connector;
    verbs_control control;
    rt_timer timer;
    int64_t give_up_time; /* once the control connection has ended; until then, 0 */
    char last_failure[RT_ERROR_BYTES / 2]; /* why it did, or why the last channel failed */

    verbs_channel *channels;
    size_t channel_count, fences;
    verbs_channel *signal_channel;
    size_t max_op_bytes;
    int node; /* NUMA, of the thread that connected */
    size_t blocks_held[VERBS_MAX_NICS];
    verbs_rkey_cache rkey_cache;

    /* Requests, by `queue`, until their last op is cut. */
    rt_list connecting, transfers, messages, notifications;
    rt_list announcements; /* notifications that wait for their bytes to land */
    unsigned turn;
    rt_list jobs;
    rt_list waiting_ops; /* for a channel */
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

/* channels.c. An error from these breaks the endpoint. */
rt_status rt_verbs_channels_create(verbs_endpoint *endpoint, const verbs_ports *remote);
rt_status rt_verbs_channel_opened(verbs_endpoint *endpoint, const verbs_packet *answer);
rt_status rt_verbs_channels_collect(verbs_endpoint *endpoint);
void rt_verbs_channels_retry(verbs_endpoint *endpoint);

/* Closes every channel. Ops that the peer is known to have are finished, and the rest left
 * waiting. */
void rt_verbs_channels_stop(verbs_endpoint *endpoint);

/* rkey_cache.c: the NICs' keys for the peer's registrations. */

/* RT_PENDING until the peer has answered. `keys` is valid until the next call here. */
rt_status rt_verbs_keys_for(verbs_endpoint *endpoint, const rt_transfer *transfer,
                            const rt_piece *piece, const verbs_keys **keys);

/* Asks ahead of need. Returns false if too many queries are open. */
bool rt_verbs_keys_prefetch(verbs_endpoint *endpoint, const rt_transfer *transfer,
                            const rt_piece *piece);
rt_status rt_verbs_keys_answered(verbs_endpoint *endpoint, const verbs_packet *answer);
void rt_verbs_keys_forget(verbs_rkey_cache *rkey_cache, const uint64_t key[2]);
void rt_verbs_rkey_cache_trim(verbs_rkey_cache *rkey_cache);
void rt_verbs_rkey_cache_free(verbs_rkey_cache *rkey_cache);

/* jobs.c: from requests to ops. */

/* Adds to `waiting_ops`, or makes some other progress; RT_PENDING if it cannot. */
rt_status rt_verbs_cut_next(verbs_endpoint *endpoint);

/* NULL, with the message set, if memory has run out. */
verbs_op *rt_verbs_op_new(verbs_endpoint *endpoint, verbs_job *job, verbs_op_kind kind);

/* Frees an op, and completes its request if it was the last. */
void rt_verbs_op_finish(verbs_endpoint *endpoint, verbs_op *op);

/* Fails the op's request alone, with this thread's last error, once its other ops have ended. */
void rt_verbs_op_fail(verbs_endpoint *endpoint, verbs_op *op, rt_status status);

void rt_verbs_jobs_free(verbs_endpoint *endpoint);

/* posting.c: from ops to work requests. */

/* Moves the first waiting op to a channel, or fails it; RT_PENDING if it has to wait. */
rt_status rt_verbs_place_next(verbs_endpoint *endpoint);
void rt_verbs_post_placed(verbs_channel *channel);

/* Takes an op off its channel. The NIC must have finished with it. */
void rt_verbs_unplace(verbs_endpoint *endpoint, verbs_channel *channel, verbs_op *op);

#endif
