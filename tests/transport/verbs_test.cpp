// The verbs provider beyond the conformance suite. These cases cut links and drop privileges, so
// they exist only in the guest of scripts/soft-roce.
#include "harness.hpp"
#include "verbs_spy.hpp"

#include "runner/command.h"

#ifdef RT_WITH_UCX
extern "C" {
#include "providers/ucx/library.h"
}
#endif

#include <rt/channel.h>

#include <arpa/inet.h>
#include <fstream>
#include <grp.h>
#include <map>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Conformance);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Faults);

namespace {

// Changes the guest's network until the end of the scope.
class Outage {
public:
    Outage(const std::string &begin, std::string end) : end_(std::move(end)) { shell(begin); }
    Outage(const Outage &) = delete;
    ~Outage() { EXPECT_TRUE(try_shell(end_)); }

private:
    std::string end_;
};

// Neither NIC is told, as when a switch dies.
Outage cut_silently(const std::string &port) {
    return {"ip link set " + port + " nomaster", "ip link set " + port + " master switch"};
}

uint64_t counter(const std::string &nic, const std::string &name) {
    uint64_t value = 0;
    std::ifstream("/sys/class/infiniband/" + nic + "/ports/1/hw_counters/" + name) >> value;
    return value;
}

// One of the library's counters for a NIC, such as "read".
uint64_t bytes_on(const std::string &nic, const std::string &traffic) {
    uint64_t value = 0;
    for (size_t i = 0; const char *name = rt_counter_at(i, &value); i++)
        if (name == "verbs." + nic + ":1." + traffic + "_bytes")
            return value;
    return 0;
}

double seconds_taken(const std::function<void()> &action) {
    double start = mctest::now();
    action();
    return mctest::now() - start;
}

Transport bind_to(const char *nics) {
    ScopedVariable filter("MESHCOMMS_VERBS_DEVICES", nics);
    return Transport(RT_PROVIDER_VERBS);
}

// Packets from a NIC to itself never reach the switch, so the NICs' names decide what a cut hits.
struct Pair {
    Pair(const char *near_nics, const char *far_nics)
        : near(bind_to(near_nics)), far(bind_to(far_nics)), peer(near.connect(rt_address(far))) {}

    // Sends a message there, and waits for it.
    void send(size_t bytes, uint64_t seed) {
        std::vector<char> out(bytes), in(bytes);
        fill(out.data(), bytes, seed);
        rt_request *request;
        rt_call call = into(&request);
        ASSERT_OK(rt_send(peer, {out.data(), bytes, nullptr}, &call));
        EXPECT_OK(rt_recv(far, nullptr, {in.data(), bytes, nullptr}, nullptr, nullptr));
        EXPECT_OK(finish(request));
        EXPECT_TRUE(holds(in.data(), bytes, seed));
    }

    // Reads until the NIC takes part.
    void open_rail(const char *nic) const {
        Buffer buffer(Memory::Private, 256 * KiB, 0);
        uint64_t before = bytes_on(nic, "read");
        EXPECT_TRUE(eventually([&] {
            EXPECT_OK(rt_read(peer, buffer.view(), buffer.remote(), nullptr));
            return bytes_on(nic, "read") > before;
        }));
    }

    Transport near, far;
    rt_endpoint *peer;
};

void become_nobody(size_t memlock_bytes) {
    rlimit limit{memlock_bytes, memlock_bytes};
    ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
    ASSERT_EQ(setgroups(0, nullptr) | setgid(65534) | setuid(65534), 0);
}

rt_status try_register(void *data, size_t bytes, rt_memory_kind kind, rt_memory **memory,
                       int fd = 0) {
    rt_memory_options options{sizeof options, kind, RT_ACCESS_READ_WRITE, 0, fd, 0};
    return rt_register(data, bytes, &options, memory);
}

class Verbs : public testing::TestWithParam<bool> {
    ScopedVariable log_{"MESHCOMMS_LOG", "error"}, first_nic_{"LOCAL_RANK", "0"},
        retry_time_{"MESHCOMMS_VERBS_RETRY_TIME", "1"};
};

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Verbs);
INSTANTIATE_TEST_SUITE_P(Guest, Verbs,
                         testing::ValuesIn(std::vector<bool>(getenv("SOFT_ROCE_GUEST") ? 1 : 0)));

TEST_P(Verbs, EachNicChoosesItsOwnGidAndMtu) {
    Outage smaller("ip link set net1 mtu 1500", "ip link set net1 mtu 9000");
    ScopedVariable level("MESHCOMMS_LOG", "info");
    CapturedLog log;
    Pair pair("rxe0", "^rxe0");
    ASSERT_EQ(log.lines.size(), 2U);
    EXPECT_NE(log.lines[0].find("rxe0:1, with GID 1, an MTU of 4096"), std::string::npos);
    EXPECT_NE(log.lines[1].find("rxe1:1, with GID 1, an MTU of 1024"), std::string::npos);
    Buffer local(Memory::Private, 100 * KiB, 1), remote(Memory::Private, 100 * KiB, 2);
    EXPECT_OK(rt_write(pair.peer, local.view(), remote.remote(), nullptr));
    EXPECT_TRUE(holds(remote.data, remote.bytes, 1));
}

TEST_P(Verbs, APortThatIsDownIsLoggedOnce) {
    {
        Outage down("ip link set net1 down", "ip link set net1 up");
        ScopedVariable level("MESHCOMMS_LOG", "info");
        CapturedLog log;
        Transport transport(RT_PROVIDER_VERBS);
        ASSERT_EQ(log.lines.size(), 2U);
        EXPECT_NE(log.lines[0].find("unused: rxe1:1 is not active"), std::string::npos);
    }
    ScopedVariable devices("MESHCOMMS_VERBS_DEVICES", "rxe1");
    ScopedVariable gid("MESHCOMMS_VERBS_GID_INDEX", "1");
    EXPECT_TRUE(eventually([] { return rt_provider_check(RT_PROVIDER_VERBS) == RT_OK; }));
}

