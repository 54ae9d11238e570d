/* The reader's side of the pipeline, and the loop that drives both sides. */
#include "paths/shm/pipeline.h"

#include "leaves/config/tuning.h"
#include "paths/shm/copy.h"

/* ---- Following the sources' routes ---- */

static mc_stamp stamp_of(const mc_exchange *exchange) {
    return exchange->whole ? *exchange->whole : (mc_stamp){exchange->call, 0, exchange->signature};
}

static bool reach(mc_shm *shm, const mc_exchange *exchange, int source, uint64_t offset,
                  size_t bytes, const char **data) {
    void *pointer = NULL;
    rt_status status =
        bytes ? rt_arena_reach(shm->comm->peers[source]->endpoint, offset, bytes, &pointer) : RT_OK;
    *data = pointer;
    if (status == RT_OK)
        return true;
    mc_error cause;
    mc_error_recall(&cause, mc_from_transport(status));
    mc_stamp call = stamp_of(exchange);
    /* If the source is gone, the diagnosis will name it. */
    if (mc_shm_presence(shm, source) == MC_PRESENT)
        mc_break_here(shm->comm, mc_raise(&cause),
                      mc_call_str(shm->comm->name, call.signature.kind, call.call).text);
    return false;
}

static void refuse_cma(mc_shm *shm, const mc_exchange *exchange, int source) {
    shm->sources[source].protocol = MC_PROTO_STAGED;
    atomic_store_explicit(&shm->header->ctrls[source].refused, exchange->call,
                          memory_order_release);
    shm->must_wake = true;
}

static int next_rank(const mc_shm *shm, int rank) {
    return rank + 1 == shm->size ? 0 : rank + 1;
}

/* A hypervisor moves its guests' cores between cache domains without telling them. So this times a
 * line that the source has just written, for the source's next choice of protocol. */
static void measure_distance(mc_distance *distance) {
    /* These first two bring the page's translation and the clock's code into the caches. */
    bool was_far = atomic_load_explicit(&distance->is_far, memory_order_relaxed);
    rt_monotonic();
    int64_t before = rt_monotonic(), start = rt_monotonic();
    mc_hold_loads();
    (void)atomic_load_explicit(&distance->line, memory_order_acquire);
    int64_t took = rt_monotonic() - start - (start - before);
    if (was_far != (took > MC_NEAR_LINE_NS))
        atomic_store_explicit(&distance->is_far, !was_far, memory_order_relaxed);
}

static bool open_source(mc_shm *shm, mc_exchange *exchange, int rank) {
    mc_slot *slot = mc_shm_slot(shm, rank, exchange->call);
    const mc_route *route = &slot->route;
    if (route->has_probe && next_rank(shm, rank) == shm->rank)
        measure_distance(mc_shm_distance(shm, rank));
    mc_span block = exchange->variable ? mc_slot_spans(slot)[exchange->per_peer ? shm->rank : 0]
                                       : mc_block(&exchange->in, shm->rank);
    if (block.bytes != mc_expected_bytes(shm, exchange, rank)) {
        mc_stamp call = stamp_of(exchange);
        mc_break_counts(shm->comm, &call, shm->members[rank], block.bytes,
                        mc_expected_bytes(shm, exchange, rank));
        return false;
    }
    mc_pipeline *pipeline = &exchange->pipeline;
    pipeline->read_steps = mc_max(pipeline->read_steps, mc_steps_for(block.bytes, pipeline->piece));
    mc_source *source = &shm->sources[rank];
    source->protocol = route->protocol;
    pipeline->trades &= source->protocol == pipeline->protocol && !route->result_shared;
    pipeline->may_refill &= route->may_refill;
    source->first_chunk = route->first_chunk;
    source->staged = route->first_chunk + route->ready;
    source->result = NULL;
    switch (source->protocol) {
    case MC_PROTO_INLINE:
        source->data = mc_variable_data(shm, slot) + block.offset;
        return true;
    case MC_PROTO_STAGED:
        return true;
    case MC_PROTO_CMA:
        source->address = route->input + block.offset;
        pipeline->cma_source = (int)mc_min((size_t)pipeline->cma_source, (size_t)rank);
        /* A CMA read fills a whole block at once, over input that may not be staged yet. */
        if (mc_overwrites_input(exchange))
            refuse_cma(shm, exchange, rank);
        return true;
    case MC_PROTO_SHARED:
        break;
    }
    pipeline->did_zero_copy = true;
    return reach(shm, exchange, rank, route->input + block.offset, block.bytes, &source->data) &&
           (!route->result_shared ||
            reach(shm, exchange, rank, route->result, exchange->out.extent, &source->result));
}

