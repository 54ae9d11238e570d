#include "benchmark.hpp"

#include <gmock/gmock.h>

namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr auto pieces_column = Column(1), operation_column = Column(2), depth_column = Column(3),
               microseconds_column = Column(4), bandwidth_column = Column(5),
               rate_column = Column(6), wrong_bytes_column = Column(7);

Words on_loopback(const Words &more = {}) {
    Words prefix = {"/usr/bin/env", "MESHCOMMS_SOCKET_IFNAME=lo", "UCX_NET_DEVICES=lo"};
    prefix.insert(prefix.end(), more.begin(), more.end());
    return prefix;
}

Report transport_perf(const std::string &flags, const Words &settings = {}) {
    return benchmark("transport", flags, on_loopback(settings));
}

Words planted(const std::string &fault) {
    return {"LD_PRELOAD=" TRANSPORT_FAULTS_PATH, "PERF_TEST_FAULT=" + fault};
}

TEST(TransportPerf, EveryOperationIsRightInEitherMemoryAtAnyDepth) {
    for (const char *flags : {"-R 0 -d 1", "-R 1 -d 5 -P 1"}) {
        Report report = transport_perf(std::string("-o all -b 0 -e 1M -f 1021 -n 3 ") + flags);
        ASSERT_EQ(report.code, 0) << report.err;
        EXPECT_EQ(report.rows.size(), 5U * 4);
        EXPECT_THAT(report.column(wrong_bytes_column), Each("0"));
        EXPECT_THAT(report.out, HasSubstr("# Out of bounds values : 0 OK\n# Avg bus bandwidth"));
    }
}

TEST(TransportPerf, BandwidthAndRateFollowFromTheTime) {
    Report report = transport_perf("-o write -b 1M -e 1M -d 2");
    ASSERT_EQ(report.rows.size(), 1U) << report.err;
    const Words &row = report.rows[0];
    double seconds = std::stod(row[microseconds_column]) * 1e-6;
    EXPECT_EQ(row[depth_column], "2");
    EXPECT_NEAR(std::stod(row[bandwidth_column]), 1048576e-9 / seconds, 0.01);
    EXPECT_NEAR(std::stod(row[rate_column]), 1 / seconds, 2);
}

TEST(TransportPerf, ScatteredPiecesNeedNotDivideTheSize) {
    Report report = transport_perf("-b 100001 -e 100001 -s 1000");
    ASSERT_EQ(report.code, 0) << report.err;
    EXPECT_THAT(report.column(operation_column), ElementsAre("write", "read"));
    EXPECT_THAT(report.column(pieces_column), Each("101"));
}

TEST(TransportPerf, TheFlagOrTheSettingChoosesTheProvider) {
    EXPECT_THAT(transport_perf("-b 8 -e 8").out, HasSubstr("provider shm"));
    EXPECT_THAT(transport_perf("-b 8 -e 8 -p tcp").out, HasSubstr("provider tcp"));
    EXPECT_THAT(transport_perf("-b 8 -e 8", {"MESHCOMMS_TRANSPORT=tcp"}).out,
                HasSubstr("provider tcp"));
}

TEST(TransportPerf, RunsAsTwoRanksOfTheLauncherAndNoMore) {
    Report two = benchmark("transport", "-b 8 -e 8", launched(2, on_loopback()));
    EXPECT_EQ(two.code, 0) << two.err;
    EXPECT_EQ(two.rows.size(), 2U);
    Report three = benchmark("transport", "-b 8 -e 8", launched(3, on_loopback()));
    EXPECT_EQ(three.code, 1);
    EXPECT_THAT(three.err, HasSubstr("meshcomms-run -n 2"));
}

TEST(TransportPerf, AListeningTargetNeedsNoOtherFlag) {
    Process target(on_loopback({BIN_PATH "/transport_perf", "-l", "1"}));
    Report report = transport_perf("-o send -b 1K -e 1K -a " + target.read_lines(1).at(0));
    EXPECT_EQ(report.code, 0) << report.err;
    EXPECT_THAT(report.column(wrong_bytes_column), ElementsAre("0"));
    EXPECT_EQ(target.finish().code, 0);
}

TEST(TransportPerf, OneMissingByteFailsTheRun) {
    Report report = transport_perf("-o all -b 5000 -e 5000", planted("short"));
    EXPECT_EQ(report.code, 7) << report.err;
    EXPECT_THAT(report.column(wrong_bytes_column), ElementsAre("1", "1", "1", "2", "2"));
    EXPECT_THAT(report.out, HasSubstr("# Out of bounds values : 7 FAILED"));
}

TEST(TransportPerf, AMissingPieceOrAStrayByteFailsTheRun) {
    EXPECT_THAT(transport_perf("-o read -b 5000 -e 5000 -s 100", planted("short"))
                    .column(wrong_bytes_column),
                ElementsAre("100"));
    EXPECT_EQ(transport_perf("-o write -b 5000 -e 5000", planted("stray")).code, 7);
}

TEST(TransportPerf, ADeadPeerExitsThreeAndASilentOneFour) {
    Report dead = transport_perf("-b 8 -e 8", planted("die"));
    EXPECT_EQ(dead.code, 3);
    EXPECT_THAT(dead.err, HasSubstr("RT_PEER_FAILED"));

    const char *preload = "LD_PRELOAD=" TRANSPORT_FAULTS_PATH;
    const char *program = BIN_PATH "/transport_perf";
    Process target(on_loopback({preload, "PERF_TEST_FAULT=stall", program, "-l", "1"}));
    Report silent = transport_perf("-b 8 -e 8 -T 1 -a " + target.read_lines(1).at(0));
    EXPECT_EQ(silent.code, 4);
    EXPECT_THAT(silent.err, HasSubstr("RT_TIMEOUT"));
}

TEST(TransportPerf, BadFlagsAreNamed) {
    for (auto [flags, message] : {std::pair{"-o write,", "--op"},
                                  {"-p pigeon", "one of shm, tcp, verbs, ucx"},
                                  {"-o send -s 4K", "only those have batches"},
                                  {"-C 0", "two cores"},
                                  {"-d 0", "--depth"},
                                  {"-l 1 -a x", "--listen"}}) {
        Report report = transport_perf(flags);
        EXPECT_EQ(report.code, 1) << flags;
        EXPECT_THAT(report.err, HasSubstr(message));
    }
}

} // namespace
