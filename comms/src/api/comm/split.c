/* Splitting: the ranks gather their colors and keys, each group makes a segment on each of its
 * hosts, and they join. */
#include "api/comm/child.h"

#include "api/calls/describe.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct split_info {
    int32_t color, key;
    uint64_t id; /* random: the group takes its first member's */
} split_info;

typedef struct split {
    mc_comm *parent, *child;
    mc_config config;
    int64_t deadline;
    int *members; /* of this rank's group, in order */
    int size;
} split;

static int by_key_then_rank(const void *a, const void *b, void *infos) {
    int first = *(const int *)a, second = *(const int *)b;
    int32_t x = ((const split_info *)infos)[first].key, y = ((const split_info *)infos)[second].key;
    return x != y ? (x > y) - (x < y) : first - second;
}

static void find_group(split *job, split_info *infos, int color) {
    for (int rank = 0; rank < job->parent->size && color != MC_NO_COLOR; rank++)
        if (infos[rank].color == color)
            job->members[job->size++] = rank;
    qsort_r(job->members, (size_t)job->size, sizeof *job->members, by_key_then_rank, infos);
}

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

static mc_status finish_child(split *job, const uint64_t *segment_ids) {
    mc_comm *child = job->child;
    child->oversubscribed = job->parent->oversubscribed;
    child->over_quota = job->parent->over_quota;
    mc_status status = mc_child_join(job->parent, child, segment_ids[mc_child_segment_maker(child)],
                                     job->deadline);
    /* A measurement is part of a collective, so the parent's ranks all have it by now, or none. */
    mc_adopt_link(child, mc_measured_link(job->parent));
    return status == MC_OK ? mc_join_finish(child, job->deadline, job->parent) : status;
}

static mc_status form_groups(split *job, split_info own, split_info *infos, uint64_t *segment_ids) {
    double timeout = job->config.timeout;
    mc_status status = mc_from_transport(rt_random(&own.id, sizeof own.id));
    if (status != MC_OK)
        return give_up(job, status);
    status = mc_gather_for(MC_SPLIT, job->parent, &own, infos, sizeof own, timeout);
    if (status != MC_OK)
        return status;
    find_group(job, infos, own.color);
    uint64_t segment_id = 0;
    if (job->size)
        status = mc_child_begin(job->parent, &job->config, infos[job->members[0]].id, job->members,
                                job->size, &job->child, &segment_id);
    if (status != MC_OK)
        return give_up(job, status);
    status =
        mc_gather_for(MC_SPLIT, job->parent, &segment_id, segment_ids, sizeof segment_id, timeout);
    if (status != MC_OK || !job->size)
        return status;
    status = finish_child(job, segment_ids);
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
    split job = {.parent = comm, .config = mc_child_config(comm)};
    snprintf(job.config.name, sizeof job.config.name, "%.51s/%d", comm->name, color);
    mc_status status = mc_config_apply(&job.config, options, "split");
    if (status != MC_OK)
        return status;
    job.deadline = rt_deadline(job.config.timeout);

    size_t ranks = (size_t)comm->size;
    split_info *infos = calloc(ranks, sizeof *infos);
    uint64_t *segment_ids = calloc(ranks, sizeof *segment_ids);
    job.members = calloc(ranks, sizeof *job.members);
    status = infos && segment_ids && job.members
                 ? form_groups(&job, (split_info){color, key, 0}, infos, segment_ids)
                 : mc_comm_drop_out(comm, mc_out_of_memory(), "split");
    if (status == MC_OK)
        *child = job.child;
    else
        status = discard_child(&job, status);
    free(infos);
    free(segment_ids);
    free(job.members);
    return status;
}
