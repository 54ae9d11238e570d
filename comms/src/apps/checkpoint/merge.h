/* Whole arrays into one safetensors file. */
#ifndef MC_APPS_CHECKPOINT_MERGE_H
#define MC_APPS_CHECKPOINT_MERGE_H

#include "apps/checkpoint/open.h"

typedef struct mc_merged_array {
    const char *name; /* in the file */
    const mc_checkpoint_entry *entry;
} mc_merged_array;

/* Writes these arrays. It takes over `metadata`, an object of strings, for which NULL means out of
 * memory. */
mc_status mc_merge_arrays(mc_checkpoint *checkpoint, mc_operation *operation,
                          const mc_merged_array *arrays, size_t count, mc_json *metadata,
                          const mc_folder *folder, const char *name);

#endif
