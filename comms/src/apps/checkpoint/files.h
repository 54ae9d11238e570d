/* Files in a folder, with errors that name them. A network file system caches that a name is
 * missing, so nothing here reports that before it has asked the server. */
#ifndef MC_APPS_CHECKPOINT_FILES_H
#define MC_APPS_CHECKPOINT_FILES_H

#include "apps/checkpoint/json.h"

#include <limits.h>
#include <sys/stat.h>

#define MC_INDEX_NAME "meshcomms.index.json"

typedef struct mc_folder {
    int fd; /* -1: closed */
    char path[PATH_MAX];
} mc_folder;

/* Into PATH_MAX bytes. */
mc_status mc_join_path(char *path, const char *folder, const char *name);

/* MC_NOT_FOUND if there is none. */
mc_status mc_folder_open(mc_folder *folder, const char *path);

/* Opens the folder of a file, and gives the file's name in it. */
mc_status mc_folder_open_around(mc_folder *folder, const char *path, const char **name);

mc_status mc_folder_open_within(mc_folder *folder, const mc_folder *parent, const char *name);

/* 0 if the path exists, and otherwise -1 with errno, as fstatat. Only the kind of file is sure to
 * be current: for a length, open it. */
int mc_stat(int folder, const char *path, struct stat *facts, int flags);

/* True unless it is known to be missing, so that whoever opens it meets the error. */
bool mc_folder_has(const mc_folder *folder, const char *name);

mc_status mc_folder_sync(const mc_folder *folder);
void mc_folder_close(mc_folder *folder);

/* Calls `visit` with the name of each entry. */
mc_status mc_folder_list(const mc_folder *folder, void (*visit)(void *context, const char *name),
                         void *context);

/* A file's path in quotes, or with NULL the folder's. */
mc_strbuf mc_file_str(const mc_folder *folder, const char *name);

/* `cannot VERB "path": ` and the text of errno. */
mc_status mc_fail_on_file(const char *verb, const mc_folder *folder, const char *name);

/* A file that is open for reading. */
typedef struct mc_input {
    const mc_folder *folder;
    const char *name;
    int fd; /* -1: closed */
    size_t bytes;
} mc_input;

/* MC_DAMAGED if it is missing, or no regular file. */
mc_status mc_input_open(mc_input *input, const mc_folder *folder, const char *name);

/* MC_DAMAGED if the file ends first. */
mc_status mc_input_read(const mc_input *input, void *to, size_t offset, size_t bytes);

/* The same into new memory, which the caller frees either way. */
mc_status mc_input_text(const mc_input *input, size_t offset, size_t bytes, mc_text *text);

void mc_input_close(mc_input *input);

/* All of a file, of up to MC_MAX_INDEX_BYTES. */
mc_status mc_read_index_file(const mc_folder *folder, const char *name, mc_text *text);

#endif
