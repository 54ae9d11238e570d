/* All-reduce, reduce, broadcast and barrier: the butterflies over one vector.
 *
 * mc_tree sends a rail's whole slice at each level: recursive doubling, or a binomial tree to or
 * from the root. mc_halving sends half as much at each level down, and collects the parts on the
 * way up: twice the rounds, but each byte crosses about twice however many hosts there are. */
#include "leaves/schedule/butterfly.h"

/* One segment on one rank. Its spans are relative to any of the places. */
typedef struct segment {
    const mc_task *task;
    const mc_cube *cube;
    mc_round *round;
    size_t bytes;
    bool halves, exchanges;
    mc_place in, out;
    mc_place work;  /* where the result forms: `out` if possible */
    mc_place spare; /* an exchange cannot reduce into its send buffer, so it alternates */
} segment;

static bool is_rooted(const mc_task *task) {
    return task->kind == MC_REDUCE || task->kind == MC_BROADCAST;
}

static bool gets_result(const mc_task *task) {
    return task->kind != MC_REDUCE || task->rank == task->root;
}

static bool works_in_scratch(const mc_task *task) {
    return task->growth || !gets_result(task);
}

static bool halves(const mc_schedule *schedule) {
    return schedule->algorithm == &mc_halving;
}

static bool exchanges(const mc_schedule *schedule) {
    return !halves(schedule) && !is_rooted(&schedule->task);
}

/* What `corners` corners of a rail, from `first` on, are left with after halving. */
static mc_span share_of(const segment *s, int rail, int first, int corners) {
    size_t parts = (size_t)s->cube->rails << s->cube->levels;
    if ((size_t)corners == parts)
        return (mc_span){0, s->bytes};
    size_t element = s->task->element, elements = s->bytes / element;
    size_t part = ((size_t)rail << s->cube->levels) + (size_t)first;
    size_t start = elements * part / parts, end = elements * (part + (size_t)corners) / parts;
    return (mc_span){start * element, (end - start) * element};
}

static mc_span slice_of(const segment *s, int rail) {
    return rail == MC_NOBODY ? (mc_span){0, 0} : share_of(s, rail, 0, mc_cube_corners(s->cube));
}

/* The span that `corner` is responsible for after `level`, on the way down. */
static mc_span kept_by(const segment *s, int corner, int level) {
    int bit = mc_cube_bit(s->cube, level);
    return s->halves ? share_of(s, s->cube->rail, corner & -bit, bit) : slice_of(s, s->cube->rail);
}

/* Where the reduction of `level` goes. Level -1 is all that comes before the first. */
static mc_place target_of(const segment *s, int level) {
    return s->exchanges && (s->cube->levels - level) % 2 == 0 ? s->spare : s->work;
}

static mc_place host_value(const segment *s) {
    return s->cube->members > 1 || s->task->growth ? target_of(s, -1) : s->in;
}

static mc_place value_before(const segment *s, int level) {
    return level > 0 || s->cube->twin != MC_NOBODY ? target_of(s, level - 1) : host_value(s);
}

static mc_place result(const segment *s) {
    return s->task->kind == MC_BROADCAST && s->task->rank == s->task->root ? s->in : s->work;
}

static int carrier(const segment *s, int rail) {
    return mc_cube_carrier(s->cube, s->task->topology, s->cube->host, rail);
}

static void send(const segment *s, int peer, mc_place from, mc_span span) {
    mc_add_send(s->round, peer, mc_past(from, span.offset), span.bytes);
}

static void receive(const segment *s, int peer, mc_span span) {
    mc_add_receive(s->round, peer, mc_past(s->work, span.offset), span.bytes);
}

static void reduce(const segment *s, int peer, bool peer_first, mc_place from, mc_place to,
                   mc_span span) {
    if (s->task->kind == MC_BARRIER)
        receive(s, peer, span);
    else
        mc_add_reduce(s->round, peer, peer_first, mc_past(from, span.offset),
                      mc_past(to, span.offset), span.bytes);
}

