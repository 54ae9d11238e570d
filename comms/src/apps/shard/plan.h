/* The planner: it intersects the target's shards with the source's tiles, for one rank. */
#ifndef MC_APPS_SHARD_PLAN_H
#define MC_APPS_SHARD_PLAN_H

#include "leaves/sharding/sharding.h"

typedef struct mc_planned {
    char *name;
    mc_type type;
    const mc_sharding *from, *to;
    bool keeps_terms; /* each term of `to` comes from the same of `from` */
} mc_planned;

/* What a target shard takes from one tile, for one term. */
typedef struct mc_piece {
    uint32_t array, tile;
    uint32_t source, target; /* indices of shards */
    int from, to;            /* their ranks */
    uint32_t ordinal;        /* of the target, among its rank's shards */
    uint16_t stripe,
        stripes; /* if there are several, an outsider takes each from another replica */
} mc_piece;

typedef struct mc_pieces {
    mc_piece *at;
    size_t count, capacity;
} mc_pieces;

typedef enum mc_piece_list {
    MC_SENDS,    /* by receiver; then, as on its side, by array, target and tile */
    MC_RECEIVES, /* by sender */
    MC_COPIES,   /* within this rank */
    MC_TERMS,    /* of pending reductions, in either direction: by array, tile, ordinal and term */
    MC_PIECE_LISTS
} mc_piece_list;

struct mc_plan {
    int rank, size;
    bool is_outsider; /* its rank is not one of the sources' job */
    uint64_t hosts_hash, hash;
    mc_planned *arrays;
    size_t count;
    mc_pieces lists[MC_PIECE_LISTS];
    size_t degree; /* the most buffers that one step needs, in either direction */
};

static inline mc_box mc_piece_box(const mc_plan *plan, const mc_piece *piece) {
    const mc_planned *array = &plan->arrays[piece->array];
    mc_box box =
        mc_box_within(&array->from->tiles[piece->tile].box, &array->to->shards[piece->target]);
    return piece->stripes > 1 ? mc_box_stripe(&box, piece->stripe, piece->stripes) : box;
}

/* Whether the shard of `to` is a term that is filled with zeros. */
static inline bool mc_is_zero_term(const mc_planned *array, const mc_shard *shard) {
    return shard->term > 0 && !array->keeps_terms && array->to->op == MC_SUM;
}

/* The end of the run of MC_TERMS that take their steps together with piece `first`. */
size_t mc_end_of_sum(const mc_pieces *terms, size_t first);

/* `array "wte"`, or `array 3` */
mc_strbuf mc_array_str(const char *name, size_t index);

/* Whether it was made for this rank, and for this placement of the ranks on hosts. */
bool mc_plan_fits(const mc_plan *plan, const mc_comm *comm);

/* Plans only MC_RECEIVES, array by array, for a reader that is of another job than the `size` ranks
 * that hold the sources. `rank` is its rank in the targets, and `host` is numbered as in `hosts`.
 */
mc_status mc_plan_reads(int rank, int host, size_t turn, int size, const int *hosts,
                        const mc_change *changes, size_t count, mc_plan **plan);

#endif
