/* A long reduce among many hosts: a pipeline of binomial trees, one for each segment. The segment's
 * number says which of two hosts keeps their sum, so over a period every host receives as much as
 * it sends. The root's side of the tree keeps none, since all the results must enter the root's
 * host. Each segment is one stage behind the one before.
 *
 * A reduce-scatter is such a reduce to each host in turn. No link then carries more than the
 * buffer, however unequal the hosts or the blocks are. */
#include "leaves/schedule/cube.h"
#include "leaves/schedule/pieces.h"

#define LONGEST_PIECE MC_MIB
/* Corners that take turns to keep the whole sum, and so connect to the root. Each level above them
 * adds only that share of the buffer to a link. */
#define MOST_KEEPERS 128

/* Before the stages of the levels, and counting from the last of them. */
enum {
    IN_HOST,
    IN_PAIR,
    LEVELS
};
enum {
    TO_ROOT_HOST,
    TO_ROOT,
    FINISH,
    LAST_STAGES
};

static int stages_of(const mc_cube *cube) {
    return LEVELS + cube->levels + LAST_STAGES;
}

static size_t roots_of(const mc_task *task) {
    return task->kind == MC_REDUCE ? 1 : (size_t)task->topology->hosts;
}

/* The host that keeps the sum of `corners` corners, from `first` on. */
static int keeper_of(const mc_pieces *p, const mc_cube *cube, int first, int corners) {
    int root = mc_cube_corner_of(cube, p->root_host);
    if (corners > 1 && (root & -corners) == first) {
        corners /= 2;
        first = (root & -corners) ^ corners;
    }
    /* Rows that end within a period do not all load the same keepers. */
    size_t number = p->segment + (size_t)p->root_host;
    size_t turn = (cube->pairs ? number / 2 : number) % MOST_KEEPERS;
    mc_host_range hosts = mc_cube_hosts_at(cube, first + (int)(turn % (size_t)corners));
    if (hosts.end - hosts.first == 1)
        return hosts.first;
    return hosts.first == (p->root_host & -2) ? p->root_host ^ 1 : hosts.first + (int)(number % 2);
}

static void join(const mc_pieces *p, int keeper, int left, int right, mc_row own, mc_row sum) {
    if (p->host == keeper)
        mc_reduce_row(p, left + right - keeper, keeper == right, own, sum);
    else if (p->host == left || p->host == right)
        mc_send_row(p, keeper, own);
}

static void deliver(const mc_pieces *p, const mc_cube *cube, int stage, mc_row sum) {
    int keeper = keeper_of(p, cube, 0, mc_cube_corners(cube));
    if (stage == TO_ROOT_HOST && p->host == keeper)
        mc_send_row(p, p->root_host, sum);
    if (p->host != p->root_host)
        return;
    bool scatters = p->task->kind != MC_REDUCE;
    if ((scatters || p->task->rank == p->task->root) && !p->task->growth)
        sum.buffer = MC_OUT;
    if (stage == TO_ROOT_HOST)
        mc_receive_row(p, keeper, sum);
    else if (stage == FINISH)
        mc_finish_row(p, sum);
    else if (!scatters)
        mc_share_in_host(p, sum, sum, MC_EVERYONE, cube->root_local);
}

static void write_stage(const mc_pieces *p, const mc_cube *cube, int stage, size_t slot) {
    mc_row sum = mc_row_in_slot(p->root_host, slot);
    mc_row term = mc_host_term(p, sum.owner, sum.slot);
    int level = stage - LEVELS;
    if (stage == IN_HOST) {
        mc_reduce_in_host(p, sum.owner, sum.slot);
    } else if (stage == IN_PAIR) {
        if (cube->twin != MC_NOBODY)
            join(p, keeper_of(p, cube, cube->corner, 1), p->host & -2, p->host | 1, term, sum);
    } else if (level < cube->levels) {
        int half = 1 << level, first = cube->corner & -(2 * half);
        join(p, keeper_of(p, cube, first, 2 * half), keeper_of(p, cube, first, half),
             keeper_of(p, cube, first + half, half), level || cube->twin != MC_NOBODY ? sum : term,
             sum);
    } else {
        deliver(p, cube, level - cube->levels, sum);
    }
}

/* Every segment has a tree for each root. Tree `major` begins in this round; the oldest goes first.
 */
static bool next_round(mc_schedule *schedule, mc_round *round) {
    const mc_outline *plan = &schedule->plan;
    size_t number = schedule->major, stages = (size_t)stages_of(&plan->cube);
    size_t roots = roots_of(&schedule->task), trees = plan->cut.segments * roots;
    if (number + 1 == trees + stages)
        return false;
    schedule->major++;
    for (size_t tree = number < stages ? 0 : number + 1 - stages; tree <= number && tree < trees;
         tree++) {
        mc_pieces p = mc_pieces_of(schedule, tree / roots, round);
        if (p.root_host == MC_NOBODY)
            p.root_host = (int)(tree % roots);
        write_stage(&p, &plan->cube, (int)(number - tree), tree % stages);
    }
    return true;
}

static bool cut_segments(const mc_task *task, const mc_sizes *sizes, mc_cube *cube, mc_cut *cut) {
    bool rooted = task->kind == MC_REDUCE;
    mc_cube_init(cube, task, false, rooted, false);
    *cut = mc_cut_blocks(task, sizes, rooted ? MC_WHOLE_AT_ROOT : MC_RANKS_BLOCKS);
    size_t stages = (size_t)stages_of(cube);
    size_t period = mc_min((size_t)mc_cube_corners(cube) / 2, MOST_KEEPERS) * (cube->pairs ? 2 : 1);
    size_t segments = mc_pipeline_segments(task->topology, sizes->bytes * stages, 1);
    if (!rooted)
        segments = sizes->heaviest_host / (sizes->bytes / segments + 1);
    return mc_cut_pieces(cut, task, segments, LONGEST_PIECE, stages) &&
           mc_cut_pieces(cut, task, mc_round_up(cut->segments, period), LONGEST_PIECE, stages);
}

static void plan_rotation(mc_schedule *schedule) {
    mc_outline *plan = &schedule->plan;
    cut_segments(&schedule->task, &plan->sizes, &plan->cube, &plan->cut);
    schedule->scratch_bytes = mc_slots_bytes(schedule, (size_t)stages_of(&plan->cube));
}

static bool estimate_rotation(const mc_task *task, const mc_sizes *sizes, mc_estimate *estimate) {
    mc_cube cube;
    mc_cut cut;
    if (task->topology->hosts == 2 || !cut_segments(task, sizes, &cube, &cut))
        return false;
    size_t hops = (size_t)cube.levels + 1 + (cube.pairs > 0), rails = (size_t)cut.rails;
    size_t trees = cut.segments * roots_of(task);
    *estimate = (mc_estimate){.hops = hops,
                              .messages = trees + hops,
                              .all_messages = trees * (size_t)task->topology->hosts * rails,
                              .host_steps = 2 * trees,
                              .link_bytes = sizes->bytes + hops * cut.piece_bytes * rails,
                              .rails = rails,
                              .work_bytes = sizes->bytes / rails};
    return true;
}

const mc_algorithm mc_rotation = {"rotation", MC_KIND(REDUCE) | MC_REDUCE_SCATTERS,
                                  estimate_rotation, plan_rotation, next_round};
