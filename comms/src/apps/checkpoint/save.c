/* The steps of a save. The index is complete, and so every limit met, before any data is written.
 */
#include "apps/checkpoint/save.h"

#include "apps/checkpoint/commit.h"
#include "apps/checkpoint/index.h"
#include "apps/checkpoint/paths.h"
#include "apps/checkpoint/steps.h"
#include "leaves/gpu/verdict.h"

#include <rt/text.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REFUSE(...) mc_fail(MC_INVALID_ARGUMENT, __VA_ARGS__)

/* ---- Listing this rank's state ---- */

static mc_status list_array(mc_save *save, const mc_checkpoint_array *array, size_t index) {
    const mc_operation *operation = &save->operation;
    mc_status status = mc_operation_check(operation, array, index);
    if (status != MC_OK)
        return status;
    const mc_sharding *sharding = array->sharding;
    int last = sharding->count ? sharding->shards[sharding->count - 1].rank : 0;
    if (last >= operation->team.size)
        return REFUSE("%s: its sharding has rank %d, but %s", mc_array_str(array->name, index).text,
                      last,
                      operation->team.comm || operation->team.size > 1
                          ? mc_format("there are only %d", operation->team.size).text
                          : "there is no communicator");
    return mc_listing_add_array(&save->listing, index, array->name, array->type, sharding,
                                mc_traits_at(operation, index));
}

static mc_status list_state(mc_save *save, const mc_state *state) {
    if (!state || (state->array_count && !state->arrays) || (state->value_count && !state->values))
        return REFUSE("the state, its arrays or its values are NULL");
    save->listing.rank = save->operation.team.rank;
    mc_status status = MC_OK;
    for (size_t i = 0, bytes = 0; i < state->value_count && status == MC_OK; i++) {
        const mc_checkpoint_value *value = &state->values[i];
        if (!mc_is_name(value->name))
            return REFUSE("value %zu needs a name of 1 to %d bytes of UTF-8", i, MC_MAX_ARRAY_NAME);
        if (value->text && (bytes += strlen(value->text)) > MC_MAX_INDEX_BYTES)
            return REFUSE("with value %s, the values have more than %d bytes",
                          mc_quote(value->name).text, MC_MAX_INDEX_BYTES);
        if (!value->text || !rt_is_utf8(value->text))
            return REFUSE("value %s needs a text in UTF-8", mc_quote(value->name).text);
        status = mc_listing_add_value(&save->listing, i, value->name, value->text);
    }
    for (size_t i = 0; i < state->array_count && status == MC_OK; i++)
        status = list_array(save, &state->arrays[i], i);
    return status == MC_OK ? mc_listing_close(&save->listing, save->operation.options.traits)
                           : status;
}

static mc_status admit_arrays(mc_save *save, const mc_state *state) {
    if (!(save->held = calloc(state->array_count + 1, sizeof *save->held)))
        return mc_out_of_memory();
    mc_status status = MC_OK;
    for (size_t i = 0; i < state->array_count && status == MC_OK; i++) {
        const mc_checkpoint_array *array = &state->arrays[i];
        status = mc_operation_admit(&save->operation, array, i, save->operation.team.rank, MC_READ);
        save->held[i] = (mc_held_array){array->local, array->memory};
    }
    const mc_item *items = save->listing.items;
    for (size_t i = 0; i < state->array_count && status == MC_OK; i++)
        if (items[i].is_held && items[i].same_as != MC_NO_ITEM)
            status = mc_check_same_memory(&save->listing, i, &save->held[items[i].own].local,
                                          &save->held[items[items[i].same_as].own].local);
    return status;
}

mc_status mc_save_begin(mc_save *save, mc_comm *comm, const char *path, const mc_state *state,
                        const mc_checkpoint_options *options) {
    *save = (mc_save){0};
    mc_status status = mc_operation_begin(&save->operation, comm, "save", options);
    if (status == MC_OK)
        status = mc_resolve_path(path, save->path);
    if (status == MC_OK)
        status = list_state(save, state);
    if (status == MC_OK)
        status = admit_arrays(save, state);
    save->operation.options.traits = NULL; /* the caller's, which a saver outlives */
    if (status == MC_OK)
        status = mc_operation_await(&save->operation);
    const mc_team *team = &save->operation.team;
    return status == MC_OK ? mc_await_verdicts(mc_team_timeout(team), mc_team_is_broken, team)
                           : status;
}

void mc_save_end(mc_save *save) {
    mc_save_plan_free(&save->plan);
    mc_listing_free(&save->listing);
    mc_operation_end(&save->operation);
    free(save->held);
    free(save->views);
    free(save->differences.names);
    free(save->differences.holdings);
    free(save->header.at);
    free(save->index.at);
}

/* ---- Finding where the ranks differ ---- */

static mc_status digest_arrays(mc_save *save, uint64_t *digests, uint64_t *shares) {
    mc_status status = MC_OK;
    for (size_t i = 0; i < save->listing.count && status == MC_OK; i++) {
        const mc_item *item = &save->listing.items[i];
        if (!item->is_held || item->text)
            continue;
        const mc_held_array *held = &save->held[item->own];
        status = mc_item_share(&save->listing, item, &held->local,
                               held->memory == MC_MEMORY_DEVICE ? &save->operation.stage : NULL,
                               &digests[i], &shares[i]);
        if (status == MC_OK)
            status = mc_comm_status(save->operation.team.comm);
    }
    return status;
}

