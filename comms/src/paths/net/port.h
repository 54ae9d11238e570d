/* One rank's end of a communicator on the network, with a connection to each peer that it has
 * communicated with. Functions need the communicator's lock, unless they say otherwise. */
#ifndef MC_PATHS_NET_PORT_H
#define MC_PATHS_NET_PORT_H

#include "core/fault.h"
#include "leaves/topology/peer_info.h"
#include "paths/net/worker.h"

/* Where the pieces of the next message may go as they arrive. */
typedef struct mc_recv_target {
    char *to; /* NULL: nowhere */
    size_t bytes, declared;
    uint64_t message, chain;
} mc_recv_target;

/* A port's connection to one peer rank. All connections to a process share its endpoint. */
typedef struct mc_conn {
    struct mc_port *port;
    int peer;
    mc_net_peer *net_peer;

    /* Under the worker's lock. */
    rt_list arrived[MC_CHANNELS];
    uint64_t received[MC_CHANNELS];
    mc_recv_target target;
    mc_packet *fresh_report;

    /* Written by arrivals and completions. */
    _Atomic size_t waiting[MC_CHANNELS];
    _Atomic uint64_t peer_consumed[MC_CHANNELS], peer_eager_credit;
    _Atomic uint64_t arrivals;
    _Atomic size_t unsent;      /* packets of the channels */
    _Atomic size_t zero_copies; /* packets whose data lies in a caller's buffer */
    atomic_bool has_left, has_finished, has_lost_packet;

    /* Written under the communicator's lock. */
    uint64_t sent[MC_CHANNELS];
    _Atomic uint64_t consumed[MC_CHANNELS], eager_credit;
    uint64_t announced[MC_CHANNELS], eager_announced;
    uint64_t messages_sent, messages_received;
    uint64_t blocked[2]; /* the executor's pass in which a send, or a receive, had to wait */
    uint64_t arrivals_seen;
    int64_t gone_since, reported_at;
    mc_packet *report;
} mc_conn;

typedef struct mc_port {
    rt_list node;
    mc_worker *worker;
    uint64_t id;
    int rank, size;
    size_t window; /* of each channel of each connection, in bytes */
    mc_peer_infos addresses;

    _Atomic(mc_conn *) *conns; /* for each rank */
    int *peers;                /* those that have one */
    atomic_int peer_count;
    _Atomic size_t unsent_pieces, zero_copies, outgoing;
    int64_t cancel_due;

    /* Under the worker's lock. */
    unsigned references;
    mc_comm *comm;        /* NULL before it is attached, and once it is closed */
    mc_error early_fault; /* if it has a status */
    bool has_spread, has_finished;
    struct mc_peer_agreement *peer_state; /* for each rank, during a shrink */
    struct mc_final_state *final_state;
    mc_journal journal;
} mc_port;

/* From now on packets for (`id`, `rank`) are kept. */
mc_status mc_port_open(mc_worker *worker, uint64_t id, int rank, int size, mc_port **opened);

/* Takes over every rank's address, each a terminated text. Faults break `comm` from now on. */
void mc_port_attach(mc_port *port, mc_comm *comm, mc_peer_infos *addresses);

/* Tells its peers, and gives what is queued a moment to leave. No zero-copy packet may be
 * pending. */
void mc_port_close(mc_port *port);

/* The same for every port, from an exit handler. They stay usable. Needs no lock. */
void mc_ports_exit(mc_worker *worker, bool has_finished);

static inline const char *mc_port_address(const mc_port *port, int rank) {
    return port->addresses.data + port->addresses.offsets[rank];
}

/* NULL if there is none yet. */
static inline mc_conn *mc_port_find(const mc_port *port, int peer) {
    return atomic_load_explicit(&port->conns[peer], memory_order_acquire);
}

/* Opens one if need be. Out of memory, it breaks the communicator and gives NULL. */
mc_conn *mc_port_connect(mc_port *port, int peer);

/* After a fault: whether the transport has stopped using the callers' buffers. If a peer delays
 * that for long, its endpoint is aborted, which also breaks this process's other communicators with
 * that peer. */
bool mc_port_cancel(mc_port *port);

/* ---- Channels ---- */

/* A packet with a copy of `length` bytes of data; a longer one refers to `data` instead. NULL if
 * the channel has no credit. */
mc_packet *mc_conn_prepare(mc_conn *conn, mc_packet_kind channel, const void *data, size_t length);
void mc_conn_send(mc_conn *conn, mc_packet *packet);

/* Whether packets may be longer than MC_PACKET_INLINE yet: both ends must be connected. */
bool mc_conn_is_open(const mc_conn *conn);

/* The next packet that has wholly arrived, or NULL. It stays until consumed. */
mc_packet *mc_conn_next(mc_conn *conn, mc_packet_kind channel);
void mc_conn_consume(mc_conn *conn, mc_packet *packet);

void mc_conn_expect(mc_conn *conn, mc_recv_target target);

/* Announces `credit` for eager messages once `enough` has built up. */
void mc_conn_return_eager(mc_conn *conn, uint64_t credit, size_t enough);

/* ---- Slow paths ---- */

/* Asks for the peer's journal. Once that has come, mc_conn_collect_report makes it `report`. */
void mc_conn_query(mc_conn *conn);
void mc_conn_collect_report(mc_conn *conn);

/* A peer counts as gone only once nothing has arrived from it for this long: its last packets, or
 * the fault that made it leave, may arrive after its connection is seen to end. */
#define MC_GONE_AFTER_NS (300 * MC_MILLISECOND)
mc_presence mc_conn_presence(mc_conn *conn);

/* ---- For the worker, with its lock ---- */

/* Returns the packet if its data is still to be received, into its `data`. */
mc_packet *mc_port_arrive(mc_worker *worker, const mc_header *header, const char *data);
void mc_port_received(mc_packet *packet, bool is_whole);
void mc_port_sent(mc_packet *packet, bool has_left);

/* Breaks the communicator for a failure of this process, which this thread's last error describes.
 */
void mc_port_fail_here(mc_port *port, rt_status status);

/* ---- Shared by the files of this folder, with the worker's lock ---- */

mc_conn *mc_port_add_conn(mc_port *port, int peer, const char *address);
void mc_port_release(mc_port *port);
void mc_port_spread_locked(mc_port *port);
void mc_port_take_fault(mc_port *port, const mc_error *error);
void mc_conn_queue(mc_conn *conn, mc_packet *packet);

/* Returns the queued packet; out of memory, it is dropped with a warning. */
mc_packet *mc_conn_notify(mc_conn *conn, mc_packet_kind kind, const void *data, size_t length);

/* Short packets cost more than their length, so that their number is bounded too. */
static inline size_t mc_port_cost(const mc_port *port, uint32_t channel, size_t length) {
    return mc_max(length,
                  port->window / (channel == MC_PACKET_CELL ? 4 * MC_BUFFERED_MESSAGES : 32));
}

static inline rt_list *mc_port_bucket(mc_worker *worker, uint64_t id, int rank) {
    return &worker->ports[(id + (uint64_t)rank) % MC_PORT_BUCKETS];
}

#endif
