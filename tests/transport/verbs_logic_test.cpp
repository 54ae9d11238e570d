// What the verbs provider decides without a NIC, and its decoder.
#include "providers/verbs/wire.h"

#include <gtest/gtest.h>

#include <arpa/inet.h>
#include <random>
#include <set>
#include <vector>

namespace {

verbs_gid gid(uint32_t index, const char *address, verbs_fabric fabric, bool is_foreign = false) {
    verbs_gid entry{{}, index, fabric, is_foreign};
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

TEST(VerbsGid, APodTakesItsOwnAddressAndNeverItsHosts) {
    std::vector<verbs_gid> table = {gid(3, "::ffff:192.0.2.1", VERBS_ROCE_V2, true)};
    EXPECT_EQ(chosen(table), -1);
    table.push_back(gid(1, "fe80::1", VERBS_ROCE_V2, true));
    EXPECT_EQ(chosen(table), 1);
    table.push_back(gid(7, "::ffff:192.0.2.9", VERBS_ROCE_V2));
    EXPECT_EQ(chosen(table), 7);
    EXPECT_EQ(chosen({gid(0, "fe80::1", VERBS_INFINIBAND, true)}), 0);
}

verbs_ports ports(const std::vector<const char *> &addresses, verbs_fabric fabric = VERBS_ROCE_V2) {
    verbs_ports all{};
    for (size_t nic = 0; nic < addresses.size(); nic++) {
        all.nics |= 1U << nic;
        all.at[nic] = {{}, fabric, 0, 0, 5, 16, 1U << 30, 400, static_cast<uint32_t>(nic)};
        memcpy(all.at[nic].gid, gid(0, addresses[nic], fabric).raw, sizeof all.at[nic].gid);
    }
    return all;
}

using Pairs = std::vector<std::pair<unsigned, unsigned>>;

Pairs rails(const verbs_ports &local, const verbs_ports &remote, std::vector<uint8_t> distance = {},
            unsigned local_rank = 0) {
    distance.resize(VERBS_MAX_NICS);
    verbs_rail found[VERBS_MAX_RAILS];
    Pairs pairs(rt_verbs_choose_rails(&local, &remote, distance.data(), local_rank, found));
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

verbs_ports eight_nics() {
    return ports(std::vector<const char *>(8, "fe80::1"), VERBS_INFINIBAND);
}

TEST(VerbsRails, EightRanksOnTwoSocketsBeginOnEightNics) {
    for (unsigned rank = 0; rank < 8; rank++) {
        std::vector<uint8_t> distance(8, 32);
        std::fill_n(distance.begin() + rank / 4 * 4, 4, 10);
        Pairs pairs = rails(eight_nics(), eight_nics(), distance, rank);
        EXPECT_EQ(pairs.front(), std::pair(rank, rank));
        EXPECT_EQ(std::set(pairs.begin(), pairs.end()).size(), 8U);
    }
}

TEST(VerbsRails, SpeedCountsBeforeDistanceAtEitherEnd) {
    verbs_ports mixed = eight_nics();
    mixed.at[0].speed = 25;
    std::vector<uint8_t> distance = {10, 32, 32, 32, 32, 32, 32, 32};
    EXPECT_EQ(rails(mixed, mixed, distance).back(), std::pair(0U, 0U));
    for (unsigned rank = 0; rank < 8; rank++)
        EXPECT_NE(rails(eight_nics(), mixed, distance, rank).front().second, 0U);
}

TEST(VerbsRails, APortThatIsDownMisalignsNoOtherRail) {
    for (unsigned down = 0; down < 8; down++) {
        verbs_ports lame = eight_nics();
        lame.nics >>= 1;
        std::copy(lame.at + down + 1, lame.at + 8, lame.at + down);
        for (auto [local, remote] : {std::pair(eight_nics(), lame), {lame, eight_nics()}}) {
            Pairs pairs = rails(local, remote, {}, down);
            ASSERT_EQ(pairs.size(), 8U);
            for (size_t i = 0; i < 7; i++)
                EXPECT_EQ(local.at[pairs[i].first].position, remote.at[pairs[i].second].position);
        }
    }
}

TEST(VerbsPci, ADevicesSwitchIsNearerThanItsRootComplexAndThatThanAnother) {
    const std::string root = "/sys/devices/pci0000:10/";
    const std::string gpu = root + "0000:10:01.0/0000:11:00.0/0000:12:00.0/0000:13:00.0";
    unsigned last = 0;
    for (const std::string &nic : {root + "0000:10:01.0/0000:11:00.0/0000:12:01.0/0000:14:00.0",
                                   root + "0000:10:02.0/0000:21:00.0",
                                   root + "0000:10:02.0/0000:21:00.0/0000:22:01.0/0000:24:00.0",
                                   std::string("/sys/devices/pci0000:18/0000:18:00.0")}) {
        unsigned distance = rt_verbs_pci_distance(gpu.c_str(), nic.c_str());
        EXPECT_GT(distance, last) << nic;
        EXPECT_EQ(distance, rt_verbs_pci_distance(nic.c_str(), gpu.c_str()));
        last = distance;
    }
    EXPECT_EQ(rt_verbs_pci_distance(gpu.c_str(), ""), last);
}

int chosen_qp(const std::vector<verbs_candidate> &candidates) {
    return rt_verbs_choose_qp(candidates.data(), candidates.size(), VERBS_STRIPE_BYTES);
}

TEST(VerbsStripes, OnlyTheLowestTierIsUsedEvenIfItIsFull) {
    EXPECT_EQ(chosen_qp({{32, 400, 0, 0, 0, true}, {10, 400, 500, 0, 0, true}}), 1);
    EXPECT_EQ(chosen_qp({{32, 400, 0, 0, 0, true}, {10, 400, 500, 0, 0, false}}), -1);
}

TEST(VerbsStripes, EightIdleNicsTakeTurnsAndBusyOnesShareBySpeed) {
    std::vector<verbs_candidate> idle(8, {0, 400, 0, 0, 0, true}), busy = idle;
    busy[5].speed = 200;
    for (int stripe = 0; stripe < 120; stripe++) {
        idle.at(chosen_qp(idle)).carried += VERBS_STRIPE_BYTES;
        busy.at(chosen_qp(busy)).load += VERBS_STRIPE_BYTES;
    }
    for (size_t nic = 0; nic < 8; nic++) {
        EXPECT_EQ(idle[nic].carried, 15 * VERBS_STRIPE_BYTES);
        EXPECT_EQ(busy[nic].load, (nic == 5 ? 8 : 16) * VERBS_STRIPE_BYTES);
    }
}

TEST(VerbsBudget, HalfOfEightMiBIsLeftAndStagingCovers400GbAt10Microseconds) {
    for (uint64_t limit : {uint64_t{8} << 20, UINT64_MAX}) {
        for (unsigned nics : {1, 2, 4, 8}) {
            verbs_budget each = rt_verbs_plan_budget(limit, nics);
            size_t staging = each.blocks * each.block_bytes;
            EXPECT_LE(nics * (2 * each.frames * each.frame_bytes + staging + each.core_pool_bytes),
                      limit / 2);
            EXPECT_GE(nics * staging / 2, 400e9 / 8 * 10e-6); // a queue pair may hold half
        }
    }
}

TEST(VerbsBudget, SendersNeverHaveCreditForMoreFramesThanExist) {
    for (uint64_t limit = 1 << 10; limit < uint64_t{1} << 32; limit *= 2) {
        size_t frames = rt_verbs_plan_budget(limit, 8).frames;
        ASSERT_GE(frames, 8U);
        for (size_t senders = 1; senders <= frames / 4; senders++)
            EXPECT_LE(senders * (rt_verbs_window(frames, senders) + VERBS_CREDIT_FRAMES), frames);
        EXPECT_EQ(rt_verbs_window(frames, 1000), 2U);
    }
}

std::vector<uint8_t> encoded(verbs_packet packet) {
    std::vector<uint8_t> bytes(VERBS_PACKET_BYTES);
    bytes.resize(rt_verbs_encode(&packet, bytes.data()));
    return bytes;
}

// Of each kind, the longest.
std::vector<std::vector<uint8_t>> samples() {
    verbs_packet packet{};
    memset(packet.reason, 'x', sizeof packet.reason - 1);
    packet.received = 1ULL << 40;
    packet.ports = ports(std::vector<const char *>(VERBS_MAX_NICS, "2001:db8::1"));
    packet.sender_nic = packet.index = 3;
    packet.end = {77, 0xabcdef, 4096, 14, 5, packet.ports.at[0]};
    std::vector<std::vector<uint8_t>> all;
    for (packet.kind = VERBS_PORTS; packet.kind <= VERBS_CLOSE; packet.kind++)
        for (packet.has_failed = 0; packet.has_failed < 2; packet.has_failed++)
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
            refused += status == RT_MISMATCH;
            if (status != RT_OK)
                continue;
            ASSERT_LE(used, bytes.size());
            ASSERT_LT(packet.index, unsigned{VERBS_MAX_QUEUE_PAIRS});
            ASSERT_LT(packet.sender_nic | packet.receiver_nic, unsigned{VERBS_MAX_NICS});
            ASSERT_EQ(packet.ports.nics >> VERBS_MAX_NICS, 0U);
            for (const char *letter = packet.reason; *letter; letter++)
                ASSERT_TRUE(isprint(*letter));
        }
    }
    EXPECT_GT(refused, 0U);
}

} // namespace
