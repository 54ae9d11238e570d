// The ucx provider beyond the conformance suite. Each case runs in a child, so that UCX is loaded
// afresh; those that cut links or drop privileges exist only in the guest of scripts/soft-roce.
#include "harness.hpp"

#include <arpa/inet.h>
#include <atomic>
#include <csignal>
#include <cstring>
#include <dlfcn.h>
#include <grp.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <thread>
#include <unistd.h>

namespace {

constexpr uint32_t ucx = RT_PROVIDER_UCX;

bool ucx_is_loaded() {
    return dlopen("libucs.so.0", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
}

void expect_working(rt_endpoint *peer, size_t bytes = 100 * KiB) {
    Buffer from(Memory::Private, bytes, 1), to(Memory::Private, bytes, 2);
    EXPECT_OK(rt_write(peer, from.view(), to.remote(), nullptr));
    EXPECT_TRUE(holds(to.data, bytes, 1));
}

void use_ucx() {
    Transport transport(ucx);
    expect_working(transport.connect(rt_address(transport)));
}

double cpu_share_over(const std::function<void()> &body) {
    auto start = std::chrono::steady_clock::now();
    clock_t before = clock();
    body();
    std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    return static_cast<double>(clock() - before) / CLOCKS_PER_SEC / elapsed.count();
}

// The first pauses may hold the tail of earlier work, and any may be charged for time that a
// hypervisor took. A thread that spins fills them all.
bool settles_below(double cpu_share, const std::function<void()> &pause) {
    for (int i = 0; i < 4; i++)
        if (cpu_share_over(pause) < cpu_share)
            return true;
    return false;
}

void offer_memory_and_wait(Side &side, size_t bytes) {
    Buffer buffer(Memory::Private, bytes, 2);
    side.tell(buffer.remote());
    side.meet();
}

class Ucx : public testing::Test {
    void SetUp() override {
        if (rt_provider_check(RT_PROVIDER_UCX) != RT_OK)
            GTEST_SKIP() << rt_last_error();
    }
};

class UcxLoading : public testing::Test {
    void SetUp() override {
        if (rt_provider_check(RT_PROVIDER_UCX) != RT_OK || ucx_is_loaded())
            GTEST_SKIP() << "this needs UCX, and a process that has not loaded it yet";
    }
};

TEST_F(UcxLoading, NothingIsLoadedWhileABetterProviderServes) {
    Transport transport(RT_PROVIDER_SHM | ucx);
    expect_working(transport.connect(rt_address(transport)));
    EXPECT_FALSE(ucx_is_loaded());
}

TEST_F(UcxLoading, SignalsLibcAndTheEnvironmentAreLeftAlone) {
    auto snapshot = [] {
        std::vector<std::string> state;
        for (int signal = 1; signal < SIGRTMIN; signal++) {
            struct sigaction action = {};
            sigaction(signal, nullptr, &action);
            state.push_back(std::to_string(reinterpret_cast<uintptr_t>(action.sa_handler)));
        }
        for (const char *name : {"mmap", "munmap", "madvise", "brk", "malloc", "free"})
            state.emplace_back(static_cast<const char *>(dlsym(RTLD_DEFAULT, name)), 16);
        for (char **variable = environ; *variable; variable++)
            state.emplace_back(*variable);
        return state;
    };
    in_child([&] {
        Transport transport(ucx); // glibc adds a handler of its own with the first thread
        auto before = snapshot();
        expect_working(transport.connect(rt_address(transport)));
        EXPECT_EQ(snapshot(), before);
    });
}

TEST_F(UcxLoading, ABadSettingIsNamedAndUcxSpeaksOnlyThroughOurLog) {
    in_child([] {
        ScopedVariable level("MESHCOMMS_LOG", "info"), transports("UCX_TLS", "pigeon");
        CapturedLog log;
        testing::internal::CaptureStdout();
        testing::internal::CaptureStderr();
        Transport transport(ucx);
        rt_endpoint *peer;
        rt_status status = rt_connect(transport, rt_address(transport), nullptr, &peer);
        std::string printed =
            testing::internal::GetCapturedStdout() + testing::internal::GetCapturedStderr();
        EXPECT_FAILS(status, RT_NOT_SUPPORTED, "check UCX_TLS");
        transport.close();
        EXPECT_EQ(printed, "");
        EXPECT_NE(testing::PrintToString(log.lines).find("UCX: "), std::string::npos);
    });
}

TEST_F(UcxLoading, AProgramsOwnUcxKeepsItsLogAndItsContext) {
    in_child([] {
        ScopedVariable no_hooks("UCX_MEM_EVENTS", "n"); // sanitizers do not survive them
        void *library = dlopen("libucp.so.0", RTLD_NOW);
        auto find = [&](const char *name) { return dlsym(library, name); };
        auto count_log_handlers = reinterpret_cast<unsigned (*)()>(find("ucs_log_num_handlers"));
        auto init = reinterpret_cast<int8_t (*)(unsigned, unsigned, void *, void *, void **)>(
            find("ucp_init_version"));
        auto make_worker =
            reinterpret_cast<int8_t (*)(void *, void *, void **)>(find("ucp_worker_create"));
        uint64_t tag_feature[32] = {1, 1}, no_parameters[32] = {};
        void *context, *worker;
        ASSERT_EQ(init(1, 13, tag_feature, nullptr, &context), 0);
        unsigned handlers = count_log_handlers();
        use_ucx();
        EXPECT_EQ(count_log_handlers(), handlers);
        EXPECT_EQ(make_worker(context, no_parameters, &worker), 0);
    });
}

long shared_kib_while_connected() {
    Transport transport(ucx);
    transport.connect(rt_address(transport));
    return static_cast<long>(mctest::resident_shared_bytes() / KiB);
}

TEST_F(Ucx, AConnectionTakesLessSharedMemoryThanWithUcxsOwnDefault) {
    in_child([] {
        ScopedVariable transports("UCX_TLS", "sm,tcp");
        long ours = shared_kib_while_connected();
        ScopedVariable their_default("UCX_MM_RX_BUFS_GROW", "512");
        EXPECT_LT(ours + 1024, shared_kib_while_connected());
    });
}

TEST_F(Ucx, AChildMayUseItUnlessForkedWithAConnectionOpen) {
    in_child([] {
        use_ucx();
        in_child(use_ucx);
        Transport transport(ucx);
        rt_endpoint *itself = transport.connect(rt_address(transport));
        in_child([] {
            EXPECT_FAILS(rt_provider_check(RT_PROVIDER_UCX), RT_NOT_SUPPORTED, "fork first");
        });
        expect_working(itself);
    });
}

TEST_F(Ucx, GarbageOrSilenceOnThePortHarmsNobody) {
    in_child([] {
        Transport transport(ucx);
        std::string address = rt_address(transport);
        sockaddr_in listening{AF_INET,
                              htons(std::stoi(address.substr(address.find("127.0.0.1:") + 10))),
                              {htonl(INADDR_LOOPBACK)},
                              {}};
        int silent = socket(AF_INET, SOCK_STREAM, 0), noisy = socket(AF_INET, SOCK_STREAM, 0);
        for (int stranger : {silent, noisy})
            ASSERT_EQ(connect(stranger, reinterpret_cast<sockaddr *>(&listening), sizeof listening),
                      0);
        char garbage[200];
        fill(garbage, sizeof garbage, 1);
        ASSERT_GT(send(noisy, garbage, sizeof garbage, MSG_NOSIGNAL), 0);
        EXPECT_LE(recv(noisy, garbage, sizeof garbage, 0), 0);
        expect_working(transport.connect(address.c_str()));
    });
}

TEST_F(Ucx, ACallbackMayDeregisterMemoryThatAPeerIsUsing) {
    auto owner = [](Side &side) {
        Buffer buffer(Memory::Private, 100, 1);
        auto deregister = [](void *argument, rt_status) {
            static_cast<Buffer *>(argument)->deregister();
        };
        rt_request *request;
        rt_call call{sizeof call, &request, 0, deregister, &buffer};
        ASSERT_OK(rt_wait_notify(side.transport, side.peer, &call, nullptr));
        side.tell(buffer.remote());
        side.meet(); // so the callback is left to the service thread
        EXPECT_OK(finish(request));
    };
    run_processes(ucx, owner, [](Side &side) {
        char byte = 0;
        auto remote = side.hear<rt_remote>();
        EXPECT_OK(rt_write_notify(side.peer, {&byte, 1, nullptr}, remote, 0, nullptr));
        EXPECT_TRUE(eventually([&] {
            return rt_write(side.peer, {&byte, 1, nullptr}, remote, nullptr) == RT_ACCESS_DENIED;
        }));
        EXPECT_OK(rt_endpoint_status(side.peer));
        side.meet();
    });
}

// The parameter is UCX_TLS, or in the guest "rc,ud".
class UcxPath : public testing::TestWithParam<const char *> {
    ScopedVariable transports_{"UCX_TLS", GetParam()};
};

TEST_P(UcxPath, KillingEitherEndInMidTransferHarmsNobodyElse) {
    for (bool writes : {true, false}) {
        auto stream = [=](Side &side, rt_remote remote, std::atomic<int> &calls) {
            Buffer local(Memory::Private, remote.bytes, 1);
            rt_status status = RT_OK;
            for (; status == RT_OK; calls++)
                status = (writes ? rt_write : rt_read)(side.peer, local.view(), remote, nullptr);
            return status;
        };
        auto survivor = [&](Side &side) {
            Buffer buffer(Memory::Private, 2 * MiB, 2);
            rt_endpoint *itself = side.transport.connect(rt_address(side.transport));
            side.tell(buffer.remote());
            std::atomic<int> calls{0};
            std::thread streamer([&, remote = side.hear<rt_remote>()] {
                EXPECT_FAILS(stream(side, remote, calls), RT_PEER_FAILED, "peer");
            });
            EXPECT_TRUE(eventually([&] { return calls > 1; }));
            side.kill_other();
            streamer.join();
            buffer.deregister();
            expect_working(itself);
        };
        run_processes(ucx, survivor, [&](Side &side) {
            Buffer buffer(Memory::Private, 2 * MiB, 2);
            std::atomic<int> calls{0};
            side.tell(buffer.remote());
            stream(side, side.hear<rt_remote>(), calls);
            await_death();
        });
    }
}

TEST_P(UcxPath, AnAbortedReadNeverTouchesItsBufferAgain) {
    auto reader = [](Side &side) {
        Buffer local(Memory::Private, 4 * MiB, 1);
        auto remote = side.hear<rt_remote>();
        ASSERT_OK(rt_read(side.peer, local.view(), part(remote, 0, 1), nullptr)); // gets the key
        rt_request *request;
        rt_call call = into(&request);
        ASSERT_OK(rt_read(side.peer, local.view(), remote, &call));
        ASSERT_OK(rt_abort(side.peer));
        rt_status status = finish(request);
        EXPECT_TRUE(status == RT_ABORTED || status == RT_OK);
        fill(local.data, local.bytes, 3);
        Buffer later(Memory::Private, local.bytes, 1);
        EXPECT_OK(rt_read(side.transport.connect(side.other_address.c_str()), later.view(), remote,
                          nullptr));
        EXPECT_TRUE(holds(local.data, local.bytes, 3));
        side.meet();
    };
    run_processes(ucx, reader, [](Side &side) { offer_memory_and_wait(side, 4 * MiB); });
}

TEST_P(UcxPath, NoWriteOfAStoppedWriterLandsAfterDeregistration) {
    auto owner = [](Side &side) {
        Buffer buffer(Memory::Private, 4 * MiB, 1);
        side.tell(buffer.remote());
        side.await_other_stopped();
        buffer.deregister();
        fill(buffer.data, buffer.bytes, 3);
        side.continue_other();
        side.meet();
        EXPECT_TRUE(holds(buffer.data, buffer.bytes, 3));
        EXPECT_OK(rt_send(side.transport.connect(side.other_address.c_str()), {}, nullptr));
    };
    run_processes(ucx, owner, [](Side &side) {
        struct Writer {
            rt_endpoint *peer;
            Buffer local;
            rt_remote remote;
            rt_request *request = nullptr;
            std::atomic<bool> continued{false};
        } writer{side.peer, {Memory::Private, 4 * MiB, 2}, side.hear<rt_remote>()};
        // The first byte gets the key. Its callback then occupies the service thread, which would
        // otherwise return the key if this process were slow to stop.
        auto write_and_stop = [](void *argument, rt_status status) {
            auto *self = static_cast<Writer *>(argument);
            EXPECT_OK(status);
            rt_call call = into(&self->request);
            EXPECT_OK(rt_write(self->peer, self->local.view(), self->remote, &call));
            raise(SIGSTOP);
            self->continued = true;
        };
        rt_call call{sizeof call, nullptr, 0, write_and_stop, &writer};
        ASSERT_OK(rt_write(side.peer, writer.local.view(0, 1), writer.remote, &call));
        ASSERT_TRUE(eventually([&] { return writer.continued.load(); }));
        finish(writer.request); // it may have been quicker than the signal
        // Only a NIC's key has to be recalled, and its holder cut off.
        bool had_key = getenv("SOFT_ROCE_GUEST");
        EXPECT_TRUE(eventually([&] { return !had_key || rt_endpoint_status(side.peer) != RT_OK; }));
        EXPECT_FAILS(rt_write(side.peer, writer.local.view(), writer.remote, nullptr),
                     had_key ? RT_PEER_FAILED : RT_ACCESS_DENIED, "peer");
        side.meet();
        EXPECT_OK(rt_recv(side.transport, nullptr, {}, nullptr, nullptr));
    });
}

INSTANTIATE_TEST_SUITE_P(
    Over, UcxPath, testing::ValuesIn([] {
        if (rt_provider_check(RT_PROVIDER_UCX) != RT_OK)
            return std::vector<const char *>{};
        return getenv("SOFT_ROCE_GUEST") ? std::vector{"rc,ud"} : std::vector{"tcp", "sm"};
    }()),
    [](const auto &info) { return std::string(info.param, strcspn(info.param, ",")); });
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(UcxPath);

TEST_F(Ucx, NeitherIdlenessNorAStoppedPeerKeepsACoreBusy) {
    auto writer = [](Side &side) {
        Buffer local(Memory::Private, 32 * MiB, 1);
        auto remote = side.hear<rt_remote>();
        ASSERT_OK(rt_write(side.peer, local.view(0, 1), remote, nullptr));
        side.stop_other();
        rt_request *request;
        rt_call call = into(&request);
        ASSERT_OK(rt_write(side.peer, local.view(), remote, &call));
        EXPECT_TRUE(
            settles_below(0.25, [&] { EXPECT_EQ(rt_request_wait_for(request, 0.2), RT_PENDING); }));
        side.continue_other();
        EXPECT_OK(finish(request));
        EXPECT_TRUE(settles_below(0.05, [] { usleep(200000); }));
        side.meet();
    };
    for (const char *transports : {"tcp", "sm"}) {
        ScopedVariable path("UCX_TLS", transports);
        run_processes(ucx, writer, [](Side &side) { offer_memory_and_wait(side, 32 * MiB); });
    }
}

// Packets from a NIC to itself never reach the switch, so each side gets its own.
void run_across_switch(const Role &first, const Role &second) {
    in_child([&] {
        setenv("UCX_NET_DEVICES", "rxe0:1", 1);
        pthread_atfork(nullptr, nullptr, [] { setenv("UCX_NET_DEVICES", "rxe1:1", 1); });
        run_processes(ucx, first, second);
    });
}

class UcxNic : public testing::TestWithParam<bool> {};

TEST_P(UcxNic, LostPacketsLoseNoBytes) {
    auto caller = [](Side &side) {
        Buffer out(Memory::Private, 256 * KiB, 1), back(Memory::Private, 256 * KiB, 3);
        auto remote = side.hear<rt_remote>();
        shell("tc qdisc add dev port1 root netem loss 2%");
        EXPECT_TRUE(eventually([&] { // the losses are random, and may spare a whole write
            EXPECT_OK(rt_write(side.peer, out.view(), remote, nullptr));
            return try_shell("tc -s qdisc show dev port1 | grep -q 'dropped [1-9]'");
        }));
        EXPECT_OK(rt_read(side.peer, back.view(), remote, nullptr));
        shell("tc qdisc del dev port1 root");
        EXPECT_TRUE(holds(back.data, back.bytes, 1));
        side.meet();
    };
    run_across_switch(caller, [](Side &side) { offer_memory_and_wait(side, 256 * KiB); });
}

TEST_P(UcxNic, ACutLinkBreaksThatEndpointAloneByTheDeadline) {
    auto caller = [](Side &side) {
        Buffer local(Memory::Private, 256 * KiB, 1);
        auto remote = side.hear<rt_remote>();
        rt_endpoint *itself = side.transport.connect(rt_address(side.transport));
        ASSERT_OK(rt_write(side.peer, local.view(), remote, nullptr));
        shell("ip link set port1 nomaster");
        rt_call brief = within(0.5);
        rt_status status = rt_write(side.peer, local.view(), remote, &brief);
        EXPECT_TRUE(status == RT_TIMEOUT || status == RT_PEER_FAILED) << rt_last_error();
        EXPECT_EQ(rt_endpoint_status(side.peer), status);
        expect_working(itself);
        shell("ip link set port1 master switch");
        side.meet();
    };
    run_across_switch(caller, [](Side &side) { offer_memory_and_wait(side, 256 * KiB); });
}

TEST_P(UcxNic, MemoryPastTheLockedLimitFailsThatCallAloneWithTheCure) {
    in_child([] {
        rlimit limit{32 * MiB, 32 * MiB};
        ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
        ASSERT_EQ(setgroups(0, nullptr) | setgid(65534) | setuid(65534), 0);
        Transport transport(ucx);
        rt_endpoint *itself = transport.connect(rt_address(transport));
        Buffer small(Memory::Private, 100, 1);
        rt_memory *large;
        rt_remote remote;
        void *data =
            mmap(nullptr, 40 * MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        ASSERT_OK(rt_register(data, 40 * MiB, nullptr, &large));
        ASSERT_OK(rt_memory_remote(large, 0, 100, &remote));
        EXPECT_FAILS(rt_write(itself, small.view(), remote, nullptr), RT_OUT_OF_MEMORY,
                     "41943040 bytes with UCX: the locked-memory limit is 33554432 bytes");
        expect_working(itself);
    });
}

INSTANTIATE_TEST_SUITE_P(Guest, UcxNic,
                         testing::ValuesIn(std::vector<bool>(getenv("SOFT_ROCE_GUEST") &&
                                                             rt_provider_check(RT_PROVIDER_UCX) ==
                                                                 RT_OK)));
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(UcxNic);

} // namespace
