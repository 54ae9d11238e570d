#include "leaves/store/visitor.h"

#include "leaves/store/wire.h"

#include <rt/system.h>

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#define STRANGER_TIMEOUT_SECONDS 10.0

/* When descriptors are short, these spare a visitor whose next words are under way. */
#define STRANGER_LEAST_SECONDS 0.1
#define MEMBER_LEAST_SECONDS 0.02

typedef enum expectation {
    HELLO,
    QUESTION,
    VALUE
} expectation;

struct mc_visitor {
    rt_list node, waiter;
    int fd;
    uint32_t events;
    int64_t active_at;
    mc_listener_kind via;
    mc_address from;
    mc_store_greeting greeting;

    expectation expects;
    size_t received;
    mc_store_hello hello;
    mc_store_question question;
    mc_value *incoming; /* NULL if there was no room, and the value is read only to be refused */
    mc_entry *awaited;
    uint32_t wanted;

    union {
        mc_store_greeting greeting;
        mc_store_welcome welcome;
        mc_store_answer answer;
    } head;
    mc_value *body;
    size_t head_bytes, body_bytes, sent;
};

void mc_visitors_run_short(mc_visitors *all) {
    if (!all->has_run_short)
        rt_log(RT_LOG_WARN, "the store cannot serve a process: %s", rt_last_error());
    all->has_run_short = true;
}

static void run_out_of_memory(mc_visitors *all) {
    mc_fail(MC_OUT_OF_MEMORY, "it is full, or out of memory");
    mc_visitors_run_short(all);
}

static bool has_output(const mc_visitor *visitor) {
    return visitor->sent < visitor->head_bytes + visitor->body_bytes;
}

static void stop_waiting(mc_visitors *all, mc_visitor *visitor) {
    if (!visitor->awaited)
        return;
    rt_list_remove(&visitor->waiter);
    mc_table_tidy(&all->table, visitor->awaited);
    visitor->awaited = NULL;
}

static void hang_up(mc_visitors *all, mc_visitor *visitor) {
    stop_waiting(all, visitor);
    mc_value_release(&all->table, visitor->incoming);
    mc_value_release(&all->table, visitor->body);
    /* Closing is not enough while a child, between fork and exec, shares the socket. */
    epoll_ctl(all->epoll, EPOLL_CTL_DEL, visitor->fd, NULL);
    rt_socket_close(visitor->fd);
    rt_list_remove(&visitor->node);
    all->count--;
    free(visitor);
}

