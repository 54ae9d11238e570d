/* With MESHCOMMS_JOB_SECRET, peer info is encrypted and authenticated, since the store may be one
 * that anybody can read, such as torch's. */
#ifndef MC_API_BOOTSTRAP_SEAL_H
#define MC_API_BOOTSTRAP_SEAL_H

#include "api/bootstrap/bootstrap.h"

#define MC_SEAL_BYTES 32

/* Makes a nonce of a random number. It is never 0, and shows whether the info is sealed. */
uint64_t mc_peer_info_nonce(const mc_bootstrap *bootstrap, uint64_t random);

/* Both work in place, and give the new length; without a secret they change nothing. Sealing needs
 * room for MC_SEAL_BYTES more. Unsealing fails with MC_MISMATCH, and blames `rank`. */
void mc_peer_info_seal(const mc_bootstrap *bootstrap, uint64_t nonce, char *body, uint32_t *bytes);
mc_status mc_peer_info_unseal(const mc_bootstrap *bootstrap, int rank, uint64_t nonce, char *body,
                              uint32_t *bytes);

#endif
