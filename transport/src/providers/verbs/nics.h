/* The process's open NICs. Its transports share them, because registrations belong to a NIC's
 * protection domain and serve every transport. All of this is thread-safe. */
#ifndef RT_VERBS_NICS_H
#define RT_VERBS_NICS_H

#include "choice.h"
#include "library.h"

#include <rt/settings.h>

#include <stdatomic.h>

#define VERBS_MAX_NODES 64
#define VERBS_PATH_BYTES 512

/* Constant while anyone holds it, but for `changes`. */
typedef struct verbs_nic {
    char name[IBV_SYSFS_NAME_MAX];
    uint8_t port_number;
    struct ibv_context *context;
    struct ibv_pd *domain;
    struct ibv_device_attr limits;
    uint8_t distance[VERBS_MAX_NODES]; /* from each NUMA node; all 0 if unknown */
    char pci_path[VERBS_PATH_BYTES];   /* empty if it is no PCI device */
    _Atomic unsigned
        changes; /* of the port's state or addresses, as far as events have been read */
} verbs_nic;

const verbs_nic *rt_verbs_nic(unsigned nic);

/* `node` is -1 if unknown. */
static inline uint8_t rt_verbs_distance(const verbs_nic *nic, int node) {
    return node >= 0 && node < VERBS_MAX_NODES ? nic->distance[node] : 0;
}

/* The NUMA node on which this thread runs, or -1. */
int rt_verbs_this_node(void);

/* How far each NIC is from the CUDA device that has this memory. False if nothing says where. */
bool rt_verbs_device_distances(const void *memory, verbs_nic_set nics,
                               uint8_t distance[VERBS_MAX_NICS]);

/* Holds the active NICs that the settings admit. If there are none, it says why. Those that are
 * admitted but cannot be used are logged at `level`. */
rt_status rt_verbs_nics_open(const rt_settings *settings, rt_log_level level, verbs_ports *ports);
void rt_verbs_nics_hold(verbs_nic_set nics);
void rt_verbs_nics_release(verbs_nic_set nics);

typedef struct verbs_address {
    verbs_port port; /* without its position */
    uint8_t gid_index;
    uint16_t pkey_index;
} verbs_address;

/* How peers reach the NIC at present. Fails with RT_NOT_SUPPORTED if they cannot. */
rt_status rt_verbs_nic_address(const verbs_nic *nic, const rt_settings *settings,
                               verbs_address *address);

/* Reads the asynchronous events that have come. A queue pair's context must be an atomic_bool,
 * which is set once it has taken its last frame from a shared receive queue. */
void rt_verbs_read_events(unsigned nic);

/* The error for a failed call that pins memory, with the locked-memory limit if that may be why. */
rt_status rt_verbs_fail_pinning(int error, const verbs_nic *nic, const char *action);

#define VERBS_SIZE_TEXT 32
const char *rt_verbs_format_size(uint64_t bytes, char text[VERBS_SIZE_TEXT]);

#endif
