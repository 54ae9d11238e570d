/* meshcomms: collectives and messages among the ranks of a communicator.
 *
 * Rules for every function:
 * - A function that can fail returns an mc_status, and mc_last_error() then says why. The library
 *   never aborts, exits or prints, except through its log.
 * - Counts and displacements are in elements. Buffers need no alignment, and may be NULL when
 *   nothing is read from or written to them.
 * - An option struct starts with its own size. Zero means "default" in every other field, and a
 *   NULL pointer means "all defaults". A struct from a newer header is accepted if the fields
 *   that this library does not know are zero.
 * - Everything is thread-safe, except that nothing may use a handle during or after the call that
 *   destroys it. Collectives run in the order in which they were called on their communicator,
 *   and that order must be the same on every rank.
 * - A call refused with MC_INVALID_ARGUMENT or MC_NOT_SUPPORTED did not happen: nothing was sent
 *   or written, and the communicator is as it was.
 * - Any other failure of a collective is sticky. It breaks the communicator on every rank: pending
 *   and later calls fail with the first error. mc_comm_shrink is the way to go on.
 * - Once a call has completed, even in an error, nobody writes to its buffers, and no peer succeeds
 *   with data read from them later. After an error, the contents of its outputs are unspecified.
 * - After fork(), the child may create communicators, but not use its parent's.
 * "Device memory", below, says what differs for buffers on a device. */
#ifndef MESHCOMMS_COMMS_H
#define MESHCOMMS_COMMS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

typedef enum mc_status {
    MC_OK = 0,
    MC_PENDING = 1, /* not an error: the request has not completed yet */
    MC_INVALID_ARGUMENT = 2,
    MC_NOT_SUPPORTED = 3,
    MC_OUT_OF_MEMORY = 4,
    MC_SYSTEM_ERROR = 5,
    MC_TIMEOUT = 6,
    MC_ABORTED = 7,
    MC_PEER_FAILED = 8, /* a rank died, or destroyed the communicator while it was needed */
    MC_MISMATCH = 9,    /* ranks disagree about a call */
    MC_TRUNCATED = 10,  /* a message is longer than the receive that matched it */
    MC_NOT_FOUND = 13,  /* there is no such checkpoint, or it lacks a name */
    MC_DAMAGED = 14     /* a file of a checkpoint is missing, cut short, changed or malformed */
} mc_status;

/* The enumerator's name, such as "MC_TIMEOUT". Never NULL. */
const char *mc_status_name(mc_status status);

/* The message of the last error returned to this thread, valid until its next call. Never NULL. */
const char *mc_last_error(void);

/* The ranks that this thread's last error blames, in increasing order: those that died, aborted,
 * were awaited at the deadline, or are the minority in a mismatch (on a tie, the ranks that differ
 * from the lowest). Stores up to `capacity` of them, and returns how many there are. */
size_t mc_last_culprits(int *ranks, size_t capacity);

/* The library's version, as "major.minor.patch". */
const char *mc_version(void);

/* The kernels that a communicator created now would use: "avx512", "avx2" or "portable".
 * Fails if a setting is malformed, or MESHCOMMS_ISA asks for what this processor lacks. */
mc_status mc_instruction_set(const char **name);

/* ---- Types and operators ---- */

typedef enum mc_type {
    MC_BOOL = 0, /* one byte; any non-zero byte is true, and reductions write 0 or 1 */
    MC_INT8 = 1,
    MC_UINT8 = 2,
    MC_INT16 = 3,
    MC_UINT16 = 4,
    MC_INT32 = 5,
    MC_UINT32 = 6,
    MC_INT64 = 7,
    MC_UINT64 = 8,
    MC_FLOAT16 = 9,
    MC_BFLOAT16 = 10,
    MC_FLOAT32 = 11,
    MC_FLOAT64 = 12,
    MC_FLOAT8_E4M3 = 13, /* no infinities: a result past 448 saturates */
    MC_FLOAT8_E5M2 = 14  /* overflows to infinity, like the wider types */
} mc_type;

