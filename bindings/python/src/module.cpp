// meshcomms._native. The Python modules beside it give the calls their names and defaults.
#include "array.hpp"
#include "checkpoint.hpp"
#include "comm.hpp"
#include "completions.hpp"
#include "log.hpp"
#include "nccl_comm.hpp"
#include "peer.hpp"
#include "registration.hpp"
#include "sharding.hpp"

PYBIND11_MODULE(_native, module) {
    using namespace meshcomms::python;

    meshcomms::Owner::track_forks();
    module.attr("VERSION") = mc_version();
    module.attr("MAX_RANKS") = MC_MAX_RANKS;
    module.attr("SIGNAL_POLL_SECONDS") = meshcomms::SIGNAL_POLL_SECONDS;
    module.def("read_timeout", read_timeout);
    module.def("set_log_callback", set_log_callback);
    bind_buffer(module);
    bind_array(module);
    bind_registration(module);
    bind_work(module);
    bind_completions(module);
    bind_transport(module);
    bind_peer(module);
    bind_ncclx(module);

    CommClass comm(module, "Comm", py::is_final());
    bind_creation(module, comm);
    bind_collectives(module, comm);
    bind_windows(comm);
    bind_trace(comm);
    bind_sharding(module, comm);
    bind_weight_sync(module);
    bind_checkpoint(module);

    py::module_::import("atexit").attr("register")(py::cpp_function([] {
        CallbackScope::forbid();
        set_log_callback(py::none());
    }));
    Py_AtExit(Comm::close_all);
}
