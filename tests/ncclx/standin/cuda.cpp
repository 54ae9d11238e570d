// The CUDA runtime: memory, streams, events and graphs, under one lock.
#include "device.hpp"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <thread>

namespace standin {

using Clock = std::chrono::steady_clock;
using std::shared_ptr;

constexpr size_t page = 4096, device_capacity = size_t{16} << 30;

struct Allocation {
    std::unique_ptr<Resource> counted = std::make_unique<Resource>();
    char *address = nullptr, *data = nullptr; // the same, unless the host must keep out
    size_t bytes = 0;
    int device = 0;
    bool pinned = false, shareable = false;
    ~Allocation() {
        if (address != data)
            munmap(address, bytes + page);
        free(data);
    }
};

struct Graph {
    unsigned long long id = 0;
    cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
    std::thread::id thread;
    Stream *origin = nullptr;
    bool open = true, spoilt = false;
    std::vector<shared_ptr<void>> owned;
    std::vector<Work> nodes; // the order of capture is one in which they may run
    std::vector<shared_ptr<Stream>> members;
};

struct Stream {
    struct Task {
        std::function<void()> run;
        std::vector<Mark> after;
    };
    int device = 0;
    bool legacy = false, blocking = true, running = false, urgent = false;
    uint64_t launched = 0, done = 0;
    std::deque<Task> tasks;
    std::condition_variable wake, progress;
    shared_ptr<Graph> capture;
};

struct Event {
    int device = 0;
    bool timed = false, captured = false;
    Mark mark;
    shared_ptr<Clock::time_point> time;
    std::weak_ptr<Graph> capture;
};

struct Handle : Resource {
    char kind = 0;
    shared_ptr<void> object;
};

struct Runtime {
    std::mutex mutex;
    std::map<uintptr_t, shared_ptr<Allocation>> memory;
    std::map<const void *, Handle> handles;
    uintptr_t last_handle = page;
    std::map<int, shared_ptr<Stream>> legacy;
    std::map<Stream *, shared_ptr<Stream>> running;
    std::map<Graph *, shared_ptr<Graph>> captures;
    std::set<std::pair<const void *, int>> loaded; // kernels, on their devices
    std::map<int, int> loading;                    // threads, on each device
    std::condition_variable has_loaded;
    unsigned contexts = 0;
    std::atomic<cudaError_t> lost{cudaSuccess};
    std::mutex text_mutex;
    std::string failing_function, misuse;
    Runtime *inherited = nullptr; // kept reachable, or a forked child would report it as a leak
};

// Never destroyed, since its threads run until the process ends. A forked child starts afresh.
static Runtime *the = [] {
    pthread_atfork(nullptr, nullptr, [] {
        Runtime *parents = the;
        the = new Runtime;
        the->inherited = parents;
    });
    return new Runtime;
}();

static std::atomic<int> resources, misuses;
static std::atomic<long> calls_until_failure;
static thread_local long countdown;
static thread_local const char *failed_call;
static thread_local int device_now;
static thread_local bool has_context;
static thread_local cudaError_t last_error;
static thread_local cudaStreamCaptureMode thread_mode;

Resource::Resource() {
    resources++;
}

Resource::~Resource() {
    resources--;
}

long setting(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text && *text ? strtol(text, nullptr, 10) : otherwise;
}

bool must_fail(const char *function) {
    static const char *const polls[] = {"cudaStreamQuery", "cudaEventQuery", "cudaEventElapsedTime",
                                        "ncclCommGetAsyncError"};
    long poll = 0;
    for (long k = 0; k < 4 && countdown != 0; k++)
        poll = strcmp(function, polls[k]) == 0 ? -1 - k : poll;
    bool fails = poll ? countdown == poll : countdown > 0 && --countdown == 0;
    if (fails)
        countdown = 0;
    if (!fails && calls_until_failure > 0) {
        Lock lock(the->text_mutex);
        fails = the->failing_function == function && --calls_until_failure == 0;
    }
    if (fails)
        failed_call = function;
    return fails;
}

void misuse(const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "stand-in: %s\n", text);
    Lock lock(the->text_mutex);
    the->misuse = text;
    misuses++;
}

const char *last_misuse() {
    static thread_local char text[256];
    Lock lock(the->text_mutex);
    snprintf(text, sizeof text, "%s", the->misuse.c_str());
    return text;
}

void fault(const char *what) {
    misuse("%s ran on memory that is gone", what);
    the->lost = cudaErrorIllegalAddress;
}

