#include "paths/shm/host.h"

#include "leaves/config/tuning.h"

#include <stdlib.h>
#include <unistd.h>

mc_status mc_host_open(mc_host *host, mc_comm *comm, rt_segment *segment) {
    mc_status status = mc_comm_open_shared(comm, rt_segment_data(segment));
    const mc_topology *topology = &comm->topology;
    int size = comm->local_size;
    size_t ranks = (size_t)size;
    host->comm = comm;
    host->members = &topology->members[topology->first[topology->host_of[comm->rank]]];
    host->rank = comm->local_rank;
    host->size = size;
    host->segment = segment;
    host->layout = mc_board_layout(size);
    host->board = (void *)((char *)comm->shared + host->layout.board);
    host->seat = &host->board->seats[host->rank];
    comm->journal = &host->seat->journal;
    host->agreed = MC_FIRST_CALL;
    host->peers_position = MC_FIRST_CALL << 32;
    host->streaming_bytes = mc_streaming_bytes(sysconf(_SC_LEVEL3_CACHE_SIZE));
    host->sources = calloc(ranks, sizeof *host->sources);
    host->fold_inputs = calloc(ranks, sizeof *host->fold_inputs);
    host->factors = calloc(ranks, sizeof *host->factors);
    if (status != MC_OK || !host->sources || !host->fold_inputs || !host->factors)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for a communicator of %d ranks", size);
    char *staging = (char *)host->board + host->layout.staging;
    for (size_t chunk = 0; chunk < ranks * MC_CHUNKS; chunk++)
        host->sources[chunk / MC_CHUNKS].ring[chunk % MC_CHUNKS] =
            staging + chunk * host->layout.chunk_bytes;
    return MC_OK;
}

void mc_host_close(mc_host *host) {
    if (!host->segment)
        return;
    rt_segment_close(host->segment);
    free(host->sources);
    free(host->fold_inputs);
    free(host->factors);
}

mc_presence mc_host_presence(const mc_host *host, int rank) {
    /* In this order: a rank that leaves says so before it closes its transport. */
    bool lost = host->comm->peers[rank] &&
                rt_endpoint_status(host->comm->peers[rank]->endpoint) == RT_PEER_FAILED;
    if (atomic_load(&host->board->seats[rank].state) == MC_SEAT_LEFT)
        return MC_LEFT;
    return lost ? MC_DIED : MC_PRESENT;
}
