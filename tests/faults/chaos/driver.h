// Takes one workload's steps on one rank, and judges how each ends.
#pragma once

#include "injector.h"
#include "work.h"

#include <deque>

namespace mctest::chaos {

std::vector<int> last_culprits();

class Driver {
public:
    // Blocks until all processes have made theirs, in order. Workload 0 takes over `world`.
    Driver(const Context &context, int number, mc_comm *world, Injector &injector);

    // Until the workload has failed, or has come to its end. For a thread of its own.
    void run();
    // For a workload that the fault must not have harmed, once it has run its course on the others.
    void check_health();
    void close();
    // Nothing has written to the buffers of calls that had completed.
    void check_buffers() const;

    mc_comm *comm() const { return handles_.comm; }
    const std::vector<int> &culprits() const { return culprits_; }

private:
    struct Started {
        int index;
        std::unique_ptr<Work> work;
    };

    mc_status connect_to_all() const;
    bool may_begin(int index);
    void take(int index, const Step &step);
    void conclude(Started started, mc_status status);
    void judge_success(const Started &started);
    void judge_error(mc_status status);
    void judge_culprits(const std::string &message) const;
    void keep_waiting() const;
    bool is_out_of_action() const;
    bool is_mismatched(int index) const;

    const Context &context_;
    const Plan &plan_;
    SharedState &shared_;
    const int number_;
    const Workload &workload_;
    Injector *injector_; // if it watches this workload here
    Handles handles_;
    std::optional<Started> pending_;
    std::deque<std::unique_ptr<Work>> completed_;
    bool has_failed_ = false;
    std::vector<int> culprits_;
};

} // namespace mctest::chaos
