#include "placement.h"

#include "runner/system.h"

#include <meshcomms/transport.h>

#include <gtest/gtest.h>

#include <cstdlib>
#include <map>
#include <numeric>
#include <stdexcept>

namespace mctest {

bool across_hosts() {
    const char *value = getenv("MC_TEST_HOSTS");
    return value && *value;
}

bool forced_onto(const std::string &provider) {
    return across_hosts() && provider == getenv("MC_TEST_HOSTS");
}

Placement Placement::from_environment() {
    if (!across_hosts())
        return {};
    const std::string value = getenv("MC_TEST_HOSTS");
    if (value == "tcp" || value == "ucx" || value == "verbs")
        return over(value);
    if (value.find_first_not_of("0123456789") != std::string::npos || std::stoi(value) < 2)
        throw std::runtime_error("MC_TEST_HOSTS must be tcp, ucx, verbs or 2 and up, not " + value);
    std::vector<int> hosts(std::stoi(value));
    std::iota(hosts.begin(), hosts.end(), 0);
    return on(hosts);
}

Placement Placement::over(const std::string &provider) {
    Placement placement;
    placement.provider_ = provider;
    return placement;
}

Placement Placement::on(const std::vector<int> &hosts, const Network *network) {
    Placement placement;
    placement.hosts_ = hosts;
    placement.network_ = network;
    return placement;
}

std::string Placement::obstacle() const {
    if (provider_ == "verbs" && !in_guest())
        return "verbs is tested in the guest: see scripts/soft-roce";
    if (provider_ == "ucx" && rt_provider_check(RT_PROVIDER_UCX) != RT_OK)
        return rt_last_error();
    return "";
}

void Placement::enter(int process) const {
    unsetenv("MESHCOMMS_TRANSPORT");
    unsetenv("MESHCOMMS_HOST_ID");
    if (network_) {
        // With no setting at all, as on a cluster.
        unsetenv("MESHCOMMS_SOCKET_IFNAME");
        unsetenv("UCX_NET_DEVICES");
        return network_->enter(host_of(process));
    }
    setenv("MESHCOMMS_SOCKET_IFNAME", "lo", 1);
    setenv("UCX_NET_DEVICES", "lo", 1);
    // Hosts share no memory, and UCX would run out of System V segments on a few dozen ranks.
    setenv("UCX_TLS", "tcp,self", 0);
    if (!provider_.empty())
        setenv("MESHCOMMS_TRANSPORT", provider_.c_str(), 1);
    else if (hosts_.size() > 1)
        setenv("MESHCOMMS_HOST_ID", ("host" + std::to_string(host_of(process))).c_str(), 1);
}

std::vector<int> Placement::hosts_of_ranks(int size, int ranks_per_process) const {
    std::map<int, int> numbers;
    std::vector<int> hosts;
    for (int rank = 0; rank < size; rank++) {
        const int host = provider_.empty() ? host_of(rank / ranks_per_process) : rank;
        hosts.push_back(numbers.emplace(host, numbers.size()).first->second);
    }
    return hosts;
}

std::string Placement::describe() const {
    if (!provider_.empty())
        return " over " + provider_;
    if (hosts_.size() == 1)
        return "";
    return (network_ ? " in namespaces " : " on hosts ") + testing::PrintToString(hosts_);
}

std::vector<int> hosts_of_sizes(const std::vector<int> &sizes) {
    std::vector<int> hosts;
    for (size_t host = 0; host < sizes.size(); host++)
        hosts.insert(hosts.end(), sizes[host], static_cast<int>(host));
    return hosts;
}

} // namespace mctest
