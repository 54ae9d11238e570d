/* The stream, as eager active messages that each fit in one of UCX's segments. A link gives UCX
 * packets until one has to wait for room, and keeps a copy of that one. */
#include "ucx.h"

#include <stdlib.h>
#include <string.h>

/* ThreadSanitizer sees that a socket orders its writer before its reader, but not that UCX does. */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define NOTE_SEND() __tsan_release(&rt_ucp)
#define NOTE_RECEIVE() __tsan_acquire(&rt_ucp)
#else
#define NOTE_SEND() ((void)0)
#define NOTE_RECEIVE() ((void)0)
#endif

/* ---- A datatype for a packet's runs ----
 *
 * UCX copies it straight into its own buffers, and never tries zero-copy: that would pin the runs
 * for each packet, and over TCP, UCX 1.13 completes it twice if the reader goes away, and aborts.
 */

static void *start_packing(void *context, const void *packet, size_t count) {
    (void)context, (void)count;
    return (void *)packet;
}

static size_t packed_size(void *packet) {
    return ((ucx_packet *)packet)->bytes;
}

static size_t pack(void *state, size_t offset, void *to, size_t most) {
    const ucx_packet *packet = state;
    size_t bytes = rt_least(packet->bytes - offset, most);
    size_t skip = packet->skip + offset;
    const struct iovec *run = packet->runs;
    for (size_t done = 0; done < bytes; run++) {
        if (skip >= run->iov_len) {
            skip -= run->iov_len;
            continue;
        }
        size_t step = rt_least(run->iov_len - skip, bytes - done);
        memcpy((char *)to + done, (const char *)run->iov_base + skip, step);
        done += step;
        skip = 0;
    }
    return bytes;
}

static void finish_packing(void *packet) {
    (void)packet;
}

const ucp_generic_dt_ops_t rt_ucx_runs_type = {.start_pack = start_packing,
                                               .packed_size = packed_size,
                                               .pack = pack,
                                               .finish = finish_packing};

/* ---- Output ---- */

static bool can_send(const ucx_link *link) {
    return !link->packet.request && !link->has_ep_failed && !link->has_peer_left &&
           link->connection->status == RT_OK;
}

static bool is_short_only(const ucx_link *link) {
    return link->is_over_tcp && link->worker->context->avoids_wireup;
}

/* The caller's runs are its own again. Without memory for that, UCX packs nothing more of them. */
static void keep_copy(ucx_link *link) {
    ucx_packet *packet = &link->packet;
    void *copy = packet->bytes > 0 ? malloc(packet->bytes) : NULL;
    if (copy) {
        rt_count_copy(pack(packet, 0, copy, SIZE_MAX));
    } else if (packet->bytes > 0) {
        packet->bytes = 0;
        rt_connection_fail(link->connection, rt_fail(RT_OUT_OF_MEMORY, "no memory for a packet"));
    }
    packet->copy = (struct iovec){copy, packet->bytes};
    packet->runs = &packet->copy;
    packet->skip = 0;
}

/* Sends link->packet, which is also at `data` unless it lies in several runs. A short message is
 * tried first, except at the start: the other kind makes UCX wire up, which is safest while its
 * queues are empty. Returns whether UCX took it. */
static bool send_packet(ucx_link *link, size_t inline_bytes, const void *data, bool wants_ack) {
    ucx_packet *packet = &link->packet;
    packet->header = (ucx_header){link->peer.link, link->received, (uint32_t)link->sent, wants_ack};
    size_t header_bytes = sizeof packet->header + inline_bytes;
    ucp_request_param_t parameters = {.op_attr_mask =
                                          UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL,
                                      .flags = UCP_AM_SEND_FLAG_EAGER,
                                      .datatype = link->worker->runs_type};
    ucs_status_ptr_t result = UCS_STATUS_PTR(UCS_ERR_NO_RESOURCE);
    NOTE_SEND();
    if (data && (link->is_ready || is_short_only(link)))
        result = rt_ucp.am_send_nbx(link->ep, UCX_AM_PACKET, packet, header_bytes, data,
                                    packet->bytes, &parameters);
    bool was_refused = UCS_PTR_STATUS(result) == UCS_ERR_NO_RESOURCE;
    /* If it was not too long, the socket is full. That wakes us, so no copy need wait in UCX. */
    size_t length = header_bytes + packet->bytes;
    if (!result && link->is_over_tcp && length > link->longest_short)
        link->longest_short = length;
    link->is_blocked =
        was_refused && (is_short_only(link) || (data && length <= link->longest_short));
    if (link->is_blocked) {
        rt_ucx_keep_polling(link);
        return false;
    }
    if (was_refused) {
        parameters.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_DATATYPE;
        result = rt_ucp.am_send_nbx(link->ep, UCX_AM_PACKET, packet, header_bytes, packet, 1,
                                    &parameters);
    }
    link->sent += inline_bytes + packet->bytes;
    link->owes_ack = false;
    rt_ucx_touch(link);
    if (UCS_PTR_IS_PTR(result)) {
        packet->request = result;
        keep_copy(link);
    } else if (result) {
        rt_ucx_link_lose(link, UCS_PTR_STATUS(result));
    }
    return true;
}

