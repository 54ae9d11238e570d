#include "paths/net/worker.h"

#include "paths/net/agreement.h"

#include <rt/discard.h>
#include <rt/drive.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SPARE_PACKETS 4
#define SECONDS_BETWEEN_WARNINGS 10

/* No timeout: the communicators check deadlines, and a timeout in the transport would break an
 * endpoint that they share. */
static rt_call with_callback(rt_callback callback, void *context) {
    return (rt_call){
        .size = sizeof(rt_call), .timeout = INFINITY, .callback = callback, .context = context};
}

/* ---- Packets ---- */

mc_packet *mc_packet_new(mc_worker *worker, size_t bytes) {
    bool is_large = bytes > MC_PACKET_INLINE;
    mc_packet *packet;
    /* Fresh memory of this size would be faulted in page by page, every time. */
    if (is_large && worker->spare_count) {
        packet = RT_CONTAINER(worker->spare.previous, mc_packet, node);
        rt_list_remove(&packet->node);
        worker->spare_count--;
    } else {
        packet = malloc(sizeof *packet + (is_large ? MC_PACKET_MAX_BYTES : bytes));
    }
    if (packet) {
        memset(packet, 0, sizeof *packet);
        packet->is_large = is_large;
        packet->data = packet->bytes;
    }
    return packet;
}

void mc_packet_free(mc_worker *worker, mc_packet *packet) {
    if (packet->is_large && worker->spare_count < MAX_SPARE_PACKETS) {
        rt_list_append(&worker->spare, &packet->node);
        worker->spare_count++;
    } else {
        free(packet);
    }
}

/* ---- Peer processes ---- */

rt_status mc_net_peer_status(mc_net_peer *net_peer) {
    mc_net_peer_state state = atomic_load_explicit(&net_peer->state, memory_order_acquire);
    if (state == MC_NET_PEER_UNREACHABLE)
        return rt_fail(net_peer->failure, "%s",
                       net_peer->why_unreachable ? net_peer->why_unreachable
                                                 : "cannot connect, and has no memory to say why");
    return state == MC_NET_PEER_UP ? rt_endpoint_status(net_peer->endpoint) : RT_OK;
}

const char *mc_net_peer_failure(mc_net_peer *net_peer) {
    return mc_net_peer_status(net_peer) == RT_OK ? NULL : rt_last_error();
}

bool mc_net_peer_is_gone(const mc_net_peer *net_peer) {
    return net_peer->state == MC_NET_PEER_UNREACHABLE && net_peer->is_gone;
}

mc_net_peer *mc_net_peer_acquire(mc_worker *worker, const char *address) {
    for (rt_list *at = worker->net_peers.next; at != &worker->net_peers; at = at->next) {
        mc_net_peer *net_peer = RT_CONTAINER(at, mc_net_peer, node);
        /* A failed peer is not reused, so that a new communicator tries to connect again. */
        if (strcmp(net_peer->address, address) == 0 && !mc_net_peer_failure(net_peer)) {
            net_peer->references++;
            return net_peer;
        }
    }
    size_t length = strlen(address) + 1;
    mc_net_peer *net_peer = calloc(1, sizeof *net_peer + length);
    if (!net_peer)
        return NULL;
    net_peer->worker = worker;
    net_peer->references = 1;
    rt_list_init(&net_peer->outgoing);
    memcpy(net_peer->address, address, length);
    rt_list_append(&worker->net_peers, &net_peer->node);
    return net_peer;
}

static void free_net_peers(rt_list *net_peers, bool disconnect) {
    RT_EACH(at, net_peers) {
        mc_net_peer *net_peer = RT_CONTAINER(at, mc_net_peer, node);
        if (disconnect)
            rt_disconnect(net_peer->endpoint);
        free(net_peer->why_unreachable);
        free(net_peer);
    }
}

