// The collectives and windows of ncclx. It sees only pointers, so buffer sizes are checked here.
#include "nccl_comm.hpp"

namespace meshcomms::python {

using Any = py::handle;

static ncclDataType_t type_to_reduce(const Buffer &buffer) {
    if (buffer.dtype.nccl)
        return *buffer.dtype.nccl;
    refuse(buffer.name + ("is " + buffer.dtype.text() + ", which NCCL cannot reduce"),
           MC_NOT_SUPPORTED);
}

// A type that NCCL lacks moves as one of the same size.
static ncclDataType_t type_to_move(const Buffer &buffer) {
    if (buffer.dtype.nccl)
        return *buffer.dtype.nccl;
    for (const Dtype &other : DTYPES)
        if (other.nccl && other.bytes() == buffer.dtype.bytes())
            return *other.nccl;
    refuse(buffer.name + ("is " + buffer.dtype.text() + ", and NCCL has no type of that size"),
           MC_NOT_SUPPORTED);
}

static ncclRedOp_t read_nccl_op(const NcclCall &call, Any op) {
    switch (read_op(call.name("op"), op).first) {
    // clang-format off
    case MC_SUM: return ncclSum;
    case MC_PROD: return ncclProd;
    case MC_MIN: return ncclMin;
    case MC_MAX: return ncclMax;
    case MC_AVG: return ncclAvg;
    // clang-format on
    default:
        refuse(call.name("op") + "must be SUM, PRODUCT, MIN, MAX or AVG", MC_NOT_SUPPORTED);
    }
}

// The elements of `buffer`, which must have this type and, if it is given, this length.
template <class Element>
static Element *elements_of(const Buffer &buffer, const char *dtype,
                            std::optional<size_t> length = {}) {
    if (buffer.dtype.text() != dtype)
        refuse(buffer.name + ("is " + buffer.dtype.text() + ", not " + dtype));
    if (length && buffer.elements() != *length)
        refuse(buffer.name + ("has " + std::to_string(buffer.elements()) + " elements, not " +
                              std::to_string(*length)));
    return reinterpret_cast<Element *>(buffer.data);
}

// ---- All-to-all ----

// One side of an all-to-all-v, with every block inside its buffer.
struct Side {
    Side(const NcclCall &call, const Buffer &buffer, const char *counts_name, Any given_counts,
         const char *offsets_name, Any given_offsets)
        : counts(read_sizes(call, counts_name, given_counts)) {
        const bool is_packed = given_offsets.is_none();
        offsets = is_packed ? counts : read_sizes(call, offsets_name, given_offsets);
        // Each is under 2^63, so the sum of two cannot wrap.
        for (size_t rank = 0, end = 0; rank < counts.size(); rank++) {
            offsets[rank] = is_packed ? end : offsets[rank];
            end = offsets[rank] + counts[rank];
            if (counts[rank] && end > buffer.elements())
                refuse(buffer.name + ("has " + std::to_string(buffer.elements()) +
                                      " elements, but the block of rank " + std::to_string(rank) +
                                      " ends at " + std::to_string(end)));
        }
    }

    static std::vector<size_t> read_sizes(const NcclCall &call, const char *argument, Any given) {
        const Name name = call.name(argument);
        std::vector<size_t> sizes;
        for (Any size : read_per_rank(name, read_sequence(name, given), call.comm.size))
            sizes.push_back(read_size(name.at(sizes.size()), size));
        return sizes;
    }

