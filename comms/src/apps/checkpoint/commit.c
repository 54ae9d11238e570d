#include "apps/checkpoint/commit.h"

#include "apps/checkpoint/index.h"
#include "apps/checkpoint/output.h"

#include <fcntl.h>
#include <inttypes.h>
#include <rt/system.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX "meshcomms-"
#define DRAFT_NAME "meshcomms.index.draft"

/* ---- Names ---- */

mc_strbuf mc_shard_file_name(uint64_t generation, int rank) {
    return mc_format(PREFIX "%016" PRIx64 "-%05d.safetensors", generation, rank);
}

static mc_strbuf new_index_name(uint64_t generation) {
    return mc_format(PREFIX "%016" PRIx64 "-index.partial", generation);
}

bool mc_generation_of(const char *name, uint64_t *generation) {
    if (strncmp(name, PREFIX, strlen(PREFIX)) != 0)
        return false;
    char *end;
    *generation = strtoul(name + strlen(PREFIX), &end, 16);
    unsigned long rank = *end ? strtoul(end + 1, NULL, 10) : 0;
    return strcmp(name, new_index_name(*generation).text) == 0 ||
           strcmp(name, mc_probe_name(*generation, 0).text) == 0 ||
           strcmp(name, mc_probe_name(*generation, 1).text) == 0 ||
           (rank < MC_MAX_RANKS &&
            strcmp(name, mc_shard_file_name(*generation, (int)rank).text) == 0);
}

/* ---- Telling whether a save has finished ---- */

/* No whole index is the start of another, so a draft that could not be removed misleads nobody. */
static bool is_index_cut_short(const mc_folder *folder, const char *within) {
    mc_strbuf draft_name = mc_format("%s" DRAFT_NAME, within);
    mc_text draft = {0}, index = {0};
    struct stat facts;
    bool is_cut =
        fstatat(folder->fd, draft_name.text, &facts, 0) == 0 &&
        mc_read_index_file(folder, draft_name.text, &draft) == MC_OK &&
        mc_read_index_file(folder, mc_format("%s" MC_INDEX_NAME, within).text, &index) == MC_OK &&
        index.bytes < draft.bytes && memcmp(index.at, draft.at, index.bytes) == 0;
    free(draft.at);
    free(index.at);
    return is_cut;
}

bool mc_has_checkpoint(const mc_folder *folder, const char *within) {
    return mc_folder_has(folder, mc_format("%s" MC_INDEX_NAME, within).text) &&
           !is_index_cut_short(folder, within);
}

/* ---- Making the folder ---- */

static mc_status make_last_part(mc_folder *folder, const char *path) {
    if (mkdir(path, 0777) != 0) {
        *folder->path = '\0';
        return errno == EEXIST ? MC_OK : mc_fail_on_file("make the folder", folder, path);
    }
    const char *name;
    mc_status status = mc_folder_open_around(folder, path, &name);
    if (status == MC_OK)
        status = mc_folder_sync(folder);
    mc_folder_close(folder);
    return status;
}

mc_status mc_folder_make(mc_folder *folder, const char *path) {
    mc_status status = mc_folder_open(folder, path);
    if (status != MC_NOT_FOUND)
        return status;
    char part[PATH_MAX];
    for (size_t length = strspn(path, "/"); path[length]; length += strspn(path + length, "/")) {
        length += strcspn(path + length, "/");
        snprintf(part, sizeof part, "%.*s", (int)length, path);
        if ((status = make_last_part(folder, part)) != MC_OK)
            return status;
    }
    return mc_folder_open(folder, path);
}

/* ---- Removing other generations. A file that stays is only wasted room, so errors are ignored */

typedef struct sweep {
    const mc_folder *folder;
    uint64_t kept;
    bool keeps_any, has_several, has_kept, has_index, has_draft;
} sweep;

static void remove_unless_kept(void *context, const char *name) {
    const sweep *self = context;
    uint64_t generation;
    if (mc_generation_of(name, &generation) && !(self->keeps_any && generation == self->kept))
        unlinkat(self->folder->fd, name, 0);
}

