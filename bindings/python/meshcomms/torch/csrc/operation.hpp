// One call of torch.distributed: the library calls that implement it, and the steps that follow
// them, such as copying results back. The thread that waits runs those steps. A worker runs them if
// nobody will wait, or if a future is requested.
#pragma once

#include "buffers.hpp"
#include "pending_futures.hpp"

#include <ATen/ThreadLocalState.h>
#include <ATen/record_function.h>
#include <torch/csrc/distributed/c10d/Work.hpp>

namespace meshcomms {

class Operation : public std::enable_shared_from_this<Operation> {
public:
    using Clock = std::chrono::steady_clock;
    using Future = c10::intrusive_ptr<c10::ivalue::Future>;

    Operation(std::shared_ptr<Communicator> communicator, double timeout)
        : communicator(std::move(communicator)), timeout_(timeout) {}
    Operation(const Operation &) = delete;
    Operation &operator=(const Operation &) = delete;

    ~Operation() {
        if (!communicator->is_inherited())
            for (mc_request *request : requests_)
                mc_request_free(request);
    }

    // ---- Issuing, on one thread, before anything else ----

    // Its calls go on this stream, which must be the current one while they are made.
    void use_stream(const c10::Stream &stream) {
        stream_ = stream.native_handle();
        buffers_.use_device(stream.device());
    }

    // Its calls on the host block, which lets a short one end in the library without a request.
    void make_calls_block() { blocks_ = true; }

    // Its collectives on the stream are only recorded, for another operation's `start_together`.
    void make_calls_persistent() { records_ = true; }

    // Once all are enqueued, passes ownership of the memory that they use to the caller.
    Storages take_storages() {
        Storages used = buffers_.take_storages();
        for (const auto &part : std::exchange(parts_, {}))
            for (c10::Storage &storage : part->take_storages())
                used.push_back(std::move(storage));
        return used;
    }

    // Makes one call, as `call(comm, buffers, options)`. Torch lets tensors overlap in any way, and
    // the library does not; so a call that is refused gets a second try, through copies.
    template <typename Call>
    void start(Call call, const double *factor = nullptr) {
        Communicator::Handle comm = communicator->handle();
        if (communicator->crosses_hosts)
            buffers_.cross_hosts();
        requests_.reserve(requests_.size() + 1);
        mc_request *request = nullptr;
        mc_call options{};
        options.size = sizeof options;
        const bool blocks = blocks_ && !stream_;
        mc_persistent *recorded = nullptr;
        options.persistent = records_ ? &recorded : nullptr;
        options.request = blocks || records_ ? nullptr : &request;
        options.timeout = timeout_;
        options.factor = factor;
        options.callback = blocks || records_ ? nullptr : on_completion;
        options.context = this;
        options.memory = stream_ ? MC_MEMORY_DEVICE : MC_MEMORY_HOST;
        options.stream = stream_.value_or(nullptr);
        mc_status status = MC_INVALID_ARGUMENT;
        for (int attempt = 0; attempt < 2 && status == MC_INVALID_ARGUMENT; attempt++) {
            buffers_.begin_attempt(attempt > 0);
            status = communicator->block([&] { return call(comm.get(), buffers_, &options); });
        }
        check(status);
        if (records_)
            recorded_.push_back(Recorded(recorded, mc_persistent_free));
        if (blocks || records_)
            return;
        requests_.push_back(request);
        if (stream_) {
            communicator->calls_on_device++;
            buffers_.copy_back();
        }
    }

    // Makes the calls that `parts` have recorded on its stream, as one group of NCCL.
    void start_together(std::vector<std::shared_ptr<Operation>> parts) {
        std::vector<mc_persistent *> all;
        for (const auto &part : parts)
            for (const Recorded &recorded : part->recorded_)
                all.push_back(recorded.get());
        start([&](mc_comm *, Buffers &, const mc_call *call) {
            return mc_start_all(all.data(), all.size(), call);
        });
        for (const auto &part : parts) {
            part->buffers_.copy_back();
            results.insert(results.end(), part->results.begin(), part->results.end());
        }
        parts_ = std::move(parts);
    }

    // Copies `from` into `to` once the calls made so far have succeeded.
    void deliver(const at::Tensor &to, const at::Tensor &from) {
        buffers_.copy_back_later(to, from);
        if (stream_ && !records_)
            buffers_.copy_back();
    }

    // This one completes after `other`, and fails if that does.
    void depend_on(std::shared_ptr<Operation> other) { dependencies_.push_back(std::move(other)); }

