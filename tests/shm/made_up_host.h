/* Shows the library another host than this one: its files in /sys, the processors of its threads,
 * and its memory policies. */
#ifndef MC_TEST_MADE_UP_HOST_H
#define MC_TEST_MADE_UP_HOST_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Processors are numbered in this order. */
typedef struct host_shape {
    int sockets, nodes_per_socket, caches_per_node, cores_per_cache;
} host_shape;

static inline int cores_per_socket(host_shape shape) {
    return shape.nodes_per_socket * shape.caches_per_node * shape.cores_per_cache;
}

static inline int cores_of(host_shape shape) {
    return shape.sockets * cores_per_socket(shape);
}

typedef struct placed_range {
    size_t start, bytes;
    int node;
} placed_range;

enum {
    MAX_PLACED = 8
};

extern struct made_up_host {
    host_shape shape; /* all 0: the real host */
    int cpu, cpus;    /* the caller's first processor, and how many it has */
    bool moves_on;    /* each caller gets the next ones, as mc_comm_create_local's ranks must */
    int l2_kib, l3_kib;
    bool has_memory_policy;
    int placed_count; /* the calls of mbind, which go no further */
    placed_range placed[MAX_PLACED];
} made_up;

#ifdef __cplusplus
}
#endif

#endif
