/* Binding a communicator to a device: the ranks vote, rank 0 sends NCCL's id, and all start it. */
#include "api/calls/submit.h"

#include "leaves/gpu/place.h"
#include "leaves/util/dissent.h"
#include "ops/diagnose/diagnose.h"

#include <stdlib.h>

typedef struct attachment {
    mc_comm *comm;
    double timeout;
    int number;
    bool is_reproducible;
    int64_t deadline;
    const void *nccl_config;
} attachment;

/* While it waits for its peers, a thread runs callbacks and hooks, which may make calls. */
static _Thread_local bool is_attaching;

mc_status mc_device_backend(const char **description) {
    static _Thread_local char text[128];
    if (!description)
        return mc_fail(MC_INVALID_ARGUMENT, "device_backend: description is NULL");
    mc_status status = mc_backend.load(true);
    if (status == MC_OK)
        status = mc_backend.describe(text, sizeof text);
    if (status == MC_OK)
        *description = text;
    return status;
}

int mc_comm_device(const mc_comm *comm) {
    return comm && comm->device ? mc_device_of(comm) : -1;
}

/* No rank may leave before the last vote, so any rank that is gone has failed. */
static bool is_cancelled(void *context) {
    const attachment *job = context;
    mc_comm *comm = job->comm;
    mc_ranks others = {{0}};
    mc_add_other_ranks(comm, &others);
    mc_strbuf where = mc_format("starting NCCL on \"%s\"", comm->name);
    mc_comm_lock(comm);
    if (!mc_break_if_gone(comm, &others, where.text) && rt_now() >= job->deadline)
        mc_break_overdue(comm, &others, job->timeout, where.text);
    pthread_mutex_unlock(&comm->lock);
    return mc_is_broken(comm);
}

static mc_status start_nccl(attachment *job) {
    mc_comm *comm = job->comm;
    char id[MC_NCCL_ID_BYTES] = {0};
    mc_call call = {.size = sizeof call, .timeout = job->timeout};
    mc_status status = comm->rank == 0 ? mc_nccl_backend.make_id(id) : MC_OK;
    if (status == MC_OK)
        status = mc_broadcast(comm, id, id, sizeof id, MC_UINT8, 0, &call);
    mc_nccl *nccl = NULL;
    job->deadline = rt_deadline(job->timeout);
    if (status == MC_OK)
        status = mc_nccl_backend.open(id, comm->rank, comm->size, job->number, job->nccl_config,
                                      is_cancelled, job, &nccl);
    if (status == MC_OK)
        status = mc_device_open(comm, job->number, job->is_reproducible, nccl);
    if (status != MC_OK)
        return mc_comm_drop_out(comm, status, mc_kind_name(MC_ATTACH));
    return mc_agree(comm, mc_kind_name(MC_ATTACH), (mc_vote){0}, NULL, NULL, job->timeout);
}

static mc_status compare_options(const mc_comm *comm, const mc_vote *votes) {
    mc_dissent dissent = mc_find_dissent(votes, mc_size(comm), 0);
    if (dissent.odd < 0)
        return MC_OK;
    return mc_blame(MC_MISMATCH, dissent.minority,
                    "%s on \"%s\": ranks %d and %d disagree on the option `reproducible`",
                    mc_kind_name(MC_ATTACH), mc_comm_name(comm), dissent.odd, dissent.usual);
}

/* `own` is what this rank's checks have found. */
static mc_status attach(attachment *job, mc_status own) {
    const char *function = mc_kind_name(MC_ATTACH);
    mc_vote *votes = calloc((size_t)mc_size(job->comm), sizeof *votes);
    if (!votes)
        return mc_comm_fail(job->comm, function, MC_OUT_OF_MEMORY, "out of memory");
    is_attaching = true;
    mc_status status = mc_agree(job->comm, function, (mc_vote){own, {job->is_reproducible}},
                                rt_last_error(), votes, job->timeout);
    if (status == MC_OK)
        status = compare_options(job->comm, votes);
    if (status == MC_OK)
        status = start_nccl(job);
    is_attaching = false;
    free(votes);
    return status;
}

static attachment attachment_for(mc_comm *comm, int number, bool is_reproducible, double timeout) {
    return (attachment){.comm = comm,
                        .timeout = timeout > 0 ? timeout : comm->timeout,
                        .number = number,
                        .is_reproducible = is_reproducible};
}

static mc_status take_turn(mc_comm *comm, const char *function) {
    if (is_attaching)
        return mc_fail(MC_INVALID_ARGUMENT,
                       "%s on \"%s\": this thread is attaching a communicator to a device already",
                       function, comm->name);
    pthread_mutex_lock(&comm->attach->lock);
    return MC_OK;
}

mc_status mc_device_require(mc_comm *comm, int number, const char *function, const mc_call *call) {
    if (comm->device)
        return MC_OK;
    mc_status status = mc_place_settle(&number);
    if (status == MC_OK)
        status = mc_check_uncaptured(number, call->stream, "a communicator's first device call");
    if (status != MC_OK)
        return mc_fail_in(comm, status, function);
    status = take_turn(comm, function);
    if (status != MC_OK)
        return status;
    attachment job = attachment_for(comm, number, comm->attach->wants_reproducible, call->timeout);
    if (!comm->device)
        status = attach(&job, MC_OK);
    else if (mc_device_of(comm) != number)
        status = mc_fail(MC_INVALID_ARGUMENT,
                         "%s on \"%s\": another thread has attached it to device %d", function,
                         comm->name, mc_device_of(comm));
    pthread_mutex_unlock(&comm->attach->lock);
    return status;
}

static mc_status check_request(int number, const mc_device_options *options,
                               mc_device_options *given) {
    if (rt_copy_options(options, given, sizeof *given, "mc_device_options") != RT_OK) {
        *given = (mc_device_options){0};
        return MC_INVALID_ARGUMENT;
    }
    if (!(given->timeout >= 0))
        return mc_fail(MC_INVALID_ARGUMENT, "the timeout is %g, not 0 or more seconds",
                       given->timeout);
    if (given->reproducible > 1 || given->reserved)
        return mc_fail(MC_INVALID_ARGUMENT, "`reproducible` is not 0 or 1, or `reserved` not 0");
    mc_status status = mc_backend.load(true);
    return status == MC_OK ? mc_check_device_number(number) : status;
}

mc_status mc_comm_attach_device(mc_comm *comm, int device, const mc_device_options *options) {
    return mc_comm_attach_device_with(comm, device, options, NULL);
}

mc_status mc_comm_attach_device_with(mc_comm *comm, int device, const mc_device_options *options,
                                     const void *nccl_config) {
    const char *function = mc_kind_name(MC_ATTACH);
    mc_status status = mc_comm_check(comm, function);
    if (status == MC_OK)
        status = take_turn(comm, function);
    if (status != MC_OK)
        return status;
    mc_device_options given;
    mc_status own = check_request(device, options, &given);
    attachment job = attachment_for(
        comm, device, given.reproducible || comm->attach->wants_reproducible, given.timeout);
    job.nccl_config = nccl_config;
    const mc_device *attached = comm->device;
    if (attached && own == MC_OK &&
        (attached->number != device || attached->is_reproducible != job.is_reproducible))
        own = mc_fail(MC_INVALID_ARGUMENT, "it is attached to device %d already, %s `reproducible`",
                      attached->number, attached->is_reproducible ? "with" : "without");
    if (!attached)
        status = attach(&job, own);
    else if (own != MC_OK)
        status = mc_fail_in(comm, own, function);
    pthread_mutex_unlock(&comm->attach->lock);
    return status;
}
