/* How survivors agree on their next communicator: Paxos, on a value that every member has prepared.
 *
 * Ballot b is led by rank b mod size. Its leader waits for the ranks to follow it. If any has
 * accepted a proposal, the leader takes over the latest. Otherwise it proposes its followers as the
 * members, and accepts that once all have prepared it; so nothing that can fail is left for after
 * the decision. It decides once its followers have accepted too. A rank whose leader is gone or
 * silent moves on to the next ballot.
 *
 * This is the logic alone, with no clock or communication, so that tests can simulate it. */
#ifndef MC_LEAVES_AGREEMENT_AGREEMENT_H
#define MC_LEAVES_AGREEMENT_AGREEMENT_H

#include "leaves/agreement/state.h"

typedef struct mc_voter {
    bool is_gone;             /* it has withdrawn, or refuses connections */
    bool is_silent;           /* for now, and perhaps only to this rank */
    bool is_excluded;         /* by this rank's caller */
    mc_agreement_state state; /* its latest, or zeros */
} mc_voter;

/* The caller fills in the fields before `own`, and own.quorum. It also keeps is_gone and is_silent
 * up to date. */
typedef struct mc_agreement {
    int rank, size;
    bool needs_majority; /* false if the transport itself allows only one decision */
    uint64_t next_proposal;
    mc_voter *voters; /* for each rank; this rank's own is unused */
    mc_agreement_state own;
} mc_agreement;

static inline int mc_agreement_leader(const mc_agreement *agreement) {
    return (int)(agreement->own.ballot % agreement->size);
}

/* Returns whether the state is newer than the one known. */
bool mc_agreement_receive(mc_agreement *agreement, int rank, const mc_agreement_state *state);

/* Brings `own` up to date with what is known. The caller changes MC_PREPARING to MC_PREPARED. */
void mc_agreement_advance(mc_agreement *agreement);

#endif
