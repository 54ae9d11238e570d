/* meshcomms: weights from one job to others that share no communicator with it.
 *
 * Trainers publish numbered versions of their shards. Each server pulls the elements that it needs,
 * in any layout, by one-sided reads in which the trainers' programs take no part. Servers may come,
 * go, stop or die at any time: a trainer never waits for one.
 *
 * Across hosts, a server that still holds a recent version reads only the elements that have
 * changed, where that is faster: see MESHCOMMS_DELTAS. The shards always get the bits of a whole
 * pull, whatever they held. A subscriber knows the last two sets that it has filled, so one may
 * serve while another thread pulls into the other.
 *
 * The rules at the top of comms.h apply, but a publisher or subscriber serves one call at a time,
 * apart from mc_subscriber_abort. To end a publisher's wait, abort its communicator.
 * MC_FLOAT32 may become MC_BFLOAT16, rounded to nearest even, on either step: from a trainer's view
 * to the published type, or from that to the type that a server holds. A server that asks for a
 * cast may hold any floating type for any other.
 *
 * Shards on a device need the `_with` forms, and MC_MEMORY_DEVICE in their mc_call, which takes no
 * request or callback. Each weight may then lie in host memory or on a device, the same for all.
 * The call waits for earlier work on its stream, for the
 * call's timeout at most, and cannot be captured. When it returns, any stream may use the shards.
 * NCCL takes no part, and trainers and servers choose their memory independently.
 */
#ifndef MESHCOMMS_WEIGHT_SYNC_H
#define MESHCOMMS_WEIGHT_SYNC_H

#include <meshcomms/sharding.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An array as one job holds it. The sharding has no pending reduction. If a trainer's has a single
 * shard, on that trainer, then others may list the name in the same way, as its replicas. */
typedef struct mc_weight {
    const char *name; /* unique, and not empty */
    mc_type type;     /* for trainers as published, and for servers as held */
    const mc_sharding *sharding;
} mc_weight;

/* ---- Trainers ---- */

typedef struct mc_publisher mc_publisher;

/* A blocking collective of the trainers. They may list different weights, but all who list one, or
 * to whom its sharding gives elements, must list it alike. If they do not, or one fails, all get
 * that error, and `comm` is intact. `comm` must outlive the publisher, which holds two snapshots of
 * this rank's shards, and a quarter of one for deltas once a server wants them. */
mc_status mc_publisher_create(mc_comm *comm, const mc_weight *weights, size_t count,
                              mc_publisher **publisher);

typedef struct mc_publisher_options {
    size_t size; /* sizeof(mc_publisher_options) */
    /* Where this trainer keeps its snapshots. In host memory they serve every server, and device
     * shards are staged into them. On a device they are registered with the RDMA card, or refused
     * with MC_NOT_SUPPORTED; all shards must then lie there, and servers must connect by verbs. */
    mc_memory_kind snapshots;
    int device;              /* of such snapshots */
    const mc_traits *traits; /* NULL, or one for each weight */
} mc_publisher_options;

mc_status mc_publisher_create_with(mc_comm *comm, const mc_weight *weights, size_t count,
                                   const mc_publisher_options *options, mc_publisher **publisher);

/* What servers need, the same on every trainer: printable ASCII, valid until the publisher is
 * closed. It holds a secret, so pass it on as you would a password. "" for NULL. */
const char *mc_publisher_address(const mc_publisher *publisher);

/* A blocking collective: copies shards[i], for each weight, into a snapshot that no server is
 * reading, and offers it. `version` is the same on every trainer, and above the last, which is 0 at
 * first. If a trainer refuses its arguments, or replicas differ (MC_MISMATCH), all get that error,
 * and nothing changes. A weight that has `use_first`, and that each of its trainers holds whole, is
 * instead served by the lowest of them alone. */
mc_status mc_publish(mc_publisher *publisher, uint64_t version, const mc_local *shards);
mc_status mc_publish_with(mc_publisher *publisher, uint64_t version, const mc_local *shards,
                          const mc_call *call);

