/* Finds the ranks whose vote differs from the majority's. */
#ifndef MC_LEAVES_UTIL_DISSENT_H
#define MC_LEAVES_UTIL_DISSENT_H

#include "leaves/util/error.h"

#include <meshcomms/extend.h>

typedef struct mc_dissent {
    mc_ranks minority;
    int usual, odd; /* a rank of each side. `odd` is -1 if all agree */
} mc_dissent;

/* Compares one value of each vote, by Boyer and Moore's method. A tie goes to the earlier rank. */
static inline mc_dissent mc_find_dissent(const mc_vote *votes, int size, int value) {
    mc_dissent dissent = {.odd = -1};
    for (int rank = size - 1, lead = 0; rank >= 0; rank--) {
        lead += votes[rank].values[value] == votes[dissent.usual].values[value] ? 1 : -1;
        if (lead < 0) {
            dissent.usual = rank;
            lead = 1;
        }
    }
    for (int rank = size - 1; rank >= 0; rank--) {
        if (votes[rank].values[value] != votes[dissent.usual].values[value]) {
            mc_ranks_add(&dissent.minority, rank);
            dissent.odd = rank;
        }
    }
    return dissent;
}

#endif
