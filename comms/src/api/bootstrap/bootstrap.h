/* All-gathers through a key-value store, by which ranks first find each other. Values that earlier
 * meetings of the same name left in the store do no harm. */
#ifndef MC_API_BOOTSTRAP_BOOTSTRAP_H
#define MC_API_BOOTSTRAP_BOOTSTRAP_H

#include "leaves/topology/peer_info.h"
#include "leaves/util/error.h"

/* Changes with any layout or meaning that ranks share: in the store, in memory or on the network.
 */
#define MC_MEETING_VERSION 3

/* Rank 0 may leave a round this much later than the others, if a rank's receipt is missing. */
#define MC_RECEIPT_TIMEOUT_SECONDS 5.0

/* The caller fills the first group of fields, and zeroes the rest. */
typedef struct mc_meeting {
    const mc_store *store;
    const char *name;
    int rank, size;
    double timeout; /* for messages */
    int64_t deadline;
    const char *secret; /* MESHCOMMS_JOB_SECRET; NULL or empty for none */

    uint64_t epoch; /* after the first round: random, and the same on every rank */
    unsigned round;
} mc_meeting;

/* Gives every rank every rank's card, of up to MC_MAX_CARD_BYTES. A rank that has failed passes
 * its status as `own` and no card; the round then fails everywhere with its last error, and blames
 * it. Absent ranks are named at the deadline; a duplicate rank, and ranks that disagree on the size
 * or the version, sooner. With one rank, the store is not used. */
#define MC_MAX_CARD_BYTES 2048
mc_status mc_meeting_round(mc_meeting *meeting, mc_status own, const void *card, size_t bytes,
                           mc_cards *cards);

#endif
