/* A reliable connected queue pair, and the ops in its send queue. */
#include "verbs.h"

#include <endian.h>
#include <errno.h>
#include <sched.h>

#define RETRIES 6          /* Soft-RoCE takes 7 to mean "for ever" */
#define RETRY_FOR_EVER 7   /* when the receiver has no frame free; the call's deadline bounds it */
#define NOT_READY_PAUSE 10 /* 0.32 ms */
#define DRAIN_SECONDS 1.0  /* a dead NIC flushes nothing */
#define LAST_WQE_SECONDS 0.1

/* Within a chain, a completion is asked for this often. So it is for its last op, or closing could
 * not tell that the NIC has finished. */
#define SIGNAL_EVERY_OPS 16
#define SIGNAL_EVERY_BYTES ((size_t)64 << 10)

/* Ops share a flush while another is under way, up to this many bytes. */
#define FLUSH_EVERY_BYTES ((size_t)512 << 10)

/* ---- Its life ---- */

/* No query tells how much inline data a NIC takes, so ask for less until it agrees. */
static rt_status create(verbs_qp *qp) {
    verbs_iface *iface = qp->iface;
    for (uint32_t bytes = iface->inline_bytes;; bytes = bytes > 32 ? bytes / 2 : 0) {
        /* With sq_sig_all, mlx5 would copy a small read to its local address, which is not ours. */
        struct ibv_qp_init_attr shape = {.qp_context = &qp->is_drained,
                                         .send_cq = iface->completions,
                                         .recv_cq = iface->completions,
                                         .srq = iface->receives,
                                         .cap = {.max_send_wr = VERBS_DEPTH,
                                                 .max_recv_wr = (uint32_t)qp->own_frames.count,
                                                 .max_send_sge = 1,
                                                 .max_recv_sge = !iface->receives,
                                                 .max_inline_data = bytes},
                                         .qp_type = IBV_QPT_RC};
        qp->handle = rt_ibv.create_qp(iface->nic->domain, &shape);
        if (qp->handle) {
            qp->inline_bytes = iface->inline_bytes = bytes;
            rt_table_add(&iface->queue_pairs, &qp->entry, qp->handle->qp_num);
            return RT_OK;
        }
        if (bytes == 0)
            return rt_verbs_fail_pinning(errno, iface->nic, "create a queue pair");
    }
}

static rt_status modify(verbs_qp *qp, struct ibv_qp_attr *attributes, int mask, const char *what) {
    int error = rt_ibv.modify_qp(qp->handle, attributes, mask | IBV_QP_STATE);
    return error == 0 ? RT_OK : rt_fail_errno(error, "%s cannot %s", qp->iface->nic->name, what);
}

rt_status rt_verbs_qp_open(verbs_qp *qp, verbs_end *end) {
    verbs_iface *iface = qp->iface;
    memset(&qp->handle, 0, offsetof(verbs_qp, ops) - offsetof(verbs_qp, handle));
    /* Random, so that late packets of an earlier queue pair with this number are refused. */
    rt_status status = rt_random(&qp->first_packet, sizeof qp->first_packet);
    qp->first_packet &= 0xffffff;
    if (status == RT_OK)
        status = rt_verbs_own_frames_open(qp);
    if (status == RT_OK)
        status = create(qp);
    struct ibv_qp_attr initial = {.qp_state = IBV_QPS_INIT,
                                  .pkey_index = iface->address.pkey_index,
                                  .port_num = iface->nic->port_number,
                                  .qp_access_flags =
                                      IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE};
    if (status == RT_OK)
        status = modify(qp, &initial, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                        "initialise a queue pair");
    if (status != RT_OK)
        return status;
    for (size_t i = 0; i < qp->own_frames.count; i++)
        rt_verbs_post_frame(iface, qp, &qp->own_frames.at[i]);
    *end = (verbs_end){.number = qp->handle->qp_num,
                       .first_packet = qp->first_packet,
                       .frame_bytes =
                           (uint32_t)(iface->receives ? iface->frames : qp->own_frames).bytes,
                       .sink_key = iface->sink.region->rkey,
                       .port = iface->address.port};
    return RT_OK;
}

