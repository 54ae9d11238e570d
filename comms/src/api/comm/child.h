/* Building a communicator of some of another's ranks, with that one's addresses and connections. */
#ifndef MC_API_COMM_CHILD_H
#define MC_API_COMM_CHILD_H

#include "api/comm/join.h"

/* The parent's settings and timeout, with no name. */
mc_config mc_child_config(const mc_comm *parent);

/* Makes the child, with its topology. `members` are ranks of the parent, this one among them. After
 * a failure, `child` may still need discarding. */
mc_status mc_child_place(const mc_comm *parent, const mc_config *config, uint64_t id,
                         const int *members, int size, mc_comm **child);

/* Gives its port, if any, the addresses that it starts with. If some are being looked up, it waits
 * for news `until` then, and returns MC_PENDING to be called again. Culprits are ranks of the
 * parent. */
mc_status mc_child_addresses(const mc_comm *parent, mc_comm *child, int64_t until,
                             int64_t deadline);

/* The process of one of the child's ranks on this host. */
static inline mc_peer *mc_child_peer(const mc_comm *parent, const mc_comm *child, int rank) {
    return parent->peers[parent->topology.local_of[mc_whole(child)->parent_ranks[rank]]];
}

/* Step 1, after those two. The first member on this host makes the segment. */
mc_status mc_child_begin(mc_comm *child);

/* The parent's rank of the member that makes this host's segment. */
static inline int mc_child_segment_maker(const mc_comm *child) {
    return mc_whole(child)->parent_ranks[mc_join_leader(child)];
}

/* Step 2: maps that segment, and announces this rank in it; mc_join_finish follows. If the segment
 * cannot be opened, the child is as it was. */
mc_status mc_child_join(const mc_comm *parent, mc_comm *child, int64_t deadline);

#endif
