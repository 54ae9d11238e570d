/* Encrypt-then-MAC: HMAC-SHA-256 in counter mode, and over the result, under a key for each card.
 */
#include "api/bootstrap/notes.h"
#include <rt/hmac.h>

#include <string.h>

_Static_assert(sizeof(rt_digest) == MC_SEAL_BYTES, "the seal is a digest");

enum purpose {
    ENCRYPTION = 1,
    AUTHENTICATION
};

static bool has_secret(const mc_meeting *meeting) {
    return meeting->secret && meeting->secret[0];
}

uint64_t mc_card_nonce(const mc_meeting *meeting, uint64_t random) {
    return has_secret(meeting) ? (random | 2) & ~UINT64_C(1) : random | 1;
}

/* A first card is made before its rank knows the epoch. */
static rt_digest key_of(const mc_meeting *meeting, enum purpose purpose, int rank, uint64_t nonce) {
    uint64_t words[] = {purpose, (uint64_t)rank, nonce, meeting->round,
                        meeting->round > 0 ? meeting->epoch : 0};
    return rt_hmac(meeting->secret, strlen(meeting->secret), words, sizeof words);
}

static void apply_key_stream(rt_digest key, char *body, uint32_t bytes) {
    rt_digest stream = {{0}};
    for (uint32_t at = 0; at < bytes; at++) {
        if (at % sizeof stream == 0)
            stream = rt_hmac(&key, sizeof key, &at, sizeof at);
        ((uint8_t *)body)[at] ^= stream.bytes[at % sizeof stream];
    }
}

void mc_card_seal(const mc_meeting *meeting, uint64_t nonce, char *body, uint32_t *bytes) {
    if (!has_secret(meeting))
        return;
    apply_key_stream(key_of(meeting, ENCRYPTION, meeting->rank, nonce), body, *bytes);
    rt_digest key = key_of(meeting, AUTHENTICATION, meeting->rank, nonce);
    rt_digest tag = rt_hmac(&key, sizeof key, body, *bytes);
    memcpy(body + *bytes, &tag, sizeof tag);
    *bytes += sizeof tag;
}

mc_status mc_card_unseal(const mc_meeting *meeting, int rank, uint64_t nonce, char *body,
                         uint32_t *bytes) {
    bool is_sealed = !(nonce & 1);
    if (!is_sealed && !has_secret(meeting))
        return MC_OK;
    if (is_sealed && has_secret(meeting) && *bytes >= MC_SEAL_BYTES) {
        *bytes -= MC_SEAL_BYTES;
        rt_digest key = key_of(meeting, AUTHENTICATION, rank, nonce), tag;
        rt_digest expected = rt_hmac(&key, sizeof key, body, *bytes);
        memcpy(&tag, body + *bytes, sizeof tag);
        if (rt_digests_equal(&tag, &expected)) {
            apply_key_stream(key_of(meeting, ENCRYPTION, rank, nonce), body, *bytes);
            return MC_OK;
        }
    }
    return mc_meeting_blame(meeting, MC_MISMATCH, rank,
                            "MESHCOMMS_JOB_SECRET is not the same on rank %d as on rank %d: give "
                            "every rank the same value",
                            rank, meeting->rank);
}
