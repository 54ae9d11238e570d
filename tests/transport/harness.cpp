#include "harness.hpp"

#include <rt/drive.h>

#include <csignal>
#include <cstring>
#include <sys/socket.h>
#include <thread>
#include <unistd.h>

// Some tests fork while a service thread sleeps.
extern "C" const char *__tsan_default_options() {
    return "die_after_fork=0";
}

// No test may listen on a real network, or connect over one.
__attribute__((constructor)) static void keep_to_loopback() {
    setenv("MESHCOMMS_SOCKET_IFNAME", "lo", 1);
    if (!getenv("SOFT_ROCE_GUEST"))
        setenv("UCX_NET_DEVICES", "lo", 1);
}

INSTANTIATE_TEST_SUITE_P(Every, Conformance, testing::ValuesIn(all_arrangements()), name_of);
INSTANTIATE_TEST_SUITE_P(Every, Faults, testing::ValuesIn(forked_arrangements()), name_of);

testing::AssertionResult ends_in(rt_status status, rt_status expected, const char *words) {
    if (status == expected && strstr(rt_last_error(), words))
        return testing::AssertionSuccess();
    return testing::AssertionFailure()
           << "expected " << rt_status_name(expected) << " \"" << words << "\", and got "
           << rt_status_name(status) << ": " << rt_last_error();
}

rt_call within(double seconds) {
    return into(nullptr, seconds);
}

rt_call into(rt_request **request, double seconds) {
    return {sizeof(rt_call), request, seconds, nullptr, nullptr};
}

rt_status finish(rt_request *request) {
    rt_status status = rt_request_wait(request);
    rt_request_free(request);
    return status;
}

// The sanitizers see the copy or comparison that follows, and would only slow this down.
__attribute__((no_sanitize("address", "thread", "undefined"))) static const char *
pattern_page(uint64_t (&words)[513], uint64_t seed, size_t first) {
    for (size_t i = 0; i < 513; i++) {
        uint64_t word = ((seed << 40) + first / 8 + i + 1) * 0x9e3779b97f4a7c15;
        words[i] = word ^ word >> 29 ^ word >> 47;
    }
    return reinterpret_cast<const char *>(words) + first % 8;
}

void fill(void *data, size_t bytes, uint64_t seed, size_t first) {
    uint64_t words[513];
    for (size_t at = 0; at < bytes; at += 4096)
        memcpy(static_cast<char *>(data) + at, pattern_page(words, seed, first + at),
               std::min<size_t>(4096, bytes - at));
}

testing::AssertionResult holds(const void *data, size_t bytes, uint64_t seed, size_t first) {
    uint64_t words[513];
    for (size_t at = 0; at < bytes; at += 4096)
        if (memcmp(static_cast<const char *>(data) + at, pattern_page(words, seed, first + at),
                   std::min<size_t>(4096, bytes - at)) != 0)
            return testing::AssertionFailure()
                   << "the page at " << at << " of " << bytes << " bytes is not pattern " << seed;
    return testing::AssertionSuccess();
}

ScopedVariable::ScopedVariable(const char *name, const char *value) : name_(name) {
    if (const char *previous = getenv(name))
        previous_ = previous;
    setenv(name, value, 1);
}

ScopedVariable::~ScopedVariable() {
    if (previous_)
        setenv(name_.c_str(), previous_->c_str(), 1);
    else
        unsetenv(name_.c_str());
}

CapturedLog::CapturedLog() {
    auto keep = [](void *self, rt_log_level, const char *line) {
        static_cast<CapturedLog *>(self)->lines.emplace_back(line);
    };
    rt_set_log_sink(keep, this);
}

CapturedLog::~CapturedLog() {
    rt_set_log_sink(nullptr, nullptr);
}

static void require(rt_status status) {
    if (status != RT_OK)
        throw std::runtime_error(rt_last_error());
}

Buffer::Buffer(Memory kind, size_t bytes, uint64_t seed, rt_access access)
    : kind(kind), bytes(bytes) {
    if (kind == Memory::Library)
        require(rt_alloc(bytes, reinterpret_cast<void **>(&data)));
    else
        data = new char[bytes];
    fill(data, bytes, seed);
    rt_memory_options options{};
    options.size = sizeof options;
    options.access = access;
    require(rt_register(data, bytes, &options, &memory));
}

Buffer::~Buffer() {
    deregister();
    if (kind == Memory::Private)
        delete[] data;
    else
        EXPECT_OK(rt_free(data));
}

rt_view Buffer::view(size_t offset, size_t count) const {
    rt_view view;
    require(rt_memory_view(memory, offset, count, &view));
    return view;
}

rt_remote Buffer::remote() const {
    rt_remote remote;
    require(rt_memory_remote(memory, 0, bytes, &remote));
    return remote;
}

void Buffer::deregister() {
    EXPECT_OK(rt_deregister(memory));
    memory = nullptr;
}

rt_remote part(rt_remote whole, size_t offset, size_t bytes) {
    whole.address += offset;
    whole.bytes = bytes;
    return whole;
}

