#include "harness.hpp"

#include "runner/group.h"

#include <dlfcn.h>
#include <unistd.h>

const ncclx_table *api;
std::string context;
Rank self;

// Or every rank would give the stand-in's threads a second as it exits.
extern "C" const char *__tsan_default_options() {
    return "atexit_sleep_ms=0";
}

namespace {

constexpr double seconds_to_live = 500;
constexpr size_t guard = 256;
constexpr char guard_byte = 0x5a;

struct Common {
    pthread_barrier_t barrier;
    ncclUniqueId id;
    int devices;
} * shared;
const mctest::ProcessGroup *group;

std::string backend() {
    const char *name = getenv("MC_TEST_NCCL");
    return name ? name : "newest";
}

const char *stand_in_file() {
    return backend() == "2.28" ? STANDIN_2_28 : STANDIN_NEWEST;
}

[[noreturn]] void be_rank(int rank, int size, const std::function<void()> &body) {
    self.rank = rank;
    self.size = size;
    if (on_stand_in()) {
        setenv("MESHCOMMS_NCCL_LIBRARY", stand_in_file(), 1);
        setenv("MESHCOMMS_CUDA_LIBRARY", stand_in_file(), 1);
    }
    body();
    group->expect_end(rank);
    exit(0); // which runs the libraries' destructors, and the check for leaks
}

// Returns the number of devices that the ranks saw.
int fork_ranks(int size, const std::function<void()> &body) {
    const char *suite = testing::UnitTest::GetInstance()->current_test_suite()->name();
    if (!on_stand_in() && contains(suite, "StandIn")) {
        [] { GTEST_SKIP() << "it needs the stand-in's controls"; }();
        return 0;
    }
    const mctest::Shared<Common> common;
    shared = &*common;
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &attributes, size);
    mctest::ProcessGroup ranks;
    group = &ranks;
    ranks.run(
        size, [&](int rank) { be_rank(rank, size, body); }, seconds_to_live);
    ranks.report();
    return common->devices;
}

// NCCL lets ranks share a GPU if it takes them for different hosts. They then talk over sockets.
void share_gpus() {
    setenv("NCCL_HOSTID", ("rank" + std::to_string(self.rank)).c_str(), 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
}

void live(bool one_gpu, const std::function<void()> &body) {
    setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    ncclxInfo info{};
    info.size = sizeof info;
    if (ncclxGetInfo(&info) != ncclSuccess && !on_stand_in())
        skip(ncclxLastError());
    if (!info.kernels && !on_stand_in())
        skip("ncclx was built without nvcc");
    OK(ncclx_load(&api));
    if (self.rank == 0)
        shared->devices = info.devices;
    if (one_gpu || self.size > info.devices)
        share_gpus();
    self.device = one_gpu ? 0 : self.rank % info.devices;
    OK(api->cudaSetDevice(self.device));
    OK(api->cudaStreamCreateWithFlags(&self.stream, cudaStreamNonBlocking));
    self.comm = self.new_comm();
    body();
    if (self.comm)
        OK(self.wait());
    self.barrier();
    OK(ncclxCommRelease(self.comm));
    OK(api->ncclCommDestroy(self.comm));
    OK(api->cudaStreamDestroy(self.stream));
    if (on_stand_in()) {
        CHECK(STAND_IN(resources)() == 0);
        CHECK(STAND_IN(misuses)() == self.misuses);
    }
}

// The first failure ends the rank: what follows would only wait for peers, or repeat it.
[[noreturn]] void fail(int line, const std::string &text) {
    fprintf(stderr, "line %d, rank %d of %d, %s: %s\n", line, self.rank, self.size, context.c_str(),
            text.c_str());
    _exit(1);
}

} // namespace

bool on_stand_in() {
    return backend() != "real";
}

void *stand_in_symbol(const char *name) {
    return dlsym(dlopen(stand_in_file(), RTLD_NOW), name);
}

void check(bool holds, const char *what, int line) {
    if (!holds)
        fail(line, std::string("false: ") + what);
}

void check_result(int result, const char *what, int line) {
    if (result != 0)
        fail(line,
             what + (" gave " + std::to_string(result)) + "; last error: " + ncclxLastError());
}

void check_error(ncclResult_t result, ncclxCause cause, const std::string &text, int line) {
    if (result == ncclSuccess || ncclxLastCause() != cause || !contains(ncclxLastError(), text) ||
        (cause == ncclxCauseArgument && result != ncclInvalidArgument))
        fail(line, "wanted \"" + text + "\", got " + std::to_string(result) + " with cause " +
                       std::to_string(ncclxLastCause()) + ": " + ncclxLastError());
}

