/* Collectives that are checked once, and started many times. */
#include "api/calls/allocation.h"
#include "api/calls/submit.h"

#include <stdlib.h>

struct mc_persistent {
    mc_comm *comm;
    double timeout;
    mc_memory_kind memory;
    void *stream;
    mc_recorded_buffers buffers;
    mc_exchange exchange;
    mc_span spans[];
};

mc_status mc_record_exchange(mc_comm *comm, const mc_exchange *exchange, const mc_call *call) {
    mc_persistent *persistent =
        malloc(sizeof *persistent + mc_exchange_spans(comm, exchange) * sizeof(mc_span));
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
    return mc_submit_exchange(persistent->comm, &exchange, &options);
}

void mc_persistent_free(mc_persistent *persistent) {
    if (!persistent)
        return;
    mc_allocation_remove_recorded(&persistent->buffers);
    mc_comm_release(persistent->comm);
    free(persistent);
}
