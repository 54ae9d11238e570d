#include "paths/net/switchboard.h"

#include "paths/net/stances.h"

#include <rt/discard.h>
#include <rt/drive.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SPARE_PACKETS 4
#define SECONDS_BETWEEN_WARNINGS 10

/* Deadlines belong to the communicators' calls: a transport's would break a shared connection. */
static rt_call with_callback(rt_callback callback, void *context) {
    return (rt_call){
        .size = sizeof(rt_call), .timeout = INFINITY, .callback = callback, .context = context};
}

/* ---- Packets ---- */

mc_packet *mc_packet_new(mc_switchboard *switchboard, size_t bytes) {
    bool is_large = bytes > MC_PACKET_INLINE;
    mc_packet *packet;
    /* Fresh memory of this size would be faulted in page by page, every time. */
    if (is_large && switchboard->spare_count) {
        packet = RT_CONTAINER(switchboard->spare.previous, mc_packet, node);
        rt_list_remove(&packet->node);
        switchboard->spare_count--;
    } else {
        packet = malloc(sizeof *packet + (is_large ? MC_PACKET_LONGEST : bytes));
    }
    if (packet) {
        memset(packet, 0, sizeof *packet);
        packet->is_large = is_large;
        packet->data = packet->bytes;
    }
    return packet;
}

void mc_packet_free(mc_switchboard *switchboard, mc_packet *packet) {
    if (packet->is_large && switchboard->spare_count < MAX_SPARE_PACKETS) {
        rt_list_append(&switchboard->spare, &packet->node);
        switchboard->spare_count++;
    } else {
        free(packet);
    }
}

/* ---- Remotes ---- */

rt_status mc_remote_status(mc_remote *remote) {
    mc_remote_state state = atomic_load_explicit(&remote->state, memory_order_acquire);
    if (state == MC_REMOTE_UNREACHABLE)
        return rt_fail(remote->failure, "%s",
                       remote->why_unreachable ? remote->why_unreachable
                                               : "cannot connect, and has no memory to say why");
    return state == MC_REMOTE_UP ? rt_endpoint_status(remote->endpoint) : RT_OK;
}

const char *mc_remote_failure(mc_remote *remote) {
    return mc_remote_status(remote) == RT_OK ? NULL : rt_last_error();
}

bool mc_remote_is_gone(const mc_remote *remote) {
    return remote->state == MC_REMOTE_UNREACHABLE && remote->is_gone;
}

mc_remote *mc_remote_acquire(mc_switchboard *switchboard, const char *address) {
    for (rt_list *at = switchboard->remotes.next; at != &switchboard->remotes; at = at->next) {
        mc_remote *remote = RT_CONTAINER(at, mc_remote, node);
        /* A new communicator deserves a new try. */
        if (strcmp(remote->address, address) == 0 && !mc_remote_failure(remote)) {
            remote->references++;
            return remote;
        }
    }
    size_t length = strlen(address) + 1;
    mc_remote *remote = calloc(1, sizeof *remote + length);
    if (!remote)
        return NULL;
    remote->switchboard = switchboard;
    remote->references = 1;
    rt_list_init(&remote->outgoing);
    memcpy(remote->address, address, length);
    rt_list_append(&switchboard->remotes, &remote->node);
    return remote;
}

static void free_remotes(rt_list *remotes, bool disconnect) {
    RT_EACH(at, remotes) {
        mc_remote *remote = RT_CONTAINER(at, mc_remote, node);
        if (disconnect)
            rt_disconnect(remote->endpoint);
        free(remote->why_unreachable);
        free(remote);
    }
}

void mc_switchboard_sweep(mc_switchboard *switchboard) {
    rt_list gone;
    rt_list_init(&gone);
    mc_switchboard_lock(switchboard);
    RT_EACH(at, &switchboard->remotes) {
        mc_remote *remote = RT_CONTAINER(at, mc_remote, node);
        if (!remote->references && !remote->is_due && !remote->is_flushing &&
            mc_remote_failure(remote)) {
            rt_list_remove(at);
            rt_list_append(&gone, at);
        }
    }
    mc_switchboard_unlock(switchboard);
    free_remotes(&gone, true);
}

