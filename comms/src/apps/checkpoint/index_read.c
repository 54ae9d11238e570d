#include "apps/checkpoint/index.h"

#include "leaves/types/types.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static const char *string_in(const mc_json *json, const char *key) {
    return mc_jansson.string_value(mc_jansson.object_get(json, key));
}

static mc_status read_file(const mc_json *json, mc_catalog *catalog) {
    mc_stored_file file = {0};
    if (mc_json_size(json, "bytes", &file.bytes) != MC_OK ||
        mc_json_size(json, "header_bytes", &file.header_bytes) != MC_OK ||
        mc_json_sums(json, "header_checksum", &file.header_sum, 1) != MC_OK)
        return MC_DAMAGED;
    if (file.header_bytes > mc_min(file.bytes, MC_MAX_HEADER_BYTES + sizeof(uint64_t)))
        return MC_FLAW("a header of %zu bytes is longer than its file, or than %d",
                       file.header_bytes, MC_MAX_HEADER_BYTES);
    return mc_catalog_add_file(catalog, string_in(json, "name"), file);
}

/* ---- Layouts: a type, a shape and boxes. In format 1, each array is one ---- */

static mc_status check_box(const mc_catalog *catalog, const mc_checkpoint_entry *entry,
                           mc_stored_box *stored) {
    const mc_box *box = &stored->box;
    for (int d = 0; d < box->dimensions; d++)
        if (!box->extent[d] || box->start[d] + box->extent[d] > entry->shape[d])
            return MC_FLAW("a box of %s from %s is empty, or outside the shape",
                           mc_shape_str(box->dimensions, box->extent).text,
                           mc_shape_str(box->dimensions, box->start).text);
    if (stored->file >= catalog->info.files)
        return MC_FLAW("a box is in file %zu of %zu", stored->file, catalog->info.files);
    const mc_stored_file *file = &catalog->files[stored->file];
    stored->bytes = mc_box_volume(box) * mc_type_size(entry->type);
    if (stored->place.offset + stored->bytes > file->bytes - file->header_bytes)
        return MC_FLAW("a box lies past the end of %s", mc_quote(file->name).text);
    if (!stored->block_bytes || stored->block_bytes > MC_MAX_BLOCK_BYTES ||
        stored->block_bytes % mc_type_size(entry->type))
        return MC_FLAW("a block of %zu bytes is not whole elements of up to %d bytes",
                       stored->block_bytes, MC_MAX_BLOCK_BYTES);
    return MC_OK;
}

static mc_status read_box_of_format_1(const mc_json *json, mc_catalog *catalog,
                                      const mc_checkpoint_entry *entry, mc_stored_box *stored) {
    mc_box *box = &stored->box;
    int starts;
    if (mc_json_sizes(json, "start", MC_MAX_DIMENSIONS, box->start, &starts) != MC_OK ||
        mc_json_sizes(json, "extent", MC_MAX_DIMENSIONS, box->extent, &box->dimensions) != MC_OK ||
        mc_json_size(json, "file", &stored->file) != MC_OK ||
        mc_json_size(json, "offset", &stored->place.offset) != MC_OK ||
        mc_json_size(json, "block_bytes", &stored->block_bytes) != MC_OK)
        return MC_DAMAGED;
    if (starts != entry->dimensions || box->dimensions != starts)
        return MC_FLAW("a box does not have its %d dimensions", entry->dimensions);
    if (check_box(catalog, entry, stored) != MC_OK)
        return MC_DAMAGED;
    /* Compared first, so that a few bytes cannot ask for much memory. */
    size_t count = mc_block_count(stored), first = stored->place.first_sum = catalog->sum_count;
    if (count > mc_jansson.string_length(mc_jansson.object_get(json, "checksums")))
        return MC_FLAW("a box lacks checksums for its %zu blocks", count);
    mc_status status = mc_catalog_add_sums(catalog, count);
    return status == MC_OK ? mc_json_sums(json, "checksums", &catalog->sums[first], count) : status;
}

static mc_status read_box(const mc_json *json, const mc_catalog *catalog,
                          const mc_checkpoint_entry *entry, mc_stored_box *stored) {
    size_t count = MC_BOX_NUMBERS((size_t)entry->dimensions);
    bool is_right = mc_jansson.array_size(json) == count &&
                    mc_json_item_size(json, 0, &stored->file) &&
                    mc_json_item_size(json, 1, &stored->block_bytes);
    stored->box.dimensions = entry->dimensions;
    for (size_t d = 0; d < (size_t)entry->dimensions && is_right; d++)
        is_right = mc_json_item_size(json, MC_BOX_NUMBERS(d), &stored->box.start[d]) &&
                   mc_json_item_size(json, MC_BOX_NUMBERS(d) + 1, &stored->box.extent[d]);
    return is_right ? check_box(catalog, entry, stored)
                    : MC_FLAW("a box is not a list of %zu whole numbers from 0 up", count);
}

