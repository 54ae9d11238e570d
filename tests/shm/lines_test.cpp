// The cache lines that collectives transfer. Each count also checks the call's results.
#include "rig.h"

#include <gtest/gtest.h>

namespace {

constexpr host_shape k16{2, 1, 1, 8}, k64{2, 1, 4, 8}, k128{2, 2, 4, 8}, k256{2, 4, 4, 8};
constexpr size_t kLong = 128 << 10;
constexpr double kLongLines = kLong / 64.0;

line_counts count(host_shape shape, rig_call call, size_t bytes, bool groups = true) {
    line_counts counts{};
    const char *failure = rig_count(shape, groups, call, bytes, &counts);
    EXPECT_STREQ(failure, nullptr) << "call " << call << " on " << cores_of(shape) << " ranks";
    return counts;
}

line_counts count_host_steps(host_shape shape, rig_call call, size_t bytes) {
    line_counts counts{};
    EXPECT_STREQ(rig_count_host_steps(shape, true, call, bytes, &counts), nullptr) << call;
    return counts;
}

TEST(Lines, AnUngroupedBarrierHasEveryRankReadEveryOther) {
    const line_counts counts = count(k128, RIG_BARRIER, 0, false);
    EXPECT_EQ(counts.cores, 128 * 127);
    EXPECT_EQ(counts.domains, 128 * 15);
    EXPECT_EQ(counts.sockets, 128 * 8);
}

TEST(Lines, FewRanksOnOneSocketAreNotGrouped) {
    EXPECT_EQ(count({1, 1, 1, 8}, RIG_BARRIER, 0).cores, 8 * 7);
}

TEST(Lines, OfShortCallsGrowLinearly) {
    const std::pair<rig_call, size_t> calls[] = {
        {RIG_BARRIER, 0},           {RIG_ALL_REDUCE, 8},   {RIG_ALL_REDUCE, 1024},
        {RIG_BROADCAST, 8},         {RIG_REDUCE, 8},       {RIG_ALL_GATHER, 1024},
        {RIG_REDUCE_SCATTER, 1024}, {RIG_ALL_TO_ALL, 1024}};
    for (const auto &[call, bytes] : calls)
        for (const host_shape shape : {k16, k64, k256}) {
            const double for_each_rank = 8 + 5.0 * static_cast<double>(bytes) / 64;
            EXPECT_LE(count(shape, call, bytes).cores, cores_of(shape) * for_each_rank)
                << "call " << call << " of " << bytes << " bytes on " << cores_of(shape);
        }
}

TEST(Lines, OfShortCallsWithVariableCountsGrowLinearly) {
    for (const rig_call call :
         {RIG_ALL_GATHER_V, RIG_REDUCE_SCATTER_V, RIG_GATHER_V, RIG_SCATTER_V})
        for (const host_shape shape : {k16, k128})
            EXPECT_LE(count(shape, call, 1024).cores, cores_of(shape) * (8 + 1024 / 64))
                << "call " << call << " on " << cores_of(shape);
}

TEST(Lines, OfShortHostStepsGrowLinearly) {
    const std::pair<rig_call, size_t> calls[] = {
        {RIG_BARRIER, 0}, {RIG_ALL_REDUCE, 8}, {RIG_ALL_GATHER, 1024}, {RIG_REDUCE_SCATTER, 1024}};
    for (const auto &[call, bytes] : calls)
        for (const host_shape shape : {k16, k64})
            EXPECT_LE(count_host_steps(shape, call, bytes).cores,
                      cores_of(shape) * (12 + bytes / 64))
                << "call " << call << " on " << cores_of(shape);
}

TEST(Lines, OfABarrierLeaveACacheDomainOnlyAFewTimes) {
    for (const host_shape shape : {k64, k256, host_shape{2, 1, 3, 12}})
        EXPECT_LE(count(shape, RIG_BARRIER, 0).domains,
                  5 * cores_of(shape) / shape.cores_per_cache);
}

TEST(Lines, OfLongDataCrossToEachOtherSocketOnce) {
    for (const host_shape shape : {k16, k64, host_shape{4, 1, 2, 4}, host_shape{3, 1, 1, 5}}) {
        SCOPED_TRACE(cores_of(shape));
        const double others = shape.sockets - 1;
        // A partial result goes on to each next socket, and then the result comes back.
        const std::pair<rig_call, double> crossings[] = {
            {RIG_BROADCAST, others},
            {RIG_ALL_GATHER, others},
            {RIG_ALL_REDUCE, 2 * others},
            {RIG_REDUCE, others + 1},
            {RIG_REDUCE_SCATTER, others + others / shape.sockets},
            {RIG_ALL_GATHER_V, others},
            {RIG_REDUCE_SCATTER_V, others + others / shape.sockets}};
        for (const auto &[call, times] : crossings)
            EXPECT_NEAR(count(shape, call, kLong).sockets / kLongLines, times, 0.08 * times)
                << call;
    }
}

TEST(Lines, OfAReduceThatIsTooShortForSlicesCrossOnceToo) {
    EXPECT_LE(count(k128, RIG_REDUCE, 8 << 10).sockets, 3 * (8 << 10) / 64);
}

TEST(Lines, OfLongHostStepsCrossToTheOtherSocketOnceEach) {
    // An all-reduce's sum goes on to the second socket, back to its carriers, and from them to all.
    const std::pair<rig_call, double> crossings[] = {
        {RIG_BROADCAST, 1}, {RIG_ALL_GATHER, 1}, {RIG_REDUCE_SCATTER, 1.5}, {RIG_ALL_REDUCE, 3}};
    for (const auto &[call, times] : crossings)
        EXPECT_LE(count_host_steps(k64, call, kLong).sockets / kLongLines, 1.08 * times) << call;
}

TEST(Lines, OfLongDataCrossOnceOnTheLargestHostToo) {
    EXPECT_NEAR(count(k256, RIG_ALL_REDUCE, kLong).sockets / kLongLines, 2, 0.3);
}

} // namespace
