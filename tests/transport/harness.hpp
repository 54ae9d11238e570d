// Two peers for a test, as threads or as processes, and data that shows misplaced bytes.
#pragma once

#include "runner/child.h"
#include "runner/system.h"

#include <meshcomms/transport.h>

#include <gtest/gtest.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

// Whether `status` is `expected`, with a message that contains `words`.
testing::AssertionResult ends_in(rt_status status, rt_status expected, const char *words = "");

#define ASSERT_OK(call) ASSERT_TRUE(ends_in(call, RT_OK))
#define EXPECT_OK(call) EXPECT_TRUE(ends_in(call, RT_OK))
#define EXPECT_FAILS(call, status, words) EXPECT_TRUE(ends_in(call, status, words))

using mctest::in_child, mctest::KiB, mctest::MiB, mctest::shell, mctest::try_shell;
using mctest::open_descriptors, mctest::thread_count;

// How long whatever must succeed may take: the default timeout of a Transport, and of `eventually`.
constexpr int timeout_seconds = 120;

inline bool eventually(const std::function<bool()> &condition) {
    return mctest::eventually(condition, timeout_seconds);
}

rt_call within(double seconds);
rt_call into(rt_request **request, double seconds = 0);

// Waits for the request, and frees it.
rt_status finish(rt_request *request);

// Byte i of the pattern depends on `seed` and on `first` + i.
void fill(void *data, size_t bytes, uint64_t seed, size_t first = 0);
testing::AssertionResult holds(const void *data, size_t bytes, uint64_t seed, size_t first = 0);

class ScopedVariable {
public:
    ScopedVariable(const char *name, const char *value);
    ScopedVariable(const ScopedVariable &) = delete;
    ~ScopedVariable();

private:
    std::string name_;
    std::optional<std::string> previous_;
};

// Read `lines` only while no other thread can log.
struct CapturedLog {
    CapturedLog();
    CapturedLog(const CapturedLog &) = delete;
    ~CapturedLog();
    std::vector<std::string> lines;
};

enum class Memory {
    Library,
    Private
};

// Registered memory that starts out as the pattern of `seed`.
struct Buffer {
    Buffer(Memory kind, size_t bytes, uint64_t seed, rt_access access = RT_ACCESS_READ_WRITE);
    Buffer(const Buffer &) = delete;
    ~Buffer();
    rt_view view(size_t offset, size_t count) const;
    rt_view view() const { return view(0, bytes); }
    rt_remote remote() const;
    void deregister();

    Memory kind;
    size_t bytes;
    char *data = nullptr;
    rt_memory *memory = nullptr;
};

rt_remote part(rt_remote whole, size_t offset, size_t bytes);

struct Transport {
    explicit Transport(uint32_t providers = RT_PROVIDER_SHM);
    Transport(const Transport &) = delete;
    ~Transport() { close(); }
    operator rt_transport *() const { return handle; }
    rt_endpoint *connect(const char *address) const;
    void close();

    rt_transport *handle = nullptr;
};

// One of two connected peers. It also has a socket to the other that bypasses the library.
struct Side {
    Side(int socket, uint32_t providers);

    template <class T>
    void tell(const T &value) const {
        send_bytes(&value, sizeof value);
    }
    template <class T>
    T hear() const {
        T value;
        receive_bytes(&value, sizeof value);
        return value;
    }
    void meet() const;

    // For the first side, when the second is a process. Each returns once it has taken effect.
    void stop_other() const;
    void await_other_stopped() const;
    void continue_other() const;
    void kill_other();

    Transport transport;
    rt_endpoint *peer = nullptr;
    std::string other_address;
    const mctest::Child *other = nullptr;
    bool killed_other = false;

private:
    void send_bytes(const void *data, size_t bytes) const;
    void receive_bytes(void *data, size_t bytes) const;
    int socket_;
};

using Role = std::function<void(Side &)>;

// Neither side closes until both roles have returned. `first` runs on the calling thread.
void run_threads(uint32_t providers, const Role &first, const Role &second);
void run_processes(uint32_t providers, const Role &first, const Role &second);

// A role that only has to be there, and one that waits to be killed.
void stand_by(Side &side);
[[noreturn]] void await_death();

struct Arrangement {
    rt_provider provider;
    bool forked;
    Memory memory;
    bool single_copy;
};

// Every combination worth running, for each provider that works here.
std::vector<Arrangement> all_arrangements();
std::vector<Arrangement> forked_arrangements();
std::string name_of(const testing::TestParamInfo<Arrangement> &info);

class PairTest : public testing::TestWithParam<Arrangement> {
protected:
    static void run(const Role &first, const Role &second);
    static Memory memory() { return GetParam().memory; }
};

constexpr uint32_t tcp = RT_PROVIDER_TCP;

// The suites that every provider must pass.
class Conformance : public PairTest {};
class Faults : public PairTest {};
