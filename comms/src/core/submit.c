#include "core/submit.h"

#include <stdlib.h>

mc_status mc_request_allocate(mc_comm *comm, const mc_call *call, size_t bytes,
                              mc_request **request) {
    mc_status status =
        mc_is_asynchronous(call) ? mc_background_start(&comm->process->background) : MC_OK;
    *request = status == MC_OK ? malloc(bytes) : NULL;
    if (status == MC_OK && !*request)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for a request on \"%s\"", comm->name);
    return status;
}

mc_status mc_engine_admit(mc_comm *comm, rt_list *queue, const mc_call *call, size_t bytes,
                          mc_request **request) {
    mc_status status = mc_request_allocate(comm, call, bytes, request);
    if (!*request)
        return status;
    status = mc_engine_enter(comm);
    if (status == MC_OK)
        mc_engine_enqueue(comm, queue, *request, call);
    else
        free(*request);
    return status;
}

mc_status mc_engine_launch(mc_comm *comm, const mc_call *call, size_t bytes) {
    mc_engine_progress(comm, false);
    /* Callbacks that start calls would otherwise nest without bound. */
    if (!mc_engine_in_callback(NULL))
        mc_engine_run_callbacks(comm);
    if (comm->asynchronous)
        mc_background_notify(comm, bytes >= MC_URGENT_BYTES || !call->request);
    pthread_mutex_unlock(&comm->lock);
    return MC_OK;
}
