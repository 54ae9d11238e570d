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

rt_status rt_shm_fail_gone(const shm_endpoint *self) {
    char process[32] = "";
    if (self->pid)
        snprintf(process, sizeof process, " (process %d)", self->pid);
    return rt_fail(RT_PEER_FAILED, "peer %016" PRIx64 "%s has exited or closed its transport",
                   self->endpoint->peer.id, process);
}

static rt_request *first_query(const shm_endpoint *self) {
    return rt_list_empty(&self->queries) ? NULL
                                         : RT_CONTAINER(self->queries.next, rt_request, queue);
}

static void process_ended(rt_watch *process, uint32_t events) {
    (void)events;
    shm_endpoint *self = RT_CONTAINER(process, shm_endpoint, process);
    if (self->arena) /* until the handshake, the id is only what the address claims */
        rt_shm_sender_died(self->listener, self->endpoint->peer.id);
    rt_endpoint_break(self->endpoint, rt_shm_fail_gone(self));
}

/* The socket's hang-up is not enough: a process cloned from the peer may hold it open. The answer
 * to our hello comes later, and so proves that the pid was still the peer's. */
static rt_status watch_process(shm_endpoint *self) {
    self->pid = rt_local_pid(self->socket.fd);
    if (self->pid == 0 || self->pid == getpid())
        return RT_OK;
    self->process.fd = rt_pidfd_open(self->pid);
    if (self->process.fd >= 0)
        return rt_watch_add(self->listener->transport, &self->process, EPOLLIN);
    if (errno == ESRCH)
        return rt_shm_fail_gone(self);
    if (errno == EMFILE || errno == ENFILE || errno == ENOMEM)
        return rt_fail_errno(errno, "cannot watch process %d", self->pid);
    return RT_OK; /* an old kernel, or a seccomp filter */
}

static rt_status open_socket(shm_endpoint *self) {
    rt_status status = rt_local_connect(self->socket_name, SOCK_SEQPACKET, &self->socket.fd);
    if (status == RT_PEER_FAILED)
        return rt_fail(status, "nothing listens: the peer has exited or closed its transport, or "
                               "is on another host");
    if (status == RT_OK)
        status = rt_watch_add(self->listener->transport, &self->socket, EPOLLIN);
    return status == RT_OK ? watch_process(self) : status;
}

static rt_status send_query(shm_endpoint *self, const rt_request *request) {
    shm_packet packet = {.kind = SHM_HELLO};
    if (request->operation == RT_OP_CONNECT) {
        packet.hello.listener = self->endpoint->peer;
        packet.hello.sender = rt_transport_identity(self->listener->transport)->id;
    } else {
        packet.kind = SHM_SEGMENT;
        packet.segment_id = ((const shm_segment_query *)request->argument)->id;
    }
    int error = rt_shm_send(self->socket.fd, packet, -1);
    if (error == EPIPE || error == ECONNRESET)
        return rt_shm_fail_gone(self);
    if (rt_socket_may_retry(error))
        return RT_PENDING;
    return error ? rt_fail_errno(error, "cannot write to the peer's socket") : RT_OK;
}

static void ask_later(shm_endpoint *self) {
    rt_timer_set(self->listener->transport, &self->retry, rt_deadline(RETRY_SECONDS));
}

static void ask_next(shm_endpoint *self) {
    rt_request *request = first_query(self);
    if (!request || self->awaits_answer)
        return;
    rt_status status = self->socket.fd < 0 ? open_socket(self) : RT_OK;
    if (status == RT_OK)
        status = send_query(self, request);
    if (status == RT_OK)
        self->awaits_answer = true;
    else if (status == RT_PENDING)
        ask_later(self);
    else
        rt_endpoint_break(self->endpoint, status);
}

static void ask_again(rt_timer *retry) {
    ask_next(RT_CONTAINER(retry, shm_endpoint, retry));
}

void rt_shm_ask(shm_endpoint *self, rt_request *request) {
    rt_list_append(&self->queries, &request->queue);
    ask_next(self);
}

