/* What a checkpoint holds and where: its index, in memory. */
#ifndef MC_APPS_CHECKPOINT_CATALOG_H
#define MC_APPS_CHECKPOINT_CATALOG_H

#include "apps/checkpoint/files.h"
#include "apps/shard/plan.h"
#include "leaves/types/elements.h"

#include <meshcomms/checkpoint.h>

#define MC_ELEMENT_SIZES 4 /* 1, 2, 4 and 8 bytes */

/* Where a box's bytes start, from the end of its file's header, and the number of its first
 * checksum: in format 1 among the catalog's, and later among its file's. */
typedef struct mc_file_place {
    size_t offset, first_sum;
} mc_file_place;

typedef struct mc_stored_file {
    char *name;
    size_t bytes;
    size_t header_bytes; /* all that comes before the data */
    uint64_t header_sum;
    /* From format 2 on. The checksums follow the data. */
    size_t data_bytes;
    mc_file_place firsts[MC_ELEMENT_SIZES], nexts[MC_ELEMENT_SIZES]; /* for each size of element */
} mc_stored_file;

/* A box of an array, in row-major order. It is never empty. */
typedef struct mc_stored_box {
    mc_box box;
    size_t file, bytes;
    size_t block_bytes;  /* 0: it has no checksums */
    mc_file_place place; /* before format 2, where arrays share no boxes */
    bool is_checked;     /* on an array's first box: the boxes cover it exactly */
} mc_stored_box;

/* An array, or where ranks differed, one of its copies. */
typedef struct mc_stored_array {
    mc_checkpoint_entry entry;
    size_t layout, first_box; /* shared by arrays with the same layout */
} mc_stored_array;

typedef struct mc_stored_value {
    mc_checkpoint_text copy;
    mc_checkpoint_value own; /* of a name's first copy, for mc_checkpoint_value_at */
} mc_stored_value;

/* It owns all its texts. `info` counts the files, and the names of arrays and of values. */
typedef struct mc_catalog {
    mc_checkpoint_info info;
    mc_stored_file *files;
    mc_stored_array *arrays; /* by name, and then by their lowest ranks */
    mc_stored_value *values;
    size_t *first_arrays, *first_values; /* for each name, the index of its first copy */
    mc_stored_box *boxes;
    uint64_t *sums;
    size_t array_count, value_count, box_count, sum_count, stored_boxes;
    size_t file_room, array_room, value_room, box_room, sum_room;

    /* The places of the boxes of the arrays from `located` to `next_array`, which have one name. */
    mc_file_place *places;
    size_t place_room, located, next_array;
} mc_catalog;

static inline size_t mc_block_count(const mc_stored_box *box) {
    return (box->bytes - 1) / box->block_bytes + 1;
}

static inline const mc_stored_array *mc_next_copy(const mc_stored_array *array) {
    return (const mc_stored_array *)array->entry.next;
}

static inline size_t mc_bytes_of_copy(const mc_catalog *catalog, const mc_stored_array *copy) {
    size_t bytes = 0;
    for (size_t i = 0; i < copy->entry.boxes; i++)
        bytes += catalog->boxes[copy->first_box + i].bytes;
    return bytes;
}

static inline mc_element_type mc_type_of_entry(const mc_checkpoint_entry *entry) {
    return (mc_element_type){entry->type, entry->traits.element};
}

mc_box mc_whole_box(const mc_checkpoint_entry *entry);

/* Works out `bytes`, and refuses with MC_DAMAGED what no array may be. */
mc_status mc_measure_entry(mc_checkpoint_entry *entry);

/* Each copies its texts and ranks, and refuses with MC_DAMAGED what no checkpoint may hold. An
 * array that has `same_as` needs only that and its name. */
mc_status mc_catalog_add_file(mc_catalog *catalog, const char *name, mc_stored_file file);
mc_status mc_catalog_add_array(mc_catalog *catalog, mc_stored_array array);
mc_status mc_catalog_add_value(mc_catalog *catalog, mc_checkpoint_text value);
mc_status mc_catalog_add_box(mc_catalog *catalog, const mc_stored_box *box);

/* Makes room for so many more checksums, after the others. */
mc_status mc_catalog_add_sums(mc_catalog *catalog, size_t count);

/* Then: puts arrays and values in order, links their copies, and refuses a name that comes twice.
 */
mc_status mc_catalog_finish(mc_catalog *catalog);

/* Then, from format 2 on: works out where each file's boxes lie, and that they fill it. */
mc_status mc_catalog_lay_out(mc_catalog *catalog);

/* The first copy of the array with this name, or of the one that it is the same as. MC_NOT_FOUND
 * unless it is there. */
mc_status mc_catalog_find(const mc_catalog *catalog, const char *name,
                          const mc_stored_array **array);

/* NULL unless it is there. */
const mc_checkpoint_text *mc_catalog_find_value(const mc_catalog *catalog, const char *name);

/* The places of the boxes of what mc_catalog_find gave, copy after copy, until the next call.
 * Taking all arrays in order costs no more than taking the last. */
mc_status mc_catalog_locate(mc_catalog *catalog, const mc_stored_array *array,
                            const mc_file_place **places);

void mc_catalog_free(mc_catalog *catalog);

/* Refuses a file's name unless it stays inside the folder. */
mc_status mc_check_file_name(const char *name);

#endif
