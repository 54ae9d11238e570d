/* Connecting to a door. Its addresses are tried in turn, but one that is slow to answer does not
 * hold up the next for long: some lead nowhere from here, and only a timeout would say so. */
#include "cm/cm.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

#define HEAD_START_SECONDS 0.5

typedef struct attempt {
    rt_watch socket;
    rt_dial *dial;
    bool greeted;
    rt_greeting_reader reader;
} attempt;

struct rt_dial {
    rt_transport *transport;
    rt_endpoint *endpoint;
    rt_greeting hello;
    rt_dial_done done;
    void *context;
    rt_net_addresses addresses;
    attempt attempts[RT_NET_MAX_ADDRESSES];
    size_t started, failed, refused;
    rt_timer head_start;
    rt_status status; /* RT_PEER_FAILED, unless some attempt had a more telling end */
    char failures[RT_ERROR_BYTES / 2];
};

static const rt_net_address *address_of(const attempt *try) {
    return &try->dial->addresses.at[try - try->dial->attempts];
}

void rt_dial_cancel(rt_dial *dial) {
    if (!dial)
        return;
    for (size_t i = 0; i < dial->started; i++)
        rt_watch_close(dial->transport, &dial->attempts[i].socket);
    rt_list_remove(&dial->head_start.node);
    free(dial);
}

static void record_failure(attempt *try, rt_status status) {
    rt_dial *dial = try->dial;
    char text[RT_NET_TEXT_BYTES];
    size_t used = strlen(dial->failures);
    snprintf(dial->failures + used, sizeof dial->failures - used, "%s%s: %s", used ? ", " : "",
             rt_net_format(address_of(try), text), rt_last_error());
    if (status != RT_PEER_FAILED)
        dial->status = status;
    dial->failed++;
    rt_watch_close(dial->transport, &try->socket);
}

static rt_status explain(const rt_dial *dial) {
    if (dial->status != RT_PEER_FAILED)
        return rt_fail(dial->status, "%s", dial->failures);
    bool all_refuse = dial->refused == dial->failed;
    dial->endpoint->peer_is_gone |= all_refuse;
    return rt_fail(RT_PEER_FAILED,
                   "%s%s (if the peer is still running, set its MESHCOMMS_SOCKET_IFNAME to an "
                   "interface that this host reaches)",
                   all_refuse ? "every address refuses: " : "", dial->failures);
}

static rt_status explain_connect(rt_dial *dial, int error) {
    char reason[128];
    dial->refused += error == ECONNREFUSED;
    if (error == EMFILE || error == ENFILE || rt_socket_lacks_memory(error))
        return rt_fail_errno(error, "cannot open a socket");
    return rt_fail(RT_PEER_FAILED, "%s", strerror_r(error, reason, sizeof reason));
}

static void attempt_ready(rt_watch *socket, uint32_t events);

/* Returns whether any attempt is under way. */
static bool start_next(rt_dial *dial) {
    while (dial->started < dial->addresses.count) {
        attempt *try = &dial->attempts[dial->started++];
        *try = (attempt){.socket = {-1, attempt_ready}, .dial = dial};
        int error = rt_net_connect(address_of(try), &try->socket.fd);
        rt_status status = error ? explain_connect(dial, error)
                                 : rt_watch_add(dial->transport, &try->socket, EPOLLOUT);
        if (status == RT_OK) {
            rt_timer_set(dial->transport, &dial->head_start, rt_deadline(HEAD_START_SECONDS));
            break;
        }
        record_failure(try, status);
    }
    return dial->failed < dial->started;
}

static void end_head_start(rt_timer *head_start) {
    start_next(RT_CONTAINER(head_start, rt_dial, head_start));
}

static rt_status check_answer(rt_dial *dial, const rt_greeting *answer) {
    if (answer->sender != dial->hello.listener.id || answer->provider != dial->hello.provider) {
        dial->refused++;
        return rt_fail(RT_PEER_FAILED, "another transport listens there");
    }
    if (answer->verdict == RT_ACCESS_DENIED)
        return rt_fail_secret_refused();
    if (answer->verdict != RT_OK)
        return rt_fail(RT_PEER_FAILED, "the peer could not take the connection (%s)",
                       rt_status_name(answer->verdict));
    return RT_OK;
}

static rt_status advance(attempt *try, rt_greeting *answer) {
    if (try->greeted) {
        rt_status status = rt_greeting_receive(try->socket.fd, &try->reader, answer);
        return status == RT_OK ? check_answer(try->dial, answer) : status;
    }
    int error = 0;
    socklen_t length = sizeof error;
    if (getsockopt(try->socket.fd, SOL_SOCKET, SO_ERROR, &error, &length) == 0 && error)
        return explain_connect(try->dial, error);
    rt_status status = rt_greeting_send(try->socket.fd, &try->dial->hello);
    if (status != RT_OK)
        return status;
    try->greeted = true;
    rt_net_keep_alive(try->socket.fd, rt_transport_settings(try->dial->transport)->link_timeout);
    rt_watch_change(try->dial->transport, &try->socket, EPOLLIN);
    return RT_PENDING;
}

static void attempt_ready(rt_watch *socket, uint32_t events) {
    (void)events;
    attempt *try = RT_CONTAINER(socket, attempt, socket);
    rt_dial *dial = try->dial;
    rt_greeting answer = {0};
    rt_status status = advance(try, &answer);
    if (status == RT_PENDING)
        return;
    if (status != RT_OK) {
        record_failure(try, status);
        if (status != RT_ACCESS_DENIED && start_next(dial))
            return;
        status = explain(dial);
    }
    int fd = socket->fd;
    rt_net_address to = *address_of(try);
    rt_dial_done done = dial->done;
    void *context = dial->context;
    rt_watch_remove(dial->transport, socket);
    socket->fd = -1;
    rt_dial_cancel(dial);
    done(context, status, fd, &to, &answer);
}

rt_status rt_dial_start(rt_endpoint *endpoint, const char *section, uint64_t note,
                        rt_dial_done done, void *context, rt_dial **dial) {
    *dial = NULL;
    rt_dial *made = malloc(sizeof *made);
    if (!made)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a connection");
    *made = (rt_dial){.transport = endpoint->transport,
                      .endpoint = endpoint,
                      .hello = {.provider = endpoint->provider->id,
                                .listener = endpoint->peer,
                                .sender = rt_id(endpoint->transport),
                                .note = {note}},
                      .done = done,
                      .context = context,
                      .head_start.fire = end_head_start,
                      .status = RT_PEER_FAILED};
    rt_list_init(&made->head_start.node);
    rt_status status = rt_net_parse_list(section, &made->addresses);
    if (status == RT_OK) {
        rt_net_prefer_near(&made->addresses);
        status = start_next(made) ? RT_OK : explain(made);
    }
    if (status == RT_OK)
        *dial = made;
    else
        rt_dial_cancel(made);
    return status;
}
