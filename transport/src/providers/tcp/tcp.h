/* The tcp provider.
 *
 * A link is one socket between two transports. It carries up to two endpoints: ours, and the peer's
 * (the passive endpoint). Sharing matters when both sides talk, because each side's data then
 * carries the acknowledgements for the other's, which would otherwise cost a packet each.
 *
 *   connect.c    endpoints: connecting, joining the peer's link, leaving
 *   link.c       a link's life                  progress.c  who watches the sockets, and when
 *   output.c     frames into the socket         input.c     and out of it
 *   initiator.c  our reads and writes           target.c    the peer's
 *   sender.c     our messages                   receiver.c  the peer's, and its notifications */
#ifndef RT_TCP_H
#define RT_TCP_H

#include "body.h"
#include "cm/cm.h"
#include "core/registry.h"

#define TCP_INPUT_BYTES ((size_t)64 << 10)
#define TCP_OUTPUT_BYTES ((size_t)128 << 10)
#define TCP_TURN_BYTES ((size_t)2 << 20) /* moved on one link before others have their turn */

typedef struct tcp_link tcp_link;

typedef struct tcp_listener {
    rt_transport *transport;
    rt_cm_listener *cm_listener;
    rt_list links;       /* with a socket */
    rt_list ended_links; /* without a socket, kept for their unreceived messages */
    rt_list busy_links;  /* that have more to send */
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

    tcp_span spans[TCP_MAX_RUNS]; /* of the frame being built or decoded */
} tcp_listener;

typedef struct tcp_endpoint {
    rt_endpoint *core;
    tcp_listener *listener;
    tcp_link *link;

    rt_request *connecting;
    rt_cm_connector *connector;
    bool has_tried_joining;
    char section[RT_SECTION_BYTES];

    uint64_t spent[RT_KINDS], credit[RT_KINDS];
    rt_list sends;
    rt_list leaving_sends; /* complete once the output is empty */

    rt_list transfers, notifies; /* not yet begun */
    rt_list unanswered;          /* begun, in order */
    rt_request *issuing;         /* the last of those, while it has frames to come */
    size_t pieces_checked;       /* of `issuing` */
    bool has_just_notified;
    unsigned answers_due;
    rt_cursor landing; /* of the first unanswered call, if it is a read */
} tcp_endpoint;

/* One batch of frames: heads and small payloads in the buffer, and then perhaps one body. */
typedef struct tcp_output {
    size_t start, end;
    const rt_request *owner; /* of the body, if that is a local call's */
    uint8_t *spill;          /* stands in for a body whose memory was withdrawn */
    unsigned turn;
    bool is_blocked, is_watched, is_corked, is_shut;
    int error;
    uint64_t bytes_sent, messages_end; /* positions in the stream */
    tcp_body body;
    uint8_t buffer[TCP_OUTPUT_BYTES];
} tcp_output;

typedef struct tcp_input {
    size_t start, end;
    tcp_frame frame; /* whose payload is arriving, if body.bytes > 0 */
    bool is_discarding;
    unsigned expects_bulk; /* for this many more payloads */
    tcp_body body;
    uint8_t buffer[TCP_INPUT_BYTES];
} tcp_input;

/* Why one of the passive endpoint's calls fails. Its remaining frames are still consumed, but move
 * nothing. */
typedef struct tcp_refusal {
    tcp_cause cause;
    uint64_t key[2];
    rt_region region;
} tcp_refusal;

typedef struct tcp_target {
    rt_list answers;
    unsigned answers_owed;
    tcp_refusal writing, reading;
} tcp_target;

typedef struct tcp_receiver {
    rt_list unexpected_list;
    uint64_t spent[RT_KINDS], credit[RT_KINDS], announced[RT_KINDS];

    /* The message that is arriving goes into a receive, or else into an unexpected buffer. */
    rt_request *receive;
    struct tcp_unexpected *unexpected;
    uint64_t length, framed; /* framed: in the frames that have begun so far */
    bool has_given_up, owes_gave_up;
} tcp_receiver;

typedef enum tcp_use {
    TCP_UNUSED,
    TCP_IN_USE,
    TCP_LEFT
} tcp_use;

struct tcp_link {
    rt_list node, busy_node;
    tcp_listener *listener;
    int fd;
    uint64_t peer;
    uint64_t proof; /* that the client is `peer`; see connect.c */
    char peer_address[RT_NET_TEXT_BYTES];
    bool is_closing; /* the peer has closed another link, so this one is about to end */

    tcp_use own, passive;
    tcp_endpoint *endpoint; /* while `own` is in use */
    bool owes_join, owes_joined, owes_leave;

