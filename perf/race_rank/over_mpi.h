/* A library that an MPI starts, and that takes some of the calls from it: see tests/perf/peers. */
#ifndef RACE_OVER_MPI_H
#define RACE_OVER_MPI_H

#include "backend.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Right after MPI_Init, and right before MPI_Finalize. */
void over_mpi_start(int rank, int size);
void over_mpi_stop(void);

/* Returns false to leave the call to the MPI. */
bool over_mpi_call(const race_call *call);

#ifdef __cplusplus
}
#endif

#endif
