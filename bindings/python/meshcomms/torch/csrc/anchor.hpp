// Keeps a storage's memory alive under a call. A reference to the storage is not enough, since
// resize_ and share_memory_ give it other memory, and free what it had.
#pragma once

#include "workers.hpp"

#include <c10/core/Storage.h>
#include <libshm.h>

namespace meshcomms {

class Anchor {
public:
    explicit Anchor(c10::Storage storage) : storage_(std::move(storage)) {
        if (storage_.device_type() != c10::kCPU)
            return;
        c10::DataPtr &pointer = storage_.mutable_data_ptr();
        std::lock_guard lock(per_process<Lock>().mutex);
        if (pointer.get_deleter() != let_go && pointer && !is_shared(pointer)) {
            auto *owner = new Owner{std::move(pointer)};
            pointer = {owner->memory.get(), owner, let_go, owner->memory.device()};
        }
        if ((owner_ = pointer.cast_context<Owner>(let_go)))
            owner_->holders++;
    }
    Anchor(Anchor &&other) noexcept
        : storage_(std::move(other.storage_)), owner_(std::exchange(other.owner_, nullptr)) {}
    Anchor &operator=(Anchor &&other) noexcept {
        std::swap(storage_, other.storage_);
        std::swap(owner_, other.owner_);
        return *this;
    }

    // The storage gets its own pointer back, but not from a worker: the program may be moving it.
    ~Anchor() {
        if (!owner_)
            return;
        if (!Workers::is_this_thread()) {
            std::lock_guard lock(per_process<Lock>().mutex);
            c10::DataPtr &pointer = storage_.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks();
            if (pointer.get_context() == owner_ && owner_->holders == 2)
                pointer = std::move(owner_->memory);
        }
        let_go(owner_);
    }

    const c10::Storage &storage() const { return storage_; }

private:
    // Held by the storage, for as long as it has this memory, and by each anchor.
    struct Owner {
        c10::DataPtr memory;
        std::atomic<int> holders{1};
    };

    struct Lock {
        std::mutex mutex;
    };

    static void let_go(void *context) {
        auto *owner = static_cast<Owner *>(context);
        if (--owner->holders == 0)
            delete owner;
    }

    // Such memory stays where it is, and torch knows it by its deleter.
    static bool is_shared(const c10::DataPtr &pointer) {
        return at::MapAllocator::fromDataPtr(pointer) ||
               THManagedMapAllocator::fromDataPtr(pointer);
    }

    c10::Storage storage_;
    Owner *owner_ = nullptr;
};

} // namespace meshcomms
