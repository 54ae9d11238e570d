#include "apps/checkpoint/merge.h"

#include "apps/checkpoint/output.h"
#include "apps/checkpoint/paths.h"
#include "apps/checkpoint/safetensors.h"
#include "apps/checkpoint/scanner.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define SLAB_BYTES (16 * MC_MIB)

typedef struct merge {
    mc_checkpoint *checkpoint;
    mc_operation *operation;
    const mc_merged_array *arrays;
    size_t count;
    mc_tensor_list header;
    mc_scanner scanner;
    mc_array_source source;
    char *slab;
} merge;

static bool set_text(mc_json *metadata, const char *key, const char *text) {
    return mc_jansson.object_set_new(metadata, key, mc_jansson.pack("s", text)) == 0;
}

static mc_status open_source(merge *self, size_t index) {
    mc_catalog *catalog = &self->checkpoint->catalog;
    const char *name = self->arrays[index].entry->name;
    const mc_stored_array *array;
    mc_status status = mc_catalog_find(catalog, name, &array);
    if (status == MC_OK)
        status = mc_source_open(&self->source, catalog, array, &self->operation->options);
    size_t bytes = 0;
    for (size_t i = 0; status == MC_OK && i < self->source.count; i++)
        bytes +=
            mc_box_volume(&self->source.regions[i].box) * mc_type_size(self->source.entry->type);
    if (status == MC_OK && bytes != self->source.entry->bytes)
        status = mc_fail(MC_MISMATCH, "this rank has saved only a part of it");
    status = MC_ABOUT(status, mc_checkpoint_str(self->checkpoint));
    return MC_ABOUT(status, mc_array_str(name, 0));
}

/* `chosen` receives the copy of each array. */
static mc_status build_header(merge *self, const mc_checkpoint_entry **chosen, mc_json *metadata) {
    /* transformers refuses a file whose metadata do not name a framework. */
    bool has_memory =
        mc_jansson.object_get(metadata, "format") || set_text(metadata, "format", "pt");
    mc_status status = MC_OK;
    for (size_t i = 0; i < self->count && (status = open_source(self, i)) == MC_OK; i++) {
        const mc_checkpoint_entry *entry = chosen[i] = self->source.entry;
        mc_box whole = mc_whole_box(entry);
        char note[sizeof MC_ELEMENT_NOTE + MC_MAX_ARRAY_NAME];
        snprintf(note, sizeof note, MC_ELEMENT_NOTE "%s", self->arrays[i].name);
        if (!mc_safetensors_element(mc_type_of_entry(entry), &whole))
            has_memory &= set_text(metadata, note, entry->traits.element);
        self->operation->total += entry->bytes;
    }
    self->header = mc_tensor_list_begin(metadata);
    self->header.has_failed |= !has_memory;
    MC_EACH_ELEMENT_SIZE(size) {
        for (size_t i = 0; i < self->count && status == MC_OK; i++)
            if (mc_type_size(chosen[i]->type) == size)
                mc_tensor_list_add(&self->header, self->arrays[i].name, mc_type_of_entry(chosen[i]),
                                   mc_whole_box(chosen[i]));
    }
    return status == MC_OK ? mc_tensor_list_end(&self->header) : status;
}

static mc_status write_slab(merge *self, const mc_box *slab, mc_output *output) {
    mc_type type = self->source.entry->type;
    mc_shard bounds = {0};
    memcpy(bounds.start, slab->start, sizeof bounds.start);
    memcpy(bounds.extent, slab->extent, sizeof bounds.extent);
    for (size_t i = 0; i < self->source.count; i++) {
        mc_region region = self->source.regions[i];
        if (!mc_box_meets(&region.box, &bounds))
            continue;
        region.box = mc_box_within(&region.box, &bounds);
        mc_destination to = {.side =
                                 mc_side_within(self->slab, slab, &region.box, mc_type_size(type))};
        mc_status status = mc_scanner_read(&self->scanner, type, &region, &to);
        if (status != MC_OK)
            return status;
    }
    return mc_output_append(output, self->slab, mc_box_volume(slab) * mc_type_size(type));
}

static mc_status write_source(merge *self, mc_output *output) {
    const mc_checkpoint_entry *entry = self->source.entry;
    mc_box whole = mc_whole_box(entry);
    size_t most = SLAB_BYTES / mc_type_size(entry->type);
    mc_status status = MC_OK;
    for (size_t done = 0; done < mc_box_volume(&whole) && status == MC_OK;) {
        mc_box slab = whole.dimensions ? mc_box_slab(&whole, done, most) : whole;
        status = write_slab(self, &slab, output);
        done += mc_box_volume(&slab);
    }
    return MC_ABOUT(status, mc_array_str(entry->name, 0));
}

static mc_status write_all(void *context, mc_output *output) {
    merge *self = context;
    mc_status status = mc_output_append(output, self->header.text.at, self->header.text.bytes);
    MC_EACH_ELEMENT_SIZE(size) {
        for (size_t i = 0; i < self->count && status == MC_OK; i++)
            if ((status = open_source(self, i)) == MC_OK &&
                mc_type_size(self->source.entry->type) == size)
                status = write_source(self, output);
    }
    return status;
}

