#include "paths/shm/shm.h"

#include "leaves/config/tuning.h"
#include "paths/shm/groups.h"

#include <stdlib.h>

mc_status mc_shm_open(mc_shm *shm, mc_comm *comm, rt_segment *segment) {
    mc_status status = mc_comm_open_shared(comm, rt_segment_data(segment));
    const mc_topology *topology = &comm->topology;
    int size = comm->local_size;
    size_t ranks = (size_t)size;
    shm->comm = comm;
    shm->members = &topology->members[topology->first[topology->host_of[comm->rank]]];
    shm->rank = comm->local_rank;
    shm->size = size;
    shm->segment = segment;
    shm->layout = mc_shm_layout(size);
    shm->header = (void *)((char *)comm->shared + shm->layout.header);
    shm->ctrl = &shm->header->ctrls[shm->rank];
    comm->journal = &shm->ctrl->journal;
    shm->agreed = MC_FIRST_CALL;
    shm->peers_position = MC_FIRST_CALL << 32;
    shm->groups = size > MC_UNGROUPED_RANKS ? mc_groups_new(size) : NULL;
    shm->sources = calloc(ranks, sizeof *shm->sources);
    shm->reduce_inputs = calloc(ranks, sizeof *shm->reduce_inputs);
    shm->factors = calloc(ranks, sizeof *shm->factors);
    if (status != MC_OK || !shm->sources || !shm->reduce_inputs || !shm->factors ||
        (size > MC_UNGROUPED_RANKS && !shm->groups))
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for a communicator of %d ranks", size);
    char *staging = (char *)shm->header + shm->layout.staging;
    for (size_t chunk = 0; chunk < ranks * MC_CHUNKS; chunk++)
        shm->sources[chunk / MC_CHUNKS].ring[chunk % MC_CHUNKS] =
            staging + chunk * shm->layout.chunk_bytes;
    return MC_OK;
}

void mc_shm_close(mc_shm *shm) {
    if (!shm->segment)
        return;
    rt_segment_close(shm->segment);
    free(shm->sources);
    free(shm->reduce_inputs);
    free(shm->factors);
    free(shm->groups);
}

void mc_shm_locate(const mc_shm *shm) {
    const mc_layout *layout = &shm->layout;
    mc_location *here = &shm->ctrl->location;
    *here = mc_locate(&shm->ctrl->cpus);
    mc_prefer_node(here, mc_shm_slot(shm, shm->rank, 0), MC_SLOTS * layout->slot_bytes);
    mc_prefer_node(here, mc_shm_chunk(shm, shm->rank, 0), MC_CHUNKS * layout->chunk_bytes);
    mc_prefer_node(here, mc_shm_link(shm, shm->rank, 0), (size_t)shm->size * layout->link_bytes);
}

void mc_shm_arrange(mc_shm *shm) {
    const mc_location *here = &shm->ctrl->location;
    size_t sharers = 0;
    shm->l2_bytes = SIZE_MAX;
    for (int rank = 0; rank < shm->size; rank++) {
        const mc_location *at = &shm->header->ctrls[rank].location;
        shm->l2_bytes = mc_min(shm->l2_bytes, at->l2_bytes ? at->l2_bytes : MC_USUAL_L2_BYTES);
        sharers += at->cache == here->cache;
    }
    bool is_in_one_domain = here->cache != MC_UNKNOWN_PLACE;
    shm->shares_cache = shm->size > 1 && is_in_one_domain && sharers == (size_t)shm->size;
    /* Ranks that may run anywhere have several caches between them. */
    shm->streaming_bytes =
        mc_streaming_bytes(shm->l2_bytes, here->l3_bytes ? here->l3_bytes : MC_USUAL_L3_BYTES,
                           is_in_one_domain ? sharers : 1);
    if (shm->groups && !mc_groups_form(shm->groups, shm)) {
        free(shm->groups);
        shm->groups = NULL;
    }
}

mc_presence mc_shm_presence(const mc_shm *shm, int rank) {
    /* In this order: a rank that leaves says so before it closes its transport. */
    bool lost = shm->comm->peers[rank] &&
                rt_endpoint_status(shm->comm->peers[rank]->endpoint) == RT_PEER_FAILED;
    if (atomic_load(&shm->header->ctrls[rank].state) == MC_JOIN_LEFT)
        return MC_LEFT;
    return lost ? MC_DIED : MC_PRESENT;
}
