// All-reduce of sparse tensors: every rank gathers all entries, and sums them in rank order.
#pragma once

#include "calls.hpp"

namespace meshcomms::calls {

// Ranks must agree on all of this, and it is no part of the library's calls.
inline int64_t sparse_fingerprint(const at::Tensor &tensor) {
    return static_cast<int64_t>(c10::get_hash(tensor.sizes(), tensor.sparse_dim()));
}

// `headers` has a row for each rank: its number of entries, and its fingerprint.
inline void require_same_shape(const Operation &op, const at::Tensor &tensor,
                               const at::TensorAccessor<int64_t, 2> &headers) {
    const Communicator &group = *op.communicator;
    std::map<int64_t, int> votes;
    for (int rank = 0; rank < group.size; rank++)
        votes[headers[rank][1]]++;
    if (votes.size() == 1)
        return;
    int64_t usual = headers[0][1];
    for (int rank = 0; rank < group.size; rank++)
        usual = votes[headers[rank][1]] > votes[usual] ? headers[rank][1] : usual;
    std::vector<int> minority;
    for (int rank = 0; rank < group.size; rank++)
        if (headers[rank][1] != usual)
            minority.push_back(rank);
    throw Failure(MC_MISMATCH,
                  c10::str("sparse all_reduce on \"", group.name, "\": the shape at rank ",
                           c10::Join(", rank ", minority), " differs from the others' (rank ",
                           group.rank, " has ", tensor.sizes(), ", with ", tensor.sparse_dim(),
                           " sparse dimensions)"),
                  minority);
}

// Gathers each rank's `rows`, one after another.
inline at::Tensor gather_rows(Operation &op, const at::Tensor &rows,
                              const std::vector<int64_t> &counts) {
    std::vector<int64_t> shape = rows.sizes().vec();
    shape[0] = std::accumulate(counts.begin(), counts.end(), int64_t{0});
    at::Tensor all = at::empty(shape, rows.options());
    all_gather(op, all.split_with_sizes(counts), rows);
    return all;
}

// It blocks until every rank has told its number of entries: no later collective may come between
// that and the entries themselves.
inline void sparse_all_reduce(Operation &op, const at::Tensor &tensor,
                              const c10d::ReduceOp &reduce_op) {
    if (reduce_op.op_ != c10d::ReduceOp::SUM || !tensor.is_cpu())
        throw ArgumentError(MC_NOT_SUPPORTED,
                            "sparse tensors can only be summed, and only on the CPU");
    BelowAutograd guard;
    at::Tensor own = tensor.coalesce();
    at::Tensor headers = at::empty({op.communicator->size, 2}, at::kLong);
    all_gather_single(op, headers, at::tensor({own._nnz(), sparse_fingerprint(own)}, at::kLong));
    op.await_calls();
    auto table = headers.accessor<int64_t, 2>();
    require_same_shape(op, own, table);

    std::vector<int64_t> counts(op.communicator->size);
    for (size_t rank = 0; rank < counts.size(); rank++)
        counts[rank] = table[rank][0];
    at::Tensor indices = gather_rows(op, own._indices().t(), counts);
    at::Tensor values = gather_rows(op, own._values(), counts);
    op.results = {tensor};
    op.then([tensor, indices, values] {
        BelowAutograd guard;
        at::Tensor entries =
            at::_sparse_coo_tensor_unsafe(indices.t(), values, tensor.sizes(), tensor.options());
        tensor.copy_(entries.coalesce());
    });
}

} // namespace meshcomms::calls
