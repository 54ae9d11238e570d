/* Named channels and active messages: see <rt/channel.h>. */
#include "core/messages.h"

#include <stdlib.h>

/* Whichever comes first makes it: the peer's OPEN, or rt_channel_open. */
struct rt_channel {
    _Atomic(const rt_message *) next; /* what rt_channel_peek shows */
    rt_entry entry;
    rt_list node; /* in its endpoint, or among the transport's abandoned ones */
    rt_channel_name name;
    rt_transport *transport;
    rt_endpoint *endpoint; /* NULL until it is opened here */
    rt_receiver *receiver; /* NULL until the peer has opened it */
    rt_sender sender;
    rt_list unexpected, kept, posted;
    rt_list deferred; /* sends that have their CTS, and let this end's go first */
    _Atomic uint64_t results;
    bool has_reports, is_prompt;
    _Atomic(rt_report *) reports; /* newest first */
    _Atomic rt_status failure;
    char *error;
};

static rt_envelope *first_envelope(const rt_list *list) {
    return rt_list_empty(list) ? NULL : RT_CONTAINER(list->next, rt_envelope, node);
}

static rt_envelope *envelope_of(const rt_message *message) {
    return RT_CONTAINER(message, rt_envelope, message);
}

/* ---- A channel's life ---- */

static rt_channel *find_or_create(rt_transport *transport, const uint64_t name[2]) {
    uint64_t hash = name[0] ^ name[1] * 0xff51afd7ed558ccd;
    for (rt_entry *at = rt_table_find(&transport->channels, hash); at; at = rt_table_find_next(at))
        if (rt_same_key(RT_CONTAINER(at, rt_channel, entry)->name.words, name))
            return RT_CONTAINER(at, rt_channel, entry);
    rt_channel *channel = malloc(sizeof *channel);
    if (!channel) {
        rt_fail(RT_OUT_OF_MEMORY, "no memory for a channel");
        return NULL;
    }
    *channel = (rt_channel){.name = {{name[0], name[1]}}, .transport = transport};
    rt_list_init(&channel->node);
    rt_list_init(&channel->unexpected);
    rt_list_init(&channel->kept);
    rt_list_init(&channel->posted);
    rt_list_init(&channel->deferred);
    rt_table_add(&transport->channels, &channel->entry, hash);
    return channel;
}

rt_status rt_channel_bind(rt_receiver *receiver, const uint64_t name[2]) {
    rt_channel *channel = find_or_create(receiver->transport, name);
    if (channel && !channel->receiver) {
        channel->receiver = receiver;
        receiver->channel = channel;
        receiver->references++;
    }
    return channel ? RT_OK : RT_OUT_OF_MEMORY;
}

rt_status rt_channel_open(rt_endpoint *endpoint, rt_channel_name local, rt_channel_name remote,
                          size_t window, rt_channel **channel) {
    rt_lock(endpoint->transport);
    rt_channel *found = find_or_create(endpoint->transport, local.words);
    rt_status status = !found            ? RT_OUT_OF_MEMORY
                       : found->endpoint ? rt_fail(RT_INVALID_ARGUMENT, "a channel is open twice")
                                         : RT_OK;
    if (found && status == RT_OK) {
        found->endpoint = endpoint;
        rt_list_move(&found->node, &endpoint->channels);
        rt_sender_init(&found->sender, endpoint, RT_KIND_NAMED, window);
        found->sender.name = remote;
    }
    rt_unlock_quietly(endpoint->transport);
    *channel = status == RT_OK ? found : NULL;
    return status;
}

void rt_channel_limit(rt_channel *channel, size_t messages) {
    channel->sender.least_cost = channel->sender.window / messages;
}

void rt_channel_promise_prompt(rt_channel *channel) {
    rt_lock(channel->transport);
    channel->is_prompt = true;
    rt_unlock_quietly(channel->transport);
}

static void destroy(rt_channel *channel) {
    rt_receiver *receiver = channel->receiver;
    if (channel->endpoint) {
        RT_EACH(node, &channel->endpoint->pending) {
            rt_request *request = RT_CONTAINER(node, rt_request, endpoint_node);
            if (request->channel == channel)
                rt_request_cancel(request, rt_fail(RT_ABORTED, "the channel was closed"));
        }
        rt_sender_close(&channel->sender);
    }
    for (rt_envelope *envelope; (envelope = first_envelope(&channel->kept)) ||
                                (envelope = first_envelope(&channel->unexpected));)
        rt_envelope_drop(envelope);
    if (receiver) {
        receiver->channel = NULL;
        rt_receiver_reset(receiver);
        rt_receiver_release(receiver);
    }
    rt_table_remove(&channel->transport->channels, &channel->entry);
    rt_list_remove(&channel->node);
    free(channel->error);
    free(channel);
}

void rt_channel_close(rt_channel *channel) {
    if (!channel)
        return;
    rt_transport *transport = channel->transport;
    rt_lock(transport);
    destroy(channel);
    rt_unlock_quietly(transport);
}

