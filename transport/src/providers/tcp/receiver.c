/* Receiving the peer's messages and notifications. One whose receive is posted goes straight there.
 * Unexpected ones are buffered, and the sender's credit bounds their size and number. */
#include "tcp.h"

#include <stdlib.h>
#include <sys/ioctl.h>

typedef struct tcp_unexpected {
    rt_envelope envelope;
    rt_list node;
    tcp_link *link;
    char data[]; /* a message, or as much of it as can come before it is taken */
} tcp_unexpected;

static tcp_unexpected *add_unexpected(tcp_link *link, rt_kind kind, rt_arrival arrival,
                                      size_t room) {
    tcp_unexpected *unexpected = malloc(sizeof *unexpected + room);
    if (!unexpected)
        return NULL;
    *unexpected = (tcp_unexpected){
        .envelope = {.provider = &rt_tcp_provider, .kind = kind, .arrival = arrival}, .link = link};
    rt_list_append(&link->receiver.unexpected_list, &unexpected->node);
    rt_match_add(link->listener->transport, &unexpected->envelope);
    return unexpected;
}

static void free_unexpected(tcp_unexpected *unexpected) {
    rt_match_remove(&unexpected->envelope);
    rt_list_remove(&unexpected->node);
    free(unexpected);
}

static rt_status charge(tcp_receiver *receiver, rt_kind kind, uint64_t amount) {
    if (amount > receiver->announced[kind] - receiver->spent[kind])
        return rt_tcp_fail_protocol("more than it had credit for");
    receiver->spent[kind] += amount;
    return RT_OK;
}

static void return_credit(tcp_receiver *receiver, rt_kind kind, uint64_t bytes) {
    receiver->credit[kind] += kind == RT_KIND_MESSAGE ? TCP_MESSAGE_COST + bytes : 1;
}

/* Directs the last `bytes` bytes that were framed to the arriving message's buffer. */
static void set_destination(tcp_link *link, size_t bytes) {
    tcp_receiver *receiver = &link->receiver;
    if (bytes == 0 || receiver->has_given_up)
        return;
    char *place = receiver->receive ? receiver->receive->view.data : receiver->unexpected->data;
    tcp_body_clear(&link->input->body);
    tcp_body_add(&link->input->body, place + (receiver->framed - bytes), bytes);
}

rt_status rt_tcp_begin_more(tcp_link *link, const tcp_frame *frame) {
    tcp_receiver *receiver = &link->receiver;
    if (frame->payload > receiver->length - receiver->framed)
        return rt_tcp_fail_protocol("more of a message than its length");
    rt_status status = charge(receiver, RT_KIND_MESSAGE, frame->payload);
    if (status != RT_OK)
        return status;
    receiver->framed += frame->payload;
    set_destination(link, frame->payload);
    return RT_OK;
}

static bool socket_holds(const tcp_link *link, size_t bytes) {
    int held = 0;
    return ioctl(link->fd, FIONREAD, &held) == 0 && (size_t)held >= bytes;
}

static rt_status find_place(tcp_link *link, const tcp_frame *frame) {
    tcp_receiver *receiver = &link->receiver;
    uint64_t length = frame->word;
    size_t buffered = link->input->end - link->input->start;
    bool is_one_frame = frame->payload == length;
    rt_envelope envelope = {.provider = &rt_tcp_provider,
                            .kind = RT_KIND_MESSAGE,
                            .arrival = {.sender = link->peer, .bytes = length},
                            .is_partial = length <= RT_SHORT_MESSAGE_BYTES &&
                                          (!is_one_frame || buffered < length)};
    receiver->receive = rt_match_posted(link->listener->transport, &envelope);
    /* Bytes that the kernel holds have arrived already, and can still be read straight into the
     * receive's buffer. */
    if (!receiver->receive && envelope.is_partial && is_one_frame &&
        socket_holds(link, length - buffered)) {
        envelope.is_partial = false;
        receiver->receive = rt_match_posted(link->listener->transport, &envelope);
    }
    if (receiver->receive) {
        receiver->receive->state = link;
        return_credit(receiver, RT_KIND_MESSAGE, length);
        return RT_OK;
    }
    size_t room = length < TCP_MESSAGE_WINDOW ? length : TCP_MESSAGE_WINDOW;
    receiver->unexpected = add_unexpected(link, RT_KIND_MESSAGE, envelope.arrival, room);
    if (!receiver->unexpected)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory to hold its message");
    receiver->unexpected->envelope.is_partial = envelope.is_partial;
    return RT_OK;
}

