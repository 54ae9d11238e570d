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

/* Past all that will be appended. */
mc_status mc_output_write_at(mc_output *output, const void *data, size_t bytes, size_t offset);

/* If `status` is MC_OK, waits until the file is on stable storage. If anything has failed, removes
 * it, and returns the first error. */
mc_status mc_output_close(mc_output *output, mc_status status);

/* Has `fill` write a file, which appears, or is replaced, only once it is on stable storage. */
mc_status mc_replace_file(const mc_folder *folder, const char *name,
                          mc_status (*fill)(void *context, mc_output *output), void *context);

#endif