TEST_P(Verbs, AFileThatCannotBePinnedIsNamedAsTheCause) {
    Transport transport(RT_PROVIDER_VERBS);
    FILE *file = fopen(INFO_PATH, "re");
    ASSERT_NE(file, nullptr);
    void *mapped = mmap(nullptr, 4 * KiB, PROT_NONE, MAP_SHARED, fileno(file), 0); // on any kernel
    ASSERT_NE(mapped, MAP_FAILED);
    rt_memory_options options{};
    options.size = sizeof options;
    options.access = RT_ACCESS_READ_ONLY;
    rt_memory *memory;
    EXPECT_FAILS(rt_register(mapped, 4 * KiB, &options, &memory), RT_INVALID_ARGUMENT,
                 "a file that is mapped shared");
    munmap(mapped, 4 * KiB);
    fclose(file);
}

TEST_P(Verbs, InfoNamesTheNicsInUseOrTheLimitThatLeavesNone) {
    EXPECT_TRUE(try_shell(INFO_PATH " | grep -q 'verbs  usable: rxe0:1, rxe1:1$'"));
    EXPECT_TRUE(
        try_shell("MESHCOMMS_VERBS_DEVICES=^rxe0 " INFO_PATH " | grep -q 'usable: rxe1:1$'"));
    EXPECT_TRUE(try_shell("ulimit -l 0; setpriv --bounding-set -ipc_lock " INFO_PATH
                          " | grep -q 'verbs  not usable: .*locked-memory limit'"));
}

TEST_P(Verbs, ASettingThatLeavesNoNicIsNamed) {
    for (auto [name, value, status] :
         {std::tuple{"MESHCOMMS_VERBS_DEVICES", "mlx5", RT_NOT_SUPPORTED},
          {"MESHCOMMS_VERBS_DEVICES", "=rxe0:2", RT_NOT_SUPPORTED},
          {"MESHCOMMS_VERBS_GID_INDEX", "9", RT_NOT_SUPPORTED},
          {"MESHCOMMS_VERBS_PKEY", "0x8001", RT_NOT_SUPPORTED},
          {"MESHCOMMS_VERBS_QUEUE_PAIRS", "5", RT_INVALID_ARGUMENT}}) {
        ScopedVariable setting(name, value);
        EXPECT_FAILS(rt_provider_check(RT_PROVIDER_VERBS), status, name);
    }
}

TEST_P(Verbs, ThePartitionKeyIsLookedUpOnEachPort) {
    ScopedVariable key("MESHCOMMS_VERBS_PKEY", "0x7fff"); // a limited member of the default one
    Pair("rxe0", "rxe1").send(100, 1);
}

TEST_P(Verbs, ShortMessagesCostOneQueuePairAndALongTransferOneOnEachRail) {
    Spy spy;
    Pair pair("rxe", "rxe");
    rt_endpoint *back = pair.far.connect(rt_address(pair.near));
    Buffer buffer(Memory::Private, 100, 0);
    for (size_t bytes : {size_t{0}, size_t{300}, 32 * KiB})
        pair.send(bytes, 1);
    EXPECT_OK(rt_write_notify(back, buffer.view(), buffer.remote(), 0, nullptr));
    EXPECT_EQ(spy.count(Call::Create), 2U); // one at each end
    pair.open_rail("rxe1");
    EXPECT_EQ(spy.count(Call::Create), 4U);
}

TEST_P(Verbs, TheRanksOfAHostBeginOnDifferentNics) {
    for (auto [rank, used, idle] : {std::tuple{"2", "rxe0", "rxe1"}, {"3", "rxe1", "rxe0"}}) {
        ScopedVariable local_rank("LOCAL_RANK", rank);
        uint64_t before[] = {bytes_on(used, "sent"), bytes_on(idle, "sent")};
        Pair("rxe", "rxe").send(1000, 1);
        EXPECT_GE(bytes_on(used, "sent") - before[0], 1000U);
        EXPECT_EQ(bytes_on(idle, "sent"), before[1]);
    }
}

TEST_P(Verbs, EachOfTwoNicsCarriesTwoFifthsOfALongWriteAndOfManyReads) {
    Pair pair("rxe", "rxe");
    pair.open_rail("rxe1");
    Buffer local(Memory::Private, 8 * MiB, 1), remote(Memory::Private, 8 * MiB, 2);
    auto expect_striped = [&](const char *traffic, const std::function<void()> &transfer) {
        std::map<std::string, std::pair<uint64_t, uint64_t>> before;
        for (const char *nic : {"rxe0", "rxe1"})
            before[nic] = {bytes_on(nic, traffic), counter(nic, "sent_pkts")};
        transfer();
        for (auto &[nic, counts] : before) {
            uint64_t bytes = bytes_on(nic, traffic) - counts.first;
            EXPECT_GE(bytes, local.bytes * 2 / 5) << nic << " " << traffic;
            EXPECT_GE(counter(nic, "sent_pkts") - counts.second, bytes / 4096);
        }
    };
    expect_striped("read", [&] {
        for (size_t at = 0; at < local.bytes; at += 256 * KiB)
            ASSERT_OK(rt_read(pair.peer, local.view(at, 256 * KiB),
                              part(remote.remote(), at, 256 * KiB), nullptr));
    });
    EXPECT_TRUE(holds(local.data, local.bytes, 2));
    fill(local.data, local.bytes, 3);
    expect_striped("written",
                   [&] { EXPECT_OK(rt_write(pair.peer, local.view(), remote.remote(), nullptr)); });
    EXPECT_TRUE(holds(remote.data, remote.bytes, 3));
}

