/* ncclx: extensions to a stock NCCL, on the ncclComm_t that a program already has.
 *
 * Rules for every function:
 * - It returns an ncclResult_t, never ncclInProgress. After an error, ncclxLastError() says why.
 *   The library never exits or prints.
 * - As in NCCL, counts are in elements, buffers are device (or managed) memory of the
 *   communicator's device, aligned to their elements, and a call returns once its work is on the
 *   stream. A buffer may be NULL when nothing is read from or written to it. Inputs and outputs
 *   must not overlap, except exactly as "in place" says.
 * - Every rank makes the same collectives in the same order, each from a thread of its own, and
 *   not between ncclGroupStart and ncclGroupEnd: a group would hold back NCCL's part of a call, but
 *   not the kernels around it.
 * - A CUDA graph can capture any call that takes a stream, unless it is said to wait.
 * - A call refused for an argument, for lack of support or for lack of memory did not happen. Any
 *   other failure is sticky: it aborts the communicator, and later calls give the first error.
 * - Counts and indices in device memory are read, and checked, when the call runs. Bad ones never
 *   cause an access out of bounds, and leave the communicator intact. They are reported once, by
 *   the next ncclxStreamSynchronize or ncclxCommGetAsyncError, so call one of the two.
 * - Everything is thread-safe, except that nothing may use a handle during or after the call that
 *   frees it. After fork(), the child may not use its parent's communicators. */
#ifndef MESHCOMMS_NCCLX_H
#define MESHCOMMS_NCCLX_H

#include <meshcomms/nccl_types.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define NCCLX_MAX_BYTES ((size_t)1 << 44) /* in any buffer */

/* ---- Errors and versions ---- */

/* What ncclResult_t is too coarse to tell. */
typedef enum ncclxCause {
    ncclxCauseNone = 0,
    ncclxCauseArgument = 1,     /* ncclInvalidArgument */
    ncclxCauseNotSupported = 2, /* ncclInvalidUsage: no GPU, no NCCL or too old a one, no kernels */
    ncclxCauseMemory = 3,       /* ncclSystemError */
    ncclxCauseTimeout = 4,      /* ncclRemoteError */
    ncclxCauseAborted = 5,      /* ncclInvalidUsage: by ncclxCommAbort */
    ncclxCauseNccl = 6,         /* NCCL's own result, from a call or asynchronous */
    ncclxCauseCuda = 7          /* ncclUnhandledCudaError */
} ncclxCause;

/* Of the last error returned to this thread. The text lasts until its next call, and is not NULL.
 */
const char *ncclxLastError(void);
ncclxCause ncclxLastCause(void);

typedef struct ncclxInfo {
    size_t size;     /* sizeof(ncclxInfo), set by the caller */
    int ncclVersion; /* as ncclGetVersion gives it, such as 22809; 0 if none was found */
    int cudaVersion; /* the runtime's, such as 13000; 0 if none was found */
    int devices;
    int kernels; /* 0 if this library was built without nvcc */
    int windows; /* whether this NCCL has one-sided calls */
    int reserved;
} ncclxInfo;

/* Finds NCCL (2.28.9 or later) and the CUDA runtime (12.8 or later), as any first call does. It
 * takes the files that MESHCOMMS_NCCL_LIBRARY and MESHCOMMS_CUDA_LIBRARY name, or else the
 * libraries that the process has loaded, or else pip's beside this one, or else the system's. It
 * fails if one is missing or too old, or if there is no GPU; `info` holds what was found even then.
 */
ncclResult_t ncclxGetInfo(ncclxInfo *info);

/* ---- Hints ----
 *
 *   key                value                      default
 *   timeout            seconds, or inf            MESHCOMMS_TIMEOUT, or 600
 *   watchdog           on, off                    on
 *   trace              off, on, timed             on
 *   label              text of up to 63 bytes     none; it appears in dumps and errors
 *   chunk_bytes        bytes of scratch memory    67108864; longer reductions go in pieces
 *   sparse             auto, gather, dense        auto
 *   sparse_max_blocks  a count; 0: not known      0
 *   register           on, off                    on; for a persistent call's buffer
 *
 * The last four must be the same on every rank. An unknown key or a bad value is refused. */

