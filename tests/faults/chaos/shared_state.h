// What the processes of a round share, outside the library. It takes no lock, since any of them may
// be stopped or killed.
#pragma once

#include "plan.h"

#include <atomic>
#include <climits>
#include <stdexcept>

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace mctest::chaos {

// Lets a workload's members agree on its last step, at a moment that none of them chooses.
class Frontier {
public:
    bool admits(int index) {
        for (int state = state_; !(state & kClosed);)
            if (index < state || state_.compare_exchange_weak(state, index + 1))
                return true;
        return index < (state_ & ~kClosed) + kStepsAfterClosing;
    }
    void close() { state_ |= kClosed; }

private:
    static constexpr int kClosed = 1 << 30;
    static constexpr int kStepsAfterClosing = 1;
    std::atomic<int> state_; // the steps that some member has begun
};

struct SharedState {
    std::atomic<Processes> ready;    // have set their workloads up
    std::atomic<Processes> settled;  // have had their errors on all workloads that were hit
    std::atomic<Processes> checked;  // have found the other workloads in good health
    std::atomic<Processes> shrunk;   // or had no need to
    std::atomic<Processes> finished; // have destroyed their communicators
    Frontier frontiers[kMaxWorkloads];

    std::atomic<double> injected_at; // set just before the fault,
    std::atomic<bool> is_injected;   // and just after it
    std::atomic<bool> is_released;   // the victim runs again, or the link is back

    // Of the target workload.
    std::atomic<int> begun[kMaxRanks]; // how many steps each process has
    std::atomic<int> half_done; // 1 + the step that the observer saw so, just before the fault
    std::atomic<bool> was_still_half_done; // just after it
    std::atomic<uint64_t> failed_steps;    // on any rank: a bit for each

    std::atomic<double> began_moment[kMaxRanks];
    std::atomic<double> first_error[kMaxWorkloads][kMaxRanks];
    std::atomic<Processes> members[kMaxRanks]; // that its first shrink gave each process
    std::atomic<int> steps;                    // that were completed and verified
    int reruns;                                // of the round, after a stall

    // Call after a change that somebody may await.
    void announce() {
        changes_++;
        syscall(SYS_futex, &changes_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
    }

    void add(std::atomic<Processes> &set, int process) {
        set |= only(process);
        announce();
    }

    // Polling would cost more than the rest of a round.
    void await(const char *what, const std::function<bool()> &condition) {
        const timespec nap{1, 0};
        for (const double deadline = now() + 2 * kLongTimeout;;) {
            const uint32_t seen = changes_;
            if (condition())
                return;
            if (now() > deadline)
                throw std::runtime_error(std::string("a hang: waited in vain for ") + what);
            syscall(SYS_futex, &changes_, FUTEX_WAIT, seen, &nap, nullptr, 0);
        }
    }

    void await(const char *what, const std::atomic<Processes> &set, Processes wanted) {
        await(what, [&] { return (set & wanted) == wanted; });
    }

private:
    std::atomic<uint32_t> changes_;
};

} // namespace mctest::chaos
