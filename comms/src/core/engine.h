/* The progress engine. Calls are resumable state machines, and whichever thread waits for one
 * drives all of its communicator's; the background thread does so when nobody waits. */
#ifndef MC_CORE_ENGINE_H
#define MC_CORE_ENGINE_H

#include "api/comm/comm.h"

typedef enum mc_transfer_kind {
    MC_TRANSFER_PUT,
    MC_TRANSFER_GET,
    MC_TRANSFER_SIGNAL
} mc_transfer_kind;

/* A call of the transport, which wakes the communicator when it ends. */
typedef struct mc_window_call {
    rt_request *request;
    const mc_host *host;
    atomic_bool is_ending;
} mc_window_call;

/* A call on a window. A signal becomes a batch of one message once its turn has come. */
typedef struct mc_transfer {
    mc_transfer_kind kind;
    mc_window *window;
    int peer;
    void *buffer;
    mc_type type;
    size_t bytes, offset;
    mc_window_call call;
    int64_t blame_at; /* once it has failed because of its peer */
    mc_part *part;
} mc_transfer;

/* A blocking call keeps its request on the stack. */
struct mc_request {
    rt_list node;
    mc_comm *comm;
    _Atomic mc_status status; /* MC_PENDING until the caller may have its buffers back */
    mc_error *error;          /* the communicator's, or its own on the heap */
    mc_status outcome;
    double timeout;
    int64_t deadline; /* 0 until the clock is first read, which a quick call never does */

    bool asynchronous;
    atomic_uint references;
    mc_callback callback;
    void *context;
    mc_entry entry;

    union {
        mc_exchange exchange;
        mc_transfer transfer;
        struct {
            mc_part *parts;
            size_t count, unfinished;
        } batch;
    };
};

/* ---- submit.c. Arguments are checked already, `call` is not NULL, and no lock is held. ---- */

mc_status mc_submit_exchange(mc_comm *comm, mc_exchange *exchange, const mc_call *call);
mc_status mc_submit_batch(mc_comm *comm, const mc_message *messages, size_t count,
                          const mc_call *call);

mc_status mc_submit_transfer(mc_comm *comm, const mc_transfer *transfer, const mc_call *call);

/* The same, without hooks. */
mc_status mc_run_exchange(mc_comm *comm, mc_exchange *exchange, const mc_call *call);
mc_status mc_run_batch(mc_comm *comm, const mc_message *messages, size_t count,
                       const mc_call *call);
mc_status mc_run_transfer(mc_comm *comm, const mc_transfer *transfer, const mc_call *call);

/* Puts a new asynchronous request, with `extra` bytes behind it, on `queue`. If that succeeds, the
 * caller holds the lock, and must describe the request before letting it go. */
mc_status mc_engine_admit(mc_comm *comm, rt_list *queue, const mc_call *call, size_t extra,
                          mc_request **request);

/* Starts messages for a request that is on the list of batches. `parts` outlive it. Returns the
 * bytes of the longest. The caller holds the lock. */
size_t mc_start_parts(mc_request *request, mc_part *parts, const mc_message *messages,
                      size_t count);

/* ---- persistent.c ---- */

mc_status mc_record_exchange(mc_comm *comm, const mc_exchange *exchange, const mc_call *call);

/* Copies an exchange, and its spans into `spans`: room for mc_exchange_spans of them. */
void mc_copy_exchange(const mc_comm *comm, mc_exchange *to, const mc_exchange *from,
                      mc_span *spans);

static inline size_t mc_exchange_spans(const mc_comm *comm, const mc_exchange *exchange) {
    return exchange->variable ? 2 * (size_t)comm->size : 0;
}

/* ---- progress.c. The caller holds the communicator's lock. ---- */

/* Does a bounded amount of work, and returns whether there was any. With `drain`, it also takes
 * messages that no receive awaits, lest their sender wait for room while this rank sleeps. */
bool mc_engine_progress(mc_comm *comm, bool drain);

static inline bool mc_engine_has_calls(const mc_comm *comm) {
    return !rt_list_empty(&comm->collectives) || !rt_list_empty(&comm->batches) ||
           !rt_list_empty(&comm->transfers) || !rt_list_empty(&comm->device_calls);
}

static inline mc_request *mc_request_at(const rt_list *node) {
    return RT_CONTAINER(node, mc_request, node);
}

/* Gives the request an error that leaves the communicator intact, unless it has one. */
void mc_engine_fail_alone(mc_request *request, const mc_error *error);

/* Takes the request off its list and ends it, with request->outcome. */
void mc_engine_complete(mc_request *request);

void mc_engine_part_done(mc_part *part, const mc_error *error);

/* Runs the callbacks that are due, releasing the lock around each. Returns whether any were. */
bool mc_engine_run_callbacks(mc_comm *comm);

/* Whether this thread is inside the request's callback, or with NULL inside any. */
bool mc_engine_in_callback(const mc_request *request);

/* ---- tick.c ---- */

/* Looks at the streams of device calls, and every so often for deadlines, dead peers and
 * disagreements. The caller holds the lock. */
void mc_engine_tick(mc_comm *comm, int64_t now);

/* ---- wait.c ---- */

/* Drives progress until the request completes, or until `until`. The caller holds the lock. */
void mc_engine_wait(mc_comm *comm, mc_request *request, int64_t until);

/* ---- request.c ---- */

/* The status of a request, with this thread's last error set if it failed. */
mc_status mc_request_result(const mc_request *request);

void mc_request_forget_error(mc_request *request);

#endif
