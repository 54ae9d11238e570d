/* One rank's end of a communicator on the network, with a connection to each peer that it has
 * communicated with. Functions need the communicator's lock, unless they say otherwise. */
#ifndef MC_PATHS_NET_PORT_H
#define MC_PATHS_NET_PORT_H

#include "core/fault.h"
#include "paths/net/directory.h"

/* The calls whose signatures a port remembers. A rank that only sends runs far ahead, since a
 * round trip lasts as long as hundreds of short calls. */
#define MC_LONG_HISTORY 2048

typedef enum mc_channel {
    MC_COLLECTIVES,
    MC_MESSAGES,
    MC_CHANNELS
} mc_channel;

/* A peer's journal, and when it came. */
typedef struct mc_report {
    int64_t arrived_at;
    mc_journal journal;
} mc_report;

/* The pieces of collectives in one direction, counted since the connection opened. */
typedef struct mc_piece_counts {
    uint64_t planned, begun;
} mc_piece_counts;

/* A port's connection to one peer rank. The transport gives all endpoints to a process one
 * connection of its own. */
typedef struct mc_conn {
    struct mc_port *port;
    int peer;
    rt_endpoint *endpoint;
    rt_channel *channels[MC_CHANNELS]; /* NULL once the port is cancelled */
    mc_piece_counts sends, receives;
    uint64_t arrivals_seen;
    int64_t gone_since;
    mc_report *report;

    /* Written under the worker's lock. */
    rt_endpoint *second_endpoint; /* for the fault, if this process has lost the first */
    mc_report *fresh_report;
    _Atomic uint64_t arrivals; /* of active messages */
    mc_fabric link;            /* that came with has_joined */
    atomic_bool has_address;   /* until then, its endpoint waits for a lookup */
    atomic_bool has_joined, has_left, has_finished;
} mc_conn;

typedef struct mc_port {
    rt_list node;
    mc_worker *worker;
    uint64_t id;
    int rank, size;
    size_t windows[MC_CHANNELS]; /* each connection's credit, in bytes */
    bool expects_rdma; /* the same on every rank; its creator sets it unless all are replicas */
    atomic_bool may_be_early; /* it is being created with no store, so peers may have no port yet */

    /* Written under the worker's lock. */
    _Atomic(mc_conn *) *conns; /* for each rank */
    int *peers;                /* those that have one */
    atomic_int peer_count;
    mc_comm *_Atomic comm; /* NULL before it is attached */
    mc_error early_fault;  /* if it has a status */
    bool has_spread, has_finished;
    struct mc_peer_agreement *peer_state; /* for each rank, during a shrink */
    struct mc_final_state *final_state;
    mc_directory directory;
    mc_journal journal;
    mc_signature long_history[MC_LONG_HISTORY];
} mc_port;

/* From now on messages for (`id`, `rank`) are kept. */
mc_status mc_port_open(mc_worker *worker, uint64_t id, int rank, int size, int replicas,
                       const char *secret, mc_port **opened);

/* Its directory has what it starts with by now. Faults break `comm` from now on. */
void mc_port_attach(mc_port *port, mc_comm *comm);

/* Tells its peers, gives that so long to leave, and frees it. */
#define MC_FLUSH_NS (500 * MC_MILLISECOND)
void mc_port_close(mc_port *port);

/* Tells every port's peers, from an exit handler. The ports stay usable. Needs no lock. */
void mc_ports_exit(mc_worker *worker, bool has_finished);

static inline bool mc_address_expects_rdma(const char *address) {
    return rt_address_offers(address, RT_PROVIDER_VERBS) ||
           !rt_address_offers(address, RT_PROVIDER_TCP);
}

/* NULL if there is none yet. */
static inline mc_conn *mc_port_find(const mc_port *port, int peer) {
    return atomic_load_explicit(&port->conns[peer], memory_order_acquire);
}

/* Opens one if need be. If it cannot, it breaks the communicator and gives NULL. */
mc_conn *mc_port_connect(mc_port *port, int peer);

/* As rt_endpoint_open. RT_PENDING, with no endpoint, while the address is being looked up. */
rt_status mc_port_open_endpoint(mc_port *port, int peer, rt_endpoint **endpoint);

/* Enters a collective in the journal. */
void mc_port_post(mc_port *port, uint64_t call, const mc_signature *signature);

/* After a fault: closes the channels, which frees their messages and gives every buffer back. */
void mc_port_cancel(mc_port *port);

/* Breaks the communicator if the transport has refused a call. Returns whether it accepted it. */
bool mc_port_accepts(mc_port *port, rt_status status);

/* With the worker's lock alone: takes in an active message. */
void mc_port_arrive(mc_port *port, const mc_active_header *header, const rt_message *message);

/* ---- Connections ---- */

static inline const rt_message *mc_conn_peek(const mc_conn *conn, mc_channel channel) {
    return conn->channels[channel] ? rt_channel_peek(conn->channels[channel]) : NULL;
}

/* Whether this much data should wait, since it is not yet known whether it will go by RDMA. */
static inline bool mc_conn_defers(const mc_conn *conn, size_t bytes) {
    return bytes > RT_RDMA_EAGER_BYTES && rt_endpoint_status(conn->endpoint) == RT_PENDING;
}

/* Whether it pays to look up the registration of this much data, which may pin it. */
static inline bool mc_moves_by_rdma(const rt_endpoint *endpoint, size_t bytes) {
    return bytes > RT_RDMA_EAGER_BYTES && rt_endpoint_has_rdma(endpoint);
}

/* Whether both ends are connected. */
bool mc_conn_is_open(const mc_conn *conn);

/* Sets has_joined at the peer's end. */
void mc_conn_tell_joined(mc_conn *conn, mc_fabric link);

/* Asks for the peer's journal. Once that has come, mc_conn_collect_report makes it `report`. */
void mc_conn_query(mc_conn *conn);
void mc_conn_collect_report(mc_conn *conn);

/* RT_OK, or why the peer is out of reach, as this thread's last error. A call whose send or receive
 * has failed goes on waiting, until mc_conn_presence says whom to blame. */
rt_status mc_conn_failure(const mc_conn *conn);

/* A peer counts as gone only once nothing has arrived from it for this long: the fault that made it
 * leave may arrive after its connection is seen to end. */
#define MC_GONE_AFTER_NS (300 * MC_MILLISECOND)
mc_presence mc_conn_presence(mc_conn *conn);

#endif