bool mc_pipeline_open(mc_shm *shm, mc_exchange *exchange) {
    mc_pipeline *pipeline = &exchange->pipeline;
    for (int source = mc_first_of(exchange->sources), end = mc_end_of(shm, exchange->sources);
         source < end; source++)
        if (source != shm->rank && !open_source(shm, exchange, source))
            return false;
    shm->sources[shm->rank].protocol = pipeline->protocol;
    shm->sources[shm->rank].first_chunk = pipeline->first_chunk;
    if (exchange->gatherers != MC_NOBODY) {
        pipeline->read_steps = pipeline->send_steps;
        if (!pipeline->result_shared &&
            shm->sources[next_rank(shm, shm->rank)].protocol != MC_PROTO_STAGED)
            pipeline->uses_ring = true;
    } else if (exchange->reduce) {
        pipeline->read_steps = mc_steps_for(exchange->out.extent, pipeline->piece);
    }
    return true;
}

/* ---- Read ---- */

/* CMA reads come before the steps, so that after a refusal the source can be read from its step 0.
 */
static bool cma_read(mc_shm *shm, mc_exchange *exchange) {
    mc_pipeline *pipeline = &exchange->pipeline;
    int rank = pipeline->cma_source;
    const mc_source *source = &shm->sources[rank];
    if (rank != shm->rank && mc_among(exchange->sources, rank) &&
        source->protocol == MC_PROTO_CMA) {
        mc_span block = mc_block(&exchange->out, rank);
        size_t done = pipeline->cma_bytes, bytes = mc_min(block.bytes - done, MC_CMA_BYTES);
        pipeline->did_zero_copy = true;
        pipeline->cma_bytes += bytes;
        /* If the source has died, the wait for its staged data finds that out, and names it. */
        if (bytes &&
            rt_cma_read(shm->comm->peers[rank]->endpoint, exchange->out.base + block.offset + done,
                        source->address + done, bytes) != RT_OK)
            refuse_cma(shm, exchange, rank);
        else if (pipeline->cma_bytes < block.bytes)
            return true;
    }
    pipeline->cma_source++;
    pipeline->cma_bytes = 0;
    return true;
}

static char *staged_piece(const mc_shm *shm, const mc_exchange *exchange, int source, int reader,
                          size_t step) {
    return mc_shm_chunk(shm, source, shm->sources[source].first_chunk + step) +
           mc_piece_offset(shm, exchange, reader);
}

static bool has_piece(const mc_shm *shm, const mc_exchange *exchange, int source, size_t step) {
    return source != shm->rank && shm->sources[source].protocol != MC_PROTO_CMA &&
           step * exchange->pipeline.piece < mc_expected_bytes(shm, exchange, source);
}

static bool can_read(mc_shm *shm, const mc_exchange *exchange, size_t step) {
    const mc_pipeline *pipeline = &exchange->pipeline;
    /* In place, the step's output replaces its input. */
    if (pipeline->uses_ring && pipeline->protocol != MC_PROTO_CMA && pipeline->staged <= step &&
        pipeline->staged < pipeline->send_steps)
        return false;
    for (int rank = mc_first_of(exchange->sources), end = mc_end_of(shm, exchange->sources);
         rank < end; rank++) {
        mc_source *source = &shm->sources[rank];
        if (source->protocol != MC_PROTO_STAGED || source->staged > source->first_chunk + step ||
            !has_piece(shm, exchange, rank, step))
            continue;
        source->staged =
            atomic_load_explicit(&shm->header->ctrls[rank].staged, memory_order_acquire);
        if (source->staged <= source->first_chunk + step)
            return false;
    }
    return true;
}

