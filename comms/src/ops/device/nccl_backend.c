#include "ops/device/nccl_backend.h"

#include "leaves/gpu/ncclx_status.h"
#include "leaves/gpu/place.h"

#include <ncclx/call.h>

#include <string.h>

_Static_assert(sizeof(ncclUniqueId) == MC_NCCL_ID_BYTES, "the id is sent as bytes");

static mc_status make_id(void *bytes) {
    ncclUniqueId id = {{0}};
    mc_status status = mc_from_ncclx(ncclxGetUniqueId(&id));
    memcpy(bytes, &id, sizeof id);
    return status;
}

static mc_status open_nccl(const void *bytes, int rank, int size, int device, const void *config,
                           bool (*is_cancelled)(void *), void *context, mc_nccl **nccl) {
    /* A timeout must name its culprits, and reach the peers before any kernel is aborted. Only
     * comms can do that, so ncclx's own deadlines and trace are turned off. */
    static const char *const settings[][2] = {
        {"watchdog", "off"}, {"trace", "off"}, {"timeout", "inf"}};
    ncclUniqueId id;
    memcpy(&id, bytes, sizeof id);
    const ncclx_owner owner = {is_cancelled, context, config, mc_reclaim_device_memory};
    ncclxHints *hints = NULL;
    ncclComm_t comm = NULL;
    ncclResult_t result = ncclxHintsCreate(&hints);
    for (size_t i = 0; i < sizeof settings / sizeof *settings && result == ncclSuccess; i++)
        result = ncclxHintsSet(hints, settings[i][0], settings[i][1]);
    if (result == ncclSuccess)
        result = ncclx_create(size, &id, rank, device, hints, &owner, &comm);
    mc_status status = mc_from_ncclx(result);
    ncclxHintsFree(hints);
    *nccl = (mc_nccl *)comm;
    return status;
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
                                       .launch = launch,
                                       .query_error = query_error,
                                       .abort_on_error = abort_on_error,
                                       .abort = abort_nccl,
                                       .close = close_nccl};
