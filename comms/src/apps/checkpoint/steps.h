/* Numbered checkpoints: a folder with a checkpoint's folder for each step. */
#ifndef MC_APPS_CHECKPOINT_STEPS_H
#define MC_APPS_CHECKPOINT_STEPS_H

#include "apps/checkpoint/files.h"

typedef struct mc_steps {
    uint64_t *at; /* the latest first */
    size_t count, capacity;
} mc_steps;

mc_strbuf mc_step_name(uint64_t step);

/* Those that are complete. `steps` starts as zeros, and the caller frees `at` either way. */
mc_status mc_list_steps(const mc_folder *folder, mc_steps *steps);

/* Refuses a save to the path, of this step or with NULL of none, after which a load of the path
 * would give something else. */
mc_status mc_check_save_target(const char *path, const uint64_t *step);

/* After the save of a step: removes what earlier ones left unfinished, and unless `keep` is 0, all
 * but so many. What cannot be removed only wastes room, so errors are logged and no more. */
void mc_remove_old_steps(const char *path, uint64_t step, size_t keep);

#endif
