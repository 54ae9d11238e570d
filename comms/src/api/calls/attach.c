/* Binding a communicator to a device: the ranks vote, and start NCCL. They make it from their
 * parent's if all of them can, and otherwise from an id that rank 0 sends. */
#include "api/calls/submit.h"

#include "leaves/gpu/place.h"
#include "leaves/util/dissent.h"
#include "leaves/util/sleep.h"
#include "ops/diagnose/diagnose.h"

#include <stdlib.h>

/* Time to see that a peer has died, which a failure of NCCL may only be the effect of. */
#define ROOT_CAUSE_GRACE_NS (200 * MC_MILLISECOND)

typedef struct attachment {
    mc_comm *comm;   /* NULL on a rank of `parent` that has no child */
    mc_comm *parent; /* if all its ranks take part */
    double timeout;
    bool is_reproducible;
    int64_t deadline;
    mc_nccl_origin origin;
    int *members;   /* the ranks of `comm` in its parent */
    mc_vote *votes; /* room for those of `parent`, or else of `comm` */
} attachment;

/* The values of a vote. */
enum {
    IS_REPRODUCIBLE,
    HAS_PARENT
};

/* While it waits for its peers, a thread runs callbacks and hooks, which may make calls. */
static _Thread_local bool is_attaching;
static _Thread_local const mc_device *borrowed;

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
static bool has_failed(const attachment *job, mc_comm *comm) {
    if (!comm)
        return false;
    mc_ranks others = {{0}};
    mc_add_other_ranks(comm, &others);
    mc_strbuf where = mc_format("starting NCCL on \"%s\"", comm->name);
    mc_comm_lock(comm);
    if (!mc_break_if_gone(comm, &others, where.text) && rt_now() >= job->deadline)
        mc_break_overdue(comm, &others, job->timeout, where.text);
    pthread_mutex_unlock(&comm->lock);
    return mc_is_broken(comm);
}

/* The child is looked at last, so that it names a dead rank that is its own too. */
static bool is_cancelled(void *context) {
    const attachment *job = context;
    bool parent_has_failed = has_failed(job, job->origin.parent ? job->parent : NULL);
    return has_failed(job, job->comm) || parent_has_failed;
}

static void give_back(attachment *job) {
    if (borrowed)
        mc_nccl_backend.give_back(job->origin.parent);
    borrowed = NULL;
}

static mc_status open_nccl(attachment *job, mc_nccl **nccl) {
    job->deadline = rt_deadline(job->timeout);
    mc_status status = mc_nccl_backend.open(&job->origin, is_cancelled, job, nccl);
    give_back(job);
    if (status == MC_OK)
        return MC_OK;
    mc_error error;
    mc_error_recall(&error, status);
    const mc_comm *own = job->comm ? job->comm : job->parent;
    int64_t due = rt_now() + (own->size > 1 ? ROOT_CAUSE_GRACE_NS : 0);
    for (is_cancelled(job); !mc_is_broken(own) && rt_now() < due; is_cancelled(job))
        mc_sleep(MC_MILLISECOND);
    return job->origin.parent && job->parent && mc_is_broken(job->parent)
               ? mc_comm_raise(job->parent)
               : mc_raise(&error);
}

static mc_status share_id(attachment *job) {
    char *id = job->origin.id;
    mc_call call = {.size = sizeof call, .timeout = job->timeout};
    mc_status status = job->comm->rank == 0 ? mc_nccl_backend.make_id(id) : MC_OK;
    return status == MC_OK ? mc_broadcast(job->comm, id, id, MC_NCCL_ID_BYTES, MC_UINT8, 0, &call)
                           : status;
}

static mc_status meet(const attachment *job, mc_comm *comm) {
    return mc_agree(comm, mc_kind_name(MC_ATTACH), (mc_vote){0}, NULL, NULL, job->timeout);
}

