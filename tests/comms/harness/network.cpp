#include "network.h"

#include "job.h"

#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>
#include <system_error>

#include <fcntl.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

namespace mctest {
namespace {

// Runs lines of ip(8) commands in the caller's namespace.
bool ip(const std::string &commands) {
    return try_shell("ip -batch - <<END\n" + commands + "\nEND");
}

int own_namespace() {
    const int fd = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        throw std::system_error(errno, std::generic_category(), "/proc/thread-self/ns/net");
    return fd;
}

std::string path_of(int fd) {
    return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(fd);
}

} // namespace

void Network::with(int hosts, const std::function<void(const Network &)> &body) {
    in_own_process([&] {
        if (!enter_namespace(CLONE_NEWNET))
            GTEST_SKIP() << "cannot make a network namespace: " << strerror(errno);
        if (!ip("link add switch up type bridge\nlink add probe0 type veth\nlink del probe0"))
            GTEST_SKIP() << "needs ip (from iproute2), and a kernel with bridge and veth devices";
        const int hub = own_namespace();
        Network network;
        std::ostringstream plug;
        for (int host = 0; host < hosts; host++) {
            ASSERT_EQ(unshare(CLONE_NEWNET), 0) << strerror(errno);
            network.namespaces_.push_back(own_namespace());
            std::ostringstream wire;
            wire << "link set lo up\nlink add eth0 type veth peer name port" << host << " netns "
                 << path_of(hub) << "\naddress add 192.0.2." << host + 1
                 << "/24 dev eth0\nlink set eth0 up";
            ASSERT_TRUE(ip(wire.str()));
            plug << "link set port" << host << " master switch up\n";
        }
        ASSERT_EQ(setns(hub, CLONE_NEWNET), 0) << strerror(errno);
        ASSERT_TRUE(ip(plug.str()));
        body(network);
    });
}

void Network::enter(int host) const {
    if (setns(namespaces_.at(host), CLONE_NEWNET) != 0)
        throw std::system_error(errno, std::generic_category(), "setns");
}

uint64_t Network::bytes_sent() {
    std::ifstream table("/proc/thread-self/net/dev");
    for (std::string line; std::getline(table, line);)
        if (const size_t at = line.find("eth0:"); at != std::string::npos) {
            std::istringstream columns(line.substr(at + strlen("eth0:")));
            uint64_t value = 0;
            for (int column = 0; column <= 8; column++) // the first eight count what is received
                columns >> value;
            return value;
        }
    throw std::runtime_error("this host has no eth0");
}

bool Network::reject(const std::string &addresses) {
    return try_shell("nft 'add table ip wall; add chain ip wall in { type filter hook input "
                     "priority 0; }; add rule ip wall in ip saddr " +
                     addresses + " tcp flags & rst == 0 reject with tcp reset'");
}

bool Network::limit_rate(int megabits_a_second) {
    return try_shell("tc qdisc add dev eth0 root tbf burst 64kb latency 50ms rate " +
                     std::to_string(megabits_a_second) + "mbit");
}

Cable::Cable(int host)
    : socket_(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)),
      port_(static_cast<int>(if_nametoindex(("port" + std::to_string(host)).c_str()))) {}

Cable::~Cable() {
    close(socket_);
}

bool Cable::tell_switch(unsigned long command) const {
    ifreq request{};
    snprintf(request.ifr_name, sizeof request.ifr_name, "switch");
    request.ifr_ifindex = port_;
    return ioctl(socket_, command, &request) == 0;
}

void Cable::unplug() const {
    if (!tell_switch(SIOCBRDELIF))
        throw std::system_error(errno, std::generic_category(), "cannot cut the link");
}

void Cable::plug() const {
    if (!tell_switch(SIOCBRADDIF) && errno != EBUSY)
        throw std::system_error(errno, std::generic_category(), "cannot mend the link");
}

} // namespace mctest
