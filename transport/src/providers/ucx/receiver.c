/* Receiving messages and notifications. Every byte is copied here, from UCX's buffers, so that a
 * receive can be given up at any moment. */
#include "ucx.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct arrival {
    rt_envelope envelope;
    rt_list node;
    ucx_passive_ep *passive; /* NULL once it has left */
    char data[];
} arrival;

static bool is_long(rt_kind kind, uint64_t bytes) {
    return kind == RT_KIND_MESSAGE && bytes > UCX_SHORT_BYTES;
}

static void discard(arrival *item) {
    rt_match_remove(&item->envelope);
    rt_list_remove(&item->node);
    free(item);
}

static bool add_arrival(ucx_passive_ep *self, const ucx_packet *packet, const void *data,
                        size_t bytes) {
    if (packet->arrival.kind >= RT_KINDS)
        return false;
    rt_kind kind = (rt_kind)packet->arrival.kind;
    bool has_bytes = kind == RT_KIND_MESSAGE && !is_long(kind, packet->arrival.bytes);
    if (bytes != (has_bytes ? packet->arrival.bytes : 0) ||
        self->link.ack.arrived[kind] - self->link.ack.taken[kind] >= ucx_window(kind))
        return false;
    arrival *item = malloc(sizeof *item + bytes);
    if (!item) {
        rt_ucx_link_fail(&self->link, rt_fail(RT_OUT_OF_MEMORY, "no memory for a message"));
        return true;
    }
    item->envelope = (rt_envelope){
        .provider = &rt_ucx_provider,
        .kind = kind,
        .arrival = {self->link.peer, packet->arrival.bytes, packet->arrival.value, 0}};
    item->passive = self;
    if (bytes > 0)
        memcpy(item->data, data, bytes);
    rt_list_append(&self->arrivals, &item->node);
    self->link.ack.arrived[kind]++;
    rt_match_add(self->link.transport, &item->envelope);
    return true;
}

/* A taken receive keeps its message's length in `notice`. */
static bool land(ucx_passive_ep *self, const void *data, size_t bytes) {
    rt_request *request = ucx_first(&self->receiving);
    if (!request || bytes == 0 || bytes > request->notice.bytes - request->cursor.moved)
        return false;
    memcpy((char *)request->view.data + request->cursor.moved, data, bytes);
    request->cursor.moved += bytes;
    if (request->cursor.moved == request->notice.bytes) {
        self->link.ack.landed++;
        /* The ack goes first: the program may well exit next. */
        rt_ucx_receiver_report(self);
        rt_complete(request, RT_OK);
    }
    return true;
}

bool rt_ucx_receiver_receive(ucx_passive_ep *self, const ucx_packet *packet, const void *data,
                             size_t bytes) {
    if (packet->type == UCX_CHUNK)
        return land(self, data, bytes);
    return packet->type == UCX_ARRIVAL && add_arrival(self, packet, data, bytes);
}

static void send_ack(ucx_passive_ep *self) {
    self->reported = self->link.ack;
    rt_ucx_link_send(&self->link, (ucx_packet){.type = UCX_ACK, .ack = self->link.ack}, NULL, 0);
}

bool rt_ucx_receiver_report(ucx_passive_ep *self) {
    const ucx_ack *now = &self->link.ack, *told = &self->reported;
    bool due = now->landed != told->landed;
    for (int kind = 0; kind < RT_KINDS; kind++) {
        /* A sender needs to hear of taken messages only when it is running out of room. */
        bool cramped = now->arrived[kind] - told->taken[kind] > ucx_window((rt_kind)kind) / 2;
        due |= now->arrived[kind] != told->arrived[kind];
        due |= cramped && now->taken[kind] != told->taken[kind];
    }
    if (due)
        send_ack(self);
    return due;
}

void rt_ucx_take(rt_envelope *envelope, rt_request *request) {
    arrival *item = RT_CONTAINER(envelope, arrival, envelope);
    ucx_passive_ep *self = item->passive;
    if (self)
        self->link.ack.taken[envelope->kind]++;
    if (self && is_long(envelope->kind, envelope->arrival.bytes)) {
        request->state = self;
        request->notice = envelope->arrival;
        ucx_move(request, &self->receiving);
        send_ack(self);
    } else {
        if (envelope->kind == RT_KIND_MESSAGE && envelope->arrival.bytes > 0)
            memcpy(request->view.data, item->data, envelope->arrival.bytes);
        if (self)
            rt_ucx_receiver_report(self);
        rt_complete(request, RT_OK);
    }
    discard(item);
}

/* The rest of the message has nowhere to go, and later ones must not overtake it. */
void rt_ucx_abandon(rt_request *request) {
    ucx_passive_ep *self = request->state;
    char why[RT_ERROR_BYTES];
    snprintf(why, sizeof why, "%s", rt_last_error()); /* the request is about to fail with it */
    rt_ucx_link_fail(&self->link, rt_fail(RT_PEER_FAILED,
                                          "a receive from peer %016" PRIx64 " was given up "
                                          "in mid-message",
                                          self->link.peer));
    rt_fail(RT_ABORTED, "%s", why);
}

void rt_ucx_receiver_end(ucx_passive_ep *self, rt_status status) {
    for (rt_request *request; (request = ucx_first(&self->receiving));)
        rt_complete(request, status);
    RT_EACH(node, &self->arrivals) {
        arrival *item = RT_CONTAINER(node, arrival, node);
        if (is_long(item->envelope.kind, item->envelope.arrival.bytes)) {
            discard(item);
            continue;
        }
        item->passive = NULL;
        rt_list_remove(node);
        rt_list_append(&self->listener->leftovers, node);
    }
}

void rt_ucx_discard_leftovers(ucx_listener *listener) {
    RT_EACH(node, &listener->leftovers) {
        discard(RT_CONTAINER(node, arrival, node));
    }
}
