/* This thread's last error. */
#ifndef NCCLX_ERROR_H
#define NCCLX_ERROR_H

#include <ncclx/table.h>

#include <stdarg.h>

#define NCCLX_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

typedef struct ncclx_error {
    ncclResult_t result;
    ncclxCause cause;
    char text[512];
} ncclx_error;

/* Each sets the error, as "who: text", and returns its result. */
ncclResult_t ncclx_fail(const char *who, ncclxCause cause, const char *format, ...) NCCLX_PRINTF(3);
ncclResult_t ncclx_vfail(const char *who, ncclxCause cause, const char *format, va_list arguments);
ncclResult_t ncclx_no_memory(const char *who);

/* Each sets the error unless `function` succeeded. */
ncclResult_t ncclx_nccl_outcome(const char *who, const ncclx_table *api, const char *function,
                                ncclResult_t result);
ncclResult_t ncclx_cuda_outcome(const char *who, const ncclx_table *api, const char *function,
                                cudaError_t error);
#define NCCLX_TRY_NCCL(who, api, function, ...)                                                    \
    ncclx_nccl_outcome(who, api, #function, (api)->function(__VA_ARGS__))
#define NCCLX_TRY_CUDA(who, api, function, ...)                                                    \
    ncclx_cuda_outcome(who, api, #function, (api)->function(__VA_ARGS__))

/* For a harmless failure: clears it, or CUDA would return it from the program's next
 * cudaGetLastError. */
static inline void ncclx_ignore(const ncclx_table *api, cudaError_t error) {
    if (error != cudaSuccess)
        api->cudaGetLastError();
}

ncclx_error *ncclx_thread_error(void);

#endif
