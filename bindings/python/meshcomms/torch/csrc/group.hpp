// The backend's base class: a group's creation, children, timeout and shutdown, and the way that
// every call is issued.
#pragma once

#include "bootstrap.hpp"
#include "calls.hpp"
#include "device_options.hpp"
#include "membership.hpp"
#include "memory.hpp"
#include "pools.hpp"
#include "shrink.hpp"
#include "work.hpp"

#include <c10/core/StreamGuard.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <cmath>
#include <numeric>

namespace meshcomms {

using Milliseconds = std::chrono::milliseconds;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;
using BackendPtr = c10::intrusive_ptr<c10d::Backend>;

inline BackendPtr make_backend(std::shared_ptr<Communicator> communicator, Milliseconds timeout,
                               const std::string &profiler_prefix);

inline double seconds_of(Milliseconds timeout) {
    return timeout > kNoTimeout ? std::chrono::duration<double>(timeout).count() : INFINITY;
}

// As with Gloo, a call's timeout of 0 expires at once. Only a group's 0 means none.
inline Milliseconds timeout_of_call(Milliseconds given) {
    return given == kNoTimeout ? Milliseconds(1) : given;
}

// Torch always passes a timeout. Where that is its default, MESHCOMMS_TIMEOUT overrides it.
inline mc_comm_options creation_options(const std::string &name, Milliseconds timeout) {
    bool defers = timeout == kBackendDefaultTimeout && std::getenv("MESHCOMMS_TIMEOUT");
    return {sizeof(mc_comm_options), name.c_str(), defers ? 0 : seconds_of(timeout), 0};
}

// The library refuses to create a communicator if the setting is malformed.
inline double timeout_from_environment() {
    const char *text = std::getenv("MESHCOMMS_TIMEOUT");
    double seconds = seconds_of(kBackendDefaultTimeout);
    if (text)
        std::from_chars(text, text + std::strlen(text), seconds);
    return seconds;
}

// A group's name in errors and dumps. Its number says more than torch's default descriptions.
inline std::string name_of(const std::string &id, const std::string &description) {
    bool is_given = !description.empty() && description != "undefined" &&
                    description.find(":split") == std::string::npos;
    return is_given ? description : "group " + id;
}

// Torch's stores keep groups apart by a prefix, so `name` is only for messages.
inline std::shared_ptr<Communicator> join_group(c10d::Store &store, int rank, int size,
                                                const std::string &name, Milliseconds timeout,
                                                const std::vector<int64_t> &global_ranks) {
    std::string short_name = name.substr(0, MC_MAX_NAME);
    return translate_errors(global_ranks, [&] {
        mc_comm *comm = Bootstrap(store).join(rank, size, creation_options(short_name, timeout));
        return Communicator::adopt(comm, global_ranks);
    });
}

class Group : public c10d::Backend {
public:
    Group(std::shared_ptr<Communicator> communicator, Milliseconds timeout)
        : c10d::Backend(communicator->rank, communicator->size),
          communicator_(std::move(communicator)), timeout_(timeout),
          hooks_(communicator_->abort_hooks) {
        init();
    }

    const std::string getBackendName() const override { return "meshcomms"; }

    // A new object each time, since torch changes it to describe a child.
    c10::intrusive_ptr<Options> getBackendOptions() override {
        auto options = c10::make_intrusive<Options>(getBackendName(), timeout_.load());
        options->group_name = getGroupUid();
        options->group_desc = getGroupDesc();
        for (int rank = 0; rank < getSize(); rank++)
            options->global_ranks_in_group.push_back(global_rank(rank));
        return options;
    }

    void setTimeout(Milliseconds timeout) override {
        timeout_ = timeout;
        call_seconds_ = seconds_of(timeout);
    }

    void setSequenceNumberForGroup() override {} // every rank counts from 0
    uint64_t getSequenceNumberForGroup() override { return collectives_; }

    c10d::ErrorType getError() override {
        mc_status status = communicator()->status();
        return status == MC_OK        ? c10d::ErrorType::SUCCESS
               : status == MC_TIMEOUT ? c10d::ErrorType::TIMEOUT
                                      : c10d::ErrorType::COMM_ERROR;
    }

    void abort() override {
        membership_.abort();
        const auto current = communicator();
        current->abort(nullptr);
        current->notice_failure();
    }

