/* A port's life, and how its faults travel. */
#include "paths/net/port.h"

#include <rt/drive.h>

#include <stdlib.h>
#include <string.h>
#include <time.h>

#define RECALL_NS (1000 * MC_MILLISECOND)
#define CULPRIT_RECALL_NS (250 * MC_MILLISECOND) /* it has had the whole timeout already */
#define FAREWELL_NS (500 * MC_MILLISECOND)

/* The window shrinks in a large job, where many peers may each be that far ahead. */
static size_t window_for(int size) {
    size_t window = 4 * MC_PACKET_LONGEST;
    while (window > 8 * MC_PACKET_INLINE && window * (size_t)size > 64 * MC_MIB)
        window /= 2;
    return window;
}

static void free_line(mc_switchboard *switchboard, mc_line *line) {
    for (rt_list *lane = line->arrived; lane < line->arrived + MC_LANES; lane++) {
        RT_EACH(at, lane) {
            mc_packet_free(switchboard, RT_CONTAINER(at, mc_packet, node));
        }
    }
    line->remote->references--;
    free(line->fresh_report);
    free(line->report);
    free(line);
}

void mc_port_release(mc_port *port) {
    if (--port->references > 0)
        return;
    for (int i = 0; i < port->peer_count; i++)
        free_line(port->switchboard, port->lines[port->peers[i]]);
    mc_cards_free(&port->addresses);
    free((void *)port->lines);
    free(port->peers);
    free(port);
}

mc_status mc_port_open(mc_switchboard *switchboard, uint64_t id, int rank, int size,
                       mc_port **opened) {
    mc_port *port = calloc(1, sizeof *port);
    _Atomic(mc_line *) *lines = calloc((size_t)size, sizeof *lines);
    int *peers = calloc((size_t)size, sizeof *peers);
    if (!port || !lines || !peers) {
        free(port);
        free((void *)lines);
        free(peers);
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for a communicator of %d ranks", size);
    }
    port->switchboard = switchboard;
    port->id = id;
    port->rank = rank;
    port->size = size;
    port->window = window_for(size);
    port->lines = lines;
    port->peers = peers;
    port->references = 1;
    mc_journal_init(&port->journal);
    mc_switchboard_lock(switchboard);
    rt_list_append(mc_port_bucket(switchboard, id, rank), &port->node);
    mc_switchboard_unlock(switchboard);
    *opened = port;
    return MC_OK;
}

static void spread_fault(mc_comm *comm) {
    mc_port *port = comm->port;
    mc_switchboard_lock(port->switchboard);
    mc_port_spread_locked(port);
    mc_switchboard_unlock(port->switchboard);
}

void mc_port_attach(mc_port *port, mc_comm *comm, mc_cards *addresses) {
    comm->network =
        (mc_network){port->switchboard->transport, &port->switchboard->busy_at, spread_fault};
    comm->journal = &port->journal;
    mc_switchboard_lock(port->switchboard);
    port->addresses = *addresses;
    *addresses = (mc_cards){0};
    port->comm = comm;
    if (port->early_fault.status != MC_OK)
        mc_port_take_fault(port, &port->early_fault);
    mc_switchboard_unlock(port->switchboard);
}

void mc_port_close(mc_port *port) {
    mc_switchboard *switchboard = port->switchboard;
    mc_switchboard_lock(switchboard);
    if (port->comm && mc_is_broken(port->comm))
        mc_port_spread_locked(port);
    for (int i = 0; i < port->peer_count; i++) {
        mc_line *line = port->lines[port->peers[i]];
        if (!line->has_left)
            mc_line_notify(line, MC_PACKET_LEFT, NULL, 0);
    }
    rt_list_remove(&port->node);
    port->comm = NULL;
    mc_switchboard_unlock(switchboard);

    /* The process may exit next, and its peers would then blame it for what it was passing on. */
    for (int64_t end = rt_now() + FAREWELL_NS; port->outgoing && rt_now() < end;)
        nanosleep(&(struct timespec){0, 100 * MC_MICROSECOND}, NULL);
    mc_switchboard_lock(switchboard);
    mc_port_release(port);
    mc_switchboard_unlock(switchboard);
    mc_switchboard_sweep(switchboard);
}

static void tell_exit(mc_port *port, bool has_finished) {
    if (port->comm && mc_is_broken(port->comm))
        mc_port_spread_locked(port);
    port->has_finished = has_finished;
    for (int i = 0; has_finished && i < port->peer_count; i++) {
        mc_line *line = port->lines[port->peers[i]];
        if (!line->has_left && !line->has_finished)
            mc_line_notify(line, MC_PACKET_FINISHED, NULL, 0);
    }
}

void mc_ports_exit(mc_switchboard *switchboard, bool has_finished) {
    if (!rt_is_usable_at_exit(switchboard->transport))
        return;
    int64_t end = rt_now() + FAREWELL_NS;
    for (bool has_told = false; rt_now() < end && rt_lock_at_exit(&switchboard->lock);
         has_told = true) {
        size_t outgoing = 0;
        for (size_t bucket = 0; bucket < MC_PORT_BUCKETS; bucket++) {
            RT_EACH(at, &switchboard->ports[bucket]) {
                mc_port *port = RT_CONTAINER(at, mc_port, node);
                if (!has_told)
                    tell_exit(port, has_finished);
                outgoing += port->outgoing;
            }
        }
        mc_switchboard_unlock(switchboard);
        if (!outgoing)
            return;
        nanosleep(&(struct timespec){0, 100 * MC_MICROSECOND}, NULL);
    }
}

