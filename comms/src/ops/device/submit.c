/* Checking a device call, and starting its shadow and its work. */
#include "ops/device/device.h"

#include "api/trace/hooks.h"
#include "leaves/gpu/place.h"

/* ---- Starting ---- */

static mc_device_call *begin_call(mc_device *device, mc_request *request) {
    mc_device_call *call = mc_device_call_of(request);
    *call = (mc_device_call){.request = request, .is_launching = true};
    if (device->spare_count)
        call->markers = device->spare[--device->spare_count];
    rt_list_append(&device->calls, &call->node);
    return call;
}

/* Peers go ahead with the call, so any failure is sticky. */
static void end_launch(mc_device_call *call, mc_launch launch, const mc_error *error) {
    mc_request *request = call->request;
    call->is_launching = false;
    call->has_run = !launch.is_marked;
    if (error->status == MC_OK)
        return;
    request->callback = NULL;
    mc_strbuf where = mc_device_call_str(request);
    mc_comm *comm = request->comm;
    if (!launch.failed_in_nccl) {
        mc_host_break_here(&comm->host, mc_raise(error), where.text);
        return;
    }
    mc_device_note_failure(comm, mc_raise(error), where.text);
    /* The kernels of earlier calls are being aborted. */
    if (comm->device->calls.next != &call->node)
        mc_device_pronounce_failure(comm);
}

static mc_status run(mc_comm *comm, mc_work work, const mc_call *given) {
    mc_device *device = comm->device;
    work.stream = given->stream;
    work.is_reproducible = device->is_reproducible;
    bool is_asynchronous = given->request || given->callback;
    mc_request *request;
    mc_call options = *given;
    options.request = &request;
    /* Before the lock, since the hooks that hear of the fault may make calls. */
    if (mc_host_broken(&comm->host))
        return mc_comm_raise(comm);

    pthread_mutex_lock(&device->order);
    mc_status status =
        mc_engine_admit(comm, work.exchange ? &comm->collectives : &comm->batches, &options,
                        sizeof(mc_device_call) + mc_shadow_bytes(comm, &work), &request);
    if (status != MC_OK) {
        pthread_mutex_unlock(&device->order);
        return work.exchange && !mc_host_broken(&comm->host) && status != MC_ABORTED
                   ? mc_comm_drop_out(comm, status, mc_kind_name(work.exchange->signature.kind))
                   : status;
    }
    mc_device_call *call = begin_call(device, request);
    mc_shadow_start(request, &work, is_asynchronous);
    mc_engine_progress(comm, false);
    mc_background_attend(comm, false);
    pthread_mutex_unlock(&comm->lock);

    mc_launch launch = {0};
    mc_error error;
    error.status = mc_backend.launch(device->nccl, &work, &call->markers, &launch);
    if (error.status != MC_OK)
        mc_error_recall(&error, error.status);

    mc_comm_lock(comm);
    pthread_mutex_unlock(&device->order);
    end_launch(call, launch, &error);
    bool hands_over = given->request && error.status == MC_OK;
    if (hands_over)
        *given->request = request;
    pthread_mutex_unlock(&comm->lock);
    /* A call that is not on its stream must say so now: its caller may never look at a request. */
    if (!is_asynchronous || error.status != MC_OK)
        status = mc_request_wait(request);
    if (!hands_over)
        mc_request_free(request);
    return status;
}

mc_status mc_run_device_exchange(mc_comm *comm, const mc_exchange *exchange, const mc_call *call) {
    return run(comm, (mc_work){.exchange = exchange}, call);
}

mc_status mc_run_device_batch(mc_comm *comm, const mc_message *messages, size_t count,
                              const mc_call *call) {
    return run(comm, (mc_work){.messages = messages, .count = count}, call);
}

/* ---- Collectives ---- */

static mc_status refuse(const mc_checks *checks, mc_status status) {
    return mc_fail(status, "%s on \"%s\": %s", checks->function, checks->comm->host.name,
                   rt_last_error());
}

