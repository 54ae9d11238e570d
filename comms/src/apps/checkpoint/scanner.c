/* A box within a stored one lies in the file in its own row-major order, with gaps. So each stretch
 * of the file holds a run of its elements, which is what mc_walk_copy takes. */
#include "apps/checkpoint/scanner.h"

#include <stdlib.h>

#define CHUNK_BYTES (256 * MC_KIB) /* so that it is still in cache to be checked and copied */
#define CAST_BYTES (256 * MC_KIB)  /* on either side of a cast, after the blocks in the buffer */
#define SUMS_AT_A_TIME 256

mc_status mc_scanner_begin(mc_scanner *scanner, const mc_checkpoint *checkpoint,
                           mc_operation *operation) {
    *scanner = (mc_scanner){.checkpoint = checkpoint,
                            .operation = operation,
                            .input.fd = -1,
                            .is_checked = calloc(checkpoint->catalog.info.files + 1, sizeof(bool)),
                            .buffer = aligned_alloc(64, MC_MAX_BLOCK_BYTES + 2 * CAST_BYTES)};
    return scanner->is_checked && scanner->buffer
               ? MC_OK
               : mc_fail(MC_OUT_OF_MEMORY, "out of memory for a buffer");
}

void mc_scanner_end(mc_scanner *scanner) {
    mc_input_close(&scanner->input);
    free(scanner->is_checked);
    free(scanner->buffer);
}

static mc_status check_file(const mc_input *input, const mc_stored_file *file) {
    if (input->bytes != file->bytes)
        return MC_FLAW(
            "%s %s: it has %zu bytes, not %zu", mc_file_str(input->folder, file->name).text,
            input->bytes < file->bytes ? "is truncated" : "has grown", input->bytes, file->bytes);
    mc_text header;
    mc_status status = mc_input_text(input, 0, file->header_bytes, &header);
    if (status == MC_OK && mc_xxh3(header.at, header.bytes) != file->header_sum)
        status = MC_FLAW("%s is damaged: its header does not match its checksum",
                         mc_file_str(input->folder, file->name).text);
    free(header.at);
    return status;
}

mc_status mc_scanner_open(mc_scanner *scanner, size_t file) {
    const mc_stored_file *stored = &scanner->checkpoint->catalog.files[file];
    if (scanner->input.fd >= 0 && scanner->input.name == stored->name)
        return MC_OK;
    mc_input_close(&scanner->input);
    mc_status status = mc_input_open(&scanner->input, &scanner->checkpoint->folder, stored->name);
    if (status == MC_OK && !scanner->is_checked[file])
        status = check_file(&scanner->input, stored);
    if (status == MC_OK)
        scanner->is_checked[file] = true;
    else
        mc_input_close(&scanner->input);
    return status;
}

mc_status mc_scanner_check_files(mc_scanner *scanner) {
    const mc_catalog *catalog = &scanner->checkpoint->catalog;
    for (size_t file = 0; file < catalog->info.files; file++) {
        mc_status status = mc_scanner_open(scanner, file);
        if (status == MC_OK)
            continue;
        for (size_t i = 0; i < catalog->array_count; i++) {
            const mc_stored_array *array = &catalog->arrays[i];
            for (size_t box = 0; box < array->entry.boxes; box++)
                if (catalog->boxes[array->first_box + box].file == file)
                    return mc_about(status, mc_array_str(array->entry.name, i));
        }
        return status;
    }
    return MC_OK;
}

/* ---- Places in a stored box ---- */

mc_side mc_side_within(void *data, const mc_box *outer, const mc_box *box, size_t element) {
    mc_side side = mc_side_packed(data, outer, element, 0);
    for (int d = 0; d < box->dimensions; d++)
        side.origin += (ptrdiff_t)(box->start[d] - outer->start[d]) * side.strides[d];
    return side;
}

/* The offset of the box's element with this number. */
static size_t offset_of(const mc_box *box, const mc_side *side, size_t number) {
    size_t offset = (size_t)side->origin;
    for (int d = box->dimensions - 1; d >= 0; number /= box->extent[d--])
        offset += number % box->extent[d] * (size_t)side->strides[d];
    return offset;
}

