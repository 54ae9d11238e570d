// Runs a program as a user would, and collects what it prints.
#pragma once

#include "child.h"

#include <string>
#include <vector>

using Words = std::vector<std::string>;

struct Outcome : mctest::ExitStatus {
    std::string out;
    std::string err;
};

// Every wait throws after a generous deadline, and the destructor kills what is left.
class Process {
public:
    enum class Input {
        pipe,
        terminal // a new one, which the process controls
    };

    // The environment is the test's, without its MESHCOMMS_ settings.
    explicit Process(const Words &command, Input input = Input::pipe);
    ~Process();
    Process(const Process &) = delete;
    Process &operator=(const Process &) = delete;

    void type(const std::string &text) const;
    void send(int signal) const;

    // The next `count` lines of standard output, sorted, since ranks print in any order.
    Words read_lines(size_t count);

    // Returns once the process has ended and nobody holds its outputs open.
    Outcome finish();

private:
    void read_some();

    Input input_kind_;
    pid_t pid_ = 0;
    int input_ = -1;
    int outputs_[2] = {-1, -1};
    Outcome outcome_;
};

inline Outcome run(const Words &command) {
    return Process(command).finish();
}

Words sorted_lines(const std::string &text);
