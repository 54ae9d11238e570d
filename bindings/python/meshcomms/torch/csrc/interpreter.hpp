// Python's GIL, exceptions, signal handlers and exit, as the backend uses them.
#pragma once

#include <torch/csrc/Exceptions.h>

#include "../../csrc/signals.hpp"

namespace meshcomms {

// Set by an atexit handler. From then on, no thread of ours may take the GIL.
inline std::atomic<bool> exiting{false};

// Torch calls some methods of a backend with the GIL, and others without it.
struct WithoutGil : GilRelease {
    WithoutGil() : GilRelease(holds_gil()) {}

    // During finalization a daemon thread must not return to torch, which would ask for the GIL:
    // Python would then unwind the thread through a destructor, and that aborts the process.
    ~WithoutGil() {
        if (exiting && !Py_IsInitialized() && !on_main_thread())
            sleep_forever();
    }
};

// Takes the pending Python exception, in the one form that torch restores on every path: through
// pybind11, operators, futures and the autograd engine. The caller holds the GIL.
inline std::exception_ptr take_python_error() {
    python_error error;
    error.persist();
    return std::make_exception_ptr(std::move(error));
}

// Runs Python's handlers of pending signals, and returns what one raised, if any.
inline std::exception_ptr run_signal_handlers() {
    if (!on_main_thread() || !Py_IsInitialized())
        return nullptr;
    pybind11::gil_scoped_acquire gil;
    return PyErr_CheckSignals() == 0 ? nullptr : take_python_error();
}

} // namespace meshcomms