/* A local call. Pulls that need this trainer fail from then on. NULL is fine. */
void mc_publisher_close(mc_publisher *publisher);

/* ---- Servers ---- */

typedef struct mc_subscriber mc_subscriber;

typedef struct mc_subscriber_options {
    size_t size; /* sizeof(mc_subscriber_options) */
    /* If set, pulls are collectives of these servers, which all get the same version and status.
     * The highest `min_version` and `wait` count. It must outlive the subscriber. */
    mc_comm *comm;
    double timeout;    /* seconds that a trainer may take to answer. Default: MESHCOMMS_TIMEOUT */
    int rank;          /* this server's, in the weights' shardings. With `comm`, its rank there */
    uint32_t reserved; /* zero */
    const mc_traits *traits; /* NULL, or one for each weight */
    uint32_t cast;           /* if not 0, any floating type may become any other */
    uint32_t reserved_too;   /* zero */
} mc_subscriber_options;

/* A local call. The weights are any of those published, or none, with the same shapes. A type that
 * does not fit gives MC_MISMATCH. */
mc_status mc_subscriber_create(const char *address, const mc_weight *weights, size_t count,
                               const mc_subscriber_options *options, mc_subscriber **subscriber);

/* The subscriber owns it, and it may gain fields. */
typedef struct mc_weight_info {
    const char *name;
    mc_type type;
    int dimensions;
    size_t shape[MC_MAX_DIMENSIONS];
    mc_traits traits; /* `element` and `same_as` */
} mc_weight_info;

/* Each weight that the trainers publish, in turn. NULL for NULL, or past the last. */
const mc_weight_info *mc_subscriber_published(const mc_subscriber *subscriber, size_t index);

/* What this server reads, for mc_plan_moves: `from` is a trainer's rank, and `to` is this server's.
 * Valid until the subscriber is closed. */
const mc_plan *mc_subscriber_plan(const mc_subscriber *subscriber);

typedef struct mc_pull_result {
    uint64_t version; /* that the shards now hold, whole; 0 after an error */
    uint64_t bytes;   /* read: of weights, or of their deltas */
    uint32_t changed; /* 0: nothing was written. After an error, 1 means: assume a mix */
    uint32_t reserved;
} mc_pull_result;

/* Fills shards[i], for each weight, with the newest version, which must be at least `min_version`.
 * It waits up to `wait` seconds for such a version to be published, and then fails with MC_TIMEOUT,
 * which harms nothing. It may also wait for slower servers to finish with an older version, or
 * for a publish that is under way.
 *
 * A trainer that has died or closed gives MC_PEER_FAILED, and one that stays silent MC_TIMEOUT;
 * then mc_last_culprits holds trainers' ranks, and the subscriber is of no further use. A server
 * that stalls in mid-pull for over 2 s may lose its version, and then starts again with the newest.
 * `result` is filled in either way, and may be NULL.
 *
 * RDMA reads straight into shards that are from mc_mem_alloc, or under mc_mem_register. Other host
 * memory costs one copy. */
mc_status mc_pull(mc_subscriber *subscriber, uint64_t min_version, double wait,
                  const mc_local *shards, mc_pull_result *result);

/* Over verbs, device shards are registered for the time of the call, and read into directly. Where
 * that fails, and on other paths, they are staged through host memory. */
mc_status mc_pull_with(mc_subscriber *subscriber, uint64_t min_version, double wait,
                       const mc_local *shards, mc_pull_result *result, const mc_call *call);

/* Fails the pull under way, and all later ones, with MC_ABORTED. It returns at once, from any
 * thread, with no help from trainers. It also aborts the options' `comm`, if any. NULL is fine. */
void mc_subscriber_abort(mc_subscriber *subscriber);

/* NULL is fine. */
void mc_subscriber_close(mc_subscriber *subscriber);

#ifdef __cplusplus
}
#endif

#endif
