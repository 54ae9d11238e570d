/* The core's stream, in frames on one queue pair.
 *
 * The core consumes a frame at once, so credit only says that the receiver has polled. It rides on
 * every frame, and gets one of its own when the sender has used half of it. */
#include "verbs.h"

#include <stdlib.h>

static uint32_t window_of(const verbs_qp *qp) {
    const verbs_iface *iface = qp->iface;
    return iface->receives ? rt_verbs_window(iface->frames.count, iface->senders + !qp->is_sender)
                           : rt_verbs_window(qp->own_frames.count, 1);
}

static void count_as_sender(verbs_qp *qp) {
    qp->iface->senders += !qp->is_sender && qp->handle;
    qp->is_sender = true;
}

uint32_t rt_verbs_give_credit(verbs_qp *qp) {
    if (!qp->link->connection->is_ready)
        count_as_sender(qp);
    uint32_t credit = qp->frames_received + window_of(qp);
    if ((int32_t)(credit - qp->credit_given) > 0)
        qp->credit_given = credit;
    return qp->credit_given;
}

void rt_verbs_deliver_arrivals(verbs_link *link) {
    while (!rt_list_empty(&link->arrivals)) {
        verbs_frame *frame = RT_CONTAINER(rt_list_take_first(&link->arrivals), verbs_frame, node);
        verbs_qp *qp = frame->qp;
        if (qp->state != VERBS_WORKING) /* it has overtaken our own probe */
            rt_verbs_mark_working(qp);
        if (frame->bytes > 0) {
            count_as_sender(qp);
            qp->frames_received++;
            link->received += frame->bytes;
            rt_count(qp->iface->counters, RT_RECEIVED, frame->bytes);
            rt_connection_input(link->connection, frame->data, frame->bytes, false);
        }
        rt_verbs_post_frame(qp->iface, qp, frame);
    }
}

/* Both sides tend to the same one, so that each direction carries the other's credit. */
static verbs_qp *choose_qp(verbs_link *link) {
    verbs_qp *best = NULL;
    uint64_t best_merit = 0;
    VERBS_EACH_QP(qp, link) {
        unsigned client_nic = link->connection->is_client ? qp->rail.local : qp->rail.remote;
        uint64_t merit = (uint64_t)(qp->frames_received > 0) << 40 |
                         (uint64_t)qp->rail.speed << 16 | (UINT8_MAX - qp->index) << 8 |
                         (UINT8_MAX - client_nic);
        if (rt_verbs_works(qp) && merit > best_merit) {
            best = qp;
            best_merit = merit;
        }
    }
    return best;
}

static verbs_op *push_frame(verbs_qp *qp, size_t bytes) {
    verbs_op *op = rt_verbs_qp_push(qp, IBV_WR_SEND_WITH_IMM, bytes);
    op->flags = IBV_SEND_SOLICITED;
    rt_verbs_give_credit(qp);
    return op;
}

/* Returns NULL if it must wait. Where other peers hold every block, a little goes inline. */
static verbs_op *begin_frame(verbs_qp *qp, size_t bytes) {
    if ((int32_t)(qp->credit - qp->frames_sent) <= 0 || !rt_verbs_qp_has_room(qp))
        return NULL;
    bool has_block = bytes > qp->inline_bytes && rt_verbs_qp_has_block(qp, VERBS_FOR_FRAMES);
    if (!has_block && bytes > qp->inline_bytes &&
        (qp->held[VERBS_FOR_FRAMES] > 0 || qp->inline_bytes == 0))
        return NULL;
    size_t room = rt_least(qp->iface->blocks[VERBS_FOR_FRAMES].bytes, qp->other.frame_bytes);
    verbs_op *op = push_frame(qp, rt_least(bytes, has_block ? room : qp->inline_bytes));
    if (has_block) {
        rt_verbs_op_stage(qp, op, VERBS_FOR_FRAMES);
    } else {
        op->flags |= IBV_SEND_INLINE;
        op->local.addr = (uintptr_t)op->inline_data;
    }
    qp->frames_sent++;
    return op;
}

