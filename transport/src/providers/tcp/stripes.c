/* Striping a stream over several sockets, for clouds that cap the rate of each flow.
 *
 * A byte's position in the stream says which socket carries it, so stripes need no heads. The
 * stream's beginning stays on the first socket, and the client opens the others on the way there.
 * So a connection that carries little costs one socket. */
#include "tcp.h"

#include "base/descriptor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#define OPEN_AT ((uint64_t)2 << 20)
#define STRIPE_FROM ((uint64_t)16 << 20) /* further on than a socket's buffers reach */
#define STRIPE_BYTES ((size_t)256 << 10)

/* The low bits of a handshake's private data hold the number of sockets less one, or a further
 * socket's index. The rest is random, and names the connection. */
#define INDEX_MASK ((uint64_t)TCP_MAX_SOCKETS - 1)

typedef struct tcp_attempt {
    rt_watch socket;
    tcp_link *link;
    bool has_sent_hello;
    rt_handshake_reader reader;
} tcp_attempt;

/* By the PCI vendor of the NIC that peers try first. */
static unsigned sockets_for_this_host(const rt_settings *settings) {
    rt_net_addresses own;
    char name[IF_NAMESIZE], path[64], vendor[8] = "";
    if (rt_net_choose(settings, &own) != RT_OK || !rt_net_find_interface(own.at, 0, name))
        return 1;
    snprintf(path, sizeof path, "/sys/class/net/%s/device/vendor", name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 1;
    bool is_known = fgets(vendor, sizeof "0x0000", file);
    fclose(file);
    if (is_known && strcmp(vendor, "0x1d0f") == 0) /* Amazon */
        return 16;
    return is_known && strcmp(vendor, "0x1ae0") == 0 ? 4 : 1; /* Google */
}

rt_status rt_tcp_connect(rt_connection *connection, const char *section) {
    tcp_listener *listener = connection->listener;
    const rt_settings *settings = rt_transport_settings(listener->transport);
    if (!listener->sockets_wanted)
        listener->sockets_wanted = settings->tcp_sockets ? (unsigned)settings->tcp_sockets
                                                         : sockets_for_this_host(settings);
    uint64_t name = 0;
    rt_status status = listener->sockets_wanted > 1 ? rt_random(&name, sizeof name) : RT_OK;
    connection->private_data = (name & ~INDEX_MASK) | (listener->sockets_wanted - 1);
    return status == RT_OK ? rt_cm_connect(connection, section) : status;
}

unsigned rt_tcp_socket_count(const rt_connection *connection) {
    return 1 + (unsigned)(connection->private_data & INDEX_MASK);
}

tcp_socket *rt_tcp_socket_at(tcp_link *link, uint64_t position, size_t *bytes) {
    if (link->socket_count == 1 || position < STRIPE_FROM) {
        *bytes = link->socket_count == 1 ? SIZE_MAX : STRIPE_FROM - position;
        return link->sockets;
    }
    *bytes = STRIPE_BYTES - position % STRIPE_BYTES;
    return &link->sockets[position / STRIPE_BYTES % link->socket_count];
}

rt_status rt_tcp_add_socket(void *state, uint64_t private_data, int fd) {
    unsigned index = (unsigned)(private_data & INDEX_MASK);
    RT_EACH(node, &((tcp_listener *)state)->links) {
        tcp_link *link = RT_CONTAINER(node, tcp_link, node);
        if (!link->connection->is_client && index < link->socket_count &&
            (link->connection->private_data ^ private_data) <= INDEX_MASK &&
            link->sockets[index].fd < 0)
            return rt_tcp_link_adopt(link, index, fd);
    }
    return rt_fail(RT_PEER_FAILED, "its socket belongs to no connection");
}

static rt_status advance(tcp_attempt *attempt) {
    tcp_link *link = attempt->link;
    const rt_connection *connection = link->connection;
    unsigned index = (unsigned)(attempt - link->attempts);
    rt_handshake handshake = {.provider = RT_PROVIDER_TCP,
                              .listener = connection->peer,
                              .sender = rt_transport_identity(connection->transport)->id,
                              .proof = RT_FURTHER_SOCKET,
                              .private_data = (connection->private_data & ~INDEX_MASK) | index};
    if (!attempt->has_sent_hello) {
        attempt->has_sent_hello = true;
        rt_watch_change(connection->transport, &attempt->socket, EPOLLIN);
        rt_status status = rt_handshake_send(attempt->socket.fd, &handshake);
        return status == RT_OK ? RT_PENDING : status;
    }
    rt_status status = rt_handshake_receive(attempt->socket.fd, &attempt->reader, &handshake);
    if (status != RT_OK)
        return status;
    if (handshake.status != RT_OK)
        return rt_fail(RT_PEER_FAILED, "the peer refused it");
    rt_watch_remove(connection->transport, &attempt->socket);
    return rt_tcp_link_adopt(link, index, attempt->socket.fd);
}

bool rt_tcp_awaits_answer(const tcp_link *link, const tcp_socket *socket) {
    const tcp_attempt *attempt = link->attempts ? &link->attempts[socket - link->sockets] : NULL;
    return attempt && attempt->has_sent_hello && attempt->socket.fd >= 0;
}

static bool is_stuck_at(tcp_link *link, uint64_t position) {
    size_t bytes;
    const tcp_socket *socket = rt_tcp_socket_at(link, position, &bytes);
    return socket->fd < 0 && !rt_tcp_awaits_answer(link, socket);
}

static void fail_if_stuck(tcp_link *link) {
    if (link->stripe_failure != RT_OK &&
        (is_stuck_at(link, link->sent) || is_stuck_at(link, link->received)))
        rt_connection_fail(
            link->connection,
            rt_fail(link->stripe_failure,
                    "a further socket could not be opened (check `ulimit -n`, or set "
                    "MESHCOMMS_TCP_SOCKETS=1)"));
}

/* The link goes on, since its peer may only have exited, with messages yet to be read. */
static void give_up(tcp_attempt *attempt, rt_status status) {
    tcp_link *link = attempt->link;
    rt_log(RT_LOG_INFO, "cannot open a further socket: %s", rt_last_error());
    rt_watch_close(link->connection->transport, &attempt->socket);
    link->stripe_failure = status;
    fail_if_stuck(link);
}

static void attempt_ready(rt_watch *socket, uint32_t events) {
    (void)events;
    tcp_attempt *attempt = RT_CONTAINER(socket, tcp_attempt, socket);
    rt_status status = advance(attempt);
    if (status == RT_OK)
        socket->fd = -1;
    else if (status != RT_PENDING)
        give_up(attempt, status);
}

static void open_sockets(tcp_link *link) {
    rt_net_address peer;
    link->attempts = calloc(link->socket_count, sizeof *link->attempts);
    if (!link->attempts) {
        link->stripe_failure = RT_OUT_OF_MEMORY;
        return;
    }
    int error = getpeername(link->sockets->fd, &peer.any, &(socklen_t){sizeof peer}) ? errno : 0;
    for (unsigned i = 1; i < link->socket_count; i++) {
        tcp_attempt *attempt = &link->attempts[i];
        *attempt = (tcp_attempt){.socket = {-1, attempt_ready}, .link = link};
        error = error ? error : rt_net_connect(&peer, &attempt->socket.fd);
        rt_status status =
            error ? rt_fail_errno(error, "cannot connect")
                  : rt_watch_add(link->connection->transport, &attempt->socket, EPOLLOUT);
        if (status != RT_OK)
            give_up(attempt, error == ENOTCONN || error == ECONNREFUSED ? RT_PEER_FAILED : status);
    }
}

void rt_tcp_stripes_advance(tcp_link *link) {
    if (link->socket_count == 1)
        return;
    if (link->connection->is_client && !link->attempts && link->stripe_failure == RT_OK &&
        (link->sent >= OPEN_AT || link->received >= OPEN_AT))
        open_sockets(link);
    fail_if_stuck(link);
    rt_tcp_watch(link);
}

void rt_tcp_attempts_cancel(tcp_link *link) {
    for (unsigned i = 1; link->attempts && i < link->socket_count; i++)
        rt_watch_close(link->connection->transport, &link->attempts[i].socket);
    free(link->attempts);
}
