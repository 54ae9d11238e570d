/* A new file, written from start to end, which goes to the disk while it is being written. */
#ifndef MC_APPS_CHECKPOINT_OUTPUT_H
#define MC_APPS_CHECKPOINT_OUTPUT_H

#include "apps/checkpoint/files.h"

typedef struct mc_output {
    const mc_folder *folder;
    const char *name;
    int fd; /* -1: closed */
    char *buffer;
    size_t buffered, written, sent; /* to the disk */
} mc_output;

/* Fails if the name is taken. Close it either way. */
mc_status mc_output_create(mc_output *output, const mc_folder *folder, const char *name);

mc_status mc_output_append(mc_output *output, const void *data, size_t bytes);

/* If `status` is MC_OK, waits until the file is on stable storage. If anything has failed, removes
 * it, and returns the first error. */
mc_status mc_output_close(mc_output *output, mc_status status);

/* The two files with which mc_plan_replace tries the folder. */
mc_strbuf mc_probe_name(uint64_t id, int which);

/* Finds out whether a file can be renamed to `name`, which it does not touch. Where not, as on most
 * mounts of object stores, the file must be written in place, and if the name is taken this fails
 * with MC_NOT_SUPPORTED and the cure. */
mc_status mc_plan_replace(const mc_folder *folder, const char *name, const char *cure, uint64_t id,
                          bool *in_place);

/* The same for mc_replace_file, to refuse before other files are written. */
mc_status mc_check_replace(const mc_folder *folder, const char *name);

/* Has `fill` write a file, which appears, or is replaced, only once it is on stable storage. With
 * no rename it is written in place, and never replaced. */
mc_status mc_replace_file(const mc_folder *folder, const char *name,
                          mc_status (*fill)(void *context, mc_output *output), void *context);

#endif
