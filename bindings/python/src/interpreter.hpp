// Python's GIL, signal handlers, reference counts and exit, as the extension uses them.
#pragma once

#include "../meshcomms/csrc/signals.hpp"
#include "errors.hpp"

namespace meshcomms::python {

// The caller holds the GIL.
template <class Function>
auto without_gil(Function function) {
    const GilRelease unlocked(true);
    return function();
}

// Takes over a new reference, or raises the pending exception if there is none.
py::object adopt(PyObject *result);

py::object call_python(py::handle function, const py::tuple &arguments);

// What a signal handler has raised, if anything.
using Interruption = std::optional<py::error_already_set>;

Interruption run_signal_handlers();
[[noreturn]] void raise_again(py::error_already_set &interruption);
// The reason that an abort gives the peers.
std::string reason_for(const py::error_already_set &interruption);

// The scope in which one of the library's callbacks runs Python code, on any thread. It converts to
// false, and holds no GIL, once the interpreter has begun to exit.
class CallbackScope {
public:
    CallbackScope();
    CallbackScope(const CallbackScope &) = delete;
    ~CallbackScope();
    explicit operator bool() const { return entered; }

    static bool is_active_here();
    static void forbid();
    // Whether the exit began during a callback, whose thread may then never resume.
    static bool is_cut_short();

private:
    bool entered = false;
    PyGILState_STATE state = PyGILState_UNLOCKED;
};

// An object that holds Python objects, and is shared with threads that cannot take the GIL.
class RefCounted {
public:
    RefCounted() = default;
    RefCounted(const RefCounted &) = delete;
    virtual ~RefCounted() = default;

    void retain() { ++references; }
    // With the GIL.
    void release();
    // Without the GIL. After the last reference, a later `delete_released` deletes the object.
    void release_later();
    static void delete_released();

private:
    std::atomic<int> references{1};
    RefCounted *next_released = nullptr;
};

struct Release {
    void operator()(RefCounted *object) const { object->release(); }
};

template <class T>
using Ref = std::unique_ptr<T, Release>;

} // namespace meshcomms::python
