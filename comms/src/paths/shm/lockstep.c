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

/* What is cut into pieces: the whole input, or each of its blocks. */
static mc_span cut_span(const mc_exchange *exchange) {
    return (mc_span){0, scatters(exchange) ? exchange->in.stride : exchange->in.extent};
}

static bool goes_by_socket(const mc_shm *shm, const mc_exchange *exchange) {
    return shm->groups->span_sockets &&
           mc_crosses_once(mc_max(exchange->in.extent, exchange->out.extent), shm->size);
}

bool mc_lockstep_suits(const mc_shm *shm, const mc_exchange *exchange) {
    size_t bytes = exchange->in.extent;
    bool by_socket = goes_by_socket(shm, exchange);
    if (!exchange->reduce)
        return by_socket && !exchange->per_peer && exchange->readers == MC_EVERYONE &&
               bytes > (gathers(exchange) ? MC_PACKED_BYTES : MC_INLINE_BYTES);
    if (scatters(exchange))
        return by_socket && shm->groups->teams > 1 && !exchange->small;
    if (exchange->readers != MC_EVERYONE)
        return false;
    return by_socket || (shm->groups->are_many &&
                         mc_reduces_in_lockstep(bytes, shm->size, shm->comm->oversubscribed));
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
    size_t room = shm->layout.chunk_bytes / 2 / mc_max(partial_type(exchange).growth, 1);
    if (by_socket)
        room = mc_min(room, mc_relayed_piece(mc_max(exchange->in.extent, exchange->out.extent)));
    if (scatters(exchange) || gathers(exchange))
        room /= (size_t)shm->size;
    size_t unit = room >= MC_CACHE_LINE ? MC_CACHE_LINE : sizeof(uint64_t);
    state->piece = room / unit * unit;
    state->pieces = mc_steps_for(cut_span(exchange).bytes, state->piece);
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

static void stage(const mc_shm *shm, const mc_exchange *exchange, mc_span piece) {
    if (!mc_among(exchange->sources, shm->rank))
        return;
    for (size_t block = 0; block < (scatters(exchange) ? (size_t)shm->size : 1); block++)
        mc_copy(staged_by(shm, shm->rank, WRITTEN) + block * piece.bytes,
                exchange->in.base + block * exchange->in.stride + piece.offset, piece.bytes);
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

static void reduce(mc_shm *shm, const mc_exchange *exchange, mc_team team, mc_span piece) {
    size_t bytes = piece.bytes * (scatters(exchange) ? (size_t)shm->size : 1);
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

static void deliver(const mc_shm *shm, const mc_exchange *exchange, size_t offset, const char *from,
                    size_t bytes) {
    mc_copy_out(shm, exchange->out.base + offset, from, bytes, exchange->lockstep.streaming);
}

/* `fresh` is the piece that the last step published, and `old` the one that it relayed. */
static void spread_blocks(const mc_shm *shm, const mc_exchange *exchange, mc_span fresh,
                          mc_span old) {
    const mc_groups *groups = shm->groups;
    for (int source = 0, far = 0; source < shm->size; source++) {
        size_t block = (size_t)source * exchange->out.stride;
        if (is_near(shm, source)) {
            if (source != shm->rank || !exchange->in_place)
                deliver(shm, exchange, block + fresh.offset, staged_by(shm, source, READ),
                        fresh.bytes);
            continue;
        }
        size_t at = (size_t)far * exchange->lockstep.piece;
        if (far++ % groups->socket_size == groups->socket_index)
            mc_copy(relayed(shm, WRITTEN) + at, staged_by(shm, source, READ), fresh.bytes);
        deliver(shm, exchange, block + old.offset, relayed(shm, READ) + at, old.bytes);
    }
}

/* The same for the one result of a reduction or a broadcast. */
static void spread_result(const mc_shm *shm, const mc_exchange *exchange, mc_span fresh,
                          mc_span old) {
    const mc_groups *groups = shm->groups;
    const mc_lockstep *state = &exchange->lockstep;
    if (!mc_among(receivers(exchange), shm->rank) ||
        (exchange->sources == shm->rank && exchange->in_place))
        return;
    int owner = state->teams == 0 ? exchange->sources : state->teams > 1 ? groups->last_team : 0;
    const char *result = state->teams ? reduced_by(shm, owner, READ) : staged_by(shm, owner, READ);
    /* A sole team has written its result from every socket. */
    if (!state->relays || (state->teams != 1 && is_near(shm, owner))) {
        size_t own = scatters(exchange) ? (size_t)shm->rank * fresh.bytes : 0;
        deliver(shm, exchange, fresh.offset, result + own, fresh.bytes);
        return;
    }
    mc_span slice = slice_of(fresh.bytes, groups->socket_size, groups->socket_index);
    mc_copy(relayed(shm, WRITTEN) + slice.offset, result + slice.offset, slice.bytes);
    deliver(shm, exchange, old.offset, relayed(shm, READ), old.bytes);
}

/* ---- The steps ---- */

/* The piece that is `lag` steps behind the first stage, or an empty one. */
static mc_span piece_at(const mc_exchange *exchange, int lag) {
    const mc_lockstep *state = &exchange->lockstep;
    if (state->step < (size_t)lag)
        return (mc_span){0, 0};
    return mc_piece_of(cut_span(exchange), state->piece, state->step - (size_t)lag);
}

static void take_step(mc_shm *shm, const mc_exchange *exchange) {
    int teams = exchange->lockstep.teams;
    mc_team team = teams > 1 ? shm->groups->team : (mc_team){0, 0, shm->size};
    if (teams)
        reduce(shm, exchange, team, piece_at(exchange, team.number + 1));
    mc_span fresh = piece_at(exchange, teams + 1), old = piece_at(exchange, teams + 2);
    if (gathers(exchange))
        spread_blocks(shm, exchange, fresh, old);
    else
        spread_result(shm, exchange, fresh, old);
    stage(shm, exchange, piece_at(exchange, team.number));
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
