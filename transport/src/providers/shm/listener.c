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
    close_socket(link->stream.listener, &link->stream.socket);
    rt_shm_stream_close(&link->stream);
    rt_list_remove(&link->handshake_timer.node);
    rt_list_remove(&link->node);
    free(link);
}

/* Returns the status that was sent, or why none was. */
static rt_status answer(shm_link *link, shm_packet packet, int fd) {
    int error = rt_shm_send(link->stream.socket.fd, packet, fd);
    /* A passing shortage: this user has too many descriptors in flight, or the kernel too little
     * memory. */
    if (error == ETOOMANYREFS || rt_socket_lacks_memory(error)) {
        packet.status = RT_PENDING;
        error = rt_shm_send(link->stream.socket.fd, packet, -1);
    }
    /* A peer that has left may still have packets to be read. */
    if (error && error != EPIPE && error != ECONNRESET)
        return rt_fail_errno(error, "cannot answer the peer");
    return (rt_status)packet.status;
}

static rt_status handle_hello(shm_link *link, const shm_packet *hello) {
    if (!rt_transport_authenticates(link->stream.listener->transport, &hello->hello.listener) ||
        hello->hello.sender == 0) {
        answer(link, (shm_packet){.kind = SHM_HELLO, .status = RT_ACCESS_DENIED}, -1);
        return rt_fail(RT_ACCESS_DENIED, "the peer does not know the address's secret");
    }
    rt_arena *arena;
    rt_connection *connection = NULL;
    rt_status status = rt_arena_own(&arena);
    /* Before the welcome, since a peer that has had one takes a closed socket for a death. */
    if (status == RT_OK)
        status = rt_connection_accept(link->stream.listener->transport, RT_PROVIDER_SHM,
                                      hello->hello.sender, 0, &connection);
    if (!connection)
        return status;
    link->pin_tag = rt_shm_new_pin_tag(rt_local_pid(link->stream.socket.fd));
    shm_packet welcome = {.kind = SHM_HELLO,
                          .welcome = {rt_shm_nonce, (uintptr_t)&rt_shm_nonce, link->pin_tag}};
    status = answer(link, welcome, arena->fd);
    if (status != RT_OK) {
        rt_connection_fail(connection, RT_ABORTED);
        return status == RT_PENDING ? RT_OK : status;
    }
    connection->state = link;
    link->stream.connection = connection;
    rt_list_remove(&link->handshake_timer.node);
    rt_connection_ready(connection);
    return RT_OK;
}

static rt_status send_segment(shm_link *link, uint64_t id) {
    int fd = rt_segment_acquire_fd(id);
    shm_packet packet = {
        .kind = SHM_SEGMENT, .status = fd < 0 ? RT_ACCESS_DENIED : RT_OK, .segment_id = id};
    rt_status status = answer(link, packet, fd);
    rt_segment_release_fd();
    return status == RT_PENDING || status == RT_ACCESS_DENIED ? RT_OK : status;
}

static rt_status adopt_rings(shm_link *link, uint64_t id, int fd) {
    rt_segment *segment;
    rt_status status = rt_segment_adopt(id, fd, &segment);
    if (status != RT_OK)
        return status;
    if (rt_segment_bytes(segment) != SHM_RINGS_BYTES) {
        rt_segment_close(segment);
        return rt_fail(RT_INVALID_ARGUMENT, "the peer's rings have the wrong size");
    }
    rt_shm_stream_attach(&link->stream, segment);
    return RT_OK;
}

static rt_status handle(shm_link *link, const shm_packet *packet, int fd) {
    bool is_admitted = link->stream.connection != NULL;
    if (!is_admitted && packet->kind == SHM_HELLO)
        return handle_hello(link, packet);
    if (is_admitted && packet->kind == SHM_SEGMENT)
        return send_segment(link, packet->segment_id);
    if (is_admitted && packet->kind == SHM_RINGS && fd >= 0 && !link->stream.segment)
        return adopt_rings(link, packet->segment_id, fd);
    if (is_admitted && packet->kind == SHM_DOORBELL)
        return RT_OK;
    return rt_fail(RT_INVALID_ARGUMENT, "the peer sent a packet of kind %u out of turn",
                   packet->kind);
}

/* RT_PENDING if there is no packet. After an error, the link may have been freed. */
static rt_status read_packet(shm_link *link) {
    int socket = link->stream.socket.fd, fd;
    shm_packet packet;
    rt_status status = rt_shm_receive(socket, &packet, &fd);
    if (status == RT_OK)
        status = handle(link, &packet, fd);
    rt_descriptor_close(&fd);
    if (status == RT_OK || status == RT_PENDING)
        return status;
    rt_connection *connection = link->stream.connection;
    /* The peer sees only a closed socket, so a shortage here must show in the log. */
    if (status != RT_PEER_FAILED)
        rt_log(connection || rt_is_shortage(status) ? RT_LOG_ERROR : RT_LOG_INFO,
               "dropped process %d: %s", rt_local_pid(socket), rt_last_error());
    if (status == RT_MISMATCH) /* any packet tells it our version */
        rt_shm_send(socket, (shm_packet){.kind = SHM_HELLO, .status = status}, -1);
    /* A client keeps its socket for as long as any of its threads can be writing. */
    if (connection && status == RT_PEER_FAILED)
        rt_shm_clear_pins(link->pin_tag);
    if (connection)
        rt_shm_stream_end(&link->stream);
    else
        rt_shm_link_destroy(link);
    return status;
}

static void link_ready(rt_watch *socket, uint32_t events) {
    (void)events;
    shm_link *link = RT_CONTAINER(socket, shm_link, stream.socket);
    rt_status status = RT_OK;
    for (int i = 0; i < SHM_PACKET_BATCH && status == RT_OK; i++)
        status = read_packet(link);
    if (status == RT_OK || status == RT_PENDING)
        rt_shm_stream_poll(&link->stream, false);
}

/* All its messages are in a ring already, but that ring's descriptor may still be unread. */
void rt_shm_sender_died(shm_listener *listener, uint64_t sender) {
    RT_EACH(node, &listener->links) {
        shm_link *link = RT_CONTAINER(node, shm_link, node);
        if (!link->stream.connection || link->stream.connection->peer.id != sender)
            continue;
        rt_shm_clear_pins(link->pin_tag);
        rt_status status = RT_OK;
        while (status == RT_OK && !link->stream.segment)
            status = read_packet(link);
        if (status == RT_OK || status == RT_PENDING)
            rt_shm_stream_end(&link->stream);
    }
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
    *link = (shm_link){.stream = {.listener = listener, .socket = {fd, link_ready}},
                       .handshake_timer.fire = on_handshake_timeout};
    rt_list_init(&link->handshake_timer.node);
    rt_list_append(&listener->links, &link->node);
    rt_timer_set(listener->transport, &link->handshake_timer,
                 rt_deadline(rt_transport_settings(listener->transport)->timeout));
    rt_status status = rt_watch_add(listener->transport, &link->stream.socket, EPOLLIN);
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
    rt_list_init(&made->streams);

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
