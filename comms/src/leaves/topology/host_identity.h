#ifndef MC_LEAVES_TOPOLOGY_HOST_IDENTITY_H
#define MC_LEAVES_TOPOLOGY_HOST_IDENTITY_H

#include "leaves/util/error.h"

/* The same for processes that can share memory, and otherwise not: it stands for this boot of this
 * kernel, the network namespace, the user and MESHCOMMS_HOST_ID. */
mc_status mc_host_identity(uint64_t *identity);

#endif