static rt_status accept_welcome(shm_endpoint *self, const shm_packet *packet, int *fd) {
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
static void handle_answer(shm_endpoint *self, const shm_packet *packet, int *fd) {
    self->awaits_answer = false;
    if (packet->status == RT_PENDING) {
        ask_later(self);
        return;
    }
    rt_request *request = first_query(self);
    if (!request)
        return;
    const shm_segment_query *query = request->argument;
    if (request->operation == RT_OP_CONNECT)
        rt_complete(request, accept_welcome(self, packet, fd));
    else if (packet->kind == SHM_SEGMENT && packet->segment_id == query->id)
        rt_complete(request, accept_segment(query, packet, *fd));
    ask_next(self);
}

static void socket_ready(rt_watch *socket, uint32_t events) {
    (void)events;
    shm_endpoint *self = RT_CONTAINER(socket, shm_endpoint, socket);
    for (int i = 0; i < SHM_PACKET_BATCH && self->endpoint->status == RT_OK; i++) {
        shm_packet packet;
        int fd;
        rt_status status = rt_shm_receive(socket->fd, &packet, &fd);
        if (status == RT_PENDING)
            break;
        if (status == RT_PEER_FAILED)
            rt_endpoint_break(self->endpoint, rt_shm_fail_gone(self));
        else if (status != RT_OK)
            rt_endpoint_break(self->endpoint, status == RT_INVALID_ARGUMENT ? RT_MISMATCH : status);
        else if (packet.kind != SHM_DOORBELL)
            handle_answer(self, &packet, &fd);
        rt_descriptor_close(&fd);
    }
    if (self->channel && self->endpoint->status == RT_OK)
        rt_shm_sender_pump(self);
}

void rt_shm_connect(void *listener, rt_request *request, const char *section) {
    if (strlen(section) != SHM_SECTION_LENGTH ||
        strspn(section, "0123456789abcdef") != SHM_SECTION_LENGTH) {
        rt_complete(request, rt_fail(RT_INVALID_ARGUMENT, "the address is damaged or cut short"));
        return;
    }
    shm_endpoint *self = request->endpoint->state = malloc(sizeof *self);
    if (!self) {
        rt_complete(request, rt_fail(RT_OUT_OF_MEMORY, "no memory for an endpoint"));
        return;
    }
    bool is_off = rt_transport_settings(request->transport)->single_copy == RT_SWITCH_OFF;
    *self = (shm_endpoint){.refused = {is_off, is_off},
                           .mapping.fd = -1,
                           .endpoint = request->endpoint,
                           .listener = listener,
                           .socket = {-1, socket_ready},
                           .process = {-1, process_ended},
                           .retry.fire = ask_again};
    snprintf(self->socket_name, sizeof self->socket_name, SHM_SOCKET_PREFIX "%s", section);
    rt_list_init(&self->queries);
    rt_list_init(&self->retry.node);
    rt_list_init(&self->busy_node);
    rt_list_init(&self->relays);
    for (int kind = 0; kind < RT_KINDS; kind++)
        rt_list_init(&self->queues[kind]);
    rt_shm_ask(self, request);
}

/* The socket stays open: its closing tells the peer that none of our threads is still writing. */
void rt_shm_halt(rt_endpoint *endpoint) {
    shm_endpoint *self = endpoint->state;
    if (!self)
        return;
    rt_watch_remove(endpoint->transport, &self->socket);
    rt_watch_close(endpoint->transport, &self->process);
    rt_list_remove(&self->retry.node);
    rt_list_remove(&self->busy_node);
    if (self->channel) {
        self->channel->sender_left = true;
        shm_ring_doorbell(self->socket.fd);
    }
}

void rt_shm_disconnect(rt_endpoint *endpoint) {
    shm_endpoint *self = endpoint->state;
    if (!self)
        return;
    if (self->socket.fd >= 0)
        shutdown(self->socket.fd, SHUT_RDWR);
    rt_descriptor_close(&self->socket.fd);
    rt_segment_close(self->segment);
    rt_arena_release(&self->mapping);
    free(self);
}
