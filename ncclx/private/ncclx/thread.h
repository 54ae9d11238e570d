/* A thread's CUDA state, which a call changes only for as long as it lasts. */
#ifndef NCCLX_THREAD_H
#define NCCLX_THREAD_H

#include <ncclx/table.h>

#ifdef __cplusplus
extern "C" {
#endif

/* While any thread captures a graph, CUDA refuses allocations and queries, and spoils the graph,
 * unless the thread that makes them is in relaxed capture mode. */
typedef struct ncclx_relaxed {
    enum cudaStreamCaptureMode before;
    cudaError_t error;
} ncclx_relaxed;

ncclx_relaxed ncclx_relax(const ncclx_table *api);
void ncclx_unrelax(const ncclx_table *api, ncclx_relaxed relaxed);

/* `before` is the device to go back to, or -1 if there is no need, also after a failure. A thread
 * that had no context stays on `device`, since going back would make one on device 0. Errors are
 * reported as in ncclx.h, after `who`. */
ncclResult_t ncclx_enter_device(const char *who, const ncclx_table *api, int device, int *before);
void ncclx_leave_device(const ncclx_table *api, int before);

#ifdef __cplusplus
}
#endif

#endif
