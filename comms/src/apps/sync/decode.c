#include "apps/sync/delta.h"

#include <string.h>

#define BATCH 256 /* changes that are cast together */

static mc_status damaged(const char *what) {
    return mc_fail(MC_MISMATCH, "a delta is damaged: %s", what);
}

mc_status mc_check_delta_index(const mc_delta_index *index, uint64_t seed, uint64_t history_bytes) {
    if (index->checksum != mc_index_checksum(index, seed))
        return damaged("its index has the wrong checksum");
    uint64_t total = 0;
    for (size_t cell = 0; cell < MC_PANEL_CELLS; cell++) {
        size_t bytes = index->bytes[cell];
        if (bytes > MC_MAX_CODE_BYTES || (bytes && bytes <= sizeof seed))
            return damaged("a code has an impossible length");
        total += bytes;
    }
    if (index->offset != MC_NO_CODES &&
        (total > history_bytes || index->offset > history_bytes - total))
        return damaged("its codes lie past the end of the trainer's history");
    return MC_OK;
}

typedef struct changes {
    size_t count;
    ptrdiff_t offsets[BATCH];
    uint64_t values[BATCH]; /* end to end, whatever their size */
} changes;

/* A constant size makes it one load and one store. */
static inline void copy_element(void *to, const void *from, size_t bytes) {
    if (bytes == 2)
        memcpy(to, from, 2);
    else if (bytes == 4)
        memcpy(to, from, 4);
    else
        memcpy(to, from, bytes);
}

static void write_changes(const mc_patch *patch, changes *found) {
    uint64_t cast[BATCH];
    const char *values = (const char *)(patch->cast.to ? cast : found->values);
    if (patch->cast.to && found->count)
        mc_cast_elements(patch->kernels, patch->cast, cast, found->values, found->count);
    for (size_t i = 0; i < found->count; i++)
        copy_element(patch->to.data + found->offsets[i], values + i * patch->held_element,
                     patch->held_element);
    found->count = 0;
}

static mc_status apply_cell(const mc_patch *patch, size_t cell, const uint8_t *code,
                            const uint8_t *end, changes *found) {
    const mc_panel *panel = patch->panel;
    size_t row = cell / panel->across * panel->cell_rows;
    size_t end_row = mc_min(row + panel->cell_rows, panel->rows);
    size_t first_column = cell % panel->across * panel->cell_columns;
    for (size_t column = 0; code < end; column++, code += patch->element) {
        for (; code < end && *code == MC_LONG_GAP; code++)
            column += MC_LONG_GAP;
        if ((size_t)(end - code) <= patch->element)
            return damaged("a code ends in the middle of a change");
        column += *code++;
        row += column / panel->cell_columns;
        column %= panel->cell_columns;
        if (row >= end_row || first_column + column >= panel->columns)
            return damaged("a change lies past the end of its cell");
        ptrdiff_t offset = patch->to.origin;
        const ptrdiff_t *strides = patch->to.strides;
        if (!mc_find_in_box(panel, 0, panel->cut, row, patch->box, strides, &offset) ||
            !mc_find_in_box(panel, panel->cut, panel->box.dimensions, first_column + column,
                            patch->box, strides, &offset))
            continue;
        copy_element((char *)found->values + found->count * patch->element, code, patch->element);
        found->offsets[found->count++] = offset;
        if (found->count == BATCH)
            write_changes(patch, found);
    }
    return MC_OK;
}

mc_status mc_apply_delta(const mc_patch *patch, const mc_delta_index *index, uint64_t seed,
                         uint64_t cells, const uint8_t *codes) {
    changes found;
    found.count = 0;
    for (size_t cell = 0; cell < patch->panel->cells; cell++) {
        if (!(cells >> cell & 1) || !index->bytes[cell])
            continue;
        uint64_t checksum;
        size_t bytes = index->bytes[cell] - sizeof checksum;
        memcpy(&checksum, codes + bytes, sizeof checksum);
        mc_status status = checksum == mc_code_checksum(seed, cell, codes, bytes)
                               ? apply_cell(patch, cell, codes, codes + bytes, &found)
                               : damaged("a code has the wrong checksum");
        if (status != MC_OK)
            return status;
        codes += index->bytes[cell];
    }
    write_changes(patch, &found);
    return MC_OK;
}
