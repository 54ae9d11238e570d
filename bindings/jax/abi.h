/* jaxlib can run its CPU collectives on any library that has MPIwrapper's ABI. This one implements
 * the calls that XLA makes, in the way that XLA makes them. It is no MPI. */
#ifndef MESHCOMMS_JAX_ABI_H
#define MESHCOMMS_JAX_ABI_H

#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

/* The ABI's communicators, types, operators and requests. */
typedef uintptr_t abi_handle;

/* The loader reads MPI_SUCCESS from us, as it does every constant. */
enum {
    ABI_SUCCESS = 0,
    ABI_FAILURE = 1
};

/* Sets what MPIABI_Error_string tells this thread, and returns ABI_FAILURE. */
int abi_refuse(const char *reason);

#endif
