#include "reference.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace reference {
namespace {

template <typename To, typename From>
To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

class NarrowFloat {
public:
    NarrowFloat(int exponent_bits, int mantissa_bits, bool has_infinity)
        : sign_(Bits{1} << (exponent_bits + mantissa_bits)), has_infinity_(has_infinity) {
        int bias = (1 << (exponent_bits - 1)) - 1;
        int steps = 1 << mantissa_bits;
        int last = static_cast<int>(sign_) - (has_infinity ? steps : 2);
        for (int code = 0; code <= last; code++) {
            int exponent = code / steps;
            int significand = code % steps + (exponent > 0 ? steps : 0);
            values_.push_back(
                std::ldexp(significand, std::max(exponent, 1) - bias - mantissa_bits));
        }
    }

    double decode(Bits bits) const {
        Bits code = bits & (sign_ - 1);
        double magnitude = code < values_.size() ? values_[code] : NAN;
        if (has_infinity_ && code == values_.size() - 1)
            magnitude = INFINITY;
        return (bits & sign_) != 0 ? -magnitude : magnitude;
    }

    Bits encode(double value) const {
        if (std::isnan(value))
            return sign_ - 1;
        double magnitude = std::min(std::fabs(value), values_.back());
        Bits code = std::lower_bound(values_.begin(), values_.end(), magnitude) - values_.begin();
        if (code > 0) {
            double middle = (values_[code - 1] + values_[code]) / 2;
            if (magnitude < middle || (magnitude == middle && code % 2 == 1))
                code--;
        }
        return code | (std::signbit(value) ? sign_ : 0);
    }

private:
    Bits sign_;
    bool has_infinity_;
    std::vector<double> values_; // by code; infinity stands where the next value would be
};

const NarrowFloat &narrow_float(mc_type type) {
    static const NarrowFloat float16(5, 10, true);
    static const NarrowFloat bfloat16(8, 7, true);
    static const NarrowFloat e4m3(4, 3, false);
    static const NarrowFloat e5m2(5, 2, true);
    if (size_of(type) == 2)
        return type == MC_FLOAT16 ? float16 : bfloat16;
    return type == MC_FLOAT8_E4M3 ? e4m3 : e5m2;
}

template <typename Float>
Float extreme(mc_op op, Float a, Float b) {
    if (std::isnan(a) || std::isnan(b))
        return NAN;
    bool a_is_less = a == b ? std::signbit(a) : a < b;
    return a_is_less == (op == MC_MIN) ? a : b;
}

template <typename Float>
Bits fold_floats(mc_type type, mc_op op, const std::vector<Bits> &inputs,
                 const std::vector<double> &factors) {
    Float result = 0;
    for (size_t i = 0; i < inputs.size(); i++) {
        auto term = static_cast<Float>(decode(type, inputs[i]));
        if (op == MC_PREMUL_SUM)
            term *= static_cast<Float>(factors[i]);
        if (i == 0)
            result = term;
        else if (op == MC_MIN || op == MC_MAX)
            result = extreme(op, result, term);
        else
            result = op == MC_PROD ? result * term : result + term;
    }
    return encode(type, op == MC_AVG ? result / static_cast<Float>(inputs.size()) : result);
}

__int128 integer_value(mc_type type, Bits bits) {
    bool is_signed = type == MC_INT8 || type == MC_INT16 || type == MC_INT32 || type == MC_INT64;
    __int128 range = __int128{1} << (8 * size_of(type));
    return is_signed && bits >= range / 2 ? bits - range : bits;
}

__int128 combine_integers(mc_op op, __int128 a, __int128 b) {
    switch (op) {
    case MC_PROD:
        return Bits{static_cast<Bits>(a) * static_cast<Bits>(b)};
    case MC_MIN:
        return std::min(a, b);
    case MC_MAX:
        return std::max(a, b);
    case MC_AND:
        return a & b;
    case MC_OR:
        return a | b;
    case MC_XOR:
        return a ^ b;
    default:
        return a + b;
    }
}

Bits fold_integers(mc_type type, mc_op op, const std::vector<Bits> &inputs,
                   const std::vector<double> &factors) {
    __int128 result = 0;
    for (size_t i = 0; i < inputs.size(); i++) {
        __int128 term = type == MC_BOOL ? inputs[i] != 0 : integer_value(type, inputs[i]);
        if (op == MC_PREMUL_SUM)
            term *= static_cast<int64_t>(factors[i]);
        result = i == 0 ? term : combine_integers(op, result, term);
    }
    if (type == MC_BOOL)
        return result != 0;
    if (op == MC_AVG)
        result /= static_cast<int>(inputs.size());
    return static_cast<Bits>(result) & (~Bits{0} >> (64 - 8 * size_of(type)));
}

} // namespace

size_t size_of(mc_type type) {
    static constexpr size_t sizes[] = {1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 1, 1};
    return sizes[type];
}

bool is_floating(mc_type type) {
    return type >= MC_FLOAT16;
}

bool applies(mc_type type, mc_op op) {
    if (op == MC_AVG || op == MC_PREMUL_SUM)
        return type != MC_BOOL;
    return !is_floating(type) || (op != MC_AND && op != MC_OR && op != MC_XOR);
}

double decode(mc_type type, Bits bits) {
    if (type == MC_FLOAT64)
        return bit_cast<double>(bits);
    if (type == MC_FLOAT32)
        return bit_cast<float>(static_cast<uint32_t>(bits));
    return narrow_float(type).decode(bits);
}

Bits encode(mc_type type, double value) {
    if (type == MC_FLOAT64)
        return bit_cast<Bits>(value);
    if (type == MC_FLOAT32)
        return bit_cast<uint32_t>(static_cast<float>(value));
    return narrow_float(type).encode(value);
}

bool same(mc_type type, Bits a, Bits b) {
    return a == b ||
           (is_floating(type) && std::isnan(decode(type, a)) && std::isnan(decode(type, b)));
}

Bits reduce(mc_type type, mc_op op, const std::vector<Bits> &inputs,
            const std::vector<double> &factors) {
    if (type == MC_FLOAT64)
        return fold_floats<double>(type, op, inputs, factors);
    if (is_floating(type))
        return fold_floats<float>(type, op, inputs, factors);
    return fold_integers(type, op, inputs, factors);
}

} // namespace reference
