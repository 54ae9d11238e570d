// The ucx provider beyond the conformance suite. Each case runs in a child, so that UCX is loaded
// afresh; those that cut links or drop privileges exist only in the guest of scripts/soft-roce.
#include "harness.hpp"

extern "C" {
#include "providers/ucx/fabric.h"
}

#include <rt/channel.h>

#include <arpa/inet.h>
#include <atomic>
#include <csignal>
#include <cstring>
#include <dlfcn.h>
#include <filesystem>
#include <fstream>
#include <grp.h>
#include <list>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <thread>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
// UCX loses a table of 100 bytes whenever a peer's shared memory has gone before it is attached.
extern "C" const char *__lsan_default_suppressions() {
    return "leak:libuct.so";
}
#endif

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

// Over TCP, each worker has one.
size_t listening_sockets() {
    size_t count = 0;
    for (const auto &entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        int listens = 0;
        socklen_t length = sizeof listens;
        getsockopt(std::stoi(entry.path().filename()), SOL_SOCKET, SO_ACCEPTCONN, &listens,
                   &length);
        count += listens;
    }
    return count;
}

TEST_F(Ucx, PeersShareAWorkerAndThoseThatReconnectShareTheNext) {
    auto hub = [](Side &side) {
        size_t with_one_peer = listening_sockets();
        Buffer buffer(Memory::Private, 100, 2);
        side.tell(buffer.remote());
        for (size_t round = 0; round < 2; round++) {
            side.meet();
            EXPECT_EQ(listening_sockets(), with_one_peer + round);
            side.meet();
        }
    };
    ScopedVariable path("UCX_TLS", "tcp");
    run_processes(ucx, hub, [](Side &side) {
        Buffer local(Memory::Private, 100, 1);
        auto remote = side.hear<rt_remote>();
        std::list<Transport> peers;
        for (int i = 0; i < 5; i++)
            peers.emplace_back(ucx);
        for (int round = 0; round < 2; round++) {
            size_t unconnected = listening_sockets();
            std::vector<rt_endpoint *> endpoints;
            for (const Transport &peer : peers) {
                endpoints.push_back(peer.connect(side.other_address.c_str()));
                EXPECT_OK(rt_write(endpoints.back(), local.view(), remote, nullptr));
            }
            side.meet();
            side.meet();
            for (rt_endpoint *endpoint : endpoints)
                EXPECT_OK(rt_disconnect(endpoint));
            EXPECT_TRUE(eventually([&] { return listening_sockets() == unconnected; }));
        }
    });
}

// ---- Made-up hosts ----

// A folder like /sys/class, with one NIC for each driver.
struct MadeUpHost {
    explicit MadeUpHost(const std::vector<std::string> &drivers) {
        EXPECT_NE(mkdtemp(folder.data()), nullptr);
        std::filesystem::create_directory(nics());
        for (size_t i = 0; i < drivers.size(); i++) {
            std::string device = nics() + "/rdmap" + std::to_string(i) + "/device";
            std::filesystem::create_directories(device);
            std::filesystem::create_symlink("../../bus/pci/drivers/" + drivers[i],
                                            device + "/driver");
        }
    }
    MadeUpHost(const MadeUpHost &) = delete;
    ~MadeUpHost() { std::filesystem::remove_all(folder); }
    std::string nics() const { return folder + "/infiniband"; }

    // Runs `body` in a child that sees these NICs as its own, or skips the test.
    void run(const std::function<void()> &body) const {
        if (mctest::kThreadSanitizer)
            GTEST_SKIP() << "the sanitizer's thread rules out a user namespace";
        if (!try_shell("unshare --map-root-user --mount true"))
            GTEST_SKIP() << "this needs a mount namespace";
        std::filesystem::create_directory(folder + "/net");
        in_child([&] {
            std::string user = "0 " + std::to_string(geteuid()) + " 1";
            ASSERT_EQ(unshare(CLONE_NEWUSER | CLONE_NEWNS), 0);
            std::ofstream("/proc/self/uid_map") << user;
            ASSERT_EQ(mount("/sys/class/net", (folder + "/net").c_str(), "", MS_BIND, nullptr), 0);
            ASSERT_EQ(mount(folder.c_str(), "/sys/class", "", MS_BIND | MS_REC, nullptr), 0);
            body();
        });
    }

    std::string folder = testing::TempDir() + "hostXXXXXX";
};

