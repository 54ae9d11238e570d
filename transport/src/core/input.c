/* Cutting a connection's stream into frames, and handing each to the file that deals with it. */
#include "core/messages.h"

#include <stdlib.h>

#define BULK_BYTES (24 << 10) /* from here up, copying a payload costs more than a system call */
#define HEAD_READ_BYTES 512   /* enough for a head, while payloads are large */

static rt_status (*const handlers[RT_FRAME_TYPES])(rt_connection *, const rt_frame *) = {
    [RT_FRAME_JOIN] = rt_on_join,
    [RT_FRAME_JOINED] = rt_on_joined,
    [RT_FRAME_LEAVE] = rt_on_leave,
    [RT_FRAME_END] = rt_on_end,
    [RT_FRAME_OPEN] = rt_on_open,
    [RT_FRAME_CLOSE] = rt_on_close,
    [RT_FRAME_CREDIT] = rt_on_credit,
    [RT_FRAME_RESET] = rt_on_reset,
    [RT_FRAME_NOTIFY] = rt_on_notify,
    [RT_FRAME_MESSAGE] = rt_on_message,
    [RT_FRAME_CTS] = rt_on_cts,
    [RT_FRAME_MORE] = rt_on_more,
    [RT_FRAME_PART] = rt_on_part,
    [RT_FRAME_FIN] = rt_on_fin,
    [RT_FRAME_ACK] = rt_on_ack,
    [RT_FRAME_WRITE] = rt_on_write,
    [RT_FRAME_READ] = rt_on_read,
    [RT_FRAME_DATA] = rt_on_data,
    [RT_FRAME_DONE] = rt_on_done,
    [RT_FRAME_REFUSED] = rt_on_done,
    [RT_FRAME_KEY_QUERY] = rt_on_key_query,
    [RT_FRAME_KEY] = rt_on_key,
    [RT_FRAME_KEY_REVOKE] = rt_on_key_revoke,
    [RT_FRAME_KEY_RELEASE] = rt_on_key_release,
};

/* A listener that has not shown our secret may read only because we asked it to. */
static bool is_allowed(const rt_connection *connection, rt_frame_type type) {
    if (type == RT_FRAME_READ || type == RT_FRAME_KEY_QUERY)
        return connection->peer_is_admitted || connection->has_offered;
    return connection->peer_is_admitted || (type != RT_FRAME_OPEN && type != RT_FRAME_WRITE);
}

static rt_status finish_frame(rt_connection *connection) {
    const rt_input *input = connection->input;
    if (input->envelope)
        rt_finish_message_payload(connection);
    return input->frame.type == RT_FRAME_WRITE ? rt_finish_write(connection, &input->frame) : RT_OK;
}

/* A payload that is given no destination is discarded. */
static rt_status begin_frame(rt_connection *connection, size_t available) {
    rt_input *input = connection->input;
    const rt_frame *frame = &input->frame;
    if (!is_allowed(connection, frame->type))
        return rt_fail_protocol("a call without the secret");
    rt_body_clear(&input->body);
    input->available = available;
    rt_status status = handlers[frame->type](connection, frame);
    input->is_discarding = input->body.bytes == 0;
    input->body.bytes = frame->payload;
    if (frame->payload == 0)
        return status == RT_OK ? finish_frame(connection) : status;
    rt_count(rt_provider_counters(connection->provider->id), RT_RECEIVED, frame->payload);
    /* A short message between two long ones is often just their envelope. */
    if (frame->payload >= BULK_BYTES)
        input->expects_bulk = 2;
    else if (input->expects_bulk > 0)
        input->expects_bulk--;
    return status;
}

/* The memory may have been deregistered since the frame began. Returns whether it may be written.
 */
static bool pin_body(rt_connection *connection) {
    rt_input *input = connection->input;
    if (input->body.is_guarded && !input->is_discarding) {
        input->pinned = rt_target_pin(connection->target, &input->body.claim, true);
        input->is_discarding = !input->pinned;
    }
    return !input->is_discarding;
}

static rt_status unpin_body(rt_connection *connection) {
    rt_input *input = connection->input;
    if (input->pinned)
        rt_memory_unpin(input->pinned);
    input->pinned = NULL;
    return input->body.bytes == 0 ? finish_frame(connection) : RT_OK;
}

