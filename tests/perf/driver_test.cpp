// The flags, table and exit codes that the binaries share.
#include "benchmark.hpp"

#include <gmock/gmock.h>

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

namespace {

Words sizes(const std::string &flags) {
    return benchmark("all_reduce", "-n 1 -d int8 " + flags).column(size_column);
}

TEST(PerfFlags, SizesStepByBytesUnlessThereIsAFactor) {
    EXPECT_THAT(sizes("-b 100 -e 350 -i 100"), ElementsAre("100", "200", "300"));
    EXPECT_THAT(sizes("-b 100 -e 900 -i 100 -f 3"), ElementsAre("100", "300", "900"));
    EXPECT_THAT(sizes(""), ElementsAre("33554432"));
}

TEST(PerfFlags, SizesTakeUnitsInEitherCaseAndFractions) {
    EXPECT_THAT(sizes("-b 1.5k -e 0.001G -i 1M"), ElementsAre("1536", "1050112"));
}

TEST(PerfFlags, ValuesMayBeAttachedToShortAndLongNames) {
    EXPECT_THAT(sizes("-b8 --maxbytes=32 --stepfactor 2"), ElementsAre("8", "16", "32"));
}

TEST(PerfFlags, NamesMayBeShortenedAndNumbersSpeltAsForNcclTests) {
    EXPECT_THAT(sizes("--min 1KB --maxb=16KiB -f 0x10"), ElementsAre("1024", "16384"));
    EXPECT_THAT(sizes("-b 1 -e 2 -i 1 -f 0"), ElementsAre("1", "2"));
}

TEST(PerfFlags, EveryLongNameOfNcclTestsTakesItsDefault) {
    Report report = benchmark(
        "all_reduce",
        "--nthreads 1 --ngpus 2 --minbytes 8 --maxbytes 8 --stepbytes 1M --stepfactor 1 --iters 20 "
        "--agg_iters 1 --warmup_iters 1 --run_cycles 1 --parallel_init 0 --check 1 --op sum "
        "--datatype float "
        "--root 0 --blocking 0 --stream_null 0 --timeout 0 --cudagraph 0 --report_cputime 0 "
        "--report_timestamps 0 "
        "--average 1 --local_register 0 --cta_policy 0 --device_implementation 0 "
        "--device_cta_count 16 --memory 0 "
        "--unalign 0 --per_iter_timing 0 --per_iter_skip 0 --output_file /dev/null");
    EXPECT_EQ(report.code, 0);
    EXPECT_THAT(report.err, IsEmpty());
    EXPECT_THAT(report.rows, ElementsAre(testing::SizeIs(column_count)));
}

TEST(PerfFlags, EveryBlockingModeGivesRightValues) {
    for (const std::string mode : {"1", "2", "3"}) {
        Report report = benchmark("all_gather", "-g 3 -b 1K -e 1K -n 2 -m 3 -p 1 -z " + mode);
        EXPECT_EQ(report.code, 0) << report.err;
        EXPECT_THAT(report.out, HasSubstr("# Blocking Enabled: "));
        EXPECT_THAT(report.column(wrong_column), ElementsAre("0"));
    }
}

TEST(PerfFlags, ASkipWithoutItsTimingsIsTurnedOffAloud) {
    Report report = benchmark("all_reduce", "-b 8 -e 8 -K 1");
    EXPECT_EQ(report.code, 0);
    EXPECT_THAT(report.err, HasSubstr("-K (--per_iter_skip) needs -I 1, so it is off"));
}

Words with_variable(const std::string &assignment) {
    return {"/usr/bin/env", assignment};
}

// The numbers after `label` in the ranks' lines.
Words of_each_rank(const Report &report, const std::string &label) {
    Words found;
    std::istringstream lines(report.out);
    for (std::string line; std::getline(lines, line);)
        if (line.rfind("#  Rank ", 0) == 0)
            found.push_back(words_of(line.substr(line.find(label) + label.size())).at(0));
    return found;
}

TEST(PerfTable, EachRankHasALine) {
    Report report = benchmark("all_reduce", "-g 2 -b 8 -e 8", launched(2));
    EXPECT_THAT(of_each_rank(report, "Rank"), ElementsAre("0", "1", "2", "3"));
    EXPECT_THAT(of_each_rank(report, " device "), ElementsAre("0", "1", "2", "3"));
    const Words pids = of_each_rank(report, "Pid");
    EXPECT_TRUE(pids.at(0) == pids.at(1) && pids.at(1) != pids.at(2) && pids.at(2) == pids.at(3));
    EXPECT_THAT(report.out, HasSubstr("# Collective test concluded: all_reduce_perf\n"));
}

TEST(PerfSplit, GroupsRunSideBySideAndRankZerosIsShown) {
    const std::pair<const char *, Words> cases[] = {{"NCCL_TESTS_SPLIT=MOD 2", {"0", "1", "0"}},
                                                    {"NCCL_TESTS_SPLIT=/0x2", {"0", "0", "1"}},
                                                    {"NCCL_TESTS_SPLIT=or 0b10", {"2", "3", "2"}},
                                                    {"NCCL_TESTS_SPLIT_MASK=a", {"0", "0", "2"}}};
    for (const auto &[variable, groups] : cases) {
        Report report = benchmark("gather", "-d int8 -b 96 -e 96 -n 1 -r -1",
                                  launched(3, with_variable(variable)));
        EXPECT_EQ(report.code, 0) << report.err;
        EXPECT_EQ(of_each_rank(report, "Group"), groups) << variable;
        EXPECT_THAT(report.column(count_column), ElementsAre("48")); // one root, and two shares
    }
}

TEST(PerfSplit, WrongValuesOfEveryGroupCount) {
    Words prefix = with_fault("corrupt");
    prefix.emplace_back("NCCL_TESTS_SPLIT=%2");
    Report report = benchmark("all_reduce", "-b 8 -e 8", launched(2, prefix));
    EXPECT_THAT(report.column(wrong_column), ElementsAre("2"));
}

TEST(PerfVariables, BadOnesAreNamed) {
    for (const std::string variable :
         {"NCCL_TESTS_SPLIT=MOD 0", "NCCL_TESTS_SPLIT=XOR 1", "NCCL_TESTS_SPLIT=AND",
          "NCCL_TESTS_SPLIT_MASK=z", "NCCL_TESTS_MIN_BW=fast"}) {
        Report report = benchmark("all_reduce", "-b 8 -e 8", with_variable(variable));
        EXPECT_EQ(report.code, 1) << variable;
        EXPECT_THAT(report.err, HasSubstr(variable.substr(0, variable.find('=')) + " cannot be"));
    }
}

TEST(PerfVariables, TooLittleBandwidthFails) {
    Report report =
        benchmark("all_reduce", "-g 2 -b 8 -e 8", with_variable("NCCL_TESTS_MIN_BW=1e6"));
    EXPECT_EQ(report.code, 7);
    EXPECT_THAT(report.out, testing::ContainsRegex("Avg bus bandwidth +: [^ ]+ FAILED"));
    EXPECT_EQ(
        benchmark("all_reduce", "-g 2 -b 8 -e 8", with_variable("NCCL_TESTS_MIN_BW=1e-30")).code,
        0);
}

TEST(PerfTable, TimestampsEndTheRowsAndMemoryTheReport) {
    Report report = benchmark("all_reduce", "-g 2 -b 8M -e 8M -n 1 -S 1 -M 1");
    ASSERT_THAT(report.rows, ElementsAre(testing::SizeIs(column_count + 2)));
    EXPECT_THAT(report.rows[0].back(), testing::MatchesRegex("[0-9]{2}:[0-9]{2}:[0-9]{2}"));
    const std::string label = "User-Allocated";
    ASSERT_THAT(report.out, HasSubstr(label));
    // Two buffers for each of two ranks. The kernel's count lags, and huge pages round it up.
    EXPECT_NEAR(std::stod(report.out.substr(report.out.find(label) + label.size())), 36, 18);
}

TEST(PerfFlags, CyclesRepeatTheWholeRun) {
    EXPECT_THAT(sizes("-b 8 -e 16 -f 2 -N 2"), ElementsAre("8", "16", "8", "16"));
}

TEST(PerfFlags, RanksAreProcessesTimesThreadsTimesDevices) {
    Report report = benchmark("broadcast", "-t 2 -g 2 -r -1 -b 1K -e 1K -n 1", launched(2));
    EXPECT_EQ(report.code, 0) << report.err;
    EXPECT_THAT(report.column(root_column), ElementsAre("0", "1", "2", "3", "4", "5", "6", "7"));
}

TEST(PerfFlags, HelpListsEveryFlag) {
    Report report = benchmark("all_reduce", "--help");
    EXPECT_EQ(report.code, 0);
    for (char letter : std::string("beiftgnwmNcodrazTuRPGJpIKyCSxDVM"))
        EXPECT_THAT(report.out, HasSubstr(std::string("  -") + letter + ", --"));
}

TEST(PerfFlags, BadOnesAreNamedAndNothingRuns) {
    const std::pair<const char *, const char *> cases[] = {
        {"--frobnicate 1", "\"--frobnicate\""},
        {"stray", "\"stray\""},
        {"-n", "-n (--iters) needs a value"},
        {"-n 0", "-n (--iters) cannot be \"0\""},
        {"-n 2x", "-n (--iters) cannot be \"2x\""},
        {"-w 99999999999999999999", "-w (--warmup_iters)"},
        {"-b 1T", "-b (--minbytes) cannot be \"1T\""},
        {"-b K", "-b (--minbytes)"},
        {"-b -1", "-b (--minbytes)"},
        {"-b nan", "-b (--minbytes)"},
        {"-e 1e30", "-e (--maxbytes)"},
        {"-e 200000G", "lower -e (--maxbytes)"},
        {"-b 2K -e 1K", "more than -e (--maxbytes)"},
        {"-i 0", "-i (--stepbytes)"},
        {"-f -1", "-f (--stepfactor)"},
        {"--m 1", "\"--m\""},
        {"--counters", "--counters needs a value"},
        {"-z 4", "-z (--blocking)"},
        {"-D 1", "-D (--device_implementation) cannot be \"1\""},
        {"-x 1", "-x (--cta_policy)"},
        {"-y 1", "-y (--stream_null)"},
        {"-g 0", "-g (--ngpus)"},
        {"-t 64 -g 64", "at most 1024 ranks"},
        {"-d float128", "-d (--datatype) cannot be \"float128\": expected one of all, int8"},
        {"-o mean", "-o (--op) cannot be \"mean\""},
        {"-d half -o xor", "xor is not defined for -d (--datatype) half"},
        {"-g 2 -r 2", "-r (--root) is 2, but the last rank is 1"},
        {"-a 4", "-a (--average)"},
        {"-G 1", "graphs need a device"},
        {"-g 2 -J /dev/null/results.json", "-J (--output_file) /dev/null/results.json"},
    };
    for (const auto &[flags, message] : cases) {
        Report report = benchmark("reduce", flags);
        EXPECT_EQ(report.code, 1) << flags;
        EXPECT_THAT(report.err, HasSubstr(message)) << flags;
        EXPECT_THAT(report.out, IsEmpty()) << flags;
    }
}

TEST(PerfTable, ClosingLineAveragesBusBandwidthOverBothPlacements) {
    Report report = benchmark("all_reduce", "-b 64K -e 128K -f 2 -n 2", launched(2));
    ASSERT_EQ(report.rows.size(), 2) << report.err;
    double sum = 0;
    for (const Words &row : report.rows)
        sum += std::stod(row.at(busbw_column)) + std::stod(row.at(in_place_busbw_column));
    const std::string label = "\n# Avg bus bandwidth    : ";
    ASSERT_THAT(report.out, HasSubstr(label));
    EXPECT_NEAR(std::stod(report.out.substr(report.out.find(label) + label.size())), sum / 4, 0.01);
}

TEST(PerfTable, UncheckedValuesAreNotCalledRight) {
    Report report = benchmark("all_reduce", "-g 2 -b 1K -e 1K -c 0");
    EXPECT_THAT(report.column(wrong_column), ElementsAre("N/A"));
    EXPECT_THAT(report.column(in_place_wrong_column), ElementsAre("N/A"));
}

TEST(PerfFlags, BlockingCallsOfAGroupShareOneOutput) {
    Report report = benchmark("all_reduce", "-g 2 -b 8 -e 8 -m 4 -z 1", with_fault("corrupt"));
    EXPECT_THAT(report.column(wrong_column), ElementsAre("1"));
}

TEST(PerfTable, MeanAndMaximumTimesIncludeAnotherRanksDelay) {
    for (const auto &[average, at_least] : {std::pair{"1", 10000}, {"3", 20000}}) {
        Report report =
            benchmark("all_reduce", std::string("-g 2 -b 8 -e 8 -n 1 -w 0 -a ") + average,
                      with_fault("linger"));
        EXPECT_GE(std::stod(report.column(time_column).at(0)), at_least);
    }
}

TEST(PerfCheck, NarrowTypesStayExactOnMoreRanksThanTheyHaveValues) {
    Report report = benchmark("all_reduce", "-g 19 -d f8e5m2 -o all -b 2K -e 2K -n 1 -w 0");
    EXPECT_EQ(report.code, 0) << report.out << report.err;
    EXPECT_THAT(report.column(op_column),
                ElementsAre("sum", "prod", "max", "min", "avg", "mulsum"));
}

TEST(PerfCheck, AnotherProcessesLastElementIsCheckedToo) {
    Report report =
        benchmark("all_reduce", "-b 1M -e 1M -n 1 -c 3", launched(3, with_fault("last")));
    EXPECT_EQ(report.code, 7) << report.err;
    EXPECT_THAT(report.out, HasSubstr("# Out of bounds values : 6 FAILED\n"));
}

TEST(PerfCheck, ACallThatDoesNothingIsWrongForEveryTypeAndOperator) {
    Report report =
        benchmark("all_reduce", "-g 2 -d all -o all -b 1K -e 1K -n 1", with_fault("skip"));
    EXPECT_EQ(report.code, 7) << report.err;
    ASSERT_THAT(report.rows, Not(IsEmpty()));
    for (const Words &row : report.rows)
        EXPECT_EQ(std::stoi(row.at(wrong_column)), 2 * std::stoi(row.at(count_column)));
    EXPECT_THAT(report.column(in_place_wrong_column), Each(Not("0")));
}

TEST(PerfFlags, PersistentCallsGoThroughStart) {
    EXPECT_EQ(benchmark("all_gather", "-g 2 -b 1K -e 1K -P 1", with_fault("no_start")).code, 7);
    EXPECT_EQ(benchmark("all_gather", "-g 2 -b 1K -e 1K -P 0", with_fault("no_start")).code, 0);
}

TEST(PerfTable, WindowColumnsAreHeadedByTheirCalls) {
    EXPECT_THAT(benchmark("window", "-b 8 -e 8").out,
                testing::ContainsRegex("put . signal +get\n"));
}

TEST(PerfCheck, AnEndlessRunStopsAtAWrongValue) {
    EXPECT_EQ(benchmark("all_reduce", "-g 2 -b 8 -e 8 -N 0", with_fault("corrupt")).code, 7);
}

TEST(PerfExit, LibraryErrorGivesThreeAndItsMessage) {
    for (const char *grouping : {"-m 1", "-m 4"}) {
        Report report =
            benchmark("all_reduce", std::string("-g 2 -b 8 -e 8 ") + grouping, with_fault("abort"));
        EXPECT_EQ(report.code, 3) << grouping;
        EXPECT_THAT(report.err, HasSubstr("\"planted\" fault"));
        EXPECT_THAT(report.out, Not(HasSubstr("OK")));
    }
}

TEST(PerfExit, TimeoutGivesFour) {
    Report report = benchmark("all_reduce", "-g 2 -b 8 -e 8 -T 1", with_fault("stall"));
    EXPECT_EQ(report.code, 4);
    EXPECT_THAT(report.err, HasSubstr("MC_TIMEOUT"));
}

} // namespace
