#include "apps/checkpoint/catalog.h"

#include "leaves/types/types.h"
#include "leaves/util/grow.h"

mc_box mc_whole_box(const mc_checkpoint_entry *entry) {
    mc_box box = {.dimensions = entry->dimensions};
    memcpy(box.extent, entry->shape, sizeof box.extent);
    return box;
}

mc_status mc_check_file_name(const char *name) {
    if (!name || !*name)
        return MC_FLAW("a file's name is missing");
    bool leaves = *name == '/';
    for (const char *part = name; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        leaves |= length == 2 && part[0] == '.' && part[1] == '.';
        part += length;
    }
    return leaves ? MC_FLAW("the file %s lies outside the folder", mc_quote(name).text) : MC_OK;
}

mc_status mc_catalog_add_file(mc_catalog *catalog, const char *name, mc_stored_file file) {
    if (mc_check_file_name(name) != MC_OK)
        return MC_DAMAGED;
    if (!mc_grow(&catalog->files, &catalog->file_room, catalog->info.files + 1, sizeof file) ||
        !(file.name = strdup(name)))
        return mc_out_of_memory();
    catalog->files[catalog->info.files++] = file;
    return MC_OK;
}

mc_status mc_measure_entry(mc_checkpoint_entry *entry) {
    if (mc_check_shape(entry->dimensions, entry->shape) != MC_OK)
        return MC_FLAW("the shape %s is too large",
                       mc_shape_str(entry->dimensions, entry->shape).text);
    const mc_element *element = mc_element_of(entry->type, entry->traits.element);
    if (element && element->is_complex &&
        (!entry->dimensions || entry->shape[entry->dimensions - 1] != 2))
        return MC_FLAW("it is complex, but has no last dimension of 2");
    entry->bytes = mc_volume(entry->dimensions, entry->shape) * mc_type_size(entry->type);
    return MC_OK;
}

/* Copies the ranks and the texts, of which the first is the name, into one allocation. */
static bool copy_together(const int **ranks, size_t rank_count, const char **const *texts,
                          size_t count) {
    size_t bytes = rank_count * sizeof(int);
    for (size_t i = 0; i < count; i++)
        bytes += *texts[i] ? strlen(*texts[i]) + 1 : 0;
    char *at = malloc(bytes);
    if (!at)
        return false;
    *ranks = rank_count ? memcpy(at, *ranks, rank_count * sizeof(int)) : NULL;
    at += rank_count * sizeof(int);
    for (size_t i = 0; i < count; i++) {
        const char *text = *texts[i];
        *texts[i] = text ? at : NULL;
        at = text ? stpcpy(at, text) + 1 : at;
    }
    return true;
}

mc_status mc_catalog_add_array(mc_catalog *catalog, mc_stored_array array) {
    mc_checkpoint_entry *entry = &array.entry;
    if (!*entry->name || strlen(entry->name) > MC_MAX_ARRAY_NAME)
        return MC_FLAW("its name does not have 1 to %d bytes", MC_MAX_ARRAY_NAME);
    if (entry->boxes > MC_MAX_SHARDS || entry->boxes > MC_MAX_STORED_BOXES - catalog->stored_boxes)
        return MC_FLAW("it has more than %d boxes, or all arrays more than %d", MC_MAX_SHARDS,
                       MC_MAX_STORED_BOXES);
    for (size_t i = 0; i < entry->boxes; i++) {
        size_t bytes = catalog->boxes[array.first_box + i].bytes;
        if (bytes > PTRDIFF_MAX - catalog->info.bytes)
            return MC_FLAW("the arrays are too large");
        catalog->info.bytes += bytes;
    }
    catalog->stored_boxes += entry->boxes;
    const char **texts[] = {&entry->name, &entry->traits.element, &entry->traits.same_as};
    if (!mc_grow(&catalog->arrays, &catalog->array_room, catalog->array_count + 1, sizeof array) ||
        !copy_together(&entry->ranks, entry->rank_count, texts, 3))
        return mc_out_of_memory();
    catalog->arrays[catalog->array_count++] = array;
    return MC_OK;
}

mc_status mc_catalog_add_value(mc_catalog *catalog, mc_checkpoint_text value) {
    if (!value.text)
        return MC_FLAW("the value %s is not a string", mc_quote(value.name).text);
    const char **texts[] = {&value.name, &value.text};
    if (!mc_grow(&catalog->values, &catalog->value_room, catalog->value_count + 1,
                 sizeof *catalog->values) ||
        !copy_together(&value.ranks, value.rank_count, texts, 2))
        return mc_out_of_memory();
    catalog->values[catalog->value_count++] = (mc_stored_value){value, {value.name, value.text}};
    return MC_OK;
}

