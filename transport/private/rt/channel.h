/* The message layer, as comms uses it: endpoints that connect in the background, active messages,
 * and named channels.
 *
 * No function here blocks or runs a callback or handler, so the caller may hold its own locks.
 * Results appear as the transport makes progress: in rt_progress, or on its service thread. */
#ifndef RT_CHANNEL_H
#define RT_CHANNEL_H

#include <rt/base.h>

#ifdef __cplusplus
#include <atomic>
typedef std::atomic<rt_status> rt_result;
extern "C" {
#else
#include <stdatomic.h>
/* RT_PENDING until a send or receive has ended. From then on its buffer is the caller's again. */
typedef _Atomic rt_status rt_result;
#endif

#define RT_MAX_HEADER 64

typedef struct rt_message {
    uint64_t header[RT_MAX_HEADER / sizeof(uint64_t)]; /* zero beyond what was sent */
    size_t bytes;
    const void *data; /* NULL if it waits at its sender for rt_message_receive */
} rt_message;

/* ---- Endpoints ---- */

/* Whether the transport with this address listens on that provider. */
bool rt_address_offers(const char *address, rt_provider provider);

/* Runs under the transport's lock, so it may only signal. */
typedef void (*rt_wake)(void *context);

/* Returns an endpoint at once. Its status is RT_PENDING while it connects, for which it has no
 * deadline: until then messages wait, and one-sided calls are refused. All endpoints to a peer
 * share a connection. `wake`, unless NULL, runs whenever its status changes, or one of its channels
 * has a result or a message. With a NULL address, it connects only after rt_endpoint_resolve. */
rt_status rt_endpoint_open(rt_transport *transport, const char *address, rt_wake wake,
                           void *context, rt_endpoint **endpoint);

/* Gives such an endpoint its address, once. A bad one breaks it. */
void rt_endpoint_resolve(rt_endpoint *endpoint, const char *address);

/* Closes its channels, and frees it once its active messages have left or failed. `wake` does not
 * run again. No call with a callback may be pending. NULL is fine. */
void rt_endpoint_release(rt_endpoint *endpoint);

/* Whether it has failed because every address of the peer refused the connection, in which case
 * waiting for that peer is in vain. Takes no lock. */
bool rt_endpoint_is_gone(const rt_endpoint *endpoint);

/* The network's shortest round trip, in nanoseconds, without the time that either process takes to
 * answer. 0 if the provider does not know it. */
int64_t rt_endpoint_round_trip(rt_endpoint *endpoint);

/* ---- Active messages ---- */

/* Runs with no lock held, on a thread that makes progress, for one message at a time, and for each
 * endpoint's in order. The message is valid until it returns. */
typedef void (*rt_handler)(void *context, const rt_message *message);

/* Call it before any peer knows the address. Only a transport with a handler accepts active
 * messages and channels, and it keeps idle connections open. */
void rt_set_handler(rt_transport *transport, rt_handler handler, void *context);

/* Copies the header and up to RT_SHORT_MESSAGE_BYTES of data, and sends them to the peer's handler.
 * They arrive after every send on this endpoint that has completed, or else the endpoint breaks. */
rt_status rt_active_send(rt_endpoint *endpoint, const void *header, size_t header_bytes,
                         const void *data, size_t bytes);

/* Whether each of its active messages has failed, or would outlive exit(). Takes no lock. */
bool rt_active_is_flushed(const rt_endpoint *endpoint);

/* ---- Channels ----
 *
 * A channel is an ordered stream of messages in each direction, with credit of its own, so that it
 * holds up no other. One thread at a time may use it. What arrives before it is opened is kept,
 * for as long as the sender's channel is open or a handler has yet to run. */

typedef struct rt_channel rt_channel;

/* Unique at the receiving transport, for all time. */
typedef struct rt_channel_name {
    uint64_t words[2];
} rt_channel_name;

/* A message costs its eager bytes and this, until it has been matched or released. The receiver
 * announces that at the latest when a quarter of the window is due. */
#define RT_ENVELOPE_COST 128

/* It sends to the peer's channel `remote`, with `window` bytes of credit, and receives as `local`.
 */
rt_status rt_channel_open(rt_endpoint *endpoint, rt_channel_name local, rt_channel_name remote,
                          size_t window, rt_channel **channel);

#define RT_QUICK_FACTOR 16

/* Makes each message cost so much that at most this many, 2 or more, fit in the window. For a
 * second after the peer has quickly taken messages that filled it, RT_QUICK_FACTOR times as many
 * do. Call it before the first send. */
void rt_channel_limit(rt_channel *channel, size_t messages);

/* Promises that, while a send is pending, each message that shows is soon received or kept. A
 * rendezvous then lets the answer to the peer's own go first, so that the two overlap. */
void rt_channel_promise_prompt(rt_channel *channel);

/* Ends its pending sends and receives with RT_ABORTED, and frees it and its messages. Completed
 * sends still arrive. The peer's sends fail with RT_PEER_FAILED from now on, and so does a receive
 * of a message that had not wholly left. But a peer that has yet to send anything is not told.
 * Other channels are unharmed. NULL is fine. */
void rt_channel_close(rt_channel *channel);

/* The first error among its results, with the message set. Takes no lock. */
rt_status rt_channel_status(const rt_channel *channel);

/* How many results it has set, so that a caller knows when to search them. Takes no lock. */
uint64_t rt_channel_results(const rt_channel *channel);

/* For a caller with too many results pending to search them. */
typedef struct rt_report {
    rt_result result;
    struct rt_report *next;
} rt_report;

/* Promises that each later call's result is that of an rt_report, which stays until it has been
 * taken or the channel is closed. No call may be pending. */
void rt_channel_report(rt_channel *channel);

/* The reports whose results have been set since the last call, oldest first. Takes no lock. */
rt_report *rt_channel_take_reports(rt_channel *channel);

/* How a message uses credit. With any other value it never waits: it is sent eagerly if that leaves
 * so much credit, and otherwise by rendezvous. */
#define RT_WAIT_FOR_CREDIT 0
#define RT_RENDEZVOUS UINT64_MAX

/* With RDMA, a message longer than this goes by rendezvous in any case. Without, one that waits for
 * credit is sent eagerly as far as that reaches, and whole if it has at most half the window and
 * 1 MiB. */
#define RT_RDMA_EAGER_BYTES 32768

/* Sends a header, which is copied, and a payload. A rendezvous completes once it has been received,
 * and any other send once it would outlive exit(). The peer reads a registered view where it lies,
 * and so learns its key; the registration must not be RT_ACCESS_LOCAL for that.
 *
 * These three functions return an error only if they were refused, and then set no result. */
rt_status rt_channel_send(rt_channel *channel, const void *header, size_t header_bytes,
                          rt_view from, uint64_t headroom, rt_result *result);

/* Posts a receive, so that a payload can go straight to its place. The first posted receive takes
 * the next message if that has exactly as many bytes, and a header that starts with `tag`.
 * Otherwise both stay, and rt_channel_peek shows the message. A receive goes on waiting when the
 * endpoint breaks, since what the peer has sent may still come. */
rt_status rt_channel_receive(rt_channel *channel, uint64_t tag, rt_view to, rt_result *result);

/* Receives a message that was peeked at, into a view that is large enough, and releases it. */
rt_status rt_message_receive(const rt_message *message, rt_view to, rt_result *result);

/* The next message that no receive has taken, or NULL. Takes no lock. */
const rt_message *rt_channel_peek(const rt_channel *channel);

/* Sets that message aside, so that the next one shows. It keeps its credit. */
void rt_message_keep(const rt_message *message);

/* Frees a message that has `data`. */
void rt_message_release(const rt_message *message);

/* Whether long messages on this endpoint move by RDMA, so that registering their buffers pays.
 * False while it connects. Takes no lock. */
bool rt_endpoint_has_rdma(const rt_endpoint *endpoint);

/* ---- Memory ---- */

/* As rt_register, for host memory that peers must be able to reach. If a NIC cannot pin it, that
 * draws one warning a process, and one-sided calls go through the target's processor. */
rt_status rt_register_or_relay(void *buffer, size_t bytes, rt_access access, rt_memory **memory);

/* As rt_register with RT_ACCESS_READ_ONLY, for memory that can be staged instead. So it also fails
 * if too little of the locked-memory limit would be left. It does not keep rt_free from freeing a
 * buffer: see rt_buffer_watch. */
rt_status rt_register_if_room(void *buffer, size_t bytes, rt_memory **memory);

/* Adds to the counter `copied_bytes`. */
void rt_count_copy(uint64_t bytes);

#ifdef __cplusplus
}
#endif

#endif
