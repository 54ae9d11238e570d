/* What a port does with a packet as it arrives or leaves, on whichever thread that happens. */
#include "paths/net/agreement.h"

#include <stdlib.h>
#include <string.h>

static void wake(const mc_port *port) {
    if (port->comm)
        mc_wake_self(port->comm);
}

static mc_port *find_port(mc_worker *worker, const mc_header *header) {
    rt_list *bucket = mc_port_bucket(worker, header->port, header->to);
    for (rt_list *at = bucket->next; at != bucket; at = at->next) {
        mc_port *port = RT_CONTAINER(at, mc_port, node);
        if (port->id == header->port && port->rank == header->to)
            return header->from >= 0 && header->from < port->size ? port : NULL;
    }
    return NULL;
}

/* A port opens before any peer knows of it, so one that is unknown has been closed. */
static void answer_for_closed_port(mc_worker *worker, const mc_header *hello, const char *address) {
    mc_header left = {
        .port = hello->port, .from = hello->to, .to = hello->from, .kind = MC_PACKET_LEFT};
    mc_worker_post(worker, address, &left, "");
}

static void raise_to(_Atomic uint64_t *counter, uint64_t value) {
    if (value > atomic_load_explicit(counter, memory_order_relaxed))
        atomic_store_explicit(counter, value, memory_order_relaxed);
}

static bool is_expected(const mc_recv_target *target, const mc_header *header) {
    return target->to && target->message == header->piece.message &&
           target->chain == header->piece.stamp.chain &&
           target->declared == header->piece.declared && header->length <= target->bytes &&
           header->piece.offset <= target->bytes - header->length;
}

static void run_out_of_memory(mc_port *port) {
    mc_port_fail_here(port, rt_fail(RT_OUT_OF_MEMORY, "out of memory for a packet"));
}

static mc_packet *keep(mc_conn *conn, const mc_header *header, const char *data) {
    mc_port *port = conn->port;
    uint32_t channel = header->kind;
    bool follows = header->length > MC_PACKET_INLINE;
    bool is_direct = follows && is_expected(&conn->target, header);
    bool is_due = header->position == conn->received[channel] &&
                  (!follows || conn->net_peer->endpoint) &&
                  header->position - conn->consumed[channel] < port->window;
    mc_packet *packet = is_due ? mc_packet_new(port->worker, is_direct ? 0 : header->length) : NULL;
    if (is_due && !packet)
        run_out_of_memory(port);
    if (!packet) {
        conn->has_lost_packet = true;
        return NULL;
    }
    conn->received[channel] += mc_port_cost(port, channel, header->length);
    packet->header = *header;
    packet->conn = conn;
    if (is_direct) {
        packet->data = conn->target.to + header->piece.offset;
        packet->is_zero_copy = true;
        conn->zero_copies++;
        port->zero_copies++;
    }
    if (follows) {
        packet->unfinished = 1;
        port->references++;
    } else {
        memcpy(packet->bytes, data, header->length);
    }
    rt_list_append(&conn->arrived[channel], &packet->node);
    conn->waiting[channel]++;
    return follows ? packet : NULL;
}

static void take_fault(mc_port *port, const char *data) {
    mc_error error;
    memcpy(&error, data, sizeof error);
    error.text[sizeof error.text - 1] = '\0';
    mc_port_take_fault(port, &error);
}

/* Clocks differ between hosts, so timestamps are sent as ages. */
static void flip_waiting_time(mc_packet *report) {
    mc_journal *journal = (mc_journal *)(void *)report->bytes;
    journal->waiting_at = rt_monotonic() - journal->waiting_at;
    journal->busy_at = rt_monotonic() - journal->busy_at;
}

