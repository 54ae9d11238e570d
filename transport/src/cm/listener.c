/* Listening, and keeping strangers from costing more than a few descriptors for a few seconds. */
#include "base/descriptor.h"
#include "cm/cm.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#define MAX_STRANGERS 32
#define PATIENCE_SECONDS 10.0
#define ACCEPTS_A_TURN 16
#define ACCEPT_PAUSE_SECONDS 0.02

_Static_assert(RT_NET_LIST_BYTES <= RT_SECTION_BYTES, "a list of addresses must fit");

typedef struct entrance {
    rt_watch socket;
    rt_door *door;
} entrance;

struct rt_door {
    rt_transport *transport;
    rt_provider provider;
    rt_door_admit admit;
    void *context;
    size_t entrance_count;
    entrance entrances[RT_NET_MAX_ADDRESSES];
    rt_list strangers; /* oldest first */
    size_t stranger_count;
    rt_timer resume;
    bool warned;
};

typedef struct stranger {
    rt_list node;
    rt_door *door;
    rt_watch socket;
    rt_timer patience;
    rt_net_address from;
    rt_greeting_reader reader;
} stranger;

static void forget(stranger *visitor) {
    rt_watch_close(visitor->door->transport, &visitor->socket);
    rt_list_remove(&visitor->patience.node);
    rt_list_remove(&visitor->node);
    visitor->door->stranger_count--;
    free(visitor);
}

/* Only once, since strangers can bring it about. */
static void warn_of_shortage(rt_door *door) {
    if (!door->warned)
        rt_log(RT_LOG_WARN, "%s", rt_last_error());
    door->warned = true;
}

/* Not a warning, or a port scan could fill the log. */
static void drop(stranger *visitor, const char *reason) {
    char text[RT_NET_TEXT_BYTES];
    rt_log(RT_LOG_INFO, "dropped a connection from %s: %s", rt_net_format(&visitor->from, text),
           reason);
    forget(visitor);
}

static rt_status judge(const rt_door *door, const rt_greeting *hello) {
    if (hello->provider != door->provider ||
        hello->listener.id != rt_transport_identity(door->transport)->id)
        return rt_fail(RT_PEER_FAILED, "it looks for another transport");
    if (!rt_transport_admits(door->transport, &hello->listener))
        return rt_fail(RT_ACCESS_DENIED, "it does not know the address's secret");
    return RT_OK;
}

/* Returns whether the visitor is still waiting. */
static bool hear(stranger *visitor) {
    rt_door *door = visitor->door;
    int fd = visitor->socket.fd;
    rt_greeting hello;
    rt_status status = rt_greeting_receive(fd, &visitor->reader, &hello);
    if (status == RT_PENDING)
        return true;
    bool deserves_answer = status == RT_OK || status == RT_MISMATCH;
    rt_greeting answer = {.provider = door->provider,
                          .sender = rt_transport_identity(door->transport)->id};
    if (status == RT_OK)
        status = judge(door, &hello);
    if (status == RT_OK) {
        rt_watch_remove(door->transport, &visitor->socket);
        status = door->admit(door->context, fd, &visitor->from, &hello, answer.note);
    }
    answer.verdict = status;
    if (status == RT_OUT_OF_MEMORY || status == RT_SYSTEM_ERROR)
        warn_of_shortage(door);
    rt_status sent = deserves_answer ? rt_greeting_send(fd, &answer) : RT_OK;
    if (sent != RT_OK && sent != RT_PEER_FAILED)
        warn_of_shortage(door);
    if (sent != RT_OK)
        shutdown(fd, SHUT_RDWR); /* so that its new owner finds out */
    if (status == RT_OK) {
        visitor->socket.fd = -1;
        forget(visitor);
    } else {
        drop(visitor, rt_last_error());
    }
    return false;
}

static void stranger_ready(rt_watch *socket, uint32_t events) {
    (void)events;
    hear(RT_CONTAINER(socket, stranger, socket));
}

static void last_chance(stranger *visitor) {
    if (hear(visitor))
        drop(visitor, "it sent no greeting in time");
}

static void lose_patience(rt_timer *patience) {
    last_chance(RT_CONTAINER(patience, stranger, patience));
}