static mc_status start_nccl(attachment *job) {
    mc_comm *comm = job->comm;
    mc_nccl *nccl = NULL;
    mc_status status = job->origin.parent ? MC_OK : share_id(job);
    if (status == MC_OK)
        status = open_nccl(job, &nccl);
    bool spoils_parent = status != MC_OK && job->origin.parent;
    if (status == MC_OK)
        status = mc_device_open(comm, job->origin.device, job->is_reproducible, nccl);
    if (status == MC_OK)
        return meet(job, comm);
    mc_comm_drop_out(comm, status, mc_kind_name(MC_ATTACH));
    if (spoils_parent)
        mc_device_break_parent(comm, job->members);
    return mc_comm_raise(comm);
}

/* ---- From the parent's NCCL ---- */

static bool all_have_parent(const mc_comm *voters, const mc_vote *votes) {
    for (int rank = 0; rank < voters->size; rank++)
        if (!votes[rank].values[HAS_PARENT])
            return false;
    return true;
}

/* Sets the origin's parent if every voter can borrow its own. They have just met, so the parent's
 * other users wait only a moment for a rank that is late. `parent` may be NULL. */
static void borrow(attachment *job, mc_comm *voters, mc_device *parent, bool shrinks) {
    job->origin.parent = parent ? mc_device_lend(parent, job->origin.device, shrinks) : NULL;
    borrowed = job->origin.parent ? parent : NULL;
    mc_vote own = {.values[HAS_PARENT] = borrowed != NULL};
    if (mc_agree(voters, mc_kind_name(MC_ATTACH), own, NULL, job->votes, job->timeout) == MC_OK &&
        all_have_parent(voters, job->votes)) {
        job->origin.members = shrinks ? job->members : NULL;
        return;
    }
    give_back(job);
    job->origin.parent = NULL;
}

/* With only the child's ranks here, a split needs them to be all of the parent's, and a shrink
 * needs them in the parent's order. */
static void borrow_as_members(attachment *job) {
    mc_comm *comm = job->comm;
    bool shrinks = comm->size < comm->attach->parent->size;
    for (int rank = 1; shrinks && rank < comm->size; rank++)
        if (job->members[rank] < job->members[rank - 1])
            return;
    borrow(job, comm, comm->attach->parent, shrinks);
}

/* NCCL_SPLIT_NOCOLOR would do, but NCCL then follows a NULL pointer if the split fails. So this
 * rank makes a communicator of its own, which the caller closes. */
static mc_status split_without_child(attachment *job, mc_nccl **nccl) {
    job->origin.rank = 0;
    job->origin.size = 1;
    job->origin.color = job->parent->rank;
    job->origin.config = NULL;
    mc_status status = open_nccl(job, nccl);
    return status == MC_OK ? MC_OK : mc_comm_drop_out(job->parent, status, mc_kind_name(MC_ATTACH));
}

/* A parent that is broken is left out of it, and the children start anew. */
static mc_status start_with_siblings(attachment *job) {
    mc_comm *parent = job->parent;
    bool is_its_child = !job->comm || job->comm->attach->parent == parent->device;
    if (meet(job, parent) == MC_OK)
        borrow(job, parent, is_its_child ? parent->device : NULL, false);
    if (!job->origin.parent)
        return job->comm ? start_nccl(job) : MC_OK;
    mc_nccl *unwanted = NULL;
    mc_error error;
    mc_error_recall(&error, job->comm ? start_nccl(job) : split_without_child(job, &unwanted));
    meet(job, parent); /* its failure is the parent's alone */
    if (unwanted)
        mc_nccl_backend.close(unwanted);
    return error.status == MC_OK ? MC_OK : mc_raise(&error);
}

/* ---- The calls ---- */

static mc_status compare_options(const mc_comm *comm, const mc_vote *votes) {
    mc_dissent dissent = mc_find_dissent(votes, mc_size(comm), IS_REPRODUCIBLE);
    if (dissent.odd < 0)
        return MC_OK;
    return mc_blame(MC_MISMATCH, dissent.minority,
                    "%s on \"%s\": ranks %d and %d disagree on the option `reproducible`",
                    mc_kind_name(MC_ATTACH), mc_comm_name(comm), dissent.odd, dissent.usual);
}

