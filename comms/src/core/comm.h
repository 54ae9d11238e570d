/* The core of a communicator: its ranks, its lock, its queues of requests and its fault state. The
 * paths and operations own the rest, which the core knows only as opaque pointers. */
#ifndef MC_CORE_COMM_H
#define MC_CORE_COMM_H

#include "core/journal.h"
#include "core/process.h"
#include "core/recorder.h"
#include "core/shared.h"
#include "leaves/config/config.h"
#include "leaves/topology/topology.h"

#include <rt/table.h>

/* The pending requests of one operation, in the order of their submission. */
typedef struct mc_queue {
    rt_list requests;
    const struct mc_request_ops *ops;
} mc_queue;

#define MC_MAX_QUEUES 4

/* A timing wheel of a queue's requests, keyed by the tick in which each is due. */
typedef struct mc_timers {
    rt_table by_tick;
    uint64_t tick; /* none is due in an earlier one */
} mc_timers;

/* How long calls have stalled, and for whom. */
typedef struct mc_waits {
    int64_t since;  /* when the stall was last accounted for; 0 if calls are not stalled */
    bool is_listed; /* `awaited` is filled in, which happens once a stall has lasted */
    int64_t total;
    int64_t *for_rank;
    bool *awaited; /* for each rank */
} mc_waits;

/* What the core needs of the network path. All zero if the ranks are on one host. */
typedef struct mc_network {
    rt_transport *transport;             /* a waiter drives it */
    _Atomic int64_t *busy_at;            /* when a communicator on it was last seen waiting */
    void (*spread_fault)(mc_comm *comm); /* needs no lock */
    void (*tick)(mc_comm *comm);         /* every MC_TICK_NS, while a call waits */
    unsigned yielding_rounds;            /* left, since a yield last let another thread run */
} mc_network;

/* The fields that a short blocking call reads come first. */
struct mc_comm {
    /* Guards all that changes, in every part. Never held during a sleep or a callback. */
    pthread_mutex_t lock;
    atomic_uint contenders; /* threads blocked on the lock; waiters yield to them */
    int rank, size;
    unsigned fork_generation;
    bool closing, closed;
    bool oversubscribed; /* this host's ranks outnumber their cores; the same on each of them */
    bool over_quota;     /* they outnumber the cores of a cgroup's quota that this rank is under */
    atomic_bool has_hooks;
    int local_rank, local_size;
    mc_shared *shared; /* NULL until this rank has its host's segment */
    const mc_kernels *kernels;

    struct mc_shm *shm;
    struct mc_port *port; /* NULL if all ranks are on one host */
    struct mc_coll *coll;
    struct mc_p2p *p2p;

    mc_queue queues[MC_MAX_QUEUES];
    rt_list callbacks;      /* requests whose callback is due */
    size_t asynchronous;    /* calls that have not completed */
    unsigned waiters;       /* threads that are driving its progress */
    unsigned users;         /* waiters, and threads in its callbacks: destroy waits for them */
    _Atomic double timeout; /* mc_comm_set_timeout takes no lock */
    int64_t next_tick;
    mc_recorder recorder;
    mc_waits waits;
    mc_network network;
    mc_journal *journal; /* where peers look to see what this rank is doing */

    struct mc_executor *executor;
    struct mc_diagnosis *diagnosis;
    struct mc_windows *windows;
    struct mc_attach_state *attach;
    struct mc_device *_Atomic device; /* NULL until it is attached */
    struct mc_observer *observer;
    mc_timers timers[MC_MAX_QUEUES];
    void (*on_wait)(void *context); /* of mc_comm_on_wait */
    void *on_wait_context;

    /* For the background thread. */
    bool registered, submitted;
    rt_list background_node;

    /* Requests and the background thread keep this struct alive, though not its resources. */
    atomic_uint references;
    mc_process *process;
    mc_peer **peers; /* for each local rank */
    uint64_t id;     /* random, and the same on every rank */
    mc_topology topology;
    char name[MC_MAX_NAME + 1];

    pthread_mutex_t fault_lock;
    const struct mc_fault_listener *fault_listener;
    mc_error error; /* a copy of the host's error, made when a request first needs it */
};

/* `comm` is zeroed, and the start of a heap block that the last mc_comm_release frees. */
void mc_comm_init(mc_comm *comm, const mc_config *config, mc_process *process);

/* Once `size` is known. */
mc_status mc_comm_open_recorder(mc_comm *comm);

/* Once `topology` is known. `shared` is in use from now on, even if this fails. */
mc_status mc_comm_open_shared(mc_comm *comm, mc_shared *shared);

/* Frees the core's resources, after every other part's. */
void mc_comm_close(mc_comm *comm);

static inline bool mc_is_local(const mc_comm *comm, int rank) {
    return comm->topology.host_of[rank] == comm->topology.host_of[comm->rank];
}

/* Adds every rank but this one; with only one rank, that one, so that somebody can be blamed. */
static inline void mc_add_other_ranks(const mc_comm *comm, mc_ranks *ranks) {
    for (int rank = 0; rank < comm->size; rank++)
        if (rank != comm->rank || comm->size == 1)
            mc_ranks_add(ranks, rank);
}

static inline void mc_comm_retain(mc_comm *comm) {
    atomic_fetch_add_explicit(&comm->references, 1, memory_order_relaxed);
}

void mc_comm_release(mc_comm *comm);

static inline void mc_comm_lock(mc_comm *comm) {
    if (pthread_mutex_trylock(&comm->lock) == 0)
        return;
    atomic_fetch_add_explicit(&comm->contenders, 1, memory_order_relaxed);
    pthread_mutex_lock(&comm->lock);
    atomic_fetch_sub_explicit(&comm->contenders, 1, memory_order_relaxed);
}

/* Sleeps with the lock released, so that another thread or a peer can make progress. */
void mc_comm_pause(mc_comm *comm, int64_t nanoseconds);

/* Refuses NULL, and a communicator inherited through fork(). */
void mc_comm_refuse(const mc_comm *comm, const char *function) __attribute__((cold));

static inline mc_status mc_comm_check(const mc_comm *comm, const char *function) {
    if (comm && comm->fork_generation == rt_fork_generation)
        return MC_OK;
    mc_comm_refuse(comm, function);
    return MC_INVALID_ARGUMENT;
}

#endif
