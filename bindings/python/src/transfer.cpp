#include "transfer.hpp"

#include "../meshcomms/csrc/process.hpp"

#include <cmath>

namespace meshcomms::python {

constexpr std::chrono::seconds QUEUE_IDLE_TIMEOUT{1};

void Transfer::start(bool lets_waiters_drive) {
    const bool has_both = !pieces.empty() && message.bytes > 0;
    rt_call options{sizeof options, lets_waiters_drive ? &request : nullptr, timeout,
                    has_both ? on_moved : on_done, this};
    const auto move = writes ? rt_write_batch : rt_read_batch;
    rt_status status = pieces.empty() && message.bytes > 0
                           ? rt_send(endpoint, message, &options)
                           : move(endpoint, pieces.data(), pieces.size(), &options);
    if (status != RT_OK)
        on_done(this, status);
}

void Transfer::on_moved(void *context, rt_status status) {
    const auto *self = static_cast<Transfer *>(context);
    rt_call options{sizeof options, nullptr, self->timeout, on_done, context};
    if (status == RT_OK)
        status = rt_send(self->endpoint, self->message, &options);
    if (status != RT_OK)
        on_done(context, status);
}

void Transfer::on_done(void *context, rt_status status) {
    static_cast<Transfer *>(context)->finish(outcome_of(status));
}

void Transfer::finish(Outcome result) {
    // A blocking call's waiter frees this as soon as it sees the result.
    const rt_callback then = callback;
    void *const argument = context;
    const auto status = rt_status(result.status);
    {
        const std::lock_guard held(lock);
        outcome = std::move(result);
        ended.notify_all();
    }
    if (then)
        then(argument, status);
}

Outcome Transfer::wait_for(double seconds) {
    if (request && rt_request_wait_for(request, seconds) == RT_PENDING)
        return {RT_PENDING, {}, {}};
    std::unique_lock held(lock);
    const auto is_done = [&] { return outcome.status != RT_PENDING; };
    if (std::isinf(seconds))
        ended.wait(held, is_done);
    else if (seconds > 0 && !is_done())
        ended.wait_for(held, std::chrono::duration<double>(seconds), is_done);
    return outcome;
}

size_t Transfer::bytes() const {
    size_t total = message.bytes;
    for (const rt_piece &piece : pieces)
        total += piece.local.bytes;
    return total;
}

void TransferQueue::push(Transfer *transfer) {
    try {
        const std::lock_guard held(lock);
        if (!has_thread)
            start_thread("mc-transfers", [self = shared_from_this()] { self->serve(); });
        has_thread = true;
        queue.push_back(transfer);
        ++pushed;
    } catch (const std::exception &error) {
        return transfer->finish({RT_SYSTEM_ERROR,
                                 std::string("cannot start a transfer's thread: ") + error.what(),
                                 {}});
    }
    has_work.notify_one();
}

void TransferQueue::flush() {
    std::unique_lock held(lock);
    has_started.wait(held, [&, wanted = pushed] { return started >= wanted; });
}

void TransferQueue::stop() {
    flush();
    const std::lock_guard held(lock);
    is_stopped = true;
    has_work.notify_one();
}

void TransferQueue::serve() {
    std::unique_lock held(lock);
    for (;;) {
        has_work.wait_for(held, QUEUE_IDLE_TIMEOUT, [&] { return is_stopped || !queue.empty(); });
        if (queue.empty())
            break;
        Transfer *transfer = queue.front();
        queue.pop_front();
        held.unlock();
        transfer->start(false);
        held.lock();
        ++started;
        has_started.notify_all();
    }
    has_thread = false;
}

} // namespace meshcomms::python