static void reduce_within_host(const segment *s) {
    const mc_cube *cube = s->cube;
    mc_place from = s->in, to = target_of(s, -1);
    if (s->task->growth) {
        mc_add_copy(s->round, s->in, to, s->bytes);
        from = to;
    }
    if (cube->members == 1)
        return;
    mc_host_step shape = {.sources = MC_EVERYONE,
                          .readers = cube->rails > 1 ? MC_EVERYONE : carrier(s, 0),
                          .per_peer = cube->rails > 1,
                          .reduces = s->task->kind != MC_BARRIER};
    mc_host_spans spans = mc_add_host_step(s->round, shape, cube->members, from, to);
    if (!spans.in)
        return;
    for (int rail = 0; rail < cube->rails; rail++)
        spans.in[shape.per_peer ? carrier(s, rail) : 0] = slice_of(s, rail);
    spans.out[0] = slice_of(s, cube->rail);
}

static void broadcast_within_host(const segment *s) {
    const mc_cube *cube = s->cube;
    if (cube->members == 1) {
        if (!s->task->in_place)
            mc_add_copy(s->round, s->in, s->out, s->bytes);
        return;
    }
    mc_host_step shape = {.sources = cube->root_local, .readers = MC_EVERYONE};
    mc_host_spans spans = mc_add_host_step(s->round, shape, cube->members, result(s), s->out);
    if (!spans.in)
        return;
    spans.out[cube->root_local].bytes = s->bytes;
    if (cube->local == cube->root_local)
        spans.in[0].bytes = s->bytes;
}

static void collect_rails(const segment *s, int readers) {
    const mc_cube *cube = s->cube;
    mc_host_step shape = {.sources = cube->rails > 1 ? MC_EVERYONE : carrier(s, 0),
                          .readers = readers};
    mc_host_spans spans = mc_add_host_step(s->round, shape, cube->members, s->work, s->work);
    if (!spans.in)
        return;
    spans.in[0] = slice_of(s, cube->rail);
    for (int rail = 0; rail < cube->rails && mc_among(readers, cube->local); rail++)
        spans.out[carrier(s, rail)] = slice_of(s, rail);
}

/* If the root is the only rail, it sends to the other hosts before its own. */
static void host_in(const segment *s) {
    if (s->task->kind != MC_BROADCAST)
        reduce_within_host(s);
    else if (s->cube->host == s->cube->root_host && s->cube->rails > 1)
        broadcast_within_host(s);
}

static void host_out(const segment *s) {
    const mc_cube *cube = s->cube;
    bool with_root = cube->host == cube->root_host;
    if (s->task->kind == MC_REDUCE) {
        if (with_root && cube->rails > 1)
            collect_rails(s, cube->root_local);
    } else if (with_root) {
        if (cube->rails == 1)
            broadcast_within_host(s);
    } else if (cube->members > 1) {
        collect_rails(s, MC_EVERYONE);
    }
}

static void cross_pair(const segment *s, bool inward) {
    const mc_cube *cube = s->cube;
    if (cube->twin == MC_NOBODY || cube->rail == MC_NOBODY)
        return;
    int twin = mc_cube_twin(cube, s->task->topology);
    mc_span slice = slice_of(s, cube->rail);
    if (inward != cube->represents)
        send(s, twin, inward ? host_value(s) : result(s), slice);
    else if (inward)
        reduce(s, twin, cube->twin < cube->host, host_value(s), target_of(s, -1), slice);
    else
        receive(s, twin, slice);
}

/* A level, as one corner sees it. */
typedef struct crossing {
    int peer;
    mc_span mine, theirs;
    bool peer_first;
    bool root_side;      /* of the two, this corner is the nearer to the root */
    bool earlier, later; /* the pair is on the root's side of all earlier, or all later, levels */
} crossing;

