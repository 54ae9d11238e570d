/* What a rank tells the others about itself, through a store or in a handle. */
#ifndef MC_API_COMM_RANK_INFO_H
#define MC_API_COMM_RANK_INFO_H

#include "api/comm/join.h"
#include "leaves/topology/peer_info.h"

typedef struct mc_segment_offer {
    uint64_t id;
    rt_file_ref file;
} mc_segment_offer;

typedef struct mc_rank_info {
    uint64_t host;
    mc_segment_offer segment; /* that it has made for its host, or zeros */
    int32_t forced_provider, algorithm;
    mc_contact contact;
    char address[RT_MAX_ADDRESS]; /* its worker's, if it has one; cut off after its terminator */
} mc_rank_info;

/* This process's, with no segment or address. */
mc_status mc_rank_info_init(mc_rank_info *info, const mc_config *config, const mc_process *process);

void mc_rank_info_set_address(mc_rank_info *info, const mc_worker *worker);
size_t mc_rank_info_bytes(const mc_rank_info *info);

/* Its texts are terminated, whatever the table holds. */
mc_rank_info mc_rank_info_at(const mc_peer_infos *infos, int rank);

/* A forced network provider is used even within a host, so each rank then counts as its own
 * host. */
static inline bool mc_isolates_ranks(int forced_provider) {
    return forced_provider && forced_provider != RT_PROVIDER_SHM;
}

/* mc_join_topology for these ranks. Fails with MC_MISMATCH if their settings differ. */
mc_status mc_place_ranks(mc_comm *comm, const mc_peer_infos *infos, int rank, int size,
                         uint64_t id);

#endif
