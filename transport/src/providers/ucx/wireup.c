/* What crosses a link's socket after the secret has been shown: one worker address each way, and
 * perhaps at last the reason for leaving. An address is too long for rt_address. */
#include "link.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#define MAX_BODY_BYTES 16384
#define LAST_ROUNDS 64

typedef struct frame_head {
    uint32_t status; /* RT_OK: an address follows; otherwise, a text */
    uint32_t bytes;
    uint64_t wants_peer_mode;
    ucx_ack ack;
} frame_head;

/* So little is ever sent that the socket's buffer has room. */
static bool send_frame(const ucx_link *link, rt_status status, const void *body, size_t bytes) {
    frame_head head = {status, (uint32_t)bytes, rt_ucx_wants_peer_mode(), link->ack};
    struct iovec parts[] = {{&head, sizeof head}, {(void *)body, bytes}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    errno = 0; /* for a short write */
    return sendmsg(link->socket.fd, &message, MSG_NOSIGNAL) == (ssize_t)(sizeof head + bytes);
}

void rt_ucx_wireup_send_close(ucx_link *link) {
    if (link->socket.fd >= 0)
        send_frame(link, link->failure, link->reason, strlen(link->reason));
}

static rt_status fail_closed(const ucx_link *link) {
    return rt_fail(RT_PEER_FAILED, "peer %016" PRIx64 " has closed the connection, or died",
                   link->peer);
}

static rt_status send_worker_address(ucx_link *link) {
    rt_status status = rt_ucx_link_make_worker(link);
    if (status != RT_OK)
        return status;
    ucp_address_t *address;
    size_t bytes;
    ucs_status_t result = rt_ucp.worker_get_address(link->worker, &address, &bytes);
    if (result != UCS_OK)
        return rt_fail(RT_SYSTEM_ERROR, "UCX gives no address (%s)", rt_ucx_explain(result));
    if (bytes > MAX_BODY_BYTES)
        status = rt_fail(RT_NOT_SUPPORTED, "UCX's address is too long: set UCX_NET_DEVICES");
    else if (!send_frame(link, RT_OK, address, bytes))
        status = rt_socket_lacks_memory(errno) ? rt_fail_errno(errno, "cannot send UCX's address")
                                               : fail_closed(link);
    rt_ucp.worker_release_address(link->worker, address);
    return status;
}

static rt_status handle_frame(ucx_link *link, frame_head head, const char *body) {
    if (head.status != RT_OK && link->role->is_client)
        link->ack = head.ack;
    if (head.status != RT_OK)
        return rt_fail(RT_PEER_FAILED, "peer %016" PRIx64 " has closed the connection: %.*s",
                       link->peer, (int)head.bytes, body);
    if (link->ep || head.bytes == 0)
        return rt_fail(RT_PEER_FAILED, "peer %016" PRIx64 " broke the ucx protocol", link->peer);
    rt_status status = link->worker ? RT_OK : send_worker_address(link);
    bool peer_mode = head.wants_peer_mode || rt_ucx_wants_peer_mode();
    return status == RT_OK ? rt_ucx_link_make_endpoint(link, body, peer_mode) : status;
}

/* Reads until the frame has `wanted` bytes. */
static rt_status read_up_to(ucx_link *link, size_t wanted) {
    if (link->frame_bytes >= wanted)
        return RT_OK;
    ssize_t got =
        recv(link->socket.fd, link->frame + link->frame_bytes, wanted - link->frame_bytes, 0);
    if (got == 0 || (got < 0 && (errno == ECONNRESET || errno == EPIPE)))
        return fail_closed(link);
    if (got < 0 && !rt_socket_may_retry(errno)) {
        rt_fail_errno(errno, "peer %016" PRIx64 " cannot be reached", link->peer);
        return RT_PEER_FAILED;
    }
    link->frame_bytes += got > 0 ? (size_t)got : 0;
    return link->frame_bytes == wanted ? RT_OK : RT_PENDING;
}

static rt_status receive_frame(ucx_link *link) {
    frame_head head;
    rt_status status = read_up_to(link, sizeof head);
    if (status != RT_OK)
        return status;
    memcpy(&head, link->frame, sizeof head);
    if (head.bytes > MAX_BODY_BYTES)
        return rt_fail(RT_PEER_FAILED, "peer %016" PRIx64 " broke the ucx protocol", link->peer);
    status = read_up_to(link, sizeof head + head.bytes);
    if (status != RT_OK)
        return status;
    link->frame_bytes = 0;
    return handle_frame(link, head, link->frame + sizeof head);
}

void rt_ucx_wireup_receive(ucx_link *link) {
    rt_status status = receive_frame(link);
    if (status != RT_OK && status != RT_PENDING)
        rt_ucx_link_fail(link, status);
}

static void socket_ready(rt_watch *socket, uint32_t events) {
    (void)events;
    ucx_link *link = RT_CONTAINER(socket, ucx_link, socket);
    /* A peer may answer over UCX and exit, and the answer still counts. */
    for (int round = 0; link->packets_received && link->failure == RT_OK && round < LAST_ROUNDS;
         round++)
        if (rt_ucp.worker_progress(link->worker) == 0)
            break;
    if (link->failure == RT_OK)
        rt_ucx_wireup_receive(link);
    rt_ucx_link_poll(link);
}

rt_status rt_ucx_wireup_start(ucx_link *link, int fd) {
    link->frame = calloc(1, sizeof(frame_head) + MAX_BODY_BYTES);
    if (!link->frame)
        return rt_fail(RT_OUT_OF_MEMORY, "no memory for a connection");
    link->socket = (rt_watch){fd, socket_ready};
    rt_status status = link->role->is_client ? send_worker_address(link) : RT_OK;
    if (status == RT_OK)
        status = rt_watch_add(link->transport, &link->socket, EPOLLIN);
    if (status != RT_OK)
        link->socket.fd = -1;
    return status;
}
