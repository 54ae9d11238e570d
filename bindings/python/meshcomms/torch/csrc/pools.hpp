// Memory pools on a device that are registered with NCCL. Torch's interface to them needs CUDA's
// headers in C++, so _pools.py has that half.
#pragma once

#include "pending_futures.hpp"

#include <ATen/ATen.h>

#include <map>

namespace meshcomms {

// The segments that torch's allocator has got from ncclMemAlloc.
class Segments {
public:
    struct Segment {
        std::shared_ptr<void> memory; // a group that has it registered holds it too
        uint64_t number = 0;          // in the order of allocation, from 1
    };

    // Torch calls these two with its allocator's lock, so they take no lock of a group's.
    static void *allocate(size_t bytes, int device, void * /*stream*/) {
        void *data = nullptr;
        if (mc_device_mem_alloc(device, bytes, &data) != MC_OK)
            return nullptr;
        std::shared_ptr<void> memory(data, mc_device_mem_free);
        auto &self = per_process<Segments>();
        std::lock_guard lock(self.mutex_);
        self.all_[data] = {std::move(memory), ++changes};
        return data;
    }

    static void release(void *data, size_t /*bytes*/, int /*device*/, void * /*stream*/) {
        const Segment last = find(data); // freed once the lock is released
        auto &self = per_process<Segments>();
        std::lock_guard lock(self.mutex_);
        self.all_.erase(data);
        ++changes;
    }

    // An empty one, if that memory is another allocator's.
    static Segment find(void *data) {
        auto &self = per_process<Segments>();
        std::lock_guard lock(self.mutex_);
        auto found = self.all_.find(data);
        return found == self.all_.end() ? Segment{} : found->second;
    }

    static inline std::atomic<uint64_t> changes{0};

private:
    std::mutex mutex_;
    std::map<void *, Segment> all_;
};

// A group's pools. Its communicator owns them, so that no memory goes before NCCL does.
class Pools {
public:
    // Calls a method of the Python object, with or without the GIL.
    template <typename Result, typename... Arguments>
    Result call(const std::shared_ptr<Communicator> &communicator, const char *method,
                const Arguments &...arguments) {
        pybind11::gil_scoped_acquire gil;
        try {
            return object_of(communicator).attr(method)(arguments...).template cast<Result>();
        } catch (pybind11::error_already_set &raised) {
            raised.restore();
            std::rethrow_exception(take_python_error());
        }
    }

    // Registers the segments that the pools have gained. Symmetric ones need all the ranks.
    void update(const std::shared_ptr<Communicator> &communicator, bool all_ranks_are_here) {
        const uint64_t changes = Segments::changes;
        if (is_used_ && seen_changes_ != changes &&
            call<bool>(communicator, "update", all_ranks_are_here))
            seen_changes_ = changes;
    }

    void mark_changed() { seen_changes_ = UINT64_MAX; }

private:
    static void drop(pybind11::object *object) {
        if (!Py_IsInitialized() || (exiting && !on_main_thread()))
            return;
        pybind11::gil_scoped_acquire gil;
        delete object;
    }

    // The GIL guards `object_` and `owner_`.
    pybind11::object object_of(const std::shared_ptr<Communicator> &communicator) {
        const pybind11::object make =
            pybind11::module_::import("meshcomms.torch._pools").attr("Pools");
        if (const auto object = object_.lock(); object && owner_.lock() == communicator)
            return *object;
        const std::weak_ptr<Communicator> weak = communicator;
        const auto on_communicator = [weak](const auto &body) {
            const auto held = weak.lock();
            translate_errors(held->global_ranks, [&] { body(*held); });
        };
        const pybind11::cpp_function add([=](uintptr_t address, size_t bytes, bool is_symmetric) {
            on_communicator([&](Communicator &group) {
                void *data = reinterpret_cast<void *>(address);
                const Communicator::Handle comm = group.handle();
                if (auto memory = Segments::find(data).memory)
                    group.keep(std::move(memory));
                const PendingFutures::Entry interruptible(weak.lock());
                check(mc_comm_register(comm.get(), data, bytes,
                                       is_symmetric ? MC_REGISTER_SYMMETRIC : 0));
            });
        });
        const pybind11::cpp_function remove([=](uintptr_t address) {
            on_communicator([&](Communicator &group) {
                void *data = reinterpret_cast<void *>(address);
                group.call_on_thread([&](mc_comm *comm) { return mc_comm_deregister(comm, data); });
                // An alias, since the set compares addresses.
                group.forget(std::shared_ptr<void>(std::shared_ptr<void>(), data));
            });
        });
        const std::shared_ptr<pybind11::object> object(new pybind11::object(make(add, remove)),
                                                       drop);
        communicator->keep(object);
        object_ = object;
        owner_ = communicator;
        is_used_ = true;
        return *object;
    }

    std::weak_ptr<pybind11::object> object_;
    std::weak_ptr<Communicator> owner_;
    std::atomic<bool> is_used_{false};
    std::atomic<uint64_t> seen_changes_{UINT64_MAX};
};

} // namespace meshcomms