void mc_worker_sweep(mc_worker *worker) {
    rt_list gone;
    rt_list_init(&gone);
    mc_worker_lock(worker);
    RT_EACH(at, &worker->net_peers) {
        mc_net_peer *net_peer = RT_CONTAINER(at, mc_net_peer, node);
        if (!net_peer->references && !net_peer->is_due && !net_peer->is_flushing &&
            mc_net_peer_failure(net_peer)) {
            rt_list_remove(at);
            rt_list_append(&gone, at);
        }
    }
    mc_worker_unlock(worker);
    free_net_peers(&gone, true);
}

/* ---- Sending ---- */

static void mark_due(mc_net_peer *net_peer) {
    if (!net_peer->is_due)
        rt_list_append(&net_peer->worker->due, &net_peer->due_node);
    net_peer->is_due = true;
}

void mc_net_peer_queue(mc_net_peer *net_peer, mc_packet *packet) {
    packet->net_peer = net_peer;
    net_peer->references++;
    rt_list_append(&net_peer->outgoing, &packet->node);
    mark_due(net_peer);
}

void mc_warn_of_unsent(mc_worker *worker, const char *cause) {
    if (rt_now() < worker->quiet_until)
        return;
    worker->quiet_until = rt_deadline(SECONDS_BETWEEN_WARNINGS);
    rt_log(RT_LOG_WARN, "a packet cannot leave this process: %s", cause);
}

void mc_worker_post(mc_worker *worker, const char *address, const mc_header *header,
                    const void *data) {
    mc_net_peer *net_peer = mc_net_peer_acquire(worker, address);
    mc_packet *packet = net_peer ? mc_packet_new(worker, header->length) : NULL;
    if (packet) {
        packet->header = *header;
        memcpy(packet->bytes, data, header->length);
        mc_net_peer_queue(net_peer, packet);
    } else {
        mc_warn_of_unsent(worker, "out of memory");
    }
    if (net_peer)
        net_peer->references--;
}

static void retire(mc_packet *packet, bool has_left) {
    mc_worker *worker = packet->net_peer->worker;
    packet->net_peer->references--;
    if (packet->conn)
        mc_port_sent(packet, has_left);
    mc_packet_free(worker, packet);
}

/* With the lock. Breaks the communicator for a local failure, or the peer would wait in vain or be
 * blamed. */
static void fail_here(const mc_packet *packet, rt_status status) {
    mc_warn_of_unsent(packet->net_peer->worker, rt_last_error());
    if (packet->conn)
        mc_port_fail_here(packet->conn->port, status);
}

/* A send that fails because its peer has gone may well have arrived before that. */
static void on_sent(void *context, rt_status status) {
    mc_packet *packet = context;
    mc_worker *worker = packet->net_peer->worker;
    bool failed_here = mc_is_own_failure(status);
    if (failed_here) {
        mc_worker_lock(worker);
        fail_here(packet, status);
        mc_worker_unlock(worker);
    }
    if (atomic_fetch_sub(&packet->unfinished, 1) > 1)
        return;
    mc_worker_lock(worker);
    retire(packet, status != RT_ABORTED && !failed_here);
    pthread_mutex_unlock(&worker->lock);
}

/* What this queues is sent by the flush that is under way. */
static void note_refusal(const mc_packet *packet, rt_status status) {
    if (!mc_is_own_failure(status))
        return;
    mc_worker_lock(packet->net_peer->worker);
    fail_here(packet, status);
    pthread_mutex_unlock(&packet->net_peer->worker->lock);
}

/* Returns false if the packet cannot leave. */
static bool transmit(mc_net_peer *net_peer, mc_packet *packet) {
    size_t length = packet->header.length;
    bool follows = length > MC_PACKET_INLINE;
    rt_view data = {(void *)packet->data, length, NULL};
    rt_view head = {&packet->header, sizeof packet->header + (follows ? 0 : length), NULL};
    rt_call call = with_callback(on_sent, packet);
    atomic_store_explicit(&packet->unfinished, follows ? 2 : 1, memory_order_relaxed);
    rt_status status = net_peer->state == MC_NET_PEER_UP ? rt_send(net_peer->endpoint, head, &call)
                                                         : mc_net_peer_status(net_peer);
    if (status != RT_OK) {
        note_refusal(packet, status);
        return false;
    }
    status = follows ? rt_send(net_peer->endpoint, data, &call) : RT_OK;
    if (status != RT_OK) {
        mc_error cause;
        mc_error_recall(&cause, mc_from_transport(status));
        rt_abort(net_peer->endpoint); /* or the peer would take the next header for this data */
        mc_raise(&cause);
        note_refusal(packet, status);
        on_sent(packet, RT_ABORTED);
    }
    return true;
}