/* The number of the first element, from `first` on, that lies at or past the offset. */
static size_t first_from(const mc_box *box, const mc_side *side, size_t first, size_t offset) {
    for (size_t end = mc_box_volume(box); first < end;) {
        size_t middle = first + (end - first) / 2;
        if (offset_of(box, side, middle) < offset)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

/* ---- Reading ---- */

typedef struct reading {
    mc_scanner *scanner;
    const mc_stored_box *stored;
    mc_file_place place;
    const mc_box *wanted;
    const mc_destination *to;
    size_t stored_size, held_size; /* of an element */
    mc_side from;                  /* its origin counts from the stored box's first byte */
} reading;

/* `first` is the start of a block, and `end` the end of one. */
static mc_status read_blocks(const reading *self, char *into, size_t first, size_t end) {
    const mc_catalog *catalog = &self->scanner->checkpoint->catalog;
    const mc_stored_file *file = &catalog->files[self->stored->file];
    const mc_input *input = &self->scanner->input;
    size_t base = file->header_bytes + self->place.offset, block = self->stored->block_bytes;
    mc_status status = mc_input_read(input, into, base + first, end - first);
    uint64_t sums[SUMS_AT_A_TIME];
    for (size_t at = first, i = 0; block && at < end && status == MC_OK; at += block, i++) {
        size_t bytes = mc_min(block, end - at), number = self->place.first_sum + at / block;
        uint64_t *sum = &sums[i % SUMS_AT_A_TIME];
        if (catalog->info.version == 1)
            *sum = catalog->sums[number];
        else if (sum == sums)
            status = mc_input_read(
                input, sums, file->header_bytes + file->data_bytes + number * sizeof *sum,
                mc_min((end - at - 1) / block + 1, SUMS_AT_A_TIME) * sizeof *sum);
        if (status == MC_OK && mc_xxh3(into + (at - first), bytes) != *sum)
            status = MC_FLAW("%s is damaged: its bytes %zu to %zu do not match their checksum",
                             mc_file_str(input->folder, input->name).text, base + at,
                             base + at + bytes - 1);
    }
    return status;
}

static mc_status copy_out(const reading *self, mc_side from, size_t first, size_t count) {
    const mc_destination *to = self->to;
    mc_walk walk = mc_walk_of(self->wanted, self->held_size, to->side, from);
    return mc_operation_copy(self->scanner->operation, MC_WRITTEN, to->memory, &walk, first, count);
}

static mc_status cast_out(const reading *self, mc_side from, size_t first, size_t end) {
    const mc_box *box = self->wanted;
    size_t stored_size = self->stored_size, held_size = self->held_size;
    char *before = self->scanner->buffer + MC_MAX_BLOCK_BYTES, *after = before + CAST_BYTES;
    mc_status status = MC_OK;
    for (size_t count; first < end && status == MC_OK; first += count) {
        count = mc_min(end - first, CAST_BYTES / sizeof(double));
        mc_walk walk =
            mc_walk_of(box, stored_size, mc_side_packed(before, box, stored_size, first), from);
        mc_walk_copy(&walk, first, count);
        mc_cast_elements(self->scanner->operation->team.kernels, self->to->cast, after, before,
                         count);
        status = copy_out(self, mc_side_packed(after, box, held_size, first), first, count);
    }
    return status;
}

/* The elements from `first` to `end` lie in the blocks from `low` to `high`. */
static mc_status read_through_buffer(const reading *self, size_t first, size_t end, size_t low,
                                     size_t high) {
    mc_scanner *scanner = self->scanner;
    if (scanner->held != self->stored || scanner->held_offset != self->place.offset ||
        low < scanner->held_first || high > scanner->held_end) {
        scanner->held = NULL;
        mc_status status = read_blocks(self, scanner->buffer, low, high);
        if (status != MC_OK)
            return status;
        scanner->held = self->stored;
        scanner->held_offset = self->place.offset;
        scanner->held_first = low;
        scanner->held_end = high;
    }
    if (!self->to->side.data)
        return MC_OK;
    mc_side from = self->from;
    from.data = scanner->buffer;
    from.origin -= (ptrdiff_t)scanner->held_first;
    return self->to->cast.to ? cast_out(self, from, first, end)
                             : copy_out(self, from, first, end - first);
}

mc_status mc_scanner_read(mc_scanner *scanner, mc_type type, const mc_region *region,
                          const mc_destination *to) {
    const mc_stored_box *stored = region->stored;
    const mc_box *wanted = &region->box;
    size_t element = mc_type_size(type), volume = mc_box_volume(wanted);
    reading self = {scanner,
                    stored,
                    region->place,
                    wanted,
                    to,
                    element,
                    to->cast.to ? mc_type_size(to->cast.to->type) : element,
                    mc_side_within(NULL, &stored->box, wanted, element)};
    size_t block = mc_max(stored->block_bytes, element);
    size_t chunk = mc_max(CHUNK_BYTES / block, 1) * block;
    mc_walk walk = mc_walk_of(wanted, element, to->side, self.from);
    bool is_one_run = to->side.data && !to->cast.to && mc_is_one_run(&walk, to->memory);
    mc_status status = mc_scanner_open(scanner, stored->file);
    for (size_t first = 0, end; first < volume && status == MC_OK; first = end) {
        size_t low = offset_of(wanted, &self.from, first) / block * block;
        end = first_from(wanted, &self.from, first, low + chunk);
        size_t high = mc_min(mc_round_up(offset_of(wanted, &self.from, end - 1) + element, block),
                             stored->bytes);
        size_t bytes = (end - first) * element;
        if (is_one_run && bytes == high - low)
            status =
                read_blocks(&self, to->side.data + to->side.origin + first * element, low, high);
        else
            status = read_through_buffer(&self, first, end, low, high);
        if (status == MC_OK)
            status = mc_operation_advance(scanner->operation, bytes);
    }
    return status;
}
