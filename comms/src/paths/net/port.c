/* A port's life, its connections, and what they tell each other. */
#include "paths/net/port.h"

#include "leaves/util/sleep.h"

#include <rt/drive.h>

#include <stdlib.h>
#include <string.h>

#define FLUSH_POLL_NS (100 * MC_MICROSECOND)
#define HAND_OVER_POLL_NS MC_MILLISECOND

/* A rank that only sends must not run so far ahead that a mismatch drops out of the journals.
 * Nor may it leave a slow peer so much to do that its own next call times out. */
#define MAX_PIECES_AHEAD (MC_LONG_HISTORY * 3 / 8 / RT_QUICK_FACTOR)

_Static_assert(sizeof(mc_journal) <= RT_SHORT_MESSAGE_BYTES, "a report is one active message");

/* ---- Connections. These need the worker's lock. ---- */

static mc_active_header header_for(const mc_conn *conn, mc_active_kind kind) {
    return (mc_active_header){conn->port->id, conn->port->rank, conn->peer, kind};
}

static rt_status notify(mc_conn *conn, mc_active_kind kind, const void *data, size_t bytes) {
    return mc_worker_send(conn->port->worker, &conn->endpoint, NULL, header_for(conn, kind), data,
                          bytes);
}

static void resend_fault(mc_conn *conn) {
    mc_port *port = conn->port;
    if (conn->has_address)
        mc_worker_send(port->worker, &conn->second_endpoint, mc_directory_find(port, conn->peer),
                       header_for(conn, MC_ACTIVE_FAULT), mc_fault_error(port->comm),
                       sizeof(mc_error));
}

static void tell_fault(mc_conn *conn) {
    if (notify(conn, MC_ACTIVE_FAULT, mc_fault_error(conn->port->comm), sizeof(mc_error)) != RT_OK)
        resend_fault(conn);
}

static void wake(void *port) {
    const mc_comm *comm = ((mc_port *)port)->comm;
    if (comm)
        mc_wake_self(comm);
}

static void free_conn(mc_conn *conn) {
    rt_endpoint_release(conn->endpoint);
    rt_endpoint_release(conn->second_endpoint);
    free(conn->fresh_report);
    free(conn->report);
    free(conn);
}

static rt_channel_name name_of(const mc_port *port, int from, int to, mc_channel channel) {
    return (rt_channel_name){{port->id, (uint64_t)from << 32 | (uint64_t)to << 8 | channel}};
}

static rt_status open_conn(mc_conn *conn) {
    mc_port *port = conn->port;
    const char *address = mc_directory_find(port, conn->peer);
    conn->has_address = address != NULL;
    rt_transport *transport = port->worker->transport;
    rt_status status = rt_endpoint_open(transport, address, wake, port, &conn->endpoint);
    for (mc_channel channel = 0; status == RT_OK && channel < MC_CHANNELS; channel++)
        status = rt_channel_open(conn->endpoint, name_of(port, conn->peer, port->rank, channel),
                                 name_of(port, port->rank, conn->peer, channel),
                                 port->windows[channel], &conn->channels[channel]);
    if (status != RT_OK)
        return status;
    rt_channel_limit(conn->channels[MC_COLLECTIVES], MAX_PIECES_AHEAD);
    rt_channel_promise_prompt(conn->channels[MC_MESSAGES]);
    const char *own = rt_address(transport);
    mc_active_header hello =
        header_for(conn, port->may_be_early ? MC_ACTIVE_EARLY_HELLO : MC_ACTIVE_HELLO);
    return rt_active_send(conn->endpoint, &hello, sizeof hello, own, strlen(own) + 1);
}