/* Within a host, a reduction folds its inputs in rank order: ((x0 op x1) op x2) and so on, rounding
 * to nearest even and keeping denormals whatever the caller's floating-point mode. Types narrower
 * than float32 are folded in float32 and rounded once. Integers wrap.
 *
 * The results of H hosts, in the order of their lowest ranks, are then combined in pairs, and
 * rounded to the type each time: first hosts 0 and 1, 2 and 3 and so on, until a power of two of
 * values is left, and then neighbours, level by level. MC_AVG and MC_PREMUL_SUM stay in the type of
 * the fold throughout, and round once.
 *
 * So with the same placement of ranks, an element's result depends on that element's inputs alone
 * (NaN payloads aside), and is the same on every rank. */
typedef enum mc_op {
    MC_SUM = 0,  /* on MC_BOOL: or */
    MC_PROD = 1, /* on MC_BOOL: and */
    MC_MIN = 2,  /* a NaN wins, and -0 is less than +0 */
    MC_MAX = 3,
    MC_AVG = 4, /* the sum divided by the rank count. Integers: the exact sum, which never wraps,
                   divided toward zero. Not for MC_BOOL */
    MC_AND = 5, /* bitwise on integers, logical on MC_BOOL; not for floating types */
    MC_OR = 6,
    MC_XOR = 7,
    MC_PREMUL_SUM = 8 /* the sum of each rank's input times that rank's mc_call.factor. The factor
                         and each product are rounded to the type of the fold. Not for MC_BOOL */
} mc_op;

/* The bytes in one element, or 0 for an unknown type. */
size_t mc_type_size(mc_type type);

/* Lower-case names, such as "float32" and "sum", or "unknown". Never NULL. */
const char *mc_type_name(mc_type type);
const char *mc_op_name(mc_op op);

/* ---- Memory ---- */

/* Allocates zeroed, page-aligned memory that peers reach without a copy, on this host or by RDMA.
 * A local call: the buffer serves every communicator, and may outlive them. Any mix of such and
 * ordinary buffers works in any call. A forked child shares these bytes with its parent. Zero bytes
 * give NULL. */
mc_status mc_mem_alloc(size_t bytes, void **buffer);

/* Keeps the stores of children that are forked from now on out of this buffer from mc_mem_alloc: a
 * child gets its own copy of each page that it writes to. It shares the other pages still. */
mc_status mc_mem_private_on_fork(void *buffer);

/* Frees a buffer. One that a pending call, a window or mc_mem_register uses is refused with
 * MC_INVALID_ARGUMENT, and stays as it is. A persistent call that was recorded on it refuses to
 * start from then on. NULL is fine; an unknown pointer is an error. */
mc_status mc_mem_free(void *buffer);

/* Like mc_mem_alloc and then mc_mem_private_on_fork, for a framework's allocator, which asks for
 * the same sizes again and again. It reuses a freed buffer of exactly this size, without zeroing
 * it. The process has one pool, which holds at most 1.5 times the most bytes that were in use at
 * once. A forked child starts with an empty one. Free the buffer only with mc_mem_pool_free. */
mc_status mc_mem_pool_alloc(size_t bytes, void **buffer);

/* Returns a buffer to the pool. No call or window may still use it, and that is not checked. Any
 * pointer that is not the pool's is passed to mc_mem_free. */
mc_status mc_mem_pool_free(void *buffer);

/* Frees the pool's idle buffers. Until the next allocation, it keeps no others either. */
void mc_mem_pool_trim(void);

typedef struct mc_registration mc_registration;

/* Lets RDMA reach the caller's host memory where it lies, without a copy on this side. A local
 * call, which serves every communicator and subscriber, and any call whose bytes lie within the
 * range. Ranges may overlap. The memory is pinned at its first long transfer by RDMA; if the
 * locked-memory limit forbids that, it goes on being copied. Until it is deregistered, it must keep
 * its pages: it must not be freed, remapped, or discarded by madvise(). Memory from mc_mem_alloc,
 * of a window or of a persistent call needs none of this. Zero bytes give NULL. */
mc_status mc_mem_register(void *buffer, size_t bytes, mc_registration **registration);

/* While a pending call uses any of its bytes, this is refused with MC_INVALID_ARGUMENT, and the
 * registration stays. NULL is fine. */
mc_status mc_mem_deregister(mc_registration *registration);

/* ---- Per-call options, and requests ---- */

typedef struct mc_request mc_request;
typedef struct mc_persistent mc_persistent;

typedef enum mc_memory_kind {
    MC_MEMORY_HOST = 0,
    MC_MEMORY_DEVICE = 1 /* see "Device memory" */
} mc_memory_kind;

