// The communicator of a process group, which threads share and any of them may close.
#pragma once

#include "failure.hpp"

#include <meshcomms/trace.h>

#include <future>
#include <mutex>

namespace meshcomms {

// How long a blocked call goes without looking for Ctrl-C.
constexpr double SIGNAL_POLL_SECONDS = 0.1;

class Communicator {
public:
    using Handle = std::shared_ptr<mc_comm>;

    // Takes `comm` over. The default group has no `global_ranks`.
    static std::shared_ptr<Communicator> adopt(mc_comm *comm, std::vector<int64_t> global_ranks) {
        std::shared_ptr<Communicator> adopted(new Communicator(comm, std::move(global_ranks)));
        const std::vector<int> numbers(adopted->global_ranks.begin(), adopted->global_ranks.end());
        check(mc_comm_set_global_ranks(comm, numbers.empty() ? nullptr : numbers.data()));
        auto &census = per_process<Census>();
        std::lock_guard lock(census.mutex);
        std::erase_if(census.all, [](const auto &other) { return other.expired(); });
        census.all.push_back(adopted);
        return adopted;
    }

    // For the end of the process: packets that are still queued for other hosts must leave.
    // A program may also end with calls still on its streams, which peers count on.
    static void close_all() {
        const auto patience = std::chrono::steady_clock::now() + std::chrono::seconds(5);
        for (const auto &each : per_process<Census>().all) {
            if (auto communicator = each.lock()) {
                communicator->await_device(patience);
                communicator->close();
            }
        }
    }

    bool is_inherited() const { return generation_ != fork_generation; }

    // The communicator is not destroyed while a handle exists.
    Handle handle() const {
        require(!is_inherited(), "the group was inherited through fork; create a new one");
        Handle held = handle_if_open();
        require(held != nullptr, "the group has been destroyed");
        return held;
    }

    void abort(const char *reason) const {
        if (Handle held = handle_if_open())
            mc_comm_abort(held.get(), reason);
    }

    void abort_for_signal() const { abort("it was interrupted by a signal, such as Ctrl-C"); }

    // For a call of the library's that blocks: another thread makes it while this one looks for
    // Ctrl-C.
    void call_aside(const std::function<mc_status(mc_comm *)> &call) const {
        auto calling =
            std::async(std::launch::async, [&, comm = handle()] { check(call(comm.get())); });
        while (calling.wait_for(std::chrono::duration<double>(SIGNAL_POLL_SECONDS)) !=
               std::future_status::ready)
            heed_signals();
        calling.get();
    }

    // Until the streams have run its calls, or those have failed.
    void await_device(std::chrono::steady_clock::time_point deadline) const {
        while (calls_on_device > 0 && std::chrono::steady_clock::now() < deadline) {
            std::this_thread::sleep_for(std::chrono::microseconds(200));
            heed_signals();
        }
    }

    mc_status status() const {
        Handle held = handle_if_open();
        return held ? mc_comm_status(held.get()) : MC_ABORTED;
    }

    // Calls that are still pending fail.
    void close() {
        if (is_inherited())
            return;
        Handle last;
        std::lock_guard lock(mutex_);
        last.swap(handle_);
    }

    const int rank, size;
    const std::string name;
    const std::vector<int64_t> global_ranks;
    std::atomic<int> calls_on_device{0}; // that are pending

private:
    struct Census {
        std::mutex mutex;
        std::vector<std::weak_ptr<Communicator>> all;
    };

    Communicator(mc_comm *comm, std::vector<int64_t> global_ranks)
        : rank(mc_rank(comm)), size(mc_size(comm)), name(mc_comm_name(comm)),
          global_ranks(std::move(global_ranks)), handle_(comm, destroy) {}

    // In a forked child the library refuses, and that is all that is needed.
    static void destroy(mc_comm *comm) {
        WithoutGil unlocked;
        mc_comm_destroy(comm);
    }

    void heed_signals() const {
        if (std::exception_ptr raised = run_signal_handlers()) {
            abort_for_signal();
            std::rethrow_exception(raised);
        }
    }

    Handle handle_if_open() const {
        if (is_inherited())
            return nullptr;
        std::lock_guard lock(mutex_);
        return handle_;
    }

    const unsigned generation_ = fork_generation;
    mutable std::mutex mutex_;
    Handle handle_;
};

} // namespace meshcomms
