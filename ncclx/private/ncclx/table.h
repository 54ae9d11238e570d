/* The one table of NCCL and CUDA functions, filled at run time. Members have the functions' own
 * names and types. Shared with comms and perf under a private symbol version. */
#ifndef NCCLX_TABLE_H
#define NCCLX_TABLE_H

#include <meshcomms/ncclx.h>
#include <ncclx/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Each list is X(result, name, parameters...). */
/* clang-format off */
#define NCCLX_NCCL_FUNCTIONS(X)                                                                    \
    X(ncclResult_t, ncclGetVersion, int *)                                                         \
    X(const char *, ncclGetErrorString, ncclResult_t)                                              \
    X(const char *, ncclGetLastError, ncclComm_t)                                                  \
    X(ncclResult_t, ncclGetUniqueId, ncclUniqueId *)                                               \
    X(ncclResult_t, ncclCommInitRankConfig, ncclComm_t *, int, ncclUniqueId, int, ncclConfig_t *)  \
    X(ncclResult_t, ncclCommSplit, ncclComm_t, int, int, ncclComm_t *, ncclConfig_t *)             \
    X(ncclResult_t, ncclCommShrink, ncclComm_t, int *, int, ncclComm_t *, ncclConfig_t *, int)     \
    X(ncclResult_t, ncclCommDestroy, ncclComm_t)                                                   \
    X(ncclResult_t, ncclCommAbort, ncclComm_t)                                                     \
    X(ncclResult_t, ncclCommRevoke, ncclComm_t, int)                                               \
    X(ncclResult_t, ncclCommGetAsyncError, ncclComm_t, ncclResult_t *)                             \
    X(ncclResult_t, ncclCommCount, ncclComm_t, int *)                                              \
    X(ncclResult_t, ncclCommUserRank, ncclComm_t, int *)                                           \
    X(ncclResult_t, ncclCommCuDevice, ncclComm_t, int *)                                           \
    X(ncclResult_t, ncclCommRegister, ncclComm_t, void *, size_t, void **)                         \
    X(ncclResult_t, ncclCommDeregister, ncclComm_t, void *)                                        \
    X(ncclResult_t, ncclCommWindowRegister, ncclComm_t, void *, size_t, ncclWindow_t *, int)       \
    X(ncclResult_t, ncclCommWindowDeregister, ncclComm_t, ncclWindow_t)                            \
    X(ncclResult_t, ncclMemAlloc, void **, size_t)                                                 \
    X(ncclResult_t, ncclMemFree, void *)                                                           \
    X(ncclResult_t, ncclRedOpCreatePreMulSum, ncclRedOp_t *, void *, ncclDataType_t,               \
      ncclScalarResidence_t, ncclComm_t)                                                           \
    X(ncclResult_t, ncclRedOpDestroy, ncclRedOp_t, ncclComm_t)                                     \
    X(ncclResult_t, ncclGroupStart, void)                                                          \
    X(ncclResult_t, ncclGroupEnd, void)                                                            \
    X(ncclResult_t, ncclSend, const void *, size_t, ncclDataType_t, int, NCCLX_ON)                 \
    X(ncclResult_t, ncclRecv, void *, size_t, ncclDataType_t, int, NCCLX_ON)                       \
    X(ncclResult_t, ncclAllReduce, NCCLX_DATA, ncclRedOp_t, NCCLX_ON)                              \
    X(ncclResult_t, ncclReduce, NCCLX_DATA, ncclRedOp_t, int, NCCLX_ON)                            \
    X(ncclResult_t, ncclReduceScatter, NCCLX_DATA, ncclRedOp_t, NCCLX_ON)                          \
    X(ncclResult_t, ncclBroadcast, NCCLX_DATA, int, NCCLX_ON)                                      \
    X(ncclResult_t, ncclAllGather, NCCLX_DATA, NCCLX_ON)                                           \
    X(ncclResult_t, ncclAlltoAll, NCCLX_DATA, NCCLX_ON)                                            \
    X(ncclResult_t, ncclGather, NCCLX_DATA, int, NCCLX_ON)                                         \
    X(ncclResult_t, ncclScatter, NCCLX_DATA, int, NCCLX_ON)
#define NCCLX_DATA const void *, void *, size_t, ncclDataType_t
#define NCCLX_ON ncclComm_t, cudaStream_t

/* Only if ncclPutSignal is not NULL, which takes NCCL 2.29. */
#define NCCLX_WINDOW_FUNCTIONS(X)                                                                  \
    X(ncclResult_t, ncclPutSignal, const void *, size_t, ncclDataType_t, int, ncclWindow_t,        \
      size_t, int, int, unsigned, NCCLX_ON)                                                        \
    X(ncclResult_t, ncclSignal, int, int, int, unsigned, NCCLX_ON)                                 \
    X(ncclResult_t, ncclWaitSignal, int, ncclWaitSignalDesc_t *, NCCLX_ON)

