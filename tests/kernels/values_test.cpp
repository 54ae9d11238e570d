// The bits that the kernels compute.
#include "problem.hpp"

#include <cfenv>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <numeric>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace {

using reference::encode;
using reference::size_of;

using Values = KernelTest;
ON_EVERY_INSTRUCTION_SET(Values);

constexpr mc_type narrow_floats[] = {MC_FLOAT16, MC_BFLOAT16, MC_FLOAT8_E4M3, MC_FLOAT8_E5M2};

Column every_value(mc_type type) {
    Column values(size_t{1} << (8 * size_of(type)));
    std::iota(values.begin(), values.end(), 0);
    return values;
}

// The kernel's result for one element of each input.
Bits fold_one(const mc_kernels &kernels, mc_type type, mc_op op, const Column &row,
              const std::vector<double> &factors = {}) {
    std::vector<Column> columns;
    for (Bits bits : row)
        columns.push_back({bits});
    Bits result = 0;
    std::memcpy(&result, Problem(type, op, columns, factors).solve(kernels).data(), size_of(type));
    return result;
}

TEST(Kernels, AutoChoosesTheWidestSetThatTheProcessorHas) {
    const mc_kernels *widest = mc_kernels_for(RT_ISA_PORTABLE);
    ASSERT_NE(widest, nullptr);
    for (rt_isa isa : {RT_ISA_AVX2, RT_ISA_AVX512})
        if (mc_kernels_for(isa) != nullptr)
            widest = mc_kernels_for(isa);
    EXPECT_EQ(mc_kernels_for(RT_ISA_AUTO), widest);
}

TEST_P(Values, ASetHasItsNameAndExactlyTheKernelsThatApply) {
    EXPECT_EQ(kernels().name, name_of({GetParam(), 0}));
    for (int type = 0; type < MC_TYPE_COUNT; type++)
        for (int op = 0; op < MC_OP_COUNT; op++)
            EXPECT_EQ(kernels().reduce[type][op] != nullptr,
                      reference::applies(static_cast<mc_type>(type), static_cast<mc_op>(op)))
                << "type " << type << ", operator " << op;
}

TEST_P(Values, MatchTheReferenceForAnyNumberOfInputs) {
    for (auto [type, op] : all_pairs())
        for (int inputs : {1, 2, 3, 4, 5, 8, 9, 17})
            ASSERT_TRUE(Problem::random(type, op, inputs, 501).is_solved_by(kernels()));
}

TEST_P(Values, EveryPairOfSpecialValuesMatches) {
    for (auto [type, op] : all_pairs()) {
        Column special = special_values(type);
        ASSERT_TRUE(Problem::crossed(type, op, special, special).is_solved_by(kernels()));
    }
}

TEST_P(Values, EveryPairOfOneByteValuesMatches) {
    for (auto [type, op] : all_pairs()) {
        if (size_of(type) != 1)
            continue;
        Column all = every_value(type);
        ASSERT_TRUE(Problem::crossed(type, op, all, all).is_solved_by(kernels()));
    }
}

TEST_P(Values, EverySixteenBitFloatMatchesAgainstASampleOfPartners) {
    size_t stride = std::getenv("MC_TEST_FULL") != nullptr ? 251 : 30011;
    for (auto [type, op] : all_pairs()) {
        if (size_of(type) != 2 || !reference::is_floating(type))
            continue;
        Column all = every_value(type);
        for (Bits partner = 1; partner < all.size(); partner += stride)
            ASSERT_TRUE(Problem::crossed(type, op, {partner}, all).is_solved_by(kernels()));
    }
}

// 1 times a factor hands the rounding any float32 at all.
TEST_P(Values, NarrowFloatsRoundOnceAtAndAroundEveryTie) {
    for (mc_type type : narrow_floats) {
        Column signs = {encode(type, 1), encode(type, -1)};
        Bits stride = size_of(type) == 1 ? 1 : 7;
        for (Bits below = 0; below + 1 <= encode(type, INFINITY); below += stride) {
            double step = reference::decode(type, below + 1) - reference::decode(type, below);
            if (std::isinf(step))
                step = reference::decode(type, below) - reference::decode(type, below - 1);
            auto tie = static_cast<float>(reference::decode(type, below) + step / 2);
            for (float factor : {std::nextafter(tie, 0.0F), tie, std::nextafter(tie, INFINITY)})
                ASSERT_TRUE(Problem(type, MC_PREMUL_SUM, {signs}, {factor}).is_solved_by(kernels()))
                    << "factor " << factor;
        }
    }
}

TEST_P(Values, ExtremeFactorsMatch) {
    double nan_with_full_payload = reference::decode(MC_FLOAT64, ~Bits{0} >> 1);
    for (auto [type, op] : all_pairs()) {
        if (op != MC_PREMUL_SUM || !reference::is_floating(type))
            continue;
        for (double factor : {0.0, -0.0, 1e-42, 1e-310, 65519.0, 65520.0, 3e38, 1e300, -HUGE_VAL,
                              nan_with_full_payload})
            ASSERT_TRUE(Problem(type, op, {special_values(type)}, {factor}).is_solved_by(kernels()))
                << "factor " << factor;
    }
}

