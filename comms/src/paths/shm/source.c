/* The source's side of the pipeline: choosing a protocol, and staging. */
#include "paths/shm/pipeline.h"

#include "leaves/config/tuning.h"
#include "paths/shm/copy.h"

/* ---- Choosing a protocol ---- */

static size_t choose_piece(const mc_shm *shm, const mc_exchange *exchange) {
    size_t room = shm->layout.chunk_bytes;
    if (exchange->per_peer)
        room = (uint32_t)room / (uint32_t)shm->size / MC_CACHE_LINE * MC_CACHE_LINE;
    /* Oversubscribed ranks take turns on a core: what counts is how much one turn can move. */
    if (shm->comm->oversubscribed)
        return room;
    bool is_pair = shm->size == 2 && exchange->sources == exchange->readers;
    size_t piece = is_pair ? mc_pair_piece(shm->l2_bytes) : mc_longest_piece(shm->l2_bytes);
    /* Where one side only writes and the other only reads, a second piece lets them overlap. */
    if (exchange->sources != exchange->readers && !exchange->variable)
        piece = mc_min(piece, mc_max(MC_SHORTEST_PIECE, mc_block(&exchange->in, 0).bytes / 2 /
                                                            MC_CACHE_LINE * MC_CACHE_LINE));
    return mc_min(piece, room);
}

/* Writes a span for each reader, and the data too if `with_data`. */
static void post_spans(const mc_shm *shm, const mc_exchange *exchange, mc_slot *slot,
                       bool with_data) {
    size_t packed = 0;
    for (int reader = 0; reader < (exchange->per_peer ? shm->size : 1); reader++) {
        mc_span block = mc_block(&exchange->in, reader);
        if (with_data && !(exchange->per_peer && reader == shm->rank)) {
            mc_copy(mc_variable_data(shm, slot) + packed, mc_at(&exchange->in, block.offset),
                    block.bytes);
            block.offset = packed;
            packed += block.bytes;
        }
        mc_slot_spans(slot)[reader] = block;
    }
}

/* Whether the caller rewrites this input between calls. Readers that have read it in place keep its
 * lines in their caches, and the caller's stores must then invalidate them one by one, which costs
 * more than a staged copy. It samples a few words; a wrong guess costs only time. */
static bool is_being_refilled(mc_shm *shm, const mc_blocks *in) {
    enum {
        SAMPLES = 4
    };
    uint64_t sample = 0, word;
    mc_span block = mc_block(in, (shm->rank + 1) % shm->size);
    if (block.bytes < SAMPLES * sizeof word)
        return false;
    for (int i = 0; i < SAMPLES; i++) {
        memcpy(&word, in->base + block.offset + block.bytes / SAMPLES * (size_t)i, sizeof word);
        sample = sample * UINT64_C(0x9e3779b97f4a7c15) + word;
    }
    bool refilled = shm->last_input == in->base && shm->last_sample != sample;
    shm->last_input = in->base;
    shm->last_sample = sample;
    return refilled;
}

static bool worth_zero_copy(mc_shm *shm, const mc_exchange *exchange) {
    /* A long input is evicted from the readers' caches anyway, and a reduction in place regains its
     * lines cheaply. */
    if (shm->comm->oversubscribed || exchange->pipeline.zero_copy_is_cheap ||
        exchange->in.extent >= shm->streaming_bytes ||
        (exchange->gatherers == MC_EVERYONE && exchange->in.base == exchange->out.base))
        return true;
    return !is_being_refilled(shm, &exchange->in);
}

static mc_protocol choose_protocol(mc_shm *shm, mc_exchange *exchange, mc_route *route) {
    size_t total = exchange->in.extent, longest = total;
    if (exchange->per_peer) {
        total = longest = 0;
        for (int reader = 0; reader < shm->size; reader++) {
            size_t bytes = reader == shm->rank ? 0 : mc_block(&exchange->in, reader).bytes;
            total += mc_min(bytes, MC_MIB); /* blocks may overlap, and so overflow a true sum */
            longest = mc_max(longest, bytes);
        }
    }
    exchange->pipeline.send_steps = mc_steps_for(longest, exchange->pipeline.piece);
    if (exchange->variable && total <= MC_INLINE_BYTES)
        return MC_PROTO_INLINE;
    if (mc_overwrites_input(exchange))
        return MC_PROTO_STAGED;
    if (rt_arena_find(exchange->in.base, exchange->in.extent, &route->input))
        return worth_zero_copy(shm, exchange) ? MC_PROTO_SHARED : MC_PROTO_STAGED;
    bool keeps_waiting =
        exchange->per_peer && mc_rings_are_too_small(shm->comm->oversubscribed, shm->size);
    if (exchange->reduce || shm->cma_refused ||
        !mc_prefers_cma(shm->single_copy, longest, keeps_waiting))
        return MC_PROTO_STAGED;
    route->input = (uintptr_t)exchange->in.base;
    return MC_PROTO_CMA;
}