struct ibv_ah_attr rt_verbs_route_to(const verbs_iface *iface, const verbs_port *other) {
    const rt_settings *settings = rt_verbs_settings(iface->listener);
    const verbs_port *own = &iface->address.port;
    struct ibv_ah_attr route = {.sl = (uint8_t)settings->verbs_service_level,
                                .port_num = iface->nic->port_number};
    if (other->fabric == VERBS_INFINIBAND) {
        route.dlid = (uint16_t)other->lid;
        if (!own->needs_route && !other->needs_route && rt_verbs_same_subnet(own, other))
            return route;
    }
    route.is_global = 1;
    route.grh.sgid_index = iface->address.gid_index;
    route.grh.hop_limit = UINT8_MAX;
    route.grh.traffic_class = (uint8_t)settings->verbs_traffic_class;
    memcpy(route.grh.dgid.raw, other->gid, sizeof other->gid);
    return route;
}

/* A NIC waits 4.096 us * 2^exponent for an acknowledgement, and 0 would mean for ever. */
static uint8_t timeout_exponent(double seconds_in_all) {
    uint8_t exponent = 1;
    while (exponent < 31 && 4.096e-6 * (RETRIES + 1) * (double)(2ULL << exponent) <= seconds_in_all)
        exponent++;
    return exponent;
}

rt_status rt_verbs_qp_connect(verbs_qp *qp, const verbs_end *other) {
    const verbs_port *own = &qp->iface->address.port;
    uint8_t reads = (uint8_t)rt_least(own->reads, other->port.reads);
    qp->other = *other;
    qp->credit = other->credit;
    struct ibv_qp_attr receiving = {.qp_state = IBV_QPS_RTR,
                                    .path_mtu = (enum ibv_mtu)rt_least(own->mtu, other->port.mtu),
                                    .dest_qp_num = other->number,
                                    .rq_psn = other->first_packet,
                                    .max_dest_rd_atomic = reads,
                                    .min_rnr_timer = NOT_READY_PAUSE,
                                    .ah_attr = rt_verbs_route_to(qp->iface, &other->port)};
    struct ibv_qp_attr sending = {
        .qp_state = IBV_QPS_RTS,
        .sq_psn = qp->first_packet,
        .timeout = timeout_exponent(rt_verbs_settings(qp->iface->listener)->verbs_retry_time),
        .retry_cnt = RETRIES,
        .rnr_retry = RETRY_FOR_EVER,
        .max_rd_atomic = reads};
    rt_status status = modify(qp, &receiving,
                              IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
                              "find a route to the other NIC");
    if (status != RT_OK)
        return status;
    return modify(qp, &sending,
                  IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                      IBV_QP_MAX_QP_RD_ATOMIC,
                  "start a queue pair");
}

