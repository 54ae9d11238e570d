#include "apps/checkpoint/find.h"

#include "apps/checkpoint/commit.h"
#include "apps/checkpoint/paths.h"
#include "apps/checkpoint/steps.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define FILE_END ".safetensors"
#define INDEX_END FILE_END ".index.json"

/* Patterns of the files that give another tool's checkpoint away. */
static const struct {
    const char *pattern, *tool;
} foreign_files[] = {
    {"@(.metadata|*.distcp)", "torch.distributed.checkpoint"},
    {"latest_checkpointed_iteration.txt", "Megatron-LM"},
    {"@(zero_to_fp32.py|*_model_states.pt|*_optim_states.pt)", "DeepSpeed"},
    {"@(_CHECKPOINT_METADATA|_METADATA|manifest.ocdbt)", "Orbax"},
    {"@(saved_model.pb|*.data-00000-of-*|*.keras|*model*.h5|*weights*.h5)", "TensorFlow or Keras"},
    {"@(flax_model*.msgpack|*.gguf)", "Flax or llama.cpp"},
    {"@(*.ckpt|*.pth.tar|pytorch_model*.bin|adapter_model.bin)", "torch.save"},
    {"*@(model|ckpt|checkpoint|state|step|epoch|iter|optim|weights|last|best|final|consolidated)*"
     ".@(pt|pth)",
     "torch.save"},
};

static const char *tool_of(const char *name) {
    for (size_t i = 0; i < sizeof foreign_files / sizeof *foreign_files; i++)
        if (fnmatch(foreign_files[i].pattern, name, FNM_EXTMATCH | FNM_CASEFOLD) == 0)
            return foreign_files[i].tool;
    return NULL;
}

typedef struct survey {
    const mc_folder *folder;
    mc_text listed; /* the text of a model's index, whose files are no models by themselves */
    size_t count;   /* of things to load */
    char first[NAME_MAX + 1], second[NAME_MAX + 1];
    char other[2 * NAME_MAX + 2]; /* the file of a checkpoint that cannot be loaded from here */
    const char *tool;             /* that wrote it; NULL if it is loadable from a subfolder */
    const char *within;           /* the name of the folder that is looked into */
    bool is_finished;             /* whether a save to that one has finished */
} survey;

static void count_in(survey *self, const char *name) {
    snprintf(self->count++ ? self->second : self->first, NAME_MAX + 1, "%s", name);
}

static void note_index(void *context, const char *name) {
    survey *self = context;
    if (!mc_ends_with(name, INDEX_END))
        return;
    count_in(self, name);
    /* An unreadable index is reported later, when it is opened. */
    if (!self->listed.at && mc_read_index_file(self->folder, name, &self->listed) != MC_OK)
        self->listed.bytes = 0;
}

/* One file of a set is no model by itself, and nor is what an unfinished save has left. */
static bool is_model_file(const char *name) {
    uint64_t generation;
    return mc_ends_with(name, FILE_END) && *name != '.' && !strstr(name, "-of-0") &&
           !mc_generation_of(name, &generation);
}

static void note_model_file(void *context, const char *name) {
    survey *self = context;
    char quoted[NAME_MAX + 3];
    size_t length = (size_t)snprintf(quoted, sizeof quoted, "\"%s\"", name);
    if (is_model_file(name) &&
        !(self->listed.bytes && memmem(self->listed.at, self->listed.bytes, quoted, length)))
        count_in(self, name);
}

static void note_other(void *context, const char *name) {
    survey *self = context;
    const char *tool = tool_of(name), *within = self->within;
    bool is_loadable = (self->is_finished && strcmp(name, MC_INDEX_NAME) == 0) ||
                       mc_ends_with(name, INDEX_END) || strcmp(name, "model" FILE_END) == 0;
    bool is_stray = mc_ends_with(name, FILE_END) && strstr(name, "-of-0");
    if (*self->other && (self->tool || !is_loadable))
        return;
    if (tool || (within ? is_loadable : is_stray)) {
        snprintf(self->other, sizeof self->other, "%s%s%s", within ? within : "", within ? "/" : "",
                 name);
        self->tool = tool;
    }
}

static void look_into(void *context, const char *name) {
    survey *self = context;
    mc_folder inner;
    if (*self->other || *name == '.' || mc_folder_open_within(&inner, self->folder, name) != MC_OK)
        return;
    self->within = name;
    self->is_finished = mc_has_checkpoint(&inner, "");
    mc_folder_list(&inner, note_other, self);
    mc_folder_close(&inner);
}

/* Says what the folder holds instead, so that nobody starts afresh beside a checkpoint. */
static mc_status explain_absence(survey *self) {
    const mc_folder *folder = self->folder;
    mc_status status = mc_folder_list(folder, note_other, self);
    if (status == MC_OK && !*self->other)
        status = mc_folder_list(folder, look_into, self);
    if (status != MC_OK)
        return status;
    mc_strbuf place = mc_file_str(folder, NULL), other = mc_quote(self->other);
    if (!*self->other)
        return mc_fail(MC_NOT_FOUND,
                       "there is no checkpoint in %s: it lacks " MC_INDEX_NAME ", model" FILE_END
                       " and model" INDEX_END,
                       place.text);
    if (self->tool)
        return mc_fail(
            MC_NOT_SUPPORTED,
            "%s holds a checkpoint of %s (%s), which meshcomms cannot read: load it with "
            "that and save it anew, or use another folder",
            place.text, self->tool, other.text);
    return self->within ? mc_fail(MC_INVALID_ARGUMENT,
                                  "%s is no checkpoint, but has one in a folder of its own (%s): "
                                  "name that folder, or another",
                                  place.text, other.text)
                        : MC_FLAW("%s has files of a model, such as %s, but not their index",
                                  place.text, other.text);
}

