/* Connecting to a listener, asking it for segments, and noticing that its process has gone. */
#include "shm.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define RETRY_SECONDS 0.002

rt_status rt_shm_fail_gone(const shm_client *self) {
    const rt_connection *connection = self->stream.connection;
    return rt_fail(RT_PEER_FAILED, "peer %016" PRIx64 "%s has exited or closed its transport",
                   connection->peer.id, connection->where);
}

static rt_request *first_query(const shm_client *self) {
    return rt_list_empty(&self->queries) ? NULL
                                         : RT_CONTAINER(self->queries.next, rt_request, queue);
}

static void process_ended(rt_watch *process, uint32_t events) {
    (void)events;
    shm_client *self = RT_CONTAINER(process, shm_client, process);
    if (self->arena) /* until the handshake, the id is only what the address claims */
        rt_shm_sender_died(self->stream.listener, self->stream.connection->peer.id);
    rt_shm_stream_end(&self->stream);
}

/* The socket's hang-up is not enough: a process cloned from the peer may hold it open. The answer
 * to our hello comes later, and so proves that the pid was still the peer's. */
rt_status rt_shm_watch_process(shm_client *self) {
    rt_connection *connection = self->stream.connection;
    if (self->pid)
        snprintf(connection->where, sizeof connection->where, " (process %d)", self->pid);
    if (self->pid == 0 || self->pid == getpid())
        return RT_OK;
    self->process.fd = rt_pidfd_open(self->pid);
    if (self->process.fd >= 0)
        return rt_watch_add(self->stream.listener->transport, &self->process, EPOLLIN);
    if (errno == ESRCH)
        return rt_shm_fail_gone(self);
    if (errno == EMFILE || errno == ENFILE || errno == ENOMEM)
        return rt_fail_errno(errno, "cannot watch process %d", self->pid);
    return RT_OK; /* an old kernel, or a seccomp filter */
}

static rt_status open_socket(shm_client *self) {
    rt_status status = rt_local_connect(self->socket_name, SOCK_SEQPACKET, &self->stream.socket.fd);
    if (status == RT_PEER_FAILED)
        return rt_fail(status, "nothing listens: the peer has exited or closed its transport, or "
                               "is on another host");
    if (status == RT_OK)
        status = rt_watch_add(self->stream.listener->transport, &self->stream.socket, EPOLLIN);
    if (status != RT_OK)
        return status;
    self->pid = rt_local_pid(self->stream.socket.fd);
    return rt_shm_watch_process(self);
}

static rt_status send_query(shm_client *self, const rt_request *request) {
    shm_packet packet = {.kind = SHM_HELLO};
    const shm_segment_query *query = request ? request->argument : NULL;
    if (!query) {
        packet.hello.listener = self->stream.connection->peer;
        packet.hello.sender = rt_transport_identity(self->stream.listener->transport)->id;
    } else {
        packet.kind = SHM_SEGMENT;
        packet.segment_id = query->id;
    }
    int error = rt_shm_send(self->stream.socket.fd, packet, -1);
    if (error == EPIPE || error == ECONNRESET)
        return rt_shm_fail_gone(self);
    if (rt_socket_may_retry(error))
        return RT_PENDING;
    return error ? rt_fail_errno(error, "cannot write to the peer's socket") : RT_OK;
}

static void ask_later(shm_client *self) {
    rt_timer_set(self->stream.listener->transport, &self->retry, rt_deadline(RETRY_SECONDS));
}

static void ask_next(shm_client *self) {
    rt_request *request = first_query(self);
    if ((self->arena && !request) || self->awaits_answer)
        return;
    rt_status status = self->stream.socket.fd < 0 ? open_socket(self) : RT_OK;
    if (status == RT_OK)
        status = send_query(self, request);
    if (status == RT_OK)
        self->awaits_answer = true;
    else if (status == RT_PENDING)
        ask_later(self);
    else if (status == RT_PEER_FAILED && self->arena)
        rt_shm_stream_end(&self->stream);
    else
        rt_connection_fail(self->stream.connection, status);
}

static void ask_again(rt_timer *retry) {
    ask_next(RT_CONTAINER(retry, shm_client, retry));
}

void rt_shm_ask(rt_request *request) {
    shm_client *self = shm_client_of(request->endpoint);
    rt_list_append(&self->queries, &request->queue);
    ask_next(self);
}