/* Runs once when a call completes, on any thread, possibly before the call has returned, and with
 * no lock held. Its request completes once it has returned. On an error, mc_last_error() describes
 * it. It may make further calls, but must not shrink or destroy a communicator; while it runs,
 * background progress may stand still. */
typedef void (*mc_callback)(void *context, mc_status status);

/* A call blocks unless `request` or `callback` is set. Otherwise it returns MC_OK once it has been
 * accepted, and completes whether or not anyone waits for it; if it is refused (the communicator
 * may be broken already), no request is made and no callback runs. Its buffers belong to the
 * library until it completes, but this struct and arrays of counts or messages are copied. */
typedef struct mc_call {
    size_t size;          /* sizeof(mc_call) */
    mc_request **request; /* receives a request, which the caller must free */
    double timeout;       /* seconds; 0: the communicator's */
    const double *factor; /* for MC_PREMUL_SUM. Integer types need a whole number, at most 2^53 */
    mc_callback callback;
    void *context; /* passed to `callback` */
    void *stream;  /* for MC_MEMORY_DEVICE: a cudaStream_t, where NULL is valid; otherwise unused */
    mc_memory_kind memory;
    uint32_t reserved; /* zero */
    /* For collectives only. The call is checked and recorded here for mc_start, instead of made.
     * That is local, and excludes `request` and `callback`. */
    mc_persistent **persistent;
} mc_call;

/* Makes a recorded call, on the same buffers with their present contents. It may be started any
 * number of times, while its communicator lives, and peers may make the same call either way.
 * From one start to the next, its buffers must keep their pages, as under mc_mem_register.
 * Of `call`, the request, callback and timeout count; a timeout of 0 keeps the recorded one.
 * A device call runs on the recorded stream, or if `call` has MC_MEMORY_DEVICE, on that one's. */
mc_status mc_start(mc_persistent *persistent, const mc_call *call);

/* Makes `count` calls that were recorded on one communicator's device memory as one call: one group
 * of NCCL, with one comparison between the ranks. Every rank must start the same list. They run at
 * once, so none may write what another uses. It is otherwise mc_start of the first, and with a
 * count of 1 no different. Errors, hooks and dumps call it "coalesced". */
mc_status mc_start_all(mc_persistent *const *all, size_t count, const mc_call *call);

/* Calls that were started go on. NULL is fine. */
void mc_persistent_free(mc_persistent *persistent);

/* Each returns the call's own result once it has completed, as often as asked, with its message in
 * mc_last_error(). Until then, mc_request_test returns MC_PENDING at once, and mc_request_wait_for
 * after `seconds`; the call goes on. A request may outlive its communicator. */
mc_status mc_request_test(mc_request *request);
mc_status mc_request_wait(mc_request *request);
mc_status mc_request_wait_for(mc_request *request, double seconds);

/* Releases the handle. A call that is still pending goes on. NULL is fine. */
void mc_request_free(mc_request *request);

/* ---- Communicators ---- */

typedef struct mc_comm mc_comm;

#define MC_MAX_NAME 63 /* bytes in a communicator's name */
#define MC_MAX_RANKS 16384
#define MC_MAX_RANKS_PER_HOST 1024

typedef struct mc_comm_options {
    size_t size;      /* sizeof(mc_comm_options) */
    const char *name; /* shown in errors; the same on every rank. Default: "world", or for a split
                         its parent's name and its color */
    double timeout;   /* seconds, for creation and for each call; INFINITY: none.
                         Default: MESHCOMMS_TIMEOUT, or for a split its parent's */
    size_t quorum;    /* only for mc_comm_shrink across hosts: this many ranks may go on, though
                         they are no majority. Default: only a majority may */
} mc_comm_options;

/* A key-value store through which ranks find each other. It is used only while a communicator is
 * being created, from the creating thread. Keys include the communicator's name, so creations that
 * overlap in time need different names. Values left by earlier communicators do no harm. */
typedef struct mc_store {
    size_t size; /* sizeof(mc_store) */
    void *context;
    /* Stores `bytes` bytes under `key`, in place of any earlier value. */
    mc_status (*set)(void *context, const char *key, const void *value, size_t bytes);
    /* Copies up to `capacity` bytes of the value, and stores its full length in `bytes`. While the
     * key has no value, it returns MC_TIMEOUT, at once or after at most `timeout` seconds. */
    mc_status (*get)(void *context, const char *key, double timeout, void *value, size_t capacity,
                     size_t *bytes);
} mc_store;

