/* How the ranks of a broken communicator exchange their agreement states: through its segment if
 * they are on one host, and otherwise over the network. A new state wakes the receiver. */
#ifndef MC_API_SHRINK_TRANSPORT_H
#define MC_API_SHRINK_TRANSPORT_H

#include "api/comm/comm.h"
#include "paths/net/agreement.h"

typedef struct mc_agreement_transport {
    /* False if out of memory. */
    bool (*open)(mc_comm *comm);

    /* Makes this the state that peers see. Its sequence number is new. */
    void (*publish)(mc_comm *comm, const mc_agreement_state *own);

    /* A peer that is asked answers, once it has called mc_comm_shrink. */
    void (*tell)(mc_comm *comm, int rank, const mc_agreement_state *own, bool asks);

    /* Fills in the state if one later than sequence number `known` has come. */
    mc_agreement_message (*listen)(mc_comm *comm, int rank, uint64_t known,
                                   mc_agreement_state *state);

    /* Leaves a final state for ranks that ask later. If another rank decided first, `last` becomes
     * that decision. */
    void (*close)(mc_comm *comm, mc_agreement_state *last);

    /* Whether the ranks can be partitioned, so that one which seems gone may decide without us. */
    bool can_be_cut;
} mc_agreement_transport;

/* Of a rank on this host. */
static inline mc_shrink_area *mc_shrink_area_of(const mc_comm *comm, int rank) {
    return &comm->shm->header->ctrls[comm->topology.local_of[rank]].shrink;
}

extern const mc_agreement_transport mc_agreement_over_shm, mc_agreement_over_net;

#endif