TEST(UcxFabric, EfaIsKnownByItsDriver) {
    auto has_efa = [](const std::vector<std::string> &drivers) {
        return rt_ucx_host_has_efa(MadeUpHost(drivers).nics().c_str());
    };
    EXPECT_FALSE(rt_ucx_host_has_efa("/nowhere"));
    EXPECT_FALSE(has_efa({}));
    EXPECT_FALSE(has_efa(std::vector<std::string>(8, "mlx5_core")));
    EXPECT_FALSE(has_efa({"sefa", "efa2"}));
    EXPECT_TRUE(has_efa(std::vector<std::string>(8, "efa")));
    EXPECT_TRUE(has_efa({"mlx5_core", "efa", "bnxt_en"}));
}

TEST(UcxFabric, SrdAndSharedMemoryAreFoundAmongAContextsResources) {
    std::string text = "#            md 1  :  posix\n"
                       "#      resource 0  :  md 0  dev 0  flags -- self/memory\n"
                       "#      resource 1  :  md 2  dev 1  flags -- ud_verbs/rdmap0:1\n";
    EXPECT_FALSE(rt_ucx_parse_transports(text.c_str()).srd);
    EXPECT_FALSE(rt_ucx_parse_transports(text.c_str()).shared_memory);
    text += "#      resource 2  :  md 2  dev 1  flags -- srd/rdmap0:1\n"
            "#      resource 3  :  md 1  dev 2  flags -- posix/memory\n";
    EXPECT_TRUE(rt_ucx_parse_transports(text.c_str()).srd);
    EXPECT_TRUE(rt_ucx_parse_transports(text.c_str()).shared_memory);
}

TEST(UcxFabric, OnlyWhatEveryLaneDoesInANicIsLeftToUcx) {
    auto uses = [](const std::vector<std::pair<std::string, std::string>> &lanes) {
        std::string text = "# UCP endpoint\n#\n";
        for (const auto &[transport, roles] : lanes)
            text +=
                "#   lane[0]:  1:" + transport + ".0 md[1] -> md[1]/ib/sysdev[255] " + roles + "\n";
        ucx_lanes found = rt_ucx_parse_lanes(text.data());
        return std::string(found.sends_over_tcp ? "tcp " : "") + (found.has_gets ? "gets " : "") +
               (found.has_puts ? "puts " : "") + (found.has_rendezvous ? "rendezvous" : "");
    };
    EXPECT_EQ(uses({}), "");
    EXPECT_EQ(uses({{"rc_verbs/rxe0:1", "rma_bw#0 am am_bw#0 wireup"}}), "gets puts rendezvous");
    EXPECT_EQ(uses({{"rc_mlx5/mlx5_0:1", "rma_bw#0 am"},
                    {"rc_mlx5/mlx5_1:1", "rma_bw#1"},
                    {"tcp/eth0", "am_bw#1 keepalive"}}),
              "gets puts rendezvous");
    EXPECT_EQ(uses({{"dc_mlx5/mlx5_0:1", "rma_bw#0 am"}}), "gets puts ");
    EXPECT_EQ(uses({{"srd/rdmap0:1", "rma_bw#0 am"}}), "gets ");
    EXPECT_EQ(uses({{"srd/rdmap0:1", "am am_bw#0"}}), "");
    EXPECT_EQ(uses({{"ud_verbs/rxe0:1", "am wireup"}}), "");
    EXPECT_EQ(uses({{"tcp/lo", "rma_bw#0 am"}}), "tcp ");
    EXPECT_EQ(uses({{"rc_mlx5/mlx5_0:1", "rma_bw#0 am"}, {"cma/memory", "rma_bw#1"}}), "");
}

TEST_F(UcxLoading, OnlyAHostWithEfaLoadsItToChooseAndWithoutSrdKeepsTcp) {
    for (const char *driver : {"mlx5_core", "efa"}) {
        auto choose = [&] {
            Transport transport(RT_PROVIDER_TCP | ucx);
            EXPECT_EQ(rt_endpoint_provider(transport.connect(rt_address(transport))),
                      RT_PROVIDER_TCP);
            EXPECT_EQ(ucx_is_loaded(), driver == std::string("efa"));
        };
        MadeUpHost({driver}).run(choose);
    }
}

// The service thread's epoll set holds the transport's, which holds a worker's if that has events.
int epoll_depth(int fd) {
    std::ifstream info("/proc/self/fdinfo/" + std::to_string(fd));
    int deepest = 0;
    for (std::string word; info >> word;)
        if (int inner; word == "tfd:" && info >> inner)
            deepest = std::max(deepest, 1 + epoll_depth(inner));
    return deepest;
}

