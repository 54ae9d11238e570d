/* The life of a request: start, deadline, completion, callback. */
#include "core/messages.h"

#include <inttypes.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A callback may start a call that completes at once. Queueing its callback, instead of running it
 * there, keeps a long chain of them off the stack. */
static _Thread_local rt_list callback_queue;
static _Thread_local rt_request *calling_back;

rt_status rt_check_may_block(const char *what) {
    if (calling_back)
        return rt_fail(RT_INVALID_ARGUMENT,
                       "a callback must not %s: it may be on the thread that makes progress", what);
    return RT_OK;
}

rt_status rt_call_read(const rt_call *given, rt_call *call) {
    if (given && given->size == sizeof *call) {
        *call = *given;
    } else {
        rt_status status = rt_copy_options(given, call, sizeof *call, "rt_call");
        if (status != RT_OK)
            return status;
    }
    if (call->request)
        *call->request = NULL;
    if (!(call->timeout >= 0))
        return rt_fail(RT_INVALID_ARGUMENT,
                       "rt_call.timeout is %g, but must be 0, positive or INFINITY", call->timeout);
    return RT_OK;
}

rt_request *rt_request_new(rt_transport *transport, rt_endpoint *endpoint, rt_operation operation,
                           const rt_call *call, rt_request *storage) {
    rt_request *request = rt_call_blocks(call) ? storage : malloc(sizeof *request);
    if (!request) {
        rt_fail(RT_OUT_OF_MEMORY, "no memory for a request");
        return NULL;
    }
    rt_zero(request, sizeof *request);
    request->operation = operation;
    request->transport = transport;
    request->endpoint = endpoint;
    atomic_init(&request->references, request != storage);
    request->timeout = call->timeout > 0 ? call->timeout : transport->settings.timeout;
    request->deadline = RT_NEVER;
    request->call = *call;
    rt_list_init(&request->queue);
    rt_list_init(&request->node);
    rt_list_init(&request->endpoint_node);
    atomic_fetch_add_explicit(&transport->references, 1, memory_order_relaxed);
    return request;
}

static void clean_up(rt_request *request) {
    free(request->error);
    free(request->copy);
    rt_transport_release(request->transport);
}

static void release(rt_request *request) {
    if (atomic_fetch_sub_explicit(&request->references, 1, memory_order_acq_rel) == 1) {
        clean_up(request);
        free(request);
    }
}

static rt_status result_of(const rt_request *request) {
    if (request->result == RT_OK)
        return RT_OK;
    return rt_fail(request->result, "%s",
                   request->error ? request->error : rt_status_name(request->result));
}

rt_request *rt_request_new_own(rt_transport *transport, rt_endpoint *endpoint,
                               rt_operation operation, void (*finish)(rt_request *request),
                               size_t copy_bytes) {
    static rt_request *never_handed_out;
    static const rt_call asynchronous = {.request = &never_handed_out};
    rt_request *request = rt_request_new(transport, endpoint, operation, &asynchronous, NULL);
    if (!request)
        return NULL;
    request->finish = finish;
    if (copy_bytes == 0 || (request->copy = malloc(copy_bytes)))
        return request;
    release(request);
    rt_fail(RT_OUT_OF_MEMORY, "no memory for a request");
    return NULL;
}

void rt_request_record_error(rt_request *request, rt_status status) {
    if (status == RT_OK || request->result != RT_OK)
        return;
    request->result = status;
    request->error = strdup(rt_last_error());
}

static void record(rt_request *request, rt_status status) {
    request->completed = true;
    rt_request_record_error(request, status);
}

static void publish(rt_request *request) {
    bool on_heap = !rt_call_blocks(&request->call); /* if not, it may be gone once it is done */
    if (atomic_exchange(&request->phase, RT_PHASE_DONE) == RT_PHASE_SLEEPING)
        rt_futex_wake_all(&request->phase);
    if (on_heap)
        release(request);
}

void rt_request_wake(rt_request *request) {
    uint32_t phase = RT_PHASE_SLEEPING;
    if (atomic_load_explicit(&request->phase, memory_order_relaxed) == phase &&
        atomic_compare_exchange_strong(&request->phase, &phase, RT_PHASE_PENDING))
        rt_futex_wake_all(&request->phase);
}

void rt_complete(rt_request *request, rt_status status) {
    rt_list_remove(&request->queue);
    rt_list_remove(&request->node);
    rt_list_remove(&request->endpoint_node);
    rt_place_remove(&request->place);
    record(request, status);
    if (request->finish) {
        request->finish(request);
        release(request);
    } else if (request->call.callback) {
        rt_list_append(&request->transport->callbacks, &request->node);
    } else {
        publish(request);
    }
}

