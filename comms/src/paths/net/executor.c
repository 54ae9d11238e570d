#include "paths/net/executor.h"

#include "leaves/types/types.h"

#include <stdlib.h>
#include <string.h>

#define MAX_REDUCED_PIECE (256 * MC_KIB) /* so that it is reduced while in the cache */
#define MAX_ROUNDS_FORESEEN 64           /* longer calls repeat the same peers */

void mc_executor_init(mc_executor *executor, mc_shm *shm, mc_port *port,
                      const mc_topology *topology) {
    *executor = (mc_executor){.shm = shm, .port = port, .topology = topology, .mismatch_peer = -1};
}

void mc_executor_free(mc_executor *executor) {
    mc_round_free(&executor->round);
    free(executor->buffers[MC_SCRATCH]);
    free(executor->states);
    free(executor->host_spans);
}

/* ---- Places ---- */

static size_t scale_of(const mc_executor *executor, mc_place place) {
    return place.buffer == MC_SCRATCH && executor->wire.growth ? executor->wire.growth : 1;
}

static char *address_of(const mc_executor *executor, mc_place place, size_t extra) {
    size_t offset = place.offset * scale_of(executor, place) + extra;
    return offset ? executor->buffers[place.buffer] + offset : executor->buffers[place.buffer];
}

/* The length of a message on the wire. With growth, every message starts and ends in scratch. */
static size_t on_wire(const mc_executor *executor, size_t bytes) {
    return bytes * mc_max(executor->wire.growth, 1);
}

static void copy(const mc_executor *executor, const mc_step *step) {
    if (!step->bytes)
        return;
    char *to = address_of(executor, step->to, 0);
    const char *from = address_of(executor, step->from, 0);
    size_t count = step->bytes / executor->schedule.task.element;
    if (executor->wire.growth && step->from.buffer == MC_IN)
        mc_to_wire(&executor->conversion, to, from, count);
    else if (executor->wire.growth && step->to.buffer == MC_OUT)
        mc_from_wire(&executor->conversion, to, from, count);
    else if (step->to.buffer == MC_OUT &&
             executor->schedule.task.out.extent >= executor->shm->streaming_bytes)
        executor->shm->comm->kernels->copy_streaming(to, from, step->bytes);
    else
        memcpy(to, from, on_wire(executor, step->bytes));
}

/* ---- Messages ---- */

static bool send_pieces(mc_executor *executor, mc_conn *conn, const mc_step *step,
                        mc_step_state *state) {
    size_t bytes = on_wire(executor, step->bytes);
    size_t longest = executor->port->window / 4;
    if (!mc_conn_is_open(conn) || bytes - state->moved <= MC_PACKET_AMBIGUOUS)
        longest = MC_PACKET_INLINE;
    else if (executor->reduces)
        longest = mc_min(longest, MAX_REDUCED_PIECE);
    size_t length = mc_min(bytes - state->moved, longest);
    /* Few pieces may be in flight, so that those in the opposite direction advance evenly. */
    if (length > MC_PACKET_INLINE && conn->unsent > 1)
        return false;
    mc_packet *packet = mc_conn_prepare(conn, MC_PACKET_PIECE,
                                        address_of(executor, step->from, state->moved), length);
    if (!packet)
        return false;
    packet->header.piece.stamp = executor->stamp;
    packet->header.piece.message = conn->messages_sent;
    packet->header.piece.declared = step->declared;
    packet->header.piece.offset = state->moved;
    mc_conn_send(conn, packet);
    state->moved += length;
    state->done = state->moved == bytes;
    conn->messages_sent += state->done;
    return true;
}

static bool belongs(mc_executor *executor, const mc_conn *conn, const mc_step *step,
                    const mc_header *header, size_t room) {
    if (header->piece.stamp.chain != executor->stamp.chain) {
        executor->shm->disagrees = true;
        executor->mismatch_peer = conn->peer;
        executor->mismatch_stamp = header->piece.stamp;
        return false;
    }
    if (header->piece.declared == step->declared && header->length <= room)
        return true;
    mc_break_counts(executor->shm->comm, &executor->stamp, conn->peer, header->piece.declared,
                    step->declared);
    return false;
}