static const char *source_piece(const mc_shm *shm, const mc_exchange *exchange, int rank,
                                size_t step) {
    const mc_source *source = &shm->sources[rank];
    return source->protocol == MC_PROTO_STAGED ? staged_piece(shm, exchange, rank, shm->rank, step)
                                               : source->data + step * exchange->pipeline.piece;
}

static void copy_step(const mc_shm *shm, const mc_exchange *exchange, size_t step) {
    const mc_pipeline *pipeline = &exchange->pipeline;
    /* Each rank starts at its neighbour, so that they do not all read one source at once. */
    for (int rank = next_rank(shm, shm->rank); rank != shm->rank; rank = next_rank(shm, rank)) {
        if (!mc_among(exchange->sources, rank) || !has_piece(shm, exchange, rank, step))
            continue;
        mc_span piece = mc_piece_of(mc_block(&exchange->out, rank), pipeline->piece, step);
        mc_copy_out(shm, exchange->out.base + piece.offset, source_piece(shm, exchange, rank, step),
                    piece.bytes, pipeline->streaming);
    }
}

/* Where `rank` puts a result that is not in its output buffer. It overwrites the staged input that
 * it has just read from its neighbour if it can: those lines are in its cache, and so carry data in
 * both directions. */
static char *result_piece(const mc_shm *shm, const mc_exchange *exchange, int rank, size_t step) {
    int neighbour = next_rank(shm, rank);
    bool over_input = shm->sources[neighbour].protocol == MC_PROTO_STAGED;
    return staged_piece(shm, exchange, over_input ? neighbour : rank, rank, step);
}

/* Reduces into lines that peers still cache from an earlier call, through a temporary so that
 * mc_copy can write them. `out` may be NULL. */
static void reduce_and_share(mc_shm *shm, const mc_exchange *exchange, size_t bytes, char *out,
                             char *shared) {
    alignas(MC_CACHE_LINE) char temp[MC_REDUCE_TEMP_BYTES];
    for (size_t done = 0; done < bytes; done += sizeof temp) {
        size_t part = mc_min(sizeof temp, bytes - done);
        if (out)
            mc_reduce_inputs(shm, exchange, part, out + done, temp, exchange->pipeline.streaming);
        else
            mc_reduce_inputs(shm, exchange, part, temp, NULL, false);
        mc_copy(shared + done, temp, part);
        for (int rank = 0; rank < shm->size; rank++)
            shm->reduce_inputs[rank] = (const char *)shm->reduce_inputs[rank] + part;
    }
}

/* Reduces this rank's piece of its slice, for others to gather. `out` is NULL if it needs no copy.
 */
static void reduce_slice(mc_shm *shm, const mc_exchange *exchange, size_t step, size_t bytes,
                         char *out) {
    const mc_pipeline *pipeline = &exchange->pipeline;
    if (pipeline->result_shared) {
        if (pipeline->zero_copy_is_cheap)
            mc_reduce_inputs(shm, exchange, bytes, out, NULL, false);
        else
            reduce_and_share(shm, exchange, bytes, NULL, out);
        return;
    }
    char *result = result_piece(shm, exchange, shm->rank, step);
    bool just_read = pipeline->trades || result == shm->reduce_inputs[next_rank(shm, shm->rank)];
    /* A string move avoids fetching the output's old cache lines, which helps unless they are
     * cached already. */
    bool out_at_hand = exchange->out.extent <= mc_near_cache_bytes(shm->l2_bytes) ||
                       pipeline->streaming || exchange->in.base == exchange->out.base;
    if (!just_read) {
        reduce_and_share(shm, exchange, bytes, out, result);
    } else if (out && out_at_hand) {
        mc_reduce_inputs(shm, exchange, bytes, out, result, pipeline->streaming);
    } else {
        mc_reduce_inputs(shm, exchange, bytes, result, NULL, false);
        mc_copy(out, result, out ? bytes : 0);
    }
}

