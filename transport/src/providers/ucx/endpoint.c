/* The active end of a link. It is connected once a packet has made a round trip over UCX. */
#include "base/descriptor.h"
#include "ucx.h"

#include <stdlib.h>

static ucx_endpoint *endpoint_of(ucx_link *link) {
    return RT_CONTAINER(link, ucx_endpoint, link);
}

static bool receive(ucx_link *link, const ucx_packet *packet, const void *data, size_t bytes) {
    ucx_endpoint *self = endpoint_of(link);
    if (packet->type == UCX_FETCHED)
        return rt_ucx_relay_receive(self, data, bytes);
    if (packet->type == UCX_ACK) {
        self->link.ack = packet->ack;
    } else if (packet->type == UCX_WELCOME && self->connecting) {
        rt_ucx_relay_choose(self);
        rt_complete(self->connecting, RT_OK);
        self->connecting = NULL;
    } else {
        return rt_ucx_rkeys_receive(self, packet, data, bytes);
    }
    return true;
}

static bool advance(ucx_link *link) {
    ucx_endpoint *self = endpoint_of(link);
    if (link->packets_sent == 0 && self->connecting) {
        rt_ucx_link_send(link, (ucx_packet){.type = UCX_HELLO}, NULL, 0);
        return true;
    }
    bool moved = rt_ucx_transfers_advance(self);
    moved |= rt_ucx_rkeys_release_revoked(self);
    return rt_ucx_sender_advance(self) || moved;
}

static void end(ucx_link *link, rt_status status) {
    rt_ucx_sender_confirm(endpoint_of(link));
    rt_endpoint_break(endpoint_of(link)->handle, status);
}

static void closing(ucx_link *link) {
    rt_ucx_rkeys_drop(endpoint_of(link));
    rt_ucx_relay_drop(endpoint_of(link));
}

static const ucx_role caller = {true, receive, advance, end, closing};

static void on_connect(void *context, rt_status status, int fd, const rt_net_address *to,
                       const rt_handshake *answer) {
    (void)to, (void)answer;
    ucx_endpoint *self = context;
    self->connector = NULL;
    if (status == RT_OK && (status = rt_ucx_wireup_start(&self->link, fd)) != RT_OK)
        rt_descriptor_close(&fd);
    if (status == RT_OK)
        rt_list_append(&self->listener->links, &self->link.node);
    else
        rt_endpoint_break(self->handle, status);
}

void rt_ucx_connect(void *listener, rt_request *request, const char *section) {
    rt_endpoint *handle = request->endpoint;
    ucx_endpoint *self = handle->state = calloc(1, sizeof *self);
    if (!self) {
        rt_complete(request, rt_fail(RT_OUT_OF_MEMORY, "no memory for an endpoint"));
        return;
    }
    self->handle = handle;
    self->listener = listener;
    self->connecting = request;
    request->begun = true;
    rt_ucx_link_init(&self->link, &caller, handle->transport, handle->peer.id);
    rt_list_init(&self->fetches);
    rt_ucx_rkeys_init(self);
    rt_ucx_transfers_init(self);
    rt_ucx_sender_init(self);
    rt_status status = rt_cm_connect(handle, section, 0, on_connect, self, &self->connector);
    if (status != RT_OK)
        rt_endpoint_break(handle, status);
}

void rt_ucx_halt(rt_endpoint *handle) {
    ucx_endpoint *self = handle->state;
    if (!self)
        return;
    rt_cm_cancel(self->connector);
    self->connector = NULL;
    rt_ucx_link_close(&self->link);
}

void rt_ucx_disconnect(rt_endpoint *handle) {
    free(handle->state);
}
