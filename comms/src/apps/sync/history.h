/* A trainer's deltas of its last versions, in a ring that servers read. Each version's has an index
 * for every panel of the snapshot, and then their codes. New deltas overwrite the oldest, whoever
 * reads them: a reader notices by the checksums. */
#ifndef MC_APPS_SYNC_HISTORY_H
#define MC_APPS_SYNC_HISTORY_H

#include "apps/sync/delta.h"
#include "apps/sync/wire.h"

typedef struct mc_history {
    char *ring;
    size_t panels; /* of a snapshot */
    mc_status_region *status_region;
    mc_delta_list list;
    uint64_t written; /* bytes, in all laps */

    /* Of the delta that is being written. */
    mc_delta_record record;
    size_t next_panel;
    uint8_t *codes; /* MC_ENCODER_BYTES; NULL if none is */
    char *packed;   /* the caller's, for MC_PANEL_BYTES */
} mc_history;

/* The ring's size, or 0 if it could not even hold the indices. With the memory that a publish
 * borrows, it takes under a quarter of a long snapshot. */
size_t mc_history_bytes(size_t snapshot_bytes, size_t panels);

/* Starts the delta between two versions. False if there is no memory for that. */
bool mc_history_begin(mc_history *self, uint64_t from, uint64_t to);

/* Copies the snapshot's next panel, and records its changes. */
void mc_history_add(mc_history *self, const mc_kernels *kernels, const mc_panel *panel,
                    mc_panel_copy copy);

/* Shows the delta to servers, if it has all its panels. */
void mc_history_end(mc_history *self);

#endif
