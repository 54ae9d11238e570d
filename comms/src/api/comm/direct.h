/* Joining with no store, for ranks that know each other's addresses already. */
#ifndef MC_API_COMM_DIRECT_H
#define MC_API_COMM_DIRECT_H

#include "api/comm/join.h"

typedef struct mc_direct_join {
    mc_creator *creator;
    unsigned aborts; /* the creator's count, when the call began */
    int64_t deadline;
    mc_comm *comm;           /* after mc_join_topology, with an id that all ranks have derived */
    mc_contact *contacts;    /* of this host's members */
    mc_peer_infos addresses; /* of all ranks, if there is a port */
    mc_fabric link;          /* as measured, or zeros; all ranks take rank 0's */
} mc_direct_join;

/* Returns once every rank has joined, unless `status` is an error already. It frees the contacts
 * and addresses, and after a failure the communicator too. */
mc_status mc_join_directly(mc_direct_join *join, mc_status status, mc_comm **comm);

#endif