static crossing crossing_at(const segment *s, int level) {
    const mc_cube *cube = s->cube;
    int bit = mc_cube_bit(cube, level), from_root = cube->corner ^ cube->root_corner;
    return (crossing){.peer = mc_cube_partner(cube, s->task->topology, level),
                      .mine = kept_by(s, cube->corner, level),
                      .theirs = kept_by(s, cube->corner ^ bit, level),
                      .peer_first = cube->corner & bit,
                      .root_side = !(from_root & bit),
                      .earlier = from_root < 2 * bit,
                      .later = !(from_root & (bit - 1))};
}

static void spread_down(const segment *s, int level) {
    crossing c = crossing_at(s, level);
    if (c.later && c.root_side)
        send(s, c.peer, result(s), c.theirs);
    else if (c.later)
        receive(s, c.peer, c.mine);
}

static void reduce_down(const segment *s, int level) {
    crossing c = crossing_at(s, level);
    bool one_way = !s->halves && !s->exchanges;
    if (one_way && !c.earlier)
        return;
    mc_place from = value_before(s, level), to = target_of(s, level);
    if (s->exchanges && s->task->in_place && from.buffer == MC_IN && to.buffer == MC_OUT) {
        mc_add_copy(s->round, from, s->spare, s->bytes);
        from = s->spare;
    }
    if (!one_way || !c.root_side)
        send(s, c.peer, from, c.theirs);
    if (!one_way || c.root_side)
        reduce(s, c.peer, c.peer_first, from, to, c.mine);
}

static void collect_up(const segment *s, int level) {
    crossing c = crossing_at(s, level);
    bool sends = true, receives = true;
    if (s->task->kind == MC_REDUCE) {
        sends = c.later && !c.root_side;
        receives = c.later && c.root_side;
    } else if (s->task->kind == MC_BROADCAST && c.later) {
        /* The corner that sent the other half down still has it. */
        sends = c.root_side;
        receives = !c.root_side;
    }
    if (sends)
        send(s, c.peer, result(s), c.mine);
    if (receives)
        receive(s, c.peer, c.theirs);
}

static segment segment_at(const mc_schedule *schedule, const mc_stage *stage, mc_round *round) {
    const mc_outline *plan = &schedule->plan;
    mc_span span =
        mc_piece_of((mc_span){0, plan->sizes.bytes}, plan->segment_bytes, stage->segment);
    mc_place out = {MC_OUT, span.offset};
    bool in_scratch = works_in_scratch(&schedule->task);
    return (segment){.task = &schedule->task,
                     .cube = &plan->cube,
                     .round = round,
                     .bytes = span.bytes,
                     .halves = halves(schedule),
                     .exchanges = exchanges(schedule),
                     .in = {MC_IN, span.offset},
                     .out = out,
                     .work = in_scratch ? stage->slot : out,
                     .spare = mc_past(stage->slot, in_scratch ? plan->segment_bytes : 0)};
}

static void write_stage(const mc_schedule *schedule, const mc_stage *stage, mc_round *round) {
    segment s = segment_at(schedule, stage, round);
    switch (stage->phase) {
    case MC_HOST_IN:
        host_in(&s);
        break;
    case MC_PAIR_IN:
    case MC_PAIR_OUT:
        cross_pair(&s, stage->phase == MC_PAIR_IN);
        break;
    case MC_DOWN:
        if (mc_cube_crosses(s.cube))
            (s.task->kind == MC_BROADCAST ? spread_down : reduce_down)(&s, stage->level);
        break;
    case MC_UP:
        if (mc_cube_crosses(s.cube))
            collect_up(&s, stage->level);
        break;
    case MC_HOST_OUT:
        host_out(&s);
        break;
    case MC_UNPACK:
        if (gets_result(s.task))
            mc_add_copy(round, s.work, s.out, s.bytes);
        break;
    }
}