/* Joins rank `rank` of `size` to a communicator; returns when all have joined. The ranks may be
 * processes or threads, in any mix, on any hosts. */
mc_status mc_comm_create(const mc_store *store, int rank, int size, const mc_comm_options *options,
                         mc_comm **comm);

/* Creates a communicator of the processes that a launcher such as meshcomms-run started, one rank
 * each. Without a launcher, it has one rank. */
mc_status mc_comm_from_env(const mc_comm_options *options, mc_comm **comm);

/* Creates all `size` ranks of a communicator in this process, into comms[0] to comms[size - 1].
 * Give each its own thread, or drive several from one thread with asynchronous calls. */
mc_status mc_comm_create_local(int size, const mc_comm_options *options, mc_comm **comms);

/* The built-in store of this process's job, with the process's place in the job, for programs that
 * run several ranks in each process. The store is thread-safe. Process 0 serves it, and so must
 * keep it open until its own mc_comm_create calls have returned. */
mc_status mc_store_from_env(mc_store **store, int *process, int *processes);
void mc_store_close(mc_store *store);

/* A handle lets a rank create communicators with no store, so that ranks can leave and join: the
 * caller passes the handles' texts around by any means. Each rank needs its own, and may use it for
 * any number of communicators. It keeps this process listening, on the network too, and keeps the
 * values that MESHCOMMS_TRANSPORT, MESHCOMMS_ALGO and MESHCOMMS_JOB_SECRET have now. */
typedef struct mc_handle mc_handle;
mc_status mc_handle_create(mc_handle **handle);

/* Printable ASCII, valid until the handle is freed; "" for NULL. Without MESHCOMMS_JOB_SECRET,
 * whoever reads it can connect to this process, so pass it on as you would a password. */
const char *mc_handle_text(const mc_handle *handle);

/* Ends the creations that are under way with this handle, with MC_ABORTED on every rank that has
 * come. It returns at once, and does not affect later ones. NULL is fine. */
void mc_handle_abort(mc_handle *handle);

/* Communicators that were made with it go on. NULL is fine. */
void mc_handle_free(mc_handle *handle);

/* Creates a communicator of the `size` ranks whose handles have these texts, in this order, and
 * returns when all have joined. The text of `own` is among them. Every rank passes the same texts
 * and the same `id`; one that does not counts as absent. An id serves once with a handle, even if
 * that creation fails. A dead rank is named at once, and absent ones at the timeout. */
mc_status mc_comm_create_from_handles(mc_handle *own, const char *const *handles, int size,
                                      uint64_t id, const mc_comm_options *options, mc_comm **comm);

#define MC_NO_COLOR (-1)

/* A blocking collective: ranks with the same `color` (0 or more) form a new communicator, ordered
 * by `key` and then by their rank in `comm`. MC_NO_COLOR joins none, and gives NULL. A child is
 * independent of its parent: either may break, or be destroyed, first. (But if one breaks while a
 * peer on another host stalls in mid-transfer for over a second, both lose that peer.) */
mc_status mc_comm_split(mc_comm *comm, int color, int key, const mc_comm_options *options,
                        mc_comm **child);

/* Creates a child of the `size` ranks of `parent` in `ranks`, in that order. Only they call it,
 * with the same list and `tag`, and it returns when all have. It is no collective of `parent`,
 * which may be busy or broken, and which a failure leaves as it is. Creations of one list that
 * overlap in time need different tags, and so does another try after a failure. Errors name ranks
 * of the child. The name defaults to the parent's and the tag; the rest is as for a split. */
mc_status mc_comm_create_group(mc_comm *parent, const int *ranks, int size, uint64_t tag,
                               const mc_comm_options *options, mc_comm **child);

