#include "leaves/store/server.h"

#include "leaves/store/visitor.h"

#include <rt/system.h>

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#define EVENTS_A_TURN 64
#define ACCEPTS_A_TURN 16
#define FULL_PAUSE_MS 5
#define EXPIRY_PAUSE_MS 1000

/* A job that assumes one host opens no port unless a rank is this late. */
#define LATE_SECONDS 1.0

enum {
    STOP,
    VISITORS,
    LOCAL_DOOR,
    FIRST_TCP_DOOR,
    WATCHED = FIRST_TCP_DOOR + MC_MAX_LISTENERS
};

struct mc_store_server {
    rt_list node;
    mc_launch launch;
    mc_listening where;
    int64_t refuse_at; /* when to open the listeners that refuse; RT_NEVER once that is settled */
    unsigned references, fork_generation;
    pthread_t thread;
    struct pollfd watched[WATCHED];
    mc_visitors visitors;
    size_t most_visitors;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static rt_list servers = {&servers, &servers};

static void forget_parent(void) {
    pthread_mutex_init(&lock, NULL);
    rt_list_init(&servers);
}

static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_parent);
}

/* The program keeps half of its descriptors, however large the job. */
static size_t most_visitors(int processes) {
    size_t ample = 2 * (size_t)processes + 256;
    struct rlimit limit = {0};
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur / 2 > ample)
        return ample;
    return limit.rlim_cur / 2 + 1;
}

