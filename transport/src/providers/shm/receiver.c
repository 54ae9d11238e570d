/* A link's end of its channel. Only the first message and the first notification are queued for
 * matching; the rest wait in the channel, which is what bounds them. */
#include "shm.h"

#include <string.h>

static uint64_t unread(const shm_link *link, rt_kind kind) {
    return link->channel->counters[kind].produced - link->consumed[kind];
}

static bool is_queued(const shm_link *link, rt_kind kind) {
    return !rt_list_empty(&link->heads[kind].envelope.node);
}

static bool is_partial(const shm_link *link, rt_kind kind) {
    return is_queued(link, kind) && link->heads[kind].envelope.is_partial;
}

/* Whether this side is ready to queue the next envelope. */
static bool wants_next(const shm_link *link, rt_kind kind) {
    return !is_queued(link, kind) && !(kind == RT_KIND_MESSAGE && link->messages_ended);
}

static void wake_sender(shm_link *link) {
    if (link->channel->sender_asleep && atomic_exchange(&link->channel->sender_asleep, false))
        shm_ring_doorbell(link->socket.fd);
}

static void consume(shm_link *link, rt_kind kind, uint64_t amount) {
    link->channel->counters[kind].consumed = link->consumed[kind] += amount;
    wake_sender(link);
}

static void queue_envelope(shm_link *link, rt_kind kind, uint64_t bytes, uint32_t value) {
    link->heads[kind].envelope.arrival =
        (rt_arrival){.sender = link->sender, .bytes = bytes, .value = value};
    rt_match_add(link->listener->transport, &link->heads[kind].envelope);
}

static bool queue_notification(shm_link *link) {
    if (!wants_next(link, RT_KIND_NOTIFICATION) || unread(link, RT_KIND_NOTIFICATION) == 0)
        return false;
    shm_notice notice = link->channel->notices[link->consumed[RT_KIND_NOTIFICATION] % SHM_NOTICES];
    queue_envelope(link, RT_KIND_NOTIFICATION, notice.bytes, notice.value);
    return true;
}

static uint64_t message_bytes(const shm_link *link) {
    return link->heads[RT_KIND_MESSAGE].envelope.arrival.bytes;
}

static bool holds_whole_message(const shm_link *link) {
    return unread(link, RT_KIND_MESSAGE) >= shm_frame_bytes(message_bytes(link));
}

static bool queue_message(shm_link *link) {
    rt_envelope *envelope = &link->heads[RT_KIND_MESSAGE].envelope;
    if (is_partial(link, RT_KIND_MESSAGE) && holds_whole_message(link)) {
        rt_match_set_whole(link->listener->transport, envelope);
        return true;
    }
    if (link->receiving || !wants_next(link, RT_KIND_MESSAGE))
        return false;
    const char *frame = link->channel->ring + link->consumed[RT_KIND_MESSAGE] % SHM_RING_BYTES;
    if (unread(link, RT_KIND_MESSAGE) == 0)
        return false;
    uint64_t bytes;
    memcpy(&bytes, frame, sizeof bytes);
    queue_envelope(link, RT_KIND_MESSAGE, bytes, 0);
    envelope->is_partial = bytes <= RT_SHORT_MESSAGE_BYTES && !holds_whole_message(link);
    return true;
}

/* The sender publishes whole steps, so anything unread is at least one. */
static bool receive_steps(shm_link *link) {
    uint64_t bytes = message_bytes(link), start = link->received;
    while (link->receiving && link->received - start < SHM_RING_BYTES &&
           unread(link, RT_KIND_MESSAGE) > 0) {
        uint64_t step = shm_step_bytes(bytes, link->received);
        rt_shm_copy_step(link->channel, link->consumed[RT_KIND_MESSAGE], link->receiving->view.data,
                         bytes, link->received, false);
        consume(link, RT_KIND_MESSAGE, step);
        link->received += step;
        if (link->received == shm_frame_bytes(bytes)) {
            rt_complete(link->receiving, RT_OK);
            link->receiving = NULL;
        } else {
            rt_request_wake(link->receiving);
        }
    }
    return link->received != start;
}

static bool serve_relay(shm_link *link) {
    shm_relay *relay = &link->channel->relay;
    uint64_t loads = relay->loads.produced;
    if (loads == link->relay_loads)
        return false;
    relay->status = rt_shm_relay_serve(relay);
    relay->loads.consumed = link->relay_loads = loads;
    wake_sender(link);
    return true;
}

/* The sender has gone, so a message that is not all there never will be. */
static void drop_partial_message(shm_link *link) {
    bool has_head = link->receiving || is_queued(link, RT_KIND_MESSAGE);
    uint64_t done = link->receiving ? link->received : 0;
    if (has_head && done + unread(link, RT_KIND_MESSAGE) >= shm_frame_bytes(message_bytes(link)))
        return;
    rt_match_remove(&link->heads[RT_KIND_MESSAGE].envelope);
    if (link->receiving)
        rt_complete(link->receiving, rt_fail_half_message(link->sender));
    link->receiving = NULL;
    link->messages_ended = true;
}

bool rt_shm_receiver_pump(shm_link *link) {
    /* Read this first, so that all that the sender published before it left is visible below. */
    bool sender_left = link->socket.fd < 0 || link->channel->sender_left;
    bool moved = !sender_left && serve_relay(link);
    moved |= receive_steps(link);
    moved |= queue_message(link);
    moved |= queue_notification(link);
    if (sender_left)
        drop_partial_message(link);
    if (link->socket.fd < 0 && link->messages_ended && !is_queued(link, RT_KIND_NOTIFICATION))
        rt_shm_link_destroy(link);
    return moved;
}

bool rt_shm_receiver_arm(shm_link *link) {
    bool idle = true;
    for (rt_kind kind = 0; kind < RT_KINDS; kind++) {
        if (!(kind == RT_KIND_MESSAGE && link->receiving) &&
            !(rt_match_has_posted(link->listener->transport, kind) &&
              (wants_next(link, kind) || is_partial(link, kind))))
            continue;
        if (!(link->channel->receiver_asleep & 1U << kind))
            link->channel->receiver_asleep |= 1U << kind;
        idle &= is_partial(link, kind) ? !holds_whole_message(link) : unread(link, kind) == 0;
    }
    return idle;
}

void rt_shm_take(rt_envelope *envelope, rt_request *request) {
    shm_link *link = RT_CONTAINER(envelope, struct shm_envelope, envelope)->link;
    if (envelope->kind == RT_KIND_MESSAGE) {
        request->state = link;
        link->receiving = request;
        link->received = 0;
    } else {
        consume(link, RT_KIND_NOTIFICATION, 1);
        rt_complete(request, RT_OK);
    }
    rt_shm_receiver_pump(link);
}

/* Skipping the rest would silently lose a message, so the sender's endpoint breaks instead. */
void rt_shm_abandon(rt_request *request) {
    shm_link *link = request->state;
    link->receiving = NULL;
    link->messages_ended = true;
    link->channel->receiver_left = true;
    shm_ring_doorbell(link->socket.fd);
}