mc_line *mc_port_add_line(mc_port *port, int peer, const char *address) {
    if (port->lines[peer])
        return port->lines[peer];
    mc_line *line = calloc(1, sizeof *line);
    if (!line)
        return NULL;
    line->port = port;
    line->peer = peer;
    line->remote =
        mc_remote_acquire(port->switchboard, address ? address : mc_port_address(port, peer));
    if (!line->remote) {
        free(line);
        return NULL;
    }
    for (int lane = 0; lane < MC_LANES; lane++)
        rt_list_init(&line->arrived[lane]);
    const char *own = rt_address(port->switchboard->transport);
    if (!mc_line_notify(line, MC_PACKET_HELLO, own, strlen(own) + 1)) {
        free_line(port->switchboard, line);
        return NULL;
    }
    port->peers[port->peer_count] = peer;
    port->lines[peer] = line;
    port->peer_count++;
    if (port->has_spread)
        mc_line_notify(line, MC_PACKET_FAULT, mc_fault_error(port->comm), sizeof(mc_error));
    if (port->has_finished)
        mc_line_notify(line, MC_PACKET_FINISHED, NULL, 0);
    return line;
}

mc_line *mc_port_line(mc_port *port, int peer) {
    mc_line *line = mc_port_find(port, peer);
    if (line)
        return line;
    mc_switchboard_lock(port->switchboard);
    line = mc_port_add_line(port, peer, NULL);
    mc_switchboard_unlock(port->switchboard);
    if (!line)
        mc_break_out_of_memory(port->comm);
    return line;
}

/* On a new connection, if the line's has ended. */
static void post_fault(const mc_line *line) {
    mc_port *port = line->port;
    mc_header header = {.port = port->id,
                        .from = port->rank,
                        .to = line->peer,
                        .kind = MC_PACKET_FAULT,
                        .length = sizeof(mc_error)};
    mc_switchboard_post(port->switchboard, line->remote->address, &header,
                        mc_fault_error(port->comm));
}

static void tell_fault(mc_line *line) {
    rt_status status = mc_remote_status(line->remote);
    if (mc_is_own_failure(status) || status == RT_ABORTED)
        post_fault(line);
    else
        mc_line_notify(line, MC_PACKET_FAULT, mc_fault_error(line->port->comm), sizeof(mc_error));
}

/* Each rank tells every peer that it has a line to, and those at a power of two on either side. So
 * the news needs a logarithmic number of hops, relies on no one rank, and goes round the dead. */
void mc_port_spread_locked(mc_port *port) {
    if (port->has_spread)
        return;
    for (int i = 0; i < port->peer_count; i++)
        tell_fault(port->lines[port->peers[i]]);
    port->has_spread = true;
    for (int distance = 1; distance < port->size; distance *= 2) {
        mc_port_add_line(port, (port->rank + distance) % port->size, NULL);
        mc_port_add_line(port, (port->rank + port->size - distance) % port->size, NULL);
    }
}

void mc_port_take_fault(mc_port *port, const mc_error *error) {
    if (port->comm) {
        mc_break(port->comm, error);
        mc_port_spread_locked(port);
    } else if (port->early_fault.status == MC_OK) {
        port->early_fault = *error;
    }
}

void mc_port_fail_here(mc_port *port, rt_status status) {
    mc_ranks self = mc_ranks_of(port->rank);
    mc_error error;
    mc_error_set(&error, (mc_status)status, &self, "a call on \"%s\": rank %d failed: %s",
                 port->comm ? port->comm->name : "a new communicator", port->rank, rt_last_error());
    mc_port_take_fault(port, &error);
}

/* The news of the fault is lost with the connection, so it goes again on a new one. */
static void cut_off(const mc_line *line) {
    mc_port *port = line->port;
    rt_abort(line->remote->endpoint);
    mc_switchboard_lock(port->switchboard);
    post_fault(line);
    mc_switchboard_unlock(port->switchboard);
}

bool mc_port_recall(mc_port *port) {
    if (!port->recall_due) {
        port->recall_due = rt_now() + RECALL_NS;
        for (int i = 0; i < port->peer_count; i++)
            mc_line_expect(port->lines[port->peers[i]], (mc_landing){0});
    }
    const mc_error *error = mc_fault_error(port->comm);
    for (int i = 0; port->borrowed && i < port->peer_count; i++) {
        const mc_line *line = port->lines[port->peers[i]];
        bool is_overdue = error->status == MC_TIMEOUT && mc_ranks_has(&error->culprits, line->peer);
        int64_t due = port->recall_due - (is_overdue ? RECALL_NS - CULPRIT_RECALL_NS : 0);
        if (line->borrowed && rt_now() >= due && !mc_remote_failure(line->remote))
            cut_off(line);
    }
    return !port->borrowed;
}