int current_device() {
    return device_now;
}

// ---- Memory ----

// The end of an allocation counts as in it, for no bytes.
static Allocation *allocation_at(const void *address, size_t bytes) {
    auto next = the->memory.upper_bound(uintptr_t(address));
    if (next == the->memory.begin())
        return nullptr;
    Allocation *found = std::prev(next)->second.get();
    size_t offset = uintptr_t(address) - uintptr_t(found->address);
    return offset <= found->bytes && bytes <= found->bytes - offset ? found : nullptr;
}

char *backing(const void *address, size_t bytes, int device) {
    Lock lock(the->mutex);
    Allocation *found = allocation_at(address, bytes);
    if (!found || (device >= 0 && !found->pinned && found->device != device))
        return nullptr;
    return found->data + (static_cast<const char *>(address) - found->address);
}

// The data is malloc's and exactly as long as asked, so that sanitizers see every overrun.
static cudaError_t allocate(void **address, size_t bytes, bool pinned, bool shareable = false) {
    *address = nullptr;
    void *data = nullptr;
    if (bytes == 0)
        return cudaSuccess;
    if (bytes > device_capacity || posix_memalign(&data, page, bytes) != 0)
        return cudaErrorMemoryAllocation;
    memset(data, 0xa5, std::min(bytes, size_t{1} << 20));
    auto made = std::make_shared<Allocation>();
    made->address = made->data = static_cast<char *>(data);
    made->bytes = bytes;
    made->device = device_now;
    made->pinned = pinned;
    made->shareable = shareable;
    if (!pinned && !setting("MC_STANDIN_VISIBLE", 0)) {
        void *hidden = mmap(nullptr, bytes + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (hidden == MAP_FAILED)
            return cudaErrorMemoryAllocation;
        made->address = static_cast<char *>(hidden);
    }
    the->memory[uintptr_t(*address = made->address)] = made;
    return cudaSuccess;
}

// ---- Streams ----

static bool is_reached(const Mark &mark) {
    if (!mark.stream || mark.stream->done >= mark.ticket)
        return true;
    mark.stream->urgent = true;
    mark.stream->wake.notify_one();
    return false;
}

// Takes a copy, since the lock is released.
static void await(Lock &lock, Mark mark) { // NOLINT(performance-unnecessary-value-param)
    while (!is_reached(mark))
        mark.stream->progress.wait(lock);
}

static Mark end_of(const shared_ptr<Stream> &stream) {
    return {stream, stream->launched};
}

static void work_through(const shared_ptr<Stream> &stream) {
    using namespace std::chrono_literals;
    Lock lock(the->mutex);
    while (stream->wake.wait_for(lock, 100ms, [&] { return !stream->tasks.empty(); })) {
        stream->wake.wait_for(lock, 1ms, [&] { return stream->urgent; });
        while (!stream->tasks.empty()) {
            Stream::Task task = std::move(stream->tasks.front());
            stream->tasks.pop_front();
            for (const Mark &mark : task.after)
                await(lock, mark);
            lock.unlock();
            if (task.run)
                task.run();
            task = {};
            lock.lock();
            stream->done++;
            stream->progress.notify_all();
        }
        stream->urgent = false;
    }
    stream->running = false;
    the->running.erase(stream.get());
}

static void push(const shared_ptr<Stream> &stream, const Work &work, std::vector<Mark> after = {}) {
    for (const auto &[key, other] : the->running) // the legacy stream and blocking ones take turns
        if (other->device == stream->device && other->legacy != stream->legacy && other->blocking &&
            stream->blocking)
            after.push_back(end_of(other));
    stream->launched++;
    for (const auto &sequence : work.sequences) {
        if (sequence->last.stream != stream)
            after.push_back(sequence->last);
        sequence->last = end_of(stream);
    }
    stream->tasks.push_back({work.run, std::move(after)});
    if (!stream->running) {
        stream->running = true;
        the->running[stream.get()] = stream;
        std::thread(work_through, stream).detach();
    } else if (stream->tasks.size() == 1) {
        stream->wake.notify_one();
    }
}

static cudaError_t submit(const shared_ptr<Stream> &stream, Work work) {
    if (!stream->capture)
        push(stream, work);
    else if (stream->capture->spoilt)
        return cudaErrorStreamCaptureInvalidated;
    else
        stream->capture->nodes.push_back(std::move(work));
    return cudaSuccess;
}

template <class Type>
static Type *give_out(char kind, shared_ptr<void> object) {
    auto *handle = reinterpret_cast<Type *>(the->last_handle += 16);
    the->handles[handle].kind = kind;
    the->handles[handle].object = std::move(object);
    return handle;
}

template <class Type>
static shared_ptr<Type> look_up(char kind, const void *handle) {
    auto found = the->handles.find(handle);
    if (found != the->handles.end() && found->second.kind == kind)
        return std::static_pointer_cast<Type>(found->second.object);
    misuse("%p is not a live handle of kind %c", handle, kind);
    return nullptr;
}

static shared_ptr<Stream> find_stream(cudaStream_t handle, int device = device_now) {
    static thread_local std::map<int, shared_ptr<Stream>> of_thread;
    if (uintptr_t(handle) > uintptr_t(cudaStreamPerThread))
        return look_up<Stream>('s', handle);
    shared_ptr<Stream> &stream = (handle == cudaStreamPerThread ? of_thread : the->legacy)[device];
    if (!stream) {
        stream = std::make_shared<Stream>();
        stream->device = device;
        stream->legacy = handle != cudaStreamPerThread;
    }
    return stream;
}

shared_ptr<Stream> stream_on(int device, cudaStream_t handle) {
    Lock lock(the->mutex);
    shared_ptr<Stream> stream = find_stream(handle, device);
    return stream && stream->device == device ? stream : nullptr;
}

bool is_capturing(const Stream &stream) {
    Lock lock(the->mutex);
    return bool(stream.capture);
}

cudaError_t launch(const std::vector<shared_ptr<Stream>> &streams, Work work) {
    Lock lock(the->mutex);
    if (streams[0]->capture)
        return submit(streams[0], std::move(work));
    std::vector<Mark> others;
    for (size_t i = 1; i < streams.size(); i++)
        others.push_back(end_of(streams[i]));
    push(streams[0], work, others);
    for (size_t i = 1; i < streams.size(); i++)
        push(streams[i], {}, {end_of(streams[0])});
    return cudaSuccess;
}

void drain(const Sequence &sequence) {
    Lock lock(the->mutex);
    await(lock, sequence.last);
}

bool has_ended(const Sequence &sequence) {
    Lock lock(the->mutex);
    return is_reached(sequence.last);
}

static void await_device(Lock &lock, int device) {
    std::vector<Mark> ends;
    for (const auto &[key, stream] : the->running)
        if (stream->device == device)
            ends.push_back(end_of(stream));
    for (const Mark &mark : ends)
        await(lock, mark);
}

static void load_kernel(Lock &lock, const void *kernel) {
    if (kernel && !the->loaded.emplace(kernel, device_now).second)
        return;
    the->loading[device_now]++;
    await_device(lock, device_now);
    the->loading[device_now]--;
    the->has_loaded.notify_all();
}

static void await_loading(Lock &lock, int device) {
    the->has_loaded.wait(lock, [=] { return the->loading[device] == 0; });
}

static void make_context() {
    has_context = true;
    the->contexts |= 1U << device_now;
}

// Spoils the captures that forbid this thread an unsafe call.
static bool is_unsafe(const char *function) {
    bool unsafe = false;
    for (const auto &[key, graph] : the->captures) {
        bool own = graph->thread == std::this_thread::get_id();
        if (thread_mode != cudaStreamCaptureModeRelaxed &&
            (own ? graph->mode != cudaStreamCaptureModeRelaxed
                 : graph->mode == cudaStreamCaptureModeGlobal && thread_mode == graph->mode))
            unsafe = graph->spoilt = true;
    }
    if (unsafe)
        misuse("%s was called during a capture", function);
    return unsafe;
}

void synchronize_and_go_back(const char *function) {
    Lock lock(the->mutex);
    is_unsafe(function);
    make_context();
}

static cudaError_t release(Lock &lock, void *address, bool pinned, bool shareable) {
    auto found = the->memory.find(uintptr_t(address));
    if (found == the->memory.end() || found->second->pinned != pinned ||
        found->second->shareable != shareable) {
        if (address)
            misuse("%p is freed, but was not allocated that way", address);
        return address ? cudaErrorInvalidValue : cudaSuccess;
    }
    if (!shareable) // unmapping need not wait
        await_device(lock, found->second->device);
    the->memory.erase(uintptr_t(address));
    return cudaSuccess;
}

void *allocate_shareable(size_t bytes) {
    Lock lock(the->mutex);
    void *address;
    allocate(&address, bytes, false, true);
    return address;
}

bool is_shareable(const void *address) {
    Lock lock(the->mutex);
    Allocation *found = allocation_at(address, 1);
    return found && found->shareable;
}

bool free_shareable(void *address) {
    Lock lock(the->mutex);
    make_context(); // NCCL selects the device that was current
    return release(lock, address, false, true) == cudaSuccess;
}

// ---- The functions ----

enum Manner {
    plain = 0,
    unsafe = 1,
    frees = 2,
    allocates = 4
};

// Starts every function: it takes the lock, and fails if it is told to.
struct Entry {
    Lock lock{the->mutex};
    cudaError_t early = cudaSuccess, late = cudaSuccess;
    Entry(const char *function, int manner) {
        if (manner != plain)
            make_context();
        if (must_fail(function))
            (manner & frees ? late : early) =
                manner & allocates ? cudaErrorMemoryAllocation : cudaErrorUnknown;
        else if (manner & unsafe && is_unsafe(function))
            early = cudaErrorStreamCaptureUnsupported;
    }
    cudaError_t operator()(cudaError_t error) const {
        error = late ? late : error ? error : the->lost.load();
        if (error != cudaSuccess && error != cudaErrorNotReady)
            last_error = error;
        return error;
    }
};

#define ENTER(manner)                                                                              \
    Entry leave(__func__, manner);                                                                 \
    if (leave.early)                                                                               \
    return leave(leave.early)
#define FIND(name, expression)                                                                     \
    auto name = expression;                                                                        \
    if (!(name))                                                                                   \
    return leave(cudaErrorInvalidResourceHandle)

// One side of a copy of `height` rows.
struct Side {
    char *address;
    size_t pitch, span;
    bool known; // to CUDA, or else pageable
    bool on_device;
    bool valid;
    Side(const void *start, size_t pitch, size_t width, size_t height)
        : address(static_cast<char *>(const_cast<void *>(start))), pitch(pitch),
          span(pitch * (height - 1) + width), known(allocation_at(start, 1)),
          on_device(known && !allocation_at(start, 1)->pinned),
          valid(start && pitch >= width && (!known || allocation_at(start, span))) {}
    char *data() const { return known ? backing(address, span, -1) : address; }
};

// As in CUDA, pageable memory is read before the call returns, and written before it does.
static cudaError_t copy(Lock &lock, void *to, size_t to_pitch, const void *from, size_t from_pitch,
                        size_t width, size_t height, cudaMemcpyKind kind,
                        const shared_ptr<Stream> &stream) {
    if (width == 0 || height == 0)
        return cudaSuccess;
    Side target(to, to_pitch, width, height), source(from, from_pitch, width, height);
    if (!target.valid || !source.valid ||
        (kind != cudaMemcpyDefault && kind != 2 * source.on_device + target.on_device)) {
        misuse("a copy of %zu rows of %zu bytes is out of bounds, or of the wrong kind", height,
               width);
        return cudaErrorInvalidValue;
    }
    shared_ptr<std::vector<char>> staged;
    if (!source.known && target.known && !stream->capture) {
        staged = std::make_shared<std::vector<char>>(source.address, source.address + source.span);
        source.address = staged->data();
    }
    auto run = [target, source, width, height, staged] {
        char *out = target.data(), *in = source.data();
        if (!out || !in)
            return fault("a copy");
        if (height == 1 && out != in && out < in + width && in < out + width)
            misuse("the two sides of a copy overlap");
        for (size_t row = 0; row < height; row++)
            memmove(out + row * target.pitch, in + row * source.pitch, width);
    };
    cudaError_t error = submit(stream, {run, {}});
    if (!target.known && !stream->capture)
        await(lock, end_of(stream));
    return error;
}

static cudaError_t query(Lock &lock, const Mark &mark, bool waits) {
    if (waits)
        await(lock, mark);
    return waits || is_reached(mark) ? cudaSuccess : cudaErrorNotReady;
}

static cudaError_t query_stream(Lock &lock, const shared_ptr<Stream> &stream, bool waits) {
    await_loading(lock, stream->device);
    if (!stream->capture)
        return query(lock, end_of(stream), waits);
    misuse("a stream was queried while it captured");
    stream->capture->spoilt = true;
    return cudaErrorStreamCaptureUnsupported;
}

static cudaError_t forget(char kind, const void *handle) {
    return look_up<void>(kind, handle) && the->handles.erase(handle)
               ? cudaSuccess
               : cudaErrorInvalidResourceHandle;
}

static int dma_buf(void *descriptor, unsigned long long address, size_t bytes, int type,
                   unsigned long long flags) {
    if (address % page || bytes % page || type != 1 || flags ||
        !backing(reinterpret_cast<void *>(address), bytes - page + 1, device_now))
        return cudaErrorInvalidValue;
    if (!setting("MC_STANDIN_DMA_BUF", 0))
        return cudaErrorNotSupported;
    int file = *static_cast<int *>(descriptor) = memfd_create("stand-in dma-buf", MFD_CLOEXEC);
    return ftruncate(file, off_t(bytes)) == 0 ? cudaSuccess : cudaErrorUnknown;
}

static int get_context(void **context) {
    *context = has_context ? &has_context : nullptr;
    return 0;
}

static int get_attributes(unsigned count, const unsigned *attributes, void **values,
                          unsigned long long address) {
    tally("cuPointerGetAttributes");
    Lock lock(the->mutex);
    const Allocation *found = allocation_at(reinterpret_cast<void *>(address), 1);
    for (unsigned i = 0; i < count; i++) {
        int *value = static_cast<int *>(values[i]);
        if (attributes[i] == 2) // the type: none, the host's or a device's
            *value = !found ? 0 : found->pinned ? 1 : 2;
        else if (attributes[i] == 8) // whether it is managed
            *value = 0;
        else if (attributes[i] == 9)
            *value = found ? found->device : -2;
        else if (attributes[i] == 10) // whether it is cudaMalloc's
            *value = found && !found->pinned && !found->shareable;
        else if (attributes[i] != 11 &&
                 attributes[i] != 12) // what is reserved: its start, and size
            return cudaErrorInvalidValue;
        else if (found)
            *static_cast<size_t *>(values[i]) = attributes[i] == 11
                                                    ? uintptr_t(found->address)
                                                    : found->bytes + found->shareable * page;
    }
    return cudaSuccess;
}

// A kernel that follows a pointer which its device cannot use then crashes.
static void *translate(const void *pointer) {
    char *data = pointer ? backing(pointer, 0, device_now) : nullptr;
    return data || !pointer ? data : reinterpret_cast<void *>(page);
}

} // namespace standin

