// Errors, and how they become Python's typed exceptions.
#pragma once

#include "interpreter.hpp"

#include <meshcomms/comms.h>

#include <stdexcept>
#include <vector>

namespace meshcomms {

// It holds no Python object, so any thread may make, keep and drop one.
struct Failure : std::runtime_error {
    Failure(mc_status status, const std::string &message, std::vector<int> culprits = {})
        : std::runtime_error(message), status(status), culprits(std::move(culprits)) {}

    mc_status status;
    std::vector<int> culprits;
};

// The error that the library has just returned to this thread.
inline Failure last_failure(mc_status status) {
    std::string message = mc_last_error();
    std::vector<int> culprits(mc_last_culprits(nullptr, 0));
    mc_last_culprits(culprits.data(), culprits.size());
    return {status, message, std::move(culprits)};
}

inline void check(mc_status status) {
    if (status != MC_OK)
        throw last_failure(status);
}

// A bad argument. Whoever catches it puts the call's name in front.
struct ArgumentError : Failure {
    template <typename... Parts>
    explicit ArgumentError(mc_status status, const Parts &...parts)
        : Failure(status, c10::str(parts...)) {}
};

template <typename... Parts>
void require(bool condition, const Parts &...parts) {
    if (!condition) [[unlikely]]
        throw ArgumentError(MC_INVALID_ARGUMENT, parts...);
}

// meshcomms.torch.errors.from_status, set when the module is loaded.
inline PyObject *make_python_exception = nullptr;

// `global_ranks` has an entry for each rank of the group, or none if it is the default group.
inline std::exception_ptr to_python(const Failure &failure,
                                    const std::vector<int64_t> &global_ranks) {
    if (!Py_IsInitialized() || (exiting && !on_main_thread()))
        return std::make_exception_ptr(
            c10::DistBackendError({__func__, __FILE__, __LINE__}, failure.what()));
    pybind11::gil_scoped_acquire gil;
    try {
        // Bytes, since the text may have been cut short in the middle of a character.
        pybind11::object exception = pybind11::handle(make_python_exception)(
            static_cast<int>(failure.status), pybind11::bytes(failure.what()), failure.culprits,
            global_ranks);
        PyErr_SetObject(pybind11::type::handle_of(exception).ptr(), exception.ptr());
    } catch (pybind11::error_already_set &raised) {
        raised.restore(); // such as a KeyboardInterrupt that was pending
    }
    return take_python_error();
}

// Runs an entry point without the GIL, and throws its Failure as a Python exception.
template <typename Body>
auto translate_errors(const std::vector<int64_t> &global_ranks, Body body) {
    try {
        WithoutGil unlocked;
        return body();
    } catch (const Failure &failure) {
        std::rethrow_exception(to_python(failure, global_ranks));
    }
}

} // namespace meshcomms
