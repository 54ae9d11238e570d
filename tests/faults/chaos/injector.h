// Brings the fault about, from a thread of the observer.
#pragma once

#include "comms/harness/network.h"
#include "shared_state.h"

#include <mutex>

namespace mctest::chaos {

// What all parts of one process's round need.
struct Context {
    const Plan &plan;
    SharedState &shared;
    const Rank &self;
    const Cable *cable; // the victim's, for a cut

    int process() const { return self.rank; }
    bool is_lost() const { return plan.lost & only(process()); }
    bool plants(Plant plant) const {
        return plan.setting.plant == plant && process() == plan.observer;
    }
    // Records the fault that `cause` brings about, and has every workload come to its end.
    void inject(const std::function<void()> &cause) const;
};

class Injector {
public:
    explicit Injector(const Context &context) : context_(context) {}

    // From the target workload's thread: a step is about to begin, or has ended; no more will come.
    void watch(int index, const std::vector<Stretch> &inflow);
    void unwatch();
    void hurry();

    void run(mc_comm *target);
    // Lets a stopped victim go on, or mends the link.
    void release() const;

private:
    enum class Sight {
        over, // or not watched
        untouched,
        half_done,
    };
    Sight look_at(int index);
    bool await_begin(int index, Processes processes) const;
    bool catch_half_done(int index);
    void cause_fault(mc_comm *target) const;

    const Context &context_;
    std::atomic<bool> must_hurry_{false};
    std::mutex mutex_; // keeps the step's buffers alive while they are looked at
    int index_ = -1;
    std::vector<const uint8_t *> probes_;
};

} // namespace mctest::chaos
