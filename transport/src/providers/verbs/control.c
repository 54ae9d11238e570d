#include "control.h"

#include "net/net.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

/* Each queue pair has at most two packets unanswered, so only a peer that breaks the rules fills
 * this. */
#define MAX_UNSENT_BYTES ((size_t)64 << 10)

rt_status rt_verbs_control_open(verbs_control *control, rt_transport *transport, int fd) {
    control->transport = transport;
    control->watch.fd = fd;
    rt_net_keep_alive(fd, rt_transport_settings(transport)->link_timeout);
    rt_status status = rt_watch_add(transport, &control->watch, EPOLLIN);
    if (status != RT_OK)
        control->watch.fd = -1;
    return status;
}

void rt_verbs_control_close(verbs_control *control) {
    /* This reaches the peer even if a process cloned without fork()'s handlers holds the socket. */
    if (control->watch.fd >= 0)
        shutdown(control->watch.fd, SHUT_WR);
    rt_watch_close(control->transport, &control->watch);
    free(control->unsent);
    control->unsent = NULL;
    control->unsent_bytes = 0;
}

/* Makes the connection look ended to both sides, from their next turn. */
static void hang_up(verbs_control *control) {
    shutdown(control->watch.fd, SHUT_RDWR);
}

/* Returns how many bytes need not be tried again. */
static size_t send_some(verbs_control *control, const uint8_t *data, size_t bytes) {
    ssize_t sent = send(control->watch.fd, data, bytes, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent >= 0)
        return (size_t)sent;
    if (rt_socket_may_retry(errno))
        return 0;
    hang_up(control);
    return bytes;
}

static void keep_for_later(verbs_control *control, const uint8_t *data, size_t bytes) {
    if (!control->unsent)
        control->unsent = malloc(MAX_UNSENT_BYTES);
    if (!control->unsent || bytes > MAX_UNSENT_BYTES - control->unsent_bytes) {
        hang_up(control);
        return;
    }
    memcpy(control->unsent + control->unsent_bytes, data, bytes);
    control->unsent_bytes += bytes;
    rt_watch_change(control->transport, &control->watch, EPOLLIN | EPOLLOUT);
}

void rt_verbs_control_send(verbs_control *control, verbs_packet *packet) {
    if (control->watch.fd < 0)
        return;
    uint8_t encoded[VERBS_PACKET_BYTES];
    size_t bytes = rt_verbs_encode(packet, encoded);
    size_t sent = control->unsent_bytes > 0 ? 0 : send_some(control, encoded, bytes);
    if (sent < bytes)
        keep_for_later(control, encoded + sent, bytes - sent);
}

static void send_backlog(verbs_control *control) {
    size_t sent = send_some(control, control->unsent, control->unsent_bytes);
    control->unsent_bytes -= sent;
    memmove(control->unsent, control->unsent + sent, control->unsent_bytes);
    if (control->unsent_bytes == 0)
        rt_watch_change(control->transport, &control->watch, EPOLLIN);
}

static rt_status receive_some(verbs_control *control) {
    ssize_t got = recv(control->watch.fd, control->received + control->received_bytes,
                       sizeof control->received - control->received_bytes, MSG_DONTWAIT);
    if (got > 0)
        control->received_bytes += (size_t)got;
    if (got > 0 || (got < 0 && rt_socket_may_retry(errno)))
        return RT_OK;
    return rt_net_explain_end(got == 0 ? 0 : errno);
}

rt_status rt_verbs_control_serve(verbs_control *control, verbs_packet_handler handle) {
    if (control->unsent_bytes > 0)
        send_backlog(control);
    rt_status status = receive_some(control);
    while (status == RT_OK) {
        verbs_packet packet;
        size_t used;
        status = rt_verbs_decode(control->received, control->received_bytes, &packet, &used);
        if (status != RT_OK)
            return status == RT_PENDING ? RT_OK : rt_fail_protocol("a malformed packet");
        control->received_bytes -= used;
        memmove(control->received, control->received + used, control->received_bytes);
        status = handle(control, &packet);
    }
    return status;
}
