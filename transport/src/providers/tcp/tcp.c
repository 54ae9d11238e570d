/* The tcp provider's table, and its listener. */
#include "tcp.h"

#include <stdlib.h>

static rt_status check(void) {
    rt_net_addresses addresses;
    return rt_net_choose(&(rt_settings){0}, &addresses);
}

static void free_listener(tcp_listener *listener) {
    rt_list_remove(&listener->health.node);
    rt_list_remove(&listener->cork_timer.node);
    rt_tcp_progress_close(listener);
    free(listener);
}

static void close_listener(void *state) {
    rt_cm_stop_listening(((tcp_listener *)state)->transport);
    free_listener(state);
}

static rt_status open_listener(rt_transport *transport, char section[RT_SECTION_BYTES],
                               void **state) {
    tcp_listener *listener = malloc(sizeof *listener + TCP_INPUT_BYTES);
    if (!listener)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a listener");
    *listener = (tcp_listener){.transport = transport,
                               .health.fire = rt_tcp_check_health,
                               .cork_timer.fire = rt_tcp_cork_expires,
                               .input = (uint8_t *)(listener + 1)};
    rt_list_init(&listener->health.node);
    rt_list_init(&listener->cork_timer.node);
    rt_list_init(&listener->links);
    rt_list_init(&listener->corked_links);
    rt_list_init(&listener->blocked_links);
    rt_status status = rt_tcp_progress_open(listener);
    if (status == RT_OK)
        status = rt_cm_listen(transport, section);
    if (status == RT_OK)
        *state = listener;
    else
        free_listener(listener);
    return status;
}

static int64_t round_trip(const rt_connection *connection) {
    const tcp_link *link = connection->state;
    return rt_net_round_trip(link->sockets[0].fd);
}

const rt_provider_ops rt_tcp_provider = {
    .id = RT_PROVIDER_TCP,
    .check = check,
    .listen = open_listener,
    .close = close_listener,
    .linger = rt_tcp_linger,
    .connect = rt_tcp_connect,
    .start = rt_tcp_start,
    .add_socket = rt_tcp_add_socket,
    .halt = rt_tcp_halt,
    .send = rt_tcp_send,
    .round_trip = round_trip,
    .poll = rt_tcp_poll,
    .arm = rt_tcp_arm,
};
