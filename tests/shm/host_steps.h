/* The host steps of the real schedule for a call on float32, on the first of two equal hosts. */
#ifndef MC_TEST_HOST_STEPS_H
#define MC_TEST_HOST_STEPS_H

#include "paths/shm/exchange.h"

typedef struct host_steps host_steps;

/* The larger buffer has `bytes`, and `in` and `out` have that many for each member. The root is
 * rank 0. NULL if out of memory. */
host_steps *host_steps_new(int members, mc_kind kind, size_t bytes, void *in, void *out);
void host_steps_free(host_steps *steps);

/* Describes each member's next step, as the executor does. False once there is none. */
bool host_steps_next(host_steps *steps, mc_comm *const *comms, mc_exchange *exchanges);

#endif
