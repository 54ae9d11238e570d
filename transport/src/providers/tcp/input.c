/* Cutting a link's stream into frames. Heads and small payloads come through a buffer, many to a
 * system call; a large payload goes from the socket straight to its place. */
#include "tcp.h"

#include <errno.h>
#include <sys/socket.h>

#define BULK_BYTES (24 << 10) /* from here up, copying a payload costs more than a system call */
#define HEAD_READ_BYTES 512   /* enough for a head, while payloads are large */

_Static_assert(2 * TCP_MAX_HEAD <= TCP_INPUT_BYTES, "a head must fit");

static rt_status begin_from_passive(tcp_link *link, const tcp_frame *frame) {
    if (link->passive != TCP_IN_USE)
        return link->output->is_shut ? RT_OK : rt_tcp_fail_protocol("a call without an endpoint");
    switch (frame->type) {
    case TCP_MESSAGE:
        return rt_tcp_begin_message(link, frame);
    case TCP_MORE:
        return rt_tcp_begin_more(link, frame);
    case TCP_WRITE:
        return rt_tcp_begin_write(link, frame);
    case TCP_READ:
        return rt_tcp_begin_read(link, frame);
    default:
        link->passive = TCP_LEFT;
        rt_tcp_target_stop(link);
        rt_tcp_receiver_stop(link);
        return RT_OK;
    }
}

static rt_status begin_for_endpoint(tcp_link *link, const tcp_frame *frame) {
    tcp_endpoint *endpoint = link->endpoint;
    if (!endpoint)
        return link->own == TCP_LEFT ? RT_OK : rt_tcp_fail_protocol("an answer to nobody");
    switch (frame->type) {
    case TCP_JOINED:
        return rt_tcp_on_joined(link);
    case TCP_CREDIT:
        if (frame->word < endpoint->credit[frame->value])
            return rt_tcp_fail_protocol("less credit than before");
        endpoint->credit[frame->value] = frame->word;
        return RT_OK;
    case TCP_GAVE_UP:
        rt_endpoint_break(endpoint->core,
                          rt_fail(RT_PEER_FAILED,
                                  "the peer gave up in the middle of a message: its "
                                  "receive timed out or was aborted"));
        return RT_OK;
    case TCP_DATA:
        return rt_tcp_begin_data(link, frame);
    default:
        return rt_tcp_on_ack(link, frame);
    }
}

static rt_status finish_frame(tcp_link *link) {
    const tcp_frame *frame = &link->input->frame;
    if (link->passive != TCP_IN_USE)
        return RT_OK;
    if (frame->type == TCP_MESSAGE || frame->type == TCP_MORE)
        rt_tcp_finish_part(link);
    return frame->type == TCP_WRITE ? rt_tcp_finish_write(link, frame) : RT_OK;
}

/* A payload that is given no destination is discarded. */
static rt_status begin_frame(tcp_link *link) {
    tcp_input *input = link->input;
    const tcp_frame *frame = &input->frame;
    tcp_body_clear(&input->body);
    rt_status status = frame->type == TCP_JOIN    ? rt_tcp_on_join(link, frame)
                       : frame->type < TCP_JOINED ? begin_from_passive(link, frame)
                                                  : begin_for_endpoint(link, frame);
    input->is_discarding = input->body.bytes == 0;
    input->body.bytes = frame->payload;
    /* A short message between two long ones is often just their envelope. */
    if (frame->payload >= BULK_BYTES)
        input->expects_bulk = 2;
    else if (frame->payload > 0 && input->expects_bulk > 0)
        input->expects_bulk--;
    return status == RT_OK && frame->payload == 0 ? finish_frame(link) : status;
}

/* The memory may have been deregistered since the frame began. */
static rt_memory *pin_body(tcp_link *link) {
    tcp_input *input = link->input;
    if (!input->body.is_guarded || input->is_discarding)
        return NULL;
    rt_memory *pinned = rt_tcp_pin(&input->body.claim, true, &link->target.writing);
    input->is_discarding = !pinned;
    return pinned;
}

static rt_status copy_payload(tcp_link *link) {
    tcp_input *input = link->input;
    size_t bytes = input->end - input->start;
    bytes = bytes < input->body.bytes ? bytes : input->body.bytes;
    rt_memory *pinned = pin_body(link);
    if (input->is_discarding)
        input->body.bytes -= bytes;
    else
        tcp_body_scatter(&input->body, input->buffer + input->start, bytes);
    if (pinned)
        rt_memory_unpin(pinned);
    input->start += bytes;
    return input->body.bytes == 0 ? finish_frame(link) : RT_OK;
}

