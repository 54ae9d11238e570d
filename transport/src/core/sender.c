/* Sending messages and notifications.
 *
 * A message's first frame carries as much as its channel's credit allows, which is all of a short
 * one. The rest of a long one needs no credit. With RDMA the receiver reads it, where it lies or
 * from a pool; otherwise it follows in the stream, once the receiver has a buffer for it. */
#include "core/messages.h"

#define QUICK_NS 50000000 /* a quick receiver takes a quarter of the window in this time */
#define STAYS_QUICK_NS 1000000000

/* ---- Channels ---- */

void rt_sender_init(rt_sender *sender, rt_endpoint *endpoint, rt_kind kind, uint64_t window) {
    *sender = (rt_sender){.endpoint = endpoint, .kind = kind, .window = window, .credit = window};
    rt_list_init(&sender->ready_node);
    rt_list_init(&sender->queue);
}

static uint32_t number_of(const rt_sender *sender) {
    return (uint32_t)sender->entry.key;
}

static void add_with_unused_key(rt_table *table, rt_entry *entry, uint32_t *last) {
    while (rt_table_find(table, ++*last))
        continue;
    rt_table_add(table, entry, *last);
}

static void open_sender(rt_connection *connection, rt_sender *sender) {
    sender->is_open = true;
    add_with_unused_key(&connection->senders, &sender->entry, &connection->last_number);
    rt_output_put(connection,
                  &(rt_frame){.type = RT_FRAME_OPEN,
                              .channel = number_of(sender),
                              .value = sender->kind,
                              .word = sender->window,
                              .claim.key = {sender->name.words[0], sender->name.words[1]},
                              .claim.address = sender->least_cost},
                  NULL);
}

void rt_sender_close(rt_sender *sender) {
    rt_list_remove(&sender->ready_node);
    if (!sender->is_open)
        return;
    rt_connection *connection = sender->endpoint->connection;
    sender->is_open = false;
    rt_table_remove(&connection->senders, &sender->entry);
    rt_output_send(connection, &(rt_frame){.type = RT_FRAME_CLOSE, .channel = number_of(sender)});
}

void rt_sender_wake(rt_sender *sender) {
    if (sender->endpoint->status != RT_OK || sender->is_reset || rt_list_empty(&sender->queue))
        return;
    rt_connection *connection = sender->endpoint->connection;
    if (rt_list_empty(&sender->ready_node))
        rt_list_append(&connection->ready_senders, &sender->ready_node);
    rt_connection_schedule(connection);
}

static rt_status fail_reset(void) {
    return rt_fail(RT_PEER_FAILED, "the peer has closed the channel");
}

void rt_sender_submit(rt_sender *sender, rt_request *request) {
    if (sender->is_reset) {
        rt_complete(request, fail_reset());
        return;
    }
    request->send.sender = sender;
    rt_list_append(&sender->queue, &request->queue);
    rt_sender_wake(sender);
}

static rt_sender *find_sender(rt_connection *connection, const rt_frame *frame) {
    rt_entry *entry = rt_table_find(&connection->senders, frame->channel);
    return entry ? RT_CONTAINER(entry, rt_sender, entry) : NULL;
}

/* Only messages that have held the sender up count, since a program that waits for each answer
 * says nothing about how its peer takes a stream. */
static void judge_pace(rt_sender *sender) {
    if (!sender->spent_when_blocked || sender->credit - sender->marked_credit < sender->window / 4)
        return;
    int64_t now = rt_now();
    if (now - sender->marked_at < QUICK_NS &&
        sender->marked_credit < sender->spent_when_blocked + sender->window)
        sender->quick_until = now + STAYS_QUICK_NS;
    sender->marked_credit = sender->credit;
    sender->marked_at = now;
}

static bool has_quick_receiver(rt_sender *sender) {
    if (sender->quick_until && rt_now() >= sender->quick_until)
        sender->quick_until = 0;
    return sender->quick_until != 0;
}

rt_status rt_on_credit(rt_connection *connection, const rt_frame *frame) {
    rt_sender *sender = find_sender(connection, frame);
    if (!sender)
        return RT_OK;
    if (frame->word < sender->credit)
        return rt_fail_protocol("less credit than before");
    sender->credit = frame->word;
    judge_pace(sender);
    rt_sender_wake(sender);
    return RT_OK;
}

