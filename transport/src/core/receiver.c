/* Receiving messages and notifications. One whose receive is posted goes straight there. Of the
 * others, the eager bytes are buffered, and the sender's credit bounds those. */
#include "core/messages.h"

#include <inttypes.h>
#include <stdlib.h>

#define MAX_RECEIVERS (1 << 18) /* on a connection */
#define MAX_WINDOW ((uint64_t)1 << 30)
#define MAX_SPARE_ENVELOPES 4

/* ---- Channels ---- */

static rt_receiver *find_receiver(rt_connection *connection, const rt_frame *frame) {
    rt_entry *entry = rt_table_find(&connection->receivers, frame->channel);
    return entry ? RT_CONTAINER(entry, rt_receiver, entry) : NULL;
}

static void reply(const rt_receiver *receiver, rt_frame_type type, uint64_t word) {
    rt_output_queue(
        receiver->connection,
        &(rt_frame){.type = type, .channel = (uint32_t)receiver->entry.key, .word = word});
}

void rt_receiver_reset(rt_receiver *receiver) {
    if (receiver->connection && !receiver->is_reset) {
        reply(receiver, RT_FRAME_RESET, 0);
        rt_connection_schedule(receiver->connection);
    }
    receiver->is_reset = true;
}

void rt_receiver_release(rt_receiver *receiver) {
    if (--receiver->references == 0)
        free(receiver);
}

static bool accepts_messages(const rt_receiver *receiver) {
    if (receiver->kind == RT_KIND_NAMED)
        return receiver->channel != NULL;
    return receiver->kind != RT_KIND_ACTIVE || receiver->transport->handler;
}

rt_status rt_on_open(rt_connection *connection, const rt_frame *frame) {
    rt_kind kind = (rt_kind)frame->value;
    if (find_receiver(connection, frame) || connection->receivers.count == MAX_RECEIVERS ||
        (kind == RT_KIND_NAMED ? frame->word > MAX_WINDOW : frame->word != rt_window_of(kind)))
        return rt_fail_protocol("a channel that cannot be opened");
    rt_receiver *receiver = malloc(sizeof *receiver);
    if (!receiver)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for its channel");
    uint64_t window = frame->word;
    *receiver = (rt_receiver){.references = 1,
                              .transport = connection->transport,
                              .connection = connection,
                              .kind = kind,
                              .window = window,
                              .least_cost = frame->claim.address,
                              .credit = window,
                              .announced = window,
                              .flushed = window};
    rt_list_init(&receiver->unfinished);
    rt_table_add(&connection->receivers, &receiver->entry, frame->channel);
    rt_status status = kind == RT_KIND_NAMED && connection->transport->handler
                           ? rt_channel_bind(receiver, frame->claim.key)
                           : RT_OK;
    if (!accepts_messages(receiver))
        rt_receiver_reset(receiver);
    return status;
}

static rt_status charge(rt_receiver *receiver, uint64_t cost) {
    if (cost > receiver->announced - receiver->spent)
        return rt_fail_protocol("more than it had credit for");
    receiver->spent += cost;
    return RT_OK;
}

/* Credit goes with other frames, and is worth a packet of its own only when the sender may soon be
 * short of it. */
static void return_credit(rt_receiver *receiver, uint64_t cost) {
    rt_connection *connection = receiver->connection;
    receiver->credit += cost;
    if (!connection)
        return;
    if (!connection->output || connection->output->queued_end == 0)
        receiver->flushed = receiver->announced;
    bool is_due = receiver->credit - receiver->flushed >= receiver->window / 4;
    if (is_due || receiver->credit - receiver->announced >= receiver->window / 16) {
        receiver->announced = receiver->credit;
        reply(receiver, RT_FRAME_CREDIT, receiver->credit);
    }
    if (is_due) {
        receiver->flushed = receiver->credit;
        rt_connection_schedule(connection);
    }
}

/* ---- Envelopes ---- */