static rt_status accept_welcome(shm_client *self, const shm_packet *packet, int *fd) {
    if (packet->status != RT_OK || *fd < 0)
        return rt_fail_secret_refused();
    self->nonce = packet->welcome.nonce;
    self->nonce_address = packet->welcome.nonce_address;
    self->pin_tag = packet->welcome.pin_tag;
    self->in_process = self->nonce == rt_shm_nonce;
    if (self->in_process)
        return rt_arena_own(&self->arena);
    self->arena = &self->mapping;
    self->mapping.fd = *fd;
    *fd = -1;
    return RT_OK;
}

static rt_status accept_segment(const shm_segment_query *query, const shm_packet *packet, int fd) {
    if (packet->status != RT_OK)
        return rt_fail(RT_ACCESS_DENIED,
                       "the peer offers no segment %016" PRIx64 ": it may have withdrawn it",
                       query->id);
    if (fd < 0)
        return rt_fail_errno(EMFILE, "cannot receive a segment from the peer");
    return rt_segment_adopt(query->id, fd, query->segment);
}

/* The request that asked may have timed out since, and another taken its place. */
static void handle_answer(shm_client *self, const shm_packet *packet, int *fd) {
    self->awaits_answer = false;
    if (packet->status == RT_PENDING) {
        ask_later(self);
        return;
    }
    if (!self->arena) {
        rt_status status = accept_welcome(self, packet, fd);
        if (status == RT_OK)
            rt_connection_ready(self->stream.connection);
        else
            rt_connection_fail(self->stream.connection, status);
        return;
    }
    rt_request *request = first_query(self);
    const shm_segment_query *query = request ? request->argument : NULL;
    if (query && packet->kind == SHM_SEGMENT && packet->segment_id == query->id)
        rt_complete(request, accept_segment(query, packet, *fd));
    ask_next(self);
}

static void socket_ready(rt_watch *socket, uint32_t events) {
    (void)events;
    shm_client *self = RT_CONTAINER(socket, shm_client, stream.socket);
    rt_connection *connection = self->stream.connection;
    for (int i = 0; i < SHM_PACKET_BATCH && connection->status == RT_OK; i++) {
        shm_packet packet;
        int fd;
        rt_status status = rt_shm_receive(socket->fd, &packet, &fd);
        if (status == RT_PENDING)
            break;
        if (status == RT_PEER_FAILED)
            rt_shm_stream_end(&self->stream);
        else if (status != RT_OK)
            rt_connection_fail(connection, status == RT_INVALID_ARGUMENT ? RT_MISMATCH : status);
        else if (packet.kind != SHM_DOORBELL)
            handle_answer(self, &packet, &fd);
        rt_descriptor_close(&fd);
    }
    rt_shm_stream_poll(&self->stream, false);
}

rt_status rt_shm_connect(rt_connection *connection, const char *section) {
    bool is_attached = strcmp(section, SHM_ATTACHED_SECTION) == 0;
    if (!is_attached && (strlen(section) != SHM_SECTION_LENGTH ||
                         strspn(section, "0123456789abcdef") != SHM_SECTION_LENGTH))
        return rt_fail(RT_INVALID_ARGUMENT, "the address is damaged or cut short");
    shm_client *self = connection->state = malloc(sizeof *self);
    if (!self)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a connection");
    bool is_off = rt_transport_settings(connection->transport)->single_copy == RT_SWITCH_OFF;
    *self = (shm_client){.stream = {.connection = connection,
                                    .listener = connection->listener,
                                    .socket = {-1, socket_ready}},
                         .refused = {is_off, is_off},
                         .mapping.fd = -1,
                         .process = {-1, process_ended},
                         .retry.fire = ask_again};
    snprintf(self->socket_name, sizeof self->socket_name, SHM_SOCKET_PREFIX "%s", section);
    rt_list_init(&self->queries);
    rt_list_init(&self->retry.node);
    if (is_attached)
        connection->is_ready = true;
    else
        ask_next(self);
    return RT_OK;
}

/* The socket stays open: its closing tells the peer that none of our threads is still writing. */
void rt_shm_client_halt(shm_client *self) {
    rt_transport *transport = self->stream.listener->transport;
    rt_watch_remove(transport, &self->stream.socket);
    rt_watch_close(transport, &self->process);
    rt_list_remove(&self->retry.node);
    rt_shm_stream_close(&self->stream);
}

void rt_shm_disconnect(rt_connection *connection) {
    shm_client *self = connection->is_client ? connection->state : NULL;
    if (!self)
        return;
    if (self->stream.socket.fd >= 0)
        shutdown(self->stream.socket.fd, SHUT_RDWR);
    rt_descriptor_close(&self->stream.socket.fd);
    rt_arena_release(&self->mapping);
    free(self);
}
