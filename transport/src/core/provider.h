/* What a provider implements, and what the core does for it.
 *
 * A provider is a folder src/providers/NAME with a CMakeLists.txt, which defines the table
 * rt_NAME_provider. It connects, carries an ordered stream of bytes each way, and polls; with
 * hardware for it, it also reads and writes. The core puts its frames into that stream, and owns
 * the rest: requests, deadlines, the cache of connections, channels, credit, matching, rendezvous,
 * the cache of remote keys, and reads and writes where the provider has none.
 *
 * Unless a comment says otherwise, everything here runs with the transport's lock held, on any
 * thread, and must neither block nor work for more than about a millisecond.
 *
 * No service calls back into the provider, except for its functions on keys: the core acts
 * once the provider has returned. In turn, only `poll`, `arm`, watches and timers may call
 * rt_connection_input, rt_connection_delivered and rt_work_done. */
#ifndef RT_PROVIDER_H
#define RT_PROVIDER_H

#include "base/counters.h"
#include "core/connection.h"
#include "core/request.h"

#include <sys/uio.h>

/* Goes up whenever the address, a packet or a layout in shared memory changes. */
#define RT_WIRE_VERSION 3

/* Room for a provider's section of the address, with its final zero. */
#define RT_SECTION_BYTES 224

static inline size_t rt_least(size_t one, size_t other) {
    return one < other ? one : other;
}

/* ---- The transport ---- */

const rt_identity *rt_transport_identity(const rt_transport *transport);
const rt_settings *rt_transport_settings(const rt_transport *transport);

/* Whether a connecting peer knows this transport's id and secret. Takes constant time. */
bool rt_transport_authenticates(const rt_transport *transport, const rt_identity *shown);

/* Whether some thread sleeps until a request completes, and so relies on the service thread. */
bool rt_transport_has_sleepers(const rt_transport *transport);

/* Whether a thread waits in a loop that polls. */
bool rt_transport_has_pollers(const rt_transport *transport);

/* If not, only urgent input needs to wake the service thread. */
bool rt_transport_awaits_input(const rt_transport *transport);

/* Where the connection manager keeps its listener. */
void **rt_transport_cm(rt_transport *transport);

/* From a watch: more is likely to follow at once, so the service thread should not sleep yet. */
void rt_service_linger(void);

/* `events` are epoll's, level-triggered. Any watch may be removed at any time. */
rt_status rt_watch_add(rt_transport *transport, rt_watch *watch, uint32_t events);
void rt_watch_change(rt_transport *transport, rt_watch *watch, uint32_t events);
void rt_watch_remove(rt_transport *transport, rt_watch *watch);

/* Removes the watch and closes its descriptor, if it has one. */
void rt_watch_close(rt_transport *transport, rt_watch *watch);

void rt_timer_set(rt_transport *transport, rt_timer *timer, int64_t when);

/* ---- Connections ---- */

/* Calls that provider's `add_socket`. */
rt_status rt_connection_add_socket(rt_transport *transport, rt_provider provider,
                                   uint64_t private_data, int fd);

/* For a peer that has shown the secret, and says that it is `peer`. */
rt_status rt_connection_accept(rt_transport *transport, rt_provider provider, uint64_t peer,
                               uint64_t proof, rt_connection **connection);

/* Anyone who knows our secret can claim any id, so a client sends this: the listener's id, hashed
 * under the client's secret. The listener can check it once it is given the client's address. */
uint64_t rt_connection_proof(const rt_identity *client, uint64_t listener_id);

/* When two peers connect to each other at once, one connection must go. The listener answers
 * whether it has one already. The client then asks whether to give way, and if so, it has failed.
 */
bool rt_transport_has_connected(rt_transport *transport, uint64_t peer);
bool rt_connection_gives_way(rt_connection *connection, bool peer_has_connected);

/* The stream is open. On the listener's side, this must come before any input. */
void rt_connection_ready(rt_connection *connection);

/* Fails it with the message in rt_last_error(), unless it has failed already; `halt` follows. Pass
 * on all input first. If a client is not ready yet, then after RT_PEER_FAILED or RT_NOT_SUPPORTED
 * the core tries the next provider. */
void rt_connection_fail(rt_connection *connection, rt_status status);

