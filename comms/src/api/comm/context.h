/* What the communicators of a process share: one transport, one connection to each peer process,
 * and the thread that finishes asynchronous calls. It lives as long as any communicator does. */
#ifndef MC_API_COMM_CONTEXT_H
#define MC_API_COMM_CONTEXT_H

#include "api/trace/watcher.h"
#include "core/background.h"

#include <rt/host.h>
#include <rt/list.h>

/* What a process shows to every peer on its host. */
typedef struct mc_doorbell {
    _Atomic uint32_t bell;      /* its background thread sleeps on this */
    _Atomic int64_t waiting_at; /* when any of its threads was last seen waiting in a call */
    atomic_bool has_finished;   /* it has called exit(0) */
} mc_doorbell;

/* All that another process needs in order to reach this one. */
typedef struct mc_contact {
    uint64_t doorbell; /* the segment that holds its mc_doorbell */
    char address[RT_MAX_ADDRESS];
} mc_contact;

typedef struct mc_peer {
    rt_list node;
    unsigned references;
    mc_contact contact;
    rt_endpoint *endpoint;
    rt_segment *doorbell;
} mc_peer;

static inline mc_doorbell *mc_peer_doorbell(const mc_peer *peer) {
    return rt_segment_data(peer->doorbell);
}

typedef struct mc_context {
    unsigned references;
    rt_transport *transport;
    rt_segment *doorbell;
    mc_contact contact;
    rt_list peers;
    mc_background background;
    mc_watcher watcher;
    bool checks_nan;
    uint64_t opened_tick; /* tells processes apart in dumps, where containers repeat their pids */
    struct mc_switchboard *switchboards[RT_PROVIDER_UCX + 1]; /* by forced provider, once needed */
} mc_context;

mc_status mc_context_acquire(mc_context **context);
void mc_context_release(mc_context *context);

/* The connections to other hosts: over one provider, or with 0 the best. A job on one host never
 * asks, and so never listens on the network. */
mc_status mc_context_switchboard(mc_context *context, int provider,
                                 struct mc_switchboard **switchboard);

/* For a step that needs only this process's threads, which a short timeout must not fail. */
int64_t mc_deadline_within_process(int64_t deadline);

/* Connects, unless this process is connected to that one already. */
mc_status mc_peer_acquire(mc_context *context, const mc_contact *contact, int64_t deadline,
                          mc_peer **peer);
mc_peer *mc_peer_share(mc_peer *peer);

/* NULL is fine. */
void mc_peer_release(mc_peer *peer);

#endif
