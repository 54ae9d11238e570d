/* What a port does with a packet as it arrives or leaves, on whichever thread that happens. */
#include "paths/net/stances.h"

#include <stdlib.h>
#include <string.h>

static void wake(const mc_port *port) {
    if (port->comm)
        mc_wake_self(port->comm);
}

static mc_port *find_port(mc_switchboard *switchboard, const mc_header *header) {
    rt_list *bucket = mc_port_bucket(switchboard, header->port, header->to);
    for (rt_list *at = bucket->next; at != bucket; at = at->next) {
        mc_port *port = RT_CONTAINER(at, mc_port, node);
        if (port->id == header->port && port->rank == header->to)
            return header->from >= 0 && header->from < port->size ? port : NULL;
    }
    return NULL;
}

/* A port opens before any peer knows of it, so one that is unknown has been closed. */
static void answer_for_closed_port(mc_switchboard *switchboard, const mc_header *hello,
                                   const char *address) {
    mc_header left = {
        .port = hello->port, .from = hello->to, .to = hello->from, .kind = MC_PACKET_LEFT};
    mc_switchboard_post(switchboard, address, &left, "");
}

static void raise_to(_Atomic uint64_t *counter, uint64_t value) {
    if (value > atomic_load_explicit(counter, memory_order_relaxed))
        atomic_store_explicit(counter, value, memory_order_relaxed);
}

static bool is_expected(const mc_landing *landing, const mc_header *header) {
    return landing->to && landing->message == header->piece.message &&
           landing->chain == header->piece.stamp.chain &&
           landing->declared == header->piece.declared && header->length <= landing->bytes &&
           header->piece.offset <= landing->bytes - header->length;
}

static void run_out_of_memory(mc_port *port) {
    mc_port_fail_here(port, rt_fail(RT_OUT_OF_MEMORY, "out of memory for a packet"));
}

static mc_packet *keep(mc_line *line, const mc_header *header, const char *data) {
    mc_port *port = line->port;
    uint32_t lane = header->kind;
    bool follows = header->length > MC_PACKET_INLINE;
    bool lands = follows && is_expected(&line->landing, header);
    bool is_due = header->position == line->received[lane] &&
                  (!follows || line->remote->endpoint) &&
                  header->position - line->consumed[lane] < port->window;
    mc_packet *packet =
        is_due ? mc_packet_new(port->switchboard, lands ? 0 : header->length) : NULL;
    if (is_due && !packet)
        run_out_of_memory(port);
    if (!packet) {
        line->has_lost_packet = true;
        return NULL;
    }
    line->received[lane] += mc_port_cost(port, lane, header->length);
    packet->header = *header;
    packet->line = line;
    if (lands) {
        packet->data = line->landing.to + header->piece.offset;
        packet->borrows = true;
        line->borrowed++;
        port->borrowed++;
    }
    if (follows) {
        packet->unfinished = 1;
        port->references++;
    } else {
        memcpy(packet->bytes, data, header->length);
    }
    rt_list_append(&line->arrived[lane], &packet->node);
    line->waiting[lane]++;
    return follows ? packet : NULL;
}

static void take_fault(mc_port *port, const char *data) {
    mc_error error;
    memcpy(&error, data, sizeof error);
    error.text[sizeof error.text - 1] = '\0';
    mc_port_take_fault(port, &error);
}

/* Clocks differ between hosts, so a time of waiting travels as its age. */
static void flip_waiting_time(mc_packet *report) {
    mc_journal *journal = (mc_journal *)(void *)report->bytes;
    journal->waiting_at = rt_monotonic() - journal->waiting_at;
    journal->busy_at = rt_monotonic() - journal->busy_at;
}