using namespace standin;

void standin_fail_call(long n) {
    countdown = n;
    failed_call = nullptr;
}

const char *standin_failed_call() {
    return failed_call;
}

void standin_fail_function(const char *name, long n) {
    Lock lock(the->text_mutex);
    the->failing_function = name;
    calls_until_failure = n;
}

void standin_load_kernel() {
    Lock lock(the->mutex);
    load_kernel(lock, nullptr);
}

unsigned standin_contexts() {
    Lock lock(the->mutex);
    return the->contexts;
}

int standin_misuses() {
    return misuses;
}

int standin_resources() {
    return resources;
}

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorNoDevice           ? "no CUDA-capable device is detected"
           : error == cudaErrorMemoryAllocation ? "out of memory"
           : error == cudaErrorUnknown          ? "unknown error"
                                                : last_misuse();
}

cudaError_t cudaGetLastError() {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    ENTER(plain);
    *version = int(setting("MC_STANDIN_CUDA_VERSION", 13000));
    return leave(cudaSuccess);
}

cudaError_t cudaGetDeviceCount(int *count) {
    ENTER(plain);
    *count = int(setting("MC_STANDIN_DEVICES", 8));
    return leave(*count ? cudaSuccess : cudaErrorNoDevice);
}

cudaError_t cudaGetDevice(int *device) {
    ENTER(plain);
    *device = device_now;
    return leave(cudaSuccess);
}

