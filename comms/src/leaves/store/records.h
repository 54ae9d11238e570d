/* The values of a bootstrap that the built-in store reads or writes too. setup/meeting/notes.h
 * describes the protocol. */
#ifndef MC_LEAVES_STORE_RECORDS_H
#define MC_LEAVES_STORE_RECORDS_H

#include <meshcomms/comms.h>

#include <stdio.h>

typedef struct mc_invitation {
    uint32_t version, size;
    uint64_t epoch;
} mc_invitation;

/* MC_TIMEOUT has no text: only rank 0 knows who is absent. */
typedef struct mc_objection {
    uint32_t status, rank;
    double timeout;
    char text[256];
} mc_objection;

/* An entry for each rank follows, and then the cards' bodies, or the error's text. */
typedef struct mc_verdict {
    uint32_t status, size;
} mc_verdict;

static inline mc_objection mc_duplicate_objection(int rank) {
    mc_objection objection = {MC_MISMATCH, (uint32_t)rank, 0, ""};
    snprintf(objection.text, sizeof objection.text,
             "rank %d is a duplicate: it has joined twice (give each process its own RANK, and "
             "each job its own MESHCOMMS_JOB_ID)",
             rank);
    return objection;
}

#endif