static void answer_query(mc_line *line) {
    mc_packet *packet = mc_packet_new(line->port->switchboard, sizeof(mc_journal));
    if (!packet)
        return;
    const mc_journal *own = &line->port->journal;
    mc_journal *copy = (mc_journal *)(void *)packet->bytes;
    atomic_init(&copy->posted, own->posted);
    atomic_init(&copy->completed, own->completed);
    atomic_init(&copy->waiting_at, own->waiting_at);
    atomic_init(&copy->busy_at, line->port->switchboard->busy_at);
    for (int i = 0; i < MC_SHOWN_PEERS; i++)
        atomic_init(&copy->awaited[i], own->awaited[i]);
    memcpy(copy->history, own->history, sizeof own->history);
    flip_waiting_time(packet);
    packet->header.kind = MC_PACKET_REPORT;
    packet->header.length = sizeof *copy;
    mc_line_queue(line, packet);
}

static void take_report(mc_line *line, const char *data) {
    mc_packet *packet = mc_packet_new(line->port->switchboard, sizeof(mc_journal));
    if (!packet)
        return;
    memcpy(packet->bytes, data, sizeof(mc_journal));
    flip_waiting_time(packet);
    packet->header.position = (uint64_t)rt_now();
    free(line->fresh_report);
    line->fresh_report = packet;
}

mc_packet *mc_port_arrive(mc_switchboard *switchboard, const mc_header *header, const char *data) {
    bool greets = header->kind == MC_PACKET_HELLO && header->length && !data[header->length - 1];
    mc_port *port = find_port(switchboard, header);
    if (header->kind == MC_PACKET_STANCE) {
        mc_stance_arrive(switchboard, port, header, data);
        return NULL;
    }
    if (!port && greets)
        answer_for_closed_port(switchboard, header, data);
    if (!port)
        return NULL;
    mc_line *line = greets ? mc_port_add_line(port, header->from, data) : port->lines[header->from];
    if (!line && greets)
        run_out_of_memory(port);
    /* Its sender's failure may be just that the greeting could not leave. */
    if (header->kind == MC_PACKET_FAULT && header->length == sizeof(mc_error))
        take_fault(port, data);
    if (!line)
        return NULL;
    for (int lane = 0; lane < MC_LANES; lane++)
        raise_to(&line->peer_consumed[lane], header->consumed[lane]);
    raise_to(&line->peer_eager_credit, header->eager_credit);

    mc_packet *landing = NULL;
    if (header->kind < MC_LANES)
        landing = keep(line, header, data);
    else if (header->kind == MC_PACKET_LEFT)
        line->has_left = true;
    else if (header->kind == MC_PACKET_FINISHED)
        line->has_finished = true;
    else if (header->kind == MC_PACKET_QUERY)
        answer_query(line);
    else if (header->kind == MC_PACKET_REPORT && header->length == sizeof(mc_journal))
        take_report(line, data);
    /* A peer that only asks is not one whose packets are still coming in. */
    if (header->kind != MC_PACKET_QUERY && header->kind != MC_PACKET_REPORT &&
        !line->has_lost_packet)
        line->arrivals++;
    if (!landing)
        wake(port);
    return landing;
}

static void give_back(const mc_packet *packet) {
    if (!packet->borrows)
        return;
    packet->line->borrowed--;
    packet->line->port->borrowed--;
}

void mc_port_landed(mc_packet *packet, bool is_whole) {
    mc_line *line = packet->line;
    give_back(packet);
    if (is_whole)
        atomic_store_explicit(&packet->unfinished, 0, memory_order_release);
    else
        line->has_lost_packet = true;
    wake(line->port);
    mc_port_release(line->port);
}

/* A packet that could not leave stays unsent, so its call waits, and then finds its peer gone. */
void mc_port_sent(mc_packet *packet, bool has_left) {
    mc_line *line = packet->line;
    mc_port *port = line->port;
    give_back(packet);
    if (has_left && packet->header.kind < MC_LANES)
        line->unsent--;
    if (has_left && packet->header.kind == MC_PACKET_PIECE)
        port->unsent_pieces--;
    port->outgoing--;
    wake(port);
    mc_port_release(port);
}
