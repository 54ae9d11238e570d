/* Giving each op a channel and a source (inline, registered or staged), and posting them in
 * chains. */
#include "verbs.h"

#include <endian.h>
#include <string.h>

/* More would not fill a link any better, and would all have to be sent again after a failure. */
#define CHANNEL_WINDOW_BYTES ((uint64_t)2 << 20)

/* Within a chain, a completion is asked for this often, and for its last send. */
#define SIGNAL_EVERY_OPS 16
#define SIGNAL_EVERY_BYTES ((size_t)64 << 10)

typedef enum source {
    SOURCE_NONE, /* the channel cannot reach the local bytes */
    SOURCE_INLINE,
    SOURCE_REGISTERED,
    SOURCE_STAGED
} source;

static bool is_on_device(const verbs_op *op) {
    return op->memory && op->memory->kind != RT_MEMORY_HOST;
}

static source source_on(const verbs_channel *channel, const verbs_op *op) {
    if (op->kind != VERBS_OP_READ && op->run.bytes <= channel->qp.inline_bytes && !is_on_device(op))
        return SOURCE_INLINE;
    if (rt_verbs_nics_of(op->memory) >> channel->rail.local & 1)
        return SOURCE_REGISTERED;
    return is_on_device(op) ? SOURCE_NONE : SOURCE_STAGED;
}

static bool reaches(const verbs_channel *channel, const verbs_op *op, const verbs_keys *keys) {
    return source_on(channel, op) != SOURCE_NONE &&
           (!keys || keys->nics >> channel->rail.remote & 1);
}

static bool has_room(const verbs_endpoint *endpoint, const verbs_channel *channel,
                     const verbs_op *op) {
    const verbs_iface *iface = channel->qp.iface;
    return channel->qp.failure == IBV_WC_SUCCESS && channel->op_count < channel->qp.depth &&
           channel->load < CHANNEL_WINDOW_BYTES &&
           rt_verbs_may_take(channel->op_count, iface->max_sends - iface->sends) &&
           (source_on(channel, op) != SOURCE_STAGED ||
            rt_verbs_may_take(endpoint->blocks_held[channel->rail.local], iface->free_block_count));
}

static rt_status choose_channel(verbs_endpoint *endpoint, const verbs_op *op,
                                const verbs_keys *keys, verbs_channel **chosen) {
    if (rt_verbs_is_signal(op) && endpoint->signal_channel) {
        *chosen = endpoint->signal_channel;
        return has_room(endpoint, *chosen, op) ? RT_OK : RT_PENDING;
    }
    verbs_candidate candidates[VERBS_MAX_CHANNELS];
    verbs_channel *channels[VERBS_MAX_CHANNELS];
    size_t count = 0;
    bool has_hope = false;
    int node = rt_verbs_nics_of(op->memory) ? rt_verbs_regions(op->memory)->node : endpoint->node;
    for (size_t i = 0; i < endpoint->channel_count; i++) {
        verbs_channel *channel = &endpoint->channels[i];
        if (!reaches(channel, op, keys))
            continue;
        has_hope |= channel->backoffs == 0;
        if (channel->state != VERBS_CHANNEL_WORKING)
            continue;
        channels[count] = channel;
        candidates[count++] = (verbs_candidate){rt_verbs_distance(channel->qp.iface->nic, node),
                                                channel->load, has_room(endpoint, channel, op)};
    }
    if (!has_hope) {
        rt_fail(RT_NOT_SUPPORTED,
                "no working pair of NICs has both buffers registered (raise the locked-memory "
                "limit with `ulimit -l`, so that every NIC can pin them)");
        return RT_NOT_SUPPORTED;
    }
    /* A device's memory is slow to reach from a far NIC, however much there is to move. */
    bool spread = op->job->request->transfer.bytes > endpoint->max_op_bytes && !is_on_device(op);
    int index = rt_verbs_choose_channel(candidates, count, spread);
    *chosen = index >= 0 ? channels[index] : NULL;
    return index >= 0 ? RT_OK : RT_PENDING;
}

/* Moves what does not fit in a staging block to a new op. A signal always fits. */
static rt_status split(verbs_endpoint *endpoint, verbs_op *op, size_t bytes) {
    verbs_op *remainder = rt_verbs_op_new(endpoint, op->job, op->kind);
    if (!remainder)
        return RT_OUT_OF_MEMORY;
    remainder->memory = op->memory;
    remainder->run = (rt_run){op->run.piece, op->run.local + bytes, op->run.remote + bytes,
                              op->run.bytes - bytes};
    op->run.bytes = bytes;
    return RT_OK;
}

