/* Which ranks share a host. Hosts are numbered in the order of their lowest ranks, and a host's
 * members, its local ranks, in rank order. */
#ifndef MC_LEAVES_TOPOLOGY_TOPOLOGY_H
#define MC_LEAVES_TOPOLOGY_TOPOLOGY_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The network between hosts, as the choice of algorithm sees it. Only the last may be 0. */
typedef struct mc_fabric {
    uint32_t latency_ns;   /* from one rank to another, for a short message */
    uint32_t message_ns;   /* that each further message adds */
    uint32_t bytes_per_us; /* into a host, and out of it */
    uint32_t shared_ns;    /* that any message costs all hosts, if they share processors */
} mc_fabric;

/* RDMA at 200 Gb/s. A message costs about as much as the control packets of a rendezvous. */
#define MC_RDMA_FABRIC ((mc_fabric){.latency_ns = 5000, .message_ns = 2500, .bytes_per_us = 25000})

typedef struct mc_topology {
    int size, hosts;
    int fewest, most;        /* ranks on a host */
    int *host_of, *local_of; /* for each rank */
    int *members;            /* all ranks, host by host */
    int *first;              /* for each host, and one more: where its members start */
    /* Every rank must have the same, in each collective. */
    mc_fabric link; /* at first, that of TCP on 10 Gb/s Ethernet */
    int algorithm;  /* the number of a forced one, or 0 */
} mc_topology;

/* Ranks with equal `host_ids` share a host. False if out of memory. */
bool mc_topology_init(mc_topology *topology, int size, const uint64_t *host_ids);
void mc_topology_free(mc_topology *topology);

static inline int mc_topology_count(const mc_topology *topology, int host) {
    return topology->first[host + 1] - topology->first[host];
}

static inline int mc_topology_member(const mc_topology *topology, int host, int local) {
    return topology->members[topology->first[host] + local];
}

#ifdef __cplusplus
}
#endif

#endif
