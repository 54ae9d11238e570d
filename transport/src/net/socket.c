#include "base/descriptor.h"
#include "net/net.h"

#include <errno.h>
#include <linux/tcp.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define FAR_ROUND_TRIP_NS 10000000
#define KEEPALIVE_PROBES 3
#define KEEPALIVE_MAX_SECONDS 32767 /* the kernel's limit */

static socklen_t length_of(const rt_net_address *address) {
    return address->any.sa_family == AF_INET ? sizeof address->v4 : sizeof address->v6;
}

static bool set_option(int fd, int level, int option, int value) {
    return setsockopt(fd, level, option, &value, sizeof value) == 0;
}

/* BBR paces a connection by the rate that it last saw. A collective's connections pause and share
 * links by turns, so that rate is too low, and links idle. Pacing stays on once BBR has begun, so
 * it is replaced before the handshake. Reno is the one that every user may choose. */
static atomic_bool has_replaced_bbr;

static void replace_bbr(int fd) {
    char name[16] = "";
    getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, &(socklen_t){sizeof name - 1});
    if (strcmp(name, "bbr") == 0 &&
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno")) == 0)
        has_replaced_bbr = true;
}

/* Accepted sockets inherit the options from their listener. */
static int open_socket(const rt_net_address *address) {
    int fd = RT_OPEN(socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (fd >= 0) {
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
        replace_bbr(fd);
    }
    return fd;
}

/* Returns errno as it was. */
static int close_after_failure(int *fd) {
    int error = errno;
    rt_descriptor_close(fd);
    return error;
}

/* Linux takes packets for any of its addresses on every interface, so a neighbour outside a tunnel
 * could reach the tunnel's address. Other interfaces may share a subnet, and must stay unbound.
 * Before Linux 5.7 this needs a privilege, and the listener goes on without it. */
static void bind_to_tunnel(int fd, const rt_net_address *address) {
    char name[IF_NAMESIZE];
    if (rt_net_find_interface(address, IFF_POINTOPOINT, name))
        setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, name, (socklen_t)strlen(name));
}

int rt_net_listen(rt_net_address *address, unsigned flags, int *fd) {
    socklen_t length = length_of(address);
    *fd = open_socket(address);
    if (*fd < 0)
        return errno;
    if (flags & RT_LISTEN_BIND_TUNNEL)
        bind_to_tunnel(*fd, address);
    if (((flags & RT_LISTEN_REUSE_ADDRESS) && !set_option(*fd, SOL_SOCKET, SO_REUSEADDR, 1)) ||
        bind(*fd, &address->any, length) != 0 || listen(*fd, INT32_MAX) != 0 ||
        getsockname(*fd, &address->any, &length) != 0)
        return close_after_failure(fd);
    if (flags & RT_LISTEN_DEFER_ACCEPT)
        set_option(*fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, 1);
    return 0;
}

rt_status rt_net_accept(int listener, int *fd, rt_net_address *from) {
    socklen_t length = sizeof *from;
    *fd = RT_OPEN(accept4(listener, &from->any, &length, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (*fd >= 0)
        return RT_OK;
    if (errno == EAGAIN || errno == ECONNABORTED || errno == EINTR)
        return RT_PENDING;
    return rt_fail_errno(errno, "cannot accept a connection");
}

int rt_net_connect(const rt_net_address *address, int *fd) {
    *fd = open_socket(address);
    if (*fd >= 0 && (connect(*fd, &address->any, length_of(address)) == 0 || errno == EINPROGRESS))
        return 0;
    return close_after_failure(fd);
}

bool rt_net_route_to(const rt_net_address *remote, rt_net_address *local) {
    rt_net_address target = rt_net_with_port(remote, 1);
    socklen_t length = sizeof *local;
    int fd = socket(target.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool found = connect(fd, &target.any, length_of(&target)) == 0 &&
                 getsockname(fd, &local->any, &length) == 0;
    close(fd);
    return found;
}

int64_t rt_net_round_trip(int fd) {
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_min_rtt == UINT32_MAX ? 0 : (int64_t)info.tcpi_min_rtt * 1000;
}

void rt_net_restore_bbr_if_far(int fd) {
    if (has_replaced_bbr && rt_net_round_trip(fd) >= FAR_ROUND_TRIP_NS)
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "bbr", strlen("bbr"));
}

static int whole_seconds(double seconds) {
    return seconds < 1 ? 1 : seconds > KEEPALIVE_MAX_SECONDS ? KEEPALIVE_MAX_SECONDS : (int)seconds;
}

/* Not TCP_USER_TIMEOUT: it would also end a connection to a stopped peer whose buffer is full. */
void rt_net_keep_alive(int fd, double seconds) {
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, whole_seconds(seconds / 2));
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, whole_seconds(seconds / 2 / KEEPALIVE_PROBES));
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, seconds / 2 <= KEEPALIVE_MAX_SECONDS);
}

bool rt_net_is_silent(int fd, double seconds) {
    struct tcp_info info;
    socklen_t length = sizeof info;
    if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length) != 0)
        return false;
    bool has_asked_twice = info.tcpi_retransmits > 1 || info.tcpi_probes > 1;
    return has_asked_twice && info.tcpi_last_ack_recv >= seconds * 1000 &&
           info.tcpi_last_data_recv >= seconds * 1000;
}

rt_status rt_net_explain_end(int error) {
    char reason[128];
    if (error == 0 || error == ECONNRESET || error == EPIPE)
        return rt_fail(RT_PEER_FAILED, "it has exited, or closed its transport");
    if (error == EFAULT || error == ENOMEM)
        return rt_fail_errno(error, "cannot move a payload");
    return rt_fail(RT_PEER_FAILED,
                   "its host is down or cut off (%s; MESHCOMMS_LINK_TIMEOUT limits the wait)",
                   strerror_r(error, reason, sizeof reason));
}
