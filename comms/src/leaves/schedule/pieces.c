#include "leaves/schedule/pieces.h"

/* A longer piece that is only moved goes in parts, so that a ring can forward the first while the
 * rest is on its way. */
#define FORWARDED_BYTES (256 * MC_KIB)

static size_t blocks_of_vector(const mc_topology *topology, const mc_cut *cut) {
    int owners = cut->ownership == MC_SLICES            ? topology->hosts
                 : cut->ownership == MC_SLICES_BUT_ROOT ? topology->hosts - 1
                                                        : 1;
    return (size_t)owners * (size_t)cut->rails;
}

mc_cut mc_cut_blocks(const mc_task *task, const mc_sizes *sizes, mc_ownership ownership) {
    const mc_topology *topology = task->topology;
    mc_cut cut = {
        .ownership = ownership, .rails = topology->most, .block_bytes = sizes->longest_block};
    if (ownership == MC_RANKS_BLOCKS)
        return cut;
    cut.rails = 1;
    size_t worthwhile = sizes->bytes / blocks_of_vector(topology, &cut) / MC_ONE_RAIL_BYTES;
    cut.rails = (int)mc_min(mc_max(worthwhile, 1), (size_t)topology->most);
    cut.elements = sizes->bytes / task->element;
    cut.block_bytes = mc_divide_up(cut.elements, blocks_of_vector(topology, &cut)) * task->element;
    return cut;
}

/* A slot holds the pieces that a rank carries, or all of a row if the rank must convert them. */
static size_t pieces_in_slot(const mc_task *task, const mc_cut *cut, int members) {
    return mc_divide_up((size_t)cut->rails, task->growth ? 1 : (size_t)members);
}

bool mc_cut_pieces(mc_cut *cut, const mc_task *task, size_t segments, size_t longest,
                   size_t slots) {
    size_t room = MC_MAX_SCRATCH / mc_max(task->growth, 1) /
                  pieces_in_slot(task, cut, task->topology->fewest);
    if (slots)
        longest = mc_min(longest, room / slots);
    longest -= longest % task->element;
    if (longest == 0)
        return false;
    cut->segments = mc_max(mc_divide_up(cut->block_bytes, longest), mc_max(segments, 1));
    cut->piece_bytes = mc_round_up(mc_divide_up(cut->block_bytes, cut->segments), task->element);
    cut->most_slots = room / mc_max(cut->piece_bytes, 1);
    return true;
}

mc_pieces mc_pieces_of(const mc_schedule *schedule, size_t segment, mc_round *round) {
    const mc_task *task = &schedule->task;
    const mc_topology *topology = task->topology;
    int host = topology->host_of[task->rank];
    bool rooted = task->kind == MC_REDUCE || task->kind == MC_BROADCAST;
    return (mc_pieces){.task = task,
                       .topology = topology,
                       .cut = &schedule->plan.cut,
                       .round = round,
                       .segment = segment,
                       .host = host,
                       .local = topology->local_of[task->rank],
                       .members = mc_topology_count(topology, host),
                       .root_host = rooted ? topology->host_of[task->root] : MC_NOBODY};
}

static size_t slot_bytes(const mc_pieces *p) {
    return pieces_in_slot(p->task, p->cut, p->members) * p->cut->piece_bytes;
}

size_t mc_slots_bytes(const mc_schedule *schedule, size_t slots) {
    mc_pieces p = mc_pieces_of(schedule, 0, NULL);
    return slots * slot_bytes(&p);
}

/* ---- Pieces ---- */

static int pieces_in_row(const mc_pieces *p, int owner) {
    switch (p->cut->ownership) {
    case MC_RANKS_BLOCKS:
        return mc_topology_count(p->topology, owner);
    case MC_SLICES_BUT_ROOT:
        return owner == p->root_host ? 0 : p->cut->rails;
    case MC_WHOLE_AT_ROOT:
        return owner == p->root_host ? p->cut->rails : 0;
    default:
        return p->cut->rails;
    }
}

static bool scatters(const mc_task *task) {
    return MC_REDUCE_SCATTERS >> task->kind & 1;
}

static mc_span block_of(const mc_pieces *p, int owner, int index) {
    const mc_task *task = p->task;
    const mc_cut *cut = p->cut;
    if (cut->ownership == MC_RANKS_BLOCKS)
        return mc_block(scatters(task) ? &task->in : &task->out,
                        mc_topology_member(p->topology, owner, index));
    int before = cut->ownership == MC_SLICES            ? owner
                 : cut->ownership == MC_SLICES_BUT_ROOT ? owner - (owner > p->root_host)
                                                        : 0;
    size_t blocks = blocks_of_vector(p->topology, cut);
    size_t number = (size_t)before * (size_t)cut->rails + (size_t)index;
    size_t start = cut->elements * number / blocks, end = cut->elements * (number + 1) / blocks;
    return (mc_span){start * task->element, (end - start) * task->element};
}

