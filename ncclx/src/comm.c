#include "comm.h"

#include <math.h>
#include <stdlib.h>

static pthread_mutex_t registry_lock = PTHREAD_MUTEX_INITIALIZER;
static ncclx_comm *registry;
static atomic_bool any_has_failed;

static ncclx_comm **link_to(ncclComm_t comm) {
    ncclx_comm **link = &registry;
    while (*link && (*link)->handle != comm)
        link = &(*link)->next;
    return link;
}

static ncclResult_t make_state(const char *who, const ncclx_table *api, ncclComm_t comm,
                               const ncclxHints *hints, const ncclx_owner *owner,
                               ncclx_comm **made) {
    ncclx_comm *state = calloc(1, sizeof *state);
    if (!state)
        return ncclx_no_memory(who);
    ncclResult_t result = ncclx_hints_init(who, &state->hints, hints);
    if (result == ncclSuccess)
        result = NCCLX_TRY_NCCL(who, api, ncclCommCount, comm, &state->size);
    if (result == ncclSuccess)
        result = NCCLX_TRY_NCCL(who, api, ncclCommUserRank, comm, &state->rank);
    if (result == ncclSuccess)
        result = NCCLX_TRY_NCCL(who, api, ncclCommCuDevice, comm, &state->device);
    if (result != ncclSuccess) {
        free(state);
        return result;
    }
    state->api = api;
    state->comm = comm;
    state->handle = owner ? (ncclComm_t)state : comm;
    state->free_memory = owner ? owner->free_memory : NULL;
    state->due = INFINITY;
    atomic_init(&state->references, 1);
    pthread_mutex_init(&state->call_lock, NULL);
    pthread_mutex_init(&state->lock, NULL);
    pthread_mutex_init(&state->fault_lock, NULL);
    ncclx_condition_init(&state->wake);
    *made = state;
    return ncclSuccess;
}

ncclResult_t ncclx_comm_adopt(const char *who, ncclComm_t comm, const ncclxHints *hints,
                              const ncclx_owner *owner, ncclx_comm **state) {
    const ncclx_table *api;
    *state = NULL;
    ncclResult_t result = ncclx_load(&api);
    if (result != ncclSuccess)
        return result;
    if (!comm)
        return ncclx_fail(who, ncclxCauseArgument, "comm is NULL");
    pthread_mutex_lock(&registry_lock);
    ncclx_comm **link = link_to(comm);
    if (!*link)
        result = make_state(who, api, comm, hints, owner, link);
    if ((*state = *link))
        ncclx_comm_hold(*state);
    pthread_mutex_unlock(&registry_lock);
    return result;
}

ncclResult_t ncclx_comm_find(const char *who, ncclComm_t comm, ncclx_comm **state) {
    return ncclx_comm_adopt(who, comm, NULL, NULL, state);
}

ncclx_comm *ncclx_comm_remove(ncclComm_t comm) {
    pthread_mutex_lock(&registry_lock);
    ncclx_comm **link = link_to(comm), *state = *link;
    if (state)
        *link = state->next;
    pthread_mutex_unlock(&registry_lock);
    return state;
}

void ncclx_comm_hold(ncclx_comm *state) {
    atomic_fetch_add_explicit(&state->references, 1, memory_order_relaxed);
}

void ncclx_comm_drop(ncclx_comm *state) {
    if (atomic_fetch_sub_explicit(&state->references, 1, memory_order_acq_rel) != 1)
        return;
    pthread_mutex_destroy(&state->call_lock);
    pthread_mutex_destroy(&state->lock);
    pthread_mutex_destroy(&state->fault_lock);
    pthread_cond_destroy(&state->wake);
    free(state);
}

void ncclx_set_failed(ncclx_comm *state) {
    state->error = *ncclx_thread_error();
    any_has_failed = true;
    atomic_store_explicit(&state->failed, true, memory_order_release);
}

ncclResult_t ncclx_check_outputs(void) {
    if (!any_has_failed) /* so that a forked child does not need the lock */
        return ncclSuccess;
    pthread_mutex_lock(&registry_lock);
    ncclx_comm *state = registry;
    while (state && !(state->handle == state->comm && state->has_begun && ncclx_has_failed(state)))
        state = state->next;
    ncclResult_t result = state ? ncclx_first_error("ncclx", state) : ncclSuccess;
    pthread_mutex_unlock(&registry_lock);
    return result;
}

ncclResult_t ncclx_first_error(const char *who, const ncclx_comm *state) {
    ncclx_fail(who, state->error.cause, "rank %d's communicator was aborted by %s", state->rank,
               state->error.text);
    return ncclx_thread_error()->result = state->error.result;
}

ncclResult_t ncclxCommPlace(ncclComm_t comm, int *rank, int *nranks, int *device) {
    ncclx_comm *state;
    ncclResult_t result = ncclx_comm_find(__func__, comm, &state);
    if (!state)
        return result;
    if (rank)
        *rank = state->rank;
    if (nranks)
        *nranks = state->size;
    if (device)
        *device = state->device;
    ncclx_comm_drop(state);
    return ncclSuccess;
}

ncclResult_t ncclxCommSetHint(ncclComm_t comm, const char *key, const char *value) {
    ncclx_comm *state;
    ncclResult_t result = ncclx_comm_find(__func__, comm, &state);
    if (!state)
        return result;
    pthread_mutex_lock(&state->lock);
    result = ncclx_hints_set(__func__, &state->hints, key, value);
    pthread_mutex_unlock(&state->lock);
    ncclx_comm_drop(state);
    return result;
}

ncclResult_t ncclxCommGetHint(ncclComm_t comm, const char *key, char value[NCCLX_MAX_HINT]) {
    if (!value)
        return ncclx_fail(__func__, ncclxCauseArgument, "value is NULL");
    ncclx_comm *state;
    ncclResult_t result = ncclx_comm_find(__func__, comm, &state);
    if (!state)
        return result;
    pthread_mutex_lock(&state->lock);
    result = ncclx_hints_get(__func__, &state->hints, key, value);
    pthread_mutex_unlock(&state->lock);
    ncclx_comm_drop(state);
    return result;
}
