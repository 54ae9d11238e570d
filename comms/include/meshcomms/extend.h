/* For libraries that build blocking collectives of their own on comms.h, as reshard, weight sync
 * and checkpoints do. The rules at the top of comms.h apply.
 *
 * `operation` is the name of the library's call, which starts each message. */
#ifndef MESHCOMMS_EXTEND_H
#define MESHCOMMS_EXTEND_H

#include <meshcomms/comms.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The communicator's timeout in seconds, and its kernels as mc_instruction_set names them. Either
 * pointer may be NULL. It refuses what every call does: NULL, and a parent process's communicator.
 */
mc_status mc_comm_settings(const mc_comm *comm, const char *operation, double *timeout,
                           const char **instruction_set);

/* 1 if data between its hosts is expected to move by RDMA, and otherwise, or for NULL, 0. It is the
 * same on every rank. */
int mc_comm_has_rdma(const mc_comm *comm);

typedef struct mc_vote {
    uint64_t status;    /* an mc_status */
    uint64_t values[5]; /* the caller's own */
} mc_vote;

/* A blocking collective by which ranks learn whether any of them has failed. It stores each rank's
 * vote in `votes`, unless that is NULL. If a status is not MC_OK, all get the error of the lowest
 * such rank, and the communicator stays intact. That error gives its `reason` and blames it; with a
 * NULL reason it is that thread's last error, unchanged. A timeout of 0 is the communicator's. */
mc_status mc_agree(mc_comm *comm, const char *operation, mc_vote own, const char *reason,
                   mc_vote *votes, double timeout);

/* For a rank that cannot go on where its peers wait for it: breaks the communicator with `status`,
 * and returns the error that has broken it. `reason` is as above; an error that blames no rank
 * blames this one. */
mc_status mc_comm_fail(mc_comm *comm, const char *operation, mc_status status, const char *reason);

/* Memory that lasts as long as the communicator, for each `key`, which is any address of the
 * library's own. The first call makes `bytes` zeros. mc_comm_destroy passes them to `release`, if
 * that is not NULL, and frees them. A child does not inherit them. */
mc_status mc_comm_attribute(mc_comm *comm, const void *key, size_t bytes, void (*release)(void *),
                            void **attribute);

/* For an interpreter, whose signal handlers must run while a call blocks. `on_wait` runs about
 * every 50 ms on each thread that waits in a blocking collective, message or transfer of `comm`,
 * with no lock held. That call may stand still meanwhile. It may make calls, and end the wait with
 * mc_comm_abort, but must not destroy `comm`, nor return in a child that it has forked. This
 * replaces an earlier one, and NULL removes it. A child communicator does not inherit it. */
mc_status mc_comm_on_wait(mc_comm *comm, void (*on_wait)(void *context), void *context);

/* For a framework whose programs never ask whether a device call has succeeded. `on_fault` runs
 * once at most, on a thread of the library's, if `comm` breaks while a stream may hold one of its
 * calls: an asynchronous one is pending, or a graph has captured one. mc_last_error() describes the
 * error. Those streams are stopped only once it returns, unless NCCL itself has failed or CUDA
 * answers no query. It may not call the library otherwise. It is replaced and removed like
 * `on_wait`, and `context` must last as long as `comm`. */
mc_status mc_comm_on_device_fault(mc_comm *comm, void (*on_fault)(void *context), void *context);

/* The tag of mc_reshard's messages, on host or device memory. MC_ANY_TAG does not match it, and a
 * batch that starts with it is not checked for buffers that overlap. */
#define MC_RESHARD_TAG INT32_MIN

#ifdef __cplusplus
}
#endif

#endif
