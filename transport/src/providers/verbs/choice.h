/* Which address, which pairs of NICs, which queue pair, and how much memory: pure functions, which
 * need no NIC. */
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
    bool is_foreign; /* no interface of this network namespace has the address */
} verbs_gid;

/* The best entry of a port's table, or NULL if none will do: RoCE v2 before v1; then IPv4, a
 * routable IPv6 address, a link-local one; then the lowest index. Of the foreign RoCE entries only
 * the port's default is a last resort, since it exists even where IPv6 is off. */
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
    uint32_t speed;    /* in Gb/s */
    uint32_t position; /* among the host's ports in PCI order, those that are down included */
} verbs_port;

typedef struct verbs_ports {
    verbs_nic_set nics;
    verbs_port at[VERBS_MAX_NICS];
} verbs_ports;

/* RoCE does not tell a prefix's length, so this takes /24 and /64. */
bool rt_verbs_same_subnet(const verbs_port *one, const verbs_port *other);
bool rt_verbs_can_talk(const verbs_port *one, const verbs_port *other);

/* The hops between two devices, given their real paths under /sys/devices. Leaving a root complex
 * costs more than any way below one. */
unsigned rt_verbs_pci_distance(const char *one, const char *other);

#define VERBS_MAX_RAILS 8

typedef struct verbs_rail {
    unsigned local, remote;
    unsigned speed; /* of the slower NIC */
} verbs_rail;

verbs_rail rt_verbs_rail(const verbs_ports *local, unsigned nic, const verbs_ports *remote,
                         unsigned partner);

/* Pairs our NICs with a peer's, so that each NIC that can be used is: within a subnet where
 * possible, then by position, and otherwise evenly. The fastest come first, and of those the
 * nearest. Among equals, the ranks of a host each begin with another. */
size_t rt_verbs_choose_rails(const verbs_ports *local, const verbs_ports *remote,
                             const uint8_t distance[VERBS_MAX_NICS], unsigned local_rank,
                             verbs_rail rails[VERBS_MAX_RAILS]);

/* A working queue pair that reaches the memory at both ends. */
typedef struct verbs_candidate {
    unsigned tier; /* only the lowest is used */
    unsigned speed;
    uint64_t load, carried; /* bytes on its NICs: under way, and so far */
    uint64_t queued;        /* bytes under way on the queue pair itself */
    bool has_room;
} verbs_candidate;

/* The candidate that would finish `bytes` first, and of equals the least used. Returns -1 if the
 * caller should wait for room. */
int rt_verbs_choose_qp(const verbs_candidate *candidates, size_t count, size_t bytes);

/* The most that one work request moves: enough to hide its cost, and little enough to spread. */
#define VERBS_STRIPE_BYTES ((size_t)256 << 10)

#define VERBS_MIN_FRAME_BYTES 512
#define VERBS_MAX_FRAME_BYTES 8192

/* What a transport pins on each NIC. */
typedef struct verbs_budget {
    size_t frame_bytes, frames; /* that many to receive into, and as many to send from */
    size_t block_bytes, blocks; /* to stage reads and writes of unregistered memory */
    size_t core_pool_bytes;
} verbs_budget;

/* Each NIC's pins count against the locked-memory limit anew. Frames and blocks get a quarter of
 * it, and so does the core's pool. */
verbs_budget rt_verbs_plan_budget(uint64_t memlock_bytes, unsigned nic_count);

/* Frames that carry nothing but credit need none, and at most this many are ever on their way. */
#define VERBS_CREDIT_FRAMES 2
#define VERBS_MAX_WINDOW 32

/* The credit for each of the senders that share `frames`. With too many, the NICs' not-ready
 * retries make up for the frames that are lacking. */
uint32_t rt_verbs_window(size_t frames, size_t senders);

/* Each user of a shared resource may hold less than is left, so that peers which have stopped
 * cannot hold all of it. */
static inline bool rt_verbs_may_take(size_t held, size_t left) {
    return held < left;
}

#ifdef __cplusplus
}
#endif

#endif