cudaError_t cudaSetDevice(int device) {
    ENTER(plain);
    if (device < 0 || device >= setting("MC_STANDIN_DEVICES", 8))
        return leave(cudaErrorInvalidDevice);
    device_now = device;
    make_context();
    return leave(cudaSuccess);
}

cudaError_t cudaDeviceSynchronize() {
    ENTER(unsafe);
    await_device(leave.lock, device_now);
    return leave(cudaSuccess);
}

cudaError_t cudaMalloc(void **address, size_t bytes) {
    ENTER(unsafe | allocates);
    return leave(allocate(address, bytes, false));
}

cudaError_t cudaHostAlloc(void **address, size_t bytes, unsigned flags) {
    ENTER(unsafe | allocates);
    cudaError_t error = allocate(address, bytes, true);
    if (*address && flags == cudaHostAllocPortable)
        resources -= 4; // see standin_resources
    return leave(error);
}

cudaError_t cudaFree(void *address) {
    ENTER(unsafe | frees);
    return leave(release(leave.lock, address, false, false));
}

cudaError_t cudaFreeHost(void *address) {
    ENTER(unsafe | frees);
    return leave(release(leave.lock, address, true, false));
}

cudaError_t cudaMallocAsync(void **address, size_t bytes, cudaStream_t handle) {
    ENTER(allocates);
    FIND(stream, find_stream(handle));
    if (!stream->capture && is_unsafe(__func__))
        return leave(cudaErrorStreamCaptureUnsupported);
    return leave(allocate(address, bytes, false));
}

