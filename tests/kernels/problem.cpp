#include "problem.hpp"

#include <cmath>
#include <cstring>
#include <random>
#include <sstream>

namespace {

using reference::size_of;

Bits all_ones(mc_type type) {
    return ~Bits{0} >> (64 - 8 * size_of(type));
}

Bits element(mc_type type, const char *buffer, size_t index) {
    Bits bits = 0;
    std::memcpy(&bits, buffer + index * size_of(type), size_of(type));
    return bits;
}

double default_factor(mc_type type, size_t input) {
    static constexpr double whole[] = {3, -7, 0x1p53, 1, -0x1p53 + 1, 0, 1000003};
    static constexpr double real[] = {0.1, -1.0 / 3, 1, 2.5, 1e-3, -0.0, 7};
    size_t index = input % std::size(whole);
    return reference::is_floating(type) ? real[index] : whole[index];
}

} // namespace

const std::vector<std::pair<mc_type, mc_op>> &all_pairs() {
    static const auto pairs = [] {
        std::vector<std::pair<mc_type, mc_op>> found;
        for (int type = 0; type < MC_TYPE_COUNT; type++)
            for (int op = 0; op < MC_OP_COUNT; op++)
                if (reference::applies(static_cast<mc_type>(type), static_cast<mc_op>(op)))
                    found.emplace_back(static_cast<mc_type>(type), static_cast<mc_op>(op));
        return found;
    }();
    return pairs;
}

Column special_values(mc_type type) {
    Bits sign = all_ones(type) / 2 + 1;
    Column values = {0, 1, 2, 3, sign / 2, sign - 2, sign - 1};
    if (reference::is_floating(type)) {
        Bits one = reference::encode(type, 1);
        Bits smallest_normal = reference::encode(type, 2) - one;
        Bits infinity = reference::encode(type, INFINITY);
        values.insert(values.end(), {smallest_normal - 1, smallest_normal, one - 1, one, one + 1,
                                     infinity - 1, infinity, infinity + 1});
    }
    for (size_t i = 0, positive = values.size(); i < positive; i++)
        values.push_back(values[i] | sign);
    return values;
}

Problem::Problem(mc_type type, mc_op op, const std::vector<Column> &columns,
                 std::vector<double> factors)
    : type(type), op(op), factors(std::move(factors)) {
    size_t count = columns[0].size();
    size_t size = size_of(type);
    while (this->factors.size() < columns.size())
        this->factors.push_back(default_factor(type, this->factors.size()));
    inputs.assign(columns.size(), std::vector<char>(count * size));
    Column row(columns.size());
    for (size_t i = 0; i < count; i++) {
        for (size_t input = 0; input < columns.size(); input++) {
            row[input] = columns[input][i];
            std::memcpy(&inputs[input][i * size], &row[input], size);
        }
        answer.push_back(reference::reduce(type, op, row, this->factors));
    }
}

Problem Problem::random(mc_type type, mc_op op, int inputs, size_t count) {
    std::mt19937_64 generator((type * MC_OP_COUNT + op) * MC_MAX_RANKS_PER_HOST + inputs);
    std::uniform_real_distribution<double> like_sized(-2, 2);
    Column special = special_values(type);
    std::vector<Column> columns(inputs, Column(count));
    for (size_t i = 0; i < count; i++) {
        // By the row, or with many inputs nearly every row would hold a NaN.
        Bits kind = generator() % 4;
        for (Column &column : columns) {
            if (kind == 0)
                column[i] = special[generator() % special.size()];
            else if (kind == 1 || !reference::is_floating(type))
                column[i] = generator() & all_ones(type);
            else
                column[i] = reference::encode(type, like_sized(generator));
        }
    }
    return {type, op, columns};
}

Problem Problem::crossed(mc_type type, mc_op op, const Column &left, const Column &right) {
    std::vector<Column> columns(2);
    for (Bits value : left) {
        columns[0].insert(columns[0].end(), right.size(), value);
        columns[1].insert(columns[1].end(), right.begin(), right.end());
    }
    return {type, op, columns};
}

std::vector<char> Problem::solve(const mc_kernels &kernels) const {
    std::vector<const void *> in;
    in.reserve(inputs.size());
    for (const auto &input : inputs)
        in.push_back(input.data());
    std::vector<char> result(inputs[0].size());
    mc_reduce_args args{};
    args.in = in.data();
    args.factors = op == MC_PREMUL_SUM ? factors.data() : nullptr;
    args.inputs = static_cast<int>(in.size());
    args.count = answer.size();
    args.out = result.data();
    kernels.reduce[type][op](&args);
    return result;
}

testing::AssertionResult Problem::is_answer(const char *result, size_t count) const {
    for (size_t i = 0; i < count; i++) {
        Bits got = element(type, result, i);
        if (reference::same(type, got, answer[i]))
            continue;
        std::ostringstream text;
        text << "type " << type << ", operator " << op << ", element " << i << " of " << count
             << std::hex << ": got " << got << ", expected " << answer[i] << ", from";
        for (const auto &input : inputs)
            text << " " << element(type, input.data(), i);
        return testing::AssertionFailure() << text.str();
    }
    return testing::AssertionSuccess();
}

testing::AssertionResult Problem::is_solved_by(const mc_kernels &kernels) const {
    return is_answer(solve(kernels).data(), answer.size());
}

std::string KernelTest::name_of(const testing::TestParamInfo<rt_isa> &info) {
    if (info.param == RT_ISA_PORTABLE)
        return "portable";
    return info.param == RT_ISA_AVX2 ? "avx2" : "avx512";
}

void KernelTest::SetUp() {
    kernels_ = mc_kernels_for(GetParam());
    if (kernels_ == nullptr)
        GTEST_SKIP() << "this processor lacks " << name_of({GetParam(), 0});
}