    // Collectives that were started run to their end, since peers depend on them.
    void shutdown() override {
        const auto current = communicator();
        if (current->is_inherited())
            return;
        translate_errors(current->global_ranks, [&] {
            membership_.close();
            for (const auto &operation : backlog())
                operation->complete();
            current->await_device(Operation::Clock::time_point::max());
            current->close();
            if (current->global_ranks.empty())
                mc_mem_pool_trim();
        });
    }

    void eagerConnectSingleDevice(at::Device device) override {
        if (!device.is_cuda())
            return;
        translate_errors(communicator()->global_ranks, [&] { attach(device); });
        bound_index_ = device.index();
    }

    // ---- Memory ----

    bool supportsTensorAlloc(c10::DeviceIndex /*device*/) override { return true; }

    at::Tensor allocateTensor(long count, at::TensorOptions options) override {
        const at::ScalarType type = options.dtype().toScalarType();
        if (options.device().is_cuda())
            return pools_.call<at::Tensor>(communicator(), "allocate", count, type,
                                           options.device());
        return options.device().is_cpu() ? shared_tensor(count, type) : at::empty({count}, options);
    }

    // A group that has no device yet registers it at its first call; but with `is_symmetric` this
    // is a collective, which may as well be that call.
    void register_mem_pool(const pybind11::object &pool, bool is_symmetric) {
        const auto current = communicator();
        pools_.call<void>(current, "add", pool, is_symmetric);
        pools_.mark_changed();
        translate_errors(current->global_ranks, [&] {
            if (is_symmetric && !is_attached())
                attach(c10::impl::VirtualGuardImpl(c10::kCUDA).getDevice());
            if (is_attached())
                pools_.update(current, is_symmetric);
        });
    }

    void deregister_mem_pool(const pybind11::object &pool) {
        pools_.call<void>(communicator(), "remove", pool);
    }

    std::shared_ptr<c10::Allocator> getMemAllocator() override {
        return {SharedMemory::allocator(), [](c10::Allocator *) {}};
    }

    // ---- Coalescing ----

    // This makes batch_isend_irecv coalesce, without which an exchange on a stream would deadlock.
    // On the host all calls progress together anyway, and it then returns a work for each message,
    // as it does with Gloo. But torch does not say which device it asks about.
    bool supportsCoalescing() const override {
        pybind11::gil_scoped_acquire gil;
        return pybind11::module_::import("torch.cuda").attr("is_initialized")().cast<bool>();
    }

    void startCoalescing() override {
        std::lock_guard lock(mutex_);
        is_coalescing_ = true;
    }

    WorkPtr endCoalescing() override {
        std::vector<c10::intrusive_ptr<Work>> parts;
        std::vector<calls::Message> messages;
        Deferred deferred;
        {
            std::lock_guard lock(mutex_);
            is_coalescing_ = false;
            parts.swap(coalesced_);
            messages.swap(batch_);
            std::swap(deferred, deferred_);
        }
        if (!deferred.parts.empty()) {
            parts.push_back(start({c10d::OpType::COALESCED, "coalesced", deferred.timeout},
                                  deferred.first,
                                  [&](Operation &op) { op.start_together(deferred.parts); }));
            for (const auto &each : deferred.works)
                each->become(parts.back());
        }
        if (!messages.empty())
            parts.push_back(start({c10d::OpType::SEND, "batch"}, messages[0].tensor,
                                  [&](Operation &op) { calls::batch(op, messages); }));
        auto all = std::make_shared<Operation>(communicator(), 0);
        auto work =
            c10::make_intrusive<Work>(all, c10d::OpType::COALESCED, "coalesced", timeout_.load());
        auto on_device = std::ranges::find_if(parts, [](auto &part) { return bool(part->launch); });
        for (const auto &part : parts) {
            // No stream can wait for a call on the host.
            if (on_device != parts.end() && !part->launch)
                part->wait();
            const Tensors &own = part->launch ? part->launch->results() : part->operation->results;
            all->results.insert(all->results.end(), own.begin(), own.end());
            all->depend_on(part->operation);
        }
        if (on_device != parts.end()) {
            const c10::Stream side = attach((*on_device)->launch->stream().device());
            Launch &launch = work->launch.emplace(side.device(), side);
            c10::StreamGuard guard(side);
            launch.mark(std::exchange(all->results, {}), {});
        }
        return work;
    }

