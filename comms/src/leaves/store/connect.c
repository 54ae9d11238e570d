#include "leaves/store/connect.h"

#include "leaves/store/wire.h"

#include <rt/system.h>

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#define MAX_ATTEMPTS (RT_NET_MAX_ADDRESSES * MC_MAX_STORE_PORTS)

typedef struct attempts {
    const mc_launch *launch;
    bool is_duplicate;
    int count, pending;
    struct pollfd sockets[MAX_ATTEMPTS];
    struct {
        mc_store_challenge challenge;
        size_t received;
    } inputs[MAX_ATTEMPTS];
    int error;                /* of a connection that failed */
    const char *wrong_server; /* what answered instead of our store */
    bool was_reset;
} attempts;

static bool poll_until(struct pollfd *sockets, int count, int64_t deadline) {
    for (;;) {
        int64_t left = deadline - rt_now();
        left = left < 0 ? 0 : left;
        struct timespec wait = {left / 1000000000, left % 1000000000};
        int ready = ppoll(sockets, (nfds_t)count, &wait, NULL);
        if (ready >= 0 || (errno != EINTR && errno != ENOMEM) || left == 0)
            return ready > 0;
    }
}

bool mc_socket_await(int fd, short events, int64_t deadline) {
    return poll_until(&(struct pollfd){.fd = fd, .events = events}, 1, deadline);
}

static mc_status move(int fd, short direction, char *data, size_t bytes, double timeout) {
    while (bytes > 0) {
        ssize_t moved =
            direction == POLLIN ? recv(fd, data, bytes, 0) : send(fd, data, bytes, MSG_NOSIGNAL);
        if (moved > 0) {
            data += moved;
            bytes -= (size_t)moved;
        } else if (moved == 0 || !rt_socket_may_retry(errno)) {
            return MC_PEER_FAILED;
        } else if (!mc_socket_await(fd, direction, rt_deadline(timeout))) {
            return MC_TIMEOUT;
        }
    }
    return MC_OK;
}

mc_status mc_socket_send(int fd, const void *data, size_t bytes, double timeout) {
    return move(fd, POLLOUT, (char *)data, bytes, timeout);
}

mc_status mc_socket_receive(int fd, void *data, size_t bytes, double timeout) {
    return move(fd, POLLIN, data, bytes, timeout);
}

static void add(attempts *all, int fd) {
    all->sockets[all->count++] = (struct pollfd){.fd = fd, .events = POLLIN};
    all->pending++;
}

static void abandon(attempts *all, int index) {
    rt_socket_close(all->sockets[index].fd);
    all->sockets[index].fd = -1;
    all->pending--;
}

static mc_status begin(attempts *all, const rt_net_addresses *addresses) {
    int fd;
    bool skips_own_store = all->is_duplicate && addresses->count > 0;
    rt_status status = skips_own_store
                           ? RT_PEER_FAILED
                           : rt_local_connect(all->launch->socket.text, SOCK_STREAM, &fd);
    if (status == RT_OK)
        add(all, fd);
    all->was_reset = status == RT_PENDING;
    if (status != RT_PEER_FAILED)
        return status == RT_PENDING ? MC_OK : mc_from_transport(status);
    for (size_t i = 0; i < addresses->count * (size_t)all->launch->port_count; i++) {
        rt_net_address target = rt_net_with_port(&addresses->at[i % addresses->count],
                                                 all->launch->ports[i / addresses->count]);
        int error = rt_net_connect(&target, &fd);
        if (!error)
            add(all, fd);
        else if (error == EMFILE || error == ENFILE || error == ENOMEM)
            return mc_from_transport(rt_fail_errno(error, "cannot connect to the store"));
        else
            all->error = error;
    }
    return MC_OK;
}

