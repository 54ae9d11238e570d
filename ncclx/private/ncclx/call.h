/* The steps that a call is made of, for the extensions and for comms:
 *
 *     ncclx_call call;
 *     if (ncclx_begin(&call, "all_gather", comm, stream, 0)) {
 *         ncclx_check_buffer(&call, "in", in, bytes);
 *         NCCLX_NCCL(&call, ncclAllGather, in, out, bytes, ncclUint8, comm, stream);
 *     }
 *     return ncclx_end(&call);
 *
 * The first failure is kept in the call, and turns the later steps into nothing. Each step returns
 * whether all is well so far. Errors are reported as in ncclx.h. */
#ifndef NCCLX_CALL_H
#define NCCLX_CALL_H

#include <ncclx/elements.h>
#include <ncclx/table.h>

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ncclx_call {
    const ncclx_table *api;
    ncclComm_t comm;
    cudaStream_t stream;
    int rank, size, device;
    bool capturing;
    ncclResult_t result;
    size_t bytes; /* for the trace: set it before ncclx_end */

    /* The rest is ncclx's own. */
    const char *name;
    struct ncclx_comm *state;
    const struct ncclx_options *options;
    struct ncclx_record *record;
    struct ncclx_block *scratch;
    int callers_device;
    bool grouped, involved_peers;
} ncclx_call;

/* Takes the communicator's lock, selects its device, and puts the call under the watchdog: for
 * `timeout` seconds, or the hint's if that is 0. `name` is a literal. It fails on an aborted
 * communicator. ncclx_end must follow in any case, on the same thread. */
bool ncclx_begin(ncclx_call *call, const char *name, ncclComm_t comm, cudaStream_t stream,
                 double timeout);

/* Marks the end of the call on its stream, aborts the communicator if the call has failed in a way
 * that is sticky, and undoes ncclx_begin. */
ncclResult_t ncclx_end(ncclx_call *call);

static inline bool ncclx_ok(const ncclx_call *call) {
    return call->result == ncclSuccess;
}

/* Calls a function of the table. Outside a group, ncclInProgress is waited out. */
#define NCCLX_NCCL(call, function, ...)                                                            \
    (ncclx_ok(call) ? ncclx_check_nccl(call, #function, (call)->api->function(__VA_ARGS__))        \
                    : ncclx_ok(call))
#define NCCLX_CUDA(call, function, ...)                                                            \
    (ncclx_ok(call) ? ncclx_check_cuda(call, #function, (call)->api->function(__VA_ARGS__))        \
                    : ncclx_ok(call))
bool ncclx_check_nccl(ncclx_call *call, const char *function, ncclResult_t result);
bool ncclx_check_cuda(ncclx_call *call, const char *function, cudaError_t error);

/* Groups do not nest. The end closes an open group even after a failure. */
bool ncclx_group_start(ncclx_call *call);
bool ncclx_group_end(ncclx_call *call);

/* For use in a group. No bytes make no message. */
bool ncclx_send(ncclx_call *call, const void *from, size_t bytes, int peer);
bool ncclx_recv(ncclx_call *call, void *to, size_t bytes, int peer);

/* Refuses NULL, host memory and another device's memory, unless `bytes` is 0. */
bool ncclx_check_buffer(ncclx_call *call, const char *what, const void *buffer, size_t bytes);

/* Device memory, aligned to 256, for the work that this call puts on its stream; NULL on failure.
 * It is safe in graphs and across streams. Asking again may give the same memory, and the
 * reductions below ask. */
void *ncclx_scratch(ncclx_call *call, size_t bytes);

/* Waits for the call's stream, under the deadline. Refused in a graph. */
bool ncclx_wait(ncclx_call *call);

/* The reproducible reductions, with the bits that comms.h promises for one host. Buffers need no
 * alignment, and are not checked; `op` must apply to `type`. In place as in comms.h. */
typedef struct ncclx_reduction {
    ncclx_type type;
    ncclx_op op;
    double factor; /* this rank's, for NCCLX_PREMUL_SUM */
} ncclx_reduction;

bool ncclx_all_reduce(ncclx_call *call, const void *in, void *out, size_t count,
                      ncclx_reduction how);
bool ncclx_reduce(ncclx_call *call, const void *in, void *out, size_t count, ncclx_reduction how,
                  int root);
/* Block r has `count` elements, or counts[r] if `counts` is not NULL. NULL `displs` packs them. */
bool ncclx_reduce_scatter(ncclx_call *call, const void *in, void *out, size_t count,
                          const size_t *counts, const size_t *displs, ncclx_reduction how);

/* The error that NCCL has met, if any, or none once `comm` is aborted. Unlike
 * ncclxCommGetAsyncError, it aborts nothing. Any thread may ask, even during a call. */
ncclResult_t ncclx_query_error(ncclComm_t comm);

/* Fails with the error of any communicator that the program holds, and that was aborted after its
 * first call: what streams have computed since may be garbage. It loads nothing. */
ncclResult_t ncclx_check_outputs(void);

/* Holds up every call on an owner's communicator, so that this thread can make a child of it. NULL
 * if NCCL's rules do not allow that now. It must be idle, or have been aborted. */
struct ncclx_comm *ncclx_lend(ncclComm_t comm, bool shrinks);
void ncclx_give_back(struct ncclx_comm *parent);

/* A library that keeps a communicator to itself. Every member may be NULL. */
typedef struct ncclx_owner {
    /* Asked every few milliseconds of the creation, on the calling thread. */
    bool (*is_cancelled)(void *context);
    void *context;
    const ncclConfig_t *config; /* of any version; `blocking` and the sharing are ignored */
    bool (*free_memory)(void);  /* if it returns true, scratch memory is asked for again */

    /* From ncclx_lend, in place of the id. If the creation fails, it is aborted. */
    struct ncclx_comm *parent;
    const int *members; /* for a shrink: the parent's ranks that stay, in increasing order */
    int color;          /* for a split, in which all the parent's ranks take part */
} ncclx_owner;

/* ncclxCommCreate. With an `owner`, an abort may free NCCL's communicator. So `*comm` is then a
 * handle for ncclx alone, and NCCL's is a call's `comm`. */
ncclResult_t ncclx_create(int nranks, const ncclUniqueId *id, int rank, int device,
                          const ncclxHints *hints, const ncclx_owner *owner, ncclComm_t *comm);

#ifdef __cplusplus
}
#endif

#endif
