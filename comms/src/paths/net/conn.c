/* A connection, as its communicator uses it. */
#include "paths/net/port.h"

#include <stdlib.h>
#include <string.h>

void mc_conn_queue(mc_conn *conn, mc_packet *packet) {
    mc_port *port = conn->port;
    mc_header *header = &packet->header;
    header->port = port->id;
    header->from = port->rank;
    header->to = conn->peer;
    for (int channel = 0; channel < MC_CHANNELS; channel++)
        header->consumed[channel] =
            atomic_load_explicit(&conn->consumed[channel], memory_order_relaxed);
    header->eager_credit = atomic_load_explicit(&conn->eager_credit, memory_order_relaxed);
    packet->conn = conn;
    port->references++;
    port->outgoing++;
    mc_net_peer_queue(conn->net_peer, packet);
}

static mc_packet *make_packet(mc_conn *conn, mc_packet_kind kind, const void *data, size_t length) {
    bool is_zero_copy = length > MC_PACKET_INLINE;
    mc_packet *packet = mc_packet_new(conn->port->worker, is_zero_copy ? 0 : length);
    if (!packet)
        return NULL;
    packet->header.kind = kind;
    packet->header.length = (uint32_t)length;
    packet->is_zero_copy = is_zero_copy;
    if (is_zero_copy)
        packet->data = data;
    else if (length)
        memcpy(packet->bytes, data, length);
    return packet;
}

mc_packet *mc_conn_notify(mc_conn *conn, mc_packet_kind kind, const void *data, size_t length) {
    mc_packet *packet = make_packet(conn, kind, data, length);
    if (packet)
        mc_conn_queue(conn, packet);
    else
        mc_warn_of_unsent(conn->port->worker, "out of memory");
    return packet;
}

bool mc_conn_is_open(const mc_conn *conn) {
    return conn->net_peer->state == MC_NET_PEER_UP &&
           atomic_load_explicit(&conn->arrivals, memory_order_relaxed) > 0;
}

mc_packet *mc_conn_prepare(mc_conn *conn, mc_packet_kind channel, const void *data, size_t length) {
    mc_port *port = conn->port;
    uint64_t freed = atomic_load_explicit(&conn->peer_consumed[channel], memory_order_relaxed);
    /* A quarter of the cells' window is reserved for the short messages that comms.h promises to
     * buffer. */
    size_t window = port->window;
    if (channel == MC_PACKET_CELL && length > MC_BUFFERED_BYTES)
        window -= window / 4;
    if (conn->sent[channel] - freed + mc_port_cost(port, channel, length) > window ||
        conn->has_left)
        return NULL;
    mc_packet *packet = make_packet(conn, channel, data, length);
    if (!packet)
        mc_break_out_of_memory(port->comm);
    return packet;
}

void mc_conn_send(mc_conn *conn, mc_packet *packet) {
    mc_port *port = conn->port;
    mc_header *header = &packet->header;
    if (header->kind < MC_CHANNELS) {
        header->position = conn->sent[header->kind];
        conn->sent[header->kind] += mc_port_cost(port, header->kind, header->length);
        conn->unsent++;
    }
    if (header->kind == MC_PACKET_PIECE)
        port->unsent_pieces++;
    if (packet->is_zero_copy) {
        conn->zero_copies++;
        port->zero_copies++;
    }
    for (int channel = 0; channel < MC_CHANNELS; channel++)
        conn->announced[channel] =
            atomic_load_explicit(&conn->consumed[channel], memory_order_relaxed);
    conn->eager_announced = atomic_load_explicit(&conn->eager_credit, memory_order_relaxed);
    mc_worker_lock(port->worker);
    mc_conn_queue(conn, packet);
    mc_worker_unlock(port->worker);
}

static void send_empty(mc_conn *conn, mc_packet_kind kind) {
    mc_packet *packet = make_packet(conn, kind, NULL, 0);
    if (packet)
        mc_conn_send(conn, packet);
    else
        mc_break_out_of_memory(conn->port->comm);
}

mc_packet *mc_conn_next(mc_conn *conn, mc_packet_kind channel) {
    if (!atomic_load_explicit(&conn->waiting[channel], memory_order_acquire))
        return NULL;
    /* No lock is needed: arrivals only append, and do not touch the head of a list that is not
     * empty. */
    mc_packet *packet = RT_CONTAINER(conn->arrived[channel].next, mc_packet, node);
    return atomic_load_explicit(&packet->unfinished, memory_order_acquire) ? NULL : packet;
}

void mc_conn_consume(mc_conn *conn, mc_packet *packet) {
    mc_port *port = conn->port;
    uint32_t channel = packet->header.kind;
    uint64_t consumed =
        packet->header.position + mc_port_cost(port, channel, packet->header.length);
    atomic_store_explicit(&conn->consumed[channel], consumed, memory_order_relaxed);
    mc_worker_lock(port->worker);
    conn->waiting[channel]--;
    rt_list_remove(&packet->node);
    mc_packet_free(port->worker, packet);
    mc_worker_unlock(port->worker);
    if (consumed - conn->announced[channel] >= port->window / 2)
        send_empty(conn, MC_PACKET_CREDIT);
}

void mc_conn_expect(mc_conn *conn, mc_recv_target target) {
    mc_worker_lock(conn->port->worker);
    conn->target = target;
    mc_worker_unlock(conn->port->worker);
}

void mc_conn_return_eager(mc_conn *conn, uint64_t credit, size_t enough) {
    atomic_store_explicit(&conn->eager_credit, credit, memory_order_relaxed);
    if (credit - conn->eager_announced >= enough)
        send_empty(conn, MC_PACKET_CREDIT);
}

void mc_conn_query(mc_conn *conn) {
    send_empty(conn, MC_PACKET_QUERY);
}

void mc_conn_collect_report(mc_conn *conn) {
    mc_worker_lock(conn->port->worker);
    mc_packet *fresh = conn->fresh_report;
    conn->fresh_report = NULL;
    mc_worker_unlock(conn->port->worker);
    if (!fresh)
        return;
    free(conn->report);
    conn->report = fresh;
    conn->reported_at = (int64_t)fresh->header.position;
}

mc_presence mc_conn_presence(mc_conn *conn) {
    mc_worker *worker = conn->port->worker;
    mc_worker_repost_receive(worker);
    bool has_left = conn->has_left;
    rt_status status = mc_net_peer_status(conn->net_peer);
    if (!has_left && !conn->has_lost_packet && status == RT_OK)
        return MC_PRESENT;
    if (mc_is_own_failure(status)) {
        mc_worker_lock(worker);
        mc_port_fail_here(conn->port, status);
        mc_worker_unlock(worker);
    }
    int64_t now = rt_now();
    uint64_t arrivals = conn->arrivals;
    if (!conn->gone_since || arrivals != conn->arrivals_seen)
        conn->gone_since = now;
    conn->arrivals_seen = arrivals;
    if (now - conn->gone_since < MC_GONE_AFTER_NS)
        return MC_PRESENT;
    return has_left ? MC_LEFT : MC_DIED;
}
