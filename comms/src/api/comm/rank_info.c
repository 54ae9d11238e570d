#include "api/comm/rank_info.h"

#include "leaves/topology/host_identity.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

mc_status mc_rank_info_init(mc_rank_info *info, const mc_config *config,
                            const mc_process *process) {
    *info = (mc_rank_info){.forced_provider = config->forced_provider,
                           .algorithm = config->algorithm,
                           .contact = process->contact};
    return mc_host_identity(&info->host);
}

void mc_rank_info_set_address(mc_rank_info *info, const mc_worker *worker) {
    snprintf(info->address, sizeof info->address, "%s", rt_address(worker->transport));
}

size_t mc_rank_info_bytes(const mc_rank_info *info) {
    return offsetof(mc_rank_info, address) + strlen(info->address) + 1;
}

mc_rank_info mc_rank_info_at(const mc_peer_infos *infos, int rank) {
    mc_rank_info info = {0};
    const size_t *offsets = infos->offsets + rank;
    memcpy(&info, infos->data + offsets[0], mc_min(offsets[1] - offsets[0], sizeof info));
    info.contact.address[sizeof info.contact.address - 1] = '\0';
    info.address[sizeof info.address - 1] = '\0';
    return info;
}

static const char *provider_setting(int provider) {
    return provider ? rt_provider_name((rt_provider)provider) : "auto";
}

static mc_status compare_settings(const mc_comm *comm, const mc_rank_info *first, int rank,
                                  const mc_rank_info *info) {
    if (info->forced_provider != first->forced_provider)
        return mc_blame(MC_MISMATCH, mc_ranks_of(rank),
                        "creating \"%s\": MESHCOMMS_TRANSPORT is %s on rank %d, and %s on rank 0",
                        comm->name, provider_setting(info->forced_provider), rank,
                        provider_setting(first->forced_provider));
    if (info->algorithm != first->algorithm)
        return mc_blame(MC_MISMATCH, mc_ranks_of(rank),
                        "creating \"%s\": MESHCOMMS_ALGO is %s on rank %d, and %s on rank 0",
                        comm->name, mc_algorithm_name(info->algorithm), rank,
                        mc_algorithm_name(first->algorithm));
    return MC_OK;
}

mc_status mc_place_ranks(mc_comm *comm, const mc_peer_infos *infos, int rank, int size,
                         uint64_t id) {
    uint64_t *host_ids = calloc((size_t)size, sizeof *host_ids);
    if (!host_ids)
        return mc_out_of_memory();
    mc_rank_info first = mc_rank_info_at(infos, 0);
    mc_status status = MC_OK;
    for (int each = 0; each < size && status == MC_OK; each++) {
        mc_rank_info info = mc_rank_info_at(infos, each);
        host_ids[each] = mc_isolates_ranks(info.forced_provider) ? (uint64_t)each : info.host;
        status = compare_settings(comm, &first, each, &info);
    }
    if (status == MC_OK)
        status = mc_join_topology(comm, rank, size, host_ids, id);
    free(host_ids);
    return status;
}