/* The survivors of a failure form a new communicator, in their old order. Each calls this once, and
 * it blocks. It needs no store and no particular rank, and more ranks may fail meanwhile. It breaks
 * `comm`, if that is not broken yet; destroy `comm` afterwards. The name defaults to `comm`'s.
 *
 * A rank is left out if it has died or destroyed `comm`, if it is one of the `count` ranks in
 * `excluded`, or if it stays silent for the timeout. Pass the culprits of the error, so that nobody
 * waits for a rank that has stopped. If the lists differ, the ranks still agree: one list decides.
 *
 * Every rank that succeeds gets the same members. One that failed at the last moment may be among
 * them: then a call on the child fails, and the child can be shrunk in turn. A rank that is left
 * out gets MC_ABORTED.
 *
 * At most one group goes on. Across hosts, ranks that are silent or refuse connections may have
 * gone on by themselves, so more than half of `comm` must take part, or half with rank 0; fewer get
 * MC_TIMEOUT. If each of them sets `quorum` in its options, that many are enough, and the caller
 * must make sure that the rest have ended. On one host, any number may go on. */
mc_status mc_comm_shrink(mc_comm *comm, const int *excluded, size_t count,
                         const mc_comm_options *options, mc_comm **child);

/* Breaks the communicator on every rank with MC_ABORTED, unless it is broken already, and ends this
 * rank's mc_comm_shrink or mc_comm_create_group if one is under way. It returns at once, from any
 * thread, with no help from peers. `reason`, if not NULL, appears in the errors. */
mc_status mc_comm_abort(mc_comm *comm, const char *reason);

/* Sets this rank's timeout for the calls, and the children, that it starts from now on. `seconds`
 * is above 0, or INFINITY for none. */
mc_status mc_comm_set_timeout(mc_comm *comm, double seconds);

/* MC_OK, or the error that broke the communicator. */
mc_status mc_comm_status(mc_comm *comm);

/* Frees this rank's communicator; peers can still finish every call that this rank has completed.
 * If calls are pending, it aborts first. Its last packets to other hosts get 0.5 s to leave. It
 * waits for no peer, except that beyond 32 ranks some hand addresses over: see reliability.md. NULL
 * is fine. A process may also call exit() without this; after _exit() or a signal, what its kernel
 * had yet to send may be lost. */
mc_status mc_comm_destroy(mc_comm *comm);

/* For NULL these give -1, -1 and "". */
int mc_rank(const mc_comm *comm);
int mc_size(const mc_comm *comm);
const char *mc_comm_name(const mc_comm *comm);

/* The host of a rank: 0 for rank 0's, and counting up in the order of their lowest ranks. Ranks are
 * on one host if they share memory, so under MESHCOMMS_TRANSPORT=tcp, say, each has its own.
 * -1 for NULL or a bad rank. */
int mc_host_of(const mc_comm *comm, int rank);

/* What `rank` was in the communicator that this one was made from. -1 for NULL, a bad
 * rank, or a communicator that has no parent. */
int mc_parent_rank(const mc_comm *comm, int rank);

/* ---- Collectives ----
 *
 * Every rank must make the same call, with the same count, type, operator and root; otherwise calls
 * fail with MC_MISMATCH. A rank that only sends may complete first, and learn at a later call.
 * `in` and `out` must not overlap, except exactly as "in place" says. A buffer marked "root only"
 * is ignored elsewhere, with its counts and displacements. */

mc_status mc_barrier(mc_comm *comm, const mc_call *call);

/* In place: in == out. */
mc_status mc_all_reduce(mc_comm *comm, const void *in, void *out, size_t count, mc_type type,
                        mc_op op, const mc_call *call);

/* `out`: root only. In place: in == out. */
mc_status mc_reduce(mc_comm *comm, const void *in, void *out, size_t count, mc_type type, mc_op op,
                    int root, const mc_call *call);

/* `in`: root only. In place: in == out. */
mc_status mc_broadcast(mc_comm *comm, const void *in, void *out, size_t count, mc_type type,
                       int root, const mc_call *call);

/* `out` holds a block of `count` from each rank. In place: `in` is this rank's block of `out`. */
mc_status mc_all_gather(mc_comm *comm, const void *in, void *out, size_t count, mc_type type,
                        const mc_call *call);

/* `in` holds a block of `count` for each rank. In place: `out` is this rank's block of `in`. */
mc_status mc_reduce_scatter(mc_comm *comm, const void *in, void *out, size_t count, mc_type type,
                            mc_op op, const mc_call *call);

/* Both buffers hold a block of `count` for each rank. In place: in == out. */
mc_status mc_all_to_all(mc_comm *comm, const void *in, void *out, size_t count, mc_type type,
                        const mc_call *call);