void rt_channels_close(rt_list *channels) {
    RT_EACH(node, channels) {
        destroy(RT_CONTAINER(node, rt_channel, node));
    }
}

void rt_each_sender(rt_endpoint *endpoint, void (*visit)(rt_sender *sender)) {
    for (rt_kind kind = 0; kind < RT_KIND_NAMED; kind++)
        visit(&endpoint->senders[kind]);
    RT_EACH(node, &endpoint->channels) {
        visit(&RT_CONTAINER(node, rt_channel, node)->sender);
    }
}

/* ---- Matching ---- */

static rt_request *receive_for(const rt_channel *channel, const rt_message *message) {
    rt_request *receive = rt_first_request(&channel->posted);
    bool fits = receive && receive->send.header[0] == message->header[0] &&
                receive->view.bytes == message->bytes;
    return fits ? receive : NULL;
}

rt_request *rt_channel_find(rt_channel *channel, const rt_message *message) {
    return rt_list_empty(&channel->unexpected) ? receive_for(channel, message) : NULL;
}

/* A CTS that came behind a long message's bytes would leave the other direction idle until they
 * have all gone. */
static bool may_soon_clear(const rt_channel *channel) {
    const rt_envelope *next = first_envelope(&channel->unexpected);
    return channel->is_prompt && next && next->is_long;
}

bool rt_channel_defers(rt_channel *channel, rt_request *send) {
    if (!may_soon_clear(channel))
        return false;
    rt_list_append(&channel->deferred, &send->queue);
    return true;
}

void rt_channel_update(rt_channel *channel) {
    rt_envelope *next;
    rt_request *receive;
    while ((next = first_envelope(&channel->unexpected)) &&
           (receive = receive_for(channel, &next->message)))
        rt_envelope_take(next, receive);
    const rt_message *shown = next && (next->is_long || !next->is_arriving) ? &next->message : NULL;
    if (shown != atomic_load_explicit(&channel->next, memory_order_relaxed)) {
        atomic_store_explicit(&channel->next, shown, memory_order_release);
        if (shown && channel->endpoint)
            rt_endpoint_wake(channel->endpoint);
    }
    for (rt_request *send;
         (send = rt_first_request(&channel->deferred)) && !may_soon_clear(channel);) {
        rt_list_move(&send->queue, &send->connection->sending);
        rt_connection_schedule(send->connection);
    }
    if (!channel->endpoint && !channel->receiver->connection)
        rt_list_move(&channel->node, &channel->transport->abandoned_channels);
}

void rt_channel_enqueue(rt_channel *channel, rt_envelope *envelope) {
    rt_list_append(&channel->unexpected, &envelope->node);
    if (envelope->is_long)
        rt_channel_update(channel);
}

const rt_message *rt_channel_peek(const rt_channel *channel) {
    return atomic_load_explicit(&channel->next, memory_order_acquire);
}

/* ---- Calls ---- */

rt_status rt_channel_status(const rt_channel *channel) {
    rt_status status = atomic_load_explicit(&channel->failure, memory_order_acquire);
    if (status == RT_OK)
        return RT_OK;
    return rt_fail(status, "%s", channel->error ? channel->error : rt_status_name(status));
}

uint64_t rt_channel_results(const rt_channel *channel) {
    return atomic_load_explicit(&channel->results, memory_order_acquire);
}

void rt_channel_report(rt_channel *channel) {
    channel->has_reports = true;
}

rt_report *rt_channel_take_reports(rt_channel *channel) {
    if (!atomic_load_explicit(&channel->reports, memory_order_relaxed))
        return NULL;
    rt_report *oldest = NULL;
    for (rt_report *at = atomic_exchange(&channel->reports, NULL), *older; at; at = older) {
        older = at->next;
        at->next = oldest;
        oldest = at;
    }
    return oldest;
}

static void add_report(rt_channel *channel, rt_report *newest) {
    newest->next = atomic_load_explicit(&channel->reports, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&channel->reports, &newest->next, newest))
        continue;
}

static void report(rt_request *request) {
    rt_channel *channel = request->channel;
    if (request->result != RT_OK && channel->failure == RT_OK) {
        channel->error = request->error;
        request->error = NULL;
        atomic_store_explicit(&channel->failure, request->result, memory_order_release);
    }
    atomic_store_explicit((rt_result *)request->output, request->result, memory_order_release);
    if (channel->has_reports)
        add_report(channel, request->output);
    atomic_store_explicit(&channel->results, rt_channel_results(channel) + 1, memory_order_release);
    rt_endpoint_wake(channel->endpoint);
}

