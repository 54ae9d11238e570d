// DeepSpeed's shared-memory all-reduce as a contestant of perf/compare, which compiles this with
// DeepSpeed's shm.cpp. It is called without torch, and so pays for no dispatch.
#include "over_mpi.h"

#include <mpi.h>
#include <torch/extension.h>

#include <shm.h>

#include <sys/mman.h>

void over_mpi_start(int rank, int size) {
    int job = getpid();
    MPI_Bcast(&job, 1, MPI_INT, 0, MPI_COMM_WORLD);
    std::string address = "race", port = std::to_string(job);
    shm_initialize(size, rank, address.data(), port.data());
    MPI_Barrier(MPI_COMM_WORLD);
    // It would leave its file behind.
    shm_unlink(("deepspeed_allreduce_buffer_" + std::to_string(getuid()) + "_race_" + port + "_" +
                std::to_string(rank))
                   .c_str());
}

void over_mpi_stop() {}

bool over_mpi_call(const race_call *call) {
    if (call->collective != RACE_ALL_REDUCE && call->collective != RACE_ALL_REDUCE_IN_PLACE)
        return false;
    const size_t bytes = call->count * sizeof(float);
    // It works only in place.
    if (call->in != call->out)
        std::memcpy(call->out, call->in, bytes);
    torch::Tensor tensor{call->out};
    all_reduce_outer_loop(tensor, call->count, static_cast<int>(bytes));
    return true;
}
