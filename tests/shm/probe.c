#include "probe.h"

#include "paths/shm/groups.h"

arrangement arrangement_of(const mc_comm *comm) {
    const mc_shm *shm = comm->shm;
    const mc_groups *groups = shm->groups;
    return (arrangement){.levels = groups ? groups->depth : 0,
                         .teams = groups ? groups->teams : 0,
                         .spans_sockets = groups && groups->span_sockets,
                         .shares_cache = shm->shares_cache,
                         .was_read_in_place = shm->sources[shm->rank].protocol == MC_PROTO_SHARED,
                         .longest_piece = mc_longest_piece(shm->l2_bytes),
                         .streaming_bytes = shm->streaming_bytes,
                         .lockstep_barriers = shm->lockstep_barriers,
                         .slots = (size_t)mc_shm_slot(shm, shm->rank, MC_SLOTS / 2),
                         .ring = (size_t)mc_shm_chunk(shm, shm->rank, MC_CHUNKS / 2),
                         .links = (size_t)mc_shm_link(shm, shm->rank, shm->size / 2)};
}

void set_distance(mc_comm *comm, bool is_far) {
    mc_shm_distance(comm->shm, comm->shm->rank)->is_far = is_far;
}
