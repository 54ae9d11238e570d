// Tensors in shared memory, for DDP's buckets and FSDP's buffers.
#pragma once

#include "failure.hpp"

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>

namespace meshcomms {

class SharedMemory final : public c10::Allocator {
public:
    c10::DataPtr allocate(size_t bytes) override {
        void *data = nullptr;
        if (bytes < MIN_BYTES || mc_mem_pool_alloc(bytes, &data) != MC_OK)
            return c10::GetCPUAllocator()->allocate(bytes);
        return {data, data, release, c10::Device(c10::kCPU)};
    }

    void copy_data(void *to, const void *from, size_t bytes) const override {
        default_copy_data(to, from, bytes);
    }

    // Storages keep a pointer to it, so it is never destroyed.
    static SharedMemory *allocator() {
        static auto *instance = new SharedMemory;
        return instance;
    }

private:
    // Shorter data travels as fast from ordinary memory.
    static constexpr size_t MIN_BYTES = 16 * 1024;

    static void release(void *data) { mc_mem_pool_free(data); }
};

inline at::Tensor shared_tensor(int64_t count, at::ScalarType type) {
    return at::detail::empty_generic({count}, SharedMemory::allocator(),
                                     c10::DispatchKeySet(c10::DispatchKey::CPU), type,
                                     std::nullopt);
}

} // namespace meshcomms