/* Leaves at most the beginning of a head, at the front of the buffer. */
static rt_status consume_buffer(tcp_link *link) {
    tcp_input *input = link->input;
    rt_status status = RT_OK;
    while (status == RT_OK && input->start < input->end) {
        if (input->body.bytes > 0) {
            status = copy_payload(link);
            continue;
        }
        size_t length;
        status = rt_tcp_decode(input->buffer + input->start, input->end - input->start,
                               &input->frame, link->listener->spans, &length);
        if (status == RT_OK) {
            input->start += length;
            status = begin_frame(link);
        }
    }
    input->end -= input->start;
    memmove(input->buffer, input->buffer + input->start, input->end);
    input->start = 0;
    return status == RT_PENDING ? RT_OK : status;
}

static rt_status explain_end(const tcp_link *link, int error) {
    char reason[128];
    error = link->output->error ? link->output->error : error;
    if (error == 0 || error == ECONNRESET || error == EPIPE)
        return rt_fail(RT_PEER_FAILED, "it has exited, or closed its transport");
    if (error == EFAULT || error == ENOMEM)
        return rt_fail_errno(error, "cannot move a payload");
    return rt_fail(RT_PEER_FAILED,
                   "its host is down or cut off (%s; MESHCOMMS_LINK_TIMEOUT limits the wait)",
                   strerror_r(error, reason, sizeof reason));
}

static bool ends_message(const tcp_link *link) {
    tcp_frame_type type = link->input->frame.type;
    return (type == TCP_MESSAGE || type == TCP_MORE) &&
           link->receiver.framed == link->receiver.length;
}

/* Reads the rest of the payload, and the next head with it. But the next message is left in the
 * socket: its receive may be posted in a moment, and it can then go straight there. */
static ssize_t read_in_place(tcp_link *link, bool *may_have_more) {
    tcp_input *input = link->input;
    tcp_body *body = &input->body;
    size_t peek = ends_message(link) ? 0 : HEAD_READ_BYTES;
    body->runs[body->end] = (struct iovec){input->buffer, peek};
    struct msghdr message = {.msg_iov = &body->runs[body->first],
                             .msg_iovlen = body->end - body->first + 1};
    ssize_t got = recvmsg(link->fd, &message, 0);
    if (got <= 0)
        return got;
    size_t payload = (size_t)got < body->bytes ? (size_t)got : body->bytes;
    tcp_body_skip(body, payload);
    input->end = (size_t)got - payload;
    *may_have_more = input->end == HEAD_READ_BYTES;
    return got;
}

static ssize_t read_into_buffer(tcp_link *link, bool *may_have_more) {
    tcp_input *input = link->input;
    size_t room = TCP_INPUT_BYTES - input->end;
    if (input->expects_bulk && input->body.bytes == 0)
        room = input->end > 0 ? TCP_MAX_HEAD : HEAD_READ_BYTES;
    ssize_t got = recv(link->fd, input->buffer + input->end, room, 0);
    input->end += got > 0 ? (size_t)got : 0;
    *may_have_more = got == (ssize_t)room;
    return got;
}

/* Adds what it read to `total`. RT_PENDING means that reading again at once would be in vain. */
static rt_status read_once(tcp_link *link, size_t *total) {
    tcp_input *input = link->input;
    bool in_place = input->body.bytes > 0 && !tcp_body_is_fragmented(&input->body);
    rt_memory *pinned = in_place ? pin_body(link) : NULL;
    in_place &= !input->is_discarding;
    bool may_have_more = false;
    ssize_t got =
        in_place ? read_in_place(link, &may_have_more) : read_into_buffer(link, &may_have_more);
    int error = got < 0 ? errno : 0;
    if (pinned)
        rt_memory_unpin(pinned);
    if (got <= 0)
        return rt_socket_may_retry(error) ? RT_PENDING : explain_end(link, error);
    *total += (size_t)got;
    rt_status status = in_place && input->body.bytes == 0 ? finish_frame(link) : RT_OK;
    if (status == RT_OK)
        status = consume_buffer(link);
    return status == RT_OK && !may_have_more ? RT_PENDING : status;
}

bool rt_tcp_receive(tcp_link *link) {
    size_t total = 0;
    rt_status status = RT_OK;
    while (status == RT_OK && total < TCP_TURN_BYTES) {
        const void *unexpected = link->receiver.unexpected;
        status = read_once(link, &total);
        /* A long message has begun, and has no receive yet. The previous message's callback may
         * post one. */
        if (status == RT_OK && link->receiver.unexpected && link->receiver.unexpected != unexpected)
            status = RT_PENDING;
        /* Answers are held back so that they are sent together, but a sender needs its credit
         * now. */
        if (status == RT_OK && link->input->frame.type == TCP_MESSAGE)
            rt_tcp_flush(link);
    }
    if (status == RT_OK || status == RT_PENDING) {
        if (total > 0)
            rt_tcp_flush(link);
        return total > 0;
    }
    rt_tcp_link_end(link, status);
    return true;
}
