/* Reduce-scatter by recursive halving, and all-gather by recursive doubling.
 *
 * A segment holds a piece of every rank's block. In scratch, the pieces are ordered by rail, then
 * corner, host and local rank, so that whatever a stage moves is contiguous. A rank's piece
 * travels in rail (local rank) modulo (rails). */
#include "leaves/schedule/butterfly.h"

typedef struct segment {
    const mc_task *task;
    const mc_topology *topology;
    const mc_cube *cube;
    const mc_blocks *blocks; /* the buffer with a block for each rank */
    mc_round *round;
    size_t index, count;
    size_t equal_piece; /* the bytes of every piece, unless the blocks have spans */
    bool reduces;
    mc_place slot;
} segment;

static bool reduces(const mc_task *task) {
    return task->kind == MC_REDUCE_SCATTER || task->kind == MC_REDUCE_SCATTER_V;
}

static mc_span piece_of_block(const segment *s, mc_span block) {
    if (s->count == 1)
        return block;
    size_t element = s->task->element;
    return mc_piece_of(block, mc_divide_up(block.bytes, s->count * element) * element, s->index);
}

static size_t piece_bytes(const segment *s, int host, int local) {
    if (!s->blocks->spans)
        return s->equal_piece;
    return piece_of_block(s, s->blocks->spans[mc_topology_member(s->topology, host, local)]).bytes;
}

/* This rank's piece, in the buffer that holds only its block. */
static mc_place own_place(const segment *s) {
    mc_span block = {0, mc_block(s->blocks, s->task->rank).bytes};
    return (mc_place){s->reduces ? MC_OUT : MC_IN, piece_of_block(s, block).offset};
}

static size_t host_bytes(const segment *s, int rail, int host) {
    size_t bytes = 0;
    for (int local = rail; local < mc_topology_count(s->topology, host); local += s->cube->rails)
        bytes += piece_bytes(s, host, local);
    return bytes;
}

static size_t corner_bytes(const segment *s, int rail, int first, int end) {
    size_t bytes = 0;
    for (int corner = first; corner < end; corner++) {
        mc_host_range hosts = mc_cube_hosts_at(s->cube, corner);
        for (int host = hosts.first; host < hosts.end; host++)
            bytes += host_bytes(s, rail, host);
    }
    return bytes;
}

static size_t rail_bytes(const segment *s, int rail) {
    if (!s->blocks->spans && s->topology->most == s->cube->rails)
        return (size_t)s->topology->hosts * s->equal_piece;
    return corner_bytes(s, rail, 0, mc_cube_corners(s->cube));
}

static size_t rail_start(const segment *s, int rail) {
    size_t start = 0;
    for (int earlier = 0; earlier < rail; earlier++)
        start += rail_bytes(s, earlier);
    return start;
}

/* The pieces that a rail holds for `host`, which is this rank's host or its twin. */
static mc_span host_span(const segment *s, int rail, size_t start_of_rail, int host) {
    size_t start = start_of_rail + corner_bytes(s, rail, 0, s->cube->corner);
    if (host != mc_cube_hosts_at(s->cube, s->cube->corner).first)
        start += host_bytes(s, rail, host - 1);
    return (mc_span){start, host_bytes(s, rail, host)};
}

static mc_span own_span(const segment *s) {
    const mc_cube *cube = s->cube;
    int rail = cube->local % cube->rails;
    size_t start = host_span(s, rail, rail_start(s, rail), cube->host).offset;
    for (int local = rail; local < cube->local; local += cube->rails)
        start += piece_bytes(s, cube->host, local);
    return (mc_span){start, piece_bytes(s, cube->host, cube->local)};
}

/* Returns where the next host's pieces go. */
static mc_place copy_host(const segment *s, int rail, int host, mc_place packed) {
    for (int local = rail; local < mc_topology_count(s->topology, host); local += s->cube->rails) {
        int rank = mc_topology_member(s->topology, host, local);
        mc_span piece = piece_of_block(s, mc_block(s->blocks, rank));
        if (s->reduces)
            mc_add_copy(s->round, (mc_place){MC_IN, piece.offset}, packed, piece.bytes);
        else if (rank != s->task->rank || !s->task->in_place)
            mc_add_copy(s->round, packed, (mc_place){MC_OUT, piece.offset}, piece.bytes);
        packed.offset += piece.bytes;
    }
    return packed;
}

