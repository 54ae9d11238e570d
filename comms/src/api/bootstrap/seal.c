#include "api/bootstrap/records.h"

uint64_t mc_peer_info_nonce(const mc_bootstrap *bootstrap, uint64_t random) {
    return mc_is_secret(bootstrap->secret) ? (random | 2) & ~UINT64_C(1) : random | 1;
}

/* In the first round, a rank seals its info before it knows the epoch. */
static mc_seal_key key_of(const mc_bootstrap *bootstrap, int rank, uint64_t nonce) {
    return (mc_seal_key){bootstrap->secret, (uint64_t)rank, nonce, bootstrap->round,
                         bootstrap->round > 0 ? bootstrap->epoch : 0};
}

void mc_peer_info_seal(const mc_bootstrap *bootstrap, uint64_t nonce, char *body, uint32_t *bytes) {
    mc_seal(key_of(bootstrap, bootstrap->rank, nonce), body, bytes);
}

mc_status mc_peer_info_unseal(const mc_bootstrap *bootstrap, int rank, uint64_t nonce, char *body,
                              uint32_t *bytes) {
    bool is_sealed = !(nonce & 1);
    if (is_sealed == mc_is_secret(bootstrap->secret) &&
        mc_unseal(key_of(bootstrap, rank, nonce), body, bytes))
        return MC_OK;
    return mc_bootstrap_blame(bootstrap, MC_MISMATCH, rank,
                              "MESHCOMMS_JOB_SECRET is not the same on rank %d as on rank %d: give "
                              "every rank the same value",
                              rank, bootstrap->rank);
}
