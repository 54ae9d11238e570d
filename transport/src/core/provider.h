/* What a provider implements, and what the core does for it.
 *
 * A provider is a folder src/providers/NAME with a CMakeLists.txt, which defines the table
 * rt_NAME_provider. The core checks arguments, owns requests and deadlines, matches what arrives
 * with receives, and runs the event loop; a provider only moves bytes.
 *
 * Connections run one way. An endpoint carries its owner's calls to the peer's listener, which
 * serves them without any endpoint of its own.
 *
 * Unless a comment says otherwise, everything here runs with the transport's lock held, on any
 * thread, and must neither block nor work for more than about a millisecond. The core calls back
 * into a provider from only one of its services: rt_endpoint_break, which calls `halt`. */
#ifndef RT_PROVIDER_H
#define RT_PROVIDER_H

#include <rt/list.h>
#include <rt/settings.h>
#include <rt/system.h>

#include "core/cursor.h"

/* Goes up whenever the address, a packet or a layout in shared memory changes. */
#define RT_WIRE_VERSION 2

#define RT_PROVIDER_COUNT 4

/* Room for a provider's section of the address, with its final zero. */
#define RT_SECTION_BYTES 224

typedef struct rt_provider_ops rt_provider_ops;

/* ---- Transports and endpoints ---- */

/* A transport's name and its secret. A client must show both to the listener. */
typedef struct rt_identity {
    uint64_t id;
    uint64_t secret[2];
} rt_identity;

const rt_identity *rt_transport_identity(const rt_transport *transport);
const rt_settings *rt_transport_settings(const rt_transport *transport);

/* Whether a connecting peer knows this transport's id and secret. Takes constant time. */
bool rt_transport_authenticates(const rt_transport *transport, const rt_identity *shown);

/* For work that starts without the lock, as `remove_memory` does. Retain a transport while it is
 * known to exist, and then visit it once: `work` runs under its lock, unless it has closed. */
void rt_transport_retain(rt_transport *transport);
void rt_transport_visit(rt_transport *transport, void (*work)(void *argument), void *argument);

struct rt_endpoint {
    _Atomic rt_status status;
    unsigned generation;
    const rt_provider_ops *provider;
    void *state; /* the provider's */
    rt_transport *transport;
    rt_identity peer;
    bool peer_is_gone; /* while connecting, every address of some provider refused */

    /* The core's own. */
    rt_list node;
    bool aborted;
    char error[RT_ERROR_BYTES];
};

/* Breaks the endpoint with the message in rt_last_error(), unless it is broken already: calls
 * `halt`, and fails its requests. The endpoint and its state stay until `disconnect`. */
void rt_endpoint_break(rt_endpoint *endpoint, rt_status status);

/* ---- Requests ---- */

typedef enum rt_operation {
    RT_OP_CONNECT,
    RT_OP_TRANSFER,
    RT_OP_NOTIFY, /* a transfer, perhaps of nothing, and then a notification */
    RT_OP_SEND,
    RT_OP_RECEIVE,
    RT_OP_WAIT_NOTIFY,
    RT_OP_CONTROL /* the provider's own: see rt_control */
} rt_operation;

struct rt_request {
    rt_operation operation;
    rt_transport *transport;
    rt_endpoint *endpoint; /* NULL in an any-source receive */
    rt_transfer transfer;  /* TRANSFER and NOTIFY */
    rt_view view;          /* SEND and RECEIVE */
    rt_arrival notice;     /* NOTIFY: what the peer is to be told */
    void *argument;        /* CONTROL */

    /* For the provider's use, and zero at first. Until the provider sets `begun`, it may refer to
     * the request only through `queue`: at the deadline the core then just unlinks it, and the
     * endpoint is unharmed. */
    rt_list queue;
    bool begun;
    rt_cursor cursor;
    void *state;

