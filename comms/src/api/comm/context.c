#include "api/comm/context.h"

#include "paths/net/port.h"

#include <rt/fork.h>

#include <stdlib.h>

/* Guards `current`, its reference count and its workers. Never held while waiting for a peer. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static mc_context *current;

static void reset_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    current = NULL;
}

RT_ON_FORK(reset_in_child)

/* A program need not destroy its communicators. If it succeeds, peers must not take it for dead. */
static void announce_exit(int status, void *unused) {
    (void)unused;
    if (!rt_lock_at_exit(&lock))
        return;
    if (current)
        current->process.ctrl->has_finished = status == 0;
    for (size_t i = 0; current && i <= RT_MAX_PROVIDERS; i++)
        if (current->workers[i])
            mc_ports_exit(current->workers[i], status == 0);
    pthread_mutex_unlock(&lock);
}

static void watch_process(void) {
    on_exit(announce_exit, NULL);
}

static mc_status open_context(mc_context **opened) {
    mc_context *context = calloc(1, sizeof *context);
    if (!context)
        return mc_fail(MC_OUT_OF_MEMORY, "out of memory for the process's context");
    rt_settings settings;
    mc_status status = mc_from_transport(rt_settings_load(&settings));
    if (status == MC_OK)
        status = mc_process_open(&context->process);
    if (status == MC_OK && (status = mc_watcher_start(&context->watcher, &settings)) != MC_OK)
        mc_process_close(&context->process);
    if (status != MC_OK) {
        free(context);
        return status;
    }
    context->checks_nan = settings.check_nan == RT_SWITCH_ON;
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
    mc_process_close(&context->process);
    for (size_t i = 0; i <= RT_MAX_PROVIDERS; i++)
        if (context->workers[i])
            mc_worker_close(context->workers[i]);
    free(context);
}

mc_status mc_context_worker(mc_context *context, int provider, mc_worker **worker) {
    mc_worker **kept = context->workers;
    for (size_t i = 0; rt_provider_at(i); i++)
        if ((int)rt_provider_at(i) == provider)
            kept = &context->workers[1 + i];
    pthread_mutex_lock(&lock);
    mc_status status = *kept ? MC_OK : mc_worker_open(provider, kept);
    *worker = *kept;
    pthread_mutex_unlock(&lock);
    return status;
}