    tcp_target target;
    tcp_receiver receiver;
    tcp_output *output; /* both NULL once the link has ended */
    tcp_input *input;
};

/* connect.c */
void rt_tcp_connect(void *state, rt_request *request, const char *section);
void rt_tcp_halt(rt_endpoint *core);
void rt_tcp_disconnect(rt_endpoint *core);
rt_status rt_tcp_accept(void *state, int fd, const rt_net_address *from, const rt_handshake *hello,
                        uint64_t private_data[2]);
rt_status rt_tcp_on_join(tcp_link *link, const tcp_frame *frame);
rt_status rt_tcp_on_joined(tcp_link *link);
void rt_tcp_endpoint_lose_link(tcp_endpoint *endpoint, rt_status status);
/* Shows a listener that knows the client's address that the client is who it says. */
uint64_t rt_tcp_proof(const rt_identity *client, uint64_t listener_id);

/* link.c. After an error, `fd` is still the caller's. */
rt_status rt_tcp_link_open(tcp_listener *listener, int fd, uint64_t peer,
                           const rt_net_address *address, tcp_link **link);

/* Closes the socket, for the reason in rt_last_error(). Both of these may free the link. */
void rt_tcp_link_end(tcp_link *link, rt_status status);
void rt_tcp_link_release_if_spent(tcp_link *link);

void rt_tcp_links_check_health(rt_timer *health);
void rt_tcp_links_close(tcp_listener *listener);
void rt_tcp_linger(void *state);

/* progress.c */
rt_status rt_tcp_progress_open(tcp_listener *listener);
void rt_tcp_progress_close(tcp_listener *listener);
bool rt_tcp_poll(void *state);
bool rt_tcp_arm(void *state);

/* output.c. Sends what the link has ready, and returns whether any bytes went. It never ends the
 * link: the input does that, once it has read what the peer left. */
bool rt_tcp_flush(tcp_link *link);
void rt_tcp_flush_later(tcp_link *link);

/* Adds a frame, whose payload must be in the output's body. Registered memory must be pinned. */
void rt_tcp_put(tcp_link *link, const tcp_frame *frame);

/* Finishes the frame under way from a copy, so that its memory is never touched again. */
void rt_tcp_detach_body(tcp_link *link);

/* input.c. Reads what has come, and returns whether anything had. It may end and free the link. */
bool rt_tcp_receive(tcp_link *link);

/* In what follows, a `produce` function puts one frame, if it has one. A `begin` function is given
 * a head and says in the input's body where the payload goes; its `finish` runs once that is in.
 * An error from either ends the link. */

/* initiator.c */
void rt_tcp_submit_transfer(tcp_endpoint *endpoint, rt_request *request);
bool rt_tcp_produce_transfer(tcp_link *link);
rt_status rt_tcp_begin_data(tcp_link *link, const tcp_frame *frame);
rt_status rt_tcp_on_ack(tcp_link *link, const tcp_frame *frame);

/* target.c */
rt_status rt_tcp_begin_write(tcp_link *link, const tcp_frame *frame);
rt_status rt_tcp_finish_write(tcp_link *link, const tcp_frame *frame);
rt_status rt_tcp_begin_read(tcp_link *link, const tcp_frame *frame);
bool rt_tcp_produce_answer(tcp_link *link);
void rt_tcp_target_stop(tcp_link *link);

/* Pins a claim that has bytes; or returns NULL, with the cause in `refusal`. */
rt_memory *rt_tcp_pin(const tcp_claim *claim, bool write, tcp_refusal *refusal);

/* sender.c */
bool rt_tcp_produce_message(tcp_link *link);
void rt_tcp_complete_sends(tcp_link *link);

/* receiver.c */
static inline uint64_t tcp_window(rt_kind kind) {
    return kind == RT_KIND_MESSAGE ? TCP_MESSAGE_WINDOW : TCP_NOTIFICATION_WINDOW;
}

rt_status rt_tcp_begin_message(tcp_link *link, const tcp_frame *frame);
rt_status rt_tcp_begin_more(tcp_link *link, const tcp_frame *frame);
void rt_tcp_finish_part(tcp_link *link);
rt_status rt_tcp_deliver_notification(tcp_link *link, const tcp_frame *frame, bool is_refused);
void rt_tcp_take(rt_envelope *envelope, rt_request *request);
void rt_tcp_abandon(rt_request *request);
void rt_tcp_receiver_stop(tcp_link *link); /* the passive endpoint sends no more */
void rt_tcp_receiver_discard(tcp_link *link);

#endif