    // `step` runs once the calls have succeeded. It may throw.
    void then(std::function<void()> step) { last_step_ = std::move(step); }

    // Shows it to the profiler, from now until it is done.
    void record(const std::string &title, const Tensors &inputs) {
        auto span = std::make_shared<at::RecordFunction>(at::RecordScope::USER_SCOPE);
        if (!span->isActive())
            return;
        span->_setAsync();
        std::vector<c10::IValue> values(inputs.begin(), inputs.end());
        span->before(title, c10::ArrayRef<const c10::IValue>(values.data(), values.size()));
        end_record_ = at::wrapPropagateTLSState([span] { span->end(); });
    }

    bool has_steps_left() const { return buffers_.must_copy_back() || last_step_ || end_record_; }

    // ---- Completing, on any thread ----

    // Returns false if it is not done by the deadline. If a signal handler raises meanwhile, the
    // group is aborted, since the caller may have no work on which to wait again.
    bool complete(Clock::time_point deadline = Clock::time_point::max()) {
        if (stage_ != DONE) {
            require(!communicator->is_inherited(), "the work was inherited through fork");
            std::optional<Failure> failure;
            if (!await_parts(deadline, failure))
                return false;
            // Before it is claimed, so that a hook may ask about it.
            if (failure)
                communicator->notice_failure();
            Stage expected = PENDING;
            if (stage_.compare_exchange_strong(expected, FINISHING))
                finish(std::move(failure));
            else if (deadline <= Clock::now())
                return false;
            stage_.wait(FINISHING);
        }
        // Another thread may be about to complete it.
        if (value_future_)
            value_future_->wait();
        return true;
    }

    // Waits for the calls made so far, in the middle of issuing.
    void await_calls() {
        std::optional<Failure> failure;
        await_parts(Clock::time_point::max(), failure);
        if (failure)
            throw Failure(*failure);
    }

    // Whether its outputs are final, so that a barrier need not wait for it.
    bool has_final_outputs() const {
        return stage_ == DONE || (!is_delegated_ && are_calls_complete());
    }

    bool has_succeeded() const { return stage_ == DONE && !failure_ && !value_future_; }

    const Failure *failure() const { return stage_ == DONE && failure_ ? &*failure_ : nullptr; }

    // Has a worker complete it, unless somebody else does so first.
    void delegate() {
        if (stage_ == DONE || is_delegated_.exchange(true))
            return;
        per_process<Workers>().start();
        std::unique_lock lock(mutex_);
        self_ = shared_from_this();
        is_urgent_ = Workers::is_this_thread();
        if (are_calls_complete())
            post_to_worker(lock);
    }

    // Nobody will wait for it. The library may still be using its tensors.
    void abandon() {
        if (stage_ == DONE || communicator->is_inherited())
            return;
        std::unique_lock lock(mutex_); // also waits for on_completion to return
        if (are_calls_complete())
            return;
        self_ = shared_from_this(); // if no worker starts, a leak is safer than a free
        lock.unlock();
        delegate();
    }

    Future value_future() { return future(value_future_, c10::ListType::ofTensors()); }
    Future result_future() { return future(result_future_, c10::IntType::get()); }

    const std::shared_ptr<Communicator> communicator;
    Tensors results;
    mc_message_info message{-1, 0, 0}; // of a receive

private:
    using Recorded = std::unique_ptr<mc_persistent, decltype(&mc_persistent_free)>;

    enum Stage : int {
        PENDING,
        FINISHING,
        DONE
    };

    // A future that is left to a worker takes several times as long to complete.
    static constexpr std::chrono::microseconds INLINE_WAIT{20};

    bool are_calls_complete() const { return completions_ == requests_.size(); }

    // Runs on whichever thread makes progress, so it must not block or drop a tensor.
    static void on_completion(void *context, mc_status status) {
        auto &self = *static_cast<Operation *>(context);
        std::unique_lock lock(self.mutex_);
        if (self.stream_ && status != MC_OK)
            self.communicator->fail_on_device();
        if (self.stream_)
            self.communicator->calls_on_device--;
        self.completions_++;
        if (self.self_ && self.are_calls_complete())
            self.post_to_worker(lock);
    }

    void post_to_worker(std::unique_lock<std::mutex> &lock) {
        std::shared_ptr<Operation> self = std::move(self_);
        bool urgent = is_urgent_;
        lock.unlock();
        per_process<Workers>().post([self = std::move(self)] { self->complete(); }, urgent);
    }