static mc_status note_holdings(mc_save *save, const uint64_t *digests, const uint64_t *shares) {
    const mc_listing *listing = &save->listing;
    mc_differences *found = &save->differences;
    size_t ranks = (size_t)save->operation.team.size, rank = (size_t)save->operation.team.rank;
    if (!(found->names = calloc(listing->count + 1, sizeof *found->names)))
        return mc_out_of_memory();
    for (size_t first = 0, end; first < listing->count; first = end)
        if ((end = mc_end_of_name(listing, first)) > first + 1 || shares[first])
            found->names[found->count++] = first;
    if (found->count * ranks > MC_MAX_COPIES)
        return REFUSE("the %zu ranks differ in %zu entries, such as %s, which makes more than %d "
                      "copies (give the shardings of those that are shards of one array)",
                      ranks, found->count, mc_quote(listing->items[*found->names].name).text,
                      MC_MAX_COPIES);
    if (!(found->holdings = calloc(found->count * ranks + 1, sizeof *found->holdings)))
        return mc_out_of_memory();
    for (size_t name = 0; name < found->count; name++) {
        size_t end = mc_end_of_name(listing, found->names[name]);
        for (size_t i = found->names[name]; i < end; i++)
            if (listing->items[i].is_held)
                found->holdings[rank * found->count + name] =
                    (mc_holding){i + 1, listing->items[i].is_sharded ? rank : digests[i]};
    }
    return MC_OK;
}

static mc_status compare_options(mc_operation *operation, mc_status own) {
    const mc_checkpoint_options *options = &operation->options;
    uint64_t unused;
    mc_vote vote = {
        own, {options->block_bytes, options->has_step != 0, options->has_step ? options->step : 0}};
    mc_status status = mc_operation_vote(operation, vote, &unused);
    const mc_vote *votes = operation->team.votes;
    for (int rank = 1; rank < operation->team.size && status == MC_OK; rank++)
        if (memcmp(votes[rank].values, votes[0].values, sizeof vote.values) != 0)
            status = mc_fail(MC_MISMATCH, "%s: ranks 0 and %d have different %s",
                             mc_team_str(&operation->team).text, rank,
                             votes[rank].values[0] != votes[0].values[0] ? "block_bytes" : "steps");
    return status;
}

static mc_status compare_states(mc_save *save, mc_status own) {
    mc_operation *operation = &save->operation;
    mc_status status = mc_listing_share(&save->listing, &operation->team, own);
    if (status != MC_OK)
        return status;
    size_t count = save->listing.count;
    uint64_t *digests = calloc(2 * count + 1, sizeof *digests);
    status = compare_options(operation, digests ? digest_arrays(save, digests, digests + count)
                                                : mc_out_of_memory());
    if (status == MC_OK && digests)
        status = mc_add_shares(&operation->team, digests + count, count);
    if (status == MC_OK && digests)
        status = mc_operation_agree(operation, note_holdings(save, digests, digests + count));
    free(digests);
    mc_holding *holdings = save->differences.holdings;
    size_t each = save->differences.count;
    mc_call call = mc_operation_call(operation);
    return status == MC_OK && each
               ? mc_all_gather(operation->team.comm, holdings + (size_t)operation->team.rank * each,
                               holdings, each * sizeof *holdings, MC_UINT8, &call)
               : status;
}

/* ---- Planning ---- */

static mc_status plan_own_file(mc_save *save) {
    mc_status status =
        mc_plan_save(&save->plan, &save->operation, &save->listing, &save->differences);
    return status == MC_OK ? mc_build_header(save) : status;
}

/* A vote's values are the bytes and the checksum of its rank's header. With NULL, all are alike. */
static mc_status build_index(mc_save *save, const mc_vote *votes, const mc_vote *own) {
    mc_status status = MC_OK;
    for (int rank = 0; rank < save->operation.team.size && status == MC_OK; rank++) {
        const uint64_t *header = (votes ? &votes[rank] : own)->values;
        mc_file_place end = save->plan.ends[rank];
        mc_stored_file file = {.bytes = header[0] + end.offset + end.first_sum * sizeof(uint64_t),
                               .header_bytes = header[0],
                               .header_sum = header[1]};
        status = mc_catalog_add_file(&save->plan.catalog,
                                     mc_shard_file_name(save->generation, rank).text, file);
    }
    return status == MC_OK ? mc_index_write(&save->plan.catalog, &save->index) : status;
}

static mc_vote vote_on_header(const mc_save *save, mc_status status) {
    const mc_text *header = &save->header;
    return (mc_vote){status, {header->bytes, status ? 0 : mc_xxh3(header->at, header->bytes)}};
}

