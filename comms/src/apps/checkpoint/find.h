/* Which of the things at a path is the one to load. */
#ifndef MC_APPS_CHECKPOINT_FIND_H
#define MC_APPS_CHECKPOINT_FIND_H

#include "apps/checkpoint/files.h"

/* It holds no pointer, so that rank 0 can send it to the others. */
typedef struct mc_location {
    bool is_folder; /* the path is; otherwise it is the file */
    bool has_step;  /* the file lies in that step's folder */
    uint64_t step;
    char name[NAME_MAX + 1]; /* of the index, or of the only file */
} mc_location;

/* `step` is NULL for the latest, or the only checkpoint. MC_NOT_FOUND only if there is nothing that
 * looks like one, of any tool: a program may then start afresh. */
mc_status mc_find_checkpoint(const char *path, const uint64_t *step, mc_location *location);

/* Opens the folder of the location's file. */
mc_status mc_open_location(mc_folder *folder, const char *path, const mc_location *location);

#endif
