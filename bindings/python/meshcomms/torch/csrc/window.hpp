// c10d::Window: a tensor of each rank, which the others write to without its owner's help.
#pragma once

#include "group.hpp"

#include "../../csrc/mapping.hpp"

#include <shared_mutex>

#ifdef C10D_BACKEND_HAS_WINDOW
namespace meshcomms {

class Window final : public c10d::Window {
public:
    explicit Window(c10::intrusive_ptr<Group> group) : group_(std::move(group)) {}

    // The memory is kept whether or not it is `owning`, since peers may write to it.
    void tensor_register(const at::Tensor &tensor, bool /*owning*/) override {
        const auto communicator = group_->communicator();
        run("tensor_register", *communicator, [&] {
            require_dense(tensor);
            require_on_host(tensor);
            require(tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg(),
                    "the tensor must be contiguous");
            const Communicator::Handle open = communicator->handle();
            std::unique_lock alone(lock_);
            require(!is_registered(), "the window has a tensor; call tensor_deregister first");
            auto made = std::make_shared<Exposed>(tensor);
            // Kept first, since the call may succeed although it is interrupted.
            communicator->keep(made);
            communicator->call_on_thread([&](mc_comm *comm) {
                const mc_status status =
                    mc_window_create(comm, made->data, made->bytes, &made->handle);
                if (status != MC_OK)
                    communicator->forget(made);
                return status;
            });
            communicator_ = communicator;
            exposed_ = made;
        });
    }

    void tensor_deregister() override {
        const auto communicator = group_->communicator();
        run("tensor_deregister", *communicator, [&] {
            const Communicator::Handle open = communicator->handle();
            std::unique_lock alone(lock_);
            const std::shared_ptr<Exposed> exposed = registered(*communicator);
            exposed_.reset();
            alone.unlock();
            exposed->detach_mappings();
            communicator->call_on_thread([&](mc_comm *) {
                const mc_status status = mc_window_free(exposed->handle);
                if (status == MC_SYSTEM_ERROR)
                    new std::shared_ptr(exposed); // leaked: a stopped peer may still write to it
                communicator->forget(exposed);
                return status;
            });
        });
    }

    WorkPtr put(const at::Tensor &tensor, int64_t rank, int64_t offset, bool is_async,
                const c10d::PutOptions &options) override {
        const auto call = describe(c10d::OpType::SEND, "put", options.timeout, is_async);
        return issue(call, rank, [&](Operation &op, const Exposed &exposed, int peer) {
            require_dense(tensor);
            require_on_host(tensor);
            require(tensor.scalar_type() == exposed.tensor.scalar_type(), "the tensor is ",
                    tensor.scalar_type(), ", but the window is ", exposed.tensor.scalar_type());
            size_t first = 0;
            const size_t parts = tensor.itemsize() / mc_type_size(type_of(tensor));
            require(!__builtin_mul_overflow(offset, parts, &first), "offset ", offset,
                    " is out of range");
            op.start([&](mc_comm *, Buffers &buffers, const mc_call *how) {
                return mc_put(exposed.handle, buffers.read(tensor), count_of(tensor),
                              type_of(tensor), peer, first, how);
            });
            op.results.push_back(tensor);
        });
    }

    WorkPtr signal(int64_t rank, bool is_async, const c10d::SignalOptions &options) override {
        return use_signal(describe(c10d::OpType::SEND, "signal", options.timeout, is_async), rank,
                          mc_signal);
    }

    WorkPtr wait_signal(int64_t rank, bool is_async,
                        const c10d::WaitSignalOptions &options) override {
        return use_signal(describe(c10d::OpType::RECV, "wait_signal", options.timeout, is_async),
                          rank, mc_wait_signal);
    }

    // It has this rank's shape if it has as many elements, and is flat otherwise.
    at::Tensor map_remote_tensor(int64_t rank) override {
        at::Tensor mapped;
        look_at("map_remote_tensor", rank, [&](Exposed &exposed, int peer, bool is_own) {
            if (is_own) {
                mapped = exposed.tensor;
                return;
            }
            void *shared = nullptr;
            check(mc_window_map(exposed.handle, peer, &shared));
            const size_t bytes = mc_window_bytes(exposed.handle, peer);
            const std::vector<int64_t> shape =
                bytes == exposed.bytes ? exposed.tensor.sizes().vec()
                                       : std::vector{int64_t(bytes / exposed.tensor.itemsize())};
            const std::shared_ptr<Mapping> mapping = exposed.map(peer, shared, bytes);
            mapped = at::from_blob(
                mapping ? mapping->data() : nullptr, shape, [mapping](void *) {},
                exposed.tensor.options());
        });
        return mapped;
    }

