/* Joining with no store, for ranks that know each other's addresses already. */
#ifndef MC_API_COMM_DIRECT_H
#define MC_API_COMM_DIRECT_H

#include "api/comm/join.h"

typedef struct mc_direct_join {
    mc_creator *creator;
    unsigned aborts; /* the creator's count, when the call began */
    int64_t deadline;
    mc_comm *comm;  /* after mc_join_topology, with an id that all ranks have derived */
    mc_fabric link; /* as measured, or zeros; all ranks take rank 0's */
    mc_contact (*contact_of)(const void *context, const mc_comm *comm, int rank); /* on this host */
    const void *context;
} mc_direct_join;

static inline bool mc_direct_is_aborted(const mc_direct_join *join) {
    return atomic_load(&join->creator->aborts) != join->aborts;
}

mc_status mc_direct_fail_aborted(const mc_comm *comm);

/* Returns once every rank has joined, unless `status` is an error already. After a failure it frees
 * the communicator. */
mc_status mc_join_directly(mc_direct_join *join, mc_status status, mc_comm **comm);

#endif
