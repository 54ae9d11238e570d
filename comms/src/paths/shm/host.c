#include "paths/shm/host.h"

#include "leaves/config/tuning.h"

#include <stdlib.h>
#include <unistd.h>

mc_status mc_host_open(mc_host *host, rt_segment *segment, const mc_topology *topology, int rank) {
    int size = mc_topology_count(topology, topology->host_of[rank]);
    size_t ranks = (size_t)size;
    host->members = &topology->members[topology->first[topology->host_of[rank]]];
    host->rank = topology->local_of[rank];
    host->size = size;
    host->segment = segment;
    host->board = rt_segment_data(segment);
    host->seat = &host->board->seats[host->rank];
    host->layout = mc_board_layout(size);
    host->agreed = MC_FIRST_CALL;
    host->peers_position = MC_FIRST_CALL << 32;
    host->streaming_bytes = mc_streaming_bytes(sysconf(_SC_LEVEL3_CACHE_SIZE));
    host->peers = calloc(ranks, sizeof(mc_peer *));
    host->sources = calloc(ranks, sizeof *host->sources);
    host->fold_inputs = calloc(ranks, sizeof *host->fold_inputs);
    host->factors = calloc(ranks, sizeof *host->factors);
    pthread_mutex_init(&host->fault_lock, NULL);
    if (!host->peers || !host->sources || !host->fold_inputs || !host->factors)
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
    for (int rank = 0; host->peers && rank < host->size; rank++)
        mc_peer_release(host->peers[rank]);
    free(host->peers);
    free(host->sources);
    free(host->fold_inputs);
    free(host->factors);
    pthread_mutex_destroy(&host->fault_lock);
}

void mc_host_announce_sleep(const mc_host *host, mc_sleeper sleeper) {
    uint64_t bit = UINT64_C(1) << (host->rank % 32 * 2 + (int)sleeper);
    atomic_fetch_or(&host->board->asleep[host->rank / 32], bit);
    atomic_thread_fence(memory_order_seq_cst);
}

void mc_host_ring_sleepers(const mc_host *host, int word, uint64_t bits) {
    /* Clearing the bits lets one publisher pay for the system call, and not all of them. */
    bits &= atomic_fetch_and(&host->board->asleep[word], ~bits);
    for (; bits; bits &= bits - 1) {
        int bit = __builtin_ctzll(bits);
        int rank = word * 32 + bit / 2;
        if (bit % 2 == MC_SLEEPER_CALLER)
            mc_ring(&host->board->seats[rank].bell);
        else if (host->peers[rank]) /* unknown only to a rank that has failed to join */
            mc_ring(&mc_peer_doorbell(host->peers[rank])->bell);
    }
}
