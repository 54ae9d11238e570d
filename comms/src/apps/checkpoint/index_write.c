/* jansson takes over each value that it is given, and fails if that is NULL. */
#include "apps/checkpoint/index.h"

#include <stdlib.h>

static mc_json *unless_failed(mc_json *value, bool has_failed) {
    if (has_failed)
        mc_json_free(value);
    return has_failed ? NULL : value;
}

static mc_json *with_item(mc_json *list, mc_json *item) {
    return unless_failed(list, mc_jansson.array_append_new(list, item));
}

static mc_json *with_member(mc_json *object, const char *key, mc_json *value) {
    return unless_failed(object, mc_jansson.object_set_new(object, key, value));
}

static mc_json *number(size_t value) {
    return mc_jansson.pack("I", (long long)value);
}

static mc_json *files_json(const mc_catalog *catalog) {
    mc_json *list = mc_jansson.pack("[]");
    for (size_t i = 0; i < catalog->info.files && list; i++) {
        const mc_stored_file *file = &catalog->files[i];
        list = with_item(list, mc_jansson.pack("{ss sI sI so}", "name", file->name, "bytes",
                                               (long long)file->bytes, "header_bytes",
                                               (long long)file->header_bytes, "header_checksum",
                                               mc_json_of_sums(&file->header_sum, 1)));
    }
    return list;
}

static mc_json *layout_json(const mc_catalog *catalog, const mc_stored_array *array) {
    const mc_checkpoint_entry *entry = &array->entry;
    mc_json *boxes = mc_jansson.pack("[]");
    for (size_t i = 0; i < entry->boxes && boxes; i++) {
        const mc_stored_box *box = &catalog->boxes[array->first_box + i];
        size_t numbers[MC_BOX_NUMBERS(MC_MAX_DIMENSIONS)] = {box->file, box->block_bytes};
        for (int d = 0; d < entry->dimensions; d++) {
            numbers[MC_BOX_NUMBERS(d)] = box->box.start[d];
            numbers[MC_BOX_NUMBERS(d) + 1] = box->box.extent[d];
        }
        boxes = with_item(boxes, mc_json_of_sizes(numbers, MC_BOX_NUMBERS(entry->dimensions)));
    }
    mc_json *layout =
        mc_jansson.pack("{ss so so}", "type", mc_type_name(entry->type), "shape",
                        mc_json_of_sizes(entry->shape, entry->dimensions), "boxes", boxes);
    return entry->traits.element
               ? with_member(layout, "element", mc_jansson.pack("s", entry->traits.element))
               : layout;
}

static mc_json *layouts_json(const mc_catalog *catalog) {
    const mc_stored_array **users = calloc(catalog->array_count + 1, sizeof(void *));
    for (size_t i = 0; users && i < catalog->array_count; i++)
        if (!catalog->arrays[i].entry.traits.same_as)
            users[catalog->arrays[i].layout] = &catalog->arrays[i];
    mc_json *list = users ? mc_jansson.pack("[]") : NULL;
    for (size_t layout = 0; list && users[layout]; layout++)
        list = with_item(list, layout_json(catalog, users[layout]));
    free((void *)users);
    return list;
}

static mc_json *with_copy(mc_json *copies, mc_json *first, const int *ranks, size_t count) {
    mc_json *copy = mc_jansson.pack("[o]", first);
    for (size_t i = 0; i < count && copy; i++)
        copy = with_item(copy, number((size_t)ranks[i]));
    return with_item(copies, copy);
}

static mc_json *array_json(const mc_stored_array *array) {
    const mc_traits *traits = &array->entry.traits;
    if (traits->same_as || !array->entry.ranks)
        return traits->same_as ? mc_jansson.pack("s", traits->same_as) : number(array->layout);
    mc_json *copies = mc_jansson.pack("[]");
    for (const mc_stored_array *copy = array; copy && copies; copy = mc_next_copy(copy))
        copies = with_copy(copies, number(copy->layout), copy->entry.ranks, copy->entry.rank_count);
    return mc_jansson.pack("{so si}", "copies", copies, "use_first", traits->use_first != 0);
}

static mc_json *value_json(const mc_checkpoint_text *value) {
    if (!value->ranks)
        return mc_jansson.pack("s", value->text);
    mc_json *copies = mc_jansson.pack("[]");
    for (; value && copies; value = value->next)
        copies =
            with_copy(copies, mc_jansson.pack("s", value->text), value->ranks, value->rank_count);
    return mc_jansson.pack("{so}", "copies", copies);
}

mc_status mc_index_write(const mc_catalog *catalog, mc_text *text) {
    mc_json *values = mc_jansson.pack("{}"), *arrays = mc_jansson.pack("{}");
    for (size_t i = 0; i < catalog->info.values && values; i++) {
        const mc_checkpoint_text *value = &catalog->values[catalog->first_values[i]].copy;
        values = with_member(values, value->name, value_json(value));
    }
    for (size_t i = 0; i < catalog->info.arrays && arrays; i++) {
        const mc_stored_array *array = &catalog->arrays[catalog->first_arrays[i]];
        arrays = with_member(arrays, array->entry.name, array_json(array));
    }
    mc_json *json =
        mc_jansson.pack("{ss si ss so so so so}", "format", MC_INDEX_FORMAT, "version",
                        MC_INDEX_VERSION, "checksum", "", "files", files_json(catalog), "layouts",
                        layouts_json(catalog), "values", values, "arrays", arrays);
    uint64_t sum = mc_json_digest(json, "checksum");
    json = with_member(json, "checksum", mc_json_of_sums(&sum, 1));
    mc_status status = mc_json_write(json, text);
    mc_json_free(json);
    if (status == MC_OK && text->bytes > MC_MAX_INDEX_BYTES)
        return mc_fail(MC_INVALID_ARGUMENT,
                       "the index would have %zu bytes, more than %d (save long values as arrays)",
                       text->bytes, MC_MAX_INDEX_BYTES);
    return status;
}
