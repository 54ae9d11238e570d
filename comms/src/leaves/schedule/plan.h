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

/* The sizes that all ranks agree on. */
typedef struct mc_sizes {
    size_t bytes; /* of the whole buffer; for an all-to-all, a gather or a scatter, of one block */
    /* In an all-gather or a reduce-scatter. A host's size is that of its members' blocks. */
    size_t longest_block, heaviest_host, lightest_host;
} mc_sizes;

/* Which host owns what: see pieces.h. */
typedef enum mc_ownership {
    MC_RANKS_BLOCKS,
    MC_SLICES,          /* of a vector, equal for all hosts */
    MC_SLICES_BUT_ROOT, /* and none for the root's */
    MC_WHOLE,           /* every host owns all of it */
    MC_WHOLE_AT_ROOT
} mc_ownership;

typedef struct mc_cut {
    mc_ownership ownership;
    int rails;                       /* the most blocks that a host owns */
    size_t elements;                 /* of a vector */
    size_t block_bytes, piece_bytes; /* the longest */
    size_t segments;
    size_t most_slots; /* that fit the scratch of any rank */
} mc_cut;

typedef struct mc_outline {
    mc_sizes sizes;
    size_t segments;      /* each goes through all the stages */
    size_t segment_bytes; /* the last may be shorter */
    size_t slot_bytes;    /* of scratch, for each segment under way */
    int stages;
    unsigned phases; /* of a butterfly: a bit for each that has stages */
    mc_cube cube;
    mc_cut cut;
    int width; /* turns in a round */
} mc_outline;

#endif