cudaError_t cudaFreeAsync(void *address, cudaStream_t handle) {
    ENTER(frees);
    FIND(stream, find_stream(handle));
    if (!the->memory.count(uintptr_t(address)))
        return leave(address ? cudaErrorInvalidValue : cudaSuccess);
    shared_ptr<void> last_use(address, [](void *gone) {
        Lock lock(the->mutex);
        the->memory.erase(uintptr_t(gone));
    });
    if (stream->capture)
        stream->capture->owned.push_back(last_use);
    else
        push(stream, {[last_use] {}, {}});
    return leave(cudaSuccess);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *address) {
    ENTER(plain);
    make_context();
    Allocation *found = allocation_at(address, 1);
    *attributes = {};
    attributes->device = found ? found->device : -2;
    if (found) {
        attributes->type = found->pinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
        attributes->devicePointer = const_cast<void *>(address);
    }
    attributes->hostPointer = found && !found->pinned ? nullptr : const_cast<void *>(address);
    return leave(cudaSuccess);
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind kind) {
    ENTER(unsafe);
    shared_ptr<Stream> stream = find_stream(nullptr);
    cudaError_t error = copy(leave.lock, to, bytes, from, bytes, bytes, 1, kind, stream);
    await(leave.lock, end_of(stream));
    return leave(error);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t handle) {
    ENTER(plain);
    FIND(stream, find_stream(handle));
    return leave(copy(leave.lock, to, bytes, from, bytes, bytes, 1, kind, stream));
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t handle) {
    ENTER(plain);
    FIND(stream, find_stream(handle));
    return leave(copy(leave.lock, to, to_pitch, from, from_pitch, width, height, kind, stream));
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t handle) {
    ENTER(plain);
    FIND(stream, find_stream(handle));
    if (bytes == 0 || !allocation_at(to, bytes))
        return leave(bytes ? cudaErrorInvalidValue : cudaSuccess);
    auto run = [=] {
        char *data = backing(to, bytes, -1);
        data ? void(memset(data, value, bytes)) : fault("a memset");
    };
    return leave(submit(stream, {run, {}}));
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *handle, unsigned flags) {
    ENTER(plain);
    auto stream = std::make_shared<Stream>();
    stream->device = device_now;
    stream->blocking = !(flags & cudaStreamNonBlocking);
    *handle = give_out<CUstream_st>('s', stream);
    return leave(cudaSuccess);
}

