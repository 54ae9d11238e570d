/* One end of a connection: a UCP worker of its own with one endpoint, and the TCP socket that wired
 * up the two ends. The socket stays open, because it reports a peer's end at once on any UCX
 * transport. The worker is not shared, because destroying it is the only way to make UCX stop
 * serving one peer. */
#ifndef RT_UCX_LINK_H
#define RT_UCX_LINK_H

#include "core/provider.h"
#include "library.h"

typedef enum ucx_packet_type {
    /* From the endpoint. */
    UCX_HELLO,
    UCX_RKEY_REQUEST,
    UCX_RKEY_RELEASE,
    UCX_ARRIVAL, /* a notification, a short message with its bytes, or a long one's envelope */
    UCX_CHUNK,   /* the next bytes of the oldest long message that has been taken */
    UCX_STORE,   /* a relayed write, with its bytes */
    UCX_FETCH,   /* a relayed read; of no bytes, a flush */
    /* From the listener. */
    UCX_FETCHED,
    UCX_WELCOME,
    UCX_RKEY_REPLY, /* with UCX's packed key */
    UCX_RKEY_ERROR, /* with the error's text */
    UCX_RKEY_REVOKE,
    UCX_ACK
} ucx_packet_type;

/* Totals since the connection began. */
typedef struct ucx_ack {
    uint64_t arrived[RT_KINDS], taken[RT_KINDS];
    uint64_t landed; /* long messages */
} ucx_ack;

/* An active message's header. In host byte order, as UCX's own are. */
typedef struct ucx_packet {
    uint32_t number;
    uint32_t type;
    union {
        struct {
            uint64_t key[2];
            uint64_t address, bytes; /* of the access, or in a reply of the whole registration */
            uint64_t detail;         /* whether it writes; an rt_access; an rt_status */
        } memory;
        struct {
            uint64_t bytes;
            uint32_t kind, value;
        } arrival;
        ucx_ack ack;
    };
} ucx_packet;

typedef struct ucx_link ucx_link;

typedef struct ucx_role {
    bool is_client;

    /* Runs inside UCX, and so must not close the link. Returns false for a packet that is wrong. */
    bool (*receive)(ucx_link *link, const ucx_packet *packet, const void *data, size_t bytes);

    /* Does whatever can be done, once both ends are wired up. Returns whether anything moved. */
    bool (*advance)(ucx_link *link);

    /* The link has failed, as rt_last_error() says. This closes it, and may free it. */
    void (*end)(ucx_link *link, rt_status status);

    /* Unless NULL: the worker is about to go, and will not be progressed again. */
    void (*closing)(ucx_link *link);
} ucx_role;

struct ucx_link {
    rt_list node; /* in its listener's links */
    const ucx_role *role;
    rt_transport *transport;
    uint64_t peer;
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
    bool in_peer_mode; /* UCP_ERR_HANDLING_MODE_PEER */

    rt_watch socket;
    char *frame; /* what has come on the socket */
    size_t frame_bytes;

    rt_watch wakeup;
    rt_timer poll_timer;
    bool quiet, armed, muted;
    unsigned spurious_wakeups; /* wake-ups and refusals to be armed, since anything last moved */

    ucx_ack ack; /* as the passive end counts, and as the active end last heard */
    uint32_t packets_sent, packets_received;
    rt_list send_descs;
    unsigned unsent;     /* packets that UCX still holds */
    unsigned unfinished; /* and puts, gets and flushes */

    rt_status failure;
    char reason[RT_ERROR_BYTES];
};

/* ---- link.c ---- */

void rt_ucx_link_init(ucx_link *link, const ucx_role *role, rt_transport *transport, uint64_t peer);

/* Makes the worker, and later its one endpoint. */
rt_status rt_ucx_link_make_worker(ucx_link *link);
rt_status rt_ucx_link_make_endpoint(ucx_link *link, const void *address, bool peer_mode);

/* Records the first failure, with the message in rt_last_error(). The link ends at its next poll,
 * which is never far off; so these are safe anywhere. */
void rt_ucx_link_fail(ucx_link *link, rt_status status);
void rt_ucx_link_lose(ucx_link *link, ucs_status_t status);

/* The first copies `data`. For the second, it must stay until the peer has answered. */
void rt_ucx_link_send(ucx_link *link, ucx_packet packet, const void *data, size_t bytes);
void rt_ucx_link_send_zcopy(ucx_link *link, ucx_packet packet, const void *data, size_t bytes);

/* Runs the role's `advance`, after a change from outside UCX. */
void rt_ucx_link_advance(ucx_link *link);

/* As the provider's `poll` and `arm`. Polling may free the link. */
bool rt_ucx_link_poll(ucx_link *link);
bool rt_ucx_link_arm(ucx_link *link);

/* Instead of arming: the link wakes nobody until it is armed. */
void rt_ucx_link_park(ucx_link *link);

/* Set on the thread that a link has woken. */
extern _Thread_local bool rt_ucx_is_service_thread;

/* Once it returns, UCX touches no buffer on behalf of this link or its peer. Harmless if repeated.
 */
void rt_ucx_link_close(ucx_link *link);

/* ---- wireup.c ---- */

/* Takes over the socket, unless it fails. The ends then trade their workers' addresses. */
rt_status rt_ucx_wireup_start(ucx_link *link, int fd);

/* Reads what has come on the socket: an address, or why the peer left. */
void rt_ucx_wireup_receive(ucx_link *link);

/* Tells the peer why the link failed here, with a last ack: UCX may not deliver one now. */
void rt_ucx_wireup_send_close(ucx_link *link);

#endif
