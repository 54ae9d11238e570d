/* With MESHCOMMS_JOB_SECRET, peer info is encrypted and authenticated, since the store may be one
 * that anybody can read, such as torch's. */
#ifndef MC_API_BOOTSTRAP_SEAL_H
#define MC_API_BOOTSTRAP_SEAL_H

#include "api/bootstrap/bootstrap.h"

/* Makes a nonce of a random number. It is never 0, and shows whether the info is sealed. */
uint64_t mc_peer_info_nonce(const mc_bootstrap *bootstrap, uint64_t random);

/* As mc_seal and mc_unseal. The second fails with MC_MISMATCH, and blames `rank`. */
void mc_peer_info_seal(const mc_bootstrap *bootstrap, uint64_t nonce, char *body, uint32_t *bytes);
mc_status mc_peer_info_unseal(const mc_bootstrap *bootstrap, int rank, uint64_t nonce, char *body,
                              uint32_t *bytes);

#endif
