/* Threads, futexes and local sockets, as every meshcomms library needs them. */
#ifndef RT_SYSTEM_H
#define RT_SYSTEM_H

#include <rt/fork.h>

#include <errno.h>
#include <pthread.h>

#ifdef __cplusplus
#include <atomic>
typedef std::atomic<uint32_t> rt_futex;
extern "C" {
#else
#include <stdatomic.h>
typedef _Atomic uint32_t rt_futex;
#endif

/* Starts a named thread with every signal blocked, so that signals stay the program's. */
rt_status rt_thread_start(const char *name, void *(*run)(void *), void *argument,
                          pthread_t *thread);

/* Sleeps while *word == expected, until woken or until `deadline`; it may also return early.
 * The word may be shared between processes. */
void rt_futex_wait(rt_futex *word, uint32_t expected, int64_t deadline);
void rt_futex_wake_all(rt_futex *word);

/* Tries to lock for a moment, and then gives up: exit() may be called by a signal handler that has
 * interrupted the holder of the lock. */
bool rt_lock_at_exit(pthread_mutex_t *lock);

/* Non-blocking Unix sockets in the abstract namespace, which leaves no file behind. `type` is
 * SOCK_STREAM or SOCK_SEQPACKET. A forked child closes them: otherwise a dead parent would look
 * alive. Only processes of the same user are connected or accepted.
 *
 * Listening fails with RT_INVALID_ARGUMENT if the name is taken, and connecting with RT_PEER_FAILED
 * if nothing listens. Accepting returns RT_PENDING when no connection is waiting, and connecting
 * when the listener's queue is full. */
rt_status rt_local_listen(const char *name, int type, int *fd);
rt_status rt_local_connect(const char *name, int type, int *fd);
rt_status rt_local_accept(int listener, int *fd);
void rt_socket_close(int fd);

/* Whether a socket call failed because the local kernel is short of memory, and not because of the
 * peer. */
static inline bool rt_socket_lacks_memory(int error) {
    return error == ENOMEM || error == ENOBUFS;
}

/* Whether a send or receive that failed with `error` can be retried. A shortage of kernel memory
 * counts, since dropping the connection for it would make a live peer look dead. */
static inline bool rt_socket_may_retry(int error) {
    return error == EAGAIN || error == EINTR || rt_socket_lacks_memory(error);
}

/* Evaluates `call`, which yields a close-on-exec descriptor or -1 and must not block, while no
 * thread can fork. The result and errno are the call's. A forked child closes the descriptor, and
 * so does rt_socket_close. */
#define RT_OPEN(call) (rt_fork_lock(), rt_descriptor_keep(call))
int rt_descriptor_keep(int fd); /* releases the lock */

#ifdef __cplusplus
}
#endif

#endif