void check_bytes(const void *got, size_t got_bytes, const void *wanted, size_t wanted_bytes,
                 size_t element, int line) {
    check(got_bytes == wanted_bytes, "the lengths are equal", line);
    for (size_t at = 0; at < got_bytes; at += element) {
        unsigned long long a = 0, b = 0;
        memcpy(&a, static_cast<const char *>(got) + at, element);
        memcpy(&b, static_cast<const char *>(wanted) + at, element);
        char text[128];
        if (a != b &&
            snprintf(text, sizeof text, "element %zu is %#llx, not %#llx", at / element, a, b))
            fail(line, text);
    }
}

void skip(const std::string &reason) {
    self.barrier();
    if (self.rank == 0)
        [&] { GTEST_SKIP() << reason; }();
    self.barrier();
    end_rank();
}

void end_rank() {
    group->expect_end(self.rank);
    _exit(0);
}

void run(int size, const std::function<void()> &body) {
    fork_ranks(size, [&] { live(false, body); });
}

void run_on_every_size(const std::function<void()> &body) {
    int devices = fork_ranks(1, [&] { live(true, body); });
    for (int size = 2; size <= 8 && !testing::Test::HasFailure() && devices > 0; size++) {
        if (size == 2)
            fork_ranks(size, [&] { live(true, body); });
        if (on_stand_in() ? size == 5 || (size > 2 && !mctest::kSanitized)
                          : size == std::min(devices, 8))
            run(size, body);
    }
}

void run_bare(const std::function<void()> &body) {
    fork_ranks(1, body);
}

void Rank::barrier() {
    pthread_barrier_wait(&shared->barrier);
}

ncclUniqueId Rank::share_id() {
    if (rank == 0)
        OK(ncclxGetUniqueId(&shared->id));
    barrier();
    ncclUniqueId id = shared->id;
    barrier();
    return id;
}

ncclComm_t Rank::new_comm(bool blocking) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = blocking;
    ncclComm_t made;
    ncclResult_t result = api->ncclCommInitRankConfig(&made, size, share_id(), rank, &config);
    while (result == ncclInProgress && usleep(100) == 0)
        OK(api->ncclCommGetAsyncError(made, &result));
    OK(result);
    return made;
}

void Rank::hint(const char *key, const std::string &value) {
    OK(ncclxCommSetHint(comm, key, value.c_str()));
}

std::string Rank::dump() {
    char *json;
    OK(ncclxCommDump(comm, &json));
    std::string text = json;
    free(json);
    return text;
}

cudaGraphExec_t Rank::capture(const std::function<void()> &calls, cudaStreamCaptureMode mode) {
    cudaGraph_t graph;
    cudaGraphExec_t instance;
    OK(api->cudaStreamBeginCapture(stream, mode));
    calls();
    OK(api->cudaStreamEndCapture(stream, &graph));
    OK(api->cudaGraphInstantiateWithFlags(&instance, graph, 0));
    OK(api->cudaGraphDestroy(graph));
    return instance;
}

Gate::Gate(cudaStream_t stream) : stream(stream) {
    OK(pipe(ends));
    auto hold = [](void *file) {
        char nothing;
        OK(int(read(int(intptr_t(file)), &nothing, 1)));
    };
    OK(api->cudaLaunchHostFunc(stream, hold, reinterpret_cast<void *>(intptr_t(ends[0]))));
}

void Gate::open() {
    if (ends[1] >= 0)
        close(ends[1]);
    ends[1] = -1;
}

Gate::~Gate() {
    open();
    OK(api->cudaStreamSynchronize(stream));
    close(ends[0]);
}

Memory::Memory(size_t bytes, size_t misalignment) : bytes(bytes) {
    size_t all = 2 * guard + misalignment + bytes;
    OK(api->cudaMalloc(reinterpret_cast<void **>(&base), all));
    OK(api->cudaMemsetAsync(base, guard_byte, all, self.stream));
    start = base + guard + misalignment;
}

Memory::~Memory() {
    OK(api->cudaFree(base));
}

void Memory::write(const void *from) {
    if (bytes > 0)
        OK(api->cudaMemcpyAsync(start, from, bytes, cudaMemcpyHostToDevice, self.stream));
}

void Memory::read(void *to) const {
    std::vector<char> all(2 * guard + bytes);
    OK(api->cudaMemcpyAsync(all.data(), start - guard, all.size(), cudaMemcpyDeviceToHost,
                            self.stream));
    OK(api->cudaStreamSynchronize(self.stream));
    for (size_t i = 0; i < guard; i++)
        check(all[i] == guard_byte && all[guard + bytes + i] == guard_byte, "guards are intact", 0);
    std::copy_n(all.begin() + guard, bytes, static_cast<char *>(to));
}

uint64_t noise(uint64_t a, uint64_t b) {
    uint64_t bits = (a + 1) * 0xd1342543de82ef95 + (b + 1) * 0x2545f4914f6cdd1d;
    for (int round = 0; round < 2; round++)
        bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
    return bits ^ bits >> 32;
}
