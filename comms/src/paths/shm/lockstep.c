#include "paths/shm/lockstep.h"

#include "leaves/schedule/wire_type.h"
#include "leaves/types/types.h"
#include "paths/shm/copy.h"
#include "paths/shm/pipeline.h"
#include "paths/shm/tree.h"

/* ---- The shape of a call ---- */

static bool scatters(const mc_exchange *exchange) {
    return exchange->per_peer && exchange->gatherers == MC_NOBODY;
}

static bool gathers(const mc_exchange *exchange) {
    return !exchange->reduce && exchange->sources == MC_EVERYONE;
}

static int receivers(const mc_exchange *exchange) {
    return exchange->gatherers != MC_NOBODY ? exchange->gatherers : exchange->readers;
}

static bool goes_by_socket(const mc_shm *shm, const mc_exchange *exchange) {
    return shm->groups->span_sockets && mc_crosses_once(mc_whole_bytes(exchange), shm->size);
}

bool mc_lockstep_suits(const mc_shm *shm, const mc_exchange *exchange) {
    const mc_groups *groups = shm->groups;
    size_t bytes = mc_whole_bytes(exchange);
    bool by_socket = goes_by_socket(shm, exchange), oversubscribed = shm->comm->oversubscribed;
    if (!exchange->reduce)
        return by_socket && !exchange->per_peer && exchange->readers == MC_EVERYONE &&
               bytes > (gathers(exchange) ? MC_PACKED_BYTES * (size_t)shm->size : MC_INLINE_BYTES);
    if (scatters(exchange))
        return (by_socket && groups->teams > 1 && !exchange->small) ||
               (exchange->variable && groups->are_many &&
                mc_scatters_in_lockstep(bytes, shm->size, oversubscribed));
    if (exchange->readers != MC_EVERYONE)
        return by_socket && groups->teams > 1 && !exchange->small;
    return by_socket ||
           (groups->are_many && mc_reduces_in_lockstep(bytes, shm->size, oversubscribed));
}

/* The type of a partial result, which must hold all that one pass keeps in its registers. */
static mc_wire_type partial_type(const mc_exchange *exchange) {
    mc_type type = exchange->signature.type;
    mc_op op = exchange->signature.op;
    size_t growth = sizeof(float) >> mc_types[type].size_log2;
    if (exchange->lockstep.teams <= 1)
        return (mc_wire_type){type, op, 0};
    if (mc_kind_of(type) == MC_KIND_FLOAT && growth > 1 && (op == MC_SUM || op == MC_PROD))
        return (mc_wire_type){MC_FLOAT32, op, growth};
    return mc_wire_type_of(type, op);
}

void mc_lockstep_begin(const mc_shm *shm, mc_exchange *exchange) {
    mc_lockstep *state = &exchange->lockstep;
    bool by_socket = goes_by_socket(shm, exchange);
    bool just_read = exchange->reduce && exchange->in.base == exchange->out.base;
    *state = (mc_lockstep){.teams = !exchange->reduce ? 0
                                    : by_socket       ? shm->groups->teams
                                                      : 1,
                           .relays = by_socket && receivers(exchange) == MC_EVERYONE &&
                                     !scatters(exchange),
                           .streaming = exchange->out.extent >= shm->streaming_bytes && !just_read};
    size_t ranks = (size_t)shm->size, whole = mc_whole_bytes(exchange);
    size_t most = shm->layout.chunk_bytes / 2 / mc_max(partial_type(exchange).growth, 1);
    size_t room = by_socket ? mc_min(most, mc_relayed_piece(whole)) : most;
    if (exchange->variable) {
        /* Every block has as many pieces, each rounded up by less than a unit. */
        state->piece = most >= 2 * ranks * MC_CACHE_LINE ? MC_CACHE_LINE : sizeof(uint64_t);
        state->pieces = mc_steps_for(whole, mc_min(room, most - ranks * state->piece));
        return;
    }
    size_t blocks = scatters(exchange) || gathers(exchange) ? ranks : 1;
    size_t unit = room / blocks >= MC_CACHE_LINE ? MC_CACHE_LINE : sizeof(uint64_t);
    state->piece = room / blocks / unit * unit;
    state->pieces = mc_steps_for(whole / blocks, state->piece);
}

/* ---- Pieces ---- */

static size_t longest_piece(const mc_exchange *exchange, mc_span block) {
    const mc_lockstep *state = &exchange->lockstep;
    if (!exchange->variable)
        return state->piece;
    return mc_round_up(mc_steps_for(block.bytes, state->pieces), state->piece);
}

/* The block's piece that is `lag` steps behind the first stage, or an empty one. */
static mc_span piece_at(const mc_exchange *exchange, mc_span block, int lag) {
    size_t step = exchange->lockstep.step;
    if (step < (size_t)lag)
        return (mc_span){0, 0};
    return mc_piece_of(block, longest_piece(exchange, block), step - (size_t)lag);
}

/* An input is cut into pieces as a whole, unless it has a block for each reader. */
static int input_blocks(const mc_shm *shm, const mc_exchange *exchange) {
    return scatters(exchange) ? shm->size : 1;
}

