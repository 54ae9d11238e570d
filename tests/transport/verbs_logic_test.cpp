// What the verbs provider decides without a NIC, and its decoder.
#include "providers/verbs/wire.h"

#include <gtest/gtest.h>

#include <arpa/inet.h>
#include <random>
#include <vector>

namespace {

verbs_gid gid(uint32_t index, const char *address, verbs_fabric fabric) {
    verbs_gid entry{{}, index, fabric};
    EXPECT_EQ(inet_pton(AF_INET6, address, entry.raw), 1);
    return entry;
}

int chosen(const std::vector<verbs_gid> &table) {
    const verbs_gid *best = rt_verbs_choose_gid(table.data(), table.size());
    return best ? static_cast<int>(best->index) : -1;
}

TEST(VerbsGid, RoceV2OverIpv4BeatsLinkLocalAndV1) {
    EXPECT_EQ(chosen({gid(0, "fe80::1", VERBS_ROCE_V1), gid(1, "fe80::1", VERBS_ROCE_V2),
                      gid(2, "::ffff:192.0.2.1", VERBS_ROCE_V1),
                      gid(3, "::ffff:192.0.2.1", VERBS_ROCE_V2)}),
              3);
}

TEST(VerbsGid, EmptyEntriesAreSkipped) {
    std::vector<verbs_gid> table;
    table.reserve(8);
    for (uint32_t index = 0; index < 6; index++)
        table.push_back(gid(index, index % 2 ? "::" : "fe80::", VERBS_ROCE_V2));
    EXPECT_EQ(chosen(table), -1);
    table.push_back(gid(6, "::ffff:192.0.2.1", VERBS_ROCE_V1));
    table.push_back(gid(7, "::ffff:192.0.2.1", VERBS_ROCE_V2));
    EXPECT_EQ(chosen(table), 7);
}

TEST(VerbsGid, RoutableIpv6BeatsLinkLocalAddresses) {
    EXPECT_EQ(chosen({gid(1, "fe80::1", VERBS_ROCE_V2), gid(2, "::ffff:169.254.0.1", VERBS_ROCE_V2),
                      gid(3, "2001:db8::1", VERBS_ROCE_V2)}),
              3);
}

TEST(VerbsGid, InfinibandTakesTheFirstInUse) {
    EXPECT_EQ(chosen({gid(2, "fe80::2", VERBS_INFINIBAND), gid(0, "fe80::1", VERBS_INFINIBAND),
                      gid(1, "fe80::", VERBS_INFINIBAND)}),
              0);
}

verbs_ports ports(const std::vector<const char *> &addresses, verbs_fabric fabric = VERBS_ROCE_V2) {
    verbs_ports all{};
    for (size_t nic = 0; nic < addresses.size(); nic++) {
        all.nics |= 1U << nic;
        all.at[nic] = {{}, fabric, 0, 0, 5, 16, 1U << 30};
        memcpy(all.at[nic].gid, gid(0, addresses[nic], fabric).raw, sizeof all.at[nic].gid);
    }
    return all;
}

using Pairs = std::vector<std::pair<unsigned, unsigned>>;

Pairs rails(const verbs_ports &local, const verbs_ports &remote,
            std::vector<uint8_t> distance = {}) {
    distance.resize(VERBS_MAX_NICS);
    verbs_rail found[VERBS_MAX_RAILS];
    Pairs pairs(rt_verbs_choose_rails(&local, &remote, distance.data(), found));
    for (size_t i = 0; i < pairs.size(); i++)
        pairs[i] = {found[i].local, found[i].remote};
    return pairs;
}

TEST(VerbsRails, NicsPairUpWithinTheirSubnets) {
    EXPECT_EQ(rails(ports({"::ffff:192.0.2.1", "::ffff:198.51.100.1"}),
                    ports({"::ffff:198.51.100.2", "::ffff:192.0.2.2"})),
              (Pairs{{0, 1}, {1, 0}}));
}

TEST(VerbsRails, LikeHostsPairLikeNicsAndTheNearestComeFirst) {
    verbs_ports host = ports({"fe80::1", "fe80::2", "fe80::3"}, VERBS_INFINIBAND);
    EXPECT_EQ(rails(host, host, {32, 12, 10}), (Pairs{{2, 2}, {1, 1}, {0, 0}}));
}

TEST(VerbsRails, EveryNicOfTheLargerHostIsUsed) {
    verbs_ports one = ports({"2001:db8::1"}), two = ports({"2001:db8::2", "2001:db8::3"});
    EXPECT_EQ(rails(one, two), (Pairs{{0, 0}, {0, 1}}));
    EXPECT_EQ(rails(two, one), (Pairs{{0, 0}, {1, 0}}));
}

TEST(VerbsRails, OnlyTheNearestOfTooManyNicsAreUsed) {
    verbs_ports host = ports(std::vector<const char *>(VERBS_MAX_NICS, "2001:db8::1"));
    Pairs pairs = rails(host, host, std::vector<uint8_t>(VERBS_MAX_NICS / 2, 32));
    ASSERT_EQ(pairs.size(), size_t{VERBS_MAX_RAILS});
    for (auto [local, remote] : pairs)
        EXPECT_TRUE(local >= VERBS_MAX_NICS / 2 && remote == local) << local << " " << remote;
}

TEST(VerbsRails, UnlikeFabricsAreNeverPaired) {
    verbs_ports roce = ports({"::ffff:192.0.2.1"});
    EXPECT_EQ(rails(roce, ports({"fe80::1"}, VERBS_INFINIBAND)), Pairs{});
    EXPECT_EQ(rails(roce, ports({"::ffff:192.0.2.2"}, VERBS_ROCE_V1)), Pairs{});
    EXPECT_EQ(rails(roce, ports({"2001:db8::1"})), Pairs{});
}

int channel(const std::vector<verbs_candidate> &candidates, bool spread) {
    return rt_verbs_choose_channel(candidates.data(), candidates.size(), spread);
}

TEST(VerbsChannels, ASmallTransferKeepsToTheNearestNic) {
    EXPECT_EQ(channel({{32, 0, true}, {10, 500, true}, {10, 100, true}}, false), 2);
    EXPECT_EQ(channel({{32, 0, true}, {10, 500, false}}, false), -1);
}

TEST(VerbsChannels, ALargeTransferStartsOnTheNearestNicAndSpreads) {
    EXPECT_EQ(channel({{32, 0, true}, {10, 0, true}}, true), 1);
    EXPECT_EQ(channel({{32, 0, true}, {10, 100, true}}, true), 0);
    EXPECT_EQ(channel({{32, 0, false}, {10, 100, false}}, true), -1);
}

std::vector<uint8_t> encoded(verbs_packet packet) {
    std::vector<uint8_t> bytes(VERBS_PACKET_BYTES);
    bytes.resize(rt_verbs_encode(&packet, bytes.data()));
    return bytes;
}

// Of each kind, the longest.
std::vector<std::vector<uint8_t>> samples() {
    verbs_packet packet{};
    packet.status = RT_ACCESS_DENIED;
    memset(packet.reason, 'x', sizeof packet.reason - 1);
    packet.ports = ports(std::vector<const char *>(VERBS_MAX_NICS, "2001:db8::1"));
    packet.end = {3, 2, 77, 0xabcdef, packet.ports.at[0]};
    packet.credit = {{1ULL << 40, 2}, 3};
    packet.access = {{4, 5}, 6, 7, 1};
    packet.keys = {8, 9, RT_ACCESS_READ_ONLY, packet.ports.nics, 10, {11, 12}};
    std::vector<std::vector<uint8_t>> all;
    for (packet.kind = VERBS_ASK_PORTS; packet.kind <= VERBS_CREDIT; packet.kind++)
        all.push_back(encoded(packet));
    return all;
}

TEST(VerbsWire, APacketDecodesOnlyOnceItIsWhole) {
    for (const std::vector<uint8_t> &bytes : samples()) {
        verbs_packet packet;
        size_t used;
        for (size_t length = 0; length < bytes.size(); length++)
            ASSERT_EQ(rt_verbs_decode(bytes.data(), length, &packet, &used), RT_PENDING) << length;
        ASSERT_EQ(rt_verbs_decode(bytes.data(), bytes.size(), &packet, &used), RT_OK);
        EXPECT_EQ(used, bytes.size());
        EXPECT_EQ(encoded(packet), bytes);
    }
}

TEST(VerbsWire, DamagedPacketsAreRefusedOrInRange) {
    std::mt19937 random(1); // NOLINT(cert-msc32-c,cert-msc51-cpp): the same cases each time
    size_t refused = 0;
    for (const std::vector<uint8_t> &sample : samples()) {
        for (int round = 0; round < 3000; round++) {
            std::vector<uint8_t> bytes = sample;
            bytes[random() % bytes.size()] = random();
            verbs_packet packet;
            size_t used;
            rt_status status = rt_verbs_decode(bytes.data(), bytes.size(), &packet, &used);
            refused += status == RT_PEER_FAILED;
            if (status != RT_OK)
                continue;
            ASSERT_LE(used, bytes.size());
            ASSERT_LT(packet.end.channel, unsigned{VERBS_MAX_CHANNELS});
            ASSERT_LT(packet.end.nic, unsigned{VERBS_MAX_NICS});
            ASSERT_EQ((packet.ports.nics | packet.keys.nics) >> VERBS_MAX_NICS, 0U);
            for (const char *letter = packet.reason; *letter; letter++)
                ASSERT_TRUE(isprint(*letter));
        }
    }
    EXPECT_GT(refused, 0U);
}

} // namespace