#define NCCLX_MAX_HINT 64 /* bytes in a value, with its terminator */

typedef struct ncclxHints ncclxHints;

ncclResult_t ncclxHintsCreate(ncclxHints **hints);
void ncclxHintsFree(ncclxHints *hints); /* NULL is fine */
/* Not thread-safe on one `hints`. */
ncclResult_t ncclxHintsSet(ncclxHints *hints, const char *key, const char *value);

/* Hints for single calls: this thread's calls prefer a copy of `hints` to their communicator's,
 * until it calls this again. NULL: none. */
void ncclxHintsUse(const ncclxHints *hints);

ncclResult_t ncclxCommSetHint(ncclComm_t comm, const char *key, const char *value);
ncclResult_t ncclxCommGetHint(ncclComm_t comm, const char *key, char value[NCCLX_MAX_HINT]);

/* ---- Communicators ----
 *
 * Any communicator will do, blocking or not. Its first use here gives it hints, a trace, scratch
 * memory and a watchdog thread, so it must end with ncclxCommDestroy, or with ncclxCommRelease
 * before its owner destroys it.
 *
 * The watchdog aborts a communicator when NCCL reports an asynchronous error while a call is
 * pending, or when its oldest pending call outlasts the timeout. That time counts from when the
 * call was made, or from the end of the one before it. */

/* For programs that do not link NCCL. Creation is a collective that waits, for the timeout in
 * `hints` at most. Those, which may be NULL, become the communicator's. */
ncclResult_t ncclxGetUniqueId(ncclUniqueId *id);
ncclResult_t ncclxCommCreate(int nranks, const ncclUniqueId *id, int rank, int device,
                             const ncclxHints *hints, ncclComm_t *comm);

/* Any output may be NULL. It works on an aborted communicator too. */
ncclResult_t ncclxCommPlace(ncclComm_t comm, int *rank, int *nranks, int *device);

/* Waits for pending calls, and frees all that ncclx holds for `comm`, whatever it returns. Graphs
 * that captured its calls must not run afterwards. Its requests and windows can then only be freed.
 * Destroy goes on to ncclCommDestroy, or to ncclCommAbort after a failure; both wait until those
 * graphs are destroyed. An earlier abort is no error here. NULL is fine. */
ncclResult_t ncclxCommRelease(ncclComm_t comm);
ncclResult_t ncclxCommDestroy(ncclComm_t comm);

/* In place of ncclxCommRelease, if the owner has already aborted or destroyed `comm`. It does not
 * touch the handle, and no other call may come first. A watchdog with calls pending does touch it,
 * so turn that off where an owner may do this. */
ncclResult_t ncclxCommAbandon(ncclComm_t comm);

/* Returns at once, and has this rank's pending calls stopped, NCCL's own too, so that their streams
 * go on; their outputs are unspecified. The handle stays valid until its owner destroys it, since
 * this uses ncclCommRevoke. So no graph that captured its calls may be launched after an abort, or
 * after a timeout: the replay is stopped too, but across hosts NCCL crashes first. `reason`, if not
 * NULL, appears in the errors. Peers learn from NCCL, or at their timeout. */
ncclResult_t ncclxCommAbort(ncclComm_t comm, const char *reason);

/* The error that aborted `comm`, or one that NCCL has met, or bad input found on the device. */
ncclResult_t ncclxCommGetAsyncError(ncclComm_t comm);

/* Waits for all that is on `stream`, and returns as ncclxCommGetAsyncError does. At the timeout it
 * aborts `comm`. So it also guards what the watchdog cannot see: graphs, and plain NCCL calls. */
ncclResult_t ncclxStreamSynchronize(ncclComm_t comm, cudaStream_t stream);

/* The state of `comm` with its past, current and pending calls, as JSON. The caller frees it with
 * free(). It works while another thread is stuck in a call, and after an abort. */
ncclResult_t ncclxCommDump(ncclComm_t comm, char **json);

