/* The reader's side of the pipeline, and the loop that drives both sides. */
#include "paths/shm/pipeline.h"

#include "leaves/config/tuning.h"
#include "paths/shm/copy.h"

/* ---- Following the sources' routes ---- */

static mc_stamp stamp_of(const mc_exchange *exchange) {
    return exchange->whole ? *exchange->whole : (mc_stamp){exchange->call, 0, exchange->signature};
}

static bool reach(mc_host *host, const mc_exchange *exchange, int source, uint64_t offset,
                  size_t bytes, const char **data) {
    void *pointer = NULL;
    rt_status status =
        bytes ? rt_arena_reach(host->comm->peers[source]->endpoint, offset, bytes, &pointer)
              : RT_OK;
    *data = pointer;
    if (status == RT_OK)
        return true;
    mc_error cause;
    mc_error_recall(&cause, mc_from_transport(status));
    mc_stamp call = stamp_of(exchange);
    /* A source that is gone is left for the audit to name. */
    if (mc_host_presence(host, source) == MC_PRESENT)
        mc_break_here(host->comm, mc_raise(&cause),
                      mc_call_str(host->comm->name, call.signature.kind, call.call).text);
    return false;
}

static void refuse_peek(mc_host *host, const mc_exchange *exchange, int source) {
    host->sources[source].offer = MC_OFFER_STAGED;
    atomic_store_explicit(&host->board->seats[source].refused, exchange->call,
                          memory_order_release);
    host->must_wake = true;
}

static bool open_source(mc_host *host, mc_exchange *exchange, int rank) {
    mc_slot *slot = mc_host_slot(host, rank, exchange->call);
    const mc_route *route = &slot->route;
    mc_span block = exchange->variable ? mc_slot_spans(slot)[exchange->personal ? host->rank : 0]
                                       : mc_block(&exchange->in, host->rank);
    if (block.bytes != mc_expected_bytes(host, exchange, rank)) {
        mc_stamp call = stamp_of(exchange);
        mc_break_counts(host->comm, &call, host->members[rank], block.bytes,
                        mc_expected_bytes(host, exchange, rank));
        return false;
    }
    mc_pipeline *pipeline = &exchange->pipeline;
    pipeline->read_steps = mc_max(pipeline->read_steps, mc_steps_for(block.bytes, pipeline->piece));
    mc_source *source = &host->sources[rank];
    source->offer = slot->offer;
    pipeline->trades &= source->offer == pipeline->offer && !route->result_shared;
    source->first_chunk = route->first_chunk;
    source->staged = route->first_chunk + route->ready;
    source->result = NULL;
    switch (source->offer) {
    case MC_OFFER_INLINE:
        source->data = mc_variable_data(host, slot) + block.offset;
        return true;
    case MC_OFFER_STAGED:
        return true;
    case MC_OFFER_PEEK:
        source->address = route->input + block.offset;
        pipeline->peeking = (int)mc_min((size_t)pipeline->peeking, (size_t)rank);
        /* A peek fills a whole block at once, over input that may not be staged yet. */
        if (mc_overwrites_offer(exchange))
            refuse_peek(host, exchange, rank);
        return true;
    case MC_OFFER_SHARED:
        break;
    }
    pipeline->borrowed = true;
    return reach(host, exchange, rank, route->input + block.offset, block.bytes, &source->data) &&
           (!route->result_shared ||
            reach(host, exchange, rank, route->result, exchange->out.extent, &source->result));
}

static int next_rank(const mc_host *host, int rank) {
    return rank + 1 == host->size ? 0 : rank + 1;
}

bool mc_pipeline_open(mc_host *host, mc_exchange *exchange) {
    mc_pipeline *pipeline = &exchange->pipeline;
    for (int source = mc_first_of(exchange->sources), end = mc_end_of(host, exchange->sources);
         source < end; source++)
        if (source != host->rank && !open_source(host, exchange, source))
            return false;
    host->sources[host->rank].offer = pipeline->offer;
    host->sources[host->rank].first_chunk = pipeline->first_chunk;
    if (exchange->gatherers != MC_NOBODY) {
        pipeline->read_steps = pipeline->send_steps;
        if (!pipeline->result_shared &&
            host->sources[next_rank(host, host->rank)].offer != MC_OFFER_STAGED)
            pipeline->uses_ring = true;
    } else if (exchange->fold) {
        pipeline->read_steps = mc_steps_for(exchange->out.extent, pipeline->piece);
    }
    return true;
}

