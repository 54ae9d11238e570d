#include "command.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <sstream>
#include <system_error>
#include <utility>

namespace {

constexpr int deadline_ms = 60000;

int checked(int result, const char *call) {
    if (result < 0)
        throw std::system_error(errno, std::generic_category(), call);
    return result;
}

std::vector<char *> environment_without_settings() {
    std::vector<char *> kept;
    for (char **entry = environ; *entry != nullptr; entry++)
        if (std::strncmp(*entry, "MESHCOMMS_", std::strlen("MESHCOMMS_")) != 0)
            kept.push_back(*entry);
    kept.push_back(nullptr);
    return kept;
}

// A test runner in the background ignores SIGINT, and its children would inherit that.
void reset_signals() {
    for (int number = 1; number < NSIG; number++)
        std::signal(number, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
}

} // namespace

Process::Process(const Words &command, Input input) : input_kind_(input) {
    int in[2] = {-1, -1};
    int out[2];
    int err[2];
    const char *terminal = nullptr;
    if (input == Input::terminal) {
        in[1] = checked(posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC), "posix_openpt");
        checked(unlockpt(in[1]), "unlockpt");
        terminal = ptsname(in[1]);
    } else {
        checked(pipe2(in, O_CLOEXEC), "pipe2");
    }
    checked(pipe2(out, O_CLOEXEC), "pipe2");
    checked(pipe2(err, O_CLOEXEC), "pipe2");
    std::vector<char *> arguments;
    for (const std::string &word : command)
        arguments.push_back(const_cast<char *>(word.c_str()));
    arguments.push_back(nullptr);
    std::vector<char *> environment = environment_without_settings();

    pid_ = mctest::fork_child([&] {
        setsid();
        reset_signals();
        rlimit no_core_files{};
        setrlimit(RLIMIT_CORE, &no_core_files);
        dup2(terminal != nullptr ? open(terminal, O_RDWR | O_CLOEXEC) : in[0], STDIN_FILENO);
        dup2(out[1], STDOUT_FILENO);
        dup2(err[1], STDERR_FILENO);
        execvpe(arguments[0], arguments.data(), environment.data());
        _exit(errno);
    });
    for (int childs : {in[0], out[1], err[1]})
        close(childs);
    input_ = in[1];
    outputs_[0] = out[0];
    outputs_[1] = err[0];
}

Process::~Process() {
    if (pid_ != 0) {
        kill(-pid_, SIGKILL);
        kill(pid_, SIGKILL); // it may not have made its group yet
        mctest::catching([&] { mctest::wait_for(pid_); });
    }
    for (int fd : {input_, outputs_[0], outputs_[1]})
        close(fd);
}

void Process::type(const std::string &text) const {
    checked(static_cast<int>(write(input_, text.data(), text.size())), "write");
}

void Process::send(int signal) const {
    checked(kill(pid_, signal), "kill");
}

void Process::read_some() {
    pollfd events[] = {{outputs_[0], POLLIN, 0}, {outputs_[1], POLLIN, 0}};
    if (checked(poll(events, 2, deadline_ms), "poll") == 0)
        throw std::runtime_error("no progress; output so far:\n" + outcome_.out + outcome_.err);
    for (int i = 0; i < 2; i++) {
        if (events[i].revents == 0)
            continue;
        char text[4096];
        int bytes = checked(static_cast<int>(read(outputs_[i], text, sizeof text)), "read");
        (i == 0 ? outcome_.out : outcome_.err).append(text, bytes);
        if (bytes == 0) {
            close(outputs_[i]);
            outputs_[i] = -1;
        }
    }
}

Words Process::read_lines(size_t count) {
    size_t end = 0;
    while (count > 0) {
        if (size_t newline = outcome_.out.find('\n', end); newline != std::string::npos) {
            end = newline + 1;
            count--;
        } else if (outputs_[0] >= 0) {
            read_some();
        } else {
            throw std::runtime_error("the output ended early:\n" + outcome_.out + outcome_.err);
        }
    }
    Words lines = sorted_lines(outcome_.out.substr(0, end));
    outcome_.out.erase(0, end);
    return lines;
}

Outcome Process::finish() {
    if (input_kind_ == Input::pipe) { // closing a terminal would be a hang-up
        close(input_);
        input_ = -1;
    }
    while (outputs_[0] >= 0 || outputs_[1] >= 0)
        read_some();
    static_cast<mctest::ExitStatus &>(outcome_) = mctest::wait_for(std::exchange(pid_, 0));
    return outcome_;
}

Words sorted_lines(const std::string &text) {
    Words lines;
    std::istringstream stream(text);
    for (std::string line; std::getline(stream, line);)
        lines.push_back(line);
    std::sort(lines.begin(), lines.end());
    return lines;
}
