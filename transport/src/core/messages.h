/* What the files of the message layer share.
 *
 *   connection.c  the cache of connections, and their life    endpoint.c  an endpoint's life
 *   output.c      frames into the stream                      input.c     and out of it
 *   sender.c      credit, eager messages and rendezvous       receiver.c  their other end
 *   match.c       rt_recv's and rt_wait_notify's queues       channel.c   named channels' queues
 *   initiator.c   reads and writes as frames                  target.c    their other end
 *   rdma.c        reads and writes in hardware                rkey_cache.c, pool.c  what they need
 *
 * An `on` function is given a frame's head, and says in the input's body where the payload goes;
 * its error fails the connection. It must leave the provider alone, so what needs that waits for
 * the connection's next turn. A `produce` function puts a frame, or returns false. */
#ifndef RT_MESSAGES_H
#define RT_MESSAGES_H

#include "core/body.h"
#include "core/core.h"
#include "core/registry.h"

/* Hides the length, since gcc would use `rep stos`, which takes longer to start than libc takes. */
static inline void rt_zero(void *data, size_t bytes) {
    __asm__("" : "+r"(bytes));
    memset(data, 0, bytes);
}

static inline rt_request *rt_first_request(const rt_list *queue) {
    return rt_list_empty(queue) ? NULL : RT_CONTAINER(queue->next, rt_request, queue);
}

static inline void rt_list_move(rt_list *node, rt_list *list) {
    rt_list_remove(node);
    rt_list_append(list, node);
}

static inline bool rt_same_key(const uint64_t one[2], const uint64_t other[2]) {
    return one[0] == other[0] && one[1] == other[1];
}

static inline uint64_t rt_message_cost(uint64_t eager, uint64_t least_cost, bool is_quick) {
    least_cost = is_quick ? least_cost / RT_QUICK_FACTOR : least_cost;
    return RT_ENVELOPE_COST + eager > least_cost ? RT_ENVELOPE_COST + eager : least_cost;
}

static inline uint64_t rt_window_of(rt_kind kind) {
    return kind == RT_KIND_NOTIFICATION ? RT_NOTIFICATION_WINDOW : RT_MESSAGE_WINDOW;
}

/* ---- connection.c ---- */

/* Gives a connecting endpoint a connection, from the cache or new; or breaks it. */
void rt_connection_attach(rt_endpoint *endpoint);
void rt_connection_detach(rt_endpoint *endpoint);

/* Does what the connection was scheduled for, which may free it. Returns whether anything moved. */
bool rt_connection_take_turn(rt_connection *connection);

/* Fails it, and makes the provider let go at once. */
void rt_connection_halt(rt_connection *connection, rt_status status);

/* Whether a peer that has closed may have more on its way, on another connection. */
bool rt_connections_drain(rt_transport *transport, uint64_t peer);

rt_status rt_on_join(rt_connection *connection, const rt_frame *frame);
rt_status rt_on_joined(rt_connection *connection, const rt_frame *frame);
rt_status rt_on_leave(rt_connection *connection, const rt_frame *frame);
rt_status rt_on_end(rt_connection *connection, const rt_frame *frame);

/* ---- endpoint.c ---- */

void rt_endpoint_admit(rt_endpoint *endpoint);

static inline void rt_endpoint_wake(const rt_endpoint *endpoint) {
    if (endpoint->wake)
        endpoint->wake(endpoint->context);
}

/* ---- fallback.c ---- */

/* Warns, once a process, if the host has RDMA NICs and this connection uses tcp even so. */
void rt_warn_of_fallback(const rt_connection *connection);

/* ---- output.c ---- */

#define RT_OUTPUT_BYTES ((size_t)128 << 10)

/* One batch of frames: heads and small payloads in the buffer, and then perhaps one body. */
typedef struct rt_output {
    size_t start, end;
    uint64_t produced;       /* the position in the stream at which the batch ends */
    const rt_request *owner; /* of the body, if that is a local call's */
    uint8_t *spill;          /* stands in for a body whose memory was withdrawn */
    unsigned turn;
    bool is_due; /* the batch should leave as it is */

    /* Frames without a payload, which come before any other that is produced later. */
    uint8_t *queued;
    size_t queued_start, queued_end, queued_capacity;

    rt_body body;
    uint8_t buffer[RT_OUTPUT_BYTES];
} rt_output;

/* Queues a frame without a payload, or fails the connection. The first also schedules that. */
void rt_output_send(rt_connection *connection, const rt_frame *frame);
void rt_output_queue(rt_connection *connection, const rt_frame *frame);

/* For a `produce` function: adds a frame, whose payload is in the output's body and belongs to
 * `owner`. Registered memory must be pinned. */
void rt_output_put(rt_connection *connection, const rt_frame *frame, const rt_request *owner);

/* Completes a send once every frame so far has been delivered. */
void rt_output_complete_later(rt_connection *connection, rt_request *request);

/* Finishes the request's frame, if that is under way, from a copy. */
void rt_output_withdraw(rt_connection *connection, const rt_request *request);