void rt_request_cancel(rt_request *request, rt_status status) {
    rt_request_record_error(request, status);
    if (request->rdma.is_active)
        rt_rdma_withdraw(request);
    if (rt_is_receive(request) && request->envelope)
        rt_envelope_drop(request->envelope);
    if (request->connection && !rt_is_receive(request)) {
        rt_output_withdraw(request->connection, request);
        rt_transfer_withdraw(request);
    }
    if (request->send.sender)
        rt_send_withdraw(request);
    rt_complete(request, status);
}

static void queue_callback(rt_request *request) {
    if (!callback_queue.next)
        rt_list_init(&callback_queue);
    rt_list_remove(&request->node);
    rt_list_append(&callback_queue, &request->node);
}

void rt_callbacks_claim(rt_list *requests) {
    RT_EACH(node, requests) {
        queue_callback(RT_CONTAINER(node, rt_request, node));
    }
}

void rt_callbacks_run(void) {
    while (!calling_back && !rt_list_empty(&callback_queue)) {
        rt_request *request = RT_CONTAINER(callback_queue.next, rt_request, node);
        rt_list_remove(&request->node);
        calling_back = request;
        request->call.callback(request->call.context, result_of(request));
        calling_back = NULL;
        publish(request); /* last, so that whoever waits may then free the callback's context */
    }
}

static void hand_out(rt_request *request) {
    if (request->call.request) {
        atomic_store_explicit(&request->references, 2, memory_order_relaxed);
        *request->call.request = request;
    }
}

rt_status rt_request_refuse(rt_request *request, rt_status status) {
    if (rt_call_blocks(&request->call))
        clean_up(request);
    else
        release(request);
    return status;
}

rt_status rt_request_skip(rt_request *request, rt_status status) {
    if (rt_call_blocks(&request->call))
        return rt_request_refuse(request, status);
    record(request, status);
    hand_out(request);
    if (request->call.callback) {
        queue_callback(request);
        rt_callbacks_run();
    } else {
        publish(request);
    }
    return RT_OK;
}

void rt_expire_by(rt_transport *transport, int64_t deadline) {
    if (deadline != RT_NEVER)
        rt_events_start_heartbeat(transport);
    if (rt_list_empty(&transport->expiry.node) || deadline < transport->expiry.when)
        rt_timer_set(transport, &transport->expiry, deadline);
}

static rt_status check_admissible(const rt_request *request) {
    if (request->transport->closed)
        return rt_fail(RT_ABORTED, "the transport is closing");
    if (request->endpoint && !rt_is_receive(request))
        return rt_endpoint_check(request->endpoint);
    return RT_OK;
}

void rt_request_enlist(rt_request *request) {
    rt_list_append(&request->transport->pending, &request->node);
    if (request->endpoint)
        rt_list_append(&request->endpoint->pending, &request->endpoint_node);
}

rt_status rt_request_start(rt_request *request, void (*begin)(rt_request *request)) {
    rt_transport *transport = request->transport;
    bool blocks = rt_call_blocks(&request->call);
    if (blocks && rt_check_may_block("block") != RT_OK)
        return rt_request_refuse(request, RT_INVALID_ARGUMENT);
    rt_lock(transport);
    rt_status status = check_admissible(request);
    if (status != RT_OK) {
        pthread_mutex_unlock(&transport->lock);
        return rt_request_refuse(request, status);
    }
    hand_out(request);
    if (!blocks) /* `begin` may complete it, and nobody else need hold it */
        atomic_fetch_add_explicit(&request->references, 1, memory_order_relaxed);
    rt_request_enlist(request);
    begin(request);
    /* What has arrived is looked at before a receive from a broken endpoint fails. */
    if (rt_is_receive(request) && transport->pollers == 0 && !request->begun && !request->completed)
        rt_poll(transport);
    else
        rt_settle(transport);
    if (!request->completed) {
        request->deadline = rt_deadline(request->timeout);
        rt_expire_by(transport, request->deadline);
    }
    if (!blocks) {
        rt_unlock(transport);
        release(request);
        return RT_OK;
    }
    rt_await(request, RT_NEVER);
    status = result_of(request);
    clean_up(request);
    return status;
}

