/* Rounds through a key-value store, by which ranks first find each other. Values that earlier
 * bootstraps of the same name left in the store do no harm. */
#ifndef MC_API_BOOTSTRAP_BOOTSTRAP_H
#define MC_API_BOOTSTRAP_BOOTSTRAP_H

#include "leaves/topology/peer_info.h"
#include "leaves/util/error.h"

/* Changes with any layout or meaning that ranks share: in the store, in memory or on the network.
 */
#define MC_WIRE_VERSION 5

/* Rank 0 may leave a round this much later than the others, if a rank's ack is missing. */
#define MC_ACK_TIMEOUT_SECONDS 5.0

/* If each rank read all the peer info from the store, that would carry O(n^2) bytes. These are two
 * ways around it. */
typedef struct mc_delivery {
    void *context;

    /* Either only rank 0 gets the peer info. It decides, which may fail the round, and then every
     * rank gets a reply of its own, of up to MC_MAX_PEER_INFO_BYTES. */
    mc_status (*decide)(void *context, const mc_peer_infos *infos);
    void (*reply_to)(void *context, int rank, void *reply);
    void *reply;
    uint32_t reply_bytes;

    /* Or the ranks relay it: rank 0 in `send`, and the others once their round is over. A rank
     * whose `receive` gives false reads it from the store after all. */
    void (*send)(void *context, const mc_peer_infos *infos);
    bool (*receive)(void *context, int64_t deadline, mc_peer_infos *infos);
} mc_delivery;

/* The caller fills the first group of fields, and zeroes the rest. */
typedef struct mc_bootstrap {
    const mc_store *store;
    const char *name;
    int rank, size;
    double timeout; /* only for error messages */
    int64_t deadline;
    const char *secret; /* MESHCOMMS_JOB_SECRET; NULL or empty for none */

    uint64_t epoch; /* after the first round: random, and the same on every rank */
    unsigned round;

    mc_delivery delivery; /* of the next round; all ranks set the same functions, or none */
} mc_bootstrap;

/* Gives every rank every rank's `info`, of up to MC_MAX_PEER_INFO_BYTES, or else its reply. A rank
 * that has failed passes its status as `own` and no info; the round then fails everywhere with its
 * last error, and blames it. Absent ranks are named at the deadline; a duplicate rank, and ranks
 * that disagree on the size or the version, sooner. With one rank, the store is not used. */
#define MC_MAX_PEER_INFO_BYTES 2048
mc_status mc_bootstrap_round(mc_bootstrap *bootstrap, mc_status own, const void *info, size_t bytes,
                             mc_peer_infos *infos);

#endif