/* ---- All-to-all ---- */

/* Counts and displacements are host arrays, with an entry for each rank; NULL displacements pack
 * the blocks in rank order. What one rank sends to another must be what that rank expects. */
ncclResult_t ncclxAllToAllv(const void *sendbuff, const size_t *sendcounts, const size_t *sdispls,
                            void *recvbuff, const size_t *recvcounts, const size_t *rdispls,
                            ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream);

/* Counts are device arrays, and the blocks are packed in rank order in buffers of `sendLength` and
 * `recvLength` elements. `maxcount`, the same on every rank, bounds each count: that many elements
 * travel between each pair, and a rank that is sent a bad or unexpected count receives nothing.
 * With a `maxcount` of 0 the call waits for the stream, reads the counts, and is ncclxAllToAllv. */
ncclResult_t ncclxDeviceAllToAllv(const void *sendbuff, size_t sendLength,
                                  const int64_t *sendcounts, void *recvbuff, size_t recvLength,
                                  const int64_t *recvcounts, size_t maxcount,
                                  ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream);

/* ---- Mixture of experts ---- */

#define NCCLX_MAX_COPIES 256

/* Which tokens go to which ranks. The arrays are in device memory. `maxRows` rows travel between
 * each pair. With a `maxRows` of 0 only the listed ones do, but each call waits for the stream. */
typedef struct ncclxRoute {
    size_t size;            /* sizeof(ncclxRoute) */
    size_t rowLength;       /* elements in a token; the same on every rank */
    size_t maxRows;         /* the most that any rank sends to any rank; the same on every rank */
    size_t tokenRows;       /* rows in this rank's `tokens` */
    size_t expertRows;      /* rows that this rank's `experts` can hold */
    size_t maxCopies;       /* the most times that one token is listed (top-k); for combine */
    size_t indexCount;      /* entries that `indices` can hold */
    const int64_t *indices; /* rows of `tokens`: those for rank 0, then for rank 1, and so on */
    const int64_t *sendcounts; /* how many of them are for each rank */
    int64_t *recvcounts;       /* rows from each rank: written by dispatch, read by combine */
} ncclxRoute;

/* Sends the listed tokens, which arrive packed in `experts`, in rank and list order. A rank that is
 * sent a bad count or index, or more than it can hold, receives nothing and gets counts of 0. */
ncclResult_t ncclxDispatch(const void *tokens, void *experts, const ncclxRoute *route,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream);

/* The way back: each row of `tokens` becomes the sum of the rows that return for it, in list order,
 * or zero if it is not listed. `weights`, unless NULL, holds a factor for each entry of `indices`.
 * For floating types; narrow ones are summed in float32 and rounded once. */
ncclResult_t ncclxCombine(const void *experts, void *tokens, const float *weights,
                          const ncclxRoute *route, ncclDataType_t datatype, ncclComm_t comm,
                          cudaStream_t stream);

/* ---- Reductions ---- */

/* Reduces in rank order, with narrow floats in float32 and one rounding. An element's result
 * depends on that element's inputs alone (NaN payloads aside), and is what mc_all_reduce gives for
 * ranks on one host. NCCL's five built-in operators. In place: sendbuff == recvbuff. */
ncclResult_t ncclxAllReduceReproducible(const void *sendbuff, void *recvbuff, size_t count,
                                        ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                        cudaStream_t stream);

/* Sums all ranks' blocks into `recvCount` elements that start as zero. This rank has `blockCount`
 * blocks of `blockLength` elements in `sendbuff`, and block i belongs at element recvIndices[i], a
 * device array. Ranks may have different numbers of blocks; one rank's blocks must not overlap.
 * `op` is ncclSum.
 *
 * Blocks are gathered if that sends less than a dense all-reduce. To learn the other ranks' counts
 * the call waits for the stream, unless sparse_max_blocks bounds them or `sparse` is dense. In a
 * graph, without that bound, it is dense. */
