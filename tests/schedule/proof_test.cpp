// Every schedule keeps the promises of comms.h and the rules of schedule.h.
#include "checker.hpp"

#include <gtest/gtest.h>

#include <set>

namespace schedule {
namespace {

testing::AssertionResult is_proved(const Call &call) {
    Verdict verdict = check(call);
    if (verdict.fault == Fault::None)
        return testing::AssertionSuccess();
    return testing::AssertionFailure() << verdict.text;
}

std::vector<Placement> placements_of(int ranks, uint64_t seed) {
    std::vector<Placement> all = {Placement::equal(ranks, 1)};
    if (ranks == 2)
        return all;
    auto between = [&](int low, int high, int draw) {
        return low + static_cast<int>(mix(seed, ranks, draw) % (high - low + 1));
    };
    int divisor = between(2, ranks - 1, 0);
    while (ranks % divisor)
        divisor--;
    all.push_back(Placement::equal(ranks, divisor > 1 ? divisor : ranks - 1));
    all.push_back(Placement::dealt(ranks, between(2, 3, 1)));
    all.push_back(Placement::shuffled(ranks, between(2, ranks / 4 + 2, 2), seed));
    all.push_back(Placement::shuffled(ranks, between(2, ranks - 1, 3), seed));
    return all;
}

// Blocks of nothing, of less than an element a rank, of one segment on one rail and on several, and
// of more segments than there are slots.
std::vector<size_t> sizes_of(const Call &call, const mc_algorithm *algorithm) {
    if (call.kind == MC_BARRIER)
        return {0};
    bool by_total = (MC_ALL_GATHERS | MC_REDUCE_SCATTERS) >> call.kind & 1;
    size_t unit = call.element * (by_total ? call.ranks() : 1);
    auto above = [&](size_t bytes) { return (bytes / unit + 1) * call.element; };
    size_t longest = 7 * MC_MIB / 2 / std::max<size_t>(call.growth, 1);
    if (algorithm == &mc_direct)
        longest = 2 * longest / call.placement->hosts;
    else if (algorithm == &mc_slices || algorithm == &mc_pat || algorithm == &mc_ring)
        longest = call.ranks() <= 9 ? 4 * longest : 2 * longest;
    else if (algorithm == &mc_bruck || algorithm == &mc_binomial)
        return {0, 3 * call.element, above(MC_MAX_SCRATCH / 4 / call.ranks())};
    return {0, 3 * call.element, above(MC_ONE_RAIL_BYTES / 2), above(200 * MC_KIB), above(longest)};
}

// Uneven around the call's size, a quarter of them empty, and symmetric where in place needs it.
void draw_counts(Call &call, uint64_t seed, bool symmetric) {
    call.offered = [seed, symmetric, per_peer = call.is_per_peer(), collects = call.collects(),
                    elements = call.bytes / call.element,
                    element = call.element](int source, int reader) -> size_t {
        if (symmetric && per_peer && collects && source > reader)
            std::swap(source, reader);
        uint64_t draw = mix(seed, collects ? source : 0, per_peer ? reader : 0);
        return draw % 4 ? draw / 4 % (2 * elements + 1) * element : 0;
    };
}

// A call whose element, growth, root and ranks in place follow from the seed.
Call draw_call(const Placement &placement, mc_kind kind, uint64_t seed) {
    static constexpr std::pair<size_t, size_t> elements_and_growths[] = {
        {1, 0}, {2, 0}, {4, 0}, {4, 0}, {8, 0}, {8, 0}, {4, 1}, {2, 2}, {1, 8}, {8, 2}};
    Call call{placement, kind, 0};
    auto [element, growth] = elements_and_growths[mix(seed, 1) % std::size(elements_and_growths)];
    call.element = element;
    call.growth = call.reduces() ? growth : 0;
    call.root = static_cast<int>(mix(seed, 2) % call.ranks());
    call.repeats = mix(seed, 5) % 5;
    call.in_place = [seed](int rank) { return seed % 3 == 2 ? mix(seed, rank) % 2 : seed % 3; };
    return call;
}

Call sized(Call call, size_t bytes, uint64_t seed) {
    call.bytes = bytes;
    draw_counts(call, seed, seed % 3 != 0);
    return call;
}

// The link decides how long the pieces are.
Call forced(Call call, const mc_algorithm *algorithm, uint64_t seed) {
    call.placement = call.placement.forcing(algorithm->name);
    if (mix(seed, 3) % 2)
        call.placement = call.placement.linked_by(mix(seed, 4) % 2 ? far_link : fast_link);
    return call;
}

// With every algorithm, at all of its sizes or at one that the seed picks.
void prove(const Call &shape, uint64_t seed, bool all_sizes, std::set<const mc_algorithm *> &run) {
    for (const mc_algorithm *algorithm : algorithms_for(shape.kind)) {
        std::vector<size_t> sizes = sizes_of(shape, algorithm);
        if (!all_sizes)
            sizes = {sizes[mix(seed, run.size(), algorithm->name[0]) % sizes.size()]};
        for (size_t bytes : sizes) {
            Call call = sized(forced(shape, algorithm, seed), bytes, seed);
            if (algorithm_of(call) != algorithm)
                continue;
            run.insert(algorithm);
            ASSERT_TRUE(is_proved(call)) << "seed " << seed;
        }
    }
}

class Proof : public testing::TestWithParam<mc_kind> {};

TEST_P(Proof, HoldsForEveryCountOfRanksUpTo65) {
    std::set<const mc_algorithm *> run;
    for (int ranks = 2; ranks <= 65; ranks++) {
        // Few ranks cost little, and have the most special cases.
        int draws = (ranks <= 9 ? 12 : 1) * (is_full_run() ? 2 : 1);
        for (int draw = 0; draw < draws; draw++) {
            uint64_t seed = mix(ranks, draw, GetParam());
            for (const Placement &placement : placements_of(ranks, seed)) {
                seed++;
                ASSERT_NO_FATAL_FAILURE(prove(draw_call(placement, GetParam(), seed), seed,
                                              ranks <= 9 || is_full_run(), run));
            }
        }
    }
    EXPECT_EQ(run.size(), algorithms_for(GetParam()).size());
}

// Calls `visit` with every way to divide the ranks among two or more hosts.
void for_each_division(int ranks, std::vector<uint64_t> &hosts, uint64_t used,
                       const std::function<void(const Placement &)> &visit) {
    if (static_cast<int>(hosts.size()) == ranks) {
        std::string name = "on hosts ";
        for (uint64_t host : hosts)
            name += std::to_string(host);
        if (used > 1)
            visit(Placement(name, hosts));
        return;
    }
    for (uint64_t host = 0; host <= used; host++) {
        hosts.push_back(host);
        for_each_division(ranks, hosts, std::max(used, host + 1), visit);
        hosts.pop_back();
    }
}

TEST_P(Proof, HoldsForEveryPlacementAndRootOfAFewRanks) {
    uint64_t seed = 0;
    std::set<const mc_algorithm *> run;
    for (int ranks = 2; ranks <= (is_full_run() ? 8 : 6); ranks++) {
        std::vector<uint64_t> hosts;
        for_each_division(ranks, hosts, 0, [&](const Placement &placement) {
            for (int root = 0; root < ranks && !HasFailure(); root++) {
                Call call = draw_call(placement, GetParam(), ++seed);
                call.root = root;
                prove(call, seed, ranks <= 5 || (is_full_run() && ranks <= 7), run);
            }
        });
    }
}

// Where every rank handles a block of every other, a proof costs the square of the ranks.
bool is_quadratic(const Call &call) {
    return (call.is_per_peer() || call.collects()) && call.is_source(1) && call.is_reader(1);
}

void prove_at_scale(const Placement &placement, mc_kind kind, bool affordable_if_quadratic) {
    uint64_t seed = mix(placement->size, placement->hosts, kind);
    Call shape = draw_call(placement, kind, seed);
    shape.root = placement->size / 3 * 2;
    for (const mc_algorithm *algorithm : algorithms_for(kind)) {
        std::vector<size_t> sizes = sizes_of(shape, algorithm);
        if (algorithm == &mc_rotation && kind != MC_REDUCE)
            continue; // it repeats the reduce's trees, which are proved here, for every host
        // These send a message for each piece of every host's row.
        if (is_quadratic(shape) || algorithm == &mc_pat) {
            if (!affordable_if_quadratic)
                continue;
            sizes = {sizes[1]};
        } else if (algorithm == &mc_rotation) {
            sizes = {sizes[is_full_run() ? 3 : 1]};
        } else if (algorithm == &mc_chain) {
            sizes.resize(3); // it has a segment for each KiB
        }
        for (size_t bytes : sizes) {
            Call call = sized(forced(shape, algorithm, seed), bytes, seed);
            if (algorithm_of(call) == algorithm) {
                ASSERT_TRUE(is_proved(call));
            }
        }
    }
}

TEST_P(Proof, HoldsFor1000Ranks) {
    prove_at_scale(Placement::equal(1000, 8), GetParam(), true);
    prove_at_scale(Placement::equal(1000, 1), GetParam(), is_full_run());
    prove_at_scale(Placement::shuffled(1000, 77, 1), GetParam(), is_full_run());
}

TEST_P(Proof, HoldsFor4096Ranks) {
    Placement placement = Placement::equal(4096, 8);
    Call call{placement, GetParam(), 0};
    if (is_quadratic(call) && !is_full_run())
        GTEST_SKIP() << "16 million blocks: set MC_TEST_FULL=1";
    prove_at_scale(placement, GetParam(), is_full_run());
    prove_at_scale(Placement::equal(4096, 1), GetParam(), false);
    prove_at_scale(Placement::shuffled(4096, 300, 1), GetParam(), false);
}

INSTANTIATE_TEST_SUITE_P(Schedule, Proof,
                         testing::Values(MC_BARRIER, MC_ALL_REDUCE, MC_REDUCE, MC_BROADCAST,
                                         MC_ALL_GATHER, MC_REDUCE_SCATTER, MC_ALL_TO_ALL, MC_GATHER,
                                         MC_SCATTER, MC_ALL_GATHER_V, MC_REDUCE_SCATTER_V,
                                         MC_ALL_TO_ALL_V, MC_GATHER_V, MC_SCATTER_V),
                         [](const auto &instance) { return name_of(instance.param); });

TEST(Schedule, SegmentsOfSeveralLanesPipelinePast32Bits) {
    for (mc_kind kind : {MC_ALL_REDUCE, MC_REDUCE, MC_BROADCAST, MC_ALL_GATHER, MC_REDUCE_SCATTER,
                         MC_ALL_TO_ALL, MC_GATHER, MC_SCATTER})
        EXPECT_TRUE(is_proved({Placement::dealt(7, 3), kind, 4096 * MC_MIB + 12, 4}));
}

TEST(Schedule, InternalCollectivesAreAllGathers) {
    for (mc_kind kind : {MC_SPLIT, MC_WINDOW_CREATE, MC_WINDOW_FREE})
        EXPECT_TRUE(is_proved({Placement::dealt(11, 3), kind, 24}));
}

TEST(Schedule, EveryPairComparesItsVariableCountsAtOnce) {
    const size_t whole_pieces = 4 * MC_MIB;
    const std::pair<size_t, size_t> disputes[] = {
        {0, 4}, {4, 0}, {whole_pieces, 2 * whole_pieces}, {2 * whole_pieces, whole_pieces}};
    for (mc_kind kind : {MC_ALL_TO_ALL_V, MC_GATHER_V, MC_SCATTER_V}) {
        for (int other = 1; other < 12; other++) {
            for (auto [offered, expected] : disputes) {
                auto counts = [other](size_t disputed) {
                    return
                        [=](int a, int b) { return a * b == 0 && a + b == other ? disputed : 8; };
                };
                Call call{Placement::dealt(12, 5), kind, 0};
                call.offered = counts(offered);
                call.expected = counts(expected);
                EXPECT_EQ(check(call).fault, Fault::Disagreement) << call.describe();
            }
        }
    }
}

} // namespace
} // namespace schedule