/* Its texts stay the JSON's. */
static mc_status read_layout(const mc_json *json, mc_catalog *catalog, mc_stored_array *layout) {
    mc_checkpoint_entry *entry = &layout->entry;
    const char *type = string_in(json, "type");
    while (type && mc_type_known(entry->type) && strcmp(type, mc_type_name(entry->type)) != 0)
        entry->type++;
    if (!type || !mc_type_known(entry->type))
        return MC_FLAW("its type %s is unknown", mc_quote(type ? type : "").text);
    const mc_json *boxes = mc_json_member(json, "boxes", MC_JSON_ARRAY);
    if (!boxes)
        return MC_FLAW("\"boxes\" is missing, or not a list");
    entry->traits.element = catalog->info.version > 1 ? string_in(json, "element") : NULL;
    if (entry->traits.element && strlen(entry->traits.element) > MC_MAX_ARRAY_NAME)
        return MC_FLAW("its element's name has more than %d bytes", MC_MAX_ARRAY_NAME);
    entry->boxes = mc_jansson.array_size(boxes);
    layout->first_box = catalog->box_count;
    mc_status status =
        mc_json_sizes(json, "shape", MC_MAX_DIMENSIONS, entry->shape, &entry->dimensions);
    if (status == MC_OK)
        status = mc_measure_entry(entry);
    for (size_t i = 0; i < entry->boxes && status == MC_OK; i++) {
        const mc_json *box = mc_jansson.array_get(boxes, i);
        mc_stored_box stored = {0};
        status = catalog->info.version > 1 ? read_box(box, catalog, entry, &stored)
                                           : read_box_of_format_1(box, catalog, entry, &stored);
        if (status == MC_OK)
            status = mc_catalog_add_box(catalog, &stored);
    }
    return status;
}

/* ---- Arrays and values ---- */

typedef struct index_reader {
    mc_catalog *catalog;
    mc_stored_array *layouts;
    size_t layout_count;
    int *ranks; /* of one copy */
} index_reader;

/* They follow the copy's first item. */
static mc_status read_ranks(const index_reader *self, const mc_json *copy, size_t *count) {
    size_t ranks = self->catalog->info.files, rank = 0;
    *count = mc_max(mc_jansson.array_size(copy), 1) - 1;
    bool is_right = *count > 0;
    for (size_t i = 0; i < *count && is_right; i++) {
        is_right = mc_json_item_size(copy, i + 1, &rank) && rank < ranks &&
                   (!i || (int)rank > self->ranks[i - 1]);
        self->ranks[i] = (int)rank;
    }
    return is_right ? MC_OK : MC_FLAW("a copy does not list rising ranks below %zu", ranks);
}

static mc_status add_array(const index_reader *self, const char *name, const mc_json *layout,
                           size_t rank_count, bool use_first) {
    size_t number = (size_t)mc_jansson.integer_value(layout);
    if (layout->kind != MC_JSON_INTEGER || number >= self->layout_count)
        return MC_FLAW("it names none of the %zu layouts", self->layout_count);
    mc_stored_array array = self->layouts[number];
    array.entry.name = name;
    array.entry.ranks = self->ranks;
    array.entry.rank_count = rank_count;
    array.entry.traits.use_first = use_first;
    return mc_catalog_add_array(self->catalog, array);
}

static mc_status read_copies(const index_reader *self, const char *name, const mc_json *json,
                             bool is_array) {
    const mc_json *copies = mc_json_member(json, "copies", MC_JSON_ARRAY);
    bool use_first = mc_jansson.integer_value(mc_jansson.object_get(json, "use_first"));
    mc_status status = mc_jansson.array_size(copies) ? MC_OK : MC_FLAW("it has no \"copies\"");
    for (size_t i = 0, ranks; i < mc_jansson.array_size(copies) && status == MC_OK; i++) {
        const mc_json *copy = mc_jansson.array_get(copies, i);
        if ((status = read_ranks(self, copy, &ranks)) != MC_OK)
            break;
        const mc_json *first = mc_jansson.array_get(copy, 0);
        mc_checkpoint_text value = {name, mc_jansson.string_value(first), self->ranks, ranks, NULL};
        status = is_array ? add_array(self, name, first, ranks, use_first)
                          : mc_catalog_add_value(self->catalog, value);
    }
    return status;
}

static mc_status read_array(const index_reader *self, const char *name, const mc_json *json) {
    mc_catalog *catalog = self->catalog;
    mc_stored_array array = {.entry = {.name = name}};
    if (catalog->info.version == 1) {
        mc_status status = read_layout(json, catalog, &array);
        return status == MC_OK ? mc_catalog_add_array(catalog, array) : status;
    }
    if ((array.entry.traits.same_as = mc_jansson.string_value(json)))
        return mc_catalog_add_array(catalog, array);
    return json->kind == MC_JSON_OBJECT ? read_copies(self, name, json, true)
                                        : add_array(self, name, json, 0, false);
}