/* There is room again, after `send` took less than it was given, or `post` had none. */
void rt_connection_schedule(rt_connection *connection);

/* With `confirms_delivery`: the peer's host has the first `bytes` bytes of the stream. */
void rt_connection_delivered(rt_connection *connection, uint64_t bytes);

/* Consumes the next bytes of the peer's stream, and returns how many: all, unless `may_pause`. */
size_t rt_connection_input(rt_connection *connection, const void *data, size_t bytes,
                           bool may_pause);

/* Whether a provider that can leave input unread should do so until its next poll. By then, the
 * receive for what follows may be posted. Asking clears it. */
bool rt_input_should_pause(rt_connection *connection);

/* For a provider that can read straight into place. The first gives the runs that the next bytes
 * belong in, with room for one more after them, or NULL. The second must then follow at once. */
struct iovec *rt_input_begin(rt_connection *connection, size_t *count);
void rt_input_end(rt_connection *connection, size_t bytes);

/* How much to read into a buffer next, or after those runs, so that long payloads stay unread. */
size_t rt_input_lookahead(const rt_connection *connection);

/* ---- Reads and writes in hardware ---- */

typedef enum rt_work_kind {
    RT_WORK_READ,
    RT_WORK_WRITE, /* done once its bytes are visible to whatever the peer does next */
    RT_WORK_SEND,  /* these two match by `remote`, and are used from `bulk_bytes` up */
    RT_WORK_RECEIVE
} rt_work_kind;

/* One contiguous run, whose range and permission have been checked. */
typedef struct rt_work {
    rt_list node; /* the provider's */
    rt_work_kind kind;
    char *local;
    rt_memory *memory; /* that holds the local bytes, or NULL */
    size_t bytes;
    uint64_t remote;
    void *rkey;          /* from `unpack_key` */
    uint64_t call_bytes; /* of the whole call */

    /* The core's own. */
    rt_list request_node;
    rt_request *request;
    struct rt_rkey *key;

    max_align_t state[]; /* the provider's `work_bytes`, zeroed */
} rt_work;

/* Frees the work. An error takes its message from rt_last_error(), and fails that call alone. For a
 * message it fails the connection, except RT_ABORTED: the peer has cancelled its receive. A receive
 * is posted before the peer hears of it, as long as `post` always has room for messages. */
void rt_work_done(rt_work *work, rt_status status);

#define RT_MAX_PACKED_KEY 1024

/* ---- Errors with the same text in every provider ---- */

rt_status rt_fail_wire_version(unsigned peer_version) __attribute__((cold));
rt_status rt_fail_secret_refused(void) __attribute__((cold));

/* For a peer that breaks the rules by sending `what`. */
rt_status rt_fail_protocol(const char *what) __attribute__((cold));

/* ---- The table ---- */

enum {
    RT_SEND_MORE = 1,   /* another send follows at once; if need be, of no bytes */
    RT_SEND_URGENT = 2, /* the peer must read on, even if its program awaits nothing */
    RT_SEND_AWAITED = 4 /* some send completes only once these bytes have been delivered */
};

/* A slot may be NULL only where its comment says so. */
struct rt_provider_ops {
    rt_provider id;
    bool reaches_devices;   /* a local view may be device memory */
    bool is_one_way;        /* the listener's own endpoints cannot use a connection to it */
    bool copies_output;     /* `send` copies with the processor, which is counted */
    bool confirms_delivery; /* sends complete at rt_connection_delivered, not when `send` returns */
    bool recalls_keys;      /* a stale key would do harm, so rt_deregister waits to get it back */
    bool has_rendezvous;    /* `post` takes RT_WORK_SEND and RT_WORK_RECEIVE */
    size_t work_bytes;

    /* Without the lock: whether the provider can work here, and if not, why. */
    rt_status (*check)(void);

    /* Optional: whether to try it before tcp, though it is listed after. */
    bool (*beats_tcp)(const rt_settings *settings);

    /* Starts listening. `section` receives printable ASCII without spaces or semicolons, which
     * peers will pass to `connect`. `close` comes after every connection has ended. */
    rt_status (*listen)(rt_transport *transport, char section[RT_SECTION_BYTES], void **listener);
    void (*close)(void *listener);

