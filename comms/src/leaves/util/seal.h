/* Encrypting and authenticating addresses with MESHCOMMS_JOB_SECRET. */
#ifndef MC_LEAVES_UTIL_SEAL_H
#define MC_LEAVES_UTIL_SEAL_H

#include <stdbool.h>
#include <stdint.h>

#define MC_SEAL_BYTES 32

/* No two texts may be sealed under the same one. */
typedef struct mc_seal_key {
    const char *secret; /* NULL or empty for none */
    uint64_t rank, nonce, round, epoch;
} mc_seal_key;

static inline bool mc_is_secret(const char *secret) {
    return secret && secret[0];
}

/* Both work in place, and give the new length; without a secret they change nothing. Sealing needs
 * room for MC_SEAL_BYTES more. Unsealing is false if the text or the key differs. */
void mc_seal(mc_seal_key key, char *body, uint32_t *bytes);
bool mc_unseal(mc_seal_key key, char *body, uint32_t *bytes);

#endif