static void count_generations(void *context, const char *name) {
    sweep *self = context;
    uint64_t generation;
    self->has_index |= strcmp(name, MC_INDEX_NAME) == 0;
    self->has_draft |= strcmp(name, DRAFT_NAME) == 0;
    if (!mc_generation_of(name, &generation))
        return;
    self->has_several |= self->keeps_any && generation != self->kept;
    self->keeps_any = true;
    self->kept = generation;
}

static void look_for_kept(void *context, const char *name) {
    sweep *self = context;
    self->has_kept |= strcmp(name, mc_shard_file_name(self->kept, 0).text) == 0;
}

/* False unless the index is whole, and names the files of one save. */
static bool find_live_generation(const mc_folder *folder, uint64_t *generation) {
    mc_text text = {0};
    mc_json *json = NULL;
    mc_catalog catalog = {0};
    bool is_known = mc_read_index_file(folder, MC_INDEX_NAME, &text) == MC_OK &&
                    mc_json_parse(text.at, text.bytes, &json) == MC_OK &&
                    mc_index_read(json, &catalog) == MC_OK && mc_index_check_sum(json) == MC_OK &&
                    catalog.info.files && mc_generation_of(catalog.files[0].name, generation);
    for (size_t i = 1; i < catalog.info.files && is_known; i++)
        is_known = strcmp(catalog.files[i].name, mc_shard_file_name(*generation, (int)i).text) == 0;
    mc_catalog_free(&catalog);
    mc_json_free(json);
    free(text.at);
    return is_known;
}

/* Otherwise a job that keeps dying in mid-save would fill the disk, and never save again. */
static void remove_leftovers(const mc_folder *folder) {
    sweep found = {.folder = folder};
    if (mc_folder_list(folder, count_generations, &found) != MC_OK)
        return;
    if (found.has_draft && is_index_cut_short(folder, "")) {
        if (unlinkat(folder->fd, MC_INDEX_NAME, 0) != 0 || mc_folder_sync(folder) != MC_OK)
            return;
        found.has_index = false;
    }
    if (found.has_draft)
        unlinkat(folder->fd, DRAFT_NAME, 0);
    if (!found.keeps_any)
        return;
    /* An index whose files are gone may be a cached one, which another host has since replaced. */
    if (!found.has_index && !mc_folder_has(folder, MC_INDEX_NAME))
        found.keeps_any = false;
    else if (!found.has_several || !find_live_generation(folder, &found.kept) ||
             mc_folder_list(folder, look_for_kept, &found) != MC_OK || !found.has_kept)
        return;
    /* A save that died after its rename may not have made that durable. */
    if (mc_folder_sync(folder) == MC_OK)
        mc_folder_list(folder, remove_unless_kept, &found);
}

