/* A process's endpoints on other hosts, which all its communicators share. It sends packets in
 * order, connecting on first use, and hands each that arrives to its communicator's port.
 *
 * Arrivals are taken in by whichever thread drives the transport: one that waits for a call, or
 * else the transport's own. So no communicator can hold up another's packets. */
#ifndef MC_PATHS_NET_WORKER_H
#define MC_PATHS_NET_WORKER_H

#include "paths/net/packet.h"

#include <pthread.h>

typedef enum mc_net_peer_state {
    MC_NET_PEER_IDLE,
    MC_NET_PEER_CONNECTING,
    MC_NET_PEER_UP,
    MC_NET_PEER_UNREACHABLE
} mc_net_peer_state;

/* Another process. */
typedef struct mc_net_peer {
    rt_list node, due_node;
    struct mc_worker *worker;
    unsigned references;
    _Atomic mc_net_peer_state state;
    rt_endpoint *endpoint; /* once up */
    rt_status failure;     /* once unreachable */
    char *why_unreachable;
    bool is_gone; /* every address refused the connection */
    rt_list outgoing;
    bool is_due, is_flushing;
    char address[];
} mc_net_peer;

#define MC_PORT_BUCKETS 64

typedef struct mc_worker {
    rt_transport *transport;
    _Atomic int64_t busy_at; /* when any of its communicators was last seen waiting */

    /* Guards what follows, and what ports share with arrivals. It is never held during a call of
     * the transport, which may run callbacks that take it. */
    pthread_mutex_t lock;
    rt_list net_peers, due; /* due: with packets to send */
    rt_list ports[MC_PORT_BUCKETS];
    rt_list spare; /* large packets */
    size_t spare_count;
    rt_list final_states; /* of ranks that have been through a shrink */
    size_t final_state_count;
    int64_t quiet_until; /* after a warning of a packet that could not leave */

    /* Of the one receive that is always posted. */
    rt_arrival arrival;
    atomic_bool needs_repost; /* there was no memory to post it */
    char recv_buffer[sizeof(mc_header) + MC_PACKET_INLINE];
} mc_worker;

/* `forced_provider` is an rt_provider, or 0 for the best that two peers share. */
mc_status mc_worker_open(int forced_provider, mc_worker **opened);
void mc_worker_close(mc_worker *worker);

static inline void mc_worker_lock(mc_worker *worker) {
    pthread_mutex_lock(&worker->lock);
}

/* Unlocks, after sending what was queued under the lock. */
void mc_worker_unlock(mc_worker *worker);

/* Frees the peer processes that have failed, and that no communicator refers to. */
void mc_worker_sweep(mc_worker *worker);

/* Posts the receive again, if that has failed. */
void mc_worker_repost_receive(mc_worker *worker);

/* Whether a call of the transport failed because of this process, and not its peer. */
static inline bool mc_is_own_failure(rt_status status) {
    return status == RT_OUT_OF_MEMORY || status == RT_SYSTEM_ERROR;
}

/* RT_OK, or the error that puts a peer process out of reach, as this thread's last. */
rt_status mc_net_peer_status(mc_net_peer *net_peer);

/* Why a peer process cannot be reached, or NULL if it can, as far as is known. */
const char *mc_net_peer_failure(mc_net_peer *net_peer);

/* Whether its host has said that it no longer exists. */
bool mc_net_peer_is_gone(const mc_net_peer *net_peer);

/* ---- With the lock ---- */

/* NULL if out of memory. */
mc_net_peer *mc_net_peer_acquire(mc_worker *worker, const char *address);

/* Takes over the packet. mc_port_sent follows, if it has a connection. */
void mc_net_peer_queue(mc_net_peer *net_peer, mc_packet *packet);

/* Logs why a packet could not be sent. No call reports that if the packet has no connection, or its
 * communicator is broken already; a shrink would only say that this rank was left out. */
void mc_warn_of_unsent(mc_worker *worker, const char *cause);

/* Queues a packet that belongs to no connection. Out of memory, it is dropped with a warning. */
void mc_worker_post(mc_worker *worker, const char *address, const mc_header *header,
                    const void *data);

/* With room for `bytes`; NULL if out of memory. Packets of MC_PACKET_INLINE need no lock. */
mc_packet *mc_packet_new(mc_worker *worker, size_t bytes);
void mc_packet_free(mc_worker *worker, mc_packet *packet);

#endif
