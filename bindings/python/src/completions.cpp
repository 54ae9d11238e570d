#include "completions.hpp"

#include <pybind11/stl.h>

#include <condition_variable>

namespace meshcomms::python {

struct Completions {
    std::mutex lock;
    std::condition_variable posted;
    std::vector<int64_t> tokens;
};

void post_completion(int64_t token) {
    if (token == 0)
        return;
    auto &all = per_process<Completions>();
    {
        const std::lock_guard lock(all.lock);
        all.tokens.push_back(token);
    }
    all.posted.notify_one();
}

void bind_completions(py::module_ &module) {
    module.def("take_completions", [](double seconds) {
        return without_gil([&] {
            auto &all = per_process<Completions>();
            std::unique_lock lock(all.lock);
            all.posted.wait_for(lock, std::chrono::duration<double>(seconds),
                                [&] { return !all.tokens.empty(); });
            return std::exchange(all.tokens, {});
        });
    });
}

} // namespace meshcomms::python
