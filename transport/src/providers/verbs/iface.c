/* What one transport keeps on one NIC: a completion queue, receive frames, and blocks. */
#include "verbs.h"

#include "base/descriptor.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>

#define BATCH 16
#define OWN_FRAMES 10 /* of a queue pair without a shared receive queue */
#define OWN_FRAME_BYTES 4096
#define SOFT_ROCE_VENDOR 0xffffff

/* Marks a receive's id, whose other bits are its frame's number. */
#define RECEIVE_ID ((uint64_t)1 << 63)

/* ---- Pinned memory ---- */

/* A buffer that peers may write is at address 0 for the NIC, so that they learn none of ours. */
static rt_status pin(const verbs_nic *nic, size_t bytes, bool is_sink, verbs_buffer *buffer) {
    char *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED)
        return rt_fail_errno(errno, "cannot map a pool for %s", nic->name);
    madvise(data, bytes, MADV_DONTFORK); /* or each fork would copy it */
    struct ibv_mr *region =
        rt_ibv.reg_mr_at(nic->domain, data, bytes, is_sink ? 0 : (uintptr_t)data,
                         IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING |
                             (is_sink ? IBV_ACCESS_REMOTE_WRITE : 0));
    if (!region) {
        rt_status status = rt_verbs_fail_pinning(errno, nic, "register a pool");
        munmap(data, bytes);
        return status;
    }
    *buffer = (verbs_buffer){data, bytes, region};
    return RT_OK;
}

static void unpin(verbs_buffer *buffer) {
    if (!buffer->region)
        return;
    rt_ibv.dereg_mr(buffer->region);
    munmap(buffer->data, buffer->bytes);
    buffer->region = NULL;
}

char *rt_verbs_block_take(verbs_blocks *blocks) {
    char *block = blocks->first;
    blocks->first = *(char **)(void *)block;
    blocks->count--;
    return block;
}

void rt_verbs_block_return(verbs_blocks *blocks, char *block) {
    *(char **)(void *)block = blocks->first;
    blocks->first = block;
    blocks->count++;
}

/* Returns the end of the blocks. */
static char *carve_blocks(verbs_blocks *blocks, char *data, size_t count, size_t bytes) {
    blocks->bytes = bytes;
    for (size_t i = 0; i < count; i++)
        rt_verbs_block_return(blocks, data + i * bytes);
    return data + count * bytes;
}

static rt_status carve_frames(verbs_frames *frames, const verbs_buffer *pool, size_t count,
                              size_t bytes) {
    verbs_frame *at = calloc(count, sizeof *at);
    if (!at)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for receive frames");
    *frames = (verbs_frames){at, count, bytes, pool->region->lkey};
    for (size_t i = 0; i < count; i++)
        at[i].data = pool->data + i * bytes;
    return RT_OK;
}

rt_status rt_verbs_own_frames_open(verbs_qp *qp) {
    verbs_iface *iface = qp->iface;
    if (iface->receives || qp->own_frames.count > 0)
        return RT_OK;
    if (iface->reserved + OWN_FRAMES > iface->depth * 3 / 4)
        return rt_fail(RT_OUT_OF_MEMORY, "%s has no room for another receive queue",
                       iface->nic->name);
    size_t bytes = rt_least(OWN_FRAME_BYTES, iface->blocks[VERBS_FOR_FRAMES].bytes);
    rt_status status = pin(iface->nic, OWN_FRAMES * bytes, false, &qp->own_pool);
    if (status == RT_OK)
        status = carve_frames(&qp->own_frames, &qp->own_pool, OWN_FRAMES, bytes);
    if (status != RT_OK)
        unpin(&qp->own_pool);
    iface->reserved += qp->own_frames.count;
    return status;
}

void rt_verbs_own_frames_close(verbs_qp *qp) {
    qp->iface->reserved -= qp->own_frames.count;
    free(qp->own_frames.at);
    unpin(&qp->own_pool);
}

void rt_verbs_post_frame(verbs_iface *iface, verbs_qp *qp, const verbs_frame *frame) {
    if (!iface->receives && !qp->handle)
        return;
    const verbs_frames *frames = iface->receives ? &iface->frames : &qp->own_frames;
    struct ibv_sge room = {(uintptr_t)frame->data, (uint32_t)frames->bytes, frames->lkey};
    struct ibv_recv_wr receive = {.wr_id = RECEIVE_ID | (uint64_t)(frame - frames->at),
                                  .sg_list = &room,
                                  .num_sge = 1},
                       *refused;
    if ((iface->receives ? ibv_post_srq_recv(iface->receives, &receive, &refused)
                         : ibv_post_recv(qp->handle, &receive, &refused)) != 0)
        rt_log(RT_LOG_WARN, "%s refuses receives: the NIC may have failed", iface->nic->name);
}

/* ---- Completions ---- */

static void record_failure(verbs_qp *qp, enum ibv_wc_status failure, uint64_t number) {
    if (qp->failure != IBV_WC_SUCCESS && qp->failure != IBV_WC_WR_FLUSH_ERR)
        return;
    qp->failure = failure;
    qp->failed = failure == IBV_WC_WR_FLUSH_ERR ? 0 : number;
}