static mc_status read_value(const index_reader *self, const char *name, const mc_json *json) {
    if (json->kind != MC_JSON_OBJECT || self->catalog->info.version == 1)
        return mc_catalog_add_value(
            self->catalog,
            (mc_checkpoint_text){.name = name, .text = mc_jansson.string_value(json)});
    mc_status status = read_copies(self, name, json, false);
    return MC_ABOUT(status, mc_format("value %s", mc_quote(name).text));
}

static mc_status read_entries(const index_reader *self, const mc_json *layouts,
                              const mc_json *values, const mc_json *arrays) {
    mc_status status;
    for (size_t i = 0; i < self->layout_count; i++)
        if ((status = read_layout(mc_jansson.array_get(layouts, i), self->catalog,
                                  &self->layouts[i])) != MC_OK)
            return mc_about(status, mc_format("layout %zu", i));
    MC_EACH_MEMBER(at, values) {
        const char *name = mc_jansson.object_iter_key(at);
        if ((status = read_value(self, name, mc_jansson.object_iter_value(at))) != MC_OK)
            return status;
    }
    MC_EACH_MEMBER(at, arrays) {
        const char *name = mc_jansson.object_iter_key(at);
        if ((status = read_array(self, name, mc_jansson.object_iter_value(at))) != MC_OK)
            return mc_about(status, mc_array_str(name, self->catalog->array_count));
    }
    status = mc_catalog_finish(self->catalog);
    return status == MC_OK && layouts ? mc_catalog_lay_out(self->catalog) : status;
}

/* ---- The whole ---- */

bool mc_is_index(const mc_json *json) {
    const char *format = string_in(json, "format");
    return format && strcmp(format, MC_INDEX_FORMAT) == 0;
}

static mc_status read_version(const mc_json *json, mc_catalog *catalog) {
    size_t version;
    if (!mc_is_index(json))
        return MC_FLAW("its \"format\" is not \"" MC_INDEX_FORMAT "\"");
    if (mc_json_size(json, "version", &version) != MC_OK)
        return MC_DAMAGED;
    if (version > MC_INDEX_VERSION)
        return mc_fail(MC_NOT_SUPPORTED,
                       "it has format version %zu, and this release reads up to %d (upgrade "
                       "meshcomms)",
                       version, MC_INDEX_VERSION);
    catalog->info.version = (int)version;
    return version ? MC_OK : MC_FLAW("there is no format version 0");
}

mc_status mc_index_read(const mc_json *json, mc_catalog *catalog) {
    mc_status status = read_version(json, catalog);
    if (status != MC_OK)
        return status;
    bool has_layouts = catalog->info.version > 1;
    const mc_json *files = mc_json_member(json, "files", MC_JSON_ARRAY);
    const mc_json *layouts = has_layouts ? mc_json_member(json, "layouts", MC_JSON_ARRAY) : NULL;
    const mc_json *values = mc_json_member(json, "values", MC_JSON_OBJECT);
    const mc_json *arrays = mc_json_member(json, "arrays", MC_JSON_OBJECT);
    if (!files || !values || !arrays || (has_layouts && !layouts))
        return MC_FLAW("\"%s\" is missing, or of the wrong kind", !files    ? "files"
                                                                  : !values ? "values"
                                                                  : !arrays ? "arrays"
                                                                            : "layouts");
    size_t ranks = mc_jansson.array_size(files), layout_count = mc_jansson.array_size(layouts);
    if (ranks > MC_MAX_RANKS)
        return MC_FLAW("it has more than %d files", MC_MAX_RANKS);
    catalog->info.ranks = (int)ranks;
    for (size_t i = 0; i < ranks; i++)
        if ((status = read_file(mc_jansson.array_get(files, i), catalog)) != MC_OK)
            return mc_about(status, mc_format("file %zu", i));
    index_reader self = {catalog, calloc(layout_count + 1, sizeof(mc_stored_array)), layout_count,
                         calloc(ranks + 1, sizeof(int))};
    status = self.layouts && self.ranks ? read_entries(&self, layouts, values, arrays)
                                        : mc_fail(MC_OUT_OF_MEMORY, "out of memory for the index");
    free(self.layouts);
    free(self.ranks);
    return status;
}

mc_status mc_index_check_sum(const mc_json *json) {
    uint64_t stated, found = mc_json_digest(json, "checksum");
    if (mc_json_sums(json, "checksum", &stated, 1) != MC_OK)
        return MC_DAMAGED;
    return stated == found ? MC_OK
                           : MC_FLAW("it has been changed: its checksum is %016" PRIx64
                                     ", but what it says gives %016" PRIx64,
                                     stated, found);
}
