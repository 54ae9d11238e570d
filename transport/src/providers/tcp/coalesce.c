/* Gathering a run of short sends into few packets.
 *
 * A packet costs the kernel several times as much as a send that only adds to one. So a link is
 * corked once it has had many short sends in a row, with no pause and no look at the input. They
 * leave as soon as a thread polls or input comes, and otherwise with a timer. That is set to what
 * packets of their own have cost the run so far, so a run takes at most twice as long. */
#include "tcp.h"

#include <netinet/tcp.h>
#include <sys/socket.h>

#define SHORT_BYTES 4096
#define PAUSE_NS 10000 /* ends a run: the sender may have waited for an answer */
#define PACKET_NS 3000

/* A link's score counts the short sends that followed another. The end of a run only halves it,
 * since a long stream is often interrupted. */
#define LEAST_SCORE 32
#define MOST_SCORE 128

/* Not MSG_MORE, which holds a packet only until the next acknowledgement. */
static void set_cork(tcp_link *link, int is_on) {
    TCP_EACH_SOCKET(next, link) {
        setsockopt(next->fd, IPPROTO_TCP, TCP_CORK, &is_on, sizeof is_on);
    }
    rt_list_remove(&link->corked_node);
    if (is_on)
        rt_list_append(&link->listener->corked_links, &link->corked_node);
}

static void uncork_all(tcp_listener *listener) {
    RT_EACH(node, &listener->corked_links) {
        set_cork(RT_CONTAINER(node, tcp_link, corked_node), false);
    }
}

void rt_tcp_cork_expires(rt_timer *cork_timer) {
    uncork_all(RT_CONTAINER(cork_timer, tcp_listener, cork_timer));
}

void rt_tcp_end_run(tcp_listener *listener) {
    listener->run++;
    uncork_all(listener);
}

void rt_tcp_will_send(tcp_link *link, size_t bytes) {
    tcp_listener *listener = link->listener;
    int64_t now = rt_now();
    listener->run += now - listener->last_send > PAUSE_NS;
    bool goes_on = link->run == listener->run && bytes <= SHORT_BYTES;
    link->run = listener->run;
    link->score = goes_on ? link->score + (link->score < MOST_SCORE) : link->score / 2;
    bool corks = goes_on && link->score >= LEAST_SCORE;
    if (corks == rt_list_empty(&link->corked_node))
        set_cork(link, corks);
    if (corks && rt_list_empty(&listener->cork_timer.node))
        rt_timer_set(listener->transport, &listener->cork_timer,
                     now + (int64_t)link->score * PACKET_NS);
}
