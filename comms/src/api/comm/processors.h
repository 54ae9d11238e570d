/* What follows from the processors on which a host's ranks may run, once all have taken a seat. */
#ifndef MC_API_COMM_PROCESSORS_H
#define MC_API_COMM_PROCESSORS_H

#include "paths/shm/host.h"

/* Whether the ranks outnumber their cores, in all or within the cores of one of them. */
bool mc_is_crowded(const mc_host *host);

/* Whether the kernel says that one level-3 cache serves them all. */
bool mc_shares_cache(const mc_host *host);

#endif
