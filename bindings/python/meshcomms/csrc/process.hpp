// Fork, threads and the GIL in a Python process. The extension and the PyTorch backend both include
// this folder, and each has its own copy of the state.
#pragma once

#include <pybind11/pybind11.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <memory>
#include <pthread.h>
#include <sys/syscall.h>
#include <thread>
#include <unistd.h>

namespace meshcomms {

// How long an exiting process waits for calls on its CUDA streams, which peers depend on.
constexpr std::chrono::seconds EXIT_TIMEOUT{5};

// The process that created an object. A forked child must leave its parent's objects alone.
class Owner {
public:
    // Call once, when the module is loaded.
    static void track_forks() {
        pthread_atfork(nullptr, nullptr, [] { forks++; });
    }

    bool is_inherited() const { return generation != forks; }

private:
    static inline std::atomic<unsigned> forks{0};
    unsigned generation = forks;
};

// A singleton that is never destroyed. A forked child gets a new one, since it has neither its
// parent's threads nor usable copies of its locks.
template <class T>
T &per_process() {
    struct Instance {
        Owner owner;
        T value;
    };
    static std::atomic<Instance *> current{nullptr};
    Instance *seen = current.load();
    if (seen && !seen->owner.is_inherited())
        return seen->value;
    auto fresh = std::make_unique<Instance>();
    return current.compare_exchange_strong(seen, fresh.get()) ? fresh.release()->value
                                                              : seen->value;
}

// Only the main thread runs Python's signal handlers.
inline bool on_main_thread() {
    return syscall(SYS_gettid) == getpid();
}

// Starts a detached thread that blocks all signals.
template <class Body>
void start_thread(const char *name, Body body) {
    std::thread([name, body] {
        sigset_t all;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, nullptr);
        pthread_setname_np(pthread_self(), name);
        body();
    }).detach();
}

[[noreturn]] inline void sleep_forever() {
    for (;;)
        pause();
}

// Calls Python's C API. During finalization, Python ends a thread that asks for the GIL by
// unwinding it, which would run our destructors without the GIL. Such a thread sleeps here instead.
template <class Function>
auto unless_exiting(Function function) noexcept {
    try {
        return function();
    } catch (...) {
        sleep_forever();
    }
}

inline bool holds_gil() {
    return Py_IsInitialized() && PyGILState_Check();
}

// Releases the GIL for its lifetime, if the thread holds it.
class GilRelease {
public:
    explicit GilRelease(bool is_held) : state(is_held ? PyEval_SaveThread() : nullptr) {}
    GilRelease(const GilRelease &) = delete;
    GilRelease &operator=(const GilRelease &) = delete;

    ~GilRelease() {
        if (state)
            unless_exiting([this] { PyEval_RestoreThread(state); });
    }

private:
    PyThreadState *state;
};

} // namespace meshcomms