static bool is_same_file(const mc_folder *folder, const char *name, const struct stat *other) {
    struct stat facts;
    return fstatat(folder->fd, name, &facts, 0) == 0 && facts.st_dev == other->st_dev &&
           facts.st_ino == other->st_ino;
}

static mc_status check_target(const merge *self, const mc_folder *folder, const char *name) {
    const mc_checkpoint *checkpoint = self->checkpoint;
    for (size_t i = 0; i < self->count; i++)
        if (strcmp(self->arrays[i].name, MC_METADATA_KEY) == 0)
            return mc_fail(MC_NOT_SUPPORTED, "safetensors allows no array \"" MC_METADATA_KEY "\"");
    struct stat facts;
    if (mc_stat(folder->fd, *name ? name : ".", &facts, 0) != 0)
        return errno == ENOENT ? MC_OK : mc_fail_on_file("write", folder, name);
    bool is_read = is_same_file(&checkpoint->folder, checkpoint->location.name, &facts);
    for (size_t i = 0; i < checkpoint->catalog.info.files; i++)
        is_read |= is_same_file(&checkpoint->folder, checkpoint->catalog.files[i].name, &facts);
    if (is_read || !S_ISREG(facts.st_mode))
        return mc_fail(MC_INVALID_ARGUMENT, "%s is %s, and will not be replaced",
                       mc_file_str(folder, name).text,
                       is_read ? "part of the checkpoint" : "not a regular file");
    return MC_OK;
}

mc_status mc_merge_arrays(mc_checkpoint *checkpoint, mc_operation *operation,
                          const mc_merged_array *arrays, size_t count, mc_json *metadata,
                          const mc_folder *folder, const char *name) {
    merge self = {checkpoint, operation, arrays, count, .scanner.input.fd = -1};
    const mc_checkpoint_entry **chosen = calloc(count + 1, sizeof(void *));
    if (!chosen)
        mc_json_free(metadata);
    mc_status status = chosen ? build_header(&self, chosen, metadata) : mc_out_of_memory();
    free((void *)chosen);
    if (status == MC_OK)
        status = check_target(&self, folder, name);
    if (status == MC_OK)
        status = mc_scanner_begin(&self.scanner, checkpoint, operation);
    if (status == MC_OK)
        status = mc_scanner_check_files(&self.scanner);
    if (status == MC_OK && !(self.slab = malloc(SLAB_BYTES)))
        status = mc_out_of_memory();
    if (status == MC_OK)
        status = mc_replace_file(folder, name, write_all, &self);
    mc_scanner_end(&self.scanner);
    free(self.slab);
    free(self.source.regions);
    free(self.header.text.at);
    return status;
}

static mc_status merge_all(mc_checkpoint *checkpoint, mc_operation *operation,
                           const mc_folder *folder, const char *name) {
    const mc_catalog *catalog = &checkpoint->catalog;
    mc_merged_array *arrays = calloc(catalog->info.arrays + 1, sizeof *arrays);
    mc_json *metadata = mc_jansson.pack("{}");
    mc_status status = arrays ? MC_OK : mc_out_of_memory();
    for (size_t i = 0; arrays && i < catalog->info.arrays; i++) {
        const mc_checkpoint_entry *entry = mc_checkpoint_entry_at(checkpoint, i);
        arrays[i] = (mc_merged_array){entry->name, entry};
    }
    /* Where ranks list different names, their notes differ. None describes the file: it gets "". */
    for (size_t i = 0; i < catalog->info.values && status == MC_OK; i++) {
        const mc_checkpoint_text *value = mc_checkpoint_text_at(checkpoint, i);
        const char *text = "";
        if (!value->ranks || !mc_starts_with(value->name, MC_RESERVED_PREFIX))
            status = mc_choose_text(catalog, value, &operation->options, &text);
        if (status == MC_OK && !set_text(metadata, value->name, text))
            status = mc_out_of_memory();
    }
    if (status == MC_OK)
        status = mc_merge_arrays(checkpoint, operation, arrays, catalog->info.arrays, metadata,
                                 folder, name);
    else
        mc_json_free(metadata);
    free(arrays);
    return status;
}

mc_status mc_checkpoint_merge(mc_checkpoint *checkpoint, const char *file,
                              const mc_checkpoint_options *options) {
    if (!checkpoint)
        return mc_fail(MC_INVALID_ARGUMENT, "checkpoint_merge: checkpoint is NULL");
    mc_operation operation;
    mc_folder folder = {.fd = -1};
    char path[PATH_MAX];
    const char *name = NULL;
    mc_status status = mc_operation_begin(&operation, NULL, "load", options);
    if (status == MC_OK)
        status = mc_resolve_path(file, path);
    if (status == MC_OK)
        status = mc_folder_open_around(&folder, path, &name);
    if (status == MC_OK)
        status = merge_all(checkpoint, &operation, &folder, name);
    mc_folder_close(&folder);
    mc_operation_end(&operation);
    return status;
}