/* Sends what fits. Nothing more is read until the rest has gone, which bounds the output. */
static bool flush(mc_visitors *all, mc_visitor *visitor) {
    size_t of_head = visitor->sent < visitor->head_bytes ? visitor->sent : visitor->head_bytes;
    size_t of_body = visitor->sent - of_head;
    struct iovec parts[] = {
        {(char *)&visitor->head + of_head, visitor->head_bytes - of_head},
        {visitor->body ? visitor->body->data + of_body : NULL, visitor->body_bytes - of_body}};
    ssize_t sent =
        sendmsg(visitor->fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
    if (sent < 0 && !rt_socket_may_retry(errno))
        return false;
    visitor->sent += sent > 0 ? (size_t)sent : 0;
    struct epoll_event event = {has_output(visitor) ? EPOLLOUT : EPOLLIN, {.ptr = visitor}};
    if (event.events == visitor->events)
        return true;
    visitor->events = event.events;
    return epoll_ctl(all->epoll, EPOLL_CTL_MOD, visitor->fd, &event) == 0;
}

static bool say(mc_visitors *all, mc_visitor *visitor, const void *head, size_t bytes,
                mc_value *body, uint32_t body_bytes) {
    memcpy(&visitor->head, head, bytes);
    if (body)
        body->references++;
    mc_value_release(&all->table, visitor->body);
    visitor->body = body;
    visitor->head_bytes = bytes;
    visitor->body_bytes = body_bytes < visitor->wanted ? body_bytes : visitor->wanted;
    visitor->sent = 0;
    return flush(all, visitor);
}

static bool answer(mc_visitors *all, mc_visitor *visitor, mc_store_outcome outcome,
                   mc_value *value) {
    const char *key = visitor->awaited ? visitor->awaited->key : visitor->question.key;
    mc_store_answer head = {
        outcome, value ? mc_claims_readable(&all->claims, visitor->hello.client, key, value) : 0};
    stop_waiting(all, visitor);
    return say(all, visitor, &head, sizeof head, value, head.bytes);
}

/* Process 0 has taken the job for one host's, but a process of another has come. */
static void report_other_host(mc_visitors *all, const mc_visitor *visitor) {
    const mc_store_hello *hello = &visitor->hello;
    if (hello->processes != (uint32_t)all->launch->processes ||
        mc_claims_has_rank(&all->claims, hello->process))
        return;
    mc_objection objection = {.status = MC_MISMATCH};
    snprintf(objection.text, sizeof objection.text, MC_STORE_ONE_HOST_TEXT, (int)hello->process);
    mc_claims_fail_all(&all->claims, &objection);
}

static void admit(mc_visitors *all, const mc_visitor *visitor, mc_store_welcome *welcome) {
    const mc_store_hello *hello = &visitor->hello;
    welcome->admission = MC_STORE_ADMITTED;
    if (visitor->via == MC_LISTENER_REFERS) {
        welcome->admission = MC_STORE_ELSEWHERE;
        welcome->address_count = (uint32_t)all->served->count;
        memcpy(welcome->addresses, all->served->at, sizeof welcome->addresses);
    } else if (visitor->via == MC_LISTENER_REFUSES) {
        welcome->admission = MC_STORE_ONE_HOST_ONLY;
        report_other_host(all, visitor);
    } else if (hello->is_rival && hello->client != all->launch->client) {
        welcome->admission = MC_STORE_DUPLICATE;
        mc_objection objection = mc_duplicate_objection(0);
        mc_claims_fail_all(&all->claims, &objection);
    }
}

static bool hear_hello(mc_visitors *all, mc_visitor *visitor) {
    const char *secret = all->launch->secret;
    const mc_store_hello *hello = &visitor->hello;
    if (hello->magic != MC_STORE_MAGIC || hello->client == 0)
        return false;
    mc_digest expected = mc_store_proof(secret, MC_STORE_CLIENT, &visitor->greeting, hello);
    mc_store_welcome welcome = {0};
    if (!mc_digests_equal(&expected, &hello->proof)) {
        /* One warning, or a stranger could fill the log. */
        rt_log(all->has_warned ? RT_LOG_INFO : RT_LOG_WARN,
               "the store refused a process on %s: its MESHCOMMS_JOB_SECRET is not this one's",
               mc_address_str(&visitor->from).text);
        all->has_warned = true;
        say(all, visitor, &welcome, sizeof welcome, NULL, 0);
        return false;
    }
    welcome.proof = mc_store_proof(secret, MC_STORE_SERVER, &visitor->greeting, hello);
    admit(all, visitor, &welcome);
    visitor->expects = QUESTION;
    return say(all, visitor, &welcome, sizeof welcome, NULL, 0) &&
           welcome.admission == MC_STORE_ADMITTED;
}

static bool hear_value(mc_visitors *all, mc_visitor *visitor) {
    mc_value *value = visitor->incoming;
    visitor->incoming = NULL;
    visitor->expects = QUESTION;
    const char *key = visitor->question.key;
    mc_writer writer = {visitor->hello.client, visitor->via == MC_LISTENER_LOCAL};
    mc_status status = value ? mc_claims_write(&all->claims, writer, key, value) : MC_OUT_OF_MEMORY;
    if (status == MC_MISMATCH) {
        mc_value_release(&all->table, value);
        return answer(all, visitor, MC_STORE_OK, NULL);
    }
    mc_entry *entry = status == MC_OK ? mc_table_enter(&all->table, key) : NULL;
    if (!entry) {
        run_out_of_memory(all);
        mc_value_release(&all->table, value);
        return answer(all, visitor, MC_STORE_FULL, NULL);
    }
    mc_value_release(&all->table, entry->value);
    entry->value = value;
    /* A waiter whose connection has failed is dropped at its own event. */
    while (!rt_list_empty(&entry->waiters))
        answer(all, RT_CONTAINER(entry->waiters.next, mc_visitor, waiter), MC_STORE_OK, value);
    return answer(all, visitor, MC_STORE_OK, NULL);
}

static bool hear_question(mc_visitors *all, mc_visitor *visitor) {
    const mc_store_question *question = &visitor->question;
    if (question->verb == MC_STORE_CANCEL)
        return !visitor->awaited || answer(all, visitor, MC_STORE_ABSENT, NULL);
    if (visitor->awaited || question->verb < MC_STORE_SET || question->verb > MC_STORE_AWAIT ||
        question->bytes > MC_STORE_VALUE_BYTES || question->key[MC_STORE_KEY_BYTES - 1] != '\0')
        return false;
    if (question->verb == MC_STORE_SET) {
        visitor->incoming = mc_value_new(&all->table, question->bytes);
        visitor->expects = VALUE;
        return question->bytes > 0 || hear_value(all, visitor);
    }
    visitor->wanted = question->bytes;
    mc_value *objection = mc_claims_objection(&all->claims, question->key);
    if (objection)
        return answer(all, visitor, MC_STORE_OK, objection);
    bool waits = question->verb == MC_STORE_AWAIT;
    mc_entry *entry = (waits ? mc_table_enter : mc_table_find)(&all->table, question->key);
    if (entry && entry->value)
        return answer(all, visitor, MC_STORE_OK, entry->value);
    if (!entry || !waits)
        return answer(all, visitor, MC_STORE_ABSENT, NULL);
    visitor->awaited = entry;
    rt_list_append(&entry->waiters, &visitor->waiter);
    return true;
}

static bool receive(mc_visitors *all, mc_visitor *visitor) {
    char refused[4096];
    char *start = visitor->incoming ? visitor->incoming->data : NULL;
    size_t bytes = visitor->question.bytes;
    if (visitor->expects == HELLO) {
        start = (char *)&visitor->hello;
        bytes = sizeof visitor->hello;
    } else if (visitor->expects == QUESTION) {
        start = (char *)&visitor->question;
        bytes = sizeof visitor->question;
    }
    size_t left = bytes - visitor->received;
    ssize_t got =
        start ? recv(visitor->fd, start + visitor->received, left, 0)
              : recv(visitor->fd, refused, left < sizeof refused ? left : sizeof refused, 0);
    if (got <= 0)
        return got < 0 && rt_socket_may_retry(errno);
    visitor->received += (size_t)got;
    if (visitor->received < bytes)
        return true;
    visitor->received = 0;
    return visitor->expects == HELLO      ? hear_hello(all, visitor)
           : visitor->expects == QUESTION ? hear_question(all, visitor)
                                          : hear_value(all, visitor);
}

void mc_visitor_serve(mc_visitors *all, mc_visitor *visitor) {
    if (!(has_output(visitor) ? flush(all, visitor) : receive(all, visitor))) {
        hang_up(all, visitor);
    } else if (visitor->expects != HELLO) {
        visitor->active_at = rt_now();
        rt_list_remove(&visitor->node);
        rt_list_append(&all->members, &visitor->node);
    }
}

void mc_visitor_greet(mc_visitors *all, int fd, mc_listener_kind via, const mc_address *from) {
    mc_visitor *visitor = calloc(1, sizeof *visitor);
    if (!visitor) {
        run_out_of_memory(all);
        rt_socket_close(fd);
        return;
    }
    visitor->fd = fd;
    visitor->events = EPOLLIN;
    visitor->active_at = rt_now();
    visitor->via = via;
    visitor->from = *from;
    rt_list_append(&all->strangers, &visitor->node);
    all->count++;
    mc_store_greeting *greeting = &visitor->greeting;
    *greeting = (mc_store_greeting){.magic = MC_STORE_MAGIC,
                                    .version = MC_STORE_VERSION,
                                    .has_secret = all->launch->secret[0] != '\0',
                                    .job = all->launch->job};
    struct epoll_event event = {EPOLLIN, {.ptr = visitor}};
    if (rt_random(greeting->nonce, sizeof greeting->nonce) != RT_OK ||
        epoll_ctl(all->epoll, EPOLL_CTL_ADD, fd, &event) != 0 ||
        !say(all, visitor, greeting, sizeof *greeting, NULL, 0))
        hang_up(all, visitor);
}

/* Hangs up on the list's first, if it has been idle that long. */
static bool drop_first(mc_visitors *all, rt_list *list, double seconds) {
    if (rt_list_empty(list))
        return false;
    mc_visitor *visitor = RT_CONTAINER(list->next, mc_visitor, node);
    if ((double)(rt_now() - visitor->active_at) < seconds * 1e9)
        return false;
    hang_up(all, visitor);
    return true;
}

bool mc_visitors_make_room(mc_visitors *all) {
    if (drop_first(all, &all->strangers, STRANGER_LEAST_SECONDS))
        return true;
    if (rt_list_empty(&all->members))
        return false;
    mc_visitor *idlest = RT_CONTAINER(all->members.next, mc_visitor, node);
    /* Without an answer, a waiter would dial again at once. */
    if (idlest->awaited)
        answer(all, idlest, MC_STORE_ABSENT, NULL);
    return drop_first(all, &all->members, MEMBER_LEAST_SECONDS);
}

void mc_visitors_expire(mc_visitors *all) {
    while (drop_first(all, &all->strangers, STRANGER_TIMEOUT_SECONDS))
        continue;
}

void mc_visitors_free(mc_visitors *all) {
    while (drop_first(all, &all->strangers, 0) || drop_first(all, &all->members, 0))
        continue;
    mc_claims_free(&all->claims);
    mc_table_free(&all->table);
}
