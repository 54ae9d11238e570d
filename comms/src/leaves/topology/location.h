/* Where in its host a thread runs, as the kernel describes it. */
#ifndef MC_LEAVES_TOPOLOGY_LOCATION_H
#define MC_LEAVES_TOPOLOGY_LOCATION_H

#include <sched.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What cannot be read, or is not the same for all of the thread's processors. */
#define MC_UNKNOWN_PLACE (-1)

typedef struct mc_location {
    int32_t socket, node; /* a NUMA node is never split between sockets */
    int32_t cache;        /* the cache domain: the lowest processor of its level-3 cache */
    bool has_other_nodes;
    uint64_t l2_bytes, l3_bytes; /* 0 if unknown */
} mc_location;

mc_location mc_locate(const cpu_set_t *cpus);

/* Asks for the whole pages of this shared memory to come from the location's node, whoever touches
 * them first. It does nothing if the thread has a memory policy of its own, or if the system
 * refuses, as containers often do. */
void mc_prefer_node(const mc_location *location, void *start, size_t bytes);

#endif
