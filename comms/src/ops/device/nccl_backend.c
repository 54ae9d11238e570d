#include "ops/device/nccl_backend.h"

#include "leaves/gpu/ncclx_status.h"
#include "leaves/gpu/place.h"

#include <ncclx/call.h>
#include <ncclx/thread.h>

#include <string.h>

_Static_assert(sizeof(ncclUniqueId) == MC_NCCL_ID_BYTES, "the id is sent as bytes");

static mc_status make_id(void *bytes) {
    ncclUniqueId id = {{0}};
    mc_status status = mc_from_ncclx(ncclxGetUniqueId(&id));
    memcpy(bytes, &id, sizeof id);
    return status;
}

static mc_status open_nccl(const mc_nccl_origin *origin, bool (*is_cancelled)(void *),
                           void *context, mc_nccl **nccl) {
    /* A timeout must name its culprits, and reach the peers before any kernel is aborted. Only
     * comms can do that, so ncclx's own deadlines and trace are turned off. */
    static const char *const settings[][2] = {
        {"watchdog", "off"}, {"trace", "off"}, {"timeout", "inf"}};
    ncclUniqueId id;
    memcpy(&id, origin->id, sizeof id);
    const ncclx_owner owner = {.is_cancelled = is_cancelled,
                               .context = context,
                               .config = origin->config,
                               .free_memory = mc_reclaim_device_memory,
                               .parent = (struct ncclx_comm *)origin->parent,
                               .members = origin->members,
                               .color = origin->color};
    ncclxHints *hints = NULL;
    ncclComm_t comm = NULL;
    ncclResult_t result = ncclxHintsCreate(&hints);
    for (size_t i = 0; i < sizeof settings / sizeof *settings && result == ncclSuccess; i++)
        result = ncclxHintsSet(hints, settings[i][0], settings[i][1]);
    if (result == ncclSuccess)
        result =
            ncclx_create(origin->size, &id, origin->rank, origin->device, hints, &owner, &comm);
    mc_status status = mc_from_ncclx(result);
    ncclxHintsFree(hints);
    *nccl = (mc_nccl *)comm;
    return status;
}

static mc_nccl_loan *lend(mc_nccl *nccl, bool shrinks) {
    return (mc_nccl_loan *)ncclx_lend((ncclComm_t)nccl, shrinks);
}

static void give_back(mc_nccl_loan *loan) {
    ncclx_give_back((struct ncclx_comm *)loan);
}

/* Where NCCL has no symmetric memory, 2.30 makes no window, and registers nothing either. Before
 * 2.29.7, no abort ends the kernels that it runs on windows. */
void mc_register_in_nccl(ncclx_call *call, mc_nccl_buffer *buffer) {
    ncclx_relaxed relaxed = ncclx_relax(call->api);
    if (buffer->is_symmetric && call->api->nccl_version >= 22907)
        NCCLX_NCCL(call, ncclCommWindowRegister, call->comm, buffer->data, buffer->bytes,
                   (ncclWindow_t *)&buffer->window, NCCL_WIN_COLL_SYMMETRIC);
    if (ncclx_ok(call) && !buffer->window)
        NCCLX_NCCL(call, ncclCommRegister, call->comm, buffer->data, buffer->bytes,
                   &buffer->handle);
    ncclx_unrelax(call->api, relaxed);
}

static mc_status add_buffer(mc_nccl *nccl, mc_nccl_buffer *buffer) {
    ncclx_call call;
    if (ncclx_begin(&call, "a registration", (ncclComm_t)nccl, cudaStreamPerThread, 0))
        mc_register_in_nccl(&call, buffer);
    return mc_from_ncclx(ncclx_end(&call));
}

static mc_status remove_buffer(mc_nccl *nccl, const mc_nccl_buffer *buffer) {
    ncclx_call call;
    if (ncclx_begin(&call, "a deregistration", (ncclComm_t)nccl, cudaStreamPerThread, 0)) {
        ncclx_relaxed relaxed = ncclx_relax(call.api);
        if (buffer->window)
            NCCLX_NCCL(&call, ncclCommWindowDeregister, call.comm, buffer->window);
        else if (buffer->handle)
            NCCLX_NCCL(&call, ncclCommDeregister, call.comm, buffer->handle);
        ncclx_unrelax(call.api, relaxed);
    }
    return mc_from_ncclx(ncclx_end(&call));
}

static mc_status launch(mc_nccl *nccl, const mc_work *work, mc_gpu_events *events,
                        mc_launch_result *how) {
    ncclx_call call;
    mc_status status = MC_OK;
    if (ncclx_begin(&call, "a device call", (ncclComm_t)nccl, work->stream, 0)) {
        if (!call.capturing &&
            (status = mc_backend.record_event(&events->before, work->stream)) != MC_OK) {
            mc_fail(status, "%s (the stream must be one of device %d)", mc_last_error(),
                    call.device);
            ncclx_end(&call);
            return status;
        }
        how->is_captured = call.capturing;
        status = mc_launch_work(&call, work);
        /* After a failure too, since some of the work may be on the stream. */
        mc_status recorded =
            call.capturing ? MC_PENDING : mc_backend.record_event(&events->after, work->stream);
        how->has_events = recorded == MC_OK;
        if (recorded != MC_OK && recorded != MC_PENDING)
            status = recorded;
    }
    ncclResult_t result = ncclx_end(&call);
    how->failed_in_nccl = result != ncclSuccess && (ncclxLastCause() == ncclxCauseNccl ||
                                                    ncclxLastCause() == ncclxCauseAborted);
    return result == ncclSuccess ? status : mc_from_ncclx(result);
}

static mc_status query_error(mc_nccl *nccl) {
    const ncclx_table *api = NULL;
    ncclx_load(&api);
    ncclResult_t result = ncclx_query_error((ncclComm_t)nccl);
    if (result == ncclSuccess || result == ncclInProgress)
        return MC_OK;
    return mc_fail(MC_SYSTEM_ERROR,
                   "ncclCommGetAsyncError says \"%s\" (NCCL_DEBUG=WARN tells more)",
                   api->ncclGetErrorString(result));
}

static mc_status abort_on_error(mc_nccl *nccl) {
    return mc_from_ncclx(ncclxCommGetAsyncError((ncclComm_t)nccl));
}

static void abort_nccl(mc_nccl *nccl) {
    ncclxCommAbort((ncclComm_t)nccl, "its communicator has broken");
}

static void close_nccl(mc_nccl *nccl) {
    ncclxCommDestroy((ncclComm_t)nccl);
}

const mc_nccl_calls mc_nccl_backend = {.make_id = make_id,
                                       .open = open_nccl,
                                       .lend = lend,
                                       .give_back = give_back,
                                       .add_buffer = add_buffer,
                                       .remove_buffer = remove_buffer,
                                       .launch = launch,
                                       .query_error = query_error,
                                       .abort_on_error = abort_on_error,
                                       .abort = abort_nccl,
                                       .close = close_nccl};