// Whether, on each queue pair, a byte has been moved the other way since the last long op of this
// kind, and has completed.
testing::AssertionResult is_flushed(const std::vector<Call> &calls, ibv_wr_opcode opcode) {
    constexpr uint64_t no_flush = UINT64_MAX;
    std::map<std::pair<void *, uint32_t>, uint64_t> awaited;
    size_t flushes = 0;
    for (const Call &call : calls) {
        auto found = awaited.find(call.queue_pair);
        if (call.kind == Call::Post && call.opcode == opcode && call.bytes > 1) {
            awaited[call.queue_pair] = no_flush;
        } else if (found == awaited.end()) {
            continue;
        } else if (call.kind == Call::Post && call.opcode != opcode && call.bytes == 1) {
            if (opcode == IBV_WR_RDMA_WRITE || call.flags & IBV_SEND_FENCE)
                found->second = call.id;
        } else if (call.kind == Call::Completion && call.id == found->second) {
            awaited.erase(found);
            flushes++;
        }
    }
    return testing::AssertionResult(awaited.empty() && flushes > 0)
           << awaited.size() << " queue pairs lack a flush, after " << flushes;
}

// Soft-RoCE reorders nothing, so this checks what a NIC is asked to do.
TEST_P(Verbs, OrderingIsRelaxedButEveryNicIsFlushedBeforeANotificationLeaves) {
    Spy spy;
    Pair pair("rxe", "rxe");
    pair.open_rail("rxe1");
    Buffer local(Memory::Private, MiB, 1), remote(Memory::Private, MiB, 2);
    uint64_t before[] = {bytes_on("rxe0", "written"), bytes_on("rxe1", "written")};
    EXPECT_OK(rt_write_notify(pair.peer, local.view(), remote.remote(), 0, nullptr));
    EXPECT_GT(bytes_on("rxe0", "written"), before[0]);
    EXPECT_GT(bytes_on("rxe1", "written"), before[1]);
    std::vector<Call> calls = spy.calls();
    auto is_frame = [](const Call &call) {
        return call.kind == Call::Post && call.opcode == IBV_WR_SEND_WITH_IMM && call.bytes > 0;
    };
    calls.erase(std::find_if(calls.rbegin(), calls.rend(), is_frame).base(), calls.end());
    EXPECT_TRUE(is_flushed(calls, IBV_WR_RDMA_WRITE));
    EXPECT_GE(spy.count(Call::Register), 4U);
    for (const Call &call : calls)
        EXPECT_TRUE(call.kind != Call::Register || call.flags & IBV_ACCESS_RELAXED_ORDERING);
}

TEST_P(Verbs, AQueuePairIsDestroyedAfterItsLastEventOrWithinABound) {
    for (bool raises : {true, false}) {
        Spy spy;
        spy.is_hardware = true;
        spy.raises_last_wqe = raises;
        EXPECT_LT(seconds_taken([] { Pair("rxe0", "rxe1").send(100, 1); }), 10);
        std::map<std::pair<void *, uint32_t>, bool> has_event;
        for (const Call &call : spy.calls()) {
            has_event[call.queue_pair] |= call.kind == Call::LastWqe;
            EXPECT_TRUE(call.kind != Call::Destroy || has_event[call.queue_pair] == raises);
        }
        EXPECT_EQ(spy.count(Call::Destroy), 2U);
    }
}

// Sends many messages at once, so that only credit holds them back.
void flood(Pair &pair, size_t count, size_t bytes) {
    std::vector<char> out(count + bytes), in(bytes);
    fill(out.data(), out.size(), 1);
    std::vector<rt_request *> requests(count);
    for (size_t i = 0; i < count; i++) {
        rt_call call = into(&requests[i]);
        ASSERT_OK(rt_send(pair.peer, {&out[i], bytes, nullptr}, &call));
    }
    for (size_t i = 0; i < count; i++) {
        ASSERT_OK(rt_recv(pair.far, nullptr, {in.data(), bytes, nullptr}, nullptr, nullptr));
        ASSERT_TRUE(holds(in.data(), bytes, 1, i));
    }
    for (rt_request *request : requests)
        EXPECT_OK(finish(request));
}

uint64_t not_ready_stalls() {
    return counter("rxe0", "rcvd_rnr_err") + counter("rxe1", "rcvd_rnr_err");
}

TEST_P(Verbs, ANicWithoutASharedReceiveQueueWorks) {
    Spy spy;
    spy.has_shared_receives = false;
    uint64_t stalls = not_ready_stalls();
    Pair pair("rxe", "rxe");
    flood(pair, 50, 10 * KiB);
    pair.send(2 * MiB, 1);
    Buffer local(Memory::Private, 100, 1), gone(Memory::Private, 100, 2);
    EXPECT_OK(rt_write(pair.peer, local.view(), gone.remote(), nullptr));
    rt_remote stale = gone.remote();
    gone.deregister();
    EXPECT_EQ(rt_write(pair.peer, local.view(), stale, nullptr), RT_ACCESS_DENIED);
    flood(pair, 50, 100);
    EXPECT_EQ(not_ready_stalls(), stalls);
    EXPECT_EQ(spy.count(Call::CreateSharedReceives), 0U);
}

