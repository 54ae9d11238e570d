/* What a host and UCX say about the fabric, and what the provider may do there. */
#ifndef RT_UCX_FABRIC_H
#define RT_UCX_FABRIC_H

#include <stdbool.h>

#define UCX_SYSFS "/sys/class/infiniband"

/* EFA has no RC queue pairs, so verbs cannot drive it. UCX's transport for it, srd, has no wake-up
 * events. */
bool rt_ucx_host_has_efa(const char *sysfs);

typedef struct ucx_transports {
    bool shared_memory, verbs, srd, gpus;
} ucx_transports;

/* `text` is from ucp_context_print_info. */
ucx_transports rt_ucx_parse_transports(const char *text);

typedef struct ucx_lanes {
    bool sends_over_tcp;
    bool has_gets, has_puts; /* in a NIC */
    bool has_rendezvous;     /* that closing the endpoint is sure to stop */
} ucx_lanes;

/* `text` is from ucp_ep_print_info, and is cut into lines. */
ucx_lanes rt_ucx_parse_lanes(char *text);

#endif