static rt_status add_conn(mc_port *port, int peer, const char *address) {
    bool has_learnt = !address || mc_directory_learn(port, peer, address);
    if (port->conns[peer])
        return RT_OK;
    mc_conn *conn = has_learnt ? calloc(1, sizeof *conn) : NULL;
    if (!conn)
        return rt_fail(RT_OUT_OF_MEMORY, "out of memory for a connection");
    conn->port = port;
    conn->peer = peer;
    rt_status status = open_conn(conn);
    if (status != RT_OK) {
        mc_error cause;
        mc_error_recall(&cause, mc_from_transport(status));
        free_conn(conn);
        return rt_fail(status, "%s", cause.text);
    }
    port->peers[port->peer_count] = peer;
    port->conns[peer] = conn;
    port->peer_count++;
    if (port->has_spread)
        tell_fault(conn);
    if (port->has_finished)
        notify(conn, MC_ACTIVE_FINISHED, NULL, 0);
    return RT_OK;
}

static bool is_flushed(const mc_port *port) {
    for (int i = 0; i < port->peer_count; i++) {
        const mc_conn *conn = port->conns[port->peers[i]];
        if ((conn->has_address && !rt_active_is_flushed(conn->endpoint)) ||
            (conn->second_endpoint && !rt_active_is_flushed(conn->second_endpoint)))
            return false;
    }
    return true;
}

/* ---- Faults. These need the worker's lock too. ---- */

/* Each rank tells every peer that it has a connection to, and those at a power of two on either
 * side. So the fault needs a logarithmic number of hops, relies on no one rank, and gets past dead
 * ranks. */
static void spread_if_broken(mc_port *port) {
    if (port->has_spread || !port->comm || !mc_is_broken(port->comm))
        return;
    for (int i = 0; i < port->peer_count; i++)
        tell_fault(port->conns[port->peers[i]]);
    port->has_spread = true;
    for (int i = 0, rank; (rank = mc_neighbour(port->rank, port->size, i)) >= 0; i++)
        add_conn(port, rank, NULL);
}

static void take_fault(mc_port *port, const mc_error *error) {
    if (port->comm) {
        mc_break(port->comm, error);
        spread_if_broken(port);
    } else if (port->early_fault.status == MC_OK) {
        port->early_fault = *error;
    }
}

/* For a failure of this process, which this thread's last error describes. */
static void fail_here(mc_port *port, rt_status status) {
    mc_ranks self = mc_ranks_of(port->rank);
    mc_error error;
    mc_error_set(&error, status == RT_OUT_OF_MEMORY ? MC_OUT_OF_MEMORY : MC_SYSTEM_ERROR, &self,
                 "a call on \"%s\": rank %d failed: %s",
                 port->comm ? port->comm->name : "a new communicator", port->rank, rt_last_error());
    take_fault(port, &error);
}

/* ---- Arrivals ---- */

/* Clocks differ between hosts, so timestamps are sent as ages. */
static void flip_times(mc_journal *journal) {
    journal->waiting_at = rt_monotonic() - journal->waiting_at;
    journal->busy_at = rt_monotonic() - journal->busy_at;
}

/* The history in the answer ends soon after the calls that the peer has posted. */
static void answer_query(mc_conn *conn, const void *question) {
    const mc_journal *own = &conn->port->journal;
    uint64_t end;
    memcpy(&end, question, sizeof end);
    end += MC_HISTORY / 2;
    if (end > own->posted || own->posted - end > MC_LONG_HISTORY - MC_HISTORY)
        end = own->posted;
    mc_journal copy = {.posted = own->posted,
                       .completed = own->completed,
                       .waiting_at = own->waiting_at,
                       .busy_at = conn->port->worker->busy_at,
                       .history_lag = own->posted - end};
    for (int i = 0; i < MC_SHOWN_PEERS; i++)
        copy.awaited[i] = own->awaited[i];
    for (uint64_t call = end - MC_HISTORY; call != end; call++)
        copy.history[call % MC_HISTORY].signature =
            conn->port->long_history[call % MC_LONG_HISTORY];
    flip_times(&copy);
    notify(conn, MC_ACTIVE_REPORT, &copy, sizeof copy);
}

static void take_report(mc_conn *conn, const void *journal) {
    if (!conn->fresh_report && !(conn->fresh_report = malloc(sizeof(mc_report))))
        return;
    conn->fresh_report->arrived_at = rt_now();
    flip_times(memcpy(&conn->fresh_report->journal, journal, sizeof(mc_journal)));
}

