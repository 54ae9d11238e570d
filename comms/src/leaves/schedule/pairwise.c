/* Each block goes straight to the rank that wants it: within a host in one host step, and to other
 * hosts by turns. With the ranks in a circle, host by host, all send to the rank some distance
 * ahead, and then to the one as far behind. So no link has more than two senders' worth of data,
 * and an all-to-all in place need only save two pieces for each such pair of turns. Any rank may be
 * in place, so all ranks cut an all-to-all's blocks into pieces.
 *
 * All ranks take their turns in one order, so each may put as many in a round as suits it. */
#include "leaves/schedule/algorithm.h"
#include "leaves/schedule/round.h"

#define SHORTEST_PIECE (64 * MC_KIB)
#define LONGEST_PIECE (MC_MAX_SCRATCH / 4)

static bool is_all_to_all(const mc_task *task) {
    return task->kind == MC_ALL_TO_ALL || task->kind == MC_ALL_TO_ALL_V;
}

static int sources_of(const mc_task *task) {
    return task->kind == MC_SCATTER || task->kind == MC_SCATTER_V ? task->root : MC_EVERYONE;
}

static int readers_of(const mc_task *task) {
    return task->kind == MC_GATHER || task->kind == MC_GATHER_V ? task->root : MC_EVERYONE;
}

static bool gives(const mc_task *task, int source, int reader) {
    return mc_among(sources_of(task), source) && mc_among(readers_of(task), reader);
}

static bool is_rooted(const mc_task *task) {
    return sources_of(task) != readers_of(task);
}

static bool sets_aside(const mc_task *task) {
    return is_all_to_all(task) && task->in_place;
}

static int local_group(const mc_topology *topology, int group) {
    return group == MC_EVERYONE ? group : topology->local_of[group];
}

static void serve_host(const mc_task *task, mc_round *round) {
    const mc_topology *topology = task->topology;
    int rank = task->rank, host = topology->host_of[rank],
        members = mc_topology_count(topology, host);
    if (is_rooted(task) && topology->host_of[task->root] != host)
        return;
    mc_place in = {MC_IN, 0}, out = {MC_OUT, 0};
    if (members == 1) {
        mc_span from = mc_block(&task->in, rank), to = mc_block(&task->out, rank);
        if (!task->in_place)
            mc_add_copy(round, mc_past(in, from.offset), mc_past(out, to.offset), to.bytes);
        return;
    }
    mc_host_step shape = {.sources = local_group(topology, sources_of(task)),
                          .readers = local_group(topology, readers_of(task)),
                          .per_peer = is_all_to_all(task) || sources_of(task) != MC_EVERYONE};
    mc_host_spans spans = mc_add_host_step(round, shape, members, in, out);
    for (int local = 0; spans.in && local < members; local++) {
        int member = mc_topology_member(topology, host, local);
        if (gives(task, rank, member))
            spans.in[shape.per_peer ? local : 0] = mc_block(&task->in, member);
        if (gives(task, member, rank))
            spans.out[local] = mc_block(&task->out, member);
    }
}

/* Even an empty block has a first piece, so that the two ranks compare its length. */
static bool has_piece(const mc_schedule *schedule, mc_span block, size_t index) {
    return index == 0 || index * schedule->plan.segment_bytes < block.bytes;
}

/* The rank `distance` ahead, or MC_NOBODY if it is on this host. */
static int peer_at(const mc_task *task, int distance) {
    const mc_topology *topology = task->topology;
    int host = topology->host_of[task->rank];
    int position = topology->first[host] + topology->local_of[task->rank];
    int peer = topology->members[(position + distance + topology->size) % topology->size];
    return topology->host_of[peer] == host ? MC_NOBODY : peer;
}

/* Whether this rank has piece `index` of a block to send to `peer`, or to receive from it. */
static bool moves(const mc_schedule *schedule, int peer, bool sends, size_t index) {
    const mc_task *task = &schedule->task;
    return peer != MC_NOBODY &&
           (sends ? gives(task, task->rank, peer) : gives(task, peer, task->rank)) &&
           has_piece(schedule, mc_block(sends ? &task->in : &task->out, peer), index);
}

static mc_place aside(const mc_schedule *schedule, size_t turn) {
    return (mc_place){MC_SCRATCH, turn % (size_t)schedule->plan.width * schedule->plan.slot_bytes};
}

static void set_aside(const mc_schedule *schedule, int peer, size_t turn, mc_round *round) {
    if (!moves(schedule, peer, true, schedule->minor))
        return;
    mc_span piece = mc_piece_of(mc_block(&schedule->task.in, peer), schedule->plan.segment_bytes,
                                schedule->minor);
    mc_add_copy(round, (mc_place){MC_IN, piece.offset}, aside(schedule, turn), piece.bytes);
}

