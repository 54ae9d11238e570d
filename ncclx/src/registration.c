#include "registration.h"

#include <ncclx/thread.h>

void ncclx_registration_add(ncclx_call *call, ncclx_registration *entry) {
    ncclx_comm *state = entry->state = call->state;
    ncclx_comm_hold(state);
    entry->next = state->registrations;
    state->registrations = entry;
}

ncclResult_t ncclx_deregister(const char *who, ncclx_registration *entry) {
    ncclx_comm *state = entry->state;
    void *handle = entry->handle;
    ncclWindow_t window = entry->window;
    entry->handle = entry->window = NULL;
    if (ncclx_has_failed(state)) /* NCCL may be stopping, and frees them with the communicator */
        return ncclSuccess;
    if (window)
        return NCCLX_TRY_NCCL(who, state->api, ncclCommWindowDeregister, state->one_sided, window);
    return handle ? NCCLX_TRY_NCCL(who, state->api, ncclCommDeregister, state->comm, handle)
                  : ncclSuccess;
}

ncclResult_t ncclx_registration_remove(const char *who, ncclx_registration *entry) {
    ncclx_comm *state = entry->state;
    pthread_mutex_lock(&state->call_lock);
    int before; /* NCCL ends by selecting the device that was current */
    ncclx_enter_device(who, state->api, state->device, &before);
    ncclx_relaxed relaxed = ncclx_relax(state->api);
    ncclResult_t result = ncclx_deregister(who, entry);
    ncclx_unrelax(state->api, relaxed);
    ncclx_leave_device(state->api, before);
    ncclx_registration **link = &state->registrations;
    while (*link != entry)
        link = &(*link)->next;
    *link = entry->next;
    pthread_mutex_unlock(&state->call_lock);
    ncclx_comm_drop(state);
    return result;
}

void ncclx_registration_abandon(ncclx_registration *entry) {
    ncclx_error error = *ncclx_thread_error();
    if (entry->state)
        ncclx_registration_remove("", entry);
    *ncclx_thread_error() = error;
}