/* ---- Sending ---- */

static void mark_due(mc_remote *remote) {
    if (!remote->is_due)
        rt_list_append(&remote->switchboard->due, &remote->due_node);
    remote->is_due = true;
}

void mc_remote_queue(mc_remote *remote, mc_packet *packet) {
    packet->remote = remote;
    remote->references++;
    rt_list_append(&remote->outgoing, &packet->node);
    mark_due(remote);
}

void mc_warn_of_unsent(mc_switchboard *switchboard, const char *cause) {
    if (rt_now() < switchboard->quiet_until)
        return;
    switchboard->quiet_until = rt_deadline(SECONDS_BETWEEN_WARNINGS);
    rt_log(RT_LOG_WARN, "a packet cannot leave this process: %s", cause);
}

void mc_switchboard_post(mc_switchboard *switchboard, const char *address, const mc_header *header,
                         const void *data) {
    mc_remote *remote = mc_remote_acquire(switchboard, address);
    mc_packet *packet = remote ? mc_packet_new(switchboard, header->length) : NULL;
    if (packet) {
        packet->header = *header;
        memcpy(packet->bytes, data, header->length);
        mc_remote_queue(remote, packet);
    } else {
        mc_warn_of_unsent(switchboard, "out of memory");
    }
    if (remote)
        remote->references--;
}

static void retire(mc_packet *packet, bool has_left) {
    mc_switchboard *switchboard = packet->remote->switchboard;
    packet->remote->references--;
    if (packet->line)
        mc_port_sent(packet, has_left);
    mc_packet_free(switchboard, packet);
}

/* With the lock. Its peer would wait in vain, or be blamed, since the cause lies here. */
static void fail_here(const mc_packet *packet, rt_status status) {
    mc_warn_of_unsent(packet->remote->switchboard, rt_last_error());
    if (packet->line)
        mc_port_fail_here(packet->line->port, status);
}

/* A send that fails because its peer has gone may well have arrived before that. */
static void on_sent(void *context, rt_status status) {
    mc_packet *packet = context;
    mc_switchboard *switchboard = packet->remote->switchboard;
    bool failed_here = mc_is_own_failure(status);
    if (failed_here) {
        mc_switchboard_lock(switchboard);
        fail_here(packet, status);
        mc_switchboard_unlock(switchboard);
    }
    if (atomic_fetch_sub(&packet->unfinished, 1) > 1)
        return;
    mc_switchboard_lock(switchboard);
    retire(packet, status != RT_ABORTED && !failed_here);
    pthread_mutex_unlock(&switchboard->lock);
}

/* What this queues is sent by the flush that is under way. */
static void note_refusal(const mc_packet *packet, rt_status status) {
    if (!mc_is_own_failure(status))
        return;
    mc_switchboard_lock(packet->remote->switchboard);
    fail_here(packet, status);
    pthread_mutex_unlock(&packet->remote->switchboard->lock);
}

/* Returns false if the packet cannot leave. */
static bool transmit(mc_remote *remote, mc_packet *packet) {
    size_t length = packet->header.length;
    bool follows = length > MC_PACKET_INLINE;
    rt_view data = {(void *)packet->data, length, NULL};
    rt_view head = {&packet->header, sizeof packet->header + (follows ? 0 : length), NULL};
    rt_call call = with_callback(on_sent, packet);
    atomic_store_explicit(&packet->unfinished, follows ? 2 : 1, memory_order_relaxed);
    rt_status status = remote->state == MC_REMOTE_UP ? rt_send(remote->endpoint, head, &call)
                                                     : mc_remote_status(remote);
    if (status != RT_OK) {
        note_refusal(packet, status);
        return false;
    }
    status = follows ? rt_send(remote->endpoint, data, &call) : RT_OK;
    if (status != RT_OK) {
        mc_error cause;
        mc_error_recall(&cause, mc_from_transport(status));
        rt_abort(remote->endpoint); /* or the peer would take the next header for this data */
        mc_raise(&cause);
        note_refusal(packet, status);
        on_sent(packet, RT_ABORTED);
    }
    return true;
}