static mc_status vote(attachment *job, mc_status own) {
    mc_comm *comm = job->comm;
    mc_vote ballot = {own, {job->is_reproducible, comm->attach->parent != NULL}};
    mc_status status =
        mc_agree(comm, mc_kind_name(MC_ATTACH), ballot, rt_last_error(), job->votes, job->timeout);
    for (int rank = 0; rank < comm->size; rank++)
        job->members[rank] = mc_parent_rank(comm, rank);
    job->origin.rank = comm->rank;
    job->origin.size = comm->size;
    job->origin.color = job->members[0];
    return status == MC_OK ? compare_options(comm, job->votes) : status;
}

static mc_status vote_and_start(attachment *job, mc_status own) {
    mc_status status = job->comm ? vote(job, own) : own;
    if (!job->parent) {
        if (status == MC_OK && all_have_parent(job->comm, job->votes))
            borrow_as_members(job);
        return status == MC_OK ? start_nccl(job) : status;
    }
    if (status == MC_OK)
        return start_with_siblings(job);
    /* The other children go on. */
    mc_error error;
    mc_error_recall(&error, status);
    job->comm = NULL;
    start_with_siblings(job);
    return mc_raise(&error);
}

/* `own` is what this rank's checks have found. */
static mc_status attach(attachment *job, mc_status own) {
    size_t ranks = mc_max(job->parent ? (size_t)job->parent->size : 1,
                          job->comm ? (size_t)job->comm->size : 1);
    job->votes = calloc(ranks, sizeof *job->votes);
    job->members = calloc(ranks, sizeof *job->members);
    is_attaching = true;
    mc_status status = MC_OUT_OF_MEMORY;
    if (job->votes && job->members) {
        status = vote_and_start(job, own);
    } else {
        if (job->parent)
            mc_comm_drop_out(job->parent, mc_out_of_memory(), mc_kind_name(MC_ATTACH));
        if (job->comm)
            status = mc_comm_drop_out(job->comm, mc_out_of_memory(), mc_kind_name(MC_ATTACH));
    }
    is_attaching = false;
    free(job->votes);
    free(job->members);
    return status;
}

static attachment attachment_for(mc_comm *comm, int number, bool is_reproducible, double timeout) {
    return (attachment){.comm = comm,
                        .timeout = timeout > 0 ? timeout : comm->timeout,
                        .is_reproducible = is_reproducible || comm->attach->wants_reproducible,
                        .origin.device = number};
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
    if (comm->device && comm->device == borrowed)
        return mc_fail(MC_INVALID_ARGUMENT,
                       "%s on \"%s\": this thread is attaching a child of it to the device",
                       function, comm->name);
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
    attachment job = attachment_for(comm, number, false, call->timeout);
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
    attachment job = attachment_for(comm, device, given.reproducible, given.timeout);
    job.origin.config = nccl_config;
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

mc_status mc_comm_attach_children(mc_comm *parent, mc_comm *child, const mc_device_options *options,
                                  const void *nccl_config) {
    const char *function = "attach_children";
    mc_status status = mc_comm_check(parent, function);
    if (status == MC_OK && child)
        status = mc_comm_check(child, function);
    if (status == MC_OK && !parent->device)
        return mc_fail(MC_INVALID_ARGUMENT, "%s on \"%s\": it is not attached to a device",
                       function, parent->name);
    if (status == MC_OK && child && (child == parent || child->device))
        return mc_fail(MC_INVALID_ARGUMENT, "%s on \"%s\": \"%s\" is attached already", function,
                       parent->name, child->name);
    mc_comm *held = child ? child : parent;
    if (status != MC_OK || (status = take_turn(held, function)) != MC_OK)
        return status;
    mc_device_options given;
    mc_status own = check_request(mc_device_of(parent), options, &given);
    attachment job = attachment_for(held, mc_device_of(parent), given.reproducible, given.timeout);
    job.comm = child && !child->device ? child : NULL; /* another thread may have been first */
    job.parent = parent;
    job.origin.config = nccl_config;
    status = attach(&job, own);
    pthread_mutex_unlock(&held->attach->lock);
    return status;
}
