#include "apps/sync/leases.h"

#include "leaves/util/grow.h"

#include <rt/discard.h>

#include <math.h>

static void reply(mc_lease_manager *manager, const mc_lease *lease) {
    mc_lease_reply made = {.ticket = lease->ticket,
                           .kind = MC_GRANTED,
                           .version = manager->held_version,
                           .snapshot = (uint64_t)manager->held,
                           .serial = ++manager->replies};
    if (!lease->is_granted) {
        made.kind = manager->has_failed                     ? MC_TRAINERS_FAILED
                    : manager->version < lease->min_version ? MC_NOT_PUBLISHED
                                                            : MC_QUEUED;
        made.version = manager->version;
    }
    made.checksum = mc_reply_checksum(&made);
    manager->status_region->replies[lease->ticket % MC_REPLY_SLOTS] = made;
}

/* Returns whether any of those that remain is granted. */
static bool drop_expired(mc_lease_manager *manager) {
    int64_t stale = rt_now() - MC_LEASE_NS;
    bool is_held = false;
    for (size_t i = manager->count; i-- > 0;) {
        if (manager->leases[i].renewed_at < stale)
            manager->leases[i] = manager->leases[--manager->count];
        else
            is_held |= manager->leases[i].is_granted;
    }
    return is_held;
}

static void admit(mc_lease_manager *manager) {
    if ((drop_expired(manager) && manager->held != manager->newest) || !manager->is_open)
        return;
    manager->held = manager->newest;
    manager->held_version = manager->version;
    for (size_t i = 0; i < manager->count; i++) {
        mc_lease *lease = &manager->leases[i];
        if (!lease->is_granted && lease->min_version <= manager->version) {
            lease->is_granted = true;
            reply(manager, lease);
        }
    }
}

static mc_lease *find_lease(const mc_lease_manager *manager, uint64_t ticket) {
    for (size_t i = 0; i < manager->count; i++)
        if (manager->leases[i].ticket == ticket)
            return &manager->leases[i];
    return NULL;
}

/* Out of memory, a request is dropped: the server will repeat it. */
static void serve(mc_lease_manager *manager, const mc_lease_request *request) {
    mc_lease *lease = find_lease(manager, request->ticket);
    if (!lease && request->kind == MC_LEASE_ACQUIRE &&
        mc_grow(&manager->leases, &manager->capacity, manager->count + 1, sizeof *lease)) {
        lease = &manager->leases[manager->count++];
        *lease = (mc_lease){.ticket = request->ticket, .min_version = request->min_version};
    }
    if (request->wants_deltas)
        manager->deltas_wanted = MC_MAX_DELTAS;
    if (lease)
        lease->renewed_at = request->kind == MC_LEASE_RELEASE ? INT64_MIN : rt_now();
    admit(manager);
    lease = request->kind == MC_LEASE_ACQUIRE ? find_lease(manager, request->ticket) : NULL;
    if (lease)
        reply(manager, lease);
}

static rt_status await_request(mc_lease_manager *manager);

static void on_request(void *context, rt_status status) {
    mc_lease_manager *manager = context;
    if (status == RT_ABORTED)
        return;
    if (status == RT_OK && manager->arrival.bytes == sizeof manager->request) {
        pthread_mutex_lock(&manager->lock);
        serve(manager, &manager->request);
        pthread_mutex_unlock(&manager->lock);
    }
    if (status == RT_TRUNCATED)
        rt_discard(manager->transport, &manager->arrival);
    status = await_request(manager);
    if (status != RT_OK && status != RT_ABORTED)
        rt_log(RT_LOG_ERROR, "servers can no longer ask for weights: %s", rt_last_error());
}

static rt_status await_request(mc_lease_manager *manager) {
    rt_call call = {
        .size = sizeof call, .timeout = INFINITY, .callback = on_request, .context = manager};
    return rt_recv(manager->transport, NULL,
                   (rt_view){&manager->request, sizeof manager->request, NULL}, &call,
                   &manager->arrival);
}

mc_status mc_leases_open(mc_lease_manager *manager, rt_transport *transport,
                         mc_status_region *status_region) {
    *manager =
        (mc_lease_manager){.transport = transport, .status_region = status_region, .newest = 1};
    pthread_mutex_init(&manager->lock, NULL);
    return mc_from_transport(await_request(manager));
}

void mc_leases_free(mc_lease_manager *manager) {
    if (!manager->transport)
        return;
    pthread_mutex_destroy(&manager->lock);
    free(manager->leases);
}

int mc_leases_reserve(mc_lease_manager *manager, bool *wants_delta) {
    pthread_mutex_lock(&manager->lock);
    *wants_delta = manager->deltas_wanted > 0;
    manager->deltas_wanted -= *wants_delta;
    admit(manager); /* whoever waited for a lease that has just run out */
    /* To find a delta, the newest is read anyway, and writing over it saves a third of the traffic
     * to memory. */
    int snapshot = drop_expired(manager) ? 1 - manager->held
                   : *wants_delta        ? manager->newest
                                         : 1 - manager->newest;
    manager->is_open &= snapshot != manager->newest;
    pthread_mutex_unlock(&manager->lock);
    return snapshot;
}

void mc_leases_offer(mc_lease_manager *manager, int snapshot, uint64_t version) {
    pthread_mutex_lock(&manager->lock);
    manager->newest = snapshot;
    manager->version = version;
    manager->is_open = true;
    admit(manager);
    pthread_mutex_unlock(&manager->lock);
}

void mc_leases_fail(mc_lease_manager *manager, const mc_error *error) {
    pthread_mutex_lock(&manager->lock);
    if (!manager->has_failed)
        manager->status_region->error = *error;
    manager->has_failed = true;
    pthread_mutex_unlock(&manager->lock);
}