mc_status mc_checkpoint_preview(int ranks, const mc_state *state,
                                const mc_checkpoint_options *options, size_t *index_bytes) {
    mc_save save = {0};
    mc_status status = mc_operation_begin(&save.operation, NULL, "save", options);
    if (status == MC_OK && (ranks < 1 || ranks > MC_MAX_RANKS))
        status = REFUSE("%d ranks are not from 1 to %d", ranks, MC_MAX_RANKS);
    save.operation.team.size = ranks;
    if (status == MC_OK)
        status = list_state(&save, state);
    mc_listing_assume_same(&save.listing, ranks);
    mc_vote own = vote_on_header(&save, status == MC_OK ? plan_own_file(&save) : status);
    status = own.status == MC_OK ? build_index(&save, NULL, &own) : (mc_status)own.status;
    if (index_bytes)
        *index_bytes = save.index.bytes;
    mc_save_end(&save);
    return MC_ABOUT(status, mc_format("checkpoint_preview"));
}

/* ---- Writing ---- */

static mc_status make_folder(const mc_save *save, mc_folder *folder) {
    const mc_checkpoint_options *options = &save->operation.options;
    char path[PATH_MAX];
    mc_status status =
        mc_join_path(path, save->path, options->has_step ? mc_step_name(options->step).text : "");
    return status == MC_OK ? mc_folder_make(folder, path) : status;
}

static mc_status prepare_folder(mc_save *save, const mc_vote *own, mc_folder *folder, int *lock) {
    const mc_checkpoint_options *options = &save->operation.options;
    mc_status status = build_index(save, save->operation.team.votes, own);
    if (status == MC_OK)
        status = mc_check_save_target(save->path, options->has_step ? &options->step : NULL);
    if (status == MC_OK)
        status = make_folder(save, folder);
    if (status == MC_OK)
        status = mc_folder_lock(folder, lock);
    return status == MC_OK ? mc_plan_commit(folder, save->generation, &save->writes_in_place)
                           : status;
}

static mc_status prepare(mc_save *save, mc_folder *folder, int *lock) {
    mc_operation *operation = &save->operation;
    uint64_t random = 0, unused;
    mc_status status = mc_from_transport(rt_random(&random, sizeof random));
    status = mc_operation_vote(operation, (mc_vote){.status = status, .values = {random}},
                               &save->generation);
    if (status != MC_OK)
        return status;
    mc_vote own = vote_on_header(save, plan_own_file(save));
    status = mc_operation_vote(operation, own, &unused);
    if (status != MC_OK)
        return status;
    return mc_operation_agree(
        operation, operation->team.rank == 0 ? prepare_folder(save, &own, folder, lock) : MC_OK);
}

/* A rank may remove its file only once it knows that rank 0 will not commit: an error has been
 * shared, or rank 0 votes that the index is unchanged. That vote is 1, because a vote that does not
 * arrive reads as 0. */
static mc_status write_and_commit(mc_save *save, mc_folder *folder, int *lock) {
    mc_operation *operation = &save->operation;
    const mc_checkpoint_options *options = &operation->options;
    mc_strbuf name = mc_shard_file_name(save->generation, operation->team.rank);
    /* Trying to make the folder also clears a network file system's cached "no such folder". */
    mc_status status = operation->team.rank == 0 ? MC_OK : make_folder(save, folder);
    status = mc_operation_agree(
        operation, status == MC_OK ? mc_write_rank_file(save, folder, name.text) : status);
    uint64_t may_remove =
        operation->team.rank == 0 || (status != MC_OK && !mc_team_is_broken(&operation->team));
    if (status == MC_OK) {
        bool is_live = false;
        if (operation->team.rank == 0)
            status = mc_commit(folder, save->generation, &save->plan.catalog, &save->index,
                               save->writes_in_place, &is_live);
        if (operation->team.rank == 0 && status == MC_OK && options->has_step)
            mc_remove_old_steps(save->path, options->step, options->keep);
        may_remove &= !is_live;
        mc_folder_unlock(lock); /* before any rank can return, and save again by itself */
        status = mc_operation_vote(operation, (mc_vote){.status = status, .values = {may_remove}},
                                   &may_remove);
    }
    if (status != MC_OK && may_remove && folder->fd >= 0)
        unlinkat(folder->fd, name.text, 0);
    return status;
}

mc_status mc_save_finish(mc_save *save, mc_status own) {
    mc_folder folder = {.fd = -1};
    int lock = -1;
    mc_listing_assume_same(&save->listing, 1);
    mc_status status = save->operation.team.size > 1 ? compare_states(save, own)
                                                     : mc_operation_agree(&save->operation, own);
    if (status == MC_OK)
        status = prepare(save, &folder, &lock);
    if (status == MC_OK)
        status = write_and_commit(save, &folder, &lock);
    mc_folder_unlock(&lock);
    mc_folder_close(&folder);
    mc_save_end(save);
    return status;
}

mc_status mc_checkpoint_save(mc_comm *comm, const char *path, const mc_state *state,
                             const mc_checkpoint_options *options) {
    if (comm && mc_comm_settings(comm, "checkpoint_save", NULL, NULL) != MC_OK)
        return MC_INVALID_ARGUMENT;
    mc_save save;
    return mc_save_finish(&save, mc_save_begin(&save, comm, path, state, options));
}
