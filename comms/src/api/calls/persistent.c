/* Collectives that are checked once, and started many times. */
#include "api/calls/allocation.h"
#include "api/calls/submit.h"

#include <stdlib.h>

struct mc_persistent {
    mc_comm *comm;
    double timeout;
    mc_memory_kind memory;
    void *stream;
    _Atomic unsigned references; /* the handle, and each started call that has registrations */
    /* They are listed only while a start is pending. At other times the program may free a buffer
     * before the handle, and get the same address with other pages. */
    mc_registration **registrations;
    size_t registration_count;
    mc_recorded_buffers buffers;
    mc_exchange exchange;
    mc_span spans[];
};

typedef struct started_call {
    mc_persistent *persistent;
    mc_callback callback;
    void *context;
} started_call;

/* ---- Registrations ---- */

static void register_span(mc_persistent *persistent, const mc_blocks *blocks, mc_span span) {
    mc_registration *made =
        mc_allocation_register(persistent->comm, mc_at(blocks, span.offset), span.bytes);
    if (made)
        persistent->registrations[persistent->registration_count++] = made;
}

/* The gaps between blocks may be anyone's memory. */
static void register_blocks(mc_persistent *persistent, const mc_blocks *blocks) {
    mc_span run = {0, blocks->spans ? 0 : blocks->extent};
    for (int rank = 0; blocks->spans && rank < persistent->comm->size; rank++) {
        mc_span next = blocks->spans[rank];
        if (next.bytes > 0 && next.offset != run.offset + run.bytes) {
            register_span(persistent, blocks, run);
            run = (mc_span){next.offset, 0};
        }
        run.bytes += next.bytes;
    }
    register_span(persistent, blocks, run);
}

static void list_all(const mc_persistent *persistent, void (*change)(mc_registration *)) {
    for (size_t i = 0; i < persistent->registration_count; i++)
        change(persistent->registrations[i]);
}

static void register_buffers(mc_persistent *persistent) {
    const mc_exchange *exchange = &persistent->exchange;
    if (persistent->memory != MC_MEMORY_HOST || !persistent->comm->port ||
        !mc_kind_has_buffers(exchange->signature.kind))
        return;
    persistent->registrations = (mc_registration **)calloc(
        2 + mc_exchange_spans(persistent->comm, exchange), sizeof(mc_registration *));
    if (persistent->registrations && exchange->out.base)
        register_blocks(persistent, &exchange->out);
    if (persistent->registrations && exchange->in.base)
        register_blocks(persistent, &exchange->in);
    list_all(persistent, mc_registration_unlist);
}

static void release(mc_persistent *persistent) {
    if (--persistent->references > 0)
        return;
    list_all(persistent, mc_allocation_unregister);
    mc_comm_release(persistent->comm);
    free((void *)persistent->registrations);
    free(persistent);
}

static void end_start(mc_persistent *persistent) {
    list_all(persistent, mc_registration_unlist);
    release(persistent);
}

static void on_completion(void *context, mc_status status) {
    started_call started = *(started_call *)context;
    free(context);
    end_start(started.persistent);
    if (started.callback)
        started.callback(started.context, status);
}

static mc_status start_registered(mc_persistent *persistent, mc_exchange *exchange,
                                  mc_call *options) {
    started_call *started = NULL;
    if (options->request || options->callback) {
        if (!(started = malloc(sizeof *started)))
            return mc_submit_exchange(persistent->comm, exchange, options);
        *started = (started_call){persistent, options->callback, options->context};
        options->callback = on_completion;
        options->context = started;
    }
    persistent->references++;
    list_all(persistent, mc_registration_list);
    mc_status status = mc_submit_exchange(persistent->comm, exchange, options);
    if (!started || status != MC_OK) {
        free(started);
        end_start(persistent);
    }
    return status;
}

/* ---- The calls ---- */

mc_status mc_record_exchange(mc_comm *comm, const mc_exchange *exchange, const mc_call *call) {
    mc_persistent *persistent =
        calloc(1, sizeof *persistent + mc_exchange_spans(comm, exchange) * sizeof(mc_span));
    if (!persistent)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for a persistent call on \"%s\"",
                       comm->name);
    mc_comm_retain(comm);
    persistent->comm = comm;
    persistent->timeout = call->timeout;
    persistent->memory = call->memory;
    persistent->stream = call->stream;
    mc_copy_exchange(comm, &persistent->exchange, exchange, persistent->spans);
    mc_allocation_add_recorded(&persistent->buffers, comm, &persistent->exchange);
    persistent->references = 1;
    register_buffers(persistent);
    *call->persistent = persistent;
    return MC_OK;
}

static mc_status start_on_device(const mc_persistent *persistent, mc_checks *checks,
                                 mc_exchange *exchange, mc_call *options) {
    if (persistent->memory != MC_MEMORY_DEVICE) {
        mc_refuse(checks, "the call was recorded on host memory, not on a device's");
        return checks->status;
    }
    if (options->memory != MC_MEMORY_DEVICE)
        options->stream = persistent->stream;
    options->memory = MC_MEMORY_DEVICE;
    checks->call = options;
    return mc_submit_device_exchange(checks, exchange);
}

mc_status mc_start(mc_persistent *persistent, const mc_call *call) {
    if (!persistent)
        return mc_fail(MC_INVALID_ARGUMENT, "start: persistent is NULL");
    mc_checks checks;
    if (mc_check_begin_any(&checks, persistent->comm, "start", call) && checks.call->persistent)
        mc_refuse(&checks, "the call is persistent already");
    if (mc_passed(&checks) && persistent->comm->closed)
        mc_refuse(&checks, "the communicator has been destroyed");
    if (mc_passed(&checks) && persistent->buffers.one_is_freed)
        mc_refuse(&checks, "a buffer of the recorded call has been freed; record it anew");
    if (!mc_passed(&checks))
        return checks.status;
    mc_call options = *checks.call;
    options.timeout = options.timeout > 0 ? options.timeout : persistent->timeout;
    mc_exchange exchange = persistent->exchange;
    if (options.memory | persistent->memory)
        return start_on_device(persistent, &checks, &exchange, &options);
    if (persistent->registration_count > 0) /* NOLINTNEXTLINE(*.Malloc): its callback frees it */
        return start_registered(persistent, &exchange, &options);
    return mc_submit_exchange(persistent->comm, &exchange, &options);
}

void mc_persistent_free(mc_persistent *persistent) {
    if (!persistent)
        return;
    mc_allocation_remove_recorded(&persistent->buffers);
    release(persistent);
}