TEST_P(Verbs, QueuePairsThatFailAtRandomLoseAndRepeatNothing) {
    ScopedVariable soon("MESHCOMMS_VERBS_RETRY_TIME", "0.25"); // for an end that fails unnoticed
    for (bool has_shared_receives : {true, false}) {
        Spy spy;
        spy.has_shared_receives = has_shared_receives;
        Pair pair("rxe", "rxe");
        Buffer remote(Memory::Private, 600 * KiB, 0), local(Memory::Private, remote.bytes, 0);
        std::vector<char> staged(remote.bytes);
        spy.fails_one_post_in = 15;
        for (uint64_t round = 1; round <= (mctest::full_run() ? 40 : 3); round++) {
            rt_view views[] = {local.view(), {staged.data(), staged.size(), nullptr}};
            rt_view from = views[round % 2], to = views[1 - round % 2];
            fill(from.data, from.bytes, round);
            rt_request *write;
            rt_call call = into(&write);
            ASSERT_OK(rt_write_notify(pair.peer, from, remote.remote(), round, &call));
            flood(pair, 20, 100 + 3 * KiB * (round % 4));
            rt_arrival arrival;
            ASSERT_OK(rt_wait_notify(pair.far, nullptr, nullptr, &arrival));
            ASSERT_EQ(arrival.value, round);
            ASSERT_TRUE(holds(remote.data, remote.bytes, round));
            ASSERT_OK(finish(write));
            ASSERT_OK(rt_read(pair.peer, to, remote.remote(), nullptr));
            ASSERT_TRUE(holds(to.data, to.bytes, round));
            pair.send(300 * KiB, round);
        }
        EXPECT_GE(spy.count(Call::Destroy), 6U);
    }
}

TEST_P(Verbs, EightNicsWorkWithinEightMiBAndNoFrameFindsTheReceiverUnready) {
    Outage more(
        "for i in 2 3 4 5 6 7; do echo \"link add net$i mtu 9000 up type veth peer name "
        "port$i\nlink set port$i up\naddress add 192.0.2.1$i/24 dev net$i\"; done | "
        "ip -batch - && for i in 2 3 4 5 6 7; do echo link add rxe$i type rxe netdev net$i; "
        "done | rdma -b - && chmod 666 /dev/infiniband/*",
        "for i in 2 3 4 5 6 7; do echo link del net$i; done | ip -batch -");
    uint64_t stalls = not_ready_stalls();
    in_child([] {
        become_nobody(8 * MiB);
        Pair pair("rxe", "rxe");
        flood(pair, 50, 30 * KiB);
        pair.send(2 * MiB, 1);
        pair.open_rail("rxe7");
    });
    EXPECT_EQ(not_ready_stalls(), stalls);
}

TEST_P(Verbs, ReadsAndWritesFinishWhenOneOfTwoNicsFails) {
    Pair pair("rxe", "rxe0");
    pair.open_rail("rxe1");
    Buffer source(Memory::Private, 12 * MiB, 1), written(Memory::Private, 12 * MiB, 2);
    std::vector<char> read(source.bytes);
    uint64_t resent = counter("rxe1", "retry_exceeded_err");
    rt_request *write_request, *read_request;
    rt_call write_call = into(&write_request), read_call = into(&read_request);
    // The link first slows to a crawl, so that it is sure to die with part of its share carried.
    Outage crawl("tc qdisc add dev port1 root netem rate 2mbit", "tc qdisc del dev port1 root");
    ASSERT_OK(rt_read(pair.peer, {read.data(), read.size(), nullptr}, source.remote(), &read_call));
    ASSERT_OK(rt_write(pair.peer, source.view(), written.remote(), &write_call));
    Outage cut = cut_silently("port1");
    EXPECT_OK(finish(write_request));
    EXPECT_OK(finish(read_request));
    EXPECT_TRUE(holds(written.data, written.bytes, 1));
    EXPECT_TRUE(holds(read.data(), read.size(), 1));
    EXPECT_GT(counter("rxe1", "retry_exceeded_err"), resent);
}

TEST_P(Verbs, ANicThatComesBackIsUsedAgain) {
    Pair pair("rxe", "rxe0");
    pair.open_rail("rxe1");
    Buffer local(Memory::Private, 2 * MiB, 1), remote(Memory::Private, 2 * MiB, 2);
    {
        Outage down("ip link set net1 down", "ip link set net1 up");
        EXPECT_OK(rt_write(pair.peer, local.view(), remote.remote(), nullptr));
        EXPECT_TRUE(holds(remote.data, remote.bytes, 1));
    }
    EXPECT_TRUE(eventually([&] {
        uint64_t before = counter("rxe1", "sent_pkts");
        EXPECT_OK(rt_write(pair.peer, local.view(), remote.remote(), nullptr));
        return counter("rxe1", "sent_pkts") - before >= 64;
    }));
}

TEST_P(Verbs, FramesArriveOnceAndInOrderWhenTheirNicFails) {
    // The stream takes the first rail: rxe0 to rxe1, through the switch.
    Pair pair("rxe", "rxe1");
    Buffer slots(Memory::Private, 40 * sizeof(uint32_t), 0);
    std::vector<uint32_t> values(40);
    std::vector<rt_request *> requests(2 * values.size());
    EXPECT_OK(rt_read(pair.peer, slots.view(0, 1), part(slots.remote(), 0, 1), nullptr));
    uint64_t resent = counter("rxe0", "retry_exceeded_err");
    // Frames get through and their acknowledgements do not, which invites sending them twice.
    Outage deaf("tc qdisc add dev port0 root netem loss 100%", "tc qdisc del dev port0 root");
    for (uint32_t i = 0; i < values.size(); i++) {
        values[i] = 1000 + i;
        rt_view value{&values[i], sizeof i, nullptr};
        rt_call send = into(&requests[2 * i]), notify = into(&requests[2 * i + 1]);
        ASSERT_OK(rt_send(pair.peer, value, &send));
        ASSERT_OK(rt_write_notify(pair.peer, value, part(slots.remote(), i * sizeof i, sizeof i), i,
                                  &notify));
    }
    for (rt_request *request : requests)
        EXPECT_OK(finish(request));
    EXPECT_GT(counter("rxe0", "retry_exceeded_err"), resent);
    for (uint32_t i = 0; i < values.size(); i++) {
        uint32_t value;
        rt_arrival arrival;
        ASSERT_OK(rt_recv(pair.far, nullptr, {&value, sizeof value, nullptr}, nullptr, nullptr));
        ASSERT_OK(rt_wait_notify(pair.far, nullptr, nullptr, &arrival));
        EXPECT_EQ(value, values[i]);
        EXPECT_EQ(arrival.value, i);
    }
    EXPECT_EQ(memcmp(slots.data, values.data(), slots.bytes), 0);
    rt_call brief = within(0.05);
    EXPECT_EQ(rt_wait_notify(pair.far, nullptr, &brief, nullptr), RT_TIMEOUT);
    EXPECT_EQ(rt_recv(pair.far, nullptr, {}, &brief, nullptr), RT_TIMEOUT);
}

