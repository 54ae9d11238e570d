// What only the shm provider does, and what it lends to the other libraries.
#include "harness.hpp"

#include <rt/host.h>
#include <rt/system.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <fcntl.h>
#include <fstream>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <thread>
#include <unistd.h>
#include <utility>

namespace {

constexpr uint32_t shm = RT_PROVIDER_SHM;

// As a container would, for this thread and those that it starts.
void refuse_system_call(unsigned number) {
    sock_filter filter[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
                            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    sock_fprog program{4, filter};
    ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ASSERT_EQ(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

TEST(Shm, RefusedSystemCallsAreWorkedAroundWithOneLogLineAtMost) {
    for (unsigned refused : {SYS_process_vm_readv, SYS_process_vm_writev}) {
        auto target = [](Side &side) {
            Buffer buffer(Memory::Private, MiB + 1, 1);
            side.tell(buffer.remote());
            side.meet();
            EXPECT_TRUE(holds(buffer.data, buffer.bytes, 2));
        };
        ScopedVariable level("MESHCOMMS_LOG", "info");
        run_processes(shm, target, [=](Side &side) {
            refuse_system_call(refused);
            CapturedLog log;
            Buffer local(Memory::Private, MiB + 1, 3);
            auto remote = side.hear<rt_remote>();
            EXPECT_OK(rt_read(side.peer, local.view(), remote, nullptr));
            EXPECT_TRUE(holds(local.data, local.bytes, 1));
            EXPECT_EQ(rt_cma_read(side.peer, local.data, remote.address, 8),
                      refused == SYS_process_vm_readv ? RT_NOT_SUPPORTED : RT_OK);
            fill(local.data, local.bytes, 2);
            for (int i = 0; i < 2; i++)
                EXPECT_OK(rt_write(side.peer, local.view(), remote, nullptr));
            EXPECT_LE(log.lines.size(), 1U);
            side.meet();
        });
    }
}

TEST(Shm, DeathIsNoticedWithoutPidfds) {
    in_child([] {
        refuse_system_call(SYS_pidfd_open);
        auto survivor = [](Side &side) {
            side.kill_other();
            EXPECT_EQ(rt_wait_notify(side.transport, side.peer, nullptr, nullptr), RT_PEER_FAILED);
        };
        run_processes(shm, survivor, [](Side &) { await_death(); });
    });
}

TEST(Shm, DeathIsNoticedWhileAChildOfThePeerLivesOn) {
    // A bare clone skips fork()'s handlers, and so keeps the sockets open.
    for (bool bare : {false, true}) {
        auto survivor = [](Side &side) {
            auto orphan = side.hear<pid_t>();
            side.kill_other();
            EXPECT_EQ(rt_wait_notify(side.transport, side.peer, nullptr, nullptr), RT_PEER_FAILED);
            EXPECT_EQ(kill(orphan, SIGKILL), 0);
        };
        run_processes(shm, survivor, [=](Side &side) {
            auto child =
                static_cast<pid_t>(bare ? syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork());
            if (child == 0) {
                timespec minute{60, 0};
                syscall(SYS_nanosleep, &minute, nullptr);
                syscall(SYS_exit_group, 0);
            }
            ASSERT_GT(child, 0);
            side.tell(child);
            await_death();
        });
    }
}

TEST(Shm, PrivateMemoryIsReachedAfterThePeersMainThreadHasEnded) {
    auto initiator = [](Side &side) {
        auto remote = side.hear<rt_remote>();
        Buffer local(Memory::Private, 100, 2);
        ASSERT_TRUE(eventually(
            [&] { return rt_cma_read(side.peer, local.data, remote.address, 1) != RT_OK; }));
        EXPECT_OK(rt_read(side.peer, local.view(), remote, nullptr));
        EXPECT_TRUE(holds(local.data, local.bytes, 1));
        EXPECT_OK(rt_write(side.peer, local.view(), remote, nullptr));
        side.kill_other();
        EXPECT_EQ(rt_read(side.peer, local.view(), remote, nullptr), RT_PEER_FAILED);
    };
    run_processes(shm, initiator, [](Side &side) {
        Buffer buffer(Memory::Private, 100, 1);
        side.tell(buffer.remote());
        syscall(SYS_exit, 0); // pthread_exit would unwind, and so free the buffer
    });
}

char *trap_page;

// Stops this process in the very middle of a write, by making the source's second page fault.
void write_and_stop_half_way(Side &side) {
    size_t page = sysconf(_SC_PAGESIZE);
    auto *source = static_cast<char *>(
        mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    fill(source, 2 * page, 2);
    trap_page = source + page;
    mprotect(trap_page, page, PROT_NONE);
    struct sigaction action {};
    action.sa_handler = [](int) {
        syscall(SYS_tgkill, getpid(), gettid(), SIGSTOP);
        mprotect(trap_page, 1, PROT_READ);
    };
    sigaction(SIGSEGV, &action, nullptr);
    EXPECT_OK(rt_write(side.peer, {source, 2 * page, nullptr}, side.hear<rt_remote>(), nullptr));
}

TEST(Shm, DeregisteringWaitsForAStoppedWriterButNotForEver) {
    ScopedVariable timeout("MESHCOMMS_TIMEOUT", "0.03");
    auto owner = [](Side &side) {
        Buffer buffer(Memory::Library, 2 * sysconf(_SC_PAGESIZE), 1);
        side.tell(buffer.remote());
        side.await_other_stopped();
        EXPECT_FAILS(rt_deregister(buffer.memory), RT_TIMEOUT,
                     std::to_string(side.other->pid()).c_str());
        side.continue_other();
        EXPECT_TRUE(eventually([&] { return rt_deregister(buffer.memory) == RT_OK; }));
        buffer.memory = nullptr;
        EXPECT_TRUE(holds(buffer.data, buffer.bytes, 2));
    };
    run_processes(shm, owner, write_and_stop_half_way);
}

TEST(Shm, AWriterThatDiedHalfWayDoesNotHoldUpDeregistration) {
    ScopedVariable timeout("MESHCOMMS_TIMEOUT", "20");
    for (bool close_first : {false, true}) {
        auto owner = [=](Side &side) {
            Buffer buffer(Memory::Library, 2 * sysconf(_SC_PAGESIZE), 1);
            side.tell(buffer.remote());
            side.await_other_stopped();
            if (close_first)
                side.transport.close();
            side.kill_other();
            EXPECT_OK(rt_deregister(std::exchange(buffer.memory, nullptr)));
        };
        run_processes(shm, owner, write_and_stop_half_way);
    }
}

// Sends `packet` to the transport's socket, and returns all that comes back before the hang-up.
std::string knock(const Transport &transport, const std::string &packet) {
    std::string address = rt_address(transport), answer;
    std::string name = "meshcomms-shm-" + address.substr(address.find("shm=") + 4, 16);
    pollfd line{-1, POLLIN, 0};
    EXPECT_OK(rt_local_connect(name.c_str(), SOCK_SEQPACKET, &line.fd));
    if (!packet.empty())
        send(line.fd, packet.data(), packet.size(), MSG_NOSIGNAL);
    char bytes[256];
    ssize_t count = 1;
    while (count > 0 && poll(&line, 1, 20000) == 1)
        if ((count = recv(line.fd, bytes, sizeof bytes, 0)) > 0)
            answer.append(bytes, count);
    EXPECT_LE(count, 0) << "the listener did not hang up";
    rt_socket_close(line.fd);
    return answer;
}

std::string packet_of(uint32_t version, uint32_t kind) {
    uint32_t words[12] = {0x6d687372, version, kind};
    return {reinterpret_cast<char *>(words), sizeof words};
}

TEST(Shm, StrangersAreDroppedAndHarmNobody) {
    Transport transport;
    rt_endpoint *self = transport.connect(rt_address(transport));
    for (size_t bytes : {1, 7, 48, 49, 60000}) {
        std::string garbage(bytes, 0);
        fill(garbage.data(), bytes, bytes);
        EXPECT_EQ(knock(transport, garbage), "");
    }
    for (uint32_t kind : {0, 2, 3, 4, 5}) // anything but a hello
        EXPECT_EQ(knock(transport, packet_of(3, kind)), "");
    EXPECT_EQ(knock(transport, packet_of(999, 1)).substr(0, 8), packet_of(3, 1).substr(0, 8));
    EXPECT_OK(rt_send(self, {}, nullptr));
    EXPECT_OK(rt_recv(transport, self, {}, nullptr, nullptr));
}

TEST(Shm, ASilentStrangerIsDroppedAtTheTimeout) {
    Transport transport;
    transport.close();
    rt_options options{sizeof options, 0.01, shm, 0};
    ASSERT_OK(rt_bind(&options, &transport.handle));
    EXPECT_EQ(knock(transport, ""), "");
}

TEST(Shm, ManyThreadsConnectAtOnceWithFewDescriptors) {
    auto both = [](Side &side) {
        constexpr size_t threads = 8, each = 8;
        size_t before = open_descriptors();
        side.meet();
        std::vector<std::thread> connectors;
        connectors.reserve(threads);
        for (size_t thread = 0; thread < threads; thread++)
            connectors.emplace_back([&] {
                rt_endpoint *peer;
                for (size_t i = 0; i < each; i++)
                    EXPECT_OK(
                        rt_connect(side.transport, side.other_address.c_str(), nullptr, &peer));
            });
        for (std::thread &connector : connectors)
            connector.join();
        side.meet();
        EXPECT_LE(open_descriptors() - before, 4 * threads * each);
    };
    run_processes(shm, both, both);
}

TEST(Shm, RunningOutOfDescriptorsIsAnErrorThatNamesTheCure) {
    in_child([] {
        ScopedVariable quiet("MESHCOMMS_LOG", "off");
        Transport transport;
        rlimit original, none;
        getrlimit(RLIMIT_NOFILE, &original);
        none = {0, original.rlim_max};
        setrlimit(RLIMIT_NOFILE, &none);
        rt_endpoint *peer;
        rt_status status = rt_connect(transport, rt_address(transport), nullptr, &peer);
        setrlimit(RLIMIT_NOFILE, &original);
        EXPECT_FAILS(status, RT_SYSTEM_ERROR, "ulimit -n");
        EXPECT_OK(rt_connect(transport, rt_address(transport), nullptr, &peer));
    });
}

TEST(Shm, AListenerThatRanOutOfDescriptorsAcceptsOnceItHasSome) {
    ScopedVariable quiet("MESHCOMMS_LOG", "off");
    auto connector = [](Side &side) {
        rt_endpoint *second;
        rt_request *request;
        rt_call call = into(&request);
        side.meet();
        ASSERT_OK(rt_connect(side.transport, side.other_address.c_str(), &call, &second));
        EXPECT_EQ(rt_request_wait_for(request, 0.03), RT_PENDING);
        side.meet();
        EXPECT_OK(finish(request));
    };
    run_processes(shm, connector, [](Side &side) {
        rlimit original, none;
        getrlimit(RLIMIT_NOFILE, &original);
        none = {0, original.rlim_max};
        setrlimit(RLIMIT_NOFILE, &none);
        side.meet();
        side.meet();
        setrlimit(RLIMIT_NOFILE, &original);
    });
}

constexpr uid_t nobody = 65534;

TEST(Shm, AHandshakeWaitsWhileTooManyDescriptorsAreInFlight) {
    in_child([] {
        ASSERT_TRUE(geteuid() != 0 || setuid(nobody) == 0); // root has no such limit
        rlimit limit{64, 64};
        ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
        Transport transport;
        int ends[2];
        ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
        alignas(cmsghdr) char control[CMSG_SPACE(100 * sizeof(int))];
        cmsghdr header{CMSG_LEN(100 * sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
        memcpy(control, &header, sizeof header);
        std::fill_n(reinterpret_cast<int *>(control + CMSG_LEN(0)), 100, STDOUT_FILENO);
        iovec body{ends, 1};
        msghdr message{nullptr, 0, &body, 1, &control, sizeof control, 0};
        ASSERT_TRUE(eventually([&] { return sendmsg(ends[0], &message, 0) == 1; }));

        rt_endpoint *self;
        rt_request *request;
        rt_call call = into(&request);
        ASSERT_OK(rt_connect(transport, rt_address(transport), &call, &self));
        EXPECT_EQ(rt_request_wait_for(request, 0.01), RT_PENDING);
        close(ends[1]);
        EXPECT_OK(finish(request));
    });
}

TEST(Shm, AnotherUserIsRefusedEvenWithTheSecret) {
    if (geteuid() != 0)
        GTEST_SKIP() << "only root can become another user";
    run_processes(shm, stand_by, [](Side &side) {
        ASSERT_EQ(setuid(nobody), 0);
        Transport later(shm);
        rt_endpoint *second;
        EXPECT_FAILS(rt_connect(later, side.other_address.c_str(), nullptr, &second),
                     RT_ACCESS_DENIED, "user 0");
    });
}

TEST(Shm, AnotherUserIsReachedOverTheNextProvider) {
    if (geteuid() != 0)
        GTEST_SKIP() << "only root can become another user";
    run_processes(shm | RT_PROVIDER_TCP, stand_by, [](Side &side) {
        ASSERT_EQ(setuid(nobody), 0);
        Transport later(shm | RT_PROVIDER_TCP);
        rt_endpoint *second;
        ASSERT_OK(rt_connect(later, side.other_address.c_str(), nullptr, &second));
        EXPECT_EQ(rt_endpoint_provider(second), RT_PROVIDER_TCP);
    });
}

TEST(Shm, EveryDescriptorClosesOnExec) {
    auto count_inheritable = [] {
        int count = 0;
        for (int fd = 0; fd < 1024; fd++)
            count += fcntl(fd, F_GETFD) == 0;
        return count;
    };
    int before = count_inheritable();
    auto user = [&](Side &side) {
        EXPECT_OK(rt_recv(side.transport, side.peer, {}, nullptr, nullptr));
        EXPECT_EQ(count_inheritable(), before + 1); // the harness's line
    };
    run_processes(shm, user, [](Side &side) { EXPECT_OK(rt_send(side.peer, {}, nullptr)); });
}

TEST(Shm, AnIdleTransportNeverWakes) {
    auto wake_ups = [] {
        rusage all, mine;
        getrusage(RUSAGE_THREAD, &mine);
        getrusage(RUSAGE_SELF, &all);
        return all.ru_nvcsw + all.ru_nivcsw - mine.ru_nvcsw - mine.ru_nivcsw;
    };
    auto idler = [&](Side &side) {
        rt_request *request;
        rt_call call = into(&request);
        call.timeout = INFINITY; // a deadline needs the clock's heartbeat
        ASSERT_OK(rt_wait_notify(side.transport, side.peer, &call, nullptr));
        EXPECT_TRUE(eventually([&] {
            long before = wake_ups();
            // The race detector's own thread wakes every 0.1 s.
            const double seconds = mctest::kThreadSanitizer ? 0.05 : 0.25;
            return rt_request_wait_for(request, seconds) == RT_PENDING && wake_ups() == before;
        }));
        rt_request_free(request);
    };
    run_processes(shm, idler, stand_by);
}

TEST(Fork, AChildStartsAfreshAndLeavesItsParentAlone) {
    Transport transport;
    rt_endpoint *self = transport.connect(rt_address(transport));
    Buffer buffer(Memory::Library, 5000, 1);
    rt_remote remote = buffer.remote();
    size_t descriptors = open_descriptors();
    in_child([&] {
        EXPECT_LT(open_descriptors(), descriptors);
        EXPECT_FAILS(rt_endpoint_status(self), RT_INVALID_ARGUMENT, "fork");
        EXPECT_FAILS(rt_send(self, {}, nullptr), RT_INVALID_ARGUMENT, "fork");
        EXPECT_FAILS(rt_disconnect(self), RT_INVALID_ARGUMENT, "fork");
        EXPECT_FAILS(rt_close(transport), RT_INVALID_ARGUMENT, "fork");
        EXPECT_FAILS(rt_deregister(buffer.memory), RT_INVALID_ARGUMENT, "fork");
        uint64_t offset;
        EXPECT_FALSE(rt_arena_find(buffer.data, 1, &offset));
        EXPECT_TRUE(holds(buffer.data, buffer.bytes, 1));
        EXPECT_OK(rt_free(buffer.data));
        Buffer own(Memory::Library, 5000, 2);
#ifndef __SANITIZE_THREAD__ // which cannot follow a thread that starts after such a fork
        Transport fresh;
        EXPECT_OK(rt_read(fresh.connect(rt_address(transport)), own.view(), remote, nullptr));
        EXPECT_TRUE(holds(own.data, own.bytes, 1));
#endif
    });
    EXPECT_TRUE(holds(buffer.data, buffer.bytes, 1));
    EXPECT_OK(rt_write_notify(self, buffer.view(), remote, 0, nullptr));
    EXPECT_OK(rt_wait_notify(transport, self, nullptr, nullptr));
}

TEST(Segment, OutlivesItsCreator) {
    auto opener = [](Side &side) {
        auto id = side.hear<uint64_t>();
        rt_segment *segment, *second;
        ASSERT_OK(rt_segment_open(side.peer, id, RT_NEVER, &segment));
        EXPECT_FAILS(rt_segment_open(side.peer, id + 2, RT_NEVER, &second), RT_ACCESS_DENIED,
                     "no segment");
        side.meet();
        side.meet();
        EXPECT_EQ(rt_segment_open(side.peer, id, RT_NEVER, &second), RT_ACCESS_DENIED);
        side.kill_other();
        EXPECT_EQ(rt_segment_open(side.peer, id, RT_NEVER, &second), RT_PEER_FAILED);
        EXPECT_EQ(rt_segment_id(segment), id);
        ASSERT_EQ(rt_segment_bytes(segment), 3 * MiB + 1);
        EXPECT_TRUE(holds(rt_segment_data(segment), 3 * MiB + 1, 1));
        rt_segment_close(segment);
    };
    run_processes(shm, opener, [](Side &side) {
        rt_segment *segment;
        ASSERT_OK(rt_segment_create(3 * MiB + 1, &segment));
        side.tell(rt_segment_id(segment));
        side.meet();
        fill(rt_segment_data(segment), 3 * MiB + 1, 1);
        rt_segment_withdraw(segment);
        side.meet();
        await_death();
    });
}

TEST(Segment, OpeningHonoursItsDeadlineAndALateAnswerIsIgnored) {
    auto opener = [](Side &side) {
        auto first = side.hear<uint64_t>(), second = side.hear<uint64_t>();
        side.stop_other();
        rt_segment *segment;
        EXPECT_EQ(rt_segment_open(side.peer, first, rt_deadline(0.01), &segment), RT_TIMEOUT);
        EXPECT_EQ(rt_segment_open(side.peer, first, 0, &segment), RT_TIMEOUT);
        side.continue_other();
        ASSERT_OK(rt_segment_open(side.peer, second, RT_NEVER, &segment));
        EXPECT_EQ(rt_segment_bytes(segment), 2U);
        rt_segment_close(segment);
    };
    run_processes(shm, opener, [](Side &side) {
        for (size_t bytes : {1, 2}) {
            rt_segment *segment;
            ASSERT_OK(rt_segment_create(bytes, &segment));
            side.tell(rt_segment_id(segment));
        }
    });
}

TEST(Segment, IsMappedOnceHoweverOftenAProcessOpensIt) {
    auto opener = [](Side &side) {
        auto id = side.hear<uint64_t>();
        rt_segment *first, *second;
        ASSERT_OK(rt_segment_open(side.peer, id, RT_NEVER, &first));
        ASSERT_OK(rt_segment_open(side.peer, id, RT_NEVER, &second));
        EXPECT_EQ(rt_segment_data(first), rt_segment_data(second));
        rt_segment_close(first);
        EXPECT_TRUE(holds(rt_segment_data(second), 100, 1));
        // Only its creator offers it.
        rt_endpoint *self = side.transport.connect(rt_address(side.transport));
        EXPECT_EQ(rt_segment_open(self, id, RT_NEVER, &first), RT_ACCESS_DENIED);
        rt_segment_close(second);
    };
    run_processes(shm, opener, [](Side &side) {
        rt_segment *segment;
        ASSERT_OK(rt_segment_create(100, &segment));
        fill(rt_segment_data(segment), 100, 1);
        side.tell(rt_segment_id(segment));
    });
}

TEST(Segment, OpeningWithNoDescriptorToSpareFailsThatCallAlone) {
    auto creator = [](Side &side) {
        rt_segment *segment;
        ASSERT_OK(rt_segment_create(100, &segment));
        side.tell(rt_segment_id(segment));
        side.meet();
        rt_segment_close(segment);
    };
    run_processes(shm, creator, [](Side &side) {
        auto id = side.hear<uint64_t>();
        rlimit original, none;
        getrlimit(RLIMIT_NOFILE, &original);
        none = {0, original.rlim_max};
        setrlimit(RLIMIT_NOFILE, &none);
        rt_segment *segment;
        rt_status status = rt_segment_open(side.peer, id, RT_NEVER, &segment);
        setrlimit(RLIMIT_NOFILE, &original);
        EXPECT_FAILS(status, RT_SYSTEM_ERROR, "ulimit -n");
        EXPECT_OK(rt_segment_open(side.peer, id, RT_NEVER, &segment));
        rt_segment_close(segment);
        side.meet();
    });
}

TEST(Host, APeerInThisProcessSeesTheOwnersPointers) {
    Transport transport;
    rt_endpoint *self = transport.connect(rt_address(transport));
    rt_segment *created, *opened;
    ASSERT_OK(rt_segment_create(100, &created));
    ASSERT_OK(rt_segment_open(self, rt_segment_id(created), RT_NEVER, &opened));
    EXPECT_EQ(rt_segment_data(opened), rt_segment_data(created));
    fill(rt_segment_data(created), 100, 1);
    rt_segment_close(created);
    char copy[100];
    EXPECT_OK(rt_cma_read(self, copy, reinterpret_cast<uintptr_t>(rt_segment_data(opened)), 100));
    EXPECT_TRUE(holds(copy, 100, 1));
    rt_segment_close(opened);

    Buffer buffer(Memory::Library, 100, 1);
    uint64_t offset;
    void *pointer;
    ASSERT_TRUE(rt_arena_find(buffer.data + 5, 95, &offset));
    EXPECT_OK(rt_arena_reach(self, offset, 95, &pointer));
    EXPECT_EQ(pointer, buffer.data + 5);
    EXPECT_FALSE(rt_arena_find(copy, 1, &offset));
}

TEST(Host, TheArenaCanBeReachedWithoutItsOwner) {
    auto reader = [](Side &side) {
        auto offset = side.hear<uint64_t>();
        side.kill_other();
        void *pointer;
        ASSERT_OK(rt_arena_reach(side.peer, offset, 5000, &pointer));
        EXPECT_TRUE(holds(pointer, 5000, 1));
        for (uint64_t outside : {uint64_t{0}, offset << 4, UINT64_MAX})
            EXPECT_EQ(rt_arena_reach(side.peer, outside, 1, &pointer), RT_OUT_OF_RANGE);
        EXPECT_EQ(rt_arena_reach(side.peer, offset, SIZE_MAX, &pointer), RT_OUT_OF_RANGE);
    };
    run_processes(shm, reader, [](Side &side) {
        Buffer buffer(Memory::Library, 5000, 1);
        uint64_t offset;
        ASSERT_TRUE(rt_arena_find(buffer.data, buffer.bytes, &offset));
        side.tell(offset);
        await_death();
    });
}

TEST(Peek, TellsBadPagesFromADeadPeer) {
    auto reader = [](Side &side) {
        auto address = side.hear<uint64_t>();
        std::vector<char> copy(2 * MiB);
        EXPECT_OK(rt_cma_read(side.peer, copy.data(), address + 1, MiB - 1));
        EXPECT_TRUE(holds(copy.data(), MiB - 1, 1, 1));
        EXPECT_EQ(rt_cma_read(side.peer, copy.data(), address, MiB + 1), RT_OUT_OF_RANGE);
        EXPECT_EQ(rt_cma_read(side.peer, copy.data(), 8, 1), RT_OUT_OF_RANGE);
        side.kill_other();
        EXPECT_EQ(rt_cma_read(side.peer, copy.data(), address, 1), RT_PEER_FAILED);
    };
    run_processes(shm, reader, [](Side &side) {
        void *pages = mmap(nullptr, 2 * MiB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        mprotect(pages, MiB, PROT_READ | PROT_WRITE);
        fill(pages, MiB, 1);
        side.tell(reinterpret_cast<uint64_t>(pages));
        await_death();
    });
}

TEST(Peek, NeverReadsTheProgramThatReplacedThePeer) {
    auto reader = [](Side &side) {
        ASSERT_TRUE(eventually([&] { return rt_endpoint_status(side.peer) == RT_PEER_FAILED; }));
        // The new program's own stack, which the pid alone would let us read.
        std::ifstream maps;
        std::string line;
        ASSERT_TRUE(eventually([&] {
            maps = std::ifstream("/proc/" + std::to_string(side.other->pid()) + "/maps");
            while (std::getline(maps, line))
                if (line.find("[stack]") != std::string::npos)
                    return true;
            return false;
        }));
        char byte;
        EXPECT_EQ(rt_cma_read(side.peer, &byte, std::stoull(line, nullptr, 16), 1), RT_PEER_FAILED);
        side.kill_other();
    };
    run_processes(shm, reader, [](Side &) { execlp("sleep", "sleep", "60", nullptr); });
}

TEST(Peek, CanBeSwitchedOff) {
    ScopedVariable off("MESHCOMMS_SINGLE_COPY", "off");
    Transport transport;
    char from = 1, to = 0;
    EXPECT_FAILS(rt_cma_read(transport.connect(rt_address(transport)), &to,
                             reinterpret_cast<uintptr_t>(&from), 1),
                 RT_NOT_SUPPORTED, "MESHCOMMS_SINGLE_COPY");
}

} // namespace
