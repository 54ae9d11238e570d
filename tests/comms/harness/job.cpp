#include "job.h"

#include "store.h"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <optional>
#include <stdexcept>
#include <thread>

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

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

// What the processes of a job share with the test.
struct Board {
    static constexpr int kMaxProcesses = 128;
    static constexpr int kMaxReports = 64;

    struct Process {
        std::atomic<pid_t> pid;
        std::atomic<bool> doomed;
        std::atomic<int> exit_status; // that is expected, once it is doomed
        std::atomic<bool> finished;
    };
    struct Report {
        std::atomic<bool> ready;
        bool skip;
        int line;
        char file[256];
        char text[4096];
    };

    int size;
    Layout layout;
    bool from_env;
    const mc_store *store;
    char job_id[64];
    std::atomic<int> arrivals;
    std::atomic<int> events[16];
    Process processes[kMaxProcesses];
    std::atomic<int> report_count;
    Report reports[kMaxReports];

    int ranks_per_process() const {
        return layout == Layout::threads ? size : layout == Layout::mixed ? 2 : 1;
    }
    int process_count() const { return (size + ranks_per_process() - 1) / ranks_per_process(); }
    Process &process_of(int rank) { return processes[rank / ranks_per_process()]; }
};

namespace {

// A little under the 250 ms after which the library takes a silent rank for an idle one.
constexpr double kStall = 0.2;

// Where this process reports, if it belongs to a job.
Board *report_board = nullptr;

class Reporter : public testing::EmptyTestEventListener {
    void OnTestPartResult(const testing::TestPartResult &result) override {
        if (result.passed())
            return;
        const int index = report_board->report_count++;
        if (index >= Board::kMaxReports)
            return;
        Board::Report &report = report_board->reports[index];
        report.skip = result.skipped();
        report.line = result.line_number();
        snprintf(report.file, sizeof report.file, "%s",
                 result.file_name() ? result.file_name() : "");
        snprintf(report.text, sizeof report.text, "%s", result.message());
        report.ready = true;
    }
};

void report_to(Board &board) {
    const bool nested = report_board != nullptr;
    report_board = &board;
    if (nested)
        return;
    testing::TestEventListeners &listeners = testing::UnitTest::GetInstance()->listeners();
    delete listeners.Release(listeners.default_result_printer());
    listeners.Append(new Reporter);
}

void replay(const Board::Report &report) {
    if (report.skip)
        GTEST_SKIP() << report.text;
    ADD_FAILURE_AT(report.file, report.line) << report.text;
}

// A report that did not fit, or whose rank was ended while writing it, might have been anything.
bool all_reports_mention(const Board &board, const char *symptoms) {
    const int count = board.report_count;
    return count > 0 && count <= Board::kMaxReports &&
           std::all_of(board.reports, board.reports + count, [&](const Board::Report &report) {
               return report.ready && !report.skip && mentions(report.text, symptoms);
           });
}

const char *name_of(Layout layout) {
    return layout == Layout::processes ? "processes"
           : layout == Layout::threads ? "threads"
                                       : "threads in pairs";
}

std::string describe_end(int status) {
    if (WIFSIGNALED(status))
        return std::string("died: ") + strsignal(WTERMSIG(status));
    return "exited with status " + std::to_string(WEXITSTATUS(status));
}

// Reaps the job's processes, and ends them if one fails or they hang.
void supervise(Board &board, const std::vector<pid_t> &pids, std::optional<StallWatch> &stalls) {
    bool failed = false;
    std::vector<pid_t> running = pids;
    const auto all_ended = [&] {
        if (stalls)
            stalls->look();
        for (size_t process = 0; process < running.size(); process++) {
            int status = 0;
            if (!running[process] || waitpid(running[process], &status, WNOHANG) <= 0)
                continue;
            running[process] = 0;
            const Board::Process &state = board.processes[process];
            const bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
            const bool exited = WIFEXITED(status) && WEXITSTATUS(status) == state.exit_status;
            if (state.doomed ? exited || killed : exited && state.finished)
                continue;
            ADD_FAILURE() << "process " << process << " " << describe_end(status);
            failed = true;
        }
        failed = failed || board.report_count > 0;
        return std::all_of(running.begin(), running.end(), [](pid_t pid) { return pid == 0; });
    };
    eventually([&] { return all_ended() || failed; }, full_run() ? 550 : 4 * kPatience);
    // A moment for the other ranks to add what they saw.
    if (!eventually(all_ended, failed ? 1 : 0) && !failed) {
        ADD_FAILURE() << "the job hangs";
        failed = true;
    }

    // This process inherits the ranks' orphans.
    const auto childless = [] {
        pid_t reaped = 0;
        while ((reaped = waitpid(-1, nullptr, WNOHANG)) > 0) {
        }
        return reaped < 0;
    };
    if (eventually(childless, failed ? 0 : kPatience))
        return;
    if (!failed)
        ADD_FAILURE() << "the job left a process behind";
    for (const pid_t pid : pids)
        ::kill(-pid, SIGKILL);
    eventually(childless);
}

} // namespace

