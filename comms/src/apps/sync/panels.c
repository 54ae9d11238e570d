#include "apps/sync/panels.h"

#define MIN_SHARD_BYTES (4 * MC_KIB)

static size_t divide_up(size_t value, size_t unit) {
    return (value + unit - 1) / unit;
}

mc_panels mc_panels_of(const mc_box *shard, size_t element) {
    mc_panels self = {.shard = *shard, .cut = shard->dimensions, .columns = 1};
    size_t volume = mc_box_volume(shard), inner = 1;
    if (volume < MIN_SHARD_BYTES / element)
        return self;
    while (self.columns < MC_CELL_SIDE) {
        inner = self.columns;
        self.cut--;
        self.columns *= self.extent[self.cut] = shard->extent[self.cut];
    }
    self.cell_rows = mc_min(volume / self.columns, MC_CELL_SIDE);
    self.cell_columns = MC_CELL_SIDE * (MC_CELL_SIDE / self.cell_rows);
    size_t cells = mc_min(MC_PANEL_BYTES / MC_CELL_SIDE / MC_CELL_SIDE / element, MC_PANEL_CELLS);
    size_t across = mc_min(divide_up(self.columns, self.cell_columns), cells);
    self.extent[self.cut] = mc_min(self.extent[self.cut], across * self.cell_columns / inner);
    /* Only one dimension of the rows is cut short, so a panel's rows follow each other. */
    size_t rows = cells / across * self.cell_rows;
    for (int d = self.cut - 1; d >= 0; d--) {
        self.extent[d] = mc_max(mc_min(shard->extent[d], rows), 1);
        rows /= self.extent[d];
    }
    self.count = 1;
    for (int d = 0; d < shard->dimensions; d++)
        self.count *= self.counts[d] = divide_up(shard->extent[d], self.extent[d]);
    return self;
}

mc_panel mc_panel_at(const mc_panels *panels, size_t number) {
    mc_panel self = {.box = panels->shard,
                     .cut = panels->cut,
                     .cell_rows = panels->cell_rows,
                     .cell_columns = panels->cell_columns};
    mc_box *box = &self.box;
    for (int d = box->dimensions - 1; d >= 0; d--) {
        size_t skipped = number % panels->counts[d] * panels->extent[d];
        number /= panels->counts[d];
        box->start[d] += skipped;
        box->extent[d] = mc_min(box->extent[d] - skipped, panels->extent[d]);
    }
    self.rows = mc_volume(self.cut, box->extent);
    self.columns = mc_volume(box->dimensions - self.cut, box->extent + self.cut);
    self.across = divide_up(self.columns, self.cell_columns);
    self.cells = self.across * divide_up(self.rows, self.cell_rows);
    return self;
}

size_t mc_next_panel(const mc_panels *panels, const mc_box *box, size_t number) {
    size_t step = panels->count;
    for (int d = 0; d < box->dimensions && number < panels->count; d++) {
        size_t outer = step, start = box->start[d] - panels->shard.start[d];
        step /= panels->counts[d];
        size_t index = number % outer / step, first = start / panels->extent[d];
        if (index > (start + box->extent[d] - 1) / panels->extent[d])
            return mc_next_panel(panels, box, number - number % outer + outer);
        if (index < first)
            number += first * step - number % outer;
    }
    return number;
}

bool mc_find_in_box(const mc_panel *panel, int first, int end, size_t index, const mc_box *box,
                    const ptrdiff_t *strides, ptrdiff_t *offset) {
    for (int d = end - 1; d >= first; d--) {
        size_t rest = d == first ? 0 : index / panel->box.extent[d];
        size_t within = panel->box.start[d] + index - rest * panel->box.extent[d] - box->start[d];
        if (within >= box->extent[d])
            return false;
        *offset += (ptrdiff_t)within * strides[d];
        index = rest;
    }
    return true;
}

uint64_t mc_cells_meeting(const mc_panel *panel, const mc_box *box) {
    static const ptrdiff_t no_strides[MC_MAX_DIMENSIONS];
    int cut = panel->cut;
    size_t inner = panel->columns / panel->box.extent[cut];
    size_t start = (box->start[cut] - panel->box.start[cut]) * inner;
    size_t first = start / panel->cell_columns;
    size_t last = (start + box->extent[cut] * inner - 1) / panel->cell_columns;
    uint64_t in_a_row = UINT64_MAX >> (63 - (last - first)) << first, cells = 0;
    for (size_t row = 0; row < panel->rows; row++) {
        if (!mc_find_in_box(panel, 0, cut, row, box, no_strides, &(ptrdiff_t){0}))
            continue;
        cells |= in_a_row << row / panel->cell_rows * panel->across;
        row += panel->cell_rows - 1 - row % panel->cell_rows;
    }
    return cells;
}
