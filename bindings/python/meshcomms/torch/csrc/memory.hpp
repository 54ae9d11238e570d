// Tensors in shared memory, for DDP's buckets and FSDP's buffers.
#pragma once

#include "failure.hpp"

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>

#include <list>
#include <mutex>

namespace meshcomms {

// FSDP asks for the same few sizes at every step, and fresh shared pages cost more than the copy
// that they save. So freed buffers are kept, up to half as much again as was ever in use at once.
class SharedMemory final : public c10::Allocator {
public:
    c10::DataPtr allocate(size_t bytes) override {
        std::unique_ptr<Block> block =
            bytes >= MIN_BYTES ? per_process<Pool>().take(bytes) : nullptr;
        if (!block)
            return c10::GetCPUAllocator()->allocate(bytes);
        void *data = block->data;
        return {data, block.release(), release, c10::Device(c10::kCPU)};
    }

    void copy_data(void *to, const void *from, size_t bytes) const override {
        default_copy_data(to, from, bytes);
    }

    // Storages keep a pointer to it, so it is never destroyed.
    static SharedMemory *allocator() {
        static auto *instance = new SharedMemory;
        return instance;
    }

    static void trim() { per_process<Pool>().trim(); }

private:
    // Shorter data travels as fast from ordinary memory.
    static constexpr size_t MIN_BYTES = 16 * 1024;

    struct Block {
        ~Block() { mc_mem_free(data); }

        size_t bytes;
        void *data = nullptr;
        Owner owner;
    };

    class Pool {
    public:
        // Null if there is no shared memory to be had.
        std::unique_ptr<Block> take(size_t bytes) {
            std::lock_guard lock(mutex_);
            auto fits = [&](const auto &block) { return block->bytes == bytes; };
            std::unique_ptr<Block> block;
            if (auto found = std::ranges::find_if(spare_, fits); found != spare_.end()) {
                block = std::move(*found);
                spare_.erase(found);
                spare_bytes_ -= bytes;
            } else {
                size_t most = std::max(peak_bytes_, used_bytes_ + bytes);
                keep_at_most(most + most / 2 - used_bytes_ - bytes);
                block.reset(new Block{bytes});
                // The user asked for a gradient, not for memory that a forked child can change.
                if (mc_mem_alloc(bytes, &block->data) != MC_OK ||
                    mc_mem_private_on_fork(block->data) != MC_OK)
                    return nullptr;
            }
            used_bytes_ += bytes;
            peak_bytes_ = std::max(peak_bytes_, used_bytes_);
            return block;
        }

        void give_back(std::unique_ptr<Block> block) {
            std::lock_guard lock(mutex_);
            used_bytes_ -= block->bytes;
            spare_bytes_ += block->bytes;
            spare_.push_front(std::move(block));
            keep_at_most(std::max(peak_bytes_ + peak_bytes_ / 2, used_bytes_) - used_bytes_);
        }

        // Buffers that are in use now will not be kept either.
        void trim() {
            std::lock_guard lock(mutex_);
            peak_bytes_ = 0;
            keep_at_most(0);
        }

    private:
        void keep_at_most(size_t bytes) {
            for (; spare_bytes_ > bytes; spare_.pop_back())
                spare_bytes_ -= spare_.back()->bytes;
        }

        std::mutex mutex_;
        std::list<std::unique_ptr<Block>> spare_; // the latest first
        size_t used_bytes_ = 0, spare_bytes_ = 0, peak_bytes_ = 0;
    };

    // A forked child must not reuse a buffer of its parent's, whose stores would show in it.
    static void release(void *context) {
        std::unique_ptr<Block> block(static_cast<Block *>(context));
        if (!block->owner.is_inherited())
            per_process<Pool>().give_back(std::move(block));
    }
};

inline at::Tensor shared_tensor(int64_t count, at::ScalarType type) {
    return at::detail::empty_generic({count}, SharedMemory::allocator(),
                                     c10::DispatchKeySet(c10::DispatchKey::CPU), type,
                                     std::nullopt);
}

} // namespace meshcomms