static unsigned phases_of(const mc_schedule *schedule) {
    const mc_task *task = &schedule->task;
    unsigned phases = MC_PHASE(MC_DOWN);
    if (halves(schedule))
        phases |= MC_PHASE(MC_UP);
    if (task->topology->most > 1)
        phases |= MC_PHASE(MC_HOST_IN) | MC_PHASE(MC_HOST_OUT);
    if (task->growth)
        phases |= MC_PHASE(MC_HOST_IN) | MC_PHASE(MC_UNPACK);
    if (task->kind != MC_REDUCE)
        phases |= MC_PHASE(MC_PAIR_OUT);
    return phases | MC_PHASE(task->kind == MC_BROADCAST ? MC_HOST_OUT : MC_PAIR_IN);
}

/* The same on every rank, so it allows for the scratch that any of them may need. */
static size_t longest_segment(const mc_schedule *schedule) {
    const mc_task *task = &schedule->task;
    size_t vectors = (size_t)(task->growth || task->kind == MC_REDUCE) + exchanges(schedule);
    if (vectors == 0)
        return MC_BUTTERFLY_SEGMENT * (size_t)schedule->plan.cube.rails;
    return MC_BUTTERFLY_SEGMENT / vectors / mc_max(task->growth, 1);
}

static void plan_vector(mc_schedule *schedule) {
    const mc_task *task = &schedule->task;
    mc_outline *plan = &schedule->plan;
    mc_cube_init(&plan->cube, task, plan->sizes.bytes > MC_ONE_RAIL_BYTES, is_rooted(task), true);
    size_t longest = longest_segment(schedule);
    plan->segments = 1;
    plan->segment_bytes = plan->sizes.bytes;
    if (plan->sizes.bytes > longest) {
        plan->segments = mc_divide_up(plan->sizes.bytes, longest);
        plan->segment_bytes =
            mc_round_up(mc_divide_up(plan->sizes.bytes, plan->segments), task->element);
    }
    bool straight = task->topology->size == 2 && !task->in_place && !task->growth;
    size_t vectors = (size_t)works_in_scratch(task) + (exchanges(schedule) && !straight);
    plan->slot_bytes = vectors * plan->segment_bytes;
    mc_butterfly_plan(schedule, phases_of(schedule));
}

static bool next_round(mc_schedule *schedule, mc_round *round) {
    return mc_butterfly_next(schedule, write_stage, round);
}

static bool estimate_tree(const mc_task *task, const mc_sizes *sizes, mc_estimate *estimate) {
    *estimate = mc_butterfly_estimate(task, sizes->bytes, 1, is_rooted(task) ? 1 : 2);
    estimate->link_bytes = estimate->hops * sizes->bytes;
    estimate->is_one_way = is_rooted(task);
    if (is_rooted(task))
        estimate->all_messages = estimate->messages / estimate->hops * estimate->rails *
                                 (size_t)(task->topology->hosts - 1);
    else
        estimate->work_bytes = estimate->link_bytes / estimate->rails;
    return true;
}

static bool estimate_halving(const mc_task *task, const mc_sizes *sizes, mc_estimate *estimate) {
    int pairs = mc_cube_pairs(task->topology);
    size_t bytes = sizes->bytes, pair_hops = is_rooted(task) ? 1 : 2;
    size_t down = bytes - bytes / (size_t)(task->topology->hosts - pairs);
    *estimate = mc_butterfly_estimate(task, bytes, 2, pair_hops);
    estimate->link_bytes = 2 * down + (pairs ? pair_hops * bytes : 0);
    if (task->kind != MC_BROADCAST)
        estimate->work_bytes = down / estimate->rails;
    return true;
}

#define VECTORS (MC_KIND(ALL_REDUCE) | MC_KIND(REDUCE) | MC_KIND(BROADCAST))

const mc_algorithm mc_tree = {"tree", VECTORS | MC_KIND(BARRIER), estimate_tree, plan_vector,
                              next_round};
const mc_algorithm mc_halving = {"halving", VECTORS, estimate_halving, plan_vector, next_round};
