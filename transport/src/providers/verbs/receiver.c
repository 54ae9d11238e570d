/* Signals as they arrive. Each is copied out of its frame at once, into its receive or else into a
 * buffer of its own; so a sender whose messages nobody takes spends its own credit, and not shared
 * frames. */
#include "verbs.h"

#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct verbs_message {
    rt_envelope envelope;
    rt_list node;
    verbs_link *link;    /* NULL once that has closed */
    rt_request *request; /* once taken */
    uint64_t filled;
    char data[]; /* no more than a window's worth can come before it is taken */
};

static void discard(verbs_message *message) {
    if (message->link && message->link->arriving == message)
        message->link->arriving = NULL;
    rt_match_remove(&message->envelope);
    rt_list_remove(&message->node);
    free(message);
}

static bool charge(verbs_link *link, rt_kind kind, uint64_t cost) {
    link->charged[kind] += cost;
    return link->charged[kind] - link->credit.consumed[kind] <= VERBS_WINDOW_BYTES;
}

static verbs_message *add_unexpected(verbs_link *link, rt_kind kind, uint64_t bytes,
                                     uint32_t value) {
    size_t room = kind == RT_KIND_NOTIFICATION ? 0
                  : bytes < VERBS_WINDOW_BYTES ? bytes
                                               : VERBS_WINDOW_BYTES;
    verbs_message *message =
        charge(link, kind, VERBS_ENVELOPE_BYTES) ? malloc(sizeof *message + room) : NULL;
    if (!message)
        return NULL;
    *message = (verbs_message){
        .envelope = {.provider = &rt_verbs_provider,
                     .kind = kind,
                     .arrival = {.sender = link->sender, .bytes = bytes, .value = value}},
        .link = link};
    rt_list_append(&link->listener->messages, &message->node);
    rt_match_add(link->listener->transport, &message->envelope);
    return message;
}

static bool begin_message(verbs_link *link, uint64_t bytes) {
    if (link->arriving || !(link->arriving = add_unexpected(link, RT_KIND_MESSAGE, bytes, 0)))
        return false;
    link->arriving->envelope.is_partial = bytes <= RT_SHORT_MESSAGE_BYTES;
    return true;
}

static bool add_part(verbs_link *link, const char *data, size_t bytes) {
    verbs_message *message = link->arriving;
    if (!message || bytes > message->envelope.arrival.bytes - message->filled ||
        !charge(link, RT_KIND_MESSAGE, bytes))
        return false;
    char *start = message->request ? message->request->view.data : message->data;
    memcpy(start + message->filled, data, bytes);
    message->filled += bytes;
    bool is_whole = message->filled == message->envelope.arrival.bytes;
    if (is_whole) {
        link->arriving = NULL;
        rt_match_set_whole(link->listener->transport, &message->envelope);
    }
    if (!message->request)
        return true;
    link->credit.consumed[RT_KIND_MESSAGE] += bytes;
    if (rt_list_empty(&link->busy_node))
        rt_list_append(&link->listener->busy_links, &link->busy_node);
    if (is_whole) {
        rt_list_remove(&message->node);
        rt_list_append(&link->listener->finished_messages, &message->node);
    }
    return true;
}

static bool accept_frame(verbs_link *link, uint32_t kind, const char *data, size_t bytes) {
    uint64_t header[2];
    if (kind == VERBS_FRAME_WHOLE)
        return begin_message(link, bytes) && add_part(link, data, bytes);
    if (kind == VERBS_FRAME_PART)
        return add_part(link, data, bytes);
    if (bytes != sizeof header)
        return false;
    memcpy(header, data, sizeof header);
    if (kind == VERBS_FRAME_HEAD)
        return le64toh(header[0]) > 0 && begin_message(link, le64toh(header[0]));
    return kind == VERBS_FRAME_NOTICE &&
           add_unexpected(link, RT_KIND_NOTIFICATION, le64toh(header[0]),
                          (uint32_t)le64toh(header[1]));
}

static void count_signal(verbs_qp *channel, bool was_accepted) {
    verbs_link *link = channel->link;
    if (was_accepted) {
        link->signal_channel = channel;
        link->credit.signals++;
        return;
    }
    rt_log(RT_LOG_WARN, "peer %016" PRIx64 " is cut off: it broke the protocol, or memory ran out",
           link->sender);
    rt_verbs_link_fail(link);
}

void rt_verbs_receive_frame(verbs_qp *channel, uint32_t kind, const char *data, size_t bytes) {
    if (!channel->link->failed)
        count_signal(channel, accept_frame(channel->link, kind, data, bytes));
}

void rt_verbs_receive_notification(verbs_qp *channel, uint64_t bytes, uint32_t value) {
    if (!channel->link->failed)
        count_signal(channel,
                     add_unexpected(channel->link, RT_KIND_NOTIFICATION, bytes, value) != NULL);
}

static void deliver(verbs_message *message, rt_status status) {
    rt_request *request = message->request;
    discard(message);
    rt_complete(request, status);
}

void rt_verbs_receiver_pump(verbs_listener *listener) {
    RT_EACH(node, &listener->busy_links) {
        rt_list_remove(node);
        rt_verbs_return_credit(RT_CONTAINER(node, verbs_link, busy_node));
    }
    RT_EACH(node, &listener->finished_messages) {
        deliver(RT_CONTAINER(node, verbs_message, node), RT_OK);
    }
}

void rt_verbs_take(rt_envelope *envelope, rt_request *request) {
    verbs_message *message = RT_CONTAINER(envelope, verbs_message, envelope);
    verbs_link *link = message->link;
    message->request = request;
    request->state = message;
    if (message->filled > 0)
        memcpy(request->view.data, message->data, message->filled);
    if (link) {
        link->credit.consumed[envelope->kind] += VERBS_ENVELOPE_BYTES + message->filled;
        rt_verbs_return_credit(link);
    }
    if (!link || link->arriving != message)
        deliver(message, RT_OK);
}

/* Skipping the rest would silently lose a message, so the sender's endpoint breaks instead. */
void rt_verbs_abandon(rt_request *request) {
    verbs_message *message = request->state;
    if (message->link)
        rt_verbs_link_fail(message->link);
    discard(message);
}

static void orphan_those_in(rt_list *messages, const verbs_link *link) {
    RT_EACH(node, messages) {
        verbs_message *message = RT_CONTAINER(node, verbs_message, node);
        if (message->link == link)
            message->link = NULL;
    }
}

void rt_verbs_orphan_messages(verbs_link *link) {
    if (link->arriving && link->arriving->request)
        deliver(link->arriving, rt_fail_half_message(link->sender));
    else if (link->arriving)
        discard(link->arriving);
    orphan_those_in(&link->listener->messages, link);
    orphan_those_in(&link->listener->finished_messages, link);
}

void rt_verbs_discard_messages(verbs_listener *listener) {
    RT_EACH(node, &listener->messages) {
        discard(RT_CONTAINER(node, verbs_message, node));
    }
}