mc_status mc_catalog_add_box(mc_catalog *catalog, const mc_stored_box *box) {
    if (!mc_grow(&catalog->boxes, &catalog->box_room, catalog->box_count + 1, sizeof *box))
        return mc_out_of_memory();
    catalog->boxes[catalog->box_count++] = *box;
    return MC_OK;
}

mc_status mc_catalog_add_sums(mc_catalog *catalog, size_t count) {
    if (!mc_grow(&catalog->sums, &catalog->sum_room, catalog->sum_count + count, sizeof(uint64_t)))
        return mc_out_of_memory();
    catalog->sum_count += count;
    return MC_OK;
}

/* ---- Order. Arrays and values both start with their names ---- */

static const char *name_at(const void *item) {
    return *(const char *const *)item;
}

/* An entry without ranks equals every copy of its name, so that listing both counts as a duplicate.
 */
static int by_name_and_rank(const void *a, const void *b, const int *ranks, const int *others) {
    int order = strcmp(name_at(a), name_at(b));
    return order || !ranks || !others ? order : *ranks - *others;
}

static int compare_arrays(const void *a, const void *b) {
    const mc_stored_array *x = a, *y = b;
    return by_name_and_rank(a, b, x->entry.ranks, y->entry.ranks);
}

static int compare_values(const void *a, const void *b) {
    const mc_stored_value *x = a, *y = b;
    return by_name_and_rank(a, b, x->copy.ranks, y->copy.ranks);
}

static mc_status sort(void *items, size_t count, size_t size,
                      int (*compare)(const void *, const void *), size_t **firsts, size_t *names) {
    if (!(*firsts = calloc(count + 1, sizeof **firsts)))
        return mc_out_of_memory();
    if (count)
        qsort(items, count, size, compare);
    for (size_t i = 0; i < count; i++) {
        const char *item = (const char *)items + i * size;
        if (i && compare(item - size, item) == 0)
            return MC_FLAW("%s is listed twice", mc_quote(name_at(item)).text);
        if (!i || strcmp(name_at(item - size), name_at(item)) != 0)
            (*firsts)[(*names)++] = i;
    }
    (*firsts)[*names] = count;
    return MC_OK;
}