static rt_status let_in(rt_door *door, int fd, const rt_net_address *from) {
    stranger *visitor = malloc(sizeof *visitor);
    if (!visitor) {
        rt_descriptor_close(&fd);
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a connection");
    }
    *visitor = (stranger){.door = door,
                          .socket = {fd, stranger_ready},
                          .patience.fire = lose_patience,
                          .from = *from};
    rt_list_init(&visitor->patience.node);
    rt_list_append(&door->strangers, &visitor->node);
    door->stranger_count++;
    if (!hear(visitor))
        return RT_OK;
    double timeout = rt_transport_settings(door->transport)->timeout;
    rt_timer_set(door->transport, &visitor->patience,
                 rt_deadline(timeout < PATIENCE_SECONDS ? timeout : PATIENCE_SECONDS));
    rt_status status = rt_watch_add(door->transport, &visitor->socket, EPOLLIN);
    if (status != RT_OK)
        forget(visitor);
    else if (door->stranger_count > MAX_STRANGERS)
        last_chance(RT_CONTAINER(door->strangers.next, stranger, node));
    return status;
}

static void watch_entrances(rt_door *door, uint32_t events) {
    for (size_t i = 0; i < door->entrance_count; i++)
        rt_watch_change(door->transport, &door->entrances[i].socket, events);
}

static void resume_accepting(rt_timer *resume) {
    watch_entrances(RT_CONTAINER(resume, rt_door, resume), EPOLLIN);
}

static void entrance_ready(rt_watch *socket, uint32_t events) {
    (void)events;
    rt_door *door = RT_CONTAINER(socket, entrance, socket)->door;
    rt_status status = RT_OK;
    for (int i = 0; i < ACCEPTS_A_TURN && status == RT_OK; i++) {
        int fd;
        rt_net_address from;
        status = rt_net_accept(socket->fd, &fd, &from);
        if (status == RT_OK)
            status = let_in(door, fd, &from);
    }
    if (status == RT_OK || status == RT_PENDING)
        return;
    warn_of_shortage(door);
    /* The socket stays readable, so trying again at once would spin. */
    watch_entrances(door, 0);
    rt_timer_set(door->transport, &door->resume, rt_deadline(ACCEPT_PAUSE_SECONDS));
}

static rt_status listen_at(rt_net_address *address, int *fd) {
    int error = rt_net_listen(address, RT_LISTEN_DEFER_ACCEPT, fd);
    if (!error)
        return RT_OK;
    char text[RT_NET_TEXT_BYTES];
    rt_status status = rt_fail_errno(error, "cannot listen on %s", rt_net_format(address, text));
    bool is_unusable =
        error == EADDRNOTAVAIL || error == EAFNOSUPPORT || error == EACCES || error == EPERM;
    return is_unusable ? RT_NOT_SUPPORTED : status;
}

/* Leaves out the addresses that cannot be bound, such as an IPv6 one that is still tentative. */
static rt_status open_entrances(rt_door *door, rt_net_addresses *addresses) {
    for (size_t i = 0; i < addresses->count; i++) {
        entrance *way = &door->entrances[door->entrance_count];
        *way = (entrance){{-1, entrance_ready}, door};
        rt_status status = listen_at(&addresses->at[i], &way->socket.fd);
        if (status == RT_NOT_SUPPORTED)
            continue;
        addresses->at[door->entrance_count++] = addresses->at[i];
        if (status == RT_OK)
            status = rt_watch_add(door->transport, &way->socket, EPOLLIN);
        if (status != RT_OK)
            return status;
    }
    addresses->count = door->entrance_count;
    return addresses->count > 0 ? RT_OK : RT_NOT_SUPPORTED;
}

rt_status rt_door_open(rt_transport *transport, rt_provider provider, rt_door_admit admit,
                       void *context, char section[RT_SECTION_BYTES], rt_door **door) {
    *door = NULL;
    rt_net_addresses addresses;
    rt_status status = rt_net_choose(rt_transport_settings(transport), &addresses);
    if (status != RT_OK)
        return status;
    rt_door *made = malloc(sizeof *made);
    if (!made)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a listener");
    *made = (rt_door){.transport = transport,
                      .provider = provider,
                      .admit = admit,
                      .context = context,
                      .resume.fire = resume_accepting};
    rt_list_init(&made->strangers);
    rt_list_init(&made->resume.node);
    status = open_entrances(made, &addresses);
    if (status != RT_OK) {
        rt_door_close(made);
        return status;
    }
    rt_net_format_list(&addresses, section);
    rt_log(RT_LOG_DEBUG, "%s listens on %s", rt_provider_name(provider), section);
    *door = made;
    return RT_OK;
}

void rt_door_close(rt_door *door) {
    if (!door)
        return;
    for (size_t i = 0; i < door->entrance_count; i++)
        rt_watch_close(door->transport, &door->entrances[i].socket);
    RT_EACH(node, &door->strangers) {
        forget(RT_CONTAINER(node, stranger, node));
    }
    rt_list_remove(&door->resume.node);
    free(door);
}
