// A call to a transport's peer, and the thread that starts asynchronous ones. Nothing here uses
// Python or needs the GIL.
#pragma once

#include "errors.hpp"

#include <condition_variable>
#include <deque>

namespace meshcomms::python {

// Moves its pieces, if it has any, and once they have arrived sends its message, if it has one.
class Transfer {
public:
    Transfer() = default;
    Transfer(const Transfer &) = delete;
    ~Transfer() { rt_request_free(request); }

    // Every error goes to `wait_for`. If it is started before anybody can wait, a thread that
    // waits may drive it, which is faster than waiting for the service thread.
    void start(bool lets_waiters_drive);
    void finish(Outcome result);

    // RT_PENDING, or the result.
    Outcome wait_for(double seconds);

    size_t bytes() const;

    rt_endpoint *endpoint = nullptr;
    bool writes = false;
    std::vector<rt_piece> pieces;
    rt_view message{};
    std::string copy; // of the message, if that is not the caller's own memory
    double timeout = 0;
    rt_callback callback = nullptr; // until it has run, the transfer must exist
    void *context = nullptr;

private:
    static void on_moved(void *context, rt_status status);
    static void on_done(void *context, rt_status status);

    rt_request *request = nullptr;
    std::mutex lock;
    std::condition_variable ended;
    Outcome outcome{RT_PENDING, {}, {}};
};

// Within a host the library copies on the thread that starts a call, and over TCP it fills the
// socket there. This starts transfers in order on a thread of its own, which ends when it is idle.
class TransferQueue : public std::enable_shared_from_this<TransferQueue> {
public:
    void push(Transfer *transfer);

    // Waits until all that were pushed so far have been started, which never takes a peer.
    void flush();

    // Flushes, and lets the thread end at once.
    void stop();

private:
    void serve();

    std::mutex lock;
    std::condition_variable has_work, has_started;
    std::deque<Transfer *> queue;
    uint64_t pushed = 0, started = 0;
    bool has_thread = false, is_stopped = false;
};

} // namespace meshcomms::python
