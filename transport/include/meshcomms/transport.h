/* RdmaTransport: registered memory, one-sided reads and writes, and ordered messages between
 * processes, over the best path that two peers share.
 *
 * Rules for every function:
 * - A function that can fail returns an rt_status, and rt_last_error() then says why. The library
 *   never aborts, exits or prints, except through its log.
 * - An option struct starts with its own size. Zero means "default" in every other field, and a
 *   NULL pointer means "all defaults". A struct from a newer header is accepted if the fields
 *   that this library does not know are zero.
 * - Everything is thread-safe, except that nothing may use a handle during or after the call that
 *   releases it.
 * - Once a call has completed, even in an error, the library no longer touches its local buffers.
 * - After fork(), the child may open transports, but not use its parent's handles. */
#ifndef MESHCOMMS_TRANSPORT_H
#define MESHCOMMS_TRANSPORT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors, the log and settings ---- */

typedef enum rt_status {
    RT_OK = 0,
    RT_PENDING = 1, /* not an error: the request has not completed yet */
    RT_INVALID_ARGUMENT = 2,
    RT_NOT_SUPPORTED = 3,
    RT_OUT_OF_MEMORY = 4,
    RT_SYSTEM_ERROR = 5,
    RT_TIMEOUT = 6,
    RT_ABORTED = 7,
    RT_PEER_FAILED = 8,   /* the peer died, closed its transport, or cannot be reached */
    RT_MISMATCH = 9,      /* the peer speaks another wire version */
    RT_TRUNCATED = 10,    /* a message is longer than the buffer offered for it */
    RT_OUT_OF_RANGE = 11, /* bytes outside a view or a registration */
    RT_ACCESS_DENIED = 12 /* a wrong secret, a wrong or stale key, or a missing permission */
} rt_status;

/* The enumerator's name, such as "RT_TIMEOUT". Never NULL. */
const char *rt_status_name(rt_status status);

/* The message of the last error returned to this thread, valid until its next call. Never NULL. */
const char *rt_last_error(void);

/* The library's version, as "major.minor.patch". */
const char *rt_version(void);

typedef enum rt_log_level {
    RT_LOG_OFF = 0,
    RT_LOG_ERROR = 1,
    RT_LOG_WARN = 2,
    RT_LOG_INFO = 3,
    RT_LOG_DEBUG = 4
} rt_log_level;

/* Sends the log of every meshcomms library to `sink`, from any thread, one line at a time, without
 * a newline. NULL restores standard error. MESHCOMMS_LOG chooses the level. */
typedef void (*rt_log_sink)(void *context, rt_log_level level, const char *line);
void rt_set_log_sink(rt_log_sink sink, void *context);

typedef struct rt_setting {
    const char *name; /* the environment variable */
    const char *default_value;
    const char *help;
} rt_setting;

/* Row `index` of the table of every MESHCOMMS_* setting, or NULL past its end. */
const rt_setting *rt_setting_at(size_t index);

/* The name of this process's counter number `index`, or NULL past the last. Its value goes to
 * `value`, unless that is NULL. Counters only grow, and those of a NIC appear when it is opened. */
const char *rt_counter_at(size_t index, uint64_t *value);

/* ---- Per-call options, and requests ---- */

typedef struct rt_request rt_request;

/* Runs once when a call completes, on any thread, possibly before the call has returned, and with
 * no lock held. It may start asynchronous calls, but must not block or close the transport. */
typedef void (*rt_callback)(void *context, rt_status status);

/* A call blocks unless `request` or `callback` is set. Otherwise it returns RT_OK once it has been
 * accepted, and completes whether or not anyone waits for it; if it is refused, no request is made
 * and no callback runs. Buffers and outputs must stay valid until it completes, but this struct and
 * arrays that describe the transfer are copied. */
typedef struct rt_call {
    size_t size;          /* sizeof(rt_call) */
    rt_request **request; /* receives a request, which the caller must free */
    double timeout;       /* seconds; 0: the transport's; INFINITY: none */
    rt_callback callback;
    void *context; /* passed to `callback` */
} rt_call;

