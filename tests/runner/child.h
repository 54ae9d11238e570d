// Forks a process that runs a function, and finds out how it ended.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <optional>
#include <string>

#include <sys/types.h>

namespace mctest {

struct ExitStatus {
    int code = -1;  // if it exited
    int signal = 0; // if it was killed

    std::string describe() const;
};

// Runs `body`, and reports an exception from it as a failure.
void catching(const std::function<void()> &body);

// The child runs `body`, and exits with 1 if the test has failed there. It may outlive its parent.
pid_t fork_child(const std::function<void()> &body);

// Each reaps the child.
ExitStatus wait_for(pid_t child);
testing::AssertionResult exits_cleanly(pid_t child);

// A forked child that outlives neither this object nor the thread that made it.
class Child {
public:
    explicit Child(const std::function<void()> &body);
    ~Child();
    Child(const Child &) = delete;
    Child &operator=(const Child &) = delete;

    pid_t pid() const { return pid_; }
    void send(int signal) const;

    // These do not reap it, so its pid stays taken. The first returns false if it ends instead.
    bool await_stop() const;
    void await_end() const;

    // These reap it. Only the second blocks.
    bool has_ended();
    ExitStatus wait();

private:
    pid_t pid_;
    std::optional<ExitStatus> status_;
};

// Runs `body` in a Child, whose failure becomes the caller's.
void in_child(const std::function<void()> &body);

} // namespace mctest