static mc_status choose_in(survey *self, const mc_steps *steps, mc_location *location) {
    const mc_folder *folder = self->folder;
    if (mc_has_checkpoint(folder, ""))
        count_in(self, MC_INDEX_NAME);
    if (steps->count)
        count_in(self, mc_step_name(*steps->at).text);
    bool is_ours = self->count > 0;
    mc_status status = mc_folder_list(folder, note_index, self);
    if (is_ours && mc_folder_has(folder, "model" FILE_END))
        count_in(self, "model" FILE_END);
    if (!is_ours && status == MC_OK)
        status = mc_folder_list(folder, note_model_file, self);
    if (status != MC_OK || !self->count)
        return status == MC_OK ? explain_absence(self) : status;
    if (self->count > 1)
        return mc_fail(MC_INVALID_ARGUMENT,
                       "%s holds %zu things to load, such as %s and %s: name the one that is meant",
                       mc_file_str(folder, NULL).text, self->count, mc_quote(self->first).text,
                       mc_quote(self->second).text);
    location->has_step = steps->count > 0;
    location->step = steps->count ? *steps->at : 0;
    snprintf(location->name, sizeof location->name, "%s",
             steps->count ? MC_INDEX_NAME : self->first);
    return MC_OK;
}

static mc_status choose_step(const mc_folder *folder, const mc_steps *steps, uint64_t step,
                             mc_location *location) {
    *location = (mc_location){true, true, step, MC_INDEX_NAME};
    for (size_t i = 0; i < steps->count; i++)
        if (steps->at[i] == step)
            return MC_OK;
    return mc_fail(MC_NOT_FOUND, "%s has no step %" PRIu64 " (%s)", mc_file_str(folder, NULL).text,
                   step,
                   steps->count ? mc_format("the latest is %" PRIu64, *steps->at).text
                                : "it has no numbered checkpoints");
}

mc_status mc_find_checkpoint(const char *path, const uint64_t *step, mc_location *location) {
    mc_folder folder = {.fd = -1};
    struct stat facts;
    if (mc_stat(AT_FDCWD, path, &facts, 0) != 0)
        return errno == ENOENT
                   ? mc_fail(MC_NOT_FOUND, "there is no checkpoint at %s: no such file or folder",
                             mc_quote(path).text)
                   : mc_fail_on_file("open", &folder, path);
    if (!(location->is_folder = S_ISDIR(facts.st_mode))) {
        const char *slash = strrchr(path, '/');
        snprintf(location->name, sizeof location->name, "%s", slash ? slash + 1 : path);
        return step ? mc_fail(MC_INVALID_ARGUMENT, "%s is a file, and has no steps",
                              mc_quote(path).text)
                    : MC_OK;
    }
    mc_steps steps = {0};
    survey found = {.folder = &folder};
    mc_status status = mc_folder_open(&folder, path);
    if (status == MC_OK)
        status = mc_list_steps(&folder, &steps);
    if (status == MC_OK)
        status = step ? choose_step(&folder, &steps, *step, location)
                      : choose_in(&found, &steps, location);
    mc_folder_close(&folder);
    free(steps.at);
    free(found.listed.at);
    return status;
}

mc_status mc_open_location(mc_folder *folder, const char *path, const mc_location *location) {
    char inner[PATH_MAX];
    const char *name;
    if (!location->is_folder)
        return mc_folder_open_around(folder, path, &name);
    mc_status status =
        mc_join_path(inner, path, location->has_step ? mc_step_name(location->step).text : "");
    return status == MC_OK ? mc_folder_open(folder, inner) : status;
}

mc_status mc_checkpoint_steps(const char *path, uint64_t *steps, size_t capacity, size_t *count) {
    if (!count || (capacity && !steps))
        return mc_fail(MC_INVALID_ARGUMENT, "checkpoint_steps: steps or count is NULL");
    char place[PATH_MAX];
    mc_folder folder = {.fd = -1};
    mc_steps found = {0};
    mc_location other = {0};
    struct stat facts;
    mc_status status = mc_resolve_path(path, place);
    if (status == MC_OK && mc_stat(AT_FDCWD, place, &facts, 0) == 0)
        status = mc_folder_open(&folder, place);
    if (status == MC_OK && folder.fd >= 0)
        status = mc_list_steps(&folder, &found);
    /* "No steps" makes a job start afresh, so it must mean that there is nothing to resume. */
    if (status == MC_OK && !found.count) {
        status = mc_find_checkpoint(place, NULL, &other);
        if (status == MC_OK && !other.has_step)
            status = mc_fail(MC_INVALID_ARGUMENT,
                             "%s holds a checkpoint without a number (load it with no step, and "
                             "save steps in another folder)",
                             mc_quote(place).text);
        status = status == MC_NOT_FOUND ? MC_OK : status;
    }
    for (size_t i = 0; i < mc_min(found.count, capacity); i++)
        steps[i] = found.at[i];
    *count = found.count;
    mc_folder_close(&folder);
    free(found.at);
    return MC_ABOUT(status, mc_format("checkpoint_steps"));
}