static mc_span input_piece(const mc_exchange *exchange, int block, int lag) {
    const mc_blocks *in = &exchange->in;
    return piece_at(exchange, scatters(exchange) ? mc_block(in, block) : (mc_span){0, in->extent},
                    lag);
}

/* A step's pieces lie side by side, in the rings and in the results. */
static size_t bytes_before(const mc_exchange *exchange, int block, int lag) {
    size_t bytes = 0;
    while (block-- > 0)
        bytes += input_piece(exchange, block, lag).bytes;
    return bytes;
}

/* ---- The halves of the rings ---- */

enum {
    WRITTEN = 0, /* in this step */
    READ = 1     /* and in the one before */
};

static size_t first_chunk(const mc_shm *shm, unsigned half) {
    return (shm->lockstep_barriers + half) % 2 * 2;
}

/* Ranks start at different offsets, so that a reduction's inputs fall into different cache sets. */
static char *staged_by(const mc_shm *shm, int rank, unsigned half) {
    return mc_shm_chunk(shm, rank, first_chunk(shm, half)) + (size_t)rank % 16 * 4 * MC_CACHE_LINE;
}

/* A team's partial result lies in its first rank's ring, and so does a socket's relayed copy. */
static char *reduced_by(const mc_shm *shm, int first_rank, unsigned half) {
    return mc_shm_chunk(shm, first_rank, first_chunk(shm, half) + 1);
}

static char *relayed(const mc_shm *shm, unsigned half) {
    return reduced_by(shm, shm->groups->socket_first, half) + shm->layout.chunk_bytes / 2;
}

/* Only the first step needs this: by the second, all ranks have finished their earlier calls. */
static bool ring_is_free(mc_shm *shm) {
    const mc_chunk_use *use = &shm->chunks[first_chunk(shm, WRITTEN)];
    return use->call == shm->lockstep_call || mc_chunk_is_free(shm, use);
}

static mc_span slice_of(size_t bytes, int ranks, int index) {
    size_t slice = mc_round_up((bytes + (size_t)ranks - 1) / (size_t)ranks, MC_CACHE_PAIR);
    return mc_piece_of((mc_span){0, bytes}, slice, (size_t)index);
}

/* ---- The stages ---- */

static void stage(const mc_shm *shm, const mc_exchange *exchange, int lag) {
    if (!mc_among(exchange->sources, shm->rank))
        return;
    char *to = staged_by(shm, shm->rank, WRITTEN);
    for (int block = 0; block < input_blocks(shm, exchange); block++) {
        mc_span piece = input_piece(exchange, block, lag);
        mc_copy(to, mc_at(&exchange->in, piece.offset), piece.bytes);
        to += piece.bytes;
    }
}

static void reduce_pass(mc_shm *shm, const mc_exchange *exchange, mc_team team, mc_span part,
                        char *temp) {
    int inputs = 0;
    if (team.number > 0)
        shm->reduce_inputs[inputs++] =
            reduced_by(shm, shm->groups->previous_team, READ) + part.offset;
    for (int rank = team.first; rank < team.end; rank++)
        shm->reduce_inputs[inputs++] = staged_by(shm, rank, READ) + part.offset;
    exchange->reduce(
        &(mc_reduce_args){.in = shm->reduce_inputs,
                          .factors = shm->factors,
                          .inputs = inputs,
                          .count = part.bytes >> mc_types[exchange->signature.type].size_log2,
                          .out = temp});
    mc_copy(reduced_by(shm, team.first, WRITTEN) + part.offset, temp, part.bytes);
}

/* The same where the partial result has a type of its own, which only the last team rounds. */
static void reduce_widened(const mc_shm *shm, const mc_exchange *exchange, mc_team team,
                           mc_span part, char *temp) {
    mc_wire_type wide = partial_type(exchange);
    mc_conversion conversion = {.kernels = shm->comm->kernels,
                                .type = exchange->signature.type,
                                .op = exchange->signature.op,
                                .ranks = shm->size};
    size_t count = part.bytes >> mc_types[conversion.type].size_log2;
    size_t wide_offset = part.offset * wide.growth, wide_bytes = part.bytes * wide.growth;
    char *term = temp + MC_REDUCE_TEMP_BYTES / 2;
    const char *sum =
        team.number > 0 ? reduced_by(shm, shm->groups->previous_team, READ) + wide_offset : NULL;
    for (int rank = team.first; rank < team.end; rank++) {
        conversion.factor = shm->factors[rank];
        mc_to_wire(&conversion, sum ? term : temp, staged_by(shm, rank, READ) + part.offset, count);
        if (sum)
            conversion.kernels->reduce[wide.type][wide.op](
                &(mc_reduce_args){.in = (const void *[]){sum, term},
                                  .inputs = 2,
                                  .count = wide_bytes >> mc_types[wide.type].size_log2,
                                  .out = temp});
        sum = temp;
    }
    char *to = reduced_by(shm, team.first, WRITTEN);
    if (team.end < shm->size) {
        mc_copy(to + wide_offset, temp, wide_bytes);
    } else {
        mc_from_wire(&conversion, term, temp, count);
        mc_copy(to + part.offset, term, part.bytes);
    }
}

