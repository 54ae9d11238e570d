/* Which copy of an entry a reader gets, and where its elements lie. */
#ifndef MC_APPS_CHECKPOINT_SOURCE_H
#define MC_APPS_CHECKPOINT_SOURCE_H

#include "apps/checkpoint/catalog.h"

/* A box of the array, and the stored one that it is read from. */
typedef struct mc_region {
    mc_box box;
    const mc_stored_box *stored;
    mc_file_place place;
} mc_region;

/* It starts as zeros, serves one array after another, and the caller frees `regions`. */
typedef struct mc_array_source {
    const mc_checkpoint_entry *entry;
    mc_region *regions; /* they do not overlap, but a rank's own may leave gaps */
    size_t count, capacity;
} mc_array_source;

/* `array` is from mc_catalog_find. Of the options, `rank`, `ranks` and `use_first` count. Refuses
 * with MC_MISMATCH if no copy is the reader's, and with MC_DAMAGED boxes that overlap or leave a
 * gap.
 */
mc_status mc_source_open(mc_array_source *source, mc_catalog *catalog, const mc_stored_array *array,
                         const mc_checkpoint_options *options);

/* Likewise for a value's first copy. */
mc_status mc_choose_text(const mc_catalog *catalog, const mc_checkpoint_text *value,
                         const mc_checkpoint_options *options, const char **text);

#endif