    // ---- Children ----

    bool supportsSplitting() const override { return true; }

    // Only the members take part, so a rank that is left out need not call at all; except in a
    // group that is bound to a device, whose ranks split NCCL together.
    BackendPtr split(const c10::intrusive_ptr<c10d::Store> &store, const std::vector<int> &ranks,
                     const c10::intrusive_ptr<Options> &options) override {
        std::vector<int64_t> global_ranks;
        translate_errors({}, [&] {
            for (int rank : ranks) {
                require_rank("split_group", rank);
                global_ranks.push_back(global_rank(rank));
            }
        });
        c10::intrusive_ptr<Group> child;
        if (std::ranges::find(ranks, getRank()) != ranks.end())
            child = make_child(subgroup(ranks, options->group_name, options->group_desc,
                                        options->timeout, global_ranks),
                               options->timeout, options);
        // Torch calls this again, with the same store, for its next device type: in some versions
        // on every rank, and in others only on those that got no child. It keeps the first child.
        if (bound_index_ < 0 || latest_split_.lock() == store)
            return child;
        latest_split_ = c10::weak_intrusive_ptr<c10d::Store>(store);
        translate_errors(child ? global_ranks : communicator()->global_ranks, [&] {
            if (child)
                child->attach_bound(bound_index_, is_attached() ? this : nullptr);
            else if (is_attached())
                attach_children(nullptr, nullptr, nullptr);
        });
        return child;
    }

    bool is_open() const { return communicator()->is_open(); }

    // It has this group's addresses and connections, and needs no store. `id` is torch's name for
    // it.
    std::shared_ptr<Communicator> subgroup(const std::vector<int> &ranks, const std::string &id,
                                           const std::string &description, Milliseconds timeout,
                                           const std::vector<int64_t> &global_ranks) const {
        const std::string name = name_of(id, description).substr(0, MC_MAX_NAME);
        mc_comm_options options = creation_options(name, timeout);
        if (options.timeout == 0) // which here would mean this group's
            options.timeout = timeout_from_environment();
        const uint64_t tag = std::accumulate(
            id.begin(), id.end(), uint64_t{0},
            [](uint64_t hash, unsigned char letter) { return hash * 257 + letter; });
        return translate_errors(global_ranks, [&] {
            std::shared_ptr<Communicator> child;
            communicator()->call_on_thread([&](mc_comm *parent) {
                mc_comm *comm = nullptr;
                check(mc_comm_create_group(parent, ranks.data(), static_cast<int>(ranks.size()),
                                           tag, &options, &comm));
                child = Communicator::adopt(comm, global_ranks);
                return MC_OK;
            });
            return child;
        });
    }

    BackendPtr merge(const c10::intrusive_ptr<c10d::Store> &store,
                     const c10::intrusive_ptr<Options> &options, const int &rank,
                     const int &size) override {
        auto merged =
            join_group(*store, rank, size, name_of(options->group_name, options->group_desc),
                       options->timeout, {});
        return make_backend(std::move(merged), options->timeout, profiler_prefix);
    }

    bool supportsShrinking() const override { return true; }

    // With either flag, calls that are pending fail.
    BackendPtr shrink(const std::vector<int64_t> &ranks, int /*flags*/,
                      const c10::intrusive_ptr<Options> &options) override {
        communicator()->device_failure_ends_process = false;
        bool has_timeout = options && options->timeout >= kNoTimeout;
        Milliseconds timeout = has_timeout ? options->timeout : timeout_.load();
        mc_comm_options wanted = creation_options(communicator()->name, timeout);
        if (const auto *own = dynamic_cast<const ShrinkOptions *>(options.get()))
            wanted.quorum = own->quorum;
        return translate_errors(communicator()->global_ranks, [&] {
            for (int64_t rank : ranks)
                require_rank("shrink_group", rank);
            auto child = make_child(
                survivors_.without(*communicator(), {ranks.begin(), ranks.end()}, wanted), timeout,
                options);
            try {
                if (bound_index_ >= 0) // now, while this group's NCCL can still be shrunk
                    child->attach_bound(bound_index_, nullptr);
            } catch (const Failure &) {
                // Another rank has failed. The child's next call says so, and it can be shrunk.
            }
            return BackendPtr(std::move(child));
        });
    }

#ifdef C10D_BACKEND_HAS_RECONFIGURE
    // ---- Other members ----

