// Who gets into a job: where the store listens, and what it gives to whom.
#include "network.hpp"

extern "C" {
#include "api/bootstrap/records.h"
}

namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

// The first host has a second cable, to a host that is no part of the job.
class Admission : public Network {
protected:
    void SetUp() override {
        Network::SetUp();
        if (IsSkipped())
            return;
        outside = std::make_unique<Host>("outside");
        first->link("out0", "10.8.0.1/24", *outside, "10.8.0.2/24");
    }

    std::unique_ptr<Host> outside;
};

Words only_eth0() {
    return {"MESHCOMMS_SOCKET_IFNAME=eth0"};
}

TEST_F(Admission, TheStoreListensOnlyAtMasterAddr) {
    for (const Words &settings : {Words{}, only_eth0(), Words{"MESHCOMMS_SOCKET_IFNAME=^docker"}}) {
        const Started zero = start(0, 2, "10.0.0.1", settings, {"--hold-store"});
        ASSERT_EQ(zero->read_lines(1), Words{"store"});
        EXPECT_THAT(first->listeners(), ElementsAre("10.0.0.1:29500"));
        zero->type("\n");
        EXPECT_THAT(
            outside->run(place(1, 2, "10.8.0.1") + Words{"MESHCOMMS_TIMEOUT=0.05", RANK_PATH}).out,
            HasSubstr("Connection refused"));
        EXPECT_EQ(start(1, 2, "10.0.0.1", settings)->finish().out, "rank 1 of 2, 2 hosts\n");
        EXPECT_EQ(zero->finish().code, 0);
    }
}

TEST_F(Admission, OutsideTheNamedInterfaceTheStoreOnlySaysWhereItIs) {
    const Started zero = start_store(2, only_eth0());
    EXPECT_FALSE(is_admitted_by_store(Socket(*outside, Socket::connects, "10.8.0.1", port)));
    zero->type("\n");
    EXPECT_THAT(outside->run(place(1, 2, "10.8.0.1") + Words{RANK_PATH}).out,
                AllOf(StartsWith("MC_MISMATCH"), HasSubstr("MESHCOMMS_SOCKET_IFNAME")));
    EXPECT_EQ(start(1, 2, "first", only_eth0())->finish().out, "rank 1 of 2, 2 hosts\n");
}

TEST_F(Admission, ATunnelsAddressCannotBeReachedFromOutsideTheTunnel) {
    const Outcome made = first->run({"ip", "tuntap", "add", "tun0", "mode", "tun"});
    if (made.code != 0)
        GTEST_SKIP() << "cannot make a tunnel here: " << made.err;
    ASSERT_EQ(
        first->run({"sh", "-c", "ip address add 10.7.0.1/24 dev tun0 && ip link set tun0 up"}).code,
        0);
    ASSERT_EQ(outside->run({"ip", "route", "add", "default", "via", "10.8.0.1"}).code, 0);
    const Started zero = start(0, 2, "10.7.0.1", {"MESHCOMMS_SOCKET_IFNAME=tun"}, {"--hold-store"});
    ASSERT_EQ(zero->read_lines(1), Words{"store"});
    EXPECT_THROW(Socket(*outside, Socket::connects, "10.7.0.1", port), std::system_error);
    EXPECT_TRUE(is_admitted_by_store(Socket(*first, Socket::connects, "10.7.0.1", port)));
}

TEST_F(Network, LocalhostOnRankZeroAloneFailsEveryRankWithTheCure) {
    std::vector<Started> ranks(2);
    for (const int rank : {0, 1})
        ranks[rank] = start(rank, 2, rank == 1 ? "first" : "localhost");
    for (const Started &rank : ranks)
        EXPECT_THAT(rank->finish().out,
                    AllOf(StartsWith("MC_MISMATCH"), HasSubstr("MASTER_ADDR is localhost")));
}

TEST_F(Network, AJobOnLocalhostOpensNoPortUnlessARankIsLate) {
    std::vector<Started> ranks(2);
    for (const int rank : {0, 1})
        ranks[rank] = first->start(place(rank, 2, "localhost") + Words{RANK_PATH, "--hold"});
    EXPECT_EQ(ranks[0]->read_lines(1) + ranks[1]->read_lines(1), greetings(2, 1));
    EXPECT_THAT(first->listeners(), IsEmpty());
}

TEST_F(Network, ASecondRankZeroFailsEveryRank) {
    for (const Host *host : {first.get(), second.get()}) {
        const Started zero = start_store(3);
        const Started twin = host->start(place(0, 3, "first") + Words{RANK_PATH});
        EXPECT_THAT(twin->finish().out, AllOf(HasSubstr("rank 0"), HasSubstr("duplicate")));
        const Started two = start(2, 3, "first", {}, {"--hold-store"});
        two->read_lines(1);
        for (Process *rank : {two.get(), zero.get()})
            rank->type("\n");
        for (Process *rank : {zero.get(), two.get()})
            EXPECT_THAT(rank->finish().out, HasSubstr("rank 0 is a duplicate"));
    }
}

