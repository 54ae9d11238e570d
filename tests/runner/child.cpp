#include "child.h"

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <system_error>

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace mctest {
namespace {

// The result's si_pid is 0 if WNOHANG found nothing.
siginfo_t next_event(pid_t child, int flags) {
    siginfo_t event{};
    while (waitid(P_PID, child, &event, flags) != 0)
        if (errno != EINTR)
            throw std::system_error(errno, std::generic_category(), "waitid");
    return event;
}

ExitStatus status_of(const siginfo_t &event) {
    if (event.si_code == CLD_EXITED)
        return {event.si_status, 0};
    return {-1, event.si_status};
}

} // namespace

std::string ExitStatus::describe() const {
    if (signal)
        return std::string("died: ") + strsignal(signal);
    return "exited with status " + std::to_string(code);
}

void catching(const std::function<void()> &body) {
    try {
        body();
    } catch (const std::exception &error) {
        ADD_FAILURE() << error.what();
    }
}

pid_t fork_child(const std::function<void()> &body) {
    fflush(nullptr);
    const pid_t pid = fork();
    if (pid < 0)
        throw std::system_error(errno, std::generic_category(), "fork");
    if (pid > 0)
        return pid;
    catching(body); // an exception that escaped would run the remaining tests a second time
    fflush(nullptr);
    _exit(testing::Test::HasFailure());
}

ExitStatus wait_for(pid_t child) {
    return status_of(next_event(child, WEXITED));
}

testing::AssertionResult exits_cleanly(pid_t child) {
    const ExitStatus status = wait_for(child);
    if (status.code != 0)
        return testing::AssertionFailure() << "the child " << status.describe();
    return testing::AssertionSuccess();
}

Child::Child(const std::function<void()> &body)
    : pid_(fork_child([&] {
          prctl(PR_SET_PDEATHSIG, SIGKILL);
          body();
      })) {}

Child::~Child() {
    send(SIGKILL);
    catching([&] { wait(); });
}

void Child::send(int signal) const {
    if (!status_)
        kill(pid_, signal);
}

bool Child::await_stop() const {
    return next_event(pid_, WSTOPPED | WEXITED | WNOWAIT).si_code == CLD_STOPPED;
}

void Child::await_end() const {
    next_event(pid_, WEXITED | WNOWAIT);
}

bool Child::has_ended() {
    if (!status_)
        if (const siginfo_t event = next_event(pid_, WEXITED | WNOHANG); event.si_pid != 0)
            status_ = status_of(event);
    return status_.has_value();
}

ExitStatus Child::wait() {
    if (!status_)
        status_ = wait_for(pid_);
    return *status_;
}

void in_child(const std::function<void()> &body) {
    const ExitStatus status = Child(body).wait();
    EXPECT_EQ(status.code, 0) << "the child " << status.describe();
}

} // namespace mctest
