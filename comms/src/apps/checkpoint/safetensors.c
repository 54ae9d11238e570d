#include "apps/checkpoint/safetensors.h"

#include "leaves/types/types.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH_BYTES sizeof(uint64_t)
#define ALIGNMENT 64

/* ---- Writing. Member by member, since a tree of them all would take five times the memory ---- */

/* Appends the member of an object that has one, after the brace or a comma. */
static void add_member(mc_tensor_list *header, mc_json *object) {
    size_t start = header->text.bytes;
    header->has_failed = header->has_failed || mc_json_write(object, &header->text) != MC_OK;
    mc_json_free(object);
    if (header->has_failed)
        return;
    header->text.at[start] = start == LENGTH_BYTES ? '{' : ',';
    header->text.bytes--;
}

mc_tensor_list mc_tensor_list_begin(mc_json *metadata) {
    mc_tensor_list header = {0};
    header.has_failed = !mc_text_append(&header.text, &(uint64_t){0}, LENGTH_BYTES);
    add_member(&header, mc_jansson.pack("{so}", MC_METADATA_KEY, metadata));
    return header;
}

const mc_element *mc_safetensors_element(mc_element_type type, const mc_box *box) {
    const mc_element *element = mc_element_of(type.type, type.element);
    if (!element || !element->dtype || !element->packed_bits)
        return element && element->dtype ? element : NULL;
    return box->dimensions &&
                   box->extent[box->dimensions - 1] * 8 % (size_t)element->packed_bits == 0
               ? element
               : NULL;
}

void mc_tensor_list_add(mc_tensor_list *header, const char *key, mc_element_type type, mc_box box) {
    size_t first = header->data_bytes;
    header->data_bytes += mc_box_volume(&box) * mc_type_size(type.type);
    const mc_element *element = mc_safetensors_element(type, &box);
    element = element ? element : mc_element_of(type.type, NULL);
    box.dimensions -= element->is_complex;
    if (element->packed_bits)
        box.extent[box.dimensions - 1] =
            box.extent[box.dimensions - 1] * 8 / (size_t)element->packed_bits;
    add_member(header, mc_jansson.pack("{s{ss so s[II]}}", key, "dtype", element->dtype, "shape",
                                       mc_json_of_sizes(box.extent, box.dimensions), "data_offsets",
                                       (long long)first, (long long)header->data_bytes));
}

mc_status mc_tensor_list_end(mc_tensor_list *header) {
    mc_text *text = &header->text;
    bool is_built = !header->has_failed && mc_text_append(text, "}", 1);
    while (is_built && text->bytes % ALIGNMENT)
        is_built = mc_text_append(text, " ", 1);
    if (!is_built)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for a safetensors header");
    uint64_t length = text->bytes - LENGTH_BYTES;
    memcpy(text->at, &length, sizeof length);
    if (length > MC_MAX_HEADER_BYTES)
        return mc_fail(MC_INVALID_ARGUMENT,
                       "the safetensors header would have %zu bytes, more than %d", (size_t)length,
                       MC_MAX_HEADER_BYTES);
    return MC_OK;
}

/* ---- Reading ---- */

static void make_row_of_bytes(mc_checkpoint_entry *entry, size_t bytes) {
    memset(entry->shape, 0, sizeof entry->shape);
    entry->dimensions = 1;
    entry->shape[0] = bytes;
}

/* Packed elements count in bytes along the last dimension, or in one row if bytes straddle rows. */
static mc_status reshape(mc_checkpoint_entry *entry, const mc_element *element) {
    size_t bits = (size_t)element->packed_bits;
    if (element->is_complex && entry->dimensions == MC_MAX_DIMENSIONS)
        return MC_FLAW("a complex array may have %d dimensions", MC_MAX_DIMENSIONS - 1);
    if (element->is_complex)
        entry->shape[entry->dimensions++] = 2;
    if (!bits || mc_check_shape(entry->dimensions, entry->shape) != MC_OK)
        return MC_OK;
    if (entry->dimensions && entry->shape[entry->dimensions - 1] * bits % 8 == 0)
        entry->shape[entry->dimensions - 1] = entry->shape[entry->dimensions - 1] * bits / 8;
    else
        make_row_of_bytes(entry, (mc_volume(entry->dimensions, entry->shape) * bits + 7) / 8);
    return MC_OK;
}

/* A type from a later safetensors is a row of bytes, so that the file's other tensors open. */
static mc_status read_entry(const mc_json *json, size_t bytes, mc_checkpoint_entry *entry) {
    const char *dtype = mc_jansson.string_value(mc_jansson.object_get(json, "dtype"));
    if (!dtype || !*dtype || strlen(dtype) > MC_MAX_ARRAY_NAME)
        return MC_FLAW("\"dtype\" is missing, or no type's name");
    mc_status status =
        mc_json_sizes(json, "shape", MC_MAX_DIMENSIONS, entry->shape, &entry->dimensions);
    const mc_element *element = mc_element_of_dtype(dtype);
    entry->type = element ? element->type : MC_UINT8;
    entry->traits.element = mc_element_unless_plain(entry->type, element ? element->name : dtype);
    if (!element)
        make_row_of_bytes(entry, bytes);
    return status == MC_OK && element ? reshape(entry, element) : status;
}