void rt_request_submit(rt_request *request) {
    rt_endpoint *endpoint = request->endpoint;
    if (request->operation == RT_OP_CONTROL) {
        endpoint->provider->control(request);
        return;
    }
    request->connection = endpoint->connection;
    if (request->operation != RT_OP_TRANSFER)
        rt_sender_submit(
            &endpoint->senders[request->operation == RT_OP_SEND ? RT_KIND_MESSAGE
                                                                : RT_KIND_NOTIFICATION],
            request);
    if (request->transfer.bytes > 0 && !request->completed)
        rt_transfer_submit(request);
}

rt_status rt_control(rt_endpoint *endpoint, void *argument, int64_t deadline) {
    int64_t left = deadline - rt_now();
    rt_call call = {.timeout = left > 0 ? (double)left * 1e-9 : 1e-9};
    rt_request request;
    rt_request_new(endpoint->transport, endpoint, RT_OP_CONTROL, &call, &request);
    request.argument = argument;
    return rt_request_start(&request, rt_request_submit);
}

static void describe_timeout(const rt_request *request) {
    static const char *const awaited[] = {
        [RT_OP_CONNECT] = "a connection to",  [RT_OP_TRANSFER] = "a transfer with",
        [RT_OP_NOTIFY] = "a notification to", [RT_OP_SEND] = "a message to",
        [RT_OP_RECEIVE] = "a message from",   [RT_OP_WAIT_NOTIFY] = "a notification from",
        [RT_OP_CONTROL] = "an answer from",
    };
    char peer[32] = "any peer";
    if (request->endpoint)
        snprintf(peer, sizeof peer, "peer %016" PRIx64, request->endpoint->peer.id);
    rt_fail(RT_TIMEOUT,
            "timed out after %.3g s waiting for %s %s (if it is only slow, raise the timeout or "
            "MESHCOMMS_TIMEOUT)",
            request->timeout, awaited[request->operation], peer);
}

/* The endpoint breaks first, so that a caller who sees the timeout also sees that. */
static void time_out(rt_request *request) {
    describe_timeout(request);
    if (request->begun && request->endpoint) {
        bool outlives_endpoint = rt_is_receive(request);
        rt_endpoint_break(request->endpoint, RT_TIMEOUT);
        if (!outlives_endpoint)
            return;
        describe_timeout(request);
    }
    rt_request_cancel(request, RT_TIMEOUT);
}

void rt_requests_expire(rt_timer *expiry) {
    rt_transport *transport = RT_CONTAINER(expiry, rt_transport, expiry);
    int64_t now = rt_now(), next = RT_NEVER;
    for (rt_list *node = transport->pending.next; node != &transport->pending;) {
        rt_request *request = RT_CONTAINER(node, rt_request, node);
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a request that is freed has left the list */
        if (request->deadline > now) {
            next = request->deadline < next ? request->deadline : next;
            node = node->next;
        } else {
            bool ends_others = request->begun;
            node = node->next;
            time_out(request);
            if (ends_others)
                node = transport->pending.next;
        }
    }
    if (next != RT_NEVER)
        rt_expire_by(transport, next);
}

static rt_status check_request(const rt_request *request) {
    if (!request)
        return rt_fail(RT_INVALID_ARGUMENT, "the request is NULL");
    if (request->transport->generation != rt_fork_generation)
        return rt_fail_inherited("request");
    return RT_OK;
}

static bool has_result(rt_request *request) {
    return rt_request_done(request) || request == calling_back;
}

rt_status rt_request_test(rt_request *request) {
    rt_status status = check_request(request);
    if (status != RT_OK)
        return status;
    if (has_result(request))
        return result_of(request);
    if (pthread_mutex_trylock(&request->transport->lock) == 0) {
        rt_poll(request->transport);
        rt_unlock(request->transport);
    } else {
        sched_yield(); /* a caller that spins may be on the core of whoever does the work */
    }
    return has_result(request) ? result_of(request) : RT_PENDING;
}

rt_status rt_request_wait_for(rt_request *request, double seconds) {
    if (!(seconds >= 0))
        return rt_fail(RT_INVALID_ARGUMENT, "cannot wait for %g seconds", seconds);
    rt_status status = rt_request_test(request);
    if (status != RT_PENDING || seconds == 0)
        return status;
    status = rt_check_may_block("wait");
    if (status != RT_OK)
        return status;
    int64_t until = rt_deadline(seconds);
    rt_lock(request->transport);
    rt_await(request, until);
    return rt_request_done(request) ? result_of(request) : RT_PENDING;
}

rt_status rt_request_wait(rt_request *request) {
    return rt_request_wait_for(request, INFINITY);
}

void rt_request_free(rt_request *request) {
    if (request && request->transport->generation == rt_fork_generation)
        release(request);
}
