// Network namespaces as hosts, on a switch that reaches nothing else.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace mctest {

class Network {
public:
    // Runs `body` in a process of its own, with that many hosts, which end with that process.
    // Skips the test where namespaces are not permitted.
    static void with(int hosts, const std::function<void(const Network &)> &body);

    // Moves the calling thread, and those that it starts, to that host.
    void enter(int host) const;

    // By the host that the caller has entered: on the wire, with all headers.
    static uint64_t bytes_sent();

    // These act on that host too, and return false if a tool or the kernel cannot do it.
    // Answers TCP from these addresses, in the notation of nft(8), with a reset.
    static bool reject(const std::string &addresses);
    static bool limit_rate(int megabits_a_second);

private:
    std::vector<int> namespaces_;
};

// A host's link to the switch of the caller's namespace: a Network's, or the guest's. Neither end
// is told of a cut, as when a switch dies. It works from any process forked later.
class Cable {
public:
    explicit Cable(int host);
    ~Cable();
    Cable(const Cable &) = delete;
    Cable &operator=(const Cable &) = delete;

    void unplug() const;
    void plug() const; // unless it is plugged in

private:
    bool tell_switch(unsigned long command) const;

    int socket_;
    int port_;
};

} // namespace mctest
