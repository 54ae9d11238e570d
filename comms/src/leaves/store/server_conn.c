#include "leaves/store/server_conn.h"

#include "leaves/store/wire.h"

#include <rt/system.h>

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#define HANDSHAKE_TIMEOUT_SECONDS 10.0

/* When descriptors are short, a connection is still kept this long: its next packet may be in
 * flight. */
#define MIN_HANDSHAKE_SECONDS 0.1
#define MIN_IDLE_SECONDS 0.02

typedef enum conn_state {
    HELLO,
    REQUEST,
    VALUE
} conn_state;

struct mc_store_conn {
    rt_list node, waiter;
    int fd;
    uint32_t events;
    int64_t active_at;
    mc_listener_kind via;
    rt_net_address from;
    mc_store_challenge challenge;

    conn_state expects;
    size_t received;
    mc_store_hello hello;
    mc_store_request request;
    mc_value *incoming; /* NULL if there was no room, and the value is read only to be refused */
    mc_entry *awaited;
    uint32_t wanted;

    union {
        mc_store_challenge challenge;
        mc_store_hello_reply hello_reply;
        mc_store_reply reply;
    } head;
    mc_value *body;
    size_t head_bytes, body_bytes, sent;
};

void mc_store_conns_warn(mc_store_conns *all) {
    if (!all->has_warned_of_shortage)
        rt_log(RT_LOG_WARN, "the store cannot serve a process: %s", rt_last_error());
    all->has_warned_of_shortage = true;
}

static void warn_out_of_memory(mc_store_conns *all) {
    mc_fail(MC_OUT_OF_MEMORY, "it is full, or out of memory");
    mc_store_conns_warn(all);
}

static bool has_output(const mc_store_conn *conn) {
    return conn->sent < conn->head_bytes + conn->body_bytes;
}

static void stop_waiting(mc_store_conns *all, mc_store_conn *conn) {
    if (!conn->awaited)
        return;
    rt_list_remove(&conn->waiter);
    mc_table_tidy(&all->table, conn->awaited);
    conn->awaited = NULL;
}

static void close_conn(mc_store_conns *all, mc_store_conn *conn) {
    stop_waiting(all, conn);
    mc_value_release(&all->table, conn->incoming);
    mc_value_release(&all->table, conn->body);
    /* Closing is not enough while a child, between fork and exec, shares the socket. */
    epoll_ctl(all->epoll, EPOLL_CTL_DEL, conn->fd, NULL);
    rt_socket_close(conn->fd);
    rt_list_remove(&conn->node);
    all->count--;
    free(conn);
}