/* Packs a reduce-scatter's input, or unpacks an all-gather's output. */
static void copy_all(const segment *s) {
    mc_place packed = s->slot;
    for (int rail = 0; rail < s->cube->rails; rail++) {
        for (int corner = 0; corner < mc_cube_corners(s->cube); corner++) {
            mc_host_range hosts = mc_cube_hosts_at(s->cube, corner);
            for (int host = hosts.first; host < hosts.end; host++)
                packed = copy_host(s, rail, host, packed);
        }
    }
}

/* Adds the host step between every member's whole segment and each rail's slice of it. */
static void share_slices(const segment *s) {
    const mc_cube *cube = s->cube;
    if (cube->members == 1)
        return;
    int carriers = cube->rails > 1 ? MC_EVERYONE : 0;
    mc_host_step shape = {.sources = s->reduces ? MC_EVERYONE : carriers,
                          .readers = s->reduces ? carriers : MC_EVERYONE,
                          .per_peer = s->reduces && cube->rails > 1,
                          .reduces = s->reduces};
    mc_host_spans spans = mc_add_host_step(s->round, shape, cube->members, s->slot, s->slot);
    if (!spans.in)
        return;
    mc_span *all = s->reduces ? spans.in : spans.out, *own = s->reduces ? spans.out : spans.in;
    size_t start = 0;
    for (int rail = 0; rail < cube->rails; rail++) {
        all[rail] = (mc_span){start, rail_bytes(s, rail)};
        start += all[rail].bytes;
    }
    if (cube->rail != MC_NOBODY)
        *own = all[cube->rail];
}

/* Adds the host step between each member's own piece and its rail. Both ends are in scratch. */
static void share_pieces(const segment *s) {
    const mc_cube *cube = s->cube;
    if (cube->members == cube->rails)
        return;
    int carriers = cube->rails > 1 ? MC_EVERYONE : 0;
    mc_host_step shape = {.sources = s->reduces ? carriers : MC_EVERYONE,
                          .readers = s->reduces ? MC_EVERYONE : carriers,
                          .per_peer = true};
    mc_host_spans spans = mc_add_host_step(s->round, shape, cube->members, s->slot, s->slot);
    if (!spans.in)
        return;
    mc_span *carried = s->reduces ? spans.in : spans.out, *own = s->reduces ? spans.out : spans.in;
    mc_span piece = own[cube->local % cube->rails] = own_span(s);
    if (cube->rail == MC_NOBODY)
        return;
    for (int local = cube->rail; local < cube->members; local += cube->rails) {
        piece.bytes = piece_bytes(s, cube->host, local);
        carried[local] = piece;
        piece.offset += piece.bytes;
    }
}

static void copy_own(const segment *s) {
    mc_span own = own_span(s);
    mc_place packed = mc_past(s->slot, own.offset);
    if (s->reduces)
        mc_add_copy(s->round, packed, own_place(s), own.bytes);
    else
        mc_add_copy(s->round, own_place(s), packed, own.bytes);
}

static void send(const segment *s, int peer, mc_span span) {
    mc_add_send(s->round, peer, mc_past(s->slot, span.offset), span.bytes);
}

static void take(const segment *s, int peer, bool reduced, bool peer_first, mc_span span) {
    mc_place place = mc_past(s->slot, span.offset);
    if (reduced)
        mc_add_reduce(s->round, peer, peer_first, place, place, span.bytes);
    else
        mc_add_receive(s->round, peer, place, span.bytes);
}

/* Between the two hosts of a pair: the rail's whole slice goes one way, and the pieces of the host
 * that does not represent the pair go the other. */
static void cross_pair(const segment *s, bool inward) {
    const mc_cube *cube = s->cube;
    if (cube->twin == MC_NOBODY || cube->rail == MC_NOBODY)
        return;
    size_t start = rail_start(s, cube->rail);
    mc_span span = inward == s->reduces ? (mc_span){start, rail_bytes(s, cube->rail)}
                                        : host_span(s, cube->rail, start, cube->host | 1);
    int twin = mc_cube_twin(cube, s->topology);
    if (inward == cube->represents)
        take(s, twin, inward && s->reduces, cube->twin < cube->host, span);
    else
        send(s, twin, span);
}

