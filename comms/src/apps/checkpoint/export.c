/* A part of a checkpoint as a folder that Hugging Face's from_pretrained opens. */
#include "apps/checkpoint/commit.h"
#include "apps/checkpoint/merge.h"
#include "apps/checkpoint/output.h"
#include "apps/checkpoint/paths.h"
#include "apps/checkpoint/safetensors.h"
#include "apps/checkpoint/steps.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MODEL_FILE "model.safetensors"

/* The bindings save each under this prefix, its name, a colon and the model's name. */
static const char *const config_files[] = {"config.json", "generation_config.json"};

typedef struct exporter {
    mc_checkpoint *checkpoint;
    const char *part;
    mc_merged_array *arrays;
    size_t count;
} exporter;

static void drop(char *text, const char *start) {
    memmove(text, text + strlen(start), strlen(text) - strlen(start) + 1);
}

/* torch.compile and activation checkpointing add these anywhere. */
static void drop_wrappers(char *name) {
    static const char *const wrappers[] = {"_orig_mod.", "_checkpoint_wrapped_module."};
    for (size_t i = 0; i < sizeof wrappers / sizeof *wrappers; i++)
        for (char *at = name; (at = strstr(at, wrappers[i]));)
            if (at == name || at[-1] == '.')
                drop(at, wrappers[i]);
            else
                at++;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const mc_merged_array *)a)->name, ((const mc_merged_array *)b)->name);
}

static mc_status add_array(exporter *self, const mc_checkpoint_entry *entry, const char *name) {
    mc_box whole = mc_whole_box(entry);
    if (!mc_safetensors_element(mc_type_of_entry(entry), &whole))
        return mc_fail(MC_NOT_SUPPORTED,
                       "%s is stored as %s, which a model's file cannot hold (load the model, and "
                       "use its save_pretrained)",
                       mc_array_str(entry->name, 0).text,
                       mc_element_str(mc_type_of_entry(entry)).text);
    char *own = strdup(name);
    if (!own)
        return mc_out_of_memory();
    drop_wrappers(own);
    self->arrays[self->count++] = (mc_merged_array){own, entry};
    return MC_OK;
}

static mc_status choose_arrays(exporter *self) {
    size_t length = strlen(self->part);
    const mc_checkpoint_entry *entry;
    mc_status status = MC_OK;
    for (size_t i = 0; status == MC_OK && (entry = mc_checkpoint_entry_at(self->checkpoint, i));
         i++)
        if (mc_starts_with(entry->name, self->part) && (!length || entry->name[length] == '.'))
            status = add_array(self, entry, entry->name + length + (length > 0));
    if (status == MC_OK && !self->count) {
        entry = mc_checkpoint_entry_at(self->checkpoint, 0);
        return mc_fail(MC_NOT_FOUND, "%s has no arrays under %s, only such as %s",
                       mc_checkpoint_str(self->checkpoint).text, mc_quote(self->part).text,
                       mc_quote(entry ? entry->name : "").text);
    }
    bool is_in_ddp = true;
    for (size_t i = 0; i < self->count; i++)
        is_in_ddp &= mc_starts_with(self->arrays[i].name, "module.");
    for (size_t i = 0; i < self->count && is_in_ddp; i++)
        drop((char *)self->arrays[i].name, "module.");
    return status;
}

static mc_status check_names(const exporter *self) {
    mc_merged_array *sorted = calloc(self->count + 1, sizeof *sorted);
    if (!sorted)
        return mc_out_of_memory();
    qsort(memcpy(sorted, self->arrays, self->count * sizeof *sorted), self->count, sizeof *sorted,
          by_name);
    mc_status status = MC_OK;
    for (size_t i = 1; i < self->count && status == MC_OK; i++)
        if (by_name(&sorted[i - 1], &sorted[i]) == 0)
            status = mc_fail(MC_INVALID_ARGUMENT, "two arrays would have the name %s",
                             mc_quote(sorted[i].name).text);
    free(sorted);
    return status;
}

static const mc_checkpoint_text *config_of(const exporter *self, const char *file) {
    char name[2 * MC_MAX_ARRAY_NAME];
    snprintf(name, sizeof name, MC_RESERVED_PREFIX "%s:%s", file, self->part);
    return mc_catalog_find_value(&self->checkpoint->catalog, name);
}

