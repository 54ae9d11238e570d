#include "apps/checkpoint/open.h"

#include "apps/checkpoint/index.h"
#include "apps/checkpoint/model.h"
#include "apps/checkpoint/paths.h"
#include "apps/checkpoint/safetensors.h"
#include "apps/checkpoint/source.h"

#include <stdlib.h>

static bool has_index(const mc_checkpoint *self) {
    return mc_ends_with(self->location.name, ".json");
}

static mc_status find_and_read_index(mc_checkpoint *self, const char *path, mc_text *text) {
    const mc_checkpoint_options *options = &self->reader;
    mc_status status =
        mc_find_checkpoint(path, options->has_step ? &options->step : NULL, &self->location);
    if (status == MC_OK)
        status = mc_open_location(&self->folder, path, &self->location);
    return status == MC_OK && has_index(self)
               ? mc_read_index_file(&self->folder, self->location.name, text)
               : status;
}

/* Only rank 0 looks, and reads the index, so that all ranks have the same, and storage serves it
 * once. */
static mc_status share_index(mc_checkpoint *self, mc_operation *operation, const char *path,
                             mc_status own, mc_text *text) {
    if (own == MC_OK && operation->team.rank == 0)
        own = find_and_read_index(self, path, text);
    uint64_t bytes = 0;
    mc_vote vote = {own, {text->bytes, self->reader.has_step ? self->reader.step + 1 : 0}};
    mc_status status = mc_operation_vote(operation, vote, &bytes);
    if (status != MC_OK || operation->team.size == 1)
        return status;
    mc_call call = mc_operation_call(operation);
    status = mc_broadcast(self->comm, &self->location, &self->location, sizeof self->location,
                          MC_UINT8, 0, &call);
    if (status != MC_OK)
        return status;
    if (operation->team.rank != 0) {
        *text = (mc_text){malloc(bytes + 1), bytes, bytes + 1};
        own = !text->at ? mc_fail(MC_OUT_OF_MEMORY, "out of memory for the index")
              : vote.values[1] != operation->team.votes[0].values[1]
                  ? mc_fail(MC_MISMATCH, "it asks for another step than rank 0")
                  : mc_open_location(&self->folder, path, &self->location);
    }
    /* A program that took that for no checkpoint at all would start afresh. */
    if (own == MC_NOT_FOUND)
        own = mc_fail(MC_SYSTEM_ERROR, "%s, where rank 0 has a checkpoint", rt_last_error());
    status = mc_operation_agree(operation, own);
    return status == MC_OK ? mc_broadcast(self->comm, text->at, text->at, bytes, MC_UINT8, 0, &call)
                           : status;
}

static mc_status read_catalog(mc_checkpoint *self, const mc_text *text) {
    mc_catalog *catalog = &self->catalog;
    catalog->info = (mc_checkpoint_info){
        .ranks = 1, .has_step = self->location.has_step, .step = self->location.step};
    if (!has_index(self)) {
        mc_status status = mc_safetensors_read(&self->folder, self->location.name, NULL, catalog);
        return status == MC_OK ? mc_catalog_finish(catalog) : status;
    }
    mc_json *json;
    mc_status status = mc_json_parse(text->at ? text->at : "", text->bytes, &json);
    if (status == MC_OK && !mc_is_index(json) &&
        !mc_ends_with(self->location.name, MC_INDEX_NAME)) {
        status = mc_model_read(&self->folder, self->location.name, json, catalog);
    } else {
        status = status == MC_OK ? mc_index_read(json, catalog) : status;
        status = status == MC_OK ? mc_index_check_sum(json) : status;
        status = MC_ABOUT(status, mc_checkpoint_str(self));
    }
    mc_json_free(json);
    return status;
}

mc_status mc_checkpoint_open(mc_comm *comm, const char *path, const mc_checkpoint_options *options,
                             mc_checkpoint **checkpoint) {
    if (comm && mc_comm_settings(comm, "checkpoint_open", NULL, NULL) != MC_OK)
        return MC_INVALID_ARGUMENT;
    mc_operation operation;
    mc_status status = mc_operation_begin(&operation, comm, "load", options);
    mc_checkpoint *self = checkpoint ? calloc(1, sizeof *self) : NULL;
    if (!self) {
        status = mc_operation_agree(
            &operation,
            checkpoint ? mc_out_of_memory() : mc_fail(MC_INVALID_ARGUMENT, "checkpoint is NULL"));
        mc_operation_end(&operation);
        return status;
    }
    self->comm = comm;
    self->folder.fd = -1;
    self->reader = operation.options;
    char place[PATH_MAX];
    mc_text text = {0};
    status = share_index(self, &operation, place,
                         status == MC_OK ? mc_resolve_path(path, place) : status, &text);
    if (status == MC_OK)
        status = mc_operation_agree(&operation, read_catalog(self, &text));
    free(text.at);
    mc_operation_end(&operation);
    if (status == MC_OK)
        *checkpoint = self;
    else
        mc_checkpoint_close(self);
    return status;
}

void mc_checkpoint_close(mc_checkpoint *checkpoint) {
    if (!checkpoint)
        return;
    mc_folder_close(&checkpoint->folder);
    mc_catalog_free(&checkpoint->catalog);
    free(checkpoint);
}

const mc_checkpoint_info *mc_checkpoint_describe(const mc_checkpoint *checkpoint) {
    return checkpoint ? &checkpoint->catalog.info : NULL;
}

const mc_checkpoint_entry *mc_checkpoint_entry_at(const mc_checkpoint *checkpoint, size_t index) {
    const mc_catalog *catalog = checkpoint ? &checkpoint->catalog : NULL;
    return catalog && index < catalog->info.arrays
               ? &catalog->arrays[catalog->first_arrays[index]].entry
               : NULL;
}

const mc_checkpoint_text *mc_checkpoint_text_at(const mc_checkpoint *checkpoint, size_t index) {
    const mc_catalog *catalog = checkpoint ? &checkpoint->catalog : NULL;
    return catalog && index < catalog->info.values
               ? &catalog->values[catalog->first_values[index]].copy
               : NULL;
}

const mc_checkpoint_value *mc_checkpoint_value_at(const mc_checkpoint *checkpoint, size_t index) {
    if (!mc_checkpoint_text_at(checkpoint, index))
        return NULL;
    const mc_catalog *catalog = &checkpoint->catalog;
    mc_stored_value *value = &catalog->values[catalog->first_values[index]];
    if (value->copy.ranks)
        mc_choose_text(catalog, &value->copy, &checkpoint->reader, &value->own.text);
    return &value->own;
}