    /* The core's own. */
    rt_list node;
    rt_futex phase;
    _Atomic unsigned references; /* 0 on a blocking caller's stack */
    bool completed;
    rt_status result;
    char *error;
    double timeout;
    int64_t deadline;
    rt_call call;
    void *copy;                    /* of the caller's description of the call */
    const rt_provider_ops *source; /* RECEIVE and WAIT_NOTIFY, once matched */
    void *output;                  /* an rt_arrival, or where to put a new endpoint */
};

/* Ends a request and unlinks its `queue`; an error takes its message from rt_last_error(). The
 * provider must not touch the request or its buffers again. */
void rt_complete(rt_request *request, rt_status status);

/* Says that the request is moving but not complete, so that its sleeping caller drives it again. */
void rt_request_wake(rt_request *request);

/* Submits an RT_OP_CONTROL request, and sleeps until it completes. Call it without the lock. */
rt_status rt_control(rt_endpoint *endpoint, void *argument, int64_t deadline);

/* ---- What arrives ---- */

typedef enum rt_kind {
    RT_KIND_MESSAGE,
    RT_KIND_NOTIFICATION,
    RT_KINDS
} rt_kind;

/* A message or notification that waits for its receive. Only its envelope need have arrived: a
 * large payload can stay with its sender until `take` names the buffer, and then land there without
 * a copy. Envelopes are matched in order. The provider owns them, and bounds their number. */
typedef struct rt_envelope {
    rt_list node; /* empty unless queued */
    const rt_provider_ops *provider;
    rt_kind kind;
    rt_arrival arrival;
    bool is_partial; /* a short message whose rest still depends on its sender */
} rt_envelope;

void rt_match_add(rt_transport *transport, rt_envelope *envelope);

/* The rest of a partial message has come, so a receive from any source may match it. */
void rt_match_set_whole(rt_transport *transport, rt_envelope *envelope);

/* Use it instead of rt_match_add for a payload that has arrived, to avoid buffering it. Returns the
 * posted receive that the envelope matches, prepared as for `take`, or NULL. The envelope is not
 * kept. */
rt_request *rt_match_posted(rt_transport *transport, const rt_envelope *envelope);

/* Removes an envelope whose payload can no longer come. */
static inline void rt_match_remove(rt_envelope *envelope) {
    rt_list_remove(&envelope->node);
}

/* Whether any receive of this kind is posted and unmatched. */
bool rt_match_has_posted(const rt_transport *transport, rt_kind kind);

/* ---- Errors with the same text in every provider ---- */

rt_status rt_fail_wire_version(unsigned peer_version) __attribute__((cold));
rt_status rt_fail_secret_refused(void) __attribute__((cold));

/* For a receive whose message will never be whole. */
rt_status rt_fail_half_message(uint64_t sender) __attribute__((cold));

/* ---- Descriptors and timers, served by the service thread ---- */

typedef struct rt_watch {
    int fd; /* from RT_OPEN, or -1 */
    void (*ready)(struct rt_watch *watch, uint32_t events);
} rt_watch;

/* `events` are epoll's, level-triggered. Any watch may be removed at any time. */
rt_status rt_watch_add(rt_transport *transport, rt_watch *watch, uint32_t events);
void rt_watch_change(rt_transport *transport, rt_watch *watch, uint32_t events);
void rt_watch_remove(rt_transport *transport, rt_watch *watch);

/* Removes the watch and closes its descriptor, if it has one. */
void rt_watch_close(rt_transport *transport, rt_watch *watch);

typedef struct rt_timer {
    rt_list node; /* start it empty; rt_list_remove cancels the timer */
    int64_t when;
    void (*fire)(struct rt_timer *timer);
} rt_timer;

void rt_timer_set(rt_transport *transport, rt_timer *timer, int64_t when);

/* Whether some thread sleeps until a request completes, and so relies on the service thread. */
bool rt_transport_has_sleepers(const rt_transport *transport);

/* From a watch: more is likely to follow at once, so the service thread should not sleep yet. */
void rt_service_linger(void);

/* ---- The table ---- */

