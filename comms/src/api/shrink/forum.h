/* Where the ranks of a broken communicator exchange stances: its board if they are on one host, and
 * otherwise the network. What is new rings the seat's bell. */
#ifndef MC_API_SHRINK_FORUM_H
#define MC_API_SHRINK_FORUM_H

#include "api/comm/comm.h"
#include "paths/net/stances.h"

typedef struct mc_forum {
    /* False if out of memory. */
    bool (*open)(mc_comm *comm);

    /* Makes this the stance that `tell` tells. Its sequence number is new. */
    void (*take)(mc_comm *comm, const mc_stance *own);

    /* A peer that is asked answers, once it has called mc_comm_shrink. */
    void (*tell)(mc_comm *comm, int rank, const mc_stance *own, bool asks);

    /* Fills in the stance if one later than sequence number `known` has come. */
    mc_tidings (*listen)(mc_comm *comm, int rank, uint64_t known, mc_stance *stance);

    /* Leaves a last stance for those who ask later. A decision may give way to an earlier one. */
    void (*close)(mc_comm *comm, mc_stance *last);

    /* Whether a rank that is silent or seems gone may be out of earshot of a decision. */
    bool can_be_cut;
} mc_forum;

/* Of a rank on this host. */
static inline mc_ballot_box *mc_ballot_box_of(const mc_comm *comm, int rank) {
    return &comm->host->board->seats[comm->topology.local_of[rank]].shrink;
}

extern const mc_forum mc_board_forum, mc_network_forum;

#endif
