// What happens in one round of the chaos run. It follows from the seed and the setting alone.
#pragma once

#include "comms/harness/trial.h"

#include <array>

namespace mctest::chaos {

constexpr int kMaxRanks = 5;
constexpr int kMaxWorkloads = 3;

// A set of the job's processes, a bit for each.
using Processes = unsigned;

constexpr Processes only(int process) {
    return 1U << process;
}

enum class Fault {
    kill,
    stop,
    absent,
    cut,
    abort,
    mismatch,
};
inline constexpr std::array kFaultNames = {"kill", "stop", "absent", "cut", "abort", "mismatch"};

enum class Provider {
    shm,
    tcp,
    mixed, // several hosts, some with several ranks
    ucx,
    verbs,
};
inline constexpr std::array kProviderNames = {"shm", "tcp", "mixed", "ucx", "verbs"};

// A flaw that the run adds to the library's behaviour, to show that its checks notice.
enum class Plant {
    none,
    wrong_value,
    guard_byte,
    late_write,
    wrong_culprit,
    wrong_status,
    swallowed_error,
    late_error,
    other_members,
    descriptor,
    mapping,
    thread,
    shm_file,
    process,
};

struct Setting {
    Provider provider = Provider::shm;
    std::optional<Fault> fault; // otherwise the seed chooses
    double timeout = 1;         // of each call, where the fault is one that only a deadline finds
    double slack = 10;          // seconds past its bound at which an error fails the round
    Plant plant = Plant::none;
};

// A communicator, with a thread of its own in each member.
struct Workload {
    std::vector<int> members; // the process of each rank
    bool has_window = false;
    bool is_hit = false; // by the fault; otherwise it must work to the end

    int size() const { return static_cast<int>(members.size()); }
    int rank_of(int process) const; // -1 if it is no member
};

// One step of a workload, which all its members take.
struct Step {
    enum class Kind {
        collective,
        messages, // to the rank `distance` further on, and from the one as far back
        window,   // a put and a get with that rank, between signals
        split,
    };
    Kind kind = Kind::collective;
    Case spec{Collective::barrier, 0}; // other kinds use its count, as bytes, and its seed
    int distance = 1;
    bool overlaps = false; // a collective that is left pending during the next step
    bool variant = false;  // messages: two calls rather than a batch. window: the get is watched
    double pause = 0;      // before it, on one rank
};

struct Plan {
    Plan(uint64_t round_seed, const Setting &round_setting);

    Step step(int workload, int index, int process) const;
    // For a mismatch: what the error must mention.
    std::vector<std::string> mismatch_words() const;

    bool needs_deadline() const;
    bool connects_slowly() const { return setting.provider >= Provider::ucx; }
    // The promised seconds from the fault, or from the deadline, to the last survivor's error.
    double bound() const;
    Processes everyone() const { return only(size) - 1; }
    std::string describe() const;

    uint64_t seed;
    Setting setting;
    Fault fault;
    int size;
    std::vector<int> hosts;
    std::vector<Workload> workloads;
    bool single_copy;

    int victim;
    Processes lost; // the victim; or, behind a cut link, its whole host
    int observer;   // the process that chooses the instant, and injects the fault
    int target;     // the workload that it watches, which has every process
    int moment;     // the step of that workload from which on it does
    bool aims;      // at a transfer that is half done; otherwise it injects the fault after `delay`
    double delay;
    int held = -1; // a process that is stopped first, to see that the transfer then stays half done

    bool shrinks;
    int second_victim = -1; // killed while the survivors shrink

private:
    Step aimed_step(int index) const;
    std::pair<Case, Case> mismatched_cases(std::vector<std::string> *words = nullptr) const;
};

constexpr size_t kWindowBytes = 512 * KiB;

} // namespace mctest::chaos