/* Returns whether the challenge has come, and is from this job's store. */
static bool receive_challenge(attempts *all, int index) {
    mc_store_challenge *challenge = &all->inputs[index].challenge;
    size_t *received = &all->inputs[index].received;
    ssize_t got = recv(all->sockets[index].fd, (char *)challenge + *received,
                       sizeof *challenge - *received, 0);
    if (got < 0 && rt_socket_may_retry(errno))
        return false;
    if (got > 0 && (*received += (size_t)got) < sizeof *challenge)
        return false;
    if (got == 0 || (got < 0 && errno == ECONNRESET))
        all->was_reset = true;
    else if (got < 0)
        all->error = errno;
    else if (challenge->magic != MC_STORE_MAGIC)
        all->wrong_server = "another program holds the port";
    else if (challenge->job != all->launch->job)
        all->wrong_server = "the store of another job, or MESHCOMMS_JOB_ID, holds the port";
    else
        return true;
    abandon(all, index);
    return false;
}

/* The index of the attempt that succeeded, or -1. */
static int await_challenge(attempts *all, int64_t deadline) {
    while (all->pending > 0 && poll_until(all->sockets, all->count, deadline))
        for (int index = 0; index < all->count; index++)
            if (all->sockets[index].revents && receive_challenge(all, index))
                return index;
    return -1;
}

static mc_status explain(const attempts *all, const rt_net_addresses *addresses) {
    const mc_launch *launch = all->launch;
    mc_status status = all->pending > 0 || all->was_reset ? MC_TIMEOUT : MC_PEER_FAILED;
    if (addresses->count == 0)
        return mc_fail(status, "%s",
                       status == MC_TIMEOUT
                           ? "process 0 does not answer"
                           : "no process 0 of this job serves the store on this host (across "
                             "hosts, set MASTER_ADDR to the address of rank 0's)");
    mc_strbuf address = mc_address_str(&addresses->at[0]);
    mc_strbuf place = strcmp(address.text, launch->host) == 0
                          ? address
                          : mc_format("%.100s (%s)", launch->host, address.text);
    if (all->wrong_server || status == MC_TIMEOUT || !all->error)
        mc_fail(status, "cannot reach the store at %s, %s: %s", place.text,
                mc_launch_ports(launch).text,
                all->wrong_server ? all->wrong_server : "nothing answers");
    else
        rt_fail_errno(all->error, "cannot reach the store at %s, %s", place.text,
                      mc_launch_ports(launch).text);
    bool is_slurms = strcmp(launch->host_variable, "MASTER_ADDR") != 0;
    return mc_fail(status, "%s (%s MASTER_ADDR%s, and check %s)", rt_last_error(),
                   is_slurms ? "set" : "check", is_slurms ? " if this is not rank 0's host" : "",
                   launch->port_variable);
}

static mc_status authenticate(const attempts *all, int index, double timeout,
                              mc_store_hello_reply *hello_reply) {
    const mc_launch *launch = all->launch;
    const mc_store_challenge *challenge = &all->inputs[index].challenge;
    int fd = all->sockets[index].fd;
    if (challenge->version != MC_STORE_VERSION)
        return mc_fail(MC_MISMATCH,
                       "the store has wire version %u, and this library has %d (run the same "
                       "release of meshcomms everywhere)",
                       challenge->version, MC_STORE_VERSION);
    mc_store_hello hello = {.magic = MC_STORE_MAGIC,
                            .client = launch->client,
                            .process = (uint32_t)launch->process,
                            .processes = (uint32_t)launch->processes,
                            .is_duplicate = all->is_duplicate};
    mc_status status = mc_from_transport(rt_random(hello.nonce, sizeof hello.nonce));
    if (status != MC_OK)
        return status;
    hello.proof = mc_store_proof(launch->secret, MC_STORE_CLIENT, challenge, &hello);
    if (mc_socket_send(fd, &hello, sizeof hello, timeout) != MC_OK ||
        mc_socket_receive(fd, hello_reply, sizeof *hello_reply, timeout) != MC_OK)
        return mc_fail(MC_TIMEOUT, "process 0 does not answer");
    rt_digest expected = mc_store_proof(launch->secret, MC_STORE_SERVER, challenge, &hello);
    if (rt_digests_equal(&expected, &hello_reply->proof))
        return MC_OK;
    if (launch->secret_variable)
        return mc_fail(MC_MISMATCH,
                       "process 0 does not share the secret in %s: if several launchers start one "
                       "job, set MESHCOMMS_JOB_SECRET, and give every rank the same value",
                       launch->secret_variable);
    return mc_fail(MC_MISMATCH, "MESHCOMMS_JOB_SECRET %s: give every rank the same value",
                   !launch->secret[0] ? "or the launcher's secret is set in process 0, but not here"
                   : !challenge->has_secret ? "is set here, but not in process 0"
                                            : "is not the same here as in process 0");
}

