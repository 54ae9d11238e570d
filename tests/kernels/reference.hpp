// What comms.h promises of a reduction, one element at a time. It shares nothing with the kernels:
// narrow floats are decoded from their definition, and rounded by searching a table of values.
#pragma once

#include <meshcomms/comms.h>

#include <cstdint>
#include <vector>

namespace reference {

// An element's bits, in the low bytes.
using Bits = uint64_t;

size_t size_of(mc_type type);
bool is_floating(mc_type type);
bool applies(mc_type type, mc_op op);

// For floating types.
double decode(mc_type type, Bits bits);
Bits encode(mc_type type, double value);

// Equal, or both NaN.
bool same(mc_type type, Bits a, Bits b);

Bits reduce(mc_type type, mc_op op, const std::vector<Bits> &inputs,
            const std::vector<double> &factors);

} // namespace reference
