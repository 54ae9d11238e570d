// The communicator of a process group, which threads share and any of them may close.
#pragma once

#include "abort_hooks.hpp"
#include "failure.hpp"

#include <meshcomms/extend.h>
#include <meshcomms/trace.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>

namespace meshcomms {

class Communicator {
    // The library's communicator, which may outlive this, keeps it too.
    const std::shared_ptr<std::atomic<bool>> ends_process_ = std::make_shared<std::atomic<bool>>();

public:
    using Handle = std::shared_ptr<mc_comm>;

    // Takes `comm` over. The default group has no `global_ranks`.
    static std::shared_ptr<Communicator> adopt(mc_comm *comm, std::vector<int64_t> global_ranks) {
        std::shared_ptr<Communicator> adopted(new Communicator(comm, std::move(global_ranks)));
        const std::vector<int> numbers(adopted->global_ranks.begin(), adopted->global_ranks.end());
        check(mc_comm_set_global_ranks(comm, numbers.empty() ? nullptr : numbers.data()));
        check(mc_comm_on_wait(comm, on_wait, comm));
        check(mc_comm_on_device_fault(comm, end_process_if, adopted->ends_process_.get()));
        auto &registry = per_process<Registry>();
        std::lock_guard lock(registry.mutex);
        std::erase_if(registry.all, [](const auto &other) { return other.expired(); });
        registry.all.push_back(adopted);
        return adopted;
    }

