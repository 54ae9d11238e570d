/* Which address, which pairs of NICs, and which queue pair: pure functions, which need no NIC. */
#ifndef RT_VERBS_CHOICE_H
#define RT_VERBS_CHOICE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A NIC is one port of a device. A set of NICs has a bit for each slot of the process's table. */
#define VERBS_MAX_NICS 16
typedef uint32_t verbs_nic_set;

#define VERBS_EACH_NIC(nic, set)                                                                   \
    for (unsigned nic = 0; (set) >> (nic); (nic)++) /* NOLINT(bugprone-macro-parentheses) */       \
        if ((set) >> (nic)&1)

typedef enum verbs_fabric {
    VERBS_INFINIBAND,
    VERBS_ROCE_V1,
    VERBS_ROCE_V2
} verbs_fabric;

typedef struct verbs_gid {
    uint8_t raw[16];
    uint32_t index;
    verbs_fabric fabric;
} verbs_gid;

/* The best entry of a port's table, or NULL if all are empty: RoCE v2 before v1; then IPv4, a
 * routable IPv6 address, a link-local one; then the lowest index. */
const verbs_gid *rt_verbs_choose_gid(const verbs_gid *table, size_t count);

/* What the other end of a queue pair must know about a NIC. */
typedef struct verbs_port {
    uint8_t gid[16];
    uint32_t fabric; /* a verbs_fabric */
    uint32_t lid;
    uint32_t needs_route; /* InfiniBand: a global route header even within the subnet */
    uint32_t mtu;         /* an ibv_mtu */
    uint32_t reads;       /* that a queue pair may have under way */
    uint32_t max_message;
} verbs_port;

typedef struct verbs_ports {
    verbs_nic_set nics;
    verbs_port at[VERBS_MAX_NICS];
} verbs_ports;

/* RoCE does not tell a prefix's length, so this takes /24 and /64. */
bool rt_verbs_same_subnet(const verbs_port *one, const verbs_port *other);

#define VERBS_MAX_RAILS 8

typedef struct verbs_rail {
    unsigned local, remote;
} verbs_rail;

/* Pairs our NICs with a peer's, so that each NIC that can be used is: within a subnet where
 * possible, evenly, and otherwise first with first. Our nearest NICs come first. */
size_t rt_verbs_choose_rails(const verbs_ports *local, const verbs_ports *remote,
                             const uint8_t distance[VERBS_MAX_NICS],
                             verbs_rail rails[VERBS_MAX_RAILS]);

/* A working queue pair that reaches the memory at both ends. */
typedef struct verbs_candidate {
    unsigned distance; /* from its NIC to the local memory */
    uint64_t load;     /* bytes under way */
    bool has_room;
} verbs_candidate;

/* The least loaded of the nearest candidates; with `spread`, of all, and the nearest of equals.
 * Returns -1 if the caller should wait for room. */
int rt_verbs_choose_channel(const verbs_candidate *candidates, size_t count, bool spread);

#ifdef __cplusplus
}
#endif

#endif