static void note_connection(mc_remote *remote, rt_status status) {
    /* This process has no path that works, which says nothing against the peer. */
    remote->failure = status == RT_NOT_SUPPORTED ? RT_SYSTEM_ERROR : status;
    if (status != RT_OK)
        remote->why_unreachable = strdup(rt_last_error());
    atomic_store_explicit(&remote->state, status == RT_OK ? MC_REMOTE_UP : MC_REMOTE_UNREACHABLE,
                          memory_order_release);
}

static void on_connected(void *context, rt_status status) {
    mc_remote *remote = context;
    mc_switchboard *switchboard = remote->switchboard;
    mc_switchboard_lock(switchboard);
    note_connection(remote, status);
    mark_due(remote);
    mc_switchboard_unlock(switchboard);
}

/* One thread at a time flushes a remote, which keeps each header next to its data. */
static void flush(mc_switchboard *switchboard, mc_remote *remote) {
    remote->is_flushing = true;
    if (remote->state == MC_REMOTE_IDLE) {
        remote->state = MC_REMOTE_CONNECTING;
        pthread_mutex_unlock(&switchboard->lock);
        rt_call call = with_callback(on_connected, remote);
        rt_status status = rt_connect_or_find_gone(switchboard->transport, remote->address, &call,
                                                   &remote->endpoint, &remote->is_gone);
        mc_switchboard_lock(switchboard);
        if (status != RT_OK)
            note_connection(remote, status);
    }
    while (remote->state != MC_REMOTE_CONNECTING && !rt_list_empty(&remote->outgoing)) {
        mc_packet *packet = RT_CONTAINER(rt_list_take_first(&remote->outgoing), mc_packet, node);
        pthread_mutex_unlock(&switchboard->lock);
        bool has_left = transmit(remote, packet);
        mc_switchboard_lock(switchboard);
        if (!has_left)
            retire(packet, false);
    }
    remote->is_flushing = false;
}

void mc_switchboard_unlock(mc_switchboard *switchboard) {
    while (!rt_list_empty(&switchboard->due)) {
        mc_remote *remote = RT_CONTAINER(switchboard->due.next, mc_remote, due_node);
        rt_list_remove(&remote->due_node);
        remote->is_due = false;
        if (!remote->is_flushing)
            flush(switchboard, remote);
    }
    pthread_mutex_unlock(&switchboard->lock);
    mc_switchboard_listen_again(switchboard);
}

/* ---- Receiving ---- */

static void on_arrival(void *context, rt_status status);

static rt_status post_receive(mc_switchboard *switchboard) {
    _Static_assert(sizeof switchboard->inbox <= RT_SHORT_MESSAGE_BYTES,
                   "or a peer that stalls in mid-packet would tie it up");
    rt_view inbox = {switchboard->inbox, sizeof switchboard->inbox, NULL};
    rt_call call = with_callback(on_arrival, switchboard);
    return rt_recv(switchboard->transport, NULL, inbox, &call, &switchboard->arrival);
}

static void take_in(mc_switchboard *switchboard, const char *message, size_t bytes);

static void on_landed(void *context, rt_status status) {
    mc_packet *packet = context;
    mc_switchboard *switchboard = packet->line->port->switchboard;
    bool is_whole = status == RT_OK && packet->arrival.bytes == packet->header.length;
    /* The sender's connection was cut after the header, and this came on its next one. */
    if (status == RT_OK && !is_whole)
        take_in(switchboard, packet->data, packet->arrival.bytes);
    mc_switchboard_lock(switchboard);
    if (mc_is_own_failure(status))
        mc_port_fail_here(packet->line->port, status);
    mc_port_landed(packet, is_whole);
    mc_switchboard_unlock(switchboard);
}

