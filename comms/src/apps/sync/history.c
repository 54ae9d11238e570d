#include "apps/sync/history.h"

#include <stdlib.h>
#include <string.h>

#define SCRATCH_BYTES (MC_ENCODER_BYTES + MC_PANEL_BYTES)

size_t mc_history_bytes(size_t snapshot_bytes, size_t panels) {
    size_t bytes = snapshot_bytes / 4 - mc_min(snapshot_bytes / 16, 2 * SCRATCH_BYTES);
    return panels && panels <= bytes / sizeof(mc_delta_index) ? bytes : 0;
}

bool mc_history_begin(mc_history *self, uint64_t from, uint64_t to) {
    if (!(self->codes = malloc(SCRATCH_BYTES)))
        return false;
    self->packed = (char *)self->codes + MC_ENCODER_BYTES;
    size_t room = self->list.ring.bytes, bytes = self->panels * sizeof(mc_delta_index);
    if (self->written % room + bytes > room)
        self->written += room - self->written % room;
    self->record = (mc_delta_record){from, to, self->written};
    self->next_panel = 0;
    atomic_store(&self->status_region->history_written, self->written += bytes);
    return true;
}

/* Where the bytes go, or MC_NO_CODES if they would overwrite their own delta. */
static uint64_t reserve(mc_history *self, size_t bytes) {
    size_t room = self->list.ring.bytes, offset = self->written % room;
    size_t skipped = offset + bytes > room ? room - offset : 0;
    if (self->written + skipped + bytes - self->record.position > room)
        return MC_NO_CODES;
    atomic_store(&self->status_region->history_written, self->written += skipped + bytes);
    return skipped ? 0 : offset;
}

void mc_history_add(mc_history *self, const mc_kernels *kernels, const mc_panel *panel,
                    mc_panel_copy copy) {
    uint64_t seed = mc_delta_seed(self->record.to, self->next_panel);
    mc_delta_index index = {.offset = MC_NO_CODES};
    if (mc_copy_and_encode(kernels, panel, copy, seed, self->codes, &index)) {
        size_t bytes = 0;
        for (size_t cell = 0; cell < panel->cells; cell++)
            bytes += index.bytes[cell];
        /* Or a short panel that has changed a lot could crowd out long ones that have not. */
        if (bytes <= mc_box_volume(&panel->box) * copy.element / 2)
            index.offset = reserve(self, bytes);
    }
    for (size_t cell = 0, at = index.offset; index.offset != MC_NO_CODES && cell < panel->cells;
         at += index.bytes[cell++])
        memcpy(self->ring + at, self->codes + cell * MC_CELL_ROOM, index.bytes[cell]);
    index.checksum = mc_index_checksum(&index, seed);
    size_t indices = self->record.position % self->list.ring.bytes;
    memcpy(self->ring + indices + self->next_panel++ * sizeof index, &index, sizeof index);
}

void mc_history_end(mc_history *self) {
    free(self->codes);
    self->codes = NULL;
    mc_delta_record *records = self->list.records;
    if (self->next_panel == self->panels) {
        memmove(records + 1, records, (MC_MAX_DELTAS - 1) * sizeof *records);
        *records = self->record;
    }
    for (size_t i = 0; i < MC_MAX_DELTAS; i++)
        if (mc_is_overwritten(&self->list, &records[i], self->written))
            records[i] = (mc_delta_record){0};
    self->list.checksum = mc_list_checksum(&self->list);
    self->status_region->deltas = self->list;
}
