/* Every host sends each other host its term for that host's row, and the owner combines the terms
 * in the promised tree. Then the owners send out the results. For any count of hosts, that moves as
 * few bytes as a ring, in one hop for each half.
 *
 * mc_slices cuts a vector among the hosts; a root's host gets no slice, since all the results must
 * enter it. In mc_direct every host that wants the result owns the whole vector, which saves the
 * second half. mc_ring is the all-gather alone, between neighbours.
 *
 * A pass reduces one segment and gathers the one before, in the same rounds. */
#include "leaves/schedule/cube.h"
#include "leaves/schedule/pieces.h"

#define LONGEST_PIECE MC_MIB
#define LONGEST_PIECE_OF_TWO (4 * MC_MIB) /* two hosts have no turns to take */

static bool reduces(const mc_task *task) {
    return mc_shape_of(task->kind).reduces;
}

/* ---- Scratch: the terms that arrive, for two segments; then this host's terms for others; then
 * the gathered rows. ---- */

static bool needs_no_scratch(const mc_task *task) {
    return !reduces(task) || (task->topology->size == 2 && !task->growth);
}

/* Of the last two parts, those that some rank needs. */
static size_t staging_parts(const mc_task *task) {
    bool shares = task->topology->most > 1;
    return (size_t)(shares || task->growth) + (task->growth || (shares && task->kind == MC_REDUCE));
}

static size_t term_slots(const mc_task *task, const mc_cut *cut) {
    return (size_t)task->topology->hosts * mc_min(cut->segments, 2);
}

/* Of each of those parts: for the turns of two rounds. */
static size_t staging_slots(const mc_task *task, size_t width) {
    return mc_min(2 * width, (size_t)task->topology->hosts - 1);
}

/* A row that is longer than the others holds them up on its way round a ring. */
static size_t ring_fill_bytes(const mc_task *task, const mc_sizes *sizes) {
    return mc_excess_bytes(task, sizes) * ((size_t)task->topology->hosts - 2);
}

static bool cut_segments(const mc_task *task, const mc_sizes *sizes, const mc_algorithm *algorithm,
                         mc_cut *cut) {
    bool direct = algorithm == &mc_direct;
    size_t hosts = (size_t)task->topology->hosts, segments = 1;
    mc_ownership ownership = MC_RANKS_BLOCKS;
    if (task->kind == MC_ALL_REDUCE)
        ownership = direct ? MC_WHOLE : MC_SLICES;
    else if (task->kind == MC_REDUCE)
        ownership = direct ? MC_WHOLE_AT_ROOT : MC_SLICES_BUT_ROOT;
    *cut = mc_cut_blocks(task, sizes, ownership);
    if (ownership == MC_SLICES_BUT_ROOT)
        segments = mc_pipeline_segments(task->topology, sizes->bytes, hosts);
    if (algorithm == &mc_ring)
        segments = mc_pipeline_segments(task->topology, ring_fill_bytes(task, sizes), hosts - 1);
    if (needs_no_scratch(task))
        return mc_cut_pieces(cut, task, segments, hosts == 2 ? LONGEST_PIECE_OF_TWO : LONGEST_PIECE,
                             0);
    size_t slots = 2 * hosts + staging_parts(task) * staging_slots(task, MC_BATCH);
    return mc_cut_pieces(cut, task, segments, LONGEST_PIECE, slots);
}

static void plan_slices(mc_schedule *schedule) {
    const mc_task *task = &schedule->task;
    mc_outline *plan = &schedule->plan;
    mc_cut *cut = &plan->cut;
    cut_segments(task, &plan->sizes, schedule->algorithm, cut);
    mc_cube_init(&plan->cube, task, false, false, false);
    /* As many turns as possible share a round. With one piece under way, a host that falls out of
     * step halves the rate for good: its piece waits behind another while its link is idle. */
    size_t width = (size_t)task->topology->hosts - 1;
    size_t parts = needs_no_scratch(task) ? 0 : staging_parts(task);
    if (parts && term_slots(task, cut) + parts * staging_slots(task, width) > cut->most_slots)
        width = MC_BATCH;
    plan->width = schedule->algorithm == &mc_ring ? 1 : (int)width;
    int turn_rounds = (task->topology->hosts - 2) / plan->width + 1;
    plan->stages = 1 + turn_rounds + plan->cube.levels + 1;
    if (!needs_no_scratch(task))
        schedule->scratch_bytes = mc_slots_bytes(
            schedule, term_slots(task, cut) + parts * staging_slots(task, (size_t)plan->width));
}

/* ---- Reducing a segment ---- */

