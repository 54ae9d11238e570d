#include "apps/checkpoint/steps.h"

#include "apps/checkpoint/commit.h"
#include "apps/checkpoint/paths.h"
#include "leaves/util/grow.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX "step-"

mc_strbuf mc_step_name(uint64_t step) {
    return mc_format(PREFIX "%08" PRIu64, step);
}

typedef struct search {
    const mc_folder *folder;
    mc_steps *steps;
    bool wants_complete, is_out_of_memory;
} search;

static void consider(void *context, const char *name) {
    search *self = context;
    mc_steps *steps = self->steps;
    uint64_t step = mc_starts_with(name, PREFIX) ? strtoull(name + strlen(PREFIX), NULL, 10) : 0;
    if (strcmp(name, mc_step_name(step).text) != 0 ||
        mc_has_checkpoint(self->folder, mc_format("%s/", name).text) != self->wants_complete)
        return;
    if (mc_grow(&steps->at, &steps->capacity, steps->count + 1, sizeof step))
        steps->at[steps->count++] = step;
    else
        self->is_out_of_memory = true;
}

static int latest_first(const void *a, const void *b) {
    return *(const uint64_t *)a < *(const uint64_t *)b ? 1 : -1;
}

static mc_status list(const mc_folder *folder, bool wants_complete, mc_steps *steps) {
    search found = {folder, steps, wants_complete, false};
    mc_status status = mc_folder_list(folder, consider, &found);
    if (steps->count)
        qsort(steps->at, steps->count, sizeof *steps->at, latest_first);
    return found.is_out_of_memory ? mc_out_of_memory() : status;
}

mc_status mc_list_steps(const mc_folder *folder, mc_steps *steps) {
    return list(folder, true, steps);
}

/* A folder that does not exist has none. */
static mc_status open_and_list(const char *path, mc_folder *folder, mc_steps *steps) {
    mc_status status = mc_folder_open(folder, path);
    return status == MC_OK ? mc_list_steps(folder, steps) : status == MC_NOT_FOUND ? MC_OK : status;
}

mc_status mc_check_save_target(const char *path, const uint64_t *step) {
    mc_folder folder;
    mc_steps steps = {0};
    mc_status status = open_and_list(path, &folder, &steps);
    if (status == MC_OK && steps.count && !step)
        status = mc_fail(MC_INVALID_ARGUMENT,
                         "%s holds numbered checkpoints: give this one a step, or another folder",
                         mc_quote(path).text);
    else if (status == MC_OK && steps.count && *steps.at > *step)
        status = mc_fail(MC_INVALID_ARGUMENT,
                         "%s holds step %" PRIu64 ", which a load would take instead of %" PRIu64
                         " (move the later steps away, or save to another folder)",
                         mc_quote(path).text, *steps.at, *step);
    else if (status == MC_OK && step && folder.fd >= 0 && mc_folder_has(&folder, MC_INDEX_NAME))
        status = mc_fail(MC_INVALID_ARGUMENT,
                         "%s holds a checkpoint with no step: save numbered ones to another folder",
                         mc_quote(path).text);
    mc_folder_close(&folder);
    free(steps.at);
    return status;
}

static void remove_step(const mc_folder *parent, uint64_t step) {
    mc_strbuf name = mc_step_name(step);
    mc_folder folder = {.fd = -1};
    struct stat facts;
    /* A link is the user's own, to a checkpoint that is kept elsewhere. */
    if (fstatat(parent->fd, name.text, &facts, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISDIR(facts.st_mode))
        return;
    if (mc_folder_open_within(&folder, parent, name.text) == MC_OK)
        mc_remove_checkpoint(&folder);
    if (folder.fd < 0 || mc_folder_has(&folder, MC_INDEX_NAME))
        rt_log(RT_LOG_WARN, "save: cannot remove %s", mc_file_str(parent, name.text).text);
    mc_folder_close(&folder);
    unlinkat(parent->fd, name.text, AT_REMOVEDIR);
}

void mc_remove_old_steps(const char *path, uint64_t step, size_t keep) {
    mc_folder folder;
    mc_steps complete = {0}, unfinished = {0};
    if (open_and_list(path, &folder, &complete) != MC_OK ||
        list(&folder, false, &unfinished) != MC_OK)
        rt_log(RT_LOG_WARN, "save: cannot remove earlier steps: %s", rt_last_error());
    for (size_t i = keep; keep && i < complete.count; i++)
        if (complete.at[i] < step)
            remove_step(&folder, complete.at[i]);
    for (size_t i = 0; i < unfinished.count; i++)
        if (unfinished.at[i] < step)
            remove_step(&folder, unfinished.at[i]);
    mc_folder_close(&folder);
    free(complete.at);
    free(unfinished.at);
}
