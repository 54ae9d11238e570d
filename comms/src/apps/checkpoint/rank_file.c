/* A rank's file: a safetensors header, its boxes, and their checksums as one more tensor. */
#include "apps/checkpoint/output.h"
#include "apps/checkpoint/safetensors.h"
#include "apps/checkpoint/save.h"

#include <stdio.h>
#include <stdlib.h>

#define CHUNK_BYTES (512 * MC_KIB) /* so that it is still in cache once it has been summed */

typedef struct writer {
    mc_save *save;
    mc_output output;
    char chunk[MC_MAX_BLOCK_BYTES];
    size_t sum_count;
    uint64_t sums[]; /* all are kept, since object stores take a file's bytes only in order */
} writer;

/* A tensor is called after its box, as in w[0:4,0:8], so no two have one name. */
static void add_tensor(mc_tensor_list *header, const mc_item *item, const mc_box *box) {
    char key[MC_MAX_ARRAY_NAME + MC_MAX_DIMENSIONS * 48];
    size_t length = (size_t)snprintf(key, sizeof key, "%s[", item->name);
    for (int d = 0; d < box->dimensions; d++)
        length += (size_t)snprintf(key + length, sizeof key - length, "%s%zu:%zu", d ? "," : "",
                                   box->start[d], box->start[d] + box->extent[d]);
    snprintf(key + length, sizeof key - length, "]");
    mc_tensor_list_add(header, key, (mc_element_type){item->type, NULL}, *box);
}

/* The generation ties the header, and so the file's checksums, to this save's index. */
mc_status mc_build_header(mc_save *save) {
    const mc_save_plan *plan = &save->plan;
    mc_tensor_list header = mc_tensor_list_begin(mc_jansson.pack(
        "{ss so}", "format", "pt", "generation", mc_json_of_sums(&save->generation, 1)));
    for (const mc_write_item *write = plan->writes; write < plan->writes + plan->write_count;
         write++)
        add_tensor(&header, write->item, &plan->catalog.boxes[write->box].box);
    mc_box sums = {2,
                   .extent = {plan->ends[save->operation.team.rank].first_sum, sizeof(uint64_t)}};
    mc_tensor_list_add(&header, "checksums", (mc_element_type){MC_UINT8, NULL}, sums);
    mc_status status = mc_tensor_list_end(&header);
    save->header = header.text;
    return status;
}

static mc_status write_chunk(writer *self, const char *data, size_t bytes, size_t block) {
    for (size_t at = 0; at < bytes; at += block)
        self->sums[self->sum_count++] = mc_xxh3(data + at, mc_min(block, bytes - at));
    mc_status status = mc_output_append(&self->output, data, bytes);
    return status == MC_OK ? mc_operation_advance(&self->save->operation, bytes) : status;
}

static mc_status write_box(writer *self, const mc_write_item *write) {
    const mc_stored_box *stored = &self->save->plan.catalog.boxes[write->box];
    const mc_held_array *held = &self->save->held[write->item->own];
    const mc_box *box = &stored->box;
    mc_side from = mc_side_in_local(&held->local, write->shard, box);
    size_t element = mc_type_size(write->item->type), block = stored->block_bytes;
    mc_status status = MC_OK;
    for (size_t done = 0, bytes; done < stored->bytes && status == MC_OK; done += bytes) {
        bytes = mc_min(stored->bytes - done, mc_max(CHUNK_BYTES / block, 1) * block);
        mc_walk walk = mc_walk_of(box, element,
                                  mc_side_packed(self->chunk, box, element, done / element), from);
        const char *data = self->chunk;
        if (mc_is_one_run(&walk, held->memory))
            data = from.data + from.origin + done;
        else
            status = mc_operation_copy(&self->save->operation, MC_READ, held->memory, &walk,
                                       done / element, bytes / element);
        if (status == MC_OK)
            status = write_chunk(self, data, bytes, block);
    }
    return MC_ABOUT(status, mc_array_str(write->item->name, 0));
}

mc_status mc_write_rank_file(mc_save *save, const mc_folder *folder, const char *name) {
    mc_file_place end = save->plan.ends[save->operation.team.rank];
    writer *self = malloc(sizeof *self + end.first_sum * sizeof *self->sums);
    if (!self)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for a buffer");
    self->save = save;
    self->sum_count = 0;
    save->operation.total = end.offset;
    mc_status status = mc_output_create(&self->output, folder, name);
    if (status == MC_OK)
        status = mc_output_append(&self->output, save->header.at, save->header.bytes);
    for (size_t i = 0; i < save->plan.write_count && status == MC_OK; i++)
        status = write_box(self, &save->plan.writes[i]);
    if (status == MC_OK)
        status = mc_output_append(&self->output, self->sums, self->sum_count * sizeof *self->sums);
    status = mc_output_close(&self->output, status);
    free(self);
    return status;
}