/* Sends what fits. Nothing more is read until the rest has gone, which bounds the output. */
static bool flush(mc_store_conns *all, mc_store_conn *conn) {
    size_t of_head = conn->sent < conn->head_bytes ? conn->sent : conn->head_bytes;
    size_t of_body = conn->sent - of_head;
    struct iovec parts[] = {
        {(char *)&conn->head + of_head, conn->head_bytes - of_head},
        {conn->body ? conn->body->data + of_body : NULL, conn->body_bytes - of_body}};
    ssize_t sent =
        sendmsg(conn->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
    if (sent < 0 && !rt_socket_may_retry(errno))
        return false;
    conn->sent += sent > 0 ? (size_t)sent : 0;
    struct epoll_event event = {has_output(conn) ? EPOLLOUT : EPOLLIN, {.ptr = conn}};
    if (event.events == conn->events)
        return true;
    conn->events = event.events;
    return epoll_ctl(all->epoll, EPOLL_CTL_MOD, conn->fd, &event) == 0;
}

static bool send_packet(mc_store_conns *all, mc_store_conn *conn, const void *head, size_t bytes,
                        mc_value *body, uint32_t body_bytes) {
    memcpy(&conn->head, head, bytes);
    if (body)
        body->references++;
    mc_value_release(&all->table, conn->body);
    conn->body = body;
    conn->head_bytes = bytes;
    conn->body_bytes = body_bytes < conn->wanted ? body_bytes : conn->wanted;
    conn->sent = 0;
    return flush(all, conn);
}

static bool send_reply(mc_store_conns *all, mc_store_conn *conn, mc_store_outcome outcome,
                       mc_value *value) {
    const char *key = conn->awaited ? conn->awaited->key : conn->request.key;
    mc_store_reply head = {
        outcome, value ? mc_claims_readable(&all->claims, conn->hello.client, key, value) : 0};
    stop_waiting(all, conn);
    return send_packet(all, conn, &head, sizeof head, value, head.bytes);
}

/* Process 0 assumed that the job is on one host, but a process on another host has connected. */
static void report_other_host(mc_store_conns *all, const mc_store_conn *conn) {
    const mc_store_hello *hello = &conn->hello;
    if (hello->processes != (uint32_t)all->launch->processes ||
        mc_claims_has_rank(&all->claims, hello->process))
        return;
    mc_error_record error_record = {.status = MC_MISMATCH};
    snprintf(error_record.text, sizeof error_record.text, MC_STORE_ONE_HOST_TEXT,
             (int)hello->process);
    mc_claims_fail_all(&all->claims, &error_record);
}

static void admit(mc_store_conns *all, const mc_store_conn *conn,
                  mc_store_hello_reply *hello_reply) {
    const mc_store_hello *hello = &conn->hello;
    hello_reply->admission = MC_STORE_ADMITTED;
    if (conn->via == MC_LISTENER_REFERS) {
        hello_reply->admission = MC_STORE_ELSEWHERE;
        hello_reply->address_count = (uint32_t)all->served->count;
        memcpy(hello_reply->addresses, all->served->at, sizeof hello_reply->addresses);
    } else if (conn->via == MC_LISTENER_REFUSES) {
        hello_reply->admission = MC_STORE_ONE_HOST_ONLY;
        report_other_host(all, conn);
    } else if (hello->is_duplicate && hello->client != all->launch->client) {
        hello_reply->admission = MC_STORE_DUPLICATE;
        mc_error_record error_record = mc_duplicate_rank_error(0);
        mc_claims_fail_all(&all->claims, &error_record);
    }
}

static bool handle_hello(mc_store_conns *all, mc_store_conn *conn) {
    const char *secret = all->launch->secret;
    const mc_store_hello *hello = &conn->hello;
    if (hello->magic != MC_STORE_MAGIC || hello->client == 0)
        return false;
    rt_digest expected = mc_store_proof(secret, MC_STORE_CLIENT, &conn->challenge, hello);
    mc_store_hello_reply hello_reply = {0};
    if (!rt_digests_equal(&expected, &hello->proof)) {
        /* One warning, or an unauthenticated client could fill the log. */
        rt_log(all->has_warned_of_secret ? RT_LOG_INFO : RT_LOG_WARN,
               "the store refused a process on %s: its MESHCOMMS_JOB_SECRET is not this one's",
               mc_address_str(&conn->from).text);
        all->has_warned_of_secret = true;
        send_packet(all, conn, &hello_reply, sizeof hello_reply, NULL, 0);
        return false;
    }
    hello_reply.proof = mc_store_proof(secret, MC_STORE_SERVER, &conn->challenge, hello);
    admit(all, conn, &hello_reply);
    conn->expects = REQUEST;
    return send_packet(all, conn, &hello_reply, sizeof hello_reply, NULL, 0) &&
           hello_reply.admission == MC_STORE_ADMITTED;
}

static bool handle_value(mc_store_conns *all, mc_store_conn *conn) {
    mc_value *value = conn->incoming;
    conn->incoming = NULL;
    conn->expects = REQUEST;
    const char *key = conn->request.key;
    mc_writer writer = {conn->hello.client, conn->via == MC_LISTENER_LOCAL};
    mc_status status = value ? mc_claims_write(&all->claims, writer, key, value) : MC_OUT_OF_MEMORY;
    if (status == MC_MISMATCH) {
        mc_value_release(&all->table, value);
        return send_reply(all, conn, MC_STORE_OK, NULL);
    }
    mc_entry *entry = status == MC_OK ? mc_table_enter(&all->table, key) : NULL;
    if (!entry) {
        warn_out_of_memory(all);
        mc_value_release(&all->table, value);
        return send_reply(all, conn, MC_STORE_FULL, NULL);
    }
    mc_value_release(&all->table, entry->value);
    entry->value = value;
    /* A waiter whose connection has failed is closed later, when its own event is handled. */
    while (!rt_list_empty(&entry->waiters))
        send_reply(all, RT_CONTAINER(entry->waiters.next, mc_store_conn, waiter), MC_STORE_OK,
                   value);
    return send_reply(all, conn, MC_STORE_OK, NULL);
}

static bool handle_request(mc_store_conns *all, mc_store_conn *conn) {
    const mc_store_request *request = &conn->request;
    if (request->op == MC_STORE_CANCEL)
        return !conn->awaited || send_reply(all, conn, MC_STORE_ABSENT, NULL);
    if (conn->awaited || request->op < MC_STORE_SET || request->op > MC_STORE_AWAIT ||
        request->bytes > MC_STORE_VALUE_BYTES || request->key[MC_STORE_KEY_BYTES - 1] != '\0')
        return false;
    if (request->op == MC_STORE_SET) {
        conn->incoming = mc_value_new(&all->table, request->bytes);
        conn->expects = VALUE;
        return request->bytes > 0 || handle_value(all, conn);
    }
    conn->wanted = request->bytes;
    mc_value *error_record = mc_claims_error_record(&all->claims, request->key);
    if (error_record)
        return send_reply(all, conn, MC_STORE_OK, error_record);
    bool waits = request->op == MC_STORE_AWAIT;
    mc_entry *entry = (waits ? mc_table_enter : mc_table_find)(&all->table, request->key);
    if (entry && entry->value)
        return send_reply(all, conn, MC_STORE_OK, entry->value);
    if (!entry || !waits)
        return send_reply(all, conn, MC_STORE_ABSENT, NULL);
    conn->awaited = entry;
    rt_list_append(&entry->waiters, &conn->waiter);
    return true;
}

static bool receive(mc_store_conns *all, mc_store_conn *conn) {
    char refused[4096];
    char *start = conn->incoming ? conn->incoming->data : NULL;
    size_t bytes = conn->request.bytes;
    if (conn->expects == HELLO) {
        start = (char *)&conn->hello;
        bytes = sizeof conn->hello;
    } else if (conn->expects == REQUEST) {
        start = (char *)&conn->request;
        bytes = sizeof conn->request;
    }
    size_t left = bytes - conn->received;
    ssize_t got = start ? recv(conn->fd, start + conn->received, left, 0)
                        : recv(conn->fd, refused, left < sizeof refused ? left : sizeof refused, 0);
    if (got <= 0)
        return got < 0 && rt_socket_may_retry(errno);
    conn->received += (size_t)got;
    if (conn->received < bytes)
        return true;
    conn->received = 0;
    return conn->expects == HELLO     ? handle_hello(all, conn)
           : conn->expects == REQUEST ? handle_request(all, conn)
                                      : handle_value(all, conn);
}

void mc_store_conn_serve(mc_store_conns *all, mc_store_conn *conn) {
    if (!(has_output(conn) ? flush(all, conn) : receive(all, conn))) {
        close_conn(all, conn);
    } else if (conn->expects != HELLO) {
        conn->active_at = rt_now();
        rt_list_remove(&conn->node);
        rt_list_append(&all->admitted, &conn->node);
    }
}

void mc_store_conn_open(mc_store_conns *all, int fd, mc_listener_kind via,
                        const rt_net_address *from) {
    mc_store_conn *conn = calloc(1, sizeof *conn);
    if (!conn) {
        warn_out_of_memory(all);
        rt_socket_close(fd);
        return;
    }
    conn->fd = fd;
    conn->events = EPOLLIN;
    conn->active_at = rt_now();
    conn->via = via;
    conn->from = *from;
    rt_list_append(&all->pending, &conn->node);
    all->count++;
    mc_store_challenge *challenge = &conn->challenge;
    *challenge = (mc_store_challenge){.magic = MC_STORE_MAGIC,
                                      .version = MC_STORE_VERSION,
                                      .has_secret = all->launch->secret[0] != '\0',
                                      .job = all->launch->job};
    struct epoll_event event = {EPOLLIN, {.ptr = conn}};
    if (rt_random(challenge->nonce, sizeof challenge->nonce) != RT_OK ||
        epoll_ctl(all->epoll, EPOLL_CTL_ADD, fd, &event) != 0 ||
        !send_packet(all, conn, challenge, sizeof *challenge, NULL, 0))
        close_conn(all, conn);
}

/* Closes the list's first connection, if it has been idle that long. */
static bool drop_first(mc_store_conns *all, rt_list *list, double seconds) {
    if (rt_list_empty(list))
        return false;
    mc_store_conn *conn = RT_CONTAINER(list->next, mc_store_conn, node);
    if ((double)(rt_now() - conn->active_at) < seconds * 1e9)
        return false;
    close_conn(all, conn);
    return true;
}

bool mc_store_conns_evict(mc_store_conns *all) {
    if (drop_first(all, &all->pending, MIN_HANDSHAKE_SECONDS))
        return true;
    if (rt_list_empty(&all->admitted))
        return false;
    mc_store_conn *idlest = RT_CONTAINER(all->admitted.next, mc_store_conn, node);
    /* Without a reply, a waiter would connect again at once. */
    if (idlest->awaited)
        send_reply(all, idlest, MC_STORE_ABSENT, NULL);
    return drop_first(all, &all->admitted, MIN_IDLE_SECONDS);
}

void mc_store_conns_expire(mc_store_conns *all) {
    while (drop_first(all, &all->pending, HANDSHAKE_TIMEOUT_SECONDS))
        continue;
}

void mc_store_conns_free(mc_store_conns *all) {
    while (drop_first(all, &all->pending, 0) || drop_first(all, &all->admitted, 0))
        continue;
    mc_claims_free(&all->claims);
    mc_table_free(&all->table);
}
