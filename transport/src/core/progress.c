/* Who drives a transport: a thread that waits, while things move; otherwise the service thread. */
#include "core/messages.h"

#include <rt/drive.h>

#include <sched.h>

#define SPIN_NS 2000   /* after this long without progress, yield to the peer */
#define YIELD_NS 50000 /* and after this long, sleeping is cheaper */
#define ROUNDS_BEFORE_HANDOVER 4

void rt_lock(rt_transport *transport) {
    if (pthread_mutex_trylock(&transport->lock) == 0)
        return;
    atomic_fetch_add_explicit(&transport->contenders, 1, memory_order_relaxed);
    pthread_mutex_lock(&transport->lock);
    atomic_fetch_sub_explicit(&transport->contenders, 1, memory_order_relaxed);
}

void rt_connection_schedule(rt_connection *connection) {
    if (!connection->has_ended)
        rt_list_move(&connection->busy_node, &connection->transport->busy);
}

void rt_schedule_next_poll(rt_connection *connection, bool must_poll) {
    rt_transport *transport = connection->transport;
    if (must_poll || rt_list_empty(&connection->busy_node))
        rt_list_move(&connection->busy_node, &transport->busy_at_next_poll);
    transport->must_poll |= must_poll;
}

static bool take_turns(rt_transport *transport) {
    bool moved = false;
    while (!rt_list_empty(&transport->busy))
        moved |= rt_connection_take_turn(
            RT_CONTAINER(rt_list_take_first(&transport->busy), rt_connection, busy_node));
    return moved;
}

bool rt_settle(rt_transport *transport) {
    bool moved = false;
    do {
        moved |= take_turns(transport);
        if (transport->matcher.has_orphans)
            rt_match_fail_orphans(transport);
        if (!rt_list_empty(&transport->released_endpoints))
            rt_endpoints_reap(transport);
    } while (!rt_list_empty(&transport->busy));
    return moved;
}

bool rt_poll(rt_transport *transport) {
    transport->must_poll = false;
    RT_EACH(node, &transport->busy_at_next_poll) {
        rt_list_move(node, &transport->busy);
    }
    /* What is ready leaves first, so that the peer works on it while we look for input. */
    bool moved = take_turns(transport);
    for (size_t i = 0; i < transport->path_count && !transport->closed; i++)
        moved |= transport->paths[i].provider->poll(transport->paths[i].listener);
    return rt_settle(transport) || moved;
}

static bool arm(rt_transport *transport) {
    bool idle = !transport->must_poll;
    for (size_t i = 0; i < transport->path_count && !transport->closed; i++)
        idle &= transport->paths[i].provider->arm(transport->paths[i].listener);
    return idle && rt_list_empty(&transport->busy);
}

bool rt_transport_awaits_input(const rt_transport *transport) {
    return transport->handler || !rt_list_empty(&transport->pending);
}

static void prepare_to_unlock(rt_transport *transport) {
    rt_settle(transport);
    for (int round = 0; transport->pollers == 0 && !arm(transport); round++) {
        if (round == ROUNDS_BEFORE_HANDOVER) {
            rt_settle(transport);
            rt_events_kick(transport);
            break;
        }
        rt_poll(transport);
    }
}

void rt_unlock(rt_transport *transport) {
    prepare_to_unlock(transport);
    bool has_callbacks = !rt_list_empty(&transport->callbacks);
    if (has_callbacks)
        rt_callbacks_claim(&transport->callbacks);
    bool handles = transport->handler && rt_handler_is_due(transport);
    transport->is_handling |= handles;
    pthread_mutex_unlock(&transport->lock);
    if (handles)
        rt_handler_run(transport);
    if (has_callbacks)
        rt_callbacks_run();
}

void rt_unlock_quietly(rt_transport *transport) {
    prepare_to_unlock(transport);
    if (transport->pollers == 0 && (!rt_list_empty(&transport->callbacks) ||
                                    (transport->handler && rt_handler_is_due(transport))))
        rt_events_kick(transport);
    pthread_mutex_unlock(&transport->lock);
}

rt_status rt_progress(rt_transport *transport) {
    rt_status status = rt_transport_check(transport, "rt_progress");
    if (status != RT_OK)
        return status;
    if (atomic_load_explicit(&transport->contenders, memory_order_relaxed) > 0 ||
        pthread_mutex_trylock(&transport->lock) != 0)
        return RT_PENDING;
    bool moved = rt_poll(transport);
    rt_unlock(transport);
    return moved ? RT_OK : RT_PENDING;
}

void rt_drive_begin(rt_transport *transport) {
    rt_lock(transport);
    transport->pollers++;
    pthread_mutex_unlock(&transport->lock);
}

void rt_drive_end(rt_transport *transport, bool will_sleep) {
    rt_lock(transport);
    transport->pollers--;
    atomic_fetch_add_explicit(&transport->sleepers, will_sleep, memory_order_relaxed);
    rt_unlock(transport);
    atomic_fetch_sub_explicit(&transport->sleepers, will_sleep, memory_order_relaxed);
}

/* The lock is held on entry and on return. */
static void drive(rt_request *request, int64_t until) {
    rt_transport *transport = request->transport;
    transport->pollers++;
    rt_unlock(transport);
    for (int64_t last_motion = rt_now();;) {
        bool moved = rt_progress(transport) == RT_OK;
        if (rt_request_done(request))
            break;
        int64_t now = rt_now();
        if (moved)
            last_motion = now;
        if (now >= until || now - last_motion > YIELD_NS)
            break;
        if (now - last_motion > SPIN_NS)
            sched_yield();
        else
            rt_relax();
    }
    rt_lock(transport);
    transport->pollers--;
}

bool rt_transport_has_pollers(const rt_transport *transport) {
    return transport->pollers > 0;
}

bool rt_transport_has_sleepers(const rt_transport *transport) {
    return atomic_load_explicit(&transport->sleepers, memory_order_relaxed) > 0;
}

/* Releases the lock. The count of sleepers is raised first, so that `arm` sees it. */
static void sleep_until(rt_request *request, int64_t until) {
    rt_transport *transport = request->transport;
    bool relies_on_service = !request->completed;
    if (relies_on_service)
        atomic_fetch_add_explicit(&transport->sleepers, 1, memory_order_relaxed);
    rt_unlock(transport);
    uint32_t phase = RT_PHASE_PENDING;
    if (atomic_compare_exchange_strong(&request->phase, &phase, RT_PHASE_SLEEPING) ||
        phase != RT_PHASE_DONE)
        rt_futex_wait(&request->phase, RT_PHASE_SLEEPING, until);
    if (relies_on_service)
        atomic_fetch_sub_explicit(&transport->sleepers, 1, memory_order_relaxed);
}

void rt_await(rt_request *request, int64_t until) {
    /* Handshakes are answered by the peer's service thread, which spinning would only delay. */
    bool drives = request->operation != RT_OP_CONNECT && request->operation != RT_OP_CONTROL;
    for (;;) {
        if (drives && !request->completed)
            drive(request, until);
        sleep_until(request, until);
        if (rt_request_done(request) || rt_now() >= until)
            return;
        rt_lock(request->transport);
    }
}
