/* Creates communicators for programs that do not link NCCL. */
#include "comm.h"
#include "launch.h"
#include "library.h"
#include "parent.h"
#include "watchdog.h"

#include <ncclx/call.h>

#include <stdio.h>
#include <stdlib.h>

#define WHO "ncclxCommCreate"
#define TICK 0.005

/* A non-blocking communicator pays for a thread at every launch, and the creation of a blocking one
 * cannot be cancelled. So a separate thread creates a blocking one, and is abandoned if the caller
 * gives up. */
typedef struct creation {
    const ncclx_table *api;
    ncclUniqueId id;
    int size, rank, device;
    union {
        ncclConfig_t config;
        char of_later_versions[1024];
    };
    char net_name[64], comm_name[256];
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool finished, abandoned;
    ncclComm_t comm;
    ncclx_error error;

    ncclx_comm *parent; /* or NULL; holds a reference */
    int color;
    int excluded_count; /* 0 for a split */
    int excluded[];
} creation;

/* Frees the new communicator too, if the job still has it. */
static void free_creation(creation *job) {
    if (job->parent) {
        ncclx_keep_failed_child(job->parent, job->comm);
        job->parent->is_parent = false;
        ncclx_comm_drop(job->parent);
    } else if (job->comm) {
        job->api->ncclCommAbort(job->comm);
    }
    pthread_mutex_destroy(&job->lock);
    pthread_cond_destroy(&job->changed);
    free(job);
}

static ncclResult_t initialize(creation *job, ncclComm_t *comm) {
    const ncclx_table *api = job->api;
    ncclResult_t result = NCCLX_TRY_CUDA(WHO, api, cudaSetDevice, job->device);
    if (result != ncclSuccess)
        return result;
    ncclx_preload_kernels(WHO, api, job->device); /* a call that needs one reports a failure */
    if (job->excluded_count)
        return NCCLX_TRY_NCCL(WHO, api, ncclCommShrink, job->parent->comm, job->excluded,
                              job->excluded_count, comm, &job->config, NCCL_SHRINK_DEFAULT);
    if (job->parent)
        return NCCLX_TRY_NCCL(WHO, api, ncclCommSplit, job->parent->comm, job->color, job->rank,
                              comm, &job->config);
    result = api->ncclCommInitRankConfig(comm, job->size, job->id, job->rank, &job->config);
    /* NCCL_COMM_BLOCKING=0 overrides the configuration. */
    for (double start = ncclx_now(); result == ncclInProgress; ncclx_pause(start)) {
        ncclResult_t polled = api->ncclCommGetAsyncError(*comm, &result);
        result = polled == ncclSuccess ? result : polled;
    }
    return ncclx_nccl_outcome(WHO, api, "ncclCommInitRankConfig", result);
}

static void *create(void *context) {
    creation *job = context;
    ncclComm_t comm = NULL;
    ncclResult_t result = initialize(job, &comm);
    pthread_mutex_lock(&job->lock);
    job->comm = comm;
    if (result != ncclSuccess)
        job->error = *ncclx_thread_error();
    job->finished = true;
    bool abandoned = job->abandoned;
    pthread_cond_signal(&job->changed);
    pthread_mutex_unlock(&job->lock);
    if (abandoned)
        free_creation(job);
    return NULL;
}

/* If it gives up, it sets the error, and the creating thread then owns `job`. */
static bool await_creation(creation *job, double timeout, bool (*cancelled)(void *),
                           void *context) {
    double deadline = ncclx_now() + timeout;
    int rank = job->rank, size = job->size;
    bool finished = false, late = false, unwanted = false;
    while (!finished && !late && !unwanted) {
        unwanted = cancelled && cancelled(context);
        pthread_mutex_lock(&job->lock);
        if (!job->finished && !unwanted)
            ncclx_condition_wait(&job->changed, &job->lock, TICK);
        finished = job->finished;
        late = ncclx_now() > deadline;
        job->abandoned = !finished && (late || unwanted);
        pthread_mutex_unlock(&job->lock);
    }
    if (!finished && unwanted)
        ncclx_fail(WHO, ncclxCauseAborted, "rank %d gave up waiting for its peers", rank);
    else if (!finished)
        ncclx_fail(WHO, ncclxCauseTimeout, "rank %d waited %g s, and not all %d ranks have joined",
                   rank, timeout, size);
    return finished;
}

/* The creating thread may outlive the caller's configuration. */
static void copy_config(creation *job, const ncclConfig_t *given) {
    static const ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
    given = given ? given : &defaults;
    memcpy(job->of_later_versions, given, given->size);
    job->config.blocking = 1;
    job->config.splitShare = job->config.shrinkShare = 0; /* or an abort would stop the children */
    if (given->netName && snprintf(job->net_name, sizeof job->net_name, "%s", given->netName) >= 0)
        job->config.netName = job->net_name;
    if (given->commName &&
        snprintf(job->comm_name, sizeof job->comm_name, "%s", given->commName) >= 0)
        job->config.commName = job->comm_name;
}

