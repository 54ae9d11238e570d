// Runs a test's body on several ranks, each a process. MC_TEST_NCCL says on what: the stand-in as
// "2.28" or as "newest" (the default), or "real" NCCL and GPUs.
#pragma once

#include "standin.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <string>
#include <vector>

using Counts = std::vector<int64_t>;
using Floats = std::vector<float>;

// Valid in a rank.
extern const ncclx_table *api;

bool on_stand_in();

void *stand_in_symbol(const char *name);
#define STAND_IN(name)                                                                             \
    reinterpret_cast<decltype(&standin_##name)>(stand_in_symbol("standin_" #name))

// Plain functions, since each of googletest's macros is slow to compile.
void check(bool holds, const char *what, int line);
void check_result(int result, const char *what, int line);
void check_error(ncclResult_t result, ncclxCause cause, const std::string &text, int line);
void check_bytes(const void *got, size_t got_bytes, const void *wanted, size_t wanted_bytes,
                 size_t element, int line);
template <class T>
void check_same(const std::vector<T> &got, const std::vector<T> &wanted, int line) {
    check_bytes(got.data(), got.size() * sizeof(T), wanted.data(), wanted.size() * sizeof(T),
                sizeof(T), line);
}
#define CHECK(...) check(bool(__VA_ARGS__), #__VA_ARGS__, __LINE__)
#define OK(...) check_result(__VA_ARGS__, #__VA_ARGS__, __LINE__)
#define FAILS(call, cause, text) check_error(call, ncclxCause##cause, text, __LINE__)
#define SAME(got, ...) check_same(got, __VA_ARGS__, __LINE__)

// Goes with any failure of this rank.
extern std::string context;

struct Rank {
    int rank = 0, size = 1, device = 0;
    ncclComm_t comm = nullptr; // made and destroyed with NCCL's own calls, unless set to nullptr
    cudaStream_t stream = nullptr;
    int misuses = 0; // that the stand-in must have counted by the end

    void barrier();
    ncclUniqueId share_id();
    ncclComm_t new_comm(bool blocking = true);
    ncclResult_t wait() { return ncclxStreamSynchronize(comm, stream); }
    void hint(const char *key, const std::string &value);
    std::string dump();

    // Captures what `calls` put on the stream.
    cudaGraphExec_t capture(const std::function<void()> &calls,
                            cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal);
};

// The rank that this process is.
extern Rank self;

// Ends the test as skipped. Every rank must call it.
[[noreturn]] void skip(const std::string &reason);

// Ends this rank at once, as passed, without cleaning up.
[[noreturn]] void end_rank();

void run(int size, const std::function<void()> &body);

// On the stand-in, 1 to 8 ranks, or 1, 2 and 5 under a sanitizer. On real NCCL, 1, 2 on one GPU,
// and then one on each GPU, if there are more.
void run_on_every_size(const std::function<void()> &body);

// One process, in which nothing has been loaded yet.
void run_bare(const std::function<void()> &body);

// Holds a stream back, from here until it is opened.
class Gate {
public:
    explicit Gate(cudaStream_t stream);
    ~Gate();
    void open();

private:
    int ends[2];
    cudaStream_t stream;
};

// Device memory between two guards, which every read checks.
class Memory {
public:
    Memory(size_t bytes, size_t misalignment);
    Memory(const Memory &) = delete;
    ~Memory();

protected:
    void write(const void *from);
    void read(void *to) const;
    char *start, *base;
    size_t bytes;
};

template <class T>
class Buffer : Memory {
public:
    Buffer(const std::vector<T> &values, size_t misalignment = 0)
        : Memory(values.size() * sizeof(T), misalignment) {
        write(values.data());
    }
    Buffer(size_t count, T value) : Buffer(std::vector<T>(count, value)) {}
    operator T *() const { return reinterpret_cast<T *>(start); }
    size_t size() const { return bytes / sizeof(T); }

    // Each in the order of self.stream. Values past those given are zero.
    void set(std::vector<T> values) {
        values.resize(size());
        write(values.data());
    }
    std::vector<T> get() const {
        std::vector<T> values(size());
        read(values.data());
        return values;
    }
};

// Seeded, and different for every pair of arguments.
uint64_t noise(uint64_t a, uint64_t b);

template <class T, class Function>
std::vector<T> tabulate(size_t count, Function value_at) {
    std::vector<T> values(count);
    for (size_t i = 0; i < count; i++)
        values[i] = T(value_at(i));
    return values;
}

inline bool contains(const std::string &text, const std::string &part) {
    return text.find(part) != std::string::npos;
}