static void record_send(verbs_qp *qp, const struct ibv_wc *completion) {
    uint64_t number = completion->wr_id;
    if (number <= qp->reported || number > qp->posted)
        return;
    qp->iface->sends -= number - qp->reported;
    qp->reported = number;
    if (completion->status != IBV_WC_SUCCESS) {
        record_failure(qp, completion->status, number);
        return;
    }
    qp->succeeded = number;
    if (rt_verbs_op(qp, number)->is_flush)
        qp->flush_succeeded = number;
}

static void record_receive(verbs_iface *iface, verbs_qp *qp, const struct ibv_wc *completion) {
    const verbs_frames *frames = iface->receives || !qp ? &iface->frames : &qp->own_frames;
    uint64_t number = completion->wr_id & ~RECEIVE_ID;
    if (number >= frames->count)
        return;
    verbs_frame *frame = &frames->at[number];
    if (qp && completion->status == IBV_WC_SUCCESS && completion->opcode == IBV_WC_RECV) {
        frame->qp = qp;
        frame->bytes = completion->byte_len;
        qp->credit = be32toh(completion->imm_data);
        rt_list_append(&qp->link->arrivals, &frame->node);
        return;
    }
    if (qp && completion->status != IBV_WC_SUCCESS)
        record_failure(qp, completion->status, 0);
    if (iface->receives)
        rt_verbs_post_frame(iface, NULL, frame);
}

size_t rt_verbs_reap(verbs_iface *iface) {
    struct ibv_wc completions[BATCH];
    int count = ibv_poll_cq(iface->completions, BATCH, completions);
    for (int i = 0; i < count; i++) {
        rt_entry *entry = rt_table_find(&iface->queue_pairs, completions[i].qp_num);
        verbs_qp *qp = entry ? RT_CONTAINER(entry, verbs_qp, entry) : NULL;
        /* After an error the opcode means nothing, so the id tells receives from sends. */
        if (completions[i].wr_id & RECEIVE_ID)
            record_receive(iface, qp, &completions[i]);
        else if (qp)
            record_send(qp, &completions[i]);
        if (qp)
            rt_verbs_make_busy(qp->link);
    }
    return count > 0 ? (size_t)count : 0;
}

void rt_verbs_reap_all(verbs_iface *iface) {
    for (size_t batches = iface->reserved / BATCH + 1; rt_verbs_reap(iface) == BATCH && --batches;)
        continue;
}

/* Every frame is sent as solicited. So while none of our ops is under way, only arrivals need raise
 * an interrupt; and a caller that then polls for its own op raises none. */
void rt_verbs_iface_arm(verbs_iface *iface) {
    verbs_alert wanted = iface->sends > 0 ? VERBS_ALERT_ALL : VERBS_ALERT_ARRIVALS;
    if (iface->alert >= wanted)
        return;
    /* Polling is cheaper than an interrupt. If it finds work, the core polls and arms again. */
    if (rt_verbs_reap(iface) > 0 && !rt_list_empty(&iface->listener->busy_links))
        return;
    ibv_req_notify_cq(iface->completions, wanted == VERBS_ALERT_ARRIVALS);
    iface->alert = wanted;
    rt_verbs_reap_all(iface); /* what was there already raises no event */
}

static void poll_after(verbs_iface *iface, rt_watch *watch, uint32_t events) {
    if (events & (EPOLLHUP | EPOLLERR)) /* the NIC has been removed */
        rt_watch_remove(iface->listener->transport, watch);
    rt_verbs_poll(iface->listener);
}

static void on_completion(rt_watch *watch, uint32_t events) {
    verbs_iface *iface = RT_CONTAINER(watch, verbs_iface, completion_watch);
    struct ibv_cq *queue;
    void *context;
    if (rt_ibv.get_cq_event(iface->comp_channel, &queue, &context) == 0)
        rt_ibv.ack_cq_events(queue, 1);
    iface->alert = VERBS_ALERT_NONE;
    poll_after(iface, watch, events);
}

static void on_event(rt_watch *watch, uint32_t events) {
    verbs_iface *iface = RT_CONTAINER(watch, verbs_iface, event_watch);
    rt_verbs_read_events(iface->slot);
    poll_after(iface, watch, events);
}

/* ---- Opening ---- */

static rt_status open_completions(verbs_iface *iface, size_t depth) {
    const verbs_nic *nic = iface->nic;
    rt_transport *transport = iface->listener->transport;
    iface->comp_channel = rt_ibv.create_comp_channel(nic->context);
    if (!iface->comp_channel)
        return rt_fail_errno(errno, "cannot open a completion channel on %s", nic->name);
    int fd = iface->comp_channel->fd;
    rt_descriptor_adopt(fd);
    fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
    /* NICs add one, and round up to a power of two. */
    iface->depth = rt_least(depth - 1, (size_t)nic->limits.max_cqe);
    /* The processes of a host should not all take their interrupts on one core. */
    int vectors = nic->context->num_comp_vectors;
    int vector = vectors > 0 ? (int)(rt_transport_identity(transport)->id % (unsigned)vectors) : 0;
    iface->completions =
        rt_ibv.create_cq(nic->context, (int)iface->depth, NULL, iface->comp_channel, vector);
    if (!iface->completions)
        return rt_verbs_fail_pinning(errno, nic, "create a completion queue");
    iface->completion_watch.fd = fd;
    iface->event_watch.fd = nic->context->async_fd;
    rt_status status = rt_watch_add(transport, &iface->completion_watch, EPOLLIN);
    return status == RT_OK ? rt_watch_add(transport, &iface->event_watch, EPOLLIN) : status;
}

