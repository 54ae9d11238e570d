/* Sending messages and notifications. Each completes on the listener's ack, and so has arrived
 * whatever becomes of this process. */
#include "ucx.h"

#define CHUNKS_IN_FLIGHT 64

void rt_ucx_sender_init(ucx_endpoint *self) {
    for (int kind = 0; kind < RT_KINDS; kind++) {
        rt_list_init(&self->outbox[kind]);
        rt_list_init(&self->unconfirmed[kind]);
    }
    rt_list_init(&self->announced);
    rt_list_init(&self->streamed);
}

/* The first of the requests, if it is among the first `count` of its kind. */
static rt_request *first_within(rt_list *requests, uint64_t count) {
    rt_request *request = ucx_first(requests);
    return request && (uintptr_t)request->state < count ? request : NULL;
}

static void announce(ucx_endpoint *self, rt_kind kind, rt_request *request) {
    bool is_message = kind == RT_KIND_MESSAGE;
    bool is_long = is_message && request->view.bytes > UCX_SHORT_BYTES;
    ucx_packet packet = {.type = UCX_ARRIVAL,
                         .arrival = {is_message ? request->view.bytes : request->notice.bytes, kind,
                                     request->notice.value}};
    request->begun = true;
    request->state = (void *)(uintptr_t)self->sent[kind]++;
    ucx_move(request, is_long ? &self->announced : &self->unconfirmed[kind]);
    rt_ucx_link_send_zcopy(&self->link, packet, request->view.data,
                           is_long ? 0 : request->view.bytes);
}

static bool advance_kind(ucx_endpoint *self, rt_kind kind) {
    bool moved = false;
    rt_request *request;
    for (; (request = ucx_first(&self->outbox[kind])) &&
           self->sent[kind] - self->link.ack.taken[kind] < ucx_window(kind);
         moved = true)
        announce(self, kind, request);
    return moved;
}

static bool stream(ucx_endpoint *self) {
    int chunks = 0;
    for (; chunks < CHUNKS_IN_FLIGHT && self->link.unsent < CHUNKS_IN_FLIGHT; chunks++) {
        rt_request *request = first_within(&self->announced, self->link.ack.taken[RT_KIND_MESSAGE]);
        if (!request)
            break;
        size_t offset = request->cursor.moved, left = request->view.bytes - offset;
        size_t bytes = left < UCX_CHUNK_BYTES ? left : UCX_CHUNK_BYTES;
        rt_ucx_link_send_zcopy(&self->link, (ucx_packet){.type = UCX_CHUNK},
                               (char *)request->view.data + offset, bytes);
        request->cursor.moved += bytes;
        if (bytes == left)
            ucx_move(request, &self->streamed);
    }
    return chunks > 0;
}

bool rt_ucx_sender_confirm(ucx_endpoint *self) {
    bool moved = false;
    for (int kind = 0; kind < RT_KINDS; kind++) {
        uint64_t arrived = self->link.ack.arrived[kind];
        for (rt_request *request; (request = first_within(&self->unconfirmed[kind], arrived));
             moved = true)
            rt_complete(request, RT_OK);
    }
    for (; self->landed < self->link.ack.landed && ucx_first(&self->streamed); moved = true) {
        rt_complete(ucx_first(&self->streamed), RT_OK);
        self->landed++;
    }
    return moved;
}

bool rt_ucx_sender_advance(ucx_endpoint *self) {
    bool moved = rt_ucx_sender_confirm(self);
    moved |= advance_kind(self, RT_KIND_MESSAGE);
    moved |= advance_kind(self, RT_KIND_NOTIFICATION);
    return stream(self) || moved;
}
