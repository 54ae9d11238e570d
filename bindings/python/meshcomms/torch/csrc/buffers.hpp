// Tensors as the library's buffers. A contiguous tensor is used in place. Any other goes
// through a contiguous copy, so elements pair up by index whatever strides each rank has.
#pragma once

#include "elements.hpp"
#include "memory.hpp"
#include "pin.hpp"

#include <ATen/ATen.h>
#include <ATen/MemoryOverlap.h>
#include <c10/core/CPUAllocator.h>

#include <bit>
#include <cstring>

namespace meshcomms {

using Tensors = std::vector<at::Tensor>;
using Storages = c10::SmallVector<c10::Storage, 2>;

// Keeps what we do with tensors from autograd, and works on inference tensors from any thread.
using BelowAutograd = at::AutoDispatchBelowADInplaceOrView;

inline void require_dense(const at::Tensor &tensor) {
    require(tensor.defined(), "a tensor is undefined");
    if (!tensor.is_cpu() && !tensor.is_cuda())
        throw ArgumentError(MC_NOT_SUPPORTED, "a tensor is on ", tensor.device(),
                            ", not on the CPU or a CUDA device");
    if (tensor.layout() != at::kStrided || tensor.is_nested() || tensor.is_quantized())
        throw ArgumentError(MC_NOT_SUPPORTED, "a tensor is sparse, nested or quantized");
    require(tensor.numel() == 0 || tensor.storage().data(), "a tensor's storage has been freed");
}

// A list of tensors, as the buffer of a variable-count call.
struct Blocks {
    char *base = nullptr;
    std::vector<size_t> counts, displs;
};

// The memory of one call, kept alive until it has finished. Tensors must be dense. On a
// device, the call's stream must be the current one whenever copies are made.
class Buffers {
public:
    void use_device(c10::Device device) { device_ = device; }

    // Its copies then lie in the library's memory, which RDMA reaches in place.
    void cross_hosts() { crosses_hosts_ = true; }

    // With `must_copy`, no input overlaps an output, and no output another.
    void begin_attempt(bool must_copy) {
        must_copy_ = must_copy;
        if (must_copy)
            copies_back_.resize(earlier_copies_);
        earlier_copies_ = copies_back_.size();
    }

    const void *read(const at::Tensor &tensor) {
        if (is_plain(tensor) && !must_copy_)
            return hold(tensor).const_data_ptr();
        return copy_in(tensor, scratch(tensor.nbytes()));
    }

    void *write(const at::Tensor &tensor) {
        if (is_plain(tensor))
            return hold_output(tensor);
        return copy_back_later(tensor, scratch(tensor.nbytes()));
    }

    void *update(const at::Tensor &tensor) {
        void *data = write(tensor);
        return is_plain(tensor) ? data : copy_in(tensor, static_cast<char *>(data));
    }

    Blocks read(const Tensors &tensors) { return blocks(tensors, false); }
    Blocks write(const Tensors &tensors) { return blocks(tensors, true); }

    // `from` is contiguous, and has the shape of `to`.
    void copy_back_later(const at::Tensor &to, const at::Tensor &from) {
        copy_back_later(to, static_cast<char *>(hold(from).mutable_data_ptr()));
    }

    // Whether an output is no longer where the call writes it.
    bool has_lost_an_output() const {
        return std::ranges::any_of(outputs_, [](const auto &output) {
            return output.first.const_data_ptr() != output.second;
        });
    }

    bool must_copy_back() const { return !copies_back_.empty(); }

    void copy_back() {
        for (const auto &[from, tensor, place, bytes] : copies_back_) {
            if (place) {
                std::memcpy(place, from, bytes);
            } else {
                BelowAutograd guard;
                tensor.copy_(shaped_like(tensor, from));
            }
        }
        copies_back_.clear();
    }

    // For a call on a device. All else is released, since stream order protects it.
    Storages take_storages() {
        Storages used;
        for (const StoragePin &pin : held_)
            used.push_back(pin.storage());
        release();
        return used;
    }

    void release() {
        held_.clear();
        outputs_.clear();
        scratch_.clear();
        device_scratch_.clear();
        copies_back_.clear();
    }

private:
    // Into `tensor`, or else to `place`.
    struct Copy {
        char *from;
        at::Tensor tensor;
        void *place = nullptr;
        size_t bytes = 0;
    };

    // Below this, a list is packed: the library takes blocks that lie far apart for a long buffer,
    // and would write them past the caches.
    static constexpr size_t MIN_UNPACKED_BYTES = 64 * 1024;

    static constexpr size_t MIN_POOLED_BYTES = 64 * 1024;

    static bool is_plain(const at::Tensor &tensor) {
        return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
    }

    static at::Tensor shaped_like(const at::Tensor &tensor, char *data) {
        return at::for_blob(data, tensor.sizes())
            .options(tensor.options())
            .target_device(tensor.device())
            .make_tensor();
    }