TEST_F(Ucx, WithoutWakeUpEventsPeersAreServedAndNoCoreIsKeptBusy) {
    auto waits_for_events = [] {
        int deepest = 0;
        for (const auto &entry : std::filesystem::directory_iterator("/proc/self/fd"))
            deepest = std::max(deepest, epoll_depth(std::stoi(entry.path().filename())));
        return deepest > 2;
    };
    auto caller = [&](Side &side) {
        Buffer local(Memory::Private, MiB, 1);
        auto remote = side.hear<rt_remote>();
        EXPECT_TRUE(settles_below(0.1, [] { usleep(100000); }));
        EXPECT_FALSE(waits_for_events());
        EXPECT_OK(rt_read(side.peer, local.view(), remote, nullptr));
        EXPECT_TRUE(holds(local.data, MiB, 2));
        side.meet();
    };
    ScopedVariable path("UCX_TLS", "tcp");
    run_processes(
        ucx, [&](Side &) { EXPECT_TRUE(eventually(waits_for_events)); }, stand_by);
    MadeUpHost({"efa"}).run(
        [&] { run_processes(ucx, caller, [](Side &side) { offer_memory_and_wait(side, MiB); }); });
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

TEST_P(UcxPath, PeersThatLeaveWhileWiringUpHarmNobodyElse) {
    auto hub = [](Side &side) {
        Buffer local(Memory::Private, 64 * KiB, 1);
        auto remote = side.hear<rt_remote>();
        rt_request *done;
        rt_call call = into(&done);
        ASSERT_OK(rt_recv(side.transport, side.peer, {}, &call, nullptr));
        while (rt_request_wait_for(done, 0.002) == RT_PENDING)
            ASSERT_OK(rt_read(side.peer, local.view(), remote, nullptr));
        EXPECT_OK(finish(done));
        EXPECT_TRUE(holds(local.data, local.bytes, 2));
        side.meet();
    };
    run_processes(ucx, hub, [](Side &side) {
        Buffer buffer(Memory::Private, 64 * KiB, 2);
        side.tell(buffer.remote());
        auto start = std::chrono::steady_clock::now();
        Transport(ucx).connect(side.other_address.c_str());
        auto whole = std::chrono::steady_clock::now() - start;
        int rounds = getenv("SOFT_ROCE_GUEST") ? 8 : getenv("MC_TEST_FULL") ? 1000 : 40;
        for (int round = 0; round < rounds; round++) {
            Transport leaver(ucx);
            rt_endpoint *endpoint;
            rt_request *request;
            rt_call call = into(&request);
            ASSERT_OK(rt_connect(leaver, side.other_address.c_str(), &call, &endpoint));
            std::this_thread::sleep_for(whole * round / rounds);
            leaver.close();
            finish(request);
        }
        EXPECT_OK(rt_send(side.peer, {}, nullptr));
        side.meet();
    });
}

TEST_P(UcxPath, AStoppedPeerWithFullQueuesHoldsUpNoOtherEvenWhileItIsDropped) {
    auto hub = [](Side &side) {
        Buffer local(Memory::Private, 16 * MiB, 1);
        Transport bystander(ucx);
        rt_endpoint *other = side.transport.connect(rt_address(bystander));
        auto remote = side.hear<rt_remote>();
        ASSERT_OK(rt_write(side.peer, local.view(0, 1), remote, nullptr));
        side.stop_other();
        std::vector<rt_request *> requests(16);
        for (size_t i = 0; i < requests.size(); i++) {
            rt_call call = into(&requests[i]);
            ASSERT_OK(rt_write(side.peer, local.view(0, MiB), part(remote, i * MiB, MiB), &call));
        }
        expect_working(other);
        EXPECT_OK(rt_disconnect(side.peer));
        for (rt_request *request : requests)
            finish(request);
        expect_working(other);
        side.kill_other();
        expect_working(other);
    };
    run_processes(ucx, hub, [](Side &side) {
        Buffer buffer(Memory::Private, 16 * MiB, 2);
        side.tell(buffer.remote());
        await_death();
    });
}

// For a buffer that the library may be writing.
__attribute__((no_sanitize("thread"), noinline)) uint64_t first_word(const Buffer &buffer) {
    return *reinterpret_cast<const volatile uint64_t *>(buffer.data);
}

TEST_P(UcxPath, AMessageWhoseChannelClosesUnderWayArrivesAsItWasOrNotAtAll) {
    constexpr size_t bytes = 8 * MiB;
    auto role = [](bool sends, bool closes) {
        return [=](Side &side) {
            rt_set_handler(
                side.transport, [](void *, const rt_message *) {}, nullptr);
            side.meet();
            rt_channel *channel;
            rt_endpoint *endpoint;
            ASSERT_OK(rt_endpoint_open(side.transport, side.other_address.c_str(), nullptr, nullptr,
                                       &endpoint));
            ASSERT_OK(rt_channel_open(endpoint, {{1, 1}}, {{1, 1}}, 64 * KiB, &channel));
            Buffer buffer(Memory::Library, bytes, sends ? 1 : 2);
            uint64_t tag = 0, before = first_word(buffer);
            rt_result result;
            if (sends)
                ASSERT_OK(rt_channel_send(channel, &tag, sizeof tag, buffer.view(), RT_RENDEZVOUS,
                                          &result));
            else
                ASSERT_OK(rt_channel_receive(channel, tag, buffer.view(), &result));
            // Until its first bytes have landed.
            EXPECT_TRUE(eventually([&] { return sends || first_word(buffer) != before; }));
            side.meet();
            if (closes) {
                rt_channel_close(channel);
                fill(buffer.data, bytes, 3);
            }
            EXPECT_TRUE(eventually([&] { return result != RT_PENDING; }));
            side.meet();
            if (closes || (!sends && result == RT_OK)) {
                EXPECT_TRUE(holds(buffer.data, bytes, closes ? 3 : 1));
            }
            rt_endpoint_release(endpoint);
        };
    };
    for (bool sender_closes : {true, false})
        run_processes(ucx, role(true, sender_closes), role(false, !sender_closes));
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

// Of messages, which is how UCX would emulate reads and writes, and how the stream travels.
uint64_t nic_receives() {
    uint64_t count = 0;
    EXPECT_TRUE(std::ifstream("/sys/class/infiniband/rxe0/ports/1/hw_counters/rdma_recvs") >>
                count);
    return count;
}

TEST_P(UcxNic, ReadsAndWritesAreTheNicsOwnEvenFromReadOnlyPages) {
    auto caller = [](Side &side) {
        constexpr size_t bytes = 2 * MiB; // 256 segments
        Buffer out(Memory::Private, bytes, 1), back(Memory::Private, bytes, 2);
        auto remote = side.hear<rt_remote>();
        void *constant =
            mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        fill(constant, bytes, 3);
        ASSERT_EQ(mprotect(constant, bytes, PROT_READ), 0);
        uint64_t before = nic_receives();
        EXPECT_OK(rt_write(side.peer, out.view(), remote, nullptr));
        EXPECT_OK(rt_read(side.peer, back.view(), remote, nullptr));
        EXPECT_TRUE(holds(back.data, bytes, 1));
        EXPECT_OK(rt_write(side.peer, {constant, bytes, nullptr}, remote, nullptr));
        EXPECT_OK(rt_read(side.peer, {back.data, bytes, nullptr}, remote, nullptr));
        EXPECT_TRUE(holds(back.data, bytes, 3));
        EXPECT_LT(nic_receives() - before, 32U);
        munmap(constant, bytes);
        side.meet();
    };
    run_processes(ucx, caller, [](Side &side) { offer_memory_and_wait(side, 2 * MiB); });
}

TEST_P(UcxNic, MemoryPastTheLockedLimitIsRelayedAndTheCureIsLogged) {
    in_child([] {
        rlimit limit{32 * MiB, 32 * MiB};
        ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
        ASSERT_EQ(setgroups(0, nullptr) | setgid(65534) | setuid(65534), 0);
        CapturedLog log;
        Transport transport(ucx);
        rt_endpoint *itself = transport.connect(rt_address(transport));
        Buffer small(Memory::Private, 100, 1);
        rt_memory *large;
        rt_remote remote;
        void *data =
            mmap(nullptr, 40 * MiB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        ASSERT_OK(rt_register(data, 40 * MiB, nullptr, &large));
        ASSERT_OK(rt_memory_remote(large, 0, 100, &remote));
        uint64_t before = nic_receives();
        EXPECT_OK(rt_write(itself, small.view(), remote, nullptr));
        EXPECT_TRUE(holds(data, 100, 1));
        EXPECT_GT(nic_receives(), before);
        expect_working(itself);
        transport.close();
        EXPECT_NE(testing::PrintToString(log.lines).find(
                      "41943040 bytes with UCX: the locked-memory limit is 33554432 bytes"),
                  std::string::npos);
    });
}

INSTANTIATE_TEST_SUITE_P(Guest, UcxNic,
                         testing::ValuesIn(std::vector<bool>(getenv("SOFT_ROCE_GUEST") &&
                                                             rt_provider_check(RT_PROVIDER_UCX) ==
                                                                 RT_OK)));
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(UcxNic);

} // namespace
