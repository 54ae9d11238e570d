// The tcp provider between network namespaces, which stand for hosts and reach nothing else.
#include "harness.hpp"

#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

namespace {

bool become_new_host() {
    unsetenv("MESHCOMMS_SOCKET_IFNAME");
    return mctest::enter_namespace(CLONE_NEWNET | CLONE_NEWUTS);
}

std::string add_interface(const std::string &name, const std::string &address) {
    return "ip link add name " + name + " type veth peer name x" + name + "; ip link set dev x" +
           name + " up; ip addr add " + address + " dev " + name + "; ip link set dev " + name +
           " up; ";
}

// The kernel reports a new link as running a moment after it is.
void await_running(const std::string &name) {
    ASSERT_TRUE(eventually(
        [&] { return try_shell("ip link show dev " + name + " | grep -q 'state UP'"); }));
}

// This host ignores the incoming packets that match.
void drop(const std::string &match) {
    shell("nft 'add table inet faults; add chain inet faults in { type filter hook input priority "
          "0; }; add rule inet faults in " +
          match + " counter drop'");
}

void on_new_host(const std::function<void()> &body) {
    in_child([&] {
        ASSERT_TRUE(become_new_host());
        body();
    });
}

struct Host {
    std::string address; // of its end of the wire, which is called wire
    Role role;
    std::string setup = "true";
};

void play(const Host &host, int socket) {
    shell(host.setup);
    shell("ip link set lo up; ip addr add " + host.address + " dev wire; ip link set dev wire up");
    await_running("wire");
    Side side(socket, tcp);
    host.role(side);
    side.meet();
}

void run_hosts(const Host &first, const Host &second) {
    on_new_host([&] {
        int sockets[2];
        char byte = 0;
        ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
        mctest::Child other([&] {
            close(sockets[0]);
            ASSERT_TRUE(become_new_host());
            ASSERT_EQ(write(sockets[1], &byte, 1), 1);
            ASSERT_EQ(read(sockets[1], &byte, 1), 1);
            play(second, sockets[1]);
        });
        close(sockets[1]);
        ASSERT_EQ(read(sockets[0], &byte, 1), 1);
        shell("ip link add name wire type veth peer name wire netns " +
              std::to_string(other.pid()));
        ASSERT_EQ(write(sockets[0], &byte, 1), 1);
        play(first, sockets[0]);
        EXPECT_EQ(other.wait().code, 0);
    });
}

// Skips the test unless `commands` work on a new host.
void require(const char *commands, const char *what) {
    mctest::Child probe([&] { _exit(!become_new_host() || !try_shell(commands)); });
    if (probe.wait().code != 0)
        GTEST_SKIP() << "this needs permission to make network namespaces, and " << what;
}

class Network : public testing::Test {
    void SetUp() override { require("ip link add name v type veth", "iproute2 and veth"); }
};

class NetworkFaults : public testing::Test {
    void SetUp() override {
        require("ip link add name v type veth; nft 'add table inet t; add chain inet t c; "
                "add rule inet t c numgen inc mod 2 0 counter drop'",
                "iproute2, veth and nftables");
    }
};

void exchange_everything(Side &side) {
    constexpr size_t bytes = 2 * MiB + 1;
    Buffer source(Memory::Private, bytes, 1), written(Memory::Private, bytes, 2);
    Buffer read(Memory::Private, bytes, 3), received(Memory::Private, bytes, 4);
    side.tell(source.remote());
    side.tell(written.remote());
    auto from = side.hear<rt_remote>(), to = side.hear<rt_remote>();
    rt_request *reading, *writing, *sending;
    rt_call calls[] = {into(&reading), into(&writing), into(&sending)};
    ASSERT_OK(rt_read(side.peer, read.view(), from, &calls[0]));
    ASSERT_OK(rt_write_notify(side.peer, source.view(), to, 5, &calls[1]));
    ASSERT_OK(rt_send(side.peer, source.view(), &calls[2]));
    EXPECT_OK(rt_recv(side.transport, side.peer, received.view(), nullptr, nullptr));
    EXPECT_OK(rt_wait_notify(side.transport, side.peer, nullptr, nullptr));
    for (rt_request *request : {reading, writing, sending})
        EXPECT_OK(finish(request));
    for (const Buffer *buffer : {&written, &read, &received})
        EXPECT_TRUE(holds(buffer->data, bytes, 1));
    side.meet();
}

// The addresses that a transport offers under this filter, without their ports.
std::string offered(const char *filter) {
    ScopedVariable variable("MESHCOMMS_SOCKET_IFNAME", filter);
    std::string address = rt_address(Transport(tcp)), hosts;
    std::istringstream section(address.substr(address.find(";tcp=") + 5));
    for (std::string one; std::getline(section, one, ',');)
        if (one[0] != '[')
            hosts += (hosts.empty() ? "" : " ") + one.substr(0, one.rfind(':'));
    return hosts;
}

TEST_F(Network, HostsTalkOverIpv4) {
    run_hosts({"10.9.0.1/24", exchange_everything}, {"10.9.0.2/24", exchange_everything});
}

TEST_F(Network, HostsTalkOverIpv6) {
    require("ip addr add fd09::1/64 dev lo", "IPv6");
    if (IsSkipped())
        return;
    auto role = [](Side &side) {
        EXPECT_NE(side.other_address.find(";tcp=[fd09::"), std::string::npos);
        exchange_everything(side);
    };
    run_hosts({"fd09::1/64 nodad", role}, {"fd09::2/64 nodad", role});
}

TEST_F(Network, TheFilterChoosesAndOrdersInterfaces) {
    on_new_host([] {
        shell("ip link set lo up; " + add_interface("docker0", "172.17.0.1/16") +
              add_interface("eth1", "10.1.0.1/24") + add_interface("eth10", "10.10.0.1/24") +
              add_interface("ib0", "10.2.0.1/24") + "ip route add default dev eth10");
        for (const char *name : {"docker0", "eth1", "eth10", "ib0"})
            await_running(name);
        EXPECT_EQ(offered(""), "10.10.0.1 10.2.0.1 10.1.0.1");
        EXPECT_EQ(offered("^lo,docker"), "10.10.0.1 10.2.0.1 10.1.0.1");
        EXPECT_EQ(offered("eth1"), "10.10.0.1 10.1.0.1");
        EXPECT_EQ(offered("=eth1"), "10.1.0.1");
        EXPECT_EQ(offered("^=eth1,ib"), "10.10.0.1 10.2.0.1");
        EXPECT_EQ(offered("ib,docker,lo"), "10.2.0.1 172.17.0.1 127.0.0.1");
        EXPECT_EQ(offered("^eth,ib"), "172.17.0.1");
        EXPECT_EQ(offered("^eth,ib,docker"), "127.0.0.1");
    });
}

TEST_F(Network, AFilterThatAdmitsNothingIsNamedWithTheChoices) {
    on_new_host([] {
        EXPECT_FAILS(rt_provider_check(RT_PROVIDER_TCP), RT_NOT_SUPPORTED, "ip link set lo up");
        shell("ip link set lo up");
        ScopedVariable filter("MESHCOMMS_SOCKET_IFNAME", "=eth7");
        rt_options options{sizeof options, 0, tcp, 0};
        rt_transport *transport;
        rt_status status = rt_bind(&options, &transport);
        EXPECT_FAILS(status, RT_INVALID_ARGUMENT, "MESHCOMMS_SOCKET_IFNAME is \"=eth7\"");
        EXPECT_FAILS(status, RT_INVALID_ARGUMENT, "have an address: lo");
    });
}

TEST_F(Network, NeitherTheHostNameNorAnUnreachableInterfaceMisleadsPeers) {
    std::string bridge = add_interface("docker0", "172.17.0.1/16");
    run_hosts({"10.9.0.1/24", exchange_everything,
               "hostname localhost; " + bridge + add_interface("ib0", "10.1.0.1/24")},
              {"10.9.0.2/24", exchange_everything,
               "hostname nowhere.invalid; " + bridge + add_interface("ib0", "10.2.0.1/24")});
}

TEST_F(NetworkFaults, AnAddressThatSwallowsPacketsDelaysTheNextOnlyBriefly) {
    auto connector = [](Side &side) {
        side.meet();
        EXPECT_NE(side.other_address.find(";tcp=10.9.0.3:"), std::string::npos);
        side.peer = side.transport.connect(side.other_address.c_str());
        side.peer = side.transport.connect(side.other_address.c_str());
        exchange_everything(side);
    };
    auto listener = [](Side &side) {
        drop("ip daddr 10.9.0.3 tcp flags syn");
        side.meet();
        exchange_everything(side);
    };
    run_hosts({"10.9.0.1/24", connector},
              {"10.9.0.2/24", listener, "ip addr add 10.9.0.3/24 dev wire"});
}

TEST_F(NetworkFaults, PacketLossChangesNoByte) {
    auto role = [](Side &side) {
        drop("numgen inc mod 20 7");
        exchange_everything(side);
        EXPECT_TRUE(try_shell("nft list ruleset | grep -q 'packets [1-9]'"));
    };
    run_hosts({"10.9.0.1/24", role}, {"10.9.0.2/24", role});
}

TEST_F(NetworkFaults, ClosingSeesLostMessagesThrough) {
    auto sender = [](Side &side) {
        Buffer buffer(Memory::Private, 1000, 1);
        side.meet();
        EXPECT_OK(rt_send(side.peer, buffer.view(), nullptr));
        side.meet();
        side.transport.close();
    };
    auto receiver = [](Side &side) {
        Buffer buffer(Memory::Private, 1000, 2);
        // The message and its first repeat. So the kernels alone decide when it gets through.
        drop("meta length gt 1000 numgen inc mod 1000 0-1");
        rt_request *request;
        rt_call call = into(&request);
        ASSERT_OK(rt_recv(side.transport, side.peer, buffer.view(), &call, nullptr));
        side.meet();
        side.meet();
        while (rt_request_wait_for(request, 0.01) == RT_PENDING)
            rt_send(side.peer, {}, nullptr); // would reset a socket that had been closed
        EXPECT_OK(finish(request));
        EXPECT_TRUE(holds(buffer.data, 1000, 1));
        EXPECT_TRUE(try_shell("nft list ruleset | grep -q 'packets 2 '"));
    };
    run_hosts({"10.9.0.1/24", sender}, {"10.9.0.2/24", receiver});
}

// One side has data under way and the other is idle, and each must notice by itself.
void expect_both_to_notice(const std::function<void()> &cut) {
    ScopedVariable limit("MESHCOMMS_LINK_TIMEOUT", "1");
    auto busy = [&](Side &side) {
        Buffer local(Memory::Private, MiB, 1), copy(Memory::Private, MiB, 2);
        rt_endpoint *itself = side.transport.connect(rt_address(side.transport));
        auto remote = side.hear<rt_remote>();
        EXPECT_FAILS(rt_write(side.peer, local.view(), remote, nullptr), RT_PEER_FAILED, "cut off");
        EXPECT_OK(rt_write(itself, local.view(), copy.remote(), nullptr));
    };
    auto idle = [&](Side &side) {
        Buffer target(Memory::Private, MiB, 2);
        cut();
        side.tell(target.remote());
        EXPECT_FAILS(rt_recv(side.transport, side.peer, {}, nullptr, nullptr), RT_PEER_FAILED,
                     "MESHCOMMS_LINK_TIMEOUT");
    };
    run_hosts({"10.9.0.1/24", busy}, {"10.9.0.2/24", idle});
}

TEST_F(NetworkFaults, ASilentCutIsNoticedOnBothSides) {
    expect_both_to_notice([] { drop("iifname wire"); });
}

TEST_F(Network, AnUnpluggedWireIsNoticedOnBothSides) {
    expect_both_to_notice([] { shell("ip link set dev wire down"); });
}

TEST_F(NetworkFaults, AShortCutIsSurvived) {
    auto role = [](Side &side) {
        drop("iifname wire");
        side.meet();
        EXPECT_OK(rt_send(side.peer, {}, nullptr));
        rt_call brief = within(0.1);
        EXPECT_EQ(rt_recv(side.transport, side.peer, {}, &brief, nullptr), RT_TIMEOUT);
        side.meet();
        shell("nft flush ruleset");
        EXPECT_OK(rt_recv(side.transport, side.peer, {}, nullptr, nullptr));
    };
    run_hosts({"10.9.0.1/24", role}, {"10.9.0.2/24", role});
}

} // namespace
