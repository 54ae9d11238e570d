/* Each block goes straight to the rank that wants it: within a host in one host step, and to other
 * hosts a batch of peers at a time. At turn t, rank r is paired with rank t - r, and so that rank
 * with r. Both ends of a pair are thus in the same batch, and an all-to-all in place need only save
 * the pieces that one round overwrites. Any rank may be in place, so all ranks cut an all-to-all's
 * blocks into such pieces. */
#include "leaves/schedule/algorithm.h"
#include "leaves/schedule/round.h"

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

/* Adds piece `minor` in each direction. True if either has more. */
static bool serve_peer(const mc_schedule *schedule, int peer, mc_place *aside, mc_round *round) {
    const mc_task *task = &schedule->task;
    size_t index = schedule->minor, longest = schedule->plan.segment_bytes;
    mc_span given = mc_block(&task->in, peer), taken = mc_block(&task->out, peer);
    bool more = false;
    if (gives(task, task->rank, peer) && has_piece(schedule, given, index)) {
        mc_span piece = mc_piece_of(given, longest, index);
        mc_place from = {MC_IN, piece.offset};
        if (sets_aside(task)) {
            mc_add_copy(round, from, *aside, piece.bytes);
            from = *aside;
            aside->offset += piece.bytes;
        }
        mc_add_send(round, peer, from, piece.bytes);
        mc_declare(round, given.bytes);
        more = has_piece(schedule, given, index + 1);
    }
    if (gives(task, peer, task->rank) && has_piece(schedule, taken, index)) {
        mc_span piece = mc_piece_of(taken, longest, index);
        mc_add_receive(round, peer, (mc_place){MC_OUT, piece.offset}, piece.bytes);
        mc_declare(round, taken.bytes);
        more |= has_piece(schedule, taken, index + 1);
    }
    return more;
}

/* In a gather or a scatter, ranks other than the root have one turn, with the root. */
static bool meets_only_root(const mc_task *task) {
    return is_rooted(task) && task->rank != task->root;
}

/* `major` is the batch's first turn, and `minor` the piece. */
static bool next_round(mc_schedule *schedule, mc_round *round) {
    const mc_task *task = &schedule->task;
    const mc_topology *topology = task->topology;
    int first = (int)schedule->major, turns = meets_only_root(task) ? 1 : topology->size;
    if (first >= turns)
        return false;
    if (first == 0 && schedule->minor == 0)
        serve_host(task, round);
    mc_place aside = {MC_SCRATCH, 0};
    bool more = false;
    for (int turn = first; turn < turns && turn < first + MC_BATCH; turn++) {
        int peer = turn - task->rank + (turn < task->rank ? topology->size : 0);
        if (meets_only_root(task))
            peer = task->root;
        if (topology->host_of[peer] != topology->host_of[task->rank])
            more |= serve_peer(schedule, peer, &aside, round);
    }
    schedule->minor = more ? schedule->minor + 1 : 0;
    schedule->major += more ? 0 : MC_BATCH;
    return true;
}

static void plan_pairwise(mc_schedule *schedule) {
    const mc_task *task = &schedule->task;
    schedule->plan.segment_bytes = SIZE_MAX;
    if (!is_all_to_all(task))
        return;
    size_t peers = mc_min((size_t)(task->topology->size - task->topology->fewest), MC_BATCH);
    size_t longest =
        mc_min(schedule->choice->segment_bytes, MC_MAX_SCRATCH / MC_BATCH * (MC_BATCH / peers));
    schedule->plan.segment_bytes = longest;
    if (sets_aside(task))
        schedule->scratch_bytes = mc_min(peers * longest, task->in.extent);
}

const mc_algorithm mc_pairwise = {"pairwise", plan_pairwise, next_round};