/* Where the term of `host` for this host's row goes, and then the sums that start with it. Those
 * that include this host's own term stay in its slot. */
static mc_row term_of(const mc_pieces *p, int host) {
    return mc_row_in_slot(p->host, p->segment % 2 * (size_t)p->topology->hosts + (size_t)host);
}

static mc_row result_of(const mc_pieces *p) {
    const mc_task *task = p->task;
    if (task->growth || (task->kind == MC_REDUCE && task->rank != task->root))
        return term_of(p, p->host);
    return (mc_row){p->host, reduces(task) ? MC_OUT : MC_IN, 0};
}

/* This host's term for the host `turn` before it. */
static mc_row given_at(const mc_pieces *p, const mc_outline *plan, int turn) {
    int owner = (p->host + p->topology->hosts - turn) % p->topology->hosts;
    size_t first = term_slots(p->task, p->cut);
    if (p->cut->ownership == MC_WHOLE) /* the same for all */
        return mc_host_term(p, owner, first + p->segment % 2);
    if (turn == 0)
        return mc_host_term(p, owner, term_of(p, p->host).slot);
    return mc_host_term(p, owner, first + (size_t)((turn - 1) % (2 * plan->width)));
}

/* The host whose term the tree first combines with this host's, unless that is a sum. */
static int sibling_of(const mc_cube *cube) {
    if (cube->twin != MC_NOBODY)
        return cube->twin;
    mc_host_range hosts = mc_cube_hosts_at(cube, cube->corner ^ 1);
    return hosts.end - hosts.first == 1 ? hosts.first : MC_NOBODY;
}

static void prepare_turn(const mc_pieces *p, const mc_outline *plan, int turn) {
    mc_row row = given_at(p, plan, turn);
    if (turn == 0 || p->cut->ownership != MC_WHOLE)
        mc_reduce_in_host(p, row.owner, row.slot);
}

static void take_turn(const mc_pieces *p, const mc_outline *plan, int turn) {
    int source = (p->host + turn) % p->topology->hosts;
    mc_row given = given_at(p, plan, turn);
    mc_send_row(p, given.owner, given);
    if (source == sibling_of(&plan->cube))
        mc_reduce_row(p, source, source < p->host, given_at(p, plan, 0),
                      p->topology->hosts == 2 ? result_of(p) : term_of(p, p->host));
    else
        mc_receive_row(p, source, term_of(p, source));
}

/* Combines the sum of the hosts from `first` with that of the hosts from `middle` to `end`. */
static void combine(const mc_pieces *p, const mc_outline *plan, int first, int middle, int end) {
    bool has_own = p->host >= first && p->host < end, own_right = has_own && p->host >= middle;
    if (has_own && end - first == 2)
        return; /* done as the sibling's term arrived */
    mc_row kept = term_of(p, has_own ? p->host : first);
    bool own_alone = has_own && (own_right ? end - middle : middle - first) == 1;
    mc_combine_rows(p, term_of(p, own_right ? first : middle), own_right,
                    own_alone ? given_at(p, plan, 0) : kept,
                    end - first == p->topology->hosts ? result_of(p) : kept);
}

/* Level 0 is that of the pairs. */
static void combine_level(const mc_pieces *p, const mc_outline *plan, int level) {
    const mc_cube *cube = &plan->cube;
    for (int pair = 0; level == 0 && pair < cube->pairs; pair++)
        combine(p, plan, 2 * pair, 2 * pair + 1, 2 * pair + 2);
    for (int corner = 0, step = 1 << level; level && corner < mc_cube_corners(cube); corner += step)
        combine(p, plan, mc_cube_hosts_at(cube, corner).first,
                mc_cube_hosts_at(cube, corner + step / 2).first,
                mc_cube_hosts_at(cube, corner + step - 1).end);
}

/* A round prepares the turns of the next. After the last turn come the levels. */
static void reduce_round(const mc_pieces *p, const mc_outline *plan, int number) {
    int hosts = p->topology->hosts, first = number * plan->width + 1;
    for (int turn = number ? first : 0; turn < first + plan->width && turn < hosts; turn++)
        prepare_turn(p, plan, turn);
    for (int turn = first - plan->width; number && turn < first && turn < hosts; turn++)
        take_turn(p, plan, turn);
    int level = number - (plan->stages - 1 - plan->cube.levels);
    if (level >= 0)
        combine_level(p, plan, level);
}