void rt_verbs_qp_stop(verbs_qp *qp) {
    if (qp->handle && qp->handle->state != IBV_QPS_ERR)
        rt_ibv.modify_qp(qp->handle, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
}

/* Until this event, the NIC may still complete a frame of the shared receive queue, which would be
 * lost with the queue pair. */
static void await_last_wqe(verbs_qp *qp) {
    verbs_iface *iface = qp->iface;
    int64_t until = rt_deadline(iface->lacks_last_wqe ? 0 : LAST_WQE_SECONDS);
    for (rt_verbs_read_events(iface->slot); !qp->is_drained && rt_now() < until;
         rt_verbs_read_events(iface->slot))
        sched_yield();
    iface->lacks_last_wqe = !qp->is_drained;
}

static void fence_unfinished_writes(verbs_qp *qp) {
    for (uint64_t number = qp->retired + 1; number <= qp->posted && !qp->is_fencing; number++) {
        const verbs_op *op = rt_verbs_op(qp, number);
        qp->is_fencing =
            op->opcode == IBV_WR_RDMA_WRITE && op->load > 0 && !rt_verbs_op_is_done(qp, number);
        qp->link->fences += qp->is_fencing;
    }
}

void rt_verbs_qp_close(verbs_qp *qp) {
    verbs_iface *iface = qp->iface;
    if (!qp->handle)
        return;
    rt_verbs_lookup_abandon(qp);
    rt_verbs_qp_stop(qp);
    for (int64_t until = rt_deadline(DRAIN_SECONDS); qp->reported < qp->posted && rt_now() < until;)
        if (rt_verbs_reap(iface) == 0)
            sched_yield();
    if (iface->receives && qp->other.number != 0)
        await_last_wqe(qp);
    rt_verbs_reap_all(iface);
    fence_unfinished_writes(qp);
    iface->sends -= qp->posted - qp->reported;
    iface->reserved -= qp->unflushed != 0;
    iface->senders -= qp->is_sender;
    qp->unflushed = 0;
    qp->failure = qp->failure != IBV_WC_SUCCESS ? qp->failure : IBV_WC_WR_FLUSH_ERR;
    rt_table_remove(&iface->queue_pairs, &qp->entry);
    rt_ibv.destroy_qp(qp->handle);
    qp->handle = NULL;
    rt_verbs_make_busy(qp->link);
}

/* ---- Ops ---- */

/* A link that holds some of a resource gets a turn when it gives that back. */
static bool may_take(verbs_qp *qp, size_t held, size_t left) {
    verbs_link *link = qp->link;
    if (held == 0 && left == 0 && rt_list_empty(&link->busy_node))
        rt_list_append(&link->listener->starved_links, &link->busy_node);
    return rt_verbs_may_take(held, left);
}

/* An op may bring a flush before it, and one after. */
bool rt_verbs_qp_has_room(verbs_qp *qp) {
    size_t held = qp->pushed - qp->retired, left = qp->iface->depth - qp->iface->reserved;
    return held + 3 <= VERBS_DEPTH && may_take(qp, held, left > 0 ? left - 1 : 0);
}

bool rt_verbs_qp_has_block(verbs_qp *qp, verbs_block_kind kind) {
    return may_take(qp, qp->held[kind], qp->iface->blocks[kind].count);
}

verbs_op *rt_verbs_qp_push(verbs_qp *qp, enum ibv_wr_opcode opcode, size_t bytes) {
    verbs_op *op = rt_verbs_op(qp, ++qp->pushed);
    memset(op, 0, offsetof(verbs_op, inline_data));
    op->opcode = opcode;
    op->local.length = (uint32_t)bytes;
    qp->iface->reserved++;
    return op;
}

void rt_verbs_op_stage(verbs_qp *qp, verbs_op *op, verbs_block_kind kind) {
    op->block = rt_verbs_block_take(&qp->iface->blocks[kind]);
    op->local.addr = (uintptr_t)op->block;
    op->local.lkey = qp->iface->pool.region->lkey;
    qp->held[kind]++;
}

void rt_verbs_qp_owe_flush(verbs_qp *qp) {
    verbs_op *op = rt_verbs_op(qp, qp->pushed);
    op->needs_flush = true;
    qp->iface->reserved += qp->unflushed == 0;
    qp->unflushed = qp->pushed;
    qp->unflushed_bytes += op->local.length;
}

/* An op completes while its bytes may still be on their way over PCIe, where other devices and
 * other paths can overtake them. But a read never passes the writes before it. So after a write we
 * read a byte of it back; and after a read into device memory, a fenced write makes our own NIC
 * read a byte of that. Neither needs the peer's processor. */
void rt_verbs_qp_flush(verbs_qp *qp) {
    if (qp->unflushed == 0)
        return;
    const verbs_op *last = rt_verbs_op(qp, qp->unflushed);
    bool after_write = last->opcode == IBV_WR_RDMA_WRITE;
    qp->iface->reserved--;
    verbs_op *flush = rt_verbs_qp_push(qp, after_write ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, 1);
    flush->is_flush = true;
    flush->flags = IBV_SEND_SIGNALED | (after_write ? 0 : IBV_SEND_FENCE);
    flush->local.addr = after_write ? 0 : last->local.addr + last->local.length - 1;
    flush->local.lkey = after_write ? qp->iface->sink.region->lkey : last->local.lkey;
    flush->remote = after_write ? last->remote + last->local.length - 1 : 0;
    flush->rkey = after_write ? last->rkey : qp->other.sink_key;
    qp->flush_pushed = qp->pushed;
    qp->unflushed = qp->unflushed_bytes = 0;
}

/* An E810 reports an error for the oldest op that has not been reported, whichever met it. So an op
 * may go without a completion only if the blame for the next would fall on the same keys. */
static bool shares_blame(const verbs_op *op, const verbs_op *next) {
    if (next->is_flush)
        return op->needs_flush;
    return op->opcode == next->opcode && op->rkey == next->rkey &&
           op->local.lkey == next->local.lkey;
}

void rt_verbs_qp_commit(verbs_qp *qp) {
    if (qp->failure != IBV_WC_SUCCESS)
        return;
    if (qp->flush_pushed == qp->flush_succeeded || qp->unflushed_bytes >= FLUSH_EVERY_BYTES)
        rt_verbs_qp_flush(qp);
    size_t count = qp->pushed - qp->posted, quiet_ops = 0, quiet_bytes = 0;
    if (count == 0)
        return;
    struct ibv_send_wr chain[VERBS_DEPTH], *refused = NULL;
    for (size_t i = 0; i < count; i++) {
        verbs_op *op = rt_verbs_op(qp, qp->posted + i + 1);
        quiet_bytes += op->local.length;
        if (i + 1 == count || !shares_blame(op, rt_verbs_op(qp, qp->posted + i + 2)) ||
            (!op->needs_flush &&
             (++quiet_ops == SIGNAL_EVERY_OPS || quiet_bytes >= SIGNAL_EVERY_BYTES))) {
            op->flags |= IBV_SEND_SIGNALED;
            quiet_ops = quiet_bytes = 0;
        }
        chain[i] = (struct ibv_send_wr){
            .wr_id = qp->posted + i + 1,
            .next = i + 1 < count ? &chain[i + 1] : NULL,
            .sg_list = &op->local,
            .num_sge = op->local.length > 0, /* to some NICs, an entry of length 0 means 2 GiB */
            .opcode = op->opcode,
            .send_flags = op->flags,
            .imm_data = htobe32(qp->credit_given),
            .wr.rdma = {.remote_addr = op->remote, .rkey = op->rkey}};
    }
    if (ibv_post_send(qp->handle, chain, &refused) != 0) {
        count = refused ? (size_t)(refused - chain) : count;
        qp->failure = IBV_WC_GENERAL_ERR;
        qp->failed = qp->posted + count + 1;
        rt_verbs_make_busy(qp->link);
    }
    qp->posted += count;
    qp->iface->sends += count;
}

bool rt_verbs_op_is_done(verbs_qp *qp, uint64_t number) {
    return number <= qp->succeeded &&
           (!rt_verbs_op(qp, number)->needs_flush || number < qp->flush_succeeded);
}

void rt_verbs_qp_retire(verbs_qp *qp) {
    verbs_op *op = rt_verbs_op(qp, ++qp->retired);
    verbs_block_kind kind =
        op->opcode == IBV_WR_SEND_WITH_IMM ? VERBS_FOR_FRAMES : VERBS_FOR_STAGING;
    if (op->block) {
        rt_verbs_block_return(&qp->iface->blocks[kind], op->block);
        qp->held[kind]--;
    }
    qp->iface->reserved--;
    RT_EACH(node, &qp->link->listener->starved_links) {
        rt_verbs_make_busy(RT_CONTAINER(node, verbs_link, busy_node));
    }
}