/* ---- Read ---- */

/* Peeks come before the steps, so that after a refusal the source can be read from its step 0. */
static bool peek(mc_host *host, mc_exchange *exchange) {
    mc_pipeline *pipeline = &exchange->pipeline;
    int rank = pipeline->peeking;
    const mc_source *source = &host->sources[rank];
    if (rank != host->rank && mc_among(exchange->sources, rank) && source->offer == MC_OFFER_PEEK) {
        mc_span block = mc_block(&exchange->out, rank);
        size_t done = pipeline->peeked, bytes = mc_min(block.bytes - done, MC_PEEK_BYTES);
        pipeline->borrowed = true;
        pipeline->peeked += bytes;
        /* If the source has died, the wait for its ring finds that out, and names it. */
        if (bytes &&
            rt_cma_read(host->comm->peers[rank]->endpoint, exchange->out.base + block.offset + done,
                        source->address + done, bytes) != RT_OK)
            refuse_peek(host, exchange, rank);
        else if (pipeline->peeked < block.bytes)
            return true;
    }
    pipeline->peeking++;
    pipeline->peeked = 0;
    return true;
}

static char *staged_piece(const mc_host *host, const mc_exchange *exchange, int source, int reader,
                          size_t step) {
    return mc_host_chunk(host, source, host->sources[source].first_chunk + step) +
           mc_piece_offset(host, exchange, reader);
}

static bool has_piece(const mc_host *host, const mc_exchange *exchange, int source, size_t step) {
    return source != host->rank && host->sources[source].offer != MC_OFFER_PEEK &&
           step * exchange->pipeline.piece < mc_expected_bytes(host, exchange, source);
}

static bool can_read(mc_host *host, const mc_exchange *exchange, size_t step) {
    const mc_pipeline *pipeline = &exchange->pipeline;
    /* In place, the step's output replaces its input. */
    if (pipeline->uses_ring && pipeline->offer != MC_OFFER_PEEK && pipeline->staged <= step &&
        pipeline->staged < pipeline->send_steps)
        return false;
    for (int rank = mc_first_of(exchange->sources), end = mc_end_of(host, exchange->sources);
         rank < end; rank++) {
        mc_source *source = &host->sources[rank];
        if (source->offer != MC_OFFER_STAGED || source->staged > source->first_chunk + step ||
            !has_piece(host, exchange, rank, step))
            continue;
        source->staged =
            atomic_load_explicit(&host->board->seats[rank].staged, memory_order_acquire);
        if (source->staged <= source->first_chunk + step)
            return false;
    }
    return true;
}

static const char *offered_piece(const mc_host *host, const mc_exchange *exchange, int rank,
                                 size_t step) {
    const mc_source *source = &host->sources[rank];
    return source->offer == MC_OFFER_STAGED ? staged_piece(host, exchange, rank, host->rank, step)
                                            : source->data + step * exchange->pipeline.piece;
}

static void copy_step(const mc_host *host, const mc_exchange *exchange, size_t step) {
    const mc_pipeline *pipeline = &exchange->pipeline;
    /* Each rank starts at its neighbour, so that they do not all crowd one source. */
    for (int rank = next_rank(host, host->rank); rank != host->rank; rank = next_rank(host, rank)) {
        if (!mc_among(exchange->sources, rank) || !has_piece(host, exchange, rank, step))
            continue;
        mc_span piece = mc_piece_of(mc_block(&exchange->out, rank), pipeline->piece, step);
        mc_copy_out(host, exchange->out.base + piece.offset,
                    offered_piece(host, exchange, rank, step), piece.bytes, pipeline->streaming);
    }
}

/* Where `rank` leaves a result that is not in its output buffer. Best is over the input that it has
 * just read from its neighbour: those lines are in its cache, and now travel full both ways. */
static char *result_piece(const mc_host *host, const mc_exchange *exchange, int rank, size_t step) {
    int neighbour = next_rank(host, rank);
    bool over_input = host->sources[neighbour].offer == MC_OFFER_STAGED;
    return staged_piece(host, exchange, over_input ? neighbour : rank, rank, step);
}