TEST_P(Verbs, TheOnlyLinkMayBeDownForLongerThanTheNicRetries) {
    Spy spy;
    Pair pair("rxe0", "rxe1");
    Buffer local(Memory::Private, MiB, 1), remote(Memory::Private, MiB, 2);
    rt_request *write, *send;
    rt_call write_call = into(&write), send_call = into(&send);
    {
        Outage cut = cut_silently("port1");
        ASSERT_OK(rt_write(pair.peer, local.view(), remote.remote(), &write_call));
        ASSERT_OK(rt_send(pair.peer, local.view(0, 20 * KiB), &send_call));
        // Both ends of the first queue pair have gone, and one of its replacement.
        ASSERT_TRUE(eventually([&] { return spy.count(Call::Destroy) >= 3; }));
    }
    EXPECT_OK(finish(write));
    EXPECT_OK(finish(send));
    EXPECT_TRUE(holds(remote.data, MiB, 1));
    EXPECT_OK(rt_recv(pair.far, nullptr, remote.view(1, 20 * KiB), nullptr, nullptr));
    EXPECT_TRUE(holds(remote.data + 1, 20 * KiB, 1));
}

// Connecting holds the transport's lock, so a wait there would stop the traffic to every peer.
TEST_P(Verbs, ConnectingNeverWaitsForANicThatDoesNotAnswerArp) {
    Spy spy;
    Pair pair("rxe0", "rxe1");
    Buffer local(Memory::Private, 100, 1), remote(Memory::Private, 100, 2);
    rt_request *request;
    rt_call call = into(&request);
    {
        Outage cut = cut_silently("port1");
        shell("ip neigh flush dev net0; ip neigh flush dev net1");
        ASSERT_OK(rt_write(pair.peer, local.view(), remote.remote(), &call));
        ASSERT_TRUE(eventually([&] { return spy.count(Call::LookupTimeout) >= 3; }));
    }
    EXPECT_OK(finish(request));
    EXPECT_TRUE(holds(remote.data, 100, 1));
    EXPECT_EQ(spy.count(Call::ConnectTimeout), 0U);
}

TEST_P(Verbs, AnAddressThatComesBackAtAnotherGidIndexIsFollowed) {
    ScopedVariable never("MESHCOMMS_VERBS_RETRY_TIME", "1000"); // so only the event can tell
    Outage restored("true", "ip address flush dev net1 scope global; "
                            "ip address add 192.0.2.2/24 dev net1");
    Pair pair("rxe0", "rxe1");
    pair.send(100, 1);
    shell("ip address del 192.0.2.2/24 dev net1; i=0; "
          "until grep -q a9fe /sys/class/infiniband/rxe1/ports/1/gids/1 2>/dev/null; do "
          "i=$((i + 1)); ip address add 169.254.0.$i/32 dev net1 || exit; done; "
          "ip address add 192.0.2.2/24 dev net1");
    pair.send(100, 2);
}

TEST_P(Verbs, AGidOfAnotherNetworkNamespaceIsLeftAlone) {
    Outage second("ip address add 192.0.2.77/24 dev net0", "ip address del 192.0.2.77/24 dev net0");
    in_child([] {
        ASSERT_EQ(unshare(CLONE_NEWNET), 0);
        shell("ip link set lo up; ip address add 192.0.2.77/32 dev lo");
        ScopedVariable level("MESHCOMMS_LOG", "info");
        CapturedLog log;
        Transport transport = bind_to("rxe0");
        ASSERT_EQ(log.lines.size(), 1U);
        EXPECT_NE(log.lines[0].find("with GID 2,"), std::string::npos) << log.lines[0];
    });
}

TEST_P(Verbs, OtherPartnersAreTriedIfNoRailConnects) {
    Spy spy;
    spy.refuses_own_gid = true; // as if each NIC were cabled to the peer's other one
    Pair pair("rxe", "rxe");
    pair.send(MiB, 1);
}

TEST_P(Verbs, ACallThatTimesOutOnADeadLinkGetsItsBufferBackAndHarmsNoOther) {
    ScopedVariable never("MESHCOMMS_VERBS_RETRY_TIME", "8");
    Pair pair("rxe0", "rxe1");
    rt_endpoint *second = pair.near.connect(rt_address(pair.far)); // on the same connection
    Buffer local(Memory::Private, MiB, 1), remote(Memory::Private, MiB, 2);
    Buffer other(Memory::Private, 100, 3);
    ASSERT_OK(rt_read(pair.peer, local.view(0, 1), part(remote.remote(), 0, 1), nullptr));
    rt_request *request;
    rt_call call = into(&request), brief = within(0.05);
    {
        Outage cut = cut_silently("port1");
        ASSERT_OK(rt_read(second, other.view(), part(remote.remote(), 0, 100), &call));
        EXPECT_LT(seconds_taken([&] {
                      EXPECT_EQ(rt_read(pair.peer, local.view(), remote.remote(), &brief),
                                RT_TIMEOUT);
                  }),
                  4);
        fill(local.data, MiB, 4);
    }
    EXPECT_OK(finish(request));
    EXPECT_TRUE(holds(other.data, 100, 2));
    EXPECT_TRUE(holds(local.data, MiB, 4));
}

