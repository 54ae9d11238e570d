/* Starting calls. */
#include "core/engine.h"

#include "api/trace/hooks.h"
#include "leaves/config/tuning.h"
#include "leaves/types/types.h"

#include <stdlib.h>

static bool is_asynchronous(const mc_call *call) {
    return call->request || call->callback;
}

static void init_request(mc_request *request, mc_comm *comm, const mc_call *call) {
    request->comm = comm;
    atomic_init(&request->status, MC_PENDING);
    request->error = NULL;
    request->outcome = MC_OK;
    request->timeout = call->timeout > 0 ? call->timeout : comm->timeout;
    request->deadline = 0;
    request->entry.start = 0;
    request->asynchronous = is_asynchronous(call);
    atomic_init(&request->references, call->request ? 2 : 1);
    request->callback = call->callback;
    request->context = call->context;
}

/* A request on the heap, with `extra` bytes behind it. */
static mc_status allocate_request(mc_comm *comm, const mc_call *call, size_t extra,
                                  mc_request **request) {
    mc_status status =
        is_asynchronous(call) ? mc_background_start(&comm->context->background) : MC_OK;
    *request = status == MC_OK ? malloc(sizeof **request + extra) : NULL;
    if (status == MC_OK && !*request)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for a request on \"%s\"", comm->host.name);
    return status;
}

/* Takes the lock, unless the communicator is broken. */
static mc_status enter(mc_comm *comm) {
    if (mc_host_broken(&comm->host))
        return mc_comm_raise(comm);
    mc_comm_lock(comm);
    if (!comm->closing)
        return MC_OK;
    pthread_mutex_unlock(&comm->lock);
    return mc_fail(MC_ABORTED, "\"%s\" is being destroyed", comm->host.name);
}

/* Once the request is queued, and its entry described. */
static void record_start(mc_request *request, uint64_t start) {
    request->entry.start = start;
    request->entry.asynchronous = request->asynchronous;
    mc_recorder_count(&request->comm->observer.recorder, &request->entry);
}

static void enqueue(mc_comm *comm, rt_list *queue, mc_request *request, const mc_call *call) {
    init_request(request, comm, call);
    rt_list_append(queue, &request->node);
    if (!request->asynchronous)
        return;
    mc_comm_retain(comm);
    comm->asynchronous++;
    if (call->request)
        *call->request = request;
}

mc_status mc_engine_admit(mc_comm *comm, rt_list *queue, const mc_call *call, size_t extra,
                          mc_request **request) {
    mc_status status = allocate_request(comm, call, extra, request);
    if (!*request)
        return status;
    status = enter(comm);
    if (status == MC_OK)
        enqueue(comm, queue, *request, call);
    else
        free(*request);
    return status;
}

static mc_status await_and_leave(mc_comm *comm, mc_request *request) {
    if (atomic_load_explicit(&request->status, memory_order_relaxed) == MC_PENDING)
        mc_engine_wait(comm, request, RT_NEVER);
    else if (comm->asynchronous)
        mc_background_attend(comm, false);
    if (request->error == &comm->error)
        mc_notice_fault_locked(comm);
    pthread_mutex_unlock(&comm->lock);
    mc_status status = mc_request_result(request);
    mc_request_forget_error(request);
    return status;
}

static mc_status launch_and_leave(mc_comm *comm, const mc_call *call, size_t bytes) {
    mc_engine_progress(comm, false);
    /* Callbacks that start calls would otherwise nest without bound. */
    if (!mc_engine_in_callback(NULL))
        mc_engine_run_callbacks(comm);
    if (comm->asynchronous)
        mc_background_attend(comm, bytes >= MC_URGENT_BYTES || !call->request);
    pthread_mutex_unlock(&comm->lock);
    return MC_OK;
}

/* ---- Collectives ---- */

static mc_status start_exchange(mc_comm *comm, const mc_exchange *exchange, const mc_call *call) {
    mc_request *request;
    mc_status status =
        allocate_request(comm, call, mc_exchange_spans(comm, exchange) * sizeof(mc_span), &request);
    if (status != MC_OK)
        return mc_comm_drop_out(comm, status, mc_kind_name(exchange->signature.kind));
    status = enter(comm);
    if (status != MC_OK) {
        free(request);
        return status;
    }
    mc_copy_exchange(comm, &request->exchange, exchange, (mc_span *)(request + 1));
    request->exchange.call = comm->next_call++;
    mc_entry_for_exchange(&request->entry, &request->exchange, comm->size);
    enqueue(comm, &comm->collectives, request, call);
    record_start(request, mc_ticks());
    return launch_and_leave(comm, call, mc_max(exchange->in.extent, exchange->out.extent));
}

static __attribute__((noinline)) mc_status
await_exchange(mc_comm *comm, const mc_exchange *exchange, const mc_call *call, uint64_t start) {
    mc_request request;
    request.exchange = *exchange;
    mc_entry_for_exchange(&request.entry, exchange, comm->size);
    enqueue(comm, &comm->collectives, &request, call);
    record_start(&request, start);
    return await_and_leave(comm, &request);
}

