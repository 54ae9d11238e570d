/* A plan's executor between jobs: one-sided reads from the trainers' snapshots. */
#ifndef MC_APPS_SYNC_READER_H
#define MC_APPS_SYNC_READER_H

#include "apps/sync/manifest.h"
#include "apps/sync/places.h"
#include "leaves/memory/registration.h"
#include "leaves/types/elements.h"

/* A box of a piece. */
typedef struct mc_region {
    const mc_piece *piece;
    mc_box box;
} mc_region;

/* In the order of their trainers. */
typedef struct mc_regions {
    mc_region *at;
    size_t count;
} mc_regions;

/* How far a pull is with one trainer's regions. */
typedef struct mc_stream {
    mc_region *next, *end;
    size_t done;         /* elements of `next` */
    size_t bytes, asked; /* in all, and so far */
} mc_stream;

typedef struct mc_trainers {
    mc_manifest manifest;
    rt_transport *transport;
    rt_endpoint **endpoints; /* for each trainer; NULL if it is not needed */
    mc_stream *streams;      /* room for one for each trainer */
    size_t first_stream;     /* it differs from server to server */
    int failed;              /* the trainer of the last call that failed */
    int64_t next_heartbeat;
} mc_trainers;

typedef struct mc_reading {
    mc_trainers *trainers;
    const mc_plan *plan;
    mc_regions regions;
    const mc_kernels *kernels;
    const mc_element_cast *casts; /* for each weight */
    const mc_local *shards;
    mc_places *places;
    char *staging; /* MC_STAGING_BYTES */
    mc_lease_reply grant;
    mc_pull_result *result; /* its bytes and `changed` grow */
} mc_reading;

#define MC_READS_IN_FLIGHT 16
#define MC_STAGED_READ_BYTES (256 * MC_KIB)
#define MC_STAGING_BYTES ((MC_READS_IN_FLIGHT + 1) * MC_STAGED_READ_BYTES)

/* After a failure of any of these, no read is under way, and `failed` names the trainer, unless the
 * places say that the device has failed. */

rt_status mc_send_lease_request(mc_trainers *trainers, mc_lease_request request);
rt_status mc_read_status_region(mc_trainers *trainers, int trainer, size_t offset, void *to,
                                size_t bytes);

/* Reads the granted snapshot, renewing the lease meanwhile. `is_whole` says whether every trainer
 * that it read from still had that version afterwards. */
rt_status mc_read_snapshot(const mc_reading *reading, bool *is_whole);

#endif
