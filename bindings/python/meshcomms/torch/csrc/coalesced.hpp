// Several collectives as one call. As with Gloo, all inputs are read before any output is written,
// and outputs are written in their order. That costs copies only where the collectives share
// memory.
#pragma once

#include "operation.hpp"

namespace meshcomms::calls {

struct Extent {
    uintptr_t start, end;
    size_t collective;
    bool is_written;
};

// A tensor that is not dense has none, and is left for its collective to refuse.
inline void add_extents(std::vector<Extent> &extents, const Tensors &tensors, size_t collectives,
                        bool are_written) {
    for (size_t i = 0; i < tensors.size(); i++) {
        const at::Tensor &tensor = tensors[i];
        if (!tensor.defined() || tensor.layout() != at::kStrided || tensor.is_nested() ||
            tensor.numel() == 0 || !tensor.storage().data())
            continue;
        int64_t elements = 1;
        for (int64_t axis = 0; axis < tensor.dim(); axis++)
            elements += (tensor.size(axis) - 1) * tensor.stride(axis);
        auto start = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
        extents.push_back(
            {start, start + elements * tensor.itemsize(), i % collectives, are_written});
    }
}

// Whether one collective writes where another reads or writes.
inline bool interfere(const Tensors &outputs, const Tensors &inputs) {
    std::vector<Extent> extents;
    add_extents(extents, outputs, inputs.size(), true);
    add_extents(extents, inputs, inputs.size(), false);
    std::ranges::sort(extents, {}, &Extent::start);
    for (auto one = extents.begin(); one != extents.end(); ++one)
        for (auto other = one + 1; other != extents.end() && other->start < one->end; ++other)
            if (one->collective != other->collective && (one->is_written || other->is_written))
                return true;
    return false;
}

inline at::Tensor block_of(const at::Tensor &whole, int64_t rank, int64_t ranks) {
    if (ranks == 1)
        return whole;
    return whole.slice(0, whole.size(0) * rank / ranks, whole.size(0) * (rank + 1) / ranks);
}

// There is a collective for each input, and output k belongs to number k modulo their count.
// `make_all` makes them, into the outputs that it is given, which start with the real ones' values.
// Outputs that hold a block for each of several `ranks` are written rank by rank.
inline void coalesce(Operation &op, const Tensors &outputs, const Tensors &inputs,
                     c10::function_ref<void(const Tensors &)> make_all, int64_t ranks = 1) {
    if (inputs.size() < 2 || !interfere(outputs, inputs))
        return make_all(outputs);
    Tensors copies;
    for (const at::Tensor &output : outputs) {
        require_dense(output);
        BelowAutograd guard;
        copies.push_back(at::empty(output.sizes(), output.options()).copy_(output));
    }
    make_all(copies);
    BelowAutograd guard;
    for (int64_t rank = 0; rank < ranks; rank++)
        for (size_t k = 0; k < outputs.size(); k++)
            op.deliver(block_of(outputs[k], rank, ranks), block_of(copies[k], rank, ranks));
    op.results = outputs;
}

} // namespace meshcomms::calls
