// Torch's side of a call on a device: the stream that it runs on, how other streams wait for it,
// and what the allocator must know. It uses only c10's generic interfaces, which any torch has.
#pragma once

#include "buffers.hpp"

#include <ATen/core/ivalue.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <mutex>

namespace meshcomms {

class Launch {
public:
    using Future = c10::intrusive_ptr<c10::ivalue::Future>;

    static c10::Stream new_side_stream(c10::Device device, bool has_high_priority) {
        return c10::impl::VirtualGuardImpl(device.type())
            .getStreamFromGlobalPool(device, has_high_priority);
    }

    // On the current stream; or on `side`, after what the current stream holds now.
    Launch(c10::Device device, std::optional<c10::Stream> side)
        : runtime_(device.type()), origin_(runtime_.getStream(device)),
          stream_(side.value_or(origin_)), end_(device.type()) {
        if (stream_ == origin_)
            return;
        c10::Event start(device.type());
        start.record(origin_);
        start.block(stream_);
    }
    Launch(const Launch &) = delete;
    Launch &operator=(const Launch &) = delete;

    // Unless the call was joined, the allocator must keep its memory from other uses.
    ~Launch() {
        try {
            for (const c10::Storage &storage : used_)
                runtime_.recordDataPtrOnStream(storage.data_ptr(), stream_);
        } catch (const std::exception &) {
            // The device has failed, or the process is ending.
        }
    }

    const c10::Stream &stream() const { return stream_; }

    // Call this once the call is enqueued on its stream, which must be the current one.
    void mark(Tensors results, Storages used) {
        if (stream_ != origin_)
            used_ = std::move(used);
        end_.record(stream_);
        std::vector<c10::ivalue::Future::WeakStorage> storages;
        for (const at::Tensor &result : results)
            if (result.defined() && result.device() == stream_.device())
                storages.push_back(result.storage().getWeakStorageImpl());
        results_ = std::move(results);
        // Such a future is complete at once, and makes the streams of its users wait.
        future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(),
                                                           std::vector{stream_.device()});
        future_->markCompleted(results_, std::move(storages));
    }

    // Makes the current stream wait for the call.
    void join() {
        const c10::Stream current = runtime_.getStream(stream_.device());
        if (current != stream_)
            end_.block(current);
        // Memory goes back to the stream that made the call, so that one must have waited.
        Storages released;
        std::lock_guard lock(mutex_);
        if (current == origin_)
            released.swap(used_);
    }

    const Tensors &results() const { return results_; }
    const Future &future() const { return future_; }

private:
    const c10::impl::VirtualGuardImpl runtime_;
    const c10::Stream origin_, stream_;
    c10::Event end_;
    Tensors results_;
    Future future_;

    std::mutex mutex_;
    Storages used_;
};

} // namespace meshcomms
