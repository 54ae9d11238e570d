// The functions that a group runs when it finds itself broken.
#pragma once

#include "interpreter.hpp"

#include <map>
#include <mutex>

namespace meshcomms {

// Running, copying or dropping a hook from Python takes the GIL, so none happens under the lock.
class AbortHooks {
public:
    using Hook = std::function<void()>;

    // An empty hook removes the one with that id.
    void set(int64_t id, Hook hook) {
        std::shared_ptr<Hook> other = hook ? std::make_shared<Hook>(std::move(hook)) : nullptr;
        std::lock_guard lock(mutex_);
        hooks_[id].swap(other);
        if (!hooks_[id])
            hooks_.erase(id);
    }

    void run() {
        if (!Py_IsInitialized() || (exiting && !on_main_thread()))
            return;
        WithoutGil unlocked;
        std::unique_lock lock(mutex_);
        const auto hooks = hooks_;
        lock.unlock();
        for (const auto &[id, hook] : hooks) {
            try {
                (*hook)();
            } catch (const std::exception &error) {
                TORCH_WARN("abort hook ", id, " of a meshcomms group failed: ", error.what());
            }
        }
    }

private:
    std::mutex mutex_;
    std::map<int64_t, std::shared_ptr<Hook>> hooks_;
};

} // namespace meshcomms
