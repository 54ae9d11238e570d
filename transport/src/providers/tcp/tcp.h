/* The tcp provider: the connection manager's socket is the stream, until a busy one is striped. */
#ifndef RT_TCP_H
#define RT_TCP_H

#include "cm/cm.h"

#define TCP_INPUT_BYTES ((size_t)64 << 10)
#define TCP_MAX_SOCKETS 16

typedef struct tcp_listener {
    rt_transport *transport;
    rt_list links;
    rt_list blocked_links; /* whose sockets were full, or are still watched for room */
    size_t link_count;
    rt_timer health;
    unsigned sockets_wanted; /* for each connection that it opens, or 0 until that is known */

    rt_watch sockets; /* an epoll of every link's */
    bool is_parked;   /* the service thread does not watch it, because some thread is polling */
    rt_watch unpark_timer; /* a timerfd that unparks them, unless polling keeps putting it off */
    int64_t last_postponement;
    unsigned poll_streak;
    int64_t last_poll;
    bool has_served;      /* a plain read or write, since this was last cleared */
    int64_t last_service; /* when the service thread last did that */

    uint64_t run;      /* counts the runs of sends, between looks at the input */
    int64_t last_send; /* when it ended */
    rt_list corked_links;
    rt_timer cork_timer;

    uint8_t *input; /* TCP_INPUT_BYTES, for heads and small payloads */
} tcp_listener;

typedef struct tcp_socket {
    int fd;          /* -1 until it is connected */
    uint32_t events; /* for which it is watched */
} tcp_socket;

typedef struct tcp_link {
    rt_list node, blocked_node, corked_node;
    rt_connection *connection;
    tcp_listener *listener;
    uint64_t sent, received; /* positions in the stream */
    int error;               /* of a send */
    bool is_blocked, is_watched;
    tcp_socket *corked; /* by MSG_MORE */
    uint64_t run;       /* of its last send */
    unsigned score;
    struct tcp_attempt *attempts; /* a client's, for its further sockets */
    rt_status stripe_failure;
    unsigned socket_count;
    tcp_socket sockets[];
} tcp_link;

#define TCP_EACH_SOCKET(next, link)                                                                \
    for (tcp_socket * (next) = (link)->sockets; (next) < (link)->sockets + (link)->socket_count;   \
         (next)++)                                                                                 \
        if ((next)->fd >= 0)

/* link.c */
rt_status rt_tcp_start(rt_connection *connection, int fd);
rt_status rt_tcp_link_adopt(tcp_link *link, unsigned index, int fd);
void rt_tcp_halt(rt_connection *connection);
bool rt_tcp_has_ended(int fd);
void rt_tcp_check_health(rt_timer *health);
void rt_tcp_linger(void *state, bool is_closing);

/* stream.c. The second returns whether anything had come. */
size_t rt_tcp_send(rt_connection *connection, const struct iovec *runs, size_t count,
                   unsigned flags);
bool rt_tcp_receive(tcp_link *link);

/* coalesce.c */
void rt_tcp_will_send(tcp_link *link, size_t bytes);
void rt_tcp_end_run(tcp_listener *listener);
void rt_tcp_cork_expires(rt_timer *cork_timer);

/* stripes.c */
rt_status rt_tcp_connect(rt_connection *connection, const char *section);
unsigned rt_tcp_socket_count(const rt_connection *connection);

/* The socket that carries the byte at `position`, and how many in a row from there. */
tcp_socket *rt_tcp_socket_at(tcp_link *link, uint64_t position, size_t *bytes);

/* Whether a socket lacks only its handshake's answer. The peer may then have sent on it already. */
bool rt_tcp_awaits_answer(const tcp_link *link, const tcp_socket *socket);

/* After the link's positions have changed. */
void rt_tcp_stripes_advance(tcp_link *link);
rt_status rt_tcp_add_socket(void *state, uint64_t private_data, int fd);
void rt_tcp_attempts_cancel(tcp_link *link);

/* progress.c. The first watches the sockets that are next in each direction. */
void rt_tcp_watch(tcp_link *link);
rt_status rt_tcp_progress_open(tcp_listener *listener);
void rt_tcp_progress_close(tcp_listener *listener);
bool rt_tcp_poll(void *state);
bool rt_tcp_arm(void *state);

#endif
