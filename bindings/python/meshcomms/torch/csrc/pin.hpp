// Keeps a storage's memory alive under a call. A reference to the storage is not enough, since
// resize_ and share_memory_ give it other memory, and free what it had.
#pragma once

#include "workers.hpp"

#include <c10/core/Storage.h>
#include <libshm.h>

namespace meshcomms {

class StoragePin {
public:
    explicit StoragePin(c10::Storage storage) : storage_(std::move(storage)) {
        if (storage_.device_type() != c10::kCPU)
            return;
        c10::DataPtr &pointer = storage_.mutable_data_ptr();
        std::lock_guard lock(per_process<Lock>().mutex);
        if (pointer.get_deleter() != release && pointer && !is_shared(pointer)) {
            auto *allocation = new Allocation{std::move(pointer)};
            pointer = {allocation->memory.get(), allocation, release, allocation->memory.device()};
        }
        if ((allocation_ = pointer.cast_context<Allocation>(release)))
            allocation_->references++;
    }
    StoragePin(StoragePin &&other) noexcept
        : storage_(std::move(other.storage_)),
          allocation_(std::exchange(other.allocation_, nullptr)) {}
    StoragePin &operator=(StoragePin &&other) noexcept {
        std::swap(storage_, other.storage_);
        std::swap(allocation_, other.allocation_);
        return *this;
    }

    // The storage gets its own pointer back, except on a worker, which could race with resize_.
    ~StoragePin() {
        if (!allocation_)
            return;
        if (!Workers::is_this_thread()) {
            std::lock_guard lock(per_process<Lock>().mutex);
            c10::DataPtr &pointer = storage_.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks();
            if (pointer.get_context() == allocation_ && allocation_->references == 2)
                pointer = std::move(allocation_->memory);
        }
        release(allocation_);
    }

    const c10::Storage &storage() const { return storage_; }

private:
    // Held by the storage, for as long as it has this memory, and by each pin.
    struct Allocation {
        c10::DataPtr memory;
        std::atomic<int> references{1};
    };

    struct Lock {
        std::mutex mutex;
    };

    static void release(void *context) {
        auto *allocation = static_cast<Allocation *>(context);
        if (--allocation->references == 0)
            delete allocation;
    }

    // Shared memory never moves, and torch identifies it by its deleter, so it must not be wrapped.
    static bool is_shared(const c10::DataPtr &pointer) {
        return at::MapAllocator::fromDataPtr(pointer) ||
               THManagedMapAllocator::fromDataPtr(pointer);
    }

    c10::Storage storage_;
    Allocation *allocation_ = nullptr;
};

} // namespace meshcomms
