/* A communicator's part in making a child, between ncclx_lend and ncclx_give_back. */
#ifndef NCCLX_PARENT_H
#define NCCLX_PARENT_H

#include "comm.h"

/* Whether it has been aborted since it was lent. That raises the abort flag of a child that is
 * being made, and may leave it raised, so such a child must not be used. */
bool ncclx_parent_has_failed(ncclx_comm *parent);

/* NCCL's parent keeps a pointer into a child that has failed, and writes through it at an abort. So
 * such a child is kept until the parent has ended. NULL is fine. */
void ncclx_keep_failed_child(ncclx_comm *parent, ncclComm_t child);

/* At its end: stops a thread that was left behind in a creation. False if that still uses it. */
bool ncclx_end_creation(ncclx_comm *state);

#endif