cudaError_t cudaStreamCreate(cudaStream_t *handle) {
    return cudaStreamCreateWithFlags(handle, 0);
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
    ENTER(frees);
    return leave(forget('s', handle));
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
    ENTER(unsafe);
    FIND(stream, find_stream(handle));
    return leave(query_stream(leave.lock, stream, false));
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
    ENTER(unsafe);
    FIND(stream, find_stream(handle));
    return leave(query_stream(leave.lock, stream, true));
}

cudaError_t cudaLaunchHostFunc(cudaStream_t handle, cudaHostFn_t function, void *context) {
    ENTER(plain);
    FIND(stream, find_stream(handle));
    return leave(submit(stream, {[=] { function(context); }, {}}));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *handle, unsigned flags) {
    ENTER(plain);
    auto event = std::make_shared<Event>();
    event->device = device_now;
    event->timed = !(flags & cudaEventDisableTiming);
    *handle = give_out<CUevent_st>('e', event);
    return leave(cudaSuccess);
}

cudaError_t cudaEventCreate(cudaEvent_t *handle) {
    return cudaEventCreateWithFlags(handle, 0);
}

cudaError_t cudaEventDestroy(cudaEvent_t handle) {
    ENTER(frees);
    return leave(forget('e', handle));
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream_handle) {
    ENTER(plain);
    FIND(event, look_up<Event>('e', handle));
    FIND(stream, find_stream(stream_handle));
    if (event->device != stream->device) {
        misuse("an event was recorded on another device's stream");
        return leave(cudaErrorInvalidResourceHandle);
    }
    event->capture = stream->capture;
    if ((event->captured = bool(stream->capture)))
        return leave(cudaSuccess);
    if (event->timed) {
        auto time = event->time = std::make_shared<Clock::time_point>();
        push(stream, {[time] { *time = Clock::now(); }, {}});
    } else if (stream->legacy) {
        push(stream, {});
    }
    event->mark = end_of(stream);
    return leave(cudaSuccess);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream_handle, cudaEvent_t handle, unsigned) {
    ENTER(plain);
    FIND(event, look_up<Event>('e', handle));
    FIND(stream, find_stream(stream_handle));
    shared_ptr<Graph> capture = event->capture.lock();
    if (capture && capture->open && !stream->capture && !stream->legacy) {
        stream->capture = capture;
        capture->members.push_back(stream);
    } else if (event->captured ? !capture || capture != stream->capture
                               : stream->capture && event->mark.stream) {
        misuse("a stream waited for an event across the edge of a capture");
        return leave(cudaErrorStreamCaptureIsolation);
    } else if (!stream->capture && event->mark.stream != stream) {
        push(stream, {}, {event->mark});
    }
    return leave(cudaSuccess);
}

