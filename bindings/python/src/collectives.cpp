// Collectives and messages. The library sees only pointers, so the buffers' sizes are checked here.
#include "comm.hpp"
#include "interruption.hpp"
#include "streams.hpp"

namespace meshcomms::python {

using Any = py::handle;

// Where a receive describes its message.
struct Status {
    mc_message_info info{-1, -1, 0};
    size_t parts = 1; // of the library's type, in an element of the receive's buffer
};

class CommCall : public Call {
public:
    CommCall(Comm &comm, const char *function, Any async_op, Any timeout)
        : Call(comm, function, async_op, timeout), comm(comm) {
        accepts = Accepts::HOST_OR_DEVICE;
    }

    // Makes the call `library_function(comm, arguments..., options)`.
    template <class Function, class... Arguments>
    py::object make(Function library_function, Arguments... arguments) {
        mc_call options{};
        options.factor = has_factor ? &factor : nullptr;
        auto submit = [&](const mc_call *filled) {
            return library_function(comm.handle, arguments..., filled);
        };
        if (on_device.empty())
            return run(options, submit);
        const Resource::Guard guard(comm, function);
        choose_stream(options);
        // NCCL blocks in its first call with a peer, until the peer makes its own.
        const CtrlCWatch watch([this](const char *reason) { mc_comm_abort(comm.handle, reason); });
        return run(options, submit);
    }

    int rank(const char *argument, Any value) const { return read_rank(name(argument), value); }

    // For a receive, None is a wildcard. -1 is not, since `rank - 1` would be one by accident.
    mc_message message(mc_direction direction, const Buffer &buffer, Any peer, Any tag,
                       Any status) {
        bool receives = direction == MC_RECV;
        mc_message described{direction, buffer.dtype.type, buffer.data, buffer.count(), 0, 0,
                             nullptr};
        described.peer =
            receives && peer.is_none() ? MC_ANY_SOURCE : rank(receives ? "src" : "dst", peer);
        described.tag = receives && tag.is_none() ? MC_ANY_TAG : rank("tag", tag);
        if (!receives || status.is_none())
            return described;
        if (!py::isinstance<Status>(status))
            refuse_type(name("status"), status, "a meshcomms.Status");
        auto held = status.cast<std::shared_ptr<Status>>();
        *held = Status{{-1, -1, 0}, buffer.dtype.parts};
        described.info = &held->info;
        keep(std::move(held));
        return described;
    }

    mc_op op(Any value, const Buffer &reduced) {
        auto [code, scale] = read_op(name("op"), value);
        factor = scale;
        has_factor = code == MC_PREMUL_SUM;
        if (reduced.dtype.is_opaque())
            refuse(reduced.name + ("has " + reduced.dtype.text() + ", which cannot be reduced"),
                   MC_NOT_SUPPORTED);
        if (reduced.dtype.code == dlpack::COMPLEX && code != MC_SUM && code != MC_AVG &&
            !has_factor)
            refuse(reduced.name + "is complex, so op must be SUM, AVG or PREMUL_SUM");
        return mc_op(code);
    }

    Comm &comm;

private:
    void choose_stream(mc_call &options) {
        // The library would do this by itself, but Ctrl-C could not interrupt it.
        if (!comm.is_attached)
            comm.attach(function, first->device, comm.is_reproducible, timeout);
        py::list tensors;
        for (const Buffer *buffer : on_device)
            if (buffer->tensor())
                tensors.append(buffer->tensor());
        const py::object all =
            tensors.size() == on_device.size() ? tensors : py::object(py::none());
        const py::tuple launch =
            call_python(comm.stream_selector, py::make_tuple(first->device, is_asynchronous, all));
        Place{first->device, PyLong_AsVoidPtr(launch[0].ptr())}.fill(options);
        is_asynchronous |= launch[1].cast<bool>();
        if (!launch[2].is_none())
            order = launch[2];
    }

