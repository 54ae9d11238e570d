#include "system.h"

#include <sched.h>
#include <signal.h>
#include <time.h>

#define YIELD_SECONDS 1e-3
#define MAX_SLEEP 1e-3

static struct timespec timespec_of(double seconds) {
    time_t whole = (time_t)seconds;
    return (struct timespec){whole, (long)((seconds - (double)whole) * 1e9)};
}

double ncclx_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void ncclx_pause(double start) {
    double waited = ncclx_now() - start;
    if (waited < YIELD_SECONDS) {
        sched_yield();
        return;
    }
    /* The sleep is a fraction of the wait so far, so that it adds little delay. */
    struct timespec nap = timespec_of(waited / 32 < MAX_SLEEP ? waited / 32 : MAX_SLEEP);
    nanosleep(&nap, NULL);
}

void ncclx_condition_init(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

void ncclx_condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, double seconds) {
    struct timespec deadline = timespec_of(ncclx_now() + seconds);
    pthread_cond_timedwait(condition, lock, &deadline);
}

bool ncclx_start_thread(pthread_t *thread, const char *name, void *(*run)(void *), void *context) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(thread, NULL, run, context) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_setname_np(*thread, name);
    return started;
}
