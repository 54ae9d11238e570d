/* The steps by which a rank gets from knowing its peers to a working communicator. */
#ifndef MC_API_COMM_JOIN_H
#define MC_API_COMM_JOIN_H

#include "api/comm/comm.h"
#include "leaves/util/hash.h"

/* A live peer may have had to drop a connection. If this rank gave up then, the peer would not know
 * why, and would blame it. So each peer gets a second try, which a dead one refuses at once. */
#define MC_TRIES_A_PEER 2

/* Checks the arguments that the functions which create a communicator share. */
mc_status mc_check_creation(const char *function, int size, int most,
                            const mc_comm_options *options, mc_comm **comm, mc_config *config);

static inline mc_strbuf mc_creation_str(const mc_comm *comm) {
    return mc_format("creating \"%s\"", comm->name);
}

/* A communicator that has no ranks yet. */
mc_status mc_comm_new(const mc_config *config, mc_comm **comm);

/* Frees one whose creation failed, if not NULL, and returns `status` with its message intact. */
mc_status mc_comm_discard(mc_comm *comm, mc_status status);

/* Step 1. Ranks with equal `host_ids` share a host. If there are several, it opens the port `id`,
 * which must happen before any peer can have finished joining. */
mc_status mc_join_topology(mc_comm *comm, int rank, int size, const uint64_t *host_ids,
                           uint64_t id);

/* The rank of this host's first member, which makes its segment. */
static inline int mc_join_leader(const mc_comm *comm) {
    return mc_topology_member(&comm->topology, comm->topology.host_of[comm->rank], 0);
}

static inline int mc_join_members(const mc_comm *comm) {
    return mc_topology_count(&comm->topology, comm->topology.host_of[comm->rank]);
}

/* An id for this host's segment that its members need not be told. A shrink's ids are
 * consecutive, so the id is hashed before the rank can cancel their difference. */
static inline uint64_t mc_join_segment_id(const mc_comm *comm) {
    return mc_hash_word(mc_hash_word(MC_HASH_START, comm->id), (uint64_t)mc_join_leader(comm));
}

mc_status mc_shm_create(int members, rt_segment **segment);

/* Step 2. Takes over one reference to the host's segment. A port has its addresses by
 * now. From here on, a failure reaches the other ranks. */
mc_status mc_join_segment(mc_comm *comm, rt_segment *segment);

/* Step 3: connects to a member. Call it for each whose entry of comm->peers is still empty. */
mc_status mc_join_connect(mc_comm *comm, int member, const mc_contact *contact, int64_t deadline);

/* Returns `status`, with this thread's last error as the reason why `rank` cannot be reached. */
mc_status mc_join_unreachable(const mc_comm *comm, int rank, mc_status status);

/* Step 4: tells the host's other ranks that this one has connected. */
void mc_join_announce(mc_comm *comm);

/* The members that have not announced: all, or those that are gone. */
mc_ranks mc_join_stragglers(const mc_shm *shm, bool only_gone);

/* Breaks the communicator if one of them has failed before it could say so, and its process lives
 * on with no communicator left. Returns whether it did. */
bool mc_join_break_if_closed(mc_comm *comm);

/* When a rank that waits for them looks again. Each look costs O(members), so many members look
 * less often, and leave the cores to those that are still joining. */
static inline int64_t mc_join_next_check(const mc_comm *comm, int64_t deadline) {
    int64_t now = rt_now(), next = now + MC_TICK_NS * (1 + comm->local_size / 16);
    return now < deadline && deadline < next ? deadline : next;
}

/* Step 5: returns once every member has announced. `parent`, if any, ends the wait if it breaks. */
mc_status mc_join_finish(mc_comm *comm, int64_t deadline, const mc_comm *parent);

/* What the communicator has measured of the network, or zeros if it has not. */
mc_fabric mc_measured_link(mc_comm *comm);

/* Saves a new communicator from measuring, unless `link` is zeros. All ranks must pass the same. */
void mc_adopt_link(mc_comm *comm, mc_fabric link);

#endif
