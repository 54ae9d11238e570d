/* What jaxlib's loader looks up and XLA never uses. It ends the process if one name is missing. */
#include "abi.h"

EXPORT const int mpiabi_version_major = 2, mpiabi_version_minor = 9, mpiabi_version_patch = 0;
EXPORT const int mpiwrapper_version_major = 0, mpiwrapper_version_minor = 0,
                 mpiwrapper_version_patch = 0;

/* Declares a function and starts its definition. */
#define DEFINE(type, name)                                                                         \
    EXPORT type name(void);                                                                        \
    type name(void)

DEFINE(void, mpiwrapper_export_fortran_constants_) {}

/* Buffers on devices are not taken. */
DEFINE(int, MPIXABI_Query_cuda_support) {
    return 0;
}
DEFINE(int, MPIXABI_Query_hip_support) {
    return 0;
}
DEFINE(int, MPIXABI_Query_ze_support) {
    return 0;
}

/* Zeros, of the widest type that the loader reads. MPI_SUCCESS is among them. */
#define CONSTANT(name) EXPORT const int64_t MPIABI_##name = 0;

#define FUNCTION(name)                                                                             \
    DEFINE(int, MPIABI_##name) {                                                                   \
        return abi_refuse("MPI_" #name " is not supported: only XLA's CPU collectives are");       \
    }

#include "unused.inc"
