/* Replacing the checkpoint in a folder. Each save names its files after a random number, its
 * generation, so it touches none of the old one's until the index names the new.
 *
 * Where there is no rename, only a folder's first checkpoint can be saved. Its index is written
 * twice: as a draft, and then in place. An index that is only the start of the draft was cut short
 * by a crash, and counts as none. */
#ifndef MC_APPS_CHECKPOINT_COMMIT_H
#define MC_APPS_CHECKPOINT_COMMIT_H

#include "apps/checkpoint/catalog.h"

mc_strbuf mc_shard_file_name(uint64_t generation, int rank);

/* Whether a save made this name, and which. */
bool mc_generation_of(const char *name, uint64_t *generation);

/* Whether a save has finished there, or that cannot be told. `within` is "", or the name of a
 * subfolder and a slash. */
bool mc_has_checkpoint(const mc_folder *folder, const char *within);

/* Opens it, and first makes it and its parents, durably, if they are missing. */
mc_status mc_folder_make(mc_folder *folder, const char *path);

/* Keeps other saves out until mc_folder_unlock, and removes what unfinished ones have left.
 * `lock` starts as -1. */
mc_status mc_folder_lock(const mc_folder *folder, int *lock);
void mc_folder_unlock(int *lock);

/* As far as it can, unless a save is under way there. Other files stay. */
void mc_remove_checkpoint(const mc_folder *folder);

/* Under the lock, and before any data is written: refuses a folder in which the commit would fail,
 * and says whether the index must be written in place. */
mc_status mc_plan_commit(const mc_folder *folder, uint64_t generation, bool *in_place);

/* Makes the catalog, whose files are on stable storage, the folder's checkpoint, and removes the
 * old one. `is_live` says whether the index may name the new files, even after an error. */
mc_status mc_commit(const mc_folder *folder, uint64_t generation, const mc_catalog *catalog,
                    const mc_text *index, bool in_place, bool *is_live);

#endif