/* Sends what there is. Returns whether any bytes went. */
bool rt_output_flush(rt_connection *connection);
void rt_output_free(rt_connection *connection);

/* ---- input.c ---- */

typedef struct rt_input {
    rt_frame frame;               /* whose payload is arriving, if body.bytes > 0 */
    struct rt_envelope *envelope; /* that it belongs to, if any */
    size_t available;             /* of that payload, when the frame began */
    bool is_discarding, should_pause;
    unsigned expects_bulk; /* for this many more payloads */
    rt_memory *pinned;
    size_t head_bytes, head_length; /* of a head that has come in part */
    rt_body body;
    uint8_t head[RT_MAX_HEAD];
} rt_input;

/* ---- sender.c ---- */

void rt_sender_init(rt_sender *sender, rt_endpoint *endpoint, rt_kind kind, uint64_t window);

/* Its requests must have ended. Harmless if repeated. */
void rt_sender_close(rt_sender *sender);

void rt_sender_submit(rt_sender *sender, rt_request *request);

/* The first in its queue may be able to go now. */
void rt_sender_wake(rt_sender *sender);

/* Later messages need no longer wait for this one. */
void rt_send_unblock(rt_request *request);

/* The provider has moved a long message. */
void rt_send_moved(rt_request *request);
void rt_send_withdraw(rt_request *request);

/* Acts on RESET frames. */
void rt_senders_take_turn(rt_connection *connection);

bool rt_produce_message(rt_connection *connection);
bool rt_produce_rest(rt_connection *connection);
rt_status rt_on_credit(rt_connection *connection, const rt_frame *frame);
rt_status rt_on_reset(rt_connection *connection, const rt_frame *frame);
rt_status rt_on_cts(rt_connection *connection, const rt_frame *frame);
rt_status rt_on_fin(rt_connection *connection, const rt_frame *frame);

/* ---- pool.c: registered blocks from which peers read messages that lie in other memory ---- */

typedef struct rt_block {
    rt_list node; /* in its pool, or its send */
    struct rt_pool *pool;
    char *data;
    uint64_t offset;    /* in the message */
    bool is_being_read; /* the message had its receive */
} rt_block;

typedef struct rt_pool {
    rt_memory *memory; /* NULL if none could be registered */
    size_t block_bytes, count, free_count;
    rt_list free;
    rt_block blocks[];
} rt_pool;

/* The pool for a sender's messages, made on first use. NULL if there is none. */
rt_pool *rt_pool_for(const rt_sender *sender);

/* NULL unless more than `reserve` blocks are free. */
rt_block *rt_pool_take(rt_pool *pool, size_t reserve);
void rt_pool_return(rt_block *block);
void rt_pool_free(rt_pool *pool); /* NULL is fine */

/* ---- receiver.c ---- */

/* The receiving end of a channel. It outlives its connection for as long as its messages do. */
typedef struct rt_receiver {
    rt_entry entry;
    unsigned references;
    rt_transport *transport;
    rt_connection *connection; /* NULL once the sender has closed */
    rt_kind kind;
    rt_channel *channel; /* if it is named, and has not been closed here */
    uint64_t window, least_cost, spent, credit;
    uint64_t announced, flushed; /* credit that has been queued, and that is sure to leave */
    rt_list unfinished;          /* envelopes */
    bool is_reset;
} rt_receiver;

/* A message or notification, from its first frame until its receive has ended. */
typedef struct rt_envelope {
    rt_message message;
    rt_arrival arrival;
    rt_list node;            /* in the queue where it waits for a receive */
    rt_list unfinished_node; /* in its receiver, or among the connection's lost ones */
    rt_place place;          /* among its sender's, while it waits for rt_recv or the like */
    rt_list taken_node;
    rt_entry entry; /* by id, while it is long and unfinished */
    rt_receiver *receiver;
    rt_connection *connection; /* while it is unfinished */
    rt_request *request;
    rt_list reads;
    uint64_t cost, eager, framed, landed;
    rt_status failure;
    bool is_long, is_bulk, is_arriving, is_cleared, has_parts, is_large;
    max_align_t buffer[]; /* the eager bytes, unless they have a receive */
} rt_envelope;

/* A short message whose rest still depends on its sender. */
static inline bool rt_envelope_is_partial(const rt_envelope *envelope) {
    return envelope->is_arriving && envelope->message.bytes <= RT_SHORT_MESSAGE_BYTES;
}

/* Gives a message its receive, whose view is large enough. That completes, now or later. */
void rt_envelope_take(rt_envelope *envelope, rt_request *request);

/* Frees it, in any state. If it is unfinished, the sender's channel is reset. */
void rt_envelope_drop(rt_envelope *envelope);

/* The provider has moved a long message. */
void rt_receive_moved(rt_request *request);

void rt_receiver_reset(rt_receiver *receiver);
void rt_receiver_release(rt_receiver *receiver);

/* Fails the messages that were lost, and answers those that were taken. */
void rt_receivers_take_turn(rt_connection *connection);
void rt_receivers_close(rt_connection *connection);

