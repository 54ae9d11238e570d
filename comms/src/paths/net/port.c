/* A port's life, and how its faults travel. */
#include "paths/net/port.h"

#include <rt/drive.h>

#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CANCEL_NS (1000 * MC_MILLISECOND)
#define CULPRIT_CANCEL_NS (250 * MC_MILLISECOND) /* that peer has had the whole timeout */
#define FLUSH_NS (500 * MC_MILLISECOND)

/* The window shrinks in a large job, where many peers may each be that far ahead. */
static size_t window_for(int size) {
    size_t window = 4 * MC_PACKET_MAX_BYTES;
    while (window > 8 * MC_PACKET_INLINE && window * (size_t)size > 64 * MC_MIB)
        window /= 2;
    return window;
}

static void free_conn(mc_worker *worker, mc_conn *conn) {
    for (rt_list *channel = conn->arrived; channel < conn->arrived + MC_CHANNELS; channel++) {
        RT_EACH(at, channel) {
            mc_packet_free(worker, RT_CONTAINER(at, mc_packet, node));
        }
    }
    conn->net_peer->references--;
    free(conn->fresh_report);
    free(conn->report);
    free(conn);
}

void mc_port_release(mc_port *port) {
    if (--port->references > 0)
        return;
    for (int i = 0; i < port->peer_count; i++)
        free_conn(port->worker, port->conns[port->peers[i]]);
    mc_peer_infos_free(&port->addresses);
    free((void *)port->conns);
    free(port->peers);
    free(port);
}

mc_status mc_port_open(mc_worker *worker, uint64_t id, int rank, int size, mc_port **opened) {
    mc_port *port = calloc(1, sizeof *port);
    _Atomic(mc_conn *) *conns = calloc((size_t)size, sizeof *conns);
    int *peers = calloc((size_t)size, sizeof *peers);
    if (!port || !conns || !peers) {
        free(port);
        free((void *)conns);
        free(peers);
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for a communicator of %d ranks", size);
    }
    port->worker = worker;
    port->id = id;
    port->rank = rank;
    port->size = size;
    port->window = window_for(size);
    port->conns = conns;
    port->peers = peers;
    port->references = 1;
    mc_journal_init(&port->journal);
    mc_worker_lock(worker);
    rt_list_append(mc_port_bucket(worker, id, rank), &port->node);
    mc_worker_unlock(worker);
    *opened = port;
    return MC_OK;
}

static void spread_fault(mc_comm *comm) {
    mc_port *port = comm->port;
    mc_worker_lock(port->worker);
    mc_port_spread_locked(port);
    mc_worker_unlock(port->worker);
}

void mc_port_attach(mc_port *port, mc_comm *comm, mc_peer_infos *addresses) {
    comm->network = (mc_network){port->worker->transport, &port->worker->busy_at, spread_fault};
    comm->journal = &port->journal;
    mc_worker_lock(port->worker);
    port->addresses = *addresses;
    *addresses = (mc_peer_infos){0};
    port->comm = comm;
    if (port->early_fault.status != MC_OK)
        mc_port_take_fault(port, &port->early_fault);
    mc_worker_unlock(port->worker);
}

void mc_port_close(mc_port *port) {
    mc_worker *worker = port->worker;
    mc_worker_lock(worker);
    if (port->comm && mc_is_broken(port->comm))
        mc_port_spread_locked(port);
    for (int i = 0; i < port->peer_count; i++) {
        mc_conn *conn = port->conns[port->peers[i]];
        if (!conn->has_left)
            mc_conn_notify(conn, MC_PACKET_LEFT, NULL, 0);
    }
    rt_list_remove(&port->node);
    port->comm = NULL;
    mc_worker_unlock(worker);

    /* The process may exit next. If a fault that it is passing on were lost, its peers would blame
     * it instead. */
    for (int64_t end = rt_now() + FLUSH_NS; port->outgoing && rt_now() < end;)
        nanosleep(&(struct timespec){0, 100 * MC_MICROSECOND}, NULL);
    mc_worker_lock(worker);
    mc_port_release(port);
    mc_worker_unlock(worker);
    mc_worker_sweep(worker);
}

static void tell_exit(mc_port *port, bool has_finished) {
    if (port->comm && mc_is_broken(port->comm))
        mc_port_spread_locked(port);
    port->has_finished = has_finished;
    for (int i = 0; has_finished && i < port->peer_count; i++) {
        mc_conn *conn = port->conns[port->peers[i]];
        if (!conn->has_left && !conn->has_finished)
            mc_conn_notify(conn, MC_PACKET_FINISHED, NULL, 0);
    }
}

