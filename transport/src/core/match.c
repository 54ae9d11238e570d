/* Matching messages and notifications with the receives of rt_recv and rt_wait_notify. Both wait in
 * a queue for each sender, so that nobody's backlog slows another's. */
#include "core/messages.h"

#include <rt/discard.h>

#include <inttypes.h>

#define ANYONE 0 /* no transport has this id */

void rt_match_init(rt_matcher *matcher) {
    for (rt_kind kind = 0; kind < RT_KIND_NAMED; kind++)
        rt_list_init(&matcher->unexpected[kind]);
}

void rt_match_free(rt_matcher *matcher) {
    for (rt_kind kind = 0; kind < RT_KIND_NAMED; kind++) {
        RT_EACH(node, &matcher->unexpected[kind]) {
            rt_envelope_drop(RT_CONTAINER(node, rt_envelope, node));
        }
        rt_table_free(&matcher->by_sender[kind]);
        rt_table_free(&matcher->receives[kind]);
    }
}

static rt_request *first_receive_from(rt_table *receives, uint64_t sender) {
    rt_place *first = rt_place_first(receives, sender);
    return first ? RT_CONTAINER(first, rt_request, place) : NULL;
}

/* The receive that has the first claim on the sender's messages. */
static rt_request *first_receive_for(rt_matcher *matcher, rt_kind kind, uint64_t sender) {
    rt_request *named = first_receive_from(&matcher->receives[kind], sender);
    rt_request *any = first_receive_from(&matcher->receives[kind], ANYONE);
    return !named || (any && any->order < named->order) ? any : named;
}

static rt_envelope *first_envelope_from(rt_matcher *matcher, rt_kind kind, uint64_t sender) {
    rt_place *first = rt_place_first(&matcher->by_sender[kind], sender);
    return first ? RT_CONTAINER(first, rt_envelope, place) : NULL;
}

static rt_envelope *first_envelope_for(rt_matcher *matcher, rt_kind kind,
                                       const rt_request *receive) {
    if (receive->endpoint)
        return first_envelope_from(matcher, kind, receive->endpoint->peer.id);
    RT_EACH(node, &matcher->unexpected[kind]) {
        if (!rt_envelope_is_partial(RT_CONTAINER(node, rt_envelope, node)))
            return RT_CONTAINER(node, rt_envelope, node);
    }
    return NULL;
}

rt_request *rt_match_find(rt_transport *transport, rt_kind kind, const rt_arrival *arrival,
                          bool is_partial) {
    rt_request *receive = first_receive_for(&transport->matcher, kind, arrival->sender);
    if (!receive || (is_partial && !receive->endpoint) || arrival->bytes > receive->view.bytes ||
        first_envelope_for(&transport->matcher, kind, receive))
        return NULL;
    if (receive->output)
        *(rt_arrival *)receive->output = *arrival;
    return receive;
}

static void deliver(rt_envelope *envelope, rt_request *receive) {
    if (receive->output)
        *(rt_arrival *)receive->output = envelope->arrival;
    if (envelope->message.bytes <= receive->view.bytes)
        rt_envelope_take(envelope, receive);
    else
        rt_complete(receive, rt_fail(RT_TRUNCATED,
                                     "the next message has %" PRIu64 " bytes, and the buffer only "
                                     "%zu: receive it again into a larger one",
                                     envelope->arrival.bytes, receive->view.bytes));
}

/* A partial message is left for an earlier receive from anyone, which has precedence. */
void rt_match_update(rt_matcher *matcher, rt_kind kind, uint64_t sender) {
    rt_request *receive;
    rt_envelope *envelope;
    while ((receive = first_receive_for(matcher, kind, sender)) &&
           (envelope = first_envelope_for(matcher, kind, receive)))
        deliver(envelope, receive);
}

void rt_match_enqueue(rt_envelope *envelope) {
    rt_matcher *matcher = &envelope->receiver->transport->matcher;
    rt_kind kind = envelope->receiver->kind;
    rt_list_append(&matcher->unexpected[kind], &envelope->node);
    rt_place_append(&matcher->by_sender[kind], &envelope->place, envelope->arrival.sender);
    rt_match_update(matcher, kind, envelope->arrival.sender);
}

void rt_match_post(rt_request *receive) {
    rt_matcher *matcher = &receive->transport->matcher;
    if (receive->endpoint && receive->endpoint->is_aborted) {
        rt_complete(receive, rt_fail(RT_ABORTED, "the endpoint was aborted"));
        return;
    }
    rt_kind kind = receive->operation == RT_OP_RECEIVE ? RT_KIND_MESSAGE : RT_KIND_NOTIFICATION;
    uint64_t sender = receive->endpoint ? receive->endpoint->peer.id : ANYONE;
    receive->order = matcher->posted++;
    rt_place_append(&matcher->receives[kind], &receive->place, sender);
    matcher->has_orphans |= receive->endpoint && receive->endpoint->status != RT_OK;
    rt_match_update(matcher, kind, sender);
}

void rt_discard(rt_transport *transport, const rt_arrival *message) {
    rt_lock(transport);
    rt_envelope *first = first_envelope_from(&transport->matcher, RT_KIND_MESSAGE, message->sender);
    if (first && first->arrival.bytes == message->bytes)
        rt_envelope_drop(first);
    rt_unlock(transport);
}

/* A receive whose endpoint has broken fails once nothing more from its sender can match. */
void rt_match_fail_orphans(rt_transport *transport) {
    transport->matcher.has_orphans = false;
    RT_EACH(at, &transport->endpoints) {
        rt_endpoint *endpoint = RT_CONTAINER(at, rt_endpoint, node);
        if (endpoint->status == RT_OK || endpoint->status == RT_PENDING ||
            rt_list_empty(&endpoint->pending))
            continue;
        if (rt_connections_drain(transport, endpoint->peer.id)) {
            transport->matcher.has_orphans = true;
            continue;
        }
        RT_EACH(node, &endpoint->pending) {
            rt_request *receive = RT_CONTAINER(node, rt_request, endpoint_node);
            if (receive->place.table)
                rt_complete(receive, rt_endpoint_explain(endpoint));
        }
    }
}
