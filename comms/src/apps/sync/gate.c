#include "apps/sync/gate.h"

#include "leaves/util/grow.h"

#include <rt/discard.h>

#include <math.h>

static void answer(mc_gate *gate, const mc_lease *lease) {
    mc_answer made = {.ticket = lease->ticket,
                      .kind = MC_GRANTED,
                      .version = gate->held_version,
                      .snapshot = (uint64_t)gate->held,
                      .serial = ++gate->answers};
    if (!lease->is_granted) {
        made.kind = gate->has_failed                     ? MC_TRAINERS_FAILED
                    : gate->version < lease->min_version ? MC_NOT_PUBLISHED
                                                         : MC_QUEUED;
        made.version = gate->version;
    }
    made.seal = mc_seal_of(&made);
    gate->noticeboard->answers[lease->ticket % MC_ANSWERS] = made;
}

/* Returns whether any of those that remain is granted. */
static bool drop_silent(mc_gate *gate) {
    int64_t stale = rt_now() - MC_LEASE_NS;
    bool is_held = false;
    for (size_t i = gate->count; i-- > 0;) {
        if (gate->leases[i].heard_at < stale)
            gate->leases[i] = gate->leases[--gate->count];
        else
            is_held |= gate->leases[i].is_granted;
    }
    return is_held;
}

static void admit(mc_gate *gate) {
    if ((drop_silent(gate) && gate->held != gate->newest) || !gate->is_open)
        return;
    gate->held = gate->newest;
    gate->held_version = gate->version;
    for (size_t i = 0; i < gate->count; i++) {
        mc_lease *lease = &gate->leases[i];
        if (!lease->is_granted && lease->min_version <= gate->version) {
            lease->is_granted = true;
            answer(gate, lease);
        }
    }
}

static mc_lease *find_lease(const mc_gate *gate, uint64_t ticket) {
    for (size_t i = 0; i < gate->count; i++)
        if (gate->leases[i].ticket == ticket)
            return &gate->leases[i];
    return NULL;
}

/* Out of memory, a plea is dropped: the server will repeat it. */
static void hear(mc_gate *gate, const mc_plea *plea) {
    mc_lease *lease = find_lease(gate, plea->ticket);
    if (!lease && plea->kind == MC_PLEA_WANT &&
        mc_grow(&gate->leases, &gate->capacity, gate->count + 1, sizeof *lease)) {
        lease = &gate->leases[gate->count++];
        *lease = (mc_lease){.ticket = plea->ticket, .min_version = plea->min_version};
    }
    if (lease)
        lease->heard_at = plea->kind == MC_PLEA_DONE ? INT64_MIN : rt_now();
    admit(gate);
    lease = plea->kind == MC_PLEA_WANT ? find_lease(gate, plea->ticket) : NULL;
    if (lease)
        answer(gate, lease);
}

static rt_status await_plea(mc_gate *gate);

static void on_plea(void *context, rt_status status) {
    mc_gate *gate = context;
    if (status == RT_ABORTED)
        return;
    if (status == RT_OK && gate->arrival.bytes == sizeof gate->plea) {
        pthread_mutex_lock(&gate->lock);
        hear(gate, &gate->plea);
        pthread_mutex_unlock(&gate->lock);
    }
    status = status == RT_TRUNCATED ? rt_discard(gate->transport, &gate->arrival) : RT_OK;
    if (status == RT_OK)
        status = await_plea(gate);
    if (status != RT_OK && status != RT_ABORTED)
        rt_log(RT_LOG_ERROR, "servers can no longer ask for weights: %s", rt_last_error());
}

static rt_status await_plea(mc_gate *gate) {
    rt_call call = {.size = sizeof call, .timeout = INFINITY, .callback = on_plea, .context = gate};
    return rt_recv(gate->transport, NULL, (rt_view){&gate->plea, sizeof gate->plea, NULL}, &call,
                   &gate->arrival);
}

mc_status mc_gate_open(mc_gate *gate, rt_transport *transport, mc_noticeboard *noticeboard) {
    *gate = (mc_gate){.transport = transport, .noticeboard = noticeboard, .newest = 1};
    pthread_mutex_init(&gate->lock, NULL);
    return mc_from_transport(await_plea(gate));
}

void mc_gate_free(mc_gate *gate) {
    if (!gate->transport)
        return;
    pthread_mutex_destroy(&gate->lock);
    free(gate->leases);
}

int mc_gate_reserve(mc_gate *gate) {
    pthread_mutex_lock(&gate->lock);
    admit(gate); /* whoever waited for a lease that has just run out */
    int snapshot = 1 - (drop_silent(gate) ? gate->held : gate->newest);
    gate->is_open &= snapshot != gate->newest;
    pthread_mutex_unlock(&gate->lock);
    return snapshot;
}

void mc_gate_offer(mc_gate *gate, int snapshot, uint64_t version) {
    pthread_mutex_lock(&gate->lock);
    gate->newest = snapshot;
    gate->version = version;
    gate->is_open = true;
    admit(gate);
    pthread_mutex_unlock(&gate->lock);
}

void mc_gate_fail(mc_gate *gate, const mc_error *error) {
    pthread_mutex_lock(&gate->lock);
    if (!gate->has_failed)
        gate->noticeboard->error = *error;
    gate->has_failed = true;
    pthread_mutex_unlock(&gate->lock);
}