/* No slot is NULL: the rt_default_ functions below fill those that a provider does not need. */
struct rt_provider_ops {
    rt_provider id;
    bool reaches_devices; /* whether a local view may be device memory */

    /* Without the lock: whether the provider can work here, and if not, why. */
    rt_status (*check)(void);

    /* Starts listening. `section` receives printable ASCII without spaces or semicolons, which
     * peers will pass to `connect`. `close` comes after every endpoint's `disconnect`, and after
     * every request has ended; it removes the listener's envelopes. */
    rt_status (*listen)(rt_transport *transport, char section[RT_SECTION_BYTES], void **listener);
    void (*close)(void *listener);

    /* The process is exiting: blocks until exiting can no longer lose a message whose send has
     * completed. */
    void (*linger)(void *listener);

    /* Sets request->endpoint->state, and starts a handshake that compares RT_WIRE_VERSION and shows
     * the peer's identity. It ends in rt_complete or in rt_endpoint_break. After RT_PEER_FAILED or
     * RT_NOT_SUPPORTED, the core tries the next provider. `section` is untrusted. */
    void (*connect)(void *listener, rt_request *request, const char *section);

    /* The endpoint has broken, perhaps in mid-handshake. Once this returns, nothing may touch its
     * requests or their buffers; so here a provider may wait for its own hardware to drain. */
    void (*halt)(rt_endpoint *endpoint);

    /* Frees the state of an endpoint that has been halted. Both follow every `connect`, even one
     * that failed before it set a state. */
    void (*disconnect)(rt_endpoint *endpoint);

    /* Without the lock, on the caller's thread: carries out a transfer that needs no waiting, or
     * returns RT_PENDING to have all of it submitted. */
    rt_status (*try_transfer)(rt_endpoint *endpoint, const rt_transfer *transfer);

    /* Without the lock: rt_map. */
    rt_status (*map)(rt_endpoint *endpoint, const rt_remote *remote, void **pointer);

    /* Starts a TRANSFER, NOTIFY, SEND or CONTROL on an unbroken endpoint. */
    void (*submit)(rt_request *request);

    /* Hands an envelope back with the receive that it matched, whose view is large enough, and
     * whose arrival is filled in. The provider completes the request, now or later. */
    void (*take)(rt_envelope *envelope, rt_request *request);

    /* A request given to `take` is being cancelled: stop touching it and its buffer. */
    void (*abandon)(rt_request *request);

    /* An endpoint to `sender` has broken, and a receive from it is about to fail. Queues what has
     * come from that sender, and returns true if more is still on its way. */
    bool (*flush)(void *listener, uint64_t sender);

    /* A thread that waits calls `poll` in a loop, which returns whether anything moved: this is
     * where to read a busy socket or a completion queue directly. When the last such thread leaves,
     * and after every other use of the lock, `arm` makes sure that any further work will make a
     * watch ready. It returns false if there is work already, and must be cheap if there is none.
     */
    bool (*poll)(void *listener);
    bool (*arm)(void *listener);

    /* Without any lock: a registration begins, or ends. See core/registry.h. `remove_memory` runs
     * once the key is refused, and only if `add_memory` set an attachment. When it returns RT_OK,
     * no peer can reach the memory through this provider; after an error it may be called again. */
    rt_status (*add_memory)(rt_memory *memory, void **attachment);
    rt_status (*remove_memory)(rt_memory *memory, void *attachment);
};

void rt_default_linger(void *listener);
rt_status rt_default_try_transfer(rt_endpoint *endpoint, const rt_transfer *transfer);
rt_status rt_default_map(rt_endpoint *endpoint, const rt_remote *remote, void **pointer);
rt_status rt_default_add_memory(rt_memory *memory, void **attachment);
rt_status rt_default_remove_memory(rt_memory *memory, void *attachment);

extern const rt_provider_ops rt_shm_provider, rt_tcp_provider, rt_verbs_provider, rt_ucx_provider;

/* The providers of this build, best first, and then NULL. */
extern const rt_provider_ops *const rt_providers[];

#endif
