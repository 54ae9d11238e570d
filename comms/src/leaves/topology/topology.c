#include "leaves/topology/topology.h"

#include <stdlib.h>

/* Fills host_of and local_of, and leaves each host's count in `first`, one place on. */
static void assign_hosts(mc_topology *topology, const uint64_t *host_ids) {
    int *lowest = topology->members; /* each host's lowest rank, for now */
    for (int rank = 0; rank < topology->size; rank++) {
        /* From the newest host back: neighbours in rank are usually on the same one. */
        int host = topology->hosts - 1;
        while (host >= 0 && host_ids[lowest[host]] != host_ids[rank])
            host--;
        if (host < 0) {
            host = topology->hosts++;
            lowest[host] = rank;
        }
        topology->host_of[rank] = host;
        topology->local_of[rank] = topology->first[host + 1]++;
    }
}

bool mc_topology_init(mc_topology *topology, int size, const uint64_t *host_ids) {
    size_t ranks = (size_t)size;
    int *all = calloc(4 * ranks + 1, sizeof *all);
    if (!all)
        return false;
    *topology =
        (mc_topology){.size = size,
                      .fewest = size,
                      .host_of = all,
                      .local_of = all + ranks,
                      .members = all + 2 * ranks,
                      .first = all + 3 * ranks,
                      .link = {.latency_ns = 25000, .message_ns = 5000, .bytes_per_us = 1250}};
    assign_hosts(topology, host_ids);
    for (int host = 0; host < topology->hosts; host++) {
        int count = topology->first[host + 1];
        topology->fewest = count < topology->fewest ? count : topology->fewest;
        topology->most = count > topology->most ? count : topology->most;
        topology->first[host + 1] += topology->first[host];
    }
    for (int rank = 0; rank < size; rank++)
        topology->members[topology->first[topology->host_of[rank]] + topology->local_of[rank]] =
            rank;
    return true;
}

void mc_topology_free(mc_topology *topology) {
    free(topology->host_of);
}
