/* Splitting: the ranks learn their groups, each group makes a segment on each of its hosts, and
 * they join. */
#include "api/comm/child.h"

#include "api/calls/describe.h"
#include "leaves/topology/strided.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct split_info {
    int32_t color, key;
    uint64_t id; /* random: the group takes its first member's */
} split_info;

#define IRREGULAR (-1)

/* What rank 0 tells a rank of its group. */
typedef struct group_info {
    uint64_t id;
    int32_t size; /* 0: it has none. IRREGULAR on all ranks if any group is no slice */
    mc_strided members;
} group_info;

typedef struct split {
    mc_comm *parent, *child;
    mc_config config;
    int64_t deadline;
    split_info *infos;  /* for each rank */
    group_info *groups; /* likewise, on rank 0 of a large parent */
    int *members;       /* of this rank's group, in order */
    int size;
    uint64_t id;
} split;

/* ---- Finding the groups ---- */

/* An all-gather moves O(n^2) bytes, so a parent that is too large for all to hold every address
 * goes through rank 0. */
static bool is_large(const mc_comm *parent) {
    return parent->port && parent->port->directory.replicas < parent->size;
}

static int by_color_key_and_rank(const void *a, const void *b, void *infos) {
    int first = *(const int *)a, second = *(const int *)b;
    const split_info *x = (const split_info *)infos + first,
                     *y = (const split_info *)infos + second;
    if (x->color != y->color)
        return (x->color > y->color) - (x->color < y->color);
    return x->key != y->key ? (x->key > y->key) - (x->key < y->key) : first - second;
}

static mc_status gather_groups(split *job, split_info own) {
    mc_status status =
        mc_gather_for(MC_SPLIT, job->parent, &own, job->infos, sizeof own, job->config.timeout);
    if (status != MC_OK || own.color == MC_NO_COLOR)
        return status;
    for (int rank = 0; rank < job->parent->size; rank++)
        if (job->infos[rank].color == own.color)
            job->members[job->size++] = rank;
    qsort_r(job->members, (size_t)job->size, sizeof *job->members, by_color_key_and_rank,
            job->infos);
    job->id = job->infos[job->members[0]].id;
    return MC_OK;
}

static void describe_groups(split *job) {
    int size = job->parent->size, *sorted = job->members;
    for (int rank = 0; rank < size; rank++)
        sorted[rank] = rank;
    qsort_r(sorted, (size_t)size, sizeof *sorted, by_color_key_and_rank, job->infos);
    bool all_fit = true;
    for (int first = 0, end = 0; first < size; first = end) {
        const split_info *leader = &job->infos[sorted[first]];
        while (end < size && job->infos[sorted[end]].color == leader->color)
            end++;
        if (leader->color == MC_NO_COLOR)
            continue;
        mc_strided slice;
        all_fit &= mc_strided_fit(sorted + first, end - first, &slice);
        for (int at = first; at < end; at++) {
            group_info *group = &job->groups[sorted[at]];
            group->id = leader->id;
            group->size = end - first;
            group->members = slice;
        }
    }
    for (int rank = 0; rank < size && !all_fit; rank++)
        job->groups[rank].size = IRREGULAR;
}

static mc_status scatter_groups(split *job, split_info own, const mc_call *call) {
    mc_comm *parent = job->parent;
    group_info group;
    mc_status status = mc_gather(parent, &own, job->infos, sizeof own, MC_UINT8, 0, call);
    if (status == MC_OK && job->groups)
        describe_groups(job);
    if (status == MC_OK)
        status = mc_scatter(parent, job->groups, &group, sizeof group, MC_UINT8, 0, call);
    if (status != MC_OK)
        return status;
    if (group.size == IRREGULAR)
        return gather_groups(job, own);
    job->id = group.id;
    for (; job->size < group.size; job->size++)
        job->members[job->size] = mc_strided_rank(&group.members, job->size);
    return MC_OK;
}

/* ---- Making the child ---- */

/* A failure in the child also breaks the parent, since the other ranks could not learn of it
 * otherwise. Its culprits are translated to the parent's ranks. */
static mc_status give_up(split *job, mc_status status) {
    mc_comm *parent = job->parent;
    mc_error cause;
    mc_error_recall(&cause, status);
    mc_ranks culprits = {{0}};
    for (int rank = 0; rank < job->size; rank++)
        if (mc_ranks_has(&cause.culprits, rank))
            mc_ranks_add(&culprits, job->members[rank]);
    if (mc_ranks_count(&culprits))
        mc_break_with(parent, status, culprits, "split on \"%s\" failed because of %s: %s",
                      parent->name, mc_ranks_str(&culprits).text, cause.text);
    return mc_comm_drop_out(parent, mc_raise(&cause), "split");
}

