// A communicator's dumps, counters and hooks.
#include "comm.hpp"

#include <meshcomms/trace.h>
#include <pybind11/stl.h>

namespace meshcomms::python {

static py::list buffers_of(const mc_event_buffer *buffers, size_t count) {
    py::list described;
    for (const mc_event_buffer *buffer = buffers; buffer != buffers + count; buffer++)
        described.append(py::make_tuple(mc_type_name(buffer->type), buffer->count, buffer->peer));
    return described;
}

// The arguments of _trace.make_event.
static py::tuple fields_of(const mc_event &event, const Outcome &outcome) {
    return py::make_tuple(event.function, event.id, event.collective, event.peer,
                          event.op < 0 ? "" : mc_op_name(mc_op(event.op)),
                          buffers_of(event.inputs, event.input_count),
                          buffers_of(event.outputs, event.output_count),
                          outcome.status == MC_OK ? py::none() : exception_for(outcome));
}

struct Hook : RefCounted {
    // Returns what the callable raised, as text. The library has no way to pass an exception on.
    template <class Arguments>
    static std::string run(void *context, bool reports, Arguments arguments) {
        CallbackScope scope;
        if (!scope)
            return "";
        const py::object &callable = static_cast<Hook *>(context)->callable;
        try {
            call_python(callable, arguments());
            return "";
        } catch (py::error_already_set &error) {
            std::string text = error.what();
            if (error.matches(PyExc_KeyboardInterrupt))
                PyErr_SetInterrupt(); // for the main thread to raise again, outside the hook
            else if (reports)
                error.discard_as_unraisable("a meshcomms hook");
            return text.substr(0, text.find('\n'));
        }
    }

    static void before(void *context, const mc_event *event) {
        std::string raised = run(context, false, [&] { return fields_of(*event, {}); });
        if (!raised.empty())
            mc_comm_abort(event->comm, ("a hook raised " + raised).c_str());
    }

    static void after(void *context, const mc_event *event, mc_status status) {
        Outcome outcome = outcome_of(status);
        run(context, true, [&] { return fields_of(*event, outcome); });
    }

    static void broken(void *context, mc_comm *, mc_status) {
        run(context, true, [] { return py::tuple(); });
    }

    py::object callable;
};

static uint64_t add_hook(Comm &comm, const std::string &phase, const py::object &callable) {
    Resource::Guard guard(comm, "register_hook");
    Ref<Hook> hook(new Hook);
    hook->callable = callable;
    mc_hooks hooks{};
    hooks.size = sizeof hooks;
    hooks.context = hook.get();
    hooks.before = phase == "before" ? Hook::before : nullptr;
    hooks.after = phase == "after" ? Hook::after : nullptr;
    hooks.broken = phase == "broken" ? Hook::broken : nullptr;
    hooks.release = [](void *context) { static_cast<Hook *>(context)->release_later(); };
    uint64_t id = 0;
    check(outcome_of(without_gil([&] { return mc_comm_add_hooks(comm.handle, &hooks, &id); })));
    static_cast<void>(hook.release()); // the library's reference
    return id;
}

// Makes the local call `library_function(comm, arguments...)`.
template <class Function, class... Arguments>
static void call_local(Comm &comm, const char *function, Function library_function,
                       Arguments... arguments) {
    Resource::Guard guard(comm, function);
    check(outcome_of(without_gil([&] { return library_function(comm.handle, arguments...); })));
}

static py::tuple counters(Comm &comm) {
    mc_counters totals{};
    totals.size = sizeof totals;
    std::vector<double> waits(comm.size);
    call_local(comm, "get_counters", mc_comm_counters, &totals);
    call_local(comm, "get_counters", mc_comm_waits, waits.data(), waits.size());
    return py::make_tuple(totals.calls, totals.collectives, totals.failures, totals.input_bytes,
                          totals.output_bytes, totals.waited, py::tuple(py::cast(waits)));
}

static void set_global_ranks(Comm &comm, const std::vector<int> &ranks) {
    if (ranks.size() != size_t(comm.size))
        refuse("new_comm: the group's ranks are not the communicator's");
    call_local(comm, "new_comm", mc_comm_set_global_ranks, ranks.data());
}

static void dump(Comm &comm, const std::optional<std::string> &folder) {
    if (folder && folder->find('\0') != std::string::npos)
        refuse("dump: folder holds a null character");
    call_local(comm, "dump", mc_comm_dump, folder ? folder->c_str() : nullptr);
}

void bind_trace(CommClass &comm) {
    comm.def("add_hook", add_hook)
        .def("remove_hook",
             [](Comm &self, uint64_t id) {
                 if (!self.is_closed)
                     call_local(self, "remove", mc_comm_remove_hooks, id);
             })
        .def("counters", counters)
        .def("set_global_ranks", set_global_ranks)
        .def("dump", dump)
        .def("check_nan", [](Comm &self, py::handle on) {
            call_local(self, "check_nan", mc_comm_check_nan,
                       read_flag({"check_nan", "enabled"}, on));
        });
}

} // namespace meshcomms::python
