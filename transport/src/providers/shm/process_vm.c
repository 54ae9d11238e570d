/* Reaching a peer's private memory through the kernel. A pid may come to name another program, by
 * reuse or by exec, so each call also reads the peer's nonce. */
#include "shm.h"

#include <errno.h>
#include <string.h>

_Atomic uint64_t rt_shm_nonce;

static void reset_in_child(void) {
    rt_shm_nonce = 0;
}

RT_ON_FORK(reset_in_child)

rt_status rt_shm_make_nonce(void) {
    uint64_t none = 0, fresh;
    rt_status status = rt_random(&fresh, sizeof fresh);
    if (status == RT_OK)
        atomic_compare_exchange_strong(&rt_shm_nonce, &none, fresh | 1);
    return status;
}

static rt_status refuse(shm_client *self, bool write, const char *reason) {
    static atomic_flag logged = ATOMIC_FLAG_INIT;
    atomic_store_explicit(&self->refused[write], true, memory_order_relaxed);
    rt_fail(RT_NOT_SUPPORTED, "process_vm_%sv is refused here (%s)", write ? "write" : "read",
            reason);
    if (!atomic_flag_test_and_set(&logged))
        rt_log(RT_LOG_INFO, "%s: private memory is copied twice instead", rt_last_error());
    return RT_NOT_SUPPORTED;
}

static rt_status explain_errno(shm_client *self, bool write) {
    int error = errno;
    char reason[128];
    if (error == ESRCH)
        return rt_shm_fail_gone(self);
    if (error == ENOMEM)
        return rt_fail_errno(error, "cannot reach the memory of process %d", self->pid);
    return refuse(self, write, strerror_r(error, reason, sizeof reason));
}

static rt_status check_count(const shm_client *self, const struct iovec *remote, size_t count,
                             size_t moved) {
    for (size_t i = 1; i <= count; moved -= remote[i++].iov_len)
        if (moved < remote[i].iov_len)
            return rt_fail(RT_OUT_OF_RANGE,
                           "cannot reach %zu bytes at %p of process %d: on one side they are "
                           "unmapped, protected, or not ordinary memory",
                           remote[i].iov_len, remote[i].iov_base, self->pid);
    return RT_OK;
}

/* One call reads from one address space, so if the nonce is right, the rest is the peer's too. */
static rt_status read_with_nonce(shm_client *self, struct iovec *local, struct iovec *remote,
                                 size_t count) {
    uint64_t nonce = 0;
    local[0] = (struct iovec){&nonce, sizeof nonce};
    remote[0] = (struct iovec){shm_pointer(self->nonce_address), sizeof nonce};
    ssize_t moved = process_vm_readv(self->pid, local, 1 + count, remote, 1 + count, 0);
    local[0].iov_base = NULL;
    if (moved < 0 && errno != EFAULT)
        return explain_errno(self, false);
    if (nonce == self->nonce)
        return check_count(self, remote, count, (size_t)moved - sizeof nonce);
    /* The kernel checks every local address before it reads anything. */
    if (moved < 0 && count > 0 &&
        process_vm_readv(self->pid, &(struct iovec){&nonce, sizeof nonce}, 1, remote, 1, 0) > 0 &&
        nonce == self->nonce)
        return check_count(self, remote, count, 0);
    return rt_shm_fail_gone(self);
}

static rt_status write_after_nonce(shm_client *self, struct iovec *local, struct iovec *remote,
                                   size_t count) {
    rt_status status = read_with_nonce(self, local, remote, 0);
    if (status == RT_NOT_SUPPORTED)
        atomic_store_explicit(&self->refused[true], true, memory_order_relaxed);
    if (status != RT_OK)
        return status;
    ssize_t moved = process_vm_writev(self->pid, local + 1, count, remote + 1, count, 0);
    if (moved < 0 && errno != EFAULT)
        return explain_errno(self, true);
    return check_count(self, remote, count, moved < 0 ? 0 : (size_t)moved);
}

rt_status rt_shm_move_private(shm_client *self, struct iovec *local, struct iovec *remote,
                              size_t count, bool write) {
    if (atomic_load_explicit(&self->refused[write], memory_order_relaxed))
        return rt_fail(RT_NOT_SUPPORTED,
                       "process_vm_%sv is refused here, or MESHCOMMS_SINGLE_COPY is off",
                       write ? "write" : "read");
    if (self->pid == 0)
        return refuse(self, write, "the peer is in another pid namespace");
    return write ? write_after_nonce(self, local, remote, count)
                 : read_with_nonce(self, local, remote, count);
}
