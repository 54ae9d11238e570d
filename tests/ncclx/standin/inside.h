/* What the stand-in's C and C++ parts share. */
#ifndef TESTS_STANDIN_INSIDE_H
#define TESTS_STANDIN_INSIDE_H

#include "standin.h"

#include <ncclx/elements.h>

#ifdef __cplusplus
extern "C" {
#endif

extern const int standin_version;

typedef struct standin_kernel {
    const char *name;
    size_t bytes; /* of its arguments */
    /* Passes each pointer among the arguments through `translate`, and runs the items. */
    void (*run)(void *arguments, size_t items, void *(*translate)(const void *pointer));
} standin_kernel;

/* NULL if there is none. */
const standin_kernel *standin_find_kernel(const char *name);

/* Multiplies each element by `factor`, which has their type. */
void standin_scale(char *data, size_t count, ncclDataType_t datatype, uint64_t factor);

/* Reduces `ranks` inputs, which lie one after another, as a ring would. */
void standin_reduce(char *out, const char *inputs, int ranks, size_t count, ncclDataType_t datatype,
                    ncclRedOp_t op);
/* 0 for an unknown type. */
size_t standin_size_of(ncclDataType_t datatype);

/* With no bytes and no window, it only signals. */
ncclResult_t standin_put(const char *name, const void *from, size_t count, ncclDataType_t datatype,
                         int peer, ncclWindow_t window, size_t offset, int reserved,
                         ncclComm_t comm, cudaStream_t stream);
ncclResult_t standin_wait(int count, const ncclWaitSignalDesc_t *waits, ncclComm_t comm,
                          cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
