#include "leaves/gpu/verdict.h"

#include "leaves/config/tuning.h"
#include "leaves/gpu/backend.h"
#include "leaves/util/sleep.h"

#include <rt/fork.h>

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static rt_list sources = {&sources, &sources};

static void forget_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    rt_list_init(&sources);
}
RT_ON_FORK(forget_in_child)

void mc_verdict_source_add(mc_verdict_source *source) {
    pthread_mutex_lock(&lock);
    rt_list_append(&sources, &source->node);
    pthread_mutex_unlock(&lock);
}

void mc_verdict_source_remove(mc_verdict_source *source) {
    pthread_mutex_lock(&lock);
    rt_list_remove(&source->node);
    pthread_mutex_unlock(&lock);
}

static mc_status ask_all(void) {
    mc_status status = mc_backend.check_outputs();
    pthread_mutex_lock(&lock);
    for (rt_list *at = sources.next; at != &sources && status == MC_OK; at = at->next) {
        mc_verdict_source *source = RT_CONTAINER(at, mc_verdict_source, node);
        status = source->ask(source);
    }
    pthread_mutex_unlock(&lock);
    return status;
}

mc_status mc_await_verdicts(double timeout, bool (*is_cancelled)(const void *),
                            const void *context) {
    int64_t deadline = rt_deadline(timeout);
    mc_status status;
    while ((status = ask_all()) == MC_PENDING) {
        if (is_cancelled(context))
            return mc_fail(MC_ABORTED, "aborted while waiting for earlier device calls");
        if (rt_now() >= deadline)
            return mc_fail(
                MC_TIMEOUT,
                "timed out after %g s waiting for the ranks to confirm earlier device calls",
                timeout);
        mc_sleep(MC_STREAM_NAP_NS);
    }
    return status;
}
