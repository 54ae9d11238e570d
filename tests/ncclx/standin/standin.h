/* A stand-in for NCCL and the CUDA runtime, in host memory. One shared library exports both: every
 * function of ncclx's table under its real name, and the controls below. Name its file in
 * MESHCOMMS_NCCL_LIBRARY and MESHCOMMS_CUDA_LIBRARY, or link or preload it. standin_2_28 plays NCCL
 * 2.28.9, and standin_newest the version in CMakeLists.txt, which has one-sided calls.
 *
 * It is as strict as the documentation allows, and has what NCCL's source adds to that:
 * - Ranks are threads or processes, each with a device of its own. Device memory faults when the
 *   host touches it, and starts out dirty.
 * - A stream's work runs later, on another thread: when somebody asks after it, or after 1 ms.
 * - Nothing in a group starts before its end. A send lasts until it is received. The first call
 *   with a peer blocks until the peer makes its own.
 * - Calls that do not match hang until an abort, and give an asynchronous error.
 * - NCCL's reductions round at every step, in an order that depends on the position.
 * - While a graph is captured, calls that CUDA calls unsafe spoil it.
 * - Kernels are ncclx's, found by name. Their items run backwards.
 * - A kernel loads at its first launch on a device, once all that runs there has ended. No query
 *   returns meanwhile. Nor is an event queried while its stream is captured.
 * - The runtime's look-up of a pointer makes a context on the current device. So does ncclMemFree,
 *   which waits for no stream.
 * - Destroying and aborting wait for the communicator's graphs. After a revoke they do not, and a
 *   replay waits until an abort, or a shrink that aborts. A non-blocking communicator launches and
 *   revokes on another thread. A revoke is unsafe in a capture, and makes a context.
 * - The first one-sided call is a collective, and nothing ends a wait for a signal. Graphs have
 *   signals of their own.
 * - A split or a shrink needs a parent with no error and no calls outstanding; a revoked one will
 * do. The parent's abort ends it, and writes into a child that has failed. Shared resources mean
 * one abort for both. A second shrink of a parent, and a failed split without a color, break rules.
 * - Before 2.29.7, one rank's average or pre-multiplied sum may leave the last elements unwritten.
 *
 * Variables, each read when it matters:
 *   MC_STANDIN_DEVICES       how many there are: 8
 *   MC_STANDIN_NCCL_VERSION  what ncclGetVersion says, such as 22707
 *   MC_STANDIN_CUDA_VERSION  what cudaRuntimeGetVersion says: 13000
 *   MC_STANDIN_VISIBLE=1     the host may touch device memory, as a NIC does
 *   MC_STANDIN_DMA_BUF=1     a dma-buf can be had; it is an empty file of the right length
 * and NCCL's own NCCL_HOSTID, NCCL_MULTI_RANK_GPU_ENABLE, NCCL_WIN_ENABLE, NCCL_LOCAL_REGISTER,
 * NCCL_COMM_SPLIT_SHARE_RESOURCES and NCCL_COMM_SHRINK_SHARE_RESOURCES. */
#ifndef TESTS_STANDIN_H
#define TESTS_STANDIN_H

#include <ncclx/table.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Makes this thread's n-th next call fail; 0: none. A call that frees something still does.
 * How often a program polls depends on timing, so four functions are not counted. An `n` of -1 to
 * -4 fails the next cudaStreamQuery, cudaEventQuery, cudaEventElapsedTime or ncclCommGetAsyncError.
 */
void standin_fail_call(long n);
/* The function that has failed on this thread since, or NULL. */
const char *standin_failed_call(void);
/* Makes the n-th next call of one function fail, on any thread. */
void standin_fail_function(const char *name, long n);

/* Gives a communicator an asynchronous error. Its work hangs from then on, until an abort. */
void standin_break(ncclComm_t comm, ncclResult_t error);

/* Does what the first launch of one of the program's kernels does, on the current device. */
void standin_load_kernel(void);

/* The devices on which this process has a context, as a bit for each. */
unsigned standin_contexts(void);

/* How many operations of this name have been enqueued in this process, or with "launch", how many
 * launches they have taken. It also counts the calls that create communicators, cudaEventQuery and
 * cuPointerGetAttributes. */
long standin_count(const char *name);

/* Runs inside each later split and shrink of this process, before the ranks meet. */
void standin_in_child_creation(void (*function)(void));

/* 1 if a communicator has this byte registered, 2 if it has it in a window, or their sum. */
int standin_registered(const void *address);

/* The configuration of the latest communicator. */
ncclConfig_t standin_config(void);

/* The bytes that this rank has sent to others, as if collectives were rings. */
size_t standin_bytes_sent(ncclComm_t comm);

/* The rules broken so far in this process. Each is also printed. */
int standin_misuses(void);

/* The allocations, streams, events, graphs, communicators and registrations that exist, but for
 * what comms stages with until the process ends: pinned memory that is not mapped, with a stream
 * and two events for each allocation. */
int standin_resources(void);

#define STANDIN_DECLARE(result, name, ...) result name(__VA_ARGS__);
#ifndef NCCL_VERSION_CODE
NCCLX_FUNCTIONS(STANDIN_DECLARE)
/* What programs commonly use besides. */
ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank);
ncclResult_t ncclCommInitAll(ncclComm_t *comms, int size, const int *devices);
cudaError_t cudaStreamCreate(cudaStream_t *stream);
cudaError_t cudaEventCreate(cudaEvent_t *event);
#endif

#ifdef __cplusplus
}
#endif

#endif
