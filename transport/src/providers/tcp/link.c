/* A link's life. Once neither endpoint uses it, each side shuts down its direction and reads to the
 * end: closing with input unread would reset the connection, and lose messages on their way. */
#include "tcp.h"

#include "base/descriptor.h"

#include <errno.h>
#include <inttypes.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#define HEALTH_CHECKS_PER_TIMEOUT 4
#define CLOSE_TIMEOUT_SECONDS 1.0        /* without a single acknowledgement */
#define CLOSE_LIMIT_SECONDS 10.0         /* in all, or the timeout if that is longer */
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
    int high = 2 * TCP_MESSAGE_WINDOW, usual = 1;
    return setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &high, sizeof high) != 0 ||
           setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &usual, sizeof usual) == 0;
}

static void free_buffers(tcp_link *link) {
    if (link->output)
        free(link->output->spill);
    free(link->output);
    free(link->input);
    link->output = NULL;
    link->input = NULL;
}

/* Clears only the fields, so that the pages of the buffers cost nothing until they are used. */
static bool allocate_buffers(tcp_link *link) {
    link->output = malloc(sizeof *link->output);
    if (!link->output)
        return false;
    memset(link->output, 0, offsetof(tcp_output, body));
    tcp_body_clear(&link->output->body);
    link->input = malloc(sizeof *link->input);
    if (!link->input)
        return false;
    memset(link->input, 0, offsetof(tcp_input, body));
    tcp_body_clear(&link->input->body);
    return true;
}

rt_status rt_tcp_link_open(tcp_listener *listener, int fd, uint64_t peer,
                           const rt_net_address *address, tcp_link **link) {
    tcp_link *made = *link = calloc(1, sizeof *made);
    if (!made)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a connection");
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = made};
    if (!allocate_buffers(made) || !grow_receive_buffer(fd) ||
        epoll_ctl(listener->sockets.fd, EPOLL_CTL_ADD, fd, &event) != 0) {
        rt_status status = rt_fail_errno(errno, "cannot set up a connection");
        free_buffers(made);
        free(made);
        *link = NULL;
        return status;
    }
    made->listener = listener;
    made->fd = fd;
    made->peer = peer;
    rt_net_format(address, made->peer_address);
    rt_list_init(&made->busy_node);
    rt_list_init(&made->target.answers);
    rt_list_init(&made->receiver.unexpected_list);
    for (rt_kind kind = 0; kind < RT_KINDS; kind++)
        made->receiver.credit[kind] = made->receiver.announced[kind] = tcp_window(kind);
    rt_list_append(&listener->links, &made->node);
    listener->link_count++;
    rt_net_unpace_if_local(fd);
    rt_net_keep_alive(fd, link_timeout(listener));
    schedule_health_check(listener);
    return RT_OK;
}

void rt_tcp_link_release_if_spent(tcp_link *link) {
    if (link->fd < 0 && rt_list_empty(&link->receiver.unexpected_list)) {
        rt_list_remove(&link->node);
        free(link);
    }
}

static void mark_siblings_closing(const tcp_link *link) {
    RT_EACH(node, &link->listener->links) {
        tcp_link *other = RT_CONTAINER(node, tcp_link, node);
        other->is_closing |= other->peer == link->peer;
    }
}

void rt_tcp_link_end(tcp_link *link, rt_status status) {
    tcp_listener *listener = link->listener;
    rt_fail(status, "lost the connection to peer %016" PRIx64 " at %s: %s", link->peer,
            link->peer_address, rt_last_error());
    if (status != RT_PEER_FAILED && status != RT_ABORTED)
        rt_log(RT_LOG_WARN, "%s", rt_last_error());
    epoll_ctl(listener->sockets.fd, EPOLL_CTL_DEL, link->fd, NULL);
    /* This reaches the peer even if a process cloned without fork()'s handlers holds the socket. */
    shutdown(link->fd, SHUT_WR);
    rt_descriptor_close(&link->fd);
    rt_list_remove(&link->busy_node);
    rt_list_remove(&link->node);
    rt_list_append(&listener->ended_links, &link->node);
    listener->link_count--;

    if (link->endpoint && !link->endpoint->connecting && status == RT_PEER_FAILED)
        mark_siblings_closing(link);
    if (link->endpoint)
        rt_tcp_endpoint_lose_link(link->endpoint, status);
    rt_tcp_target_stop(link);
    rt_tcp_receiver_stop(link);
    free_buffers(link);
    rt_tcp_link_release_if_spent(link);
}

void rt_tcp_links_check_health(rt_timer *health) {
    tcp_listener *listener = RT_CONTAINER(health, tcp_listener, health);
    RT_EACH(node, &listener->links) {
        tcp_link *link = RT_CONTAINER(node, tcp_link, node);
        if (rt_net_is_silent(link->fd, link_timeout(listener)))
            rt_tcp_link_end(link, rt_fail(RT_PEER_FAILED,
                                          "its host has not answered for %g s, so it is down or "
                                          "cut off (MESHCOMMS_LINK_TIMEOUT sets this limit)",
                                          link_timeout(listener)));
    }
    schedule_health_check(listener);
}

/* Returns whether the peer may send more. */
static bool discard_input(tcp_link *link) {
    ssize_t got = 1;
    for (size_t total = 0; got > 0 && total < DISCARD_BYTES; total += (size_t)got)
        got = recv(link->fd, link->input->buffer, TCP_INPUT_BYTES, MSG_TRUNC);
    return got > 0 || (got < 0 && rt_socket_may_retry(errno));
}

static bool has_ended(const tcp_link *link) {
    return poll(&(struct pollfd){.fd = link->fd, .events = POLLRDHUP}, 1, 0) > 0;
}

/* Bytes up to the end of the last completed message that the peer's host has yet to acknowledge. */
static uint64_t bytes_at_risk(tcp_link *link, bool is_closing) {
    int unacknowledged;
    if ((is_closing ? !discard_input(link) : has_ended(link)) ||
        ioctl(link->fd, SIOCOUTQ, &unacknowledged) != 0)
        return 0;
    /* The end of the stream counts as a byte. */
    uint64_t delivered = link->output->bytes_sent + is_closing - (uint64_t)unacknowledged;
    return delivered < link->output->messages_end ? link->output->messages_end - delivered : 0;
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
            uint64_t bytes = bytes_at_risk(link, is_closing);
            at_risk += bytes;
            slow_link.fd = bytes > 0 ? link->fd : slow_link.fd;
        }
        if (at_risk < before)
            idle_deadline = rt_deadline(CLOSE_TIMEOUT_SECONDS);
        if (at_risk == 0 || now >= idle_deadline || now >= limit)
            return;
        before = at_risk;
        poll(&slow_link, 1, 1);
    }
}

void rt_tcp_linger(void *state) {
    drain_messages(state, false);
}

void rt_tcp_links_close(tcp_listener *listener) {
    RT_EACH(node, &listener->links) {
        shutdown(RT_CONTAINER(node, tcp_link, node)->fd, SHUT_WR);
    }
    drain_messages(listener, true);
    RT_EACH(node, &listener->links) {
        rt_tcp_link_end(RT_CONTAINER(node, tcp_link, node),
                        rt_fail(RT_ABORTED, "the transport was closed"));
    }
    RT_EACH(node, &listener->ended_links) {
        tcp_link *link = RT_CONTAINER(node, tcp_link, node);
        rt_tcp_receiver_discard(link);
        rt_tcp_link_release_if_spent(link);
    }
    rt_list_remove(&listener->health.node);
}