// An exception that escaped a forked process would run the remaining tests a second time.
void catching(const std::function<void()> &body) {
    try {
        body();
    } catch (const std::exception &error) {
        ADD_FAILURE() << error.what();
    }
}

bool eventually(const std::function<bool()> &condition, double seconds) {
    const double start = now();
    for (double pause = 20e-6; !condition(); pause = std::min(1.5 * pause, 2e-3)) {
        const double elapsed = now() - start;
        if (elapsed >= seconds)
            return condition();
        sleep_for(std::clamp(elapsed / 50, pause, 10e-3));
    }
    return true;
}

std::vector<int> hosts_of(const mc_comm *comm) {
    std::vector<int> hosts;
    for (int rank = 0; rank < mc_size(comm); rank++)
        hosts.push_back(mc_host_of(comm, rank));
    return hosts;
}

Rank::Rank(Board &board, int index) : rank(index), size(board.size), board_(board) {}

mc_status Rank::join(const mc_comm_options *options) {
    if (board_.from_env)
        return mc_comm_from_env(options, &comm);
    return mc_comm_create(board_.store, rank, size, options, &comm);
}

void Rank::leave() {
    EXPECT_OK(mc_comm_destroy(comm));
    comm = nullptr;
}

const mc_store *Rank::store() const {
    return board_.store;
}

void Rank::meet() {
    const int expected = ++meetings_ * size;
    board_.arrivals++;
    if (!eventually([&] { return board_.arrivals >= expected; }, 2 * kPatience))
        throw std::runtime_error("a rank never came to meeting " + std::to_string(meetings_));
}

void Rank::post(int event) const {
    board_.events[event]++;
}

int Rank::posts(int event) const {
    return board_.events[event];
}

void Rank::await(int event, int times) const {
    if (!eventually([&] { return posts(event) >= times; }, 2 * kPatience))
        throw std::runtime_error("event " + std::to_string(event) + " never came");
}

void Rank::kill(int victim) const {
    board_.process_of(victim).doomed = true;
    ::kill(board_.process_of(victim).pid, SIGKILL);
}

void Rank::stop(int victim) const {
    ::kill(board_.process_of(victim).pid, SIGSTOP);
}

void Rank::resume(int victim) const {
    ::kill(board_.process_of(victim).pid, SIGCONT);
}

void Rank::exit() const {
    board_.process_of(rank).doomed = true;
    _exit(0);
}