/* Fresh memory for a large buffer would be faulted in page by page, every time. */
static rt_envelope *new_envelope(rt_receiver *receiver, size_t room) {
    rt_transport *transport = receiver->transport;
    bool is_large = room > RT_SHORT_MESSAGE_BYTES;
    rt_envelope *envelope;
    if (is_large && transport->spare_count > 0) {
        envelope = RT_CONTAINER(rt_list_take_first(&transport->spares), rt_envelope, node);
        transport->spare_count--;
    } else if (!(envelope = malloc(sizeof *envelope + (is_large ? RT_MAX_PAYLOAD : room)))) {
        rt_fail(RT_OUT_OF_MEMORY, "no memory to hold its message");
        return NULL;
    }
    rt_zero(envelope, sizeof *envelope);
    envelope->receiver = receiver;
    envelope->is_large = is_large;
    rt_list_init(&envelope->node);
    rt_list_init(&envelope->unfinished_node);
    rt_list_init(&envelope->taken_node);
    rt_list_init(&envelope->reads);
    receiver->references++;
    return envelope;
}

static void dequeue(rt_envelope *envelope) {
    rt_list_remove(&envelope->node);
    rt_place_remove(&envelope->place);
}

/* Nothing more of it comes on the connection, or is looked for there. */
static void disconnect(rt_envelope *envelope) {
    rt_connection *connection = envelope->connection;
    if (!connection)
        return;
    envelope->connection = NULL;
    rt_list_remove(&envelope->unfinished_node);
    rt_list_remove(&envelope->taken_node);
    connection->cleared_messages -= envelope->is_cleared;
    if (envelope->is_long)
        rt_table_remove(&connection->long_messages, &envelope->entry);
    if (connection->input->envelope == envelope) {
        connection->input->envelope = NULL;
        connection->input->is_discarding = true;
    }
    while (!rt_list_empty(&envelope->reads)) {
        rt_request *read = RT_CONTAINER(envelope->reads.next, rt_request, node);
        read->envelope = NULL;
        rt_request_cancel(read, RT_OK);
    }
}

/* Skipping the rest would silently lose a message, so the sender is told. */
void rt_envelope_drop(rt_envelope *envelope) {
    rt_receiver *receiver = envelope->receiver;
    rt_transport *transport = receiver->transport;
    if (envelope->connection)
        rt_receiver_reset(receiver);
    disconnect(envelope);
    if (envelope->request)
        envelope->request->envelope = NULL;
    dequeue(envelope);
    if (envelope->cost > 0)
        return_credit(receiver, envelope->cost);
    rt_receiver_release(receiver);
    if (envelope->is_large && transport->spare_count < MAX_SPARE_ENVELOPES) {
        rt_list_append(transport->spares.next, &envelope->node);
        transport->spare_count++;
    } else {
        free(envelope);
    }
}

static void deliver(rt_envelope *envelope) {
    rt_request *request = envelope->request;
    if (envelope->connection)
        envelope->connection->input->should_pause = true;
    disconnect(envelope);
    rt_envelope_drop(envelope);
    rt_complete(request, RT_OK);
}

void rt_receive_moved(rt_request *request) {
    deliver(request->envelope);
}

static rt_status explain_loss(const rt_envelope *envelope) {
    if (envelope->failure == RT_PEER_FAILED)
        return rt_fail(RT_PEER_FAILED,
                       "peer %016" PRIx64 " failed or gave up in the middle of a message",
                       envelope->arrival.sender);
    const rt_connection *connection = envelope->connection;
    bool has_cause = connection && connection->status == envelope->failure;
    return rt_fail(envelope->failure, "cannot read a message of peer %016" PRIx64 " (%s)",
                   envelope->arrival.sender,
                   has_cause ? connection->error : rt_status_name(envelope->failure));
}

static void lose(rt_envelope *envelope, rt_status status) {
    if (envelope->failure == RT_OK)
        envelope->failure = status;
    rt_list_move(&envelope->unfinished_node, &envelope->connection->lost);
    rt_connection_schedule(envelope->connection);
}

/* The sender is not blamed for a shortage of this process. */
static void close_receiver(rt_receiver *receiver) {
    rt_status status = receiver->connection->status;
    if (!rt_is_shortage(status))
        status = RT_PEER_FAILED;
    RT_EACH(node, &receiver->unfinished) {
        lose(RT_CONTAINER(node, rt_envelope, unfinished_node), status);
    }
    rt_table_remove(&receiver->connection->receivers, &receiver->entry);
    receiver->connection = NULL;
    if (receiver->channel)
        rt_channel_update(receiver->channel);
    rt_receiver_release(receiver);
}