static void reduce_piece(const mc_executor *executor, const mc_step *step, size_t offset,
                         const mc_packet *packet) {
    const void *own = address_of(executor, step->from, offset);
    const void *inputs[2] = {step->peer_first ? packet->data : own,
                             step->peer_first ? own : packet->data};
    executor->reduce(
        &(mc_reduce_args){.in = inputs,
                          .inputs = 2,
                          .count = packet->header.length >> mc_types[executor->wire.type].size_log2,
                          .out = address_of(executor, step->to, offset)});
}

static void expect(const mc_executor *executor, mc_conn *conn, const mc_step *step,
                   mc_step_state *state) {
    size_t bytes = on_wire(executor, step->bytes);
    if (state->expected || step->kind != MC_STEP_RECEIVE || bytes <= MC_PACKET_INLINE)
        return;
    state->expected = true;
    mc_conn_expect(conn, (mc_recv_target){address_of(executor, step->to, 0), bytes, step->declared,
                                          conn->messages_received, executor->stamp.chain});
}

static bool receive_pieces(mc_executor *executor, mc_conn *conn, const mc_step *step,
                           mc_step_state *state) {
    size_t bytes = on_wire(executor, step->bytes);
    expect(executor, conn, step, state);
    bool moved = false;
    for (mc_packet *packet; !state->done && (packet = mc_conn_next(conn, MC_PACKET_PIECE));) {
        size_t length = packet->header.length;
        if (!belongs(executor, conn, step, &packet->header, bytes - state->moved))
            break;
        if (length && step->kind == MC_STEP_REDUCE)
            reduce_piece(executor, step, state->moved, packet);
        else if (length && !packet->is_zero_copy)
            memcpy(address_of(executor, step->to, state->moved), packet->data, length);
        mc_conn_consume(conn, packet);
        state->moved += length;
        state->done = state->moved == bytes;
        conn->messages_received += state->done;
        moved = true;
    }
    if (state->done && state->expected)
        mc_conn_expect(conn, (mc_recv_target){0});
    return moved;
}

static bool advance_message(mc_executor *executor, const mc_step *step, mc_step_state *state) {
    mc_conn *conn = mc_port_connect(executor->port, step->peer);
    bool sends = step->kind == MC_STEP_SEND;
    if (!conn || conn->blocked[sends] == executor->pass)
        return false;
    bool moved = (sends ? send_pieces : receive_pieces)(executor, conn, step, state);
    if (!state->done)
        conn->blocked[sends] = executor->pass;
    return moved;
}

/* ---- Host steps ---- */

static mc_blocks host_blocks(const mc_executor *executor, mc_place place, size_t first_span,
                             mc_span *for_each_member) {
    const mc_span *given = executor->round.spans + first_span;
    size_t scale = scale_of(executor, place);
    if (!for_each_member)
        return (mc_blocks){given->bytes ? address_of(executor, place, given->offset * scale) : NULL,
                           given->bytes * scale, 0, NULL};
    mc_blocks blocks = {address_of(executor, place, 0), 0, 0, for_each_member};
    for (int member = 0; member < executor->shm->size; member++) {
        size_t bytes = given[member].bytes * scale;
        for_each_member[member] = (mc_span){bytes ? given[member].offset * scale : 0, bytes};
        blocks.extent = mc_max(blocks.extent, for_each_member[member].offset + bytes);
    }
    return blocks;
}

static void begin_host_step(mc_executor *executor, const mc_step *step) {
    mc_shm *shm = executor->shm;
    const mc_host_step *shape = &step->host;
    mc_span *spans = executor->host_spans;
    executor->host_step = (mc_exchange){
        /* The signature holds the whole call's chain, so the exchange's check covers that call. */
        .signature = {executor->stamp.chain, executor->stamp.signature.kind,
                      (uint8_t)executor->wire.type, (uint8_t)executor->wire.op, 0},
        .in = host_blocks(executor, step->from, shape->in, shape->per_peer ? spans : NULL),
        .out =
            host_blocks(executor, step->to, shape->out, shape->reduces ? NULL : spans + shm->size),
        .reduce = shape->reduces ? executor->reduce : NULL,
        .sources = shape->sources,
        .readers = shape->readers,
        .gatherers = MC_NOBODY,
        .per_peer = shape->per_peer,
        .variable = true,
        .call = atomic_load_explicit(&shm->ctrl->journal.posted, memory_order_relaxed),
        .whole = &executor->stamp,
    };
    executor->in_host_step = true;
}

