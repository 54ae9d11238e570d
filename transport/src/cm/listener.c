/* Listening and accepting. Unauthenticated clients cost at most a few descriptors for a few
 * seconds. */
#include "base/descriptor.h"
#include "cm/cm.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#define MAX_PENDING_CLIENTS 32
#define HANDSHAKE_TIMEOUT_SECONDS 10.0
#define ACCEPT_BATCH 16
#define ACCEPT_PAUSE_SECONDS 0.02

_Static_assert(RT_NET_LIST_BYTES <= RT_SECTION_BYTES, "a list of addresses must fit");

typedef struct rt_cm_listener rt_cm_listener;

typedef struct listen_socket {
    rt_watch socket;
    rt_cm_listener *listener;
} listen_socket;

struct rt_cm_listener {
    rt_transport *transport;
    unsigned users;
    rt_net_addresses addresses;
    size_t socket_count;
    listen_socket sockets[RT_NET_MAX_ADDRESSES];
    rt_list pending; /* oldest first */
    size_t pending_count;
    rt_timer resume;
    bool warned;
};

typedef struct pending_client {
    rt_list node;
    rt_cm_listener *listener;
    rt_watch socket;
    rt_timer timer;
    rt_net_address from;
    rt_handshake_reader reader;
} pending_client;

static void free_client(pending_client *client) {
    rt_watch_close(client->listener->transport, &client->socket);
    rt_list_remove(&client->timer.node);
    rt_list_remove(&client->node);
    client->listener->pending_count--;
    free(client);
}

/* Warns only once, since an unauthenticated client can cause it. */
static void warn_of_shortage(rt_cm_listener *listener) {
    if (!listener->warned)
        rt_log(RT_LOG_WARN, "%s", rt_last_error());
    listener->warned = true;
}

/* Not a warning, or a port scan could fill the log. */
static void drop(pending_client *client, const char *reason) {
    char text[RT_NET_TEXT_BYTES];
    rt_log(RT_LOG_INFO, "dropped a connection from %s: %s", rt_net_format(&client->from, text),
           reason);
    free_client(client);
}

static rt_status authenticate(const rt_cm_listener *listener, const rt_handshake *hello) {
    if (hello->provider == RT_PROVIDER_SHM ||
        hello->listener.id != rt_transport_identity(listener->transport)->id)
        return rt_fail(RT_PEER_FAILED, "it looks for another transport");
    if (!rt_transport_authenticates(listener->transport, &hello->listener))
        return rt_fail(RT_ACCESS_DENIED, "it does not know the address's secret");
    return RT_OK;
}

static rt_status admit(pending_client *client, const rt_handshake *hello, rt_handshake *answer) {
    rt_transport *transport = client->listener->transport;
    rt_watch_remove(transport, &client->socket);
    answer->provider = hello->provider;
    if (hello->proof == RT_FURTHER_SOCKET)
        return rt_connection_add_socket(transport, hello->provider, hello->private_data,
                                        client->socket.fd);
    answer->private_data = rt_transport_has_connected(transport, hello->sender);
    rt_connection *connection;
    rt_status status =
        rt_connection_accept(transport, hello->provider, hello->sender, hello->proof, &connection);
    if (status != RT_OK)
        return status;
    connection->private_data = hello->private_data;
    status = rt_cm_start(connection, client->socket.fd, &client->from);
    if (status != RT_OK)
        rt_connection_fail(connection, rt_fail(RT_ABORTED, "%s", rt_last_error()));
    return status;
}

/* Returns whether the handshake is still incomplete. */
static bool advance(pending_client *client) {
    rt_cm_listener *listener = client->listener;
    int fd = client->socket.fd;
    rt_handshake hello;
    rt_status status = rt_handshake_receive(fd, &client->reader, &hello);
    if (status == RT_PENDING)
        return true;
    bool deserves_answer = status == RT_OK || status == RT_MISMATCH;
    rt_handshake answer = {.sender = rt_transport_identity(listener->transport)->id};
    if (status == RT_OK)
        status = authenticate(listener, &hello);
    if (status == RT_OK)
        status = admit(client, &hello, &answer);
    answer.status = status;
    if (rt_is_shortage(status))
        warn_of_shortage(listener);
    rt_status sent = deserves_answer ? rt_handshake_send(fd, &answer) : RT_OK;
    if (sent != RT_OK && sent != RT_PEER_FAILED)
        warn_of_shortage(listener);
    if (sent != RT_OK)
        shutdown(fd, SHUT_RDWR); /* so that its new owner finds out */
    if (status == RT_OK) {
        client->socket.fd = -1;
        free_client(client);
    } else {
        drop(client, rt_last_error());
    }
    return false;
}

static void client_ready(rt_watch *socket, uint32_t events) {
    (void)events;
    advance(RT_CONTAINER(socket, pending_client, socket));
}

static void finish_or_drop(pending_client *client) {
    if (advance(client))
        drop(client, "it sent no handshake in time");
}

