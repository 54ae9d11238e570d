/* A line, as its communicator uses it. */
#include "paths/net/port.h"

#include <stdlib.h>
#include <string.h>

void mc_line_queue(mc_line *line, mc_packet *packet) {
    mc_port *port = line->port;
    mc_header *header = &packet->header;
    header->port = port->id;
    header->from = port->rank;
    header->to = line->peer;
    for (int lane = 0; lane < MC_LANES; lane++)
        header->consumed[lane] = atomic_load_explicit(&line->consumed[lane], memory_order_relaxed);
    header->eager_credit = atomic_load_explicit(&line->eager_credit, memory_order_relaxed);
    packet->line = line;
    port->references++;
    port->outgoing++;
    mc_remote_queue(line->remote, packet);
}

static mc_packet *make_packet(mc_line *line, mc_packet_kind kind, const void *data, size_t length) {
    bool borrows = length > MC_PACKET_INLINE;
    mc_packet *packet = mc_packet_new(line->port->switchboard, borrows ? 0 : length);
    if (!packet)
        return NULL;
    packet->header.kind = kind;
    packet->header.length = (uint32_t)length;
    packet->borrows = borrows;
    if (borrows)
        packet->data = data;
    else if (length)
        memcpy(packet->bytes, data, length);
    return packet;
}

mc_packet *mc_line_notify(mc_line *line, mc_packet_kind kind, const void *data, size_t length) {
    mc_packet *packet = make_packet(line, kind, data, length);
    if (packet)
        mc_line_queue(line, packet);
    else
        mc_warn_of_unsent(line->port->switchboard, "out of memory");
    return packet;
}

bool mc_line_is_open(const mc_line *line) {
    return line->remote->state == MC_REMOTE_UP &&
           atomic_load_explicit(&line->arrivals, memory_order_relaxed) > 0;
}

mc_packet *mc_line_prepare(mc_line *line, mc_packet_kind lane, const void *data, size_t length) {
    mc_port *port = line->port;
    uint64_t freed = atomic_load_explicit(&line->peer_consumed[lane], memory_order_relaxed);
    /* A quarter of the cells' window is for the short messages that are promised room. */
    size_t window = port->window;
    if (lane == MC_PACKET_CELL && length > MC_BUFFERED_BYTES)
        window -= window / 4;
    if (line->sent[lane] - freed + mc_port_cost(port, lane, length) > window || line->has_left)
        return NULL;
    mc_packet *packet = make_packet(line, lane, data, length);
    if (!packet)
        mc_break_out_of_memory(port->comm);
    return packet;
}

void mc_line_send(mc_line *line, mc_packet *packet) {
    mc_port *port = line->port;
    mc_header *header = &packet->header;
    if (header->kind < MC_LANES) {
        header->position = line->sent[header->kind];
        line->sent[header->kind] += mc_port_cost(port, header->kind, header->length);
        line->unsent++;
    }
    if (header->kind == MC_PACKET_PIECE)
        port->unsent_pieces++;
    if (packet->borrows) {
        line->borrowed++;
        port->borrowed++;
    }
    for (int lane = 0; lane < MC_LANES; lane++)
        line->announced[lane] = atomic_load_explicit(&line->consumed[lane], memory_order_relaxed);
    line->eager_announced = atomic_load_explicit(&line->eager_credit, memory_order_relaxed);
    mc_switchboard_lock(port->switchboard);
    mc_line_queue(line, packet);
    mc_switchboard_unlock(port->switchboard);
}

static void send_empty(mc_line *line, mc_packet_kind kind) {
    mc_packet *packet = make_packet(line, kind, NULL, 0);
    if (packet)
        mc_line_send(line, packet);
    else
        mc_break_out_of_memory(line->port->comm);
}

mc_packet *mc_line_next(mc_line *line, mc_packet_kind lane) {
    if (!atomic_load_explicit(&line->waiting[lane], memory_order_acquire))
        return NULL;
    /* Arrivals append behind it, and leave the head of a list that is not empty alone. */
    mc_packet *packet = RT_CONTAINER(line->arrived[lane].next, mc_packet, node);
    return atomic_load_explicit(&packet->unfinished, memory_order_acquire) ? NULL : packet;
}

void mc_line_consume(mc_line *line, mc_packet *packet) {
    mc_port *port = line->port;
    uint32_t lane = packet->header.kind;
    uint64_t consumed = packet->header.position + mc_port_cost(port, lane, packet->header.length);
    atomic_store_explicit(&line->consumed[lane], consumed, memory_order_relaxed);
    mc_switchboard_lock(port->switchboard);
    line->waiting[lane]--;
    rt_list_remove(&packet->node);
    mc_packet_free(port->switchboard, packet);
    mc_switchboard_unlock(port->switchboard);
    if (consumed - line->announced[lane] >= port->window / 2)
        send_empty(line, MC_PACKET_CREDIT);
}

void mc_line_expect(mc_line *line, mc_landing landing) {
    mc_switchboard_lock(line->port->switchboard);
    line->landing = landing;
    mc_switchboard_unlock(line->port->switchboard);
}

void mc_line_return_eager(mc_line *line, uint64_t credit, size_t enough) {
    atomic_store_explicit(&line->eager_credit, credit, memory_order_relaxed);
    if (credit - line->eager_announced >= enough)
        send_empty(line, MC_PACKET_CREDIT);
}

void mc_line_query(mc_line *line) {
    send_empty(line, MC_PACKET_QUERY);
}

void mc_line_collect_report(mc_line *line) {
    mc_switchboard_lock(line->port->switchboard);
    mc_packet *fresh = line->fresh_report;
    line->fresh_report = NULL;
    mc_switchboard_unlock(line->port->switchboard);
    if (!fresh)
        return;
    free(line->report);
    line->report = fresh;
    line->reported_at = (int64_t)fresh->header.position;
}

mc_presence mc_line_presence(mc_line *line) {
    mc_switchboard *switchboard = line->port->switchboard;
    mc_switchboard_listen_again(switchboard);
    bool has_left = line->has_left;
    rt_status status = mc_remote_status(line->remote);
    if (!has_left && !line->has_lost_packet && status == RT_OK)
        return MC_PRESENT;
    if (mc_is_own_failure(status)) {
        mc_switchboard_lock(switchboard);
        mc_port_fail_here(line->port, status);
        mc_switchboard_unlock(switchboard);
    }
    int64_t now = rt_now();
    uint64_t arrivals = line->arrivals;
    if (!line->gone_since || arrivals != line->arrivals_seen)
        line->gone_since = now;
    line->arrivals_seen = arrivals;
    if (now - line->gone_since < MC_GONE_AFTER_NS)
        return MC_PRESENT;
    return has_left ? MC_LEFT : MC_DIED;
}
