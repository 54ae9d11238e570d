/* What the ranks of a meeting leave in the store. Rank 0 leads, and the others follow:
 *
 *   invitation   rank 0, once: a random epoch, which is part of every other key
 *   card/R       each follower, each round
 *   objection    any rank that wants the round to end in an error
 *   verdict      rank 0: all the cards, or the error
 *   receipt/R    each follower, since the store may close as soon as rank 0 returns
 *
 * Later rounds carry network addresses, and the store may stay open to others. So each rank erases
 * its card once it has the verdict, and rank 0 the verdict's cards once it has all receipts.
 *
 * Only the invitation can be stale, and a verdict under its epoch shows that it is spent. The keys,
 * the invitation and the objection never change, so that any two versions can tell each other.
 * The built-in store knows these keys, and guards them: see store/claims.h. */
#ifndef MC_API_BOOTSTRAP_NOTES_H
#define MC_API_BOOTSTRAP_NOTES_H

#include "api/bootstrap/seal.h"
#include "leaves/store/records.h"

/* How long a failure waits to be heard by ranks that have yet to come. */
#define MC_FAILURE_TIMEOUT_SECONDS 10.0

/* With a status, the body is the text of an error. Only `bytes` of it are stored. */
typedef struct mc_card {
    uint64_t nonce; /* never 0 */
    uint32_t status, bytes;
    char body[MC_MAX_CARD_BYTES + MC_SEAL_BYTES];
} mc_card;

typedef struct mc_verdict_entry {
    uint64_t nonce; /* 0: absent */
    uint32_t bytes, is_culprit;
} mc_verdict_entry;

mc_strbuf mc_invitation_key(const mc_meeting *meeting);
mc_strbuf mc_round_key(const mc_meeting *meeting, const char *kind);
mc_strbuf mc_rank_key(const mc_meeting *meeting, const char *kind, int rank);

/* Beside MC_OK and the store's failures, these return MC_TIMEOUT if the store was out of reach,
 * with the reason as the last error, and a get returns MC_PENDING if the key has no value. */
mc_status mc_note_set(const mc_meeting *meeting, mc_strbuf key, const void *value, size_t bytes);
mc_status mc_note_get(const mc_meeting *meeting, mc_strbuf key, double seconds, void *value,
                      size_t capacity, size_t *bytes);

/* Waits for the key to have a value, but no longer than suits a wait that began at `since`. */
void mc_note_await(const mc_meeting *meeting, mc_strbuf key, int64_t since, int64_t deadline);
void mc_meeting_pause(const mc_meeting *meeting, int64_t since, int64_t deadline);

/* The seconds in which a live rank answers. */
double mc_meeting_grace(const mc_meeting *meeting);

/* Raises an error of this meeting that blames one rank. */
mc_status mc_meeting_blame(const mc_meeting *meeting, mc_status status, int rank,
                           const char *format, ...) RT_PRINTF(4, 5);

/* Raises the error in a verdict, or copies out its cards. The verdict is untrusted. */
mc_status mc_verdict_open(const mc_meeting *meeting, const mc_verdict *verdict, size_t bytes,
                          mc_cards *cards);

mc_status mc_meeting_lead(mc_meeting *meeting, const mc_card *card, mc_cards *cards);
mc_status mc_meeting_follow(mc_meeting *meeting, const mc_card *card, mc_cards *cards);

#endif