static void reduce(mc_shm *shm, const mc_exchange *exchange, mc_team team) {
    size_t bytes = bytes_before(exchange, input_blocks(shm, exchange), team.number + 1);
    mc_span slice = slice_of(bytes, team.end - team.first, shm->rank - team.first);
    if (slice.bytes)
        mc_collect_factors(shm, exchange, team.first, team.end);
    alignas(MC_CACHE_LINE) char temp[MC_REDUCE_TEMP_BYTES];
    size_t growth = partial_type(exchange).growth;
    size_t at_a_time = growth ? sizeof temp / 2 / growth : sizeof temp;
    for (size_t part = 0; part < mc_steps_for(slice.bytes, at_a_time); part++) {
        if (growth)
            reduce_widened(shm, exchange, team, mc_piece_of(slice, at_a_time, part), temp);
        else
            reduce_pass(shm, exchange, team, mc_piece_of(slice, at_a_time, part), temp);
    }
}

static bool is_near(const mc_shm *shm, int rank) {
    return shm->groups->socket_of[rank] == shm->groups->socket_of[shm->rank];
}

static void deliver(const mc_shm *shm, const mc_exchange *exchange, mc_span piece,
                    const char *from) {
    mc_copy_out(shm, mc_at(&exchange->out, piece.offset), from, piece.bytes,
                exchange->lockstep.streaming);
}

/* The last step has published the pieces at `lag`, and relayed the ones before them. */
static void spread_blocks(const mc_shm *shm, const mc_exchange *exchange, int lag) {
    const mc_groups *groups = shm->groups;
    size_t at = 0;
    for (int source = 0, far = 0; source < shm->size; source++) {
        mc_span block = mc_block(&exchange->out, source), fresh = piece_at(exchange, block, lag);
        if (is_near(shm, source)) {
            if (source != shm->rank || !exchange->in_place)
                deliver(shm, exchange, fresh, staged_by(shm, source, READ));
            continue;
        }
        if (block.bytes && far++ % groups->socket_size == groups->socket_index)
            mc_copy(relayed(shm, WRITTEN) + at, staged_by(shm, source, READ), fresh.bytes);
        deliver(shm, exchange, piece_at(exchange, block, lag + 1), relayed(shm, READ) + at);
        at += longest_piece(exchange, block);
    }
}

/* The same for the one result of a reduction or a broadcast. */
static void spread_result(const mc_shm *shm, const mc_exchange *exchange, int lag) {
    const mc_groups *groups = shm->groups;
    const mc_lockstep *state = &exchange->lockstep;
    if (!mc_among(receivers(exchange), shm->rank) ||
        (exchange->sources == shm->rank && exchange->in_place))
        return;
    int owner = state->teams == 0 ? exchange->sources : state->teams > 1 ? groups->last_team : 0;
    const char *result = state->teams ? reduced_by(shm, owner, READ) : staged_by(shm, owner, READ);
    mc_span output = {0, exchange->out.extent}, fresh = piece_at(exchange, output, lag);
    /* A sole team has written its result from every socket. */
    if (!state->relays || (state->teams != 1 && is_near(shm, owner))) {
        deliver(shm, exchange, fresh,
                result + bytes_before(exchange, scatters(exchange) ? shm->rank : 0, lag));
        return;
    }
    mc_span slice = slice_of(fresh.bytes, groups->socket_size, groups->socket_index);
    mc_copy(relayed(shm, WRITTEN) + slice.offset, result + slice.offset, slice.bytes);
    deliver(shm, exchange, piece_at(exchange, output, lag + 1), relayed(shm, READ));
}

/* ---- The steps ---- */

static void take_step(mc_shm *shm, const mc_exchange *exchange) {
    int teams = exchange->lockstep.teams;
    mc_team team = teams > 1 ? shm->groups->team : (mc_team){0, 0, shm->size};
    if (teams)
        reduce(shm, exchange, team);
    (gathers(exchange) ? spread_blocks : spread_result)(shm, exchange, teams + 1);
    stage(shm, exchange, team.number);
}

mc_progress mc_lockstep_advance(mc_shm *shm, mc_exchange *exchange, unsigned polls) {
    mc_lockstep *state = &exchange->lockstep;
    uint64_t call = exchange->call;
    if (state->step ? !mc_tree_await(shm, call, state->step - 1, polls) : !ring_is_free(shm))
        return MC_STALLED;
    take_step(shm, exchange);
    if (state->step < state->pieces + (size_t)state->teams + state->relays) {
        shm->lockstep_barriers++;
        mc_tree_arrive(shm, exchange, state->step++);
        return MC_MOVED;
    }
    /* The last step only reads, so a first step may follow it without a barrier. A pipeline must
     * wait until all ranks are through it. */
    shm->lockstep_call = call;
    for (int chunk = 0; chunk < MC_CHUNKS; chunk++)
        shm->chunks[chunk] = (mc_chunk_use){call, 0};
    mc_publish_position(shm, mc_position(call + 1, 0));
    return MC_FINISHED;
}
