#include "core/engine.h"

#include <stdlib.h>

rt_list *mc_comm_add_queue(mc_comm *comm, const mc_request_ops *ops) {
    mc_queue *queue = comm->queues;
    while (queue->ops)
        queue++;
    queue->ops = ops;
    rt_list_init(&queue->requests);
    return &queue->requests;
}

static mc_status status_of(const mc_request *request) {
    mc_status status = atomic_load_explicit(&request->status, memory_order_acquire);
    return status == MC_PENDING && mc_engine_in_callback(request) ? request->outcome : status;
}

mc_status mc_request_result(const mc_request *request) {
    mc_status status = status_of(request);
    if (status == MC_OK || status == MC_PENDING)
        return status;
    if (request->error)
        return mc_raise(request->error);
    return mc_fail(status, "a receive failed with %s, and there is no memory to say more",
                   mc_status_name(status));
}

void mc_request_forget_error(mc_request *request) {
    if (request->error && request->error != &request->comm->error)
        free(request->error);
    request->error = NULL;
}

static mc_status wait_until(mc_request *request, int64_t until, const char *function) {
    if (!request)
        return mc_fail(MC_INVALID_ARGUMENT, "%s: request is NULL", function);
    if (status_of(request) == MC_PENDING) {
        mc_comm *comm = request->comm;
        mc_status status = mc_comm_check(comm, function);
        if (status != MC_OK)
            return status;
        mc_comm_lock(comm);
        /* A closed communicator has completed all its requests. */
        if (!comm->closed)
            mc_engine_wait(comm, request, until);
        pthread_mutex_unlock(&comm->lock);
    }
    /* Return at once if it is pending: a later failure has not been passed to the listener. */
    if (status_of(request) == MC_PENDING)
        return MC_PENDING;
    if (request->error == &request->comm->error)
        mc_notice_fault(request->comm);
    return mc_request_result(request);
}

mc_status mc_request_test(mc_request *request) {
    return wait_until(request, 0, "request_test");
}

mc_status mc_request_wait(mc_request *request) {
    return wait_until(request, RT_NEVER, "request_wait");
}

mc_status mc_request_wait_for(mc_request *request, double seconds) {
    if (!(seconds >= 0))
        return mc_fail(MC_INVALID_ARGUMENT, "request_wait_for: seconds is %g, not 0 or more",
                       seconds);
    return wait_until(request, seconds > 0 ? rt_deadline(seconds) : 0, "request_wait_for");
}

void mc_request_free(mc_request *request) {
    if (!request || atomic_fetch_sub_explicit(&request->references, 1, memory_order_acq_rel) != 1)
        return;
    mc_request_forget_error(request);
    mc_comm_release(request->comm);
    free(request);
}
