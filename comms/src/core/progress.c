#include "core/engine.h"

#include <stdlib.h>

/* The callbacks that this thread is inside, innermost first. */
typedef struct callback_frame {
    const mc_request *request;
    const struct callback_frame *outer;
} callback_frame;

static _Thread_local const callback_frame *in_callback;

/* ---- Completion ---- */

static void end_stall(mc_comm *comm) {
    mc_waits *waits = &comm->waits;
    if (!waits->since)
        return;
    mc_waits_settle(comm);
    waits->since = 0;
    waits->is_listed = false;
}

static void hand_back(mc_request *request) {
    mc_comm *comm = request->comm;
    bool asynchronous = request->asynchronous;
    atomic_store_explicit(&request->status, request->outcome, memory_order_release);
    /* The thread that waits for the request may be asleep. It has said so under the lock. */
    if (comm->waiters)
        mc_wake_unfenced(comm, comm->local_rank);
    if (asynchronous) {
        comm->asynchronous--;
        mc_request_free(request);
    }
}

/* A short blocking call that has neither read the clock nor yielded took a microsecond at most. Its
 * start time also serves as its end time, which saves reading the ticks again. */
static bool was_brief(const mc_request *request) {
    const mc_entry *entry = &request->entry;
    return !request->asynchronous && !request->deadline && !request->comm->network.transport &&
           !(request->comm->oversubscribed && request->comm->waiters) &&
           entry->input_bytes + entry->output_bytes <= MC_INLINE_BYTES;
}

void mc_engine_complete(mc_request *request) {
    if (request->defer && request->defer(request))
        return;
    mc_recorder_end(&request->comm->recorder, &request->entry, request->outcome,
                    was_brief(request) ? request->entry.start : mc_ticks());
    end_stall(request->comm);
    mc_request_dequeue(request);
    if (request->callback)
        rt_list_append(&request->comm->callbacks, &request->node);
    else
        hand_back(request);
}

bool mc_engine_in_callback(const mc_request *request) {
    const callback_frame *frame = in_callback;
    while (frame && request && frame->request != request)
        frame = frame->outer;
    return frame != NULL;
}

bool mc_engine_run_callbacks(mc_comm *comm) {
    /* Bounded, since each callback may start a call that completes at once. */
    enum {
        MAX_AT_A_TIME = 16
    };
    bool any = !rt_list_empty(&comm->callbacks);
    /* One at a time, so that a callback which waits for a later request can run that one's too. */
    for (int left = MAX_AT_A_TIME; left > 0 && !rt_list_empty(&comm->callbacks); left--) {
        mc_request *request = mc_request_at(comm->callbacks.next);
        rt_list_remove(&request->node);
        comm->users++;
        if (request->error == &comm->error)
            mc_notice_fault_locked(comm);
        pthread_mutex_unlock(&comm->lock);
        if (request->error)
            mc_raise(request->error);
        callback_frame frame = {request, in_callback};
        in_callback = &frame;
        request->callback(request->context, request->outcome);
        in_callback = frame.outer;
        mc_comm_lock(comm);
        comm->users--;
        hand_back(request);
    }
    return any;
}

void mc_engine_fail_alone(mc_request *request, const mc_error *error) {
    if (request->outcome != MC_OK)
        return;
    request->outcome = error->status;
    request->error = malloc(sizeof *error);
    if (request->error)
        *request->error = *error;
}

static void fail_list(mc_comm *comm, const rt_list *requests) {
    RT_EACH(at, requests) {
        mc_request *request = mc_request_at(at);
        mc_request_forget_error(request);
        request->error = &comm->error;
        request->outcome = comm->error.status;
        request->entry.is_sticky = true;
        mc_engine_complete(request);
    }
}

static bool fail_all(mc_comm *comm) {
    if (comm->error.status == MC_OK) {
        comm->error = *mc_fault_error(comm);
        mc_spread_fault(comm);
    }
    /* Nothing completes while the transport or a stream still holds a caller's buffer. */
    bool is_cancelled = true;
    MC_EACH_QUEUE(queue, comm) {
        is_cancelled &= queue->ops->cancel(comm);
    }
    if (!is_cancelled)
        return false;
    bool any = mc_engine_has_calls(comm);
    MC_EACH_QUEUE(queue, comm) {
        fail_list(comm, &queue->requests);
    }
    return any;
}

/* ---- Progress ---- */

bool mc_engine_has_calls(const mc_comm *comm) {
    MC_EACH_QUEUE(queue, comm) {
        if (!rt_list_empty(&queue->requests))
            return true;
    }
    return false;
}

bool mc_engine_must_poll(const mc_comm *comm) {
    MC_EACH_QUEUE(queue, comm) {
        if (!rt_list_empty(&queue->requests) && queue->ops->poll)
            return true;
    }
    return false;
}

bool mc_engine_progress(mc_comm *comm, bool drain) {
    if (comm->error.status != MC_OK)
        return fail_all(comm);
    /* One more round runs after a fault is seen, so that a call which the failed rank had already
     * completed also completes here. */
    bool broken = mc_is_broken(comm), moved = false;
    MC_EACH_QUEUE(queue, comm) {
        if ((drain || !rt_list_empty(&queue->requests)) && queue->ops->progress)
            moved |= queue->ops->progress(comm, drain);
    }
    if (moved)
        end_stall(comm);
    return (broken && fail_all(comm)) || moved;
}
