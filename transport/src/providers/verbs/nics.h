/* The process's open NICs. Its transports share them, because registrations belong to a NIC's
 * protection domain and serve every transport. All of this is thread-safe. */
#ifndef RT_VERBS_NICS_H
#define RT_VERBS_NICS_H

#include "choice.h"
#include "library.h"

#include <rt/settings.h>

#define VERBS_MAX_NODES 64

/* Constant while anyone holds it. */
typedef struct verbs_nic {
    char name[IBV_SYSFS_NAME_MAX];
    uint8_t port_number;
    struct ibv_context *context;
    struct ibv_pd *domain;
    struct ibv_device_attr limits;
    uint8_t distance[VERBS_MAX_NODES]; /* from each NUMA node; all 0 if unknown */
} verbs_nic;

const verbs_nic *rt_verbs_nic(unsigned nic);

/* `node` is -1 if unknown. */
static inline uint8_t rt_verbs_distance(const verbs_nic *nic, int node) {
    return node >= 0 && node < VERBS_MAX_NODES ? nic->distance[node] : 0;
}

/* The NUMA node on which this thread runs, or -1. */
int rt_verbs_this_node(void);

/* Holds the active NICs that the settings admit. If there are none, it says why. */
rt_status rt_verbs_nics_open(const rt_settings *settings, verbs_nic_set *nics);
void rt_verbs_nics_hold(verbs_nic_set nics);
void rt_verbs_nics_release(verbs_nic_set nics);

/* How peers reach the NIC at present. Fails with RT_NOT_SUPPORTED if they cannot. */
rt_status rt_verbs_nic_address(const verbs_nic *nic, const rt_settings *settings, verbs_port *port,
                               uint8_t *gid_index);

/* The error for a failed call that pins memory, with the locked-memory limit if that may be why. */
rt_status rt_verbs_fail_pinning(int error, const verbs_nic *nic, const char *action);

#define VERBS_SIZE_TEXT 32
const char *rt_verbs_format_size(uint64_t bytes, char text[VERBS_SIZE_TEXT]);

#endif
