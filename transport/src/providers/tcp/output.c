/* Gathering a link's frames into batches, each of which leaves in one system call if it fits. */
#include "tcp.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/socket.h>

#define COPY_BYTES 4096 /* a payload up to this is copied, so that more frames can follow it */
#define BATCH_BYTES (48 << 10)

_Static_assert(BATCH_BYTES + TCP_MAX_HEAD + TCP_MAX_RUNS * TCP_SHORT_RUN <= TCP_OUTPUT_BYTES,
               "the last frame of a batch must fit");

void rt_tcp_put(tcp_link *link, const tcp_frame *frame) {
    tcp_output *output = link->output;
    output->end += rt_tcp_encode(frame, output->buffer + output->end);
    if (frame->payload <= COPY_BYTES || tcp_body_is_fragmented(&output->body)) {
        tcp_body_gather(&output->body, output->buffer + output->end);
        tcp_body_clear(&output->body);
        output->end += frame->payload;
        output->owner = NULL;
    }
}

/* Gives up on the stream. The input side then sees it end, and ends the link. */
static void fail(tcp_link *link, int error) {
    tcp_output *output = link->output;
    output->error = error;
    output->is_shut = true;
    output->owner = NULL;
    output->start = output->end = 0;
    tcp_body_clear(&output->body);
    shutdown(link->fd, SHUT_RDWR);
}

static void replace_body(tcp_link *link, bool keep_contents) {
    tcp_output *output = link->output;
    size_t bytes = output->body.bytes;
    output->spill = calloc(1, bytes + 1);
    if (!output->spill) {
        fail(link, ENOMEM);
        return;
    }
    if (keep_contents)
        tcp_body_gather(&output->body, output->spill);
    tcp_body_clear(&output->body);
    tcp_body_add(&output->body, output->spill, bytes);
    output->owner = NULL;
}

void rt_tcp_detach_body(tcp_link *link) {
    replace_body(link, true);
}

static void put_if_owed(tcp_link *link, bool *is_owed, tcp_frame_type type) {
    if (!*is_owed)
        return;
    *is_owed = false;
    tcp_frame frame = {.type = type};
    if (type == TCP_JOIN)
        memcpy(frame.claim.key, link->endpoint->core->peer.secret, sizeof frame.claim.key);
    rt_tcp_put(link, &frame);
}

/* Announces credit once it has grown by one `fraction` of its window. */
static void put_credit(tcp_link *link, unsigned fraction) {
    tcp_receiver *receiver = &link->receiver;
    for (rt_kind kind = 0; kind < RT_KINDS && link->passive == TCP_IN_USE; kind++) {
        if ((receiver->credit[kind] - receiver->announced[kind]) * fraction < tcp_window(kind))
            continue;
        receiver->announced[kind] = receiver->credit[kind];
        rt_tcp_put(link,
                   &(tcp_frame){.type = TCP_CREDIT, .value = kind, .word = receiver->credit[kind]});
    }
}

/* Takes frames from each source in turn, so that a long transfer holds up nothing else. */
static void fill(tcp_link *link) {
    static bool (*const producers[])(tcp_link *) = {rt_tcp_produce_answer, rt_tcp_produce_message,
                                                    rt_tcp_produce_transfer};
    const unsigned count = sizeof producers / sizeof *producers;
    tcp_output *output = link->output;
    put_if_owed(link, &link->owes_join, TCP_JOIN);
    put_if_owed(link, &link->owes_joined, TCP_JOINED);
    put_if_owed(link, &link->receiver.owes_gave_up, TCP_GAVE_UP);
    put_if_owed(link, &link->owes_leave, TCP_LEAVE);
    /* Credit is worth a packet of its own only when the sender may soon be short of it. */
    bool has_company = link->endpoint && !rt_list_empty(&link->endpoint->sends);
    put_credit(link, has_company ? 16 : 2);
    for (unsigned idle = 0; idle < count && output->end < BATCH_BYTES && output->body.bytes == 0;) {
        output->turn = (output->turn + 1) % count;
        idle = producers[output->turn](link) ? 0 : idle + 1;
    }
}

static bool is_empty(const tcp_output *output) {
    return output->start == output->end && output->body.bytes == 0;
}

static bool has_more_queued(const tcp_link *link) {
    const tcp_endpoint *endpoint = link->endpoint;
    return !rt_list_empty(&link->target.answers) ||
           (endpoint && (endpoint->issuing || !rt_list_empty(&endpoint->transfers)));
}

/* A corked socket holds back the end of a batch, to fill its packet from the next. */
static void uncork(tcp_link *link) {
    link->output->is_corked = false;
    setsockopt(link->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

static ssize_t send_batch(int fd, tcp_output *output) {
    int flags = MSG_NOSIGNAL | (output->is_corked ? MSG_MORE : 0);
    tcp_body *body = &output->body;
    struct iovec heads = {output->buffer + output->start, output->end - output->start};
    if (body->bytes == 0)
        return send(fd, heads.iov_base, heads.iov_len, flags);
    body->runs[body->first - 1] = heads;
    struct msghdr message = {.msg_iov = &body->runs[body->first - 1],
                             .msg_iovlen = body->end - body->first + 1};
    return sendmsg(fd, &message, flags);
}

/* Returns how many bytes went. */
static size_t transmit(tcp_link *link) {
    tcp_output *output = link->output;
    rt_memory *pinned = NULL;
    if (output->body.is_guarded) {
        pinned = rt_tcp_pin(&output->body.claim, false, &link->target.reading);
        if (!pinned) /* deregistered in mid-frame: pad with zeros, and fail */
            replace_body(link, false);
    }
    output->is_corked = output->body.bytes > 0 && has_more_queued(link);
    ssize_t sent = send_batch(link->fd, output);
    int error = errno;
    if (pinned)
        rt_memory_unpin(pinned);
    if (sent < 0 && !rt_socket_may_retry(error) && !output->is_shut)
        fail(link, error);
    if (sent < 0)
        return 0;
    size_t heads = output->end - output->start;
    heads = (size_t)sent < heads ? (size_t)sent : heads;
    output->start += heads;
    output->bytes_sent += (size_t)sent;
    tcp_body_skip(&output->body, (size_t)sent - heads);
    return (size_t)sent;
}

static void finish_batch(tcp_link *link) {
    tcp_output *output = link->output;
    output->start = output->end = 0;
    output->owner = NULL;
    free(output->spill);
    output->spill = NULL;
    tcp_body_clear(&output->body);
    rt_tcp_complete_sends(link);
}

void rt_tcp_flush_later(tcp_link *link) {
    if (rt_list_empty(&link->busy_node))
        rt_list_append(&link->listener->busy_links, &link->busy_node);
}

bool rt_tcp_flush(tcp_link *link) {
    tcp_output *output = link->output;
    if (!output)
        return false;
    size_t sent = 0;
    while (!output->is_shut) {
        if (is_empty(output))
            fill(link);
        if (is_empty(output) || sent >= TCP_TURN_BYTES)
            break;
        sent += transmit(link);
        if (!is_empty(output) || output->is_shut)
            break;
        finish_batch(link);
    }
    output->is_blocked = !is_empty(output);
    if (output->is_corked && !output->is_blocked)
        uncork(link);
    if (output->is_blocked || output->is_watched)
        rt_tcp_flush_later(link);
    else
        rt_list_remove(&link->busy_node);
    if (!output->is_blocked && !output->is_shut && link->own != TCP_IN_USE &&
        link->passive != TCP_IN_USE) {
        output->is_shut = true;
        shutdown(link->fd, SHUT_WR);
    }
    return sent > 0;
}
