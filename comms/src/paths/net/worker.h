/* What a process's communicators share across hosts: one transport, whose active messages the
 * worker hands to the port that they name. That happens on whichever thread drives the transport:
 * one that waits for a call, or else the transport's own. */
#ifndef MC_PATHS_NET_WORKER_H
#define MC_PATHS_NET_WORKER_H

#include "leaves/util/error.h"

#include <rt/channel.h>
#include <rt/list.h>

#include <pthread.h>

typedef enum mc_active_kind {
    MC_ACTIVE_HELLO,       /* a connection's first, with the sender's address */
    MC_ACTIVE_EARLY_HELLO, /* the same, to a rank that may have yet to open its port */
    MC_ACTIVE_JOINED,      /* with an mc_fabric: see api/comm/direct.c */
    MC_ACTIVE_LOOKUP,      /* these three: see directory.c */
    MC_ACTIVE_ADDRESSES,
    MC_ACTIVE_NO_DIRECTORY,
    MC_ACTIVE_LEFT,     /* the sender has destroyed the communicator */
    MC_ACTIVE_FINISHED, /* the sender's process has called exit(0) */
    MC_ACTIVE_FAULT,    /* with an mc_error */
    MC_ACTIVE_QUERY,
    MC_ACTIVE_REPORT,   /* the answer, with an mc_journal */
    MC_ACTIVE_AGREEMENT /* see agreement.h */
} mc_active_kind;

typedef struct mc_active_header {
    uint64_t port; /* the communicator */
    int32_t from, to;
    uint64_t kind;
} mc_active_header;

#define MC_PORT_BUCKETS 64

typedef struct mc_worker {
    rt_transport *transport;
    _Atomic int64_t busy_at; /* when any of its communicators was last seen waiting */

    /* Guards what follows, and what ports share with active messages. Under it, call only those
     * functions of the transport that run no handler: those of <rt/channel.h>. */
    pthread_mutex_t lock;
    rt_list ports[MC_PORT_BUCKETS];
    rt_list final_states; /* of ranks that have been through a shrink */
    size_t final_state_count;
    int64_t quiet_until; /* after a warning of a message that could not leave */
} mc_worker;

/* `forced_provider` is an rt_provider, or 0 for the best that two peers share. */
mc_status mc_worker_open(int forced_provider, mc_worker **opened);
void mc_worker_close(mc_worker *worker);

static inline void mc_worker_lock(mc_worker *worker) {
    pthread_mutex_lock(&worker->lock);
}

static inline void mc_worker_unlock(mc_worker *worker) {
    pthread_mutex_unlock(&worker->lock);
}

/* Whether a call of the transport failed because of this process, and not its peer. */
static inline bool mc_is_own_failure(rt_status status) {
    return rt_is_shortage(status) || status == RT_NOT_SUPPORTED;
}

/* RT_OK also while it connects. An error becomes this thread's last. */
static inline rt_status mc_endpoint_failure(rt_endpoint *endpoint) {
    rt_status status = rt_endpoint_status(endpoint);
    return status == RT_PENDING ? RT_OK : status;
}

/* ---- With the lock ---- */

static inline rt_list *mc_worker_bucket(mc_worker *worker, uint64_t port, int rank) {
    return &worker->ports[(port + (uint64_t)rank) % MC_PORT_BUCKETS];
}

/* Warns of a failure that no call reports, with this thread's last error, unless it just has. */
void mc_worker_warn(mc_worker *worker, const char *what);

/* Sends an active message through `*endpoint`, which it opens if that is NULL. A failure draws a
 * warning, since no call may be there to report it: a shrink would only say that this rank was left
 * out. */
rt_status mc_worker_send(mc_worker *worker, rt_endpoint **endpoint, const char *address,
                         mc_active_header header, const void *data, size_t bytes);

/* Releases such an endpoint, which may be NULL. It warns too, since a send may fail after it has
 * returned. */
void mc_worker_release(mc_worker *worker, rt_endpoint **endpoint);

/* Answers an active message for which there is no port. */
void mc_worker_answer(mc_worker *worker, const char *address, const mc_active_header *question,
                      mc_active_kind kind, const void *data, size_t bytes);

#endif
