// What the tests ask of the operating system: time, shared pages, namespaces, and a process's
// state and resources.
#pragma once

#include <cstddef>
#include <functional>
#include <new>
#include <string>

#include <sched.h>
#include <sys/types.h>

namespace mctest {

#ifdef __SANITIZE_THREAD__
constexpr bool kThreadSanitizer = true;
#else
constexpr bool kThreadSanitizer = false;
#endif
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

constexpr size_t KiB = 1024;
constexpr size_t MiB = 1024 * KiB;

// Whether MC_TEST_FULL=1 asks for the long sweeps.
bool full_run();

// Whether this is the emulated guest of scripts/soft-roce.
bool in_guest();
// Whether the build or the machine is so slow that tests take smaller sizes and fewer rounds.
inline bool scaled_down() {
    return kSanitized || in_guest();
}

double now();
void sleep_for(double seconds);

// Seconds that only a hang can outlast, even on a loaded machine.
constexpr double kLongTimeout = kSanitized ? 90 : 30;

// Polls until `condition` holds, and says whether it did in time.
bool eventually(const std::function<bool()> &condition, double seconds = kLongTimeout);

// Finds out whether a processor has been unavailable, as when a hypervisor takes it away. Each look
// moves the calling thread to its next processor, where it has to wait as any other thread would.
class StallWatch {
public:
    StallWatch();
    ~StallWatch();
    StallWatch(const StallWatch &) = delete;
    StallWatch &operator=(const StallWatch &) = delete;

    void look();
    // The most seconds between two looks.
    double longest() const { return longest_; }

private:
    cpu_set_t allowed_;
    int processor_ = 0;
    double last_ = now();
    double longest_ = 0;
};

// Each describes the calling process.
double cpu_seconds();
size_t open_descriptors();
size_t thread_count();
size_t tcp_connections();
size_t mappings();
size_t heap_bytes();
size_t resident_shared_bytes();

size_t available_memory_bytes();

// Whether a process's first thread is blocked, and not merely without a core.
bool is_asleep(pid_t pid);
// Whether all its threads are. Some run on for a while after the signal has been sent.
bool is_stopped(pid_t pid);
// Whether it is gone, or a zombie.
bool has_ended(pid_t pid);

// `kinds` are flags of unshare. Each leaves the reason for a failure in errno.
// Makes the caller root of a new user namespace.
bool enter_user_namespace(int kinds = 0);
// Does that only if it lacks the right otherwise.
bool enter_namespace(int kinds);

// Each runs commands in a shell, up to the first that fails. Then `shell` throws.
bool try_shell(const std::string &commands);
void shell(const std::string &commands);

void *map_shared(size_t bytes);
void unmap_shared(void *pages, size_t bytes);

// A zeroed T that processes forked later share with this one.
template <class T>
class Shared {
public:
    Shared() : value_(new (map_shared(sizeof(T))) T) {}
    ~Shared() { unmap_shared(value_, sizeof(T)); }
    Shared(const Shared &) = delete;
    Shared &operator=(const Shared &) = delete;

    T &operator*() const { return *value_; }
    T *operator->() const { return value_; }

private:
    T *value_;
};

} // namespace mctest