/* Like mc_all_gather, with `out` root only. */
mc_status mc_gather(mc_comm *comm, const void *in, void *out, size_t count, mc_type type, int root,
                    const mc_call *call);

/* `in`, root only, holds a block of `count` for each rank. In place: `out` is the root's block. */
mc_status mc_scatter(mc_comm *comm, const void *in, void *out, size_t count, mc_type type, int root,
                     const mc_call *call);

/* The variable-count forms. Block r has counts[r] elements and starts at element displs[r]; NULL
 * displacements pack the blocks in rank order. Blocks that are written must not overlap each other,
 * and the gaps between them are left alone. Counts are checked pair by pair: what one rank sends to
 * another must be what that rank expects. The in-place rules are those above. */

/* `in` holds counts[rank] elements. */
mc_status mc_all_gather_v(mc_comm *comm, const void *in, void *out, const size_t *counts,
                          const size_t *displs, mc_type type, const mc_call *call);

/* `out` holds counts[rank] elements. */
mc_status mc_reduce_scatter_v(mc_comm *comm, const void *in, const size_t *counts,
                              const size_t *displs, void *out, mc_type type, mc_op op,
                              const mc_call *call);

/* In place: in == out, with the same counts and displacements on both sides. */
mc_status mc_all_to_all_v(mc_comm *comm, const void *in, const size_t *in_counts,
                          const size_t *in_displs, void *out, const size_t *out_counts,
                          const size_t *out_displs, mc_type type, const mc_call *call);

mc_status mc_gather_v(mc_comm *comm, const void *in, size_t in_count, void *out,
                      const size_t *out_counts, const size_t *out_displs, mc_type type, int root,
                      const mc_call *call);

mc_status mc_scatter_v(mc_comm *comm, const void *in, const size_t *in_counts,
                       const size_t *in_displs, void *out, size_t out_count, mc_type type, int root,
                       const mc_call *call);

/* ---- Messages ----
 *
 * A receive takes the earliest message that matches its source and tag, and a message goes to the
 * earliest receive that matches it. Tags are 0 or more. Messages are independent of collectives,
 * and a rank may send to itself.
 *
 * A send completes when its buffer may be reused. One of up to MC_BUFFERED_BYTES does not wait for
 * its receive, as long as fewer than MC_BUFFERED_MESSAGES earlier messages to that peer, of any
 * length, still await theirs. Any other send may.
 *
 * Three errors of a receive are its own, write nothing, and leave both the message and the
 * communicator intact: MC_TIMEOUT before any message matched, MC_TRUNCATED, and MC_MISMATCH (the
 * message has another type, or is shorter and there is no `info` to say so). Others are sticky. */

#define MC_ANY_SOURCE (-1)
#define MC_ANY_TAG (-1)
#define MC_BUFFERED_BYTES 64
#define MC_BUFFERED_MESSAGES 16

/* The message that a receive matched; filled by the time it completes, also on MC_TRUNCATED and
 * MC_MISMATCH. */
typedef struct mc_message_info {
    int source;
    int tag;
    size_t count; /* in the sender's type */
} mc_message_info;

mc_status mc_send(mc_comm *comm, const void *in, size_t count, mc_type type, int peer, int tag,
                  const mc_call *call);

/* `info` may be NULL. A receive from MC_ANY_SOURCE fails if it would have to wait although a rank
 * has died, or every other rank has left. To destroy the communicator or to call exit(0) is to
 * leave; so is any end of a rank on another host that this one has never heard from. */
mc_status mc_recv(mc_comm *comm, void *out, size_t count, mc_type type, int peer, int tag,
                  mc_message_info *info, const mc_call *call);

typedef enum mc_direction {
    MC_SEND = 1,
    MC_RECV = 2
} mc_direction;

typedef struct mc_message {
    mc_direction direction;
    mc_type type;
    void *buffer;
    size_t count;
    int peer;
    int tag;
    mc_message_info *info; /* receives only; may be NULL */
} mc_message;

/* Starts the sends in order and then the receives in order, and completes when all have, with the
 * first error if any. They progress together, so an exchange cannot deadlock. A buffer that
 * receives must not overlap another buffer of the batch. */
mc_status mc_batch(mc_comm *comm, const mc_message *messages, size_t count, const mc_call *call);