    bool supportsReconfigure() const override {
        return true;
    }

    c10d::ReconfigureHandle get_reconfigure_handle() const override {
        return translate_errors({}, [&] { return membership_.text(global_rank(getRank())); });
    }

    // As with Gloo, it blocks, and ignores hints. Calls that are pending fail.
    WorkPtr reconfigure(const c10d::ReconfigureOptions &options) override {
        device_options.failure_ends_process = false; // this program recovers by itself
        const auto old = communicator();
        const auto handles =
            std::visit([](const auto &given) { return std::vector(given.begin(), given.end()); },
                       options.handles);
        const bool is_ordered = std::holds_alternative<std::vector<std::string>>(options.handles);
        Membership::Members members;
        translate_errors({}, [&] {
            old->run_call("reconfigure", [&] {
                const std::string own = membership_.text(global_rank(getRank()));
                members = membership_.admit(options.uuid, handles, is_ordered, own);
            });
        });
        if (old->global_ranks.empty())
            members.global_ranks.clear(); // the default group's new ranks are the global ones

        mc_comm_options wanted = creation_options(old->name, timeout_);
        if (options.timeout) {
            if (call_seconds_ == 0) // or calls would have the timeout of the creation
                call_seconds_ = wanted.timeout > 0 ? wanted.timeout : timeout_from_environment();
            wanted.timeout = seconds_of(timeout_of_call(*options.timeout));
        }
        translate_errors(members.global_ranks, [&] {
            old->close("the group has left its members, and reconfigure has not succeeded");
            replace(Communicator::adopt(membership_.join(options.uuid, members, wanted),
                                        members.global_ranks));
        });
        return c10::make_intrusive<Work>(std::make_shared<Operation>(communicator(), 0),
                                         c10d::OpType::UNKNOWN, "reconfigure", timeout_.load());
    }
#endif

    // ---- Abort hooks: virtual methods that only some versions of torch have ----

    bool supportsAbortHooks() const {
        return true;
    }
    void registerAbortHook(int64_t id, AbortHooks::Hook hook) {
        hooks_->set(id, std::move(hook));
    }
    void unregisterAbortHook(int64_t id) {
        hooks_->set(id, nullptr);
    }

    // ---- Calls ----

    struct Call {
        c10d::OpType type;
        const char *name;
        Milliseconds timeout = c10d::kUnsetTimeout;
        bool is_async = true;
        const char *profiler_name = name; // as Gloo has it
        bool is_single = true;            // the library's calls that it makes need not overlap
    };

    // While calls coalesce, collectives on a device are deferred, and made as one group.
    WorkPtr issue(const Call &call, at::TensorList inputs,
                  c10::function_ref<void(Operation &)> body) {
        if (inputs.empty() || !inputs[0].is_cuda() || c10d::isP2POp(call.type) || !is_coalescing_)
            return start(call, inputs, body);
        const auto current = communicator();
        auto work = c10::make_intrusive<DeferredWork>(getRank(), call.type);
        translate_errors(current->global_ranks, [&] {
            current->run_call(call.name, [&] {
                const Launch launch(inputs[0].device(), attach(inputs[0].device()));
                auto part = record(launch.stream(), body);
                std::lock_guard lock(mutex_);
                if (deferred_.parts.empty())
                    deferred_.first = inputs[0];
                deferred_.timeout = std::max(deferred_.timeout, call.timeout);
                deferred_.parts.push_back(std::move(part));
                deferred_.works.push_back(work);
            });
        });
        return call.is_async ? work : nullptr;
    }

    // `body` makes the library's calls. A synchronous call is done when this returns; on a
    // device, it is on the current stream.
    c10::intrusive_ptr<Work> start(const Call &call, at::TensorList inputs,
                                   c10::function_ref<void(Operation &)> body) {
        bool has_timeout = call.timeout > kNoTimeout;
        // Made first, so that after an exception its destructor looks after the calls that began.
        auto work = c10::make_intrusive<Work>(
            std::make_shared<Operation>(communicator(), has_timeout ? seconds_of(call.timeout)
                                                                    : call_seconds_.load()),
            call.type, call.name, has_timeout ? call.timeout : timeout_.load());
        Operation &operation = *work->operation;
        translate_errors(operation.communicator->global_ranks, [&] {
            if (at::hasCallbacks())
                operation.record(c10::str(profiler_prefix, ":", call.profiler_name), inputs.vec());
            if (!call.is_async && call.is_single)
                operation.make_calls_block();
            operation.communicator->run_call(call.name, [&] {
                if (!inputs.empty() && inputs[0].is_cuda())
                    enqueue(*work, inputs[0].device(), call, body);
                else
                    body(operation);
            });
            bool is_collective = !c10d::isP2POp(call.type);
            work->sequence_number = is_collective ? ++collectives_ : collectives_.load();
            if (call.is_async || work->launch)
                track_pending(work, is_collective);
            else
                operation.complete();
        });
        if (!call.is_async)
            work->wait();
        return work;
    }

