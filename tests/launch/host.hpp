// Hosts made of namespaces. Each starts with only loopback, and resolves names from its own
// /etc/hosts alone, so no packet or lookup leaves the test.
#pragma once

#include "runner/command.h"

#include <gmock/gmock.h>

#include <memory>

Words operator+(Words first, const Words &second);

// Removed with everything in it.
class TemporaryFolder {
public:
    TemporaryFolder();
    ~TemporaryFolder();
    TemporaryFolder(const TemporaryFolder &) = delete;
    TemporaryFolder &operator=(const TemporaryFolder &) = delete;

    const std::string &path() const { return path_; }
    void write(const std::string &name, const std::string &text) const;

private:
    std::string path_;
};

using Started = std::unique_ptr<Process>;

// Whatever runs on a host dies with it. Its own name resolves to 127.0.1.1, as on Debian.
class Host {
public:
    // Empty if hosts can be made here.
    static const std::string &why_impossible();

    // `names` holds further lines of /etc/hosts.
    explicit Host(const std::string &name = "alone", const std::string &names = "");

    // Joins two hosts by a cable, whose ends are both called `interface`. Addresses are as for ip.
    void link(const std::string &interface, const std::string &address, const Host &other,
              const std::string &other_address) const;

    // The command may start with NAME=value. It inherits no launcher's variables.
    Started start(const Words &command) const;
    Outcome run(const Words &command) const { return start(command)->finish(); }

    // The local addresses, with ports, of the TCP sockets that listen there.
    Words listeners() const;

    // A blocking socket of that host, for the test itself to use.
    int tcp_socket() const;

    const TemporaryFolder &folder() const { return folder_; }

private:
    void ip(const Words &arguments) const;

    TemporaryFolder folder_;
    Process init_;
    std::string pid_;
};

// A socket of a host that listens on, or is connected to, a port of an IPv4 address.
class Socket {
public:
    enum Role {
        listens,
        connects
    };
    Socket(const Host &host, Role role, const char *ip, int port);
    explicit Socket(int fd) : fd_(fd) {}
    ~Socket();
    Socket(const Socket &) = delete;
    Socket &operator=(const Socket &) = delete;

    Socket accept() const;
    bool has_client() const;
    void send(const void *data, size_t bytes) const;

    // Fewer bytes if the other end hangs up first.
    std::string receive(size_t bytes) const;

private:
    int fd_;
};

class OnHosts : public testing::Test {
protected:
    void SetUp() override {
        if (!Host::why_impossible().empty())
            GTEST_SKIP() << Host::why_impossible();
    }
};

bool has_program(const std::string &name);

// The plain variables of a rank.
Words place(int rank, int size, const std::string &address, int port = 29500);

// What the ranks of a job print when it works, sorted.
Words greetings(int size, int hosts);

// Waits for them all, and returns what they printed, sorted.
Words finish_all(const std::vector<Started> &processes);