TEST_P(Verbs, CuttingTheOnlyLinkBreaksThatEndpointAlone) {
    ScopedVariable timeout("MESHCOMMS_LINK_TIMEOUT", "0.5");
    Pair pair("rxe0", "rxe1");
    rt_endpoint *itself = pair.near.connect(rt_address(pair.near));
    Buffer local(Memory::Private, MiB, 1), remote(Memory::Private, MiB, 2);
    Outage cut = cut_silently("port1");
    EXPECT_FAILS(rt_read(pair.peer, local.view(), remote.remote(), nullptr), RT_PEER_FAILED,
                 "no NIC reaches it");
    EXPECT_OK(rt_write(itself, local.view(), remote.remote(), nullptr));
    EXPECT_TRUE(holds(remote.data, MiB, 1));
}

// What a build of verbs_fallback.c logs.
std::string log_of(const char *program, std::vector<std::string> settings) {
    settings.insert(settings.begin(), {"env", "MESHCOMMS_SOCKET_IFNAME=lo"});
    settings.emplace_back(program);
    return run(settings).err;
}

void expect_one_fallback_warning(const std::string &log, const char *cause) {
    EXPECT_EQ(std::count(log.begin(), log.end(), '\n'), 1) << log;
    EXPECT_NE(log.find("over tcp"), std::string::npos) << log;
    EXPECT_NE(log.find(cause), std::string::npos) << log;
}

TEST_P(Verbs, AProcessThatEndsUpOnTcpSaysWhyOnce) {
    expect_one_fallback_warning(log_of(WITHOUT_VERBS, {}), "libibverbs-dev");
    expect_one_fallback_warning(log_of(WITH_VERBS, {"MESHCOMMS_VERBS_GID_INDEX=9"}),
                                "MESHCOMMS_VERBS_GID_INDEX");
    EXPECT_EQ(log_of(WITH_VERBS, {}), "");
    EXPECT_EQ(log_of(WITHOUT_VERBS, {"MESHCOMMS_TRANSPORT=tcp"}), "");
}

TEST_P(Verbs, NicsThatCannotReachEachOtherGiveWayToTcp) {
    auto bind_with = [](const char *nics, uint32_t providers) {
        ScopedVariable filter("MESHCOMMS_VERBS_DEVICES", nics), level("MESHCOMMS_LOG", "warn");
        return Transport(providers);
    };
    Transport near = bind_with("rxe0", 0);
    Transport far = bind_with("rxe1", RT_PROVIDER_VERBS | RT_PROVIDER_TCP);
    Transport cut_off = bind_with("rxe1", RT_PROVIDER_VERBS | RT_PROVIDER_TCP);
    CapturedLog log;
    EXPECT_EQ(rt_endpoint_provider(near.connect(rt_address(far))), RT_PROVIDER_VERBS);
    Outage cut = cut_silently("port1");
    EXPECT_EQ(rt_endpoint_provider(near.connect(rt_address(cut_off))), RT_PROVIDER_TCP);
    ASSERT_EQ(log.lines.size(), 1U);
    expect_one_fallback_warning(log.lines[0] + "\n", "no NIC reaches it");
}

TEST_P(Verbs, LostPacketsLoseNoBytes) {
    Pair pair("rxe0", "rxe1");
    Buffer local(Memory::Private, MiB, 1), remote(Memory::Private, MiB, 2);
    auto recoveries = [] {
        return counter("rxe1", "out_of_seq_request") + counter("rxe0", "completer_retry_err");
    };
    uint64_t before = recoveries();
    Outage lossy("for p in port0 port1; do tc qdisc add dev $p root netem loss 2%; done",
                 "for p in port0 port1; do tc qdisc del dev $p root; done");
    EXPECT_OK(rt_write(pair.peer, local.view(), remote.remote(), nullptr));
    EXPECT_TRUE(holds(remote.data, MiB, 1));
    fill(remote.data, MiB, 3);
    EXPECT_OK(rt_read(pair.peer, local.view(), remote.remote(), nullptr));
    EXPECT_TRUE(holds(local.data, MiB, 3));
    fill(local.data, MiB, 4);
    rt_request *request;
    rt_call call = into(&request);
    ASSERT_OK(rt_send(pair.peer, local.view(), &call));
    EXPECT_OK(rt_recv(pair.far, nullptr, remote.view(), nullptr, nullptr));
    EXPECT_OK(finish(request));
    EXPECT_TRUE(holds(remote.data, MiB, 4));
    EXPECT_GT(recoveries(), before);
}

TEST_P(Verbs, AStaleKeyAmongOtherCallsFailsAlone) {
    ScopedVariable queue_pairs("MESHCOMMS_VERBS_QUEUE_PAIRS", "1");
    Pair pair("rxe0", "rxe1");
    Buffer local(Memory::Private, MiB, 1), live(Memory::Private, MiB, 2);
    Buffer gone(Memory::Private, 100, 3);
    rt_remote stale = gone.remote();
    ASSERT_OK(rt_write(pair.peer, local.view(0, 100), stale, nullptr));
    gone.deregister();
    fill(gone.data, 100, 3);

    rt_request *requests[4];
    rt_call calls[] = {into(requests), into(requests + 1), into(requests + 2), into(requests + 3)};
    ASSERT_OK(rt_write_notify(pair.peer, {}, {}, 1, &calls[0]));
    ASSERT_OK(rt_write_notify(pair.peer, local.view(0, 100), stale, 2, &calls[1]));
    ASSERT_OK(rt_write_notify(pair.peer, {}, {}, 3, &calls[2]));
    ASSERT_OK(rt_write(pair.peer, local.view(), live.remote(), &calls[3]));
    EXPECT_FAILS(finish(requests[1]), RT_ACCESS_DENIED, "key");
    for (int i : {0, 2, 3})
        EXPECT_OK(finish(requests[i]));
    for (uint32_t value : {1, 3}) {
        rt_arrival arrival;
        ASSERT_OK(rt_wait_notify(pair.far, nullptr, nullptr, &arrival));
        EXPECT_EQ(arrival.value, value);
    }
    EXPECT_TRUE(holds(live.data, MiB, 1));
    EXPECT_TRUE(holds(gone.data, 100, 3));
}