ncclResult_t ncclxAllReduceSparseBlock(const void *sendbuff, const int64_t *recvIndices,
                                       size_t blockCount, size_t blockLength, void *recvbuff,
                                       size_t recvCount, ncclDataType_t datatype, ncclRedOp_t op,
                                       ncclComm_t comm, cudaStream_t stream);

/* A reduce-scatter of ncclFloat32 that travels as ncclBfloat16, for ncclSum or ncclAvg. What leaves
 * a rank is rounded up or down at random, without bias, and summed in float32 in rank order. The
 * randomness depends on the seed (in device memory), the rank and the position alone: change the
 * seed between calls. In place: recvbuff == sendbuff + rank * recvcount. */
ncclResult_t ncclxReduceScatterQuantize(const void *sendbuff, void *recvbuff, size_t recvcount,
                                        ncclDataType_t inputType, ncclDataType_t transportType,
                                        ncclRedOp_t op, const uint64_t *seedPtr, ncclComm_t comm,
                                        cudaStream_t stream);

/* ---- Persistent collectives ----
 *
 * The receive buffer, of `maxRecvCount` elements in all, is checked and registered with NCCL once.
 * Each run then puts `count` elements from each rank at its start, on the stream given here.
 * `hints`, which may be NULL, hold for every run. */

typedef struct ncclxRequest ncclxRequest;

ncclResult_t ncclxAllGatherInit(void *recvbuff, size_t maxRecvCount, const ncclxHints *hints,
                                ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream,
                                ncclxRequest **request);
/* `datatype` is the request's. In place: `sendbuff` is this rank's block of the receive buffer. */
ncclResult_t ncclxAllGatherExec(const void *sendbuff, size_t count, ncclDataType_t datatype,
                                ncclxRequest *request);

ncclResult_t ncclxAllToAllInit(void *recvbuff, size_t maxRecvCount, const ncclxHints *hints,
                               ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream,
                               ncclxRequest **request);
ncclResult_t ncclxAllToAllExec(const void *sendbuff, size_t count, ncclxRequest *request);

/* Waits for the request's stream, which must still exist, and frees the handle whatever it returns.
 * NULL is fine. */
ncclResult_t ncclxPFree(ncclxRequest *request);

/* ---- Windows ----
 *
 * They need NCCL 2.29 and the kernels; otherwise registration is not supported, and says so. A
 * graph needs 2.30 to capture their calls. Signals in graphs count apart from the others, and no
 * abort ends a graph's wait for one. The first window splits a communicator off, which ends with
 * ncclxCommRelease, so NCCL's own windows and signals are apart from these. */

typedef struct ncclxWindow ncclxWindow;

/* Memory of `device` that a window can expose, from ncclMemAlloc. Freeing waits for the device, and
 * NULL is fine. */
ncclResult_t ncclxMemAlloc(int device, size_t bytes, void **buffer);
ncclResult_t ncclxMemFree(void *buffer);

/* A collective that waits. `buffer` comes from ncclxMemAlloc or ncclMemAlloc and is aligned to
 * 4096, and `bytes` is the same on every rank. */
ncclResult_t ncclxWinRegister(void *buffer, size_t bytes, ncclComm_t comm, ncclxWindow **window);

/* Every rank calls it, once no rank's puts to or from the window are pending. It frees the handle
 * whatever it returns. NULL is fine. */
ncclResult_t ncclxWinFree(ncclxWindow *window);

/* Copies into the peer's buffer, from its element `offset` on, and then signals it: NCCL has no put
 * without a signal. `source` lies in a window of the same communicator, this one or another. */
ncclResult_t ncclxPutSignal(const void *source, size_t count, ncclDataType_t datatype, int peer,
                            size_t offset, ncclxWindow *window, cudaStream_t stream);

/* A signal arrives after this rank's earlier puts to the peer. */
ncclResult_t ncclxSignal(int peer, ncclxWindow *window, cudaStream_t stream);

/* Holds `stream` until `count` more signals have come from the peer. NCCL counts signals for the
 * communicator, so those of all its windows count together. */
ncclResult_t ncclxWaitSignal(int peer, int count, ncclxWindow *window, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
