// Runs a test's body on several ranks. MESHCOMMS_TIMEOUT defaults to kLongTimeout there.
//
// Ranks always live in forked processes, even when they are threads. So a hang can be ended, a
// crash is one test's failure, settings do not leak between tests, and the test process keeps a
// single thread, which makes it safe to fork. googletest's assertions work in every rank.
#pragma once

#include "outcome.h"
#include "placement.h"
#include "runner/group.h"

#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace mctest {

// mc_host_of each rank.
std::vector<int> hosts_of(const mc_comm *comm);

enum class Layout {
    processes, // a process for each rank, joined by mc_comm_from_env
    threads,   // one process, joined by mc_comm_create_local
    mixed,     // two ranks in each process, joined by mc_comm_create through a test store
};
constexpr Layout kLayouts[] = {Layout::processes, Layout::threads, Layout::mixed};

// What an assertion says when a rank that could not run was taken for a stopped or a lost one.
constexpr const char *kStarved = "the culprits are|MC_TIMEOUT:|MC_PEER_FAILED:";

struct JobState;

// One rank's view of its job. Nothing here but join and leave calls the library.
class Rank {
public:
    Rank(JobState &job, int index);

    const int rank;
    const int size;
    mc_comm *comm = nullptr; // destroyed when the body returns, without waiting for peers

    // For an unjoined job of processes, or a mixed one.
    mc_status join(const mc_comm_options *options = nullptr);
    void leave();
    const mc_store *store() const;

    // Waits for all ranks.
    void meet();
    // Events are counters that start at zero, numbered from 0 to 15.
    void post(int event) const;
    int posts(int event) const;
    void await(int event, int times = 1) const;

    // These act on the rank's whole process. The job expects such an end.
    void kill(int victim) const;
    void stop(int victim) const;
    void resume(int victim) const;
    [[noreturn]] void exit() const;
    // Unlike exit, it runs the exit handlers and the libraries' destructors.
    [[noreturn]] void return_from_main(int status) const;

private:
    JobState &job_;
    int barriers_ = 0;
};

class Job {
public:
    using Body = std::function<void(Rank &)>;

    explicit Job(int size, Layout layout = Layout::processes) : size_(size), layout_(layout) {}

    // A process for each entry: see Placement::on.
    static Job on(const std::vector<int> &hosts, const Network *network = nullptr);

    // In place of what MC_TEST_HOSTS says.
    Job &placed(Placement placement);
    // An environment variable for every process.
    Job &set(const char *variable, const std::string &value);
    // Runs in each process before it first calls the library.
    Job &prepare(std::function<void(int process)> step);
    Job &named(const char *name);
    // Leaves creating a communicator to the body.
    Job &unjoined();
    // For a claim that the library makes only of ranks that get processor time: see the limits in
    // docs/reliability.md. If a processor is seen to stall, and every failure of the job mentions
    // one of the symptoms, the job is run again. The last of kMaxRuns counts, whatever happens.
    Job &unless_stalled(bool applies = true, const char *symptoms = kStarved);
    // Runs before the job is run again, to put back what its ranks share with the test.
    Job &before_rerun(std::function<void()> step);
    static constexpr int kMaxRuns = 4;

    // Returns when every process has ended, and reports their failures and skips as the test's
    // own. The first of either ends the job, since peers may be waiting for that rank.
    void run(const Body &body) const;

private:
    // Returns false, with nothing reported, if a stall may explain all that failed.
    bool run_once(const Body &body, bool may_run_again) const;
    void run_process(JobState &job, int process, const Body &body) const;
    void run_rank(JobState &job, int index, mc_comm *comm, const Body &body) const;

    int size_;
    Layout layout_;
    Placement placement_ = Placement::from_environment();
    std::vector<std::pair<const char *, std::string>> environment_;
    std::function<void(int)> prepare_;
    std::function<void()> before_rerun_;
    const char *name_ = nullptr;
    const char *stall_symptoms_ = nullptr;
    bool joined_ = true;
};

// Runs `body` in a process of its own, which has no launcher. It may start jobs.
void in_own_process(const std::function<void()> &body);

} // namespace mctest