TEST_P(Verbs, ARefusalThatTheNicReportsForAnEarlierReadSpoilsNoOtherKey) {
    Spy spy;
    spy.blames_oldest = true;
    spy.refused_read_bytes = 77;
    Pair pair("rxe0", "rxe1");
    Buffer local(Memory::Private, 177, 1), live(Memory::Private, 100, 2);
    Buffer refused(Memory::Private, 77, 3);
    rt_piece pieces[] = {{local.view(0, 100), live.remote()},
                         {local.view(100, 77), refused.remote()}};
    EXPECT_FAILS(rt_read_batch(pair.peer, pieces, 2, nullptr), RT_ACCESS_DENIED, "key");
    EXPECT_OK(rt_read(pair.peer, local.view(0, 100), live.remote(), nullptr));
    EXPECT_TRUE(holds(local.data, 100, 2));
}

// A NIC flushes only the ops that it has not finished, so closing would wait in vain for others.
TEST_P(Verbs, TheLastOpOfEachPostAsksForACompletion) {
    Spy spy;
    Pair pair("rxe0", "rxe1");
    Buffer local(Memory::Private, 64 * KiB, 1), remote(Memory::Private, local.bytes, 2);
    ASSERT_OK(rt_write(pair.peer, local.view(), remote.remote(), nullptr));
    std::vector<rt_request *> requests(20);
    for (rt_request *&request : requests) {
        rt_call call = into(&request);
        ASSERT_OK(rt_write(pair.peer, local.view(), remote.remote(), &call));
    }
    for (rt_request *request : requests)
        EXPECT_OK(finish(request));
    for (const Call &call : spy.calls())
        EXPECT_TRUE(!call.ends_post || call.flags & IBV_SEND_SIGNALED);
}

TEST_P(Verbs, AStoppedPeersMemoryStaysInReachAndItsBacklogHarmsNobodyElse) {
    auto initiator = [](Side &side) {
        Buffer local(Memory::Private, MiB, 2);
        auto remote = side.hear<rt_remote>();
        ASSERT_OK(rt_read(side.peer, local.view(), part(remote, 0, 1), nullptr));
        side.stop_other();
        EXPECT_OK(rt_read(side.peer, local.view(), remote, nullptr));
        EXPECT_TRUE(holds(local.data, MiB, 1));

        // More messages than there is credit for.
        std::vector<char> unregistered(MiB);
        for (int i = 0; i < 200; i++) {
            rt_request *request;
            rt_call call = into(&request);
            ASSERT_OK(rt_send(side.peer, {unregistered.data(), 500, nullptr}, &call));
            rt_request_free(request);
        }
        rt_endpoint *itself = side.transport.connect(rt_address(side.transport));
        EXPECT_OK(rt_read(itself, {unregistered.data(), MiB, nullptr}, local.remote(), nullptr));
        EXPECT_OK(rt_abort(side.peer));
        EXPECT_TRUE(holds(unregistered.data(), MiB, 1));
        side.kill_other();
    };
    run_processes(RT_PROVIDER_VERBS, initiator, [](Side &side) {
        Buffer buffer(Memory::Private, MiB, 1);
        side.tell(buffer.remote());
        await_death();
    });
}

TEST_P(Verbs, ASmallLockedMemoryLimitIsExplained) {
    in_child([] {
        become_nobody(64 * KiB);
        Transport transport(RT_PROVIDER_VERBS);
        std::vector<char> large(MiB);
        rt_memory *memory;
        EXPECT_FAILS(rt_register(large.data(), MiB, nullptr, &memory), RT_OUT_OF_MEMORY,
                     "cannot register 1 MiB with rxe1: the locked-memory limit is 64 KiB (raise it "
                     "with `ulimit -l`)");
        Buffer small(Memory::Library, 4 * KiB, 1);
        rt_endpoint *itself = transport.connect(rt_address(transport));
        EXPECT_OK(rt_read(itself, {large.data(), MiB, nullptr}, small.remote(), nullptr));
        EXPECT_TRUE(holds(large.data(), small.bytes, 1));
    });
}

TEST_P(Verbs, MemoryTooLargeToPinIsStagedWithinEightMiB) {
    in_child([] {
        become_nobody(8 * MiB);
        Buffer early(Memory::Private, 9 * MiB, 1); // nothing is pinned until a transport is bound
        Pair pair("rxe", "rxe");
        Buffer window(Memory::Library, MiB, 2);
        EXPECT_OK(rt_write(pair.peer, early.view(0, MiB), window.remote(), nullptr));
        EXPECT_TRUE(holds(window.data, MiB, 1));
        EXPECT_OK(rt_read(pair.peer, window.view(), part(early.remote(), 5, MiB), nullptr));
        EXPECT_TRUE(holds(window.data, MiB, 1, 5)); // by the peer's processor

        std::vector<char> received(early.bytes);
        rt_request *request;
        rt_call call = into(&request);
        ASSERT_OK(rt_send(pair.peer, early.view(), &call));
        EXPECT_OK(
            rt_recv(pair.far, nullptr, {received.data(), early.bytes, nullptr}, nullptr, nullptr));
        EXPECT_OK(finish(request));
        EXPECT_TRUE(holds(received.data(), early.bytes, 1));
    });
}