mc_status mc_folder_lock(const mc_folder *folder, int *lock) {
    /* A descriptor that forked children close, since one that outlives us would keep the lock. */
    *lock = RT_OPEN(openat(folder->fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (*lock < 0)
        return mc_fail_on_file("open the folder", folder, NULL);
    /* Any other error means that the file system has no such locks. */
    if (flock(*lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return mc_fail(MC_SYSTEM_ERROR, "another save to %s is under way",
                       mc_file_str(folder, NULL).text);
    remove_leftovers(folder);
    return MC_OK;
}

void mc_folder_unlock(int *lock) {
    if (*lock < 0)
        return;
    flock(*lock, LOCK_UN);
    rt_socket_close(*lock);
    *lock = -1;
}

void mc_remove_checkpoint(const mc_folder *folder) {
    int lock = -1;
    /* The index goes first, so that a crash leaves an unfinished save and not a damaged one. */
    if (mc_folder_lock(folder, &lock) == MC_OK && unlinkat(folder->fd, MC_INDEX_NAME, 0) == 0)
        remove_leftovers(folder);
    mc_folder_unlock(&lock);
}

/* ---- Committing ---- */

mc_status mc_plan_commit(const mc_folder *folder, uint64_t generation, bool *in_place) {
    mc_status status = mc_plan_replace(
        folder, MC_INDEX_NAME, "give each save a new step, or a new folder", generation, in_place);
    if (status == MC_OK && *in_place && mc_folder_has(folder, DRAFT_NAME))
        return mc_fail(MC_NOT_SUPPORTED,
                       "cannot remove %s, which an unfinished save has left (let the mount delete "
                       "files, or save under a new step or in a new folder)",
                       mc_file_str(folder, DRAFT_NAME).text);
    return status;
}

/* Each is opened, since only that makes NFS ask for the length of another host's file. */
static mc_status check_files(const mc_folder *folder, const mc_catalog *catalog) {
    for (size_t rank = 0; rank < catalog->info.files; rank++) {
        const mc_stored_file *file = &catalog->files[rank];
        mc_input input;
        mc_status status = mc_input_open(&input, folder, file->name);
        mc_input_close(&input);
        if (status != MC_OK && status != MC_DAMAGED)
            return status;
        if (status != MC_OK || input.bytes != file->bytes)
            return mc_fail(MC_SYSTEM_ERROR,
                           "what rank %zu wrote is not at %s (all ranks must name one folder, on a "
                           "file system that they share)",
                           rank, mc_file_str(folder, file->name).text);
    }
    return MC_OK;
}

static mc_status write_index(const mc_folder *folder, const char *name, const mc_text *index) {
    mc_output output;
    mc_status status = mc_output_create(&output, folder, name);
    return mc_output_close(
        &output, status == MC_OK ? mc_output_append(&output, index->at, index->bytes) : status);
}

/* It keeps the last error. */
static bool may_be_live(const mc_folder *folder, uint64_t generation) {
    mc_error first;
    mc_error_recall(&first, MC_SYSTEM_ERROR);
    uint64_t live;
    bool may_be = mc_folder_has(folder, MC_INDEX_NAME) &&
                  (!find_live_generation(folder, &live) || live == generation);
    mc_raise(&first);
    return may_be;
}

static mc_status rename_index(const mc_folder *folder, const char *name, uint64_t generation,
                              bool *is_live) {
    *is_live = true;
    if (renameat(folder->fd, name, folder->fd, MC_INDEX_NAME) == 0)
        return MC_OK;
    mc_status status = mc_fail_on_file("replace", folder, MC_INDEX_NAME);
    /* Over a network, a rename can fail and have happened, or have copied but not removed. */
    *is_live = unlinkat(folder->fd, name, 0) != 0 || may_be_live(folder, generation);
    return status;
}

static mc_status write_index_in_place(const mc_folder *folder, const mc_text *index,
                                      bool *is_live) {
    mc_status status = write_index(folder, MC_INDEX_NAME, index);
    *is_live = status == MC_OK || mc_folder_has(folder, MC_INDEX_NAME);
    if (status == MC_OK || !*is_live)
        unlinkat(folder->fd, DRAFT_NAME, 0);
    return status;
}

mc_status mc_commit(const mc_folder *folder, uint64_t generation, const mc_catalog *catalog,
                    const mc_text *index, bool in_place, bool *is_live) {
    mc_strbuf name = in_place ? mc_format(DRAFT_NAME) : new_index_name(generation);
    *is_live = false;
    mc_status status = check_files(folder, catalog);
    if (status == MC_OK)
        status = write_index(folder, name.text, index);
    if (status != MC_OK)
        return status;
    /* The new files' names must be durable before the index that lists them is. */
    if ((status = mc_folder_sync(folder)) != MC_OK)
        unlinkat(folder->fd, name.text, 0);
    else if (in_place)
        status = write_index_in_place(folder, index, is_live);
    else
        status = rename_index(folder, name.text, generation, is_live);
    if (status != MC_OK)
        return status;
    if (mc_folder_sync(folder) != MC_OK)
        return mc_fail(
            MC_SYSTEM_ERROR,
            "%s (the new checkpoint is in place, but a crash may bring back the old one)",
            rt_last_error());
    mc_folder_list(folder, remove_unless_kept,
                   &(sweep){.folder = folder, .kept = generation, .keeps_any = true});
    return MC_OK;
}