/* `major` is the pass, and `minor` its round. */
static bool next_round(mc_schedule *schedule, mc_round *round) {
    const mc_outline *plan = &schedule->plan;
    size_t pass = schedule->major, lag = reduces(&schedule->task);
    if (pass == plan->cut.segments + lag)
        return false;
    if (lag && pass < plan->cut.segments) {
        mc_pieces p = mc_pieces_of(schedule, pass, round);
        reduce_round(&p, plan, (int)schedule->minor);
    }
    if (pass >= lag) {
        mc_pieces p = mc_pieces_of(schedule, pass - lag, round);
        mc_gathering gather = {.own = result_of(&p),
                               .ring = schedule->algorithm == &mc_ring,
                               .slot = term_slots(p.task, p.cut) +
                                       staging_slots(p.task, (size_t)plan->width),
                               .width = plan->width};
        mc_gather_round(&p, &gather, (int)schedule->minor - 1);
    }
    if (++schedule->minor == (size_t)plan->stages) {
        schedule->major++;
        schedule->minor = 0;
    }
    return true;
}

/* ---- Costs ---- */

/* Of one half, with a turn for each other host. */
static mc_estimate estimate_turns(const mc_task *task, const mc_cut *cut, size_t link_bytes) {
    const mc_topology *topology = task->topology;
    size_t turns = cut->segments * (size_t)(topology->hosts - 1), rails = (size_t)cut->rails;
    /* Terms that are combined after they arrive are read once more. */
    bool combines = reduces(task) && topology->hosts > 2;
    return (mc_estimate){.hops = 1,
                         .messages = turns * mc_divide_up(rails, (size_t)topology->fewest),
                         .host_steps = turns + cut->segments,
                         .link_bytes = link_bytes,
                         .rails = rails,
                         .work_bytes = link_bytes / rails * (reduces(task) + (size_t)combines),
                         .changes_peers = topology->hosts > 2};
}

static bool estimate_direct(const mc_task *task, const mc_sizes *sizes, mc_estimate *estimate) {
    int hosts = task->topology->hosts;
    mc_cut cut;
    if (hosts == 2 || hosts > MC_MOST_DIRECT_HOSTS || !cut_segments(task, sizes, &mc_direct, &cut))
        return false;
    *estimate = estimate_turns(task, &cut, sizes->bytes * (size_t)(hosts - 1));
    if (reduces(task))
        estimate->host_steps = 2 * cut.segments;
    if (task->kind == MC_REDUCE)
        estimate->all_messages = estimate->messages * estimate->rails;
    estimate->is_one_way = task->kind == MC_REDUCE;
    return true;
}

static bool estimate_slices(const mc_task *task, const mc_sizes *sizes, mc_estimate *estimate) {
    size_t hosts = (size_t)task->topology->hosts, bytes = sizes->bytes;
    mc_cut cut;
    if ((task->kind == MC_REDUCE && hosts == 2) || hosts > MC_MOST_DIRECT_HOSTS ||
        !cut_segments(task, sizes, &mc_slices, &cut))
        return false;
    if (cut.ownership == MC_RANKS_BLOCKS) {
        *estimate = estimate_turns(
            task, &cut, mc_max(bytes - sizes->lightest_host, sizes->heaviest_host * (hosts - 1)));
        return true;
    }
    bool rooted = task->kind == MC_REDUCE;
    *estimate = estimate_turns(task, &cut, rooted ? bytes : bytes - bytes / hosts);
    estimate->hops = 2;
    estimate->all_messages = rooted ? mc_all_messages(task->topology, estimate) : 0;
    estimate->messages += rooted ? hosts - 1 : estimate->messages;
    estimate->host_steps *= 2;
    estimate->link_bytes += rooted ? bytes / cut.segments : estimate->link_bytes;
    return true;
}

static bool estimate_ring(const mc_task *task, const mc_sizes *sizes, mc_estimate *estimate) {
    mc_cut cut;
    cut_segments(task, sizes, &mc_ring, &cut);
    *estimate = estimate_turns(task, &cut, sizes->bytes - sizes->lightest_host);
    estimate->hops = (size_t)task->topology->hosts - 1;
    estimate->changes_peers = false;
    estimate->link_bytes += ring_fill_bytes(task, sizes) / cut.segments;
    return true;
}

const mc_algorithm mc_direct = {"direct", MC_KIND(BARRIER) | MC_KIND(ALL_REDUCE) | MC_KIND(REDUCE),
                                estimate_direct, plan_slices, next_round};
const mc_algorithm mc_slices = {
    "slices", MC_KIND(ALL_REDUCE) | MC_KIND(REDUCE) | MC_ALL_GATHERS | MC_REDUCE_SCATTERS,
    estimate_slices, plan_slices, next_round};
const mc_algorithm mc_ring = {"ring", MC_ALL_GATHERS, estimate_ring, plan_slices, next_round};