cudaError_t cudaEventQuery(cudaEvent_t handle) {
    tally(__func__);
    ENTER(unsafe);
    FIND(event, look_up<Event>('e', handle));
    await_loading(leave.lock, event->device);
    if (event->captured || (event->mark.stream && event->mark.stream->capture))
        return leave(cudaErrorCapturedEvent);
    return leave(query(leave.lock, event->mark, false));
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
    ENTER(unsafe);
    FIND(event, look_up<Event>('e', handle));
    return leave(event->captured ? cudaErrorCapturedEvent : query(leave.lock, event->mark, true));
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t from, cudaEvent_t to) {
    ENTER(plain);
    FIND(start, look_up<Event>('e', from));
    FIND(end, look_up<Event>('e', to));
    if (!start->time || !end->time) {
        misuse("an event without a time was timed");
        return leave(cudaErrorInvalidResourceHandle);
    }
    if (!is_reached(start->mark) || !is_reached(end->mark))
        return leave(cudaErrorNotReady);
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
    return leave(cudaSuccess);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
    ENTER(plain);
    std::swap(*mode, thread_mode);
    return leave(cudaSuccess);
}

static cudaStreamCaptureStatus status_of(const Stream &stream) {
    return !stream.capture          ? cudaStreamCaptureStatusNone
           : stream.capture->spoilt ? cudaStreamCaptureStatusInvalidated
                                    : cudaStreamCaptureStatusActive;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus *status) {
    ENTER(plain);
    FIND(stream, find_stream(handle));
    *status = status_of(*stream);
    return leave(cudaSuccess);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **, const cudaGraphEdgeData **,
                                     size_t *) {
    ENTER(plain);
    FIND(stream, find_stream(handle));
    *status = status_of(*stream);
    if (id && stream->capture)
        *id = stream->capture->id;
    if (graph && stream->capture)
        *graph = reinterpret_cast<cudaGraph_t>(stream->capture->id);
    return leave(cudaSuccess);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
    ENTER(plain);
    FIND(stream, find_stream(handle));
    if (stream->legacy || stream->capture)
        return leave(stream->legacy ? cudaErrorStreamCaptureUnsupported : cudaErrorIllegalState);
    auto graph = stream->capture = std::make_shared<Graph>();
    graph->id = uintptr_t(give_out<CUgraph_st>('g', graph));
    graph->mode = mode;
    graph->thread = std::this_thread::get_id();
    graph->origin = stream.get();
    graph->members = {stream};
    the->captures[graph.get()] = graph;
    return leave(cudaSuccess);
}

