/* What an algorithm works out once for a call. Only the algorithms read it. */
#ifndef MC_LEAVES_SCHEDULE_PLAN_H
#define MC_LEAVES_SCHEDULE_PLAN_H

#include <stdbool.h>
#include <stddef.h>

/* A rank's place in the hypercube of hosts: see cube.h. */
typedef struct mc_cube {
    int levels, pairs, rails;
    int host, local, members;
    int rail;        /* MC_NOBODY if this rank carries none */
    int corner;      /* shared with `twin` */
    int twin;        /* the other host of a pair, or MC_NOBODY */
    bool represents; /* this host stands for its corner */
    bool mirrored;
    int root_host, root_local, root_corner; /* without a root: MC_NOBODY, 0, 0 */
} mc_cube;

typedef struct mc_outline {
    size_t bytes;         /* the size that the algorithm was chosen by */
    size_t segments;      /* each goes through all the stages */
    size_t segment_bytes; /* the last may be shorter */
    size_t slot_bytes;    /* of scratch, for each segment under way */
    int stages;
    unsigned phases; /* of a butterfly: a bit for each that has stages */
    mc_cube cube;
} mc_outline;

#endif
