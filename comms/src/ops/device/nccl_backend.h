/* All that comms asks of NCCL, once mc_backend.load(true) has succeeded. A failure sets this
 * thread's last error. */
#ifndef MC_OPS_DEVICE_NCCL_BACKEND_H
#define MC_OPS_DEVICE_NCCL_BACKEND_H

#include "leaves/gpu/backend.h"

#define MC_NCCL_ID_BYTES 128

struct mc_exchange;
struct ncclx_call;
typedef struct mc_nccl mc_nccl;

/* A buffer that is registered with NCCL. */
typedef struct mc_nccl_buffer {
    struct mc_nccl_buffer *next;
    void *data;
    size_t bytes;
    bool is_symmetric;
    void *handle, *window; /* NCCL's: at most one of them */
} mc_nccl_buffer;

/* Collectives, or else a batch of messages. */
typedef struct mc_work {
    const struct mc_exchange *exchange;
    const mc_message *messages;
    size_t count;                 /* of either */
    mc_nccl_buffer *registration; /* if not NULL, the collective only describes making this */
    void *stream;
    bool is_reproducible;
} mc_work;

/* The index of the rank's next send to itself, or receive from itself; or `count`. */
static inline size_t mc_next_own_message(const mc_message *messages, size_t count, size_t from,
                                         mc_direction direction, int rank) {
    while (from < count && (messages[from].peer != rank || messages[from].direction != direction))
        from++;
    return from;
}

/* Two points of a stream, around some work. Each is made when it is first needed. */
typedef struct mc_gpu_events {
    mc_gpu_event *before, *after;
} mc_gpu_events;

typedef struct mc_launch_result {
    bool has_events; /* false if it was captured, or the events could not be set */
    bool is_captured;
    bool failed_in_nccl; /* which is often only the effect of a peer's fault */
} mc_launch_result;

/* NCCL's communicator of a parent, while one thread has it to itself. */
typedef struct mc_nccl_loan mc_nccl_loan;

/* How to start NCCL: from an id, or else from a parent. */
typedef struct mc_nccl_origin {
    int rank, size, device;
    const void *config;
    char id[MC_NCCL_ID_BYTES];
    mc_nccl_loan *parent;
    const int *members; /* the parent's ranks, for a shrink; NULL for a split */
    int color;          /* for a split */
} mc_nccl_origin;

typedef struct mc_nccl_calls {
    /* These need no current device. `open` blocks until every rank has come, or it is cancelled. If
     * it fails, it aborts the parent. */
    mc_status (*make_id)(void *id);
    mc_status (*open)(const mc_nccl_origin *origin, bool (*is_cancelled)(void *), void *context,
                      mc_nccl **nccl);
    /* NULL if NCCL's rules allow no such child now. It must have no calls outstanding. */
    mc_nccl_loan *(*lend)(mc_nccl *nccl, bool shrinks);
    void (*give_back)(mc_nccl_loan *loan);
    /* Local. A symmetric buffer is added by a launch instead. */
    mc_status (*add_buffer)(mc_nccl *nccl, mc_nccl_buffer *buffer);
    mc_status (*remove_buffer)(mc_nccl *nccl, const mc_nccl_buffer *buffer);
    /* Puts the work on its stream, which may block while NCCL connects to a peer. */
    mc_status (*launch)(mc_nccl *nccl, const mc_work *work, mc_gpu_events *events,
                        mc_launch_result *launch);
    /* From any thread, even during a launch. Both give NCCL's error, if it has one. `query_error`
     * leaves it running; after an error of `abort_on_error`, or of a launch, its kernels are being
     * aborted. */
    mc_status (*query_error)(mc_nccl *nccl);
    mc_status (*abort_on_error)(mc_nccl *nccl);
    void (*abort)(mc_nccl *nccl);
    void (*close)(mc_nccl *nccl);
} mc_nccl_calls;

extern const mc_nccl_calls mc_nccl_backend;

/* launch.c: enqueues the work within a call that has begun. Failures are kept in `call`. */
mc_status mc_launch_work(struct ncclx_call *call, const mc_work *work);

/* nccl_backend.c, likewise. */
void mc_register_in_nccl(struct ncclx_call *call, mc_nccl_buffer *buffer);

#endif
