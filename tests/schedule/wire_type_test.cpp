// A sum that crosses hosts in its wire type gives what comms.h promises, by the kernels' scalar
// reference.
#include "call.hpp"
#include "kernels/reference.hpp"

#include "leaves/kernels/float_mode.h"
#include "leaves/schedule/wire_type.h"

#include <gtest/gtest.h>

#include <cfenv>
#include <cstring>

namespace schedule {
namespace {

using reference::Bits;
using reference::size_of;
using Bytes = std::vector<char>;

constexpr char guard = 0x5a;

struct Sum {
    const mc_kernels *kernels;
    mc_type type;
    mc_op op;
    int ranks;
    size_t count;
    std::function<Bits(int rank, size_t index)> input;
};

double factor_of(const Sum &sum, int rank) {
    static constexpr double inexact[] = {-1.1, 0.3, 2.7, -0.01};
    return reference::is_floating(sum.type) ? inexact[rank % 4] : 37 * rank - 100;
}

Bits masked(mc_type type, Bits bits) {
    return bits & (~Bits{0} >> (64 - 8 * size_of(type)));
}

// Every buffer starts one byte in, so that nothing is aligned, and ends in a guard.
Bytes buffer_of(size_t bytes) {
    return Bytes(bytes + 2, guard);
}

// Adds the ranks' terms in order, as one host does. The two ends are cut in different places.
Bytes sum_on_the_wire(const Sum &sum) {
    mc_wire_type wire = mc_wire_type_of(sum.type, sum.op);
    size_t size = size_of(sum.type), wide = size * wire.growth;
    Bytes in = buffer_of(sum.count * size), out = in;
    Bytes terms = buffer_of(sum.count * wide), total = terms;
    for (int rank = 0; rank < sum.ranks; rank++) {
        for (size_t i = 0; i < sum.count; i++) {
            Bits bits = sum.input(rank, i);
            std::memcpy(&in[1 + i * size], &bits, size);
        }
        mc_conversion conversion{sum.kernels, sum.type, sum.op, factor_of(sum, rank), sum.ranks};
        size_t cut = sum.count / 3;
        char *to = rank ? &terms[1] : &total[1];
        mc_to_wire(&conversion, to + cut * wide, &in[1 + cut * size], sum.count - cut);
        mc_to_wire(&conversion, to, &in[1], cut);
        const void *operands[] = {&total[1], &terms[1]};
        mc_reduce_args reduce{operands,  nullptr, 2, false, sum.count * wide / size_of(wire.type),
                              &total[1], nullptr};
        if (rank)
            sum.kernels->reduce[wire.type][wire.op](&reduce);
    }
    mc_conversion conversion{sum.kernels, sum.type, sum.op, factor_of(sum, 0), sum.ranks};
    mc_from_wire(&conversion, &out[1], &total[1], sum.count);
    for (const Bytes *buffer : {&out, &terms, &total})
        EXPECT_TRUE(buffer->front() == guard && buffer->back() == guard);
    return out;
}

testing::AssertionResult is_as_promised(const Sum &sum, const Bytes &out) {
    std::vector<Bits> inputs(sum.ranks);
    std::vector<double> factors(sum.ranks);
    for (size_t i = 0; i < sum.count; i++) {
        for (int rank = 0; rank < sum.ranks; rank++) {
            inputs[rank] = masked(sum.type, sum.input(rank, i));
            factors[rank] = factor_of(sum, rank);
        }
        Bits found = 0, promised = reference::reduce(sum.type, sum.op, inputs, factors);
        std::memcpy(&found, &out[1 + i * size_of(sum.type)], size_of(sum.type));
        if (!reference::same(sum.type, found, promised))
            return testing::AssertionFailure()
                   << sum.kernels->name << ", " << mc_op_name(sum.op) << " of " << sum.ranks << " "
                   << mc_type_name(sum.type) << ": element " << i << " of " << sum.count << " is "
                   << found << ", not " << promised;
    }
    return testing::AssertionSuccess();
}

// Every converted type and operator on every instruction set, with random bits for inputs.
std::vector<Sum> every_sum(int ranks, size_t count) {
    std::vector<Sum> sums;
    for (rt_isa isa : {RT_ISA_PORTABLE, RT_ISA_AVX2, RT_ISA_AVX512}) {
        const mc_kernels *kernels = mc_kernels_for(isa);
        for (int type = MC_INT8; kernels && type < MC_TYPE_COUNT; type++) {
            for (mc_op op : {MC_AVG, MC_PREMUL_SUM})
                sums.push_back({kernels, static_cast<mc_type>(type), op, ranks, count,
                                [](int rank, size_t index) { return mix(rank, index); }});
        }
    }
    return sums;
}

TEST(WireType, OnlyAveragesAndScaledSumsAreConverted) {
    for (int type = 0; type < MC_TYPE_COUNT; type++) {
        for (mc_op op : {MC_SUM, MC_PROD, MC_MIN, MC_MAX, MC_AND, MC_OR, MC_XOR}) {
            mc_wire_type wire = mc_wire_type_of(static_cast<mc_type>(type), op);
            EXPECT_EQ(wire.type, type);
            EXPECT_EQ(wire.op, op);
            EXPECT_EQ(wire.growth, 0U);
        }
    }
}

TEST(WireType, ResultsAreRoundedOnceAtEveryLength) {
    for (size_t count : {0, 1, 2, 3, 7, 8, 15, 16, 17, 33, 1000}) {
        for (int ranks : {2, 3, 7}) {
            for (const Sum &sum : every_sum(ranks, count))
                ASSERT_TRUE(is_as_promised(sum, sum_on_the_wire(sum)));
        }
    }
}

TEST(WireType, EveryNarrowFloatSurvivesTheCrossing) {
    for (Sum sum : every_sum(2, 1 << 16)) {
        if (!reference::is_floating(sum.type) || size_of(sum.type) > 2)
            continue;
        // Neighbours, whose average is a tie; and for 8 bits, every pair.
        sum.input = [size = size_of(sum.type)](int rank, size_t index) {
            return size == 1 ? index >> 8 * rank : index + rank;
        };
        ASSERT_TRUE(is_as_promised(sum, sum_on_the_wire(sum)));
    }
}

TEST(WireType, IntegerAveragesOfTheMostRanksNeverWrap) {
    for (Sum sum : every_sum(MC_MAX_RANKS, 8)) {
        if (reference::is_floating(sum.type) || sum.op != MC_AVG)
            continue;
        // The ends of the signed and unsigned ranges; then the same, with one rank off by one.
        sum.input = [sign = Bits{1} << (8 * size_of(sum.type) - 1)](int rank, size_t index) {
            const Bits extremes[] = {sign, sign - 1, ~Bits{0}, 0};
            return extremes[index % 4] ^ Bits { index >= 4 && rank == 5 };
        };
        ASSERT_TRUE(is_as_promised(sum, sum_on_the_wire(sum)));
    }
}

TEST(WireType, TheCallersFloatModeHasNoEffectAndIsKept) {
#if defined(__x86_64__)
    const mc_float_mode flush_denormals = 0x8040;
#else
    const mc_float_mode flush_denormals = 1 << 24;
#endif
    for (const Sum &sum : every_sum(3, 2000)) {
        Bytes usual = sum_on_the_wire(sum);
        std::fesetround(FE_UPWARD);
        mc_float_mode odd = (mc_get_float_mode() | flush_denormals) & MC_FLOAT_MODE_BITS;
        mc_set_float_mode(odd);
        Bytes found = sum_on_the_wire(sum);
        mc_float_mode after = mc_get_float_mode() & MC_FLOAT_MODE_BITS;
        std::fesetenv(FE_DFL_ENV);
        ASSERT_EQ(after, odd);
        ASSERT_TRUE(found == usual) << mc_op_name(sum.op) << " of " << mc_type_name(sum.type);
    }
}

} // namespace
} // namespace schedule
