// What the stand-in's NCCL needs of its CUDA.
#pragma once

#include "inside.h"

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace standin {

using Lock = std::unique_lock<std::mutex>;

long setting(const char *name, long otherwise);
bool must_fail(const char *function);
void misuse(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *last_misuse();
void tally(const char *name); // for standin_count

// Counted by standin_resources.
struct Resource {
    Resource();
    Resource(const Resource &) = delete;
    ~Resource();
};

int current_device();

// Where these bytes really are, if they lie in one allocation that `device` can use; else nullptr.
char *backing(const void *address, size_t bytes, int device);

// For memory that a window can expose.
void *allocate_shareable(size_t bytes);
bool is_shareable(const void *address);
bool free_shareable(void *address);

struct Stream;

// A point in a stream's work.
struct Mark {
    std::shared_ptr<Stream> stream;
    uint64_t ticket = 0;
};

// Work in a sequence runs in the order in which it was launched, whatever its streams.
struct Sequence {
    Mark last;
};

struct Work {
    std::function<void()> run;
    std::vector<std::shared_ptr<Sequence>> sequences;
};

// The stream that a handle means to this thread on `device`; nullptr if it is another's, or none.
std::shared_ptr<Stream> stream_on(int device, cudaStream_t handle);

bool is_capturing(const Stream &stream);

// On several streams, the work waits for all, and all for it.
cudaError_t launch(const std::vector<std::shared_ptr<Stream>> &streams, Work work);

void drain(const Sequence &sequence);
bool has_ended(const Sequence &sequence);

// What NCCL does on the caller's thread as it stops a communicator or deregisters: it may
// synchronize a stream, and then selects the device that was current.
void synchronize_and_go_back(const char *function);

// As when a kernel touches memory that is gone: the device is lost.
void fault(const char *what);

} // namespace standin