// The test's own connection to the store, once rank 0 has invited the others.
class Client {
public:
    explicit Client(const Host &host) : socket_(host, Socket::connects, "10.0.0.1", port) {
        EXPECT_TRUE(is_admitted_by_store(socket_));
        await("meshcomms/world/invitation")
            .copy(reinterpret_cast<char *>(&epoch_record), sizeof epoch_record);
    }

    std::string key(unsigned round, const char *kind) const {
        mc_bootstrap bootstrap{};
        bootstrap.name = "world";
        bootstrap.epoch = epoch_record.epoch;
        bootstrap.round = round;
        return mc_round_key(&bootstrap, kind).text;
    }

    std::string await(const std::string &key) const {
        ask(MC_STORE_AWAIT, key, 1 << 20);
        return socket_.receive(receive<mc_store_reply>(socket_).bytes);
    }

    template <class T>
    void set(const std::string &key, const T &value, uint32_t bytes = sizeof(T)) const {
        ask(MC_STORE_SET, key, bytes);
        socket_.send(&value, bytes);
        EXPECT_EQ(receive<mc_store_reply>(socket_).outcome, MC_STORE_OK);
    }

    mc_epoch_record epoch_record{};

private:
    void ask(mc_store_op op, const std::string &key, uint32_t bytes) const {
        mc_store_request request{op, bytes, ""};
        key.copy(request.key, sizeof request.key - 1);
        socket_.send(&request, sizeof request);
    }

    Socket socket_;
};

TEST_F(Network, AConnectionWithNoRankNeitherReadsNorReplacesAddresses) {
    const Started zero = start(0, 2, "first", {}, {"--hold-store", "--keep-store", "--hold"});
    zero->read_lines(1);
    zero->type("\n");
    const Client client(*second);
    client.set(client.key(0, "verdict"), mc_outcome{MC_ABORTED, 2});
    client.set(client.key(1, "card/1"), mc_peer_info{1, MC_ABORTED, 0, ""},
               offsetof(mc_peer_info, body));
    client.set(client.key(0, "card/2"), mc_peer_info{1, MC_OK, 0, ""},
               offsetof(mc_peer_info, body));
    EXPECT_EQ(start(1, 2, "first")->finish().out, "rank 1 of 2, 2 hosts\n");
    for (const unsigned round : {0, 1}) {
        EXPECT_EQ(client.await(client.key(round, "card/1")), "");
        EXPECT_EQ(client.await(client.key(round, "reply/1")), "");
        EXPECT_EQ(client.await(client.key(round, "table/0")), "");
        EXPECT_EQ(client.await(client.key(round, "verdict")).size(), sizeof(mc_outcome));
    }
}

TEST_F(Network, ARankClaimedTwiceFailsEveryRankThoughOneClaimantKeepsQuiet) {
    const Started zero = start_store(4);
    zero->type("\n");
    const Client client(*second);
    const Started one = start(1, 4, "first");
    const Started two = start(2, 4, "first");
    for (const char *info : {"card/1", "card/2"})
        client.await(client.key(0, info));
    client.set(client.key(0, "card/1"), mc_peer_info{1, MC_OK, 0, ""},
               offsetof(mc_peer_info, body));
    client.set(client.key(0, "objection"), 'x');
    const Words outputs = {one->finish().out, two->finish().out, zero->finish().out};
    EXPECT_THAT(outputs, Each(AllOf(StartsWith("MC_MISMATCH blaming 1:"), HasSubstr("duplicate"))));
}

TEST_F(Network, NobodyTakesOverRankZerosInvitation) {
    const Started zero = start_store(2);
    zero->type("\n");
    const Client client(*second);
    client.set("meshcomms/world/invitation", mc_epoch_record{MC_WIRE_VERSION, 2, 42});
    EXPECT_EQ(Client(*second).epoch_record.epoch, client.epoch_record.epoch);
    EXPECT_THAT(zero->finish().out, HasSubstr("rank 0 is a duplicate"));
}

TEST_F(Network, ANewProcessMayTakeARankInTheNextCreation) {
    const Started zero =
        start(0, 2, "first", {}, {"--hold-store", "--keep-store", "--repeat", "2"});
    for (int turn = 0; turn < 2; turn++) {
        zero->type("\n");
        EXPECT_EQ(start(1, 2, "first")->finish().out, "rank 1 of 2, 2 hosts\n");
    }
    EXPECT_EQ(zero->finish().code, 0);
}

} // namespace