/* A stage's configuration may count only its own layers, so one that differs by rank is left out.
 */
static const char *common_config(const exporter *self, const char *file) {
    const mc_checkpoint_text *config = config_of(self, file);
    return config && !config->ranks ? config->text : NULL;
}

/* from_pretrained would find none of its names, and only warn as it makes up the weights. */
static mc_status check_part(const exporter *self) {
    static const char note[] = MC_RESERVED_PREFIX "config.json:";
    const mc_checkpoint_text *value = config_of(self, *config_files);
    size_t length = strlen(self->part);
    for (; value; value = value->next)
        if (!*value->text)
            return mc_fail(MC_NOT_SUPPORTED,
                           "%s has weights that its class does not name, or a configuration that "
                           "is not JSON (merge its adapters or remove its parametrizations, and "
                           "save it again)",
                           mc_quote(self->part).text);
    for (size_t i = 0; (value = mc_checkpoint_text_at(self->checkpoint, i)); i++) {
        const char *model = mc_starts_with(value->name, note) ? value->name + strlen(note) : NULL;
        if (model && *model && mc_starts_with(model, self->part) &&
            (!length || model[length] == '.') && !config_of(self, *config_files))
            return mc_fail(MC_INVALID_ARGUMENT, "%s is more than a model: export the part %s",
                           mc_quote(self->part).text, mc_quote(model).text);
    }
    return MC_OK;
}

/* With either of these in the folder, a later load could take the wrong weights. */
static mc_status check_folder(const mc_folder *folder) {
    mc_steps steps = {0};
    mc_status status = mc_list_steps(folder, &steps);
    free(steps.at);
    if (status == MC_OK && (steps.count || mc_folder_has(folder, MC_INDEX_NAME) ||
                            mc_folder_has(folder, MODEL_FILE ".index.json")))
        return mc_fail(
            MC_INVALID_ARGUMENT,
            "%s holds a checkpoint, or a model in several files: export to another folder",
            mc_file_str(folder, NULL).text);
    return status;
}

static mc_status write_text(void *text, mc_output *output) {
    return mc_output_append(output, text, strlen(text));
}

static mc_status export_into(exporter *self, mc_operation *operation, const char *path) {
    mc_folder folder = {.fd = -1};
    mc_status status = check_part(self);
    if (status == MC_OK)
        status = choose_arrays(self);
    if (status == MC_OK)
        status = check_names(self);
    if (status == MC_OK)
        status = mc_folder_make(&folder, path);
    if (status == MC_OK)
        status = check_folder(&folder);
    for (size_t i = 0; i < sizeof config_files / sizeof *config_files && status == MC_OK; i++)
        if (common_config(self, config_files[i]))
            status = mc_check_replace(&folder, config_files[i]);
    if (status == MC_OK)
        status = mc_merge_arrays(self->checkpoint, operation, self->arrays, self->count,
                                 mc_jansson.pack("{}"), &folder, MODEL_FILE);
    for (size_t i = 0; i < sizeof config_files / sizeof *config_files && status == MC_OK; i++) {
        const char *config = common_config(self, config_files[i]);
        if (config)
            status = mc_replace_file(&folder, config_files[i], write_text, (void *)config);
    }
    mc_folder_close(&folder);
    return status;
}

mc_status mc_checkpoint_export(mc_checkpoint *checkpoint, const char *part, const char *folder,
                               const mc_checkpoint_options *options) {
    if (!checkpoint || !part)
        return mc_fail(MC_INVALID_ARGUMENT, "export: checkpoint or part is NULL");
    exporter self = {checkpoint, part,
                     calloc(checkpoint->catalog.info.arrays + 1, sizeof(mc_merged_array)), 0};
    mc_operation operation;
    char path[PATH_MAX];
    mc_status status = mc_operation_begin(&operation, NULL, "load", options);
    if (status == MC_OK)
        status = mc_resolve_path(folder, path);
    if (status == MC_OK)
        status = self.arrays ? export_into(&self, &operation, path) : mc_out_of_memory();
    while (self.count)
        free((char *)self.arrays[--self.count].name);
    free(self.arrays);
    mc_operation_end(&operation);
    return MC_ABOUT(status, mc_format("export"));
}
