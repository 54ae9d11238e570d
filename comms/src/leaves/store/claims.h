/* Who may read and write the keys of a bootstrap, whose values hold the ranks' addresses.
 *
 * An epoch record claims rank 0 of its bootstrap, and the first round's peer info any other rank. A
 * claim lasts as long as the store. Only a rank's claimant writes its keys and reads its reply,
 * only rank 0 writes tables and others' replies and reads others' peer info, and only claimants
 * read a table. A second claim to a rank fails the bootstrap, by an error record that nobody
 * can replace. Only the server's thread uses this. */
#ifndef MC_LEAVES_STORE_CLAIMS_H
#define MC_LEAVES_STORE_CLAIMS_H

#include "leaves/store/records.h"
#include "leaves/store/table.h"

#include <stdbool.h>

typedef struct mc_claims {
    mc_table *table; /* claims count against its memory budget */
    struct mc_claimed_bootstrap *newest;
    mc_error_record next; /* if it has a status, the next bootstrap fails with it */
    bool has_met;         /* all the ranks of some bootstrap have joined */
} mc_claims;

typedef struct mc_writer {
    uint64_t client;
    bool is_local; /* it came through the Unix socket, and so is this user's */
} mc_writer;

/* MC_OK if the value may be stored, MC_MISMATCH if it is to be dropped, or MC_OUT_OF_MEMORY. */
mc_status mc_claims_write(mc_claims *claims, mc_writer writer, const char *key,
                          const mc_value *value);

/* How many of the value's first bytes the client may see. */
uint32_t mc_claims_readable(const mc_claims *claims, uint64_t client, const char *key,
                            const mc_value *value);

/* The store's own error record, if that takes the place of the key's value; or NULL. */
mc_value *mc_claims_error_record(const mc_claims *claims, const char *key);

/* Fails the bootstraps that are waiting for ranks, or if none has begun, the first. */
void mc_claims_fail_all(mc_claims *claims, const mc_error_record *error_record);

/* Whether the newest bootstrap has a claim to this rank, or no such rank. */
bool mc_claims_has_rank(const mc_claims *claims, uint32_t rank);

/* Nobody else may hold an error record. */
void mc_claims_free(mc_claims *claims);

#endif
