// The registration of an array's memory, which stays in place for as long as that lasts.
#include "registration.hpp"

#include "buffer.hpp"
#include "interpreter.hpp"

#include <list>

namespace meshcomms::python {

namespace {

struct Registered {
    Registered(std::string name, py::handle array)
        : function(std::move(name)),
          buffer({function.c_str(), "tensor"}, array, Access::READ, Order::ANY) {
        // NumPy ignores borrowed buffers in resize(refcheck=False), but heeds weak references.
        for (auto at = py::reinterpret_borrow<py::object>(array);;) {
            if (PyMemoryView_Check(at.ptr())) {
                at = at.attr("obj");
                continue;
            }
            if (!py::hasattr(at, "__array_interface__") || !py::hasattr(at, "base"))
                break;
            if (at.attr("base").is_none() && PyType_SUPPORTS_WEAKREFS(Py_TYPE(at.ptr())))
                watcher = py::weakref(at);
            at = at.attr("base");
        }
    }

    Outcome end() {
        mc_registration *ending = std::exchange(handle, nullptr);
        if (!ending || owner.is_inherited())
            return {};
        Outcome outcome = without_gil([&] { return outcome_of(mc_mem_deregister(ending)); });
        if (outcome.status != MC_OK)
            handle = ending;
        return outcome;
    }

    const std::string function;
    const Buffer buffer;
    py::object watcher;
    const Owner owner;
    mc_registration *handle = nullptr;
};

// Registrations that were dropped while a call used their memory end here later.
void end_or_keep(std::unique_ptr<Registered> dropped) {
    static auto *kept = new std::list<std::unique_ptr<Registered>>; // guarded by the GIL
    auto all = std::exchange(*kept, {});
    all.push_back(std::move(dropped));
    for (auto &each : all)
        if (each->end().status != MC_OK)
            kept->push_back(std::move(each));
}

class HostRegistration {
public:
    HostRegistration(const std::string &function, py::handle array)
        : state(std::make_unique<Registered>(function, array)) {
        const Buffer &buffer = state->buffer;
        first = last = reinterpret_cast<uintptr_t>(buffer.data);
        if (buffer.bytes == 0)
            return;
        last += buffer.dtype.bytes();
        const py::tuple shape = buffer.shape();
        const std::vector<ptrdiff_t> strides = buffer.strides();
        for (size_t d = 0; d < strides.size(); d++)
            (strides[d] < 0 ? first : last) += (shape[d].cast<ptrdiff_t>() - 1) * strides[d];
    }
    ~HostRegistration() { end_or_keep(std::move(state)); }

    py::tuple span() const { return py::make_tuple(first, last); }

    void begin() {
        if (!state->handle)
            check(outcome_of(
                mc_mem_register(reinterpret_cast<void *>(first), last - first, &state->handle)));
    }

    void end() { check(state->end()); }

private:
    std::unique_ptr<Registered> state;
    uintptr_t first, last;
};

} // namespace

void bind_registration(py::module_ &module) {
    py::class_<HostRegistration>(module, "HostRegistration", py::is_final())
        .def(py::init<const std::string &, py::handle>())
        .def("span", &HostRegistration::span)
        .def("begin", &HostRegistration::begin)
        .def("end", &HostRegistration::end);
}

} // namespace meshcomms::python
