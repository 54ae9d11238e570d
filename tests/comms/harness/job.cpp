#include "job.h"

#include "store.h"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <optional>
#include <stdexcept>
#include <thread>

#include <unistd.h>

#ifdef __SANITIZE_THREAD__
// A put that the target's thread copies is ordered with the target's reads through the other
// process, which the detector cannot see.
extern "C" const char *__tsan_default_suppressions() {
    return "race:rt_shm_relay_serve\n";
}

// Halting reports a race even in a rank that is killed later; and no rank lingers when it exits.
extern "C" const char *__tsan_default_options() {
    return "halt_on_error=1 atexit_sleep_ms=0";
}
#endif

namespace mctest {

// Each process has a copy, and shares `counters` and the group's state with the others.
struct JobState {
    struct Counters {
        std::atomic<int> arrivals;
        std::atomic<int> events[16];
    };

    JobState(int ranks, Layout layout)
        : size(ranks), ranks_per_process(layout == Layout::threads ? ranks
                                         : layout == Layout::mixed ? 2
                                                                   : 1) {}

    int process_count() const { return (size + ranks_per_process - 1) / ranks_per_process; }
    int process_of(int rank) const { return rank / ranks_per_process; }

    const int size;
    const int ranks_per_process;
    const std::string id = "test-" + std::to_string(getpid()) + "-" +
                           std::to_string(static_cast<long long>(now() * 1e9));
    bool from_env = false;
    Store store;
    Shared<Counters> counters;
    ProcessGroup group;
};

namespace {

// A little under the 250 ms after which the library takes a silent rank for an idle one.
constexpr double kStall = 0.2;

const char *name_of(Layout layout) {
    return layout == Layout::processes ? "processes"
           : layout == Layout::threads ? "threads"
                                       : "threads in pairs";
}

} // namespace

std::vector<int> hosts_of(const mc_comm *comm) {
    std::vector<int> hosts;
    for (int rank = 0; rank < mc_size(comm); rank++)
        hosts.push_back(mc_host_of(comm, rank));
    return hosts;
}

Rank::Rank(JobState &job, int index) : rank(index), size(job.size), job_(job) {}

mc_status Rank::join(const mc_comm_options *options) {
    if (job_.from_env)
        return mc_comm_from_env(options, &comm);
    return mc_comm_create(job_.store.handle(), rank, size, options, &comm);
}

void Rank::leave() {
    EXPECT_OK(mc_comm_destroy(comm));
    comm = nullptr;
}

const mc_store *Rank::store() const {
    return job_.store.handle();
}

void Rank::meet() {
    const int expected = ++barriers_ * size;
    job_.counters->arrivals++;
    if (!eventually([&] { return job_.counters->arrivals >= expected; }, 2 * kLongTimeout))
        throw std::runtime_error("a rank never came to barrier " + std::to_string(barriers_));
}

void Rank::post(int event) const {
    job_.counters->events[event]++;
}

int Rank::posts(int event) const {
    return job_.counters->events[event];
}

void Rank::await(int event, int times) const {
    if (!eventually([&] { return posts(event) >= times; }, 2 * kLongTimeout))
        throw std::runtime_error("event " + std::to_string(event) + " never came");
}

void Rank::kill(int victim) const {
    job_.group.expect_end(job_.process_of(victim));
    job_.group.send(job_.process_of(victim), SIGKILL);
}

void Rank::stop(int victim) const {
    job_.group.send(job_.process_of(victim), SIGSTOP);
}

void Rank::resume(int victim) const {
    job_.group.send(job_.process_of(victim), SIGCONT);
}

void Rank::exit() const {
    job_.group.expect_end(job_.process_of(rank));
    _exit(0);
}

void Rank::return_from_main(int status) const {
    job_.group.expect_end(job_.process_of(rank), status);
    std::exit(status);
}

Job Job::on(const std::vector<int> &hosts, const Network *network) {
    return Job(static_cast<int>(hosts.size())).placed(Placement::on(hosts, network));
}

Job &Job::placed(Placement placement) {
    placement_ = std::move(placement);
    return *this;
}

Job &Job::set(const char *variable, const std::string &value) {
    environment_.emplace_back(variable, value);
    return *this;
}

Job &Job::prepare(std::function<void(int)> step) {
    prepare_ = std::move(step);
    return *this;
}

Job &Job::named(const char *name) {
    name_ = name;
    return *this;
}

Job &Job::unjoined() {
    joined_ = false;
    return *this;
}

Job &Job::unless_stalled(bool applies, const char *symptoms) {
    stall_symptoms_ = applies ? symptoms : nullptr;
    return *this;
}

Job &Job::before_rerun(std::function<void()> step) {
    before_rerun_ = std::move(step);
    return *this;
}

void Job::run_rank(JobState &job, int index, mc_comm *comm, const Body &body) const {
    SCOPED_TRACE("rank " + std::to_string(index));
    Rank self(job, index);
    self.comm = comm;
    if (joined_ && !comm) {
        const mc_comm_options options = comm_options(name_);
        ASSERT_OK(self.join(&options));
    }
    // Otherwise a test that is meant to cross hosts could pass without leaving one.
    if (joined_) {
        ASSERT_EQ(hosts_of(self.comm), placement_.hosts_of_ranks(size_, job.ranks_per_process));
    }
    catching([&] { body(self); });
    self.leave();
}

void Job::run_process(JobState &job, int process, const Body &body) const {
    setenv("RANK", std::to_string(process).c_str(), 1);
    setenv("WORLD_SIZE", std::to_string(job.process_count()).c_str(), 1);
    setenv("MESHCOMMS_JOB_ID", job.id.c_str(), 1);
    setenv("MESHCOMMS_TIMEOUT", std::to_string(kLongTimeout).c_str(), 1);
    placement_.enter(process);
    for (const auto &[variable, value] : environment_)
        setenv(variable, value.c_str(), 1);
    if (prepare_)
        prepare_(process);
    if (const std::string obstacle = placement_.obstacle(); !obstacle.empty())
        GTEST_SKIP() << obstacle;

    std::vector<mc_comm *> comms(size_);
    if (joined_ && layout_ == Layout::threads) {
        const mc_comm_options options = comm_options(name_);
        ASSERT_OK(mc_comm_create_local(size_, &options, comms.data()));
    }
    const int first = process * job.ranks_per_process;
    std::vector<std::thread> threads;
    for (int rank = first + 1; rank < std::min(size_, first + job.ranks_per_process); rank++)
        threads.emplace_back([&, rank] { run_rank(job, rank, comms[rank], body); });
    run_rank(job, first, comms[first], body);
    for (std::thread &thread : threads)
        thread.join();
}

void Job::run(const Body &body) const {
    // In a sweep, the first failing job says it all.
    for (int runs = 1; !testing::Test::HasFailure() && !testing::Test::IsSkipped(); runs++) {
        if (run_once(body, stall_symptoms_ && runs < kMaxRuns))
            return;
        if (before_rerun_)
            before_rerun_();
    }
}

bool Job::run_once(const Body &body, bool may_run_again) const {
    JobState job(size_, layout_);
    // The built-in store of a job without an address stays within a network namespace.
    job.from_env = layout_ == Layout::processes && !placement_.has_network();

    std::optional<StallWatch> stalls;
    if (stall_symptoms_)
        stalls.emplace();
    const double start = now();
    job.group.run(
        job.process_count(), [&](int process) { run_process(job, process, body); },
        full_run() ? 550 : 4 * kLongTimeout,
        [&] {
            if (stalls)
                stalls->look();
        });
    SCOPED_TRACE("a job of " + std::to_string(size_) + " " + name_of(layout_) +
                 placement_.describe());
    // A call that ran into the default timeout has hung, which no stall explains.
    if (may_run_again && stalls->longest() >= kStall && now() - start < kLongTimeout &&
        !testing::Test::HasFailure()) {
        const auto is_symptom = [&](const char *text) { return mentions(text, stall_symptoms_); };
        if (const char *first = job.group.only_failures(is_symptom)) {
            fprintf(stderr, "running a job again, since a stall of %.2f s may explain this:\n%s\n",
                    stalls->longest(), first);
            return false;
        }
    }
    job.group.report();
    return true;
}

void in_own_process(const std::function<void()> &body) {
    Job(1).unjoined().run([&](Rank &) {
        unsetenv("RANK");
        unsetenv("WORLD_SIZE");
        body();
    });
}

} // namespace mctest