void Rank::return_from_main(int status) const {
    board_.process_of(rank).doomed = true;
    board_.process_of(rank).exit_status = status;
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

void Job::run_rank(Board &board, int index, mc_comm *comm, const Body &body) const {
    SCOPED_TRACE("rank " + std::to_string(index));
    Rank self(board, index);
    self.comm = comm;
    if (joined_ && !comm) {
        const mc_comm_options options = comm_options(name_);
        ASSERT_OK(self.join(&options));
    }
    // Otherwise a test that is meant to cross hosts could pass without leaving one.
    if (joined_) {
        ASSERT_EQ(hosts_of(self.comm), placement_.hosts_of_ranks(size_, board.ranks_per_process()));
    }
    catching([&] { body(self); });
    self.leave();
}

void Job::run_process(Board &board, int process, const Body &body) const {
    setenv("RANK", std::to_string(process).c_str(), 1);
    setenv("WORLD_SIZE", std::to_string(board.process_count()).c_str(), 1);
    setenv("MESHCOMMS_JOB_ID", board.job_id, 1);
    setenv("MESHCOMMS_TIMEOUT", std::to_string(kPatience).c_str(), 1);
    placement_.enter(process);
    for (const auto &[variable, value] : environment_)
        setenv(variable, value.c_str(), 1);
    if (prepare_)
        prepare_(process);
    if (const std::string obstacle = placement_.obstacle(); !obstacle.empty())
        GTEST_SKIP() << obstacle;

    // No rank may signal a peer whose pid is still zero, which means its own process group.
    ASSERT_TRUE(eventually([&] { return board.processes[board.process_count() - 1].pid != 0; }));

    std::vector<mc_comm *> comms(size_);
    if (joined_ && layout_ == Layout::threads) {
        const mc_comm_options options = comm_options(name_);
        ASSERT_OK(mc_comm_create_local(size_, &options, comms.data()));
    }
    const int first = process * board.ranks_per_process();
    std::vector<std::thread> threads;
    for (int rank = first + 1; rank < std::min(size_, first + board.ranks_per_process()); rank++)
        threads.emplace_back([&, rank] { run_rank(board, rank, comms[rank], body); });
    run_rank(board, first, comms[first], body);
    for (std::thread &thread : threads)
        thread.join();
}

void Job::run(const Body &body) const {
    // In a sweep, the first failing job says it all.
    for (int runs = 1; !testing::Test::HasFailure() && !testing::Test::IsSkipped(); runs++) {
        if (run_once(body, stall_symptoms_ && runs < kMostRuns))
            return;
        if (before_rerun_)
            before_rerun_();
    }
}

bool Job::run_once(const Body &body, bool may_run_again) const {
    const Store store;
    const Shared<Board> board;
    board->size = size_;
    board->layout = layout_;
    // The built-in store of a job without an address stays within a network namespace.
    board->from_env = layout_ == Layout::processes && !placement_.has_network();
    board->store = store.handle();
    snprintf(board->job_id, sizeof board->job_id, "test-%d-%.0f", getpid(), now() * 1e9);
    if (board->process_count() > Board::kMaxProcesses)
        throw std::invalid_argument("a job of too many processes");

    std::optional<StallWatch> stalls;
    if (stall_symptoms_)
        stalls.emplace();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    std::vector<pid_t> pids;
    for (int process = 0; process < board->process_count(); process++) {
        pids.push_back(fork_child([&] {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            setpgid(0, 0); // so that its own children can be ended with it
            report_to(*board);
            run_process(*board, process, body);
#ifdef __SANITIZE_ADDRESS__
            __lsan_do_leak_check();
#endif
            board->processes[process].finished = true;
        }));
        board->processes[process].pid = pids.back();
    }

    SCOPED_TRACE("a job of " + std::to_string(size_) + " " + name_of(layout_) +
                 placement_.describe());
    const double start = now();
    supervise(*board, pids, stalls);
    // A call that ran into the default timeout has hung, which no stall explains.
    if (may_run_again && stalls->longest() >= kStall && now() - start < kPatience &&
        !testing::Test::HasFailure() && all_reports_mention(*board, stall_symptoms_)) {
        fprintf(stderr, "running a job again, since a stall of %.2f s may explain this:\n%s\n",
                stalls->longest(), board->reports[0].text);
        return false;
    }
    for (const Board::Report &report : board->reports)
        if (report.ready)
            replay(report);
    return true;
}

void in_own_process(const std::function<void()> &body) {
    Job(1).unjoined().run([&](Rank &) {
        unsetenv("RANK");
        unsetenv("WORLD_SIZE");
        body();
    });
}

pid_t fork_child(const std::function<void()> &body) {
    fflush(nullptr);
    const pid_t pid = fork();
    if (pid < 0)
        throw std::runtime_error(std::string("fork: ") + strerror(errno));
    if (pid == 0) {
        catching(body);
        _exit(0);
    }
    return pid;
}

AssertionResult exits_cleanly(pid_t child) {
    int status = 0;
    if (waitpid(child, &status, 0) != child)
        return testing::AssertionFailure() << "waitpid: " << strerror(errno);
    if (status != 0)
        return testing::AssertionFailure() << "the child " << describe_end(status);
    return testing::AssertionSuccess();
}

} // namespace mctest