/* Gives a socket only if the store has admitted it. */
static mc_status connect_once(attempts all, const rt_net_addresses *addresses, double timeout,
                              mc_store_hello_reply *hello_reply, int *fd) {
    mc_status status = begin(&all, addresses);
    int index = status == MC_OK ? await_challenge(&all, rt_deadline(timeout)) : -1;
    if (index >= 0)
        status = authenticate(&all, index, timeout, hello_reply);
    else if (status == MC_OK)
        status = explain(&all, addresses);
    bool is_admitted = index >= 0 && status == MC_OK && hello_reply->admission == MC_STORE_ADMITTED;
    *fd = is_admitted ? all.sockets[index].fd : -1;
    for (int i = 0; i < all.count; i++)
        if (all.sockets[i].fd != *fd)
            rt_socket_close(all.sockets[i].fd);
    return status;
}

static mc_status connect_following_referral(attempts all, rt_net_addresses *addresses,
                                            double timeout, mc_store_hello_reply *hello_reply,
                                            int *fd) {
    mc_status status = connect_once(all, addresses, timeout, hello_reply, fd);
    if (status != MC_OK || hello_reply->admission != MC_STORE_ELSEWHERE ||
        hello_reply->address_count - 1 >= RT_NET_MAX_ADDRESSES)
        return status;
    addresses->count = hello_reply->address_count;
    memcpy(addresses->at, hello_reply->addresses, sizeof addresses->at);
    status = connect_once(all, addresses, timeout, hello_reply, fd);
    if (status != MC_PEER_FAILED && status != MC_TIMEOUT)
        return status;
    bool is_unroutable = !mc_route_to(addresses, &(rt_net_address){0});
    return mc_fail(
        is_unroutable ? MC_MISMATCH : status,
        "rank 0's MESHCOMMS_SOCKET_IFNAME puts the store at %s, which this host does not "
        "reach (name an interface that joins the hosts)",
        mc_address_str(&addresses->at[0]).text);
}

mc_status mc_store_connect(const mc_launch *launch, rt_net_addresses addresses, double timeout,
                           int *fd) {
    mc_store_hello_reply hello_reply = {0};
    mc_status status = connect_following_referral((attempts){.launch = launch}, &addresses, timeout,
                                                  &hello_reply, fd);
    if (status != MC_OK || *fd >= 0)
        return status;
    if (hello_reply.admission == MC_STORE_ONE_HOST_ONLY)
        return mc_fail(MC_MISMATCH, MC_STORE_ONE_HOST_TEXT, launch->process);
    return mc_fail(MC_MISMATCH, "the store's answer is malformed");
}

bool mc_store_report_duplicate(const mc_launch *launch, rt_net_addresses addresses,
                               double timeout) {
    mc_store_hello_reply hello_reply = {0};
    int fd;
    mc_status status = connect_following_referral(
        (attempts){.launch = launch, .is_duplicate = true}, &addresses, timeout, &hello_reply, &fd);
    rt_socket_close(fd);
    return status == MC_OK && hello_reply.admission == MC_STORE_DUPLICATE;
}