rt_status rt_on_close(rt_connection *connection, const rt_frame *frame) {
    rt_receiver *receiver = find_receiver(connection, frame);
    if (!receiver)
        return rt_fail_protocol("the end of a channel that is not open");
    close_receiver(receiver);
    return RT_OK;
}

static void fail_lost(rt_connection *connection) {
    while (!rt_list_empty(&connection->lost)) {
        rt_envelope *envelope =
            RT_CONTAINER(rt_list_take_first(&connection->lost), rt_envelope, unfinished_node);
        if (envelope->request)
            rt_request_cancel(envelope->request, explain_loss(envelope));
        else if (envelope->is_long && envelope->receiver->channel)
            disconnect(envelope); /* the channel's owner may have seen it, so it stays */
        else
            rt_envelope_drop(envelope);
    }
}

void rt_receivers_close(rt_connection *connection) {
    RT_EACH_ENTRY(entry, &connection->receivers) {
        close_receiver(RT_CONTAINER(entry, rt_receiver, entry));
    }
    fail_lost(connection);
}

/* The CTS waits until now, since the frames that follow may have made it needless. */
void rt_receivers_take_turn(rt_connection *connection) {
    fail_lost(connection);
    while (!rt_list_empty(&connection->taken)) {
        rt_envelope *envelope =
            RT_CONTAINER(rt_list_take_first(&connection->taken), rt_envelope, taken_node);
        if (envelope->has_parts && envelope->framed == envelope->message.bytes)
            continue;
        envelope->is_cleared = true;
        connection->cleared_messages++;
        rt_output_queue(connection,
                        &(rt_frame){.type = RT_FRAME_CTS, .value = (uint32_t)envelope->entry.key});
    }
}

/* ---- Payloads ---- */

/* Directs the last `bytes` bytes that were framed to the message's buffer. */
static void set_destination(rt_envelope *envelope, size_t bytes) {
    rt_input *input = envelope->connection->input;
    char *start = envelope->request ? envelope->request->view.data : (char *)envelope->buffer;
    input->envelope = envelope;
    rt_body_clear(&input->body);
    if (bytes > 0)
        rt_body_add(&input->body, start + (envelope->framed - bytes), bytes);
}

static void finish_read(rt_request *read) {
    rt_envelope *envelope = read->envelope;
    if (!envelope)
        return;
    /* A key is refused if the sender has cancelled, and deregistered its buffer. */
    if (read->result != RT_OK) {
        rt_log(RT_LOG_DEBUG, "cannot read a message: %s", read->error ? read->error : "");
        lose(envelope, read->result == RT_ACCESS_DENIED ? RT_PEER_FAILED : read->result);
        return;
    }
    envelope->landed += read->transfer.bytes;
    rt_request_wake(envelope->request);
    rt_output_send(envelope->connection, &(rt_frame){.type = RT_FRAME_FIN,
                                                     .value = (uint32_t)envelope->entry.key,
                                                     .word = read->notice.bytes});
}

/* The offset of its part is in `notice`. */
static void start_read(rt_request *read) {
    rt_view to = read->envelope->request->view;
    rt_piece *piece = read->copy;
    piece->local = (rt_view){(char *)to.data + read->notice.bytes, piece->remote.bytes, to.memory};
    rt_transfer_submit(read);
}

