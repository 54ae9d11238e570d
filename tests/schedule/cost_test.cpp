// What the schedules cost, where the docs or the speed targets rest on it.
#include "scaling.hpp"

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
