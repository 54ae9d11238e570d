#include "api/comm/child.h"

#include <stdlib.h>
#include <string.h>

mc_config mc_child_config(const mc_comm *parent) {
    const mc_whole_comm *whole = mc_whole(parent);
    mc_config config = {.timeout = parent->timeout,
                        .kernels = parent->kernels,
                        .single_copy = parent->shm->single_copy,
                        .forced_provider = whole->forced_provider,
                        .algorithm = whole->algorithm,
                        .replicas = whole->replicas};
    memcpy(config.secret, whole->secret, sizeof config.secret);
    return config;
}

mc_status mc_child_addresses(const mc_comm *parent, mc_comm *child, int64_t until,
                             int64_t deadline) {
    if (!child->port)
        return MC_OK;
    _Atomic uint32_t *answers = &parent->port->directory.answers;
    uint32_t ticket = atomic_load(answers);
    mc_status status = mc_directory_inherit(child->port, &child->topology, parent->port,
                                            mc_whole(child)->parent_ranks, deadline);
    if (status == MC_PENDING)
        rt_futex_wait(answers, ticket, until);
    return status;
}

static mc_status place_members(const mc_comm *parent, mc_comm *child, uint64_t id,
                               const int *members, int size) {
    mc_whole(child)->parent_ranks = calloc((size_t)size, sizeof *mc_whole(child)->parent_ranks);
    uint64_t *host_ids = calloc((size_t)size, sizeof *host_ids);
    if (!mc_whole(child)->parent_ranks || !host_ids) {
        free(host_ids);
        return mc_out_of_memory();
    }
    mc_device_inherit(child, parent);
    int own = 0;
    for (int rank = 0; rank < size; rank++) {
        mc_whole(child)->parent_ranks[rank] = members[rank];
        host_ids[rank] = (uint64_t)parent->topology.host_of[members[rank]];
        own = members[rank] == parent->rank ? rank : own;
    }
    mc_status status = mc_join_topology(child, own, size, host_ids, id);
    free(host_ids);
    if (child->port)
        child->port->expects_rdma = parent->port->expects_rdma;
    return status == MC_OK ? mc_observer_inherit(child, parent, members) : status;
}

mc_status mc_child_place(const mc_comm *parent, const mc_config *config, uint64_t id,
                         const int *members, int size, mc_comm **child) {
    mc_status status = mc_comm_new(config, child);
    return status == MC_OK ? place_members(parent, *child, id, members, size) : status;
}

mc_status mc_child_begin(mc_comm *child) {
    if (mc_join_leader(child) != child->rank)
        return MC_OK;
    rt_segment *segment;
    mc_status status = mc_from_transport(rt_segment_create_as(
        mc_join_segment_id(child), mc_shm_layout(mc_join_members(child)).bytes, &segment));
    return status == MC_OK ? mc_join_segment(child, segment) : status;
}

mc_status mc_child_join(const mc_comm *parent, mc_comm *child, int64_t deadline) {
    int maker = mc_join_leader(child);
    if (maker != child->rank) {
        rt_segment *segment;
        rt_status opened = mc_peer_open_segment(mc_child_peer(parent, child, maker),
                                                mc_join_segment_id(child), deadline, &segment);
        /* The rank that made the segment withdraws it if it fails. */
        if (opened == RT_ACCESS_DENIED)
            opened = RT_PEER_FAILED;
        mc_status status = opened == RT_OK
                               ? mc_join_segment(child, segment)
                               : mc_join_unreachable(child, maker, mc_from_transport(opened));
        if (status != MC_OK)
            return status;
    }
    for (int local = 0; local < child->shm->size; local++)
        child->peers[local] =
            mc_peer_share(mc_child_peer(parent, child, child->shm->members[local]));
    mc_join_announce(child);
    return MC_OK;
}
