/* A plan's executor between jobs: one-sided reads from the trainers' snapshots. */
#ifndef MC_APPS_SYNC_READER_H
#define MC_APPS_SYNC_READER_H

#include "apps/sync/manifest.h"
#include "apps/sync/places.h"
#include "leaves/memory/registration.h"
#include "leaves/types/elements.h"

#define MC_COPIES_KNOWN 2 /* so that a server may pull into two sets of shards by turns */

/* A box of a piece. */
typedef struct mc_region {
    const mc_piece *piece;
    mc_box box;
    /* For deltas. */
    bool has_panel, is_current;        /* it lies within one; this pull need not read it */
    size_t panel;                      /* among those of its source shard */
    uint64_t digests[MC_COPIES_KNOWN]; /* of what the last pull left there, or 0 */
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
    size_t copy;           /* which of the regions' digests are those of `shards` */
    double *delta_seconds; /* grows by the processor time for digests and decoding */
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

static inline const mc_shard *mc_target_of(const mc_reading *job, const mc_piece *piece) {
    return &job->plan->arrays[piece->array].to->shards[piece->target];
}

/* As published. */
static inline size_t mc_bytes_of(const mc_reading *job, const mc_piece *piece, const mc_box *box) {
    return mc_box_volume(box) * mc_type_size(job->plan->arrays[piece->array].type);
}

double mc_thread_seconds(void);

/* These two renew the lease when that is due. If they fail, reads may still be under way. */
rt_status mc_keep_lease(const mc_reading *job);
rt_status mc_await_read(const mc_reading *job, int trainer, rt_request *request);

/* Ends a read that may be under way, and frees it. This thread's last error stays. NULL is fine. */
void mc_cancel_read(const mc_reading *job, int trainer, rt_request *request);

/* After a failure of any of these, no read is under way, and `failed` names the trainer, unless the
 * places say that the device has failed. */

rt_status mc_send_lease_request(mc_trainers *trainers, mc_lease_request request);
rt_status mc_read_status_region(mc_trainers *trainers, int trainer, size_t offset, void *to,
                                size_t bytes);

/* Reads the regions that are not current from the granted snapshot, renewing the lease meanwhile.
 * `is_whole` says whether every trainer that it read from still had that version afterwards. */
rt_status mc_read_snapshot(const mc_reading *reading, bool *is_whole);

#endif