static void note_connection(mc_net_peer *net_peer, rt_status status) {
    /* This process has no provider that works, which is not the peer's fault. */
    net_peer->failure = status == RT_NOT_SUPPORTED ? RT_SYSTEM_ERROR : status;
    if (status != RT_OK)
        net_peer->why_unreachable = strdup(rt_last_error());
    atomic_store_explicit(&net_peer->state,
                          status == RT_OK ? MC_NET_PEER_UP : MC_NET_PEER_UNREACHABLE,
                          memory_order_release);
}

static void on_connected(void *context, rt_status status) {
    mc_net_peer *net_peer = context;
    mc_worker *worker = net_peer->worker;
    mc_worker_lock(worker);
    note_connection(net_peer, status);
    mark_due(net_peer);
    mc_worker_unlock(worker);
}

/* One thread at a time flushes a peer process, which keeps each header next to its data. */
static void flush(mc_worker *worker, mc_net_peer *net_peer) {
    net_peer->is_flushing = true;
    if (net_peer->state == MC_NET_PEER_IDLE) {
        net_peer->state = MC_NET_PEER_CONNECTING;
        pthread_mutex_unlock(&worker->lock);
        rt_call call = with_callback(on_connected, net_peer);
        rt_status status = rt_connect_or_find_gone(worker->transport, net_peer->address, &call,
                                                   &net_peer->endpoint, &net_peer->is_gone);
        mc_worker_lock(worker);
        if (status != RT_OK)
            note_connection(net_peer, status);
    }
    while (net_peer->state != MC_NET_PEER_CONNECTING && !rt_list_empty(&net_peer->outgoing)) {
        mc_packet *packet = RT_CONTAINER(rt_list_take_first(&net_peer->outgoing), mc_packet, node);
        pthread_mutex_unlock(&worker->lock);
        bool has_left = transmit(net_peer, packet);
        mc_worker_lock(worker);
        if (!has_left)
            retire(packet, false);
    }
    net_peer->is_flushing = false;
}

void mc_worker_unlock(mc_worker *worker) {
    while (!rt_list_empty(&worker->due)) {
        mc_net_peer *net_peer = RT_CONTAINER(worker->due.next, mc_net_peer, due_node);
        rt_list_remove(&net_peer->due_node);
        net_peer->is_due = false;
        if (!net_peer->is_flushing)
            flush(worker, net_peer);
    }
    pthread_mutex_unlock(&worker->lock);
    mc_worker_repost_receive(worker);
}

/* ---- Receiving ---- */

static void on_arrival(void *context, rt_status status);

static rt_status post_receive(mc_worker *worker) {
    _Static_assert(sizeof worker->recv_buffer <= RT_SHORT_MESSAGE_BYTES,
                   "or a peer that stalls in mid-packet would tie it up");
    rt_view recv_buffer = {worker->recv_buffer, sizeof worker->recv_buffer, NULL};
    rt_call call = with_callback(on_arrival, worker);
    return rt_recv(worker->transport, NULL, recv_buffer, &call, &worker->arrival);
}

static void take_in(mc_worker *worker, const char *message, size_t bytes);