Transport::Transport(uint32_t providers) {
    rt_options options{sizeof options, timeout_seconds, providers, 0};
    require(rt_bind(&options, &handle));
}

rt_endpoint *Transport::connect(const char *address) const {
    rt_endpoint *peer;
    require(rt_connect(handle, address, nullptr, &peer));
    return peer;
}

void Transport::close() {
    EXPECT_OK(rt_close(handle));
    handle = nullptr;
}

Side::Side(int socket, uint32_t providers) : transport(providers), socket_(socket) {
    char address[RT_MAX_ADDRESS] = {};
    snprintf(address, sizeof address, "%s", rt_address(transport));
    tell(address);
    receive_bytes(address, sizeof address);
    other_address = address;
    peer = transport.connect(address);
    meet();
}

// ThreadSanitizer cannot see that our service thread's copies are ordered with this thread by way
// of the other process. Passing through the locks that those copies do shows it: the registry's,
// and for ucx the transport's.
static void order_with_service_thread([[maybe_unused]] rt_transport *transport) {
#ifdef __SANITIZE_THREAD__
    Buffer nothing(Memory::Library, 0, 0);
    if (transport) {
        rt_drive_begin(transport);
        rt_drive_end(transport, false);
    }
#endif
}

void Side::send_bytes(const void *data, size_t bytes) const {
    order_with_service_thread(transport);
    if (send(socket_, data, bytes, MSG_NOSIGNAL) != static_cast<ssize_t>(bytes))
        throw std::runtime_error("the other side has left");
}

void Side::receive_bytes(void *data, size_t bytes) const {
    if (recv(socket_, data, bytes, MSG_WAITALL) != static_cast<ssize_t>(bytes))
        throw std::runtime_error("the other side has left");
    order_with_service_thread(transport);
}

void Side::meet() const {
    tell('m');
    hear<char>();
}

void Side::stop_other() const {
    other->send(SIGSTOP);
    await_other_stopped();
}

void Side::await_other_stopped() const {
    EXPECT_TRUE(other->await_stop());
}

void Side::continue_other() const {
    other->send(SIGCONT);
}

void Side::kill_other() {
    killed_other = true;
    other->send(SIGKILL);
    other->await_end();
}

// Returns whether the role killed the other side.
static bool play(int socket, uint32_t providers, const Role &role, const mctest::Child *other) {
    bool killed_other = false;
    mctest::catching([&] {
        Side side(socket, providers);
        side.other = other;
        role(side);
        killed_other = side.killed_other;
        if (killed_other)
            return;
        shutdown(socket, SHUT_WR);
        for (char byte; recv(socket, &byte, 1, 0) > 0;)
            continue;
    });
    close(socket);
    return killed_other;
}

void run_threads(uint32_t providers, const Role &first, const Role &second) {
    int sockets[2];
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
    std::thread other([&] { play(sockets[1], providers, second, nullptr); });
    play(sockets[0], providers, first, nullptr);
    other.join();
}

void run_processes(uint32_t providers, const Role &first, const Role &second) {
    int sockets[2];
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
    mctest::Child child([&] {
        close(sockets[0]);
        play(sockets[1], providers, second, nullptr);
    });
    close(sockets[1]);
    bool killed = play(sockets[0], providers, first, &child);
    if (testing::Test::HasFailure())
        child.send(SIGKILL);
    const mctest::ExitStatus status = child.wait();
    EXPECT_TRUE(killed ? status.signal == SIGKILL : status.code == 0)
        << "the other side " << status.describe();
}

void stand_by(Side &) {}

void await_death() {
    fflush(nullptr);
    if (testing::Test::HasFailure())
        _exit(1);
    for (;;)
        pause();
}

std::vector<Arrangement> all_arrangements() {
    std::vector<Arrangement> all;
    for (size_t i = 0; rt_provider_at(i); i++) {
        const rt_provider provider = rt_provider_at(i);
        if (rt_provider_check(provider) != RT_OK)
            continue;
        all.push_back({provider, false, Memory::Private, true});
        all.push_back({provider, true, Memory::Private, true});
        all.push_back({provider, true, Memory::Library, true});
    }
    all.push_back({RT_PROVIDER_SHM, true, Memory::Private, false});
    return all;
}

std::vector<Arrangement> forked_arrangements() {
    std::vector<Arrangement> forked;
    for (const Arrangement &arrangement : all_arrangements())
        if (arrangement.forked)
            forked.push_back(arrangement);
    return forked;
}

std::string name_of(const testing::TestParamInfo<Arrangement> &info) {
    return std::string(rt_provider_name(info.param.provider)) +
           (info.param.forked ? "_processes" : "_threads") +
           (info.param.memory == Memory::Library ? "_library" : "_private") +
           (info.param.single_copy ? "" : "_relayed");
}

void PairTest::run(const Role &first, const Role &second) {
    ScopedVariable single_copy("MESHCOMMS_SINGLE_COPY", GetParam().single_copy ? "auto" : "off");
    (GetParam().forked ? run_processes : run_threads)(GetParam().provider, first, second);
}
