#include "wire.h"

#include "base/descriptor.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

typedef union control_buffer {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(sizeof(int))];
} control_buffer;

int rt_shm_send(int socket, shm_packet packet, int fd) {
    packet.magic = SHM_MAGIC;
    packet.version = RT_WIRE_VERSION;
    struct iovec body = {&packet, sizeof packet};
    struct msghdr message = {.msg_iov = &body, .msg_iovlen = 1};
    control_buffer control = {.bytes = {0}};
    if (fd >= 0) {
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
        control.aligned.cmsg_level = SOL_SOCKET;
        control.aligned.cmsg_type = SCM_RIGHTS;
        control.aligned.cmsg_len = CMSG_LEN(sizeof fd);
        memcpy(control.bytes + CMSG_LEN(0), &fd, sizeof fd);
    }
    return sendmsg(socket, &message, MSG_NOSIGNAL) < 0 ? errno : 0;
}

/* Returns the descriptor that came with the packet, or -1. */
static int receive_once(int socket, shm_packet *packet, ssize_t *bytes, int *flags) {
    control_buffer control = {.bytes = {0}};
    struct iovec body = {packet, sizeof *packet};
    struct msghdr message = {.msg_iov = &body,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof(int))}; /* room for just one */
    *bytes = recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_TRUNC);
    *flags = message.msg_flags;
    int fd = -1;
    if (*bytes >= 0 && control.aligned.cmsg_type == SCM_RIGHTS &&
        control.aligned.cmsg_len == CMSG_LEN(sizeof fd))
        memcpy(&fd, control.bytes + CMSG_LEN(0), sizeof fd);
    return fd;
}

static rt_status check_packet(const shm_packet *packet, ssize_t bytes, int flags) {
    if (bytes < 0 && rt_socket_may_retry(errno))
        return RT_PENDING;
    if (bytes < 0)
        return rt_fail_errno(errno, "cannot read from the peer's socket");
    if (bytes == 0)
        return RT_PEER_FAILED;
    bool is_ours = (size_t)bytes >= offsetof(shm_packet, kind) && packet->magic == SHM_MAGIC;
    if (is_ours && packet->version != RT_WIRE_VERSION)
        return rt_fail_wire_version(packet->version);
    if (!is_ours || bytes != sizeof *packet)
        return rt_fail(RT_INVALID_ARGUMENT, "the peer sent %zd bytes that are not a packet", bytes);
    /* A segment that is lost fails its own request: others depend on the same connection. */
    if ((flags & MSG_CTRUNC) && packet->kind != SHM_SEGMENT)
        return rt_fail_errno(EMFILE, "cannot receive a descriptor from the peer");
    return RT_OK;
}

rt_status rt_shm_receive(int socket, shm_packet *packet, int *fd) {
    ssize_t bytes;
    int flags;
    /* If a peer left with input unread, the kernel reports that once, before the packets that the
     * peer did send. */
    do
        *fd = RT_OPEN(receive_once(socket, packet, &bytes, &flags));
    while (bytes < 0 && errno == ECONNRESET);
    rt_status status = check_packet(packet, bytes, flags);
    if (status != RT_OK)
        rt_descriptor_close(fd);
    return status;
}
