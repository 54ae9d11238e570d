#include "apps/checkpoint/operation.h"

#include "leaves/gpu/place.h"

#include <stdlib.h>
#include <string.h>

#define REFUSE(...) mc_fail(MC_INVALID_ARGUMENT, __VA_ARGS__)

static mc_status check_options(const mc_checkpoint_options *options) {
    if (!(options->timeout >= 0))
        return REFUSE("the timeout is %g, not 0 or more seconds", options->timeout);
    if (options->block_bytes > MC_MAX_BLOCK_BYTES || options->block_bytes % sizeof(double))
        return REFUSE("block_bytes is %zu, not a multiple of 8 up to %d", options->block_bytes,
                      MC_MAX_BLOCK_BYTES);
    if (options->rank < 0 || options->rank >= MC_MAX_RANKS)
        return REFUSE("rank %d is not from 0 to %d", options->rank, MC_MAX_RANKS - 1);
    if (options->ranks && options->ranks <= options->rank)
        return REFUSE("there is no rank %d of %d", options->rank, options->ranks);
    if (options->keep && !options->has_step)
        return REFUSE("`keep` counts numbered checkpoints, so it needs a step");
    return MC_OK;
}

mc_status mc_operation_begin(mc_operation *operation, mc_comm *comm, const char *name,
                             const mc_checkpoint_options *options) {
    *operation = (mc_operation){0};
    mc_status status = mc_team_init(&operation->team, comm, name);
    mc_checkpoint_options given;
    if (rt_copy_options(options, &given, sizeof given, "mc_checkpoint_options") != RT_OK ||
        check_options(&given) != MC_OK)
        return REFUSE("%s", rt_last_error());
    operation->options = given;
    operation->options.rank = comm ? operation->team.rank : given.rank;
    operation->options.ranks = comm ? operation->team.size : given.ranks ? given.ranks : 1;
    operation->team.timeout = given.timeout;
    operation->stage = mc_stage_on(given.stream);
    mc_look_for_cuda();
    return status == MC_OK ? mc_open_libraries() : status;
}

void mc_operation_end(mc_operation *operation) {
    free(operation->team.votes);
    operation->team.votes = NULL;
}

mc_status mc_operation_vote(mc_operation *operation, mc_vote own, uint64_t *first) {
    mc_team *team = &operation->team;
    mc_status status = (mc_status)own.status;
    if (!team->comm) {
        *first = own.values[0];
        return MC_ABOUT(status, mc_format("%s", team->operation));
    }
    mc_blame_self(team, status, NULL);
    status = mc_team_vote(team, own);
    if (status == MC_OK || !mc_team_is_broken(team))
        *first = team->votes[0].values[0];
    return status;
}

mc_status mc_operation_agree(mc_operation *operation, mc_status own) {
    uint64_t unused;
    return mc_operation_vote(operation, (mc_vote){.status = own}, &unused);
}

mc_status mc_operation_advance(mc_operation *operation, size_t bytes) {
    const mc_checkpoint_options *options = &operation->options;
    operation->done += bytes;
    if ((operation->is_aborted && atomic_load(operation->is_aborted)) ||
        (options->progress &&
         options->progress(options->context, operation->done, operation->total)))
        return mc_fail(MC_ABORTED, "its caller has stopped it");
    return operation->team.comm ? mc_comm_status(operation->team.comm) : MC_OK;
}

mc_status mc_operation_check(const mc_operation *operation, const mc_checkpoint_array *array,
                             size_t index) {
    if (!mc_is_name(array->name))
        return REFUSE("array %zu needs a name of 1 to %d bytes of UTF-8", index, MC_MAX_ARRAY_NAME);
    mc_status status = mc_check_array(array->type, array->sharding, mc_traits_at(operation, index));
    if (status == MC_OK && array->memory != MC_MEMORY_HOST && array->memory != MC_MEMORY_DEVICE)
        status = REFUSE("its memory is not an mc_memory_kind");
    return MC_ABOUT(status, mc_array_str(array->name, index));
}

mc_status mc_operation_admit(mc_operation *operation, const mc_checkpoint_array *array,
                             size_t index, int rank, mc_use use) {
    mc_status status = mc_check_local(array->sharding, rank, array->type, &array->local, use);
    if (status == MC_OK && array->memory == MC_MEMORY_DEVICE && mc_holds_any(array->sharding, rank))
        status = mc_stage_admit(&operation->stage, &array->local);
    else if (status == MC_OK && mc_holds_any(array->sharding, rank))
        status = mc_place_on_host(&array->local);
    return MC_ABOUT(status, mc_array_str(array->name, index));
}

mc_status mc_operation_await(mc_operation *operation) {
    const mc_team *team = &operation->team;
    return mc_stage_await(&operation->stage, mc_team_timeout(team), mc_team_is_broken, team);
}

mc_status mc_operation_copy(const mc_operation *operation, mc_use use, mc_memory_kind memory,
                            const mc_walk *walk, size_t first, size_t count) {
    if (memory == MC_MEMORY_DEVICE)
        return (use == MC_WRITTEN ? mc_stage_in : mc_stage_out)(&operation->stage, walk, first,
                                                                count);
    mc_walk_copy(walk, first, count);
    return MC_OK;
}