void mc_port_arrive(mc_port *port, const mc_active_header *header, const rt_message *message) {
    bool is_early = header->kind == MC_ACTIVE_EARLY_HELLO;
    /* The fault was dropped if it came before that rank had a port. */
    if (is_early && port->has_spread && port->conns[header->from])
        tell_fault(port->conns[header->from]);
    bool is_hello = is_early || header->kind == MC_ACTIVE_HELLO;
    rt_status status = is_hello ? add_conn(port, header->from, message->data) : RT_OK;
    if (status != RT_OK)
        fail_here(port, status);
    /* A fault is taken even without a connection: it may be that the hello could not be sent. */
    if (header->kind == MC_ACTIVE_FAULT && message->bytes == sizeof(mc_error)) {
        mc_error error;
        memcpy(&error, message->data, sizeof error);
        error.text[sizeof error.text - 1] = '\0';
        take_fault(port, &error);
    }
    mc_conn *conn = port->conns[header->from];
    if (!conn)
        return;
    if (header->kind == MC_ACTIVE_JOINED && message->bytes == sizeof conn->link &&
        !conn->has_joined) {
        memcpy(&conn->link, message->data, sizeof conn->link);
        conn->has_joined = true;
    }
    if (header->kind == MC_ACTIVE_LEFT)
        conn->has_left = true;
    if (header->kind == MC_ACTIVE_FINISHED)
        conn->has_finished = true;
    /* Queries and reports are not counted, so that they do not delay finding the peer gone. */
    if (header->kind != MC_ACTIVE_QUERY && header->kind != MC_ACTIVE_REPORT)
        conn->arrivals++;
    else if (header->kind == MC_ACTIVE_QUERY && message->bytes == sizeof(uint64_t))
        answer_query(conn, message->data);
    else if (header->kind == MC_ACTIVE_REPORT && message->bytes == sizeof(mc_journal))
        take_report(conn, message->data);
    wake(port);
}

/* ---- A port's life ---- */

/* The window shrinks in a large job, where many peers may each be that far ahead. */
static size_t window_for(int size) {
    size_t window = 4 * MC_MIB;
    while (window > 256 * MC_KIB && window * (size_t)size > 64 * MC_MIB)
        window /= 2;
    return window;
}

mc_status mc_port_open(mc_worker *worker, uint64_t id, int rank, int size, int replicas,
                       const char *secret, mc_port **opened) {
    mc_port *port = calloc(1, sizeof *port);
    _Atomic(mc_conn *) *conns = calloc((size_t)size, sizeof *conns);
    int *peers = calloc((size_t)size, sizeof *peers);
    if (port) {
        port->worker = worker;
        port->id = id;
        port->rank = rank;
        port->size = size;
    }
    if (!port || !conns || !peers || !mc_directory_open(port, replicas, secret)) {
        free(port);
        free((void *)conns);
        free(peers);
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for a communicator of %d ranks", size);
    }
    port->windows[MC_COLLECTIVES] = window_for(size);
    port->windows[MC_MESSAGES] = mc_min(window_for(size), MC_MIB);
    port->conns = conns;
    port->peers = peers;
    mc_journal_init(&port->journal);
    mc_worker_lock(worker);
    rt_list_append(mc_worker_bucket(worker, id, rank), &port->node);
    mc_worker_unlock(worker);
    *opened = port;
    return MC_OK;
}

static void spread_fault(mc_comm *comm) {
    mc_worker_lock(comm->port->worker);
    spread_if_broken(comm->port);
    mc_worker_unlock(comm->port->worker);
}

static void tick(mc_comm *comm) {
    if (!comm->port->directory.missing)
        return;
    mc_worker_lock(comm->port->worker);
    mc_directory_progress(comm->port);
    mc_worker_unlock(comm->port->worker);
}

/* It goes by the addresses alone, so that all ranks conclude the same. */
static bool all_expect_rdma(const mc_port *port) {
    for (int rank = 0; rank < port->size; rank++) {
        const char *address = port->directory.entries[rank].address;
        if (!address || !mc_address_expects_rdma(address))
            return false;
    }
    return true;
}

