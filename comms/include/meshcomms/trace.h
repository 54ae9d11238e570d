/* Watching a communicator: its flight recorder, counters and hooks, and the log. The rules at the
 * top of comms.h hold here too. Every function is local, and works on a broken communicator. */
#ifndef MESHCOMMS_TRACE_H
#define MESHCOMMS_TRACE_H

#include <meshcomms/comms.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The flight recorder ----
 *
 * Every communicator remembers this rank's last MC_RECORDED_CALLS calls, and those that are
 * pending. A dump is a JSON file of them, which meshcomms-trace merges with the other ranks'. While
 * MESHCOMMS_TRACE_DIR names a folder, a dump is written there when the communicator breaks, before
 * any call returns that error, and when the process receives MESHCOMMS_TRACE_SIGNAL. */

#define MC_RECORDED_CALLS 256

/* Writes this rank's dump into `folder`, or with NULL into MESHCOMMS_TRACE_DIR, in place of its
 * earlier one there. A missing folder is created. Other threads may be blocked in calls. */
mc_status mc_comm_dump(mc_comm *comm, const char *folder);

/* Dumps also give each rank's global rank: by default its own number, or in a child of a split or a
 * shrink, its global rank in the parent. This replaces them with a copy of `ranks`, which has a
 * number of 0 or more for each rank; NULL gives each its own number. Later children inherit them.
 */
mc_status mc_comm_set_global_ranks(mc_comm *comm, const int *ranks);

/* ---- Counters ---- */

/* Totals since the communicator was created. Refused calls do not count. */
typedef struct mc_counters {
    size_t size;           /* sizeof(mc_counters), set by the caller */
    uint64_t calls;        /* of every kind; a batch is one */
    uint64_t collectives;  /* those of them that are collectives */
    uint64_t failures;     /* those of them that ended in an error */
    uint64_t input_bytes;  /* in the buffers that they were given to read */
    uint64_t output_bytes; /* and to write */
    double waited;         /* seconds in which they stood still, waiting for any peer */
} mc_counters;

mc_status mc_comm_counters(mc_comm *comm, mc_counters *counters);

/* Stores in seconds[r] how long calls have stood still waiting for rank r; `capacity` is at least
 * the number of ranks. A wait for several ranks counts for each, and one of under 0.1 ms, or
 * in which this rank has no core, may go uncounted. Across hosts, a rank may wait for a peer that
 * only passes a delay on. */
mc_status mc_comm_waits(mc_comm *comm, double *seconds, size_t capacity);

/* The name of the process's traffic counter number `index`, or NULL past the last. Its value goes
 * to `value`, unless that is NULL. "copied_bytes" is the payload that the processor copied on its
 * way to or from a network. The others count payload by provider and by NIC, as "tcp.sent_bytes"
 * and "verbs.mlx5_0:1.read_bytes" do. They only grow, and a NIC's appear when it is opened. */
const char *mc_counter_at(size_t index, uint64_t *value);

/* ---- Hooks ---- */

/* Elements that lie together. */
typedef struct mc_event_buffer {
    const void *data;
    size_t count;
    size_t offset; /* of `data`, in elements from the pointer that the caller passed */
    mc_type type;
    int peer; /* of a message, a transfer, or a block of a variable-count form; otherwise -1 */
} mc_event_buffer;

/* A call, as its hooks see it. It is valid until the hook returns. Later releases may add fields.
 */
typedef struct mc_event {
    size_t size; /* sizeof(mc_event) */
    mc_comm *comm;
    const char *function; /* without "mc_", such as "all_reduce"; for mc_start, the recorded one.
                             A batch of one message counts as a send or a recv */
    uint64_t id;          /* the same before and after, and unique on this communicator */
    uint64_t collective;  /* its number among the collectives, from 1, as in errors; otherwise 0 */
    int peer;             /* the root or the peer; -1 if there is none, or no single one */
    int tag;              /* of a send or a receive; otherwise -1 */
    int op;               /* the mc_op of a reduction; otherwise -1 */
    int asynchronous;     /* 1 if it has a request or a callback */
    /* What it reads and what it writes on this rank, without gaps and empty buffers. */
    const mc_event_buffer *inputs, *outputs;
    size_t input_count, output_count;
    /* With MC_MEMORY_DEVICE, the buffers can be read only in the order of this stream. */
    void *stream;
    mc_memory_kind memory;
} mc_event;

/* Any function may be NULL. They run with no lock held, on any thread, and perhaps on several at
 * once. They may call the library, but must not destroy a communicator, or make a collective on
 * their own. A call whose arguments are refused runs none. */
typedef struct mc_hooks {
    size_t size; /* sizeof(mc_hooks) */
    void *context;
    /* On the caller's thread, before the call has read or sent anything. To fail the call, use
     * mc_comm_abort: every rank's error then names this one, and gives the reason. */
    void (*before)(void *context, const mc_event *event);
    /* Once for each `before`, with the call's result: before the call returns, or before its
     * callback runs and its request completes. On an error, mc_last_error() describes it. */
    void (*after)(void *context, const mc_event *event, mc_status status);
    /* Once, when this rank finds the communicator broken or aborted: in mc_comm_abort, in the first
     * call to fail, or at the latest in mc_comm_destroy. mc_last_error() describes the error. */
    void (*broken)(void *context, mc_comm *comm, mc_status status);
    /* Once, when the hooks have been removed or the communicator destroyed, and none of the others
     * is running or still due. `context` must stay valid until then. */
    void (*release)(void *context);
} mc_hooks;

/* Adds hooks to the calls that begin from now on: collectives, messages and window transfers.
 * `before` and `broken` run in the order of adding, and `after` in reverse. A child communicator
 * inherits none. `id`, if not NULL, receives what removes them. On an error, nothing runs. */
mc_status mc_comm_add_hooks(mc_comm *comm, const mc_hooks *hooks, uint64_t *id);

/* Never waits, so a hook may use it. Calls that have begun still run their `after`. */
mc_status mc_comm_remove_hooks(mc_comm *comm, uint64_t id);

/* Turns the NaN check on or off on this rank; MESHCOMMS_CHECK_NAN is the default. It is a `before`
 * hook that reads each call's floating-point inputs. On a NaN it aborts the communicator, so that
 * every rank gets MC_ABORTED, naming this rank, the call and the element. Infinities pass.
 * For a device call it waits for the stream and copies the inputs out, unless that is captured. */
mc_status mc_comm_check_nan(mc_comm *comm, int on);

/* ---- The log ---- */

typedef enum mc_log_level {
    MC_LOG_ERROR = 1,
    MC_LOG_WARN = 2,
    MC_LOG_INFO = 3,
    MC_LOG_DEBUG = 4
} mc_log_level;

/* Gets one line at a time, without a newline, on any thread. Locks may be held, so it must not
 * call the library, or wait for a thread that does. */
typedef void (*mc_log_sink)(void *context, mc_log_level level, const char *line);

/* Sends the log of every meshcomms library to `sink`, in place of any earlier one, which is not
 * running once this has returned. NULL restores standard error. MESHCOMMS_LOG chooses the level. */
void mc_set_log_sink(mc_log_sink sink, void *context);

#ifdef __cplusplus
}
#endif

#endif