    mc_status await_request(mc_request *request, Clock::time_point deadline) {
        for (;;) {
            double left = deadline == Clock::time_point::max()
                              ? SIGNAL_POLL_SECONDS
                              : std::chrono::duration<double>(deadline - Clock::now()).count();
            mc_status status =
                mc_request_wait_for(request, std::clamp(left, 0.0, SIGNAL_POLL_SECONDS));
            if (status != MC_PENDING || left < SIGNAL_POLL_SECONDS)
                return status;
            if (std::exception_ptr raised = run_signal_handlers()) {
                communicator->abort_for_signal();
                for (mc_request *each : requests_)
                    mc_request_wait(each);
                std::rethrow_exception(raised);
            }
        }
    }

    bool await_parts(Clock::time_point deadline, std::optional<Failure> &failure) {
        for (mc_request *request : requests_) {
            mc_status status = await_request(request, deadline);
            if (status == MC_PENDING)
                return false;
            if (status != MC_OK && !failure)
                failure = last_failure(status);
        }
        for (const auto &other : dependencies_) {
            if (!other->complete(deadline))
                return false;
            if (other->failure() && !failure)
                failure = *other->failure();
        }
        return true;
    }

    std::optional<Failure> run_steps() {
        try {
            buffers_.copy_back();
            require(!buffers_.has_lost_an_output(), "a call on \"", communicator->name,
                    "\" could not deliver its result: an output was given other memory meanwhile, "
                    "as by resize_, share_memory_, set_ or .data =; wait for the call first");
            if (last_step_)
                last_step_();
            return std::nullopt;
        } catch (const Failure &failure) {
            return failure;
        } catch (const std::exception &error) {
            return Failure(MC_SYSTEM_ERROR, error.what());
        }
    }

    void finish(std::optional<Failure> failure) {
        failure_ = failure ? std::move(failure) : run_steps();
        buffers_.release();
        last_step_ = nullptr;
        if (end_record_)
            std::exchange(end_record_, nullptr)();

        std::unique_lock lock(mutex_);
        stage_ = DONE;
        lock.unlock();
        stage_.notify_all();
        if (ticket_)
            per_process<PendingFutures>().remove(ticket_);
        if (value_future_)
            fulfil(value_future_);
        if (result_future_)
            fulfil(result_future_);
    }

    // The two members are set only before the operation is done.
    Future future(Future &member, const c10::TypePtr &type) {
        // At exit there is no worker to leave it to.
        complete(exiting ? Clock::time_point::max() : Clock::now() + INLINE_WAIT);
        std::unique_lock lock(mutex_);
        if (member && stage_ != DONE)
            return member;
        auto made = c10::make_intrusive<c10::ivalue::Future>(type);
        if (stage_ == DONE) {
            lock.unlock();
            fulfil(made);
            return made;
        }
        if (!ticket_)
            ticket_ = per_process<PendingFutures>().add(communicator);
        member = made;
        lock.unlock();
        delegate();
        return made;
    }

    void fulfil(const Future &future) const {
        if (future->elementType() == c10::IntType::get()) {
            auto result = !failure_                        ? c10d::WorkResult::SUCCESS
                          : failure_->status == MC_TIMEOUT ? c10d::WorkResult::TIMEOUT
                                                           : c10d::WorkResult::COMM_ERROR;
            future->markCompleted(static_cast<int64_t>(result));
        } else if (failure_) {
            future->setError(to_python(*failure_, communicator->global_ranks));
        } else {
            future->markCompleted(results);
        }
    }

    const double timeout_;
    std::optional<void *> stream_;
    bool blocks_ = false, records_ = false;
    std::vector<Recorded> recorded_;
    std::vector<std::shared_ptr<Operation>> parts_; // until their storages are taken
    Buffers buffers_;
    c10::SmallVector<mc_request *, 2> requests_;
    std::vector<std::shared_ptr<Operation>> dependencies_;
    std::function<void()> last_step_, end_record_;
    std::optional<Failure> failure_;
    std::atomic<Stage> stage_{PENDING};
    std::atomic<size_t> completions_{0};
    std::atomic<bool> is_delegated_{false};

    std::mutex mutex_;
    std::shared_ptr<Operation> self_; // from delegate() until the calls have completed
    bool is_urgent_ = false;
    Future value_future_, result_future_;
    PendingFutures::Ticket ticket_ = 0;
};

} // namespace meshcomms
