/* Running each kind of step. */
#include "paths/net/step.h"

#include "leaves/types/types.h"

#include <stdlib.h>
#include <string.h>

/* It goes with every piece. What follows `number` only explains a mismatch. It is left out, and
 * reads as zeros, if the call is like the last one and the piece is its whole block. */
typedef struct piece_header {
    uint64_t tag; /* differs if the chain or the declared length does */
    uint32_t number, is_full;
    uint64_t declared, call;
    mc_signature signature;
} piece_header;

_Static_assert(sizeof(piece_header) <= RT_MAX_HEADER, "it is a message's header");

static mc_span piece_of(const mc_executor *executor, const mc_live_step *step, size_t index) {
    return mc_pieces_span(executor, step, index, index + 1);
}

static void end_piece(mc_executor *executor, mc_live_step *step) {
    if (step->conn)
        executor->bytes_ahead -= mc_on_wire(executor, piece_of(executor, step, step->ended).bytes);
    step->ended++;
}

/* ---- Copies and reductions ---- */

static void copy_piece(mc_executor *executor, const mc_live_step *step, mc_span piece) {
    char *to = mc_operand_at(&step->to, piece.offset);
    const char *from = mc_operand_at(&step->from, piece.offset);
    size_t count = piece.bytes / executor->schedule.task.element;
    size_t bytes = mc_on_wire(executor, piece.bytes);
    if (executor->wire.growth && step->from.buffer == MC_IN)
        mc_to_wire(&executor->conversion, to, from, count);
    else if (executor->wire.growth && step->to.buffer == MC_OUT)
        mc_from_wire(&executor->conversion, to, from, count);
    else if (step->to.buffer == MC_OUT &&
             executor->schedule.task.out.extent >= executor->shm->streaming_bytes)
        executor->shm->comm->kernels->copy_streaming(to, from, bytes);
    else
        memcpy(to, from, bytes);
    executor->bytes_worked += bytes;
    /* Any other is this rank's own block, which crosses to no host by this copy. */
    if (step->from.buffer == MC_SCRATCH || step->to.buffer == MC_SCRATCH)
        rt_count_copy(bytes);
}

static void reduce_piece(mc_executor *executor, const mc_live_step *step, mc_span piece,
                         const void *theirs) {
    const void *own = mc_operand_at(&step->from, piece.offset);
    const void *inputs[2] = {step->peer_first ? theirs : own, step->peer_first ? own : theirs};
    size_t bytes = mc_on_wire(executor, piece.bytes);
    executor->reduce(&(mc_reduce_args){.in = inputs,
                                       .inputs = 2,
                                       .count = bytes >> mc_types[executor->wire.type].size_log2,
                                       .out = mc_operand_at(&step->to, piece.offset)});
    executor->bytes_worked += bytes;
}

static bool advance_local(mc_executor *executor, mc_live_step *step) {
    if (!mc_step_is_ready(executor, step))
        return false;
    mc_span piece = piece_of(executor, step, step->begun++);
    if (piece.bytes && step->kind == MC_STEP_COPY)
        copy_piece(executor, step, piece);
    else if (piece.bytes)
        reduce_piece(executor, step, piece, mc_operand_at(&step->other, piece.offset));
    end_piece(executor, step);
    return true;
}

/* ---- Memory for the transport ---- */

static rt_view view_of(mc_executor *executor, const mc_live_step *step, const mc_operand *operand,
                       mc_span piece) {
    rt_view view = {mc_operand_at(operand, piece.offset), mc_on_wire(executor, piece.bytes), NULL};
    if (!mc_moves_by_rdma(step->conn->endpoint, view.bytes))
        return view;
    mc_call_buffer *buffer = &executor->buffers[operand->buffer];
    if (!buffer->is_looked_up)
        buffer->memory = mc_view_of(buffer->data, buffer->bytes).memory;
    buffer->is_looked_up = true;
    view.memory = buffer->memory;
    /* The blocks of a variable-count call may each have a registration of their own. */
    return view.memory ? view : mc_view_of(view.data, view.bytes);
}

static char *slot_data(const mc_executor *executor, unsigned slot) {
    return executor->slots + slot * MC_REDUCED_PIECE;
}

/* The lowest free slot is the likeliest to be in the cache. False if there is none. */
static bool take_slot(mc_executor *executor, const mc_live_step *step, uint8_t *slot,
                      rt_view *view) {
    size_t all = MC_LANDING_SLOTS * MC_REDUCED_PIECE;
    if (!executor->slots && !(executor->slots = aligned_alloc(MC_PAGE_BYTES, all))) {
        mc_break_out_of_memory(executor->shm->comm);
        return false;
    }
    *slot = (uint8_t)__builtin_ctz(~executor->used_slots);
    if (*slot == MC_LANDING_SLOTS)
        return false;
    executor->used_slots |= 1U << *slot;
    view->data = slot_data(executor, *slot);
    if (!mc_moves_by_rdma(step->conn->endpoint, view->bytes))
        return true;
    if (!executor->slots_registration)
        executor->slots_registration = mc_registration_add(executor->slots, all);
    *view = mc_view_of(view->data, view->bytes);
    return true;
}

