/* Accepting peers, and answering their packets. */
#include "shm.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#define ACCEPT_PAUSE_SECONDS 0.02

/* Shutting down reaches the peer even if some process that was cloned without fork()'s handlers
 * still holds the socket. */
static void close_socket(shm_listener *listener, rt_watch *socket) {
    if (socket->fd >= 0)
        shutdown(socket->fd, SHUT_RDWR);
    rt_watch_close(listener->transport, socket);
}

void rt_shm_link_destroy(shm_link *link) {
    close_socket(link->listener, &link->socket);
    for (int kind = 0; kind < RT_KINDS; kind++)
        rt_match_remove(&link->heads[kind].envelope);
    rt_list_remove(&link->handshake_timer.node);
    rt_list_remove(&link->active_node);
    rt_list_remove(&link->node);
    rt_segment_close(link->segment);
    free(link);
}

/* Acts on the link's new state, which may destroy it. */
static void update(shm_link *link) {
    if (link->channel)
        rt_shm_receiver_pump(link);
    else if (link->socket.fd < 0)
        rt_shm_link_destroy(link);
}

/* Returns the status that was sent, or why none was. */
static rt_status answer(shm_link *link, shm_packet packet, int fd) {
    int error = rt_shm_send(link->socket.fd, packet, fd);
    /* A passing shortage: this user has too many descriptors in flight, or the kernel too little
     * memory. */
    if (error == ETOOMANYREFS || rt_socket_lacks_memory(error)) {
        packet.status = RT_PENDING;
        error = rt_shm_send(link->socket.fd, packet, -1);
    }
    /* A peer that has left may still have packets to be read. */
    if (error && error != EPIPE && error != ECONNRESET)
        return rt_fail_errno(error, "cannot answer the peer");
    return (rt_status)packet.status;
}

static rt_status handle_hello(shm_link *link, const shm_packet *hello) {
    if (!rt_transport_authenticates(link->listener->transport, &hello->hello.listener) ||
        hello->hello.sender == 0) {
        answer(link, (shm_packet){.kind = SHM_HELLO, .status = RT_ACCESS_DENIED}, -1);
        return rt_fail(RT_ACCESS_DENIED, "the peer does not know the address's secret");
    }
    rt_arena *arena;
    rt_status status = rt_arena_own(&arena);
    if (status != RT_OK)
        return status;
    link->pin_tag = rt_shm_new_pin_tag(rt_local_pid(link->socket.fd));
    shm_packet welcome = {.kind = SHM_HELLO,
                          .welcome = {rt_shm_nonce, (uintptr_t)&rt_shm_nonce, link->pin_tag}};
    status = answer(link, welcome, arena->fd);
    if (status == RT_OK) {
        link->sender = hello->hello.sender;
        rt_list_remove(&link->handshake_timer.node);
    }
    return status == RT_PENDING ? RT_OK : status;
}

static rt_status send_segment(shm_link *link, uint64_t id) {
    int fd = rt_segment_acquire_fd(id);
    shm_packet packet = {
        .kind = SHM_SEGMENT, .status = fd < 0 ? RT_ACCESS_DENIED : RT_OK, .segment_id = id};
    rt_status status = answer(link, packet, fd);
    rt_segment_release_fd();
    return status == RT_PENDING || status == RT_ACCESS_DENIED ? RT_OK : status;
}

static rt_status adopt_channel(shm_link *link, uint64_t id, int fd) {
    rt_status status = rt_segment_adopt(id, fd, &link->segment);
    if (status != RT_OK)
        return status;
    if (rt_segment_bytes(link->segment) != sizeof(shm_channel))
        return rt_fail(RT_INVALID_ARGUMENT, "the peer's channel has the wrong size");
    link->channel = rt_segment_data(link->segment);
    rt_list_append(&link->listener->active_links, &link->active_node);
    return RT_OK;
}

static rt_status handle(shm_link *link, const shm_packet *packet, int fd) {
    if (!link->sender && packet->kind == SHM_HELLO)
        return handle_hello(link, packet);
    if (link->sender && packet->kind == SHM_SEGMENT)
        return send_segment(link, packet->segment_id);
    if (link->sender && packet->kind == SHM_CHANNEL && fd >= 0 && !link->segment)
        return adopt_channel(link, packet->segment_id, fd);
    if (link->sender && packet->kind == SHM_DOORBELL)
        return RT_OK;
    return rt_fail(RT_INVALID_ARGUMENT, "the peer sent a packet of kind %u out of turn",
                   packet->kind);
}

/* An endpoint keeps its socket for as long as any of its threads can be writing. */
static void hang_up(shm_link *link) {
    if (link->sender)
        rt_shm_clear_pins(link->pin_tag);
    close_socket(link->listener, &link->socket);
}

/* Returns whether there may be more. */
static bool read_packet(shm_link *link) {
    if (link->socket.fd < 0)
        return false;
    shm_packet packet;
    int fd;
    rt_status status = rt_shm_receive(link->socket.fd, &packet, &fd);
    if (status == RT_OK)
        status = handle(link, &packet, fd);
    rt_descriptor_close(&fd);
    if (status == RT_PEER_FAILED) {
        hang_up(link);
    } else if (status != RT_OK && status != RT_PENDING) {
        rt_log(link->sender ? RT_LOG_ERROR : RT_LOG_INFO, "dropped process %d: %s",
               rt_local_pid(link->socket.fd), rt_last_error());
        if (status == RT_MISMATCH) /* any packet tells it our version */
            rt_shm_send(link->socket.fd, (shm_packet){.kind = SHM_HELLO, .status = status}, -1);
        close_socket(link->listener, &link->socket);
    }
    return status == RT_OK;
}

