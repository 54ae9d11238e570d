/* Gathering a connection's frames into batches, each of which the provider gets in one call. */
#include "core/messages.h"

#include <stdlib.h>

#define COPY_BYTES 4096 /* a payload up to this is copied, so that more frames can follow it */
#define BATCH_BYTES ((size_t)48 << 10)
#define TURN_BYTES ((size_t)2 << 20) /* moved on one connection before others have their turn */
#define MAX_QUEUED_BYTES ((size_t)64 << 20)

_Static_assert(BATCH_BYTES + RT_MAX_HEAD + RT_MAX_RUNS * RT_SHORT_RUN <= RT_OUTPUT_BYTES,
               "the last frame of a batch must fit");

static void run_out_of_memory(rt_connection *connection) {
    rt_connection_fail(connection, rt_fail(RT_OUT_OF_MEMORY, "no memory for what it is sent"));
}

/* Clears only the fields, so that the pages of the buffer cost nothing until they are used. */
static rt_output *output_of(rt_connection *connection) {
    if (connection->output)
        return connection->output;
    rt_output *output = connection->output = malloc(sizeof *output);
    if (!output) {
        run_out_of_memory(connection);
        return NULL;
    }
    memset(output, 0, offsetof(rt_output, body));
    rt_body_clear(&output->body);
    return output;
}

void rt_output_free(rt_connection *connection) {
    if (connection->output) {
        free(connection->output->spill);
        free(connection->output->queued);
    }
    free(connection->output);
    connection->output = NULL;
}

static bool make_room(rt_connection *connection, rt_output *output, size_t bytes) {
    if (output->queued_end + bytes <= output->queued_capacity)
        return true;
    size_t used = output->queued_end - output->queued_start, capacity = 2 * (used + bytes) + 1024;
    if (used > MAX_QUEUED_BYTES) {
        rt_connection_fail(connection, rt_fail_protocol("queries without reading the answers"));
        return false;
    }
    uint8_t *larger = malloc(capacity);
    if (!larger) {
        run_out_of_memory(connection);
        return false;
    }
    if (used > 0)
        memcpy(larger, output->queued + output->queued_start, used);
    free(output->queued);
    output->queued = larger;
    output->queued_start = 0;
    output->queued_end = used;
    output->queued_capacity = capacity;
    return true;
}

void rt_output_queue(rt_connection *connection, const rt_frame *frame) {
    if (connection->status != RT_OK || connection->is_ending)
        return;
    rt_output *output = output_of(connection);
    if (output && make_room(connection, output, RT_FIELDS_BYTES + RT_CLAIM_BYTES + frame->count))
        output->queued_end += rt_frame_encode(frame, output->queued + output->queued_end);
}

void rt_output_send(rt_connection *connection, const rt_frame *frame) {
    rt_output_queue(connection, frame);
    rt_connection_schedule(connection);
}

void rt_output_put(rt_connection *connection, const rt_frame *frame, const rt_request *owner) {
    rt_output *output = connection->output;
    size_t head = rt_frame_encode(frame, output->buffer + output->end);
    output->end += head;
    output->produced += head + frame->payload;
    if (frame->payload == 0)
        return;
    bool gathers = frame->payload <= COPY_BYTES || rt_body_is_fragmented(&output->body);
    rt_count(rt_provider_counters(connection->provider->id), RT_SENT, frame->payload);
    rt_count_copy(frame->payload * (gathers + connection->provider->copies_output));
    output->owner = gathers ? NULL : owner;
    if (gathers) {
        rt_body_gather(&output->body, output->buffer + output->end);
        rt_body_clear(&output->body);
        output->end += frame->payload;
    }
}

void rt_output_complete_later(rt_connection *connection, rt_request *request) {
    const rt_output *output = connection->output;
    request->send.end = output->produced + (output->queued_end - output->queued_start);
    rt_list_move(&request->queue, &connection->leaving);
}

void rt_connection_delivered(rt_connection *connection, uint64_t bytes) {
    connection->delivered = bytes;
    for (rt_request *send;
         (send = rt_first_request(&connection->leaving)) && send->send.end <= bytes;) {
        connection->promised = send->send.end;
        rt_complete(send, RT_OK);
    }
}

static void replace_body(rt_connection *connection, bool keep_contents) {
    rt_output *output = connection->output;
    size_t bytes = output->body.bytes;
    output->owner = NULL;
    output->spill = calloc(1, bytes + 1);
    if (!output->spill) {
        run_out_of_memory(connection);
        return;
    }
    if (keep_contents)
        rt_body_gather(&output->body, output->spill);
    rt_body_clear(&output->body);
    rt_body_add(&output->body, output->spill, bytes);
}