/* Folds into lines that peers still cache from an earlier call: see mc_copy. `out` may be NULL. */
static void fold_and_share(mc_host *host, const mc_exchange *exchange, size_t bytes, char *out,
                           char *shared) {
    alignas(MC_LINE) char bounce[MC_BOUNCE_BYTES];
    for (size_t done = 0; done < bytes; done += sizeof bounce) {
        size_t part = mc_min(sizeof bounce, bytes - done);
        if (out)
            mc_fold_inputs(host, exchange, part, out + done, bounce, exchange->pipeline.streaming);
        else
            mc_fold_inputs(host, exchange, part, bounce, NULL, false);
        mc_copy(shared + done, bounce, part);
        for (int rank = 0; rank < host->size; rank++)
            host->fold_inputs[rank] = (const char *)host->fold_inputs[rank] + part;
    }
}

/* Folds this rank's piece of its slice, for others to gather. `out` is NULL if it needs no copy. */
static void fold_slice(mc_host *host, const mc_exchange *exchange, size_t step, size_t bytes,
                       char *out) {
    const mc_pipeline *pipeline = &exchange->pipeline;
    if (pipeline->result_shared) {
        if (pipeline->lends_freely)
            mc_fold_inputs(host, exchange, bytes, out, NULL, false);
        else
            fold_and_share(host, exchange, bytes, NULL, out);
        return;
    }
    char *result = result_piece(host, exchange, host->rank, step);
    bool just_read = pipeline->trades || result == host->fold_inputs[next_rank(host, host->rank)];
    /* A string move spares fetching the output's old lines, unless they are at hand. */
    bool out_at_hand = exchange->out.extent <= MC_NEAR_CACHE_BYTES || pipeline->streaming ||
                       exchange->in.base == exchange->out.base;
    if (!just_read) {
        fold_and_share(host, exchange, bytes, out, result);
    } else if (out && out_at_hand) {
        mc_fold_inputs(host, exchange, bytes, out, result, pipeline->streaming);
    } else {
        mc_fold_inputs(host, exchange, bytes, result, NULL, false);
        mc_copy(out, result, out ? bytes : 0);
    }
}

static void fold_step(mc_host *host, const mc_exchange *exchange, size_t step) {
    const mc_pipeline *pipeline = &exchange->pipeline;
    mc_span piece = mc_piece_of(mc_block(&exchange->out, host->rank), pipeline->piece, step);
    if (!piece.bytes)
        return;
    size_t own = mc_block(&exchange->in, host->rank).offset + step * pipeline->piece;
    for (int rank = 0; rank < host->size; rank++)
        host->fold_inputs[rank] = rank == host->rank ? exchange->in.base + own
                                                     : offered_piece(host, exchange, rank, step);
    char *out = exchange->out.base ? exchange->out.base + piece.offset : NULL;
    if (exchange->gatherers == MC_NOBODY || exchange->gatherers == host->rank)
        mc_fold_inputs(host, exchange, piece.bytes, out, NULL, pipeline->streaming);
    else
        fold_slice(host, exchange, step, piece.bytes, out);
}

/* Two ranks that have each read the other's chunk keep it in place of their own: its lines are in
 * their cache now, and nobody need acknowledge anything before they fill it again. */
static void trade_chunks(mc_host *host, size_t step) {
    mc_source *own = &host->sources[host->rank], *peer = &host->sources[1 - host->rank];
    size_t given = (own->first_chunk + step) % MC_CHUNKS;
    size_t taken = (peer->first_chunk + step) % MC_CHUNKS;
    char *chunk = own->ring[given];
    own->ring[given] = peer->ring[taken];
    peer->ring[taken] = chunk;
    host->chunks[given] = (mc_chunk_use){0, 0};
}

static void release_step(mc_host *host, const mc_exchange *exchange, size_t step) {
    const mc_pipeline *pipeline = &exchange->pipeline;
    if (pipeline->trades)
        trade_chunks(host, step);
    else if (step + 1 < pipeline->read_steps) /* finish_reading covers the last */
        mc_publish_position(host, mc_position(exchange->call, step + 1));
    /* A whole lap on, the next call finds the same chunk, which is in the nearest cache. */
    if (pipeline->trades && pipeline->send_steps == 1)
        host->next_chunk = pipeline->first_chunk + MC_CHUNKS;
}

static bool read_step(mc_host *host, mc_exchange *exchange) {
    mc_pipeline *pipeline = &exchange->pipeline;
    if (pipeline->peeking < host->size)
        return peek(host, exchange);
    size_t step = pipeline->read;
    if (step == pipeline->read_steps || !can_read(host, exchange, step))
        return false;
    if (exchange->fold)
        fold_step(host, exchange, step);
    else
        copy_step(host, exchange, step);
    pipeline->read++;
    if (exchange->gatherers != MC_NOBODY) {
        /* A result made from spoiled input must not reach a rank that read none of it. */
        if (pipeline->borrowed && mc_reads_are_invalid(host->comm))
            return false;
        atomic_store_explicit(&host->seat->folded, host->next_result + pipeline->read,
                              memory_order_release);
        host->must_wake = true;
    } else {
        release_step(host, exchange, step);
    }
    return true;
}

