// One rank's part in a step: its buffers, its calls, and the result that it must get.
#pragma once

#include "plan.h"

#include <memory>

namespace mctest::chaos {

// One rank's end of a workload.
struct Handles {
    mc_comm *comm = nullptr;
    mc_window *window = nullptr;
    std::optional<Buffer> exposed;
};

class Work {
public:
    // `timeout` is for each call; 0 leaves the communicator's.
    static std::unique_ptr<Work> of(const Step &step, Handles &handles, double timeout);
    virtual ~Work() = default;

    // Unless the step overlaps, the whole of it may happen in either of these.
    virtual mc_status start() { return MC_OK; }
    virtual mc_status finish() = 0;

    virtual AssertionResult verify() = 0;  // after a success: the values, and the guard bytes
    virtual AssertionResult reclaim() = 0; // after an error: the guard bytes. It reuses the buffers
    virtual AssertionResult undisturbed() const = 0; // since either of those

    // The parts of its output that come from other ranks.
    virtual std::vector<Stretch> inflow() const = 0;
    virtual bool hears(int /*rank*/) const { return false; }

    std::string text;
};

} // namespace mctest::chaos