/* Adds piece `minor` of a block, if there is one. */
static void move(const mc_schedule *schedule, int peer, bool sends, mc_round *round) {
    const mc_task *task = &schedule->task;
    if (!moves(schedule, peer, sends, schedule->minor))
        return;
    mc_span block = mc_block(sends ? &task->in : &task->out, peer);
    mc_span piece = mc_piece_of(block, schedule->plan.segment_bytes, schedule->minor);
    if (!sends)
        mc_add_receive(round, peer, (mc_place){MC_OUT, piece.offset}, piece.bytes);
    else if (sets_aside(task))
        mc_add_send(round, peer, aside(schedule, schedule->turn), piece.bytes);
    else
        mc_add_send(round, peer, (mc_place){MC_IN, piece.offset}, piece.bytes);
    mc_declare(round, block.bytes);
}

/* `major` + 1 is the distance and `minor` the piece. Even turns send ahead, and odd ones behind. */
static void take_turn(mc_schedule *schedule, mc_round *round) {
    const mc_task *task = &schedule->task;
    int distance = (int)schedule->major + 1;
    bool is_even = schedule->turn % 2 == 0, is_opposite = 2 * distance == task->topology->size;
    int reader = peer_at(task, is_even ? distance : -distance);
    int source = peer_at(task, is_even ? -distance : distance);
    if (is_even && sets_aside(task)) {
        set_aside(schedule, reader, schedule->turn, round);
        set_aside(schedule, is_opposite ? MC_NOBODY : source, schedule->turn + 1, round);
    }
    move(schedule, reader, true, round);
    move(schedule, source, false, round);
    schedule->turn += is_opposite ? 2 : 1;
    if (schedule->turn % 2 == 0) {
        size_t next = schedule->minor + 1;
        bool more = moves(schedule, reader, true, next) || moves(schedule, reader, false, next) ||
                    moves(schedule, source, true, next) || moves(schedule, source, false, next);
        schedule->minor = more ? next : 0;
        schedule->major += !more;
    }
}

static bool next_round(mc_schedule *schedule, mc_round *round) {
    const mc_task *task = &schedule->task;
    const mc_topology *topology = task->topology;
    size_t distances = (size_t)topology->size / 2;
    if (schedule->major == distances)
        return false;
    if (schedule->turn == 0)
        serve_host(task, round);
    if (is_rooted(task) && task->rank != task->root) {
        if (topology->host_of[task->root] != topology->host_of[task->rank])
            move(schedule, task->root, sources_of(task) == MC_EVERYONE, round);
        schedule->major = distances;
        return true;
    }
    size_t end = schedule->turn + (size_t)schedule->plan.width;
    while (schedule->major < distances && schedule->turn < end)
        take_turn(schedule, round);
    return true;
}

/* Short pieces keep the hosts in step, so they are only as long as it takes to make the cost of a
 * message small. Two hosts have no third to collide with. */
static size_t piece_bytes(const mc_topology *topology) {
    size_t worthwhile = mc_message_ns(topology) * topology->link.bytes_per_us / 100;
    if (topology->hosts == 2 || worthwhile > LONGEST_PIECE)
        return LONGEST_PIECE;
    return mc_round_up(worthwhile + 1, SHORTEST_PIECE);
}

static void plan_pairwise(mc_schedule *schedule) {
    const mc_task *task = &schedule->task;
    mc_outline *plan = &schedule->plan;
    plan->segment_bytes = is_all_to_all(task) ? piece_bytes(task->topology) : SIZE_MAX;
    plan->width = MC_BATCH;
    if (!sets_aside(task))
        return;
    size_t longest = task->in.stride;
    for (int rank = 0; task->in.spans && rank < task->topology->size; rank++)
        longest = mc_max(longest, task->in.spans[rank].bytes);
    plan->slot_bytes = mc_min(longest, plan->segment_bytes);
    if (plan->slot_bytes * MC_BATCH > MC_MAX_SCRATCH)
        plan->width = MC_MAX_SCRATCH / LONGEST_PIECE;
    schedule->scratch_bytes = (size_t)plan->width * plan->slot_bytes;
}

static bool estimate_pairwise(const mc_task *task, const mc_sizes *sizes, mc_estimate *estimate) {
    size_t peers = (size_t)(task->topology->size - task->topology->fewest);
    size_t rails = is_rooted(task) ? 1 : (size_t)task->topology->most;
    *estimate = (mc_estimate){.hops = mc_divide_up(peers, MC_BATCH),
                              .messages = peers,
                              .all_messages = is_rooted(task) ? peers : 0,
                              .link_bytes = sizes->bytes * peers * rails,
                              .rails = rails};
    return true;
}

const mc_algorithm mc_pairwise = {"pairwise",
                                  MC_KIND(ALL_TO_ALL) | MC_KIND(GATHER) | MC_KIND(SCATTER) |
                                      MC_KIND(ALL_TO_ALL_V) | MC_KIND(GATHER_V) |
                                      MC_KIND(SCATTER_V),
                                  estimate_pairwise, plan_pairwise, next_round};
