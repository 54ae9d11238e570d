/* The tcp provider: the connection manager's socket is the stream. */
#ifndef RT_TCP_H
#define RT_TCP_H

#include "cm/cm.h"

#define TCP_INPUT_BYTES ((size_t)64 << 10)

typedef struct tcp_listener {
    rt_transport *transport;
    rt_list links;
    rt_list blocked_links; /* whose sockets were full, or are still watched for room */
    size_t link_count;
    rt_timer health;

    rt_watch sockets; /* an epoll of every link's */
    bool is_parked;   /* the service thread does not watch it, because some thread is polling */
    rt_watch unpark_timer; /* a timerfd that unparks them, unless polling keeps putting it off */
    int64_t last_postponement;
    unsigned poll_streak;
    int64_t last_poll;
    bool has_served;      /* a plain read or write, since this was last cleared */
    int64_t last_service; /* when the service thread last did that */

    uint8_t *input; /* TCP_INPUT_BYTES, for heads and small payloads */
} tcp_listener;

typedef struct tcp_link {
    rt_list node, blocked_node;
    rt_connection *connection;
    tcp_listener *listener;
    int fd;
    int error; /* of a send */
    bool is_blocked, is_watched, is_corked;
} tcp_link;

/* link.c */
rt_status rt_tcp_start(rt_connection *connection, int fd);
void rt_tcp_halt(rt_connection *connection);
void rt_tcp_check_health(rt_timer *health);
void rt_tcp_linger(void *state, bool is_closing);

/* stream.c. The second returns whether anything had come. */
size_t rt_tcp_send(rt_connection *connection, const struct iovec *runs, size_t count,
                   unsigned flags);
bool rt_tcp_receive(tcp_link *link);

/* progress.c */
rt_status rt_tcp_progress_open(tcp_listener *listener);
void rt_tcp_progress_close(tcp_listener *listener);
bool rt_tcp_poll(void *state);
bool rt_tcp_arm(void *state);

#endif