/* Delivers the notification of a frame, unless its write was refused. */
rt_status rt_receive_notification(rt_connection *connection, const rt_frame *frame,
                                  bool is_refused);

rt_status rt_on_open(rt_connection *connection, const rt_frame *frame);
rt_status rt_on_close(rt_connection *connection, const rt_frame *frame);
rt_status rt_on_notify(rt_connection *connection, const rt_frame *frame);
rt_status rt_on_message(rt_connection *connection, const rt_frame *frame);
rt_status rt_on_more(rt_connection *connection, const rt_frame *frame);
rt_status rt_on_part(rt_connection *connection, const rt_frame *frame);
rt_status rt_on_ack(rt_connection *connection, const rt_frame *frame);
void rt_finish_message_payload(rt_connection *connection);

/* ---- match.c and channel.c ---- */

/* The posted receive that a message would match if it were queued now, or NULL. */
rt_request *rt_match_find(rt_transport *transport, rt_kind kind, const rt_arrival *arrival,
                          bool is_partial);
rt_request *rt_channel_find(rt_channel *channel, const rt_message *message);

void rt_match_enqueue(rt_envelope *envelope);

/* Matches what can be, after a receive has named that sender, or an envelope of it has changed. */
void rt_match_update(rt_matcher *matcher, rt_kind kind, uint64_t sender);

/* Gives a new receiver the channel of that name, unless it has had one. */
rt_status rt_channel_bind(rt_receiver *receiver, const uint64_t name[2]);

void rt_channel_enqueue(rt_channel *channel, rt_envelope *envelope);

/* Whether it holds a send that has its CTS, until its owner has seen the peer's own rendezvous. */
bool rt_channel_defers(rt_channel *channel, rt_request *send);

/* Its queue has changed, or its sender has closed. */
void rt_channel_update(rt_channel *channel);

void rt_channels_close(rt_list *channels);

/* Calls `visit` on the sender of each of the endpoint's channels, its own too. */
void rt_each_sender(rt_endpoint *endpoint, void (*visit)(rt_sender *sender));

/* ---- initiator.c and target.c ---- */

/* Starts a TRANSFER or NOTIFY on its `connection`, in hardware if that can be. */
void rt_transfer_submit(rt_request *request);

/* Has the target's processor move its bytes. */
void rt_transfer_relay(rt_request *request);
void rt_transfer_withdraw(rt_request *request);

bool rt_produce_transfer(rt_connection *connection);
bool rt_has_transfers(const rt_connection *connection);
rt_status rt_on_data(rt_connection *connection, const rt_frame *frame);
rt_status rt_on_done(rt_connection *connection, const rt_frame *frame);

/* Why one of the peer's calls fails. Its remaining frames are still consumed, but move nothing. */
typedef struct rt_refusal {
    rt_cause cause;
    uint64_t key[2];
    rt_region region;
} rt_refusal;

typedef struct rt_target {
    rt_list answers;
    unsigned answers_owed;
    rt_refusal writing, reading;
} rt_target;

/* Pins a claim that has bytes; or returns NULL, with the cause in the target's refusal. */
rt_memory *rt_target_pin(rt_target *target, const rt_claim *claim, bool write);

bool rt_produce_answer(rt_connection *connection);
rt_status rt_on_write(rt_connection *connection, const rt_frame *frame);
rt_status rt_finish_write(rt_connection *connection, const rt_frame *frame);
rt_status rt_on_read(rt_connection *connection, const rt_frame *frame);
void rt_target_free(rt_connection *connection);

/* ---- rdma.c ---- */

/* A TRANSFER or NOTIFY; or a SEND or RECEIVE for the provider's own rendezvous. */
void rt_rdma_submit(rt_request *request);
void rt_rdma_withdraw(rt_request *request);

/* Posts what there is room for. Returns whether there was any. */
bool rt_rdma_take_turn(rt_connection *connection);

/* ---- rkey_cache.c ---- */

typedef struct rt_rkey {
    rt_entry entry;
    uint64_t key[2];
    rt_region region;
    void *unpacked; /* NULL if the hardware cannot reach the memory */
    size_t users;
    bool is_answered, is_unknown, is_revoked, was_used;
} rt_rkey;

/* The entry for a key, whose owner is asked if need be. RT_PENDING until it has answered. */
rt_status rt_rkey_get(rt_connection *connection, const uint64_t key[2], rt_rkey **rkey);

/* Asks ahead of need. Returns false if too many queries are open. */
bool rt_rkey_prefetch(rt_connection *connection, const uint64_t key[2]);

/* Ends a use that the caller counted in `users`. */
void rt_rkey_release(rt_connection *connection, rt_rkey *rkey);

void rt_rkeys_sweep(rt_timer *key_sweep);
void rt_rkeys_free(rt_connection *connection);

rt_status rt_on_key_query(rt_connection *connection, const rt_frame *frame);
rt_status rt_on_key(rt_connection *connection, const rt_frame *frame);
rt_status rt_on_key_revoke(rt_connection *connection, const rt_frame *frame);
rt_status rt_on_key_release(rt_connection *connection, const rt_frame *frame);

#endif
