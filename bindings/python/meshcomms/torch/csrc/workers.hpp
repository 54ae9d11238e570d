// The threads that complete futures, and finish calls that nobody waits for.
//
// The library's own threads cannot do that: a future's callbacks, and even dropping a tensor, may
// wait for the GIL, and a callback may wait for another future. So one worker runs the tasks in
// order, and whenever it blocks, another one takes the next task.
#pragma once

#include "interpreter.hpp"

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

namespace meshcomms {

class Workers {
public:
    using Clock = std::chrono::steady_clock;

    static bool is_this_thread() { return is_worker_; }

    // Must come before post, which may be called where nothing can be thrown.
    void start() {
        std::lock_guard lock(mutex_);
        if (idle_ + busy_ == 0)
            add_worker();
    }

    // An urgent task is one that a busy worker may be waiting for.
    void post(std::function<void()> task, bool urgent) {
        {
            std::lock_guard lock(mutex_);
            tasks_.push_back(std::move(task));
            if (urgent)
                next_start_ = {};
        }
        posted_.notify_one();
    }

    // Waits for the tasks that were posted. Later ones are neither run nor dropped.
    void stop() {
        std::unique_lock lock(mutex_);
        task_done_.wait(lock, [&] { return busy_ == 0 && (tasks_.empty() || idle_ == 0); });
        stopped_ = true;
    }

private:
    // How long a task may hold up the next one.
    static constexpr std::chrono::milliseconds TAKEOVER_DELAY{2};

    void add_worker() {
        start_thread("mc-futures", [this] { work(); });
        idle_++;
    }

    void await_turn(std::unique_lock<std::mutex> &lock) {
        for (;;) {
            if (stopped_ || tasks_.empty())
                posted_.wait(lock);
            else if (busy_ > 0 && Clock::now() < next_start_)
                posted_.wait_until(lock, Clock::time_point(next_start_));
            else
                return;
        }
    }

    void work() {
        is_worker_ = true;
        std::unique_lock lock(mutex_);
        for (;;) {
            await_turn(lock);
            std::function<void()> task = std::move(tasks_.front());
            tasks_.pop_front();
            next_start_ = Clock::now() + TAKEOVER_DELAY;
            idle_--, busy_++;
            keep_one_idle();
            lock.unlock();
            run(std::move(task));
            lock.lock();
            idle_++, busy_--;
            task_done_.notify_all();
        }
    }

    void keep_one_idle() {
        try {
            if (idle_ == 0)
                add_worker();
            else if (!tasks_.empty())
                posted_.notify_one();
        } catch (const std::system_error &) {
            // If no thread can be started, the next task waits for this one.
        }
    }

    static void run(std::function<void()> task) {
        try {
            task();
        } catch (const std::exception &error) {
            TORCH_WARN("a callback of a meshcomms future failed: ", error.what());
        }
        task = nullptr;
    }

    static inline thread_local bool is_worker_ = false;

    std::mutex mutex_;
    std::condition_variable posted_, task_done_;
    std::deque<std::function<void()>> tasks_;
    Clock::time_point next_start_;
    int idle_ = 0, busy_ = 0;
    bool stopped_ = false;
};

} // namespace meshcomms