static void on_timeout(rt_timer *timer) {
    finish_or_drop(RT_CONTAINER(timer, pending_client, timer));
}

static rt_status add_client(rt_cm_listener *listener, int fd, const rt_net_address *from) {
    pending_client *client = malloc(sizeof *client);
    if (!client) {
        rt_descriptor_close(&fd);
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a connection");
    }
    *client = (pending_client){.listener = listener,
                               .socket = {fd, client_ready},
                               .timer.fire = on_timeout,
                               .from = *from};
    rt_list_init(&client->timer.node);
    rt_list_append(&listener->pending, &client->node);
    listener->pending_count++;
    if (!advance(client))
        return RT_OK;
    double timeout = rt_transport_settings(listener->transport)->timeout;
    rt_timer_set(
        listener->transport, &client->timer,
        rt_deadline(timeout < HANDSHAKE_TIMEOUT_SECONDS ? timeout : HANDSHAKE_TIMEOUT_SECONDS));
    rt_status status = rt_watch_add(listener->transport, &client->socket, EPOLLIN);
    if (status != RT_OK)
        free_client(client);
    else if (listener->pending_count > MAX_PENDING_CLIENTS)
        finish_or_drop(RT_CONTAINER(listener->pending.next, pending_client, node));
    return status;
}

static void watch_sockets(rt_cm_listener *listener, uint32_t events) {
    for (size_t i = 0; i < listener->socket_count; i++)
        rt_watch_change(listener->transport, &listener->sockets[i].socket, events);
}

static void resume_accepting(rt_timer *resume) {
    watch_sockets(RT_CONTAINER(resume, rt_cm_listener, resume), EPOLLIN);
}

static void accept_clients(rt_watch *socket, uint32_t events) {
    (void)events;
    rt_cm_listener *listener = RT_CONTAINER(socket, listen_socket, socket)->listener;
    rt_status status = RT_OK;
    for (int i = 0; i < ACCEPT_BATCH && status == RT_OK; i++) {
        int fd;
        rt_net_address from;
        status = rt_net_accept(socket->fd, &fd, &from);
        if (status == RT_OK)
            status = add_client(listener, fd, &from);
    }
    if (status == RT_OK || status == RT_PENDING)
        return;
    warn_of_shortage(listener);
    /* The socket stays readable, so trying again at once would spin. */
    watch_sockets(listener, 0);
    rt_timer_set(listener->transport, &listener->resume, rt_deadline(ACCEPT_PAUSE_SECONDS));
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
static rt_status open_sockets(rt_cm_listener *listener, rt_net_addresses *addresses) {
    for (size_t i = 0; i < addresses->count; i++) {
        listen_socket *next = &listener->sockets[listener->socket_count];
        *next = (listen_socket){{-1, accept_clients}, listener};
        rt_status status = listen_at(&addresses->at[i], &next->socket.fd);
        if (status == RT_NOT_SUPPORTED)
            continue;
        addresses->at[listener->socket_count++] = addresses->at[i];
        if (status == RT_OK)
            status = rt_watch_add(listener->transport, &next->socket, EPOLLIN);
        if (status != RT_OK)
            return status;
    }
    addresses->count = listener->socket_count;
    return addresses->count > 0 ? RT_OK : RT_NOT_SUPPORTED;
}

static rt_status open_listener(rt_transport *transport) {
    rt_cm_listener *made = *rt_transport_cm(transport) = malloc(sizeof *made);
    if (!made)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a listener");
    *made = (rt_cm_listener){.transport = transport, .users = 1, .resume.fire = resume_accepting};
    rt_list_init(&made->pending);
    rt_list_init(&made->resume.node);
    rt_status status = rt_net_choose(rt_transport_settings(transport), &made->addresses);
    if (status == RT_OK)
        status = open_sockets(made, &made->addresses);
    if (status != RT_OK)
        rt_cm_stop_listening(transport);
    return status;
}

rt_status rt_cm_listen(rt_transport *transport, char section[RT_SECTION_BYTES]) {
    rt_cm_listener *shared = *rt_transport_cm(transport);
    if (shared)
        shared->users++;
    rt_status status = shared ? RT_OK : open_listener(transport);
    if (status != RT_OK)
        return status;
    rt_net_format_list(&((rt_cm_listener *)*rt_transport_cm(transport))->addresses, section);
    if (!shared)
        rt_log(RT_LOG_DEBUG, "a transport listens on %s", section);
    return RT_OK;
}

void rt_cm_stop_listening(rt_transport *transport) {
    rt_cm_listener *listener = *rt_transport_cm(transport);
    if (--listener->users > 0)
        return;
    for (size_t i = 0; i < listener->socket_count; i++)
        rt_watch_close(transport, &listener->sockets[i].socket);
    RT_EACH(node, &listener->pending) {
        free_client(RT_CONTAINER(node, pending_client, node));
    }
    rt_list_remove(&listener->resume.node);
    free(listener);
    *rt_transport_cm(transport) = NULL;
}
