// Torch's types and operators in the library's terms.
#pragma once

#include "failure.hpp"

#include <torch/csrc/Dtype.h>
#include <torch/csrc/distributed/c10d/Types.hpp>

#include <array>
#include <optional>

namespace meshcomms {

// Indexed by ScalarType.
inline std::array<std::optional<mc_type>, c10::NumScalarTypes> mc_types;

// Fills that from the extension's table, by name. The caller holds the GIL.
inline void load_types() {
    const auto torch = pybind11::module_::import("torch");
    const pybind11::dict types = pybind11::module_::import("meshcomms._native").attr("MC_TYPES");
    for (auto [name, type] : types) {
        const pybind11::object dtype = pybind11::getattr(torch, name, pybind11::none());
        if (THPDtype_Check(dtype.ptr()))
            mc_types.at(size_t(reinterpret_cast<THPDtype *>(dtype.ptr())->scalar_type)) =
                mc_type(type.cast<int>());
    }
}

inline std::optional<mc_type> matching_type(at::ScalarType type) {
    return mc_types[size_t(c10::toRealValueType(type))];
}

// A complex number travels as two real ones, and a type that the library lacks as bytes.
inline mc_type type_of(const at::Tensor &tensor) {
    return matching_type(tensor.scalar_type()).value_or(MC_UINT8);
}

inline size_t count_of(const at::Tensor &tensor) {
    return tensor.nbytes() / mc_type_size(type_of(tensor));
}

struct Reduction {
    mc_op op;
    double factor = 1; // of MC_PREMUL_SUM
};

inline double premul_factor(const c10d::ReduceOp &op) {
    const auto *given = static_cast<const c10d::NCCLPreMulSumSupplement *>(op.supplement_.get());
    require(given != nullptr, "PREMUL_SUM has no factor");
    return given->tensor_factor.defined() ? given->tensor_factor.item<double>()
                                          : given->double_factor;
}

inline Reduction matching_reduction(const c10d::ReduceOp &op) {
    switch (op.op_) {
    // clang-format off
    case c10d::ReduceOp::SUM: return {MC_SUM};
    case c10d::ReduceOp::AVG: return {MC_AVG};
    case c10d::ReduceOp::PRODUCT: return {MC_PROD};
    case c10d::ReduceOp::MIN: return {MC_MIN};
    case c10d::ReduceOp::MAX: return {MC_MAX};
    case c10d::ReduceOp::BAND: return {MC_AND};
    case c10d::ReduceOp::BOR: return {MC_OR};
    case c10d::ReduceOp::BXOR: return {MC_XOR};
    case c10d::ReduceOp::PREMUL_SUM: return {MC_PREMUL_SUM, premul_factor(op)};
    // clang-format on
    default:
        throw ArgumentError(MC_INVALID_ARGUMENT, static_cast<int>(op.op_), " is not a ReduceOp");
    }
}

inline Reduction reduction_of(const c10d::ReduceOp &op, const at::Tensor &tensor) {
    Reduction reduction = matching_reduction(op);
    if (!matching_type(tensor.scalar_type()))
        throw ArgumentError(MC_NOT_SUPPORTED, tensor.scalar_type(),
                            " can be moved, but not reduced");
    bool is_linear =
        reduction.op == MC_SUM || reduction.op == MC_AVG || reduction.op == MC_PREMUL_SUM;
    require(is_linear || !tensor.is_complex(),
            "complex tensors can be reduced only with SUM, AVG or PREMUL_SUM");
    return reduction;
}

} // namespace meshcomms
