/* The ucx provider. A connection is a link: one two-way UCP endpoint, and the connection manager's
 * socket, which carries the workers' addresses and then reports the peer's end on any fabric.
 *
 *   worker.c  the UCP workers, their polling and waking    link.c  a link's life, and its socket
 *   stream.c  the stream, as active messages               rdma.c  puts, gets and rendezvous
 *
 * What crosses the wire is in host byte order, as UCX's own headers are. */
#ifndef RT_UCX_H
#define RT_UCX_H

#include "cm/cm.h"
#include "memory.h"

enum {
    UCX_AM_PACKET,
    UCX_AM_RENDEZVOUS
};

typedef struct ucx_listener {
    rt_transport *transport;
    rt_list workers;
    unsigned streak; /* of the program's calls, each soon after the last */
    int64_t last_use;
    rt_timer park_timer;
} ucx_listener;

typedef struct ucx_worker {
    rt_list node;
    ucx_listener *listener;
    const ucx_context *context;
    ucp_worker_h handle;
    ucp_datatype_t runs_type;
    bool is_private; /* to one link */
    uint64_t *peers; /* that it has ever had a link with */
    size_t peer_count;

    rt_table links;
    rt_list busy_links; /* which have something to do after UCX's progress */
    rt_list held_input; /* packets that came while the core could not be called */
    bool is_holding;

    rt_watch wakeup;
    rt_timer poll_timer;
    bool has_events, is_quiet, is_armed, is_watched;
    unsigned spurious_wakeups; /* and refusals to be armed, since anything last moved */
    int64_t idle_since;        /* or 0, until the timer needs it */
} ucx_worker;

/* What crosses the socket. */
typedef struct ucx_frame {
    enum {
        UCX_HELLO,   /* the worker's address follows */
        UCX_EXITING, /* only for the counts */
        UCX_GOODBYE  /* the reason follows */
    } type;
    uint32_t bytes;
    uint64_t link;
    uint64_t sent, received; /* bytes of the streams */
    uint32_t tcp_packet_bytes;
    uint32_t pins_freely; /* it has no locked-memory limit */
} ucx_frame;

#define UCX_MAX_BODY_BYTES 16384

/* A packet's header. The stream's next bytes may begin right after it. */
typedef struct ucx_header {
    uint64_t link;     /* the receiver's id for it, so that a closed link's packets are dropped */
    uint64_t received; /* bytes of the other stream */
    uint32_t offset;   /* in this one, modulo 2^32 */
    uint32_t wants_ack;
} ucx_header;

#define UCX_INLINE_BYTES 160

typedef struct ucx_packet {
    ucx_header header;
    uint8_t inline_bytes[UCX_INLINE_BYTES];
    const struct iovec *runs; /* the rest is `bytes` bytes, `skip` bytes into these */
    size_t skip, bytes;
    struct iovec copy;
    void *request; /* UCX's, while it waits for room */
} ucx_packet;

typedef struct ucx_link {
    rt_entry entry; /* by its id, once it has a worker */
    rt_list busy_node;
    rt_connection *connection;
    ucx_worker *worker;
    ucp_ep_h ep;
    bool is_ready;

    /* link.c */
    rt_watch socket;
    char *frame; /* what has come of the next one */
    size_t frame_bytes;
    ucx_frame peer; /* its hello, with the latest counts */
    bool has_peer_left, has_ep_failed;
    char *reason; /* for either */
    rt_timer grace;

    /* stream.c */
    ucx_packet packet;
    size_t packet_bytes;
    uint64_t sent, received;
    bool owes_ack;
    bool is_over_tcp;
    size_t longest_short; /* over TCP: a short message that has gone, with its header */
    bool is_blocked;      /* such a one has been refused */

    /* rdma.c */
    rt_list posted, receives, keys;
    size_t posted_count, pinned_bytes;
    void *flush; /* UCX's request */
    uint64_t flushes_begun, flushes_ended;
    bool needs_flush;
} ucx_link;

/* ---- worker.c ---- */

/* Gives the link a worker, and an id there. A worker ends with its last link. */
rt_status rt_ucx_worker_join(ucx_link *link);
void rt_ucx_worker_leave(ucx_link *link);

ucx_link *rt_ucx_find_link(ucx_worker *worker, uint64_t id);

/* The link has something to do at the next poll. After the second, that comes before any sleep. */
void rt_ucx_keep_polling(ucx_link *link);
void rt_ucx_touch(ucx_link *link);

/* Drives UCX without calling the core, until `is_done` or the deadline. Returns the former. */
bool rt_ucx_await(ucx_link *link, bool (*is_done)(ucx_link *, void *), void *argument,
                  int64_t deadline);

/* Returns whether anything moved. */
bool rt_ucx_worker_poll(ucx_worker *worker);

void rt_ucx_note_use(ucx_listener *listener);
bool rt_ucx_poll(void *state);
bool rt_ucx_arm(void *state);

/* ---- link.c ---- */

rt_status rt_ucx_start(rt_connection *connection, int fd);
void rt_ucx_halt(rt_connection *connection);
void rt_ucx_linger(void *state, bool is_closing);

/* The first packet has come. */
void rt_ucx_link_ready(ucx_link *link);

/* UCX can no longer reach the peer. */
void rt_ucx_link_lose(ucx_link *link, ucs_status_t status);

void rt_ucx_link_read_socket(ucx_link *link);

/* After UCX's progress. Returns whether anything moved. */
bool rt_ucx_link_advance(ucx_link *link);

/* ---- stream.c ---- */

extern const ucp_generic_dt_ops_t rt_ucx_runs_type;

size_t rt_ucx_send(rt_connection *connection, const struct iovec *runs, size_t count,
                   unsigned flags);
bool rt_ucx_stream_advance(ucx_link *link);

ucs_status_t rt_ucx_on_packet(void *state, const void *head, size_t head_bytes, void *data,
                              size_t bytes, const ucp_am_recv_param_t *how);
bool rt_ucx_release_input(ucx_worker *worker);

/* ---- rdma.c ---- */

typedef struct ucx_work {
    void *request; /* UCX's, until it has ended */
    ucs_status_t status;
    uint64_t flush;     /* that makes a put visible */
    uint64_t header[2]; /* of a rendezvous: the link, and the message */
    size_t pinned_bytes;
    void *copy;
    bool is_posted;
} ucx_work;

rt_status rt_ucx_post(rt_connection *connection, rt_work *work);
void rt_ucx_commit(rt_connection *connection);
bool rt_ucx_cancel(rt_connection *connection, rt_work *work);
size_t rt_ucx_pack_key(rt_connection *connection, rt_memory *memory,
                       uint8_t packed[RT_MAX_PACKED_KEY]);
void *rt_ucx_unpack_key(rt_connection *connection, const uint8_t *packed, size_t bytes);
void rt_ucx_free_key(void *key);

ucs_status_t rt_ucx_on_rendezvous(void *worker, const void *head, size_t head_bytes, void *data,
                                  size_t bytes, const ucp_am_recv_param_t *how);
bool rt_ucx_rdma_advance(ucx_link *link);

/* Once the endpoint has been closed: waits for the NIC to let go of every buffer. */
void rt_ucx_rdma_close(ucx_link *link);

/* Frees a request of UCX's that has ended, and gives its status. NULL has ended well. */
static inline ucs_status_t rt_ucx_reap(void **request) {
    ucs_status_t status = *request ? rt_ucp.request_check_status(*request) : UCS_OK;
    if (*request && status != UCS_INPROGRESS) {
        rt_ucp.request_free(*request);
        *request = NULL;
    }
    return status;
}

#endif
