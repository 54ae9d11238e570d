// The built-in store between hosts: addresses, secrets, strangers, and what goes wrong.
#include "network.hpp"

#include <deque>
#include <random>

namespace {

using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

TEST_F(Network, AJobFormsAtAnIpv4Address) {
    EXPECT_EQ(finish_all(start_all(4, "10.0.0.1")), greetings(4, 2));
}

TEST_F(Network, AJobFormsAtAnIpv6Address) {
    if (first->run({"ip", "-6", "route", "get", "::1"}).code != 0)
        GTEST_SKIP() << "this kernel has no IPv6";
    first->link("eth1", "fd00::1/64", *second, "fd00::2/64");
    for (const char *address : {"fd00::1", "[fd00::1]"})
        EXPECT_EQ(finish_all(start_all(3, address)), greetings(3, 2));
}

TEST_F(Network, RankZerosNameMayResolveToLoopbackOnItsOwnHost) {
    EXPECT_EQ(finish_all(start_all(4, "first")), greetings(4, 2));
}

TEST_F(Network, RankZerosNameMayResolveToNothingOnItsOwnHost) {
    first->folder().write("hosts", "");
    EXPECT_EQ(finish_all(start_all(4, "first")), greetings(4, 2));
}

TEST_F(Network, RankZerosNameMayResolveToALinkLocalAddressOnItsOwnHost) {
    if (first->run({"ip", "address", "add", "fe80::1/64", "dev", "eth0", "nodad"}).code != 0)
        GTEST_SKIP() << "this kernel has no IPv6";
    first->folder().write("hosts", "fe80::1 first\n");
    EXPECT_EQ(finish_all(start_all(2, "first")), greetings(2, 2));
}

// As behind NAT, rank 0 sees an address that is not its own.
TEST_F(Network, RankZeroListensOnItsRouteToAForeignOrWildcardAddress) {
    for (const char *address : {"10.0.0.77", "0.0.0.0"}) {
        const Started zero = start(0, 2, address);
        EXPECT_EQ(start(1, 2, "10.0.0.1")->finish().out, "rank 1 of 2, 2 hosts\n");
        EXPECT_EQ(zero->finish().code, 0);
    }
}

TEST_F(Network, CreationRepeatsThoughTheStoreClosesEachTime) {
    EXPECT_EQ(finish_all(start_all(3, "first", {}, {"--repeat", "20"})), greetings(3, 2));
}

// The route to the store is a bridge, the last resort, and there are too many others to offer all.
TEST_F(Network, PeersGetTheAddressOfTheInterfaceThatReachesTheStore) {
    const Host dead_end("dead-end");
    for (const std::string number : {"1", "2", "3", "4"}) {
        first->link("ib" + number, "10.1." + number + ".1/24", dead_end,
                    "10.1." + number + ".9/24");
        second->link("ibb" + number, "10.2." + number + ".1/24", dead_end,
                     "10.2." + number + ".9/24");
    }
    first->link("br-0", "10.9.0.1/24", *second, "10.9.0.2/24");
    EXPECT_THAT(listeners_of_job("10.9.0.1", {}), Contains(StartsWith("10.9.0.2:")));
}

TEST_F(Network, TheInterfaceFilterWinsOverTheRouteToTheStore) {
    first->link("docker0", "172.17.0.1/16", *second, "172.17.0.2/16");
    for (const std::string filter : {"^lo,docker", "eth"})
        EXPECT_THAT(listeners_of_job("172.17.0.1", {"MESHCOMMS_SOCKET_IFNAME=" + filter}),
                    AllOf(Not(testing::IsEmpty()), Each(StartsWith("10.0.0.2:"))));
}

TEST_F(Network, MoreRanksThanRankZeroHasDescriptorsStillMeet) {
    constexpr int size = 48;
    std::vector<Started> ranks(size);
    // Rank 0 has a host to itself, so that only the store needs many.
    ranks[0] = first->start(place(0, size, "first") + Words{"prlimit", "--nofile=64", RANK_PATH});
    for (int rank = 1; rank < size; rank++)
        ranks[rank] = second->start(place(rank, size, "first") + Words{RANK_PATH});
    EXPECT_EQ(finish_all(ranks), greetings(size, 2));
}

TEST_F(Network, AWrongSecretIsNamedButNotShownAndHarmsNobody) {
    const Words right = {"MESHCOMMS_JOB_SECRET=swordfish"};
    const Started zero = start_store(2, right);
    for (const std::string wrong : {"marlin", ""})
        EXPECT_THAT(start(1, 2, "first", {"MESHCOMMS_JOB_SECRET=" + wrong})->finish().out,
                    AllOf(StartsWith("MC_MISMATCH"), HasSubstr("MESHCOMMS_JOB_SECRET"),
                          Not(HasSubstr("marlin"))));
    zero->type("\n");
    EXPECT_EQ(start(1, 2, "first", right)->finish().out, "rank 1 of 2, 2 hosts\n");
    EXPECT_THAT(zero->finish().err, AllOf(HasSubstr("10.0.0.2"), HasSubstr("MESHCOMMS_JOB_SECRET"),
                                          Not(HasSubstr("swordfish"))));
}

TEST_F(Network, ASecretIsNotGivenUpToAStoreThatHasNone) {
    const Started zero = start_store(2);
    EXPECT_THAT(start(1, 2, "first", {"MESHCOMMS_JOB_SECRET=swordfish"})->finish().out,
                HasSubstr("MESHCOMMS_JOB_SECRET is set here, but not in process 0"));
}

TEST_F(Network, StrangersGarbageAndSilenceHarmNobody) {
    const Started zero = start_store(2);
    std::deque<Socket> silent; // more than the store keeps
    for (int i = 0; i < 300; i++)
        silent.emplace_back(*first, Socket::connects, "10.0.0.1", port);
    std::mt19937 random(1); // NOLINT(cert-msc32-c,cert-msc51-cpp): failures must repeat
    std::vector<uint32_t> garbage(1000);
    std::generate(garbage.begin(), garbage.end(), random);
    const Socket noisy(*first, Socket::connects, "10.0.0.1", port);
    noisy.send(garbage.data(), garbage.size() * sizeof garbage[0]);
    EXPECT_LE(noisy.receive(1000).size(), sizeof(mc_store_challenge));
    silent.back().send("GET", 3);

    zero->type("\n");
    EXPECT_EQ(start(1, 2, "first")->finish().out, "rank 1 of 2, 2 hosts\n");
    EXPECT_EQ(zero->finish().err, "");
}

TEST_F(Network, AMalformedQuestionEndsOnlyItsOwnConnection) {
    const Started zero = start_store(2);
    mc_store_request endless_key{MC_STORE_GET, 1, ""};
    memset(endless_key.key, 'k', sizeof endless_key.key);
    for (const mc_store_request &request : {mc_store_request{MC_STORE_SET, UINT32_MAX, "key"},
                                            mc_store_request{99, 0, "key"}, endless_key}) {
        const Socket client(*first, Socket::connects, "10.0.0.1", port);
        ASSERT_TRUE(is_admitted_by_store(client));
        client.send(&request, sizeof request);
        EXPECT_EQ(client.receive(1), "");
    }
    zero->type("\n");
    EXPECT_EQ(start(1, 2, "first")->finish().out, "rank 1 of 2, 2 hosts\n");
}

TEST_F(Network, AStoreOfAnotherWireVersionIsNamed) {
    const Started zero = start_store(2);
    auto challenge =
        receive<mc_store_challenge>(Socket(*first, Socket::connects, "10.0.0.1", port));
    challenge.version = 77;
    // The second host's own name leads to its loopback, where we stand in for that store.
    second->folder().write("hosts", "127.0.0.1 first\n");
    const Socket listener(*second, Socket::listens, "127.0.0.1", port);
    const Started one = start(1, 2, "first");
    const Socket connection = listener.accept();
    connection.send(&challenge, sizeof challenge);
    EXPECT_THAT(one->finish().out, AllOf(StartsWith("MC_MISMATCH"), HasSubstr("wire version 77")));
}

TEST_F(Network, AnUnreachableAddressIsNamedWithItsSetting) {
    // Nothing listens; nobody has the address; there is no route; there is no such name.
    for (const char *address : {"10.0.0.1", "10.0.0.9", "10.5.0.1", "nowhere"})
        EXPECT_THAT(failure_of_rank_one(address),
                    AllOf(StartsWith("MC_TIMEOUT blaming 0:"), HasSubstr(address),
                          HasSubstr("MASTER_ADDR")));
}

TEST_F(Network, APortInUseIsNamedWithItsSetting) {
    const Socket holder(*first, Socket::listens, "10.0.0.1", port);
    EXPECT_THAT(start(0, 2, "first")->finish().out,
                AllOf(HasSubstr("port 29500"), HasSubstr("in use"), HasSubstr("MASTER_PORT")));
    EXPECT_EQ(finish_all(start_all(2, "first", {"MESHCOMMS_STORE_PORT=29501"})), greetings(2, 2));
}

TEST_F(Network, AJobDoesNotJoinAnotherThatHoldsItsPort) {
    const Started zero = start_store(2, {"MESHCOMMS_JOB_ID=theirs"});
    zero->type("\n");
    EXPECT_THAT(failure_of_rank_one("first", {"MESHCOMMS_JOB_ID=ours"}),
                AllOf(HasSubstr("another job"), HasSubstr("MASTER_PORT")));
    EXPECT_EQ(start(1, 2, "first", {"MESHCOMMS_JOB_ID=theirs"})->finish().out,
              "rank 1 of 2, 2 hosts\n");
}

TEST_F(Network, EveryRankNamesADuplicate) {
    std::vector<Started> ranks(3);
    for (const int process : {0, 1, 2})
        ranks[process] = start(std::min(process, 1), 3, "first", {}, {"--hold-store"});
    for (const Started &rank : ranks)
        rank->read_lines(1);
    for (const Started &rank : ranks)
        rank->type("\n");
    for (const Started &rank : ranks)
        EXPECT_THAT(rank->finish().out, AllOf(StartsWith("MC_MISMATCH blaming 1:"),
                                              HasSubstr("duplicate"), HasSubstr("RANK")));
}

TEST_F(Network, RanksThatAreWaitingNameTheAbsentAtTheFirstTimeout) {
    const Started zero = start_store(4);
    zero->type("\n");
    // Until rank 0 has invited the others, it is the one that is absent.
    const Socket client(*first, Socket::connects, "10.0.0.1", port);
    ASSERT_TRUE(is_admitted_by_store(client));
    const mc_store_request request{MC_STORE_AWAIT, 0, "meshcomms/world/invitation"};
    client.send(&request, sizeof request);
    ASSERT_EQ(receive<mc_store_reply>(client).outcome, MC_STORE_OK);
    const Started one = start(1, 4, "first", {"MESHCOMMS_TIMEOUT=0.1"});
    for (Process *rank : {one.get(), zero.get()})
        EXPECT_EQ(rank->finish().out, "MC_TIMEOUT blaming 2 3: creating \"world\": timed out after "
                                      "0.1 s waiting for ranks 2-3\n");
}

} // namespace
