/* What publishers and subscribers share. */
#ifndef MC_APPS_SYNC_WEIGHTS_H
#define MC_APPS_SYNC_WEIGHTS_H

#include "apps/shard/listing.h"
#include "apps/sync/panels.h"

#include <meshcomms/weight_sync.h>

/* Checks the weights, and gives their indices by name, for the caller to free either way. */
mc_status mc_check_weights(const mc_weight *weights, const mc_traits *traits, size_t count,
                           size_t **by_name);

/* Whether only the lowest of the item's trainers serves it, so that the others may differ. */
static inline bool mc_is_served_by_first(const mc_item *item) {
    return item->use_first && (!item->is_sharded || item->sharding->tile_count == 1);
}

/* Whether this trainer's shards of the item lie in its snapshots. */
static inline bool mc_is_served_by(const mc_item *item, int rank) {
    if (item->same_as != MC_NO_ITEM || (mc_is_served_by_first(item) && rank != item->lowest))
        return false;
    return item->is_sharded ||
           (rank >= item->lowest && rank < item->lowest + mc_holders_in_a_row(item));
}

/* The room for a shard in a snapshot, where it lies in row-major order. */
static inline size_t mc_snapshot_bytes(const mc_item *item, const size_t *extent) {
    return mc_round_up(mc_volume(item->whole.dimensions, extent) * mc_type_size(item->type), 64);
}

static inline mc_panels mc_snapshot_panels(const mc_item *item, const mc_shard *shard) {
    mc_box box = shard ? mc_box_of(item->whole.dimensions, shard) : item->whole;
    return mc_panels_of(&box, mc_type_size(item->type));
}

#endif
