/* Starting a device call's signature check and its work. */
#include "ops/device/device.h"

#include "core/submit.h"

static mc_device_call *begin_call(mc_device *device, mc_request *request) {
    mc_device_call *call = mc_device_call_of(request);
    *call = (mc_device_call){.request = request,
                             .is_launching = true,
                             .started = rt_now(),
                             .due = rt_deadline(request->timeout)};
    if (call->due < device->due)
        device->due = call->due;
    request->defer = mc_device_defers_completion;
    if (device->spare_count)
        call->events = device->spare[--device->spare_count];
    rt_list_append(&device->calls, &call->node);
    return call;
}

/* Peers go ahead with the call, so any failure is sticky. */
static void end_launch(mc_device_call *call, mc_launch_result launch, const mc_error *error) {
    mc_request *request = call->request;
    call->is_launching = false;
    call->has_run = !launch.has_events;
    call->is_enqueued = error->status == MC_OK;
    request->comm->device->may_have_spoilt |= launch.is_captured;
    request->comm->device->needs_listener |= launch.is_captured;
    if (call->is_enqueued)
        return;
    request->callback = NULL;
    mc_strbuf where = mc_device_call_str(request);
    mc_comm *comm = request->comm;
    if (!launch.failed_in_nccl) {
        mc_break_here(comm, mc_raise(error), where.text);
        return;
    }
    mc_device_record_failure(comm, mc_raise(error), where.text);
    /* The kernels of earlier calls are being aborted. */
    if (comm->device->calls.next != &call->node)
        mc_device_raise_failure(comm);
}

static mc_status run(mc_comm *comm, mc_work work, const mc_call *given) {
    mc_device *device = comm->device;
    work.stream = given->stream;
    work.is_reproducible = device->is_reproducible;
    bool is_asynchronous = mc_is_asynchronous(given);
    mc_request *request;
    mc_call options = *given;
    options.request = &request;
    /* Checked before taking the lock, since hooks that are told of the fault may make calls. */
    if (mc_is_broken(comm))
        return mc_comm_raise(comm);

    pthread_mutex_lock(&device->order);
    mc_status status = mc_engine_admit(
        comm, work.exchange ? comm->coll->queue : comm->p2p->queue, &options,
        sizeof(mc_check_request) + sizeof(mc_device_call) + mc_signature_check_bytes(comm, &work),
        &request);
    if (status != MC_OK) {
        pthread_mutex_unlock(&device->order);
        return work.exchange && !mc_is_broken(comm) && status != MC_ABORTED
                   ? mc_comm_drop_out(
                         comm, status,
                         mc_kind_name(mc_signature_of_all(work.exchange, work.count).kind))
                   : status;
    }
    mc_device_call *call = begin_call(device, request);
    mc_signature_check_start(request, &work, is_asynchronous);
    mc_engine_progress(comm, false);
    mc_background_notify(comm, false);
    pthread_mutex_unlock(&comm->lock);

    mc_launch_result launch = {0};
    mc_error error;
    error.status = mc_nccl_backend.launch(device->nccl, &work, &call->events, &launch);
    if (error.status != MC_OK)
        mc_error_recall(&error, error.status);

    mc_comm_lock(comm);
    pthread_mutex_unlock(&device->order);
    end_launch(call, launch, &error);
    bool hands_over = given->request && error.status == MC_OK;
    if (hands_over)
        *given->request = request;
    pthread_mutex_unlock(&comm->lock);
    /* A failed launch is reported now, since the caller may never test the request. */
    if (!is_asynchronous || error.status != MC_OK)
        status = mc_request_wait(request);
    if (!hands_over)
        mc_request_free(request);
    return status;
}

mc_status mc_run_device_exchanges(mc_comm *comm, const mc_exchange *exchanges, size_t count,
                                  const mc_call *call) {
    return run(comm, (mc_work){.exchange = exchanges, .count = count}, call);
}

/* As a call, so that a rank that dies, stays away or gives another size is named. */
mc_status mc_run_symmetric_registration(mc_comm *comm, mc_nccl_buffer *buffer) {
    const mc_exchange exchange = {.signature = {buffer->bytes, MC_WINDOW_CREATE, MC_UINT8, 0, 0}};
    const mc_call call = {.size = sizeof call};
    return run(comm, (mc_work){.exchange = &exchange, .count = 1, .registration = buffer}, &call);
}

mc_status mc_run_device_batch(mc_comm *comm, const mc_message *messages, size_t count,
                              const mc_call *call) {
    return run(comm, (mc_work){.messages = messages, .count = count}, call);
}
