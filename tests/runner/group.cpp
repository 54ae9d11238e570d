#include "group.h"

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <stdexcept>

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

namespace mctest {
namespace {

// Reaps the orphans that have ended.
bool is_childless() {
    pid_t reaped = 0;
    while ((reaped = waitpid(-1, nullptr, WNOHANG)) > 0) {
    }
    return reaped < 0;
}

void skip_with(const char *reason) {
    GTEST_SKIP() << reason;
}

} // namespace

void silence_results() {
    testing::TestEventListeners &listeners = testing::UnitTest::GetInstance()->listeners();
    delete listeners.Release(listeners.default_result_printer());
}

class ProcessGroup::Reporter : public testing::EmptyTestEventListener {
public:
    // A process reports to its innermost group.
    static void send_to(State &state) {
        if (!target) {
            silence_results();
            testing::UnitTest::GetInstance()->listeners().Append(new Reporter);
        }
        target = &state;
    }

private:
    void OnTestPartResult(const testing::TestPartResult &result) override {
        if (result.passed())
            return;
        target->failure_count += result.failed();
        const int index = target->report_count++;
        if (index >= kMaxReports)
            return;
        Report &report = target->reports[index];
        report.is_skip = result.skipped();
        report.line = result.line_number();
        snprintf(report.file, sizeof report.file, "%s",
                 result.file_name() ? result.file_name() : "");
        snprintf(report.text, sizeof report.text, "%s", result.message());
        report.is_ready = true;
    }

    static inline State *target = nullptr;
};

void ProcessGroup::run_member(int process, int size, const std::function<void(int)> &body) const {
    setpgid(0, 0); // so that its own children can be ended with it
    Reporter::send_to(*state_);
    // A signal to a pid that is still zero would go to the sender's own process group.
    if (!eventually([&] { return state_->members[size - 1].pid != 0; }))
        throw std::runtime_error("the other processes never started");
    body(process);
#ifdef __SANITIZE_ADDRESS__
    __lsan_do_leak_check();
#endif
    state_->members[process].has_returned = true;
    _exit(0); // its failures are in the reports
}

bool ProcessGroup::has_ended_as_expected(int process, ExitStatus status) const {
    const Member &member = state_->members[process];
    if (status.signal)
        return member.may_end && status.signal == SIGKILL;
    return status.code == member.expected_code && (member.may_end || member.has_returned);
}

// Returns whether all have ended, with nothing to report.
bool ProcessGroup::supervise(std::deque<Child> &children, double seconds,
                             const std::function<void()> &tick) {
    bool has_failed = false;
    std::vector<bool> ended(children.size());
    const auto all_ended = [&] {
        if (tick)
            tick();
        for (size_t process = 0; process < children.size(); process++) {
            if (ended[process] || !children[process].has_ended())
                continue;
            ended[process] = true;
            const ExitStatus status = children[process].wait();
            if (has_ended_as_expected(static_cast<int>(process), status))
                continue;
            bad_ends_.push_back("process " + std::to_string(process) + " " + status.describe());
            has_failed = true;
        }
        has_failed = has_failed || state_->report_count > 0;
        return std::find(ended.begin(), ended.end(), false) == ended.end();
    };
    eventually([&] { return all_ended() || has_failed; }, seconds);
    // After a failure, the others get a moment to add what they saw.
    if (!eventually(all_ended, has_failed ? 1 : 0) && !has_failed) {
        bad_ends_.emplace_back("the job hangs");
        return false;
    }
    return !has_failed;
}

void ProcessGroup::run(int size, const std::function<void(int)> &body, double seconds,
                       const std::function<void()> &tick) {
    if (size > kMaxProcesses)
        throw std::invalid_argument("a job of too many processes");
    prctl(PR_SET_CHILD_SUBREAPER, 1); // to inherit their orphans
    std::deque<Child> children;
    for (int process = 0; process < size; process++) {
        const Child &child = children.emplace_back([&] { run_member(process, size, body); });
        state_->members[process].pid = child.pid();
    }

    if (supervise(children, seconds, tick)) {
        if (eventually(is_childless))
            return;
        bad_ends_.emplace_back("the job left a process behind");
    }
    // All are signalled before any is awaited, or the others would report that one's death.
    for (const Child &child : children) {
        kill(-child.pid(), SIGKILL);
        child.send(SIGKILL); // it may not have made its group yet
    }
    children.clear();
    eventually(is_childless);
}

void ProcessGroup::report() const {
    for (const std::string &text : bad_ends_)
        ADD_FAILURE() << text;
    int unseen = state_->failure_count;
    for (const Report &report : state_->reports) {
        if (report.is_ready && report.is_skip)
            skip_with(report.text);
        else if (report.is_ready)
            ADD_FAILURE_AT(report.file, report.line) << report.text;
        unseen -= report.is_ready && !report.is_skip;
    }
    if (unseen > 0)
        ADD_FAILURE() << unseen << " more failures did not fit, or their process was ended first";
}

// A report that did not fit, or whose process was ended while writing it, might have been anything.
const char *ProcessGroup::only_failures(const std::function<bool(const char *)> &predicate) const {
    const int count = state_->report_count;
    const auto satisfies = [&](const Report &report) {
        return report.is_ready && !report.is_skip && predicate(report.text);
    };
    const bool all_do = bad_ends_.empty() && count > 0 && count <= kMaxReports &&
                        std::all_of(state_->reports, state_->reports + count, satisfies);
    return all_do ? state_->reports[0].text : nullptr;
}

void ProcessGroup::send(int process, int signal) const {
    Member &member = state_->members[process];
    if (signal == SIGSTOP)
        member.is_resumed = false;
    // A second SIGCONT could cancel the stop that LeakSanitizer waits for when the process exits.
    if (signal != SIGCONT || !member.is_resumed.exchange(true))
        kill(member.pid, signal);
}

void ProcessGroup::expect_end(int process, int code) const {
    if (code != 0)
        state_->members[process].expected_code = code;
    state_->members[process].may_end = true;
}

} // namespace mctest
