#include "api/comm/child.h"

#include <stdlib.h>
#include <string.h>

mc_config mc_child_config(const mc_comm *parent) {
    return (mc_config){.timeout = parent->timeout,
                       .kernels = parent->kernels,
                       .single_copy = parent->shm->single_copy,
                       .forced_provider = mc_whole(parent)->forced_provider,
                       .algorithm = mc_whole(parent)->algorithm};
}

mc_status mc_child_addresses(const mc_comm *parent, const mc_comm *child,
                             mc_peer_infos *addresses) {
    const mc_port *port = parent->port;
    if (!child->port)
        return MC_OK;
    addresses->offsets = calloc((size_t)child->size + 1, sizeof *addresses->offsets);
    if (!addresses->offsets)
        return mc_out_of_memory();
    size_t *offsets = addresses->offsets, bytes = 0;
    for (int rank = 0; rank < child->size; rank++)
        offsets[rank + 1] = bytes +=
            strlen(mc_port_address(port, mc_whole(child)->parent_ranks[rank])) + 1;
    addresses->data = malloc(bytes + 1);
    for (int rank = 0; addresses->data && rank < child->size; rank++)
        memcpy(addresses->data + offsets[rank],
               mc_port_address(port, mc_whole(child)->parent_ranks[rank]),
               offsets[rank + 1] - offsets[rank]);
    return addresses->data ? MC_OK : mc_out_of_memory();
}

static mc_status map_segment(const mc_comm *parent, mc_comm *child, rt_segment *segment) {
    mc_peer_infos addresses = {0};
    mc_status status = mc_child_addresses(parent, child, &addresses);
    if (status == MC_OK)
        status = mc_join_segment(child, segment, &addresses);
    else
        rt_segment_close(segment);
    mc_peer_infos_free(&addresses);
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
    const mc_device *device = parent->device;
    child->attach->wants_reproducible =
        device ? device->is_reproducible : parent->attach->wants_reproducible;
    int own = 0;
    for (int rank = 0; rank < size; rank++) {
        mc_whole(child)->parent_ranks[rank] = members[rank];
        host_ids[rank] = (uint64_t)parent->topology.host_of[members[rank]];
        own = members[rank] == parent->rank ? rank : own;
    }
    mc_status status = mc_join_topology(child, own, size, host_ids, id);
    free(host_ids);
    return status == MC_OK ? mc_observer_inherit(child, parent, members) : status;
}

mc_status mc_child_place(const mc_comm *parent, const mc_config *config, uint64_t id,
                         const int *members, int size, mc_comm **child) {
    mc_status status = mc_comm_new(config, child);
    return status == MC_OK ? place_members(parent, *child, id, members, size) : status;
}

mc_status mc_child_begin(const mc_comm *parent, const mc_config *config, uint64_t id,
                         const int *members, int size, mc_comm **child, uint64_t *segment_id) {
    mc_status status = mc_child_place(parent, config, id, members, size, child);
    if (status != MC_OK || mc_child_segment_maker(*child) != parent->rank)
        return status;
    rt_segment *segment;
    status = mc_shm_create(mc_join_members(*child), &segment);
    if (status != MC_OK)
        return status;
    *segment_id = rt_segment_id(segment);
    return map_segment(parent, *child, segment);
}

mc_status mc_child_join(const mc_comm *parent, mc_comm *child, uint64_t segment_id,
                        int64_t deadline) {
    int maker = mc_join_leader(child);
    if (maker != child->rank) {
        rt_segment *segment;
        rt_status opened = mc_peer_open_segment(mc_child_peer(parent, child, maker), segment_id,
                                                deadline, &segment);
        /* The rank that made the segment withdraws it if it fails. */
        if (opened == RT_ACCESS_DENIED)
            opened = RT_PEER_FAILED;
        mc_status status = opened == RT_OK
                               ? map_segment(parent, child, segment)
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