/* ---- Stage ---- */

static bool can_stage(mc_shm *shm, const mc_exchange *exchange, size_t step) {
    const mc_pipeline *pipeline = &exchange->pipeline;
    /* Reusing a chunk within a call waits for this rank too: the chunk may hold results that it has
     * still to gather, or be due to be traded. */
    size_t finished = exchange->gatherers != MC_NOBODY ? pipeline->gathered : pipeline->read;
    if ((exchange->gatherers != MC_NOBODY || pipeline->trades) &&
        step >= finished + (mc_refills(exchange) ? MC_REFILL_STEPS : MC_CHUNKS))
        return false;
    return mc_chunk_is_free(shm, &shm->chunks[(pipeline->first_chunk + step) % MC_CHUNKS]);
}

static void use_chunk(mc_shm *shm, mc_exchange *exchange) {
    mc_pipeline *pipeline = &exchange->pipeline;
    shm->chunks[(pipeline->first_chunk + pipeline->staged) % MC_CHUNKS] =
        (mc_chunk_use){exchange->call, (uint32_t)pipeline->staged};
    shm->next_chunk = pipeline->first_chunk + ++pipeline->staged;
}

void mc_pipeline_stage_done(mc_shm *shm, mc_exchange *exchange) {
    use_chunk(shm, exchange);
    atomic_store_explicit(&shm->ctrl->staged, shm->next_chunk, memory_order_release);
    shm->must_wake = true;
}

bool mc_pipeline_stage(mc_shm *shm, mc_exchange *exchange) {
    mc_pipeline *pipeline = &exchange->pipeline;
    size_t step = pipeline->staged;
    if (!pipeline->uses_ring || step == pipeline->send_steps || !can_stage(shm, exchange, step))
        return false;
    if (pipeline->protocol == MC_PROTO_SHARED) {
        use_chunk(shm, exchange); /* for this rank's result */
        return true;
    }
    char *chunk = mc_shm_chunk(shm, shm->rank, pipeline->first_chunk + step);
    for (int reader = 0; reader < (exchange->per_peer ? shm->size : 1); reader++) {
        if (exchange->per_peer && reader == shm->rank)
            continue;
        mc_span piece = mc_piece_of(mc_block(&exchange->in, reader), pipeline->piece, step);
        mc_copy(chunk + mc_piece_offset(shm, exchange, reader), mc_at(&exchange->in, piece.offset),
                piece.bytes);
    }
    mc_pipeline_stage_done(shm, exchange);
    return true;
}

bool mc_pipeline_refill(mc_shm *shm, mc_exchange *exchange, size_t step, char *chunk) {
    mc_pipeline *pipeline = &exchange->pipeline;
    size_t piece = pipeline->piece, next = step + MC_REFILL_STEPS;
    int peer = 1 - shm->rank;
    if (pipeline->staged != next || (next + 1) * piece > mc_block_bytes(exchange))
        return false;
    /* Its own block keeps pace, so that an all-gather reads each line of its input once. */
    bool keeps = pipeline->kept == next && pipeline->keep_steps;
    mc_refill_args args = {
        .chunk = chunk,
        .received = exchange->out.base + (size_t)peer * exchange->out.stride + step * piece,
        .kept_to =
            keeps ? exchange->out.base + (size_t)shm->rank * exchange->out.stride + next * piece
                  : NULL,
        .sent = exchange->in.base + (size_t)peer * exchange->in.stride + next * piece,
        .kept = exchange->in.base + (size_t)shm->rank * exchange->in.stride + next * piece,
        .bytes = piece,
        .streaming = pipeline->streaming};
    if (args.streaming && ((uintptr_t)args.received | (uintptr_t)args.kept_to) % MC_CACHE_LINE)
        return false;
    shm->comm->kernels->refill(&args);
    pipeline->kept += keeps;
    return true;
}

bool mc_pipeline_keep(const mc_shm *shm, mc_exchange *exchange) {
    mc_pipeline *pipeline = &exchange->pipeline;
    if (pipeline->kept == pipeline->keep_steps ||
        (mc_refills(exchange) && pipeline->kept >= pipeline->staged))
        return false;
    size_t step = pipeline->kept++;
    mc_span from = mc_piece_of(mc_block(&exchange->in, shm->rank), pipeline->piece, step);
    mc_span to = mc_piece_of(mc_block(&exchange->out, shm->rank), pipeline->piece, step);
    mc_copy_out(shm, exchange->out.base + to.offset, exchange->in.base + from.offset, to.bytes,
                pipeline->streaming);
    return true;
}