    double factor = 1;
    bool has_factor = false;
};

// A buffer for each rank, as displacements from the lowest of them: so nothing is copied.
struct Blocks {
    Blocks() = default;

    Blocks(CommCall &call, const char *argument, Any list, Access access) {
        const Name name = call.name(argument);
        for (Any item : read_per_rank(name, list, call.comm.size)) {
            const Buffer &block = call.borrow(name.at(buffers.size()), item, access);
            buffers.push_back(&block);
            if (block.bytes && (!base || std::less<>()(block.data, base)))
                base = block.data;
        }
        for (const Buffer *block : buffers) {
            size_t offset = block->bytes ? uintptr_t(block->data) - uintptr_t(base) : 0;
            size_t unit = mc_type_size(block->dtype.type);
            if (offset % unit != 0)
                refuse(block->name + "is not aligned like the other entries");
            counts.push_back(block->count());
            displacements.push_back(offset / unit);
        }
    }

    void check_against(const Buffer &model, bool sizes_vary) const {
        for (const Buffer *block : buffers)
            sizes_vary ? check_same_type(*block, model) : check_fit(*block, model);
    }

    std::vector<const Buffer *> buffers;
    char *base = nullptr;
    std::vector<size_t> counts, displacements;
};

static py::object barrier(Comm &comm, Any async_op, Any timeout) {
    return CommCall(comm, "barrier", async_op, timeout).make(mc_barrier);
}

static py::object all_reduce(Comm &comm, Any tensor, Any op, Any async_op, Any timeout) {
    CommCall call(comm, "all_reduce", async_op, timeout);
    const Buffer &both = call.writes("tensor", tensor);
    return call.make(mc_all_reduce, both.data, both.data, both.count(), both.dtype.type,
                     call.op(op, both));
}

static py::object reduce(Comm &comm, Any tensor, Any root_rank, Any op, Any async_op, Any timeout) {
    CommCall call(comm, "reduce", async_op, timeout);
    int root = call.rank("root", root_rank);
    const Buffer &both =
        root == comm.rank ? call.writes("tensor", tensor) : call.reads("tensor", tensor);
    return call.make(mc_reduce, both.data, both.data, both.count(), both.dtype.type,
                     call.op(op, both), root);
}

static py::object broadcast(Comm &comm, Any tensor, Any root_rank, Any async_op, Any timeout) {
    CommCall call(comm, "broadcast", async_op, timeout);
    int root = call.rank("root", root_rank);
    const Buffer &both =
        root == comm.rank ? call.reads("tensor", tensor) : call.writes("tensor", tensor);
    return call.make(mc_broadcast, both.data, both.data, both.count(), both.dtype.type, root);
}

static py::object all_gather(Comm &comm, bool sizes_vary, Any list, Any tensor, Any async_op,
                             Any timeout) {
    CommCall call(comm, sizes_vary ? "all_gather_v" : "all_gather", async_op, timeout);
    const Buffer &in = call.reads("tensor", tensor);
    Blocks out(call, "tensor_list", list, Access::WRITE);
    out.check_against(in, sizes_vary);
    check_fit(*out.buffers[comm.rank], in);
    return call.make(mc_all_gather_v, in.data, out.base, out.counts.data(),
                     out.displacements.data(), in.dtype.type);
}

static py::object all_gather_single(Comm &comm, Any output, Any input, Any async_op, Any timeout) {
    CommCall call(comm, "all_gather_single", async_op, timeout);
    const Buffer &out = call.writes("output", output), &in = call.reads("input", input);
    check_fit(out, in, comm.size);
    return call.make(mc_all_gather, in.data, out.data, in.count(), in.dtype.type);
}

static py::object reduce_scatter(Comm &comm, bool sizes_vary, Any output, Any list, Any op,
                                 Any async_op, Any timeout) {
    CommCall call(comm, sizes_vary ? "reduce_scatter_v" : "reduce_scatter", async_op, timeout);
    const Buffer &out = call.writes("output", output);
    Blocks in(call, "input_list", list, Access::READ);
    in.check_against(out, sizes_vary);
    check_fit(*in.buffers[comm.rank], out);
    return call.make(mc_reduce_scatter_v, in.base, in.counts.data(), in.displacements.data(),
                     out.data, out.dtype.type, call.op(op, out));
}

static py::object reduce_scatter_single(Comm &comm, Any output, Any input, Any op, Any async_op,
                                        Any timeout) {
    CommCall call(comm, "reduce_scatter_single", async_op, timeout);
    const Buffer &out = call.writes("output", output), &in = call.reads("input", input);
    check_fit(in, out, comm.size);
    return call.make(mc_reduce_scatter, in.data, out.data, out.count(), out.dtype.type,
                     call.op(op, out));
}

static py::object all_to_all(Comm &comm, Any outputs, Any inputs, Any async_op, Any timeout) {
    CommCall call(comm, "all_to_all", async_op, timeout);
    Blocks out(call, "output_tensor_list", outputs, Access::WRITE);
    Blocks in(call, "input_tensor_list", inputs, Access::READ);
    const Buffer &model = *in.buffers[0];
    in.check_against(model, true);
    out.check_against(model, true);
    return call.make(mc_all_to_all_v, in.base, in.counts.data(), in.displacements.data(), out.base,
                     out.counts.data(), out.displacements.data(), model.dtype.type);
}

static py::object all_to_all_single(Comm &comm, Any output, Any input, Any async_op, Any timeout) {
    CommCall call(comm, "all_to_all_single", async_op, timeout);
    const Buffer &out = call.writes("output", output), &in = call.reads("input", input);
    check_fit(out, in);
    check_shares(in, comm.size);
    return call.make(mc_all_to_all, in.data, out.data, in.count() / comm.size, in.dtype.type);
}

// Split sizes count entries of the first dimension.
static std::vector<size_t> counts_from_splits(const CommCall &call, const char *argument,
                                              Any splits, const Buffer &buffer) {
    const Name name = call.name(argument);
    py::tuple shape = buffer.shape();
    size_t rows = shape.empty() ? 1 : shape[0].cast<size_t>(), left = rows;
    std::vector<size_t> counts;
    for (Any split : read_per_rank(name, read_sequence(name, splits), call.comm.size)) {
        size_t taken = read_size(name.at(counts.size()), split);
        if (taken > left)
            refuse(name + ("add up to more than the " + std::to_string(rows) + " rows of " +
                           buffer.name.argument));
        left -= taken;
        counts.push_back(taken ? taken * (buffer.count() / rows) : 0);
    }
    return counts;
}

static py::object all_to_all_v_single(Comm &comm, Any output, Any input, Any output_splits,
                                      Any input_splits, Any async_op, Any timeout) {
    CommCall call(comm, "all_to_all_v_single", async_op, timeout);
    const Buffer &out = call.writes("output", output), &in = call.reads("input", input);
    check_same_type(out, in);
    auto out_counts = counts_from_splits(call, "output_split_sizes", output_splits, out);
    auto in_counts = counts_from_splits(call, "input_split_sizes", input_splits, in);
    return call.make(mc_all_to_all_v, in.data, in_counts.data(), nullptr, out.data,
                     out_counts.data(), nullptr, in.dtype.type);
}

static py::object scatter(Comm &comm, bool sizes_vary, Any output, Any list, Any root_rank,
                          Any async_op, Any timeout) {
    CommCall call(comm, "scatter", async_op, timeout);
    int root = call.rank("root", root_rank);
    const Buffer &out = call.writes("output_tensor", output);
    Blocks in =
        root == comm.rank ? Blocks(call, "input_tensor_list", list, Access::READ) : Blocks();
    in.check_against(out, sizes_vary);
    return call.make(mc_scatter_v, in.base, in.counts.data(), in.displacements.data(), out.data,
                     out.count(), out.dtype.type, root);
}

static py::object gather(Comm &comm, bool sizes_vary, Any list, Any input, Any root_rank,
                         Any async_op, Any timeout) {
    CommCall call(comm, "gather", async_op, timeout);
    int root = call.rank("root", root_rank);
    const Buffer &in = call.reads("input_tensor", input);
    Blocks out =
        root == comm.rank ? Blocks(call, "output_tensor_list", list, Access::WRITE) : Blocks();
    out.check_against(in, sizes_vary);
    return call.make(mc_gather_v, in.data, in.count(), out.base, out.counts.data(),
                     out.displacements.data(), in.dtype.type, root);
}

static py::object gather_single(Comm &comm, Any output, Any input, Any root_rank, Any async_op,
                                Any timeout) {
    CommCall call(comm, "gather_single", async_op, timeout);
    int root = call.rank("root", root_rank);
    const Buffer &in = call.reads("input", input);
    const Buffer *out = root == comm.rank ? &call.writes("output", output) : nullptr;
    if (out)
        check_fit(*out, in, comm.size);
    return call.make(mc_gather, in.data, out ? out->data : nullptr, in.count(), in.dtype.type,
                     root);
}

static py::object send(Comm &comm, Any tensor, Any dst, Any tag, Any async_op, Any timeout) {
    CommCall call(comm, "send", async_op, timeout);
    mc_message in = call.message(MC_SEND, call.reads("tensor", tensor), dst, tag, {});
    return call.make(mc_send, in.buffer, in.count, in.type, in.peer, in.tag);
}

static py::object recv(Comm &comm, Any tensor, Any src, Any tag, Any status, Any async_op,
                       Any timeout) {
    CommCall call(comm, "recv", async_op, timeout);
    mc_message out = call.message(MC_RECV, call.writes("tensor", tensor), src, tag, status);
    return call.make(mc_recv, out.buffer, out.count, out.type, out.peer, out.tag, out.info);
}

// Each of `ops` is (whether it sends, tensor, peer, tag, status).
static py::object batch(Comm &comm, const py::list &ops, Any async_op, Any timeout) {
    CommCall call(comm, "issue", async_op, timeout);
    std::vector<mc_message> messages;
    for (Any op : ops) {
        auto [sends, tensor, peer, tag, status] = op.cast<std::tuple<bool, Any, Any, Any, Any>>();
        const Buffer &buffer = call.borrow(call.name("ops").at(messages.size()), tensor,
                                           sends ? Access::READ : Access::WRITE);
        messages.push_back(call.message(sends ? MC_SEND : MC_RECV, buffer, peer, tag, status));
    }
    return call.make(mc_batch, messages.data(), messages.size());
}

void bind_collectives(py::module_ &module, CommClass &comm) {
    py::class_<Status, std::shared_ptr<Status>>(
        module, "Status", py::is_final(),
        "The message that a receive has matched, once that has completed or was too short for it.")
        .def(py::init<>())
        .def_property_readonly("source", [](const Status &self) { return self.info.source; })
        .def_property_readonly("tag", [](const Status &self) { return self.info.tag; })
        .def_property_readonly("count", [](const Status &self) {
            return (self.info.count + self.parts - 1) / self.parts;
        });
    comm.def("barrier", barrier)
        .def("all_reduce", all_reduce)
        .def("reduce", reduce)
        .def("broadcast", broadcast)
        .def("all_gather", all_gather)
        .def("all_gather_single", all_gather_single)
        .def("reduce_scatter", reduce_scatter)
        .def("reduce_scatter_single", reduce_scatter_single)
        .def("all_to_all", all_to_all)
        .def("all_to_all_single", all_to_all_single)
        .def("all_to_all_v_single", all_to_all_v_single)
        .def("scatter", scatter)
        .def("gather", gather)
        .def("gather_single", gather_single)
        .def("send", send)
        .def("recv", recv)
        .def("batch", batch);
}

} // namespace meshcomms::python
