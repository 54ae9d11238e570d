/* A link's life. */
#include "tcp.h"

#include "base/descriptor.h"

#include <errno.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#define HEALTH_CHECKS_PER_TIMEOUT 4
#define CLOSE_TIMEOUT_SECONDS 1.0 /* without a single acknowledgement */
#define CLOSE_LIMIT_SECONDS 10.0  /* in all, or the timeout if that is longer */
#define RECEIVE_BUFFER_BYTES (2056 << 10)
#define DISCARD_BYTES ((size_t)64 << 20) /* at a time: more than a socket holds */

static double link_timeout(const tcp_listener *listener) {
    return rt_transport_settings(listener->transport)->link_timeout;
}

static void schedule_health_check(tcp_listener *listener) {
    if (listener->link_count > 0 && rt_list_empty(&listener->health.node))
        rt_timer_set(listener->transport, &listener->health,
                     rt_deadline(link_timeout(listener) / HEALTH_CHECKS_PER_TIMEOUT));
}

/* Lets the kernel accept a whole window of messages even while this process is stopped. Raising the
 * low-water mark grows the buffer for good; SO_RCVBUF is capped lower, and ends automatic tuning.
 * False if the mark stays raised, so that short messages would wake nobody. */
static bool grow_receive_buffer(int fd) {
    int high = RECEIVE_BUFFER_BYTES, usual = 1;
    return setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &high, sizeof high) != 0 ||
           setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &usual, sizeof usual) == 0;
}

rt_status rt_tcp_link_adopt(tcp_link *link, unsigned index, int fd) {
    if (!grow_receive_buffer(fd))
        return rt_fail_errno(errno, "cannot set up a connection");
    rt_net_restore_bbr_if_far(fd);
    rt_net_keep_alive(fd, link_timeout(link->listener));
    link->sockets[index].fd = fd;
    rt_tcp_watch(link);
    rt_connection_schedule(link->connection);
    return RT_OK;
}

rt_status rt_tcp_start(rt_connection *connection, int fd) {
    tcp_listener *listener = connection->listener;
    unsigned count = rt_tcp_socket_count(connection);
    tcp_link *link = connection->state = malloc(sizeof *link + count * sizeof(tcp_socket));
    if (!link)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a connection");
    *link = (tcp_link){.connection = connection, .listener = listener, .socket_count = count};
    for (unsigned i = 0; i < count; i++)
        link->sockets[i] = (tcp_socket){.fd = -1};
    rt_list_init(&link->blocked_node);
    rt_list_init(&link->corked_node);
    rt_list_append(&listener->links, &link->node);
    listener->link_count++;
    schedule_health_check(listener);
    rt_status status = rt_tcp_link_adopt(link, 0, fd);
    if (status == RT_OK && connection->status == RT_OK)
        rt_connection_ready(connection);
    return status;
}

void rt_tcp_halt(rt_connection *connection) {
    rt_cm_cancel(connection);
    tcp_link *link = connection->state;
    if (!link)
        return;
    TCP_EACH_SOCKET(next, link) {
        if (next->events)
            epoll_ctl(link->listener->sockets.fd, EPOLL_CTL_DEL, next->fd, NULL);
        /* This reaches the peer even if a process cloned without fork()'s handlers holds it. */
        shutdown(next->fd, SHUT_WR);
        rt_descriptor_close(&next->fd);
    }
    rt_tcp_attempts_cancel(link);
    rt_list_remove(&link->blocked_node);
    rt_list_remove(&link->corked_node);
    rt_list_remove(&link->node);
    link->listener->link_count--;
    free(link);
}

void rt_tcp_check_health(rt_timer *health) {
    tcp_listener *listener = RT_CONTAINER(health, tcp_listener, health);
    RT_EACH(node, &listener->links) {
        tcp_link *link = RT_CONTAINER(node, tcp_link, node);
        bool is_silent = false;
        TCP_EACH_SOCKET(next, link) {
            is_silent |= rt_net_is_silent(next->fd, link_timeout(listener));
        }
        if (is_silent)
            rt_connection_fail(link->connection,
                               rt_fail(RT_PEER_FAILED,
                                       "its host has not answered for %g s, so it is down or "
                                       "cut off (MESHCOMMS_LINK_TIMEOUT sets this limit)",
                                       link_timeout(listener)));
    }
    schedule_health_check(listener);
}

/* Returns whether the peer may send more. */
static bool discard_input(tcp_link *link, int fd) {
    ssize_t got = 1;
    for (size_t total = 0; got > 0 && total < DISCARD_BYTES; total += (size_t)got)
        got = recv(fd, link->listener->input, TCP_INPUT_BYTES, MSG_TRUNC);
    return got > 0 || (got < 0 && rt_socket_may_retry(errno));
}

bool rt_tcp_has_ended(int fd) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, 0) > 0;
}

/* Bytes up to the end of the last completed message that the peer's host has yet to acknowledge.
 * With stripes, any that it has not may be among them. */
static uint64_t bytes_at_risk(tcp_link *link, int fd, bool is_closing) {
    int queued;
    if ((is_closing ? !discard_input(link, fd) : rt_tcp_has_ended(fd)) ||
        ioctl(fd, SIOCOUTQ, &queued) != 0)
        return 0;
    /* The end of the stream counts as a byte. */
    uint64_t harmless =
        is_closing + (link->socket_count == 1 ? link->sent - link->connection->promised : 0);
    return link->connection->promised && (uint64_t)queued > harmless ? (uint64_t)queued - harmless
                                                                     : 0;
}

/* Whatever the peer sent to a closed socket would reset it, and drop the rest of our messages. This
 * waits for the peer's kernel, and not for its program. Unless it is closing, the links stay
 * usable. */
static void drain_messages(tcp_listener *listener, bool is_closing) {
    double timeout = rt_transport_settings(listener->transport)->timeout;
    int64_t limit = rt_deadline(timeout > CLOSE_LIMIT_SECONDS ? timeout : CLOSE_LIMIT_SECONDS);
    int64_t idle_deadline = limit;
    for (uint64_t before = UINT64_MAX;;) {
        /* Read first, so that a pause of this thread is never taken for the peer's silence. */
        int64_t now = rt_now();
        uint64_t at_risk = 0;
        struct pollfd slow_link = {.events = is_closing ? POLLIN : 0};
        RT_EACH(node, &listener->links) {
            tcp_link *link = RT_CONTAINER(node, tcp_link, node);
            TCP_EACH_SOCKET(next, link) {
                uint64_t bytes = bytes_at_risk(link, next->fd, is_closing);
                at_risk += bytes;
                slow_link.fd = bytes > 0 ? next->fd : slow_link.fd;
            }
        }
        if (at_risk < before)
            idle_deadline = rt_deadline(CLOSE_TIMEOUT_SECONDS);
        if (at_risk == 0 || now >= idle_deadline || now >= limit)
            return;
        before = at_risk;
        poll(&slow_link, 1, 1);
    }
}

void rt_tcp_linger(void *state, bool is_closing) {
    tcp_listener *listener = state;
    rt_tcp_end_run(listener);
    RT_EACH(node, &listener->links) {
        TCP_EACH_SOCKET(next, RT_CONTAINER(node, tcp_link, node)) {
            if (is_closing)
                shutdown(next->fd, SHUT_WR);
        }
    }
    drain_messages(listener, is_closing);
}