static ncclResult_t check(const ncclx_table *api, int nranks, const ncclUniqueId *id, int rank,
                          int device, const ncclConfig_t *config) {
    if (config && (config->size < sizeof *config || config->size > 1024))
        return ncclx_fail(WHO, ncclxCauseArgument,
                          "the configuration is not from NCCL_CONFIG_INITIALIZER of 2.28 or later");
    if (!id)
        return ncclx_fail(WHO, ncclxCauseArgument, "id is NULL");
    if (rank < 0 || rank >= nranks)
        return ncclx_fail(WHO, ncclxCauseArgument, "there is no rank %d of %d", rank, nranks);
    return ncclx_check_device(WHO, api, device);
}

static void set_parent(creation *job, const ncclx_owner *owner) {
    ncclx_comm *parent = job->parent = owner->parent;
    ncclx_comm_hold(parent);
    parent->is_parent = true;
    parent->has_shrunk |= owner->members != NULL;
    job->color = owner->color;
    for (int rank = 0, kept = 0; owner->members && rank < parent->size; rank++) {
        if (kept < job->size && owner->members[kept] == rank)
            kept++;
        else
            job->excluded[job->excluded_count++] = rank;
    }
}

static ncclResult_t create_on_thread(int nranks, const ncclUniqueId *id, int rank, int device,
                                     const ncclxHints *hints, const ncclx_owner *owner,
                                     ncclComm_t *comm) {
    const ncclx_owner given = owner ? *owner : (ncclx_owner){0};
    if (!comm)
        return ncclx_fail(WHO, ncclxCauseArgument, "comm is NULL");
    *comm = NULL;
    const ncclx_table *api;
    ncclxHints all;
    ncclResult_t result;
    if ((result = ncclx_load(&api)) != ncclSuccess ||
        (result = check(api, nranks, id, rank, device, given.config)) != ncclSuccess ||
        (result = ncclx_hints_init(WHO, &all, hints)) != ncclSuccess)
        return result;
    creation *job =
        malloc(sizeof *job + (given.members ? (size_t)given.parent->size * sizeof(int) : 0));
    if (!job)
        return ncclx_no_memory(WHO);
    *job = (creation){.api = api, .id = *id, .size = nranks, .rank = rank, .device = device};
    copy_config(job, given.config);
    if (given.parent)
        set_parent(job, &given);
    pthread_mutex_init(&job->lock, NULL);
    ncclx_condition_init(&job->changed);
    pthread_t thread;
    if (!ncclx_start_thread(&thread, "ncclx-create", create, job)) {
        free_creation(job);
        return ncclx_fail(WHO, ncclxCauseMemory, "cannot start a thread");
    }
    if (!await_creation(job, all.options.timeout, given.is_cancelled, given.context)) {
        pthread_detach(thread);
        return ncclx_thread_error()->result;
    }
    pthread_join(thread, NULL);
    ncclx_comm *state = NULL;
    if ((result = job->error.result) != ncclSuccess)
        *ncclx_thread_error() = job->error;
    else if (given.parent && ncclx_parent_has_failed(given.parent))
        result = ncclx_first_error(WHO, given.parent);
    else
        result = ncclx_comm_adopt(WHO, job->comm, &all, owner, &state);
    if (state) {
        *comm = state->handle;
        ncclx_comm_drop(state);
        job->comm = NULL;
    }
    free_creation(job);
    return result;
}

/* A child is made over its parent's sockets. Only the parent's abort ends a wait there, and after a
 * failure they may hold messages that nobody has read. */
ncclResult_t ncclx_create(int nranks, const ncclUniqueId *id, int rank, int device,
                          const ncclxHints *hints, const ncclx_owner *owner, ncclComm_t *comm) {
    ncclResult_t result = create_on_thread(nranks, id, rank, device, hints, owner, comm);
    if (result != ncclSuccess && owner && owner->parent)
        ncclx_break(owner->parent);
    return result;
}

ncclResult_t ncclxCommCreate(int nranks, const ncclUniqueId *id, int rank, int device,
                             const ncclxHints *hints, ncclComm_t *comm) {
    return ncclx_create(nranks, id, rank, device, hints, NULL, comm);
}

ncclResult_t ncclxGetUniqueId(ncclUniqueId *id) {
    if (!id)
        return ncclx_fail(__func__, ncclxCauseArgument, "id is NULL");
    const ncclx_table *api;
    ncclResult_t result = ncclx_load(&api);
    return result == ncclSuccess ? NCCLX_TRY_NCCL(__func__, api, ncclGetUniqueId, id) : result;
}
