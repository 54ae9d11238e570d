// What every binary does, whatever its collective.
#include "benchmark.hpp"

#include <gmock/gmock.h>

#include <set>

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

namespace {

struct Collective {
    const char *name;
    bool reduces, has_root;
    // On 3 ranks, for 1,000,000 bytes of float.
    const char *size, *count;
    double bus_factor, second_bus_factor = bus_factor;
};

const Collective collectives[] = {
    {"all_reduce", true, false, "1000000", "250000", 4.0 / 3},
    {"broadcast", false, true, "1000000", "250000", 1},
    {"reduce", true, true, "1000000", "250000", 1},
    {"sendrecv", false, false, "1000000", "250000", 1},
    {"window", false, false, "1000000", "250000", 1},
    {"all_gather", false, false, "999984", "83332", 2.0 / 3},
    {"reduce_scatter", true, false, "999984", "83332", 2.0 / 3},
    {"alltoall", false, false, "999984", "83332", 2.0 / 3},
    {"gather", false, true, "999984", "83332", 2.0 / 3},
    {"scatter", false, true, "999984", "83332", 2.0 / 3},
    {"hypercube", false, false, "999984", "83332", 2.0 / 3},
    {"alltoallv", false, false, "833320", "83332", 2.0 / 3},        // rank 0 sends 2.5 shares
    {"reshard", false, false, "999936", "83328", 2.0 / 9, 2.0 / 3}, // 651 x 384
};

class EveryBinary : public testing::TestWithParam<Collective> {
protected:
    static Report with(const std::string &flags, const Words &prefix = {}) {
        return benchmark(GetParam().name, flags, prefix);
    }

    static bool has_in_place() { return std::string(GetParam().name) != "sendrecv"; }

    static void expect_right_values(const Report &report, size_t rows) {
        ASSERT_EQ(report.code, 0) << report.out << report.err;
        EXPECT_EQ(report.rows.size(), rows);
        EXPECT_THAT(report.column(wrong_column), Each("0"));
        EXPECT_THAT(report.column(in_place_wrong_column), Each(has_in_place() ? "0" : "N/A"));
        EXPECT_THAT(report.out, HasSubstr("\n# Out of bounds values : 0 OK\n"));
    }
};

TEST_P(EveryBinary, SizeCountAndBandwidthsFollowNcclTests) {
    Report report = with("-g 3 -b 1000000 -e 1000000 -n 2");
    ASSERT_NO_FATAL_FAILURE(expect_right_values(report, 1));
    const Words &row = report.rows.at(0);
    ASSERT_EQ(row.size(), column_count);
    EXPECT_THAT(Words(row.begin(), row.begin() + time_column),
                ElementsAre(GetParam().size, GetParam().count, "float",
                            GetParam().reduces ? "sum" : "none", GetParam().has_root ? "0" : "-1"));
    for (int first : {time_column, in_place_time_column}) {
        double algbw = std::stod(row[size_column]) / std::stod(row[first]) / 1000;
        double rounding = 0.006 + algbw * 0.005;
        EXPECT_NEAR(std::stod(row[first + 1]), algbw, rounding);
        double factor = first == time_column ? GetParam().bus_factor : GetParam().second_bus_factor;
        EXPECT_NEAR(std::stod(row[first + 2]), algbw * factor, rounding);
    }
}

TEST_P(EveryBinary, EveryTypeAndOperatorIsRightOnOneToThreeRanks) {
    // 8 integer types have 9 operators, 6 floating types 6, and bool 7.
    size_t pairs = GetParam().reduces ? 8 * 9 + 6 * 6 + 7 : 15;
    for (int ranks = 1; ranks <= 3; ranks++) {
        SCOPED_TRACE(ranks);
        Report report = with("-d all -o all -b 200 -e 20000 -f 100 -n 1 -w 0", launched(ranks));
        expect_right_values(report, pairs * 2);
        std::set<Words> distinct;
        for (const Words &row : report.rows)
            distinct.insert({row.at(type_column), row.at(op_column)});
        EXPECT_EQ(distinct.size(), pairs);
    }
}

TEST_P(EveryBinary, GroupedCallsOnUnalignedLibraryMemoryAreRightFromEveryRoot) {
    Report report = with("-g 5 -m 3 -R 1 -u 1 -r -1 -c 2 -b 1K -e 256K -f 256 -n 1 -w 0");
    expect_right_values(report, GetParam().has_root ? 10 : 2);
}

TEST_P(EveryBinary, ValuesAreRightAcrossHosts) {
    const Words tcp = {"/usr/bin/env", "MESHCOMMS_TRANSPORT=tcp", "MESHCOMMS_SOCKET_IFNAME=lo"};
    for (const std::string grouping : {"-m 1", "-m 3"})
        expect_right_values(with(grouping + " -b 64 -e 1M -f 128 -n 2", launched(3, tcp)), 3);
}

TEST(Counters, ShowTheTrafficOfRegisteredBuffers) {
    const Words tcp = {"/usr/bin/env", "MESHCOMMS_TRANSPORT=tcp", "MESHCOMMS_SOCKET_IFNAME=lo"};
    Report report =
        benchmark("sendrecv", "-R 3 --counters 1 -b 1M -e 1M -n 3 -w 0 -c 1", launched(2, tcp));
    ASSERT_EQ(report.code, 0) << report.out << report.err;
    EXPECT_THAT(report.column(wrong_column), ElementsAre("0"));
    const size_t at = report.out.find("tcp.sent_bytes");
    ASSERT_NE(at, std::string::npos) << report.out;
    // Each of the two columns times three calls, and the first checks one more.
    EXPECT_EQ(std::stoull(words_of(report.out.substr(at)).at(1)) >> 20, 7U);
}

TEST_P(EveryBinary, PersistentCallsAreRightOrRefusedByName) {
    const std::set<std::string> no_collective = {"sendrecv", "hypercube", "window", "reshard"};
    for (const std::string grouping : {"-m 1", "-m 3"}) {
        Report report = with(grouping + " -P 1 -g 3 -o mulsum -c 2 -b 1K -e 256K -f 256 -n 2");
        if (no_collective.count(GetParam().name)) {
            EXPECT_EQ(report.code, 1);
            EXPECT_THAT(report.err, HasSubstr("-P (--persistent)"));
        } else {
            expect_right_values(report, 2);
        }
    }
}

TEST_P(EveryBinary, SizesBelowOneElementAreMeasuredToo) {
    expect_right_values(with("-g 2 -b 0 -e 4 -f 2 -n 1"), 4);
}

TEST_P(EveryBinary, OneWrongBitFailsTheRun) {
    Report report = with("-g 2 -b 4K -e 4K -n 1", with_fault("corrupt"));
    EXPECT_EQ(report.code, 7) << report.err;
    EXPECT_THAT(report.column(wrong_column), ElementsAre("1"));
    EXPECT_THAT(report.column(in_place_wrong_column), ElementsAre(has_in_place() ? "1" : "N/A"));
    EXPECT_THAT(report.out, HasSubstr(has_in_place() ? "values : 2 FAILED" : "values : 1 FAILED"));
}

INSTANTIATE_TEST_SUITE_P(Perf, EveryBinary, testing::ValuesIn(collectives),
                         [](const auto &instance) { return std::string(instance.param.name); });

} // namespace