rt_status rt_on_reset(rt_connection *connection, const rt_frame *frame) {
    rt_sender *sender = find_sender(connection, frame);
    if (sender) {
        sender->is_reset = true;
        rt_list_move(&sender->ready_node, &connection->reset_senders);
        rt_connection_schedule(connection);
    }
    return RT_OK;
}

void rt_senders_take_turn(rt_connection *connection) {
    while (!rt_list_empty(&connection->reset_senders)) {
        rt_sender *sender =
            RT_CONTAINER(rt_list_take_first(&connection->reset_senders), rt_sender, ready_node);
        if (sender->kind != RT_KIND_NAMED) {
            rt_endpoint_break(sender->endpoint,
                              rt_fail(RT_PEER_FAILED,
                                      "the peer gave up in the middle of a "
                                      "message: its receive timed out or was aborted"));
            continue;
        }
        /* A message that has wholly left may well have been received before the peer closed. */
        RT_EACH(node, &sender->endpoint->pending) {
            rt_request *request = RT_CONTAINER(node, rt_request, endpoint_node);
            if (request->send.sender == sender && !request->send.end && !request->rdma.is_active)
                rt_request_cancel(request, fail_reset());
        }
    }
}

/* ---- Long messages ---- */

static uint32_t id_of(const rt_request *send) {
    return (uint32_t)send->send.entry.key;
}

static rt_request *find_long(rt_connection *connection, const rt_frame *frame) {
    rt_entry *entry = rt_table_find(&connection->long_sends, frame->value);
    return entry ? RT_CONTAINER(entry, rt_request, send.entry) : NULL;
}

void rt_send_unblock(rt_request *request) {
    rt_sender *sender = request->send.sender;
    if (sender->blocker == request)
        sender->blocker = NULL;
    rt_sender_wake(sender);
}

static void return_block(rt_connection *connection, rt_block *block) {
    connection->blocks_being_read -= block->is_being_read;
    rt_pool_return(block);
    rt_connection_schedule(connection);
}

static void end_long(rt_request *send) {
    if (!send->send.is_long)
        return;
    send->send.is_long = false;
    rt_table_remove(&send->connection->long_sends, &send->send.entry);
    RT_EACH(node, &send->send.blocks) {
        return_block(send->connection, RT_CONTAINER(node, rt_block, node));
    }
}

/* The receiver waits for the ACK. So a send can be cancelled at any time, and its buffer reused:
 * what the receiver may still read of it is never reported as received. */
static void finish_if_read(rt_request *send) {
    rt_connection *connection = send->connection;
    if (send->send.is_framed && (send->send.is_cleared || send->send.unread_parts == 0))
        rt_send_unblock(send);
    if (!send->send.is_framed || send->send.unread_parts > 0)
        return;
    if (send->send.has_parts)
        rt_output_send(connection, &(rt_frame){.type = RT_FRAME_ACK, .value = id_of(send)});
    end_long(send);
    rt_output_complete_later(connection, send);
}

static void advance(rt_request *send, size_t bytes) {
    send->cursor.moved += bytes;
    send->send.is_framed = send->cursor.moved == send->view.bytes;
    if (send->send.is_framed)
        rt_list_remove(&send->queue);
    else
        rt_request_wake(send);
    finish_if_read(send);
}

static void put_part(rt_request *send, const rt_memory *memory, const void *data, size_t bytes) {
    send->connection->has_offered = send->send.has_parts = true;
    send->send.unread_parts++;
    rt_output_put(send->connection,
                  &(rt_frame){.type = RT_FRAME_PART,
                              .value = id_of(send),
                              .claim = {{memory->key[0], memory->key[1]}, (uintptr_t)data, bytes}},
                  NULL);
    advance(send, bytes);
}

static void stage(rt_request *send, rt_block *block) {
    size_t bytes = rt_least(send->view.bytes - send->cursor.moved, block->pool->block_bytes);
    memcpy(block->data, (char *)send->view.data + send->cursor.moved, bytes);
    rt_count_copy(bytes);
    block->offset = send->cursor.moved;
    block->is_being_read = send->send.is_cleared;
    send->connection->blocks_being_read += block->is_being_read;
    rt_list_append(&send->send.blocks, &block->node);
    send->connection->output->is_due = true; /* so that the peer reads while we copy the next */
    put_part(send, block->pool->memory, block->data, bytes);
}

