/* The records of a bootstrap that the built-in store reads or writes too. api/bootstrap/records.h
 * describes the protocol. */
#ifndef MC_LEAVES_STORE_RECORDS_H
#define MC_LEAVES_STORE_RECORDS_H

#include <meshcomms/comms.h>

#include <stdio.h>

/* How each record's key is spelt. Every version uses these, so that a mismatch can be reported. */
#define MC_KEY_EPOCH "invitation"
#define MC_KEY_PEER_INFO "card"
#define MC_KEY_ERROR "objection"
#define MC_KEY_OUTCOME "verdict"
#define MC_KEY_ACK "receipt"
#define MC_KEY_REPLY "reply"
#define MC_KEY_TABLE "table"

typedef struct mc_epoch_record {
    uint32_t version, size;
    uint64_t epoch;
} mc_epoch_record;

/* MC_TIMEOUT has no text: only rank 0 knows who is absent. */
typedef struct mc_error_record {
    uint32_t status, rank;
    double timeout;
    char text[256];
} mc_error_record;

/* After a failure, an entry for each rank follows, and then the error's text. */
typedef struct mc_outcome {
    uint32_t status, size;
} mc_outcome;

static inline mc_error_record mc_duplicate_rank_error(int rank) {
    mc_error_record error_record = {MC_MISMATCH, (uint32_t)rank, 0, ""};
    snprintf(error_record.text, sizeof error_record.text,
             "rank %d is a duplicate: it has joined twice (give each process its own RANK, and "
             "each job its own MESHCOMMS_JOB_ID)",
             rank);
    return error_record;
}

#endif
