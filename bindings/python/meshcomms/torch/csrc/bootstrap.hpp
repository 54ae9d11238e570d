// Creating a communicator through one of torch's stores.
#pragma once

#include "failure.hpp"

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <cstring>

namespace meshcomms {

class Bootstrap {
public:
    explicit Bootstrap(c10d::Store &store) : store_(store) {}

    // Throws what the store or a signal handler raised, as it is, and otherwise a Failure.
    mc_comm *join(int rank, int size, const mc_comm_options &options) {
        name_ = options.name;
        const mc_store store{sizeof(mc_store), this, set, get};
        mc_comm *comm = nullptr;
        mc_status status = mc_comm_create(&store, rank, size, &options, &comm);
        if (raised_) {
            mc_comm_destroy(status == MC_OK ? comm : nullptr);
            std::rethrow_exception(raised_);
        }
        check(status);
        return comm;
    }

private:
    // Torch's prefix keeps groups apart, and ranks need not give a group the same description.
    std::string without_name(std::string key) const {
        size_t at = key.find("/" + name_ + "/");
        return at == std::string::npos ? key : key.erase(at, name_.size() + 1);
    }

    template <typename Body>
    mc_status attempt(Body body) noexcept {
        try {
            return body();
        } catch (...) {
            raised_ = raised_ ? raised_ : std::current_exception();
            return MC_SYSTEM_ERROR;
        }
    }

    static mc_status set(void *context, const char *key, const void *value, size_t bytes) {
        auto &self = *static_cast<Bootstrap *>(context);
        const auto *start = static_cast<const uint8_t *>(value);
        return self.attempt([&] {
            self.store_.set(self.without_name(key), std::vector<uint8_t>(start, start + bytes));
            return MC_OK;
        });
    }

    // It never waits: a TCPStore logs every wait that times out, and serves one thread at a time.
    static mc_status get(void *context, const char *key, double /*timeout*/, void *value,
                         size_t capacity, size_t *bytes) {
        auto &self = *static_cast<Bootstrap *>(context);
        return self.attempt([&] {
            if (self.raised_ || (self.raised_ = run_signal_handlers()))
                return MC_ABORTED;
            const std::string own_key = self.without_name(key);
            if (!self.store_.check({own_key}))
                return MC_TIMEOUT;
            std::vector<uint8_t> found = self.store_.get(own_key);
            *bytes = found.size();
            std::copy_n(found.data(), std::min(capacity, found.size()),
                        static_cast<uint8_t *>(value));
            return MC_OK;
        });
    }

    c10d::Store &store_;
    std::string name_;
    std::exception_ptr raised_;
};

} // namespace meshcomms
