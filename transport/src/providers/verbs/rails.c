/* Which queue pairs a link has: opening them, and replacing those that fail. */
#include "verbs.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define FIRST_BACKOFF_SECONDS 1.0
#define MAX_BACKOFF_DOUBLINGS 6
#define SLOW_RAIL_FACTOR 4 /* a rail this much slower than the first is only a spare */

/* A failure of our own making. No reliable connected queue pair has this status. */
#define PORT_CHANGED IBV_WC_INV_EEC_STATE_ERR

static void note_failure(verbs_link *link) {
    snprintf(link->last_failure, sizeof link->last_failure, "%s", rt_last_error());
}

void rt_verbs_fail_repeatedly(verbs_link *link) {
    rt_connection_fail(link->connection,
                       rt_fail(RT_PEER_FAILED,
                               "%s again and again, though empty packets pass (does every switch "
                               "allow the NICs' MTU?)",
                               link->last_failure));
}

static void announce(verbs_qp *qp, verbs_packet *packet, rt_status status) {
    packet->sender_nic = qp->rail.local;
    packet->receiver_nic = qp->rail.remote;
    packet->index = qp->index;
    packet->generation = qp->generation;
    packet->has_failed = status != RT_OK;
    if (status != RT_OK) {
        snprintf(packet->reason, sizeof packet->reason, "%s", rt_last_error());
        note_failure(qp->link);
        rt_verbs_qp_close(qp);
    }
    rt_verbs_send_packet(qp->link, packet);
}

/* Closes it, and takes back what it has not finished. */
static void take_down(verbs_qp *qp) {
    verbs_link *link = qp->link;
    rt_verbs_qp_close(qp);
    rt_verbs_collect(link);
    if (link->stream == qp && qp->state == VERBS_WORKING)
        rt_verbs_stream_suspend(link);
    while (qp->retired < qp->pushed) {
        rt_verbs_work_retire(qp, qp->retired + 1, false);
        rt_verbs_qp_retire(qp);
    }
}

/* A GID's index may have moved since an earlier generation, so that is asked anew. */
static void open_generation(verbs_qp *qp, uint64_t generation) {
    verbs_iface *iface = qp->iface;
    take_down(qp);
    qp->generation = generation;
    qp->state = VERBS_OPENING;
    verbs_packet packet = {.kind = VERBS_OPEN};
    rt_status status =
        generation > 1 || iface->is_down
            ? rt_verbs_nic_address(iface->nic, rt_verbs_settings(iface->listener), &iface->address)
            : RT_OK;
    if (status == RT_OK && (status = rt_verbs_qp_open(qp, &packet.end)) == RT_OK)
        packet.end.credit = rt_verbs_give_credit(qp);
    announce(qp, &packet, status);
}

static verbs_qp *find(verbs_link *link, unsigned local, unsigned remote, unsigned index) {
    VERBS_EACH_QP(qp, link) {
        if (qp->rail.local == local && qp->rail.remote == remote && qp->index == index)
            return qp;
    }
    return NULL;
}

static verbs_qp *add(verbs_link *link, unsigned local, unsigned remote, unsigned index) {
    verbs_qp *qp = calloc(1, sizeof *qp);
    if (!qp) {
        rt_connection_fail(link->connection,
                           rt_fail(RT_OUT_OF_MEMORY, "no memory for a queue pair"));
        return NULL;
    }
    qp->link = link;
    qp->iface = link->listener->ifaces[local];
    qp->rail = rt_verbs_rail(&link->listener->ports, local, &link->remote, remote);
    qp->index = index;
    rt_list_append(&link->queue_pairs, &qp->node);
    return qp;
}

/* Returns whether it is new. */
static bool ensure(verbs_link *link, unsigned local, unsigned remote, unsigned index) {
    verbs_qp *qp = find(link, local, remote, index) ? NULL : add(link, local, remote, index);
    if (qp)
        open_generation(qp, 1);
    return qp != NULL;
}

static bool is_rail(const verbs_qp *qp) {
    for (size_t i = 0; i < qp->link->rail_count; i++)
        if (qp->link->rails[i].local == qp->rail.local &&
            qp->link->rails[i].remote == qp->rail.remote)
            return true;
    return false;
}

static bool has_working(verbs_link *link) {
    VERBS_EACH_QP(qp, link) {
        if (rt_verbs_works(qp))
            return true;
    }
    return false;
}

/* With no queue pair that works, it tries every rail; then every other pair of NICs, since the
 * hosts may be cabled differently; and then goes on until the link's timeout. */