static rt_status accept_one(const mc_store_server *server, int door, int *fd, mc_address *from) {
    int listener = server->watched[door].fd;
    if (door == LOCAL_DOOR)
        return rt_local_accept(listener, fd);
    socklen_t length = sizeof *from;
    *fd = RT_OPEN(accept4(listener, &from->any, &length, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (*fd >= 0)
        return RT_OK;
    return errno == EAGAIN || errno == ECONNABORTED
               ? RT_PENDING
               : rt_fail_errno(errno, "cannot accept a connection");
}

/* Returns false if somebody has to wait for a descriptor. */
static bool let_in(mc_store_server *server, int door) {
    mc_visitors *visitors = &server->visitors;
    for (int turn = 0; turn < ACCEPTS_A_TURN && server->watched[door].revents; turn++) {
        if (visitors->count >= server->most_visitors && !mc_visitors_make_room(visitors))
            return false;
        int fd;
        mc_address from = {0};
        rt_status status = accept_one(server, door, &fd, &from);
        if (status == RT_PENDING || (status != RT_OK && mc_visitors_make_room(visitors)))
            return true;
        if (status != RT_OK) {
            mc_visitors_run_short(visitors);
            return false;
        }
        mc_listener_kind via =
            door == LOCAL_DOOR ? MC_LISTENER_LOCAL : server->where.at[door - FIRST_TCP_DOOR].kind;
        mc_visitor_greet(visitors, fd, via, &from);
    }
    return true;
}

static mc_status open_tcp_doors(mc_store_server *server) {
    int fds[MC_MAX_LISTENERS];
    mc_status status = mc_listening_open(&server->where, &server->launch, fds);
    for (int i = 0; status == MC_OK && i < server->where.count; i++)
        server->watched[FIRST_TCP_DOOR + i].fd = fds[i];
    return status;
}

static void close_tcp_doors(mc_store_server *server) {
    for (int door = FIRST_TCP_DOOR; door < WATCHED; door++) {
        rt_socket_close(server->watched[door].fd);
        server->watched[door].fd = -1;
    }
}

/* A rank on another host cannot tell a store that assumes one host from one that has yet to start,
 * and would wait out its timeout. Returns whether the time to tell it is still to come. */
static bool refuse_other_hosts(mc_store_server *server) {
    if (!server->launch.assumes_one_host)
        return false;
    if (server->visitors.claims.has_met) {
        close_tcp_doors(server);
        return false;
    }
    if (rt_now() >= server->refuse_at) {
        server->refuse_at = RT_NEVER;
        /* The port may be another program's, and the job does not need it. */
        if (open_tcp_doors(server) != MC_OK)
            rt_log(RT_LOG_INFO, "%s", rt_last_error());
    }
    return server->refuse_at != RT_NEVER;
}

static void *serve(void *argument) {
    mc_store_server *server = argument;
    mc_visitors *visitors = &server->visitors;
    for (bool has_room = true; !server->watched[STOP].revents;) {
        /* While there is no room, the doors stay readable: look again later rather than spin. */
        for (int door = LOCAL_DOOR; door < WATCHED; door++)
            server->watched[door].events = has_room ? POLLIN : 0;
        bool has_timer = refuse_other_hosts(server) || !rt_list_empty(&visitors->strangers);
        int idle_ms = has_timer ? EXPIRY_PAUSE_MS : -1;
        if (poll(server->watched, WATCHED, has_room ? idle_ms : FULL_PAUSE_MS) < 0)
            continue;
        struct epoll_event events[EVENTS_A_TURN];
        int count = epoll_wait(visitors->epoll, events, EVENTS_A_TURN, 0);
        for (int i = 0; i < count; i++)
            mc_visitor_serve(visitors, events[i].data.ptr);
        mc_visitors_expire(visitors);
        has_room = true;
        for (int door = LOCAL_DOOR; door < WATCHED; door++)
            has_room &= let_in(server, door);
    }
    return NULL;
}

/* The doors close first, so that a client that loses its connection is then refused at once. */
static void free_server(mc_store_server *server) {
    close_tcp_doors(server);
    rt_socket_close(server->watched[LOCAL_DOOR].fd);
    mc_visitors_free(&server->visitors);
    rt_socket_close(server->watched[VISITORS].fd);
    rt_socket_close(server->watched[STOP].fd);
    free(server);
}

static mc_status open_descriptors(mc_store_server *server) {
    struct pollfd *watched = server->watched;
    for (int i = 0; i < WATCHED; i++)
        watched[i] = (struct pollfd){.fd = -1, .events = POLLIN};
    if ((watched[STOP].fd = RT_OPEN(eventfd(0, EFD_CLOEXEC))) < 0 ||
        (watched[VISITORS].fd = RT_OPEN(epoll_create1(EPOLL_CLOEXEC))) < 0)
        return mc_from_transport(rt_fail_errno(errno, "cannot start the store"));
    server->visitors.epoll = watched[VISITORS].fd;
    rt_status status =
        rt_local_listen(server->launch.socket.text, SOCK_STREAM, &watched[LOCAL_DOOR].fd);
    if (status == RT_INVALID_ARGUMENT)
        return mc_fail(MC_MISMATCH,
                       "another process is rank 0 of this job already: either rank 0 is a "
                       "duplicate (check RANK), or two jobs need different values of MASTER_PORT "
                       "or MESHCOMMS_JOB_ID");
    if (status != RT_OK || !server->launch.host[0])
        return mc_from_transport(status);
    return open_tcp_doors(server);
}

static mc_status start(const mc_launch *launch, const mc_listening *where,
                       mc_store_server **started) {
    mc_store_server *server = calloc(1, sizeof *server);
    if (!server)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for the store");
    server->launch = *launch;
    server->where = *where;
    server->refuse_at = rt_deadline(LATE_SECONDS);
    server->fork_generation = rt_fork_generation;
    server->most_visitors = most_visitors(launch->processes);
    server->visitors.launch = &server->launch;
    server->visitors.served = &server->where.served;
    server->visitors.claims.table = &server->visitors.table;
    rt_list_init(&server->visitors.strangers);
    rt_list_init(&server->visitors.members);
    mc_status status = open_descriptors(server);
    if (status == MC_OK)
        status = mc_from_transport(rt_thread_start("mc-store", serve, server, &server->thread));
    if (status != MC_OK) {
        free_server(server);
        return status;
    }
    rt_list_append(&servers, &server->node);
    *started = server;
    return MC_OK;
}

mc_status mc_store_server_acquire(const mc_launch *launch, const mc_listening *where,
                                  mc_store_server **server) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&lock);
    *server = NULL;
    for (rt_list *at = servers.next; at != &servers; at = at->next) {
        mc_store_server *running = RT_CONTAINER(at, mc_store_server, node);
        if (strcmp(running->launch.socket.text, launch->socket.text) == 0)
            *server = running;
    }
    mc_status status = *server ? MC_OK : start(launch, where, server);
    if (*server)
        (*server)->references++;
    pthread_mutex_unlock(&lock);
    return status;
}

void mc_store_server_release(mc_store_server *server) {
    /* Its thread and sockets stayed with the parent. */
    if (server->fork_generation != rt_fork_generation)
        return;
    pthread_mutex_lock(&lock);
    if (--server->references == 0) {
        rt_list_remove(&server->node);
        eventfd_write(server->watched[STOP].fd, 1);
        pthread_join(server->thread, NULL);
        free_server(server);
    }
    pthread_mutex_unlock(&lock);
}
