#include "reference.h"

#include "random.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace mctest {
namespace {

struct Format {
    int exponent_bits;
    int mantissa_bits;
    bool has_infinity;

    int bias() const { return (1 << (exponent_bits - 1)) - 1; }
    uint64_t sign() const { return uint64_t{1} << (exponent_bits + mantissa_bits); }
    uint64_t unit() const { return uint64_t{1} << mantissa_bits; }
    uint64_t nan() const { return sign() - 1; }
    uint64_t largest() const { return has_infinity ? sign() - unit() - 1 : nan() - 1; }
    uint64_t overflow() const { return has_infinity ? largest() + 1 : largest(); }
};

struct Type {
    size_t width;
    bool is_signed_integer = false;
    Format format{}; // of a float
};

// In the order of mc_type. It repeats the library's table on purpose, to check it.
constexpr Type kTypes[] = {
    {1},                        // bool
    {1, true},                  // int8
    {1},                        // uint8
    {2, true},                  // int16
    {2},                        // uint16
    {4, true},                  // int32
    {4},                        // uint32
    {8, true},                  // int64
    {8},                        // uint64
    {2, false, {5, 10, true}},  // float16
    {2, false, {8, 7, true}},   // bfloat16
    {4, false, {8, 23, true}},  // float32
    {8, false, {11, 52, true}}, // float64
    {1, false, {4, 3, false}},  // float8_e4m3
    {1, false, {5, 2, true}},   // float8_e5m2
};
static_assert(std::size(kTypes) == kTypeCount);

Format format_of(mc_type type) {
    return kTypes[is_floating(type) ? type : MC_FLOAT64].format;
}

bool is_signed(mc_type type) {
    return kTypes[type].is_signed_integer;
}

uint64_t float_operand(Random &random, uint64_t flavour, const Format &format) {
    const uint64_t bits = random.next();
    const uint64_t sign = bits & format.sign();
    const uint64_t mantissa = bits & (format.unit() - 1);
    const uint64_t special[] = {0, 1, format.largest(), format.overflow(), format.nan()};
    switch (flavour) {
    case 0:
        return bits;
    case 1:
        return sign | mantissa;
    case 2:
        return sign;
    case 3:
        return sign | (format.largest() - random.below(format.unit()));
    case 4:
        return sign | special[random.below(5)];
    default:
        return sign | (format.bias() - 3 + random.below(7)) * format.unit() | mantissa;
    }
}

// Uniform bits alone would drive every product and every `and` to zero, and every `or` to ones.
uint64_t integer_operand(Random &random, uint64_t flavour, mc_type type) {
    const uint64_t bits = random.next();
    const uint64_t one_bit = uint64_t{1} << random.below(8 * width_of(type));
    if (type == MC_BOOL)
        return random.below(15) < flavour ? 1 + bits % 255 : 0;
    switch (flavour % 8) {
    case 0:
        return one_bit;
    case 1:
        return ~one_bit;
    case 2:
        return bits % 7 - 3;
    case 3:
        return bits | 1;
    default:
        return bits;
    }
}

uint64_t reduce_bools(const std::vector<uint64_t> &column, mc_op op) {
    const size_t falses = std::count(column.begin(), column.end(), 0);
    if (op == MC_XOR)
        return (column.size() - falses) % 2;
    if (op == MC_PROD || op == MC_MIN || op == MC_AND)
        return falses == 0;
    return falses < column.size();
}

uint64_t reduce_integers(const std::vector<uint64_t> &column, const std::vector<double> &factors,
                         mc_type type, mc_op op) {
    const __int128 range = static_cast<__int128>(1) << (8 * width_of(type));
    __int128 result = 0;
    for (size_t rank = 0; rank < column.size(); rank++) {
        __int128 x = column[rank];
        if (is_signed(type) && x >= range / 2)
            x -= range;
        if (op == MC_PREMUL_SUM)
            x *= static_cast<int64_t>(factors[rank]);
        if (rank == 0)
            result = x;
        else if (op == MC_PROD)
            result = static_cast<uint64_t>(static_cast<uint64_t>(result) * column[rank]);
        else if (op == MC_MIN)
            result = std::min(result, x);
        else if (op == MC_MAX)
            result = std::max(result, x);
        else if (op == MC_AND)
            result &= x;
        else if (op == MC_OR)
            result |= x;
        else if (op == MC_XOR)
            result ^= x;
        else
            result += x;
    }
    if (op == MC_AVG)
        result /= static_cast<__int128>(column.size());
    return static_cast<uint64_t>(result);
}

template <class Real>
Real combine(Real a, Real b, mc_op op) {
    const auto less = [](Real x, Real y) {
        return x < y || (x == y && std::signbit(x) && !std::signbit(y));
    };
    if (std::isnan(b))
        return b;
    if (op == MC_MIN)
        return less(b, a) ? b : a;
    if (op == MC_MAX)
        return less(a, b) ? b : a;
    return op == MC_PROD ? a * b : a + b;
}

// Of all the types, only the floating ones show the order of a reduction.
template <class Real>
uint64_t reduce_floats(const std::vector<uint64_t> &column, const std::vector<double> &factors,
                       const std::vector<int> &hosts, mc_type type, mc_op op) {
    const auto rounded = [&](Real x) {
        const bool stays_wide = op == MC_AVG || op == MC_PREMUL_SUM || width_of(type) >= sizeof x;
        return stays_wide ? x : static_cast<Real>(decode(encode(x, type), type));
    };
    std::vector<Real> values;
    values.reserve(column.size());
    for (size_t rank = 0; rank < column.size(); rank++) {
        Real x = static_cast<Real>(decode(column[rank], type));
        if (op == MC_PREMUL_SUM)
            x *= static_cast<Real>(factors[rank]);
        if (static_cast<size_t>(hosts[rank]) == values.size())
            values.push_back(x);
        else
            values[hosts[rank]] = combine(values[hosts[rank]], x, op);
    }
    // Each level pairs values from the left until the next lower power of two of them is left.
    while (values.size() > 1) {
        size_t left = 1;
        while (2 * left < values.size())
            left *= 2;
        for (size_t i = 0; values.size() > left; i++) {
            values[i] = combine(rounded(values[i]), rounded(values[i + 1]), op);
            values.erase(values.begin() + i + 1);
        }
    }
    return encode(op == MC_AVG ? values[0] / static_cast<Real>(column.size()) : values[0], type);
}

} // namespace

