// The Python module. It is the only translation unit, since each would parse torch's headers anew,
// and every user waits for that.
#include "backend.hpp"

#include <pybind11/chrono.h>

namespace meshcomms {
namespace {

// An atexit handler. Groups keep working afterwards, for the handlers that run later.
void stop_workers() {
    WithoutGil unlocked;
    exiting = true;
    auto &futures = per_process<PendingFutures>();
    for (const auto &communicator : futures.groups())
        communicator->abort("it exited while a future was pending");
    // Across hosts, an aborted call may take a second to get its buffers back.
    for (int waited_ms = 0; waited_ms < 3000 && !futures.groups().empty(); waited_ms++)
        std::this_thread::sleep_for(Milliseconds(1));
    per_process<Workers>().stop();
}

// With `enable_reconfigure`, it has no members until `reconfigure`.
c10::intrusive_ptr<Backend> create(const c10::intrusive_ptr<c10d::Store> &store, int rank, int size,
                                   Milliseconds timeout, const std::string &name,
                                   bool enable_reconfigure,
                                   const std::vector<int64_t> &global_ranks) {
    translate_errors({}, [&] {
        require(rank >= 0 && rank < size, "Backend: rank ", rank, " is not one of ", size,
                " ranks");
        require(global_ranks.empty() || std::ssize(global_ranks) == size, "Backend: there are ",
                global_ranks.size(), " global ranks for ", size, " ranks");
    });
    return c10::make_intrusive<Backend>(
        enable_reconfigure
            ? Communicator::unconfigured(rank, size, name.substr(0, MC_MAX_NAME), global_ranks)
            : join_group(*store, rank, size, name, timeout, global_ranks),
        timeout);
}

// Takes over the mc_comm at `address`, for meshcomms.device_mesh.
c10::intrusive_ptr<Backend> adopt(uintptr_t address, Milliseconds timeout,
                                  const std::vector<int64_t> &global_ranks) {
    return translate_errors(global_ranks, [&] {
        auto *comm = reinterpret_cast<mc_comm *>(address);
        return c10::make_intrusive<Backend>(Communicator::adopt(comm, global_ranks), timeout);
    });
}

// Python can use only an allocator for CUDA, so getMemAllocator's serves C++ alone.
pybind11::object mem_allocator(Backend & /*self*/) {
    return pybind11::module_::import("meshcomms.torch._pools").attr("allocator")();
}

} // namespace
} // namespace meshcomms

PYBIND11_MODULE(_meshcomms_torch, module) {
    using namespace meshcomms;
    pybind11::object from_status =
        pybind11::module_::import("meshcomms.torch.errors").attr("from_status");
    make_python_exception = from_status.release().ptr();
    Owner::track_forks();
    load_types();
    pybind11::module_::import("atexit").attr("register")(pybind11::cpp_function(stop_workers));
    Py_AtExit(Communicator::close_all);
    pybind11::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
        .def(pybind11::init(&create), pybind11::arg("store").none(false), pybind11::arg("rank"),
             pybind11::arg("size"), pybind11::arg("timeout") = kBackendDefaultTimeout,
             pybind11::kw_only(), pybind11::arg("name") = "world",
             pybind11::arg("enable_reconfigure") = false,
             pybind11::arg("global_ranks") = std::vector<int64_t>())
        .def_readwrite("_profiler_prefix", &Backend::profiler_prefix)
        .def("_is_open", &Backend::is_open)
        .def("_subgroup",
             [](const Backend &self, const std::vector<int> &ranks, const std::string &id,
                const std::string &description, Milliseconds timeout) {
                 return c10::make_intrusive<Backend>(
                     self.subgroup(ranks, id, description, timeout, {ranks.begin(), ranks.end()}),
                     timeout);
             })
        .def("_survive_failures",
             [](Backend &self) { self.device_options.failure_ends_process = false; })
        .def("_use_nccl_options",
             [](Backend &self, pybind11::handle options) { self.device_options.take(options); })
        .def_property_readonly("mem_allocator", mem_allocator)
        .def("register_mem_pool", &Backend::register_mem_pool, pybind11::arg("pool"),
             pybind11::arg("symm") = false)
        .def("deregister_mem_pool", &Backend::deregister_mem_pool, pybind11::arg("pool"))
        // With a device_id, torch calls this on ranks that a new group leaves out.
        .def("perform_nocolor_split", [](Backend &, const pybind11::object & /*device*/) {})
        .def("global_ranks",
             [](Backend &self) { return self.getBackendOptions()->global_ranks_in_group; });
    pybind11::class_<ShrinkOptions, c10d::Backend::Options, c10::intrusive_ptr<ShrinkOptions>>(
        module, "ShrinkOptions")
        .def(pybind11::init<size_t, int64_t>());
    module.def("name_of", name_of);
    module.def("adopt", adopt);
    module.def("segment_functions", [] {
        return std::pair(reinterpret_cast<uintptr_t>(Segments::allocate),
                         reinterpret_cast<uintptr_t>(Segments::release));
    });
    module.def("number_of_segment", [](uintptr_t address) {
        return Segments::find(reinterpret_cast<void *>(address)).number;
    });
}
