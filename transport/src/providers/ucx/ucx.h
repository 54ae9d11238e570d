/* The ucx provider. Reads and writes are UCP's gets and puts where it has real ones; everything
 * else is active messages. An endpoint is the active end of a link, and a passive endpoint is the
 * end that a listener serves. */
#ifndef RT_UCX_H
#define RT_UCX_H

#include "cm/cm.h"
#include "keys.h"
#include "link.h"
#include "memory.h"

/* Up to this, a message is one packet; a longer one waits for its receive. */
#define UCX_SHORT_BYTES RT_SHORT_MESSAGE_BYTES
/* Over TCP, UCX would split a longer packet, and copy it twice more. */
#define UCX_CHUNK_BYTES 16384
#define UCX_FETCH_BYTES 262144 /* one relayed read asks for this much, and gets it in chunks */
#define UCX_BATCHES 64

/* How many of a kind may wait at the listener. */
static inline uint64_t ucx_window(rt_kind kind) {
    return kind == RT_KIND_MESSAGE ? 64 : 1024;
}

static inline rt_request *ucx_first(rt_list *requests) {
    return rt_list_empty(requests) ? NULL : RT_CONTAINER(requests->next, rt_request, queue);
}

static inline void ucx_move(rt_request *request, rt_list *requests) {
    rt_list_remove(&request->queue);
    rt_list_append(requests, &request->queue);
}

struct ucx_listener {
    rt_transport *transport;
    rt_cm_listener *cm_listener;
    rt_list links;     /* of endpoints and passive endpoints alike */
    rt_list leftovers; /* what has arrived from passive endpoints that have left */
    unsigned streak;   /* polls and calls by the program's threads, in quick succession */
    int64_t last_use;
    rt_timer park_timer;
};

/* ---- The active end ---- */

typedef struct ucx_endpoint ucx_endpoint;

/* Puts and gets that are awaited together, so that one flush serves many writes. */
typedef struct ucx_batch {
    ucx_endpoint *owner;
    unsigned unfinished;
    size_t weight;
    bool writes;
    rt_list requests; /* whose last run is in this batch or before it */
} ucx_batch;

/* UCX's key to one of the peer's registrations. */
typedef struct ucx_rkey_entry {
    ucx_key key;
    rt_list revoke_node;
    ucp_rkey_h rkey; /* NULL until the peer has answered */
    size_t piece;    /* of the transfer that asked for it */
    rt_region region;
    bool used;              /* since the last sweep */
    uint64_t needed_before; /* batches from this one on do not use it */
} ucx_rkey_entry;

struct ucx_endpoint {
    ucx_link link;
    rt_endpoint *handle;
    ucx_listener *listener;
    rt_cm_connector *connector;
    rt_request *connecting;

    /* rkey_cache.c */
    ucx_keys rkeys;
    rt_list revoked;
    rt_timer sweep;
    size_t unanswered;
    rt_status refusal;
    size_t refused_piece;
    char refusal_text[RT_ERROR_BYTES];

    /* transfers.c */
    rt_list transfers;
    bool first_is_checked;
    ucx_batch batches[UCX_BATCHES];
    uint64_t oldest_batch, open_batch;
    size_t weight;

    /* relay.c */
    bool has_puts, has_gets; /* that UCX does not emulate */
    rt_list fetches;

    /* sender.c. A request's `state` is its number among those of its kind. */
    rt_list outbox[RT_KINDS], unconfirmed[RT_KINDS];
    rt_list announced, streamed; /* long messages */
    uint64_t sent[RT_KINDS], landed;
};

/* endpoint.c */
void rt_ucx_connect(void *listener, rt_request *request, const char *section);
void rt_ucx_halt(rt_endpoint *handle);
void rt_ucx_disconnect(rt_endpoint *handle);

/* rkey_cache.c */
void rt_ucx_rkeys_init(ucx_endpoint *self);
void rt_ucx_rkeys_drop(ucx_endpoint *self);
bool rt_ucx_rkeys_receive(ucx_endpoint *self, const ucx_packet *packet, const void *data,
                          size_t bytes);
bool rt_ucx_rkeys_release_revoked(ucx_endpoint *self);

/* Whether the peer allows every piece. RT_PENDING: keys are on their way, so ask again. */
rt_status rt_ucx_rkeys_check(ucx_endpoint *self, const rt_transfer *transfer);

/* For one more run in the open batch. NULL if the key has been revoked. */
ucp_rkey_h rt_ucx_rkeys_use(ucx_endpoint *self, const uint64_t key[2]);

/* transfers.c */
void rt_ucx_transfers_init(ucx_endpoint *self);
bool rt_ucx_transfers_advance(ucx_endpoint *self);

/* relay.c */
void rt_ucx_relay_choose(ucx_endpoint *self);
void rt_ucx_relay_run(ucx_batch *batch, const rt_run *run, bool write);
void rt_ucx_relay_flush(ucx_batch *batch);
bool rt_ucx_relay_receive(ucx_endpoint *self, const void *data, size_t bytes);
void rt_ucx_relay_drop(ucx_endpoint *self);

/* sender.c */
void rt_ucx_sender_init(ucx_endpoint *self);
bool rt_ucx_sender_confirm(ucx_endpoint *self); /* completes what the ack covers */
bool rt_ucx_sender_advance(ucx_endpoint *self);

/* ---- The passive end ---- */

typedef struct ucx_passive_ep {
    ucx_link link;
    ucx_listener *listener;
    ucx_keys rkeys;

    /* receiver.c */
    rt_list arrivals;
    rt_list receiving; /* long messages, in the order of their bytes */
    ucx_ack reported;
} ucx_passive_ep;

/* passive.c */
rt_status rt_ucx_accept(void *listener, int fd, const rt_net_address *from,
                        const rt_handshake *hello, uint64_t private_data[2]);

/* Asks every passive endpoint that holds the key to release it, or with `by_force` cuts them
 * off. */
void rt_ucx_revoke(ucx_listener *listener, const uint64_t key[2], bool by_force);

/* receiver.c */
bool rt_ucx_receiver_receive(ucx_passive_ep *self, const ucx_packet *packet, const void *data,
                             size_t bytes);
bool rt_ucx_receiver_report(ucx_passive_ep *self);
void rt_ucx_receiver_end(ucx_passive_ep *self, rt_status status);
void rt_ucx_discard_leftovers(ucx_listener *listener);
void rt_ucx_take(rt_envelope *envelope, rt_request *request);
void rt_ucx_abandon(rt_request *request);

#endif
