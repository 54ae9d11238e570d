#include "context.h"

#include "core/recorder.h"
#include "leaves/util/error.h"
#include "paths/net/port.h"

#include <rt/drive.h>
#include <rt/fork.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A process that connects to itself waits for no peer, only for its own transport's thread. */
#define OWN_TIMEOUT_SECONDS 10.0

/* Guards `current`, its peers, and all reference counts. Never held while waiting for a peer. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static mc_context *current;

static void reset_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    current = NULL;
}

RT_ON_FORK(reset_in_child)

/* A program need not destroy its communicators. If it succeeds, peers must not take it for dead. */
static void take_leave(int status, void *unused) {
    (void)unused;
    if (!rt_lock_at_exit(&lock))
        return;
    if (current)
        ((mc_doorbell *)rt_segment_data(current->doorbell))->has_finished = status == 0;
    for (int provider = 0; current && provider <= RT_PROVIDER_UCX; provider++)
        if (current->switchboards[provider])
            mc_ports_exit(current->switchboards[provider], status == 0);
    pthread_mutex_unlock(&lock);
}

static void watch_process(void) {
    on_exit(take_leave, NULL);
}

static mc_status open_context(mc_context **opened) {
    mc_context *context = calloc(1, sizeof *context);
    if (!context)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for the process's context");
    rt_options options = {.size = sizeof options, .providers = RT_PROVIDER_SHM};
    rt_settings settings;
    rt_status status = rt_settings_load(&settings);
    if (status == RT_OK)
        status = rt_bind(&options, &context->transport);
    if (status == RT_OK)
        status = rt_segment_create(sizeof(mc_doorbell), &context->doorbell);
    mc_status result = status == RT_OK ? mc_watcher_start(&context->watcher, &settings)
                                       : mc_from_transport(status);
    if (result != MC_OK) {
        rt_segment_close(context->doorbell);
        rt_close(context->transport);
        free(context);
        return result;
    }
    rt_keep_heartbeat(context->transport);
    context->checks_nan = settings.check_nan == RT_SWITCH_ON;
    context->opened_tick = mc_ticks();
    snprintf(context->contact.address, RT_MAX_ADDRESS, "%s", rt_address(context->transport));
    context->contact.doorbell = rt_segment_id(context->doorbell);
    rt_list_init(&context->peers);
    mc_doorbell *doorbell = rt_segment_data(context->doorbell);
    mc_background_init(&context->background, &doorbell->bell);
    *opened = context;
    return MC_OK;
}

mc_status mc_context_acquire(mc_context **context) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_process);
    pthread_mutex_lock(&lock);
    mc_status status = current ? MC_OK : open_context(&current);
    if (current) {
        current->references++;
        *context = current;
    }
    pthread_mutex_unlock(&lock);
    return status;
}

void mc_context_release(mc_context *context) {
    pthread_mutex_lock(&lock);
    bool last = --context->references == 0;
    if (last)
        current = NULL;
    pthread_mutex_unlock(&lock);
    if (!last)
        return;
    mc_watcher_stop(&context->watcher);
    mc_background_stop(&context->background);
    for (int provider = 0; provider <= RT_PROVIDER_UCX; provider++)
        if (context->switchboards[provider])
            mc_switchboard_close(context->switchboards[provider]);
    rt_segment_close(context->doorbell);
    rt_close(context->transport);
    free(context);
}

mc_status mc_context_switchboard(mc_context *context, int provider, mc_switchboard **switchboard) {
    pthread_mutex_lock(&lock);
    mc_switchboard **kept = &context->switchboards[provider];
    mc_status status = *kept ? MC_OK : mc_switchboard_open(provider, kept);
    *switchboard = *kept;
    pthread_mutex_unlock(&lock);
    return status;
}

static void close_peer(mc_peer *peer) {
    rt_segment_close(peer->doorbell);
    rt_disconnect(peer->endpoint);
    free(peer);
}

static bool is_same_process(const mc_contact *one, const mc_contact *other) {
    return one->doorbell == other->doorbell && strcmp(one->address, other->address) == 0;
}

/* Returns the known peer with this contact; otherwise `fresh`, if any, becomes it. */
static mc_peer *find_or_add(mc_context *context, const mc_contact *contact, mc_peer *fresh) {
    pthread_mutex_lock(&lock);
    mc_peer *found = NULL;
    for (rt_list *at = context->peers.next; at != &context->peers && !found; at = at->next) {
        mc_peer *peer = RT_CONTAINER(at, mc_peer, node);
        if (is_same_process(&peer->contact, contact) && rt_endpoint_status(peer->endpoint) == RT_OK)
            found = peer;
    }
    if (!found && fresh) {
        rt_list_append(&context->peers, &fresh->node);
        found = fresh;
    }
    if (found)
        found->references++;
    pthread_mutex_unlock(&lock);
    return found;
}

int64_t mc_deadline_within_process(int64_t deadline) {
    int64_t least = rt_deadline(OWN_TIMEOUT_SECONDS);
    return deadline > least ? deadline : least;
}

mc_status mc_peer_acquire(mc_context *context, const mc_contact *contact, int64_t deadline,
                          mc_peer **peer) {
    *peer = find_or_add(context, contact, NULL);
    if (*peer)
        return MC_OK;
    mc_peer *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for a peer");
    fresh->contact = *contact;
    if (is_same_process(contact, &context->contact))
        deadline = mc_deadline_within_process(deadline);
    double seconds = (double)(deadline - rt_now()) / 1e9;
    rt_call call = {.size = sizeof call, .timeout = seconds > 1e-3 ? seconds : 1e-3};
    rt_status status = rt_connect(context->transport, contact->address, &call, &fresh->endpoint);
    if (status == RT_OK)
        status = rt_segment_open(fresh->endpoint, contact->doorbell, deadline, &fresh->doorbell);
    if (status == RT_OK)
        *peer = find_or_add(context, contact, fresh);
    mc_error cause;
    /* A process withdraws its doorbell only as it leaves. */
    mc_error_recall(&cause,
                    mc_from_transport(status == RT_ACCESS_DENIED ? RT_PEER_FAILED : status));
    if (*peer != fresh)
        close_peer(fresh);
    return status == RT_OK ? MC_OK : mc_raise(&cause);
}

mc_peer *mc_peer_share(mc_peer *peer) {
    pthread_mutex_lock(&lock);
    peer->references++;
    pthread_mutex_unlock(&lock);
    return peer;
}

void mc_peer_release(mc_peer *peer) {
    if (!peer)
        return;
    pthread_mutex_lock(&lock);
    bool last = --peer->references == 0;
    if (last)
        rt_list_remove(&peer->node);
    pthread_mutex_unlock(&lock);
    if (last)
        close_peer(peer);
}