    /* Optional: blocks until exiting, or closing, can no longer lose the bytes that each connection
     * has `promised`. */
    void (*linger)(void *listener, bool is_closing);

    /* Starts a handshake that compares RT_WIRE_VERSION and shows the peer's identity. It leads to
     * rt_connection_ready or rt_connection_fail. `section` is untrusted. */
    rt_status (*connect)(rt_connection *connection, const char *section);

    /* Only with the connection manager: takes over an authenticated socket, unless it fails. On the
     * listener's side, it must not write before it has returned. */
    rt_status (*start)(rt_connection *connection, int fd);

    /* Optional: likewise takes over a further socket for the connection that `private_data` names.
     */
    rt_status (*add_socket)(void *listener, uint64_t private_data, int fd);

    /* The connection has failed, perhaps before it had a state. Once this returns, nothing may
     * touch it, its work or their buffers; so here a provider may wait for its own hardware. */
    void (*halt)(rt_connection *connection);

    /* Optional: frees what `try_transfer` and `map` still needed after `halt`. */
    void (*disconnect)(rt_connection *connection);

    /* Takes as many bytes as there is room for, and returns their number. The runs are the caller's
     * again at once. */
    size_t (*send)(rt_connection *connection, const struct iovec *runs, size_t count,
                   unsigned flags);

    /* Optional: for rt_endpoint_round_trip. */
    int64_t (*round_trip)(const rt_connection *connection);

    /* A thread that waits calls `poll` in a loop, which returns whether anything moved: this is
     * where to read a busy socket or a completion queue directly. When the last such thread leaves,
     * and after every other use of the lock, `arm` makes sure that any further work will make a
     * watch ready. It returns false if there is work already, and must be cheap if there is none.
     */
    bool (*poll)(void *listener);
    bool (*arm)(void *listener);

    /* ---- Only where a connection `can_read`, `can_write` or has `bulk_bytes` ---- */

    /* Takes the work, or returns RT_PENDING for lack of room. Of a read or write it may take only
     * the beginning, by lowering `bytes`. Pending work may happen in any order. `commit` follows
     * each series. */
    rt_status (*post)(rt_connection *connection, rt_work *work);
    void (*commit)(rt_connection *connection);

    /* Forgets the work, and makes sure that nothing touches its local bytes any more, for which it
     * may wait briefly. If it returns false, the connection is halted instead. */
    bool (*cancel)(rt_connection *connection, rt_work *work);

    /* What the peer needs in order to reach a registration, which is pinned. Returns its length, or
     * 0 if the hardware cannot reach it. */
    size_t (*pack_key)(rt_connection *connection, rt_memory *memory,
                       uint8_t packed[RT_MAX_PACKED_KEY]);

    /* Returns NULL if the untrusted bytes are of no use. Keys are freed after `halt`, or before. */
    void *(*unpack_key)(rt_connection *connection, const uint8_t *packed, size_t bytes);
    void (*free_key)(void *rkey);

    /* Optional: the owner has deregistered a key that pending work uses. */
    void (*revoke_key)(rt_connection *connection, void *rkey);

    /* ---- Optional, and without any lock unless the memory is the core's own ---- */

    /* A registration begins, or ends. See core/registry.h. `remove_memory` runs once the key is
     * refused, and only if `add_memory` set an attachment. When it returns RT_OK, no peer can reach
     * the memory through this provider; after an error it may be called again. */
    rt_status (*add_memory)(rt_memory *memory, void **attachment);
    rt_status (*remove_memory)(rt_memory *memory, void *attachment);

    /* ---- Optional, for peers on this host ---- */

    /* Without the lock, on the caller's thread: carries out a transfer that needs no waiting, or
     * returns RT_PENDING to have all of it submitted. */
    rt_status (*try_transfer)(rt_endpoint *endpoint, const rt_transfer *transfer);

    /* Without the lock: rt_map. */
    rt_status (*map)(rt_endpoint *endpoint, const rt_remote *remote, void **pointer);

    /* Starts a request of rt_control. It may refer to the request only through `queue`. */
    void (*control)(rt_request *request);
};

extern const rt_provider_ops rt_shm_provider, rt_tcp_provider, rt_verbs_provider, rt_ucx_provider;

/* The providers of this build, best first, and then NULL. */
extern const rt_provider_ops *const rt_providers[];

#endif
