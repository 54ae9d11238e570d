/* An endpoint's end of its channel: messages, notifications, and relayed transfers. */
#include "shm.h"

#include <errno.h>
#include <string.h>

static rt_request *first_in(const rt_list *queue) {
    return rt_list_empty(queue) ? NULL : RT_CONTAINER(queue->next, rt_request, queue);
}

static rt_status open_channel(shm_endpoint *self) {
    rt_segment *segment;
    rt_status status = rt_segment_create(sizeof(shm_channel), &segment);
    if (status != RT_OK)
        return status;
    shm_packet packet = {.kind = SHM_CHANNEL, .segment_id = rt_segment_id(segment)};
    int error = rt_shm_send(self->socket.fd, packet, rt_segment_acquire_fd(packet.segment_id));
    rt_segment_release_fd();
    rt_segment_withdraw(segment);
    if (error) {
        rt_segment_close(segment);
        return error == EPIPE || error == ECONNRESET
                   ? rt_shm_fail_gone(self)
                   : rt_fail_errno(error, "cannot pass a channel to the peer");
    }
    self->segment = segment;
    self->channel = rt_segment_data(segment);
    return RT_OK;
}

/* Reads the receiver's counter, which costs a cache miss, only if the last value shows no room. */
static bool has_room(shm_endpoint *self, rt_kind kind, uint64_t wanted) {
    uint64_t capacity = kind == RT_KIND_MESSAGE ? SHM_RING_BYTES : SHM_NOTICES;
    if (self->produced[kind] + wanted - self->consumed[kind] > capacity)
        self->consumed[kind] = self->channel->counters[kind].consumed;
    return self->produced[kind] + wanted - self->consumed[kind] <= capacity;
}

static void publish(shm_endpoint *self, rt_kind kind, uint64_t amount) {
    shm_channel *channel = self->channel;
    channel->counters[kind].produced = self->produced[kind] += amount;
    uint32_t bit = 1U << kind;
    if ((channel->receiver_asleep & bit) &&
        (atomic_fetch_and(&channel->receiver_asleep, ~bit) & bit))
        shm_ring_doorbell(self->socket.fd);
}

/* A send's cursor counts the bytes of its frame. */
static bool can_send(shm_endpoint *self) {
    rt_request *send = first_in(&self->queues[RT_KIND_MESSAGE]);
    return send &&
           has_room(self, RT_KIND_MESSAGE, shm_step_bytes(send->view.bytes, send->cursor.moved));
}

static bool can_notify(shm_endpoint *self) {
    return !rt_list_empty(&self->queues[RT_KIND_NOTIFICATION]) &&
           has_room(self, RT_KIND_NOTIFICATION, 1);
}

static bool can_relay(const shm_endpoint *self) {
    return !rt_list_empty(&self->relays) &&
           (!self->relay_in_flight || self->channel->relay.loads.consumed == self->relay_loads);
}

static void send_step(shm_endpoint *self) {
    rt_request *send = first_in(&self->queues[RT_KIND_MESSAGE]);
    uint64_t bytes = send->view.bytes, position = self->produced[RT_KIND_MESSAGE];
    uint64_t step = shm_step_bytes(bytes, send->cursor.moved);
    if (!send->begun)
        memcpy(self->channel->ring + position % SHM_RING_BYTES, &bytes, sizeof bytes);
    send->begun = true;
    rt_shm_copy_step(self->channel, position, send->view.data, bytes, send->cursor.moved, true);
    publish(self, RT_KIND_MESSAGE, step);
    send->cursor.moved += step;
    if (send->cursor.moved == shm_frame_bytes(bytes))
        rt_complete(send, RT_OK);
    else
        rt_request_wake(send);
}

static void notify_step(shm_endpoint *self) {
    rt_request *notify = first_in(&self->queues[RT_KIND_NOTIFICATION]);
    self->channel->notices[self->produced[RT_KIND_NOTIFICATION] % SHM_NOTICES] =
        (shm_notice){notify->notice.bytes, notify->notice.value};
    publish(self, RT_KIND_NOTIFICATION, 1);
    rt_complete(notify, RT_OK);
}

static rt_status finish_load(shm_endpoint *self, rt_request *request) {
    shm_relay *relay = &self->channel->relay;
    self->relay_in_flight = false;
    rt_status status = (rt_status)relay->status;
    if (status == RT_ACCESS_DENIED)
        return rt_fail_key();
    if (status != RT_OK)
        return rt_fail(RT_OUT_OF_RANGE, "the peer cannot reach those bytes of its memory");
    if (!request->transfer.write)
        rt_shm_relay_unload(relay, &request->transfer, &self->relay_start, request->cursor.moved);
    return RT_OK;
}

static void relay_step(shm_endpoint *self) {
    rt_request *request = first_in(&self->relays);
    rt_status status = self->relay_in_flight ? finish_load(self, request) : RT_OK;
    if (status == RT_OK && request->cursor.moved < request->transfer.bytes) {
        request->begun = self->relay_in_flight = true;
        self->relay_start = request->cursor;
        rt_shm_relay_load(&self->channel->relay, &request->transfer, &request->cursor);
        self->channel->relay.loads.produced = ++self->relay_loads;
        shm_ring_doorbell(self->socket.fd);
    } else if (status == RT_OK && request->operation == RT_OP_NOTIFY) {
        rt_list_remove(&request->queue);
        rt_list_append(&self->queues[RT_KIND_NOTIFICATION], &request->queue);
    } else {
        rt_complete(request, status);
    }
}

bool rt_shm_sender_pump(shm_endpoint *self) {
    if (self->channel->receiver_left) {
        rt_endpoint_break(self->endpoint,
                          rt_fail(RT_PEER_FAILED, "the peer gave up in the middle of a message"));
        return true;
    }
    bool moved = can_relay(self);
    if (moved)
        relay_step(self);
    for (int i = 0; i < SHM_NOTICES && can_notify(self); i++, moved = true)
        notify_step(self);
    uint64_t limit = self->produced[RT_KIND_MESSAGE] + SHM_RING_BYTES;
    for (; self->produced[RT_KIND_MESSAGE] < limit && can_send(self); moved = true)
        send_step(self);

    if (rt_list_empty(&self->relays) && rt_list_empty(&self->queues[RT_KIND_MESSAGE]) &&
        rt_list_empty(&self->queues[RT_KIND_NOTIFICATION]))
        rt_list_remove(&self->busy_node);
    return moved;
}

bool rt_shm_sender_arm(shm_endpoint *self) {
    if (!self->channel->sender_asleep)
        self->channel->sender_asleep = true;
    return !can_send(self) && !can_notify(self) && !can_relay(self);
}

static rt_list *queue_for(shm_endpoint *self, const rt_request *request) {
    if (request->operation == RT_OP_SEND)
        return &self->queues[RT_KIND_MESSAGE];
    /* A notification must not overtake one whose write is still being relayed. */
    if (request->transfer.bytes > 0 || !rt_list_empty(&self->relays))
        return &self->relays;
    return &self->queues[RT_KIND_NOTIFICATION];
}

void rt_shm_enqueue(shm_endpoint *self, rt_request *request) {
    rt_status status = self->channel ? RT_OK : open_channel(self);
    if (!self->channel) {
        rt_complete(request, status);
        return;
    }
    rt_list_append(queue_for(self, request), &request->queue);
    if (rt_list_empty(&self->busy_node))
        rt_list_append(&self->listener->busy_endpoints, &self->busy_node);
    rt_shm_sender_pump(self);
}
