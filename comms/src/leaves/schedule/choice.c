/* Which algorithm runs a call. All give the same bits, so the table is only about speed. */
#include "leaves/schedule/algorithm.h"

#define KIND(name) (1U << MC_##name)
#define ALL_REDUCES (KIND(BARRIER) | KIND(ALL_REDUCE))
#define ROOTED (KIND(REDUCE) | KIND(BROADCAST))
#define ALL_GATHERS (KIND(ALL_GATHER) | KIND(ALL_GATHER_V))
#define REDUCE_SCATTERS (KIND(REDUCE_SCATTER) | KIND(REDUCE_SCATTER_V))
#define GATHER_OR_SCATTER (KIND(GATHER) | KIND(SCATTER))
#define VARIABLE_PAIRS (KIND(ALL_TO_ALL_V) | KIND(GATHER_V) | KIND(SCATTER_V))
#define ANY_SIZE SIZE_MAX

const mc_choice mc_choices[] = {
    {ALL_REDUCES | ROOTED, MC_ALWAYS, 16 * MC_KIB, &mc_tree, false, MC_MIB},
    /* With only two corners, halving saves no bytes on the network: only half of an all-reduce's
     * arithmetic. */
    {ALL_REDUCES, MC_TWO_CORNERS, 512 * MC_KIB, &mc_tree, true, MC_MIB},
    {ROOTED, MC_TWO_CORNERS, ANY_SIZE, &mc_tree, true, MC_MIB},
    {ALL_REDUCES | ROOTED, MC_ALWAYS, ANY_SIZE, &mc_halving, true, MC_MIB},

    {REDUCE_SCATTERS, MC_TWO_RANKS, ANY_SIZE, &mc_swap, false, 0},
    {ALL_GATHERS, MC_FEW_LONE_RANKS, ANY_SIZE, &mc_pairwise, false, 0},
    {ALL_GATHERS | REDUCE_SCATTERS, MC_ALWAYS, 16 * MC_KIB, &mc_packed, false, MC_MIB},
    {ALL_GATHERS | REDUCE_SCATTERS, MC_ALWAYS, ANY_SIZE, &mc_packed, true, MC_MIB},

    {KIND(ALL_TO_ALL), MC_MANY_SMALL_PEERS, 512, &mc_bruck, false, 0},
    {GATHER_OR_SCATTER, MC_MANY_SMALL_PEERS, 4 * MC_KIB, &mc_binomial, false, 0},
    {KIND(ALL_TO_ALL) | GATHER_OR_SCATTER | VARIABLE_PAIRS, MC_ALWAYS, ANY_SIZE, &mc_pairwise,
     false, 2 * MC_MIB},
};

const size_t mc_choice_count = sizeof mc_choices / sizeof *mc_choices;

static size_t total_bytes(const mc_blocks *blocks, int ranks) {
    if (!blocks->spans)
        return blocks->extent;
    size_t total = 0;
    for (int rank = 0; rank < ranks; rank++)
        total += blocks->spans[rank].bytes;
    return total;
}

/* The size to choose by. It may use only what all ranks know, so that they choose alike. */
static size_t agreed_bytes(const mc_task *task) {
    unsigned kind = 1U << task->kind;
    if (kind & VARIABLE_PAIRS)
        return 0;
    if (kind & (KIND(ALL_TO_ALL) | GATHER_OR_SCATTER))
        return mc_block(&task->in, 0).bytes;
    return total_bytes(kind & ALL_GATHERS ? &task->out : &task->in, task->topology->size);
}

static bool holds(mc_condition condition, const mc_task *task, size_t bytes) {
    const mc_topology *topology = task->topology;
    switch (condition) {
    case MC_TWO_RANKS:
        return topology->size == 2 && !task->growth;
    case MC_TWO_CORNERS:
        return topology->hosts < 4;
    case MC_FEW_LONE_RANKS:
        return topology->most == 1 && topology->size <= MC_BATCH;
    case MC_MANY_SMALL_PEERS:
        return topology->size - topology->fewest > MC_BATCH &&
               2 * bytes * (size_t)topology->size <= MC_MAX_SCRATCH;
    default:
        return true;
    }
}

const mc_choice *mc_choose(const mc_task *task, size_t *bytes) {
    *bytes = agreed_bytes(task);
    const mc_choice *row = mc_choices;
    while (!(row->kinds & 1U << task->kind) || *bytes > row->most_bytes ||
           !holds(row->condition, task, *bytes))
        row++;
    return row;
}