static void answer_query(mc_conn *conn) {
    mc_packet *packet = mc_packet_new(conn->port->worker, sizeof(mc_journal));
    if (!packet)
        return;
    const mc_journal *own = &conn->port->journal;
    mc_journal *copy = (mc_journal *)(void *)packet->bytes;
    atomic_init(&copy->posted, own->posted);
    atomic_init(&copy->completed, own->completed);
    atomic_init(&copy->waiting_at, own->waiting_at);
    atomic_init(&copy->busy_at, conn->port->worker->busy_at);
    for (int i = 0; i < MC_SHOWN_PEERS; i++)
        atomic_init(&copy->awaited[i], own->awaited[i]);
    memcpy(copy->history, own->history, sizeof own->history);
    flip_waiting_time(packet);
    packet->header.kind = MC_PACKET_REPORT;
    packet->header.length = sizeof *copy;
    mc_conn_queue(conn, packet);
}

static void take_report(mc_conn *conn, const char *data) {
    mc_packet *packet = mc_packet_new(conn->port->worker, sizeof(mc_journal));
    if (!packet)
        return;
    memcpy(packet->bytes, data, sizeof(mc_journal));
    flip_waiting_time(packet);
    packet->header.position = (uint64_t)rt_now();
    free(conn->fresh_report);
    conn->fresh_report = packet;
}

mc_packet *mc_port_arrive(mc_worker *worker, const mc_header *header, const char *data) {
    bool is_hello = header->kind == MC_PACKET_HELLO && header->length && !data[header->length - 1];
    mc_port *port = find_port(worker, header);
    if (header->kind == MC_PACKET_AGREEMENT) {
        mc_port_agreement_arrive(worker, port, header, data);
        return NULL;
    }
    if (!port && is_hello)
        answer_for_closed_port(worker, header, data);
    if (!port)
        return NULL;
    mc_conn *conn =
        is_hello ? mc_port_add_conn(port, header->from, data) : port->conns[header->from];
    if (!conn && is_hello)
        run_out_of_memory(port);
    /* A fault is taken even without a connection: the fault may be that the sender's hello could
     * not be sent. */
    if (header->kind == MC_PACKET_FAULT && header->length == sizeof(mc_error))
        take_fault(port, data);
    if (!conn)
        return NULL;
    for (int channel = 0; channel < MC_CHANNELS; channel++)
        raise_to(&conn->peer_consumed[channel], header->consumed[channel]);
    raise_to(&conn->peer_eager_credit, header->eager_credit);

    mc_packet *target = NULL;
    if (header->kind < MC_CHANNELS)
        target = keep(conn, header, data);
    else if (header->kind == MC_PACKET_LEFT)
        conn->has_left = true;
    else if (header->kind == MC_PACKET_FINISHED)
        conn->has_finished = true;
    else if (header->kind == MC_PACKET_QUERY)
        answer_query(conn);
    else if (header->kind == MC_PACKET_REPORT && header->length == sizeof(mc_journal))
        take_report(conn, data);
    /* Queries and reports are not counted, so that they do not delay finding the peer gone. */
    if (header->kind != MC_PACKET_QUERY && header->kind != MC_PACKET_REPORT &&
        !conn->has_lost_packet)
        conn->arrivals++;
    if (!target)
        wake(port);
    return target;
}

static void end_zero_copy(const mc_packet *packet) {
    if (!packet->is_zero_copy)
        return;
    packet->conn->zero_copies--;
    packet->conn->port->zero_copies--;
}

void mc_port_received(mc_packet *packet, bool is_whole) {
    mc_conn *conn = packet->conn;
    end_zero_copy(packet);
    if (is_whole)
        atomic_store_explicit(&packet->unfinished, 0, memory_order_release);
    else
        conn->has_lost_packet = true;
    wake(conn->port);
    mc_port_release(conn->port);
}

/* A packet that could not be sent stays counted as unsent, so its call waits, and then finds its
 * peer gone. */
void mc_port_sent(mc_packet *packet, bool has_left) {
    mc_conn *conn = packet->conn;
    mc_port *port = conn->port;
    end_zero_copy(packet);
    if (has_left && packet->header.kind < MC_CHANNELS)
        conn->unsent--;
    if (has_left && packet->header.kind == MC_PACKET_PIECE)
        port->unsent_pieces--;
    port->outgoing--;
    wake(port);
    mc_port_release(port);
}