/* The first of the items with this name or a later one. */
static size_t lower_bound(const void *items, size_t count, size_t size, const char *name) {
    size_t low = 0;
    while (low < count) {
        size_t middle = low + (count - low) / 2;
        if (strcmp(name_at((const char *)items + middle * size), name) < 0)
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

static mc_status find_name(const mc_catalog *catalog, const char *name,
                           const mc_stored_array **array) {
    size_t count = catalog->array_count;
    if (!count)
        return mc_fail(MC_NOT_FOUND, "there is no array at all");
    *array =
        &catalog
             ->arrays[mc_min(lower_bound(catalog->arrays, count, sizeof **array, name), count - 1)];
    return strcmp((*array)->entry.name, name) == 0
               ? MC_OK
               : mc_fail(MC_NOT_FOUND, "it is not among the %zu arrays there, such as %s",
                         catalog->info.arrays, mc_quote((*array)->entry.name).text);
}

mc_status mc_catalog_find(const mc_catalog *catalog, const char *name,
                          const mc_stored_array **array) {
    mc_status status = find_name(catalog, name, array);
    return status == MC_OK && (*array)->entry.traits.same_as
               ? find_name(catalog, (*array)->entry.traits.same_as, array)
               : status;
}

const mc_checkpoint_text *mc_catalog_find_value(const mc_catalog *catalog, const char *name) {
    size_t at = lower_bound(catalog->values, catalog->value_count, sizeof *catalog->values, name);
    return at < catalog->value_count && strcmp(catalog->values[at].copy.name, name) == 0
               ? &catalog->values[at].copy
               : NULL;
}

/* An alias takes the type and shape of its origin, and owns only its name. */
static mc_status resolve_same_as(const mc_catalog *catalog, mc_checkpoint_entry *entry) {
    const mc_stored_array *origin;
    const char *name = entry->name, *same_as = entry->traits.same_as;
    if (find_name(catalog, same_as, &origin) != MC_OK || origin->entry.traits.same_as)
        return MC_FLAW("%s is the same as %s, which is not stored", mc_array_str(name, 0).text,
                       mc_quote(same_as).text);
    *entry = origin->entry;
    entry->name = name;
    entry->traits.same_as = same_as;
    entry->boxes = 0;
    return MC_OK;
}

mc_status mc_catalog_finish(mc_catalog *catalog) {
    mc_stored_array *arrays = catalog->arrays;
    mc_stored_value *values = catalog->values;
    mc_status status = sort(arrays, catalog->array_count, sizeof *arrays, compare_arrays,
                            &catalog->first_arrays, &catalog->info.arrays);
    if (status == MC_OK)
        status = sort(values, catalog->value_count, sizeof *values, compare_values,
                      &catalog->first_values, &catalog->info.values);
    if (status != MC_OK)
        return status;
    for (size_t name = 0; name < catalog->info.arrays; name++)
        for (size_t i = catalog->first_arrays[name] + 1; i < catalog->first_arrays[name + 1]; i++)
            arrays[i - 1].entry.next = &arrays[i].entry;
    for (size_t name = 0; name < catalog->info.values; name++)
        for (size_t i = catalog->first_values[name] + 1; i < catalog->first_values[name + 1]; i++)
            values[i - 1].copy.next = &values[i].copy;
    for (size_t i = 0; i < catalog->array_count && status == MC_OK; i++)
        if (arrays[i].entry.traits.same_as)
            status = resolve_same_as(catalog, &arrays[i].entry);
    return status;
}

/* ---- Places. A file's boxes lie by falling size of element, and then as in the catalog ---- */

/* Advances each file's next offset past the array's boxes. Stores their offsets unless `places` is
 * NULL. */
static void pass(mc_catalog *catalog, const mc_stored_array *array, mc_file_place *places) {
    unsigned size = mc_types[array->entry.type].size_log2;
    for (size_t i = 0; i < array->entry.boxes; i++) {
        const mc_stored_box *box = &catalog->boxes[array->first_box + i];
        mc_file_place *next = &catalog->files[box->file].nexts[size];
        if (places)
            places[i] = catalog->info.version < 2 ? box->place : *next;
        next->offset += box->bytes;
        next->first_sum += box->block_bytes ? mc_block_count(box) : 0;
    }
}

static void rewind_files(mc_catalog *catalog) {
    for (mc_stored_file *file = catalog->files; file < catalog->files + catalog->info.files; file++)
        memcpy(file->nexts, file->firsts, sizeof file->firsts);
    catalog->located = catalog->next_array = 0;
}

mc_status mc_catalog_lay_out(mc_catalog *catalog) {
    for (size_t i = 0; i < catalog->array_count; i++)
        pass(catalog, &catalog->arrays[i], NULL);
    for (size_t i = 0; i < catalog->info.files; i++) {
        mc_stored_file *file = &catalog->files[i];
        mc_file_place end = {0};
        for (int size = MC_ELEMENT_SIZES - 1; size >= 0; size--) {
            file->firsts[size] = end;
            end.offset += file->nexts[size].offset;
            end.first_sum += file->nexts[size].first_sum;
        }
        size_t room = file->bytes - file->header_bytes;
        if (end.offset > room || end.first_sum > room / sizeof(uint64_t) ||
            end.offset + end.first_sum * sizeof(uint64_t) != room)
            return MC_FLAW("the boxes in %s do not just fill its %zu bytes",
                           mc_quote(file->name).text, file->bytes);
        file->data_bytes = end.offset;
    }
    rewind_files(catalog);
    return MC_OK;
}

mc_status mc_catalog_locate(mc_catalog *catalog, const mc_stored_array *array,
                            const mc_file_place **places) {
    size_t index = (size_t)(array - catalog->arrays), boxes = 0;
    *places = catalog->places;
    if (index == catalog->located && index < catalog->next_array)
        return MC_OK;
    for (const mc_stored_array *copy = array; copy; copy = mc_next_copy(copy))
        boxes += copy->entry.boxes;
    if (!mc_grow(&catalog->places, &catalog->place_room, boxes + 1, sizeof **places))
        return mc_out_of_memory();
    *places = catalog->places;
    if (catalog->info.version < 2)
        catalog->next_array = index;
    if (index < catalog->next_array)
        rewind_files(catalog);
    while (catalog->next_array < index)
        pass(catalog, &catalog->arrays[catalog->next_array++], NULL);
    catalog->located = index;
    for (boxes = 0; array; array = mc_next_copy(array), catalog->next_array++) {
        pass(catalog, array, catalog->places + boxes);
        boxes += array->entry.boxes;
    }
    return MC_OK;
}

void mc_catalog_free(mc_catalog *catalog) {
    for (size_t i = 0; i < catalog->info.files; i++)
        free(catalog->files[i].name);
    for (size_t i = 0; i < catalog->array_count; i++) {
        const mc_checkpoint_entry *entry = &catalog->arrays[i].entry;
        free(entry->ranks && !entry->traits.same_as ? (void *)entry->ranks : (void *)entry->name);
    }
    for (size_t i = 0; i < catalog->value_count; i++) {
        const mc_checkpoint_text *value = &catalog->values[i].copy;
        free(value->ranks ? (void *)value->ranks : (void *)value->name);
    }
    free(catalog->files);
    free(catalog->arrays);
    free(catalog->values);
    free(catalog->first_arrays);
    free(catalog->first_values);
    free(catalog->boxes);
    free(catalog->sums);
    free(catalog->places);
    *catalog = (mc_catalog){0};
}
