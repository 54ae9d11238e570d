/* A link's life. The client says hello on the socket, and the listener answers. The link is ready
 * at its first packet, which the client sends and the listener acknowledges. */
#include "ucx.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>

#define PACKET_BYTES 7936 /* with its headers, one segment on a NIC or in shared memory */
#define POOL_BYTES ((size_t)4 << 20)
#define BULK_BYTES ((size_t)256 << 10)
#define GRACE_SECONDS 0.25
#define LAST_ROUNDS 64

/* UCX's rendezvous pins a whole message's buffer at once, if it is not registered. */
static bool pins_freely(void) {
    struct rlimit limit;
    return getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur == RLIM_INFINITY;
}

/* So little is ever sent that the socket's buffer has room. */
static bool send_frame(const ucx_link *link, ucx_frame frame, const void *body) {
    frame.sent = link->sent;
    frame.received = link->received;
    struct iovec parts[] = {{&frame, sizeof frame}, {(void *)body, frame.bytes}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    errno = 0; /* for a short write */
    return sendmsg(link->socket.fd, &message, MSG_NOSIGNAL) ==
           (ssize_t)(sizeof frame + frame.bytes);
}

/* ---- Losing the peer ---- */

static void fail_link(ucx_link *link) {
    rt_connection_fail(link->connection,
                       rt_fail(RT_PEER_FAILED, "%s", link->reason ? link->reason : "it is gone"));
}

static void on_grace_ended(rt_timer *grace) {
    fail_link(RT_CONTAINER(grace, ucx_link, grace));
}

/* The socket and UCX take different paths, so whichever ends first waits a little for the other:
 * for the last packets, or for the last acknowledgement. The reason is in rt_last_error(). */
static void begin_ending(ucx_link *link) {
    free(link->reason);
    link->reason = strdup(rt_last_error());
    if (link->is_ready && rt_list_empty(&link->grace.node))
        rt_timer_set(link->connection->transport, &link->grace, rt_deadline(GRACE_SECONDS));
    if (link->is_ready)
        rt_ucx_touch(link);
    else
        fail_link(link);
}

void rt_ucx_link_lose(ucx_link *link, ucs_status_t status) {
    if (!link->has_ep_failed && !link->has_peer_left) {
        rt_fail(RT_PEER_FAILED, "it has died, or UCX cannot reach it (%s)", rt_ucx_explain(status));
        begin_ending(link);
    }
    link->has_ep_failed = true;
}

static void on_ep_failed(void *link, ucp_ep_h ep, ucs_status_t status) {
    (void)ep;
    rt_ucx_link_lose(link, status);
}

bool rt_ucx_link_advance(ucx_link *link) {
    if (link->connection->status != RT_OK)
        return false;
    bool moved = rt_ucx_stream_advance(link);
    moved |= rt_ucx_rdma_advance(link);
    if (link->has_peer_left && (link->has_ep_failed || link->received >= link->peer.sent))
        fail_link(link);
    if (link->is_ready && !link->packet.request && !link->is_blocked && !link->flush &&
        link->posted_count == 0 && !link->has_peer_left)
        rt_list_remove(&link->busy_node);
    return moved;
}

/* ---- Wiring up ---- */

static rt_status say_hello(ucx_link *link) {
    rt_status status = rt_ucx_worker_join(link);
    if (status != RT_OK)
        return status;
    const ucx_worker *worker = link->worker;
    ucp_worker_attr_t attributes = {
        .field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS,
        .address_flags = worker->is_private ? 0 : UCP_WORKER_ADDRESS_FLAG_NET_ONLY};
    ucs_status_t result = rt_ucp.worker_query(worker->handle, &attributes);
    if (result != UCS_OK)
        return rt_fail(RT_SYSTEM_ERROR, "UCX gives no address (%s)", rt_ucx_explain(result));
    ucx_frame hello = {.type = UCX_HELLO,
                       .bytes = (uint32_t)attributes.address_length,
                       .link = link->entry.key,
                       .tcp_packet_bytes = (uint32_t)worker->context->tcp_packet_bytes,
                       .pins_freely = pins_freely()};
    if (hello.bytes > UCX_MAX_BODY_BYTES)
        status = rt_fail(RT_NOT_SUPPORTED, "UCX's address is too long: set UCX_NET_DEVICES");
    else if (!send_frame(link, hello, attributes.address))
        status = rt_socket_lacks_memory(errno) ? rt_fail_errno(errno, "cannot send UCX's address")
                                               : rt_net_explain_end(0);
    rt_ucp.worker_release_address(worker->handle, attributes.address);
    return status;
}

/* Only in peer mode can an endpoint be forced shut, and fail without aborting the process. */
static rt_status on_hello(ucx_link *link, const void *address) {
    rt_status status = link->worker ? RT_OK : say_hello(link);
    if (status != RT_OK)
        return status;
    ucp_ep_params_t parameters = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                                UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                                UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                  .address = address,
                                  .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                  .err_handler = {on_ep_failed, link}};
    ucs_status_t result = rt_ucp.ep_create(link->worker->handle, &parameters, &link->ep);
    if (result != UCS_OK)
        return rt_fail(RT_PEER_FAILED,
                       "UCX finds no path to it (%s): compare UCX_TLS and UCX_NET_DEVICES on both "
                       "sides",
                       rt_ucx_explain(result));
    link->is_over_tcp = rt_ucx_lanes_of(link->ep).sends_over_tcp;
    link->owes_ack = link->connection->is_client;
    rt_ucx_touch(link);
    return RT_OK;
}

