#include "apps/checkpoint/errand.h"

#include "leaves/config/config.h"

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

mc_status mc_errand_begin(mc_errand *errand, mc_comm *comm, mc_kind kind,
                          const mc_checkpoint_options *options) {
    *errand = (mc_errand){.poll = {.comm = comm, .kind = kind},
                          .rank = comm ? comm->rank : 0,
                          .size = comm ? comm->size : 1};
    mc_checkpoint_options given;
    if (rt_copy_options(options, &given, sizeof given, "mc_checkpoint_options") != RT_OK ||
        check_options(&given) != MC_OK)
        return REFUSE("%s", rt_last_error());
    errand->options = given;
    errand->options.rank = comm ? comm->rank : given.rank;
    errand->options.ranks = comm ? comm->size : given.ranks ? given.ranks : 1;
    errand->poll.timeout = given.timeout;
    errand->stage = mc_stage_on(given.stream);
    mc_config config = {0};
    mc_status status = comm ? MC_OK : mc_config_load(&config);
    errand->kernels = comm ? comm->host.kernels : config.kernels;
    errand->patience = given.timeout > 0 ? given.timeout : comm ? comm->timeout : config.timeout;
    return status == MC_OK ? mc_open_libraries() : status;
}

void mc_errand_end(mc_errand *errand) {
    free(errand->poll.votes);
    errand->poll.votes = NULL;
}

mc_status mc_errand_vote(mc_errand *errand, mc_vote own, uint64_t *first) {
    mc_poll *poll = &errand->poll;
    mc_status status = (mc_status)own.status;
    if (!poll->comm) {
        *first = own.values[0];
        return MC_ABOUT(status, mc_format("%s", mc_kind_name(poll->kind)));
    }
    mc_blame_self(poll, status, NULL);
    status = mc_poll_ranks(poll, own);
    if (status == MC_OK || !mc_host_broken(&poll->comm->host))
        *first = poll->votes[0].values[0];
    return status;
}

mc_status mc_errand_agree(mc_errand *errand, mc_status own) {
    uint64_t unused;
    return mc_errand_vote(errand, (mc_vote){.status = own}, &unused);
}

mc_status mc_errand_advance(mc_errand *errand, size_t bytes) {
    const mc_checkpoint_options *options = &errand->options;
    errand->done += bytes;
    if ((errand->is_aborted && atomic_load(errand->is_aborted)) ||
        (options->progress && options->progress(options->context, errand->done, errand->total)))
        return mc_fail(MC_ABORTED, "its caller has stopped it");
    return errand->poll.comm ? mc_comm_status(errand->poll.comm) : MC_OK;
}

mc_status mc_errand_check(const mc_errand *errand, const mc_checkpoint_array *array, size_t index) {
    if (!mc_is_name(array->name))
        return REFUSE("array %zu needs a name of 1 to %d bytes of UTF-8", index, MC_MAX_ARRAY_NAME);
    mc_status status = mc_check_array(array->type, array->sharding, mc_traits_at(errand, index));
    if (status == MC_OK && array->memory != MC_MEMORY_HOST && array->memory != MC_MEMORY_DEVICE)
        status = REFUSE("its memory is not an mc_memory_kind");
    return MC_ABOUT(status, mc_array_str(array->name, index));
}

mc_status mc_errand_admit(mc_errand *errand, const mc_checkpoint_array *array, size_t index,
                          int rank, mc_use use) {
    mc_status status = mc_check_local(array->sharding, rank, array->type, &array->local, use);
    if (status == MC_OK && array->memory == MC_MEMORY_DEVICE && mc_holds_any(array->sharding, rank))
        status = mc_stage_admit(&errand->stage, &array->local);
    return MC_ABOUT(status, mc_array_str(array->name, index));
}

mc_status mc_errand_await(mc_errand *errand) {
    const mc_comm *comm = errand->poll.comm;
    return mc_stage_await(&errand->stage, errand->patience, comm ? mc_comm_is_broken : NULL, comm);
}

mc_status mc_errand_copy(const mc_errand *errand, mc_use use, mc_memory_kind memory,
                         const mc_walk *walk, size_t first, size_t count) {
    if (memory == MC_MEMORY_DEVICE)
        return (use == MC_WRITTEN ? mc_stage_in : mc_stage_out)(&errand->stage, walk, first, count);
    mc_walk_copy(walk, first, count);
    return MC_OK;
}