static size_t keep_steps(const mc_shm *shm, const mc_exchange *exchange) {
    if (exchange->reduce || !mc_among(exchange->sources, shm->rank) ||
        !mc_among(exchange->readers, shm->rank))
        return 0;
    mc_span from = mc_block(&exchange->in, shm->rank), to = mc_block(&exchange->out, shm->rank);
    if (!to.bytes || exchange->in.base + from.offset == exchange->out.base + to.offset)
        return 0;
    return mc_steps_for(to.bytes, exchange->pipeline.piece);
}

/* Whether both rings will carry one piece a step, if the peer chooses the same protocol: staged
 * input, or the results of a reduction whose input is not staged. */
static bool can_trade(const mc_shm *shm, const mc_exchange *exchange) {
    if (shm->size != 2 || exchange->variable || exchange->sources != exchange->readers)
        return false;
    if (exchange->gatherers == MC_NOBODY)
        return exchange->pipeline.protocol == MC_PROTO_STAGED;
    return exchange->gatherers == MC_EVERYONE && exchange->pipeline.protocol == MC_PROTO_SHARED;
}

void mc_pipeline_post(mc_shm *shm, mc_exchange *exchange, mc_slot *slot) {
    mc_pipeline *pipeline = &exchange->pipeline;
    /* Output that replaces its input is in the cache already. */
    bool just_read =
        (exchange->reduce || exchange->per_peer) && exchange->in.base == exchange->out.base;
    *pipeline = (mc_pipeline){
        .piece = choose_piece(shm, exchange),
        .first_chunk = shm->next_chunk,
        .cma_source = shm->size,
        .streaming = exchange->out.extent >= shm->streaming_bytes && !just_read,
        .depends_on_distance =
            shm->shares_cache && mc_leaves_reader_caches(shm->l2_bytes, exchange->in.extent,
                                                         exchange->sources != exchange->readers),
    };
    mc_distance *distance = mc_shm_distance(shm, shm->rank);
    pipeline->zero_copy_is_cheap = pipeline->depends_on_distance &&
                                   !atomic_load_explicit(&distance->is_far, memory_order_relaxed);
    pipeline->keep_steps = keep_steps(shm, exchange);
    if (!mc_sends(shm, exchange))
        return;

    mc_route route = {.first_chunk = pipeline->first_chunk};
    pipeline->protocol = choose_protocol(shm, exchange, &route);
    pipeline->uses_ring = pipeline->protocol == MC_PROTO_STAGED;
    pipeline->trades = can_trade(shm, exchange);
    bool fetches_output =
        !pipeline->streaming && !just_read &&
        mc_overflows_cache(shm->streaming_bytes, exchange->in.extent + exchange->out.extent);
    pipeline->may_refill = !exchange->reduce && !shm->comm->oversubscribed && !fetches_output &&
                           mc_refill_pays(shm->l2_bytes, mc_block_bytes(exchange));
    if (exchange->gatherers != MC_NOBODY) {
        pipeline->send_steps = mc_steps_for(exchange->in.stride, pipeline->piece);
        /* A result that is written past the caches would be slow to read back, and two ranks
         * otherwise do better by trading chunks. */
        route.result_shared =
            (shm->size > 2 || pipeline->zero_copy_is_cheap) && exchange->gatherers == MC_EVERYONE &&
            !pipeline->streaming && pipeline->protocol == MC_PROTO_SHARED &&
            rt_arena_find(exchange->out.base, exchange->out.extent, &route.result);
        pipeline->result_shared = route.result_shared;
        pipeline->trades &= !route.result_shared;
    }
    if (exchange->variable)
        post_spans(shm, exchange, slot, pipeline->protocol == MC_PROTO_INLINE);
    /* Staging before the slot is posted lets the slot itself announce a short call's data. */
    route.ready = mc_pipeline_stage(shm, exchange);
    route.has_probe = pipeline->depends_on_distance;
    if (route.has_probe)
        atomic_store_explicit(&distance->line, exchange->call, memory_order_relaxed);
    route.protocol = pipeline->protocol;
    route.may_refill = pipeline->may_refill;
    slot->route = route;
}

bool mc_pipeline_work_ahead(mc_shm *shm, mc_exchange *exchange) {
    bool kept = mc_pipeline_keep(shm, exchange);
    return mc_pipeline_stage(shm, exchange) || kept;
}
