/* The tcp provider's table, and its listener. */
#include "tcp.h"

#include <stdlib.h>

static rt_status check(void) {
    rt_net_addresses addresses;
    return rt_net_choose(&(rt_settings){0}, &addresses);
}

static void close_listener(void *state) {
    tcp_listener *listener = state;
    rt_cm_listener_close(listener->cm_listener);
    rt_tcp_links_close(listener);
    rt_tcp_progress_close(listener);
    free(listener);
}

static rt_status open_listener(rt_transport *transport, char section[RT_SECTION_BYTES],
                               void **state) {
    tcp_listener *listener = calloc(1, sizeof *listener);
    if (!listener)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a listener");
    listener->transport = transport;
    listener->health.fire = rt_tcp_links_check_health;
    rt_list_init(&listener->health.node);
    rt_list_init(&listener->links);
    rt_list_init(&listener->ended_links);
    rt_list_init(&listener->busy_links);
    rt_status status = rt_tcp_progress_open(listener);
    if (status == RT_OK)
        status = rt_cm_listen(transport, RT_PROVIDER_TCP, rt_tcp_accept, listener, section,
                              &listener->cm_listener);
    if (status == RT_OK)
        *state = listener;
    else
        close_listener(listener);
    return status;
}

static void submit(rt_request *request) {
    tcp_endpoint *endpoint = request->endpoint->state;
    if (request->operation == RT_OP_SEND) {
        rt_list_append(&endpoint->sends, &request->queue);
        rt_tcp_flush(endpoint->link);
    } else {
        rt_tcp_submit_transfer(endpoint, request);
    }
}

/* Input is queued as it arrives. So more can come only on another link of the peer that has
 * gone. */
static bool has_more_from(void *state, uint64_t sender) {
    tcp_listener *listener = state;
    RT_EACH(node, &listener->links) {
        const tcp_link *link = RT_CONTAINER(node, tcp_link, node);
        if (link->peer == sender && link->is_closing && link->passive == TCP_IN_USE)
            return true;
    }
    return false;
}

const rt_provider_ops rt_tcp_provider = {
    .id = RT_PROVIDER_TCP,
    .check = check,
    .listen = open_listener,
    .close = close_listener,
    .linger = rt_tcp_linger,
    .connect = rt_tcp_connect,
    .halt = rt_tcp_halt,
    .disconnect = rt_tcp_disconnect,
    .try_transfer = rt_default_try_transfer,
    .map = rt_default_map,
    .submit = submit,
    .take = rt_tcp_take,
    .abandon = rt_tcp_abandon,
    .flush = has_more_from,
    .poll = rt_tcp_poll,
    .arm = rt_tcp_arm,
    .add_memory = rt_default_add_memory,
    .remove_memory = rt_default_remove_memory,
};