void mc_port_attach(mc_port *port, mc_comm *comm) {
    comm->network = (mc_network){.transport = port->worker->transport,
                                 .busy_at = &port->worker->busy_at,
                                 .spread_fault = spread_fault,
                                 .tick = tick};
    comm->journal = &port->journal;
    mc_worker_lock(port->worker);
    port->comm = comm;
    if (port->early_fault.status != MC_OK)
        take_fault(port, &port->early_fault);
    if (port->directory.replicas == port->size)
        port->expects_rdma = all_expect_rdma(port);
    mc_worker_unlock(port->worker);
    if (port->directory.replicas < port->size && mc_is_replica(port, port->rank))
        rt_log(RT_LOG_INFO, "rank %d holds all addresses of \"%s\"", port->rank, comm->name);
    if (port->expects_rdma)
        comm->topology.link = MC_RDMA_FABRIC;
}

void mc_port_cancel(mc_port *port) {
    mc_worker_lock(port->worker);
    for (int i = 0; i < port->peer_count; i++) {
        mc_conn *conn = port->conns[port->peers[i]];
        bool was_up = rt_endpoint_status(conn->endpoint) == RT_OK;
        for (mc_channel channel = 0; channel < MC_CHANNELS; channel++) {
            rt_channel_close(conn->channels[channel]);
            conn->channels[channel] = NULL;
        }
        /* A provider that cannot cancel a transfer ends its connection, with the fault in it. */
        if (was_up && rt_endpoint_status(conn->endpoint) != RT_OK)
            resend_fault(conn);
    }
    mc_worker_unlock(port->worker);
}

void mc_port_close(mc_port *port) {
    mc_worker_lock(port->worker);
    spread_if_broken(port);
    while (!mc_directory_hand_over(port)) {
        mc_worker_unlock(port->worker);
        mc_sleep(HAND_OVER_POLL_NS);
        mc_worker_lock(port->worker);
    }
    for (int i = 0; i < port->peer_count; i++) {
        mc_conn *conn = port->conns[port->peers[i]];
        if (!conn->has_left)
            notify(conn, MC_ACTIVE_LEFT, NULL, 0);
    }
    rt_list_remove(&port->node);
    mc_worker_unlock(port->worker);

    /* The process may exit next. If a fault that it is passing on were lost, its peers would blame
     * it instead. */
    for (int64_t end = rt_now() + MC_FLUSH_NS; !is_flushed(port) && rt_now() < end;)
        mc_sleep(FLUSH_POLL_NS);
    for (int i = 0; i < port->peer_count; i++)
        free_conn(port->conns[port->peers[i]]);
    mc_directory_close(port);
    free((void *)port->conns);
    free(port->peers);
    free(port);
}

static void tell_exit(mc_port *port, bool has_finished) {
    spread_if_broken(port);
    port->has_finished = has_finished;
    for (int i = 0; has_finished && i < port->peer_count; i++) {
        mc_conn *conn = port->conns[port->peers[i]];
        if (!conn->has_left && !conn->has_finished)
            notify(conn, MC_ACTIVE_FINISHED, NULL, 0);
    }
}

void mc_ports_exit(mc_worker *worker, bool has_finished) {
    if (!rt_is_usable_at_exit(worker->transport))
        return;
    int64_t end = rt_now() + MC_FLUSH_NS;
    for (bool has_told = false; rt_lock_at_exit(&worker->lock); has_told = true) {
        bool all_are_flushed = true, all_have_handed_over = true;
        for (size_t bucket = 0; bucket < MC_PORT_BUCKETS; bucket++) {
            RT_EACH(at, &worker->ports[bucket]) {
                mc_port *port = RT_CONTAINER(at, mc_port, node);
                if (!has_told)
                    tell_exit(port, has_finished);
                all_are_flushed &= is_flushed(port);
                all_have_handed_over &= mc_directory_hand_over(port);
            }
        }
        mc_worker_unlock(worker);
        if (all_have_handed_over && (all_are_flushed || rt_now() >= end))
            return;
        mc_sleep(all_have_handed_over ? FLUSH_POLL_NS : HAND_OVER_POLL_NS);
    }
}

