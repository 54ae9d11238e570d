// The futures that are pending, so that Ctrl-C and exit can end them.
//
// Torch's wait for a future, as in DDP's backward pass, ignores signals. The only way to end that
// wait is to complete the future, by aborting its group.
#pragma once

#include "communicator.hpp"
#include "workers.hpp"

#include <map>

namespace meshcomms {

class PendingFutures {
public:
    using Ticket = uint64_t; // never 0

    // Counts as a pending future during some other wait that signals cannot interrupt.
    class Entry {
    public:
        explicit Entry(const std::shared_ptr<Communicator> &communicator)
            : ticket_(per_process<PendingFutures>().add(communicator)) {}
        Entry(const Entry &) = delete;
        Entry &operator=(const Entry &) = delete;
        ~Entry() { per_process<PendingFutures>().remove(ticket_); }

    private:
        const Ticket ticket_;
    };

    Ticket add(const std::shared_ptr<Communicator> &communicator) {
        std::lock_guard lock(mutex_);
        if (!is_listening_)
            SigintListener::start([this] { on_ctrl_c(); });
        is_listening_ = true;
        // Every signal.signal(SIGINT, ...) undoes this. Only the handler that was found first is
        // ever wrapped, since a later one might itself call ours.
        SigintListener::install(SigintListener::wrapped);
        per_process<Workers>().start();
        pending_.emplace(++last_ticket_, communicator);
        return last_ticket_;
    }

    void remove(Ticket ticket) {
        std::lock_guard lock(mutex_);
        pending_.erase(ticket);
    }

    // The groups that have a future pending whose ticket is `last` or earlier.
    std::vector<std::shared_ptr<Communicator>> groups(Ticket last = UINT64_MAX) {
        std::vector<std::shared_ptr<Communicator>> found;
        std::lock_guard lock(mutex_);
        for (const auto &[ticket, entry] : pending_)
            if (auto communicator = ticket <= last ? entry.lock() : nullptr)
                found.push_back(std::move(communicator));
        return found;
    }

private:
    // A future that completes within this time of a Ctrl-C leaves its group intact.
    static constexpr std::chrono::milliseconds GRACE{300};

    // Runs on the listener's thread.
    void on_ctrl_c() {
        std::unique_lock lock(mutex_);
        Ticket last = last_ticket_;
        lock.unlock();
        std::this_thread::sleep_for(GRACE);
        per_process<Workers>().post([this, last] { interrupt(last); }, true);
    }

    static bool should_abort() {
        pybind11::gil_scoped_acquire gil;
        return ctrl_c_raises();
    }

    void interrupt(Ticket last) {
        auto stuck = groups(last);
        if (!stuck.empty() && should_abort())
            for (const auto &communicator : stuck)
                communicator->abort_for_signal();
    }

    std::mutex mutex_;
    std::map<Ticket, std::weak_ptr<Communicator>> pending_;
    Ticket last_ticket_ = 0;
    bool is_listening_ = false;
};

} // namespace meshcomms
