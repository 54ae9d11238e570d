/* The process's one service thread, which serves each transport whose descriptors are ready. */
#include "core/core.h"

#include <rt/drive.h>

#include <errno.h>
#include <sched.h>
#include <sys/eventfd.h>

#define STOP 0 /* no transport has this id */
#define LINGER_NS 50000

static pthread_mutex_t lifecycle = PTHREAD_MUTEX_INITIALIZER; /* guards these four */
static unsigned users;
static pthread_t thread;
static int epoll = -1;
static int stop_event = -1;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards these three */
static pthread_cond_t turn_ended = PTHREAD_COND_INITIALIZER;
static rt_list transports = {&transports, &transports};
static rt_transport *serving;

static void reset_in_child(void) {
    pthread_mutex_init(&lifecycle, NULL);
    pthread_mutex_init(&lock, NULL);
    pthread_cond_init(&turn_ended, NULL);
    users = 0;
    epoll = stop_event = -1;
    rt_list_init(&transports);
    serving = NULL;
}

RT_ON_FORK(reset_in_child)

bool rt_is_usable_at_exit(rt_transport *transport) {
    return rt_lock_at_exit(&transport->lock) && pthread_mutex_unlock(&transport->lock) == 0;
}

/* A message whose send has completed must arrive, even if the program exits without closing its
 * transport. */
__attribute__((destructor)) static void linger_at_exit(void) {
    if (!rt_lock_at_exit(&lock))
        return;
    RT_EACH(node, &transports) {
        rt_transport *transport = RT_CONTAINER(node, rt_transport, service_node);
        if (!rt_lock_at_exit(&transport->lock))
            continue;
        for (size_t i = 0; i < transport->path_count; i++)
            if (transport->paths[i].provider->linger)
                transport->paths[i].provider->linger(transport->paths[i].listener, false);
        pthread_mutex_unlock(&transport->lock);
    }
    pthread_mutex_unlock(&lock);
}

/* An event carries an id, not a pointer: its transport may have closed since. */
static void serve(uint64_t id) {
    pthread_mutex_lock(&lock);
    RT_EACH(node, &transports) {
        rt_transport *candidate = RT_CONTAINER(node, rt_transport, service_node);
        if (candidate->identity.id == id)
            serving = candidate;
    }
    rt_transport *transport = serving;
    pthread_mutex_unlock(&lock);
    if (!transport)
        return;

    rt_lock(transport);
    if (!transport->closed)
        rt_events_dispatch(transport);
    rt_unlock(transport);

    pthread_mutex_lock(&lock);
    serving = NULL;
    pthread_cond_broadcast(&turn_ended);
    pthread_mutex_unlock(&lock);
}

static _Thread_local int64_t awake_until;

void rt_service_linger(void) {
    awake_until = rt_now() + LINGER_NS;
}

static void *run(void *unused) {
    for (;;) {
        struct epoll_event events[RT_EVENT_BATCH];
        int count = epoll_wait(epoll, events, RT_EVENT_BATCH, rt_now() < awake_until ? 0 : -1);
        if (count == 0)
            sched_yield();
        if (count < 0 && errno != EINTR) {
            rt_log(RT_LOG_ERROR, "the service thread ends: the program closed its descriptor");
            return unused;
        }
        for (int i = 0; i < count; i++) {
            if (events[i].data.u64 == STOP)
                return unused;
            serve(events[i].data.u64);
        }
    }
}

static rt_status watch(int fd, uint64_t id) {
    struct epoll_event event = {.events = EPOLLIN, .data.u64 = id};
    if (epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event) != 0)
        return rt_fail_errno(errno, "the service thread cannot watch a descriptor");
    return RT_OK;
}

static void close_descriptors(void) {
    rt_descriptor_close(&stop_event);
    rt_descriptor_close(&epoll);
}

static rt_status start(void) {
    epoll = RT_OPEN(epoll_create1(EPOLL_CLOEXEC));
    if (epoll >= 0)
        stop_event = RT_OPEN(eventfd(0, EFD_CLOEXEC));
    rt_status status = stop_event < 0 ? rt_fail_errno(errno, "cannot start the service thread")
                                      : watch(stop_event, STOP);
    if (status == RT_OK)
        status = rt_thread_start("meshcomms-io", run, NULL, &thread);
    if (status != RT_OK)
        close_descriptors();
    return status;
}

rt_status rt_service_add(rt_transport *transport) {
    pthread_mutex_lock(&lifecycle);
    rt_status status = users == 0 ? start() : RT_OK;
    users += status == RT_OK;
    pthread_mutex_unlock(&lifecycle);
    if (status != RT_OK)
        return status;
    pthread_mutex_lock(&lock);
    rt_list_append(&transports, &transport->service_node);
    pthread_mutex_unlock(&lock);
    status = watch(transport->epoll, transport->identity.id);
    if (status != RT_OK)
        rt_service_remove(transport);
    return status;
}

void rt_service_remove(rt_transport *transport) {
    epoll_ctl(epoll, EPOLL_CTL_DEL, transport->epoll, NULL);
    pthread_mutex_lock(&lock);
    rt_list_remove(&transport->service_node);
    while (serving == transport)
        pthread_cond_wait(&turn_ended, &lock);
    pthread_mutex_unlock(&lock);

    pthread_mutex_lock(&lifecycle);
    if (--users == 0) {
        eventfd_write(stop_event, 1);
        pthread_join(thread, NULL);
        close_descriptors();
    }
    pthread_mutex_unlock(&lifecycle);
}

bool rt_service_any(bool (*test)(rt_transport *, const void *), const void *argument) {
    bool found = false;
    pthread_mutex_lock(&lock);
    for (rt_list *at = transports.next; at != &transports && !found; at = at->next) {
        rt_transport *transport = RT_CONTAINER(at, rt_transport, service_node);
        rt_lock(transport);
        found = test(transport, argument);
        rt_unlock_quietly(transport); /* no callback may run under the list's lock */
    }
    pthread_mutex_unlock(&lock);
    return found;
}