static char *bytes_of(verbs_op *frame) {
    return frame->block ? frame->block : frame->inline_data;
}

static size_t send_runs(verbs_link *link, const struct iovec *runs, size_t count, size_t total) {
    if (!link->stream)
        link->stream = choose_qp(link);
    verbs_qp *qp = link->stream;
    if (!qp || !rt_verbs_works(qp) || link->give_up_time != 0)
        return 0;
    size_t sent = 0, run = 0, within = 0;
    for (verbs_op *frame; sent < total && (frame = begin_frame(qp, total - sent));) {
        for (size_t filled = 0; filled < frame->local.length && run < count;) {
            size_t step = rt_least(frame->local.length - filled, runs[run].iov_len - within);
            memcpy(bytes_of(frame) + filled, (const char *)runs[run].iov_base + within, step);
            filled += step;
            within += step;
            if (within == runs[run].iov_len) {
                run++;
                within = 0;
            }
        }
        sent += frame->local.length;
    }
    rt_count(qp->iface->counters, RT_SENT, sent);
    rt_verbs_qp_commit(qp);
    return sent;
}

size_t rt_verbs_send(rt_connection *connection, const struct iovec *runs, size_t count,
                     unsigned flags) {
    (void)flags;
    verbs_link *link = connection->state;
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += runs[i].iov_len;
    size_t sent = link->backlog ? 0 : send_runs(link, runs, count, total);
    link->is_blocked |= sent < total;
    return sent;
}

void rt_verbs_stream_take_turn(verbs_link *link) {
    if (link->backlog) {
        struct iovec rest = {link->backlog + link->backlog_start,
                             link->backlog_end - link->backlog_start};
        link->backlog_start += send_runs(link, &rest, 1, rest.iov_len);
        if (link->backlog_start == link->backlog_end && link->stream &&
            link->stream->state == VERBS_WORKING) {
            free(link->backlog);
            link->backlog = NULL;
        }
    }
    VERBS_EACH_QP(qp, link) {
        if (qp->frames_received > 0 && rt_verbs_works(qp) &&
            (int32_t)(qp->credit_given - qp->frames_received) <= (int32_t)window_of(qp) / 2 &&
            rt_verbs_qp_has_room(qp))
            push_frame(qp, 0);
    }
}

void rt_verbs_stream_suspend(verbs_link *link) {
    verbs_qp *qp = link->stream;
    size_t bytes = link->connection->sent - link->delivered, filled = 0;
    char *backlog = malloc(bytes + 1);
    if (!backlog) {
        rt_connection_fail(link->connection,
                           rt_fail(RT_OUT_OF_MEMORY, "no memory to send its frames again"));
        return;
    }
    for (uint64_t number = qp->retired + 1; number <= qp->pushed; number++) {
        verbs_op *op = rt_verbs_op(qp, number);
        if (op->opcode != IBV_WR_SEND_WITH_IMM || op->local.length == 0)
            continue;
        memcpy(backlog + filled, bytes_of(op), op->local.length);
        filled += op->local.length;
        link->stream_faults += number == qp->failed;
    }
    if (link->backlog)
        memcpy(backlog + filled, link->backlog + link->backlog_start, bytes - filled);
    free(link->backlog);
    link->backlog = backlog;
    link->backlog_start = 0;
    link->backlog_end = bytes;
    if (link->stream_faults > VERBS_MAX_FAULTS)
        rt_verbs_fail_repeatedly(link);
}

rt_status rt_verbs_stream_resume(verbs_link *link, uint64_t received) {
    if (received < link->delivered)
        return rt_fail(RT_PEER_FAILED, "its NIC failed, and lost messages that it had accepted");
    if (received > link->connection->sent)
        return rt_fail_protocol("a receipt for bytes that were never sent");
    link->stream = NULL;
    link->backlog_start += received - link->delivered;
    link->delivered = received;
    rt_connection_delivered(link->connection, received);
    return RT_OK;
}
