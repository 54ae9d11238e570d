/* A transport's watches and timers. Events are fetched under its lock, so that none can outlive
 * the watch that it names. */
#include "core/core.h"

#include "base/clock.h"

#include <rt/drive.h>

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

rt_status rt_watch_add(rt_transport *transport, rt_watch *watch, uint32_t events) {
    struct epoll_event event = {.events = events, .data.ptr = watch};
    if (epoll_ctl(transport->epoll, EPOLL_CTL_ADD, watch->fd, &event) != 0)
        return rt_fail_errno(errno, "cannot watch a descriptor");
    return RT_OK;
}

void rt_watch_change(rt_transport *transport, rt_watch *watch, uint32_t events) {
    struct epoll_event event = {.events = events, .data.ptr = watch};
    epoll_ctl(transport->epoll, EPOLL_CTL_MOD, watch->fd, &event);
}

void rt_watch_remove(rt_transport *transport, rt_watch *watch) {
    if (watch->fd < 0)
        return;
    epoll_ctl(transport->epoll, EPOLL_CTL_DEL, watch->fd, NULL);
    for (int i = 0; i < transport->event_count; i++)
        if (transport->events[i].data.ptr == watch)
            transport->events[i].data.ptr = NULL;
}

void rt_watch_close(rt_transport *transport, rt_watch *watch) {
    rt_watch_remove(transport, watch);
    rt_descriptor_close(&watch->fd);
}

void rt_events_dispatch(rt_transport *transport) {
    transport->event_count = epoll_wait(transport->epoll, transport->events, RT_EVENT_BATCH, 0);
    for (int i = 0; i < transport->event_count; i++) {
        rt_watch *watch = transport->events[i].data.ptr;
        if (watch)
            watch->ready(watch, transport->events[i].events);
    }
    transport->event_count = 0;
}

/* The timerfd is moved to a later time only when it fires: one needless wake-up is cheaper than a
 * system call for each timer that is cancelled. */
static void ring_by(rt_transport *transport, int64_t when) {
    if (when >= transport->alarm_time)
        return;
    transport->alarm_time = when;
    struct itimerspec setting = {.it_value = rt_wake_time(when)};
    timerfd_settime(transport->alarm.fd, TFD_TIMER_ABSTIME, &setting, NULL);
}

void rt_timer_set(rt_transport *transport, rt_timer *timer, int64_t when) {
    rt_list_remove(&timer->node);
    timer->when = when;
    rt_list_append(&transport->timers, &timer->node);
    ring_by(transport, when);
}

static rt_timer *earliest_timer(rt_transport *transport) {
    rt_timer *earliest = NULL;
    RT_EACH(node, &transport->timers) {
        rt_timer *timer = RT_CONTAINER(node, rt_timer, node);
        if (!earliest || timer->when < earliest->when)
            earliest = timer;
    }
    return earliest;
}

static void clear_counter(rt_watch *watch, uint32_t events) {
    (void)events;
    eventfd_t count;
    eventfd_read(watch->fd, &count);
}

static void fire_timers(rt_watch *alarm, uint32_t events) {
    rt_transport *transport = RT_CONTAINER(alarm, rt_transport, alarm);
    clear_counter(alarm, events);
    int64_t now = rt_now();
    rt_timer *timer;
    while ((timer = earliest_timer(transport)) && timer->when <= now) {
        rt_list_remove(&timer->node);
        timer->fire(timer);
    }
    transport->alarm_time = RT_NEVER;
    if (timer)
        ring_by(transport, timer->when);
}

static bool has_deadlines(const rt_transport *transport) {
    RT_EACH(node, &transport->pending) {
        if (RT_CONTAINER(node, rt_request, node)->deadline != RT_NEVER)
            return true;
    }
    return false;
}

static void beat(rt_timer *heartbeat) {
    rt_transport *transport = RT_CONTAINER(heartbeat, rt_transport, heartbeat);
    if (transport->always_beats || has_deadlines(transport))
        rt_timer_set(transport, heartbeat, rt_next_heartbeat());
    else
        rt_heartbeat_ends();
}

void rt_events_start_heartbeat(rt_transport *transport) {
    if (!rt_list_empty(&transport->heartbeat.node))
        return;
    rt_heartbeat_begins();
    rt_timer_set(transport, &transport->heartbeat, rt_next_heartbeat());
}

void rt_keep_heartbeat(rt_transport *transport) {
    rt_lock(transport);
    transport->always_beats = true;
    rt_events_start_heartbeat(transport);
    rt_unlock(transport);
}

void rt_events_kick(rt_transport *transport) {
    eventfd_write(transport->kick.fd, 1);
}

rt_status rt_events_open(rt_transport *transport) {
    rt_list_init(&transport->timers);
    rt_list_init(&transport->heartbeat.node);
    transport->heartbeat.fire = beat;
    transport->alarm_time = RT_NEVER;
    transport->alarm = (rt_watch){-1, fire_timers};
    transport->kick = (rt_watch){-1, clear_counter};
    transport->epoll = RT_OPEN(epoll_create1(EPOLL_CLOEXEC));
    if (transport->epoll >= 0)
        transport->alarm.fd = RT_OPEN(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC));
    if (transport->alarm.fd >= 0)
        transport->kick.fd = RT_OPEN(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
    if (transport->kick.fd < 0)
        return rt_fail_errno(errno, "cannot open a transport's descriptors");
    rt_status status = rt_watch_add(transport, &transport->alarm, EPOLLIN);
    return status == RT_OK ? rt_watch_add(transport, &transport->kick, EPOLLIN) : status;
}

void rt_events_close(rt_transport *transport) {
    if (!rt_list_empty(&transport->heartbeat.node))
        rt_heartbeat_ends();
    rt_descriptor_close(&transport->epoll);
    rt_descriptor_close(&transport->alarm.fd);
    rt_descriptor_close(&transport->kick.fd);
}
