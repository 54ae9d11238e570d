#include "leaves/store/dial.h"

#include "leaves/store/wire.h"

#include <rt/system.h>

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#define MAX_ATTEMPTS (MC_MAX_ADDRESSES * MC_MAX_STORE_PORTS)

typedef struct attempts {
    const mc_launch *launch;
    bool is_rival;
    int count, pending;
    struct pollfd sockets[MAX_ATTEMPTS];
    struct {
        mc_store_greeting greeting;
        size_t received;
    } heard[MAX_ATTEMPTS];
    int error;            /* of a connection that failed */
    const char *stranger; /* what answered instead of our store */
    bool was_cut_off;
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

static mc_status move(int fd, short direction, char *data, size_t bytes, double patience) {
    while (bytes > 0) {
        ssize_t moved =
            direction == POLLIN ? recv(fd, data, bytes, 0) : send(fd, data, bytes, MSG_NOSIGNAL);
        if (moved > 0) {
            data += moved;
            bytes -= (size_t)moved;
        } else if (moved == 0 || !rt_socket_may_retry(errno)) {
            return MC_PEER_FAILED;
        } else if (!mc_socket_await(fd, direction, rt_deadline(patience))) {
            return MC_TIMEOUT;
        }
    }
    return MC_OK;
}

mc_status mc_socket_send(int fd, const void *data, size_t bytes, double patience) {
    return move(fd, POLLOUT, (char *)data, bytes, patience);
}

mc_status mc_socket_receive(int fd, void *data, size_t bytes, double patience) {
    return move(fd, POLLIN, data, bytes, patience);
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

static mc_status begin(attempts *all, const mc_addresses *addresses) {
    int fd;
    bool skips_own_store = all->is_rival && addresses->count > 0;
    rt_status status = skips_own_store
                           ? RT_PEER_FAILED
                           : rt_local_connect(all->launch->socket.text, SOCK_STREAM, &fd);
    if (status == RT_OK)
        add(all, fd);
    all->was_cut_off = status == RT_PENDING;
    if (status != RT_PEER_FAILED)
        return status == RT_PENDING ? MC_OK : mc_from_transport(status);
    for (size_t i = 0; i < addresses->count * (size_t)all->launch->port_count; i++) {
        fd = mc_tcp_connect(&addresses->at[i % addresses->count],
                            all->launch->ports[i / addresses->count]);
        if (fd >= 0)
            add(all, fd);
        else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM)
            return mc_from_transport(rt_fail_errno(errno, "cannot connect to the store"));
        else
            all->error = errno;
    }
    return MC_OK;
}

/* Returns whether our job's store has greeted us. */
static bool listen_to(attempts *all, int index) {
    mc_store_greeting *greeting = &all->heard[index].greeting;
    size_t *received = &all->heard[index].received;
    ssize_t got =
        recv(all->sockets[index].fd, (char *)greeting + *received, sizeof *greeting - *received, 0);
    if (got < 0 && rt_socket_may_retry(errno))
        return false;
    if (got > 0 && (*received += (size_t)got) < sizeof *greeting)
        return false;
    if (got == 0 || (got < 0 && errno == ECONNRESET))
        all->was_cut_off = true;
    else if (got < 0)
        all->error = errno;
    else if (greeting->magic != MC_STORE_MAGIC)
        all->stranger = "another program holds the port";
    else if (greeting->job != all->launch->job)
        all->stranger = "the store of another job, or MESHCOMMS_JOB_ID, holds the port";
    else
        return true;
    abandon(all, index);
    return false;
}

/* The index of the attempt that succeeded, or -1. */
static int await_greeting(attempts *all, int64_t deadline) {
    while (all->pending > 0 && poll_until(all->sockets, all->count, deadline))
        for (int index = 0; index < all->count; index++)
            if (all->sockets[index].revents && listen_to(all, index))
                return index;
    return -1;
}

static mc_status explain(const attempts *all, const mc_addresses *addresses) {
    const mc_launch *launch = all->launch;
    mc_status status = all->pending > 0 || all->was_cut_off ? MC_TIMEOUT : MC_PEER_FAILED;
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
    if (all->stranger || status == MC_TIMEOUT || !all->error)
        mc_fail(status, "cannot reach the store at %s, %s: %s", place.text,
                mc_launch_ports(launch).text, all->stranger ? all->stranger : "nothing answers");
    else
        rt_fail_errno(all->error, "cannot reach the store at %s, %s", place.text,
                      mc_launch_ports(launch).text);
    bool is_slurms = strcmp(launch->host_variable, "MASTER_ADDR") != 0;
    return mc_fail(status, "%s (%s MASTER_ADDR%s, and check %s)", rt_last_error(),
                   is_slurms ? "set" : "check", is_slurms ? " if this is not rank 0's host" : "",
                   launch->port_variable);
}

static mc_status introduce(const attempts *all, int index, double patience,
                           mc_store_welcome *welcome) {
    const mc_launch *launch = all->launch;
    const mc_store_greeting *greeting = &all->heard[index].greeting;
    int fd = all->sockets[index].fd;
    if (greeting->version != MC_STORE_VERSION)
        return mc_fail(MC_MISMATCH,
                       "the store has wire version %u, and this library has %d (run the same "
                       "release of meshcomms everywhere)",
                       greeting->version, MC_STORE_VERSION);
    mc_store_hello hello = {.magic = MC_STORE_MAGIC,
                            .client = launch->client,
                            .process = (uint32_t)launch->process,
                            .processes = (uint32_t)launch->processes,
                            .is_rival = all->is_rival};
    mc_status status = mc_from_transport(rt_random(hello.nonce, sizeof hello.nonce));
    if (status != MC_OK)
        return status;
    hello.proof = mc_store_proof(launch->secret, MC_STORE_CLIENT, greeting, &hello);
    if (mc_socket_send(fd, &hello, sizeof hello, patience) != MC_OK ||
        mc_socket_receive(fd, welcome, sizeof *welcome, patience) != MC_OK)
        return mc_fail(MC_TIMEOUT, "process 0 does not answer");
    mc_digest expected = mc_store_proof(launch->secret, MC_STORE_SERVER, greeting, &hello);
    if (mc_digests_equal(&expected, &welcome->proof))
        return MC_OK;
    if (launch->secret_variable)
        return mc_fail(MC_MISMATCH,
                       "process 0 does not share the secret in %s: if several launchers start one "
                       "job, set MESHCOMMS_JOB_SECRET, and give every rank the same value",
                       launch->secret_variable);
    return mc_fail(MC_MISMATCH, "MESHCOMMS_JOB_SECRET %s: give every rank the same value",
                   !launch->secret[0] ? "or the launcher's secret is set in process 0, but not here"
                   : !greeting->has_secret ? "is set here, but not in process 0"
                                           : "is not the same here as in process 0");
}

/* Gives a socket only if the store has admitted it. */
static mc_status connect_once(attempts all, const mc_addresses *addresses, double patience,
                              mc_store_welcome *welcome, int *fd) {
    mc_status status = begin(&all, addresses);
    int index = status == MC_OK ? await_greeting(&all, rt_deadline(patience)) : -1;
    if (index >= 0)
        status = introduce(&all, index, patience, welcome);
    else if (status == MC_OK)
        status = explain(&all, addresses);
    bool is_admitted = index >= 0 && status == MC_OK && welcome->admission == MC_STORE_ADMITTED;
    *fd = is_admitted ? all.sockets[index].fd : -1;
    for (int i = 0; i < all.count; i++)
        if (all.sockets[i].fd != *fd)
            rt_socket_close(all.sockets[i].fd);
    return status;
}

static mc_status connect_following_referral(attempts all, mc_addresses *addresses, double patience,
                                            mc_store_welcome *welcome, int *fd) {
    mc_status status = connect_once(all, addresses, patience, welcome, fd);
    if (status != MC_OK || welcome->admission != MC_STORE_ELSEWHERE ||
        welcome->address_count - 1 >= MC_MAX_ADDRESSES)
        return status;
    addresses->count = welcome->address_count;
    memcpy(addresses->at, welcome->addresses, sizeof addresses->at);
    status = connect_once(all, addresses, patience, welcome, fd);
    if (status != MC_PEER_FAILED && status != MC_TIMEOUT)
        return status;
    bool is_unroutable = !mc_route_to(addresses, &(mc_address){0});
    return mc_fail(
        is_unroutable ? MC_MISMATCH : status,
        "rank 0's MESHCOMMS_SOCKET_IFNAME puts the store at %s, which this host does not "
        "reach (name an interface that joins the hosts)",
        mc_address_str(&addresses->at[0]).text);
}

mc_status mc_store_dial(const mc_launch *launch, mc_addresses addresses, double patience, int *fd) {
    mc_store_welcome welcome = {0};
    mc_status status = connect_following_referral((attempts){.launch = launch}, &addresses,
                                                  patience, &welcome, fd);
    if (status != MC_OK || *fd >= 0)
        return status;
    if (welcome.admission == MC_STORE_ONE_HOST_ONLY)
        return mc_fail(MC_MISMATCH, MC_STORE_ONE_HOST_TEXT, launch->process);
    return mc_fail(MC_MISMATCH, "the store's answer is malformed");
}

bool mc_store_report_rival(const mc_launch *launch, mc_addresses addresses, double patience) {
    mc_store_welcome welcome = {0};
    int fd;
    mc_status status = connect_following_referral((attempts){.launch = launch, .is_rival = true},
                                                  &addresses, patience, &welcome, &fd);
    rt_socket_close(fd);
    return status == MC_OK && welcome.admission == MC_STORE_DUPLICATE;
}