static void find_another_way(verbs_link *link) {
    rt_connection *connection = link->connection;
    const verbs_ports *own = &link->listener->ports;
    double timeout = rt_verbs_settings(link->listener)->link_timeout;
    if (has_working(link) || (!connection->is_client && !connection->is_ready))
        return;
    if (link->down_until == 0)
        link->down_until = rt_deadline(timeout);
    int64_t soon = rt_deadline(FIRST_BACKOFF_SECONDS);
    bool has_hope = false;
    for (size_t i = 0; i < link->rail_count; i++)
        ensure(link, link->rails[i].local, link->rails[i].remote, 0);
    VERBS_EACH_QP(qp, link) {
        has_hope |= qp->backoffs == 0;
        qp->retry_time = qp->retry_time < soon ? qp->retry_time : soon;
    }
    if (has_hope)
        return;
    VERBS_EACH_NIC(local, own->nics) {
        VERBS_EACH_NIC(remote, link->remote.nics) {
            has_hope |= rt_verbs_can_talk(&own->at[local], &link->remote.at[remote]) &&
                        ensure(link, local, remote, 0);
        }
    }
    if (has_hope || (connection->is_ready && rt_now() < link->down_until))
        return;
    rt_connection_fail(
        connection,
        rt_fail(RT_PEER_FAILED,
                "no NIC reaches it: %s (check the links, MESHCOMMS_VERBS_DEVICES and "
                "MESHCOMMS_VERBS_GID_INDEX%s)",
                link->last_failure,
                connection->is_ready ? "; MESHCOMMS_LINK_TIMEOUT limits the wait" : ""));
}

static void back_off(verbs_qp *qp) {
    verbs_link *link = qp->link;
    take_down(qp);
    /* A frame has come after all, so the peer must learn how much was received. */
    if (qp->state == VERBS_WORKING)
        return;
    if (qp->backoffs == 0)
        rt_log(RT_LOG_INFO, "a queue pair to peer %016" PRIx64 " is out of use: %s",
               link->connection->peer.id, link->last_failure);
    qp->state = VERBS_BACKOFF;
    qp->retry_time = rt_deadline(FIRST_BACKOFF_SECONDS * (1 << qp->backoffs));
    qp->backoffs += qp->backoffs < MAX_BACKOFF_DOUBLINGS;
    find_another_way(link);
}

void rt_verbs_mark_working(verbs_qp *qp) {
    rt_connection *connection = qp->link->connection;
    qp->state = VERBS_WORKING;
    qp->backoffs = 0;
    qp->link->down_until = 0;
    if (!connection->is_ready && connection->status == RT_OK)
        rt_connection_ready(connection);
}

/* ---- Packets ---- */

static rt_status on_ports(verbs_link *link, const verbs_ports *remote) {
    verbs_listener *listener = link->listener;
    if (link->remote.nics || !remote->nics)
        return rt_fail_protocol("its ports twice, or none");
    link->remote = *remote;
    link->rail_count = rt_verbs_choose_rails(&listener->ports, remote, listener->distance,
                                             listener->local_rank, link->rails);
    if (!link->connection->is_client)
        rt_verbs_send_packet(link, &(verbs_packet){.kind = VERBS_PORTS, .ports = listener->ports});
    else if (link->rail_count > 0)
        ensure(link, link->rails[0].local, link->rails[0].remote, 0);
    else
        return rt_fail(RT_NOT_SUPPORTED,
                       "none of its NICs is of a kind with ours: InfiniBand, RoCE v1, or RoCE v2 "
                       "over IPv4 or IPv6 (see MESHCOMMS_VERBS_DEVICES and _GID_INDEX)");
    return RT_OK;
}

static void on_peer_failure(verbs_qp *qp, const verbs_packet *packet) {
    rt_fail(RT_PEER_FAILED, "at the peer, %s", packet->reason);
    note_failure(qp->link);
    back_off(qp);
}

static void send_ready(verbs_qp *qp, rt_status status) {
    announce(qp, &(verbs_packet){.kind = VERBS_READY}, status);
    if (status != RT_OK)
        back_off(qp);
}

static rt_status on_open(verbs_qp *qp, const verbs_packet *packet) {
    verbs_link *link = qp->link;
    if (packet->generation > qp->generation)
        open_generation(qp, packet->generation);
    if (qp->state != VERBS_OPENING)
        return rt_fail_protocol("an OPEN out of turn");
    link->fences -= qp->is_fencing;
    qp->is_fencing = false;
    rt_status status = link->stream == qp && link->connection->status == RT_OK
                           ? rt_verbs_stream_resume(link, packet->received)
                           : RT_OK;
    if (status != RT_OK)
        return status;
    if (qp->handle && packet->has_failed) {
        on_peer_failure(qp, packet);
        return RT_OK;
    }
    qp->state = VERBS_CONNECTED;
    if (!qp->handle)
        back_off(qp);
    else if (packet->end.port.fabric == VERBS_INFINIBAND)
        send_ready(qp, rt_verbs_qp_connect(qp, &packet->end));
    else if ((status = rt_verbs_lookup_start(qp, &packet->end)) != RT_OK)
        send_ready(qp, status);
    return RT_OK;
}