/* Returns with the lock, unless it fails. */
static rt_status begin(rt_channel *channel, rt_operation operation, rt_view view, rt_result *result,
                       rt_request **request) {
    *request = rt_request_new_own(channel->transport, channel->endpoint, operation, report, 0);
    if (!*request)
        return RT_OUT_OF_MEMORY;
    atomic_store_explicit(result, RT_PENDING, memory_order_relaxed);
    (*request)->channel = channel;
    (*request)->view = view;
    (*request)->output = (void *)result;
    rt_lock(channel->transport);
    rt_request_enlist(*request);
    return RT_OK;
}

static void submit(rt_sender *sender, rt_request *request, const void *header, size_t bytes) {
    rt_endpoint *endpoint = sender->endpoint;
    memcpy(request->send.header, header, bytes);
    request->send.header_bytes = bytes;
    if (endpoint->status == RT_OK || endpoint->status == RT_PENDING)
        rt_sender_submit(sender, request);
    else
        rt_complete(request, rt_endpoint_explain(endpoint));
    rt_unlock_quietly(endpoint->transport);
}

rt_status rt_channel_send(rt_channel *channel, const void *header, size_t header_bytes,
                          rt_view from, uint64_t headroom, rt_result *result) {
    rt_request *request;
    rt_status status = begin(channel, RT_OP_SEND, from, result, &request);
    if (status != RT_OK)
        return status;
    request->send.headroom = headroom;
    submit(&channel->sender, request, header, header_bytes);
    return RT_OK;
}

static void update_and_unlock(rt_channel *channel) {
    rt_channel_update(channel);
    rt_unlock_quietly(channel->transport);
}

rt_status rt_channel_receive(rt_channel *channel, uint64_t tag, rt_view to, rt_result *result) {
    rt_request *request;
    rt_status status = begin(channel, RT_OP_RECEIVE, to, result, &request);
    if (status != RT_OK)
        return status;
    request->send.header[0] = tag;
    rt_list_append(&channel->posted, &request->queue);
    update_and_unlock(channel);
    return RT_OK;
}

rt_status rt_message_receive(const rt_message *message, rt_view to, rt_result *result) {
    rt_channel *channel = envelope_of(message)->receiver->channel;
    rt_request *request;
    rt_status status = begin(channel, RT_OP_RECEIVE, to, result, &request);
    if (status != RT_OK)
        return status;
    rt_envelope_take(envelope_of(message), request);
    update_and_unlock(channel);
    return RT_OK;
}

void rt_message_keep(const rt_message *message) {
    rt_channel *channel = envelope_of(message)->receiver->channel;
    rt_lock(channel->transport);
    rt_list_move(&envelope_of(message)->node, &channel->kept);
    update_and_unlock(channel);
}

void rt_message_release(const rt_message *message) {
    rt_channel *channel = envelope_of(message)->receiver->channel;
    rt_lock(channel->transport);
    rt_envelope_drop(envelope_of(message));
    update_and_unlock(channel);
}

/* ---- Active messages ---- */

void rt_set_handler(rt_transport *transport, rt_handler handler, void *context) {
    rt_lock(transport);
    transport->handler = handler;
    transport->handler_context = context;
    rt_unlock_quietly(transport);
}

static void count_off(rt_request *request) {
    request->endpoint->active_sends--;
}

rt_status rt_active_send(rt_endpoint *endpoint, const void *header, size_t header_bytes,
                         const void *data, size_t bytes) {
    rt_transport *transport = endpoint->transport;
    rt_request *request = rt_request_new_own(transport, endpoint, RT_OP_SEND, count_off, bytes);
    if (!request)
        return RT_OUT_OF_MEMORY;
    request->view = (rt_view){bytes ? memcpy(request->copy, data, bytes) : NULL, bytes, NULL};
    endpoint->active_sends++;
    rt_lock(transport);
    rt_request_enlist(request);
    submit(&endpoint->senders[RT_KIND_ACTIVE], request, header, header_bytes);
    return RT_OK;
}

bool rt_active_is_flushed(const rt_endpoint *endpoint) {
    return endpoint->active_sends == 0;
}

static rt_envelope *next_active(const rt_transport *transport) {
    RT_EACH(node, &transport->matcher.unexpected[RT_KIND_ACTIVE]) {
        if (!RT_CONTAINER(node, rt_envelope, node)->is_arriving)
            return RT_CONTAINER(node, rt_envelope, node);
    }
    return NULL;
}

bool rt_handler_is_due(rt_transport *transport) {
    if (transport->is_handling || transport->closed)
        return false;
    if (next_active(transport))
        return true;
    rt_channels_close(&transport->abandoned_channels); /* no handler will open them */
    return false;
}

void rt_handler_run(rt_transport *transport) {
    rt_lock(transport);
    for (rt_envelope *envelope; !transport->closed && (envelope = next_active(transport));) {
        rt_unlock_quietly(transport);
        transport->handler(transport->handler_context, &envelope->message);
        rt_lock(transport);
        rt_envelope_drop(envelope);
    }
    transport->is_handling = false;
    rt_unlock_quietly(transport);
}