size_t width_of(mc_type type) {
    return kTypes[type].width;
}

bool is_floating(mc_type type) {
    return kTypes[type].format.mantissa_bits > 0;
}

bool applies(mc_op op, mc_type type) {
    if (op == MC_AVG || op == MC_PREMUL_SUM)
        return type != MC_BOOL;
    return op < MC_AND || !is_floating(type);
}

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "load and store copy a word's low bytes");

uint64_t load(const uint8_t *element, mc_type type) {
    uint64_t bits = 0;
    memcpy(&bits, element, width_of(type));
    return bits;
}

void store(uint8_t *element, mc_type type, uint64_t bits) {
    memcpy(element, &bits, width_of(type));
}

double decode(uint64_t bits, mc_type type) {
    const Format format = format_of(type);
    const uint64_t magnitude = bits & (format.sign() - 1);
    const int exponent = static_cast<int>(magnitude >> format.mantissa_bits);
    const uint64_t significand = (magnitude & (format.unit() - 1)) + (exponent ? format.unit() : 0);
    double value = NAN;
    if (magnitude <= format.largest())
        value = std::ldexp(static_cast<double>(significand),
                           std::max(exponent, 1) - format.bias() - format.mantissa_bits);
    else if (magnitude == format.overflow())
        value = INFINITY;
    return bits & format.sign() ? -value : value;
}

uint64_t encode(double value, mc_type type) {
    const Format format = format_of(type);
    const uint64_t sign = std::signbit(value) ? format.sign() : 0;
    if (std::isnan(value))
        return format.nan();
    if (std::isinf(value))
        return sign | format.overflow();
    const int lowest = 1 - format.bias();
    const int exponent = value == 0 ? lowest : std::max(std::ilogb(value), lowest);
    const double significand =
        std::nearbyint(std::ldexp(std::fabs(value), format.mantissa_bits - exponent));
    // The significand's leading one, and any carry out of it, add to the exponent field.
    const uint64_t magnitude =
        (exponent - lowest) * format.unit() + static_cast<uint64_t>(significand);
    return sign | std::min(magnitude, format.overflow());
}

Bytes random_bytes(uint64_t seed, size_t bytes) {
    Random random(seed);
    Bytes result(bytes + 7);
    for (size_t at = 0; at < bytes; at += 8)
        store(&result[at], MC_UINT64, random.next());
    result.resize(bytes);
    return result;
}

Bytes operands(uint64_t seed, int rank, size_t count, mc_type type) {
    Random flavours(seed);
    Random random(derive(seed, rank));
    Bytes result(count * width_of(type));
    for (size_t at = 0; at < result.size(); at += width_of(type)) {
        const uint64_t flavour = flavours.below(16);
        store(&result[at], type,
              is_floating(type) ? float_operand(random, flavour, format_of(type))
                                : integer_operand(random, flavour, type));
    }
    return result;
}

Bytes reduce(const std::vector<Bytes> &inputs, const std::vector<double> &factors,
             const std::vector<int> &hosts, mc_type type, mc_op op) {
    Bytes result(inputs[0].size());
    std::vector<uint64_t> column(inputs.size());
    for (size_t at = 0; at < result.size(); at += width_of(type)) {
        for (size_t rank = 0; rank < inputs.size(); rank++)
            column[rank] = load(&inputs[rank][at], type);
        store(&result[at], type,
              type == MC_BOOL      ? reduce_bools(column, op)
              : !is_floating(type) ? reduce_integers(column, factors, type, op)
              : type == MC_FLOAT64 ? reduce_floats<double>(column, factors, hosts, type, op)
                                   : reduce_floats<float>(column, factors, hosts, type, op));
    }
    return result;
}

} // namespace mctest