static rt_status set_source(verbs_endpoint *endpoint, verbs_channel *channel, verbs_op *op) {
    verbs_iface *iface = channel->qp.iface;
    source from = source_on(channel, op);
    if (from == SOURCE_STAGED && op->run.bytes > iface->block_bytes &&
        split(endpoint, op, iface->block_bytes) != RT_OK)
        return RT_OUT_OF_MEMORY;
    op->is_inline = from == SOURCE_INLINE;
    op->local =
        (struct ibv_sge){.addr = (uintptr_t)op->run.local, .length = (uint32_t)op->run.bytes};
    if (from == SOURCE_REGISTERED) {
        const verbs_regions *regions = rt_verbs_regions(op->memory);
        op->local.addr += regions->shift;
        op->local.lkey = regions->on[channel->rail.local]->lkey;
    } else if (from == SOURCE_STAGED) {
        op->block = iface->free_blocks[--iface->free_block_count];
        endpoint->blocks_held[channel->rail.local]++;
        if (op->kind != VERBS_OP_READ)
            memcpy(op->block, op->run.local, op->run.bytes);
        op->local.addr = (uintptr_t)op->block;
        op->local.lkey = iface->pool_region->lkey;
    }
    return RT_OK;
}

rt_status rt_verbs_place_next(verbs_endpoint *endpoint) {
    verbs_op *op = RT_CONTAINER(endpoint->waiting_ops.next, verbs_op, node);
    const verbs_keys *keys = NULL;
    verbs_channel *channel = NULL;
    rt_status status = op->job->status;
    if (status == RT_OK && op->run.piece)
        status = rt_verbs_keys_for(endpoint, &op->job->request->transfer, op->run.piece, &keys);
    if (status == RT_OK)
        status = choose_channel(endpoint, op, keys, &channel);
    if (status == RT_OK)
        status = set_source(endpoint, channel, op);
    if (status == RT_PENDING || (status != RT_OK && op->kind == VERBS_OP_FRAME))
        return status;
    if (status != RT_OK) {
        rt_verbs_op_fail(endpoint, op, status);
        return RT_OK;
    }
    if (keys) {
        op->remote_address = op->run.remote + keys->shift;
        op->remote_key = keys->remote_keys[channel->rail.remote];
    }
    if (rt_verbs_is_signal(op)) {
        endpoint->signal_channel = channel;
        op->signal_number = ++endpoint->signals_posted;
    }
    op->send_number = channel->qp.posted + ++channel->unposted;
    channel->qp.iface->sends++; /* reserves its completion until it is posted */
    channel->op_count++;
    channel->load += op->run.bytes;
    rt_list_remove(&op->node);
    rt_list_append(&channel->ops, &op->node);
    return RT_OK;
}

void rt_verbs_unplace(verbs_endpoint *endpoint, verbs_channel *channel, verbs_op *op) {
    verbs_iface *iface = channel->qp.iface;
    if (op->block) {
        iface->free_blocks[iface->free_block_count++] = op->block;
        endpoint->blocks_held[channel->rail.local]--;
        op->block = NULL;
    }
    channel->op_count--;
    channel->load -= op->run.bytes;
    rt_list_remove(&op->node);
}

static struct ibv_send_wr work_request(verbs_op *op) {
    static const enum ibv_wr_opcode opcodes[] = {[VERBS_OP_WRITE] = IBV_WR_RDMA_WRITE,
                                                 [VERBS_OP_READ] = IBV_WR_RDMA_READ,
                                                 [VERBS_OP_WRITE_NOTIFY] =
                                                     IBV_WR_RDMA_WRITE_WITH_IMM,
                                                 [VERBS_OP_FRAME] = IBV_WR_SEND_WITH_IMM};
    bool has_bytes = op->run.bytes > 0; /* to some NICs, an entry of length 0 means 2 GiB */
    return (struct ibv_send_wr){
        .sg_list = &op->local,
        .num_sge = has_bytes,
        .opcode = opcodes[op->kind],
        .send_flags = (op->is_inline && has_bytes ? IBV_SEND_INLINE : 0U) |
                      (rt_verbs_is_signal(op) ? IBV_SEND_SOLICITED : 0U),
        .imm_data = htobe32(op->immediate),
        .wr.rdma = {.remote_addr = op->remote_address, .rkey = op->remote_key}};
}

void rt_verbs_post_placed(verbs_channel *channel) {
    size_t count = channel->unposted;
    if (count == 0)
        return;
    rt_list *node = &channel->ops;
    for (size_t i = 0; i < count; i++)
        node = node->previous;
    struct ibv_send_wr chain[VERBS_CHANNEL_DEPTH];
    size_t quiet_ops = 0, quiet_bytes = 0;
    for (size_t i = 0; i < count; i++, node = node->next) {
        verbs_op *op = RT_CONTAINER(node, verbs_op, node);
        chain[i] = work_request(op);
        quiet_bytes += op->run.bytes;
        if (++quiet_ops == SIGNAL_EVERY_OPS || quiet_bytes >= SIGNAL_EVERY_BYTES ||
            i + 1 == count) {
            chain[i].send_flags |= IBV_SEND_SIGNALED;
            quiet_ops = quiet_bytes = 0;
        }
    }
    channel->unposted = 0;
    channel->qp.iface->sends -= count;
    rt_verbs_qp_post(&channel->qp, chain, count);
}