static mc_span span_of(const mc_pieces *p, mc_row row, int index) {
    mc_span block = block_of(p, row.owner, index);
    if (p->cut->ownership == MC_RANKS_BLOCKS && row.buffer == (scatters(p->task) ? MC_OUT : MC_IN))
        block.offset = 0; /* that buffer holds this block alone */
    mc_span piece = mc_piece_of(block, p->cut->piece_bytes, p->segment);
    if (row.buffer == MC_SCRATCH)
        piece.offset = row.slot * slot_bytes(p) +
                       (size_t)(p->task->growth ? index : index / p->members) * p->cut->piece_bytes;
    return piece;
}

static mc_place place_of(mc_row row, mc_span span) {
    return (mc_place){row.buffer, span.offset};
}

/* Empty pieces travel only in the first segment, where they carry the call's signature. */
static bool travels(const mc_pieces *p, size_t bytes) {
    return bytes || p->segment == 0;
}

/* A rank carries its own block, and a root the first piece of each row. */
static int carrier_of(const mc_pieces *p, int host, int owner, int index) {
    const mc_topology *topology = p->topology;
    int members = mc_topology_count(topology, host);
    if (p->cut->ownership == MC_RANKS_BLOCKS)
        index += (topology->first[owner] - topology->first[host]) % members + members;
    else if (host == p->root_host)
        index += topology->local_of[p->task->root];
    return index % members;
}

/* This rank carries that piece of the row, if there is one, and every `members`-th after it. */
static int first_carried(const mc_pieces *p, int owner) {
    return (p->local - carrier_of(p, p->host, owner, 0) + p->members) % p->members;
}

/* ---- Within a host ---- */

static void copy_piece(const mc_pieces *p, mc_row from, mc_row to, int index) {
    mc_span source = span_of(p, from, index);
    mc_add_copy(p->round, place_of(from, source), place_of(to, span_of(p, to, index)),
                source.bytes);
}

static bool any_travels(const mc_pieces *p, mc_row row, int first, int end) {
    for (int index = first; index < end; index++)
        if (travels(p, span_of(p, row, index).bytes))
            return true;
    return false;
}

static mc_host_spans add_host_step(const mc_pieces *p, mc_host_step shape, mc_row from, mc_row to) {
    return mc_add_host_step(p->round, shape, p->members, (mc_place){from.buffer, 0},
                            (mc_place){to.buffer, 0});
}

mc_row mc_host_term(const mc_pieces *p, int owner, size_t slot) {
    return (mc_row){owner, p->members > 1 || p->task->growth ? MC_SCRATCH : MC_IN, slot};
}

void mc_reduce_in_host(const mc_pieces *p, int owner, size_t slot) {
    mc_row from = {owner, MC_IN, 0}, to = mc_row_in_slot(owner, slot);
    int count = pieces_in_row(p, owner);
    if (p->task->growth) {
        for (int index = 0; index < count; index++)
            copy_piece(p, from, to, index);
        from = to;
    }
    for (int first = 0; p->members > 1 && first < count; first += p->members) {
        int end = first + p->members < count ? first + p->members : count;
        if (!any_travels(p, from, first, end))
            continue;
        bool several = end - first > 1;
        mc_host_step shape = {.sources = MC_EVERYONE,
                              .readers =
                                  several ? MC_EVERYONE : carrier_of(p, p->host, owner, first),
                              .per_peer = several,
                              .reduces = true};
        mc_host_spans spans = add_host_step(p, shape, from, to);
        for (int index = first; spans.in && index < end; index++) {
            int carrier = carrier_of(p, p->host, owner, index);
            spans.in[several ? carrier : 0] = span_of(p, from, index);
            if (carrier == p->local)
                spans.out[0] = span_of(p, to, index);
        }
    }
}

void mc_share_in_host(const mc_pieces *p, mc_row from, mc_row to, int source, int readers) {
    int count = pieces_in_row(p, to.owner), at_once = source == MC_EVERYONE ? p->members : 1;
    for (int first = 0; first < count; first += at_once) {
        int end = first + at_once < count ? first + at_once : count, sources = source;
        if (source == MC_EVERYONE && end - first == 1)
            sources = carrier_of(p, p->host, to.owner, first);
        if (p->members == 1 && from.buffer == MC_IN && !p->task->in_place)
            copy_piece(p, from, to, first);
        if (p->members == 1 || (sources == readers && sources != MC_EVERYONE) ||
            !any_travels(p, to, first, end))
            continue;
        mc_host_step shape = {.sources = sources, .readers = readers};
        mc_host_spans spans = add_host_step(p, shape, from, to);
        for (int index = first; spans.in && index < end; index++) {
            int giver = sources == MC_EVERYONE ? carrier_of(p, p->host, to.owner, index) : sources;
            if (giver == p->local)
                spans.in[0] = span_of(p, from, index);
            if (mc_among(readers, p->local))
                spans.out[giver] = span_of(p, to, index);
        }
    }
}

void mc_finish_row(const mc_pieces *p, mc_row from) {
    const mc_task *task = p->task;
    if (!task->growth || (task->kind == MC_REDUCE && task->rank != task->root))
        return;
    for (int index = 0; index < pieces_in_row(p, from.owner); index++)
        if (!scatters(task) || index == p->local)
            copy_piece(p, from, (mc_row){from.owner, MC_OUT, 0}, index);
}