    // Another thread may abort the group while `reconfigure` replaces this.
    std::shared_ptr<Communicator> communicator() const {
        if (owner_.is_inherited())
            return communicator_; // the lock's holder may be missing here
        std::lock_guard lock(replacing_);
        return communicator_;
    }

    // The name by which the group was asked for. Set before any call.
    std::string profiler_prefix = "meshcomms";
    DeviceOptions device_options; // likewise

protected:
    // While calls coalesce, messages on a device are deferred, and sent as one batch.
    bool joins_batch(mc_direction direction, const Tensors &tensors, int peer, int tag) {
        if (tensors.size() != 1 || !tensors[0].is_cuda())
            return false;
        std::lock_guard lock(mutex_);
        if (is_coalescing_)
            batch_.push_back({direction, tensors[0], peer, tag});
        return is_coalescing_;
    }

    // The asynchronous collectives that may not be done.
    std::vector<std::shared_ptr<Operation>> backlog() {
        std::vector<std::shared_ptr<Operation>> operations;
        std::lock_guard lock(mutex_);
        for (const auto &entry : backlog_)
            if (auto operation = entry.lock())
                operations.push_back(std::move(operation));
        return operations;
    }

private:
    struct Deferred {
        std::vector<std::shared_ptr<Operation>> parts;
        std::vector<c10::intrusive_ptr<DeferredWork>> works;
        at::Tensor first;
        Milliseconds timeout = c10d::kUnsetTimeout;
    };

    // As in torch's NCCL backend, it has this group's options unless it is given others.
    c10::intrusive_ptr<Group> make_child(std::shared_ptr<Communicator> members,
                                         Milliseconds timeout,
                                         const c10::intrusive_ptr<Options> &options) const {
        auto child = c10::static_intrusive_pointer_cast<Group>(
            make_backend(std::move(members), timeout, profiler_prefix));
        child->device_options.has_high_priority = device_options.has_high_priority;
        child->device_options.nccl_config = device_options.nccl_config;
        if (options && options->backend != getBackendName()) {
            pybind11::gil_scoped_acquire gil;
            child->device_options.take(pybind11::cast(options));
        }
        return child;
    }

    int64_t global_rank(int rank) const {
        return communicator()->global_ranks.empty() ? rank : communicator()->global_ranks[rank];
    }

#ifdef C10D_BACKEND_HAS_RECONFIGURE
    void replace(const std::shared_ptr<Communicator> &fresh) {
        fresh->abort_hooks = hooks_;
        rank_ = fresh->rank;
        size_ = fresh->size;
        collectives_ = 0;
        survivors_.forget();
        {
            std::scoped_lock lock(attaching_, mutex_);
            side_stream_.reset();
            bound_index_ = -1;
            backlog_.clear();
        }
        std::shared_ptr<Communicator> old = fresh;
        {
            std::lock_guard lock(replacing_);
            communicator_.swap(old);
        }
        // Another thread may have meant these for the new one.
        if (membership_.is_aborted())
            fresh->abort(nullptr);
        if (membership_.is_closed())
            fresh->close();
    }
#endif

    void require_rank(const char *function, int64_t rank) const {
        require(rank >= 0 && rank < getSize(), function, " on \"", communicator()->name,
                "\": ", rank, " is not a rank (0 to ", getSize() - 1, ")");
    }

    bool is_attached() {
        std::lock_guard lock(attaching_);
        return side_stream_.has_value();
    }

    void attach_children(mc_comm *child, const mc_device_options *options,
                         const void *config) const {
        communicator()->call_on_thread(
            [&](mc_comm *comm) { return mc_comm_attach_children(comm, child, options, config); });
    }