/* ---- Device memory ----
 *
 * With MC_MEMORY_DEVICE, a collective, send, receive or batch runs through NCCL, on the call's
 * stream. Its buffers are memory of the communicator's device (or managed memory), and a
 * reduction's are aligned to their type; arrays of counts, the factor and the like stay on the
 * host. Every rank that takes part must give the same memory kind. Host and device collectives
 * share one order. A host call refuses a device's memory, if CUDA was loaded by the time of the
 * process's latest device call or new communicator.
 *
 * Whenever such a call returns MC_OK, its work is on the stream: it sees what earlier work there
 * wrote, and later work sees its results. It is complete once the stream has run it, and the ranks
 * are known to agree on it. As on the host, it blocks until then unless it has a request or a
 * callback; to only enqueue a call, take a request and free it. The timeout runs from the call, so
 * it covers earlier work on the stream. NCCL runs a communicator's calls, messages too, in the
 * order in which they were made, whatever their streams, so one that is held up holds up the rest.
 * Each rank needs a thread of its own.
 *
 * On a stream that is being captured, a call is complete once it is captured and the ranks agree on
 * it. Replays are not watched or recorded, though breaking the communicator ends them.
 *
 * Of the promises made for host memory:
 * - Timeouts, abort, sticky errors and MC_MISMATCH hold, and a fault aborts NCCL on every rank. But
 *   the stream does not wait for the verdict: its later work may see the outputs of a call that
 *   then fails. So once an asynchronous or captured call may have failed, the process can save no
 *   checkpoint and publish no weights (MC_ABORTED) until it has destroyed that communicator.
 * - A rank must let its stream run its calls, and then destroy the communicator,
 *   before it exits; otherwise peers whose streams are over a second behind take it for dead.
 * - A failed call waits a second at most for its stream. If earlier work holds that up for longer,
 *   the call's buffers are free only in stream order.
 * - MC_SUM, MC_PROD and MC_AVG on float16, bfloat16, float32 and float64 are NCCL's, in its order
 *   and precision, unless `reproducible` is set; so may MC_PREMUL_SUM be, on the last three. Every
 * other reduction gives the bits that it gives on one host, wherever the ranks are.
 * - Messages between two ranks match in order. A tag other than 0, MC_ANY_TAG and MC_ANY_SOURCE are
 *   refused with MC_NOT_SUPPORTED. Counts and types must be equal, and every error is sticky. Any
 *   send may hold its stream until the receive runs, so an exchange needs a batch, as does a
 *   message to oneself.
 * - Windows take only host memory. */

/* Describes NCCL, CUDA and the devices of this process in one line, valid until this thread's next
 * call. Fails with MC_NOT_SUPPORTED, and the reason, wherever device calls would. */
mc_status mc_device_backend(const char **description);

typedef struct mc_device_options {
    size_t size;           /* sizeof(mc_device_options) */
    double timeout;        /* seconds; 0: the communicator's */
    uint32_t reproducible; /* 1: every reduction gives one host's bits. The same on every rank */
    uint32_t reserved;     /* zero */
} mc_device_options;

/* A blocking collective that binds this rank to a device, for good, and starts NCCL. If a rank
 * cannot use its device, all get that error, and the communicator is intact. Once attached, it is
 * a local call, which refuses another device or other options.
 *
 * Without it, a rank's first device call attaches, to the device of its buffers or else the
 * thread's current one. So that call, even a send, blocks until every rank has made one. It cannot
 * be captured. A child of a split or a shrink starts detached, and inherits `reproducible`.
 *
 * If the parent is attached and still exists, a child's NCCL is made from the parent's where NCCL
 * allows that. Device calls on the parent wait meanwhile, and if either breaks then, both do. */
mc_status mc_comm_attach_device(mc_comm *comm, int device, const mc_device_options *options);

/* The same, and starts NCCL with an ncclConfig_t of version 2.28 or later, unless that is NULL or
 * it is attached already. `blocking`, `splitShare` and `shrinkShare` are ignored. One that NCCL
 * refuses breaks the communicator. */
mc_status mc_comm_attach_device_with(mc_comm *comm, int device, const mc_device_options *options,
                                     const void *nccl_config);

