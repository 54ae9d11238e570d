// What the schedules cost, where the docs or the speed targets rest on it.
#include "scaling.hpp"

#include "leaves/schedule/probe.h"

#include <gtest/gtest.h>

#include <fstream>
#include <sstream>

namespace schedule {
namespace {

TEST(Cost, TwoRanksExchangeOnceWithoutScratch) {
    for (mc_kind kind : {MC_ALL_REDUCE, MC_ALL_GATHER, MC_REDUCE_SCATTER, MC_ALL_TO_ALL}) {
        for (size_t bytes : {size_t{64}, 16 * MC_KIB}) {
            Call call{Placement::equal(2, 1), kind, bytes};
            Cost cost = cost_of(call, 1);
            SCOPED_TRACE(call.describe());
            EXPECT_EQ(cost.rounds, 1U);
            EXPECT_EQ(cost.messages, 1U);
            EXPECT_EQ(cost.scratch_bytes, 0U);
        }
    }
}

TEST(Cost, TwoRanksSendOneBlockAndCopyOnlyTheirOwn) {
    for (mc_kind kind : {MC_ALL_REDUCE, MC_ALL_GATHER, MC_REDUCE_SCATTER, MC_ALL_TO_ALL}) {
        for (size_t bytes = 64; bytes <= 64 * MC_MIB; bytes *= 2) {
            Call call{Placement::equal(2, 1), kind, bytes};
            Cost cost = cost_of(call, 1);
            SCOPED_TRACE(call.describe());
            EXPECT_EQ(cost.bytes_sent, bytes);
            EXPECT_EQ(cost.bytes_copied, call.collects() ? bytes : 0);
        }
    }
}

TEST(Cost, TwoHostsOfTwoSendEachWayOneBufferInEqualShares) {
    for (size_t bytes : {256 * MC_KIB, 64 * MC_MIB}) {
        for (int rank = 0; rank < 4; rank++)
            EXPECT_EQ(cost_of({Placement::equal(4, 2), MC_ALL_REDUCE, bytes}, rank).bytes_sent,
                      bytes / 2);
    }
}

TEST(Cost, ALargeAllReduceSendsLessThanTwiceTheBufferFromEachHost) {
    for (int hosts : {4, 64, 2048}) {
        Cost cost = cost_of({Placement::equal(8 * hosts, 8), MC_ALL_REDUCE, 64 * MC_MIB}, 11);
        EXPECT_EQ(8 * cost.bytes_sent, 2 * 64 * MC_MIB / hosts * (hosts - 1));
    }
}

constexpr mc_kind moving_kinds[] = {
    MC_ALL_REDUCE,   MC_REDUCE,   MC_BROADCAST, MC_ALL_GATHER,   MC_REDUCE_SCATTER,
    MC_ALL_TO_ALL,   MC_GATHER,   MC_SCATTER,   MC_ALL_GATHER_V, MC_REDUCE_SCATTER_V,
    MC_ALL_TO_ALL_V, MC_GATHER_V, MC_SCATTER_V};

// `bytes` is the size of the larger buffer. Variable counts are equal.
Call whole_call(const Placement &placement, mc_kind kind, size_t bytes) {
    Call call{placement, kind, bytes, placement->size / 3};
    if (call.is_per_peer() || call.collects())
        call.bytes = bytes / placement->size / call.element * call.element;
    call.offered = [block = call.bytes](int, int) { return block; };
    return call;
}

Traffic expect_full_links(const Call &call) {
    // Counting all of thousands of hosts takes minutes.
    Traffic traffic = traffic_of(call, call.placement->hosts > 1000 ? 61 : 1);
    EXPECT_GE(traffic.busiest_link, traffic.least_possible) << call.describe();
    EXPECT_LE(traffic.busiest_link, traffic.least_possible * 21 / 20) << call.describe();
    return traffic;
}

TEST(Cost, LongCallsPutWithin5PercentOfTheLeastPossibleOnTheBusiestLink) {
    for (int hosts = 2; hosts <= 65; hosts++) {
        for (int members : {1, hosts <= 8 || is_full_run() ? 3 : 1}) {
            Placement placement = Placement::equal(hosts * members, members);
            for (mc_kind kind : moving_kinds) {
                expect_full_links(whole_call(placement.linked_by(slow_link), kind, 12 * MC_MIB));
                if (hosts <= 8)
                    expect_full_links(whole_call(placement, kind, 12 * MC_MIB));
            }
        }
    }
}

TEST(Cost, ThousandsOfRanksFillTheirLinksOverFewConnections) {
    for (int ranks : {1000, 4096}) {
        if (ranks > 1000 && !is_full_run())
            break;
        for (int members : {8, 1}) {
            if (members == 1 && !is_full_run())
                break;
            Placement placement = Placement::equal(ranks, members).linked_by(slow_link);
            for (mc_kind kind : {MC_ALL_REDUCE, MC_REDUCE, MC_BROADCAST, MC_ALL_GATHER,
                                 MC_REDUCE_SCATTER, MC_ALL_TO_ALL}) {
                Call call = whole_call(placement, kind, 64 * MC_MIB);
                Traffic traffic = expect_full_links(call);
                if (kind != MC_ALL_TO_ALL) {
                    EXPECT_LE(traffic.most_peers, kind == MC_REDUCE ? 260U : 40U)
                        << call.describe();
                }
            }
        }
    }
}

TEST(Cost, OneLongBlockEntersEachHostOnce) {
    Call call{Placement::equal(12, 2), MC_ALL_GATHER_V, 0};
    call.offered = [](int source, int) { return source == 3 ? 64 * MC_MIB : 8; };
    expect_full_links(call);
}

TEST(Cost, OneLongBlockIsReducedThroughEachLinkOnce) {
    for (int hosts : {3, 6, 8, 13}) {
        Call call{Placement::equal(2 * hosts, 2), MC_REDUCE_SCATTER_V, 0};
        call.offered = [](int, int reader) { return reader == 3 ? 64 * MC_MIB : 8; };
        expect_full_links(call);
    }
}

TEST(Cost, AReduceScatterAmongUnequalHostsPutsAtMostItsBufferOnALink) {
    for (const Placement &placement : {Placement("3, 1, 2 and 1", {0, 0, 0, 1, 2, 2, 3}),
                                       Placement("1, 4 and 1", {0, 1, 1, 1, 1, 2})}) {
        Call call = whole_call(placement.linked_by(slow_link), MC_REDUCE_SCATTER, 12 * MC_MIB);
        EXPECT_LE(traffic_of(call, 1).busiest_link, 12 * MC_MIB * 101 / 100) << call.describe();
    }
}

TEST(Cost, ASmallHostLeavesTheOthersAllTheirRails) {
    Placement placement("4, 4 and 1", {0, 0, 0, 0, 1, 1, 1, 1, 2});
    for (mc_kind kind : {MC_ALL_REDUCE, MC_BROADCAST, MC_ALL_GATHER, MC_REDUCE_SCATTER}) {
        Call call = whole_call(placement, kind, 72 * MC_MIB);
        size_t most = 0, all = 0;
        for (int rank = 0; rank < 4; rank++) {
            most = std::max(most, cost_of(call, rank).bytes_sent);
            all += cost_of(call, rank).bytes_sent;
        }
        EXPECT_GT(most, 0U) << call.describe();
        EXPECT_LE(most, all * 2 / 5) << call.describe();
    }
}

TEST(Cost, LongCallsCopyNothingThatCrossesHosts) {
    for (int hosts : {3, 4, 7}) {
        for (mc_kind kind : moving_kinds) {
            Call call = whole_call(Placement::equal(2 * hosts, 2), kind, 64 * MC_MIB);
            EXPECT_EQ(cost_of(call, 1).bytes_copied, 0U) << call.describe();
        }
    }
}

TEST(Choice, FollowsTheLink) {
    auto name_on = [](mc_fabric link, mc_kind kind, size_t bytes) {
        return std::string(
            algorithm_of({Placement::equal(6, 1).linked_by(link), kind, bytes})->name);
    };
    EXPECT_EQ(name_on(slow_link, MC_ALL_REDUCE, 64), "direct");
    EXPECT_EQ(name_on(slow_link, MC_ALL_REDUCE, 8 * MC_KIB), "slices");
    EXPECT_EQ(name_on(far_link, MC_ALL_REDUCE, 8 * MC_KIB), "direct");
    EXPECT_EQ(name_on(slow_link, MC_BROADCAST, 16 * MC_KIB), "ring");
    EXPECT_EQ(name_on(far_link, MC_BROADCAST, 16 * MC_KIB), "direct");
    EXPECT_EQ(name_on(shared_link, MC_ALL_REDUCE, 64), "tree");
    EXPECT_EQ(name_on(shared_link, MC_ALL_GATHER, 8), "packed");
    EXPECT_EQ(name_on(shared_link, MC_ALL_REDUCE, 16 * MC_KIB), "slices");
}

TEST(Choice, WeighsTheRateOfRootedCallsThatFollowEachOther) {
    auto name_after = [](size_t repeats, mc_fabric link, mc_kind kind, size_t bytes) {
        Call call{Placement::equal(6, 1).linked_by(link), kind, bytes};
        call.repeats = repeats;
        return std::string(algorithm_of(call)->name);
    };
    EXPECT_EQ(name_after(0, far_link, MC_BROADCAST, 32 * MC_KIB), "direct");
    EXPECT_EQ(name_after(3, far_link, MC_BROADCAST, 32 * MC_KIB), "ring");
    EXPECT_EQ(name_after(3, far_link, MC_BROADCAST, 64), "direct");
    // The root of the others waits for an answer in every call.
    EXPECT_EQ(name_after(0, far_link, MC_REDUCE, 40 * MC_KIB), "slices");
    EXPECT_EQ(name_after(3, far_link, MC_REDUCE, 40 * MC_KIB), "tree");
}

TEST(Choice, OfAReusedScheduleIsThatOfANewOne) {
    mc_schedule reused{};
    const mc_fabric links[] = {slow_link, far_link, shared_link};
    const Placement placement = Placement::equal(6, 1);
    uint64_t draws[6] = {};
    for (uint64_t step = 0; step < 3000; step++) {
        draws[mix(step) % std::size(draws)] = mix(step, 1);
        Call call{placement.linked_by(links[draws[0] % 3]).forcing(draws[1] % 4 ? "auto" : "tree"),
                  static_cast<mc_kind>(1 + draws[2] % MC_SCATTER), size_t{8} << draws[3] % 18};
        call.repeats = draws[4] % 6;
        call.growth = call.reduces() ? draws[5] % 3 : 0;
        mc_schedule_begin(&reused, Task(call, 1).get());
        ASSERT_EQ(reused.algorithm, algorithm_of(call)) << call.describe();
    }
}

// On a network that obeys the model, with a first run that is slow and the same times on all ranks.
mc_fabric probed(const Placement &placement, mc_fabric link) {
    mc_probe *probe = mc_probe_new(placement.topology(), 1);
    mc_task task;
    mc_sample sample{0, 2 * int64_t{link.latency_ns + link.shared_ns}, link.shared_ns > 0};
    for (int64_t late = 1'000'000'000; mc_probe_next(probe, sample, &task); late = 0) {
        if (task.kind == MC_ALL_REDUCE) {
            for (size_t i = 0; i < task.out.extent / sizeof(int64_t); i++)
                reinterpret_cast<int64_t *>(task.out.base)[i] *= placement->size;
            continue;
        }
        mc_sizes sizes = mc_agreed_sizes(&task);
        mc_estimate cost;
        mc_choose(&task, &sizes)->estimate(&task, &sizes, &cost);
        sample.elapsed_ns = late + cost.hops * link.latency_ns + cost.messages * link.message_ns +
                            mc_all_messages(task.topology, &cost) * link.shared_ns +
                            cost.link_bytes * 1000 / link.bytes_per_us;
    }
    mc_fabric found = mc_probe_result(probe);
    free(probe);
    return found;
}

TEST(Probe, FindsTheLinkThatItRunsOn) {
    for (const Placement &placement : {Placement::equal(3, 1), Placement::equal(23, 2)}) {
        for (mc_fabric link : {slow_link, far_link, fast_link}) {
            mc_fabric found = probed(placement, link);
            EXPECT_NEAR(found.latency_ns, link.latency_ns, link.latency_ns * 0.02);
            EXPECT_NEAR(found.message_ns, link.message_ns, link.message_ns * 0.05);
            EXPECT_NEAR(found.bytes_per_us, link.bytes_per_us, link.bytes_per_us * 0.05);
            EXPECT_EQ(found.shared_ns, 0U);
        }
    }
    mc_fabric among_many = probed(Placement::equal(40, 1), slow_link);
    EXPECT_NEAR(among_many.latency_ns + among_many.message_ns,
                slow_link.latency_ns + slow_link.message_ns, 100);
}

TEST(Probe, NoticesHostsThatShareProcessors) {
    for (int hosts : {3, 4, 6, 12, 40}) {
        for (uint32_t latency : {500, 1'000'000}) {
            mc_fabric link = shared_link;
            link.latency_ns = latency;
            mc_fabric found = probed(Placement::equal(hosts, 1), link);
            EXPECT_NEAR(found.shared_ns, link.shared_ns, link.shared_ns * 0.05) << hosts;
            EXPECT_NEAR(found.latency_ns, latency, link.shared_ns * 0.05) << hosts;
        }
    }
}

TEST(Cost, SmallCallsTakeLogarithmicRoundsAndPeers) {
    Placement placement = Placement::equal(MC_MAX_RANKS, 1);
    for (int kind = MC_BARRIER; kind <= MC_SCATTER; kind++) {
        Call call{placement, static_cast<mc_kind>(kind), kind == MC_BARRIER ? 0U : 8U};
        Cost cost = cost_of(call, 0);
        EXPECT_LE(cost.rounds, 14U + 2) << call.describe(); // the levels, and copies at both ends
        EXPECT_LE(cost.peers, 2U * 14) << call.describe();
    }
}

TEST(Cost, ScratchIsBoundedOnTheMostRanksWithTheWidestWireType) {
    Placement placement = Placement::equal(MC_MAX_RANKS, 3);
    for (mc_kind kind : {MC_ALL_REDUCE, MC_REDUCE, MC_REDUCE_SCATTER}) {
        for (auto [element, growth] : {std::pair<size_t, size_t>{8, 2}, {1, 8}}) {
            Task task({placement, kind, 1000 * MC_MIB + element, 0, element, growth}, 1);
            EXPECT_LE(begin(task).scratch_bytes * growth, MC_MAX_SCRATCH) << name_of(kind);
        }
    }
}

TEST(ScalingPage, HoldsTheTablesThatTheSchedulesGive) {
    std::ostringstream page;
    page << std::ifstream(SCALING_PAGE).rdbuf();
    for (const std::string &table : scaling_tables())
        EXPECT_NE(page.str().find(table), std::string::npos) << SCALING_PAGE " should hold:\n"
                                                             << table;
}

} // namespace
} // namespace schedule
