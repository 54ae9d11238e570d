#include "interpreter.hpp"

namespace meshcomms::python {

static std::atomic<bool> callbacks_forbidden;
static std::atomic<int> callbacks_running;
static thread_local int callback_depth;
static std::atomic<RefCounted *> released; // lock-free, since a fork could leave a lock held

py::object adopt(PyObject *result) {
    if (!result)
        throw py::error_already_set();
    return py::reinterpret_steal<py::object>(result);
}

py::object call_python(py::handle function, const py::tuple &arguments) {
    return adopt(
        unless_exiting([&] { return PyObject_CallObject(function.ptr(), arguments.ptr()); }));
}

Interruption run_signal_handlers() {
    if (PyErr_CheckSignals() == 0 && Py_MakePendingCalls() == 0)
        return std::nullopt;
    return py::error_already_set();
}

void raise_again(py::error_already_set &interruption) {
    interruption.restore();
    throw py::error_already_set();
}

std::string reason_for(const py::error_already_set &interruption) {
    return std::string("interrupted by ") + Py_TYPE(interruption.value().ptr())->tp_name;
}

CallbackScope::CallbackScope() {
    if (callbacks_forbidden)
        return;
    ++callbacks_running;
    entered = !callbacks_forbidden;
    if (!entered) {
        --callbacks_running;
        return;
    }
    ++callback_depth;
    state = unless_exiting(PyGILState_Ensure);
}

CallbackScope::~CallbackScope() {
    if (!entered)
        return;
    unless_exiting([this] { PyGILState_Release(state); });
    --callback_depth;
    --callbacks_running;
}

bool CallbackScope::is_active_here() {
    return callback_depth > 0;
}

void CallbackScope::forbid() {
    callbacks_forbidden = true;
}

bool CallbackScope::is_cut_short() {
    return callbacks_forbidden && callbacks_running > 0;
}

void RefCounted::release() {
    // This may hold the last reference to a communicator, which a callback must not destroy.
    if (CallbackScope::is_active_here())
        release_later();
    else if (--references == 0)
        delete this;
}

void RefCounted::release_later() {
    if (--references > 0)
        return;
    next_released = released.load();
    while (!released.compare_exchange_weak(next_released, this)) {
    }
}

void RefCounted::delete_released() {
    if (!released.load(std::memory_order_relaxed) || CallbackScope::is_active_here())
        return;
    for (RefCounted *next = released.exchange(nullptr); next;)
        delete std::exchange(next, next->next_released);
}

} // namespace meshcomms::python
