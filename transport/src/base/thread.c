#include "base/clock.h"

#include <rt/system.h>

#include <limits.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

rt_status rt_thread_start(const char *name, void *(*run)(void *), void *argument,
                          pthread_t *thread) {
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (error)
        return rt_fail_errno(error, "cannot start the thread \"%s\" (see `ulimit -u`)", name);
    char short_name[16]; /* the kernel's limit */
    snprintf(short_name, sizeof short_name, "%s", name);
    pthread_setname_np(*thread, short_name);
    return RT_OK;
}

void rt_futex_wait(rt_futex *word, uint32_t expected, int64_t deadline) {
    struct timespec until = {0};
    if (deadline != RT_NEVER) {
        /* A sleeper also keeps the heartbeat, since a callback may be blocking the service
         * thread. */
        int64_t beat = rt_next_heartbeat();
        until = rt_wake_time(beat < deadline ? beat : deadline);
    }
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET, expected, deadline == RT_NEVER ? NULL : &until,
            NULL, FUTEX_BITSET_MATCH_ANY);
}

void rt_futex_wake_all(rt_futex *word) {
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

bool rt_lock_at_exit(pthread_mutex_t *lock) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec++;
    return pthread_mutex_timedlock(lock, &until) == 0;
}
