// The two ways in which Ctrl-C ends a blocked call: the call polls for signals between short waits,
// or, if it cannot, a listener thread aborts it.
#pragma once

#include "process.hpp"

#include <cerrno>
#include <future>
#include <optional>
#include <semaphore.h>

namespace meshcomms {

constexpr double SIGNAL_POLL_SECONDS = 0.05;

// Repeats `ends_within(seconds)` until it returns true, and calls `run_handlers` in between.
// Returns the first exception that `run_handlers` returns, or else an empty one.
template <class Wait, class RunHandlers>
auto wait_interruptibly(Wait ends_within, RunHandlers run_handlers) -> decltype(run_handlers()) {
    while (!ends_within(SIGNAL_POLL_SECONDS))
        if (auto raised = run_handlers())
            return raised;
    return {};
}

template <class T>
bool is_ready_within(const std::future<T> &future, double seconds) {
    return future.wait_for(std::chrono::duration<double>(seconds)) == std::future_status::ready;
}

// Whether SIGINT has Python's default handler. A program with its own may want its calls to finish.
// The caller holds the GIL.
inline bool ctrl_c_raises() {
    static pybind11::handle signals; // a static initialiser's lock could deadlock with the GIL
    if (!signals)
        signals = pybind11::module_::import("_signal").release(); // `signal` takes microseconds
    return signals.attr("getsignal")(SIGINT).is(signals.attr("default_int_handler"));
}

// Wraps the C handler of SIGINT, so that each signal also wakes a thread.
class SigintListener {
public:
    using Handler = void (*)(int);

    // Starts the thread, which calls `on_signal` for each signal. Call it once in each process,
    // before `install`.
    template <class Callback>
    static void start(Callback on_signal) {
        sem_init(&signals, 0, 0);
        start_thread("mc-ctrl-c", [on_signal] {
            for (;;)
                if (sem_wait(&signals) == 0)
                    on_signal();
        });
    }

    // Wraps the current handler, and returns the action that restores it. Does nothing if that
    // handler cannot be Python's, is wrapped already, or is not `only`, if that is given.
    static std::optional<struct sigaction> install(Handler only = nullptr) {
        struct sigaction previous {};
        sigaction(SIGINT, nullptr, &previous);
        const Handler current = previous.sa_handler;
        if (previous.sa_flags & SA_SIGINFO || current == SIG_DFL || current == SIG_IGN ||
            current == handle || (only && current != only))
            return std::nullopt;
        wrapped = current;
        struct sigaction action = previous;
        action.sa_handler = handle;
        sigaction(SIGINT, &action, nullptr);
        return previous;
    }

    static inline std::atomic<Handler> wrapped{nullptr}; // by the latest `install`
    static inline std::atomic<bool> has_fired{false};    // set before the thread is woken

private:
    static void handle(int number) {
        const int saved = errno;
        wrapped.load()(number);
        has_fired = true;
        sem_post(&signals);
        errno = saved;
    }

    static inline sem_t signals;
};

} // namespace meshcomms
