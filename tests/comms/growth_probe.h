/* Counts work in steps: the basic blocks that this thread runs in the files that CMakeLists.txt
 * compiles with -fsanitize-coverage. */
#ifndef TESTS_COMMS_GROWTH_PROBE_H
#define TESTS_COMMS_GROWTH_PROBE_H

#include <meshcomms/comms.h>

#ifdef __cplusplus
extern "C" {
#endif

uint64_t steps_so_far(void);

/* What a thread that finds nothing to do runs before it sleeps for a tick. */
uint64_t steps_of_an_idle_tick(mc_comm *comm);

#ifdef __cplusplus
}
#endif

#endif
