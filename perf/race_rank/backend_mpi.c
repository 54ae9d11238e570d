/* perf/compare compiles this once for each MPI that it finds. Results go unchecked because MPI's
 * default error handler ends the job. */
#include "backend.h"
#include "fail.h"
#include "over_mpi.h"

#include <mpi.h>
#include <stdlib.h>

static int next_rank, previous_rank;

int backend_launched_rank(void) {
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    if (!rank)
        rank = getenv("PMI_RANK");
    if (!rank)
        race_fail("the launcher set neither OMPI_COMM_WORLD_RANK nor PMI_RANK");
    return (int)strtol(rank, NULL, 10);
}

int backend_start(void) {
    int rank, size;
    MPI_Init(NULL, NULL); /* MPI_THREAD_SINGLE, the level at which every MPI is fastest */
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    next_rank = (rank + 1) % size;
    previous_rank = (rank + size - 1) % size;
#ifdef RACE_OVER_MPI
    over_mpi_start(rank, size);
#endif
    return size;
}

void backend_stop(void) {
#ifdef RACE_OVER_MPI
    over_mpi_stop();
#endif
    MPI_Finalize();
}

void *backend_allocate(size_t bytes) {
    race_fail("cannot allocate %zu bytes: an MPI races on malloc'd buffers only", bytes);
}

void backend_call(const race_call *call) {
    if (call->type != RACE_FLOAT32)
        race_fail("MPI has no 16-bit floating types");
#ifdef RACE_OVER_MPI
    if (over_mpi_call(call))
        return;
#endif
    int count = (int)call->count;
    MPI_Request request;
    switch (call->collective) {
    case RACE_ALL_REDUCE:
        MPI_Allreduce(call->in, call->out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        break;
    case RACE_ALL_REDUCE_IN_PLACE:
        MPI_Allreduce(MPI_IN_PLACE, call->out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        break;
    case RACE_ALL_REDUCE_ASYNC:
        MPI_Iallreduce(call->in, call->out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        break;
    case RACE_ALL_GATHER:
        MPI_Allgather(call->in, count, MPI_FLOAT, call->out, count, MPI_FLOAT, MPI_COMM_WORLD);
        break;
    case RACE_REDUCE_SCATTER:
        MPI_Reduce_scatter_block(call->in, call->out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        break;
    case RACE_ALL_TO_ALL:
        MPI_Alltoall(call->in, count, MPI_FLOAT, call->out, count, MPI_FLOAT, MPI_COMM_WORLD);
        break;
    case RACE_BROADCAST:
        MPI_Bcast(call->out, count, MPI_FLOAT, 0, MPI_COMM_WORLD);
        break;
    case RACE_REDUCE:
        MPI_Reduce(call->in, call->out, count, MPI_FLOAT, MPI_SUM, 0, MPI_COMM_WORLD);
        break;
    case RACE_SENDRECV:
        MPI_Sendrecv(call->in, count, MPI_FLOAT, next_rank, 0, call->out, count, MPI_FLOAT,
                     previous_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        break;
    case RACE_BARRIER:
        MPI_Barrier(MPI_COMM_WORLD);
        break;
    }
}
