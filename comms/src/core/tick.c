/* What runs by the clock: polls, and the checks of deadlines and peers. */
#include "core/engine.h"

/* Shows peers that this rank is waiting, and for whom, so that they do not blame it. */
static void advertise_wait(mc_comm *comm, int64_t now) {
    mc_wait_list list = {0};
    bool is_waiting = false;
    MC_EACH_QUEUE(queue, comm) {
        for (const rt_list *at = queue->requests.next; at != mc_queue_watched_end(queue);
             at = at->next)
            is_waiting |= queue->ops->advertise && queue->ops->advertise(mc_request_at(at), &list);
    }
    if (!is_waiting)
        return;
    now += rt_paused(); /* other processes compare it with the system's clock */
    for (int i = 0; i < MC_SHOWN_PEERS; i++)
        atomic_store_explicit(&comm->journal->awaited[i], list.entries[i], memory_order_relaxed);
    atomic_store_explicit(&comm->journal->waiting_at, now, memory_order_relaxed);
    atomic_store_explicit(&comm->process->ctrl->waiting_at, now, memory_order_relaxed);
    if (comm->network.busy_at)
        atomic_store_explicit(comm->network.busy_at, now, memory_order_relaxed);
}

/* The key of the requests that this tick has yet to look at. */
#define DUE UINT64_MAX

static void set_timer(mc_timers *timers, rt_place *timer, uint64_t tick) {
    rt_place_remove(timer);
    rt_place_append(&timers->by_tick, timer, tick);
}

/* Marks the requests whose tick has come, and those that are new. The first needs no timer. */
static void collect_due(const mc_queue *queue, mc_timers *timers, uint64_t tick) {
    for (uint64_t past = timers->tick; timers->by_tick.count && past <= tick; past++)
        for (rt_place *timer; (timer = rt_place_first(&timers->by_tick, past));)
            set_timer(timers, timer, DUE);
    timers->tick = tick;
    const rt_list *at = queue->requests.previous;
    while (at != queue->requests.next && !mc_request_at(at)->timer.table)
        at = at->previous;
    for (at = at->next; at != &queue->requests; at = at->next)
        set_timer(timers, &mc_request_at(at)->timer, DUE);
}

static void check_first_and_overdue(mc_comm *comm, const mc_queue *queue, int64_t now) {
    mc_timers *timers = &comm->timers[queue - comm->queues];
    collect_due(queue, timers, (uint64_t)(now / MC_TICK_NS));
    queue->ops->check(mc_request_at(queue->requests.next), now);
    for (rt_place *timer; !mc_is_broken(comm) && (timer = rt_place_first(&timers->by_tick, DUE));) {
        mc_request *request = RT_CONTAINER(timer, mc_request, timer);
        bool is_overdue = mc_request_is_overdue(request, now);
        set_timer(timers, timer, (uint64_t)((is_overdue ? now : request->deadline) / MC_TICK_NS));
        if (is_overdue)
            queue->ops->check(request, now);
    }
}

static void check_each(const mc_comm *comm, const mc_queue *queue, int64_t now) {
    RT_EACH(at, &queue->requests) {
        if (mc_is_broken(comm))
            return;
        queue->ops->check(mc_request_at(at), now);
    }
}

void mc_engine_tick(mc_comm *comm, int64_t now) {
    MC_EACH_QUEUE(queue, comm) {
        if (!rt_list_empty(&queue->requests) && queue->ops->poll)
            queue->ops->poll(comm);
    }
    if (now < comm->next_tick || mc_is_broken(comm))
        return;
    comm->next_tick = now + MC_TICK_NS;
    advertise_wait(comm, now);
    if (comm->network.tick)
        comm->network.tick(comm);
    MC_EACH_QUEUE(queue, comm) {
        if (rt_list_empty(&queue->requests) || mc_is_broken(comm))
            continue;
        if (queue->ops->first_stands_for_all)
            check_first_and_overdue(comm, queue, now);
        else
            check_each(comm, queue, now);
    }
}