/* ---- Between hosts ---- */

static int peer_of(const mc_pieces *p, int host, int owner, int index) {
    return mc_topology_member(p->topology, host, carrier_of(p, host, owner, index));
}

static void move_row(const mc_pieces *p, int host, mc_row row, bool sends, size_t longest) {
    int count = pieces_in_row(p, row.owner);
    for (int index = first_carried(p, row.owner); index < count; index += p->members) {
        mc_span piece = span_of(p, row, index);
        size_t parts = mc_max(piece.bytes / longest, travels(p, piece.bytes));
        for (size_t number = 0; number < parts; number++) {
            mc_span part = mc_piece_of(piece, mc_divide_up(piece.bytes, parts), number);
            (sends ? mc_add_send : mc_add_receive)(p->round, peer_of(p, host, row.owner, index),
                                                   place_of(row, part), part.bytes);
        }
    }
}

void mc_send_row(const mc_pieces *p, int host, mc_row from) {
    move_row(p, host, from, true, SIZE_MAX);
}

void mc_receive_row(const mc_pieces *p, int host, mc_row to) {
    move_row(p, host, to, false, SIZE_MAX);
}

void mc_reduce_row(const mc_pieces *p, int host, bool peer_first, mc_row from, mc_row to) {
    int count = pieces_in_row(p, to.owner);
    for (int index = first_carried(p, to.owner); index < count; index += p->members) {
        mc_span own = span_of(p, from, index);
        if (travels(p, own.bytes))
            mc_add_reduce(p->round, peer_of(p, host, to.owner, index), peer_first,
                          place_of(from, own), place_of(to, span_of(p, to, index)), own.bytes);
    }
}

void mc_combine_rows(const mc_pieces *p, mc_row other, bool other_first, mc_row from, mc_row to) {
    int count = pieces_in_row(p, to.owner);
    for (int index = first_carried(p, to.owner); index < count; index += p->members) {
        mc_span own = span_of(p, from, index);
        mc_add_combine(p->round, p->task->rank, place_of(other, span_of(p, other, index)),
                       other_first, place_of(from, own), place_of(to, span_of(p, to, index)),
                       own.bytes);
    }
}

/* ---- The all-gather of a segment ---- */

static bool host_reads(const mc_pieces *p, int host) {
    return p->root_host == MC_NOBODY || host == p->root_host;
}

/* At turn t a host gets the row of the host t after it. So each has one sender at a time. */
static mc_row gathered_at(const mc_pieces *p, const mc_gathering *gather, int turn) {
    if (turn == 0)
        return gather->own;
    bool in_slot = p->task->growth || (p->root_host != MC_NOBODY && p->task->rank != p->task->root);
    return (mc_row){(p->host + turn) % p->topology->hosts, in_slot ? MC_SCRATCH : MC_OUT,
                    gather->slot + (size_t)((turn - 1) % (2 * gather->width))};
}

/* A host's own row is there from the start, as if it had arrived in round -1. */
static void for_turns(const mc_pieces *p, const mc_gathering *gather, int number,
                      void (*take)(const mc_pieces *, const mc_gathering *, int turn)) {
    bool only_own = scatters(p->task) || p->cut->ownership >= MC_WHOLE;
    if (number == -1)
        take(p, gather, 0);
    for (int turn = number * gather->width + 1;
         number >= 0 && !only_own && turn <= (number + 1) * gather->width &&
         turn < p->topology->hosts;
         turn++)
        take(p, gather, turn);
}

static void cross(const mc_pieces *p, const mc_gathering *gather, int turn) {
    int hosts = p->topology->hosts, distance = gather->ring ? 1 : turn;
    int reader = (p->host + hosts - distance) % hosts;
    size_t longest = gather->ring ? FORWARDED_BYTES : SIZE_MAX;
    if (host_reads(p, reader))
        move_row(p, reader, gathered_at(p, gather, turn - distance), true, longest);
    if (host_reads(p, p->host))
        move_row(p, (p->host + distance) % hosts, gathered_at(p, gather, turn), false, longest);
}

static void share(const mc_pieces *p, const mc_gathering *gather, int turn) {
    mc_row from = gathered_at(p, gather, turn), to = from;
    if (from.buffer == MC_IN)
        to.buffer = MC_OUT;
    int readers = p->root_host == MC_NOBODY ? MC_EVERYONE : p->topology->local_of[p->task->root];
    if (host_reads(p, p->host) && !scatters(p->task))
        mc_share_in_host(p, from, to, MC_EVERYONE, readers);
}

static void finish(const mc_pieces *p, const mc_gathering *gather, int turn) {
    mc_finish_row(p, gathered_at(p, gather, turn));
}

void mc_gather_round(const mc_pieces *p, const mc_gathering *gather, int number) {
    for_turns(p, gather, number - 2, finish);
    if (number >= 0)
        for_turns(p, gather, number, cross);
    for_turns(p, gather, number - 1, share);
}
