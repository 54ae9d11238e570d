/* Choosing the replica that a rank reads a tile from. The reader and every holder come to the same
 * choice, each by itself. */
#ifndef MC_APPS_SHARD_REPLICAS_H
#define MC_APPS_SHARD_REPLICAS_H

#include "leaves/sharding/sharding.h"

typedef struct mc_replicas {
    const mc_sharding *sharding;
    const int *hosts;  /* NULL: there is one */
    uint32_t *holders; /* the sharding's; within a tile by term, host and rank */
} mc_replicas;

/* False if out of memory. */
bool mc_replicas_init(mc_replicas *replicas, const mc_sharding *sharding, const int *hosts);
void mc_replicas_free(mc_replicas *replicas);

typedef struct mc_reader {
    int rank; /* -1 if it is of another job than the holders */
    int host;
    size_t turn;
} mc_reader;

/* The index of a shard: the reader's own, or else one on its host, or else any, by its turn. */
uint32_t mc_choose_replica(const mc_replicas *replicas, size_t tile, int term, mc_reader reader);

/* How many replicas the reader's turn chooses among. */
size_t mc_count_choices(const mc_replicas *replicas, size_t tile, int term, mc_reader reader);

#endif
