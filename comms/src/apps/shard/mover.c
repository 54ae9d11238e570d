#include "apps/shard/mover.h"

#include "leaves/config/tuning.h"
#include "leaves/gpu/stage.h"

#include <stdlib.h>

#define SCRATCH_BYTES (8 * MC_MIB)
#define NEAR_CHUNK_BYTES (256 * MC_KIB) /* it stays in the cache from packing to unpacking */
/* Short enough to go eagerly over TCP. A rendezvous would wait
 * behind the data that fills a slow link in the other direction, so that the two would take turns.
 */
#define FAR_CHUNK_BYTES (MC_RENDEZVOUS_BYTES - 4 * MC_KIB)
#define MIN_FAR_DEPTH 2
#define MAX_SLOW_DEPTH 3 /* more in a link's queue would only hold up the peers' credit */
#define DEVICE_SCRATCH_BYTES (64 * MC_MIB)
#define DEVICE_CHUNK_BYTES (16 * MC_MIB) /* a step costs several launches */

static bool is_on_device(const mc_mover *mover) {
    return mover->call.memory == MC_MEMORY_DEVICE;
}

static bool crosses_hosts(const mc_team *team) {
    for (int rank = team->size - 1; rank > 0; rank--)
        if (mc_host_of(team->comm, rank) > 0)
            return true;
    return false;
}

mc_status mc_mover_reserve(mc_mover *mover, size_t slots) {
    if (is_on_device(mover))
        return MC_OK;
    mover->terms = calloc(slots, sizeof *mover->terms);
    if (!mover->terms)
        return mc_out_of_memory();
    mc_scratch *kept = mover->host_scratch;
    size_t least = crosses_hosts(mover->team) ? MIN_FAR_DEPTH * slots * FAR_CHUNK_BYTES : 0;
    size_t bytes = mc_max(SCRATCH_BYTES, least);
    if (kept->bytes >= bytes)
        return MC_OK;
    mc_mem_free(kept->data);
    /* Peers read this memory where it lies, on this host or by RDMA. */
    mc_status status = mc_mem_alloc(bytes, &kept->data);
    kept->bytes = status == MC_OK ? bytes : 0;
    return status;
}

size_t mc_mover_chunk(mc_mover *mover, size_t degree, bool has_fast_links) {
    mover->depth = 1;
    size_t scratch = is_on_device(mover) ? DEVICE_SCRATCH_BYTES - MC_SLOT_ALIGNMENT : SCRATCH_BYTES;
    size_t share = scratch / 2 / degree / MC_SLOT_ALIGNMENT * MC_SLOT_ALIGNMENT;
    if (is_on_device(mover))
        return mc_min(share, DEVICE_CHUNK_BYTES);
    if (!crosses_hosts(mover->team))
        return mc_min(share, NEAR_CHUNK_BYTES);
    mover->depth = mc_min(mc_max(share / FAR_CHUNK_BYTES, MIN_FAR_DEPTH),
                          has_fast_links ? MC_MAX_DEPTH : MAX_SLOW_DEPTH);
    share = share / mover->depth / MC_SLOT_ALIGNMENT * MC_SLOT_ALIGNMENT;
    return has_fast_links ? mc_max(share, FAR_CHUNK_BYTES) : FAR_CHUNK_BYTES;
}

void mc_mover_open(mc_mover *mover, size_t slots, size_t slot_bytes) {
    static const uint64_t zero;
    mover->slots = slots;
    mover->slot_bytes = slot_bytes;
    mover->scratch = is_on_device(mover) ? NULL : mover->host_scratch->data;
    mover->zero = &zero;
    if (!is_on_device(mover))
        return;
    void *scratch = NULL, *stream = mover->call.stream;
    mover->status = mc_backend.enter(mc_comm_device(mover->team->comm), &mover->outer);
    mover->has_entered = mover->status == MC_OK;
    if (mover->status == MC_OK)
        mover->status =
            mc_backend.allocate_async(slots * slot_bytes + sizeof zero, &scratch, stream);
    if (mover->status != MC_OK)
        return;
    mover->scratch = scratch;
    mover->zero = mc_mover_slot(mover, slots);
    mover->status = mc_backend.zero(mc_mover_slot(mover, slots), sizeof zero, stream);
}

void mc_mover_copy(mc_mover *mover, const mc_walk *walk, size_t first, size_t count) {
    if (mover->status == MC_OK && is_on_device(mover))
        mover->status = mc_backend.walk(walk, first, count, false, mover->call.stream);
    else if (mover->status == MC_OK)
        mc_walk_copy(walk, first, count);
}

void mc_mover_reduce(mc_mover *mover, mc_type type, mc_op op, int inputs, size_t count) {
    if (mover->status != MC_OK)
        return;
    char *out = mc_mover_slot(mover, (size_t)inputs - 1);
    if (is_on_device(mover)) {
        mc_gpu_reduction fold = {out, mover->scratch, mover->slot_bytes, count, inputs, type, op};
        mover->status = mc_backend.reduce(&fold, mover->call.stream);
        return;
    }
    for (int term = 0; term < inputs; term++)
        mover->terms[term] = mc_mover_slot(mover, (size_t)term);
    mover->team->kernels->reduce[type][op](
        &(mc_reduce_args){.in = mover->terms, .inputs = inputs, .count = count, .out = out});
}

static void await_exchange(mc_mover *mover, mc_request *next) {
    mc_request **exchange = &mover->exchanges[mover->step];
    if (*exchange && mover->status == MC_OK)
        mover->status = mc_request_wait(*exchange);
    mc_request_free(*exchange);
    *exchange = next;
}

/* On a device, a step is awaited only after the next has been enqueued, so that the stream is never
 * idle. */
void mc_mover_exchange(mc_mover *mover, const mc_message *messages, size_t count) {
    if (mover->status != MC_OK)
        return;
    mc_request *request = NULL;
    mc_call call = mover->call;
    call.request = is_on_device(mover) || mover->depth > 1 ? &request : NULL;
    mover->status = mc_batch(mover->team->comm, messages, count, &call);
    await_exchange(mover, request);
}

void mc_mover_next_step(mc_mover *mover) {
    mover->step = (mover->step + 1) % mover->depth;
    if (!is_on_device(mover) && mover->status == MC_OK)
        await_exchange(mover, NULL);
}

mc_status mc_mover_close(mc_mover *mover) {
    /* An empty batch ends when the stream has reached it, and like any call can be aborted. */
    if (is_on_device(mover)) {
        mc_mover_exchange(mover, NULL, 0);
        await_exchange(mover, NULL);
    }
    /* A receive may fail alone, but the peers cannot finish without this rank. */
    mc_error error = {.status = mover->status};
    if (error.status != MC_OK)
        mc_error_recall(&error, mc_comm_fail(mover->team->comm, "reshard", mover->status, NULL));
    /* Only a failure leaves any, and they may still use the caller's arrays. */
    for (size_t step = 0; step < mover->depth; step++) {
        if (mover->exchanges[step])
            mc_request_wait(mover->exchanges[step]);
        mc_request_free(mover->exchanges[step]);
    }
    if (mover->has_entered) {
        mc_stage stage = {mover->call.stream, mc_comm_device(mover->team->comm), true};
        if (error.status != MC_OK)
            mc_stage_await(&stage, MC_STREAM_DRAIN_SECONDS, NULL, NULL);
        if (mover->scratch)
            mc_backend.release_async(mover->scratch, mover->call.stream);
        mc_backend.leave(mover->outer);
    }
    return error.status == MC_OK ? MC_OK : mc_raise(&error);
}