/* Block by block: those of a variable-count form may be separate allocations. */
static mc_status place_blocks(const mc_comm *comm, const mc_exchange *exchange, const char *name,
                              const mc_blocks *blocks, int *device) {
    mc_type type = exchange->signature.type;
    if (!blocks->base || !blocks->extent)
        return MC_OK;
    mc_status status =
        blocks->spans ? MC_OK : mc_place_buffer(name, blocks->base, blocks->extent, device);
    for (int rank = 0; blocks->spans && rank < comm->size && status == MC_OK; rank++)
        status = mc_place_buffer(name, blocks->base + blocks->spans[rank].offset,
                                 blocks->spans[rank].bytes, device);
    if (status == MC_OK && exchange->fold && (uintptr_t)blocks->base % mc_type_size(type))
        return mc_fail(MC_INVALID_ARGUMENT,
                       "%s (%p) is not aligned to %s, as a reduction on a device needs", name,
                       (void *)blocks->base, mc_type_name(type));
    return status;
}

mc_status mc_submit_device_exchange(mc_checks *checks, mc_exchange *exchange) {
    mc_comm *comm = checks->comm;
    const mc_call *call = checks->call;
    int device = mc_device_of(comm);
    mc_status status = mc_backend.load(true);
    if (status == MC_OK)
        status = place_blocks(comm, exchange, "in", &exchange->in, &device);
    if (status == MC_OK)
        status = place_blocks(comm, exchange, "out", &exchange->out, &device);
    if (status != MC_OK)
        return refuse(checks, status);
    if (call->persistent)
        return mc_record_exchange(comm, exchange, call);
    status = mc_device_require(comm, device, checks->function, call);
    if (status != MC_OK)
        return status;
    return mc_has_hooks(comm) ? mc_hooked_exchange(comm, exchange, call)
                              : mc_run_device_exchange(comm, exchange, call);
}

/* ---- Messages ---- */

static mc_status check_matching(const mc_message *message) {
    if (message->peer == MC_ANY_SOURCE)
        return mc_fail(MC_NOT_SUPPORTED,
                       "MC_ANY_SOURCE does not work on device memory: name the peer");
    if (message->tag == MC_ANY_TAG)
        return mc_fail(MC_NOT_SUPPORTED, "MC_ANY_TAG does not work on device memory: use tag 0");
    if (message->tag > 0)
        return mc_fail(MC_NOT_SUPPORTED,
                       "tag %d does not work on device memory, where messages match in order: use "
                       "tag 0",
                       message->tag);
    return MC_OK;
}

static mc_status check_own_messages(int rank, const mc_message *messages, size_t count) {
    for (size_t send = 0, receive = 0;; send++, receive++) {
        send = mc_next_own_message(messages, count, send, MC_SEND, rank);
        receive = mc_next_own_message(messages, count, receive, MC_RECV, rank);
        if (send == count && receive == count)
            return MC_OK;
        if (send == count || receive == count || messages[send].count != messages[receive].count ||
            messages[send].type != messages[receive].type)
            return mc_fail(MC_INVALID_ARGUMENT,
                           "on device memory, a send of rank %d to itself needs its receive in the "
                           "same batch, with the same count and type",
                           rank);
    }
}

mc_status mc_submit_device_batch(mc_checks *checks, const mc_message *messages, size_t count) {
    mc_comm *comm = checks->comm;
    int device = mc_device_of(comm);
    mc_status status = mc_backend.load(true);
    for (size_t i = 0; i < count && status == MC_OK; i++) {
        const mc_message *message = &messages[i];
        status = check_matching(message);
        if (status == MC_OK)
            status = mc_place_buffer(message->direction == MC_SEND ? "in" : "out", message->buffer,
                                     mc_message_bytes(message), &device);
        if (status != MC_OK && count > 1)
            mc_fail(status, "%s (in message %zu)", rt_last_error(), i);
    }
    if (status == MC_OK)
        status = check_own_messages(comm->rank, messages, count);
    if (status != MC_OK)
        return refuse(checks, status);
    status = mc_device_require(comm, device, checks->function, checks->call);
    if (status != MC_OK)
        return status;
    return (mc_has_hooks(comm) ? mc_hooked_batch : mc_run_device_batch)(comm, messages, count,
                                                                        checks->call);
}