rt_status rt_verbs_on_packet(verbs_control *control, verbs_packet *packet) {
    verbs_link *link = RT_CONTAINER(control, verbs_link, control);
    if (link->connection->status != RT_OK)
        return RT_OK;
    if (packet->kind == VERBS_PORTS)
        return on_ports(link, &packet->ports);
    if (packet->kind == VERBS_CLOSE) {
        link->has_closed = true;
        if (packet->received > link->delivered && packet->received <= link->connection->sent)
            rt_connection_delivered(link->connection, packet->received);
        return rt_net_explain_end(0);
    }
    unsigned local = packet->receiver_nic, remote = packet->sender_nic;
    if (!(link->listener->ports.nics >> local & link->remote.nics >> remote & 1))
        return rt_fail_protocol("a queue pair on a NIC that does not exist");
    verbs_qp *qp = find(link, local, remote, packet->index);
    if (!qp && !(qp = add(link, local, remote, packet->index)))
        return RT_OUT_OF_MEMORY;
    /* The peer has yet to see our OPEN for a later generation, and will answer that. */
    if (packet->generation < qp->generation)
        return RT_OK;
    if (packet->kind == VERBS_OPEN)
        return on_open(qp, packet);
    if (qp->state == VERBS_CONNECTED && packet->has_failed)
        on_peer_failure(qp, packet);
    else if (qp->state == VERBS_CONNECTED)
        qp->state = VERBS_PROBING;
    return RT_OK;
}

/* ---- Failures ---- */

static void describe_failure(const verbs_qp *qp) {
    const verbs_nic *nic = qp->iface->nic;
    rt_fail(RT_PEER_FAILED, "%s:%u reports \"%s\"", nic->name, nic->port_number,
            qp->failure == PORT_CHANGED ? "port down, or its address changed"
                                        : rt_ibv.wc_status_str(qp->failure));
    note_failure(qp->link);
}

static void replace(verbs_qp *qp) {
    verbs_link *link = qp->link;
    bool is_cut_off = qp->failure == IBV_WC_RETRY_EXC_ERR || qp->failure == PORT_CHANGED;
    describe_failure(qp);
    rt_log(is_cut_off ? RT_LOG_WARN : RT_LOG_DEBUG,
           "%s on the way to peer %016" PRIx64 "; its transfers move to other queue pairs",
           link->last_failure, link->connection->peer.id);
    open_generation(qp, qp->generation + 1);
    if (!is_cut_off)
        return;
    /* Each of the rail's other queue pairs would take as long again to time out. */
    VERBS_EACH_QP(other, link) {
        if (other->state == VERBS_WORKING && other->rail.local == qp->rail.local &&
            other->rail.remote == qp->rail.remote)
            open_generation(other, other->generation + 1);
    }
    find_another_way(link);
}

/* A write of no bytes needs no rkey. */
static void probe(verbs_qp *qp) {
    if (qp->failure != IBV_WC_SUCCESS) {
        describe_failure(qp);
        back_off(qp);
    } else if (qp->succeeded > 0) {
        rt_verbs_mark_working(qp);
    } else if (qp->pushed == 0 && rt_verbs_qp_has_room(qp)) {
        rt_verbs_qp_push(qp, IBV_WR_RDMA_WRITE, 0);
    }
}

static void retry_if_due(verbs_qp *qp) {
    verbs_link *link = qp->link;
    if (!link->connection->is_ready || (!is_rail(qp) && link->down_until == 0))
        return;
    if (qp->retry_time <= rt_now())
        open_generation(qp, qp->generation + 1);
    else
        rt_verbs_wake_by(link, qp->retry_time);
}

void rt_verbs_rails_take_turn(verbs_link *link) {
    for (; link->width < link->wanted_width; link->width++)
        for (size_t i = 0; i < link->rail_count; i++)
            if (link->rails[i].speed * SLOW_RAIL_FACTOR > link->rails[0].speed)
                ensure(link, link->rails[i].local, link->rails[i].remote, link->width);
    VERBS_EACH_QP(qp, link) {
        rt_status status = qp->lookup ? rt_verbs_lookup_finish(qp) : RT_PENDING;
        if (status != RT_PENDING)
            send_ready(qp, status);
        if (qp->state == VERBS_PROBING && !qp->lookup)
            probe(qp);
        if (qp->state == VERBS_WORKING && qp->failure != IBV_WC_SUCCESS)
            replace(qp);
    }
    VERBS_EACH_QP(qp, link) {
        if (qp->state == VERBS_BACKOFF)
            retry_if_due(qp);
    }
}

void rt_verbs_rails_review(verbs_link *link, const verbs_iface *iface, bool has_moved) {
    VERBS_EACH_QP(qp, link) {
        if (qp->iface != iface)
            continue;
        if (!iface->is_down)
            qp->retry_time = 0;
        if (qp->handle && qp->failure == IBV_WC_SUCCESS && (iface->is_down || has_moved))
            qp->failure = PORT_CHANGED;
        rt_verbs_make_busy(link);
    }
}