static rt_status copy_payload(rt_connection *connection, const uint8_t *data, size_t *bytes) {
    rt_body *body = &connection->input->body;
    *bytes = rt_least(*bytes, body->bytes);
    if (pin_body(connection)) {
        rt_body_scatter(body, data, *bytes);
        rt_count_copy(*bytes);
    } else {
        body->bytes -= *bytes;
    }
    return unpin_body(connection);
}

/* A head is decoded where it lies, unless it has come in parts. */
static rt_status read_head(rt_connection *connection, const uint8_t *data, size_t *bytes) {
    rt_input *input = connection->input;
    size_t given = *bytes, had = input->head_bytes;
    if (had > 0) {
        *bytes = rt_least(given, input->head_length - had);
        memcpy(input->head + had, data, *bytes);
    }
    rt_status status = rt_frame_decode(had ? input->head : data, had + *bytes, &input->frame,
                                       connection->transport->spans, &input->head_length);
    if (status == RT_PENDING) {
        if (had == 0)
            memcpy(input->head, data, given);
        input->head_bytes += *bytes;
        return RT_OK;
    }
    /* In shared memory, the peer could have changed the part that was copied. */
    if (status == RT_OK && input->head_length <= had)
        status = rt_fail_protocol("a malformed frame");
    input->head_bytes = 0;
    *bytes = input->head_length - had;
    return status == RT_OK ? begin_frame(connection, given - *bytes) : status;
}

/* Clears only the fields, so that the pages of the arrays cost nothing until they are used. */
static rt_status allocate(rt_connection *connection) {
    rt_input *input = connection->input = malloc(sizeof *input);
    if (!input)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for what it sends");
    memset(input, 0, offsetof(rt_input, body));
    rt_body_clear(&input->body);
    return RT_OK;
}

size_t rt_connection_input(rt_connection *connection, const void *data, size_t bytes,
                           bool may_pause) {
    if (connection->status != RT_OK)
        return bytes;
    rt_status status = connection->input ? RT_OK : allocate(connection);
    for (size_t used = 0; status == RT_OK && connection->status == RT_OK && used < bytes;) {
        if (may_pause && used > 0 && connection->input->should_pause)
            return used;
        size_t step = bytes - used;
        status = (connection->input->body.bytes > 0 ? copy_payload : read_head)(
            connection, (const uint8_t *)data + used, &step);
        used += step;
    }
    if (status != RT_OK)
        rt_connection_fail(connection, status);
    return bytes;
}

bool rt_input_should_pause(rt_connection *connection) {
    bool should_pause = connection->input && connection->input->should_pause;
    if (should_pause)
        connection->input->should_pause = false;
    return should_pause || connection->status != RT_OK;
}

struct iovec *rt_input_begin(rt_connection *connection, size_t *count) {
    rt_input *input = connection->input;
    if (!input || connection->status != RT_OK || input->body.bytes == 0 || input->is_discarding ||
        rt_body_is_fragmented(&input->body) || !pin_body(connection))
        return NULL;
    *count = input->body.end - input->body.first;
    return &input->body.runs[input->body.first];
}

void rt_input_end(rt_connection *connection, size_t bytes) {
    rt_body_skip(&connection->input->body, bytes);
    rt_status status = unpin_body(connection);
    if (status != RT_OK)
        rt_connection_fail(connection, status);
}

size_t rt_input_lookahead(const rt_connection *connection) {
    const rt_input *input = connection->input;
    if (!input)
        return SIZE_MAX;
    size_t left = input->body.bytes;
    bool is_in_place = left > 0 && !input->is_discarding && !rt_body_is_fragmented(&input->body);
    /* The next message stays unread: its receive may be posted in a moment. */
    if (is_in_place && input->envelope && input->envelope->framed == input->envelope->message.bytes)
        return 0;
    size_t head = input->head_bytes > 0 ? input->head_length - input->head_bytes : RT_FIELDS_BYTES;
    if (connection->cleared_messages > 0)
        return is_in_place ? head : left + head;
    if (is_in_place || (input->expects_bulk && left == 0))
        return head > HEAD_READ_BYTES ? head : HEAD_READ_BYTES;
    return SIZE_MAX;
}
