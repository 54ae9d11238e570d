#include "core/background.h"

#include "core/engine.h"
#include "leaves/config/tuning.h"

/* What one pass over the registered communicators found. */
typedef struct findings {
    bool moved;
    /* Calls were made since the last pass, or must be polled. */
    bool is_active;
} findings;

/* Returns whether the communicator should stay registered. */
static bool visit(mc_comm *comm, bool about_to_sleep, findings *found) {
    /* The lock's holder is making progress itself, or will notify this thread when it is done. */
    if (atomic_load_explicit(&comm->contenders, memory_order_relaxed) ||
        pthread_mutex_trylock(&comm->lock) != 0) {
        found->is_active = true;
        return true;
    }
    found->is_active |= comm->submitted;
    bool stays = !comm->closed && (comm->asynchronous || comm->submitted);
    if (about_to_sleep)
        comm->submitted = false;
    comm->registered = stays;
    if (!stays) {
        rt_list_remove(&comm->background_node);
    } else if (comm->asynchronous && !comm->waiters) {
        if (about_to_sleep)
            mc_announce_sleep(comm, MC_SLEEPER_BACKGROUND);
        bool moved = mc_engine_progress(comm, about_to_sleep);
        int64_t now = rt_now();
        if (!moved)
            mc_waits_look(comm, now, about_to_sleep);
        mc_engine_tick(comm, now);
        found->is_active |= mc_engine_must_poll(comm);
        found->moved |= moved;
        found->moved |= mc_engine_run_callbacks(comm);
    }
    pthread_mutex_unlock(&comm->lock);
    return stays;
}

static findings visit_all(mc_background *background, rt_list *registered, bool about_to_sleep) {
    pthread_mutex_lock(&background->lock);
    while (!rt_list_empty(&background->added)) {
        rt_list *node = background->added.next;
        rt_list_remove(node);
        rt_list_append(registered, node);
    }
    pthread_mutex_unlock(&background->lock);

    findings found = {false, false};
    RT_EACH(at, registered) {
        mc_comm *comm = RT_CONTAINER(at, mc_comm, background_node);
        if (!visit(comm, about_to_sleep, &found))
            mc_comm_release(comm);
    }
    return found;
}

static void *run(void *argument) {
    mc_background *background = argument;
    rt_list registered;
    rt_list_init(&registered);
    int64_t spin_until = 0;
    for (;;) {
        uint32_t ticket = atomic_load(background->futex);
        bool stopping = atomic_load(&background->stopping);
        bool about_to_sleep = rt_now() >= spin_until;
        /* Set before the pass, so that a new call is either seen by the pass or wakes this
         * thread. */
        atomic_store(&background->is_asleep, about_to_sleep);
        findings found = visit_all(background, &registered, about_to_sleep);
        if (stopping && rt_list_empty(&registered))
            return NULL;
        if (found.moved) {
            spin_until = rt_now() + MC_SPIN_NS;
        } else if (!about_to_sleep) {
            sched_yield();
        } else if (found.is_active) {
            atomic_store(&background->is_asleep, false);
            rt_futex_wait(background->futex, ticket, rt_now() + MC_NAP_NS);
        } else {
            rt_futex_wait(background->futex, ticket,
                          rt_list_empty(&registered) ? RT_NEVER : rt_now() + MC_TICK_NS);
        }
    }
}

void mc_background_init(mc_background *background, _Atomic uint32_t *futex) {
    background->futex = futex;
    pthread_mutex_init(&background->lock, NULL);
    rt_list_init(&background->added);
}

mc_status mc_background_start(mc_background *background) {
    if (atomic_load_explicit(&background->started, memory_order_acquire))
        return MC_OK;
    pthread_mutex_lock(&background->lock);
    rt_status status = RT_OK;
    if (!atomic_load(&background->started))
        status = rt_thread_start("mc-progress", run, background, &background->thread);
    atomic_store(&background->started, status == RT_OK);
    pthread_mutex_unlock(&background->lock);
    return mc_from_transport(status);
}

void mc_background_stop(mc_background *background) {
    if (atomic_load(&background->started)) {
        atomic_store(&background->stopping, true);
        mc_futex_signal(background->futex);
        pthread_join(background->thread, NULL);
    }
    pthread_mutex_destroy(&background->lock);
}

void mc_background_notify(mc_comm *comm, bool urgent) {
    mc_background *background = &comm->process->background;
    comm->submitted = true;
    if (!comm->registered) {
        comm->registered = true;
        mc_comm_retain(comm);
        pthread_mutex_lock(&background->lock);
        rt_list_append(&background->added, &comm->background_node);
        pthread_mutex_unlock(&background->lock);
    }
    bool is_asleep =
        atomic_load(&background->is_asleep) && atomic_exchange(&background->is_asleep, false);
    if (urgent || is_asleep)
        mc_futex_signal(background->futex);
}
