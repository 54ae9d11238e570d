/* A string of bytes for each rank: what it contributed to the bootstrap, or its address. */
#ifndef MC_LEAVES_TOPOLOGY_PEER_INFO_H
#define MC_LEAVES_TOPOLOGY_PEER_INFO_H

#include <stdlib.h>

typedef struct mc_cards {
    char *data;
    size_t *offsets; /* for each rank, and one more */
} mc_cards;

/* A zeroed table is fine. */
static inline void mc_cards_free(mc_cards *cards) {
    free(cards->data);
    free(cards->offsets);
    cards->data = NULL;
    cards->offsets = NULL;
}

#endif