static bool advance_host_step(mc_executor *executor, const mc_step *step, mc_step_state *state) {
    if (!executor->in_host_step)
        begin_host_step(executor, step);
    mc_progress progress = mc_exchange_advance(executor->shm, &executor->host_step, 0);
    state->done = progress == MC_FINISHED;
    executor->in_host_step = !state->done;
    return progress != MC_STALLED;
}

/* ---- Rounds ---- */

static bool reserve(void *memory, size_t *capacity, size_t wanted, size_t unit) {
    if (wanted <= *capacity)
        return true;
    void **pointer = memory;
    free(*pointer);
    *pointer = aligned_alloc(MC_CACHE_LINE, mc_round_up(wanted * unit, MC_CACHE_LINE));
    *capacity = *pointer ? wanted : 0;
    return *pointer != NULL;
}

static bool begin_round(mc_executor *executor) {
    mc_round *round = &executor->round;
    executor->has_more_rounds = mc_schedule_next(&executor->schedule, round);
    executor->first_open = 0;
    if (!executor->has_more_rounds)
        round->step_count = 0;
    if (round->out_of_memory || !reserve(&executor->states, &executor->state_capacity,
                                         round->step_count, sizeof *executor->states)) {
        round->step_count = 0;
        return false;
    }
    for (size_t i = 0; i < round->step_count; i++)
        executor->states[i] = (mc_step_state){.done = round->steps[i].kind == MC_STEP_COPY};
    for (size_t i = 0; i < round->step_count; i++)
        if (round->steps[i].kind == MC_STEP_COPY)
            copy(executor, &round->steps[i]);
    /* Sending may take in arrivals, so the target of each connection's first receive is set now. */
    executor->pass++;
    for (size_t i = 0; i < round->step_count; i++) {
        const mc_step *step = &round->steps[i];
        bool receives = step->kind == MC_STEP_RECEIVE || step->kind == MC_STEP_REDUCE;
        mc_conn *conn = receives ? mc_port_find(executor->port, step->peer) : NULL;
        if (conn && conn->blocked[false] != executor->pass)
            expect(executor, conn, step, &executor->states[i]);
        if (conn)
            conn->blocked[false] = executor->pass;
    }
    return true;
}

static bool advance_round(mc_executor *executor) {
    const mc_round *round = &executor->round;
    bool moved = false, host_is_busy = false;
    executor->pass++;
    for (size_t i = executor->first_open; i < round->step_count; i++) {
        const mc_step *step = &round->steps[i];
        mc_step_state *state = &executor->states[i];
        if (!state->done && step->kind != MC_STEP_HOST) {
            moved |= advance_message(executor, step, state);
        } else if (!state->done && !host_is_busy) {
            moved |= advance_host_step(executor, step, state);
            host_is_busy = !state->done;
        }
        executor->first_open += state->done && i == executor->first_open;
    }
    return moved;
}

/* What the hosts exchange for a call. For one on device memory, that is only its signature
 * check. */
static mc_kind carried_kind(const mc_signature *signature) {
    if (!mc_is_on_device(signature))
        return (mc_kind)signature->kind;
    return mc_kind_pairs_counts((mc_kind)signature->kind) ? MC_ALL_TO_ALL : MC_BARRIER;
}

