/* Bringing a server's shards up to date from the trainers' deltas. */
#ifndef MC_APPS_SYNC_PATCH_H
#define MC_APPS_SYNC_PATCH_H

#include "apps/sync/reader.h"

/* Cuts pieces at the edges of their trainers' panels. Those within a host stay whole, unless
 * `everywhere`. The caller frees `cut->at`. `bytes` are those that deltas can save. */
mc_status mc_cut_at_panels(const mc_trainers *trainers, const mc_plan *plan, mc_regions pieces,
                           bool everywhere, mc_regions *cut, size_t *bytes);

/* Takes each region that still has the digest of version `held` to the granted version, if its
 * trainer has the deltas between them, and marks it as current. It fails as mc_read_snapshot does.
 */
rt_status mc_patch_regions(const mc_reading *job, uint64_t held);

#endif