mc_status mc_run_exchange(mc_comm *comm, mc_exchange *exchange, const mc_call *call) {
    if (is_asynchronous(call))
        return start_exchange(comm, exchange, call);
    mc_status status = enter(comm);
    if (status != MC_OK)
        return status;
    exchange->call = comm->next_call++;
    mc_host *host = &comm->host;
    /* With nothing ahead of it, a short call ends here, without ever becoming a request. */
    if (comm->port || !rt_list_empty(&comm->collectives) || comm->error.status != MC_OK ||
        !mc_exchange_post(host, exchange))
        return await_exchange(comm, exchange, call, mc_ticks());
    /* Recorded now, while the slots are on their way between the cores. */
    mc_recorder *recorder = &comm->observer.recorder;
    mc_entry *entry = mc_recorder_next(recorder);
    mc_entry_for_exchange(entry, exchange, comm->size);
    entry->start = entry->end = mc_ticks();
    if (mc_exchange_advance(host, exchange, host->crowded ? 0 : MC_SLOT_POLLS) != MC_FINISHED)
        return await_exchange(comm, exchange, call, entry->start);
    if (!exchange->small)
        entry->end = mc_ticks();
    mc_recorder_count(recorder, entry);
    mc_recorder_keep_next(recorder);
    host->must_wake = false;
    mc_host_wake_all(host);
    pthread_mutex_unlock(&comm->lock);
    return MC_OK;
}

mc_status mc_submit_exchange(mc_comm *comm, mc_exchange *exchange, const mc_call *call) {
    exchange->phase = MC_PHASE_POST;
    if (call->persistent)
        return mc_record_exchange(comm, exchange, call);
    return mc_has_hooks(comm) ? mc_hooked_exchange(comm, exchange, call)
                              : mc_run_exchange(comm, exchange, call);
}

/* ---- Messages ---- */

size_t mc_start_parts(mc_request *request, mc_part *parts, const mc_message *messages,
                      size_t count) {
    size_t longest = 0;
    request->batch.parts = parts;
    request->batch.count = count;
    /* One more, so that the request cannot complete, and be freed, under this loop. */
    request->batch.unfinished = count + 1;
    for (size_t i = 0; i < count; i++) {
        parts[i].message = messages[i];
        parts[i].bytes = mc_message_bytes(&messages[i]);
        parts[i].owner = request;
        parts[i].asynchronous = request->asynchronous;
        longest = mc_max(longest, parts[i].bytes);
        mc_mail_start(&request->comm->mail, &parts[i]);
    }
    /* Only now, so that no message waits for the recorder. A signal is recorded already. */
    if (!request->entry.start) {
        mc_entry_for_messages(&request->entry, messages, count);
        record_start(request, mc_ticks());
    }
    if (--request->batch.unfinished == 0)
        mc_engine_complete(request);
    return longest;
}

/* A short exchange mostly ends here, without the locking and fences of a full wait. */
static void poll_messages(mc_comm *comm, const mc_request *request) {
    for (int polls = 0; polls < MC_SLOT_POLLS && request->batch.unfinished; polls++)
        if (!mc_mail_progress(&comm->mail, false))
            rt_relax();
}

mc_status mc_run_batch(mc_comm *comm, const mc_message *messages, size_t count,
                       const mc_call *call) {
    struct {
        mc_request request;
        mc_part parts[4];
    } on_stack;
    mc_request *on_heap = NULL;
    mc_status status = MC_OK;
    if (is_asynchronous(call) || count > sizeof on_stack.parts / sizeof(mc_part))
        status = allocate_request(comm, call, count * sizeof(mc_part), &on_heap);
    if (status == MC_OK)
        status = enter(comm);
    if (status == MC_OK) {
        mc_request *request = on_heap ? on_heap : &on_stack.request;
        mc_part *parts = on_heap ? (mc_part *)(on_heap + 1) : on_stack.parts;
        enqueue(comm, &comm->batches, request, call);
        if (is_asynchronous(call))
            return launch_and_leave(comm, call, mc_start_parts(request, parts, messages, count));
        mc_mail_hold_wakes(&comm->mail);
        size_t longest = mc_start_parts(request, parts, messages, count);
        /* Polling would also move other calls' long messages, while the peer waits to be woken. */
        bool is_alone = comm->mail.pending == request->batch.unfinished;
        if (longest <= MC_INLINE_BYTES && is_alone && !comm->port && !comm->host.crowded)
            poll_messages(comm, request);
        mc_mail_release_wakes(&comm->mail);
        status = await_and_leave(comm, request);
    }
    free(on_heap);
    return status;
}

mc_status mc_submit_batch(mc_comm *comm, const mc_message *messages, size_t count,
                          const mc_call *call) {
    return mc_has_hooks(comm) ? mc_hooked_batch(comm, messages, count, call)
                              : mc_run_batch(comm, messages, count, call);
}

/* ---- Windows ---- */

mc_status mc_run_transfer(mc_comm *comm, const mc_transfer *transfer, const mc_call *call) {
    /* Behind the request is room for a signal's message. */
    struct {
        mc_request request;
        mc_part part;
    } on_stack;
    mc_request *on_heap = NULL;
    mc_status status =
        is_asynchronous(call) ? allocate_request(comm, call, sizeof(mc_part), &on_heap) : MC_OK;
    if (status == MC_OK)
        status = enter(comm);
    if (status != MC_OK) {
        free(on_heap);
        return status;
    }
    mc_request *request = on_heap ? on_heap : &on_stack.request;
    request->transfer = *transfer;
    request->transfer.part = on_heap ? (mc_part *)(on_heap + 1) : &on_stack.part;
    mc_entry_for_transfer(&request->entry, transfer);
    enqueue(comm, &comm->transfers, request, call);
    record_start(request, mc_ticks());
    return on_heap ? launch_and_leave(comm, call, 0) : await_and_leave(comm, request);
}

mc_status mc_submit_transfer(mc_comm *comm, const mc_transfer *transfer, const mc_call *call) {
    return mc_has_hooks(comm) ? mc_hooked_transfer(comm, transfer, call)
                              : mc_run_transfer(comm, transfer, call);
}