TEST_P(Verbs, DeviceMemoryThatTheNicCannotMapIsRefusedWithTheCure) {
    void *unmapped = mmap(nullptr, MiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int fd = memfd_create("not a dma-buf", MFD_CLOEXEC);
    rt_memory *memory;
    EXPECT_FAILS(try_register(unmapped, MiB, RT_MEMORY_DEVICE, &memory), RT_NOT_SUPPORTED,
                 "peer-memory driver");
    EXPECT_FAILS(try_register(unmapped, MiB, RT_MEMORY_DMABUF, &memory, fd), RT_NOT_SUPPORTED,
                 "a NIC that imports it");
    close(fd);
    munmap(unmapped, MiB);
}

// Pinned host pages stand in for a device's: hidden from the processor, the NIC still has them.
TEST_P(Verbs, TheProcessorNeverTouchesDeviceMemoryAndReadsIntoItAreFlushed) {
    void *pages = mmap(nullptr, MiB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    fill(pages, MiB, 1);
    Spy spy;
    rt_memory *memory;
    ASSERT_OK(try_register(pages, MiB, RT_MEMORY_DEVICE, &memory));
    mprotect(pages, MiB, PROT_NONE);
    Pair pair("rxe0", "rxe1");
    Buffer host(Memory::Private, MiB, 2);
    EXPECT_OK(rt_write_notify(pair.peer, {pages, 8, memory}, host.remote(), 0, nullptr));
    EXPECT_TRUE(holds(host.data, 8, 1));
    fill(host.data, MiB, 2);
    EXPECT_OK(rt_read(pair.peer, {pages, MiB, memory}, host.remote(), nullptr));
    EXPECT_TRUE(is_flushed(spy.calls(), IBV_WR_RDMA_READ));
    mprotect(pages, MiB, PROT_READ);
    EXPECT_TRUE(holds(pages, MiB, 2));
    EXPECT_OK(rt_deregister(memory));
    munmap(pages, MiB);
}

#ifdef RT_WITH_UCX
TEST_P(Verbs, AMessageThatComesJustBeforeUcxArmsTheNicWakesTheReceiver) {
    ScopedVariable transports("UCX_TLS", "rc,ud"), devices("UCX_NET_DEVICES", "rxe0:1"),
        check("UCX_UD_VERBS_ETH_DGID_CHECK", "n");
    auto receiver = [](Side &side) {
        static auto *arm = rt_ucp.worker_arm;
        rt_ucp.worker_arm = [](ucp_worker_h worker) {
            usleep(100000);
            return arm(worker);
        };
        for (int round = 0; round < 3; round++) {
            char bytes[2] = {};
            rt_request *request;
            rt_call first = into(&request);
            ASSERT_OK(rt_recv(side.transport, nullptr, {bytes, 1, nullptr}, &first, nullptr));
            side.meet();
            ASSERT_OK(rt_recv(side.transport, nullptr, {bytes + 1, 1, nullptr}, nullptr, nullptr));
            EXPECT_OK(finish(request));
            EXPECT_EQ(std::string(bytes, 2), "ab");
        }
        side.meet();
    };
    // The first message uses up the request for an event that was made before.
    run_processes(RT_PROVIDER_UCX, receiver, [](Side &side) {
        char bytes[] = "ab";
        for (int round = 0; round < 3; round++) {
            rt_request *request;
            rt_call first = into(&request);
            side.meet();
            usleep(350000);
            ASSERT_OK(rt_send(side.peer, {bytes, 1, nullptr}, &first));
            usleep(50000 + 100000 * round);
            ASSERT_OK(rt_send(side.peer, {bytes + 1, 1, nullptr}, nullptr));
            EXPECT_OK(finish(request));
        }
        side.meet();
    });
}
#endif

TEST_P(Verbs, AForkHarmsNeitherParentNorChild) {
    size_t descriptors = open_descriptors();
    Pair pair("rxe0", "rxe1");
    Buffer local(Memory::Private, 100 * KiB, 1), remote(Memory::Private, 100 * KiB, 2);
    rt_remote target = remote.remote();
    std::string address = rt_address(pair.far);
    in_child([&] {
        EXPECT_LE(open_descriptors(), descriptors);
        Transport own(RT_PROVIDER_VERBS);
        EXPECT_OK(rt_write(own.connect(address.c_str()), {local.data, local.bytes, nullptr}, target,
                           nullptr));
    });
    EXPECT_TRUE(holds(remote.data, remote.bytes, 1));
    // Had the fork made these pages copy-on-write, they would now move.
    fill(local.data, local.bytes, 3);
    EXPECT_OK(rt_write(pair.peer, local.view(), target, nullptr));
    EXPECT_TRUE(holds(remote.data, remote.bytes, 3));
}

int open_socket(const rt_transport *transport) {
    std::string address = rt_address(transport);
    sockaddr_in cm_listener{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
    cm_listener.sin_port = htons(std::stoi(address.substr(address.find("127.0.0.1:") + 10)));
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    EXPECT_EQ(connect(fd, reinterpret_cast<sockaddr *>(&cm_listener), sizeof cm_listener), 0);
    return fd;
}

TEST_P(Verbs, GarbageOrSilenceOnTheControlPortHarmsNobody) {
    Pair pair("rxe0", "rxe1");
    rt_options options{sizeof options, 0.05, RT_PROVIDER_VERBS, 0};
    rt_transport *impatient; // pair.far gives silence 10 s
    ASSERT_OK(rt_bind(&options, &impatient));
    int lingering = open_socket(pair.far), babbling = open_socket(pair.far),
        silent = open_socket(impatient);
    char garbage[1000];
    fill(garbage, sizeof garbage, 1);
    EXPECT_GT(send(babbling, garbage, sizeof garbage, MSG_NOSIGNAL), 0);
    EXPECT_OK(rt_send(pair.near.connect(rt_address(pair.far)), {}, nullptr));
    for (int fd : {babbling, silent}) {
        timeval limit{timeout_seconds, 0};
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
        ssize_t got = recv(fd, garbage, sizeof garbage, 0);
        EXPECT_TRUE(got == 0 || (got < 0 && errno == ECONNRESET)) << "it was not dropped";
        close(fd);
    }
    EXPECT_OK(rt_send(pair.peer, {}, nullptr));
    close(lingering);
    EXPECT_OK(rt_close(impatient));
}

} // namespace
