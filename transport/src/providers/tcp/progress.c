/* Which thread watches the sockets.
 *
 * While a thread polls, waking the service thread for each packet would only take a core from it.
 * So the sockets are parked: the service thread stops watching them. Unparking after every call
 * would cost two system calls a message, and let the service thread buffer a message that arrives
 * just before its receive. So they stay parked until a thread sleeps, or polling has stopped. */
#include "tcp.h"

#include "base/descriptor.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define EVENT_BATCH 16
#define DIRECT_LINKS 2 /* up to here, trying each socket is cheaper than asking which is ready */
#define STREAK_POLLS 4
#define STREAK_GAP_NS 50000
#define UNPARK_NS 1000000
#define SERVICE_MEMORY_NS 50000000

static bool serve_ready_links(tcp_listener *listener) {
    struct epoll_event events[EVENT_BATCH];
    int count = epoll_wait(listener->sockets.fd, events, EVENT_BATCH, 0);
    bool moved = false;
    for (int i = 0; i < count; i++) {
        tcp_link *link = events[i].data.ptr;
        if (events[i].events & EPOLLOUT)
            rt_connection_schedule(link->connection);
        if (events[i].events & ~(uint32_t)EPOLLOUT)
            moved |= rt_tcp_receive(link);
    }
    return moved;
}

static void sockets_ready(rt_watch *sockets, uint32_t events) {
    (void)events;
    tcp_listener *listener = RT_CONTAINER(sockets, tcp_listener, sockets);
    rt_tcp_end_run(listener);
    listener->has_served = false;
    listener->poll_streak = 0;
    serve_ready_links(listener);
    if (listener->has_served) {
        listener->last_service = rt_now();
        rt_service_linger();
    }
}

static void set_parked(tcp_listener *listener, bool is_parked) {
    listener->is_parked = is_parked;
    listener->poll_streak = 0;
    rt_watch_change(listener->transport, &listener->sockets, is_parked ? 0 : EPOLLIN);
}

static void polling_has_stopped(rt_watch *unpark_timer, uint32_t events) {
    (void)events;
    tcp_listener *listener = RT_CONTAINER(unpark_timer, tcp_listener, unpark_timer);
    uint64_t rings;
    if (read(unpark_timer->fd, &rings, sizeof rings) > 0 && listener->is_parked)
        set_parked(listener, false);
}

static void note_poll(tcp_listener *listener) {
    int64_t now = rt_now();
    bool continues_streak = now - listener->last_poll < STREAK_GAP_NS;
    listener->poll_streak = continues_streak ? listener->poll_streak + 1 : 0;
    listener->last_poll = now;
    /* A waiter that shares its core makes no streak, since the service thread keeps coming first.
     */
    bool goes_on =
        listener->poll_streak >= STREAK_POLLS || rt_transport_has_pollers(listener->transport);
    if (!listener->is_parked && goes_on && !rt_transport_has_sleepers(listener->transport))
        set_parked(listener, true);
    if (listener->is_parked && now - listener->last_postponement > UNPARK_NS / 3) {
        listener->last_postponement = now;
        timerfd_settime(listener->unpark_timer.fd, 0,
                        &(struct itimerspec){.it_value.tv_nsec = UNPARK_NS}, NULL);
    }
}

/* The others are not in the set at all, or their hang-ups would be reported again and again. While
 * the next to be read is not connected yet, only the first one's end is of interest. */
void rt_tcp_watch(tcp_link *link) {
    size_t bytes;
    const tcp_socket *reading = rt_tcp_socket_at(link, link->received, &bytes);
    const tcp_socket *writing =
        link->is_watched ? rt_tcp_socket_at(link, link->sent, &bytes) : NULL;
    for (tcp_socket *next = link->sockets; next < link->sockets + link->socket_count; next++) {
        uint32_t events = (next == reading ? EPOLLIN : 0) | (next == writing ? EPOLLOUT : 0) |
                          (next == link->sockets && reading->fd < 0 ? EPOLLRDHUP : 0);
        if (next->fd < 0 || events == next->events)
            continue;
        int change = !next->events ? EPOLL_CTL_ADD : events ? EPOLL_CTL_MOD : EPOLL_CTL_DEL;
        if (epoll_ctl(link->listener->sockets.fd, change, next->fd,
                      &(struct epoll_event){.events = events, .data.ptr = link}) == 0)
            next->events = events;
        else
            rt_connection_fail(link->connection, rt_fail_errno(errno, "cannot watch its socket"));
    }
}

static void watch_output(tcp_link *link, bool is_watched) {
    if (!link->is_blocked)
        rt_list_remove(&link->blocked_node);
    if (link->is_watched == is_watched)
        return;
    link->is_watched = is_watched;
    rt_tcp_watch(link);
}

bool rt_tcp_poll(void *state) {
    tcp_listener *listener = state;
    if (listener->link_count == 0)
        return false;
    rt_tcp_end_run(listener);
    note_poll(listener);
    bool moved = false;
    RT_EACH(node, &listener->blocked_links) {
        tcp_link *link = RT_CONTAINER(node, tcp_link, blocked_node);
        watch_output(link, false);
        if (link->is_blocked)
            rt_connection_schedule(link->connection);
    }
    if (listener->link_count > DIRECT_LINKS)
        return serve_ready_links(listener);
    RT_EACH(node, &listener->links) {
        moved |= rt_tcp_receive(RT_CONTAINER(node, tcp_link, node));
    }
    return moved;
}

bool rt_tcp_arm(void *state) {
    tcp_listener *listener = state;
    RT_EACH(node, &listener->blocked_links) {
        tcp_link *link = RT_CONTAINER(node, tcp_link, blocked_node);
        watch_output(link, link->is_blocked);
    }
    /* If peers have recently needed the service thread, unpark now, so that they do not wait for
     * the timer. */
    if (listener->is_parked && (rt_transport_has_sleepers(listener->transport) ||
                                listener->last_poll - listener->last_service < SERVICE_MEMORY_NS))
        set_parked(listener, false);
    return true;
}

rt_status rt_tcp_progress_open(tcp_listener *listener) {
    listener->unpark_timer = (rt_watch){-1, polling_has_stopped};
    listener->sockets = (rt_watch){RT_OPEN(epoll_create1(EPOLL_CLOEXEC)), sockets_ready};
    if (listener->sockets.fd >= 0)
        listener->unpark_timer.fd =
            RT_OPEN(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC));
    if (listener->unpark_timer.fd < 0)
        return rt_fail_errno(errno, "cannot open a transport's descriptors");
    rt_status status = rt_watch_add(listener->transport, &listener->sockets, EPOLLIN);
    return status == RT_OK ? rt_watch_add(listener->transport, &listener->unpark_timer, EPOLLIN)
                           : status;
}

void rt_tcp_progress_close(tcp_listener *listener) {
    rt_watch_close(listener->transport, &listener->unpark_timer);
    rt_watch_close(listener->transport, &listener->sockets);
}