    std::vector<size_t> counts, offsets;
};

static void all_to_all_v(NcclComm &comm, Any output, Any input, Any output_counts, Any input_counts,
                         Any output_offsets, Any input_offsets, Any hints) {
    NcclCall call(comm, "all_to_all_v", hints);
    const Buffer &out = call.writes("output", output), &in = call.reads("input", input);
    check_same_type(out, in);
    const Side to(call, out, "output_counts", output_counts, "output_offsets", output_offsets);
    const Side from(call, in, "input_counts", input_counts, "input_offsets", input_offsets);
    call.run([&, type = type_to_move(in)](cudaStream_t stream) {
        return ncclxAllToAllv(in.data, from.counts.data(), from.offsets.data(), out.data,
                              to.counts.data(), to.offsets.data(), type, comm.handle, stream);
    });
}

static void device_all_to_all_v(NcclComm &comm, Any output, Any input, Any output_counts,
                                Any input_counts, Any max_count, Any hints) {
    NcclCall call(comm, "device_all_to_all_v", hints);
    const Buffer &out = call.writes("output", output), &in = call.reads("input", input);
    check_same_type(out, in);
    auto *to = elements_of<int64_t>(call.reads("output_counts", output_counts), "int64", comm.size);
    auto *from = elements_of<int64_t>(call.reads("input_counts", input_counts), "int64", comm.size);
    const size_t limit = read_size(call.name("max_count"), max_count);
    call.run(
        [&, type = type_to_move(in)](cudaStream_t stream) {
            return ncclxDeviceAllToAllv(in.data, in.elements(), from, out.data, out.elements(), to,
                                        limit, type, comm.handle, stream);
        },
        limit ? Waits::NO : Waits::YES);
}

// ---- Mixture of experts ----

// The length of the first dimension, and the elements under each of its entries.
static std::pair<size_t, size_t> rows_of(const Buffer &buffer) {
    const py::tuple shape = buffer.shape();
    if (shape.empty())
        refuse(buffer.name + "has no dimension to count its rows");
    size_t length = 1;
    for (size_t axis = 1; axis < shape.size(); axis++)
        length *= shape[axis].cast<size_t>();
    return {shape[0].cast<size_t>(), length};
}

static ncclxRoute read_route(NcclCall &call, const Buffer &tokens, const Buffer &experts, Any given,
                             bool writes_counts) {
    if (!py::hasattr(given, "max_copies"))
        refuse_type(call.name("route"), given, "a Route");
    check_same_type(experts, tokens);
    ncclxRoute route{};
    size_t expert_length = 0;
    std::tie(route.tokenRows, route.rowLength) = rows_of(tokens);
    std::tie(route.expertRows, expert_length) = rows_of(experts);
    if (expert_length != route.rowLength)
        refuse(experts.name + ("has rows of " + std::to_string(expert_length) +
                               " elements, but tokens of " + std::to_string(route.rowLength)));
    const Buffer &indices = call.reads("route.indices", given.attr("indices"));
    const Buffer &sent = call.reads("route.send_counts", given.attr("send_counts"));
    const Buffer &received = (call.*(writes_counts ? &NcclCall::writes : &NcclCall::reads))(
        "route.recv_counts", given.attr("recv_counts"));
    route.size = sizeof route;
    route.maxRows = read_size(call.name("route.max_rows"), given.attr("max_rows"));
    route.maxCopies = read_size(call.name("route.max_copies"), given.attr("max_copies"));
    route.indexCount = indices.elements();
    route.indices = elements_of<int64_t>(indices, "int64");
    route.sendcounts = elements_of<int64_t>(sent, "int64", call.comm.size);
    route.recvcounts = elements_of<int64_t>(received, "int64", call.comm.size);
    return route;
}

static void dispatch(NcclComm &comm, Any experts, Any tokens, Any given, Any hints) {
    NcclCall call(comm, "dispatch", hints);
    const Buffer &out = call.writes("experts", experts), &in = call.reads("tokens", tokens);
    const ncclxRoute route = read_route(call, in, out, given, true);
    call.run([&, type = type_to_move(in)](cudaStream_t stream) {
        return ncclxDispatch(in.data, out.data, &route, type, comm.handle, stream);
    });
}

static void combine(NcclComm &comm, Any tokens, Any experts, Any given, Any weights, Any hints) {
    NcclCall call(comm, "combine", hints);
    const Buffer &out = call.writes("tokens", tokens), &in = call.reads("experts", experts);
    const ncclxRoute route = read_route(call, out, in, given, false);
    const float *factors = weights.is_none() ? nullptr
                                             : elements_of<float>(call.reads("weights", weights),
                                                                  "float32", route.indexCount);
    call.run([&, type = type_to_reduce(in)](cudaStream_t stream) {
        return ncclxCombine(in.data, out.data, factors, &route, type, comm.handle, stream);
    });
}

// ---- Reductions ----

static void all_reduce_reproducible(NcclComm &comm, Any output, Any input, Any op, Any hints) {
    NcclCall call(comm, "all_reduce_reproducible", hints);
    const Buffer &out = call.writes("output", output), &in = call.reads("input", input);
    check_fit(out, in);
    call.run([&, type = type_to_reduce(in), how = read_nccl_op(call, op)](cudaStream_t stream) {
        return ncclxAllReduceReproducible(in.data, out.data, in.elements(), type, how, comm.handle,
                                          stream);
    });
}

static void all_reduce_sparse_block(NcclComm &comm, Any output, Any blocks, Any offsets,
                                    Any hints) {
    NcclCall call(comm, "all_reduce_sparse_block", hints);
    const Buffer &out = call.writes("output", output), &in = call.reads("blocks", blocks);
    check_same_type(out, in);
    const std::pair<size_t, size_t> rows = rows_of(in);
    auto *places = elements_of<int64_t>(call.reads("offsets", offsets), "int64", rows.first);
    call.run(
        [&, type = type_to_reduce(in)](cudaStream_t stream) {
            return ncclxAllReduceSparseBlock(in.data, places, rows.first, rows.second, out.data,
                                             out.elements(), type, ncclSum, comm.handle, stream);
        },
        Waits::YES);
}

static void reduce_scatter_quantize(NcclComm &comm, Any output, Any input, Any seed, Any op,
                                    Any hints) {
    NcclCall call(comm, "reduce_scatter_quantize", hints);
    const Buffer &out = call.writes("output", output), &in = call.reads("input", input);
    check_fit(in, out, comm.size);
    const Buffer &seeds = call.reads("seed", seed);
    auto *word =
        elements_of<uint64_t>(seeds, seeds.dtype.type == MC_UINT64 ? "uint64" : "int64", 1);
    call.run([&, type = type_to_reduce(in), how = read_nccl_op(call, op)](cudaStream_t stream) {
        return ncclxReduceScatterQuantize(in.data, out.data, out.elements(), type, ncclBfloat16,
                                          how, word, comm.handle, stream);
    });
}

// ---- Registered buffers, which Python knows by their number ----

template <class Register>
static int add_registration(NcclCall &call, const char *argument, Any object, Register submit) {
    auto made = std::make_shared<Registration>(call.name(argument), object);
    call.uses(made->buffer);
    type_to_move(made->buffer);
    // Listed first, since the call may succeed although it is interrupted.
    const int number = ++call.comm.registrations_made;
    call.comm.registrations[number] = made;
    try {
        call.run([&](cudaStream_t stream) { return submit(*made, stream); }, Waits::YES);
    } catch (...) {
        if (!made->window && !made->request)
            call.comm.registrations.erase(number);
        throw;
    }
    return number;
}

static std::shared_ptr<Registration> find_registration(NcclCall &call, int number) {
    const auto found = call.comm.registrations.find(number);
    if (found == call.comm.registrations.end())
        refuse(call.function + std::string(": it has been freed"));
    return found->second;
}

static void end_registration(NcclComm &comm, int number) {
    if (!comm.registrations.count(number))
        return;
    NcclCall call(comm, "free");
    const auto registration = find_registration(call, number);
    if (registration.use_count() > 2)
        refuse("free: another thread is using it");
    comm.registrations.erase(number);
    run_on_thread([&] { return registration->end(); },
                  [&](const char *reason) { ncclxCommAbort(comm.handle, reason); })
        .check();
}

static int init_persistent(NcclComm &comm, bool gathers, Any output, Any hints) {
    NcclCall call(comm, gathers ? "all_gather_init" : "all_to_all_init", hints);
    return add_registration(call, "output", output, [&](Registration &made, cudaStream_t stream) {
        made.gathers = gathers;
        made.stream = stream;
        return (gathers ? ncclxAllGatherInit : ncclxAllToAllInit)(
            made.buffer.data, made.buffer.elements(), call.hints.get(), type_to_move(made.buffer),
            comm.handle, stream, &made.request);
    });
}

static void run_persistent(NcclComm &comm, int number, Any input) {
    NcclCall call(comm, "run");
    const auto fixed = find_registration(call, number);
    const Buffer &in = call.reads("input", input);
    check_same_type(in, call.uses(fixed->buffer));
    if (call.stream != fixed->stream)
        refuse("run: the current stream is not the one on which the collective was made");
    if (!fixed->gathers)
        check_shares(in, comm.size);
    call.run([&, type = type_to_move(in)](cudaStream_t) {
        return fixed->gathers
                   ? ncclxAllGatherExec(in.data, in.elements(), type, fixed->request)
                   : ncclxAllToAllExec(in.data, in.elements() / comm.size, fixed->request);
    });
}

static int register_window(NcclComm &comm, Any tensor) {
    NcclCall call(comm, "new_window");
    return add_registration(call, "tensor", tensor, [&](Registration &made, cudaStream_t) {
        return ncclxWinRegister(made.buffer.data, made.buffer.bytes, comm.handle, &made.window);
    });
}

static void put_signal(NcclComm &comm, int number, Any source, Any peer, Any offset) {
    NcclCall call(comm, "put_signal");
    const auto exposed = find_registration(call, number);
    const Buffer &in = call.reads("source", source);
    check_same_type(in, exposed->buffer);
    call.run([&, type = type_to_move(in), rank = read_rank(call.name("peer"), peer),
              first = read_size(call.name("offset"), offset)](cudaStream_t stream) {
        return ncclxPutSignal(in.data, in.elements(), type, rank, first, exposed->window, stream);
    });
}

// With no `count`, it sends one.
static void use_nccl_signal(NcclComm &comm, int number, Any peer, Any count) {
    const bool sends = count.is_none();
    NcclCall call(comm, sends ? "signal" : "wait_signal");
    const auto exposed = find_registration(call, number);
    if (!sends)
        call.uses(exposed->buffer);
    call.run([&, rank = read_rank(call.name("peer"), peer),
              times = sends ? 0 : read_rank(call.name("count"), count)](cudaStream_t stream) {
        return sends ? ncclxSignal(rank, exposed->window, stream)
                     : ncclxWaitSignal(rank, times, exposed->window, stream);
    });
}

void bind_extensions(NcclCommClass &comm) {
    comm.def("all_to_all_v", all_to_all_v)
        .def("device_all_to_all_v", device_all_to_all_v)
        .def("dispatch", dispatch)
        .def("combine", combine)
        .def("all_reduce_reproducible", all_reduce_reproducible)
        .def("all_reduce_sparse_block", all_reduce_sparse_block)
        .def("reduce_scatter_quantize", reduce_scatter_quantize)
        .def("init_persistent", init_persistent)
        .def("run_persistent", run_persistent)
        .def("register_window", register_window)
        .def("put_signal", put_signal)
        .def("signal", use_nccl_signal)
        .def("free", end_registration);
}

} // namespace meshcomms::python
