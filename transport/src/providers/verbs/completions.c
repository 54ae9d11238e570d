/* Polling a completion queue, and sleeping on its completion channel. */
#include "verbs.h"

#include <endian.h>
#include <string.h>
#include <sys/epoll.h>

static void record_send(verbs_qp *qp, const struct ibv_wc *completion) {
    if (completion->wr_id <= qp->reported || completion->wr_id > qp->posted)
        return;
    qp->iface->sends -= completion->wr_id - qp->reported;
    qp->reported = completion->wr_id;
    if (qp->failure != IBV_WC_SUCCESS)
        return;
    if (completion->status == IBV_WC_SUCCESS) {
        qp->succeeded = completion->wr_id;
        return;
    }
    qp->failure = completion->status;
    qp->failed = completion->status == IBV_WC_WR_FLUSH_ERR ? 0 : completion->wr_id;
    if (qp->link)
        rt_verbs_credit_lost(qp->link);
}

static void record_arrival(verbs_qp *qp, const struct ibv_wc *completion) {
    const char *frame =
        qp->iface->pool + (completion->wr_id & ~VERBS_RECEIVE_ID) * VERBS_FRAME_BYTES;
    uint32_t immediate = completion->wc_flags & IBV_WC_WITH_IMM ? be32toh(completion->imm_data) : 0;
    bool is_write = completion->opcode == IBV_WC_RECV_RDMA_WITH_IMM;
    if (qp->link && is_write) {
        rt_verbs_receive_notification(qp, completion->byte_len, immediate);
    } else if (qp->link) {
        rt_verbs_receive_frame(qp, immediate, frame, completion->byte_len);
    } else if (!is_write && immediate == VERBS_FRAME_CREDIT &&
               completion->byte_len == sizeof(uint64_t[RT_KINDS])) {
        uint64_t words[RT_KINDS];
        memcpy(words, frame, sizeof words);
        rt_verbs_take_credit(qp->endpoint,
                             &(verbs_credit){.consumed = {le64toh(words[0]), le64toh(words[1])}});
    }
}

size_t rt_verbs_reap(verbs_iface *iface) {
    struct ibv_wc completions[VERBS_BATCH];
    int count = ibv_poll_cq(iface->completions, VERBS_BATCH, completions);
    if (count <= 0)
        return 0;
    uint64_t frames[VERBS_BATCH];
    size_t frame_count = 0;
    for (const struct ibv_wc *next = completions; next < completions + count; next++) {
        /* After an error the opcode means nothing, so the id tells receives from sends. */
        bool is_receive = next->wr_id & VERBS_RECEIVE_ID;
        verbs_qp *qp = rt_verbs_qp_find(iface, next->qp_num);
        if (is_receive)
            frames[frame_count++] = next->wr_id;
        if (qp && !is_receive)
            record_send(qp, next);
        else if (qp && next->status == IBV_WC_SUCCESS)
            record_arrival(qp, next);
    }
    if (rt_verbs_post_frames(iface, frames, frame_count) != 0)
        rt_log(RT_LOG_WARN, "%s refuses receives: the NIC may have failed", iface->nic->name);
    iface->listener->has_events = true;
    return (size_t)count;
}

void rt_verbs_reap_all(verbs_iface *iface) {
    size_t batches = (iface->sends + iface->frame_count) / VERBS_BATCH + 1;
    while (rt_verbs_reap(iface) == VERBS_BATCH && --batches > 0)
        continue;
}

/* Every signal is sent as solicited. So while none of our sends is under way, only arrivals need
 * raise an interrupt; and a caller that then polls for its own write raises none. */
void rt_verbs_iface_arm(verbs_iface *iface) {
    verbs_alert wanted = iface->sends > 0 ? VERBS_ALERT_ALL : VERBS_ALERT_ARRIVALS;
    /* Polling is cheaper than an interrupt. If it finds something, the core polls and then arms
     * again. */
    if (iface->alert >= wanted || rt_verbs_reap(iface) > 0)
        return;
    ibv_req_notify_cq(iface->completions, wanted == VERBS_ALERT_ARRIVALS);
    iface->alert = wanted;
    rt_verbs_reap_all(iface); /* what was there already raises no event */
}

void rt_verbs_iface_wake(rt_watch *watch, uint32_t events) {
    verbs_iface *iface = RT_CONTAINER(watch, verbs_iface, watch);
    struct ibv_cq *queue;
    void *context;
    if (rt_ibv.get_cq_event(iface->comp_channel, &queue, &context) == 0)
        rt_ibv.ack_cq_events(queue, 1);
    else if (events & (EPOLLHUP | EPOLLERR)) /* the NIC has been removed */
        rt_watch_remove(iface->listener->transport, watch);
    iface->alert = VERBS_ALERT_NONE;
    rt_verbs_poll(iface->listener);
}
