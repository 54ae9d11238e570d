// An mc_store for the threads and forked processes of one test.
#pragma once

#include "runner/system.h"

#include <meshcomms/comms.h>

#include <atomic>

namespace mctest {

// An append-only log: it takes no lock, so a rank may be killed at any point.
class Store {
public:
    Store() : store_{sizeof(mc_store), &*log_, set, get} {}
    const mc_store *handle() const { return &store_; }

private:
    struct Entry {
        std::atomic<bool> ready;
        size_t bytes;
        char key[256];
        size_t offset; // in Log::values
    };
    struct Log {
        static constexpr int kCapacity = 16384;
        std::atomic<int> used;
        Entry entries[kCapacity];
        std::atomic<size_t> used_bytes;
        char values[8 << 20];
    };

    static mc_status set(void *context, const char *key, const void *value, size_t bytes);
    static mc_status get(void *context, const char *key, double timeout, void *value,
                         size_t capacity, size_t *bytes);

    Shared<Log> log_;
    mc_store store_;
};

} // namespace mctest
