/* What a process's communicators share on its host: a shared-memory transport, one connection to
 * each peer process, and the thread that finishes asynchronous calls. */
#ifndef MC_CORE_PROCESS_H
#define MC_CORE_PROCESS_H

#include "core/background.h"

#include <rt/host.h>
#include <rt/list.h>

/* What a process shows to every peer on its host. */
typedef struct mc_process_ctrl {
    _Atomic uint32_t futex;     /* its background thread sleeps on this */
    _Atomic uint32_t offers;    /* changes when it has made a segment that peers may be awaiting */
    _Atomic int64_t waiting_at; /* when any of its threads was last seen waiting in a call */
    atomic_bool has_finished;   /* it has called exit(0) */
    _Atomic uint64_t open_id;   /* the rt_id of its transport; 0 while it has no communicator */
} mc_process_ctrl;

/* All that another process needs in order to reach this one. */
typedef struct mc_contact {
    uint64_t id; /* of its transport */
    rt_process_ref process;
    char address[80]; /* of a transport that has only shm */
} mc_contact;

typedef struct mc_peer {
    rt_list node;
    struct mc_process *process;
    unsigned references;
    mc_contact contact;
    rt_endpoint *endpoint;

    /* An attached `endpoint` has no socket, so asking for a segment takes a second one. */
    bool is_attached;
    rt_endpoint *_Atomic last_asker; /* keeps that connection open for the next question */
    _Atomic uint32_t asker_events;
} mc_peer;

/* An attached peer's is mapped on first use. If that fails, this gives a blank one: the peer then
 * looks idle, and its background thread wakes only by the clock. */
mc_process_ctrl *mc_peer_ctrl(const mc_peer *peer);

/* Whether it has destroyed all its communicators, which an attached endpoint does not show. */
bool mc_peer_has_closed(const mc_peer *peer);

typedef enum mc_presence {
    MC_PRESENT,
    MC_LEFT,
    MC_DIED
} mc_presence;

typedef struct mc_process {
    rt_transport *transport;
    mc_process_ctrl *ctrl;
    mc_contact contact;
    pthread_mutex_t lock; /* guards `peers` and their reference counts; never held in a wait */
    rt_list peers;
    mc_background background;
    uint64_t opened_tick; /* tells processes apart in dumps, where containers repeat their pids */
} mc_process;

/* `process` must be zeroed. After a failure it needs no closing. */
mc_status mc_process_open(mc_process *process);
void mc_process_close(mc_process *process);

/* Extends a deadline for a step that involves only this process's threads, so that a short timeout
 * cannot fail it. */
int64_t mc_deadline_within_process(int64_t deadline);

/* A socket costs each pair of processes four descriptors and several context switches. On a host
 * with more ranks than this, they attach instead where they can. */
#define MC_MAX_CONNECTED_RANKS 16

/* Connects, unless this process is connected to that one already. `ranks` is the host's count. */
mc_status mc_peer_acquire(mc_process *process, const mc_contact *contact, int ranks,
                          int64_t deadline, mc_peer **peer);
mc_peer *mc_peer_share(mc_peer *peer);

/* As rt_segment_open. */
rt_status mc_peer_open_segment(mc_peer *peer, uint64_t id, int64_t deadline, rt_segment **segment);

/* NULL is fine. */
void mc_peer_release(mc_peer *peer);

#endif
