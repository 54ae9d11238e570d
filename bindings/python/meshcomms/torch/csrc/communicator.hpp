// The communicator of a process group, which threads share and any of them may close.
#pragma once

#include "failure.hpp"

#include <meshcomms/trace.h>

#include <mutex>

namespace meshcomms {

class Communicator {
public:
    using Handle = std::shared_ptr<mc_comm>;

    // Takes `comm` over. The default group has no `global_ranks`.
    static std::shared_ptr<Communicator> adopt(mc_comm *comm, std::vector<int64_t> global_ranks) {
        std::shared_ptr<Communicator> adopted(new Communicator(comm, std::move(global_ranks)));
        const std::vector<int> numbers(adopted->global_ranks.begin(), adopted->global_ranks.end());
        check(mc_comm_set_global_ranks(comm, numbers.empty() ? nullptr : numbers.data()));
        auto &registry = per_process<Registry>();
        std::lock_guard lock(registry.mutex);
        std::erase_if(registry.all, [](const auto &other) { return other.expired(); });
        registry.all.push_back(adopted);
        return adopted;
    }

    // Runs at exit, so that packets queued for other hosts are sent, and calls on streams finish.
    static void close_all() {
        const auto deadline = std::chrono::steady_clock::now() + EXIT_TIMEOUT;
        for (const auto &each : per_process<Registry>().all) {
            if (auto communicator = each.lock()) {
                communicator->await_device(deadline);
                communicator->close();
            }
        }
    }

    bool is_inherited() const { return owner_.is_inherited(); }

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

    // Makes a blocking call on another thread, while this one runs signal handlers.
    void call_on_thread(const std::function<mc_status(mc_comm *)> &call) const {
        auto result =
            std::async(std::launch::async, [&, comm = handle()] { check(call(comm.get())); });
        auto ends_within = [&](double seconds) { return is_ready_within(result, seconds); };
        abort_and_throw(wait_interruptibly(ends_within, run_signal_handlers));
        result.get();
    }

    // Waits until its calls on streams have completed or failed.
    void await_device(std::chrono::steady_clock::time_point deadline) const {
        while (calls_on_device > 0 && std::chrono::steady_clock::now() < deadline) {
            std::this_thread::sleep_for(std::chrono::microseconds(200));
            abort_and_throw(run_signal_handlers());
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
    const bool crosses_hosts;
    const std::string name;
    const std::vector<int64_t> global_ranks;
    std::atomic<int> calls_on_device{0}; // that are pending

private:
    struct Registry {
        std::mutex mutex;
        std::vector<std::weak_ptr<Communicator>> all;
    };

    Communicator(mc_comm *comm, std::vector<int64_t> global_ranks)
        : rank(mc_rank(comm)), size(mc_size(comm)), crosses_hosts(has_other_host(comm)),
          name(mc_comm_name(comm)), global_ranks(std::move(global_ranks)), handle_(comm, destroy) {}

    static bool has_other_host(const mc_comm *comm) {
        int rank = mc_size(comm) - 1;
        while (rank > 0 && mc_host_of(comm, rank) == 0)
            rank--;
        return rank > 0;
    }

    // In a forked child the library refuses this, which leaves the parent's communicator intact.
    static void destroy(mc_comm *comm) {
        WithoutGil unlocked;
        mc_comm_destroy(comm);
    }

    // Does nothing if no signal handler has raised.
    void abort_and_throw(const std::exception_ptr &raised) const {
        if (!raised)
            return;
        abort_for_signal();
        std::rethrow_exception(raised);
    }

    Handle handle_if_open() const {
        if (is_inherited())
            return nullptr;
        std::lock_guard lock(mutex_);
        return handle_;
    }

    const Owner owner_;
    mutable std::mutex mutex_;
    Handle handle_;
};

} // namespace meshcomms
