/* Calls on device memory. Each is two things at once: work that NCCL runs on the caller's stream,
 * and a signature check that the engine runs on the host, with the call's signature and no data.
 * The signature check gives the call its number, and finds mismatches, dead ranks and late ones
 * just as for host calls. Once it has ended, the request waits on a queue of its own until the
 * stream has run the work.
 *
 *     submit.c             starts both halves
 *     signature_check.c    the half on the host
 *     launch.c             the half on the stream, in terms of ncclx
 *     progress.c           completion and deadlines
 *     parent.c             a parent's part in starting a child's NCCL
 *     watchdog.c           the threads that stop NCCL */
#ifndef MC_OPS_DEVICE_DEVICE_H
#define MC_OPS_DEVICE_DEVICE_H

#include "leaves/gpu/verdict.h"
#include "ops/coll/coll.h"
#include "ops/device/nccl_backend.h"
#include "ops/p2p/batch.h"

#define MC_SPARE_EVENTS 64

typedef struct mc_device_listener {
    void (*on_fault)(void *context);
    void *context;
} mc_device_listener;

/* What a communicator has even before it is attached. */
typedef struct mc_attach_state {
    rt_list *queue;              /* calls that wait only for their streams */
    pthread_mutex_t lock;        /* held while it is being attached */
    bool wants_reproducible;     /* inherited from the parent */
    mc_device_listener listener; /* under the communicator's lock */
    struct mc_device *parent;    /* holds a reference; NULL unless the parent was attached */
} mc_attach_state;

typedef struct mc_device {
    int number;
    int size; /* of the communicator */
    bool is_reproducible;
    mc_nccl *nccl;
    /* Held from a signature check's start to the end of its launch, so that both halves keep one
     * order. Taken before the communicator's lock. */
    pthread_mutex_t order;
    mc_nccl_buffer *buffers; /* under `order`; freed once NCCL has ended */

    /* Under the communicator's lock. */
    rt_list calls; /* in the order of their launches */
    mc_gpu_events spare[MC_SPARE_EVENTS];
    int spare_count;
    int64_t next_query; /* while no thread waits */
    int64_t drain_due;
    int64_t failure_due; /* after an NCCL failure: when to report it, if no other cause is found */
    mc_error failure;
    /* Work may have followed a call whose failure only a broken communicator shows: one that was
     * captured, or that failed after it had returned. */
    bool may_have_spoilt;
    bool needs_listener; /* the same, but for calls that failed before they returned */
    mc_verdict_source verdicts;

    /* The watchdog may outlive the communicator. Its lock is taken before the communicator's. */
    pthread_t watchdog;
    pthread_mutex_t watchdog_lock;
    mc_comm *comm;
    bool was_broken; /* when `comm` became NULL */
    rt_futex wakeup, has_ended;
    atomic_int references;

    /* The heartbeat monitor takes no lock, and ends before the communicator. */
    pthread_t monitor;
    rt_futex monitor_ends;
    atomic_uint heartbeats; /* the watchdog's rounds */
    _Atomic int64_t due;    /* the calls' next deadline, or RT_NEVER */
} mc_device;

typedef union mc_check_request {
    mc_coll_request coll;
    mc_batch_request batch;
} mc_check_request;

/* Follows its request in memory, and is followed by the signature check's buffers. */
typedef struct mc_device_call {
    rt_list node;
    mc_request *request;
    mc_gpu_events events;
    bool is_launching; /* the launching thread owns the events */
    bool is_checked;   /* its signature check has ended */
    bool is_enqueued;  /* its launch has succeeded */
    bool has_run;
    int64_t started, due;
    int64_t death_due; /* when to report a peer's death; 0 if none has died */
} mc_device_call;

static inline mc_device_call *mc_device_call_of(const mc_request *request) {
    return (mc_device_call *)((mc_check_request *)request + 1);
}

/* ---- submit.c. No lock is held. ---- */

/* As mc_run_exchange and mc_run_batch, on an attached communicator. The exchanges, of which there
 * is at least one, make one call. */
mc_status mc_run_device_exchanges(mc_comm *comm, const mc_exchange *exchanges, size_t count,
                                  const mc_call *call);
mc_status mc_run_device_batch(mc_comm *comm, const mc_message *messages, size_t count,
                              const mc_call *call);

/* A blocking collective. */
mc_status mc_run_symmetric_registration(mc_comm *comm, mc_nccl_buffer *buffer);

/* The device that a call's buffers must lie on: MC_ON_ANY_DEVICE while there is none. */
static inline int mc_device_of(const mc_comm *comm) {
    const mc_device *device = comm->device;
    return device ? device->number : MC_ON_ANY_DEVICE;
}

/* ---- watchdog.c. No lock is held. ---- */

/* Takes over `nccl`, even when it fails. */
mc_status mc_device_open(mc_comm *comm, int number, bool is_reproducible, mc_nccl *nccl);

/* Once the communicator has no calls. */
void mc_device_close(mc_comm *comm);

/* Drops a reference. NULL is fine. */
void mc_device_release(mc_device *device);

/* ---- parent.c. No lock is held, and the parent may have been destroyed. ---- */

void mc_device_inherit(mc_comm *child, const mc_comm *parent);

/* NULL unless NCCL can make a child of it now, on device `number`. */
mc_nccl_loan *mc_device_lend(mc_device *parent, int number, bool shrinks);

/* For a child that has broken while its NCCL was made from the parent's. */
void mc_device_break_parent(mc_comm *child, const int *members);

/* ---- signature_check.c. The caller holds the lock, except for the first. ---- */

mc_signature mc_signature_of_all(const mc_exchange *exchanges, size_t count);

size_t mc_signature_check_bytes(const mc_comm *comm, const mc_work *work);

/* For a request that is queued: describes and records it, and starts its signature check. */
void mc_signature_check_start(mc_request *request, const mc_work *work, bool is_asynchronous);

/* Breaks the communicator if the signature check, which has ended, shows that the ranks
 * disagree. */
void mc_signature_check_verify(mc_request *request);

/* Adds the other ranks that take part in the call. */
void mc_awaited_by_device_call(const mc_request *request, mc_ranks *awaited);

/* ---- progress.c. The caller holds the lock. ---- */

void mc_device_init(mc_attach_state *attach, mc_comm *comm);

/* Called when the engine is about to complete a device call. Returns true if the call has still to
 * wait for its stream. */
bool mc_device_defers_completion(mc_request *request);

/* Before a destroy: gives calls that the streams have already run some time to complete, since a
 * program that has synchronized its stream may treat them as done. It releases the lock
 * meanwhile. */
void mc_device_settle(mc_comm *comm);

/* Whether the streams have run every call, with no fault. It waits for that until `deadline`, and
 * releases the lock meanwhile. */
bool mc_device_drain(mc_comm *comm, int64_t deadline);

/* Records this thread's last error, which is NCCL's, but delays reporting it so that its root cause
 * can be found. The delay is safe only while no aborted kernel can make a peer's call end with
 * garbage. */
void mc_device_record_failure(mc_comm *comm, mc_status status, const char *where);

/* Breaks the communicator with the root cause of the recorded failure, or else with that
 * failure. */
void mc_device_raise_failure(mc_comm *comm);

/* `all_reduce #412 on "dp"`, or `send on "dp"` */
mc_strbuf mc_device_call_str(const mc_request *request);

/* For `verdicts`. It takes the lock. */
mc_status mc_device_verdict(mc_verdict_source *source);

/* Needs no lock. */
void mc_device_destroy_events(const mc_device *device, const mc_gpu_events *events, int count);

#endif