/* Each returns the call's own result once it has completed, as often as asked, with its message in
 * rt_last_error(). Until then, rt_request_test returns RT_PENDING at once, and rt_request_wait_for
 * after `seconds`; the call goes on. A request may outlive its transport. */
rt_status rt_request_test(rt_request *request);
rt_status rt_request_wait(rt_request *request);
rt_status rt_request_wait_for(rt_request *request, double seconds);

/* Releases the handle. A call that is still pending goes on. NULL is fine. */
void rt_request_free(rt_request *request);

/* ---- Memory ---- */

/* Allocates zeroed, page-aligned memory that peers on this host can map, which makes it the fastest
 * to reach. It needs no transport. A forked child shares these bytes with its parent.
 * Zero bytes give NULL. */
rt_status rt_alloc(size_t bytes, void **buffer);

/* Frees a buffer. One that is registered, or that a pending call uses, is refused with
 * RT_INVALID_ARGUMENT and stays as it is. NULL is fine; an unknown pointer is an error. */
rt_status rt_free(void *buffer);

typedef struct rt_memory rt_memory;

typedef enum rt_memory_kind {
    RT_MEMORY_HOST = 0,
    RT_MEMORY_DEVICE = 1, /* reached through the NIC's peer-memory driver */
    RT_MEMORY_DMABUF = 2  /* device memory, reached through `dmabuf_fd` */
} rt_memory_kind;

typedef enum rt_access {
    RT_ACCESS_READ_WRITE = 0,
    RT_ACCESS_READ_ONLY = 1, /* peers may read; the memory itself may be mapped read-only */
    RT_ACCESS_LOCAL = 2      /* peers may do nothing */
} rt_access;

typedef struct rt_memory_options {
    size_t size; /* sizeof(rt_memory_options) */
    rt_memory_kind kind;
    rt_access access;
    uint64_t dmabuf_offset; /* of the first byte within the dma-buf */
    int dmabuf_fd;          /* stays the caller's */
    uint32_t reserved;      /* zero */
} rt_memory_options;

/* Registers memory. It needs no transport, and serves every transport of the process. */
rt_status rt_register(void *buffer, size_t bytes, const rt_memory_options *options,
                      rt_memory **memory);

/* Ends a registration; while a pending local call has a view of it, that is refused with
 * RT_INVALID_ARGUMENT. Once it has ended, no peer's write lands in the memory, no peer's read
 * succeeds with later contents, and its key is refused for ever.
 * On shm, it waits for a peer that is in the middle of a write. If that peer stays stopped for
 * MESHCOMMS_TIMEOUT, it fails with RT_TIMEOUT: the key is refused already, but the write may still
 * land, so keep the memory and call again. On ucx, it waits for each peer that has lately used the
 * key to give it back, and breaks the endpoint of one that stays silent for 2 s. NULL is fine. */
rt_status rt_deregister(rt_memory *memory);

/* Local bytes. `memory` is the registration that holds them, or NULL for unregistered host memory,
 * which a path that needs registration copies through a small pool. */
typedef struct rt_view {
    void *data;
    size_t bytes;
    rt_memory *memory;
} rt_view;

/* Bytes of a peer's registered memory. A plain value: copy it, or narrow it by changing `address`
 * and `bytes`. */
typedef struct rt_remote {
    uint64_t address;
    uint64_t bytes;
    uint64_t key[2];
} rt_remote;

/* `bytes` bytes of a registration, from `offset`. Fails with RT_OUT_OF_RANGE past its end. */
rt_status rt_memory_view(rt_memory *memory, size_t offset, size_t bytes, rt_view *view);
rt_status rt_memory_remote(rt_memory *memory, size_t offset, size_t bytes, rt_remote *remote);

/* An rt_remote as RT_REMOTE_BYTES bytes that mean the same on every machine. */
#define RT_REMOTE_BYTES 32
rt_status rt_remote_pack(rt_remote remote, void *packed, size_t capacity);
rt_status rt_remote_unpack(const void *packed, size_t bytes, rt_remote *remote);