static void reduce_step(mc_shm *shm, const mc_exchange *exchange, size_t step) {
    const mc_pipeline *pipeline = &exchange->pipeline;
    mc_span piece = mc_piece_of(mc_block(&exchange->out, shm->rank), pipeline->piece, step);
    if (!piece.bytes)
        return;
    size_t own = mc_block(&exchange->in, shm->rank).offset + step * pipeline->piece;
    for (int rank = 0; rank < shm->size; rank++)
        shm->reduce_inputs[rank] =
            rank == shm->rank ? exchange->in.base + own : source_piece(shm, exchange, rank, step);
    char *out = exchange->out.base ? exchange->out.base + piece.offset : NULL;
    if (exchange->gatherers == MC_NOBODY || exchange->gatherers == shm->rank)
        mc_reduce_inputs(shm, exchange, piece.bytes, out, NULL, pipeline->streaming);
    else
        reduce_slice(shm, exchange, step, piece.bytes, out);
}

/* Puts the chunk that each rank has just got next in turn. */
static void bring_forward(mc_shm *shm, size_t step) {
    for (mc_source *source = shm->sources; source < shm->sources + 2; source++) {
        size_t got = (source->first_chunk + step) % MC_CHUNKS;
        size_t next = (got + MC_REFILL_STEPS) % MC_CHUNKS;
        char *chunk = source->ring[got];
        source->ring[got] = source->ring[next];
        source->ring[next] = chunk;
        if (source == &shm->sources[shm->rank]) {
            shm->chunks[got] = shm->chunks[next];
            shm->chunks[next] = (mc_chunk_use){0, 0};
        }
    }
}

static void release_step(mc_shm *shm, const mc_exchange *exchange, size_t step) {
    const mc_pipeline *pipeline = &exchange->pipeline;
    if (pipeline->trades)
        mc_trade_chunks(shm, pipeline->first_chunk + step,
                        shm->sources[1 - shm->rank].first_chunk + step);
    else if (step + 1 < pipeline->read_steps) /* finish_reading covers the last */
        mc_publish_position(shm, mc_position(exchange->call, step + 1));
    if (mc_refills(exchange) && step + MC_REFILL_STEPS < pipeline->send_steps)
        bring_forward(shm, step);
    if (pipeline->trades && pipeline->send_steps == 1)
        mc_reuse_chunk(shm, pipeline);
}

static bool read_step(mc_shm *shm, mc_exchange *exchange) {
    mc_pipeline *pipeline = &exchange->pipeline;
    if (pipeline->cma_source < shm->size)
        return cma_read(shm, exchange);
    size_t step = pipeline->read;
    /* Staging comes first, so that every step can refill. */
    if (step == 0 && mc_refills(exchange) && mc_pipeline_work_ahead(shm, exchange))
        return true;
    if (step == pipeline->read_steps || !can_read(shm, exchange, step))
        return false;
    bool refilled = mc_refills(exchange) &&
                    mc_pipeline_refill(shm, exchange, step,
                                       staged_piece(shm, exchange, 1 - shm->rank, shm->rank, step));
    if (exchange->reduce)
        reduce_step(shm, exchange, step);
    else if (!refilled)
        copy_step(shm, exchange, step);
    pipeline->read++;
    if (exchange->gatherers != MC_NOBODY) {
        /* A result computed from a buffer that its owner has reused must not reach the other
         * ranks. */
        if (pipeline->did_zero_copy && mc_reads_are_invalid(shm->comm))
            return false;
        atomic_store_explicit(&shm->ctrl->reduced, shm->next_result + pipeline->read,
                              memory_order_release);
        shm->must_wake = true;
    } else {
        release_step(shm, exchange, step);
    }
    if (refilled)
        mc_pipeline_stage_done(shm, exchange);
    return true;
}

/* ---- Gather ---- */