void rt_ucx_link_ready(ucx_link *link) {
    rt_connection *connection = link->connection;
    ucx_lanes lanes = rt_ucx_lanes_of(link->ep);
    size_t tcp_bytes = link->worker->context->tcp_packet_bytes;
    bool has_long_packets =
        link->is_over_tcp && tcp_bytes > 0 && tcp_bytes == link->peer.tcp_packet_bytes;
    link->packet_bytes = has_long_packets ? tcp_bytes : PACKET_BYTES;
    link->is_ready = true;
    connection->can_read = lanes.has_gets;
    connection->can_write = lanes.has_puts;
    connection->pool_bytes = lanes.has_gets ? POOL_BYTES : 0;
    if (lanes.has_rendezvous && pins_freely() && link->peer.pins_freely)
        connection->bulk_bytes = BULK_BYTES;
    rt_log(RT_LOG_DEBUG, "over ucx, writes are %s, reads are %s, and UCX's rendezvous is %s",
           lanes.has_puts ? "puts" : "relayed", lanes.has_gets ? "gets" : "relayed",
           connection->bulk_bytes ? "on" : "off");
    rt_connection_ready(connection);
}

/* ---- The socket ---- */

/* RT_PEER_FAILED: the peer has left. */
static rt_status read_up_to(ucx_link *link, size_t wanted) {
    if (link->frame_bytes >= wanted)
        return RT_OK;
    ssize_t got =
        recv(link->socket.fd, link->frame + link->frame_bytes, wanted - link->frame_bytes, 0);
    if (got == 0 || (got < 0 && !rt_socket_may_retry(errno)))
        return rt_net_explain_end(got == 0 ? 0 : errno);
    link->frame_bytes += got > 0 ? (size_t)got : 0;
    return link->frame_bytes == wanted ? RT_OK : RT_PENDING;
}

static rt_status receive_frame(ucx_link *link) {
    ucx_frame frame;
    rt_status status = read_up_to(link, sizeof frame);
    if (status != RT_OK)
        return status;
    memcpy(&frame, link->frame, sizeof frame);
    if (frame.bytes > UCX_MAX_BODY_BYTES || frame.received > link->sent ||
        (frame.type == UCX_HELLO && (link->ep || frame.bytes == 0)))
        return rt_fail_protocol("a malformed frame on its socket");
    status = read_up_to(link, sizeof frame + frame.bytes);
    if (status != RT_OK)
        return status;
    const char *body = link->frame + sizeof frame;
    link->frame_bytes = 0;
    if (frame.type == UCX_HELLO) {
        link->peer = frame;
        return on_hello(link, body);
    }
    link->peer.sent = frame.sent;
    rt_connection_delivered(link->connection, frame.received);
    if (frame.type == UCX_EXITING)
        return RT_OK;
    return rt_fail(RT_PEER_FAILED, "it has closed the connection (%.*s)", (int)frame.bytes, body);
}

void rt_ucx_link_read_socket(ucx_link *link) {
    if (link->has_peer_left || link->connection->status != RT_OK)
        return;
    rt_status status = receive_frame(link);
    if (status == RT_PEER_FAILED) {
        link->has_peer_left = true;
        rt_watch_remove(link->connection->transport, &link->socket);
        begin_ending(link);
    } else if (status != RT_OK && status != RT_PENDING) {
        rt_connection_fail(link->connection, status);
    }
}

