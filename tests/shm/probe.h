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
    bool was_read_in_place; /* this rank's input, in the last call that was not inline */
    size_t longest_piece, streaming_bytes;
    size_t lockstep_barriers;
    size_t slots, ring, links; /* an address in the middle of this rank's */
} arrangement;

arrangement arrangement_of(const mc_comm *comm);

/* In place of what the next rank has measured. */
void set_distance(mc_comm *comm, bool is_far);

#ifdef __cplusplus
}
#endif

#endif