    void attach_bound(int index, const Group *parent) {
        bound_index_ = index;
        attach({c10::kCUDA, static_cast<c10::DeviceIndex>(index)}, parent);
    }

    // Returns the stream of asynchronous calls. The first time, it is a blocking collective: of
    // this group, or of `parent`.
    c10::Stream attach(c10::Device device, const Group *parent = nullptr) {
        std::lock_guard lock(attaching_);
        if (!side_stream_) {
            const mc_device_options options{sizeof options, call_seconds_,
                                            at::globalContext().deterministicAlgorithms(), 0};
            const std::string &bytes = device_options.nccl_config;
            const void *config = bytes.empty() ? nullptr : bytes.data();
            if (parent)
                parent->attach_children(communicator()->handle().get(), &options, config);
            else
                communicator()->call_on_thread([&](mc_comm *comm) {
                    return mc_comm_attach_device_with(comm, device.index(), &options, config);
                });
            mc_set_device_memory_reclaimer(empty_device_cache);
            communicator()->device_failure_ends_process = device_options.failure_ends_process;
            side_stream_ = Launch::new_side_stream(device, device_options.has_high_priority);
        }
        require(side_stream_->device() == device, "a tensor is on ", device,
                ", but this rank of the group uses ", side_stream_->device());
        return *side_stream_;
    }

    std::shared_ptr<Operation> record(const c10::Stream &stream,
                                      c10::function_ref<void(Operation &)> body) {
        const c10::StreamGuard guard(stream);
        auto part = std::make_shared<Operation>(communicator(), 0);
        part->use_stream(stream);
        part->make_calls_persistent();
        body(*part);
        return part;
    }

    void enqueue(Work &work, c10::Device device, const Call &call,
                 c10::function_ref<void(Operation &)> body) {
        const c10::Stream side = attach(device);
        pools_.update(work.operation->communicator, !c10d::isP2POp(call.type));
        Launch &launch =
            work.launch.emplace(device, call.is_async ? std::optional(side) : std::nullopt);
        c10::StreamGuard guard(launch.stream());
        Operation &operation = *work.operation;
        work.waits_block = device_options.waits_block;
        operation.use_stream(launch.stream());
        // NCCL blocks in its first call with a peer, until the peer makes its own.
        const PendingFutures::Entry interruptible(operation.communicator);
        if (call.is_single)
            body(operation);
        else
            operation.start_together({record(launch.stream(), body)});
        launch.mark(std::exchange(operation.results, {}), operation.take_storages());
    }

    void track_pending(const c10::intrusive_ptr<Work> &work, bool is_collective) {
        const std::shared_ptr<Operation> &operation = work->operation;
        if (operation->has_steps_left())
            operation->delegate();
        // Dropped after the lock is released, since freeing a tensor may take the GIL.
        c10::SmallVector<std::shared_ptr<Operation>, 4> seen;
        std::lock_guard lock(mutex_);
        if (is_coalescing_)
            coalesced_.push_back(work);
        for (; !backlog_.empty(); backlog_.pop_front()) {
            const auto &oldest = seen.emplace_back(backlog_.front().lock());
            if (oldest && !oldest->has_final_outputs())
                break;
        }
        if (is_collective)
            backlog_.push_back(operation);
    }

    const Owner owner_;
    mutable std::mutex replacing_;
    std::shared_ptr<Communicator> communicator_;
    std::atomic<Milliseconds> timeout_;
    const std::shared_ptr<AbortHooks> hooks_;
    std::atomic<double> call_seconds_{0}; // 0: the communicator's
    std::atomic<uint64_t> collectives_{0};
    Survivors survivors_;
    mutable Membership membership_;

    std::mutex attaching_;
    std::optional<c10::Stream> side_stream_;
    std::atomic<int> bound_index_{-1}; // of the device that the group was made with
    c10::weak_intrusive_ptr<c10d::Store> latest_split_{c10::intrusive_ptr<c10d::Store>()};
    Pools pools_;

    std::mutex mutex_;
    std::deque<std::weak_ptr<Operation>> backlog_;
    std::vector<c10::intrusive_ptr<Work>> coalesced_;
    std::vector<calls::Message> batch_;
    Deferred deferred_;
    std::atomic<bool> is_coalescing_{false};
};

} // namespace meshcomms
