/* A string of bytes for each rank: what it contributed to the bootstrap, or its handle holds. */
#ifndef MC_LEAVES_TOPOLOGY_PEER_INFO_H
#define MC_LEAVES_TOPOLOGY_PEER_INFO_H

#include <stdlib.h>

typedef struct mc_peer_infos {
    char *data;
    size_t *offsets; /* for each rank, and one more */
} mc_peer_infos;

/* A zeroed table is fine. */
static inline void mc_peer_infos_free(mc_peer_infos *infos) {
    free(infos->data);
    free(infos->offsets);
    infos->data = NULL;
    infos->offsets = NULL;
}

#endif