void mc_slots_free(mc_executor *executor) {
    mc_registration_remove(executor->slots_registration);
    free(executor->slots);
}

/* ---- Messages ---- */

static uint64_t tag_of(const mc_executor *executor, const mc_live_step *step) {
    return executor->stamp.chain ^ step->declared;
}

static bool has_arrived(const mc_live_step *step, size_t piece) {
    return atomic_load_explicit(&step->results[piece % MC_PIECES_IN_FLIGHT],
                                memory_order_acquire) == RT_OK;
}

/* Whether the connection is ready for the step's next piece. */
static bool has_turn(const mc_executor *executor, const mc_live_step *step,
                     const mc_piece_counts *counts) {
    return counts->begun == step->first_number + step->begun && step->begun < step->pieces &&
           step->begun - step->ended < MC_PIECES_IN_FLIGHT &&
           !mc_conn_defers(step->conn,
                           mc_on_wire(executor, piece_of(executor, step, step->begun).bytes));
}

/* One piece at a time, so that the opposite direction advances evenly. */
static bool advance_send(mc_executor *executor, mc_live_step *step) {
    mc_conn *conn = step->conn;
    size_t before = step->begun + step->ended;
    if (has_turn(executor, step, &conn->sends) && !conn->has_left &&
        mc_step_is_ready(executor, step)) {
        const mc_stamp *stamp = &executor->stamp;
        piece_header header = {
            tag_of(executor, step), (uint32_t)conn->sends.begun, true, step->declared, stamp->call,
            stamp->signature};
        rt_view from = view_of(executor, step, &step->from, piece_of(executor, step, step->begun));
        bool is_implied = step->declared == from.bytes &&
                          mc_signature_equal(&stamp->signature, &executor->last_stamp.signature);
        size_t header_bytes = is_implied ? offsetof(piece_header, is_full) : sizeof header;
        if (!mc_port_accepts(executor->port,
                             rt_channel_send(conn->channels[MC_COLLECTIVES], &header, header_bytes,
                                             from, RT_WAIT_FOR_CREDIT,
                                             &step->results[step->begun % MC_PIECES_IN_FLIGHT])))
            return false;
        executor->bytes_worked += from.bytes;
        conn->sends.begun++;
        step->begun++;
    }
    while (step->ended < step->begun && has_arrived(step, step->ended))
        end_piece(executor, step);
    return step->begun + step->ended != before;
}

/* The call of a piece whose chain differs. A short header's is known only if the chain proves that
 * its sender has repeated this rank's last call. Otherwise the journals must tell. */
static mc_stamp stamp_of(const mc_executor *executor, const piece_header *header, uint64_t chain) {
    const mc_stamp *last = &executor->last_stamp;
    if (header->is_full)
        return (mc_stamp){header->call, chain, header->signature};
    bool repeats = chain == mc_signature_chain(last->chain, &last->signature);
    return repeats ? (mc_stamp){executor->stamp.call, chain, last->signature} : (mc_stamp){0};
}

/* The message that the channel shows, if it is meant for one of the step's pieces up to the next.
 * One that does not fit its piece is reported, and stays. */
static const rt_message *next_message(mc_executor *executor, const mc_live_step *step, bool *fits) {
    const rt_message *message = mc_conn_peek(step->conn, MC_COLLECTIVES);
    *fits = true;
    if (!message)
        return NULL;
    piece_header header;
    memcpy(&header, message->header, sizeof header);
    size_t index = header.number - (uint32_t)step->first_number;
    if (index > step->begun || index == step->pieces)
        return NULL;
    *fits = false;
    header.declared = header.is_full ? header.declared : message->bytes;
    uint64_t chain = header.tag ^ header.declared;
    if (chain != executor->stamp.chain) {
        executor->shm->disagrees = true;
        executor->mismatch_peer = step->conn->peer;
        executor->mismatch_stamp = stamp_of(executor, &header, chain);
    } else if (header.declared != step->declared ||
               message->bytes != mc_on_wire(executor, piece_of(executor, step, index).bytes)) {
        mc_break_counts(executor->shm->comm, &executor->stamp, step->conn->peer, header.declared,
                        step->declared);
    } else {
        *fits = true;
    }
    return message;
}