static bool begin_call(mc_executor *executor, const mc_exchange *exchange) {
    const mc_signature *signature = &exchange->signature;
    mc_port *port = executor->port;
    executor->stamp = (mc_stamp){exchange->call,
                                 mc_signature_chain(executor->stamp.chain, signature), *signature};
    mc_worker_lock(port->worker);
    mc_journal_post(&port->journal, exchange->call, (mc_journal_entry){*signature, 0, 0});
    mc_worker_unlock(port->worker);

    const mc_kernels *kernels = executor->shm->comm->kernels;
    executor->wire = exchange->reduce ? mc_wire_type_of(signature->type, signature->op)
                                      : (mc_wire_type){signature->type, MC_SUM, 0};
    executor->reduces = exchange->reduce != NULL;
    executor->reduce = kernels->reduce[executor->wire.type][executor->wire.op];
    executor->conversion =
        (mc_conversion){kernels, signature->type, signature->op, exchange->factor, port->size};
    executor->buffers[MC_IN] = exchange->in.base;
    executor->buffers[MC_OUT] = exchange->out.base;
    bool has_root = !mc_kind_shares_counts(signature->kind) && !mc_is_on_device(signature);
    mc_schedule_begin(&executor->schedule, &(mc_task){.topology = executor->topology,
                                                      .kind = carried_kind(signature),
                                                      .rank = port->rank,
                                                      .root = has_root ? signature->root : 0,
                                                      .in = exchange->in,
                                                      .out = exchange->out,
                                                      .element = mc_type_size(signature->type),
                                                      .in_place = exchange->in_place,
                                                      .growth = executor->wire.growth});
    if (!executor->host_spans)
        executor->host_spans = calloc(2 * (size_t)executor->shm->size, sizeof(mc_span));
    return executor->host_spans &&
           reserve(&executor->buffers[MC_SCRATCH], &executor->scratch_capacity,
                   on_wire(executor, executor->schedule.scratch_bytes), 1) &&
           begin_round(executor);
}

mc_progress mc_executor_advance(mc_executor *executor, mc_exchange *exchange) {
    mc_port *port = executor->port;
    bool moved = exchange->phase == MC_PHASE_POST;
    bool has_memory = !executor->has_failed && (!moved || begin_call(executor, exchange));
    exchange->phase = MC_PHASE_TRANSFER;
    /* Empty rounds, of which a rank may have many, are passed without returning. */
    for (bool is_idle = true; has_memory && executor->has_more_rounds && is_idle;) {
        is_idle = executor->round.step_count == 0;
        moved |= advance_round(executor);
        if (executor->first_open < executor->round.step_count || port->zero_copies)
            return moved ? MC_MOVED : MC_STALLED;
        has_memory = begin_round(executor);
        moved = true;
    }
    if (!has_memory) {
        mc_break_out_of_memory(executor->shm->comm);
        executor->has_failed = true;
    }
    /* Once this rank has returned it may exit, and what it has not sent by then is lost. */
    if (executor->has_failed || executor->has_more_rounds || port->unsent_pieces)
        return moved ? MC_MOVED : MC_STALLED;
    mc_journal_complete(&port->journal, exchange->call);
    return MC_FINISHED;
}

static bool depends_on_peer(const mc_port *port, const mc_step *step) {
    if (step->kind == MC_STEP_COPY || step->kind == MC_STEP_HOST)
        return false;
    mc_conn *conn = mc_port_find(port, step->peer);
    return step->kind == MC_STEP_SEND || !conn || !mc_conn_next(conn, MC_PACKET_PIECE);
}

size_t mc_executor_foresee(const mc_executor *executor, mc_ranks *awaited) {
    mc_schedule schedule = executor->schedule;
    mc_round round = {0};
    size_t host_steps = 0;
    for (int left = executor->has_more_rounds ? MAX_ROUNDS_FORESEEN : 0;
         left > 0 && mc_schedule_next(&schedule, &round) && !round.out_of_memory; left--) {
        for (size_t i = 0; i < round.step_count; i++) {
            host_steps += round.steps[i].kind == MC_STEP_HOST;
            if (depends_on_peer(executor->port, &round.steps[i]))
                mc_ranks_add(awaited, round.steps[i].peer);
        }
    }
    mc_round_free(&round);
    return host_steps;
}

void mc_executor_awaited(const mc_executor *executor, mc_ranks *awaited) {
    const mc_port *port = executor->port;
    for (size_t i = executor->first_open; i < executor->round.step_count; i++) {
        const mc_step *step = &executor->round.steps[i];
        if (!executor->states[i].done && depends_on_peer(port, step))
            mc_ranks_add(awaited, step->peer);
    }
    for (int i = 0; i < port->peer_count; i++) {
        const mc_conn *conn = mc_port_find(port, port->peers[i]);
        if (conn->zero_copies || (port->unsent_pieces && conn->unsent))
            mc_ranks_add(awaited, conn->peer);
    }
}
