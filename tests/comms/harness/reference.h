// The arithmetic that comms.h promises, one element at a time. It shares no code with the library.
#pragma once

#include <meshcomms/comms.h>

#include <cstdint>
#include <vector>

namespace mctest {

using Bytes = std::vector<uint8_t>;

constexpr int kTypeCount = MC_FLOAT8_E5M2 + 1;
constexpr int kOpCount = MC_PREMUL_SUM + 1;

size_t width_of(mc_type type);
bool is_floating(mc_type type);
bool applies(mc_op op, mc_type type);

// An element's bits, in the low end of a word.
uint64_t load(const uint8_t *element, mc_type type);
void store(uint8_t *element, mc_type type, uint64_t bits);

// For floating types. Encoding rounds to nearest even.
double decode(uint64_t bits, mc_type type);
uint64_t encode(double value, mc_type type);

Bytes random_bytes(uint64_t seed, size_t bytes);

// Rank `rank`'s input to a reduction. Most floats are close in size, so that the order of a
// reduction shows in its rounding; at some positions all ranks hold denormals, extremes or special
// values.
Bytes operands(uint64_t seed, int rank, size_t count, mc_type type);

// `inputs`, `factors` and `hosts`, numbered as by mc_host_of, are in rank order.
Bytes reduce(const std::vector<Bytes> &inputs, const std::vector<double> &factors,
             const std::vector<int> &hosts, mc_type type, mc_op op);

} // namespace mctest
