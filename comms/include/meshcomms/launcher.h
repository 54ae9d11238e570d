/* This process's place in its job, for programs that call mc_comm_create with their own store. */
#ifndef MESHCOMMS_LAUNCHER_H
#define MESHCOMMS_LAUNCHER_H

#include <meshcomms/comms.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Reads the launcher's variables as mc_comm_from_env does, but needs no address and opens nothing.
 * TORCHCOMM_RANK and TORCHCOMM_SIZE, if both are set, may describe any part of the job. Fails with
 * MC_NOT_FOUND if there is no launcher, and with MC_INVALID_ARGUMENT if the variables are
 * malformed, contradict each other, or give a rank but no size. */
mc_status mc_rank_from_env(int *rank, int *size);

#ifdef __cplusplus
}
#endif

#endif