/* ---- Transports and endpoints ---- */

typedef struct rt_transport rt_transport;
typedef struct rt_endpoint rt_endpoint;

/* Bits, so that a set of providers is their union. A library may know more than these. */
typedef enum rt_provider {
    RT_PROVIDER_SHM = 1,
    RT_PROVIDER_TCP = 2,
    RT_PROVIDER_VERBS = 4,
    RT_PROVIDER_UCX = 8
} rt_provider;

/* The library's provider number `index`, usable or not; 0 past the last. */
rt_provider rt_provider_at(size_t index);

/* Such as "shm" or "verbs"; or "unknown". */
const char *rt_provider_name(rt_provider provider);

/* RT_OK if the provider can be used here; otherwise rt_last_error() says why not. */
rt_status rt_provider_check(rt_provider provider);

typedef struct rt_options {
    size_t size;        /* sizeof(rt_options) */
    double timeout;     /* seconds, for each call. Default: MESHCOMMS_TIMEOUT */
    uint32_t providers; /* those it may use. Default: MESHCOMMS_TRANSPORT's, or all usable ones */
    uint32_t reserved;  /* zero */
} rt_options;

/* Opens a transport, and starts listening for peers. */
rt_status rt_bind(const rt_options *options, rt_transport **transport);

/* The text that a peer needs in order to connect: printable ASCII, shorter than RT_MAX_ADDRESS,
 * valid until rt_close. It holds a random secret, so pass it on as you would a password. */
#define RT_MAX_ADDRESS 1024
const char *rt_address(const rt_transport *transport);

/* A random, non-zero number that names this transport among its peers. It is not secret. */
uint64_t rt_id(const rt_transport *transport);

/* Fails pending calls with RT_ABORTED, releases the endpoints that remain, and closes the
 * transport. It never waits for a peer's program. On tcp it waits for the peer's host to
 * acknowledge the sends that have completed, and gives up after 1 s without progress, or in all
 * after its timeout or 10 s, whichever is longer; on verbs and ucx, for the local NIC to let go of
 * its buffers. NULL is fine. */
rt_status rt_close(rt_transport *transport);

/* Does what work there is, without blocking, and runs the callbacks that are due. Returns RT_OK if
 * anything moved, and RT_PENDING if not. Calls complete without it, but sooner with it. */
rt_status rt_progress(rt_transport *transport);

/* Connects to the transport at `address`, whose program takes no part and need not connect back.
 * Two peers may connect to each other at the same moment, or from one thread, and a transport may
 * connect to itself. Where nothing listens, it fails at once with RT_PEER_FAILED. Endpoints
 * between two transports share one connection. */
rt_status rt_connect(rt_transport *transport, const char *address, const rt_call *call,
                     rt_endpoint **peer);

/* Fails the endpoint's pending and later calls with RT_ABORTED. Returns at once, from any thread.
 */
rt_status rt_abort(rt_endpoint *peer);

/* Aborts what is pending, and releases the endpoint. The peer's own endpoints are unharmed,
 * unless a message from one was half received. NULL is fine. */
rt_status rt_disconnect(rt_endpoint *peer);

/* RT_OK, or the error that broke the endpoint; it does not block. An endpoint breaks when its peer
 * fails or gives up on a message half way, when it is aborted, and when a transfer that had begun
 * passes its deadline. See also rt_deregister. */
rt_status rt_endpoint_status(rt_endpoint *peer);

/* The path in use, and the peer's rt_id. */
rt_provider rt_endpoint_provider(const rt_endpoint *peer);
uint64_t rt_endpoint_id(const rt_endpoint *peer);

/* ---- One-sided transfers ----
 *
 * The peer's program takes no part. A write is complete when it is visible at the peer. Transfers
 * that are pending together may happen in any order. A wrong key, range or permission fails that
 * call alone; if the key has gone stale since its first use, other pieces of the call may have
 * moved. A write that failed in any other way may have landed in part, and parts of it may still
 * land until the peer deregisters the memory. */

