/* Connecting to a listener. Its addresses are tried in turn, but one that is slow to answer does
 * not hold up the next for long: some lead nowhere from here, and only a timeout would say so. */
#include "base/descriptor.h"
#include "cm/cm.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#define ATTEMPT_DELAY_SECONDS 0.5

typedef struct rt_cm_connector rt_cm_connector;

typedef struct attempt {
    rt_watch socket;
    rt_cm_connector *connector;
    bool has_sent_hello;
    rt_handshake_reader reader;
} attempt;

struct rt_cm_connector {
    rt_transport *transport;
    rt_connection *connection;
    rt_handshake hello;
    rt_net_addresses addresses;
    attempt attempts[RT_NET_MAX_ADDRESSES];
    size_t started, failed, refused;
    rt_timer next_attempt;
    rt_status status; /* RT_PEER_FAILED, unless some attempt failed with a more specific status */
    char failures[RT_ERROR_BYTES / 2];
};

static const rt_net_address *address_of(const attempt *try) {
    return &try->connector->addresses.at[try - try->connector->attempts];
}

void rt_cm_cancel(rt_connection *connection) {
    rt_cm_connector *connector = connection->connector;
    connection->connector = NULL;
    if (!connector)
        return;
    for (size_t i = 0; i < connector->started; i++)
        rt_watch_close(connector->transport, &connector->attempts[i].socket);
    rt_list_remove(&connector->next_attempt.node);
    free(connector);
}

static void record_failure(attempt *try, rt_status status) {
    rt_cm_connector *connector = try->connector;
    char text[RT_NET_TEXT_BYTES];
    size_t used = strlen(connector->failures);
    snprintf(connector->failures + used, sizeof connector->failures - used, "%s%s: %s",
             used ? ", " : "", rt_net_format(address_of(try), text), rt_last_error());
    if (status != RT_PEER_FAILED)
        connector->status = status;
    connector->failed++;
    rt_watch_close(connector->transport, &try->socket);
}

static rt_status explain(const rt_cm_connector *connector) {
    if (connector->status != RT_PEER_FAILED)
        return rt_fail(connector->status, "%s", connector->failures);
    bool all_refuse = connector->refused == connector->failed;
    connector->connection->peer_is_gone |= all_refuse;
    return rt_fail(RT_PEER_FAILED,
                   "%s%s (if the peer is still running, set its MESHCOMMS_SOCKET_IFNAME to an "
                   "interface that this host reaches)",
                   all_refuse ? "every address refuses: " : "", connector->failures);
}

static rt_status explain_connect(rt_cm_connector *connector, int error) {
    char reason[128];
    connector->refused += error == ECONNREFUSED;
    if (error == EMFILE || error == ENFILE || rt_socket_lacks_memory(error))
        return rt_fail_errno(error, "cannot open a socket");
    return rt_fail(RT_PEER_FAILED, "%s", strerror_r(error, reason, sizeof reason));
}

static void attempt_ready(rt_watch *socket, uint32_t events);

/* Returns whether any attempt is under way. */
static bool start_next(rt_cm_connector *connector) {
    while (connector->started < connector->addresses.count) {
        attempt *try = &connector->attempts[connector->started++];
        *try = (attempt){.socket = {-1, attempt_ready}, .connector = connector};
        int error = rt_net_connect(address_of(try), &try->socket.fd);
        rt_status status = error ? explain_connect(connector, error)
                                 : rt_watch_add(connector->transport, &try->socket, EPOLLOUT);
        if (status == RT_OK) {
            rt_timer_set(connector->transport, &connector->next_attempt,
                         rt_deadline(ATTEMPT_DELAY_SECONDS));
            break;
        }
        record_failure(try, status);
    }
    return connector->failed < connector->started;
}

static void on_attempt_delay(rt_timer *next_attempt) {
    start_next(RT_CONTAINER(next_attempt, rt_cm_connector, next_attempt));
}

static rt_status check_answer(rt_cm_connector *connector, const rt_handshake *answer) {
    if (answer->sender != connector->hello.listener.id) {
        connector->refused++;
        return rt_fail(RT_PEER_FAILED, "another transport listens there");
    }
    if (answer->status == RT_ACCESS_DENIED)
        return rt_fail_secret_refused();
    if (answer->status != RT_OK)
        return rt_fail(RT_PEER_FAILED, "the peer could not take the connection (%s)",
                       rt_status_name(answer->status));
    return RT_OK;
}

static rt_status advance(attempt *try, rt_handshake *answer) {
    if (try->has_sent_hello) {
        rt_status status = rt_handshake_receive(try->socket.fd, &try->reader, answer);
        return status == RT_OK ? check_answer(try->connector, answer) : status;
    }
    int error = 0;
    socklen_t length = sizeof error;
    if (getsockopt(try->socket.fd, SOL_SOCKET, SO_ERROR, &error, &length) == 0 && error)
        return explain_connect(try->connector, error);
    rt_status status = rt_handshake_send(try->socket.fd, &try->connector->hello);
    if (status != RT_OK)
        return status;
    try->has_sent_hello = true;
    rt_net_keep_alive(try->socket.fd,
                      rt_transport_settings(try->connector->transport)->link_timeout);
    rt_watch_change(try->connector->transport, &try->socket, EPOLLIN);
    return RT_PENDING;
}

rt_status rt_cm_start(rt_connection *connection, int fd, const rt_net_address *peer) {
    char text[RT_NET_TEXT_BYTES];
    snprintf(connection->where, sizeof connection->where, " at %s", rt_net_format(peer, text));
    return connection->provider->start(connection, fd);
}

static void attempt_ready(rt_watch *socket, uint32_t events) {
    (void)events;
    attempt *try = RT_CONTAINER(socket, attempt, socket);
    rt_cm_connector *connector = try->connector;
    rt_handshake answer = {0};
    rt_status status = advance(try, &answer);
    if (status == RT_PENDING)
        return;
    if (status != RT_OK) {
        record_failure(try, status);
        if (status != RT_ACCESS_DENIED && start_next(connector))
            return;
        status = explain(connector);
    }
    int fd = socket->fd;
    rt_net_address to = *address_of(try);
    rt_connection *connection = connector->connection;
    rt_watch_remove(connector->transport, socket);
    socket->fd = -1;
    rt_cm_cancel(connection);
    if (status == RT_OK)
        status = rt_connection_gives_way(connection, answer.private_data)
                     ? RT_ABORTED
                     : rt_cm_start(connection, fd, &to);
    if (status != RT_OK) {
        rt_connection_fail(connection, status);
        rt_descriptor_close(&fd);
    }
}

rt_status rt_cm_connect(rt_connection *connection, const char *section) {
    rt_cm_connector *made = connection->connector = malloc(sizeof *made);
    if (!made)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a connection");
    const rt_identity *own = rt_transport_identity(connection->transport);
    *made = (rt_cm_connector){.transport = connection->transport,
                              .connection = connection,
                              .hello = {.provider = connection->provider->id,
                                        .listener = connection->peer,
                                        .sender = own->id,
                                        .proof = rt_connection_proof(own, connection->peer.id),
                                        .private_data = connection->private_data},
                              .next_attempt.fire = on_attempt_delay,
                              .status = RT_PEER_FAILED};
    rt_list_init(&made->next_attempt.node);
    rt_status status = rt_net_parse_list(section, &made->addresses);
    if (status != RT_OK)
        return status;
    rt_net_prefer_near(&made->addresses);
    return start_next(made) ? RT_OK : explain(made);
}
