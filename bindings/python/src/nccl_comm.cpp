#include "nccl_comm.hpp"

#include "array.hpp"

#include <cstring>

namespace meshcomms::python {

static int status_of(ncclResult_t result, ncclxCause cause) {
    switch (cause) {
    // clang-format off
    case ncclxCauseArgument: return MC_INVALID_ARGUMENT;
    case ncclxCauseNotSupported: return MC_NOT_SUPPORTED;
    case ncclxCauseMemory: return MC_OUT_OF_MEMORY;
    case ncclxCauseTimeout: return MC_TIMEOUT;
    case ncclxCauseAborted: return MC_ABORTED;
    default: return result == ncclRemoteError ? MC_PEER_FAILED : MC_SYSTEM_ERROR;
        // clang-format on
    }
}

Outcome outcome_of(ncclResult_t result) {
    if (result == ncclSuccess)
        return {};
    const int status = status_of(result, ncclxLastCause());
    return {status, ncclxLastError(), {}};
}

// Makes the call `function(arguments...)` without the GIL, and raises its error.
template <class Function, class... Arguments>
static void call_ncclx(Function function, Arguments... arguments) {
    check(without_gil([&] { return outcome_of(function(arguments...)); }));
}

static std::string read_hint(const char *function, py::handle value) {
    if (PyBool_Check(value.ptr()))
        return value.ptr() == Py_True ? "on" : "off";
    return read_text({function, "a hint's value"}, py::str(value));
}

Hints read_hints(const char *function, py::handle mapping) {
    if (mapping.is_none())
        return nullptr;
    if (!py::hasattr(mapping, "items"))
        refuse_type({function, "hints"}, mapping, "a dict");
    ncclxHints *made = nullptr;
    check(outcome_of(ncclxHintsCreate(&made)));
    Hints hints(made, ncclxHintsFree);
    for (auto [key, value] : py::dict(py::reinterpret_borrow<py::object>(mapping))) {
        const std::string name = read_text({function, "a hint's key"}, key);
        check(outcome_of(ncclxHintsSet(made, name.c_str(), read_hint(function, value).c_str())));
    }
    return hints;
}

Outcome Registration::end() {
    return outcome_of(window ? ncclxWinFree(std::exchange(window, nullptr))
                             : ncclxPFree(std::exchange(request, nullptr)));
}

// Another owner's communicator may be gone by now, so only `close` touches it.
NcclComm::~NcclComm() {
    if (is_owned && !is_inherited())
        destroy();
    else if (!registrations.empty())
        new (std::nothrow) auto(std::move(registrations)); // NCCL may still write to their buffers
}

Outcome NcclComm::destroy() {
    ncclComm_t closing = std::exchange(handle, nullptr);
    const auto to_free = std::exchange(registrations, {});
    return without_gil([&] {
        const auto end = is_owned   ? ncclxCommDestroy
                         : is_freed ? ncclxCommAbandon
                                    : ncclxCommRelease;
        Outcome outcome = outcome_of(end(closing));
        for (const auto &[number, registration] : to_free)
            registration->end();
        return outcome;
    });
}

void NcclComm::abort(const std::string &reason) {
    if (!handle)
        return;
    const Guard guard(*this, nullptr);
    call_ncclx(ncclxCommAbort, handle, reason.empty() ? nullptr : reason.c_str());
}

NcclCall::NcclCall(NcclComm &comm, const char *function, py::handle hints)
    : comm(comm), function(function), hints(read_hints(function, hints)),
      stream(current_stream(comm.device)), guard(comm, function) {}

const Buffer &NcclCall::uses(const Buffer &buffer) {
    if (buffer.device != comm.device)
        refuse(buffer.name + ("is on " + device_text(buffer.device) +
                              ", but the communicator is on " + device_text(comm.device)));
    is_all_torch &= bool(buffer.tensor());
    return buffer;
}

const Buffer &NcclCall::borrow(const char *argument, py::handle object, Access access) {
    return uses(buffers.emplace_back(name(argument), object, access, Order::ROW_MAJOR,
                                     Accepts::HOST_OR_DEVICE));
}

const Buffer &NcclCall::reads(const char *argument, py::handle object) {
    return borrow(argument, object, Access::READ);
}

const Buffer &NcclCall::writes(const char *argument, py::handle object) {
    return borrow(argument, object, Access::WRITE);
}

void NcclCall::run(const std::function<ncclResult_t(cudaStream_t)> &submit, Waits waits) {
    const bool synchronizes = !is_all_torch && !is_stream_chosen();
    auto job = [&] {
        if (hints)
            ncclxHintsUse(hints.get());
        ncclResult_t result = submit(static_cast<cudaStream_t>(stream));
        if (result == ncclSuccess && synchronizes)
            result = ncclxStreamSynchronize(comm.handle, static_cast<cudaStream_t>(stream));
        Outcome outcome = outcome_of(result);
        if (hints)
            ncclxHintsUse(nullptr);
        return outcome;
    };
    auto cancel = [&](const char *reason) { ncclxCommAbort(comm.handle, reason); };
    (synchronizes || waits == Waits::YES ? run_interruptibly : run_inline)(job, cancel).check();
}

static std::shared_ptr<NcclComm> wrap_nccl(ncclComm_t handle, bool is_owned) {
    auto comm = make_resource<NcclComm>();
    comm->handle = handle;
    comm->is_owned = is_owned;
    call_ncclx(ncclxCommPlace, handle, &comm->rank, &comm->size, &comm->device);
    return comm;
}

static std::shared_ptr<NcclComm> create_nccl(py::handle size, const std::string &unique_id,
                                             py::handle rank, int device, py::handle hints) {
    // Nothing can cancel a creation, so an interrupted one continues, and owns this.
    struct Creation {
        ~Creation() {
            without_gil([&] { ncclxCommDestroy(handle); });
        }
        ncclUniqueId id{};
        ncclComm_t handle = nullptr;
    };
    const char *function = "create";
    auto creation = std::make_shared<Creation>();
    if (unique_id.size() != sizeof creation->id)
        refuse(Name{function, "unique_id"} + "is not from get_unique_id");
    std::memcpy(&creation->id, unique_id.data(), sizeof creation->id);
    auto job = [creation, device, ranks = read_rank({function, "size"}, size),
                own = read_rank({function, "rank"}, rank), given = read_hints(function, hints)] {
        return outcome_of(
            ncclxCommCreate(ranks, &creation->id, own, device, given.get(), &creation->handle));
    };
    check(run_detachable(job, [](const std::string &) {}));
    return wrap_nccl(std::exchange(creation->handle, nullptr), true);
}

static py::tuple nccl_info() {
    ncclxInfo info{};
    info.size = sizeof info;
    const Outcome outcome = without_gil([&] { return outcome_of(ncclxGetInfo(&info)); });
    const py::object problem =
        outcome.status == MC_OK ? py::object(py::none()) : to_python(outcome.message);
    return py::make_tuple(info.ncclVersion, info.cudaVersion, info.devices, info.kernels != 0,
                          info.windows != 0, problem);
}

static py::bytes nccl_unique_id() {
    ncclUniqueId id;
    call_ncclx(ncclxGetUniqueId, &id);
    return {id.internal, sizeof id.internal};
}

static py::object allocate_on_device(size_t bytes, int device) {
    if (bytes == 0)
        return array_of_bytes(nullptr, 0, device);
    void *data = nullptr;
    call_ncclx(ncclxMemAlloc, device, bytes, &data);
    // Freeing waits for the device, whose work may wait for another thread's call.
    auto release = [](void *memory) {
        const GilRelease unlocked(holds_gil());
        ncclxMemFree(memory);
    };
    return array_of_bytes({data, release}, bytes, device);
}

static void set_hint(NcclComm &comm, py::handle key, py::handle value) {
    const Resource::Guard guard(comm, "set_hint");
    call_ncclx(ncclxCommSetHint, comm.handle, read_text({"set_hint", "key"}, key).c_str(),
               read_hint("set_hint", value).c_str());
}

static py::str get_hint(NcclComm &comm, py::handle key) {
    const Resource::Guard guard(comm, "get_hint");
    char value[NCCLX_MAX_HINT] = "";
    call_ncclx(ncclxCommGetHint, comm.handle, read_text({"get_hint", "key"}, key).c_str(), +value);
    return to_python(value);
}

static py::str dump_nccl(NcclComm &comm) {
    const Resource::Guard guard(comm, "dump");
    char *json = nullptr;
    call_ncclx(ncclxCommDump, comm.handle, &json);
    const std::unique_ptr<char, void (*)(void *)> owned(json, std::free);
    return to_python(json);
}

static py::object nccl_error(NcclComm &comm) {
    const Resource::Guard guard(comm, "get_error");
    const Outcome outcome =
        without_gil([&] { return outcome_of(ncclxCommGetAsyncError(comm.handle)); });
    return outcome.status == MC_OK ? py::none() : exception_for(outcome);
}

static void synchronize(NcclComm &comm) {
    NcclCall(comm, "synchronize")
        .run([&](cudaStream_t stream) { return ncclxStreamSynchronize(comm.handle, stream); },
             Waits::YES);
}

void bind_ncclx(py::module_ &module) {
    NcclCommClass comm(module, "NcclComm", py::is_final());
    module.attr("UNIQUE_ID_BYTES") = sizeof(ncclUniqueId);
    module.def("nccl_info", nccl_info)
        .def("nccl_unique_id", nccl_unique_id)
        .def("allocate_on_device", allocate_on_device)
        .def("create_nccl", create_nccl)
        .def("adopt_nccl", [](const py::int_ &address) {
            return wrap_nccl(static_cast<ncclComm_t>(PyLong_AsVoidPtr(address.ptr())), false);
        });
    comm.def("place",
             [](const NcclComm &self) {
                 return py::make_tuple(uintptr_t(self.handle), self.rank, self.size, self.device);
             })
        .def("set_hint", set_hint)
        .def("get_hint", get_hint)
        .def("dump", dump_nccl)
        .def("error", nccl_error)
        .def("synchronize", synchronize)
        .def("abort",
             [](NcclComm &self, py::handle why) {
                 self.abort(read_text({"abort", "reason"}, why));
             })
        .def("close", [](NcclComm &self, bool is_freed) {
            self.is_freed = is_freed;
            self.close("close");
        });
    bind_extensions(comm);
}

} // namespace meshcomms::python
