// Hosts may hold unequal numbers of ranks, in any order, and reductions keep the promised bits.
#include "../harness/random.h"
#include "../harness/sequence.h"
#include "../harness/trial.h"

#include <cmath>

namespace mctest {
namespace {

using C = Collective;

TEST(Placement, HostsAreNumberedByTheirLowestRanksInSplitsToo) {
    Job::on({7, 3, 7, 5, 3}).run([](Rank &self) {
        EXPECT_EQ(hosts_of(self.comm), (std::vector<int>{0, 1, 0, 2, 1}));
        EXPECT_EQ(mc_host_of(self.comm, -1), -1);
        EXPECT_EQ(mc_host_of(self.comm, 5), -1);
        const auto expect_split = [&](int color, const std::vector<int> &hosts) {
            mc_comm *child = nullptr;
            ASSERT_OK(mc_comm_split(self.comm, color, -self.rank, nullptr, &child));
            EXPECT_EQ(hosts_of(child), hosts);
            EXPECT_TRUE(usable(child));
            EXPECT_OK(mc_comm_destroy(child));
        };
        expect_split(0, {0, 1, 2, 0, 2});
        expect_split(mc_host_of(self.comm, self.rank), std::vector<int>(self.rank == 3 ? 1 : 2));
    });
}

void check_random_placement(uint64_t seed) {
    Random random(derive(seed, 77));
    const int size = 3 + random.index(scaled_down() ? 4 : 9);
    const Layout layout = random.one_in(4) ? Layout::mixed : Layout::processes;
    const int host_count = 2 + random.index(size - 1);
    std::vector<int> hosts(size);
    for (int &host : hosts)
        host = random.index(host_count);
    Job(size, layout).placed(Placement::on(hosts)).run([&](Rank &self) {
        run_sequence(self, seed);
    });
}

TEST(Placement, RandomCollectivesOnRandomHostsMatchTheReference) {
    for_seeds(0, (full_run() && !in_guest() ? 20 : 1) * (scaled_down() ? 4 : 16),
              check_random_placement);
}

TEST(Placement, EveryCollectiveWorksOnUnequalHostsInAnyOrder) {
    for (const std::vector<int> &hosts :
         {std::vector{0, 1, 1}, {0, 1, 0, 1}, {0, 1, 2, 2, 1, 2}, {0, 1, 2, 3, 0, 1, 2, 0, 4}})
        Job::on(hosts).run([](Rank &self) {
            for (const size_t count : {1, 3001, 100003}) {
                Case spec(C::barrier, count, MC_BFLOAT16);
                spec.buffers = Buffers::any;
                ASSERT_TRUE(all_work(self.comm, spec));
            }
        });
}

// Without NaNs, whose payloads may vary.
Bytes finite_operands(int rank, mc_type type) {
    Bytes input = operands(5, rank, 61, type);
    for (size_t at = 0; at < input.size(); at += width_of(type))
        if (!(std::fabs(decode(load(&input[at], type), type)) < 1e30))
            store(&input[at], type, 0);
    return input;
}

// Compares the library with itself, so it holds whatever the reference thinks.
void check_same_bits(const Rank &self, mc_type type, mc_op op) {
    const size_t width = width_of(type);
    const Bytes input = finite_operands(self.rank, type);
    Bytes alone(input.size());
    for (size_t at = 0; at < input.size(); at += width)
        ASSERT_OK(mc_all_reduce(self.comm, &input[at], &alone[at], 1, type, op, nullptr));

    int root = 0;
    for (size_t block = input.size(); block * self.size < (scaled_down() ? 2 : 6) * MiB;
         block *= 4) {
        SCOPED_TRACE(std::to_string(block) + " bytes a rank of " + mc_type_name(type));
        const size_t count = block / width;
        const Buffer in(block * self.size);
        Buffer out(in.bytes());
        tile(in.data(), in.bytes(), input);
        const auto matches = [&](size_t bytes) {
            const bool same = first_difference(out.data(), bytes, alone) == bytes;
            out.erase(0, bytes);
            return same;
        };
        root = (root + 1) % self.size;
        ASSERT_OK(
            mc_all_reduce(self.comm, in.data(), out.data(), count * self.size, type, op, nullptr));
        ASSERT_TRUE(matches(in.bytes())) << "all_reduce";
        ASSERT_OK(mc_reduce(self.comm, in.data(), out.data(), count * self.size, type, op, root,
                            nullptr));
        ASSERT_TRUE(self.rank != root || matches(in.bytes())) << "reduce";
        ASSERT_OK(mc_reduce_scatter(self.comm, in.data(), out.data(), count, type, op, nullptr));
        ASSERT_TRUE(matches(block)) << "reduce_scatter";
    }
}

TEST(Placement, SameBitsAtEverySizeAndInEveryReducingCollective) {
    for (const std::vector<int> &sizes : {std::vector{1, 1, 1},
                                          {2, 2, 2},
                                          {1, 1, 1, 1, 1},
                                          {1, 3, 1, 2, 1},
                                          {1, 1, 1, 1, 1, 1},
                                          {2, 1, 1, 1, 1, 2}})
        Job::on(hosts_of_sizes(sizes)).run([](Rank &self) {
            ASSERT_NO_FATAL_FAILURE(check_same_bits(self, MC_FLOAT32, MC_SUM));
            ASSERT_NO_FATAL_FAILURE(check_same_bits(self, MC_BFLOAT16, MC_SUM));
            ASSERT_NO_FATAL_FAILURE(check_same_bits(self, MC_BFLOAT16, MC_AVG));
        });
}

class Algorithm : public testing::TestWithParam<const char *> {};

TEST_P(Algorithm, RunsEveryCollectiveWithTheSameBits) {
    for (const std::vector<int> &hosts : {std::vector{0, 1, 2}, {0, 1, 2, 3, 0, 4, 3, 0}})
        Job::on(hosts).set("MESHCOMMS_ALGO", GetParam()).run([](Rank &self) {
            for (const size_t count : {1, 40003}) {
                Case spec(C::barrier, count, MC_BFLOAT16);
                spec.buffers = Buffers::any;
                ASSERT_TRUE(all_work(self.comm, spec));
            }
            ASSERT_NO_FATAL_FAILURE(check_same_bits(self, MC_FLOAT32, MC_SUM));
            ASSERT_NO_FATAL_FAILURE(check_same_bits(self, MC_BFLOAT16, MC_AVG));
        });
}

INSTANTIATE_TEST_SUITE_P(Forced, Algorithm,
                         testing::Values("tree", "halving", "direct", "slices", "ring", "pat",
                                         "rotation", "packed", "pairwise", "bruck", "binomial"),
                         [](const auto &instance) { return instance.param; });

// Results worked out from the words of comms.h, which both the library and the reference must give.
void check_literal(const std::vector<int> &hosts, mc_type type, mc_op op,
                   const std::vector<double> &values, double expected) {
    std::vector<Bytes> inputs(values.size(), Bytes(width_of(type)));
    for (size_t rank = 0; rank < values.size(); rank++)
        store(inputs[rank].data(), type, encode(values[rank], type));
    EXPECT_EQ(decode(load(reduce(inputs, {}, hosts, type, op).data(), type), type), expected);
    Job::on(hosts).run([&](Rank &self) {
        uint8_t *value = inputs[self.rank].data();
        ASSERT_OK(mc_all_reduce(self.comm, value, value, 1, type, op, nullptr));
        EXPECT_EQ(decode(load(value, type), type), expected);
    });
}

TEST(Placement, RanksFoldWithinTheirHostAndHostsInPairs) {
    constexpr double big = 1e8; // which absorbs anything below 4
    check_literal({0, 1, 0}, MC_FLOAT32, MC_SUM, {big, 1, -big}, 1);
    // (a + b) + (c + d)
    check_literal({0, 1, 2, 3}, MC_FLOAT32, MC_SUM, {1, big, -big, 2}, 0);
    // ((a + b) + c) + (d + e)
    check_literal({0, 1, 2, 3, 4}, MC_FLOAT32, MC_SUM, {1, big, -big, 2, 1}, 3);
    // ((a + b) + (c + d)) + (e + f)
    check_literal({0, 1, 2, 3, 4, 5}, MC_FLOAT32, MC_SUM, {big, 1, 1, -big, 2, 1}, 3);
}

TEST(Placement, NarrowFloatsRoundForEachPairOfHostsExceptInAverages) {
    // In bfloat16, 256 + 1 rounds back to 256.
    check_literal({0, 1, 2}, MC_BFLOAT16, MC_SUM, {256, 1, 1}, 256);
    check_literal({0, 0, 1}, MC_BFLOAT16, MC_SUM, {256, 1, 1}, 256);
    check_literal({0, 1, 1}, MC_BFLOAT16, MC_SUM, {256, 1, 1}, 258);
    check_literal({0, 1, 2}, MC_BFLOAT16, MC_AVG, {256, 1, 1}, 86);
}

} // namespace
} // namespace mctest
