/* The records that a bootstrap leaves in the store. Rank 0 leads, and the others follow:
 *
 *   epoch       rank 0, once: a random number, which is part of every other key
 *   peer info   each follower, each round
 *   error       any rank that wants the round to end in an error
 *   table       rank 0, what many followers need alike
 *   reply       rank 0, for each follower
 *   outcome     rank 0: the error, or success
 *   ack         each follower, since the store may close as soon as rank 0 returns
 *
 * Later rounds carry network addresses, and the store may stay open to others. So each rank erases
 * its info and its reply once it has that, and rank 0 erases the tables once it has all acks.
 *
 * Only the epoch can be stale, and an outcome under it shows that it is used up. The keys and the
 * epoch and error records never change, so that any two versions can report their mismatch. The
 * built-in store knows these keys, and guards them: see leaves/store/claims.h. */
#ifndef MC_API_BOOTSTRAP_RECORDS_H
#define MC_API_BOOTSTRAP_RECORDS_H

#include "api/bootstrap/seal.h"
#include "leaves/store/records.h"

/* How long a failed rank waits, so that ranks which have not arrived yet can learn of the
 * failure. */
#define MC_FAILURE_TIMEOUT_SECONDS 10.0

/* With a status, the body is the text of an error. Only `bytes` of it are stored. */
typedef struct mc_peer_info {
    uint64_t nonce; /* never 0 */
    uint32_t status, bytes;
    char body[MC_MAX_PEER_INFO_BYTES + MC_SEAL_BYTES];
} mc_peer_info;

typedef struct mc_outcome_entry {
    uint64_t nonce; /* 0: absent */
    uint64_t is_culprit;
} mc_outcome_entry;

mc_strbuf mc_epoch_key(const mc_bootstrap *bootstrap);
mc_strbuf mc_round_key(const mc_bootstrap *bootstrap, const char *kind);
mc_strbuf mc_rank_key(const mc_bootstrap *bootstrap, const char *kind, int rank);

/* A reply has the nonce of the peer info that it answers, so it needs another round. */
static inline mc_seal_key mc_reply_seal(const mc_bootstrap *bootstrap, int rank, uint64_t nonce) {
    return (mc_seal_key){bootstrap->secret, (uint64_t)rank, nonce, ~bootstrap->round,
                         bootstrap->epoch};
}

static inline mc_seal_key mc_table_seal(const mc_bootstrap *bootstrap, int table) {
    return mc_reply_seal(bootstrap, table, 0);
}

/* Beside MC_OK and the store's failures, these return MC_TIMEOUT if the store was out of reach,
 * with the reason as the last error, and a get returns MC_PENDING if the key has no value. */
mc_status mc_record_set(const mc_bootstrap *bootstrap, mc_strbuf key, const void *value,
                        size_t bytes);
mc_status mc_record_get(const mc_bootstrap *bootstrap, mc_strbuf key, double seconds, void *value,
                        size_t capacity, size_t *bytes);

/* Waits for the key to have a value, for one pause at most. Pauses grow with the time from
 * `since`. */
void mc_record_await(const mc_bootstrap *bootstrap, mc_strbuf key, int64_t since, int64_t deadline);
void mc_bootstrap_pause(const mc_bootstrap *bootstrap, int64_t since, int64_t deadline);

/* The seconds within which a live rank is expected to answer. */
double mc_bootstrap_grace(const mc_bootstrap *bootstrap);

/* Raises an error of this bootstrap that blames one rank. */
mc_status mc_bootstrap_blame(const mc_bootstrap *bootstrap, mc_status status, int rank,
                             const char *format, ...) RT_PRINTF(4, 5);

static inline mc_status mc_bootstrap_out_of_memory(const mc_bootstrap *bootstrap) {
    return mc_fail(MC_OUT_OF_MEMORY, "creating \"%s\": out of memory", bootstrap->name);
}

static inline mc_status mc_bootstrap_damaged(const mc_bootstrap *bootstrap, mc_strbuf key) {
    return mc_fail(MC_SYSTEM_ERROR, "creating \"%s\": the store has damaged the value of \"%s\"",
                   bootstrap->name, key.text);
}

/* Raises the error in an outcome, which is untrusted. */
mc_status mc_outcome_raise(const mc_bootstrap *bootstrap, const mc_outcome *outcome, size_t bytes);

mc_status mc_bootstrap_lead(mc_bootstrap *bootstrap, const mc_peer_info *info,
                            const mc_delivery *delivery, mc_reply *reply, mc_shared_table *table);
mc_status mc_bootstrap_follow(mc_bootstrap *bootstrap, const mc_peer_info *info, mc_reply *reply,
                              mc_shared_table *table);

#endif
