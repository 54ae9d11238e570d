/* When NCCL can split or shrink a communicator. */
#include "parent.h"

#include <stdlib.h>

#define ABORT_TIMEOUT 3.0 /* seconds */

static bool is_set_to(const char *setting, bool value) {
    const char *text = getenv(setting);
    return text && *text && (strtol(text, NULL, 0) != 0) == value;
}

/* These override the configuration. A child that shares its parent's resources shares its abort
 * flag too. A non-blocking parent makes the child in the background, where an abort is not safe. */
static bool settings_allow(bool shrinks) {
    return !is_set_to("NCCL_COMM_BLOCKING", false) &&
           !is_set_to(shrinks ? "NCCL_COMM_SHRINK_SHARE_RESOURCES"
                              : "NCCL_COMM_SPLIT_SHARE_RESOURCES",
                      true);
}

/* Needs `call_lock`. With graphs, an abort would free it under the creation. Every shrink of one
 * parent gets the same hash, by which NCCL and its plugins know a communicator. */
static bool can_be_parent(ncclx_comm *state, bool shrinks) {
    if (state->released || state->graphs || state->is_parent || state->failed_child ||
        (shrinks && state->has_shrunk))
        return false;
    state->was_lent_revoked = ncclx_has_failed(state);
    if (state->was_lent_revoked && !state->was_revoked)
        return false;
    /* An error of its network outlasts a revoke, and NCCL then refuses every call. */
    ncclResult_t error = ncclInternalError;
    return state->api->ncclCommGetAsyncError(state->comm, &error) == ncclSuccess &&
           error == ncclSuccess;
}

ncclx_comm *ncclx_lend(ncclComm_t comm, bool shrinks) {
    ncclx_comm *state = NULL;
    if (!settings_allow(shrinks) || ncclx_comm_find(__func__, comm, &state) != ncclSuccess)
        return NULL;
    for (double start = ncclx_now(); ncclx_has_failed(state) && !state->was_revoked &&
                                     !state->was_freed && ncclx_now() - start < ABORT_TIMEOUT;)
        ncclx_pause(start);
    if (pthread_mutex_trylock(&state->call_lock) == 0) {
        if (can_be_parent(state, shrinks))
            return state;
        pthread_mutex_unlock(&state->call_lock);
    }
    ncclx_comm_drop(state);
    return NULL;
}

void ncclx_give_back(ncclx_comm *parent) {
    pthread_mutex_unlock(&parent->call_lock);
    ncclx_comm_drop(parent);
}

bool ncclx_parent_has_failed(ncclx_comm *parent) {
    return !parent->was_lent_revoked && ncclx_has_failed(parent);
}

void ncclx_keep_failed_child(ncclx_comm *parent, ncclComm_t child) {
    parent->failed_child = child;
}

/* NCCL refuses a second revoke. But a shrink that aborts raises the flags of the parent and of its
 * child for a moment, and only then refuses its empty list of ranks. */
bool ncclx_end_creation(ncclx_comm *state) {
    int nobody = 0;
    ncclComm_t child = NULL;
    for (double start = ncclx_now(); state->is_parent && ncclx_now() - start < ABORT_TIMEOUT;
         ncclx_pause(start))
        state->api->ncclCommShrink(state->comm, &nobody, 0, &child, NULL, NCCL_SHRINK_ABORT);
    return !state->is_parent;
}
