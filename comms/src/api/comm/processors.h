/* What follows from the processors on which a host's ranks may run, once all have joined. */
#ifndef MC_API_COMM_PROCESSORS_H
#define MC_API_COMM_PROCESSORS_H

#include "paths/shm/shm.h"

/* Whether some quota that this member is under has fewer cores than ranks. */
bool mc_is_over_quota(const mc_shm *shm, int member);

/* Whether the ranks outnumber their cores: overall, among ranks with the same affinity mask, or
 * under any quota. */
bool mc_is_oversubscribed(const mc_shm *shm);

#endif
