/* Calls on device memory. Each is two things at once: work that NCCL runs on the caller's stream,
 * and a shadow that the engine runs on the host, with the call's signature and no data. The shadow
 * gives the call its number, and finds mismatches, dead ranks and late ones just as for host calls.
 * Once it has ended, the request waits on `comm->device_calls` until the stream has run the work.
 *
 *     attach.c   binds a communicator to a device       shadow.c   builds and checks shadows
 *     submit.c   checks a call, and starts both halves  watch.c    ends requests; deadlines
 *     launch.c   the work, in terms of ncclx            keeper.c   the thread that stops NCCL */
#ifndef MC_OPS_DEVICE_DEVICE_H
#define MC_OPS_DEVICE_DEVICE_H

#include "api/calls/arguments.h"
#include "core/engine.h"
#include "leaves/gpu/backend.h"

#define MC_SPARE_MARKERS 64
/* A stream rings no bell, so its waiter looks this often. */
#define MC_STREAM_NAP_NS INT64_C(100000)

struct mc_device {
    int number;
    bool is_reproducible;
    mc_nccl *nccl;
    /* Held from a shadow's start to the end of its launch, so that both halves keep one order.
     * Taken before the communicator's lock. */
    pthread_mutex_t order;

    /* Under the communicator's lock. */
    rt_list calls; /* in the order of their launches */
    mc_markers spare[MC_SPARE_MARKERS];
    int spare_count;
    int64_t recall_due;
    int64_t failure_due; /* once NCCL has failed: when to blame that, if no other cause has shown */
    mc_error failure;

    /* The keeper may outlive the communicator. Its lock is taken before the communicator's. */
    pthread_t keeper;
    pthread_mutex_t keeper_lock;
    mc_comm *comm;
    bool was_broken; /* when `comm` became NULL */
    rt_futex bell, has_ended;
    atomic_int references;
};

/* Lies behind its request, and is followed by the shadow's buffers. */
typedef struct mc_device_call {
    rt_list node;
    mc_request *request;
    mc_markers markers;
    bool is_launching; /* the markers are the launching thread's */
    bool is_agreed;    /* its shadow has ended */
    bool has_run;
    int64_t death_due; /* once a peer has died */
} mc_device_call;

static inline mc_device_call *mc_device_call_of(const mc_request *request) {
    return (mc_device_call *)(request + 1);
}

/* ---- submit.c. No lock is held. ---- */

/* As mc_submit_exchange and mc_submit_batch, after the checks that hold for any memory. */
mc_status mc_submit_device_exchange(mc_checks *checks, mc_exchange *exchange);
mc_status mc_submit_device_batch(mc_checks *checks, const mc_message *messages, size_t count);

/* The same on an attached communicator, without checks or hooks. */
mc_status mc_run_device_exchange(mc_comm *comm, const mc_exchange *exchange, const mc_call *call);
mc_status mc_run_device_batch(mc_comm *comm, const mc_message *messages, size_t count,
                              const mc_call *call);

/* ---- attach.c. No lock is held. ---- */

/* The device that a call's buffers must lie on: MC_ON_ANY_DEVICE while there is none. */
static inline int mc_device_of(const mc_comm *comm) {
    const mc_device *device = comm->device;
    return device ? device->number : MC_ON_ANY_DEVICE;
}

/* Attaches to `number` for a call, unless the communicator is attached already. */
mc_status mc_device_require(mc_comm *comm, int number, const char *function, const mc_call *call);

/* ---- keeper.c. No lock is held. ---- */

/* Takes over `nccl`, even when it fails. */
mc_status mc_device_open(mc_comm *comm, int number, bool is_reproducible, mc_nccl *nccl);

/* Once the communicator has no calls. */
void mc_device_close(mc_comm *comm);

/* ---- shadow.c. The caller holds the lock. ---- */

size_t mc_shadow_bytes(const mc_comm *comm, const mc_work *work);

/* For a request that is queued: describes and records it, and starts its shadow. */
void mc_shadow_start(mc_request *request, const mc_work *work, bool is_asynchronous);

/* Breaks the communicator if the shadow, which has ended, shows that the ranks disagree. */
void mc_shadow_verify(mc_request *request);

/* Adds the other ranks that take part in the call. */
void mc_awaited_by_device_call(const mc_comm *comm, const mc_request *request, mc_ranks *awaited);

/* ---- watch.c. The caller holds the lock. ---- */

/* For a device call that the engine is about to complete. Returns whether it must go on. */
bool mc_device_holds_back(mc_request *request);

/* Completes the calls that the streams have run. */
void mc_device_poll(mc_comm *comm);

/* For a request on `comm->device_calls`: looks at its deadline, and for peers that have died. */
void mc_device_audit(mc_comm *comm, mc_request *request, int64_t now);

/* Before a destroy: gives calls that the streams have run some time to complete. A program that has
 * synchronized its stream rightly takes them for done. It lets the lock go meanwhile. */
void mc_device_settle(mc_comm *comm);

/* Notes this thread's last error, which is NCCL's, and gives its cause some time to come to light.
 * That is safe only while no aborted kernel can make a peer's call end with garbage. */
void mc_device_note_failure(mc_comm *comm, mc_status status, const char *where);

/* Breaks the communicator with the cause of the noted failure, or else with that itself. */
void mc_device_pronounce_failure(mc_comm *comm);

/* After a fault: whether the streams have let go of the buffers, or have had their time. */
bool mc_device_recall(mc_comm *comm);

/* `all_reduce #412 on "dp"`, or `send on "dp"` */
mc_strbuf mc_device_call_str(const mc_request *request);

#endif
