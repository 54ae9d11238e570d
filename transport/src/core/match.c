/* Matching messages and notifications with the receives of rt_recv and rt_wait_notify. */
#include "core/messages.h"

#include <rt/discard.h>

#include <inttypes.h>

void rt_match_init(rt_matcher *matcher) {
    for (rt_kind kind = 0; kind < RT_KIND_NAMED; kind++) {
        rt_list_init(&matcher->unexpected[kind]);
        rt_list_init(&matcher->receives[kind]);
    }
}

void rt_match_free(rt_matcher *matcher) {
    for (rt_kind kind = 0; kind < RT_KIND_NAMED; kind++) {
        RT_EACH(node, &matcher->unexpected[kind]) {
            rt_envelope_drop(RT_CONTAINER(node, rt_envelope, node));
        }
    }
}

void rt_match_post(rt_request *receive) {
    rt_matcher *matcher = &receive->transport->matcher;
    if (receive->endpoint && receive->endpoint->is_aborted) {
        rt_complete(receive, rt_fail(RT_ABORTED, "the endpoint was aborted"));
        return;
    }
    rt_kind kind = receive->operation == RT_OP_RECEIVE ? RT_KIND_MESSAGE : RT_KIND_NOTIFICATION;
    rt_list_append(&matcher->receives[kind], &receive->queue);
    matcher->changed = true;
    matcher->has_orphans |= receive->endpoint && receive->endpoint->status != RT_OK;
}

static rt_envelope *first_envelope_for(rt_list *unexpected, const rt_request *receive) {
    RT_EACH(node, unexpected) {
        rt_envelope *envelope = RT_CONTAINER(node, rt_envelope, node);
        if (receive->endpoint ? envelope->arrival.sender == receive->endpoint->peer.id
                              : !rt_envelope_is_partial(envelope))
            return envelope;
    }
    return NULL;
}

rt_request *rt_match_find(rt_transport *transport, rt_kind kind, const rt_arrival *arrival,
                          bool is_partial) {
    RT_EACH(node, &transport->matcher.receives[kind]) {
        rt_request *receive = RT_CONTAINER(node, rt_request, queue);
        if (receive->endpoint && receive->endpoint->peer.id != arrival->sender)
            continue;
        if ((is_partial && !receive->endpoint) || arrival->bytes > receive->view.bytes ||
            first_envelope_for(&transport->matcher.unexpected[kind], receive))
            return NULL;
        if (receive->output)
            *(rt_arrival *)receive->output = *arrival;
        return receive;
    }
    return NULL;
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

void rt_discard(rt_transport *transport, const rt_arrival *message) {
    rt_lock(transport);
    RT_EACH(node, &transport->matcher.unexpected[RT_KIND_MESSAGE]) {
        rt_envelope *envelope = RT_CONTAINER(node, rt_envelope, node);
        if (envelope->arrival.sender != message->sender)
            continue;
        if (envelope->arrival.bytes == message->bytes)
            rt_envelope_drop(envelope);
        break;
    }
    transport->matcher.changed = true;
    rt_unlock(transport);
}

/* A partial message is left for an earlier receive from any source, which has precedence. */
static void match(rt_matcher *matcher, rt_kind kind) {
    rt_list *unexpected = &matcher->unexpected[kind];
    bool is_behind_anyone = false;
    RT_EACH(node, &matcher->receives[kind]) {
        if (rt_list_empty(unexpected))
            return;
        rt_request *receive = RT_CONTAINER(node, rt_request, queue);
        rt_envelope *envelope = first_envelope_for(unexpected, receive);
        if (envelope && !(rt_envelope_is_partial(envelope) && is_behind_anyone))
            deliver(envelope, receive);
        else
            is_behind_anyone |= !receive->endpoint;
    }
}

/* Fails the receives whose endpoints have broken, once nothing more from their senders can
 * match. */
static void fail_orphans(rt_transport *transport) {
    rt_matcher *matcher = &transport->matcher;
    matcher->has_orphans = false;
    for (rt_kind kind = 0; kind < RT_KIND_ACTIVE; kind++) {
        RT_EACH(node, &matcher->receives[kind]) {
            rt_request *receive = RT_CONTAINER(node, rt_request, queue);
            if (!receive->endpoint || receive->endpoint->status == RT_OK)
                continue;
            if (rt_connections_drain(transport, receive->endpoint->peer.id))
                matcher->has_orphans = true;
            else
                rt_complete(receive, rt_endpoint_explain(receive->endpoint));
        }
    }
}

void rt_match_settle(rt_transport *transport) {
    rt_matcher *matcher = &transport->matcher;
    matcher->changed = false;
    match(matcher, RT_KIND_MESSAGE);
    match(matcher, RT_KIND_NOTIFICATION);
    if (matcher->has_orphans)
        fail_orphans(transport);
}
