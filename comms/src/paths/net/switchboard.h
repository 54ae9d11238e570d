/* A process's connections to other hosts, which all its communicators share. It sends packets in
 * order, connecting on first use, and hands each that arrives to its communicator's port.
 *
 * Arrivals are taken in by whichever thread drives the transport: one that waits for a call, or
 * else the transport's own. So no communicator can hold up another's packets. */
#ifndef MC_PATHS_NET_SWITCHBOARD_H
#define MC_PATHS_NET_SWITCHBOARD_H

#include "paths/net/packet.h"

#include <pthread.h>

typedef enum mc_remote_state {
    MC_REMOTE_IDLE,
    MC_REMOTE_CONNECTING,
    MC_REMOTE_UP,
    MC_REMOTE_UNREACHABLE
} mc_remote_state;

/* Another process. */
typedef struct mc_remote {
    rt_list node, due_node;
    struct mc_switchboard *switchboard;
    unsigned references;
    _Atomic mc_remote_state state;
    rt_endpoint *endpoint; /* once up */
    rt_status failure;     /* once unreachable */
    char *why_unreachable;
    bool is_gone; /* every address refused the connection */
    rt_list outgoing;
    bool is_due, is_flushing;
    char address[];
} mc_remote;

#define MC_PORT_BUCKETS 64

typedef struct mc_switchboard {
    rt_transport *transport;
    _Atomic int64_t busy_at; /* when any of its communicators was last seen waiting */

    /* Guards what follows, and what ports share with arrivals. It is never held during a call of
     * the transport, which may run callbacks that take it. */
    pthread_mutex_t lock;
    rt_list remotes, due; /* due: with packets to send */
    rt_list ports[MC_PORT_BUCKETS];
    rt_list spare; /* large packets */
    size_t spare_count;
    rt_list last_words; /* of ranks that have been through a shrink */
    size_t last_word_count;
    int64_t quiet_until; /* after a warning of a packet that could not leave */

    /* Of the one receive that is always posted. */
    rt_arrival arrival;
    atomic_bool is_deaf; /* there was no memory to post it */
    char inbox[sizeof(mc_header) + MC_PACKET_INLINE];
} mc_switchboard;

/* `forced_provider` is an rt_provider, or 0 for the best that two peers share. */
mc_status mc_switchboard_open(int forced_provider, mc_switchboard **opened);
void mc_switchboard_close(mc_switchboard *switchboard);

static inline void mc_switchboard_lock(mc_switchboard *switchboard) {
    pthread_mutex_lock(&switchboard->lock);
}

/* Then sends what was queued meanwhile. */
void mc_switchboard_unlock(mc_switchboard *switchboard);

/* Forgets the processes that are gone, and that no communicator names. */
void mc_switchboard_sweep(mc_switchboard *switchboard);

/* Posts the receive again, if that has failed. */
void mc_switchboard_listen_again(mc_switchboard *switchboard);

/* Whether a call of the transport failed because of this process, and not its peer. */
static inline bool mc_is_own_failure(rt_status status) {
    return status == RT_OUT_OF_MEMORY || status == RT_SYSTEM_ERROR;
}

/* RT_OK, or the error that puts a remote out of reach, as this thread's last. */
rt_status mc_remote_status(mc_remote *remote);

/* Why a remote cannot be reached, or NULL if it can, as far as is known. */
const char *mc_remote_failure(mc_remote *remote);

/* Whether its host has said that it no longer exists. */
bool mc_remote_is_gone(const mc_remote *remote);

/* ---- With the lock ---- */

/* NULL if out of memory. */
mc_remote *mc_remote_acquire(mc_switchboard *switchboard, const char *address);

/* Takes over the packet. mc_port_sent follows, if it has a line. */
void mc_remote_queue(mc_remote *remote, mc_packet *packet);

/* No call reports why a packet could not leave if it has no line, or its communicator is broken
 * already. A shrink would then only say that this rank was left out. */
void mc_warn_of_unsent(mc_switchboard *switchboard, const char *cause);

/* Queues a packet that belongs to no line. Out of memory, it is dropped with a warning. */
void mc_switchboard_post(mc_switchboard *switchboard, const char *address, const mc_header *header,
                         const void *data);

/* With room for `bytes`; NULL if out of memory. Packets of MC_PACKET_INLINE need no lock. */
mc_packet *mc_packet_new(mc_switchboard *switchboard, size_t bytes);
void mc_packet_free(mc_switchboard *switchboard, mc_packet *packet);

#endif