void rt_envelope_take(rt_envelope *envelope, rt_request *request) {
    dequeue(envelope);
    rt_list_remove(&request->queue);
    rt_place_remove(&request->place);
    request->begun = true;
    request->envelope = envelope;
    envelope->request = request;
    if (envelope->failure != RT_OK) {
        rt_request_cancel(request, explain_loss(envelope));
        return;
    }
    if (envelope->cost > 0)
        return_credit(envelope->receiver, envelope->cost);
    envelope->cost = 0;
    rt_connection *connection = envelope->connection;
    size_t missing = envelope->is_arriving ? connection->input->body.bytes : 0;
    if (envelope->eager > missing) {
        memcpy(request->view.data, envelope->buffer, envelope->eager - missing);
        rt_count_copy(envelope->eager - missing);
    }
    if (!connection) {
        deliver(envelope);
        return;
    }
    if (envelope->is_arriving)
        set_destination(envelope, missing);
    if (!envelope->is_long)
        return;
    rt_list_append(&connection->taken, &envelope->taken_node);
    rt_connection_schedule(connection);
    if (envelope->is_bulk) {
        request->connection = connection;
        rt_rdma_submit(request);
    }
    RT_EACH(node, &envelope->reads) {
        start_read(RT_CONTAINER(node, rt_request, node));
    }
}

static bool is_valid_message(rt_connection *connection, const rt_receiver *receiver,
                             const rt_frame *frame) {
    if (!receiver || receiver->kind == RT_KIND_NOTIFICATION)
        return false;
    if (!(frame->flags & RT_FLAG_LONG))
        return true;
    if (rt_table_find(&connection->long_messages, frame->value) ||
        (frame->flags & RT_FLAG_BULK && !connection->provider->has_rendezvous))
        return false;
    return receiver->kind == RT_KIND_NAMED ||
           (receiver->kind == RT_KIND_MESSAGE && frame->word > RT_SHORT_MESSAGE_BYTES &&
            !(frame->flags & RT_FLAG_NO_CREDIT));
}

rt_status rt_on_message(rt_connection *connection, const rt_frame *frame) {
    rt_receiver *receiver = find_receiver(connection, frame);
    rt_input *input = connection->input;
    if (!is_valid_message(connection, receiver, frame))
        return rt_fail_protocol("a message that its channel does not take");
    uint64_t cost =
        frame->flags & RT_FLAG_NO_CREDIT
            ? 0
            : rt_message_cost(frame->payload, receiver->least_cost, frame->flags & RT_FLAG_QUICK);
    rt_status status = charge(receiver, cost);
    if (status != RT_OK || !accepts_messages(receiver))
        return status;

    rt_message message = {.bytes = frame->word};
    memcpy(message.header, frame->header, frame->count);
    rt_arrival arrival = {.sender = connection->peer.id, .bytes = frame->word};
    bool is_partial = frame->word <= RT_SHORT_MESSAGE_BYTES && input->available < frame->payload;
    rt_request *request = receiver->channel ? rt_channel_find(receiver->channel, &message)
                                            : rt_match_find(connection->transport, receiver->kind,
                                                            &arrival, is_partial);
    rt_envelope *envelope = new_envelope(receiver, request ? 0 : frame->payload);
    if (!envelope)
        return RT_OUT_OF_MEMORY;
    envelope->message = message;
    envelope->arrival = arrival;
    envelope->connection = connection;
    envelope->cost = cost;
    envelope->eager = envelope->framed = input->body.bytes = frame->payload;
    envelope->is_arriving = true;
    envelope->is_long = frame->flags & RT_FLAG_LONG;
    envelope->is_bulk = frame->flags & RT_FLAG_BULK;
    rt_list_append(&receiver->unfinished, &envelope->unfinished_node);
    if (envelope->is_long)
        rt_table_add(&connection->long_messages, &envelope->entry, frame->value);
    else
        envelope->message.data = envelope->buffer;
    /* The CTS should leave now; or else the last message's callback may post a receive. */
    input->should_pause |=
        request ? envelope->is_long && frame->payload > 0 : input->available < frame->payload;
    if (request) {
        rt_envelope_take(envelope, request);
        return RT_OK;
    }
    set_destination(envelope, frame->payload);
    if (receiver->channel)
        rt_channel_enqueue(receiver->channel, envelope);
    else
        rt_match_enqueue(envelope);
    return RT_OK;
}

