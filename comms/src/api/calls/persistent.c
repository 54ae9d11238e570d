/* Collectives that are checked once, and started many times. */
#include "api/calls/allocation.h"
#include "api/calls/submit.h"

#include <stdlib.h>

struct mc_persistent {
    mc_comm *comm;
    double timeout;
    mc_memory_kind memory;
    void *stream;
    int device;                  /* where its buffers lie */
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

/* ---- Recording ---- */

mc_status mc_record_exchange(mc_comm *comm, const mc_exchange *exchange, int device,
                             const mc_call *call) {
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
    persistent->device = device;
    mc_copy_exchange(comm, &persistent->exchange, exchange, persistent->spans);
    mc_allocation_add_recorded(&persistent->buffers, comm, &persistent->exchange);
    persistent->references = 1;
    register_buffers(persistent);
    *call->persistent = persistent;
    return MC_OK;
}

/* ---- Starting ---- */

/* Returns whether the checks have passed, with the call's options in `checks->options`. */
static bool begin_start(mc_checks *checks, const mc_persistent *first, const char *function,
                        const mc_call *call) {
    if (mc_check_begin_any(checks, first->comm, function, call) && checks->call->persistent)
        mc_refuse(checks, "the call is persistent already");
    if (mc_passed(checks) && first->comm->closed)
        mc_refuse(checks, "the communicator has been destroyed");
    if (mc_passed(checks) && first->buffers.one_is_freed)
        mc_refuse(checks, "a buffer of the recorded call has been freed; record it anew");
    if (!mc_passed(checks))
        return false;
    const mc_call given = *checks->call;
    checks->options = given;
    checks->options.timeout = given.timeout > 0 ? given.timeout : first->timeout;
    checks->call = &checks->options;
    return true;
}

/* `exchanges` has room for `count`. */
static mc_status start_on_device(mc_checks *checks, mc_persistent *const *all, size_t count,
                                 mc_exchange *exchanges) {
    int device = mc_device_of(checks->comm);
    for (size_t i = 0; i < count; i++) {
        if (all[i]->memory != MC_MEMORY_DEVICE)
            mc_refuse(checks, "the call was recorded on host memory, not on a device's");
        if (device == MC_ON_ANY_DEVICE)
            device = all[i]->device;
        if (all[i]->device != MC_ON_ANY_DEVICE && all[i]->device != device)
            mc_refuse(checks, "a buffer lies on device %d, but the call runs on device %d",
                      all[i]->device, device);
        exchanges[i] = all[i]->exchange;
    }
    if (!mc_passed(checks))
        return checks->status;
    if (checks->options.memory != MC_MEMORY_DEVICE)
        checks->options.stream = all[0]->stream;
    checks->options.memory = MC_MEMORY_DEVICE;
    return mc_submit_placed_exchanges(checks, exchanges, count, device);
}

static size_t add_regions(mc_region *regions, const mc_blocks *blocks, int ranks, bool written,
                          size_t index) {
    size_t count = 0;
    for (int rank = 0; blocks->base && rank < (blocks->spans ? ranks : 1); rank++) {
        mc_span span = blocks->spans ? blocks->spans[rank] : (mc_span){0, blocks->extent};
        if (span.bytes)
            regions[count++] =
                (mc_region){(uintptr_t)blocks->base + span.offset, span.bytes, written, index};
    }
    return count;
}

static int by_start(const void *a, const void *b) {
    uintptr_t first = ((const mc_region *)a)->start, second = ((const mc_region *)b)->start;
    return (first > second) - (first < second);
}

/* A call may be in place, so only the regions of different calls are compared. */
static void check_apart(mc_checks *checks, mc_persistent *const *all, size_t count,
                        mc_region *regions) {
    mc_region *end = regions;
    for (size_t i = 0; i < count; i++) {
        end += add_regions(end, &all[i]->exchange.in, checks->comm->size, false, i);
        end += add_regions(end, &all[i]->exchange.out, checks->comm->size, true, i);
    }
    qsort(regions, (size_t)(end - regions), sizeof *regions, by_start);
    for (const mc_region *one = regions; one < end && mc_passed(checks); one++)
        for (const mc_region *next = one + 1; next < end && next->start < one->start + one->bytes;
             next++)
            if (one->index != next->index && (one->written || next->written))
                mc_refuse(checks,
                          "calls %zu and %zu run at once, but one writes what the other uses",
                          mc_min(one->index, next->index), mc_max(one->index, next->index));
}

mc_status mc_start_all(mc_persistent *const *all, size_t count, const mc_call *call) {
    if (!all || !count || !all[0])
        return mc_fail(MC_INVALID_ARGUMENT, "start_all: the list is empty, or starts with NULL");
    mc_checks checks;
    size_t most_regions = 0;
    if (!begin_start(&checks, all[0], "start_all", call))
        return checks.status;
    for (size_t i = 0; i < count && mc_passed(&checks); i++) {
        if (!all[i] || all[i]->comm != checks.comm)
            mc_refuse(&checks, "call %zu is NULL, or of another communicator", i);
        else
            most_regions += 2 + mc_exchange_spans(checks.comm, &all[i]->exchange);
    }
    if (!mc_passed(&checks))
        return checks.status;
    mc_exchange *exchanges = calloc(count, sizeof *exchanges);
    mc_region *regions = calloc(most_regions, sizeof *regions);
    if (exchanges && regions)
        check_apart(&checks, all, count, regions);
    mc_status status = exchanges && regions
                           ? start_on_device(&checks, all, count, exchanges)
                           : mc_comm_drop_out(checks.comm, mc_out_of_memory(), checks.function);
    free(exchanges);
    free(regions);
    return status;
}

mc_status mc_start(mc_persistent *persistent, const mc_call *call) {
    if (!persistent)
        return mc_fail(MC_INVALID_ARGUMENT, "start: persistent is NULL");
    mc_checks checks;
    if (!begin_start(&checks, persistent, "start", call))
        return checks.status;
    mc_exchange exchange = persistent->exchange;
    if (checks.options.memory | persistent->memory)
        return start_on_device(&checks, &persistent, 1, &exchange);
    if (persistent->registration_count > 0) /* NOLINTNEXTLINE(*.Malloc): its callback frees it */
        return start_registered(persistent, &exchange, &checks.options);
    return mc_submit_exchange(persistent->comm, &exchange, &checks.options);
}

void mc_persistent_free(mc_persistent *persistent) {
    if (!persistent)
        return;
    mc_allocation_remove_recorded(&persistent->buffers);
    release(persistent);
}
