// oneCCL as a contestant of perf/compare, which compiles this.
#include "over_mpi.h"

#include <mpi.h>
#include <oneapi/ccl.hpp>

#include <optional>

static std::optional<ccl::communicator> comm;

void over_mpi_start(int rank, int size) {
    ccl::init();
    ccl::shared_ptr_class<ccl::kvs> kvs;
    ccl::kvs::address_type address{};
    if (rank == 0) {
        kvs = ccl::create_main_kvs();
        address = kvs->get_address();
    }
    MPI_Bcast(address.data(), static_cast<int>(address.size()), MPI_BYTE, 0, MPI_COMM_WORLD);
    comm = ccl::create_communicator(size, rank, rank == 0 ? kvs : ccl::create_kvs(address));
}

void over_mpi_stop() {
    comm.reset();
}

bool over_mpi_call(const race_call *call) {
    constexpr auto type = ccl::datatype::float32;
    constexpr auto sum = ccl::reduction::sum;
    const void *in = call->in;
    switch (call->collective) {
    case RACE_ALL_REDUCE:
    case RACE_ALL_REDUCE_IN_PLACE:
    case RACE_ALL_REDUCE_ASYNC:
        ccl::allreduce(in, call->out, call->count, type, sum, *comm).wait();
        return true;
    case RACE_ALL_GATHER:
        ccl::allgather(in, call->out, call->count, type, *comm).wait();
        return true;
    case RACE_REDUCE_SCATTER:
        ccl::reduce_scatter(in, call->out, call->count, type, sum, *comm).wait();
        return true;
    case RACE_ALL_TO_ALL:
        ccl::alltoall(in, call->out, call->count, type, *comm).wait();
        return true;
    case RACE_BROADCAST:
        ccl::broadcast(call->out, call->count, type, 0, *comm).wait();
        return true;
    case RACE_REDUCE:
        ccl::reduce(in, call->out, call->count, type, sum, 0, *comm).wait();
        return true;
    default:
        return false;
    }
}