    // UNIFIED says that map_remote_tensor works.
    c10d::WindowAttr get_attr(int64_t rank) override {
        c10d::WindowAttr attributes;
        look_at("get_attr", rank, [&](Exposed &exposed, int peer, bool /*is_own*/) {
            void *shared = nullptr;
            const mc_status status = mc_window_map(exposed.handle, peer, &shared);
            if (status == MC_NOT_SUPPORTED)
                attributes.access_type = c10d::WindowAccessType::SEPARATE;
            else
                check(status);
        });
        return attributes;
    }

private:
    // Its communicator owns it, since peers can write to it even after the window is dropped.
    struct Exposed {
        explicit Exposed(const at::Tensor &given)
            : tensor(given.detach()), pin(given.storage()), data(given.mutable_data_ptr()),
              bytes(given.nbytes()) {}
        Exposed(const Exposed &) = delete;
        Exposed &operator=(const Exposed &) = delete;
        ~Exposed() { detach_mappings(); }

        std::shared_ptr<Mapping> map(int peer, void *shared, size_t length) {
            if (length == 0)
                return nullptr;
            std::lock_guard lock(mutex);
            if (!mappings.contains(peer)) {
                auto made = std::make_shared<Mapping>(shared, length);
                if (!*made)
                    throw ArgumentError(MC_SYSTEM_ERROR, "cannot map the window: ",
                                        std::generic_category().message(errno));
                mappings.emplace(peer, std::move(made));
            }
            return mappings[peer];
        }

        void detach_mappings() {
            std::lock_guard lock(mutex);
            for (const auto &[peer, mapping] : std::exchange(mappings, {}))
                mapping->detach();
        }

        const at::Tensor tensor;
        const StoragePin pin;
        void *const data;
        const size_t bytes;
        mc_window *handle = nullptr;
        std::mutex mutex;
        std::map<int, std::shared_ptr<Mapping>> mappings; // by peer
    };

    static void require_on_host(const at::Tensor &tensor) {
        if (!tensor.is_cpu())
            throw ArgumentError(MC_NOT_SUPPORTED, "windows take only CPU tensors");
    }

    // Its calls have requests, so that none waits while it holds the lock.
    static Group::Call describe(c10d::OpType type, const char *name, Milliseconds timeout,
                                bool is_async) {
        return {type, name, timeout_of_call(timeout), is_async, name, false};
    }

    static void run(const char *name, Communicator &communicator, c10::function_ref<void()> body) {
        translate_errors(communicator.global_ranks, [&] { communicator.run_call(name, body); });
    }

    // The caller holds the lock for these three.
    bool is_registered() const {
        return !exposed_.expired() && communicator_.lock() == group_->communicator();
    }

    std::shared_ptr<Exposed> registered(const Communicator &communicator) const {
        std::shared_ptr<Exposed> exposed = exposed_.lock();
        require(exposed && communicator_.lock().get() == &communicator,
                "the window has no tensor; call tensor_register, also after a reconfigure");
        return exposed;
    }

    std::shared_ptr<Exposed> usable(const Communicator &communicator, int64_t rank) const {
        std::shared_ptr<Exposed> exposed = registered(communicator);
        require(rank >= 0 && rank < communicator.size, "peer ", rank, " is not a rank (0 to ",
                communicator.size - 1, ")");
        const c10::Storage &storage = exposed->pin.storage();
        require(exposed->bytes == 0 ||
                    (storage.data() && exposed->tensor.const_data_ptr() == exposed->data),
                "the window's tensor was given other memory, as by resize_ or share_memory_");
        return exposed;
    }

    WorkPtr issue(const Group::Call &call, int64_t rank,
                  c10::function_ref<void(Operation &, const Exposed &, int)> body) {
        return group_->issue(call, {}, [&](Operation &op) {
            const Communicator::Handle open = op.communicator->handle();
            std::shared_lock in_use(lock_);
            const std::shared_ptr<Exposed> exposed = usable(*op.communicator, rank);
            body(op, *exposed, op.message.source = static_cast<int>(rank));
        });
    }

    WorkPtr use_signal(const Group::Call &call, int64_t rank, decltype(&mc_signal) function) {
        return issue(call, rank, [&](Operation &op, const Exposed &exposed, int peer) {
            op.start([&](mc_comm *, Buffers &, const mc_call *how) {
                return function(exposed.handle, peer, how);
            });
        });
    }

    void look_at(const char *name, int64_t rank,
                 c10::function_ref<void(Exposed &, int, bool)> body) {
        const auto communicator = group_->communicator();
        run(name, *communicator, [&] {
            const Communicator::Handle open = communicator->handle();
            std::shared_lock in_use(lock_);
            body(*usable(*communicator, rank), static_cast<int>(rank), rank == communicator->rank);
        });
    }

    const c10::intrusive_ptr<Group> group_;
    std::shared_mutex lock_; // shared while a thread passes the handle to the library
    std::weak_ptr<Communicator> communicator_;
    std::weak_ptr<Exposed> exposed_;
};

} // namespace meshcomms
#endif
