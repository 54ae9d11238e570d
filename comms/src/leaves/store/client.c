#include "leaves/store/client.h"

#include "leaves/store/connect.h"
#include "leaves/util/sleep.h"

#include <rt/system.h>

#include <poll.h>

#define LOOKUP_PAUSE_SECONDS 1.0
#define MAX_PAUSE_NS 1000000000
#define TURN_NS INT64_C(400000)
#define QUICK_RETRIES 3

/* The seconds of silence after which the server counts as out of reach, however short the wait. */
static double io_timeout_of(const mc_store_client *client) {
    return 1 + 1e-3 * client->launch.processes;
}

/* Retries the lookup, since a name may resolve only once its host is up. */
static void look_up(mc_store_client *client) {
    if (!client->launch.host[0] || client->addresses.count > 0 || rt_now() < client->next_lookup)
        return;
    client->unresolved = mc_resolve(client->launch.host, &client->addresses);
    client->next_lookup = rt_deadline(LOOKUP_PAUSE_SECONDS);
}

void mc_store_client_init(mc_store_client *client, const mc_launch *launch) {
    *client = (mc_store_client){.launch = *launch, .fork_generation = rt_fork_generation};
    pthread_mutex_init(&client->lock, NULL);
    look_up(client);
}

void mc_store_client_free(mc_store_client *client) {
    if (client->fork_generation != rt_fork_generation)
        return;
    for (int i = 0; i < client->idle_count; i++)
        rt_socket_close(client->idle[i]);
    pthread_mutex_destroy(&client->lock);
}

static mc_status take_connection(mc_store_client *client, int *fd) {
    const mc_launch *launch = &client->launch;
    pthread_mutex_lock(&client->lock);
    *fd = client->idle_count > 0 ? client->idle[--client->idle_count] : -1;
    if (!client->has_reached && launch->process != 0)
        look_up(client);
    rt_net_addresses addresses = client->addresses;
    const char *unresolved = client->unresolved;
    pthread_mutex_unlock(&client->lock);
    mc_status status =
        *fd >= 0 ? MC_OK : mc_store_connect(launch, addresses, io_timeout_of(client), fd);
    if (status == MC_PEER_FAILED && unresolved)
        return mc_fail(status,
                       "cannot resolve \"%s\", from %s: %s (set MASTER_ADDR to the address of "
                       "rank 0's host)",
                       launch->host, launch->host_variable, unresolved);
    return status;
}

static void keep_connection(mc_store_client *client, int fd) {
    pthread_mutex_lock(&client->lock);
    client->has_reached = true;
    bool has_room = client->idle_count < MC_IDLE_CONNECTIONS;
    if (has_room)
        client->idle[client->idle_count++] = fd;
    pthread_mutex_unlock(&client->lock);
    if (!has_room)
        rt_socket_close(fd);
}

static bool has_reached(mc_store_client *client) {
    pthread_mutex_lock(&client->lock);
    bool reached = client->has_reached;
    pthread_mutex_unlock(&client->lock);
    return reached;
}

static mc_status transact(int fd, const mc_store_request *request, void *value, int64_t deadline,
                          double timeout, mc_store_reply *reply) {
    static const mc_store_request cancel = {.op = MC_STORE_CANCEL};
    mc_status status = mc_socket_send(fd, request, sizeof *request, timeout);
    if (status == MC_OK && request->op == MC_STORE_SET)
        status = mc_socket_send(fd, value, request->bytes, timeout);
    if (status == MC_OK && request->op == MC_STORE_AWAIT && !mc_socket_await(fd, POLLIN, deadline))
        status = mc_socket_send(fd, &cancel, sizeof cancel, timeout);
    if (status == MC_OK)
        status = mc_socket_receive(fd, reply, sizeof *reply, timeout);
    if (status != MC_OK || request->op == MC_STORE_SET)
        return status;
    size_t bytes = reply->bytes < request->bytes ? reply->bytes : request->bytes;
    return mc_socket_receive(fd, value, bytes, timeout);
}

/* MC_PENDING if the connection ended, as an idle one may have long ago. */
static mc_status call_once(mc_store_client *client, mc_store_request *request, void *value,
                           int64_t deadline, mc_store_reply *reply) {
    int fd;
    mc_status status = take_connection(client, &fd);
    if (status != MC_OK)
        return status;
    if (request->op != MC_STORE_SET)
        request->op = rt_now() < deadline ? MC_STORE_AWAIT : MC_STORE_GET;
    status = transact(fd, request, value, deadline, io_timeout_of(client), reply);
    if (status == MC_OK) {
        keep_connection(client, fd);
        return MC_OK;
    }
    rt_socket_close(fd);
    return mc_fail(status == MC_TIMEOUT ? MC_TIMEOUT : MC_PENDING, "process 0 does not answer");
}

static mc_status blame_server(mc_status status) {
    return mc_blame(status, mc_ranks_of(0), "%s",
                    status == MC_PEER_FAILED ? "rank 0's process has died, or closed the store"
                                             : rt_last_error());
}

mc_status mc_store_call(mc_store_client *client, mc_store_request *request, void *value,
                        int64_t deadline, mc_store_reply *reply) {
    if (client->fork_generation != rt_fork_generation)
        return mc_from_transport(rt_fail_inherited("store"));
    /* The pause grows with the job, so that the load on the server stays the same. */
    int64_t pause = 200000 + INT64_C(30000) * client->launch.processes;
    for (int retries = 0;;) {
        mc_status status = call_once(client, request, value, deadline, reply);
        if (status == MC_PENDING && retries++ < MC_IDLE_CONNECTIONS + QUICK_RETRIES)
            continue;
        /* Retry: the shortage may be brief, and rank 0 would never learn that this request
         * failed. */
        if (status == MC_OK && reply->outcome == MC_STORE_FULL && retries++ < QUICK_RETRIES)
            continue;
        if (status == MC_OK && reply->outcome == MC_STORE_FULL)
            return blame_server(mc_fail(MC_OUT_OF_MEMORY,
                                        "the store is full, or rank 0's process is out of memory"));
        if (status == MC_OK && reply->outcome != MC_STORE_ABSENT)
            return MC_OK;
        bool is_lost = status == MC_PENDING || status == MC_TIMEOUT || status == MC_PEER_FAILED;
        if (status != MC_OK && !is_lost)
            return status;
        bool reached = has_reached(client);
        if (status == MC_PEER_FAILED && reached)
            return blame_server(MC_PEER_FAILED);
        int64_t left = deadline - rt_now();
        if (left <= 0 || (reached && request->op == MC_STORE_SET))
            return status == MC_OK ? MC_OK : blame_server(MC_TIMEOUT);
        /* The server ended the wait early because it is short of descriptors: let other clients in
         * first. */
        int64_t rest = status == MC_OK ? TURN_NS * client->launch.processes : pause;
        mc_sleep(left < rest ? left : rest);
        pause += pause < MAX_PAUSE_NS ? pause / 4 : 0;
    }
}