static void on_socket(rt_watch *socket, uint32_t events) {
    (void)events;
    ucx_link *link = RT_CONTAINER(socket, ucx_link, socket);
    /* A peer may answer over UCX and be killed, and the answer still counts. */
    for (int round = 0; link->is_ready && round < LAST_ROUNDS; round++)
        if (!rt_ucx_worker_poll(link->worker))
            break;
    rt_ucx_link_read_socket(link);
    if (link->worker)
        rt_ucx_worker_poll(link->worker);
}

/* ---- Opening and closing ---- */

rt_status rt_ucx_start(rt_connection *connection, int fd) {
    ucx_link *link = calloc(1, sizeof *link + sizeof(ucx_frame) + UCX_MAX_BODY_BYTES);
    if (!link)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a connection");
    *link = (ucx_link){.connection = connection,
                       .socket = {fd, on_socket},
                       .frame = (char *)(link + 1),
                       .grace.fire = on_grace_ended};
    rt_list *lists[] = {&link->busy_node, &link->grace.node, &link->posted, &link->receives,
                        &link->keys};
    for (size_t i = 0; i < sizeof lists / sizeof(rt_list *); i++)
        rt_list_init(lists[i]);
    connection->state = link;
    rt_net_keep_alive(fd, rt_transport_settings(connection->transport)->link_timeout);
    rt_status status = connection->is_client ? say_hello(link) : RT_OK;
    if (status == RT_OK)
        status = rt_watch_add(connection->transport, &link->socket, EPOLLIN);
    if (status != RT_OK)
        link->socket.fd = -1;
    return status;
}

static bool has_sent_packet(ucx_link *link, void *unused) {
    (void)unused;
    return rt_ucx_reap(&link->packet.request) != UCS_INPROGRESS;
}

void rt_ucx_halt(rt_connection *connection) {
    rt_cm_cancel(connection);
    ucx_link *link = connection->state;
    if (!link)
        return;
    connection->state = NULL;
    if (link->socket.fd >= 0)
        send_frame(link,
                   (ucx_frame){.type = UCX_GOODBYE, .bytes = (uint32_t)strlen(connection->error)},
                   connection->error);
    rt_watch_close(connection->transport, &link->socket);
    link->has_ep_failed = true;
    if (link->ep) {
        /* This needs nothing from the peer, and cancels a packet that waits for room. */
        ucp_request_param_t force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                     .flags = UCP_EP_CLOSE_FLAG_FORCE};
        ucs_status_ptr_t closing = rt_ucp.ep_close_nbx(link->ep, &force);
        link->ep = NULL;
        if (UCS_PTR_IS_PTR(closing))
            rt_ucp.request_free(closing);
        rt_ucx_await(link, has_sent_packet, NULL, rt_deadline(GRACE_SECONDS));
        rt_ucx_rdma_close(link);
    }
    if (link->worker)
        rt_ucx_worker_leave(link);
    rt_list_remove(&link->grace.node);
    free(link->packet.copy.iov_base);
    free(link->reason);
    free(link);
}

/* A send that has completed is at the peer already, but our answers to the peer's calls may not
 * be, nor UCX's own to a rendezvous. */
static void begin_flush(ucx_link *link, bool is_closing) {
    rt_connection *connection = link->connection;
    if (!link->is_ready || link->has_peer_left ||
        connection->peer.id == rt_transport_identity(connection->transport)->id)
        return;
    if (!is_closing)
        send_frame(link, (ucx_frame){.type = UCX_EXITING}, NULL);
    link->needs_flush |= connection->delivered < link->sent || connection->bulk_bytes > 0;
    rt_ucx_commit(connection);
}

static bool has_flushed(ucx_link *link, void *unused) {
    (void)unused;
    rt_ucx_commit(link->connection);
    return !link->flush || link->has_ep_failed || link->has_peer_left;
}

void rt_ucx_linger(void *state, bool is_closing) {
    ucx_listener *listener = state;
    int64_t deadline = rt_deadline(GRACE_SECONDS);
    RT_EACH(node, &listener->workers) {
        rt_table *links = &RT_CONTAINER(node, ucx_worker, node)->links;
        RT_EACH_ENTRY(entry, links) {
            begin_flush(RT_CONTAINER(entry, ucx_link, entry), is_closing);
        }
        RT_EACH_ENTRY(entry, links) {
            rt_ucx_await(RT_CONTAINER(entry, ucx_link, entry), has_flushed, NULL, deadline);
        }
    }
}