    // For a group that gets its members from `reconfigure`.
    static std::shared_ptr<Communicator> unconfigured(int rank, int size, std::string name,
                                                      std::vector<int64_t> global_ranks) {
        return std::shared_ptr<Communicator>(
            new Communicator(rank, size, std::move(name), std::move(global_ranks)));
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

    bool is_open() const { return handle_if_open() != nullptr; }

    // The communicator is not destroyed while a handle exists.
    Handle handle() const {
        require(!is_inherited(), "the group was inherited through fork; create a new one");
        Handle held = handle_if_open();
        require(held != nullptr, why_closed_.load());
        return held;
    }

    // Returns the status of `call`, a blocking call of the library. If a signal handler raises
    // meanwhile, the group is aborted, and this throws that exception.
    template <typename Call>
    mc_status block(Call call) const {
        Blocked blocked(*this);
        const mc_status status = call();
        if (blocked.raised)
            std::rethrow_exception(blocked.raised);
        return status;
    }

    void abort(const char *reason) const {
        device_failure_ends_process = false;
        if (Handle held = handle_if_open())
            mc_comm_abort(held.get(), reason);
    }

    void abort_for_signal() const { abort(INTERRUPTED); }

    // Makes a blocking call on another thread, while this one runs signal handlers.
    void call_on_thread(const std::function<mc_status(mc_comm *)> &call) const {
        auto result =
            std::async(std::launch::async, [&, comm = handle()] { check(call(comm.get())); });
        auto ends_within = [&](double seconds) { return is_ready_within(result, seconds); };
        abort_and_throw(wait_interruptibly(ends_within, run_signal_handlers));
        result.get();
    }

    // In the callback of a call on a stream, if the library has not told of the fault first.
    void fail_on_device() const { end_process_if(ends_process_.get()); }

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

    // Runs the abort hooks, the first time that it finds the communicator broken.
    void notice_failure() {
        Handle held = handle_if_open();
        if (!held || mc_comm_status(held.get()) == MC_OK || has_run_hooks_.exchange(true))
            return;
        held.reset();
        abort_hooks->run();
    }

    // Puts the call's name before an error in its arguments, and shows others to the abort hooks.
    template <typename Body>
    void run_call(const char *call, Body body) {
        try {
            body();
        } catch (const ArgumentError &error) {
            throw Failure(error.status, c10::str(call, " on \"", name, "\": ", error.what()));
        } catch (const Failure &) {
            notice_failure();
            throw;
        }
    }

    // Calls that are still pending fail, and later ones are refused because of `why`.
    void close(const char *why = "the group has been destroyed") {
        device_failure_ends_process = false;
        if (is_inherited())
            return;
        why_closed_ = why;
        Handle last;
        std::lock_guard lock(mutex_);
        last.swap(handle_);
    }

    // Keeps memory that peers can reach, until `forget` or the library's communicator ends.
    void keep(std::shared_ptr<void> exposed) {
        std::lock_guard lock(mutex_);
        exposed_->insert(std::move(exposed));
    }

    void forget(const std::shared_ptr<void> &exposed) {
        Exposed::node_type last; // dropped after the lock, since that may wait for a device
        std::lock_guard lock(mutex_);
        last = exposed_->extract(exposed);
    }

    const int rank, size;
    const bool crosses_hosts;
    const std::string name;
    const std::vector<int64_t> global_ranks;
    std::atomic<int> calls_on_device{0}; // that are pending
    // Until this rank itself aborts, shrinks or closes it.
    std::atomic<bool> &device_failure_ends_process = *ends_process_;
    std::shared_ptr<AbortHooks> abort_hooks = std::make_shared<AbortHooks>(); // set before any call

private:
    static constexpr const char *INTERRUPTED = "it was interrupted by a signal, such as Ctrl-C";

    using Exposed = std::set<std::shared_ptr<void>>;

    // The blocking call that this thread is in. A signal handler may make another.
    struct Blocked {
        explicit Blocked(const Communicator &communicator)
            : communicator(communicator), outer(std::exchange(innermost, this)) {}
        Blocked(const Blocked &) = delete;
        Blocked &operator=(const Blocked &) = delete;
        ~Blocked() { innermost = outer; }

        static inline thread_local Blocked *innermost = nullptr;
        const Communicator &communicator;
        Blocked *const outer;
        std::exception_ptr raised;
    };

    static void on_wait(void *context) {
        auto *comm = static_cast<mc_comm *>(context);
        Blocked *blocked = Blocked::innermost;
        if (!blocked || blocked->raised)
            return;
        blocked->raised = run_signal_handlers();
        // A handler has forked. The child must not go on with its parent's call, and the library
        // holds no lock here, so it is safe to unwind.
        if (blocked->communicator.is_inherited() && blocked->raised)
            std::rethrow_exception(blocked->raised);
        require(!blocked->communicator.is_inherited(), "the call was inherited through fork");
        if (blocked->raised) {
            blocked->communicator.device_failure_ends_process = false;
            mc_comm_abort(comm, INTERRUPTED);
        } else if (!blocked->communicator.handle_if_open()) {
            mc_comm_abort(comm, blocked->communicator.why_closed_);
        }
    }

    // Streams and graphs would go on with garbage. As in torch's NCCL backend, the program cannot
    // be relied on to ask.
    static void end_process_if(void *is_wanted) {
        if (!*static_cast<std::atomic<bool> *>(is_wanted))
            return;
        std::fprintf(stderr,
                     "meshcomms: %s\nmeshcomms: ending the process, since later work on the GPU "
                     "would use garbage (see TORCH_NCCL_ASYNC_ERROR_HANDLING)\n",
                     mc_last_error());
        std::abort();
    }

    struct Registry {
        std::mutex mutex;
        std::vector<std::weak_ptr<Communicator>> all;
    };

    Communicator(mc_comm *comm, std::vector<int64_t> global_ranks)
        : rank(mc_rank(comm)), size(mc_size(comm)), crosses_hosts(has_other_host(comm)),
          name(mc_comm_name(comm)), global_ranks(std::move(global_ranks)),
          handle_(comm, [exposed = exposed_, kept = ends_process_](mc_comm *ended) {
              destroy(ended, *exposed);
          }) {}

    Communicator(int rank, int size, std::string name, std::vector<int64_t> global_ranks)
        : rank(rank), size(size), crosses_hosts(false), name(std::move(name)),
          global_ranks(std::move(global_ranks)) {}

    static bool has_other_host(const mc_comm *comm) {
        int rank = mc_size(comm) - 1;
        while (rank > 0 && mc_host_of(comm, rank) == 0)
            rank--;
        return rank > 0;
    }

    // In a forked child the library refuses this, which leaves the parent's communicator intact.
    static void destroy(mc_comm *comm, Exposed &exposed) {
        WithoutGil unlocked;
        // A stopped peer may still write to a window. And only Python can free some tensors.
        if ((mc_comm_destroy(comm) != MC_OK || !Py_IsInitialized()) && !exposed.empty())
            new Exposed(std::move(exposed));
        exposed.clear();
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
    const std::shared_ptr<Exposed> exposed_ = std::make_shared<Exposed>();
    Handle handle_;
    std::atomic<const char *> why_closed_{"the group has no members yet; call reconfigure"};
    std::atomic<bool> has_run_hooks_{false};
};

} // namespace meshcomms