static void link_ready(rt_watch *socket, uint32_t events) {
    (void)events;
    shm_link *link = RT_CONTAINER(socket, shm_link, socket);
    for (int i = 0; i < SHM_PACKET_BATCH && read_packet(link); i++)
        continue;
    update(link);
}

static void catch_up(shm_listener *listener, uint64_t sender, bool has_died) {
    RT_EACH(node, &listener->links) {
        shm_link *link = RT_CONTAINER(node, shm_link, node);
        if (link->sender != sender)
            continue;
        while (!link->channel && read_packet(link))
            continue;
        if (has_died)
            hang_up(link);
        update(link);
    }
}

/* All messages are in a channel already, but the channel's descriptor may still be unread in the
 * socket. */
bool rt_shm_flush(void *listener, uint64_t sender) {
    catch_up(listener, sender, false);
    return false;
}

void rt_shm_sender_died(shm_listener *listener, uint64_t sender) {
    catch_up(listener, sender, true);
}

static void on_handshake_timeout(rt_timer *handshake_timer) {
    rt_shm_link_destroy(RT_CONTAINER(handshake_timer, shm_link, handshake_timer));
}

static rt_status add_link(shm_listener *listener, int fd) {
    shm_link *link = malloc(sizeof *link);
    if (!link) {
        rt_socket_close(fd);
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a connection");
    }
    *link = (shm_link){.listener = listener,
                       .socket = {fd, link_ready},
                       .handshake_timer.fire = on_handshake_timeout};
    for (rt_kind kind = 0; kind < RT_KINDS; kind++) {
        link->heads[kind] =
            (struct shm_envelope){{.provider = &rt_shm_provider, .kind = kind}, link};
        rt_list_init(&link->heads[kind].envelope.node);
    }
    rt_list_init(&link->active_node);
    rt_list_init(&link->handshake_timer.node);
    rt_list_append(&listener->links, &link->node);
    rt_timer_set(listener->transport, &link->handshake_timer,
                 rt_deadline(rt_transport_settings(listener->transport)->timeout));
    rt_status status = rt_watch_add(listener->transport, &link->socket, EPOLLIN);
    if (status != RT_OK)
        rt_shm_link_destroy(link);
    return status;
}

static void resume_accepting(rt_timer *resume) {
    shm_listener *listener = RT_CONTAINER(resume, shm_listener, resume);
    rt_watch_change(listener->transport, &listener->socket, EPOLLIN);
}

static void accept_peers(rt_watch *socket, uint32_t events) {
    (void)events;
    shm_listener *listener = RT_CONTAINER(socket, shm_listener, socket);
    rt_status status = RT_OK;
    for (int i = 0; i < SHM_PACKET_BATCH && status == RT_OK; i++) {
        int fd;
        status = rt_local_accept(socket->fd, &fd);
        if (status == RT_OK)
            status = add_link(listener, fd);
    }
    if (status == RT_OK || status == RT_PENDING)
        return;
    /* The socket stays readable, so trying again at once would spin. */
    if (!listener->warned)
        rt_log(RT_LOG_WARN, "%s", rt_last_error());
    listener->warned = true;
    rt_watch_change(listener->transport, socket, 0);
    rt_timer_set(listener->transport, &listener->resume, rt_deadline(ACCEPT_PAUSE_SECONDS));
}

rt_status rt_shm_listen(rt_transport *transport, char section[RT_SECTION_BYTES], void **listener) {
    shm_listener *made = malloc(sizeof *made);
    if (!made)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a listener");
    *made = (shm_listener){
        .transport = transport, .socket = {-1, accept_peers}, .resume.fire = resume_accepting};
    rt_list_init(&made->resume.node);
    rt_list_init(&made->links);
    rt_list_init(&made->active_links);
    rt_list_init(&made->busy_endpoints);

    char name[sizeof SHM_SOCKET_PREFIX + SHM_SECTION_LENGTH];
    uint64_t id = rt_transport_identity(transport)->id;
    snprintf(section, RT_SECTION_BYTES, "%016" PRIx64, id);
    snprintf(name, sizeof name, SHM_SOCKET_PREFIX "%016" PRIx64, id);
    rt_arena *arena; /* made now, so that a failure is reported here and not to a peer */
    rt_status status = rt_arena_own(&arena);
    if (status == RT_OK)
        status = rt_shm_make_nonce();
    if (status == RT_OK)
        status = rt_local_listen(name, SOCK_SEQPACKET, &made->socket.fd);
    if (status == RT_OK)
        status = rt_watch_add(transport, &made->socket, EPOLLIN);
    if (status == RT_OK)
        *listener = made;
    else
        rt_shm_close(made);
    return status;
}

void rt_shm_close(void *listener) {
    shm_listener *self = listener;
    close_socket(self, &self->socket);
    RT_EACH(node, &self->links) {
        rt_shm_link_destroy(RT_CONTAINER(node, shm_link, node));
    }
    rt_list_remove(&self->resume.node);
    free(self);
}