static bool results_ready(mc_shm *shm, size_t step) {
    for (int rank = 0; rank < shm->size; rank++) {
        mc_source *source = &shm->sources[rank];
        if (rank == shm->rank || source->reduced > shm->next_result + step)
            continue;
        source->reduced =
            atomic_load_explicit(&shm->header->ctrls[rank].reduced, memory_order_acquire);
        if (source->reduced <= shm->next_result + step)
            return false;
    }
    return true;
}

static bool gather_step(mc_shm *shm, mc_exchange *exchange) {
    mc_pipeline *pipeline = &exchange->pipeline;
    size_t step = pipeline->gathered;
    if (exchange->gatherers == MC_NOBODY || step == pipeline->read)
        return false;
    if (mc_among(exchange->gatherers, shm->rank)) {
        if (!results_ready(shm, step))
            return false;
        for (int rank = next_rank(shm, shm->rank); rank != shm->rank; rank = next_rank(shm, rank)) {
            mc_span piece = mc_piece_of(mc_block(&exchange->out, rank), pipeline->piece, step);
            const char *shared = shm->sources[rank].result;
            mc_copy_out(shm, exchange->out.base + piece.offset,
                        shared ? shared + piece.offset : result_piece(shm, exchange, rank, step),
                        piece.bytes, pipeline->streaming);
        }
    }
    pipeline->gathered++;
    release_step(shm, exchange, step);
    return true;
}

/* ---- The whole ---- */

static bool finish_reading(mc_shm *shm, mc_exchange *exchange) {
    mc_pipeline *pipeline = &exchange->pipeline;
    size_t steps = exchange->gatherers == MC_NOBODY ? pipeline->read : pipeline->gathered;
    if (pipeline->done_reading || steps < pipeline->read_steps || pipeline->cma_source < shm->size)
        return false;
    if (pipeline->did_zero_copy && mc_reads_are_invalid(shm->comm))
        return false;
    pipeline->done_reading = true;
    if (exchange->gatherers != MC_NOBODY)
        shm->next_result += pipeline->read_steps;
    mc_publish_position(shm, mc_position(exchange->call + 1, 0));
    return true;
}

/* Whether readers may still need this rank's buffers. Staged data does not count. */
static bool buffers_are_in_use(mc_shm *shm, const mc_exchange *exchange) {
    const mc_pipeline *pipeline = &exchange->pipeline;
    if (pipeline->uses_ring && pipeline->staged < pipeline->send_steps)
        return true;
    if (pipeline->protocol != MC_PROTO_SHARED && pipeline->protocol != MC_PROTO_CMA)
        return false;
    uint64_t end = mc_position(exchange->call + 1, 0);
    if (exchange->readers == MC_EVERYONE)
        return !mc_peers_reached(shm, end);
    const mc_control_block *reader = &shm->header->ctrls[exchange->readers];
    return !mc_reached(atomic_load_explicit(&reader->position, memory_order_acquire), end);
}

mc_progress mc_pipeline_advance(mc_shm *shm, mc_exchange *exchange) {
    mc_pipeline *pipeline = &exchange->pipeline;
    if (pipeline->protocol == MC_PROTO_CMA && !pipeline->uses_ring &&
        atomic_load_explicit(&shm->ctrl->refused, memory_order_acquire) == exchange->call)
        pipeline->uses_ring = shm->cma_refused = true;

    /* Each stage takes one step a round, the last stage first, so that each trails the one before
     * it and finds its input ready. Returning to the engine costs a fence, so several rounds run at
     * a time. */
    size_t round_bytes = pipeline->piece * (size_t)shm->size;
    for (size_t bytes = 0; bytes < MC_RUN_BYTES; bytes += round_bytes) {
        bool moved = gather_step(shm, exchange);
        moved |= mc_pipeline_stage(shm, exchange);
        moved |= mc_pipeline_keep(shm, exchange);
        moved |= read_step(shm, exchange);
        moved |= finish_reading(shm, exchange);
        if (pipeline->done_reading && pipeline->kept == pipeline->keep_steps &&
            !buffers_are_in_use(shm, exchange))
            return MC_FINISHED;
        if (!moved || pipeline->cma_bytes)
            return moved || bytes ? MC_MOVED : MC_STALLED;
    }
    return MC_MOVED;
}