void rt_finish_message_payload(rt_connection *connection) {
    rt_input *input = connection->input;
    rt_envelope *envelope = input->envelope;
    input->envelope = NULL;
    envelope->is_arriving = false;
    envelope->landed += input->frame.payload;
    if (envelope->is_long && (input->frame.type == RT_FRAME_MESSAGE || envelope->has_parts ||
                              envelope->landed < envelope->message.bytes)) {
        if (envelope->request)
            rt_request_wake(envelope->request);
    } else if (envelope->request) {
        deliver(envelope);
    } else {
        disconnect(envelope);
        if (envelope->receiver->channel)
            rt_channel_update(envelope->receiver->channel);
        else
            rt_match_update(&connection->transport->matcher, envelope->receiver->kind,
                            envelope->arrival.sender);
    }
}

/* NULL if it has been dropped or lost, and the sender did not know yet. */
static rt_envelope *find_long(rt_connection *connection, const rt_frame *frame) {
    rt_entry *entry = rt_table_find(&connection->long_messages, frame->value);
    rt_envelope *envelope = entry ? RT_CONTAINER(entry, rt_envelope, entry) : NULL;
    return envelope && envelope->failure == RT_OK ? envelope : NULL;
}

rt_status rt_on_more(rt_connection *connection, const rt_frame *frame) {
    rt_envelope *envelope = find_long(connection, frame);
    if (!envelope)
        return RT_OK;
    if (!envelope->is_cleared || envelope->is_bulk ||
        frame->payload > envelope->message.bytes - envelope->framed)
        return rt_fail_protocol("more of a message than was asked for");
    envelope->framed += frame->payload;
    set_destination(envelope, frame->payload);
    return RT_OK;
}

rt_status rt_on_part(rt_connection *connection, const rt_frame *frame) {
    rt_envelope *envelope = find_long(connection, frame);
    if (!envelope)
        return RT_OK;
    const rt_claim *part = &frame->claim;
    uint64_t left = envelope->message.bytes - envelope->framed;
    /* Only the last part is short, which bounds their number. */
    if (envelope->is_bulk || part->bytes == 0 || part->bytes > left ||
        (part->bytes < left && part->bytes < 4096) ||
        (!envelope->request && envelope->framed > MAX_WINDOW / 16))
        return rt_fail_protocol("a part that does not fit its message");
    rt_request *read = rt_request_new_own(connection->transport, NULL, RT_OP_TRANSFER, finish_read,
                                          sizeof(rt_piece));
    if (!read)
        return RT_OUT_OF_MEMORY;
    rt_piece *piece = read->copy;
    *piece = (rt_piece){.remote = {part->address, part->bytes, {part->key[0], part->key[1]}}};
    read->transfer = (rt_transfer){.pieces = piece, .count = 1, .bytes = part->bytes};
    read->notice.bytes = envelope->framed;
    read->envelope = envelope;
    read->connection = connection;
    rt_list_append(&envelope->reads, &read->node);
    envelope->framed += part->bytes;
    envelope->has_parts = true;
    if (envelope->request)
        start_read(read);
    return RT_OK;
}

rt_status rt_on_ack(rt_connection *connection, const rt_frame *frame) {
    rt_envelope *envelope = find_long(connection, frame);
    if (envelope && (!envelope->has_parts || envelope->landed != envelope->message.bytes))
        return rt_fail_protocol("an ACK out of turn");
    if (envelope)
        deliver(envelope);
    return RT_OK;
}

/* ---- Notifications ---- */

rt_status rt_receive_notification(rt_connection *connection, const rt_frame *frame,
                                  bool is_refused) {
    rt_receiver *receiver = find_receiver(connection, frame);
    if (!receiver || receiver->kind != RT_KIND_NOTIFICATION)
        return rt_fail_protocol("a notification without a channel");
    rt_status status = charge(receiver, RT_ENVELOPE_COST);
    if (status != RT_OK)
        return status;
    if (is_refused) {
        return_credit(receiver, RT_ENVELOPE_COST);
        return RT_OK;
    }
    rt_envelope *envelope = new_envelope(receiver, 0);
    if (!envelope)
        return RT_OUT_OF_MEMORY;
    envelope->arrival = (rt_arrival){connection->peer.id, frame->word, frame->value, 0};
    envelope->cost = RT_ENVELOPE_COST;
    rt_match_enqueue(envelope);
    return RT_OK;
}

rt_status rt_on_notify(rt_connection *connection, const rt_frame *frame) {
    return rt_receive_notification(connection, frame, false);
}
