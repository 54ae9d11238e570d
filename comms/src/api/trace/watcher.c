#include "api/trace/watcher.h"

#include "api/trace/observer.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define LOOK_NS (50 * MC_MILLISECOND)

static _Atomic uint32_t signals, futex;

static void on_signal(int number) {
    (void)number;
    int saved_errno = errno;
    atomic_fetch_add(&signals, 1);
    mc_futex_signal(&futex);
    errno = saved_errno;
}

/* The handler is never removed, since a late signal would then end the program. */
static void catch_signal(int number) {
    struct sigaction action;
    if (sigaction(number, NULL, &action) != 0 || action.sa_handler == on_signal)
        return;
    if (action.sa_handler != SIG_DFL) {
        rt_log(RT_LOG_WARN,
               "the program handles or ignores signal %d, so that writes no dumps "
               "(MESHCOMMS_TRACE_SIGNAL chooses another, or off)",
               number);
        return;
    }
    action = (struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(number, &action, NULL);
}

static mc_comm *comm_at(const rt_list *node) {
    return RT_CONTAINER(node, mc_observer, watched)->comm;
}

static bool has_calls(mc_comm *comm) {
    mc_comm_lock(comm);
    bool any = mc_engine_has_calls(comm);
    pthread_mutex_unlock(&comm->lock);
    return any;
}

static void look(mc_watcher *watcher, bool was_signalled) {
    bool one_broke = false;
    RT_EACH(at, &watcher->comms) {
        mc_comm *comm = comm_at(at);
        if (comm->observer->was_seen_broken || !mc_is_broken(comm))
            continue;
        one_broke = comm->observer->was_seen_broken = true;
        mc_dump_fault(comm);
    }
    RT_EACH(at, &watcher->comms) {
        mc_comm *comm = comm_at(at);
        if (was_signalled)
            mc_dump_or_warn(comm, "signal");
        /* A pending call on another communicator may be the cause of the fault. */
        else if (one_broke && !mc_is_broken(comm) && has_calls(comm))
            mc_dump_or_warn(comm, "other_error");
    }
}

static void *run(void *argument) {
    mc_watcher *watcher = argument;
    for (;;) {
        uint32_t ticket = atomic_load(&futex), count = atomic_load(&signals);
        if (atomic_load(&watcher->stopping))
            return NULL;
        pthread_mutex_lock(&watcher->lock);
        look(watcher, count != watcher->signals_seen);
        pthread_mutex_unlock(&watcher->lock);
        watcher->signals_seen = count;
        rt_futex_wait(&futex, ticket, rt_now() + LOOK_NS);
    }
}

/* The program may change its working directory later. */
static char *absolute(const char *folder) {
    char *here = folder[0] == '/' ? NULL : getcwd(NULL, 0), *path;
    int length = asprintf(&path, "%s%s%s", here ? here : "", here ? "/" : "", folder);
    free(here);
    return length < 0 ? NULL : path;
}

mc_status mc_watcher_start(mc_watcher *watcher, const rt_settings *settings) {
    if (!settings->trace_dir[0])
        return MC_OK;
    watcher->folder = absolute(settings->trace_dir);
    if (!watcher->folder)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for MESHCOMMS_TRACE_DIR");
    pthread_mutex_init(&watcher->lock, NULL);
    rt_list_init(&watcher->comms);
    watcher->signals_seen = atomic_load(&signals);
    rt_status status = rt_thread_start("mc-watcher", run, watcher, &watcher->thread);
    if (status != RT_OK) {
        free(watcher->folder);
        watcher->folder = NULL;
    } else if (settings->trace_signal) {
        catch_signal(settings->trace_signal);
    }
    return mc_from_transport(status);
}

void mc_watcher_stop(mc_watcher *watcher) {
    if (!watcher->folder)
        return;
    atomic_store(&watcher->stopping, true);
    mc_futex_signal(&futex);
    pthread_join(watcher->thread, NULL);
    pthread_mutex_destroy(&watcher->lock);
    free(watcher->folder);
}

void mc_watcher_add(mc_watcher *watcher, mc_comm *comm) {
    if (!watcher->folder)
        return;
    atomic_store(&comm->observer->owes_dump, true);
    pthread_mutex_lock(&watcher->lock);
    rt_list_append(&watcher->comms, &comm->observer->watched);
    pthread_mutex_unlock(&watcher->lock);
}

void mc_watcher_remove(mc_watcher *watcher, mc_comm *comm) {
    if (!watcher->folder)
        return;
    pthread_mutex_lock(&watcher->lock);
    rt_list_remove(&comm->observer->watched);
    pthread_mutex_unlock(&watcher->lock);
}