/* A blocking collective of `parent`, which is attached, that attaches children of it to the same
 * devices with one ncclCommSplit. Each rank passes a child that is still detached, or NULL, and all
 * ranks of a child pass that one. If the parent is broken, or has device calls that have not run,
 * the children start NCCL anew instead. The rest is as above. */
mc_status mc_comm_attach_children(mc_comm *parent, mc_comm *child, const mc_device_options *options,
                                  const void *nccl_config);

/* ncclMemAlloc and ncclMemFree: device memory that suits every kind of registration. Zero bytes
 * give NULL, and NULL may be freed. Deregister it first. Freeing waits for the device. */
mc_status mc_device_mem_alloc(int device, size_t bytes, void **buffer);
mc_status mc_device_mem_free(void *buffer);

#define MC_REGISTER_SYMMETRIC 1

/* Registers device memory with an attached communicator's NCCL, which can then use it without a
 * copy. By NCCL's rule, in each call either all ranks' buffers are registered, or none. The memory
 * must stay until it is deregistered, or the communicator is destroyed.
 *
 * With `flags` of 0 it is a local call. With MC_REGISTER_SYMMETRIC it is a blocking collective that
 * makes a window of NCCL's: each rank gives as many bytes from mc_device_mem_alloc, aligned to
 * 4096, and in later calls the same offsets into them. Before NCCL 2.29.7 it makes none, but
 * registers the buffer all the same. A failure of NCCL is sticky either way. */
mc_status mc_comm_register(mc_comm *comm, void *buffer, size_t bytes, uint32_t flags);

/* A local call, which first waits until the streams have run this communicator's calls. Destroy the
 * graphs that use the buffer before it. If the communicator is broken, it returns that error, and
 * the buffer stays registered. */
mc_status mc_comm_deregister(mc_comm *comm, void *buffer);

/* For a program whose allocator caches device memory. When there is none left for a call's scratch
 * memory, `reclaim` is called, on that call's thread, before a second try. It may not call this
 * library. One for the process; NULL: none. */
void mc_set_device_memory_reclaimer(void (*reclaim)(void));

/* The device's number; -1 for NULL, or if it is not attached. */
int mc_comm_device(const mc_comm *comm);

/* ---- Windows ----
 *
 * A window exposes a buffer of each rank to the others' puts and gets, in which its owner's program
 * takes no part. It stays exposed until its owner frees it, even once the communicator has broken.
 * Failures are sticky, except a wait for a signal that times out. */

typedef struct mc_window mc_window;

/* A blocking collective. Sizes may differ between ranks, and may be 0. Memory from mc_mem_alloc is
 * the fastest within a host. */
mc_status mc_window_create(mc_comm *comm, void *buffer, size_t bytes, mc_window **window);

/* A blocking collective, so that every rank's earlier puts and gets end first; on a broken
 * communicator it is local, and returns that error. Either way the handle is then gone, and nobody
 * reaches the buffer, with one exception: if a peer on this host stays stopped in the middle of a
 * put for MESHCOMMS_TIMEOUT, the call fails with MC_SYSTEM_ERROR, and the buffer must be kept.
 * Destroying a communicator frees its windows too. NULL is fine. */
mc_status mc_window_free(mc_window *window);

/* The bytes that `peer` exposes; 0 for NULL or a bad rank. */
size_t mc_window_bytes(const mc_window *window, int peer);

/* Each copies to or from the peer's buffer, from its element `offset` on. A put is complete when it
 * is visible at the peer. Transfers that are pending together may happen in any order. */
mc_status mc_put(mc_window *window, const void *in, size_t count, mc_type type, int peer,
                 size_t offset, const mc_call *call);
mc_status mc_get(mc_window *window, void *out, size_t count, mc_type type, int peer, size_t offset,
                 const mc_call *call);

/* A signal reaches the peer after all of this rank's earlier puts and gets with it on this window,
 * pending ones too. Each wait takes one signal. Signals are buffered like short messages. */
mc_status mc_signal(mc_window *window, int peer, const mc_call *call);
mc_status mc_wait_signal(mc_window *window, int peer, const mc_call *call);

/* A pointer to the peer's buffer, for loads and stores until the window is freed. The peer must be
 * this rank, or on this host with a buffer from mc_mem_alloc; otherwise MC_NOT_SUPPORTED. */
mc_status mc_window_map(mc_window *window, int peer, void **pointer);

#ifdef __cplusplus
}
#endif

#endif