static void put_payload(rt_request *send, rt_frame *frame, size_t bytes) {
    frame->payload = bytes;
    if (bytes > 0)
        rt_body_add(&send->connection->output->body, (char *)send->view.data + send->cursor.moved,
                    bytes);
    rt_output_put(send->connection, frame, send);
}

/* Messages that may have no receive yet get only half of the pool, and a connection holds less than
 * is left. If it gets no block at all, the bytes go in the stream. So a peer that has stopped holds
 * up no other. */
bool rt_produce_rest(rt_connection *connection) {
    rt_request *send = rt_first_request(&connection->sending);
    if (!send)
        return false;
    rt_pool *pool = send->send.is_staged ? rt_pool_for(send->send.sender) : NULL;
    rt_block *block = pool
                          ? rt_pool_take(pool, send->send.is_cleared ? connection->blocks_being_read
                                                                     : pool->count / 2)
                          : NULL;
    if (block) {
        stage(send, block);
    } else if (!send->send.is_cleared) {
        rt_list_remove(&send->queue);
    } else if (pool && connection->blocks_being_read > 0) {
        return false;
    } else {
        size_t bytes = rt_least(send->view.bytes - send->cursor.moved,
                                pool ? pool->block_bytes : RT_MAX_PAYLOAD);
        put_payload(send, &(rt_frame){.type = RT_FRAME_MORE, .value = id_of(send)}, bytes);
        advance(send, bytes);
    }
    return true;
}

/* A message that is not found has been cancelled, or needed no CTS. */
rt_status rt_on_cts(rt_connection *connection, const rt_frame *frame) {
    rt_request *send = find_long(connection, frame);
    if (!send || send->send.is_cleared)
        return RT_OK;
    send->send.is_cleared = true;
    if (send->send.is_bulk)
        rt_rdma_submit(send);
    else if (!send->send.is_framed && rt_list_empty(&send->queue) &&
             (connection->can_read || !send->channel || !rt_channel_defers(send->channel, send)))
        rt_list_append(&connection->sending, &send->queue);
    rt_connection_schedule(connection);
    rt_request_wake(send);
    return RT_OK;
}

rt_status rt_on_fin(rt_connection *connection, const rt_frame *frame) {
    rt_request *send = find_long(connection, frame);
    if (!send)
        return RT_OK;
    if (send->send.unread_parts == 0)
        return rt_fail_protocol("a FIN for nothing");
    RT_EACH(node, &send->send.blocks) {
        rt_block *block = RT_CONTAINER(node, rt_block, node);
        if (block->offset == frame->word)
            return_block(connection, block);
    }
    send->send.unread_parts--;
    finish_if_read(send);
    return RT_OK;
}

void rt_send_moved(rt_request *request) {
    end_long(request);
    rt_send_unblock(request);
    rt_complete(request, RT_OK);
}

void rt_send_withdraw(rt_request *request) {
    rt_list_remove(&request->queue);
    end_long(request);
    rt_send_unblock(request);
}

/* ---- First frames ---- */

static void begin_long(rt_request *send, rt_frame *frame) {
    rt_connection *connection = send->connection;
    rt_sender *sender = send->send.sender;
    send->send.is_long = true;
    rt_list_init(&send->send.blocks);
    add_with_unused_key(&connection->long_sends, &send->send.entry, &connection->last_id);
    frame->flags |= RT_FLAG_LONG | (send->send.is_bulk ? RT_FLAG_BULK : 0);
    frame->value = id_of(send);
    /* If it were lost, rt_recv would deliver the next as if nothing were missing. */
    if (sender->kind != RT_KIND_NAMED)
        sender->blocker = send;
}

/* Only a job's own ranks are given the key to a caller's registration. */
static bool is_read_in_place(const rt_request *send) {
    const rt_memory *memory = send->view.memory;
    return send->send.sender->kind == RT_KIND_NAMED && memory &&
           memory->region.access != RT_ACCESS_LOCAL;
}

