/* Bytes into a socket, and out of it. A large payload goes straight to its place. */
#include "tcp.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#define TURN_BYTES ((size_t)2 << 20) /* read from one link before others have their turn */

#define MAX_RUNS 1024 /* the kernel's limit, which no frame reaches */

static size_t total_of(const struct iovec *runs, size_t count) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += runs[i].iov_len;
    return total;
}

/* Moves the first `most` bytes of the runs. */
__attribute__((noinline)) static ssize_t move_part(int fd, const struct iovec *runs, size_t most,
                                                   bool sends) {
    struct iovec part[MAX_RUNS];
    struct msghdr message = {.msg_iov = part};
    for (size_t i = 0; most > 0; i++, message.msg_iovlen++) {
        part[i] = (struct iovec){runs[i].iov_base, runs[i].iov_len < most ? runs[i].iov_len : most};
        most -= part[i].iov_len;
    }
    return sends ? sendmsg(fd, &message, MSG_NOSIGNAL) : recvmsg(fd, &message, 0);
}

/* A corked socket holds back the end of a batch, to fill its packet from the next. */
static void uncork(tcp_link *link) {
    if (link->corked)
        setsockopt(link->corked->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    link->corked = NULL;
}

/* The input ends the link, once it has read what the peer left. */
static void stop_sending(tcp_link *link, int error) {
    link->error = error;
    TCP_EACH_SOCKET(next, link) {
        shutdown(next->fd, SHUT_RDWR);
    }
}

size_t rt_tcp_send(rt_connection *connection, const struct iovec *runs, size_t count,
                   unsigned flags) {
    tcp_link *link = connection->state;
    size_t wanted = total_of(runs, count), most;
    tcp_socket *socket = rt_tcp_socket_at(link, link->sent, &most);
    link->is_blocked = false;
    if (count == 0 || link->error || socket->fd < 0) {
        uncork(link);
        return 0;
    }
    rt_tcp_will_send(link, wanted);
    link->corked = flags & RT_SEND_MORE && wanted < most ? socket : NULL;
    int how = MSG_NOSIGNAL | (link->corked ? MSG_MORE : 0);
    struct msghdr message = {.msg_iov = (struct iovec *)runs, .msg_iovlen = count};
    ssize_t sent = wanted > most ? move_part(socket->fd, runs, most, true)
                   : count == 1  ? send(socket->fd, runs->iov_base, wanted, how)
                                 : sendmsg(socket->fd, &message, how);
    if (sent < 0 && !rt_socket_may_retry(errno))
        stop_sending(link, errno);
    link->listener->last_send = rt_now();
    size_t bytes = sent > 0 ? (size_t)sent : 0;
    link->sent += bytes;
    link->is_blocked = !link->error && bytes < wanted && bytes < most;
    if (link->is_blocked && rt_list_empty(&link->blocked_node))
        rt_list_append(&link->listener->blocked_links, &link->blocked_node);
    if (bytes == most)
        rt_connection_schedule(connection);
    rt_tcp_stripes_advance(link);
    return bytes;
}

/* Adds what it read to `total`, and returns whether there may be more. */
static bool read_once(tcp_link *link, size_t *total) {
    rt_connection *connection = link->connection;
    uint8_t *buffer = link->listener->input;
    size_t count = 0, most;
    const tcp_socket *socket = rt_tcp_socket_at(link, link->received, &most);
    int fd = socket->fd;
    if (fd < 0) {
        if (!rt_tcp_awaits_answer(link, socket) && rt_tcp_has_ended(link->sockets->fd))
            rt_connection_fail(connection, rt_net_explain_end(link->error));
        return false;
    }
    struct iovec *runs = rt_input_begin(connection, &count);
    size_t in_place = total_of(runs, count), room = rt_input_lookahead(connection);
    room = room < TCP_INPUT_BYTES ? room : TCP_INPUT_BYTES;
    if (runs)
        runs[count] = (struct iovec){buffer, room};
    struct msghdr message = {.msg_iov = runs, .msg_iovlen = count + 1};
    ssize_t got = !runs                    ? recv(fd, buffer, room < most ? room : most, 0)
                  : in_place + room > most ? move_part(fd, runs, most, false)
                                           : recvmsg(fd, &message, 0);
    int error = got < 0 ? errno : 0;
    size_t bytes = got > 0 ? (size_t)got : 0;
    if (runs)
        rt_input_end(connection, bytes < in_place ? bytes : in_place);
    if (bytes > in_place)
        rt_connection_input(connection, buffer, bytes - in_place, false);
    if (got <= 0 && !rt_socket_may_retry(error))
        rt_connection_fail(connection, rt_net_explain_end(link->error ? link->error : error));
    *total += bytes;
    link->received += bytes;
    return !rt_input_should_pause(connection) &&
           (bytes == most || (room > 0 && bytes == in_place + room));
}

bool rt_tcp_receive(tcp_link *link) {
    size_t total = 0;
    while (read_once(link, &total) && total < TURN_BYTES)
        continue;
    rt_tcp_stripes_advance(link);
    link->listener->has_served |= link->connection->has_served;
    link->connection->has_served = false;
    return total > 0;
}
