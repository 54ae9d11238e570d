/* The steps by which an operation starts a call: allocate, enter, enqueue, record, and then await
 * or launch. Most are inline, since a short blocking call takes them too. */
#ifndef MC_CORE_SUBMIT_H
#define MC_CORE_SUBMIT_H

#include "core/engine.h"

static inline bool mc_is_asynchronous(const mc_call *call) {
    return call->request || call->callback;
}

/* Allocates `bytes` for a request and the operation's data that follows it. */
mc_status mc_request_allocate(mc_comm *comm, const mc_call *call, size_t bytes,
                              mc_request **request);

/* Takes the lock, unless the communicator is broken. */
static inline mc_status mc_engine_enter(mc_comm *comm) {
    if (mc_is_broken(comm))
        return mc_comm_raise(comm);
    mc_comm_lock(comm);
    /* It may have broken meanwhile. A send must not overtake those that the fault has dropped. */
    bool is_closing = comm->closing;
    if (!is_closing && comm->error.status == MC_OK)
        return MC_OK;
    pthread_mutex_unlock(&comm->lock);
    return is_closing ? mc_fail(MC_ABORTED, "\"%s\" is being destroyed", comm->name)
                      : mc_comm_raise(comm);
}

/* Counts the request in the recorder. It must be queued, and its entry filled in. */
static inline void mc_request_record(mc_request *request, uint64_t start) {
    request->entry.start = start;
    request->entry.asynchronous = request->asynchronous;
    mc_recorder_count(&request->comm->recorder, &request->entry);
}

static inline void mc_engine_enqueue(mc_comm *comm, rt_list *queue, mc_request *request,
                                     const mc_call *call) {
    request->comm = comm;
    atomic_init(&request->status, MC_PENDING);
    request->error = NULL;
    request->outcome = MC_OK;
    request->timeout = call->timeout > 0 ? call->timeout : comm->timeout;
    request->deadline = 0;
    request->entry.start = 0;
    request->asynchronous = mc_is_asynchronous(call);
    atomic_init(&request->references, call->request ? 2 : 1);
    request->callback = call->callback;
    request->context = call->context;
    request->defer = NULL;
    request->timer.table = NULL;
    request->buffers = NULL;
    rt_list_append(queue, &request->node);
    if (!request->asynchronous)
        return;
    mc_comm_retain(comm);
    comm->asynchronous++;
    if (call->request)
        *call->request = request;
}

/* Allocates, enters and enqueues. If that succeeds, the caller holds the lock, and must describe
 * the request before releasing it. */
mc_status mc_engine_admit(mc_comm *comm, rt_list *queue, const mc_call *call, size_t bytes,
                          mc_request **request);

/* Ends a blocking call, and releases the lock. */
static inline mc_status mc_engine_await(mc_comm *comm, mc_request *request) {
    if (atomic_load_explicit(&request->status, memory_order_relaxed) == MC_PENDING)
        mc_engine_wait(comm, request, RT_NEVER);
    else if (comm->asynchronous)
        mc_background_notify(comm, false);
    if (request->error == &comm->error)
        mc_notice_fault_locked(comm);
    pthread_mutex_unlock(&comm->lock);
    mc_status status = mc_request_result(request);
    mc_request_forget_error(request);
    return status;
}

/* Starts an asynchronous call of about `bytes`, and releases the lock. */
mc_status mc_engine_launch(mc_comm *comm, const mc_call *call, size_t bytes);

#endif
