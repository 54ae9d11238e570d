/* What the libraries do around fork(), through one pthread_atfork registration. */
#ifndef RT_FORK_H
#define RT_FORK_H

#include <rt/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Grows by one in each forked child, so that a handle can tell that it was inherited. */
extern unsigned rt_fork_generation;

/* The error for a handle that was made before a fork. */
rt_status rt_fail_inherited(const char *what) __attribute__((cold));

/* No thread forks while this lock is held. Take no other lock of ours under it. */
void rt_fork_lock(void);
void rt_fork_unlock(void);

typedef struct rt_fork_handler {
    void (*run)(void);
    struct rt_fork_handler *next;
} rt_fork_handler;

void rt_fork_add_handler(rt_fork_handler *handler);

/* At file scope: `function` resets this file's state in each forked child. Handlers run in any
 * order, before the library's descriptors are closed, and must take no lock. */
#define RT_ON_FORK(function)                                                                       \
    __attribute__((constructor)) static void add_fork_handler(void) {                              \
        static rt_fork_handler handler = {(function), NULL};                                       \
        rt_fork_add_handler(&handler);                                                             \
    }

#ifdef __cplusplus
}
#endif

#endif
