/* How a thread waits: it spins briefly, then yields its core, then sleeps. */
#include "core/engine.h"

#include <rt/drive.h>

typedef enum wait_mode {
    SPINNING,
    YIELDING,
    SLEEPING
} wait_mode;

static wait_mode choose_mode(const mc_comm *comm, int64_t idle) {
    /* A yield gives nothing back to a quota: with a core to itself, the thread just runs on. */
    if (idle >= (comm->over_quota ? MC_SPIN_NS : MC_AWAKE_NS))
        return SLEEPING;
    /* Across hosts, yield soon, since polling the network is a system call anyway; and at once if
     * yields show that something shares the core, such as a peer in another container. */
    int64_t spin = !comm->network.transport ? MC_SPIN_NS : comm->network.yielding_rounds ? 0 : 1;
    return comm->oversubscribed || idle >= spin ? YIELDING : SPINNING;
}

/* A waiter that is awake drives the network itself, which avoids waking the transport's thread. */
static bool drive_network(const mc_comm *comm, bool *driving) {
    if (!comm->network.transport)
        return false;
    if (!*driving)
        rt_drive_begin(comm->network.transport);
    *driving = true;
    return rt_progress(comm->network.transport) == RT_OK;
}

static void stop_driving(const mc_comm *comm, bool will_sleep, bool *driving) {
    if (*driving)
        rt_drive_end(comm->network.transport, will_sleep);
    *driving = false;
}

/* Returns whether another thread ran, if it is timed: across hosts, nothing else shows who shares
 * the core. */
static bool yield_core(bool is_timed) {
    int64_t before = is_timed ? rt_now() : 0;
    sched_yield();
    return is_timed && rt_now() - before > MC_LONE_YIELD_NS;
}

static bool pending(const mc_request *request) {
    return atomic_load_explicit(&request->status, memory_order_relaxed) == MC_PENDING;
}

/* It may take long, so meanwhile other threads drive the asynchronous calls. */
static void run_on_wait(mc_comm *comm) {
    void (*on_wait)(void *) = comm->on_wait;
    void *context = comm->on_wait_context;
    if (--comm->waiters == 0 && comm->asynchronous)
        mc_background_notify(comm, false);
    pthread_mutex_unlock(&comm->lock);
    on_wait(context);
    mc_comm_lock(comm);
    comm->waiters++;
}

void mc_engine_wait(mc_comm *comm, mc_request *request, int64_t until) {
    enum {
        ROUNDS_PER_CLOCK_READ = 16,
        ON_WAIT_NS = 50 * 1000 * 1000,
        UNCOUNTED_ROUNDS = 3 /* most oversubscribed calls end within these */
    };
    _Atomic uint32_t *futex = mc_own_futex(comm);
    wait_mode how = choose_mode(comm, 0);
    int64_t now = 0, idle_since = 0, on_wait_at = 0;
    bool driving = false;
    comm->waiters++;
    comm->users++;
    for (unsigned round = 1; pending(request); round++) {
        if (comm->on_wait && now > on_wait_at && !request->asynchronous) {
            if (on_wait_at) {
                stop_driving(comm, true, &driving);
                run_on_wait(comm);
            }
            on_wait_at = rt_now() + ON_WAIT_NS;
        }
        uint32_t ticket = 0;
        if (how == SLEEPING) {
            stop_driving(comm, true, &driving);
            ticket = atomic_load(futex);
            mc_announce_sleep(comm, MC_SLEEPER_CALLER);
        }
        bool moved = mc_engine_progress(comm, how == SLEEPING);
        /* A callback may take long, or sleep in a call of its own. */
        if (!rt_list_empty(&comm->callbacks))
            stop_driving(comm, true, &driving);
        moved |= mc_engine_run_callbacks(comm);
        if (!pending(request))
            break;
        if (how != SLEEPING)
            moved |= drive_network(comm, &driving);
        bool sleeps = how == SLEEPING && !moved;
        if (moved) {
            idle_since = 0;
            how = choose_mode(comm, 0);
        }
        /* Reading the clock takes longer than an idle round, so it is not read in each. */
        if (sleeps || round % ROUNDS_PER_CLOCK_READ == 0 || (how == YIELDING && idle_since) ||
            !until) {
            now = rt_now();
            if (!request->deadline)
                request->deadline = rt_deadline(request->timeout);
            if (now >= request->deadline)
                comm->next_tick = 0;
            mc_engine_tick(comm, now);
            if (now >= until)
                break;
            idle_since = idle_since ? idle_since : now;
            how = choose_mode(comm, now - idle_since);
            /* The tick may have ended this request. If it broke the communicator, that signalled
             * the futex. */
            sleeps &= pending(request) && rt_list_empty(&comm->callbacks);
        }
        int64_t wake_at = comm->next_tick > now ? comm->next_tick : now + MC_TICK_NS;
        wake_at = until < wake_at ? until : wake_at;
        if (now < request->deadline && request->deadline < wake_at)
            wake_at = request->deadline;
        if (!moved && how != SPINNING && round > UNCOUNTED_ROUNDS) {
            int64_t moment = rt_now();
            mc_waits_look(comm, moment, sleeps);
            /* On a loaded machine, a few yields take longer than a tick. */
            if (!sleeps)
                mc_engine_tick(comm, moment);
            else if (mc_engine_must_poll(comm) && moment + MC_STREAM_NAP_NS < wake_at)
                wake_at = moment + MC_STREAM_NAP_NS;
        }

        bool was_displaced = false;
        pthread_mutex_unlock(&comm->lock);
        if (sleeps)
            rt_futex_wait(futex, ticket, wake_at);
        else if ((!moved && how != SPINNING) ||
                 atomic_load_explicit(&comm->contenders, memory_order_relaxed))
            was_displaced = yield_core(driving);
        else if (!moved)
            rt_relax();
        pthread_mutex_lock(&comm->lock);
        if (was_displaced)
            comm->network.yielding_rounds = MC_SHARED_ROUNDS;
        else if (comm->network.yielding_rounds)
            comm->network.yielding_rounds--;
    }
    stop_driving(comm, false, &driving);
    comm->users--;
    if (--comm->waiters == 0 && comm->asynchronous)
        mc_background_notify(comm, false);
}
