/* A reduce-scatter by a binomial tree for each row, like NCCL's PAT (parallel aggregated trees). It
 * sends as few bytes as mc_slices, but only to a host's partners in the cube. An all-reduce then
 * gathers the rows round a ring.
 *
 * Corner c takes the rows of corner c ^ x for x = 0, 1, 2 and so on. Whenever that completes an
 * aligned run of 2 << l values of x, it sends the sum for the run's middle across level l, and adds
 * what it gets to the sum for the run's start. So only a sum for each level is open at a time. The
 * two hosts of a pair share their corner's rows. */
#include "leaves/schedule/cube.h"
#include "leaves/schedule/pieces.h"

#define LONGEST_PIECE MC_MIB
#define RING_SLOTS 2
#define FEW_HOSTS 16 /* whose connections to all the others cost little */

/* A stage of each x; the levels follow. */
enum {
    IN_HOST,
    IN_PAIR,
    LEVELS
};

/* For each open sum, two by turns, so that a row need not wait for the last to leave. */
static size_t sum_slots(const mc_cube *cube) {
    return 2 * ((size_t)cube->levels + 1) * (cube->pairs ? 2 : 1);
}

static size_t slot_of(const mc_cube *cube, int x, int side) {
    size_t slot = 2 * (size_t)__builtin_popcount((unsigned)x) + (x >> 1 & 1);
    return cube->pairs ? 2 * slot + (size_t)side : slot;
}

/* The host of `corner` that sums the row of `owner`. The parity halves every level's rows. */
static int summing_host(const mc_cube *cube, int corner, int owner) {
    mc_host_range hosts = mc_cube_hosts_at(cube, corner);
    int side =
        owner < 2 * cube->pairs ? owner & 1 : __builtin_parity((unsigned)(owner - cube->pairs));
    return hosts.end - hosts.first == 2 ? hosts.first + side : hosts.first;
}

/* Where a sum is before `level`. */
static mc_row sum_before(const mc_pieces *p, const mc_cube *cube, int owner, size_t slot,
                         int level) {
    if (level == cube->levels && !p->task->growth)
        return (mc_row){owner, MC_OUT, 0};
    return level > 0 || cube->twin != MC_NOBODY ? mc_row_in_slot(owner, slot)
                                                : mc_host_term(p, owner, slot);
}

static void open_rows(const mc_pieces *p, const mc_cube *cube, int x, int stage) {
    mc_host_range owners = mc_cube_hosts_at(cube, cube->corner ^ x);
    for (int owner = owners.first; owner < owners.end; owner++) {
        size_t slot = slot_of(cube, x, owner - owners.first);
        mc_row term = mc_host_term(p, owner, slot);
        if (stage == IN_HOST)
            mc_reduce_in_host(p, owner, slot);
        else if (summing_host(cube, cube->corner, owner) != p->host)
            mc_send_row(p, cube->twin, term);
        else if (cube->twin != MC_NOBODY)
            mc_reduce_row(p, cube->twin, cube->twin < p->host, term, mc_row_in_slot(owner, slot));
    }
}

static void cross_level(const mc_pieces *p, const mc_cube *cube, int x, int level) {
    int partner = cube->corner ^ 1 << level;
    mc_host_range owners = mc_cube_hosts_at(cube, cube->corner ^ x);
    for (int owner = owners.first; owner < owners.end; owner++) {
        if (summing_host(cube, cube->corner, owner) != p->host)
            continue;
        size_t slot = slot_of(cube, x, owner - owners.first);
        int host = summing_host(cube, partner, owner);
        mc_row sum = sum_before(p, cube, owner, slot, level);
        if (x >> level & 1)
            mc_send_row(p, host, sum);
        else
            mc_reduce_row(p, host, host < p->host, sum,
                          sum_before(p, cube, owner, slot, level + 1));
    }
}

/* `major` is the segment. `minor` counts the stages of every x, and then the ring's rounds. */
static bool next_round(mc_schedule *schedule, mc_round *round) {
    const mc_cube *cube = &schedule->plan.cube;
    if (schedule->major == schedule->plan.cut.segments)
        return false;
    mc_pieces p = mc_pieces_of(schedule, schedule->major, round);
    int stages = LEVELS + cube->levels, number = (int)schedule->minor++;
    int x = number / stages, stage = number % stages, level = stage - LEVELS;
    if (x >= mc_cube_corners(cube)) {
        number -= mc_cube_corners(cube) * stages;
        size_t slot = slot_of(cube, 0, cube->twin != MC_NOBODY && cube->twin < p.host);
        mc_gathering ring = {sum_before(&p, cube, p.host, slot, cube->levels), true,
                             sum_slots(cube), 1};
        mc_gather_round(&p, &ring, number);
        if (number == (p.task->kind == MC_ALL_REDUCE ? p.topology->hosts : 1)) {
            schedule->major++;
            schedule->minor = 0;
        }
    } else if (stage < LEVELS) {
        open_rows(&p, cube, x, stage);
    } else if (x >> level & 1) {
        cross_level(&p, cube, x + 1 - (1 << level), level);
        cross_level(&p, cube, x + 1 - (2 << level), level);
    } else {
        schedule->minor = (size_t)(x + 1) * (size_t)stages;
    }
    return true;
}

static bool cut_segments(const mc_task *task, const mc_sizes *sizes, mc_cube *cube, mc_cut *cut) {
    mc_cube_init(cube, task, false, false, false);
    *cut = mc_cut_blocks(task, sizes, task->kind == MC_ALL_REDUCE ? MC_SLICES : MC_RANKS_BLOCKS);
    return mc_cut_pieces(cut, task, 1, LONGEST_PIECE, sum_slots(cube) + RING_SLOTS);
}

static void plan_pat(mc_schedule *schedule) {
    mc_outline *plan = &schedule->plan;
    cut_segments(&schedule->task, &plan->sizes, &plan->cube, &plan->cut);
    schedule->scratch_bytes = mc_slots_bytes(schedule, sum_slots(&plan->cube) + RING_SLOTS);
}

static bool estimate_pat(const mc_task *task, const mc_sizes *sizes, mc_estimate *estimate) {
    mc_cube cube;
    mc_cut cut;
    if (task->topology->hosts == 2 || !cut_segments(task, sizes, &cube, &cut))
        return false;
    size_t hosts = (size_t)task->topology->hosts, row = sizes->bytes / hosts;
    size_t halves = task->kind == MC_ALL_REDUCE ? 2 : 1, rails = (size_t)cut.rails;
    /* A host receives its own row at every level; with pairs, up to one row more than its share. */
    size_t excess = mc_excess_bytes(task, sizes) + (cube.pairs ? row : 0);
    size_t turns = halves * (hosts - 1) * cut.segments;
    /* Its pieces wait for each other, so a late one idles a link. mc_slices is steadier. */
    size_t idle = hosts <= FEW_HOSTS ? halves * sizes->bytes / 4 : 0;
    *estimate = (mc_estimate){
        .hops = halves * (hosts - 1),
        .messages = turns * mc_divide_up(rails, (size_t)task->topology->fewest),
        .host_steps = turns,
        .link_bytes = halves * (sizes->bytes - row) + excess * (size_t)cube.levels + idle,
        .rails = rails,
        .work_bytes = (sizes->bytes - row) / rails};
    return true;
}

const mc_algorithm mc_pat = {"pat", MC_KIND(ALL_REDUCE) | MC_REDUCE_SCATTERS, estimate_pat,
                             plan_pat, next_round};
