/* Bytes into a socket, and out of it. A large payload goes straight to its place. */
#include "tcp.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>

#define TURN_BYTES ((size_t)2 << 20) /* read from one link before others have their turn */

/* A corked socket holds back the end of a batch, to fill its packet from the next. */
static void uncork(tcp_link *link) {
    if (link->is_corked)
        setsockopt(link->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    link->is_corked = false;
}

size_t rt_tcp_send(rt_connection *connection, const struct iovec *runs, size_t count,
                   unsigned flags) {
    tcp_link *link = connection->state;
    if (count == 0 || link->error) {
        uncork(link);
        return 0;
    }
    link->is_corked = flags & RT_SEND_MORE;
    int how = MSG_NOSIGNAL | (link->is_corked ? MSG_MORE : 0);
    struct msghdr message = {.msg_iov = (struct iovec *)runs, .msg_iovlen = count};
    ssize_t sent = count == 1 ? send(link->fd, runs->iov_base, runs->iov_len, how)
                              : sendmsg(link->fd, &message, how);
    /* The input ends the link, once it has read what the peer left. */
    if (sent < 0 && !rt_socket_may_retry(errno)) {
        link->error = errno;
        shutdown(link->fd, SHUT_RDWR);
    }
    size_t wanted = 0;
    for (size_t i = 0; i < count; i++)
        wanted += runs[i].iov_len;
    link->is_blocked = !link->error && sent != (ssize_t)wanted;
    if (link->is_blocked && rt_list_empty(&link->blocked_node))
        rt_list_append(&link->listener->blocked_links, &link->blocked_node);
    return sent > 0 ? (size_t)sent : 0;
}

static rt_status explain_end(int error) {
    char reason[128];
    if (error == 0 || error == ECONNRESET || error == EPIPE)
        return rt_fail(RT_PEER_FAILED, "it has exited, or closed its transport");
    if (error == EFAULT || error == ENOMEM)
        return rt_fail_errno(error, "cannot move a payload");
    return rt_fail(RT_PEER_FAILED,
                   "its host is down or cut off (%s; MESHCOMMS_LINK_TIMEOUT limits the wait)",
                   strerror_r(error, reason, sizeof reason));
}

/* Adds what it read to `total`, and returns whether there may be more. */
static bool read_once(tcp_link *link, size_t *total) {
    rt_connection *connection = link->connection;
    uint8_t *buffer = link->listener->input;
    size_t count = 0, in_place = 0;
    struct iovec *runs = rt_input_begin(connection, &count);
    size_t room = rt_input_lookahead(connection);
    room = room < TCP_INPUT_BYTES ? room : TCP_INPUT_BYTES;
    for (size_t i = 0; i < count; i++)
        in_place += runs[i].iov_len;
    if (runs)
        runs[count] = (struct iovec){buffer, room};
    ssize_t got =
        runs ? recvmsg(link->fd, &(struct msghdr){.msg_iov = runs, .msg_iovlen = count + 1}, 0)
             : recv(link->fd, buffer, room, 0);
    int error = got < 0 ? errno : 0;
    size_t bytes = got > 0 ? (size_t)got : 0;
    if (runs)
        rt_input_end(connection, bytes < in_place ? bytes : in_place);
    if (bytes > in_place)
        rt_connection_input(connection, buffer, bytes - in_place, false);
    if (got <= 0 && !rt_socket_may_retry(error))
        rt_connection_fail(connection, explain_end(link->error ? link->error : error));
    *total += bytes;
    return !rt_input_should_pause(connection) && room > 0 && bytes == in_place + room;
}

bool rt_tcp_receive(tcp_link *link) {
    size_t total = 0;
    while (read_once(link, &total) && total < TURN_BYTES)
        continue;
    link->listener->has_served |= link->connection->has_served;
    link->connection->has_served = false;
    return total > 0;
}
