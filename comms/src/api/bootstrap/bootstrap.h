/* Rounds through a key-value store, by which ranks first find each other. Values that earlier
 * bootstraps of the same name left in the store do no harm. */
#ifndef MC_API_BOOTSTRAP_BOOTSTRAP_H
#define MC_API_BOOTSTRAP_BOOTSTRAP_H

#include "leaves/topology/peer_info.h"
#include "leaves/util/error.h"
#include "leaves/util/seal.h"

/* Changes with any layout or meaning that ranks share: in the store, in memory or on the network.
 */
#define MC_WIRE_VERSION 6

/* Rank 0 may leave a round this much later than the others, if a rank's ack is missing. */
#define MC_ACK_TIMEOUT_SECONDS 5.0

#define MC_MAX_PEER_INFO_BYTES 2048
#define MC_MAX_REPLY_BYTES 163840
#define MC_TABLES 2

/* On the heap. */
typedef struct mc_shared_table {
    char *data;
    size_t bytes;
} mc_shared_table;

/* What rank 0 tells one rank. Only `bytes` of the body are stored. */
typedef struct mc_reply {
    uint64_t nonce;              /* of the peer info that it answers */
    uint32_t table, table_bytes; /* the table that goes with it */
    uint32_t bytes;
    char body[MC_MAX_REPLY_BYTES + MC_SEAL_BYTES];
} mc_reply;

/* Only rank 0 gets the peer info: if every rank did, the store would carry O(n^2) bytes. */
typedef struct mc_delivery {
    void *context;

    /* May fail the round. It may fill tables, with what many ranks need alike. */
    mc_status (*decide)(void *context, const mc_peer_infos *infos, mc_shared_table *tables);

    /* Sets `bytes` and the body, and `table` unless that is to be 0. */
    void (*reply_to)(void *context, const mc_peer_infos *infos, int rank, mc_reply *reply);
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
} mc_bootstrap;

/* Gives rank 0 every rank's `info`, and each rank its reply and its table, whose data the caller
 * frees. After a failure the reply has no bytes, unless only its table is missing.
 *
 * A rank that has failed passes its status as `own`, and needs no info or reply; the round then
 * fails everywhere with its last error, and blames it. Absent ranks are named at the deadline; a
 * duplicate rank, and ranks that disagree on the size or the version, sooner. With one rank, the
 * store is not used. */
mc_status mc_bootstrap_round(mc_bootstrap *bootstrap, mc_status own, const void *info, size_t bytes,
                             const mc_delivery *delivery, mc_reply *reply, mc_shared_table *table);

#endif
