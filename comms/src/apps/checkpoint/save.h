/* One save, from the caller's arrays or from a snapshot of them. */
#ifndef MC_APPS_CHECKPOINT_SAVE_H
#define MC_APPS_CHECKPOINT_SAVE_H

#include "apps/checkpoint/save_plan.h"

/* Where this rank's part of an array lies. */
typedef struct mc_held_array {
    mc_local local;
    mc_memory_kind memory;
} mc_held_array;

typedef struct mc_save {
    mc_operation operation;
    char path[PATH_MAX];
    mc_listing listing;
    mc_held_array *held; /* by the items' `own` */
    mc_view *views;      /* theirs, in a snapshot */
    mc_differences differences;
    mc_save_plan plan;
    uint64_t generation;
    bool writes_in_place;  /* on rank 0: the folder has no rename for the index */
    mc_text header, index; /* of this rank's file, and on rank 0 of the checkpoint */
} mc_save;

/* A local call: checks the arguments and lists the state. Pass its result to mc_save_finish, or
 * else call mc_save_end. */
mc_status mc_save_begin(mc_save *save, mc_comm *comm, const char *path, const mc_state *state,
                        const mc_checkpoint_options *options);

/* A collective: all the rest, and mc_save_end. */
mc_status mc_save_finish(mc_save *save, mc_status own);
void mc_save_end(mc_save *save);

/* ---- This rank's file, once there is a plan ---- */

mc_status mc_build_header(mc_save *save);
mc_status mc_write_rank_file(mc_save *save, const mc_folder *folder, const char *name);

#endif