static void offer(rt_request *send) {
    if (is_read_in_place(send)) {
        put_part(send, send->view.memory, send->view.data, send->view.bytes);
    } else {
        send->send.is_staged = true;
        rt_list_append(&send->connection->sending, &send->queue);
    }
}

static bool begin_message(rt_connection *connection, rt_sender *sender, rt_request *send) {
    uint64_t bytes = send->view.bytes, credit = sender->credit - sender->spent;
    uint64_t headroom = send->send.headroom;
    bool is_long =
        bytes > (sender->kind == RT_KIND_NAMED ? RT_RDMA_EAGER_BYTES : RT_SHORT_MESSAGE_BYTES);
    bool is_bulk = is_long && connection->bulk_bytes && bytes >= connection->bulk_bytes &&
                   is_read_in_place(send);
    bool is_read = is_long && !is_bulk && connection->can_read;
    uint64_t eager = is_bulk || is_read ? 0 : rt_least(bytes, RT_MAX_PAYLOAD);
    bool is_quick = has_quick_receiver(sender);
    bool is_free = headroom != RT_WAIT_FOR_CREDIT &&
                   (eager < bytes || credit < headroom ||
                    credit - headroom < rt_message_cost(eager, sender->least_cost, is_quick));
    /* A message that must wait has not begun, so its timeout is harmless. */
    if (!is_free && credit < rt_message_cost(rt_least(eager, sender->window / 2),
                                             sender->least_cost, is_quick)) {
        if (RT_ENVELOPE_COST + eager < sender->least_cost)
            sender->spent_when_blocked = sender->spent;
        return false;
    }
    eager = is_free ? 0 : rt_least(eager, credit - RT_ENVELOPE_COST);
    sender->spent += is_free ? 0 : rt_message_cost(eager, sender->least_cost, is_quick);

    rt_list_remove(&send->queue);
    send->begun = true;
    send->connection = connection;
    send->send.is_bulk = is_bulk;
    rt_frame frame = {.type = RT_FRAME_MESSAGE,
                      .flags = (is_free ? RT_FLAG_NO_CREDIT : 0) | (is_quick ? RT_FLAG_QUICK : 0),
                      .channel = number_of(sender),
                      .word = bytes,
                      .header = send->send.header,
                      .count = send->send.header_bytes};
    if (is_free || eager < bytes)
        begin_long(send, &frame);
    put_payload(send, &frame, eager);
    send->cursor.moved = eager;
    if (!send->send.is_long)
        rt_output_complete_later(connection, send);
    else if (is_read)
        offer(send);
    return true;
}

static bool begin_notification(rt_connection *connection, rt_sender *sender, rt_request *notify) {
    if (notify->rdma.is_active || sender->credit - sender->spent < RT_ENVELOPE_COST)
        return false;
    sender->spent += RT_ENVELOPE_COST;
    notify->begun = true;
    if (notify->transfer.bytes > 0) {
        sender->blocker = notify; /* until the last frame of its write, which carries it */
        rt_list_move(&notify->queue, &connection->transfers);
        return true;
    }
    rt_output_put(connection,
                  &(rt_frame){.type = RT_FRAME_NOTIFY,
                              .channel = number_of(sender),
                              .word = notify->notice.bytes,
                              .value = notify->notice.value},
                  NULL);
    rt_output_complete_later(connection, notify);
    return true;
}

bool rt_produce_message(rt_connection *connection) {
    while (!rt_list_empty(&connection->ready_senders)) {
        rt_sender *sender =
            RT_CONTAINER(rt_list_take_first(&connection->ready_senders), rt_sender, ready_node);
        rt_request *request = rt_first_request(&sender->queue);
        if (!request || sender->blocker)
            continue;
        if (!sender->is_open) {
            open_sender(connection, sender);
            rt_list_append(connection->ready_senders.next, &sender->ready_node);
            return true;
        }
        if (!(request->operation == RT_OP_SEND ? begin_message
                                               : begin_notification)(connection, sender, request))
            continue;
        if (!rt_list_empty(&sender->queue))
            rt_list_move(&sender->ready_node, &connection->ready_senders);
        return true;
    }
    return false;
}