/* ---- Gather ---- */

static bool results_ready(mc_host *host, size_t step) {
    for (int rank = 0; rank < host->size; rank++) {
        mc_source *source = &host->sources[rank];
        if (rank == host->rank || source->folded > host->next_result + step)
            continue;
        source->folded =
            atomic_load_explicit(&host->board->seats[rank].folded, memory_order_acquire);
        if (source->folded <= host->next_result + step)
            return false;
    }
    return true;
}

static bool gather_step(mc_host *host, mc_exchange *exchange) {
    mc_pipeline *pipeline = &exchange->pipeline;
    size_t step = pipeline->gathered;
    if (exchange->gatherers == MC_NOBODY || step == pipeline->read)
        return false;
    if (mc_among(exchange->gatherers, host->rank)) {
        if (!results_ready(host, step))
            return false;
        for (int rank = next_rank(host, host->rank); rank != host->rank;
             rank = next_rank(host, rank)) {
            mc_span piece = mc_piece_of(mc_block(&exchange->out, rank), pipeline->piece, step);
            const char *shared = host->sources[rank].result;
            mc_copy_out(host, exchange->out.base + piece.offset,
                        shared ? shared + piece.offset : result_piece(host, exchange, rank, step),
                        piece.bytes, pipeline->streaming);
        }
    }
    pipeline->gathered++;
    release_step(host, exchange, step);
    return true;
}

/* ---- The whole ---- */

static bool finish_reading(mc_host *host, mc_exchange *exchange) {
    mc_pipeline *pipeline = &exchange->pipeline;
    size_t steps = exchange->gatherers == MC_NOBODY ? pipeline->read : pipeline->gathered;
    if (pipeline->done_reading || steps < pipeline->read_steps || pipeline->peeking < host->size)
        return false;
    if (pipeline->borrowed && mc_reads_are_invalid(host->comm))
        return false;
    pipeline->done_reading = true;
    if (exchange->gatherers != MC_NOBODY)
        host->next_result += pipeline->read_steps;
    mc_publish_position(host, mc_position(exchange->call + 1, 0));
    return true;
}

/* Whether readers may still need this rank's buffers. What is staged, they can read later. */
static bool lent_out(mc_host *host, const mc_exchange *exchange) {
    const mc_pipeline *pipeline = &exchange->pipeline;
    if (pipeline->uses_ring && pipeline->staged < pipeline->send_steps)
        return true;
    if (pipeline->offer != MC_OFFER_SHARED && pipeline->offer != MC_OFFER_PEEK)
        return false;
    uint64_t end = mc_position(exchange->call + 1, 0);
    if (exchange->readers == MC_EVERYONE)
        return !mc_peers_reached(host, end);
    const mc_seat *reader = &host->board->seats[exchange->readers];
    return !mc_reached(atomic_load_explicit(&reader->position, memory_order_acquire), end);
}

mc_progress mc_pipeline_advance(mc_host *host, mc_exchange *exchange) {
    mc_pipeline *pipeline = &exchange->pipeline;
    if (pipeline->offer == MC_OFFER_PEEK && !pipeline->uses_ring &&
        atomic_load_explicit(&host->seat->refused, memory_order_acquire) == exchange->call)
        pipeline->uses_ring = host->peek_refused = true;

    /* Each stage takes one step a round, the last stage first: so each trails the one before it,
     * and finds its input ready. Going back to the engine costs a fence, so rounds come in runs. */
    size_t round_bytes = pipeline->piece * (size_t)host->size;
    for (size_t bytes = 0; bytes < MC_RUN_BYTES; bytes += round_bytes) {
        bool moved = gather_step(host, exchange);
        moved |= mc_pipeline_stage(host, exchange);
        moved |= mc_pipeline_keep(host, exchange);
        moved |= read_step(host, exchange);
        moved |= finish_reading(host, exchange);
        if (pipeline->done_reading && pipeline->kept == pipeline->keep_steps &&
            !lent_out(host, exchange))
            return MC_FINISHED;
        if (!moved || pipeline->peeked)
            return moved || bytes ? MC_MOVED : MC_STALLED;
    }
    return MC_MOVED;
}
