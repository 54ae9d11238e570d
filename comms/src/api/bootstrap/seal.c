/* Encrypt-then-MAC: HMAC-SHA-256 in counter mode, and over the result, under a key for each
 * record. */
#include "api/bootstrap/records.h"
#include <rt/hmac.h>

#include <string.h>

_Static_assert(sizeof(rt_digest) == MC_SEAL_BYTES, "the seal is a digest");

enum purpose {
    ENCRYPTION = 1,
    AUTHENTICATION
};

static bool has_secret(const mc_bootstrap *bootstrap) {
    return bootstrap->secret && bootstrap->secret[0];
}

uint64_t mc_peer_info_nonce(const mc_bootstrap *bootstrap, uint64_t random) {
    return has_secret(bootstrap) ? (random | 2) & ~UINT64_C(1) : random | 1;
}

/* In the first round, a rank seals its info before it knows the epoch. */
static rt_digest key_of(const mc_bootstrap *bootstrap, enum purpose purpose, int rank,
                        uint64_t nonce) {
    uint64_t words[] = {purpose, (uint64_t)rank, nonce, bootstrap->round,
                        bootstrap->round > 0 ? bootstrap->epoch : 0};
    return rt_hmac(bootstrap->secret, strlen(bootstrap->secret), words, sizeof words);
}

static void apply_key_stream(rt_digest key, char *body, uint32_t bytes) {
    rt_digest stream = {{0}};
    for (uint32_t at = 0; at < bytes; at++) {
        if (at % sizeof stream == 0)
            stream = rt_hmac(&key, sizeof key, &at, sizeof at);
        ((uint8_t *)body)[at] ^= stream.bytes[at % sizeof stream];
    }
}

void mc_peer_info_seal(const mc_bootstrap *bootstrap, uint64_t nonce, char *body, uint32_t *bytes) {
    if (!has_secret(bootstrap))
        return;
    apply_key_stream(key_of(bootstrap, ENCRYPTION, bootstrap->rank, nonce), body, *bytes);
    rt_digest key = key_of(bootstrap, AUTHENTICATION, bootstrap->rank, nonce);
    rt_digest tag = rt_hmac(&key, sizeof key, body, *bytes);
    memcpy(body + *bytes, &tag, sizeof tag);
    *bytes += sizeof tag;
}

mc_status mc_peer_info_unseal(const mc_bootstrap *bootstrap, int rank, uint64_t nonce, char *body,
                              uint32_t *bytes) {
    bool is_sealed = !(nonce & 1);
    if (!is_sealed && !has_secret(bootstrap))
        return MC_OK;
    if (is_sealed && has_secret(bootstrap) && *bytes >= MC_SEAL_BYTES) {
        *bytes -= MC_SEAL_BYTES;
        rt_digest key = key_of(bootstrap, AUTHENTICATION, rank, nonce), tag;
        rt_digest expected = rt_hmac(&key, sizeof key, body, *bytes);
        memcpy(&tag, body + *bytes, sizeof tag);
        if (rt_digests_equal(&tag, &expected)) {
            apply_key_stream(key_of(bootstrap, ENCRYPTION, rank, nonce), body, *bytes);
            return MC_OK;
        }
    }
    return mc_bootstrap_blame(bootstrap, MC_MISMATCH, rank,
                              "MESHCOMMS_JOB_SECRET is not the same on rank %d as on rank %d: give "
                              "every rank the same value",
                              rank, bootstrap->rank);
}
