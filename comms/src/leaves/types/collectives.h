/* The table of collectives. Argument checks, the paths, hang diagnosis and the recorder all work
 * from a collective's row. */
#ifndef MC_LEAVES_TYPES_COLLECTIVES_H
#define MC_LEAVES_TYPES_COLLECTIVES_H

#include <stdbool.h>

typedef enum mc_kind {
    MC_BARRIER,
    MC_ALL_REDUCE,
    MC_REDUCE,
    MC_BROADCAST,
    MC_ALL_GATHER,
    MC_REDUCE_SCATTER,
    MC_ALL_TO_ALL,
    MC_GATHER,
    MC_SCATTER,
    MC_ALL_GATHER_V,
    MC_REDUCE_SCATTER_V,
    MC_ALL_TO_ALL_V,
    MC_GATHER_V,
    MC_SCATTER_V,

    /* All-gathers of the library's own data, named after the call that makes them. */
    MC_SPLIT,
    MC_WINDOW_CREATE,
    MC_WINDOW_FREE,

    /* Several collectives on a device as one call; the second, if any has counts for each pair. */
    MC_COALESCED,
    MC_COALESCED_V,

    MC_ATTACH, /* from here on, the operations that mc_agree can name */
    MC_RESHARD,
    MC_PUBLISH,
    MC_PULL,
    MC_SAVE,
    MC_LOAD,
    MC_AGREE
} mc_kind;

/* Who sends what to whom. */
typedef struct mc_shape {
    const char *name;
    bool from_root; /* only the root sends */
    bool to_root;   /* only the root receives */
    bool per_peer;  /* `in` has a block for each rank */
    bool collects;  /* `out` has a block from each rank */
    bool reduces;
    bool variable; /* blocks differ in size */
} mc_shape;

#ifndef __cplusplus /* which has no array designators */

/* Always inlined, so that a constant `kind` gives a constant shape. */
static inline __attribute__((always_inline)) mc_shape mc_shape_of(unsigned kind) {
    static const mc_shape shapes[] = {
        [MC_BARRIER] = {"barrier", .collects = true},
        [MC_ALL_REDUCE] = {"all_reduce", .reduces = true},
        [MC_REDUCE] = {"reduce", .to_root = true, .reduces = true},
        [MC_BROADCAST] = {"broadcast", .from_root = true},
        [MC_ALL_GATHER] = {"all_gather", .collects = true},
        [MC_REDUCE_SCATTER] = {"reduce_scatter", .per_peer = true, .reduces = true},
        [MC_ALL_TO_ALL] = {"all_to_all", .per_peer = true, .collects = true},
        [MC_GATHER] = {"gather", .to_root = true, .collects = true},
        [MC_SCATTER] = {"scatter", .from_root = true, .per_peer = true},
        [MC_ALL_GATHER_V] = {"all_gather_v", .collects = true, .variable = true},
        [MC_REDUCE_SCATTER_V] = {"reduce_scatter_v", .per_peer = true, .reduces = true,
                                 .variable = true},
        [MC_ALL_TO_ALL_V] = {"all_to_all_v", .per_peer = true, .collects = true, .variable = true},
        [MC_GATHER_V] = {"gather_v", .to_root = true, .collects = true, .variable = true},
        [MC_SCATTER_V] = {"scatter_v", .from_root = true, .per_peer = true, .variable = true},
        [MC_SPLIT] = {"split", .collects = true},
        [MC_WINDOW_CREATE] = {"window_create", .collects = true},
        [MC_WINDOW_FREE] = {"window_free", .collects = true},
        [MC_COALESCED] = {"coalesced", .collects = true},
        [MC_COALESCED_V] = {"coalesced", .per_peer = true, .collects = true, .variable = true},
        [MC_ATTACH] = {"attach_device", .collects = true},
        [MC_RESHARD] = {"reshard", .collects = true},
        [MC_PUBLISH] = {"publish", .collects = true},
        [MC_PULL] = {"pull", .collects = true},
        [MC_SAVE] = {"save", .collects = true},
        [MC_LOAD] = {"load", .collects = true},
        [MC_AGREE] = {"agree", .collects = true},
    };
    return kind < sizeof shapes / sizeof *shapes ? shapes[kind] : (mc_shape){.name = "unknown"};
}

/* Whether each pair of ranks has a count of its own. */
static inline bool mc_kind_pairs_counts(unsigned kind) {
    mc_shape shape = mc_shape_of(kind);
    return shape.variable &&
           (shape.from_root || shape.to_root || (shape.per_peer && shape.collects));
}

/* Whether every rank passes the same array of counts. Across hosts, where ranks forward each
 * other's blocks, and on devices, the signature holds that array's sum as its count, and a hash
 * of it as its root. */
static inline bool mc_kind_shares_counts(unsigned kind) {
    return mc_shape_of(kind).variable && !mc_kind_pairs_counts(kind);
}

/* Its signature holds the sum of its calls' counts, and as its root a hash of their signatures. */
static inline bool mc_kind_is_coalesced(unsigned kind) {
    return kind == MC_COALESCED || kind == MC_COALESCED_V;
}

#endif

const char *mc_kind_name(mc_kind kind);

#endif