size_t rt_ucx_send(rt_connection *connection, const struct iovec *runs, size_t count,
                   unsigned flags) {
    ucx_link *link = connection->state;
    ucx_packet *packet = &link->packet;
    size_t total = 0, taken = 0, skip = 0;
    for (size_t i = 0; i < count; i++)
        total += runs[i].iov_len;
    while (taken < total && can_send(link)) {
        /* Frames' heads go in the header, so that a payload after them can go as one run. */
        size_t inline_bytes = 0;
        if (taken == 0 && runs->iov_len < total && runs->iov_len <= UCX_INLINE_BYTES) {
            skip = inline_bytes = runs->iov_len;
            memcpy(packet->inline_bytes, runs->iov_base, inline_bytes);
        }
        for (; skip >= runs->iov_len; runs++)
            skip -= runs->iov_len;
        size_t in_run = runs->iov_len - skip, left = total - taken - inline_bytes;
        size_t bytes = rt_least(is_short_only(link) ? in_run : left, link->packet_bytes);
        packet->runs = runs;
        packet->skip = skip;
        packet->bytes = bytes;
        if (!send_packet(link, inline_bytes, bytes <= in_run ? (char *)runs->iov_base + skip : NULL,
                         bytes == left && flags & RT_SEND_AWAITED))
            break;
        taken += inline_bytes + bytes;
        skip += bytes;
    }
    rt_ucx_note_use(connection->listener);
    return taken;
}

/* A client's first packet is also one without bytes. */
bool rt_ucx_stream_advance(ucx_link *link) {
    ucx_packet *packet = &link->packet;
    bool was_waiting = packet->request != NULL;
    ucs_status_t status = rt_ucx_reap(&packet->request);
    if (status == UCS_INPROGRESS)
        return false;
    if (status != UCS_OK)
        rt_ucx_link_lose(link, status);
    if (was_waiting || link->is_blocked) {
        free(packet->copy.iov_base);
        packet->copy.iov_base = NULL;
        link->is_blocked = false;
        rt_connection_schedule(link->connection);
    }
    if (link->owes_ack && can_send(link)) {
        packet->bytes = 0;
        send_packet(link, 0, "", !link->is_ready);
    }
    return was_waiting;
}

/* ---- Input ---- */

typedef struct held_packet {
    rt_list node;
    ucx_header header;
    size_t bytes;
    uint8_t data[];
} held_packet;

static void take_packet(ucx_link *link, const ucx_header *header, const struct iovec parts[2]) {
    rt_connection *connection = link->connection;
    /* Eager messages keep their order on one lane, but UCX does not promise it. */
    if (header->offset != (uint32_t)link->received) {
        rt_connection_fail(connection, rt_fail(RT_NOT_SUPPORTED,
                                               "UCX delivers messages out of order: set "
                                               "UCX_MAX_EAGER_RAILS=1, or choose another UCX_TLS"));
        return;
    }
    if (header->received > link->sent) {
        rt_connection_fail(connection, rt_fail_protocol("an ack for more than it was sent"));
        return;
    }
    if (!link->is_ready)
        rt_ucx_link_ready(link);
    rt_connection_delivered(connection, header->received);
    for (size_t i = 0; i < 2; i++)
        if (parts[i].iov_len > 0)
            link->received +=
                rt_connection_input(connection, parts[i].iov_base, parts[i].iov_len, false);
    if (header->wants_ack) {
        link->owes_ack = true;
        rt_ucx_touch(link);
    }
}

static void hold_packet(ucx_link *link, const ucx_header *header, const struct iovec parts[2]) {
    size_t bytes = parts[0].iov_len + parts[1].iov_len;
    held_packet *held = malloc(sizeof *held + bytes);
    if (!held) {
        rt_connection_fail(link->connection, rt_fail(RT_OUT_OF_MEMORY, "no memory for a packet"));
        return;
    }
    *held = (held_packet){.header = *header, .bytes = bytes};
    memcpy(held->data, parts[0].iov_base, parts[0].iov_len);
    if (parts[1].iov_len > 0)
        memcpy(held->data + parts[0].iov_len, parts[1].iov_base, parts[1].iov_len);
    rt_count_copy(parts[1].iov_len);
    rt_list_append(&link->worker->held_input, &held->node);
}

ucs_status_t rt_ucx_on_packet(void *state, const void *head, size_t head_bytes, void *data,
                              size_t bytes, const ucp_am_recv_param_t *how) {
    ucx_worker *worker = state;
    ucx_header header;
    if (head_bytes < sizeof header || how->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)
        return UCS_OK;
    NOTE_RECEIVE();
    memcpy(&header, head, sizeof header);
    ucx_link *link = rt_ucx_find_link(worker, header.link);
    struct iovec parts[] = {{(char *)head + sizeof header, head_bytes - sizeof header},
                            {data, bytes}};
    if (link)
        (worker->is_holding ? hold_packet : take_packet)(link, &header, parts);
    return UCS_OK;
}

bool rt_ucx_release_input(ucx_worker *worker) {
    bool had_any = !rt_list_empty(&worker->held_input);
    while (!rt_list_empty(&worker->held_input)) {
        held_packet *held =
            RT_CONTAINER(rt_list_take_first(&worker->held_input), held_packet, node);
        ucx_link *link = rt_ucx_find_link(worker, held->header.link);
        if (link)
            take_packet(link, &held->header, (struct iovec[2]){{held->data, held->bytes}});
        free(held);
    }
    return had_any;
}
