#include "core/process.h"

#include "core/recorder.h"

#include <rt/channel.h>
#include <rt/drive.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A process that connects to itself waits for no peer, only for its own transport's thread. */
#define OWN_TIMEOUT_SECONDS 10.0

_Static_assert(sizeof(mc_process_ctrl) <= RT_AREA_BYTES, "it lies in the process's area");

mc_status mc_process_open(mc_process *process) {
    rt_options options = {.size = sizeof options, .providers = RT_PROVIDER_SHM};
    rt_status status = rt_bind(&options, &process->transport);
    void *area = NULL;
    if (status == RT_OK)
        status = rt_own_area(&area);
    if (status != RT_OK) {
        rt_close(process->transport);
        return mc_from_transport(status);
    }
    rt_keep_heartbeat(process->transport);
    process->opened_tick = mc_ticks();
    snprintf(process->contact.address, sizeof process->contact.address, "%s",
             rt_address(process->transport));
    process->ctrl = area;
    process->ctrl->open_id = process->contact.id = rt_id(process->transport);
    process->contact.process = rt_own_process_ref();
    pthread_mutex_init(&process->lock, NULL);
    rt_list_init(&process->peers);
    mc_background_init(&process->background, &process->ctrl->futex);
    return MC_OK;
}

void mc_process_close(mc_process *process) {
    mc_background_stop(&process->background);
    uint64_t own_id = process->contact.id; /* a successor may have opened already */
    atomic_compare_exchange_strong(&process->ctrl->open_id, &own_id, 0);
    rt_close(process->transport);
    pthread_mutex_destroy(&process->lock);
}

mc_process_ctrl *mc_peer_ctrl(const mc_peer *peer) {
    static mc_process_ctrl blank;
    void *area;
    return rt_peer_area(peer->endpoint, &area) == RT_OK ? area : &blank;
}

bool mc_peer_has_closed(const mc_peer *peer) {
    void *area;
    return peer->is_attached && rt_peer_area(peer->endpoint, &area) == RT_OK &&
           ((mc_process_ctrl *)area)->open_id != peer->contact.id;
}

static void close_peer(mc_peer *peer) {
    rt_disconnect(peer->endpoint);
    rt_disconnect(peer->last_asker);
    free(peer);
}

static bool is_same_process(const mc_contact *one, const mc_contact *other) {
    return one->id == other->id && strcmp(one->address, other->address) == 0;
}

/* Returns the known peer with this contact. If there is none, adds `fresh` unless it is NULL. */
static mc_peer *find_or_add(mc_process *process, const mc_contact *contact, mc_peer *fresh) {
    pthread_mutex_lock(&process->lock);
    mc_peer *found = NULL;
    for (rt_list *at = process->peers.next; at != &process->peers && !found; at = at->next) {
        mc_peer *peer = RT_CONTAINER(at, mc_peer, node);
        if (is_same_process(&peer->contact, contact) && rt_endpoint_status(peer->endpoint) == RT_OK)
            found = peer;
    }
    if (!found && fresh) {
        rt_list_append(&process->peers, &fresh->node);
        found = fresh;
    }
    if (found)
        found->references++;
    pthread_mutex_unlock(&process->lock);
    return found;
}

int64_t mc_deadline_within_process(int64_t deadline) {
    int64_t least = rt_deadline(OWN_TIMEOUT_SECONDS);
    return deadline > least ? deadline : least;
}

static bool attach(mc_peer *peer) {
    const mc_contact *contact = &peer->contact;
    const mc_process *process = peer->process;
    peer->is_attached = rt_may_attach(&process->contact.process, &contact->process) &&
                        rt_attach(process->transport, contact->address, &contact->process,
                                  &peer->endpoint) == RT_OK;
    return peer->is_attached;
}

static rt_status connect_to(mc_peer *peer, int64_t deadline) {
    const mc_contact *contact = &peer->contact;
    const mc_process *process = peer->process;
    if (is_same_process(contact, &process->contact))
        deadline = mc_deadline_within_process(deadline);
    double seconds = (double)(deadline - rt_now()) / 1e9;
    rt_call call = {.size = sizeof call, .timeout = seconds > 1e-3 ? seconds : 1e-3};
    rt_status status = rt_connect(process->transport, contact->address, &call, &peer->endpoint);
    void *area;
    return status == RT_OK ? rt_peer_area(peer->endpoint, &area) : status;
}

mc_status mc_peer_acquire(mc_process *process, const mc_contact *contact, int ranks,
                          int64_t deadline, mc_peer **peer) {
    *peer = find_or_add(process, contact, NULL);
    if (*peer)
        return MC_OK;
    mc_peer *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for a peer");
    fresh->process = process;
    fresh->contact = *contact;
    rt_status status =
        ranks > MC_MAX_CONNECTED_RANKS && attach(fresh) ? RT_OK : connect_to(fresh, deadline);
    if (status == RT_OK)
        *peer = find_or_add(process, contact, fresh);
    mc_error cause;
    mc_error_recall(&cause, mc_from_transport(status));
    if (*peer != fresh)
        close_peer(fresh);
    return status == RT_OK ? MC_OK : mc_raise(&cause);
}

mc_peer *mc_peer_share(mc_peer *peer) {
    pthread_mutex_lock(&peer->process->lock);
    peer->references++;
    pthread_mutex_unlock(&peer->process->lock);
    return peer;
}

static void wake_asker(void *peer) {
    mc_futex_signal(&((mc_peer *)peer)->asker_events);
}

rt_status mc_peer_open_segment(mc_peer *peer, uint64_t id, int64_t deadline, rt_segment **segment) {
    if (!peer->is_attached)
        return rt_segment_open(peer->endpoint, id, deadline, segment);
    rt_endpoint *asker;
    rt_status status =
        rt_endpoint_open(peer->process->transport, peer->contact.address, wake_asker, peer, &asker);
    if (status != RT_OK)
        return status;
    for (uint32_t ticket = peer->asker_events;
         (status = rt_endpoint_status(asker)) == RT_PENDING && rt_now() < deadline;
         ticket = peer->asker_events)
        rt_futex_wait(&peer->asker_events, ticket, deadline);
    if (status == RT_PENDING)
        status = rt_fail(RT_TIMEOUT, "process %d does not answer", peer->contact.process.pid);
    if (status == RT_OK)
        status = rt_segment_open(asker, id, deadline, segment);
    rt_endpoint_release(atomic_exchange(&peer->last_asker, asker));
    return status;
}

void mc_peer_release(mc_peer *peer) {
    if (!peer)
        return;
    pthread_mutex_lock(&peer->process->lock);
    bool last = --peer->references == 0;
    if (last)
        rt_list_remove(&peer->node);
    pthread_mutex_unlock(&peer->process->lock);
    if (last)
        close_peer(peer);
}
