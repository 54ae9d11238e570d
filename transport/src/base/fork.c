#include "base/descriptor.h"

unsigned rt_fork_generation;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static rt_fork_handler *handlers;

void rt_fork_lock(void) {
    pthread_mutex_lock(&lock);
}

void rt_fork_unlock(void) {
    pthread_mutex_unlock(&lock);
}

void rt_fork_add_handler(rt_fork_handler *handler) {
    rt_fork_lock();
    handler->next = handlers;
    handlers = handler;
    rt_fork_unlock();
}

static void reset_in_child(void) {
    rt_fork_generation++;
    for (const rt_fork_handler *handler = handlers; handler; handler = handler->next)
        handler->run();
    rt_descriptors_close_all();
    rt_fork_unlock();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(rt_fork_lock, rt_fork_unlock, reset_in_child);
}

rt_status rt_fail_inherited(const char *what) {
    return rt_fail(RT_INVALID_ARGUMENT,
                   "this %s was inherited through fork(), and only the parent can use it: make a "
                   "new one in the child",
                   what);
}
