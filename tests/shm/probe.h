/* What a communicator has made of its host. */
#ifndef MC_TEST_SHM_PROBE_H
#define MC_TEST_SHM_PROBE_H

#include <meshcomms/comms.h>

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct arrangement {
    int levels; /* above this rank in the tree; 0 if there are no groups */
    int teams;
    bool spans_sockets, shares_cache;
    size_t longest_piece, streaming_bytes;
    size_t lockstep_barriers;
    size_t slots, ring, links; /* an address in the middle of this rank's */
} arrangement;

arrangement arrangement_of(const mc_comm *comm);

#ifdef __cplusplus
}
#endif

#endif
