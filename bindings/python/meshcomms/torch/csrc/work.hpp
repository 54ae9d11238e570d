// The program's handle on an operation.
#pragma once

#include "launch.hpp"
#include "operation.hpp"

namespace meshcomms {

class Work final : public c10d::Work {
public:
    Work(std::shared_ptr<Operation> operation, c10d::OpType type, const char *name,
         std::chrono::milliseconds timeout)
        : c10d::Work(operation->communicator->rank, type), operation(std::move(operation)),
          name_(name), timeout_(timeout) {}

    ~Work() override {
        try {
            operation->abandon();
        } catch (const std::system_error &) {
            // No thread could be started, and the operation keeps itself alive.
        }
    }

    bool isCompleted() override {
        return translate_errors(global_ranks(),
                                [&] { return operation->complete(Operation::Clock::now()); });
    }

    bool isSuccess() const override { return !operation->failure(); }

    std::exception_ptr exception() const override {
        const Failure *failure = operation->failure();
        return failure ? to_python(*failure, global_ranks()) : nullptr;
    }

    // A timeout here only ends the wait: the operation continues, and may be waited for again.
    // On a device the current stream waits, and this thread does only if there is a timeout.
    bool wait(std::chrono::milliseconds timeout = kNoTimeout) override {
        if (!launch && operation->has_succeeded())
            return true;
        return translate_errors(global_ranks(), [&] {
            using Clock = Operation::Clock;
            bool is_endless = timeout <= kNoTimeout || timeout > MAX_WAIT;
            if (launch)
                launch->join();
            if (launch && !waits_block && timeout <= kNoTimeout)
                operation->complete(Clock::now());
            else if (!(is_endless ? operation->complete() : completes_within(timeout)))
                throw Failure(MC_TIMEOUT, c10::str(name_, " on \"", operation->communicator->name,
                                                   "\": wait() timed out after ", timeout.count(),
                                                   " ms, and the call is still pending"));
            if (const Failure *failure = operation->failure())
                throw Failure(*failure);
            return true;
        });
    }

    void synchronize() override { launch ? launch->join() : c10d::Work::synchronize(); }

    void blockCurrentStream() override {
        launch ? launch->join() : c10d::Work::blockCurrentStream();
    }

    Tensors result() override {
        if (launch)
            return launch->results();
        TORCH_CHECK(isCompleted(), "a work has no result before it has completed; call wait()");
        wait();
        return operation->results;
    }

    int sourceRank() const override {
        if (opType_ != c10d::OpType::RECV && opType_ != c10d::OpType::RECVANYSOURCE)
            return c10d::Work::sourceRank();
        TORCH_CHECK(launch || const_cast<Work *>(this)->isCompleted(),
                    "a receive has no source before it has completed; call wait()");
        return operation->message.source;
    }

    void abort() override {
        operation->communicator->abort("a work was aborted");
        operation->communicator->notice_failure();
    }

    Operation::Future getFuture() override {
        if (launch && !operation->failure())
            return launch->future();
        return translate_errors(global_ranks(), [&] { return operation->value_future(); });
    }

    Operation::Future getFutureResult() override {
        return translate_errors(global_ranks(), [&] { return operation->result_future(); });
    }

    uint64_t getSequencenumber() const override { return sequence_number; }

    // These override virtual methods that only some versions of torch have.

    // Torch's flight recorder asks this of every call, and then for the future, which costs more
    // than a short call does. So it is offered only if the recorder has been configured.
    bool hasFutureResult() const {
        static const bool is_recording = std::getenv("TORCH_FR_BUFFER_SIZE");
        return is_recording;
    }

    std::chrono::milliseconds getTimeout() const { return timeout_; }

    const std::shared_ptr<Operation> operation;
    std::optional<Launch> launch; // on a device
    bool waits_block = false;     // this thread too, and not only the stream
    uint64_t sequence_number = 0;

private:
    // In slices, so that a suspension of the process uses up only one of them.
    bool completes_within(std::chrono::milliseconds timeout) {
        constexpr std::chrono::milliseconds SLICE{250};
        for (auto left = timeout; left.count() > 0; left -= SLICE)
            if (operation->complete(Operation::Clock::now() + std::min(left, SLICE)))
                return true;
        return false;
    }

    // Beyond it, the clock's arithmetic would overflow.
    static constexpr std::chrono::years MAX_WAIT{100};

    const std::vector<int64_t> &global_ranks() const {
        return operation->communicator->global_ranks;
    }

    const char *name_;
    std::chrono::milliseconds timeout_;
};

// That of a collective on a device while calls coalesce. It becomes the whole group's at their end.
class DeferredWork final : public c10d::Work {
public:
    using c10d::Work::Work;

    void become(c10::intrusive_ptr<c10d::Work> whole) {
        std::lock_guard lock(mutex_);
        whole_ = std::move(whole);
    }

    bool isCompleted() override { return whole(false) && whole()->isCompleted(); }
    bool wait(std::chrono::milliseconds timeout) override { return whole()->wait(timeout); }
    void synchronize() override { whole()->synchronize(); }
    void blockCurrentStream() override { whole()->blockCurrentStream(); }
    Tensors result() override { return whole()->result(); }
    Operation::Future getFuture() override { return whole()->getFuture(); }

private:
    c10::intrusive_ptr<c10d::Work> whole(bool is_required = true) {
        std::lock_guard lock(mutex_);
        TORCH_CHECK(whole_ || !is_required,
                    "a coalesced call starts only at the end of its _coalescing_manager");
        return whole_;
    }

    c10::intrusive_ptr<c10d::Work> whole_;
};

} // namespace meshcomms
