#include "leaves/store/server.h"

#include "leaves/store/server_conn.h"

#include <rt/system.h>

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#define EVENT_BATCH 64
#define ACCEPT_BATCH 16
#define FULL_PAUSE_MS 5
#define EXPIRY_PAUSE_MS 1000

/* A job that assumes one host opens no port unless a rank is this late. */
#define LATE_SECONDS 1.0

enum {
    STOP,
    CONNS,
    LOCAL_LISTENER,
    FIRST_TCP_LISTENER,
    WATCHED = FIRST_TCP_LISTENER + MC_MAX_LISTENERS
};

struct mc_store_server {
    rt_list node;
    mc_launch launch;
    mc_listening where;
    int64_t refuse_at; /* when to open the listeners that refuse; RT_NEVER once that is settled */
    unsigned references, fork_generation;
    pthread_t thread;
    struct pollfd watched[WATCHED];
    mc_store_conns conns;
    size_t max_conns;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static rt_list servers = {&servers, &servers};

static void reset_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    rt_list_init(&servers);
}

RT_ON_FORK(reset_in_child)

/* The program keeps half of its descriptors, however large the job. */
static size_t max_conns(int processes) {
    size_t ample = 2 * (size_t)processes + 256;
    struct rlimit limit = {0};
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur / 2 > ample)
        return ample;
    return limit.rlim_cur / 2 + 1;
}

/* Returns false if a client has to wait because there is no free descriptor. */
static bool accept_clients(mc_store_server *server, int index) {
    mc_store_conns *conns = &server->conns;
    for (int turn = 0; turn < ACCEPT_BATCH && server->watched[index].revents; turn++) {
        if (conns->count >= server->max_conns && !mc_store_conns_evict(conns))
            return false;
        int fd;
        rt_net_address from = {0};
        int listener = server->watched[index].fd;
        rt_status status = index == LOCAL_LISTENER ? rt_local_accept(listener, &fd)
                                                   : rt_net_accept(listener, &fd, &from);
        if (status == RT_PENDING || (status != RT_OK && mc_store_conns_evict(conns)))
            return true;
        if (status != RT_OK) {
            mc_store_conns_warn(conns);
            return false;
        }
        mc_listener_kind via = index == LOCAL_LISTENER
                                   ? MC_LISTENER_LOCAL
                                   : server->where.at[index - FIRST_TCP_LISTENER].kind;
        mc_store_conn_open(conns, fd, via, &from);
    }
    return true;
}

static mc_status open_tcp_listeners(mc_store_server *server) {
    int fds[MC_MAX_LISTENERS];
    mc_status status = mc_listening_open(&server->where, &server->launch, fds);
    for (int i = 0; status == MC_OK && i < server->where.count; i++)
        server->watched[FIRST_TCP_LISTENER + i].fd = fds[i];
    return status;
}

static void close_tcp_listeners(mc_store_server *server) {
    for (int index = FIRST_TCP_LISTENER; index < WATCHED; index++) {
        rt_socket_close(server->watched[index].fd);
        server->watched[index].fd = -1;
    }
}

/* A rank on another host cannot tell a store that assumes one host from one that has not started,
 * and would wait out its timeout. So if ranks are late, this opens listeners that tell it. Returns
 * whether that is still to be done. */
static bool refuse_other_hosts(mc_store_server *server) {
    if (!server->launch.assumes_one_host)
        return false;
    if (server->conns.claims.has_met) {
        close_tcp_listeners(server);
        return false;
    }
    if (rt_now() >= server->refuse_at) {
        server->refuse_at = RT_NEVER;
        /* The port may be another program's, and the job does not need it. */
        if (open_tcp_listeners(server) != MC_OK)
            rt_log(RT_LOG_INFO, "%s", rt_last_error());
    }
    return server->refuse_at != RT_NEVER;
}

static void *serve(void *argument) {
    mc_store_server *server = argument;
    mc_store_conns *conns = &server->conns;
    for (bool has_room = true; !server->watched[STOP].revents;) {
        /* While there is no room, the listeners stay readable: look again later rather than
         * spin. */
        for (int index = LOCAL_LISTENER; index < WATCHED; index++)
            server->watched[index].events = has_room ? POLLIN : 0;
        bool has_timer = refuse_other_hosts(server) || !rt_list_empty(&conns->pending);
        int idle_ms = has_timer ? EXPIRY_PAUSE_MS : -1;
        if (poll(server->watched, WATCHED, has_room ? idle_ms : FULL_PAUSE_MS) < 0)
            continue;
        struct epoll_event events[EVENT_BATCH];
        int count = epoll_wait(conns->epoll, events, EVENT_BATCH, 0);
        for (int i = 0; i < count; i++)
            mc_store_conn_serve(conns, events[i].data.ptr);
        mc_store_conns_expire(conns);
        has_room = true;
        for (int index = LOCAL_LISTENER; index < WATCHED; index++)
            has_room &= accept_clients(server, index);
    }
    return NULL;
}

/* The listeners close first, so that a client that loses its connection is then refused at once. */
static void free_server(mc_store_server *server) {
    close_tcp_listeners(server);
    rt_socket_close(server->watched[LOCAL_LISTENER].fd);
    mc_store_conns_free(&server->conns);
    rt_socket_close(server->watched[CONNS].fd);
    rt_socket_close(server->watched[STOP].fd);
    free(server);
}

static mc_status open_descriptors(mc_store_server *server) {
    struct pollfd *watched = server->watched;
    for (int i = 0; i < WATCHED; i++)
        watched[i] = (struct pollfd){.fd = -1, .events = POLLIN};
    if ((watched[STOP].fd = RT_OPEN(eventfd(0, EFD_CLOEXEC))) < 0 ||
        (watched[CONNS].fd = RT_OPEN(epoll_create1(EPOLL_CLOEXEC))) < 0)
        return mc_from_transport(rt_fail_errno(errno, "cannot start the store"));
    server->conns.epoll = watched[CONNS].fd;
    rt_status status =
        rt_local_listen(server->launch.socket.text, SOCK_STREAM, &watched[LOCAL_LISTENER].fd);
    if (status == RT_INVALID_ARGUMENT)
        return mc_fail(MC_MISMATCH,
                       "another process is rank 0 of this job already: either rank 0 is a "
                       "duplicate (check RANK), or two jobs need different values of MASTER_PORT "
                       "or MESHCOMMS_JOB_ID");
    if (status != RT_OK || !server->launch.host[0])
        return mc_from_transport(status);
    return open_tcp_listeners(server);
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
    server->max_conns = max_conns(launch->processes);
    server->conns.launch = &server->launch;
    server->conns.served = &server->where.served;
    server->conns.claims.table = &server->conns.table;
    rt_list_init(&server->conns.pending);
    rt_list_init(&server->conns.admitted);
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
