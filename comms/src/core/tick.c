/* What runs by the clock: polls, and the checks of deadlines and peers. */
#include "core/engine.h"

/* Shows peers that this rank is waiting, and for whom, so that they do not blame it. */
static void advertise_wait(mc_comm *comm, int64_t now) {
    mc_wait_list list = {0};
    bool is_waiting = false;
    MC_EACH_QUEUE(queue, comm) {
        RT_EACH(at, &queue->requests) {
            is_waiting |= queue->ops->advertise && queue->ops->advertise(mc_request_at(at), &list);
        }
    }
    if (!is_waiting)
        return;
    now += rt_paused(); /* other processes compare it with the system's clock */
    for (int i = 0; i < MC_SHOWN_PEERS; i++)
        atomic_store_explicit(&comm->journal->awaited[i], list.entries[i], memory_order_relaxed);
    atomic_store_explicit(&comm->journal->waiting_at, now, memory_order_relaxed);
    mc_process_ctrl *ctrl = rt_segment_data(comm->process->ctrl);
    atomic_store_explicit(&ctrl->waiting_at, now, memory_order_relaxed);
    if (comm->network.busy_at)
        atomic_store_explicit(comm->network.busy_at, now, memory_order_relaxed);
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
    MC_EACH_QUEUE(queue, comm) {
        RT_EACH(at, &queue->requests) {
            if (mc_is_broken(comm))
                return;
            queue->ops->check(mc_request_at(at), now);
        }
    }
}
