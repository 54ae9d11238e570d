/* How a shard of a snapshot is cut up for deltas. Trainers and servers each work it out alone.
 *
 * The shard counts as a matrix, whose columns are its last dimensions. A panel is a box of up to
 * 512 KiB: it is checked, and read whole, as a unit. It has up to 64 cells of up to 4,096 elements,
 * each with a code of its own. A cell is about square, so that a server finds its own changes
 * whether it holds rows or columns. */
#ifndef MC_APPS_SYNC_PANELS_H
#define MC_APPS_SYNC_PANELS_H

#include "leaves/sharding/box.h"

#define MC_CELL_SIDE 64
#define MC_PANEL_CELLS 64
#define MC_PANEL_VOLUME ((size_t)MC_PANEL_CELLS * MC_CELL_SIDE * MC_CELL_SIDE)
#define MC_PANEL_BYTES (512 * MC_KIB)

typedef struct mc_panels {
    mc_box shard;
    size_t count;   /* 0 if the shard is too short to gain from deltas */
    int cut;        /* the first dimension of the columns */
    size_t columns; /* of the shard */
    size_t cell_rows, cell_columns;
    size_t extent[MC_MAX_DIMENSIONS]; /* of a panel that is not at an edge */
    size_t counts[MC_MAX_DIMENSIONS];
} mc_panels;

typedef struct mc_panel {
    mc_box box;
    int cut;
    size_t rows, columns;
    size_t cell_rows, cell_columns;
    size_t across, cells; /* cells in a row of them, and in all */
} mc_panel;

mc_panels mc_panels_of(const mc_box *shard, size_t element);

/* They are numbered in row-major order. */
mc_panel mc_panel_at(const mc_panels *panels, size_t number);

/* The first panel from `number` on that meets a box of the shard, or the count if none does. */
size_t mc_next_panel(const mc_panels *panels, const mc_box *box, size_t number);

/* Whether a row of the panel (`first` 0, `end` its cut) or a column (from its cut to its
 * dimensions) meets `box`. If so, `*offset` grows by its distance from that box's start. */
bool mc_find_in_box(const mc_panel *panel, int first, int end, size_t index, const mc_box *box,
                    const ptrdiff_t *strides, ptrdiff_t *offset);

/* A bit for each cell that may have elements of a box within the panel. */
uint64_t mc_cells_meeting(const mc_panel *panel, const mc_box *box);

#endif
