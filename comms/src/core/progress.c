#include "core/engine.h"

#include "ops/device/device.h"
#include "ops/diagnose/audit.h"
#include "ops/window/window.h"

#include <stdlib.h>

/* The callbacks that this thread is inside, innermost first. */
typedef struct callback_frame {
    const mc_request *request;
    const struct callback_frame *outer;
} callback_frame;

static _Thread_local const callback_frame *in_callback;

/* ---- Completion ---- */

static void end_standstill(mc_comm *comm) {
    mc_waits *waits = &comm->observer.waits;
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
    /* Its waiter may be another thread, asleep. */
    if (comm->waiters)
        mc_host_wake(&comm->host, comm->host.rank);
    if (asynchronous) {
        comm->asynchronous--;
        mc_request_free(request);
    }
}

/* A short call that has neither read the clock nor given up its core took a microsecond at most.
 * Its caller is waiting, so it goes without a second reading of the ticks. */
static bool was_brief(const mc_request *request) {
    const mc_entry *entry = &request->entry;
    return !request->asynchronous && !request->deadline && !request->comm->port &&
           !request->comm->host.crowded &&
           entry->input_bytes + entry->output_bytes <= MC_INLINE_BYTES;
}

void mc_engine_complete(mc_request *request) {
    if (request->asynchronous && mc_is_on_device(&request->entry.signature) &&
        mc_device_holds_back(request))
        return;
    mc_recorder_end(&request->comm->observer.recorder, &request->entry, request->outcome,
                    was_brief(request) ? request->entry.start : mc_ticks());
    end_standstill(request->comm);
    rt_list_remove(&request->node);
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
    /* Only so many, since each may start a call that completes at once. */
    enum {
        MAX_AT_A_TIME = 16
    };
    bool any = !rt_list_empty(&comm->callbacks);
    /* One at a time, so that a callback which waits for a later request can run that one's too. */
    for (int left = MAX_AT_A_TIME; left > 0 && !rt_list_empty(&comm->callbacks); left--) {
        mc_request *request = mc_request_at(comm->callbacks.next);
        rt_list_remove(&request->node);
        comm->visitors++;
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
        comm->visitors--;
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

void mc_engine_part_done(mc_part *part, const mc_error *error) {
    mc_request *request = part->owner;
    if (error)
        mc_engine_fail_alone(request, error);
    if (--request->batch.unfinished == 0)
        mc_engine_complete(request);
}

static void fail_list(mc_comm *comm, rt_list *requests) {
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
        comm->error = *mc_board_error(comm->host.board);
        if (comm->port)
            mc_port_spread(comm->port);
    }
    /* Nothing completes while the transport or a stream still holds a caller's buffer. */
    bool recalled = mc_transfers_recall(comm);
    recalled &= !comm->device || mc_device_recall(comm);
    if ((comm->port && !mc_port_recall(comm->port)) || !recalled)
        return false;
    bool any = mc_engine_has_calls(comm);
    mc_mail_abandon(&comm->mail);
    fail_list(comm, &comm->collectives);
    fail_list(comm, &comm->batches);
    fail_list(comm, &comm->transfers);
    fail_list(comm, &comm->device_calls);
    return any;
}

/* ---- Progress ---- */

static bool advance_collectives(mc_comm *comm) {
    bool moved = false;
    RT_EACH(at, &comm->collectives) {
        mc_exchange *exchange = &mc_request_at(at)->exchange;
        mc_progress progress = comm->port ? mc_executor_advance(&comm->executor, exchange)
                                          : mc_exchange_advance(&comm->host, exchange, 0);
        if (comm->host.disagrees && progress == MC_STALLED)
            mc_audit_signatures(comm, false);
        moved |= progress != MC_STALLED;
        if (progress != MC_FINISHED)
            break;
        comm->audit.roll_call = 0;
        mc_engine_complete(mc_request_at(at));
    }
    return moved;
}

bool mc_engine_progress(mc_comm *comm, bool drain) {
    if (comm->error.status != MC_OK)
        return fail_all(comm);
    /* A round follows the sight of a fault, so that a call which its culprit completed before
     * giving up still completes here. */
    bool broken = mc_host_broken(&comm->host);
    bool moved = advance_collectives(comm);
    if (!rt_list_empty(&comm->transfers))
        moved |= mc_transfers_advance(comm);
    moved |= mc_mail_progress(&comm->mail, drain);
    if (comm->host.must_wake) {
        comm->host.must_wake = false;
        mc_host_wake_all(&comm->host);
    }
    if (moved)
        end_standstill(comm);
    return (broken && fail_all(comm)) || moved;
}
