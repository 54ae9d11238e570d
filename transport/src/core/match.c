/* Matching the envelopes of unexpected messages with posted receives. */
#include "core/core.h"

#include <inttypes.h>

void rt_match_init(rt_matcher *matcher) {
    for (int kind = 0; kind < RT_KINDS; kind++) {
        rt_list_init(&matcher->unexpected[kind]);
        rt_list_init(&matcher->receives[kind]);
    }
}

void rt_match_add(rt_transport *transport, rt_envelope *envelope) {
    rt_list_append(&transport->matcher.unexpected[envelope->kind], &envelope->node);
    transport->matcher.changed = true;
}

void rt_match_set_whole(rt_transport *transport, rt_envelope *envelope) {
    envelope->is_partial = false;
    transport->matcher.changed = true;
}

bool rt_match_has_posted(const rt_transport *transport, rt_kind kind) {
    return !rt_list_empty(&transport->matcher.receives[kind]);
}

void rt_match_post(rt_request *receive) {
    rt_matcher *matcher = &receive->transport->matcher;
    if (receive->endpoint && receive->endpoint->aborted) {
        rt_complete(receive, rt_fail(RT_ABORTED, "the endpoint was aborted"));
        return;
    }
    rt_kind kind = receive->operation == RT_OP_RECEIVE ? RT_KIND_MESSAGE : RT_KIND_NOTIFICATION;
    rt_list_append(&matcher->receives[kind], &receive->queue);
    matcher->changed = true;
    matcher->has_orphans |= receive->endpoint && receive->endpoint->status != RT_OK;
}

static rt_envelope *first_envelope_from(rt_list *unexpected, uint64_t sender) {
    RT_EACH(node, unexpected) {
        rt_envelope *envelope = RT_CONTAINER(node, rt_envelope, node);
        if (envelope->arrival.sender == sender)
            return envelope;
    }
    return NULL;
}

static rt_envelope *first_envelope_for(rt_list *unexpected, const rt_request *receive) {
    if (receive->endpoint)
        return first_envelope_from(unexpected, receive->endpoint->peer.id);
    RT_EACH(node, unexpected) {
        rt_envelope *envelope = RT_CONTAINER(node, rt_envelope, node);
        if (!envelope->is_partial)
            return envelope;
    }
    return NULL;
}

static void assign(const rt_envelope *envelope, rt_request *receive) {
    rt_list_remove(&receive->queue);
    receive->begun = true;
    receive->source = envelope->provider;
}

rt_request *rt_match_posted(rt_transport *transport, const rt_envelope *envelope) {
    RT_EACH(node, &transport->matcher.receives[envelope->kind]) {
        rt_request *receive = RT_CONTAINER(node, rt_request, queue);
        if (receive->endpoint && receive->endpoint->peer.id != envelope->arrival.sender)
            continue;
        if ((envelope->is_partial && !receive->endpoint) ||
            first_envelope_for(&transport->matcher.unexpected[envelope->kind], receive) ||
            (envelope->kind == RT_KIND_MESSAGE && envelope->arrival.bytes > receive->view.bytes))
            return NULL;
        if (receive->output)
            *(rt_arrival *)receive->output = envelope->arrival;
        assign(envelope, receive);
        return receive;
    }
    return NULL;
}

static void deliver(rt_envelope *envelope, rt_request *receive) {
    if (receive->output)
        *(rt_arrival *)receive->output = envelope->arrival;
    if (envelope->kind == RT_KIND_MESSAGE && envelope->arrival.bytes > receive->view.bytes) {
        rt_complete(receive, rt_fail(RT_TRUNCATED,
                                     "the next message has %" PRIu64 " bytes, and the buffer only "
                                     "%zu: receive it again into a larger one",
                                     envelope->arrival.bytes, receive->view.bytes));
        return;
    }
    rt_list_remove(&envelope->node);
    assign(envelope, receive);
    envelope->provider->take(envelope, receive);
}

void rt_match_discard(rt_request *receive) {
    const rt_arrival *unwanted = &receive->notice;
    rt_envelope *envelope = first_envelope_from(
        &receive->transport->matcher.unexpected[RT_KIND_MESSAGE], unwanted->sender);
    if (envelope && envelope->arrival.bytes == unwanted->bytes)
        deliver(envelope, receive);
    else
        rt_complete(receive, RT_OK); /* the message was lost with its sender */
}

/* Whether a receive from any source was posted before this one, and so has precedence. */
static bool is_behind_anyone(const rt_list *receives, const rt_request *receive) {
    for (const rt_list *node = receives->next; node != &receive->queue; node = node->next)
        if (!RT_CONTAINER(node, rt_request, queue)->endpoint)
            return true;
    return false;
}

static void match(rt_matcher *matcher, rt_kind kind) {
    rt_list *unexpected = &matcher->unexpected[kind], *receives = &matcher->receives[kind];
    for (rt_list *node = receives->next; node != receives && !rt_list_empty(unexpected);) {
        rt_request *receive = RT_CONTAINER(node, rt_request, queue);
        rt_envelope *envelope = first_envelope_for(unexpected, receive);
        if (envelope && envelope->is_partial && is_behind_anyone(receives, receive))
            envelope = NULL;
        if (envelope)
            deliver(envelope, receive);
        /* Taking one envelope may queue another, for which earlier receives have precedence. */
        node = envelope ? receives->next : node->next;
    }
}

static bool flush(rt_transport *transport, uint64_t sender) {
    bool more = false;
    for (size_t i = 0; i < transport->path_count; i++)
        more |= transport->paths[i].provider->flush(transport->paths[i].listener, sender);
    return more;
}

/* Fails the receives whose endpoints have broken, once nothing more from their senders can
 * match. */
static void fail_orphans(rt_transport *transport) {
    rt_matcher *matcher = &transport->matcher;
    bool some_wait = false;
    for (int kind = 0; kind < RT_KINDS; kind++) {
        RT_EACH(node, &matcher->receives[kind]) {
            rt_request *receive = RT_CONTAINER(node, rt_request, queue);
            if (!receive->endpoint || receive->endpoint->status == RT_OK)
                continue;
            bool more = flush(transport, receive->endpoint->peer.id);
            if (matcher->changed)
                return;
            if (!more)
                rt_complete(receive, rt_endpoint_explain(receive->endpoint));
            some_wait |= more;
        }
    }
    matcher->has_orphans = some_wait;
}

void rt_match_settle(rt_transport *transport) {
    rt_matcher *matcher = &transport->matcher;
    do {
        matcher->changed = false;
        match(matcher, RT_KIND_MESSAGE);
        match(matcher, RT_KIND_NOTIFICATION);
        if (matcher->has_orphans && !matcher->changed)
            fail_orphans(transport);
    } while (matcher->changed);
}