/* Some ranks may have joined the child already, so the error that they read there needs its
 * culprits as ranks of the child. */
static mc_status discard_child(const split *job, mc_status status) {
    mc_error error;
    mc_error_recall(&error, status);
    mc_error in_child = error;
    in_child.culprits = (mc_ranks){{0}};
    for (int rank = 0; rank < job->size; rank++)
        if (mc_ranks_has(&error.culprits, job->members[rank]))
            mc_ranks_add(&in_child.culprits, rank);
    if (job->child && !mc_ranks_count(&in_child.culprits))
        in_child.culprits = mc_ranks_of(job->child->rank);
    mc_comm_discard(job->child, mc_raise(&in_child));
    return mc_raise(&error);
}

static mc_status finish_child(split *job) {
    mc_comm *child = job->child;
    child->oversubscribed = job->parent->oversubscribed;
    child->over_quota = job->parent->over_quota;
    mc_status status = mc_child_join(job->parent, child, job->deadline);
    /* A measurement is part of a collective, so the parent's ranks all have it by now, or none. */
    mc_adopt_link(child, mc_measured_link(job->parent));
    return status == MC_OK ? mc_join_finish(child, job->deadline, job->parent) : status;
}

static mc_status begin_child(split *job) {
    mc_comm *parent = job->parent;
    mc_status status =
        mc_child_place(parent, &job->config, job->id, job->members, job->size, &job->child);
    if (status != MC_OK)
        return give_up(job, status);
    /* Finding the groups may have used up the split's own time. */
    int64_t deadline = rt_deadline(job->config.timeout);
    do
        status = mc_is_broken(parent)
                     ? mc_raise(mc_fault_error(parent))
                     : mc_child_addresses(parent, job->child, rt_now() + MC_TICK_NS, deadline);
    while (status == MC_PENDING);
    if (status != MC_OK)
        return mc_comm_give_up(parent, status, "split");
    status = mc_child_begin(job->child);
    return status == MC_OK ? MC_OK : give_up(job, status);
}

static mc_status form_groups(split *job, split_info own) {
    mc_comm *parent = job->parent;
    mc_call call = {.size = sizeof call, .timeout = job->config.timeout};
    mc_status status = mc_from_transport(rt_random(&own.id, sizeof own.id));
    if (status != MC_OK)
        return give_up(job, status);
    status = is_large(parent) ? scatter_groups(job, own, &call) : gather_groups(job, own);
    if (status == MC_OK && job->size)
        status = begin_child(job);
    /* After this, every segment and port exists. */
    if (status == MC_OK)
        status = is_large(parent)
                     ? mc_barrier(parent, &call)
                     : mc_gather_for(MC_SPLIT, parent, &own, job->infos, 1, call.timeout);
    if (status != MC_OK || !job->size)
        return status;
    status = finish_child(job);
    return status == MC_OK ? MC_OK : give_up(job, status);
}

mc_status mc_comm_split(mc_comm *comm, int color, int key, const mc_comm_options *options,
                        mc_comm **child) {
    mc_checks checks;
    if (!mc_check_begin(&checks, comm, "split", NULL))
        return checks.status;
    if (!child)
        mc_refuse(&checks, "child is NULL");
    if (color < 0 && color != MC_NO_COLOR)
        mc_refuse(&checks, "color %d is negative, and not MC_NO_COLOR", color);
    if (!mc_passed(&checks))
        return checks.status;
    mc_config config = mc_child_config(comm);
    snprintf(config.name, sizeof config.name, "%.51s/%d", comm->name, color);
    mc_status status = mc_config_apply(&config, options, "split");
    if (status != MC_OK)
        return status;
    split job = {.parent = comm, .config = config, .deadline = rt_deadline(config.timeout)};

    size_t ranks = (size_t)comm->size;
    bool describes = is_large(comm) && comm->rank == 0;
    job.infos = calloc(ranks, sizeof *job.infos);
    job.groups = describes ? calloc(ranks, sizeof *job.groups) : NULL;
    job.members = calloc(ranks, sizeof *job.members);
    status = job.infos && job.members && (job.groups || !describes)
                 ? form_groups(&job, (split_info){color, key, 0})
                 : mc_comm_drop_out(comm, mc_out_of_memory(), "split");
    if (status == MC_OK)
        *child = job.child;
    else
        status = discard_child(&job, status);
    free(job.infos);
    free(job.groups);
    free(job.members);
    return status;
}
