/* A communicator: one rank's board and port, and the calls that are pending on it. */
#ifndef MC_API_COMM_COMM_H
#define MC_API_COMM_COMM_H

#include "api/trace/observer.h"
#include "ops/p2p/mail.h"
#include "paths/net/executor.h"

typedef struct mc_device mc_device;

/* What the slow path remembers between two looks at a call that does not finish. */
typedef struct mc_audit {
    uint64_t call;
    int64_t since;        /* when it first saw that call waiting */
    int64_t next_query;   /* of peers on other hosts */
    int64_t verdict_due;  /* once ranks are known to disagree: when to stop awaiting the rest */
    int64_t roll_call;    /* once a deadline has passed: when all ranks were asked where they are */
    int64_t next_inquiry; /* the same for messages: when to ask again those who hold them up */
    int gone;             /* ranks known to be gone during that call, */
    int64_t gone_at;      /* and when the last of them was found so */
} mc_audit;

typedef enum mc_shrink_state {
    MC_SHRINK_NOT_YET,
    MC_SHRINK_BEGUN,
    MC_SHRINK_ABORTED
} mc_shrink_state;

struct mc_comm {
    /* Guards all that changes below. It is never held while a thread sleeps or runs a callback. */
    pthread_mutex_t lock;
    atomic_uint contenders; /* threads that want the lock, to which waiters give way */
    int rank, size;
    unsigned fork_generation;
    double timeout;
    uint64_t next_call;
    rt_list collectives; /* in order; only the first is under way */
    rt_list batches;     /* of messages */
    rt_list transfers;   /* puts, gets, and the signals that wait for them */
    rt_list callbacks;   /* requests whose callback is due */
    size_t asynchronous; /* calls that have not completed */
    unsigned waiters;    /* threads that are driving its progress */
    unsigned visitors;   /* those, and threads in its callbacks: destroy waits for them */
    int64_t next_tick;
    bool closing, closed;
    mc_audit audit;
    rt_list windows;
    int windows_made;
    struct mc_attribute *_Atomic attributes;
    uint64_t transfer_pass;
    mc_observer observer;
    rt_list allocation_node; /* under the lock of allocation.c */

    /* For the background thread. */
    bool enlisted, submitted;
    rt_list background_node;

    /* Requests and the background thread keep this struct alive, though not its resources. */
    atomic_uint references;
    mc_context *context;
    uint64_t id;       /* random, and the same on every rank */
    int *parent_ranks; /* for each rank, if it has a parent */
    _Atomic mc_shrink_state shrink;
    mc_topology topology;
    mc_host host;
    mc_port *port; /* NULL if all ranks are on one host */
    mc_executor executor;
    int forced_provider;
    mc_mail mail;
    mc_error error; /* the board's, copied once a request needs it */

    mc_device *_Atomic device; /* NULL until it is attached */
    pthread_mutex_t attach_lock;
    bool wants_reproducible; /* as its parent is */
    rt_list device_calls;    /* those that wait only for their streams */
};

static inline bool mc_is_local(const mc_comm *comm, int rank) {
    return comm->topology.host_of[rank] == comm->topology.host_of[comm->rank];
}

/* In the form that a wait takes, to learn when to give up. */
static inline bool mc_comm_is_broken(const void *comm) {
    return mc_host_broken(&((const mc_comm *)comm)->host);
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

/* Returns the error of a broken communicator to the program. No lock is held. */
mc_status mc_comm_raise(mc_comm *comm) __attribute__((cold));

/* This rank cannot make a collective that its peers will make, for the reason in this thread's last
 * error. That breaks the communicator, lest its next call be taken for this one. */
mc_status mc_comm_drop_out(mc_comm *comm, mc_status status, const char *function);

/* The same for a failure that would leave it intact, but that peers cannot go on after. The error
 * stays as it is, with its culprits; one with none blames this rank. */
mc_status mc_comm_give_up(mc_comm *comm, mc_status status, const char *function);

/* Breaks it with `"dp" was aborted by rank 1`, followed by `how` and `reason`. */
void mc_comm_abort_with(mc_comm *comm, const char *how, const char *reason);

/* Refuses NULL, and a communicator inherited through fork(). */
void mc_comm_refuse(const mc_comm *comm, const char *function) __attribute__((cold));

static inline mc_status mc_comm_check(const mc_comm *comm, const char *function) {
    if (comm && comm->fork_generation == rt_fork_generation)
        return MC_OK;
    mc_comm_refuse(comm, function);
    return MC_INVALID_ARGUMENT;
}

#endif
