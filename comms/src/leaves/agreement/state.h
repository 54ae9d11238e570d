/* A rank's state in the agreement of a shrink. Ranks tell each other nothing else, and each state
 * replaces the one before, so any may be lost or repeated. */
#ifndef MC_LEAVES_AGREEMENT_STATE_H
#define MC_LEAVES_AGREEMENT_STATE_H

#include "leaves/util/error.h"

typedef enum mc_agreement_step {
    MC_UNDECIDED,
    MC_PREPARING, /* it is building its part of the proposed communicator */
    MC_PREPARED,
    MC_ACCEPTED, /* every member has prepared */

    /* Final steps. */
    MC_DECIDED,
    MC_STRANDED, /* `ranks` are silent or gone, and too many to go on without */
    MC_WITHDRAWN
} mc_agreement_step;

typedef struct mc_agreement_state {
    uint64_t sequence; /* from 1 up */
    int64_t ballot;    /* it follows rank `ballot` mod size, and never an earlier ballot again */
    int64_t step;      /* an mc_agreement_step */
    int64_t taken_in;  /* the ballot in which it took that step */
    uint64_t proposal; /* the id of the proposed communicator */
    uint64_t quorum;   /* its caller accepts a minority of this many voters; 0: none */
    mc_ranks ranks;    /* its members */
} mc_agreement_state;

static inline bool mc_agreement_is_final(const mc_agreement_state *state) {
    return state->step >= MC_DECIDED;
}

#endif
