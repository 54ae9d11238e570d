/* Encrypt-then-MAC: HMAC-SHA-256 in counter mode, and over the result. */
#include "leaves/util/seal.h"

#include <rt/hmac.h>

#include <string.h>

_Static_assert(sizeof(rt_digest) == MC_SEAL_BYTES, "the seal is a digest");

enum purpose {
    ENCRYPTION = 1,
    AUTHENTICATION
};

static rt_digest derive(mc_seal_key key, enum purpose purpose) {
    uint64_t words[] = {purpose, key.rank, key.nonce, key.round, key.epoch};
    return rt_hmac(key.secret, strlen(key.secret), words, sizeof words);
}

static void apply_key_stream(mc_seal_key key, char *body, uint32_t bytes) {
    rt_digest derived = derive(key, ENCRYPTION), stream = {{0}};
    for (uint32_t at = 0; at < bytes; at++) {
        if (at % sizeof stream == 0)
            stream = rt_hmac(&derived, sizeof derived, &at, sizeof at);
        ((uint8_t *)body)[at] ^= stream.bytes[at % sizeof stream];
    }
}

static rt_digest tag_of(mc_seal_key key, const char *body, uint32_t bytes) {
    rt_digest derived = derive(key, AUTHENTICATION);
    return rt_hmac(&derived, sizeof derived, body, bytes);
}

void mc_seal(mc_seal_key key, char *body, uint32_t *bytes) {
    if (!mc_is_secret(key.secret))
        return;
    apply_key_stream(key, body, *bytes);
    rt_digest tag = tag_of(key, body, *bytes);
    memcpy(body + *bytes, &tag, sizeof tag);
    *bytes += sizeof tag;
}

bool mc_unseal(mc_seal_key key, char *body, uint32_t *bytes) {
    if (!mc_is_secret(key.secret))
        return true;
    if (*bytes < MC_SEAL_BYTES)
        return false;
    *bytes -= MC_SEAL_BYTES;
    rt_digest expected = tag_of(key, body, *bytes), tag;
    memcpy(&tag, body + *bytes, sizeof tag);
    if (!rt_digests_equal(&tag, &expected))
        return false;
    apply_key_stream(key, body, *bytes);
    return true;
}