    // The storage, not the tensor: the program may point that elsewhere meanwhile.
    const at::Tensor &hold(const at::Tensor &tensor) {
        require(device_.is_cpu() ? tensor.is_cpu() : tensor.device() == device_,
                "the tensors must be on one device, not on ", device_, " and ", tensor.device());
        held_.emplace_back(tensor.storage());
        return tensor;
    }

    void *hold_output(const at::Tensor &tensor) {
        void *data = hold(tensor).mutable_data_ptr();
        if (tensor.is_cpu() && data)
            outputs_.emplace_back(tensor, data);
        return data;
    }

    // A view with the tensor's current layout, which later changes to the tensor do not affect.
    static at::Tensor snapshot_view(const at::Tensor &tensor, void *data) {
        at::Tensor view = at::for_blob(data, tensor.sizes())
                              .strides(tensor.strides())
                              .options(tensor.options())
                              .make_tensor();
        view._set_conj(tensor.is_conj());
        view._set_neg(tensor.is_neg());
        return view;
    }

    char *scratch(size_t bytes) {
        if (!device_.is_cpu()) {
            auto options = at::device(device_).dtype(at::kByte);
            device_scratch_.push_back(at::empty({static_cast<int64_t>(bytes)}, options));
            return static_cast<char *>(device_scratch_.back().mutable_data_ptr());
        }
        if (crosses_hosts_ && bytes >= MIN_POOLED_BYTES) {
            // The pool reuses only equal sizes, so they come in steps of an eighth.
            const size_t step = std::bit_floor(bytes) / 8;
            scratch_.push_back(
                SharedMemory::allocator()->allocate((bytes + step - 1) / step * step));
        } else {
            scratch_.push_back(c10::GetCPUAllocator()->allocate(bytes));
        }
        return static_cast<char *>(scratch_.back().get());
    }

    char *copy_in(const at::Tensor &tensor, char *data) {
        if (hold(tensor).numel() == 0)
            return data;
        if (is_plain(tensor) && tensor.is_cpu()) {
            std::memcpy(data, tensor.const_data_ptr(), tensor.nbytes());
        } else {
            BelowAutograd guard;
            shaped_like(tensor, data).copy_(tensor);
        }
        return data;
    }

    char *copy_back_later(const at::Tensor &tensor, char *data) {
        require(at::has_internal_overlap(tensor) != at::MemOverlap::Yes,
                "elements of an output share memory, as after expand(); clone it first");
        if (void *place = hold_output(tensor))
            copies_back_.push_back(
                is_plain(tensor) && tensor.is_cpu()
                    ? Copy{data, {}, place, tensor.nbytes()}
                    : Copy{data, tensor.is_cpu() ? snapshot_view(tensor, place) : tensor});
        return data;
    }

    // Tensors of one type are a whole number of elements apart, unless made from raw bytes.
    static bool is_addressable(const at::Tensor &tensor) {
        auto address = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
        return is_plain(tensor) && address % mc_type_size(type_of(tensor)) == 0;
    }

    Blocks blocks(const Tensors &tensors, bool written) {
        Blocks blocks;
        size_t bytes = 0;
        bool in_place = !must_copy_;
        for (const at::Tensor &tensor : tensors) {
            blocks.counts.push_back(count_of(tensor));
            bytes += tensor.nbytes();
            in_place = in_place && is_addressable(tensor);
        }
        in_place = in_place && (bytes >= MIN_UNPACKED_BYTES || !device_.is_cpu());

        std::vector<uintptr_t> addresses;
        uintptr_t lowest = UINTPTR_MAX;
        char *packed = in_place ? nullptr : scratch(bytes);
        for (const at::Tensor &tensor : tensors) {
            const void *data = packed;
            if (in_place)
                data = written ? write(tensor) : read(tensor);
            else
                packed = (written ? copy_back_later(tensor, packed) : copy_in(tensor, packed)) +
                         tensor.nbytes();
            addresses.push_back(reinterpret_cast<uintptr_t>(data));
            if (tensor.numel() > 0)
                lowest = std::min(lowest, addresses.back());
        }
        blocks.base = bytes ? reinterpret_cast<char *>(lowest) : nullptr;
        for (size_t i = 0; i < tensors.size(); i++)
            blocks.displs.push_back(
                blocks.counts[i] ? (addresses[i] - lowest) / mc_type_size(type_of(tensors[i])) : 0);
        return blocks;
    }

    c10::Device device_ = c10::kCPU;
    c10::SmallVector<StoragePin, 2> held_;
    c10::SmallVector<std::pair<at::Tensor, const void *>, 1> outputs_;
    std::vector<c10::DataPtr> scratch_;
    Tensors device_scratch_;
    std::vector<Copy> copies_back_;
    size_t earlier_copies_ = 0;
    bool must_copy_ = false, crosses_hosts_ = false;
};

} // namespace meshcomms
