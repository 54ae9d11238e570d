#include "core/process.h"

#include "core/recorder.h"

#include <rt/drive.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A process that connects to itself waits for no peer, only for its own transport's thread. */
#define OWN_TIMEOUT_SECONDS 10.0

mc_status mc_process_open(mc_process *process) {
    rt_options options = {.size = sizeof options, .providers = RT_PROVIDER_SHM};
    rt_status status = rt_bind(&options, &process->transport);
    if (status == RT_OK)
        status = rt_segment_create(sizeof(mc_process_ctrl), &process->ctrl);
    if (status != RT_OK) {
        rt_close(process->transport);
        return mc_from_transport(status);
    }
    rt_keep_heartbeat(process->transport);
    process->opened_tick = mc_ticks();
    snprintf(process->contact.address, sizeof process->contact.address, "%s",
             rt_address(process->transport));
    process->contact.ctrl = rt_segment_id(process->ctrl);
    pthread_mutex_init(&process->lock, NULL);
    rt_list_init(&process->peers);
    mc_process_ctrl *ctrl = rt_segment_data(process->ctrl);
    mc_background_init(&process->background, &ctrl->futex);
    return MC_OK;
}

void mc_process_close(mc_process *process) {
    mc_background_stop(&process->background);
    rt_segment_close(process->ctrl);
    rt_close(process->transport);
    pthread_mutex_destroy(&process->lock);
}

static void close_peer(mc_peer *peer) {
    rt_segment_close(peer->ctrl);
    rt_disconnect(peer->endpoint);
    free(peer);
}

static bool is_same_process(const mc_contact *one, const mc_contact *other) {
    return one->ctrl == other->ctrl && strcmp(one->address, other->address) == 0;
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

mc_status mc_peer_acquire(mc_process *process, const mc_contact *contact, int64_t deadline,
                          mc_peer **peer) {
    *peer = find_or_add(process, contact, NULL);
    if (*peer)
        return MC_OK;
    mc_peer *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for a peer");
    fresh->process = process;
    fresh->contact = *contact;
    if (is_same_process(contact, &process->contact))
        deadline = mc_deadline_within_process(deadline);
    double seconds = (double)(deadline - rt_now()) / 1e9;
    rt_call call = {.size = sizeof call, .timeout = seconds > 1e-3 ? seconds : 1e-3};
    rt_status status = rt_connect(process->transport, contact->address, &call, &fresh->endpoint);
    if (status == RT_OK)
        status = rt_segment_open(fresh->endpoint, contact->ctrl, deadline, &fresh->ctrl);
    if (status == RT_OK)
        *peer = find_or_add(process, contact, fresh);
    mc_error cause;
    /* Access is denied only if the peer has withdrawn its control block, which it does at exit. */
    mc_error_recall(&cause,
                    mc_from_transport(status == RT_ACCESS_DENIED ? RT_PEER_FAILED : status));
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

rt_status mc_peer_open_segment(mc_peer *peer, uint64_t id, int64_t deadline, rt_segment **segment) {
    return rt_segment_open(peer->endpoint, id, deadline, segment);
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