static void take_whole(mc_executor *executor, mc_live_step *step, const rt_message *message) {
    mc_span piece = piece_of(executor, step, step->ended);
    if (piece.bytes && step->kind == MC_STEP_REDUCE) {
        reduce_piece(executor, step, piece, message->data);
    } else if (piece.bytes) {
        memcpy(mc_operand_at(&step->to, piece.offset), message->data, message->bytes);
        executor->bytes_worked += message->bytes;
        rt_count_copy(message->bytes);
    }
    rt_message_release(message);
    end_piece(executor, step);
}

/* A receive is posted ahead, straight into its place. A reduction waits for its message, and only
 * then takes a slot, so that no slot is held for a peer that is late. */
static bool begin_receive(mc_executor *executor, mc_live_step *step, const rt_message *message) {
    bool reduces = step->kind == MC_STEP_REDUCE;
    if (!has_turn(executor, step, &step->conn->receives) || (reduces && !message) ||
        !mc_step_is_ready(executor, step))
        return false;
    size_t index = step->begun % MC_PIECES_IN_FLIGHT;
    rt_status status = RT_OK;
    if (message && message->data && step->ended == step->begun) {
        take_whole(executor, step, message);
    } else if (reduces) {
        rt_view slot = {NULL, message->bytes, NULL};
        if (message->data || !take_slot(executor, step, &step->slots[index], &slot))
            return false;
        status = rt_message_receive(message, slot, &step->results[index]);
    } else {
        rt_view to = view_of(executor, step, &step->to, piece_of(executor, step, step->begun));
        status = rt_channel_receive(step->conn->channels[MC_COLLECTIVES], tag_of(executor, step),
                                    to, &step->results[index]);
    }
    if (!mc_port_accepts(executor->port, status))
        return false;
    step->conn->receives.begun++;
    step->begun++;
    return true;
}

static void end_receive(mc_executor *executor, mc_live_step *step) {
    if (step->kind == MC_STEP_REDUCE) {
        unsigned slot = step->slots[step->ended % MC_PIECES_IN_FLIGHT];
        reduce_piece(executor, step, piece_of(executor, step, step->ended),
                     slot_data(executor, slot));
        executor->used_slots &= ~(1U << slot);
    }
    end_piece(executor, step);
}

static bool advance_receive(mc_executor *executor, mc_live_step *step) {
    if (step->conn->receives.begun < step->first_number)
        return false;
    size_t before = step->begun + step->ended, ended = step->ended;
    for (bool fits = true; fits && step->ended == ended;) {
        const rt_message *message = next_message(executor, step, &fits);
        fits = fits && begin_receive(executor, step, message);
    }
    if (step->ended < step->begun && has_arrived(step, step->ended))
        end_receive(executor, step);
    return step->begun + step->ended != before;
}

bool mc_step_needs_peer(const mc_live_step *step) {
    if (!step->conn)
        return false;
    for (size_t piece = step->ended; piece < step->begun; piece++)
        if (!has_arrived(step, piece))
            return true;
    return step->begun < step->pieces &&
           (step->kind == MC_STEP_SEND || !mc_conn_peek(step->conn, MC_COLLECTIVES));
}

/* ---- Host steps ---- */

static void begin_host_step(mc_executor *executor, const mc_live_step *step) {
    executor->host_step = (mc_exchange){
        /* The signature holds the whole call's chain, so the exchange's check covers that call. */
        .signature = {executor->stamp.chain, executor->stamp.signature.kind,
                      (uint8_t)executor->wire.type, (uint8_t)executor->wire.op, 0},
        .in = step->in,
        .out = step->out,
        .reduce = step->shape.reduces ? executor->reduce : NULL,
        .sources = step->shape.sources,
        .readers = step->shape.readers,
        .gatherers = MC_NOBODY,
        .per_peer = step->shape.per_peer,
        .variable = true,
        .call = atomic_load_explicit(&executor->shm->ctrl->journal.posted, memory_order_relaxed),
        .whole = &executor->stamp,
    };
}

static bool advance_host_step(mc_executor *executor, mc_live_step *step) {
    if (!executor->in_host_step) {
        if (!mc_step_is_ready(executor, step))
            return false;
        begin_host_step(executor, step);
    }
    mc_progress progress = mc_exchange_advance(executor->shm, &executor->host_step, 0);
    executor->in_host_step = progress != MC_FINISHED;
    step->begun = step->ended = progress == MC_FINISHED;
    if (progress != MC_STALLED)
        executor->bytes_worked += mc_max(step->in.extent, step->out.extent);
    return progress != MC_STALLED;
}

bool mc_step_advance(mc_executor *executor, mc_live_step *step) {
    if (step->kind == MC_STEP_HOST)
        return advance_host_step(executor, step);
    if (!step->conn)
        return advance_local(executor, step);
    return (step->kind == MC_STEP_SEND ? advance_send : advance_receive)(executor, step);
}