/* ---- For the communicator ---- */

void mc_port_post(mc_port *port, uint64_t call, const mc_signature *signature) {
    mc_worker_lock(port->worker);
    port->long_history[call % MC_LONG_HISTORY] = *signature;
    mc_journal_post(&port->journal, call, (mc_journal_entry){*signature, 0, 0});
    mc_worker_unlock(port->worker);
}

bool mc_port_accepts(mc_port *port, rt_status status) {
    if (status == RT_OK)
        return true;
    mc_worker_lock(port->worker);
    fail_here(port, status);
    mc_worker_unlock(port->worker);
    return false;
}

mc_conn *mc_port_connect(mc_port *port, int peer) {
    mc_conn *conn = mc_port_find(port, peer);
    if (conn)
        return conn;
    mc_worker_lock(port->worker);
    rt_status status = add_conn(port, peer, NULL);
    mc_worker_unlock(port->worker);
    return mc_port_accepts(port, status) ? mc_port_find(port, peer) : NULL;
}

rt_status mc_port_open_endpoint(mc_port *port, int peer, rt_endpoint **endpoint) {
    mc_worker_lock(port->worker);
    const char *address = mc_directory_find(port, peer);
    /* A connection wakes the caller once the address has come, or shows that it never will. */
    rt_status status =
        address ? rt_endpoint_open(port->worker->transport, address, wake, port, endpoint)
                : add_conn(port, peer, NULL);
    mc_worker_unlock(port->worker);
    return status == RT_OK && !address ? RT_PENDING : status;
}

bool mc_conn_is_open(const mc_conn *conn) {
    return rt_endpoint_provider(conn->endpoint) && conn->arrivals > 0;
}

void mc_conn_tell_joined(mc_conn *conn, mc_fabric link) {
    mc_active_header header = header_for(conn, MC_ACTIVE_JOINED);
    mc_port_accepts(conn->port,
                    rt_active_send(conn->endpoint, &header, sizeof header, &link, sizeof link));
}

void mc_conn_query(mc_conn *conn) {
    mc_active_header query = header_for(conn, MC_ACTIVE_QUERY);
    uint64_t posted = conn->port->journal.posted;
    mc_port_accepts(conn->port,
                    rt_active_send(conn->endpoint, &query, sizeof query, &posted, sizeof posted));
}

void mc_conn_collect_report(mc_conn *conn) {
    mc_worker_lock(conn->port->worker);
    if (conn->fresh_report) {
        free(conn->report);
        conn->report = conn->fresh_report;
        conn->fresh_report = NULL;
    }
    mc_worker_unlock(conn->port->worker);
}

rt_status mc_conn_failure(const mc_conn *conn) {
    if (!conn->has_address && conn->port->directory.is_lost)
        return rt_fail(RT_PEER_FAILED, "every rank that held its address has died or left (see "
                                       "MESHCOMMS_ADDRESS_REPLICAS)");
    rt_status status = mc_endpoint_failure(conn->endpoint);
    for (mc_channel channel = 0; status == RT_OK && channel < MC_CHANNELS; channel++)
        status = conn->channels[channel] ? rt_channel_status(conn->channels[channel]) : RT_OK;
    return status;
}

mc_presence mc_conn_presence(mc_conn *conn) {
    bool has_left = conn->has_left;
    rt_status status = mc_conn_failure(conn);
    if (!has_left && status == RT_OK)
        return MC_PRESENT;
    if (mc_is_own_failure(status))
        mc_port_accepts(conn->port, status);
    int64_t now = rt_now();
    uint64_t arrivals = conn->arrivals;
    if (!conn->gone_since || arrivals != conn->arrivals_seen)
        conn->gone_since = now;
    conn->arrivals_seen = arrivals;
    if (now - conn->gone_since < MC_GONE_AFTER_NS)
        return MC_PRESENT;
    return has_left ? MC_LEFT : MC_DIED;
}