static mc_status read_tensor(const char *key, const mc_json *json, const mc_json *metadata,
                             mc_catalog *catalog) {
    mc_stored_array array = {.entry.name = key, .first_box = catalog->box_count};
    mc_checkpoint_entry *entry = &array.entry;
    size_t offsets[2] = {0};
    int count = 0;
    mc_status status = mc_json_sizes(json, "data_offsets", 2, offsets, &count);
    if (status == MC_OK)
        status = read_entry(json, offsets[1] - mc_min(offsets[0], offsets[1]), entry);
    char note[sizeof MC_ELEMENT_NOTE + MC_MAX_ARRAY_NAME];
    snprintf(note, sizeof note, MC_ELEMENT_NOTE "%s", key);
    if (!entry->traits.element)
        entry->traits.element = mc_jansson.string_value(mc_jansson.object_get(metadata, note));
    if (status == MC_OK)
        status = mc_measure_entry(entry);
    if (status != MC_OK)
        return status;
    const mc_stored_file *file = &catalog->files[catalog->info.files - 1];
    if (count != 2 || offsets[0] + entry->bytes != offsets[1])
        return MC_FLAW("its \"data_offsets\" do not span the %zu bytes of %s %s",
                       (size_t)entry->bytes, mc_element_str(mc_type_of_entry(entry)).text,
                       mc_shape_str(entry->dimensions, entry->shape).text);
    if (offsets[1] > file->bytes - file->header_bytes)
        return MC_FLAW("the file is truncated: it has %zu bytes, and this ends at byte %zu",
                       file->bytes, file->header_bytes + offsets[1]);
    mc_stored_box box = {mc_whole_box(entry), catalog->info.files - 1, entry->bytes,
                         .place.offset = offsets[0]};
    if ((entry->boxes = entry->bytes != 0))
        status = mc_catalog_add_box(catalog, &box);
    return status == MC_OK ? mc_catalog_add_array(catalog, array) : status;
}

static mc_status read_metadata(const mc_json *metadata, mc_catalog *catalog) {
    MC_EACH_MEMBER(at, metadata) {
        mc_checkpoint_text value = {.name = mc_jansson.object_iter_key(at),
                                    .text =
                                        mc_jansson.string_value(mc_jansson.object_iter_value(at))};
        bool is_note = strncmp(value.name, MC_ELEMENT_NOTE, strlen(MC_ELEMENT_NOTE)) == 0;
        mc_status status = is_note ? MC_OK : mc_catalog_add_value(catalog, value);
        if (status != MC_OK)
            return status;
    }
    return MC_OK;
}

static mc_status read_tensors(const mc_json *json, const char *name, const mc_json *weight_map,
                              mc_catalog *catalog) {
    const mc_json *metadata = mc_jansson.object_get(json, MC_METADATA_KEY);
    MC_EACH_MEMBER(at, json) {
        const char *key = mc_jansson.object_iter_key(at);
        const char *place = mc_jansson.string_value(mc_jansson.object_get(weight_map, key));
        if (strcmp(key, MC_METADATA_KEY) == 0 ||
            (weight_map && (!place || strcmp(place, name) != 0)))
            continue;
        mc_status status = read_tensor(key, mc_jansson.object_iter_value(at), metadata, catalog);
        if (status != MC_OK)
            return mc_about(status, mc_array_str(key, catalog->array_count));
    }
    return catalog->info.files == 1 ? read_metadata(metadata, catalog) : MC_OK;
}

static mc_status check_length(const mc_input *input, uint64_t length) {
    if (memcmp(&length, "version ", sizeof length) == 0)
        return MC_FLAW("it is a Git LFS pointer, not the file itself (run `git lfs pull`)");
    bool is_pickle = (length & 0xf8ff) == 0x80 && length > MC_MAX_HEADER_BYTES;
    if (length > input->bytes && (memcmp(&length, "PK\3\4", 4) == 0 || is_pickle))
        return mc_fail(MC_NOT_SUPPORTED,
                       "it is a zip archive or a pickle, as torch.save and "
                       "numpy.savez write (load it with those, and save it anew)");
    if (length > MC_MAX_HEADER_BYTES)
        return MC_FLAW("it is no safetensors file, or its header of %zu bytes is longer than %d",
                       (size_t)length, MC_MAX_HEADER_BYTES);
    if (length > input->bytes - LENGTH_BYTES)
        return MC_FLAW("it is truncated: it has %zu bytes, and its header alone %zu", input->bytes,
                       (size_t)length + LENGTH_BYTES);
    return MC_OK;
}

static mc_status read_header(const mc_input *input, const mc_text *text, const mc_json *weight_map,
                             mc_catalog *catalog) {
    mc_stored_file file = {.bytes = input->bytes,
                           .header_bytes = text->bytes,
                           .header_sum = mc_xxh3(text->at, text->bytes)};
    mc_json *json;
    mc_status status = mc_json_parse(text->at + LENGTH_BYTES, text->bytes - LENGTH_BYTES, &json);
    if (status == MC_OK)
        status = mc_catalog_add_file(catalog, input->name, file);
    if (status == MC_OK)
        status = read_tensors(json, input->name, weight_map, catalog);
    mc_json_free(json);
    return MC_ABOUT(status, mc_file_str(input->folder, input->name));
}

mc_status mc_safetensors_read(const mc_folder *folder, const char *name, const mc_json *weight_map,
                              mc_catalog *catalog) {
    mc_input input;
    mc_text text = {0};
    uint64_t length = 0;
    mc_status status = mc_input_open(&input, folder, name);
    if (status == MC_OK)
        status = mc_input_read(&input, &length, 0, sizeof length);
    if (status == MC_OK)
        status = mc_about(check_length(&input, length), mc_file_str(folder, name));
    if (status == MC_OK)
        status = mc_input_text(&input, 0, LENGTH_BYTES + length, &text);
    if (status == MC_OK)
        status = read_header(&input, &text, weight_map, catalog);
    free(text.at);
    mc_input_close(&input);
    return status;
}