static void on_received(void *context, rt_status status) {
    mc_packet *packet = context;
    mc_worker *worker = packet->conn->port->worker;
    bool is_whole = status == RT_OK && packet->arrival.bytes == packet->header.length;
    /* The sender's endpoint was cut after the header, and this came on its next one. */
    if (status == RT_OK && !is_whole)
        take_in(worker, packet->data, packet->arrival.bytes);
    mc_worker_lock(worker);
    if (mc_is_own_failure(status))
        mc_port_fail_here(packet->conn->port, status);
    mc_port_received(packet, is_whole);
    mc_worker_unlock(worker);
}

static bool is_well_formed(const mc_header *header, size_t bytes) {
    if (header->length <= MC_PACKET_INLINE)
        return bytes == sizeof *header + header->length;
    return header->kind == MC_PACKET_PIECE && bytes == sizeof *header &&
           header->length > MC_PACKET_AMBIGUOUS && header->length <= MC_PACKET_MAX_BYTES;
}

static void take_in(mc_worker *worker, const char *message, size_t bytes) {
    mc_header header;
    if (bytes < sizeof header)
        return;
    memcpy(&header, message, sizeof header);
    if (!is_well_formed(&header, bytes))
        return;
    mc_worker_lock(worker);
    mc_packet *target = mc_port_arrive(worker, &header, message + sizeof header);
    mc_worker_unlock(worker);
    if (!target)
        return;
    /* This receive is posted before the next any-source one, so it gets the sender's next
     * message. */
    rt_call call = with_callback(on_received, target);
    rt_view place = {(void *)target->data, header.length, NULL};
    rt_status status = rt_recv(worker->transport, target->conn->net_peer->endpoint, place, &call,
                               &target->arrival);
    if (status != RT_OK)
        on_received(target, status);
}

static void on_arrival(void *context, rt_status status) {
    mc_worker *worker = context;
    bool is_retry = status == RT_OUT_OF_MEMORY;
    if (status == RT_ABORTED)
        return;
    if (status == RT_OK)
        take_in(worker, worker->recv_buffer, worker->arrival.bytes);
    /* Too long for a header: data whose communicator is gone. */
    status = status == RT_TRUNCATED ? rt_discard(worker->transport, &worker->arrival) : RT_OK;
    if (status == RT_OK)
        status = post_receive(worker);
    if (status == RT_OUT_OF_MEMORY && !is_retry)
        rt_log(RT_LOG_WARN, "for now, nothing is received from other hosts: %s", rt_last_error());
    if (status == RT_OUT_OF_MEMORY)
        atomic_store(&worker->needs_repost, true);
    else if (status != RT_OK && status != RT_ABORTED)
        rt_log(RT_LOG_ERROR, "nothing more can be received from other hosts: %s", rt_last_error());
}

void mc_worker_repost_receive(mc_worker *worker) {
    if (atomic_load(&worker->needs_repost) && atomic_exchange(&worker->needs_repost, false))
        on_arrival(worker, RT_OUT_OF_MEMORY);
}

/* ---- Opening and closing ---- */

mc_status mc_worker_open(int forced_provider, mc_worker **opened) {
    mc_worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for connections to other hosts");

    pthread_mutex_init(&worker->lock, NULL);
    rt_list_init(&worker->net_peers);
    rt_list_init(&worker->due);
    rt_list_init(&worker->spare);
    rt_list_init(&worker->final_states);
    for (size_t bucket = 0; bucket < MC_PORT_BUCKETS; bucket++)
        rt_list_init(&worker->ports[bucket]);
    rt_options options = {.size = sizeof options, .providers = (uint32_t)forced_provider};
    rt_status status = rt_bind(&options, &worker->transport);
    if (status == RT_OK)
        status = post_receive(worker);
    if (status == RT_OK)
        *opened = worker;
    else
        mc_worker_close(worker);
    return mc_from_transport(status);
}

void mc_worker_close(mc_worker *worker) {
    rt_close(worker->transport); /* which retires every packet under way */
    free_net_peers(&worker->net_peers, false);
    RT_EACH(at, &worker->spare) {
        free(RT_CONTAINER(at, mc_packet, node));
    }
    mc_final_states_free(worker);
    pthread_mutex_destroy(&worker->lock);
    free(worker);
}
