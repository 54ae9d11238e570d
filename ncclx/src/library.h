/* What the loaded libraries provide besides the table. */
#ifndef NCCLX_LIBRARY_H
#define NCCLX_LIBRARY_H

#include "error.h"

/* Refuses a device that is not there. */
ncclResult_t ncclx_check_device(const char *who, const ncclx_table *api, int device);

/* A function of the driver, in the form that it has had since CUDA 11.7, or NULL. */
void *ncclx_driver_function(const ncclx_table *api, const char *name);

/* cuCtxGetCurrent, cuPointerGetAttributes and cuMemGetHandleForAddressRange. */
typedef unsigned ncclx_get_context(void **context);
typedef unsigned ncclx_get_attributes(unsigned count, unsigned *attributes, void **values,
                                      unsigned long long address);
typedef unsigned ncclx_get_handle(void *handle, unsigned long long address, size_t bytes,
                                  unsigned type, unsigned long long flags);
#define NCCLX_DMA_BUF_FD 1
#define NCCLX_POINTER_MEMORY_TYPE 2
#define NCCLX_POINTER_IS_MANAGED 8
#define NCCLX_POINTER_DEVICE_ORDINAL 9
#define NCCLX_POINTER_IS_LEGACY_IPC 10
#define NCCLX_POINTER_RANGE_START 11
#define NCCLX_POINTER_RANGE_SIZE 12
#define NCCLX_MEMORY_TYPE_DEVICE 2

#endif
