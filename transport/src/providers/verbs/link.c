/* A link's life, and its turn. */
#include "verbs.h"

#include <stdio.h>
#include <stdlib.h>

/* The socket's end may be seen before the acknowledgements of the last ops. */
#define GRACE_SECONDS 0.1
#define SILENCE_CHECK_SECONDS 1.0

void rt_verbs_wake_by(verbs_link *link, int64_t when) {
    if (rt_list_empty(&link->timer.node) || when < link->timer.when)
        rt_timer_set(link->listener->transport, &link->timer, when);
}

void rt_verbs_send_packet(verbs_link *link, verbs_packet *packet) {
    packet->received = link->received;
    rt_verbs_control_send(&link->control, packet);
    rt_verbs_wake_by(link, rt_deadline(SILENCE_CHECK_SECONDS));
}

void rt_verbs_collect(verbs_link *link) {
    rt_verbs_deliver_arrivals(link);
    uint64_t before = link->delivered;
    VERBS_EACH_QP(qp, link) {
        while (rt_verbs_op_is_done(qp, qp->retired + 1)) {
            const verbs_op *op = rt_verbs_op(qp, qp->retired + 1);
            if (op->opcode == IBV_WR_SEND_WITH_IMM)
                link->delivered += op->local.length;
            else
                rt_verbs_work_retire(qp, qp->retired + 1, true);
            rt_verbs_qp_retire(qp);
        }
    }
    if (link->delivered == before)
        return;
    link->stream_faults = 0;
    rt_connection_delivered(link->connection, link->delivered);
}

/* Stopping them all first lets the NICs drain them side by side. */
static void close_queue_pairs(verbs_link *link) {
    VERBS_EACH_QP(qp, link) {
        rt_verbs_qp_stop(qp);
    }
    VERBS_EACH_QP(qp, link) {
        rt_verbs_qp_close(qp);
    }
}

/* Every frame that the peer knows to be delivered reaches the core before the failure does. */
static void give_up_if_due(verbs_link *link) {
    rt_connection *connection = link->connection;
    bool awaits_acks =
        link->work_count > 0 || (!link->has_closed && link->delivered < connection->sent);
    if (awaits_acks && rt_now() < link->give_up_time) {
        rt_verbs_wake_by(link, link->give_up_time);
        return;
    }
    close_queue_pairs(link);
    rt_verbs_collect(link);
    rt_verbs_work_take_turn(link);
    rt_connection_fail(connection, rt_fail(RT_PEER_FAILED, "%s", link->last_failure));
}

void rt_verbs_take_turn(verbs_link *link) {
    rt_connection *connection = link->connection;
    rt_verbs_collect(link);
    if (connection->status == RT_OK && link->give_up_time == 0)
        rt_verbs_rails_take_turn(link);
    if (connection->status != RT_OK)
        return;
    rt_verbs_work_take_turn(link);
    if (link->give_up_time != 0) {
        give_up_if_due(link);
        return;
    }
    rt_verbs_stream_take_turn(link);
    VERBS_EACH_QP(qp, link) {
        rt_verbs_qp_commit(qp);
    }
    if (link->is_blocked)
        rt_connection_schedule(connection);
    link->is_blocked = false;
}

static void begin_to_give_up(verbs_link *link) {
    snprintf(link->last_failure, sizeof link->last_failure, "%s", rt_last_error());
    rt_verbs_control_close(&link->control);
    link->give_up_time = rt_deadline(GRACE_SECONDS);
}

static void on_control(rt_watch *watch, uint32_t events) {
    (void)events;
    verbs_link *link = RT_CONTAINER(watch, verbs_link, control.watch);
    rt_status status = rt_verbs_control_serve(&link->control, rt_verbs_on_packet);
    if (status == RT_PEER_FAILED)
        begin_to_give_up(link);
    else if (status != RT_OK)
        rt_connection_fail(link->connection, status);
    rt_verbs_make_busy(link);
    rt_verbs_poll(link->listener);
}

static bool awaits_packet(verbs_link *link) {
    VERBS_EACH_QP(qp, link) {
        if (qp->state == VERBS_OPENING || qp->state == VERBS_CONNECTED)
            return true;
    }
    return !link->connection->is_ready;
}

/* The kernel's keep-alive covers only a socket with nothing under way. */
static void on_timer(rt_timer *timer) {
    verbs_link *link = RT_CONTAINER(timer, verbs_link, timer);
    double seconds = rt_verbs_settings(link->listener)->link_timeout;
    if (link->give_up_time == 0 && rt_net_is_silent(link->control.watch.fd, seconds)) {
        rt_fail(RT_PEER_FAILED, "its host has not answered for %g s (MESHCOMMS_LINK_TIMEOUT)",
                seconds);
        begin_to_give_up(link);
    } else if (awaits_packet(link)) {
        rt_verbs_wake_by(link, rt_deadline(SILENCE_CHECK_SECONDS));
    }
    rt_verbs_make_busy(link);
    rt_verbs_poll(link->listener);
}

rt_status rt_verbs_start(rt_connection *connection, int fd) {
    verbs_listener *listener = connection->listener;
    verbs_link *link = calloc(1, sizeof *link);
    if (!link)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a connection");
    link->listener = listener;
    link->connection = connection;
    link->control.watch.ready = on_control;
    link->timer.fire = on_timer;
    rt_list *lists[] = {&link->busy_node, &link->timer.node, &link->queue_pairs,
                        &link->arrivals,  &link->waiting,    &link->finished};
    for (size_t i = 0; i < sizeof lists / sizeof(rt_list *); i++)
        rt_list_init(lists[i]);
    rt_status status = rt_verbs_control_open(&link->control, listener->transport, fd);
    if (status != RT_OK) {
        free(link);
        return status;
    }
    rt_list_append(&listener->links, &link->node);
    connection->state = link;
    connection->can_read = connection->can_write = true;
    connection->pool_bytes = listener->core_pool_bytes;
    if (connection->is_client)
        rt_verbs_send_packet(link, &(verbs_packet){.kind = VERBS_PORTS, .ports = listener->ports});
    return RT_OK;
}

void rt_verbs_halt(rt_connection *connection) {
    rt_cm_cancel(connection);
    verbs_link *link = connection->state;
    if (!link)
        return;
    close_queue_pairs(link);
    /* Our NIC may not have acknowledged the last frames, although they have been taken. */
    rt_verbs_send_packet(link, &(verbs_packet){.kind = VERBS_CLOSE});
    rt_verbs_control_close(&link->control);
    RT_EACH(node, &link->arrivals) {
        const verbs_frame *frame = RT_CONTAINER(node, verbs_frame, node);
        rt_verbs_post_frame(frame->qp->iface, frame->qp, frame);
    }
    RT_EACH(node, &link->queue_pairs) {
        verbs_qp *qp = RT_CONTAINER(node, verbs_qp, node);
        while (qp->retired < qp->pushed)
            rt_verbs_qp_retire(qp);
        rt_verbs_own_frames_close(qp);
        free(qp);
    }
    rt_list_remove(&link->timer.node);
    rt_list_remove(&link->busy_node);
    rt_list_remove(&link->node);
    free(link->backlog);
    free(link);
    connection->state = NULL;
}