void mc_ports_exit(mc_worker *worker, bool has_finished) {
    if (!rt_is_usable_at_exit(worker->transport))
        return;
    int64_t end = rt_now() + FLUSH_NS;
    for (bool has_told = false; rt_now() < end && rt_lock_at_exit(&worker->lock); has_told = true) {
        size_t outgoing = 0;
        for (size_t bucket = 0; bucket < MC_PORT_BUCKETS; bucket++) {
            RT_EACH(at, &worker->ports[bucket]) {
                mc_port *port = RT_CONTAINER(at, mc_port, node);
                if (!has_told)
                    tell_exit(port, has_finished);
                outgoing += port->outgoing;
            }
        }
        mc_worker_unlock(worker);
        if (!outgoing)
            return;
        nanosleep(&(struct timespec){0, 100 * MC_MICROSECOND}, NULL);
    }
}

mc_conn *mc_port_add_conn(mc_port *port, int peer, const char *address) {
    if (port->conns[peer])
        return port->conns[peer];
    mc_conn *conn = calloc(1, sizeof *conn);
    if (!conn)
        return NULL;
    conn->port = port;
    conn->peer = peer;
    conn->net_peer =
        mc_net_peer_acquire(port->worker, address ? address : mc_port_address(port, peer));
    if (!conn->net_peer) {
        free(conn);
        return NULL;
    }
    for (int channel = 0; channel < MC_CHANNELS; channel++)
        rt_list_init(&conn->arrived[channel]);
    const char *own = rt_address(port->worker->transport);
    if (!mc_conn_notify(conn, MC_PACKET_HELLO, own, strlen(own) + 1)) {
        free_conn(port->worker, conn);
        return NULL;
    }
    port->peers[port->peer_count] = peer;
    port->conns[peer] = conn;
    port->peer_count++;
    if (port->has_spread)
        mc_conn_notify(conn, MC_PACKET_FAULT, mc_fault_error(port->comm), sizeof(mc_error));
    if (port->has_finished)
        mc_conn_notify(conn, MC_PACKET_FINISHED, NULL, 0);
    return conn;
}

mc_conn *mc_port_connect(mc_port *port, int peer) {
    mc_conn *conn = mc_port_find(port, peer);
    if (conn)
        return conn;
    mc_worker_lock(port->worker);
    conn = mc_port_add_conn(port, peer, NULL);
    mc_worker_unlock(port->worker);
    if (!conn)
        mc_break_out_of_memory(port->comm);
    return conn;
}

/* Sends the fault through a new endpoint, if the connection's has failed. */
static void post_fault(const mc_conn *conn) {
    mc_port *port = conn->port;
    mc_header header = {.port = port->id,
                        .from = port->rank,
                        .to = conn->peer,
                        .kind = MC_PACKET_FAULT,
                        .length = sizeof(mc_error)};
    mc_worker_post(port->worker, conn->net_peer->address, &header, mc_fault_error(port->comm));
}

static void tell_fault(mc_conn *conn) {
    rt_status status = mc_net_peer_status(conn->net_peer);
    if (mc_is_own_failure(status) || status == RT_ABORTED)
        post_fault(conn);
    else
        mc_conn_notify(conn, MC_PACKET_FAULT, mc_fault_error(conn->port->comm), sizeof(mc_error));
}

/* Each rank tells every peer that it has a connection to, and those at a power of two on either
 * side. So the fault needs a logarithmic number of hops, relies on no one rank, and gets past dead
 * ranks. */
void mc_port_spread_locked(mc_port *port) {
    if (port->has_spread)
        return;
    for (int i = 0; i < port->peer_count; i++)
        tell_fault(port->conns[port->peers[i]]);
    port->has_spread = true;
    for (int distance = 1; distance < port->size; distance *= 2) {
        mc_port_add_conn(port, (port->rank + distance) % port->size, NULL);
        mc_port_add_conn(port, (port->rank + port->size - distance) % port->size, NULL);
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

/* The fault packet is lost with the endpoint, so it goes again through a new one. */
static void cut_off(const mc_conn *conn) {
    mc_port *port = conn->port;
    rt_abort(conn->net_peer->endpoint);
    mc_worker_lock(port->worker);
    post_fault(conn);
    mc_worker_unlock(port->worker);
}

bool mc_port_cancel(mc_port *port) {
    if (!port->cancel_due) {
        port->cancel_due = rt_now() + CANCEL_NS;
        for (int i = 0; i < port->peer_count; i++)
            mc_conn_expect(port->conns[port->peers[i]], (mc_recv_target){0});
    }
    const mc_error *error = mc_fault_error(port->comm);
    for (int i = 0; port->zero_copies && i < port->peer_count; i++) {
        const mc_conn *conn = port->conns[port->peers[i]];
        bool is_overdue = error->status == MC_TIMEOUT && mc_ranks_has(&error->culprits, conn->peer);
        int64_t due = port->cancel_due - (is_overdue ? CANCEL_NS - CULPRIT_CANCEL_NS : 0);
        if (conn->zero_copies && rt_now() >= due && !mc_net_peer_failure(conn->net_peer))
            cut_off(conn);
    }
    return !port->zero_copies;
}
