/* Connections, and the endpoints that share them. */
#ifndef RT_CONNECTION_H
#define RT_CONNECTION_H

#include <rt/channel.h>
#include <rt/list.h>
#include <rt/settings.h>
#include <rt/table.h>

typedef struct rt_provider_ops rt_provider_ops;

/* A transport's name and its secret. A client must show both to the listener. */
typedef struct rt_identity {
    uint64_t id;
    uint64_t secret[2];
} rt_identity;

/* A descriptor, and a timer, that the service thread serves. */
typedef struct rt_watch {
    int fd; /* from RT_OPEN, or -1 */
    void (*ready)(struct rt_watch *watch, uint32_t events);
} rt_watch;

typedef struct rt_timer {
    rt_list node; /* start it empty; rt_list_remove cancels the timer */
    int64_t when;
    void (*fire)(struct rt_timer *timer);
} rt_timer;

/* A two-way stream between two transports. Either side's endpoints may use it, and it ends when
 * neither's do. */
typedef struct rt_connection {
    rt_transport *transport;
    const rt_provider_ops *provider;
    void *listener;
    rt_identity peer; /* only a client knows the secret */
    bool is_client;
    rt_status status;  /* RT_OK until it fails */
    uint64_t sent;     /* bytes of the stream that `send` has taken */
    uint64_t promised; /* those up to the end of the last send that has completed */

    /* The provider sets these, */
    void *state, *connector;
    uint64_t private_data; /* a client's, which the connection manager passes to the listener */
    char where[64];        /* for messages, as in " at 192.0.2.1:80" */
    bool peer_is_gone;     /* every address of the peer refused */
    bool has_served;       /* it clears this, which a plain read or write of the peer sets */

    /* and these before it is ready. */
    bool can_read, can_write;
    size_t pool_bytes; /* that the core may register, to stage messages for the peer's reads */
    size_t bulk_bytes; /* from here up, registered messages go by the provider's rendezvous; or 0 */

    /* The rest is the core's own. connection.c: */
    rt_entry entry;
    rt_list busy_node, endpoints;
    char *address; /* a client's */
    size_t next_path;
    uint64_t proof, joins_sent, joins_answered;
    bool is_answered, is_ready, is_halted, has_ended;
    bool may_give_way, has_given_way;
    bool has_joined, peer_has_joined, peer_is_admitted;
    bool is_ending;  /* it has queued its last frame */
    bool is_closing; /* the peer has closed another connection, so this one is about to end */

    /* output.c and input.c */
    struct rt_output *output;
    struct rt_input *input;
    uint64_t delivered;
    rt_list leaving; /* sends that complete once their frames are delivered */
    bool is_urgent;

    /* sender.c */
    rt_table senders, long_sends;
    rt_list ready_senders, reset_senders, sending;
    uint32_t last_number, last_id;
    struct rt_pool *pool;
    size_t blocks_being_read;
    bool has_offered; /* the peer has been asked to read our memory */

    /* receiver.c */
    rt_table receivers, long_messages;
    rt_list taken, lost;
    size_t cleared_messages;

    /* initiator.c and target.c */
    rt_list transfers;
    struct rt_initiator *initiator;
    struct rt_target *target;

    /* rdma.c and rkey_cache.c */
    rt_list rdma_queue;
    rt_table rkeys, grants;
    size_t unanswered_keys;
    rt_timer key_sweep;

    char error[RT_ERROR_BYTES];
    char failed_attempts[RT_ERROR_BYTES];
} rt_connection;

/* Where a channel's messages go. */
typedef enum rt_kind {
    RT_KIND_MESSAGE, /* to rt_recv */
    RT_KIND_NOTIFICATION,
    RT_KIND_ACTIVE,
    RT_KIND_NAMED,
    RT_KINDS
} rt_kind;

/* The sending end of a channel. */
typedef struct rt_sender {
    rt_entry entry; /* by its number on the connection, once it is open */
    rt_list ready_node;
    rt_endpoint *endpoint;
    rt_kind kind;
    rt_channel_name name;
    uint64_t window, least_cost, spent, credit;
    /* The receiver's pace, for rt_channel_limit. The mark moves on with each quarter of a window.
     */
    uint64_t spent_when_blocked, marked_credit;
    int64_t marked_at, quick_until;
    rt_list queue;
    rt_request *blocker; /* which the next in the queue must not overtake */
    bool is_open, is_reset;
} rt_sender;

struct rt_endpoint {
    _Atomic rt_status status; /* RT_PENDING while it connects; then the rest is constant */
    unsigned generation;
    const rt_provider_ops *provider;
    void *state; /* its connection's */
    rt_connection *connection;
    rt_transport *transport;
    rt_identity peer;

    /* The core's own. */
    rt_list node, connection_node, channels;
    rt_list pending; /* requests, by `endpoint_node` */
    rt_sender senders[RT_KIND_NAMED];
    rt_request *connecting;
    uint64_t join; /* the answer that it waits for */
    bool has_tried_joining, is_aborted;
    atomic_bool is_gone, has_rdma;
    _Atomic size_t active_sends;
    rt_wake wake;
    void *context;
    char error[RT_ERROR_BYTES];
    char address[];
};

#endif