static rt_status open_receives(verbs_iface *iface, size_t count, size_t bytes) {
    struct ibv_srq_init_attr shape = {.attr = {.max_wr = (uint32_t)count, .max_sge = 1}};
    iface->receives = rt_ibv.create_srq(iface->nic->domain, &shape);
    if (!iface->receives)
        return rt_verbs_fail_pinning(errno, iface->nic, "create a shared receive queue");
    rt_status status = carve_frames(&iface->frames, &iface->pool, count, bytes);
    for (size_t i = 0; i < iface->frames.count; i++)
        rt_verbs_post_frame(iface, NULL, &iface->frames.at[i]);
    iface->reserved = iface->frames.count;
    return status;
}

/* The pool is smaller if the program has pinned too much already. */
static rt_status open_queues(verbs_iface *iface, uint64_t memlock_bytes, unsigned nic_count) {
    const verbs_nic *nic = iface->nic;
    verbs_budget budget;
    size_t shared;
    rt_status status;
    do {
        budget = rt_verbs_plan_budget(memlock_bytes, nic_count);
        shared =
            nic->limits.max_srq > 0 ? rt_least(budget.frames, (size_t)nic->limits.max_srq_wr) : 0;
        size_t bytes =
            (shared + budget.frames) * budget.frame_bytes + budget.blocks * budget.block_bytes;
        status = pin(nic, bytes, false, &iface->pool);
        memlock_bytes = rt_least(memlock_bytes, 4 * bytes * nic_count) / 2;
    } while (status == RT_OUT_OF_MEMORY && budget.frames * budget.frame_bytes > 4096);
    if (status != RT_OK)
        return status;
    char *next = iface->pool.data + shared * budget.frame_bytes;
    next = carve_blocks(&iface->blocks[VERBS_FOR_FRAMES], next, budget.frames, budget.frame_bytes);
    carve_blocks(&iface->blocks[VERBS_FOR_STAGING], next, budget.blocks, budget.block_bytes);
    status = pin(nic, 1, true, &iface->sink);
    if (status == RT_OK)
        status = open_completions(iface, budget.frames * (shared ? 32 : 128));
    return status == RT_OK && shared ? open_receives(iface, shared, budget.frame_bytes) : status;
}

rt_status rt_verbs_iface_open(verbs_listener *listener, unsigned nic, uint64_t memlock_bytes,
                              unsigned nic_count) {
    verbs_iface *iface = malloc(sizeof *iface);
    if (!iface)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a NIC's queues");
    const verbs_nic *own = rt_verbs_nic(nic);
    *iface = (verbs_iface){.listener = listener,
                           .slot = nic,
                           .nic = own,
                           .changes = own->changes,
                           .inline_bytes = VERBS_INLINE_BYTES,
                           .lacks_last_wqe = own->limits.vendor_id == SOFT_ROCE_VENDOR,
                           .completion_watch = {-1, on_completion},
                           .event_watch = {-1, on_event}};
    rt_status status = rt_verbs_nic_address(own, rt_verbs_settings(listener), &iface->address);
    if (status == RT_OK)
        status = open_queues(iface, memlock_bytes, nic_count);
    if (status != RT_OK) {
        rt_verbs_iface_close(iface);
        return status;
    }
    char name[sizeof own->name + sizeof "verbs.:255"];
    snprintf(name, sizeof name, "verbs.%s:%u", own->name, own->port_number);
    iface->counters = rt_counters_named(name);
    rt_log(RT_LOG_INFO, "verbs uses %s:%u, with GID %u, an MTU of %u and a pool of %zu KiB",
           own->name, own->port_number, iface->address.gid_index, 128U << iface->address.port.mtu,
           iface->pool.bytes >> 10);
    listener->ifaces[nic] = iface;
    return RT_OK;
}

void rt_verbs_iface_close(verbs_iface *iface) {
    rt_watch_remove(iface->listener->transport, &iface->completion_watch);
    rt_watch_remove(iface->listener->transport, &iface->event_watch);
    if (iface->receives)
        rt_ibv.destroy_srq(iface->receives);
    if (iface->completions)
        rt_ibv.destroy_cq(iface->completions);
    if (iface->comp_channel) {
        rt_descriptor_disown(iface->comp_channel->fd);
        rt_ibv.destroy_comp_channel(iface->comp_channel);
    }
    unpin(&iface->pool);
    unpin(&iface->sink);
    rt_table_free(&iface->queue_pairs);
    free(iface->frames.at);
    free(iface);
}