static void cross_level(const segment *s, int level) {
    const mc_cube *cube = s->cube;
    if (!mc_cube_crosses(cube))
        return;
    int rail = cube->rail, bit = mc_cube_bit(cube, level), first = cube->corner & -(2 * bit);
    mc_span low = {rail_start(s, rail) + corner_bytes(s, rail, 0, first),
                   corner_bytes(s, rail, first, first + bit)};
    mc_span high = {low.offset + low.bytes, corner_bytes(s, rail, first + bit, first + 2 * bit)};
    bool is_high = cube->corner & bit, takes_high = is_high == s->reduces;
    int peer = mc_cube_partner(cube, s->topology, level);
    send(s, peer, takes_high ? low : high);
    take(s, peer, s->reduces, is_high, takes_high ? high : low);
}

static void write_stage(const mc_schedule *schedule, const mc_stage *stage, mc_round *round) {
    const mc_task *task = &schedule->task;
    segment s = {.task = task,
                 .topology = task->topology,
                 .cube = &schedule->plan.cube,
                 .blocks = reduces(task) ? &task->in : &task->out,
                 .round = round,
                 .index = stage->segment,
                 .count = schedule->plan.segments,
                 .reduces = reduces(task),
                 .slot = stage->slot};
    s.equal_piece = piece_of_block(&s, mc_block(s.blocks, 0)).bytes;
    switch (stage->phase) {
    case MC_HOST_IN:
        (s.reduces ? copy_all : copy_own)(&s);
        (s.reduces ? share_slices : share_pieces)(&s);
        break;
    case MC_PAIR_IN:
    case MC_PAIR_OUT:
        cross_pair(&s, stage->phase == MC_PAIR_IN);
        break;
    case MC_DOWN:
    case MC_UP:
        cross_level(&s, stage->level);
        break;
    case MC_HOST_OUT:
        (s.reduces ? share_pieces : share_slices)(&s);
        break;
    case MC_UNPACK:
        (s.reduces ? copy_own : copy_all)(&s);
        break;
    }
}

static void plan_packed(mc_schedule *schedule) {
    const mc_task *task = &schedule->task;
    mc_outline *plan = &schedule->plan;
    /* An all-gather may take the levels in any order, and this one unpacks in the fewest copies. */
    mc_cube_init(&plan->cube, task, plan->sizes.bytes > MC_ONE_RAIL_BYTES, false, reduces(task));
    plan->segment_bytes = MC_BUTTERFLY_SEGMENT / mc_max(task->growth, 1);
    plan->segments = mc_max(mc_divide_up(plan->sizes.bytes, plan->segment_bytes), 1);
    /* Each piece is rounded up to a whole element. */
    size_t rounding = (size_t)task->topology->size * task->element;
    plan->slot_bytes = mc_min(plan->sizes.bytes, plan->segment_bytes + rounding);
    unsigned phases = MC_PHASE(MC_HOST_IN) | MC_PHASE(MC_PAIR_IN) | MC_PHASE(MC_PAIR_OUT) |
                      MC_PHASE(reduces(task) ? MC_DOWN : MC_UP) | MC_PHASE(MC_UNPACK);
    mc_butterfly_plan(schedule, phases | (task->topology->most > 1 ? MC_PHASE(MC_HOST_OUT) : 0));
}

static bool next_round(mc_schedule *schedule, mc_round *round) {
    return mc_butterfly_next(schedule, write_stage, round);
}

static bool estimate_packed(const mc_task *task, const mc_sizes *sizes, mc_estimate *estimate) {
    size_t bytes = sizes->bytes;
    *estimate = mc_butterfly_estimate(task, bytes, 1, 2);
    estimate->link_bytes =
        mc_max(bytes - sizes->lightest_host, sizes->heaviest_host * estimate->hops) +
        (mc_cube_pairs(task->topology) ? bytes : 0);
    /* A host's own blocks are among those that it reduces at every level. */
    size_t row = bytes / (size_t)task->topology->hosts, excess = mc_excess_bytes(task, sizes);
    if (reduces(task) && excess)
        estimate->link_bytes = mc_max(estimate->link_bytes, bytes - row + excess * estimate->hops);
    estimate->work_bytes = 2 * bytes;
    return true;
}

const mc_algorithm mc_packed = {"packed", MC_ALL_GATHERS | MC_REDUCE_SCATTERS, estimate_packed,
                                plan_packed, next_round};