void rt_output_withdraw(rt_connection *connection, const rt_request *request) {
    if (connection->status == RT_OK && connection->output && connection->output->owner == request)
        replace_body(connection, true);
}

static bool take_queued(rt_output *output) {
    size_t bytes = rt_least(output->queued_end - output->queued_start, BATCH_BYTES - output->end);
    if (bytes == 0)
        return false;
    memcpy(output->buffer + output->end, output->queued + output->queued_start, bytes);
    output->end += bytes;
    output->produced += bytes;
    output->queued_start += bytes;
    if (output->queued_start == output->queued_end)
        output->queued_start = output->queued_end = 0;
    return true;
}

static bool owes_answers(const rt_connection *connection) {
    return connection->target && !rt_list_empty(&connection->target->answers);
}

static bool may_produce(const rt_connection *connection) {
    return !connection->is_ending &&
           (!rt_list_empty(&connection->ready_senders) || !rt_list_empty(&connection->sending) ||
            rt_has_transfers(connection) || owes_answers(connection));
}

/* Takes frames from each source in turn, so that a long transfer holds up nothing else. */
static void fill(rt_connection *connection) {
    static bool (*const producers[])(rt_connection *) = {rt_produce_answer, rt_produce_message,
                                                         rt_produce_rest, rt_produce_transfer};
    const unsigned count = sizeof producers / sizeof *producers;
    rt_output *output = connection->output;
    output->is_due = false;
    for (unsigned idle = 0; idle < count && output->end < BATCH_BYTES && output->body.bytes == 0 &&
                            !output->is_due && connection->status == RT_OK;) {
        if (take_queued(output))
            continue;
        if (!may_produce(connection))
            return;
        output->turn = (output->turn + 1) % count;
        idle = producers[output->turn](connection) ? 0 : idle + 1;
    }
}

static bool is_empty(const rt_output *output) {
    return output->start == output->end && output->body.bytes == 0;
}

/* Returns how many bytes went. */
static size_t transmit(rt_connection *connection, unsigned flags) {
    rt_output *output = connection->output;
    rt_body *body = &output->body;
    rt_memory *pinned = NULL;
    if (body->is_guarded) {
        pinned = rt_target_pin(connection->target, &body->claim, false);
        if (!pinned) /* deregistered in mid-frame: pad with zeros, and fail */
            replace_body(connection, false);
    }
    if (connection->status != RT_OK)
        return 0;
    size_t heads = output->end - output->start;
    struct iovec *runs = &body->runs[body->first - 1];
    *runs = (struct iovec){output->buffer + output->start, heads};
    size_t sent = connection->provider->send(connection, runs, body->end - body->first + 1, flags);
    if (pinned)
        rt_memory_unpin(pinned);
    heads = rt_least(sent, heads);
    output->start += heads;
    rt_body_skip(body, sent - heads);
    connection->sent += sent;
    return sent;
}

static void finish_batch(rt_output *output) {
    output->start = output->end = 0;
    output->owner = NULL;
    free(output->spill);
    output->spill = NULL;
    rt_body_clear(&output->body);
}

bool rt_output_flush(rt_connection *connection) {
    if (!connection->output && !may_produce(connection))
        return false;
    rt_output *output = output_of(connection);
    size_t sent = 0;
    unsigned flags = 0;
    while (connection->status == RT_OK) {
        if (is_empty(output))
            fill(connection);
        if (is_empty(output) || sent >= TURN_BYTES)
            break;
        bool has_more = rt_has_transfers(connection) || owes_answers(connection);
        flags = (output->body.bytes > 0 && has_more ? RT_SEND_MORE : 0) |
                (connection->is_urgent ? RT_SEND_URGENT : 0) |
                (rt_list_empty(&connection->leaving) ? 0 : RT_SEND_AWAITED);
        sent += transmit(connection, flags);
        if (!is_empty(output))
            break;
        finish_batch(output);
    }
    if (connection->status != RT_OK)
        return true;
    if (is_empty(output) && flags & RT_SEND_MORE)
        connection->provider->send(connection, NULL, 0, 0);
    if (is_empty(output))
        connection->is_urgent = rt_has_transfers(connection);
    else if (sent >= TURN_BYTES)
        rt_schedule_next_poll(connection, true);
    if (!connection->provider->confirms_delivery)
        connection->delivered = connection->sent;
    rt_connection_delivered(connection, connection->delivered);
    return sent > 0;
}