#define NCCLX_CUDA_FUNCTIONS(X)                                                                    \
    X(cudaError_t, cudaRuntimeGetVersion, int *)                                                   \
    X(const char *, cudaGetErrorString, cudaError_t)                                               \
    X(cudaError_t, cudaGetLastError, void)                                                         \
    X(cudaError_t, cudaGetDeviceCount, int *)                                                      \
    X(cudaError_t, cudaGetDevice, int *)                                                           \
    X(cudaError_t, cudaSetDevice, int)                                                             \
    X(cudaError_t, cudaDeviceSynchronize, void)                                                    \
    X(cudaError_t, cudaMalloc, void **, size_t)                                                    \
    X(cudaError_t, cudaFree, void *)                                                               \
    X(cudaError_t, cudaMallocAsync, void **, size_t, cudaStream_t)                                 \
    X(cudaError_t, cudaFreeAsync, void *, cudaStream_t)                                            \
    X(cudaError_t, cudaHostAlloc, void **, size_t, unsigned)                                       \
    X(cudaError_t, cudaFreeHost, void *)                                                           \
    X(cudaError_t, cudaPointerGetAttributes, struct cudaPointerAttributes *, const void *)         \
    X(cudaError_t, cudaMemcpy, void *, const void *, size_t, enum cudaMemcpyKind)                  \
    X(cudaError_t, cudaMemcpyAsync, void *, const void *, size_t, enum cudaMemcpyKind,             \
      cudaStream_t)                                                                                \
    X(cudaError_t, cudaMemcpy2DAsync, void *, size_t, const void *, size_t, size_t, size_t,        \
      enum cudaMemcpyKind, cudaStream_t)                                                           \
    X(cudaError_t, cudaMemsetAsync, void *, int, size_t, cudaStream_t)                             \
    X(cudaError_t, cudaStreamCreateWithFlags, cudaStream_t *, unsigned)                            \
    X(cudaError_t, cudaStreamDestroy, cudaStream_t)                                                \
    X(cudaError_t, cudaStreamQuery, cudaStream_t)                                                  \
    X(cudaError_t, cudaStreamSynchronize, cudaStream_t)                                            \
    X(cudaError_t, cudaStreamWaitEvent, cudaStream_t, cudaEvent_t, unsigned)                       \
    X(cudaError_t, cudaLaunchHostFunc, cudaStream_t, cudaHostFn_t, void *)                         \
    X(cudaError_t, cudaEventCreateWithFlags, cudaEvent_t *, unsigned)                              \
    X(cudaError_t, cudaEventDestroy, cudaEvent_t)                                                  \
    X(cudaError_t, cudaEventRecord, cudaEvent_t, cudaStream_t)                                     \
    X(cudaError_t, cudaEventQuery, cudaEvent_t)                                                    \
    X(cudaError_t, cudaEventSynchronize, cudaEvent_t)                                              \
    X(cudaError_t, cudaEventElapsedTime, float *, cudaEvent_t, cudaEvent_t)                        \
    X(cudaError_t, cudaThreadExchangeStreamCaptureMode, enum cudaStreamCaptureMode *)              \
    X(cudaError_t, cudaStreamIsCapturing, cudaStream_t, enum cudaStreamCaptureStatus *)            \
    X(cudaError_t, cudaStreamGetCaptureInfo, cudaStream_t, enum cudaStreamCaptureStatus *,         \
      unsigned long long *, cudaGraph_t *, const cudaGraphNode_t **, const cudaGraphEdgeData **,   \
      size_t *)                                                                                    \
    X(cudaError_t, cudaStreamBeginCapture, cudaStream_t, enum cudaStreamCaptureMode)               \
    X(cudaError_t, cudaStreamEndCapture, cudaStream_t, cudaGraph_t *)                              \
    X(cudaError_t, cudaGraphInstantiateWithFlags, cudaGraphExec_t *, cudaGraph_t,                  \
      unsigned long long)                                                                          \
    X(cudaError_t, cudaGraphLaunch, cudaGraphExec_t, cudaStream_t)                                 \
    X(cudaError_t, cudaGraphExecDestroy, cudaGraphExec_t)                                          \
    X(cudaError_t, cudaGraphDestroy, cudaGraph_t)                                                  \
    X(cudaError_t, cudaUserObjectCreate, cudaUserObject_t *, void *, cudaHostFn_t, unsigned,       \
      unsigned)                                                                                    \
    X(cudaError_t, cudaUserObjectRelease, cudaUserObject_t, unsigned)                              \
    X(cudaError_t, cudaGraphRetainUserObject, cudaGraph_t, cudaUserObject_t, unsigned, unsigned)   \
    X(cudaError_t, cudaLibraryLoadData, cudaLibrary_t *, const void *, enum cudaJitOption *,       \
      void **, unsigned, enum cudaLibraryOption *, void **, unsigned)                              \
    X(cudaError_t, cudaLibraryGetKernel, cudaKernel_t *, cudaLibrary_t, const char *)              \
    X(cudaError_t, cudaFuncGetAttributes, struct cudaFuncAttributes *, const void *)               \
    X(cudaError_t, cudaLaunchKernel, const void *, dim3, dim3, void **, size_t, cudaStream_t)      \
    X(cudaError_t, cudaGetDriverEntryPointByVersion, const char *, void **, unsigned,              \
      unsigned long long, enum cudaDriverEntryPointQueryResult *)
/* clang-format on */

#define NCCLX_FUNCTIONS(X)                                                                         \
    NCCLX_NCCL_FUNCTIONS(X)                                                                        \
    NCCLX_WINDOW_FUNCTIONS(X) NCCLX_CUDA_FUNCTIONS(X)

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declarator */
#define NCCLX_MEMBER(result, name, ...) result (*name)(__VA_ARGS__);

typedef struct ncclx_table {
    int nccl_version, cuda_version, devices;
    NCCLX_FUNCTIONS(NCCLX_MEMBER)
} ncclx_table;

/* Finds both libraries, as ncclxGetInfo describes, and fails as it does. After one success it costs
 * a load, and the table never changes. Thread-safe. */
ncclResult_t ncclx_load(const ncclx_table **api);

/* The same for the CUDA runtime alone: NCCL's members must not be read. */
ncclResult_t ncclx_load_cuda(const ncclx_table **api);

#ifdef __cplusplus
}
#endif

#endif