// What a graph owns takes the lock as it goes, so each `graph` below outlives its `leave`.
cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t *made) {
    shared_ptr<Graph> graph;
    ENTER(frees);
    FIND(stream, find_stream(handle));
    graph = stream->capture;
    if (!graph || graph->origin != stream.get())
        return leave(cudaErrorIllegalState);
    for (const auto &member : graph->members)
        member->capture = nullptr;
    graph->members.clear();
    graph->open = false;
    the->captures.erase(graph.get());
    *made = reinterpret_cast<cudaGraph_t>(graph->id);
    if (!graph->spoilt && !leave.late)
        return leave(cudaSuccess);
    forget('g', *made);
    *made = nullptr;
    return leave(cudaErrorStreamCaptureInvalidated);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *made, cudaGraph_t handle,
                                          unsigned long long) {
    ENTER(plain);
    FIND(graph, look_up<Graph>('g', handle));
    *made = give_out<CUgraphExec_st>('x', graph);
    return leave(cudaSuccess);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t handle, cudaStream_t stream_handle) {
    ENTER(plain);
    FIND(graph, look_up<Graph>('x', handle));
    FIND(stream, find_stream(stream_handle));
    for (const Work &node : graph->nodes)
        submit(stream, node);
    return leave(submit(stream, {[graph] {}, {}}));
}

cudaError_t cudaGraphDestroy(cudaGraph_t handle) {
    shared_ptr<Graph> graph;
    ENTER(frees);
    graph = look_up<Graph>('g', handle);
    return leave(graph ? forget('g', handle) : cudaErrorInvalidValue);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t handle) {
    shared_ptr<Graph> graph;
    ENTER(frees);
    graph = look_up<Graph>('x', handle);
    return leave(graph ? forget('x', handle) : cudaErrorInvalidValue);
}

// A user object has one reference here, which moves to a graph or is released.
cudaError_t cudaUserObjectCreate(cudaUserObject_t *made, void *context, cudaHostFn_t destroy,
                                 unsigned references, unsigned flags) {
    ENTER(plain);
    if (references != 1 || flags != cudaUserObjectNoDestructorSync)
        return leave(cudaErrorInvalidValue);
    *made = give_out<CUuserObject_st>('u', shared_ptr<void>(context, destroy));
    return leave(cudaSuccess);
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t handle, unsigned) {
    ENTER(frees);
    return leave(forget('u', handle));
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph_handle, cudaUserObject_t handle, unsigned,
                                      unsigned flags) {
    ENTER(plain);
    FIND(graph, look_up<Graph>('g', graph_handle));
    FIND(object, look_up<void>('u', handle));
    graph->owned.push_back(object);
    return leave(flags & cudaGraphUserObjectMove ? forget('u', handle) : cudaSuccess);
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code, cudaJitOption *, void **,
                                unsigned, cudaLibraryOption *, void **, unsigned) {
    ENTER(unsafe);
    bool is_fatbin = uintptr_t(code) % 8 == 0 && memcmp(code, "\x50\xed\x55\xba", 4) == 0;
    if (!is_fatbin && memcmp(code, ".version", 8) != 0)
        return leave(cudaErrorInvalidKernelImage);
    *library = static_cast<cudaLibrary_t>(const_cast<void *>(code));
    return leave(cudaSuccess);
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *kernel, cudaLibrary_t, const char *name) {
    ENTER(plain);
    *kernel =
        reinterpret_cast<cudaKernel_t>(const_cast<standin_kernel *>(standin_find_kernel(name)));
    return leave(*kernel ? cudaSuccess : cudaErrorSymbolNotFound);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *, const void *function) {
    ENTER(unsafe);
    load_kernel(leave.lock, function);
    return leave(cudaSuccess);
}

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **parameters, size_t,
                             cudaStream_t handle) {
    ENTER(plain);
    FIND(stream, find_stream(handle));
    if (stream->device != device_now || grid.x * grid.y * grid.z == 0 || block.x - 1 >= 1024) {
        misuse("a kernel was launched on another device's stream, or with a bad shape");
        return leave(cudaErrorInvalidConfiguration);
    }
    load_kernel(leave.lock, function);
    const auto *kernel = static_cast<const standin_kernel *>(function);
    const auto *bytes = static_cast<const char *>(parameters[0]);
    auto run = [kernel, arguments = std::vector<char>(bytes, bytes + kernel->bytes),
                items = *static_cast<size_t *>(parameters[1]), device = device_now] {
        device_now = device;
        kernel->run(std::vector<char>(arguments).data(), items, translate);
    };
    return leave(submit(stream, {run, {}}));
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult *found) {
    ENTER(plain);
    *function =
        strcmp(name, "cuMemGetHandleForAddressRange") == 0 ? reinterpret_cast<void *>(dma_buf)
        : strcmp(name, "cuPointerGetAttributes") == 0 ? reinterpret_cast<void *>(get_attributes)
        : strcmp(name, "cuCtxGetCurrent") == 0        ? reinterpret_cast<void *>(get_context)
                                                      : nullptr;
    *found = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    return leave(cudaSuccess);
}