TEST_P(Values, IntegerAveragesNeverWrapAtTheLargestRankCount) {
    for (auto [type, op] : all_pairs()) {
        if (op != MC_AVG || reference::is_floating(type))
            continue;
        for (int inputs : {MC_MAX_RANKS_PER_HOST - 1, MC_MAX_RANKS_PER_HOST}) {
            std::vector<Column> columns(inputs, special_values(type));
            ASSERT_TRUE(Problem(type, op, columns).is_solved_by(kernels()));
            for (Bits &bits : columns[0]) // one off an exact quotient
                bits ^= 1;
            ASSERT_TRUE(Problem(type, op, columns).is_solved_by(kernels()));
        }
    }
}

// The answers below are written out, so they hold the reference to account as well.

TEST_P(Values, IntegerAveragesTruncateTowardZero) {
    EXPECT_EQ(fold_one(kernels(), MC_INT32, MC_AVG, {1, 2, 4}), 2U);
    EXPECT_EQ(fold_one(kernels(), MC_INT8, MC_AVG, {0xff, 0xfe, 0xfc}), 0xfeU);
}

TEST_P(Values, BoolResultsAreZeroOrOne) {
    EXPECT_EQ(fold_one(kernels(), MC_BOOL, MC_SUM, {0x80}), 1U);
    EXPECT_EQ(fold_one(kernels(), MC_BOOL, MC_SUM, {1, 1}), 1U);
    EXPECT_EQ(fold_one(kernels(), MC_BOOL, MC_AND, {2, 4}), 1U);
    EXPECT_EQ(fold_one(kernels(), MC_BOOL, MC_XOR, {2, 4}), 0U);
}

TEST_P(Values, NarrowFloatsAccumulateInFloat32) {
    EXPECT_EQ(fold_one(kernels(), MC_BFLOAT16, MC_SUM, {0x4380, 0x3f80, 0x3f80}), 0x4381U); // 258
    EXPECT_EQ(fold_one(kernels(), MC_FLOAT16, MC_AVG, {0x7bff, 0x7bff}), 0x7bffU);          // 65504
}

TEST_P(Values, E4m3SaturatesAndE5m2Overflows) {
    EXPECT_EQ(fold_one(kernels(), MC_FLOAT8_E4M3, MC_SUM, {0x7e, 0x7e}), 0x7eU);
    EXPECT_EQ(fold_one(kernels(), MC_FLOAT8_E4M3, MC_PREMUL_SUM, {0xb8}, {INFINITY}), 0xfeU);
    EXPECT_EQ(fold_one(kernels(), MC_FLOAT8_E4M3, MC_SUM, {0x7e, 0x7f}) & 0x7f, 0x7fU);
    EXPECT_EQ(fold_one(kernels(), MC_FLOAT8_E5M2, MC_SUM, {0x7b, 0x7b}), 0x7cU);
}

TEST_P(Values, ProductsAreRoundedBeforeTheyAreAdded) {
    // (1 + 2^-12)^2 - 1 is 2^-11 once the product is rounded; fused, it keeps another 2^-24.
    Column row = {encode(MC_FLOAT32, 1), encode(MC_FLOAT32, 1 + 0x1p-12)};
    EXPECT_EQ(fold_one(kernels(), MC_FLOAT32, MC_PREMUL_SUM, row, {-1, 1 + 0x1p-12}),
              encode(MC_FLOAT32, 0x1p-11));
}

#if defined(__x86_64__)
constexpr uint64_t flush_denormals = 0x8040; // FTZ and DAZ

uint64_t control_register() {
    return _mm_getcsr() & ~0x3fU; // without the record of past exceptions
}

void set_control_register(uint64_t bits) {
    _mm_setcsr(static_cast<unsigned>(bits));
}
#else
constexpr uint64_t flush_denormals = 0x1080000; // FZ and FZ16

uint64_t control_register() {
    uint64_t bits = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(bits));
    return bits;
}

void set_control_register(uint64_t bits) {
    __asm__ volatile("msr fpcr, %0" : : "r"(bits));
}
#endif

void expect_mode_is_ignored_and_kept(const mc_kernels &kernels, void (*enter_mode)()) {
    for (auto [type, op] : all_pairs()) {
        Problem problem = Problem::random(type, op, 3, 501);
        enter_mode();
        uint64_t before = control_register();
        std::vector<char> result = problem.solve(kernels);
        uint64_t after = control_register();
        std::fesetenv(FE_DFL_ENV);
        ASSERT_EQ(after, before);
        ASSERT_TRUE(problem.is_answer(result.data(), problem.answer.size()));
    }
}

TEST_P(Values, DenormalsSurviveTheCallersFlushToZero) {
    expect_mode_is_ignored_and_kept(
        kernels(), [] { set_control_register(control_register() | flush_denormals); });
}

TEST_P(Values, TheCallersRoundingModeChangesNothing) {
    expect_mode_is_ignored_and_kept(kernels(), [] { std::fesetround(FE_UPWARD); });
    expect_mode_is_ignored_and_kept(kernels(), [] { std::fesetround(FE_DOWNWARD); });
    expect_mode_is_ignored_and_kept(kernels(), [] { std::fesetround(FE_TOWARDZERO); });
}

TEST_P(Values, TheCallersUnmaskedExceptionsDoNotTrap) {
    expect_mode_is_ignored_and_kept(kernels(), [] {
        std::feclearexcept(FE_ALL_EXCEPT);
        feenableexcept(FE_ALL_EXCEPT);
    });
}

} // namespace
