// Runs a function in several processes that depend on each other, as a job's ranks do.
// googletest's assertions and skips work in each. A crash, a hang or a stray process is a failure.
#pragma once

#include "child.h"
#include "system.h"

#include <atomic>
#include <deque>
#include <vector>

namespace mctest {

class ProcessGroup {
public:
    static constexpr int kMaxProcesses = 128;

    // Returns when every process has ended. The first failure or skip ends them all, since the
    // others may be waiting for that process. `tick` runs whenever the caller looks at them.
    // The caller must have no other children. An object runs once.
    void run(int size, const std::function<void(int process)> &body, double seconds,
             const std::function<void()> &tick = nullptr);

    // Makes the processes' failures and skips the test's own. Call it after `run`.
    void report() const;
    // The text of the first failure, if each is an assertion that satisfies `predicate`. Or null.
    const char *only_failures(const std::function<bool(const char *text)> &predicate) const;

    // For the group's processes.
    void send(int process, int signal) const;
    // Lets that process be killed, or exit with `code` before its function has returned.
    void expect_end(int process, int code = 0) const;

private:
    struct Member {
        std::atomic<pid_t> pid;
        std::atomic<bool> may_end, has_returned, is_resumed;
        std::atomic<int> expected_code;
    };
    struct Report {
        std::atomic<bool> is_ready;
        bool is_skip;
        int line;
        char file[256];
        char text[4096];
    };
    static constexpr int kMaxReports = 64;
    struct State {
        Member members[kMaxProcesses];
        std::atomic<int> report_count, failure_count;
        Report reports[kMaxReports];
    };
    class Reporter;

    [[noreturn]] void run_member(int process, int size, const std::function<void(int)> &body) const;
    bool has_ended_as_expected(int process, ExitStatus status) const;
    bool supervise(std::deque<Child> &children, double seconds, const std::function<void()> &tick);

    Shared<State> state_;
    std::vector<std::string> bad_ends_;
};

// From now on, this process's failures and skips are not printed.
void silence_results();

} // namespace mctest
