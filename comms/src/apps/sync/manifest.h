/* What trainer 0 tells a new server, in 64-bit words:
 *
 *     version, trainers, arrays | an mc_trainer_info for each trainer
 *     for each array:  its names, which share its memory, and then no text | element
 *                      type, dimensions, shape, shards
 *     for each shard:  rank, offset in that rank's snapshots, number of its first panel there,
 *                      start, extent */
#ifndef MC_APPS_SYNC_MANIFEST_H
#define MC_APPS_SYNC_MANIFEST_H

#include "apps/sync/weights.h"
#include "apps/sync/wire.h"

#define MC_MAX_MANIFEST_BYTES (1024 * MC_MIB)

/* The caller frees `words`. */
mc_status mc_manifest_write(const mc_listing *listing, int trainers, const mc_trainer_info *infos,
                            uint64_t **words, size_t *bytes);

typedef struct mc_published {
    mc_type type;
    const char *element;
    mc_sharding *sharding;
    uint64_t *offsets, *panels; /* for each shard */
} mc_published;

typedef struct mc_manifest {
    int trainers;
    mc_trainer_info *infos;
    mc_published *arrays; /* for each of the server's weights */
    size_t count;
    mc_weight_info *all; /* that are published */
    size_t all_count, all_room;
} mc_manifest;

/* Finds the server's weights in untrusted words. The manifest needs freeing even after an error. */
mc_status mc_manifest_read(const uint64_t *words, size_t bytes, const mc_weight *weights,
                           const size_t *by_name, size_t count, mc_manifest *manifest);

void mc_manifest_free(mc_manifest *manifest);

#endif