/* Each moves the source's bytes. Fails with RT_OUT_OF_RANGE, before any byte moves, if `to` is
 * shorter than `from`. */
rt_status rt_write(rt_endpoint *peer, rt_view from, rt_remote to, const rt_call *call);
rt_status rt_read(rt_endpoint *peer, rt_view to, rt_remote from, const rt_call *call);

typedef struct rt_piece {
    rt_view local;
    rt_remote remote;
} rt_piece;

/* Many transfers as one call. */
rt_status rt_write_batch(rt_endpoint *peer, const rt_piece *pieces, size_t count,
                         const rt_call *call);
rt_status rt_read_batch(rt_endpoint *peer, const rt_piece *pieces, size_t count,
                        const rt_call *call);

/* A strided transfer: runs of `run_bytes` contiguous bytes, repeated along `dimensions` outer
 * dimensions, outermost first. Strides are in bytes, from the start of the view and of the remote
 * buffer, and every run must lie inside both. */
#define RT_MAX_DIMENSIONS 8
typedef struct rt_box {
    size_t run_bytes;
    size_t dimensions;
    size_t extent[RT_MAX_DIMENSIONS];
    size_t local_stride[RT_MAX_DIMENSIONS];
    size_t remote_stride[RT_MAX_DIMENSIONS];
} rt_box;

rt_status rt_write_box(rt_endpoint *peer, rt_view from, rt_remote to, const rt_box *box,
                       const rt_call *call);
rt_status rt_read_box(rt_endpoint *peer, rt_view to, rt_remote from, const rt_box *box,
                      const rt_call *call);

/* A pointer through which this process loads and stores the peer's bytes directly, valid until the
 * endpoint is released. It needs the shm path and memory from rt_alloc; otherwise it fails with
 * RT_NOT_SUPPORTED. The key is checked now, and not at each access. */
rt_status rt_map(rt_endpoint *peer, rt_remote remote, const rt_call *call, void **pointer);

/* ---- Notifications and messages ----
 *
 * Both arrive at the peer's transport, each kind in the order in which it was sent on its endpoint.
 * A receiver names the sender by its own endpoint to that peer, and then fails when that endpoint
 * has broken and nothing is left to take; or it passes NULL, and takes from anyone. A wait or
 * receive that times out before anything has arrived harms nothing. What waits to be taken is
 * bounded: past that, senders wait. */

typedef struct rt_arrival {
    uint64_t sender; /* its rt_id */
    uint64_t bytes;  /* of the message, or of the write */
    uint32_t value;  /* of a notification */
    uint32_t reserved;
} rt_arrival;

/* Writes, and then notifies the peer, which sees the bytes once it has the notification.
 * With no bytes, `to` is ignored. */
rt_status rt_write_notify(rt_endpoint *peer, rt_view from, rt_remote to, uint32_t value,
                          const rt_call *call);
rt_status rt_wait_notify(rt_transport *transport, rt_endpoint *from, const rt_call *call,
                         rt_arrival *arrival);

/* Complete means that `from` may be reused, and that the message will arrive even if the sender
 * closes or calls exit() next. A large message waits for its receive, and on ucx any needs its
 * receiver running. */
rt_status rt_send(rt_endpoint *peer, rt_view from, const rt_call *call);

/* Takes the next message. If it is longer than `to`, the call fails with RT_TRUNCATED, writes
 * nothing but `arrival`, and leaves the message for the next receive. `arrival` may be NULL.
 *
 * A receive from anyone is tied to a message of up to RT_SHORT_MESSAGE_BYTES only once that has
 * wholly arrived, so a sender that stalls in the middle of one holds up nobody else's. A longer
 * message, or one for a receive that names its sender, is matched as soon as it begins. */
#define RT_SHORT_MESSAGE_BYTES 65536
rt_status rt_recv(rt_transport *transport, rt_endpoint *from, rt_view to, const rt_call *call,
                  rt_arrival *arrival);

#ifdef __cplusplus
}
#endif

#endif