static bool is_well_formed(const mc_header *header, size_t bytes) {
    if (header->length <= MC_PACKET_INLINE)
        return bytes == sizeof *header + header->length;
    return header->kind == MC_PACKET_PIECE && bytes == sizeof *header &&
           header->length > MC_PACKET_AMBIGUOUS && header->length <= MC_PACKET_LONGEST;
}

static void take_in(mc_switchboard *switchboard, const char *message, size_t bytes) {
    mc_header header;
    if (bytes < sizeof header)
        return;
    memcpy(&header, message, sizeof header);
    if (!is_well_formed(&header, bytes))
        return;
    mc_switchboard_lock(switchboard);
    mc_packet *landing = mc_port_arrive(switchboard, &header, message + sizeof header);
    mc_switchboard_unlock(switchboard);
    if (!landing)
        return;
    /* Posted before the next receive from anyone, this one gets the sender's next message. */
    rt_call call = with_callback(on_landed, landing);
    rt_view place = {(void *)landing->data, header.length, NULL};
    rt_status status = rt_recv(switchboard->transport, landing->line->remote->endpoint, place,
                               &call, &landing->arrival);
    if (status != RT_OK)
        on_landed(landing, status);
}

static void on_arrival(void *context, rt_status status) {
    mc_switchboard *switchboard = context;
    bool was_deaf = status == RT_OUT_OF_MEMORY;
    if (status == RT_ABORTED)
        return;
    if (status == RT_OK)
        take_in(switchboard, switchboard->inbox, switchboard->arrival.bytes);
    /* Too long for a header: data whose communicator is gone. */
    status =
        status == RT_TRUNCATED ? rt_discard(switchboard->transport, &switchboard->arrival) : RT_OK;
    if (status == RT_OK)
        status = post_receive(switchboard);
    if (status == RT_OUT_OF_MEMORY && !was_deaf)
        rt_log(RT_LOG_WARN, "for now, nothing is received from other hosts: %s", rt_last_error());
    if (status == RT_OUT_OF_MEMORY)
        atomic_store(&switchboard->is_deaf, true);
    else if (status != RT_OK && status != RT_ABORTED)
        rt_log(RT_LOG_ERROR, "nothing more can be received from other hosts: %s", rt_last_error());
}

void mc_switchboard_listen_again(mc_switchboard *switchboard) {
    if (atomic_load(&switchboard->is_deaf) && atomic_exchange(&switchboard->is_deaf, false))
        on_arrival(switchboard, RT_OUT_OF_MEMORY);
}

/* ---- Opening and closing ---- */

mc_status mc_switchboard_open(int forced_provider, mc_switchboard **opened) {
    mc_switchboard *switchboard = calloc(1, sizeof *switchboard);
    if (!switchboard)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for connections to other hosts");

    pthread_mutex_init(&switchboard->lock, NULL);
    rt_list_init(&switchboard->remotes);
    rt_list_init(&switchboard->due);
    rt_list_init(&switchboard->spare);
    rt_list_init(&switchboard->last_words);
    for (size_t bucket = 0; bucket < MC_PORT_BUCKETS; bucket++)
        rt_list_init(&switchboard->ports[bucket]);
    rt_options options = {.size = sizeof options, .providers = (uint32_t)forced_provider};
    rt_status status = rt_bind(&options, &switchboard->transport);
    if (status == RT_OK)
        status = post_receive(switchboard);
    if (status == RT_OK)
        *opened = switchboard;
    else
        mc_switchboard_close(switchboard);
    return mc_from_transport(status);
}

void mc_switchboard_close(mc_switchboard *switchboard) {
    rt_close(switchboard->transport); /* which retires every packet under way */
    free_remotes(&switchboard->remotes, false);
    RT_EACH(at, &switchboard->spare) {
        free(RT_CONTAINER(at, mc_packet, node));
    }
    mc_last_words_free(switchboard);
    pthread_mutex_destroy(&switchboard->lock);
    free(switchboard);
}