rt_status rt_tcp_begin_message(tcp_link *link, const tcp_frame *frame) {
    tcp_receiver *receiver = &link->receiver;
    if (receiver->framed != receiver->length)
        return rt_tcp_fail_protocol("a message inside another");
    rt_status status = charge(receiver, RT_KIND_MESSAGE, TCP_MESSAGE_COST);
    if (status == RT_OK && !receiver->has_given_up)
        status = find_place(link, frame);
    receiver->length = frame->word;
    receiver->framed = 0;
    return status == RT_OK ? rt_tcp_begin_more(link, frame) : status;
}

void rt_tcp_finish_part(tcp_link *link) {
    tcp_receiver *receiver = &link->receiver;
    if (receiver->framed < receiver->length) {
        if (receiver->receive)
            rt_request_wake(receiver->receive);
        return;
    }
    if (receiver->receive)
        rt_complete(receiver->receive, RT_OK);
    if (receiver->unexpected)
        rt_match_set_whole(link->listener->transport, &receiver->unexpected->envelope);
    receiver->receive = NULL;
    receiver->unexpected = NULL;
}

rt_status rt_tcp_deliver_notification(tcp_link *link, const tcp_frame *frame, bool is_refused) {
    rt_status status = charge(&link->receiver, RT_KIND_NOTIFICATION, 1);
    if (status != RT_OK)
        return status;
    rt_arrival arrival = {.sender = link->peer, .bytes = frame->word, .value = frame->value};
    if (is_refused)
        return_credit(&link->receiver, RT_KIND_NOTIFICATION, 0);
    else if (!add_unexpected(link, RT_KIND_NOTIFICATION, arrival, 0))
        return rt_fail(RT_OUT_OF_MEMORY, "no memory to hold its notification");
    return RT_OK;
}

/* Bytes of the arriving message that have been framed, but are still in the socket. */
static size_t bytes_under_way(const tcp_link *link) {
    tcp_frame_type type = link->input->frame.type;
    return type == TCP_MESSAGE || type == TCP_MORE ? link->input->body.bytes : 0;
}

void rt_tcp_take(rt_envelope *envelope, rt_request *request) {
    tcp_unexpected *unexpected = RT_CONTAINER(envelope, tcp_unexpected, envelope);
    tcp_link *link = unexpected->link;
    tcp_receiver *receiver = &link->receiver;
    bool is_arriving = unexpected == receiver->unexpected;
    size_t present =
        is_arriving ? receiver->framed - bytes_under_way(link) : envelope->arrival.bytes;
    return_credit(receiver, envelope->kind, envelope->arrival.bytes);
    rt_tcp_flush(link); /* first, so that the sender goes on while we copy */
    if (envelope->kind == RT_KIND_MESSAGE && present > 0)
        memcpy(request->view.data, unexpected->data, present);
    free_unexpected(unexpected);
    if (is_arriving) {
        request->state = link;
        receiver->receive = request;
        receiver->unexpected = NULL;
        set_destination(link, bytes_under_way(link));
    } else {
        rt_complete(request, RT_OK);
        rt_tcp_link_release_if_spent(link);
    }
}

/* Skipping the rest would silently lose a message, so the sender's endpoint breaks instead. */
void rt_tcp_abandon(rt_request *request) {
    tcp_link *link = request->state;
    link->receiver.receive = NULL;
    link->receiver.has_given_up = link->receiver.owes_gave_up = true;
    if (bytes_under_way(link) > 0)
        link->input->is_discarding = true;
    rt_tcp_flush(link);
}

void rt_tcp_receiver_stop(tcp_link *link) {
    tcp_receiver *receiver = &link->receiver;
    if (receiver->unexpected)
        free_unexpected(receiver->unexpected);
    if (receiver->receive)
        rt_complete(receiver->receive, rt_fail_half_message(link->peer));
    receiver->unexpected = NULL;
    receiver->receive = NULL;
}

void rt_tcp_receiver_discard(tcp_link *link) {
    RT_EACH(node, &link->receiver.unexpected_list) {
        free_unexpected(RT_CONTAINER(node, tcp_unexpected, node));
    }
}
